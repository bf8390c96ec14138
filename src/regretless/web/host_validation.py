"""Host and Origin checks against DNS rebinding and cross-site requests to a loopback server."""

import ipaddress
import re
from functools import lru_cache

_HOST_HEADER = re.compile(rb"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")


def is_loopback(host: str) -> bool:
    """Return whether `host`, a name or an address without a port, is loopback."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def is_local_host(header: bytes) -> bool:
    """Return whether a Host header names loopback literally. Another name that resolves to it does not count."""
    match = _HOST_HEADER.fullmatch(header)
    return match is not None and is_loopback((match[1] or match[2]).decode())


def is_same_origin(origin: bytes | None, host: bytes) -> bool:
    """Return whether the Origin header matches `host`, or is absent, as it is for a client that is not a browser."""
    return origin in (None, b"http://" + host)
