"""Deferral of SIGINT (Ctrl-C) while a kernel compiles or loads, so that the interrupt is not lost.

LLVM calls back into Python, and an exception raised in such a callback is printed and then discarded.
"""

import functools
import signal
import threading
from collections.abc import Callable
from typing import Any

from numba.core import event


class _DeferredInterrupt(event.Listener):
    """Defers `KeyboardInterrupt` until the main thread starts a compiler pass, where it is safe to raise."""

    is_pending = False

    def handle_signal(self, *_: object) -> None:
        self.is_pending = True

    def on_start(self, _: event.Event) -> None:
        if self.is_pending and threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    def on_end(self, _: event.Event) -> None:
        pass


def make_interruptible(compile_signature: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a dispatcher's `compile` method to defer SIGINT, unless the application has its own handler."""

    @functools.wraps(compile_signature)
    def compile_interruptibly(signature: Any) -> Any:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return compile_signature(signature)
        interrupt = _DeferredInterrupt()
        signal.signal(signal.SIGINT, interrupt.handle_signal)
        try:
            with event.install_listener("numba:run_pass", interrupt):
                return compile_signature(signature)
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if interrupt.is_pending:
                raise KeyboardInterrupt from None

    return compile_interruptibly
