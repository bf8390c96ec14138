"""A context manager that limits NumPy's BLAS to one thread.

On small matrices BLAS threads mostly wait for each other, which on a busy machine is many times slower than
one thread. The rounding of the results also depends on the thread count.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limiters: list[
    Any
] = []  # One entry for each active context. The first restores the original limit; the rest are None.


@functools.cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it is restored when the last context exits."""
    with _lock:
        _limiters.append(None if _limiters else _get_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if limiter := _limiters.pop():
                limiter.restore_original_limits()
