"""Conversion from pandas to Polars. `pl.from_pandas` needs pyarrow, and rejects a column of mixed types."""

import contextlib
from copy import deepcopy
from typing import Any

import numpy as np
import polars as pl
lazy import pandas as pd

from regretless.core.errors import InputError
from regretless.core.fork_guard import require_polars_threads

# Keyed by the result of `pandas.api.types.infer_dtype`. None lets Polars infer the dtype.
_DTYPES: dict[str, Any] = {
    "string": pl.String,
    "empty": pl.Null,
    "boolean": pl.Boolean,
    "integer": pl.Int64,
    "floating": pl.Float64,
    "mixed-integer-float": pl.Float64,
    "decimal": None,
    "date": None,
    "datetime": None,
}


def is_pandas_frame(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def convert_pandas_frame(frame: pd.DataFrame, *, copy: bool = True) -> pl.DataFrame:
    """Convert each column with `convert_pandas_series`. Column names become strings; the index is dropped."""
    columns: dict[str, pl.Series] = {}
    for key, series in frame.items():
        if (name := str(key)) in columns:
            raise InputError(f"this frame has two columns named {name!r:.80}; rename one")
        columns[name] = convert_pandas_series(series, copy=copy)
    return pl.DataFrame(columns, height=len(frame))


def convert_pandas_series(series: pd.Series | pd.Index, *, copy: bool = True) -> pl.Series:
    """Convert a Series or an Index. None, NaN, NaT and pd.NA become null, and categories become their values.

    Mixed types, lists and dicts get the dtype `pl.Object`, which keeps each value's type. With `copy=False`
    the result may share memory with `series`.
    """
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(series.to_numpy(copy=copy), nan_to_null=True)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(series.array.codes)
        return convert_pandas_series(dtype.categories).gather(codes.set(codes < 0, None))
    if isinstance(series.array, pd.arrays.ArrowExtensionArray):  # Immutable, and pyarrow is installed.
        with contextlib.suppress(pl.exceptions.PolarsError):
            return pl.Series(series.array.__arrow_array__())
    if isinstance(series.array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        values = pl.Series(series.to_numpy(dtype.numpy_dtype, copy=True, na_value=0), nan_to_null=True)
        return values.set(pl.Series(np.asarray(series.isna())), None)
    if isinstance(dtype, pd.DatetimeTZDtype):
        require_polars_threads("converting a column with a time zone")
        return convert_pandas_series(pd.Series(series.array.tz_convert(None))).dt.replace_time_zone("UTC")
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":  # Polars has no time unit of seconds.
        return pl.Series(
            (series.array.as_unit("ms") if series.array.unit == "s" else series).to_numpy(copy=True)
        )
    return _convert_objects(np.where(series.isna(), None, series.to_numpy(object)), copy)


def _convert_objects(objects: Any, copy: bool) -> pl.Series:
    inferred_type = pd.api.types.infer_dtype(objects, skipna=True)
    values = objects.tolist()
    if inferred_type in (
        "interval",
        "period",
    ):  # Categories without a Polars dtype, such as those of `pd.cut`.
        return pl.Series([None if item is None else str(item) for item in values], dtype=pl.String)
    if inferred_type in _DTYPES:
        # Raised for an integer beyond 64 bits, a lone surrogate, or several time zones.
        with contextlib.suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(values, dtype=_DTYPES[inferred_type])
    if copy:
        values = [
            deepcopy(item) if isinstance(item, list | tuple | dict | set | np.ndarray) else item
            for item in values
        ]
    return pl.Series(values, dtype=pl.Object)
