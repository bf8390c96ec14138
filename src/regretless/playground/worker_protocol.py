"""The messages that the worker process sends to the server."""

import enum

import msgspec


class WorkerStatus(enum.Enum):
    """The worker's heartbeat messages. The heartbeat timeout applies only after `WORKING`."""

    WORKING = enum.auto()
    LOADING = enum.auto()
    COMPILING = enum.auto()


def encode_error_response(message: str, **extra_fields: float) -> bytes:
    """Return the JSON error that the page shows instead of a result. `message` is cut to 600 characters."""
    return msgspec.json.encode({"refusal": message[:600].encode(errors="replace").decode()} | extra_fields)
