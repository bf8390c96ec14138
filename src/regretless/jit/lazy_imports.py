"""Support for `lazy import` in users' code. Numba, pickle and digests read globals directly, and get proxies."""

import contextlib
import types
from typing import Any


def find_referenced_names(code: types.CodeType) -> set[str]:
    """Return the global and attribute names that `code` and its nested code objects use."""
    nested_names = (
        find_referenced_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)
    )
    return set(code.co_names).union(*nested_names)


def resolve_lazy_import(value: Any) -> Any:
    """Return the target of a lazy import, or None if it is not installed. Any other `value` is returned as is."""
    if not isinstance(value, types.LazyImportType):
        return value
    with contextlib.suppress(ImportError):
        return value.resolve()
    return None
