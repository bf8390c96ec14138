"""Copies callers' contexts into a few standard types, so that later mutation cannot affect a decision."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl

from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory
from regretless.features.flattening import MAX_CONTEXT_DEPTH, is_missing
lazy from regretless.core.tables.pandas_frames import convert_pandas_frame, is_pandas_frame

_are_scalar_types = frozenset(
    {float, int, str, bool, type(None), np.float64, np.float32, np.int64}
).issuperset


def _copy_value(value: Any, depth: int = 0) -> Any:
    """Return a deep copy of the containers in `value`. The caller may mutate them before the reward arrives."""
    if type(value) in (float, int, str):
        return value
    if is_missing(value):
        return None
    if depth > MAX_CONTEXT_DEPTH:  # `flatten_context` rejects a container at this depth.
        return value
    if isinstance(value, (list, tuple)):
        return (
            list(value)
            if _are_scalar_types(map(type, value))
            else [_copy_value(item, depth + 1) for item in value]
        )
    if isinstance(value, np.ndarray):
        return _copy_value(value.tolist(), depth) if value.dtype == object else _fill_masked(value).copy()
    if isinstance(value, Mapping):
        return {key: _copy_value(item, depth + 1) for key, item in value.items()}
    return value.copy() if isinstance(value, set) else value


def _fill_masked(array: Any) -> Any:
    """Return an `ndarray` in which masked elements are NaN, or None if the dtype is not numeric."""
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        return np.where(array.mask, np.nan if array.dtype.kind in "biuf" else None, array.data)
    return np.asarray(array)


def convert_context(context: Any) -> Any:
    """Return a copy of `context` as an array, a list or a dict. A frame's single row becomes a dict."""
    context_type = type(context)
    if context_type is np.ndarray:
        return _copy_value(context) if context.dtype.hasobject and context.ndim == 1 else context.copy()
    if context_type is dict:
        return context.copy() if _are_scalar_types(map(type, context.values())) else _copy_value(context)
    if context_type is list:
        return context.copy() if _are_scalar_types(map(type, context)) else _copy_value(context)
    if hasattr(context, "_asdict"):
        return _copy_value(context._asdict())
    if isinstance(context, list | tuple | Mapping | np.ndarray):
        return _copy_value(context)
    if hasattr(context, "columns"):
        frame = context if hasattr(context, "iloc") or hasattr(context, "row") else convert_contexts(context)
        if len(frame) != 1:
            raise InputError(f"`context` must be one row, but the frame has {len(frame)}; use `choose_batch`")
        return (
            _convert_pandas_row(frame.columns, frame)
            if hasattr(context, "iloc")
            else frame.row(0, named=True)
        )
    if hasattr(context, "iloc"):
        return _convert_pandas_row(context.index, context)
    if hasattr(context, "toarray") and context.shape[:-1] in ((), (1,)):
        return context.toarray().ravel()
    if hasattr(context, "__array__"):
        return np.array(context)
    raise InputError(f"a context must be an array, a list, a dict or a frame's row, not {context!r:.80}")


def _convert_pandas_row(names: Any, row: Any) -> dict[Any, Any]:
    if not names.is_unique:
        raise InputError(
            f"the context has two columns named {names[names.duplicated()][0]!r:.80}; rename one"
        )
    values = row.to_numpy(object).ravel()
    items = zip(names.tolist(), values.tolist(), pd.isna(values).tolist(), strict=True)
    return convert_context({name: None if is_null else value for name, value, is_null in items})


def convert_contexts(contexts: Any, *, copy: bool = True) -> Any:
    """Return an array [row, feature], a Polars frame, or a list of `convert_context` results.

    Without `copy`, the result may share memory with `contexts`.
    """
    if hasattr(contexts, "toarray"):
        require_memory(
            8 * math.prod(contexts.shape), "the dense form of this sparse matrix", "pass fewer rows at a time"
        )
        contexts, copy = contexts.toarray(), False
    if isinstance(contexts, np.ndarray):
        if contexts.ndim != 2:
            raise InputError(
                f"contexts must have shape [rows, features], not {list(contexts.shape)}; reshape them"
            )
        return _fill_masked(contexts).copy() if copy else _fill_masked(contexts)
    if hasattr(contexts, "columns"):
        if is_pandas_frame(contexts):
            return convert_pandas_frame(contexts, copy=copy)
        try:
            if isinstance(contexts, pl.DataFrame):
                return contexts.clone()
            return pl.DataFrame(contexts)
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"cannot convert the frame of contexts ({error!s:.200}); use one type per column"
            ) from error
    if isinstance(contexts, list | tuple):
        return [None if row is None else convert_context(row) for row in contexts]
    raise InputError(f"contexts must be an array, a frame or a list of contexts, not {contexts!r:.80}")


def split_contexts(contexts: Any) -> list[Any]:
    """Split a `convert_contexts` result into single contexts."""
    if contexts is None:
        return []
    return contexts.to_dicts() if hasattr(contexts, "to_dicts") else list(contexts)
