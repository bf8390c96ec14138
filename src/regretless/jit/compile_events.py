"""Callbacks for Numba's compiler events, and the exceptions that compilation raises."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core import errors, event

COMPILE_ERRORS = errors.NumbaError, errors.UnsupportedBytecodeError, TypeError


class _CallbackListener(event.Listener):
    def __init__(self, on_start: Callable[[], None], on_end: Callable[[], None]) -> None:
        self._on_start, self._on_end = on_start, on_end

    def on_start(self, _: event.Event) -> None:
        self._on_start()

    def on_end(self, _: event.Event) -> None:
        self._on_end()


def on_compile(on_start: Callable[[], None]) -> AbstractContextManager[object]:
    """Call `on_start` whenever a function starts to compile. Loading from the kernel cache does not count."""
    return event.install_listener("numba:compile", _CallbackListener(on_start, lambda: None))


def on_compiler_lock(
    on_acquire: Callable[[], None], on_release: Callable[[], None]
) -> AbstractContextManager[object]:
    """Run the callbacks whenever Numba takes or releases its lock, to compile or to load. The calls nest."""
    return event.install_listener("numba:compiler_lock", _CallbackListener(on_acquire, on_release))
