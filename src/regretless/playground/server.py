"""The loopback HTTP server, which serves the static files and forwards API requests to the worker process."""

import errno
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import msgspec

from regretless.core.errors import InputError, format_option
from regretless.core.validation import validate_integer
from regretless.playground.worker import WorkerProcess
from regretless.playground.worker_protocol import encode_error_response
from regretless.web.host_validation import is_local_host, is_same_origin
from regretless.web.static_files import read_static_files

DEFAULT_PORT = 8765
_MAX_BODY_BYTES = 65_536
_JSON_CONTENT_TYPE = "application/json; charset=utf-8"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class PlaygroundServer(ThreadingHTTPServer):
    """Without `port`, binds `DEFAULT_PORT` so that links can be shared, or any free port if that is in use."""

    request_queue_size = 64
    allow_reuse_address = sys.platform != "win32"  # On Windows, it would let two servers bind one port.

    def __init__(self, port: int | None = None) -> None:
        self.worker: WorkerProcess | None = None
        requested_port = DEFAULT_PORT if port is None else validate_integer("port", port, 0, 65535)
        try:
            super().__init__(("127.0.0.1", requested_port), _PlaygroundRequestHandler)
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE:
                raise InputError(
                    f"cannot listen on port {requested_port}: {error.strerror}; try another {format_option('port')}"
                ) from None
            super().__init__(("127.0.0.1", 0), _PlaygroundRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.files = {f"/{path}": file for path, file in read_static_files("playground").items()}
        self.worker = WorkerProcess()

    def server_close(self) -> None:
        if self.worker:
            self.worker.close()
        super().server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A client may disconnect before the response.
            super().handle_error(request, client_address)


class _PlaygroundRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120
    server: Any

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not self._authorize_request():
            return
        if path == "/api/status":
            self._send_body(msgspec.json.encode({"compiling": self.server.worker.is_compiling}))
        elif file := self.server.files.get(path):
            self._send_body(file.body, file.content_type)
        else:
            self._send_error_body(HTTPStatus.NOT_FOUND, "page not found; open /")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._authorize_request():
            return
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MAX_BODY_BYTES):
            self._send_error_body(
                HTTPStatus.BAD_REQUEST, f"a request requires a Content-Length of at most {_MAX_BODY_BYTES:,}"
            )
        else:
            # A rejected simulation is a normal response, so it also has status 200.
            self._send_body(
                self.server.worker.send_request(self.path.removeprefix("/api/"), self.rfile.read(int(length)))
            )

    def _authorize_request(self) -> bool:
        """Return whether the Host and Origin headers are allowed. If they are not, send a 403 response."""
        host, origin = self.headers.get("Host", "").encode(), self.headers.get("Origin")
        if is_local_host(host) and is_same_origin(origin if origin is None else origin.encode(), host):
            return True
        self._send_error_body(
            HTTPStatus.FORBIDDEN, f"the Host or Origin header is not the playground's; open {self.server.url}"
        )
        return False

    def _send_error_body(self, status: HTTPStatus, message: str) -> None:
        self._send_body(encode_error_response(message), status=status)

    def _send_body(
        self, body: bytes, content_type: str = _JSON_CONTENT_TYPE, status: HTTPStatus = HTTPStatus.OK
    ) -> None:
        self.send_response(status)
        headers = _HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}
        if status != HTTPStatus.OK:
            headers["Connection"] = "close"  # An unread body must not be parsed as the next request.
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """Disable request logging."""
