"""Validates contexts and flattens them into pairs of a feature name and a number.

A name is (key, None) for a number. A string becomes the one-hot feature (key, text) with the value 1. The key of an
array element is its position, and nested keys are joined by dots. None, NaN, an empty string and an absent key all
mean that the value is missing.

The *form* of a context is `NAMED_FORM` if it has keys, `ABSENT_FORM` if it is None, and otherwise its number of
elements. Its *length* is the same, except that None has length 0, which is compatible with every form.
"""

import contextlib
import decimal
import enum
import functools
import hashlib
import numbers
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError
from regretless.core.types import Array, FloatArray, IntArray
from regretless.jit.decorators import jit_entry

FeatureName = tuple[Any, Any]  # The key, and the category's text, or None for a number.
FeaturePairs = list[tuple[FeatureName, float]]

MAX_FEATURE_MAGNITUDE = 1e50  # The square of a product of two features must be finite.
MAX_CONTEXT_VALUES = 4096
NAMED_FORM = -1
ABSENT_FORM = -2
MAX_TEXT_LENGTH = 80
MAX_CONTEXT_DEPTH = 8  # Levels of containers within a context's value.
_MIN_VECTORIZED_ROWS = 16  # Smaller batches are flattened row by row.
_JSON_CONTAINERS = frozenset({dict, list})
_NUMBER_TYPES = (float, int, np.bool_, numbers.Real, decimal.Decimal)


class ContextBatch(NamedTuple):
    """Flattened contexts. `values[row, position]` has the name `names[name_indices[row, position]]`."""

    names: list[FeatureName]
    values: FloatArray  # [row, position] NaN for a missing value or for padding.
    name_indices: Array | None  # [row, position] Indices into `names`. None if the index is the position.
    length: int  # The `merge_lengths` of all rows.
    forms: IntArray | None = None  # [row] Each row's form. None if all are `length`.

    def select_rows(self, rows: slice | Array | list[int]) -> ContextBatch:
        """Return the batch of `rows`, with `length` recomputed for them."""
        selected = self._replace(
            values=self.values[rows],
            name_indices=None if self.name_indices is None else self.name_indices[rows],
        )
        if self.forms is None:
            return selected
        forms = self.forms[rows]
        lengths = np.unique(forms[forms != ABSENT_FORM]).tolist()
        return selected._replace(forms=forms, length=functools.reduce(merge_lengths, lengths, 0))

    def count_forms(self) -> Counter[int]:
        """Return the number of rows of each form other than `ABSENT_FORM`, in order of first occurrence."""
        if self.forms is None:
            return +Counter({self.length: len(self.values)})
        return Counter(self.forms[self.forms != ABSENT_FORM].tolist())


def get_form(context: object) -> int:
    """Return `ABSENT_FORM` for None, `NAMED_FORM` for a mapping with keys, or the number of elements."""
    if type(context) is np.ndarray:
        return context.size
    if isinstance(context, dict):
        return NAMED_FORM if context else 0
    if isinstance(context, (list, tuple)):
        return len(context)
    return ABSENT_FORM if context is None else flatten_context(context)[1]


def _sanitize_text(text: str) -> str:
    """Return `text` with lone surrogates escaped and, beyond `MAX_TEXT_LENGTH`, as a prefix and a hash."""
    if len(text) <= MAX_TEXT_LENGTH and text.isascii():
        return text
    encoded = text.encode(errors="backslashreplace")
    if len(text) <= MAX_TEXT_LENGTH:
        return encoded.decode()
    return f"{encoded.decode()[:40]}…{hashlib.sha256(encoded).hexdigest()[:32]}"


def _create_range_error(key: str, value: float) -> InputError:
    description = f"{value!r:.40}" if isinstance(value, float) else "too large"
    return InputError(
        f"feature {key!r} is {description}; pass a number within ±{MAX_FEATURE_MAGNITUDE:g}, or None if it is missing"
    )


def _to_list(array: Array) -> Any:
    """Return `array.tolist()`, except that times stay NumPy scalars: nanoseconds would become integers."""
    return list(array.flat) if array.dtype.kind in "mM" else array.tolist()


