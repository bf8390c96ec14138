"""The three JIT decorators, and the only module that sets Numba's compiler options.

- `jit_entry`: a kernel that Python calls, directly or through its address. It is cached on disk.
- `jit_function`: a function that kernels call.
- `jit_inline`: a small function that is inlined into each caller, so that the caller's loop can vectorise.

Each compiles on first use. None checks bounds or division by zero, so validate the arguments in Python first.
"""

from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, overload

import numba

from regretless.core.errors import InputError
from regretless.jit.kernel_cache import KernelCache, compute_fingerprint
from regretless.jit.signal_handling import make_interruptible

if numba.config.DISABLE_JIT:
    raise InputError("NUMBA_DISABLE_JIT is set, and regretless's kernels run only when compiled; unset it")


_FASTMATH_FLAGS = {"contract": {"contract"}, "reassociate": {"reassoc", "nsz", "contract"}}


class _JitOptions(TypedDict, total=False):
    """The keyword options of `jit_entry`, `jit_function` and `jit_inline`.

    Attributes:
        allocates: Keep Numba's reference counting, which allocating an array needs. A function that is
            compiled for a caller without reference counting has none either.
        cache: Store the machine code in the kernel cache.
        fastmath: "contract" lets a × b + c round once; "reassociate" also lets sums be regrouped, so that
            they vectorise. Arithmetic is strict IEEE otherwise.
        native_only: Omit the Python wrapper and reference counting, which compiles faster for large tuple
            arguments. Python must never call such a function.
        nogil: Release the GIL (the default). Turn it off where a call is shorter than reacquiring the GIL.
    """

    allocates: bool
    cache: bool
    fastmath: Literal["contract", "reassociate"]
    native_only: bool
    nogil: bool


class _JitDecorator:
    """A decorator that is applied bare, or called with options that override its defaults."""

    def __init__(self, *, inline: bool = False, **options: Unpack[_JitOptions]) -> None:
        self._inline, self._options = inline, options

    @overload
    def __call__[F: Callable[..., Any]](self, function: F, /) -> F: ...

    @overload
    def __call__(self, /, **options: Unpack[_JitOptions]) -> _JitDecorator: ...

    def __call__(self, function: Any = None, /, **options: Unpack[_JitOptions]) -> Any:
        if function is None:
            return _JitDecorator(inline=self._inline, **(self._options | options))
        if function.__closure__ and (digest := compute_fingerprint(function)):
            # Closures of one factory share a name, and cached machine code is linked by name.
            function.__qualname__ += f"_{digest[:12]}"
        dispatcher = numba.njit(**self._get_numba_options())(function)
        dispatcher.compile = make_interruptible(dispatcher.compile)
        if self._options.get("cache"):
            dispatcher._cache = KernelCache(function)
        return dispatcher

    def _get_numba_options(self) -> dict[str, object]:
        options = self._options
        numba_options: dict[str, object] = {
            "nogil": options.get("nogil", True),
            "error_model": "numpy",
            "fastmath": _FASTMATH_FLAGS.get(options.get("fastmath", ""), False),
            "forceinline": self._inline,
            "no_cfunc_wrapper": True,
        }
        if options.get("native_only"):
            numba_options["no_cpython_wrapper"] = True
        if options.get("native_only") or not options.get("allocates"):
            numba_options["_nrt"] = False
        return numba_options


jit_entry = _JitDecorator(cache=True)
jit_function = _JitDecorator()
jit_inline = _JitDecorator(inline=True, allocates=True)
