"""Dictionary-encodes a table's arm column as sorted labels and one index per row."""

import numpy as np
import polars as pl

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError, format_option
from regretless.core.labels import Label, normalize_label
from regretless.core.tables import Table
from regretless.core.tables.spellings import has_spelling_variants
from regretless.core.types import Array
from regretless.jit.decorators import jit_entry

MAX_ARMS = 10_000
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / golden ratio, for multiplicative hashing.


def encode_arm_column(table: Table, name: str) -> tuple[list[Label], Array]:
    """Return the sorted labels of column `name`, and each row's int32 index into them.

    An integer column gives `int` labels, and any other column gives `str` labels.
    """
    column = table.frame[name]
    is_integer = column.dtype.is_integer() and not column.null_count()
    column = (
        column if is_integer or column.dtype in (pl.String, pl.Categorical, pl.Enum) else table.labels(name)
    )
    codes, first_rows = np.empty(len(column), np.int32), np.empty(2 * MAX_ARMS, np.int64)
    # With at most `MAX_ARMS` arms, the probability of a 64-bit hash collision is about 1e-11.
    keys = column.to_numpy().view(np.uint64) if column.dtype == pl.Int64 else column.hash()
    distinct_count = _factorize_keys(to_read_only_array(keys, np.uint64), codes, first_rows)
    distinct_values = column[first_rows[:distinct_count]]
    code_labels = distinct_values.to_list()
    if not is_integer:  # Normalizing only the distinct values is faster than normalizing every row.
        if distinct_values.null_count() or (distinct_values.cast(pl.String).str.strip_chars() == "").any():
            table.labels(name)  # Raises an error that names the first empty row.
        cleaned = Table(distinct_values.to_frame("arm")).labels("arm")
        if has_spelling_variants(cleaned):
            cleaned = table.read_categories(name)[0][first_rows[:distinct_count]]
        # If both "7" and "7.0" occur, they are one arm, labelled "7".
        canonical_labels = {normalize_label(text): text for text in sorted(cleaned, reverse=True)}
        code_labels = [canonical_labels[normalize_label(text)] for text in cleaned]
    labels = sorted(set(code_labels), key=None if is_integer else _get_sort_key)
    if len(labels) > MAX_ARMS or distinct_count == len(first_rows):
        raise InputError(
            f"{table.name}: column {name!r} has {column.n_unique():,} distinct arms, and the limit is "
            f"{MAX_ARMS:,}; check {format_option('arm')}, or merge the rare arms"
        )
    label_indices = {label: index for index, label in enumerate(labels)}
    _remap_codes(codes, np.array([label_indices[label] for label in code_labels], np.int32))
    return labels, to_read_only_array(codes, np.int32)


def _get_sort_key(label: str) -> tuple[int, int, str]:
    """Sort all-digit labels first, by length and then by text, so that "2" precedes "10"."""
    return (0, len(label), label) if label.isdigit() else (1, 0, label)


@jit_entry(allocates=True)
def _factorize_keys(keys: Array, codes: Array, first_rows: Array) -> int:
    """Number the distinct keys in order of first appearance, using a hash table with linear probing.

    Args:
        keys: uint64 [row].
        codes: Output, int32 [row]: the number of each row's key.
        first_rows: Output, [code]: the first row with each key. Must be shorter than the 2^16 buckets.

    Returns:
        The number of distinct keys. If it is `len(first_rows)`, the scan stopped and `codes` is incomplete.
    """
    bucket_codes = np.full(2**16, -1, np.int32)
    distinct_keys, distinct_count = np.empty(len(first_rows), np.uint64), 0
    for row in range(len(keys)):
        bucket = np.uint16((keys[row] * _FIBONACCI_MULTIPLIER) >> np.uint64(48))
        while bucket_codes[bucket] >= 0 and distinct_keys[bucket_codes[bucket]] != keys[row]:
            bucket = np.uint16(bucket + 1)
        if bucket_codes[bucket] < 0:
            bucket_codes[bucket] = distinct_count
            distinct_keys[distinct_count], first_rows[distinct_count] = keys[row], row
            distinct_count += 1
            if distinct_count == len(first_rows):
                break
        codes[row] = bucket_codes[bucket]
    return distinct_count


@jit_entry(allocates=True)
def _remap_codes(codes: Array, new_codes: Array) -> None:
    """Compute `codes[:] = new_codes[codes]` without a temporary array."""
    for row in range(len(codes)):
        codes[row] = new_codes[np.uint32(codes[row])]