def is_missing(value: object) -> bool:
    """Return whether `value` is None, or pandas' NA or NaT, which are detected without importing pandas."""
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _append_value(pairs: FeaturePairs, key: str, value: object, depth: int) -> None:
    """Append the pairs of `value`, which is `depth` containers below the context, to `pairs`."""
    if type(value) is not str and isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, str):
        if value:
            pairs.append(((key, _sanitize_text(str(value))), 1.0))
    elif isinstance(value, _NUMBER_TYPES) and not isinstance(value, np.timedelta64):
        number = value if isinstance(value, int) else float(value)
        if abs(number) > MAX_FEATURE_MAGNITUDE:
            raise _create_range_error(key, number)
        if number == number:
            pairs.append(((key, None), float(number)))
    elif is_missing(value):
        pass
    elif isinstance(value, np.ndarray):
        _append_value(pairs, key, _to_list(value), depth)
    elif depth >= MAX_CONTEXT_DEPTH and isinstance(value, Mapping | list | tuple | set | frozenset):
        raise InputError(f"feature {key!r} is nested more than {MAX_CONTEXT_DEPTH} levels deep; flatten it")
    elif isinstance(value, Mapping):
        for inner_key, item in value.items():
            _append_value(pairs, _sanitize_text(f"{key}.{inner_key}"), item, depth + 1)
    elif isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        for position, item in enumerate(items):  # A string is a tag, so its position is ignored.
            _append_value(
                pairs, key if isinstance(item, str) else _sanitize_text(f"{key}.{position}"), item, depth + 1
            )
    else:
        raise InputError(
            f"feature {key!r} is a {type(value).__name__}; pass a number, a string, or a list or dict of them "
            "(for a date, pass components such as the hour and the weekday)"
        )


def flatten_context(context: object) -> tuple[FeaturePairs, int]:
    """Return the pairs of one context, and its length.

    Raises:
        InputError: The context has an unsupported type or shape, or exceeds a limit on magnitude, depth or size.
    """
    if context is None:
        return [], 0
    if isinstance(context, np.ndarray):
        if context.ndim != 1 and context.shape[:-1] != (1,):
            raise InputError(
                f"`context` must be one row, but has shape {list(context.shape)}; use `choose_batch` for several"
            )
        context = _to_list(context.ravel())
    if isinstance(context, dict | Mapping):
        items: Any = context.items()
        length = NAMED_FORM if context else 0
    elif isinstance(context, list | tuple):
        items, length = enumerate(context), len(context)
    else:
        raise InputError(f"a context must be an array, a list or a dict, not {context!r:.80}")
    pairs: FeaturePairs = []
    for key, value in items:
        key = _sanitize_text(str(key))
        if type(value) in (float, int) and -MAX_FEATURE_MAGNITUDE <= value <= MAX_FEATURE_MAGNITUDE:
            pairs.append(((key, None), float(value)))
        else:
            _append_value(pairs, key, value, 0)
    _validate_value_count(max(len(pairs), length))
    return pairs, length


def count_values(value: object) -> int:
    """Return an upper bound on the number of pairs that a JSON context flattens to, without validating it.

    A missing value inside a container counts, since it may be present in the next context.

    >>> count_values({"age": None, "tags": ["a", "b"], "device": {"os": "ios"}}), count_values(None)
    (4, 0)
    """
    if not isinstance(value, (dict, list)):
        return int(value is not None)
    items = value.values() if isinstance(value, dict) else value
    if _JSON_CONTAINERS.isdisjoint(map(type, items)):
        return len(items)
    return sum(count_values(item) if type(item) in _JSON_CONTAINERS else 1 for item in items)


def _validate_value_count(value_count: int) -> None:
    if value_count > MAX_CONTEXT_VALUES:
        raise InputError(
            f"a context has {value_count:,} values and the limit is {MAX_CONTEXT_VALUES:,}; use fewer features"
        )


def merge_lengths(first: int, second: int) -> int:
    """Return the common length of two contexts, or `NAMED_FORM` if they differ, since a position is a key."""
    return first or second if first == second or not (first and second) else NAMED_FORM


@jit_entry(allocates=True)
def _count_too_large(values: FloatArray) -> int:
    count = 0
    for i in range(len(values)):
        count += abs(values[i]) > MAX_FEATURE_MAGNITUDE
    return count


def _validate_batch(batch: ContextBatch, keys: list[str]) -> ContextBatch:
    """Return `batch` if its size and magnitudes are within the limits. `keys` has one key per position."""
    _validate_value_count(len(keys))
    if _count_too_large(to_read_only_array(batch.values.ravel())):
        row, position = np.argwhere(np.abs(batch.values) > MAX_FEATURE_MAGNITUDE)[0]
        raise InputError(
            f"row {row}: {_create_range_error(keys[position], float(batch.values[row, position]))}"
        )
    return batch


