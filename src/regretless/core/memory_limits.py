"""The memory limit of this process, and the check that precedes a large allocation."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from regretless.core.errors import InputError

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_DEFAULT_MEMORY_BYTES = 16 * 10**9  # Windows has no sysconf.


@functools.cache
def get_usable_memory() -> int:
    """Return the physical memory in bytes, or the lowest cgroup limit on this process if that is less."""
    physical = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if os.name == "posix"
        else _DEFAULT_MEMORY_BYTES
    )
    return min([physical, *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, for cgroup v1 and v2.

    A container without a cgroup namespace sees the host's path, but has its own cgroup mounted at the root.
    """
    try:
        memberships = os.fsdecode(_MEMBERSHIP_FILE.read_bytes()).splitlines()
    except OSError:  # Not Linux.
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, filename = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            mount, filename = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max" for no limit.
                yield int((mount / directory / filename).read_bytes())


memory_limit: float | None = None  # In bytes. A process that holds many models sets a lower one for each.


def require_memory(required_bytes: float, description: str, fix: str) -> None:
    """Raise `InputError` if `required_bytes` exceeds `memory_limit` or half of the usable memory.

    The message starts with `description` and ends with `fix`.
    """
    limit = min(memory_limit or math.inf, get_usable_memory() / 2)
    if required_bytes > limit:
        raise InputError(
            f"{description} would need {required_bytes / 1e9:,.3g} GB of memory "
            f"and the limit here is {limit / 1e9:.3g} GB; {fix}"
        )
