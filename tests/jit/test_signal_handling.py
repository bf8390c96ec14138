import ctypes
import signal

import pytest
from numba.core import event

from regretless.jit.decorators import jit_function


class InterruptingListener(event.Listener):
    """Raises SIGINT once, after the pass `pass_name`, inside a callback from C such as LLVM makes."""

    def __init__(self, pass_name):
        self.pass_name, self.pass_count = pass_name, 0

    def on_start(self, _):
        pass

    def on_end(self, pass_event):
        self.pass_count += 1
        if self.pass_name and pass_event.data["name"].startswith(self.pass_name):
            self.pass_name, self.pass_count = None, 0
            ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()


@pytest.mark.parametrize("pass_name", ["translate_bytecode", "native_lowering", "dump_parfor_diagnostics"])
def test_compile_sigint_in_callback_raises_promptly_and_recovers(pass_name):
    original_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A background job ignores it.
    double, listener = jit_function(allocates=True)(lambda x: 2 * x), InterruptingListener(pass_name)
    try:
        with pytest.raises(KeyboardInterrupt), event.install_listener("numba:run_pass", listener):
            double(1)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, original_handler)
    assert listener.pass_count <= 1
    assert double(4) == 8
