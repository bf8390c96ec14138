"""Copies of a user's function, and of its compiled helpers, that are bound to the current global values.

Numba compiles globals, closure variables and module attributes as constants, and never compiles a function
twice for one signature. Compiling a copy is the only way to use new values without changing the user's own
dispatchers.
"""

import builtins
import contextlib
import dis
import functools
import hashlib
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.extending import overload
from numba.np.ufunc.dufunc import DUFunc

from regretless.jit.lazy_imports import find_referenced_names, resolve_lazy_import

# The globals of these packages are assumed not to change, so their modules and functions are not copied.
_CONSTANT_PACKAGES = sys.stdlib_module_names | {"numba", "numpy", "regretless"}


class FunctionSnapshot:
    """A copy of a function. Two snapshots are equal if they have the same code and read the same values.

    Attributes:
        function: The copy. Call `compile_helpers` before compiling it.
    """

    def __init__(self, function: types.FunctionType) -> None:
        self._key: list[object] = []
        self._copies: dict[Hashable, Any] = {}
        self._deferred_actions: list[Callable[[], Any]] = []
        self.function = self._copy_function(function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionSnapshot) and self._key == other._key

    def __hash__(self) -> int:
        return hash(tuple(self._key))

    def compile_helpers(self) -> None:
        """Register the copied overloads, and compile the helpers that declare their signatures."""
        for action in self._deferred_actions:
            action()

    def _copy_value(self, value: Any, attributes: frozenset[str]) -> Any:
        """Return a copy of `value` and add it to the key. A module keeps only the named `attributes`."""
        value = resolve_lazy_import(value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._key.append((value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()))
            return value.copy()
        if isinstance(value, int | float | complex | str | bytes):
            self._key.append((type(value), repr(value)))  # Unlike `==`, this separates 0.0 from -0.0.
            return value
        if isinstance(value, tuple):
            self._key.append((type(value), len(value)))
            items = [self._copy_value(item, attributes) for item in value]
            return getattr(value, "_make", tuple)(items)
        if isinstance(value, types.ModuleType) and not _is_constant_module(value.__name__):
            return self._copy_module(value, attributes)
        is_function = isinstance(value, types.FunctionType | Dispatcher | DUFunc | CFunc)
        if is_function and not _is_constant_module(value.__module__):
            if value in self._copies:
                self._key.append(list(self._copies).index(value))
                return self._copies[value]
            is_compiled = not isinstance(value, types.FunctionType)
            return self._copy_compiled(value) if is_compiled else self._copy_overloaded(value)
        self._key.append(id(value))  # The copy refers to `value`, so its id is not reused.
        return value

    def _copy_module(self, module: types.ModuleType, attributes: frozenset[str]) -> types.ModuleType:
        self._key.append(module.__name__)
        if (module, attributes) not in self._copies:
            copy = self._copies[module, attributes] = types.ModuleType(module.__name__)
            for name in sorted(attributes):
                with contextlib.suppress(AttributeError, ImportError):
                    value = getattr(module, name)
                    self._key.append(name)
                    setattr(copy, name, self._copy_value(value, attributes))
        return self._copies[module, attributes]

    def _copy_function(self, function: types.FunctionType) -> types.FunctionType:
        copy = self._copies[function] = _create_unbound_copy(function)
        self._bind_variables(function, copy)
        return copy

    def _bind_variables(self, function: types.FunctionType, copy: types.FunctionType) -> None:
        attributes = frozenset(find_referenced_names(function.__code__))
        self._key.append(function.__code__)
        for name in sorted(_find_global_names(function.__code__) & function.__globals__.keys()):
            self._key.append(name)
            copy.__globals__[name] = self._copy_value(function.__globals__[name], attributes)
        for source, target in zip(function.__closure__ or (), copy.__closure__ or (), strict=True):
            target.cell_contents = self._copy_value(source.cell_contents, attributes)
        copy.__defaults__ = self._copy_value(function.__defaults__, attributes)
        copy.__kwdefaults__ = function.__kwdefaults__

    def _copy_compiled(self, helper: Any) -> Any:
        function, options, signatures = get_jit_arguments(helper)
        copy = _create_unbound_copy(function)
        dispatcher = self._copies[helper] = create_dispatcher(copy, options)
        self._key.append(repr((sorted(options.items()), signatures)))
        self._bind_variables(function, copy)
        self._deferred_actions.append(functools.partial(_compile_signatures, dispatcher, signatures))
        return dispatcher

    def _copy_overloaded(self, function: types.FunctionType) -> types.FunctionType:
        """Copy a Python function, with what `register_jitable` or `overload` registered for it."""
        copy = self._copy_function(function)
        for implementation, options in get_overloads(function):
            register = overload(copy, **options)
            self._deferred_actions.append(functools.partial(register, self._copy_function(implementation)))
        return copy


def get_overloads(function: types.FunctionType) -> list[tuple[types.FunctionType, dict[str, Any]]]:
    """Return each implementation that `overload` or `register_jitable` registered, with its options."""
    context = cpu_target.typing_context
    context.refresh()
    try:
        templates = context.resolve_value_type(function).templates
    except ValueError:  # Nothing is registered.
        return []
    return [
        (template._overload_func, {"jit_options": template._jit_options, "strict": template._strict})
        for template in templates
    ]


def is_dispatcher(value: object) -> bool:
    """Return whether `value` is a function that `numba.jit` decorated."""
    return isinstance(value, Dispatcher)


def get_jit_arguments(helper: Any) -> tuple[types.FunctionType, dict[str, Any], list[Any]]:
    """Return the Python function, options and declared signatures of a `jit`, `vectorize` or `cfunc` helper."""
    if isinstance(helper, CFunc):
        return helper._pyfunc, {"nopython": True}, [helper._sig]
    if isinstance(helper, DUFunc):
        signatures = list(helper._dispatcher.overloads) if helper._frozen else []
        return helper._dispatcher.py_func, {"nopython": True, "error_model": "numpy"}, signatures
    signatures = [] if helper._can_compile else helper.nopython_signatures
    return helper.py_func, helper.targetoptions | {"locals": helper.locals}, signatures


def create_dispatcher(
    function: types.FunctionType, options: dict[str, Any], signatures: Sequence[Any] = ()
) -> Any:
    """Return a new dispatcher, without a disk cache, from the result of `get_jit_arguments`."""
    dispatcher = numba.jit(**options)(function)
    _compile_signatures(dispatcher, signatures)
    return dispatcher


def _compile_signatures(dispatcher: Any, signatures: Sequence[Any]) -> None:
    for signature in signatures:
        dispatcher.compile(signature)
    if signatures:
        dispatcher.disable_compile()


def _is_constant_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _CONSTANT_PACKAGES


def _create_unbound_copy(function: types.FunctionType) -> types.FunctionType:
    """Return a function with the same code and signature, no globals and empty closure cells."""
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    namespace = {"__name__": function.__module__, "__builtins__": builtins}
    return types.FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells)


def _find_global_names(code: types.CodeType) -> set[str]:
    """Return the globals that `code` and its nested functions load. `co_names` also holds attributes."""
    names = {
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    }
    return names.union(
        *(_find_global_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    )
