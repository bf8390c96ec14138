"""Runs the engine in a subprocess, because killing a process is the only way to interrupt a compiled kernel."""

import multiprocessing
import signal
import threading
from multiprocessing.connection import Connection

from regretless.playground.worker_protocol import WorkerStatus, encode_error_response
lazy from regretless.playground.handlers import serve_requests  # The server itself never loads the engine.

HEARTBEAT_TIMEOUT_SECONDS = 8.0


def _run_worker(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server handles Ctrl-C.
    serve_requests(pipe)


class WorkerProcess:
    """Sends requests to the subprocess one at a time, and restarts it if it exits or its heartbeat times out."""

    def __init__(self, heartbeat_timeout: float = HEARTBEAT_TIMEOUT_SECONDS) -> None:
        self.is_compiling = False
        self._heartbeat_timeout = heartbeat_timeout
        self._request_lock, self._is_closed = threading.Lock(), False
        self._start_process()

    def _start_process(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_run_worker, args=(child_pipe,), daemon=True)
        self._process.start()
        child_pipe.close()

    def _kill_process(self) -> None:
        self._process.kill()
        self._process.join()

    def close(self) -> None:
        self._is_closed = True
        self._kill_process()

    def send_request(self, endpoint: str, body: bytes) -> bytes:
        """Return the subprocess's JSON response, or an error response if it times out or exits."""
        with self._request_lock:
            try:
                self._pipe.send((endpoint, body))
                message = WorkerStatus.LOADING
                while self._pipe.poll(self._heartbeat_timeout if message is WorkerStatus.WORKING else None):
                    if isinstance(message := self._pipe.recv(), bytes):
                        return message
                    self.is_compiling |= message is WorkerStatus.COMPILING
                error_message = (
                    f"limit exceeded: one step or lookup table took over {self._heartbeat_timeout:g} s; "
                    "use smaller settings or a shorter horizon (regretless compare has no such limit)"
                )
            except EOFError, OSError:
                error_message = (
                    "the engine process exited; check the terminal for an error, or try other settings"
                )
            finally:
                self.is_compiling = False
            if not self._is_closed:
                self._kill_process()
                self._start_process()
            return encode_error_response(error_message)
