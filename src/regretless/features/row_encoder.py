"""Encodes single contexts directly into a model's input buffer, with fast paths for the common types."""

import itertools
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from regretless.core.errors import InputError
from regretless.core.types import FloatArray
from regretless.features.flattening import (
    MAX_CONTEXT_VALUES,
    MAX_FEATURE_MAGNITUDE,
    MAX_TEXT_LENGTH,
    NAMED_FORM,
    flatten_context,
)
from regretless.features.vocabulary import MAX_COLUMN_LIMIT, OVERFLOW_BUCKET_COUNT, Vocabulary

type RowEncoder = Callable[[Any, Any], bool]

_MAX_BATCH_VALUES = 4_000_000
_NAN_ROW = np.full(MAX_COLUMN_LIMIT + OVERFLOW_BUCKET_COUNT, np.nan).data
# A fast path raises one of these for a new, missing or invalid value, which the general path then handles.
_FAST_PATH_ERRORS = KeyError, TypeError, ValueError, OverflowError, struct.error


def _is_short_ascii(text: object) -> bool:
    """Return whether `text` is a key or a category that `flatten_context` would leave unchanged."""
    return type(text) is str and 0 < len(text) <= MAX_TEXT_LENGTH and text.isascii()


def create_row_encoder(vocabulary: Vocabulary) -> RowEncoder:
    """Return `encode_row(context, row)`, which fills the memoryview `row` as `Vocabulary.encode_pairs` does.

    It returns whether every name in `context` has a column. It must be recreated when the vocabulary grows. The fast
    paths do not check `MAX_FEATURE_MAGNITUDE`, so the caller's kernel must.
    """
    columns, is_positional, is_named = (
        vocabulary.columns,
        vocabulary.is_positional,
        vocabulary.length == NAMED_FORM,
    )
    numeric_columns, get_cached_column, find_column = (
        vocabulary.numeric_columns,
        vocabulary.column_cache.get,
        vocabulary.find_column,
    )
    nan_row, is_numeric = _NAN_ROW[: len(columns)], len(numeric_columns) == len(columns)
    full_dict_length = (
        len(numeric_columns) if is_numeric and len(numeric_columns) > 1 else -1
    )  # The length of a dict with all columns.
    if is_numeric:
        pack = struct.Struct(f"{len(columns)}d").pack_into
        get_ordered_values = operator.itemgetter(*numeric_columns if full_dict_length > 0 else [None])
    # The column of each array position, if the vocabulary has rows of several forms.
    position_keys = (
        itertools.takewhile(numeric_columns.__contains__, map(str, itertools.count())) if is_named else ()
    )
    position_columns = np.array([numeric_columns[key] for key in position_keys], np.int64)

    def encode_dict(context: dict[Any, Any], row: Any) -> bool:
        row[:], remaining_items, is_known = nan_row, {}, True
        for key, value in context.items():
            if type(value) is str:
                if (column := get_cached_column((key, value), -1)) >= 0:
                    row[column] = 1.0
                    continue
                if _is_short_ascii(key) and _is_short_ascii(value):
                    if (column := find_column((key, value))) >= 0:
                        row[column] = 1.0
                    is_known &= column >= 0
                    continue
            elif value is None:
                continue
            elif type(value) is not list:
                try:
                    row[numeric_columns[key]] = value
                    continue
                except _FAST_PATH_ERRORS:
                    pass
            remaining_items[key] = value
        pairs = flatten_context(remaining_items)[0] if remaining_items else ()
        if len(context) + len(pairs) > MAX_CONTEXT_VALUES:
            flatten_context(
                context
            )  # That count is an upper bound. This raises if the exact one is too high.
        return (vocabulary.encode_pairs(pairs, NAMED_FORM, row) and is_known) if pairs else is_known

    def encode_row(context: Any, row: Any) -> bool:
        context_type = type(context)
        try:
            if context_type is ndarray and is_positional:
                if context.dtype.char == "d":
                    row[:] = context
                    return True
                if context.ndim == 1 and context.dtype.kind in "biuf":
                    row[:] = context.astype(np.float64)
                    return True
            elif context_type is dict and len(context) == full_dict_length and is_named:
                pack(row, 0, *get_ordered_values(context))
                return True
            elif context_type is list and is_positional:
                pack(row, 0, *context)
                return True
            elif (
                context_type is list
                or (context_type is ndarray and context.ndim == 1 and context.dtype.kind in "biuf")
            ) and 0 < len(context) <= len(position_columns):
                values = np.frombuffer(struct.pack(f"{len(context)}d", *context))
                row[:] = nan_row
                np.asarray(row)[position_columns[: len(values)]] = values
                return True
        except _FAST_PATH_ERRORS:
            pass
        if context_type is dict and is_named:
            return encode_dict(context, row)
        row[:] = nan_row
        return context is None or vocabulary.encode_pairs(*flatten_context(context), row)

    return encode_row


def try_encode_rows(
    encode_row: RowEncoder, column_count: int, contexts: Any, row_count: int, *, require_known_names: bool
) -> FloatArray | None:
    """Return `contexts`, a list or None, as [row_count, column_count], using `encode_row` on each.

    The result is None if the caller must use `flatten_contexts` instead: the batch is large, is not a list, has an
    invalid value or, with `require_known_names`, has a new name.
    """
    if row_count * column_count > _MAX_BATCH_VALUES or not (contexts is None or isinstance(contexts, list)):
        return None
    out = np.full((row_count, column_count), np.nan)
    buffer = out.ravel().data
    try:
        for index, context in enumerate(contexts or ()):
            if (
                not encode_row(context, buffer[index * column_count : index * column_count + column_count])
                and require_known_names
            ):
                return None
    except InputError:
        return None
    return None if np.any(np.abs(out) > MAX_FEATURE_MAGNITUDE) else out
