"""Raise an error where Polars would deadlock: a forked child inherits its thread pool without the threads."""

import contextlib
import os
import re
import sys
from pathlib import Path

from regretless.core.errors import InputError

_THREAD_DIRECTORY = Path("/proc/self/task")
_POOL_THREAD_NAME = re.compile(rb"polars-\d|async-executor")

_pool_requested = False  # Whether `require_polars_threads` has passed in this process.
_pool_started_before_fork = False
_pool_lost = False


def require_polars_threads(operation: str) -> None:
    """Raise `InputError` if `operation`, which needs the thread pool, would deadlock in this process."""
    global _pool_requested
    if _pool_lost:
        raise InputError(
            f"{operation} needs Polars, whose threads started before this process was forked and do not exist "
            "here; call it in the parent, or start workers with spawn or forkserver, or without preloading"
        )
    _pool_requested = True


def _is_pool_running() -> bool:
    """Return whether Polars has started its thread pool, for which it has no API.

    Linux lists thread names, which also reveals a pool that the application's queries started.
    """
    if not _THREAD_DIRECTORY.is_dir():
        return _pool_requested
    for path in _THREAD_DIRECTORY.glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread has exited.
            if _POOL_THREAD_NAME.match(path.read_bytes()):
                return True
    return False


def _record_pool_state() -> None:
    global _pool_started_before_fork
    _pool_started_before_fork = "polars" in sys.modules and _is_pool_running()


def _mark_pool_lost() -> None:
    global _pool_lost
    _pool_lost |= _pool_started_before_fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_pool_state, after_in_child=_mark_pool_lost)
