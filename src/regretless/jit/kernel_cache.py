"""The disk cache of compiled kernels, keyed on all the source code that a kernel depends on.

Numba's cache checks only the file that defines a function, so it runs stale code after a helper in another
file changes, and it never hits for closures. Here the key covers the source of the kernel's module, that of
every regretless module that it imports transitively, and the values of a closure's variables. Code from
outside the package is never cached, so a user's edited policy cannot be stale.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys

_SOURCE_ROOT = Path(__file__).parent.parent.parent
_IMPORT_PATTERN = re.compile(
    r"^\s*(?:lazy )?(?:from (regretless\S*) import (\([^)]*\)|.*)|import (regretless\S*))", re.M
)
_DIGEST_BYTES = 32


def get_cache_directory() -> Path:
    """Return the directory of the kernel cache: `REGRETLESS_CACHE`, or the platform's user cache directory."""
    return Path(os.environ.get("REGRETLESS_CACHE") or platformdirs.user_cache_dir("regretless"))


@functools.cache
def _read_module(module: str) -> tuple[str, frozenset[str]]:
    """Return the source of `module` and the dotted names that it imports from the package.

    An imported name may be a function or a class rather than a module. For such a name both results are empty.
    """
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    paths = [path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]
    text = paths[0].read_text(encoding="utf-8") if paths else ""
    imported = set()
    for from_module, names, plain_import in _IMPORT_PATTERN.findall(text):
        imported.add(from_module or plain_import)
        imported.update(f"{from_module}.{name}" for name in re.findall(r"\w+", names))
    return text, frozenset(imported - {"regretless"})


@functools.cache
def compute_source_digest(module: str) -> str:
    """Return a digest of the source of `module` and of all the package modules that it imports transitively."""
    visited, stack = {module}, [module]
    while stack:
        new_modules = _read_module(stack.pop())[1] - visited
        visited |= new_modules
        stack += new_modules
    return hashlib.sha256("\0".join(_read_module(name)[0] for name in sorted(visited)).encode()).hexdigest()


def _iterate_dependencies(value: Any) -> Iterator[Any]:
    """Yield `value` and, recursively, a function's closure variables or a tuple's items."""
    value = getattr(value, "py_func", value)
    yield value
    closure_values = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    for dependency in value if isinstance(value, tuple) else closure_values:
        yield from _iterate_dependencies(dependency)


def compute_fingerprint(function: Callable[..., Any]) -> str | None:
    """Return a digest of the source and closure of `function`, or None if they include anything external."""
    tokens = []
    for dependency in _iterate_dependencies(function):
        if dependency is None or isinstance(dependency, int | float | str):
            tokens.append(repr(dependency))
        elif isinstance(dependency, tuple):
            tokens.append(f"tuple of {len(dependency)}")
        elif hasattr(dependency, "__code__") and str(dependency.__module__).startswith("regretless."):
            tokens.append(
                f"{dependency.__module__}:{dependency.__code__.co_firstlineno}:{compute_source_digest(dependency.__module__)}"
            )
        else:
            return None
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()


class KernelCache(NullCache):
    """One checksummed file for each kernel and signature. Any failure causes recompilation, never an error."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Computed at import time: the files may be edited later, while this process still runs the old source.
        self._fingerprint = compute_fingerprint(function)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = codegen.magic_tuple(), numba.config.BOUNDSCHECK
        key = hashlib.sha256(repr((self._fingerprint, str(signature), versions, target)).encode())
        return get_cache_directory() / f"{self._function.__name__}-{key.hexdigest()[:32]}.kernel"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if self._fingerprint is None:
            return None
        with contextlib.suppress(Exception):  # A missing file, or a change in Numba's private API.
            stored = self._get_path(sig, target_context.codegen()).read_bytes()
            checksum, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                # Numba's cache refreshes the entire context, which imports modules that only compiling needs.
                rtsys.initialize(target_context)
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if self._fingerprint is None or cres.library.has_dynamic_globals:
            return
        with contextlib.suppress(Exception):  # An unwritable directory, or a change in Numba's private API.
            payload, path = serialize.dumps(cres._reduce()), self._get_path(sig, cres.codegen)
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # No fsync: an entry that a power failure truncates fails its checksum, and is compiled again.
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary_path.replace(path)