def _flatten_rows(contexts: Iterable[Any]) -> ContextBatch:
    """Flatten contexts one by one, and pad the rows to the length of the longest."""
    index_by_name: dict[FeatureName, int] = {}
    value_counts, name_indices, values, length = [], list[int](), list[float](), 0
    forms = list[int]()
    for row_index, context in enumerate(contexts):
        row_start = len(values)
        try:
            if type(context) is dict and length == NAMED_FORM:
                # Fast path: a string or a number whose name has occurred before needs only a lookup.
                for key, value in context.items():
                    if type(value) is str and (name_index := index_by_name.get((key, value))) is not None:
                        value = 1.0
                    elif value is None:
                        continue
                    elif (
                        type(value) not in (float, int)
                        or not -MAX_FEATURE_MAGNITUDE <= value <= MAX_FEATURE_MAGNITUDE
                        or (name_index := index_by_name.get((key, None))) is None
                    ):
                        _append_pairs(index_by_name, name_indices, values, flatten_context({key: value})[0])
                        continue
                    name_indices.append(name_index)
                    values.append(value)
                _validate_value_count(len(values) - row_start)
            else:
                pairs, row_length = flatten_context(context)
                length = merge_lengths(length, row_length)
                _append_pairs(index_by_name, name_indices, values, pairs)
        except InputError as error:
            raise InputError(f"row {row_index}: {error}") from None
        value_counts.append(len(values) - row_start)
        forms.append(get_form(context))
    is_filled = np.arange(max(value_counts, default=0)) < np.array(value_counts)[:, None]
    padded_values, padded_indices = np.full(is_filled.shape, np.nan), np.zeros(is_filled.shape, np.int32)
    padded_indices[is_filled], padded_values[is_filled] = name_indices, values
    return ContextBatch(list(index_by_name), padded_values, padded_indices, length, np.array(forms, np.int64))


def _append_pairs(
    index_by_name: dict[FeatureName, int], name_indices: list[int], values: list[float], pairs: FeaturePairs
) -> None:
    for name, value in pairs:
        name_indices.append(index_by_name.setdefault(name, len(index_by_name)))
        values.append(value)


def _flatten_frame(frame: pl.DataFrame) -> ContextBatch:
    """Flatten a frame by columns if all are numeric or text, and otherwise by rows."""
    is_text = [isinstance(dtype, pl.String | pl.Categorical | pl.Enum) for dtype in frame.dtypes]
    is_numeric = [dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null) for dtype in frame.dtypes]
    if len(frame) < _MIN_VECTORIZED_ROWS or not all(map(operator.or_, is_text, is_numeric, strict=False)):
        return _flatten_rows(frame.iter_rows(named=True))
    keys, names = list(map(_sanitize_text, frame.columns)), list[FeatureName]()
    values, name_indices = np.empty(frame.shape[::-1]), np.empty(frame.shape[::-1], np.int32)
    for position, (key, column) in enumerate(zip(keys, frame, strict=True)):
        if is_text[position]:
            texts = column.to_list()
            code_by_text = {text: code for code, text in enumerate(dict.fromkeys(texts))}
            codes = np.fromiter(map(code_by_text.get, texts), np.int32, len(texts))
            values[position] = np.array([1.0 if text else np.nan for text in code_by_text])[codes]
            name_indices[position] = codes + len(names)
            names += [(key, _sanitize_text(text or "")) for text in code_by_text]
        else:
            values[position], name_indices[position] = column.cast(pl.Float64).to_numpy(), len(names)
            names.append((key, None))
    return _validate_batch(
        ContextBatch(names, values.T.copy(), name_indices.T.copy() if any(is_text) else None, NAMED_FORM),
        keys,
    )


def _flatten_list(contexts: list[Any]) -> ContextBatch:
    """Flatten a list of contexts, with fast paths for repeated objects and for rows of numbers."""
    distinct = dict(zip(map(id, contexts), contexts, strict=True))
    if 2 * len(distinct) < len(contexts):  # Mostly repeated objects, as is typical of arm features.
        with contextlib.suppress(InputError):  # Its message would name the wrong row.
            index_by_id = {object_id: index for index, object_id in enumerate(distinct)}
            return _flatten_rows(distinct.values()).select_rows(
                list(map(index_by_id.__getitem__, map(id, contexts)))
            )
    if all(
        set(map(type, row)) <= {float, int}
        if type(row) is list
        else type(row) is np.ndarray and row.dtype.kind in "biuf"
        for row in contexts
    ):
        with contextlib.suppress(ValueError):  # Rows that differ in length are flattened one by one below.
            if _is_numeric_matrix(array := np.array(contexts)):
                return flatten_contexts(array)
    return _flatten_rows(contexts)


def _is_numeric_matrix(contexts: object) -> bool:
    return isinstance(contexts, np.ndarray) and contexts.ndim == 2 and contexts.dtype.kind in "biuf"


def flatten_contexts(contexts: Any, row_count: int = 0) -> ContextBatch:
    """Flatten an array [row, position], a Polars frame or a list. None gives `row_count` absent contexts.

    Raises:
        InputError: A context is invalid. The message gives its row.
    """
    if contexts is None:
        return ContextBatch(
            [], np.empty((row_count, 0)), None, 0, np.broadcast_to(np.int64(ABSENT_FORM), row_count)
        )
    if hasattr(contexts, "iter_rows"):
        return _flatten_frame(contexts)
    if not _is_numeric_matrix(contexts):
        return (
            _flatten_rows(contexts) if len(contexts) < _MIN_VECTORIZED_ROWS else _flatten_list(list(contexts))
        )
    keys = [str(position) for position in range(contexts.shape[1])]
    values = np.ascontiguousarray(contexts, np.float64)
    return _validate_batch(ContextBatch([(key, None) for key in keys], values, None, len(keys)), keys)
