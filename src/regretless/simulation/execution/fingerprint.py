"""Digests of settings and of the code that they refer to, which key a checkpoint's shards.

A hash of the pickle that workers receive cannot replace this traversal. That pickle differs between processes
(class ids, notebook file names, the order of sets), and omits modules that a function imports when it runs.
"""

import contextlib
import dis
import functools
import hashlib
import importlib.metadata
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np

from regretless.core.errors import InputError
from regretless.jit.function_snapshot import get_jit_arguments, get_overloads, is_dispatcher
from regretless.jit.lazy_imports import find_referenced_names, resolve_lazy_import

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_SCALAR_TYPES = (str, bytes, int, float, complex, type(None), type(...))
_IGNORED_ATTRIBUTES = {
    "__dict__",
    "__weakref__",
    "__slotnames__",
    "__builtins__",
    "__loader__",
    "__spec__",
    "__annotate_func__",
    "__annotations_cache__",
    "_abc_impl",
}


@functools.cache
def compute_package_digest() -> str:
    """Return a digest of all of this package's source."""
    return hashlib.sha256(
        "\0".join(path.read_text("utf-8") for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py"))).encode()
    ).hexdigest()


@functools.cache
def _get_library_directories() -> tuple[Path, ...]:
    """Return the directories of the standard library, of installed packages and of this package."""
    directories: list[Any] = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        _PACKAGE_DIRECTORY,
    ]
    return tuple(Path(directory).resolve() for directory in directories)


def is_user_module(module: str | None) -> bool:
    """Return whether `module` is user code: outside the standard library, site-packages and this package."""
    if module == "__main__" or module not in sys.modules:
        return module is not None
    file = getattr(sys.modules[module], "__file__", None)
    return file is not None and not any(map(Path(file).resolve().is_relative_to, _get_library_directories()))


# Cached, because it reads the metadata of every installed package.
_get_distributions_by_package = functools.cache(importlib.metadata.packages_distributions)


@functools.cache
def _get_distribution_versions(module: str) -> str:
    """Return the versions of the distributions that provide `module`, or "" if the digest already covers them."""
    top_level_package = module.partition(".")[0]
    if top_level_package in ("regretless", "numba", "numpy") or top_level_package in sys.stdlib_module_names:
        return ""
    distributions = _get_distributions_by_package().get(top_level_package, [])
    return " ".join(sorted(map(importlib.metadata.version, distributions)))


def _iter_runtime_imports(code: types.CodeType, package: str | None) -> Iterator[types.ModuleType]:
    """Import and yield the modules named by import statements in `code` and in its nested code objects."""
    instructions = [
        instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"
    ]
    # The two instructions before IMPORT_NAME load the import's level and its from-list.
    for level, from_list, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                yield __import__(
                    instruction.argval, {"__package__": package}, {}, from_list.argval, level.argval
                )
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iter_runtime_imports(constant, package)


def _get_components(value: Any) -> Any:
    """Return the components that identify `value`. User code is expanded; library code is identified by name."""
    if isinstance(value, types.CodeType):
        signature = value.co_varnames, value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
        return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature
    if isinstance(value, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType):
        module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
        if not is_user_module(module):
            return (
                module,
                getattr(value, "__qualname__", ""),
                _get_distribution_versions(module or "builtins"),
            )
        if isinstance(value, types.FunctionType):
            referenced_globals = {
                name: value.__globals__.get(name) for name in sorted(find_referenced_names(value.__code__))
            }
            closure_values = [cell.cell_contents for cell in value.__closure__ or ()]
            modules = list(_iter_runtime_imports(value.__code__, value.__globals__.get("__package__")))
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, defaults, closure_values, referenced_globals, modules, get_overloads(value)
        members = {name: member for name, member in vars(value).items() if name not in _IGNORED_ATTRIBUTES}
        return getattr(value, "__bases__", ()), members
    if isinstance(value, staticmethod | classmethod | property):
        return (value.fget,) if isinstance(value, property) else (value.__func__,)
    if is_dispatcher(value):
        function, options, signatures = get_jit_arguments(value)
        # A Numba type pickles with a code that depends on the process, so types count by their names.
        return function, options | {"locals": repr(options["locals"])}, repr(signatures)
    if type(value) in (list, dict):
        return tuple(value.items() if isinstance(value, dict) else value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "write_json"):  # A Polars frame, whose pickle depends on how it is chunked.
        return str(value.schema), value.write_json()
    reduced = value.__reduce_ex__(4)
    return [list(item) if isinstance(item, Iterator) else item for item in reduced]


def compute_digest(*values: Any) -> str:
    """Return a SHA-256 digest of `values`, of the user code that they refer to, and of this package's source."""
    hasher = hashlib.sha256(f"{compute_package_digest()} {sys.version_info[:2]}".encode())
    stack: list[Any] = [values, numba.__version__, np.__version__]
    visited: dict[int, tuple[int, Any]] = {}  # Holding a reference prevents reuse of the id.
    while stack:
        value = resolve_lazy_import(stack.pop())
        if type(value) in (bytes, str):
            token = f"{type(value).__name__} {len(value)} ".encode() + (
                value.encode() if isinstance(value, str) else value
            )
        elif isinstance(value, _SCALAR_TYPES):
            token = repr(value).encode()
        elif type(value) is tuple:
            token = f"[{len(value)}".encode()
            stack += value
        elif id(value) in visited:
            token = f"again {visited[id(value)][0]}".encode()
        else:
            visited[id(value)], token = (len(visited), value), b"("
            try:
                stack.append(_get_components(value))
            except (TypeError, pickle.PicklingError) as error:
                raise InputError(
                    f"cannot compute a checkpoint digest of {value!r:.80}; run without a checkpoint"
                ) from error
        hasher.update(token + b"\0")
    return hasher.hexdigest()
