"""Reads request bodies and sends responses through Granian's RSGI interface."""

import asyncio
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import msgspec
from granian.rsgi import Headers, RSGIProtocolClosed, RSGIProtocolError, RSGIReadError

from regretless.core.errors import InputError
from regretless.service import limits
from regretless.service.errors import RequestTimeoutError, RequestTooLargeError, ServiceUnavailableError

# Granian passes a private asyncio wrapper, whose methods differ from those of its public `HTTPProtocol`.
type RsgiProtocol = Any
HeaderList = Sequence[tuple[str, str]]

_encode_json = msgspec.json.Encoder().encode
_NOSNIFF_HEADER = ("x-content-type-options", "nosniff")
_JSON_HEADERS = [("content-type", "application/json"), _NOSNIFF_HEADER, ("cache-control", "no-store")]
_HEADERS_BY_STATUS = {
    401: [("www-authenticate", "Bearer")],
    408: [("connection", "close")],
    413: [("connection", "close")],
    503: [("retry-after", "1")],
}
_MAX_DRAIN_BYTES = 8 * limits.MAX_BODY_BYTES
_SPOOL_READ_BYTES = 2**20


class RawResponse(NamedTuple):
    """A response with an encoded body. An iterator is consumed in another thread, at the client's rate."""

    media_type: str
    body: bytes | Iterator[bytes]
    headers: HeaderList = (("cache-control", "no-store"),)
    status: int = 200


def send_json(protocol: RsgiProtocol, status: int, message: object, headers: HeaderList = ()) -> None:
    protocol.write_bytes(
        status, [*_JSON_HEADERS, *_HEADERS_BY_STATUS.get(status, ()), *headers], _encode_json(message)
    )


async def send_raw_response(protocol: RsgiProtocol, response: RawResponse) -> None:
    headers = [("content-type", response.media_type), _NOSNIFF_HEADER, *response.headers]
    if isinstance(response.body, bytes):
        return protocol.write_bytes(response.status, headers, response.body)
    writer = protocol.writer(response.status, headers)
    try:
        while (chunk := await asyncio.to_thread(next, response.body, None)) is not None:
            await writer.write_bytes(chunk)
    except RSGIProtocolClosed, RSGIProtocolError:
        pass  # The client disconnected.
    except BaseException:
        writer.abort()  # Otherwise a truncated body would appear complete.
        raise


async def spool_response(media_type: str, chunks: Iterator[bytes], headers: HeaderList) -> RawResponse:
    """Write `chunks` to a temporary file, and return a response that streams it with a Content-Length."""
    with contextlib.ExitStack() as cleanup:
        try:
            file = cleanup.enter_context(tempfile.TemporaryFile())
            while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
                await asyncio.to_thread(file.write, chunk)
            length = file.tell()
            file.seek(0)
        except OSError as error:
            raise ServiceUnavailableError(
                f"cannot write the response to a temporary file: {error.strerror}; "
                "free space in TMPDIR, or use HTTP/1.1, which needs none"
            ) from None
        cleanup.pop_all()
    return RawResponse(media_type, _read_and_close(file), [*headers, ("content-length", str(length))])


def _read_and_close(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_SPOOL_READ_BYTES):
            yield chunk


async def read_body(protocol: RsgiProtocol, headers: Headers) -> bytes:
    """Return the request body.

    An oversized body is read and discarded, up to `_MAX_DRAIN_BYTES`, because a client that is still sending
    may not receive the 413 response.
    """
    content_length = int(headers.get("content-length", 0))
    try:
        async with asyncio.timeout(limits.BODY_TIMEOUT_SECONDS):
            if content_length <= limits.MAX_BODY_BYTES and "transfer-encoding" not in headers:
                return await protocol.read() if content_length else b""
            reader, body, received_length, is_complete = protocol.reader(), bytearray(), 0, False
            while not is_complete and max(content_length, received_length) <= _MAX_DRAIN_BYTES:
                chunk, is_complete = await reader.read()
                received_length += len(chunk)
                if received_length <= limits.MAX_BODY_BYTES:
                    body += chunk
    except TimeoutError:
        raise RequestTimeoutError(
            f"the body was not received within {limits.BODY_TIMEOUT_SECONDS:g} seconds; retry the request"
        ) from None
    except RSGIReadError, RSGIProtocolClosed:
        raise InputError("the body was truncated; retry the request") from None
    if max(content_length, received_length) > limits.MAX_BODY_BYTES:
        raise RequestTooLargeError(
            f"the body exceeds {limits.MAX_BODY_BYTES:,} bytes; reduce it, or split the batch"
        )
    return bytes(body)
