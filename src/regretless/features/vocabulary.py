"""The mapping from feature names to columns. It grows as rows are learned, and hashes names beyond a limit."""

import copy
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError
from regretless.core.types import Array, FloatArray, IntArray
from regretless.features.flattening import (
    ABSENT_FORM,
    MAX_CONTEXT_VALUES,
    NAMED_FORM,
    ContextBatch,
    FeatureName,
    FeaturePairs,
    flatten_context,
    merge_lengths,
)
from regretless.jit.decorators import jit_entry

# The first categories of a key get one column each. Later ones are hashed into the key's buckets.
MAX_CATEGORIES_PER_KEY, CATEGORY_BUCKET_COUNT = 100, 28
# The column limit is the number of names in the first row, plus spare columns for each categorical value in that
# row. Names beyond the limit are hashed into overflow buckets, which all keys share.
SPARE_COLUMNS_PER_TEXT, MIN_SPARE_COLUMNS, MAX_SPARE_COLUMNS, OVERFLOW_BUCKET_COUNT = 20, 480, 2000, 32
_NO_COLUMN = None, None
_MAX_CACHED_NAMES = 4096  # Hashed names in `Vocabulary.column_cache`.
MAX_COLUMN_LIMIT = 2 * MAX_CONTEXT_VALUES + MAX_SPARE_COLUMNS
ESTABLISHED_FORM_ROW_COUNT = 10  # A form that has this many learned rows is assumed to be the intended one.

_Form = Annotated[int, msgspec.Meta(ge=NAMED_FORM, le=MAX_CONTEXT_VALUES)]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _StoredVocabulary(msgspec.Struct, forbid_unknown_fields=True):
    """A vocabulary in a saved bandit. Each `name` is a key of that format, and must not change."""

    names: list[tuple[str | None, str | int | None]] = msgspec.field(name="names")
    length: _Form = msgspec.field(name="length")
    limit: Annotated[int, msgspec.Meta(ge=0, le=MAX_COLUMN_LIMIT)] = msgspec.field(name="limit")
    buckets: Annotated[int, msgspec.Meta(ge=0, le=OVERFLOW_BUCKET_COUNT)] = msgspec.field(name="buckets")
    form_counts: list[tuple[_Form, _Count]] | None = msgspec.field(name="form_counts", default=None)


def _describe_form(form: int) -> str:
    return "named features" if form == NAMED_FORM else f"an array of {form:,} values"


def _count_spare_columns(names: list[FeatureName]) -> int:
    """Return the number of columns to reserve beyond those of a row with these names."""
    return min(
        max(SPARE_COLUMNS_PER_TEXT * sum(text is not None for _, text in names), MIN_SPARE_COLUMNS),
        MAX_SPARE_COLUMNS,
    )


def _hash_name(key: str, text: str | None) -> int:
    return zlib.crc32(f"{key}\0{text}".encode())


@jit_entry(allocates=True)
def _scan_first_rows(values: FloatArray, name_indices: Array, first_rows: IntArray, order: IntArray) -> int:
    """Find the first row in which each name has a value, and return the number of names that have one.

    `values` and `name_indices` are [row, position]; `name_indices` may have one row that applies to all. The rows go
    to `first_rows` [name], which must start as -1, and the name indices go to `order`, in order of occurrence.
    """
    found_count = 0
    for row in range(len(values)):
        for position in range(values.shape[1]):
            name_index = name_indices[min(row, len(name_indices) - 1), position]
            if values[row, position] == values[row, position] and first_rows[name_index] < 0:
                first_rows[name_index], order[found_count] = row, name_index
                found_count += 1
        if found_count == len(first_rows):
            break
    return found_count


@jit_entry(allocates=True)
def _scatter_values(values: FloatArray, name_indices: Array, columns: IntArray, out: FloatArray) -> None:
    """Write each of `values` [row, position] to `out` [row, column], at `columns[name index]` unless that is -1.

    `name_indices` is as in `_scan_first_rows`. A column gets the maximum of its values, or NaN if it has none.
    """
    for row in range(len(values)):
        for column in range(out.shape[1]):
            out[row, column] = np.nan
        for position in range(values.shape[1]):
            value, column = (
                values[row, position],
                columns[name_indices[min(row, len(name_indices) - 1), position]],
            )
            if value == value and column >= 0 and not out[row, column] >= value:
                out[row, column] = value


def _get_kernel_arrays(batch: ContextBatch) -> tuple[FloatArray, Array]:
    name_indices = (
        np.arange(len(batch.names), dtype=np.int32)[None]
        if batch.name_indices is None
        else batch.name_indices
    )
    return to_read_only_array(batch.values), to_read_only_array(name_indices)


def _find_first_rows(batch: ContextBatch) -> tuple[list[int], IntArray]:
    """Return the indices of the names that have a value, in order of occurrence, and each name's first row or -1."""
    first_rows, order = np.full((2, len(batch.names)), -1, np.int64)
    return order[: _scan_first_rows(*_get_kernel_arrays(batch), first_rows, order)].tolist(), first_rows


class Vocabulary:
    """Assigns columns to feature names, and encodes flattened contexts as rows.

    A row holds NaN for a missing value, and omits a name that has no column yet. A column that several names share
    holds the maximum of their values, so their order does not matter. Rows of any form can be added, so that the first
    row cannot exclude later ones; callers check requests with `validate_form`.

    Attributes:
        columns: The index of each column by its name. A bucket is named (key, bucket), or (None, bucket) for overflow.
        column_cache: `columns`, and recently hashed names, so that they need not be hashed again.
        numeric_columns: The column of each key that has a numeric value.
        length: The `merge_lengths` of all added rows.
        form_counts: The number of learned rows of each form, in order of first occurrence.
    """

    def __init__(
        self,
        names: Iterable[Any] = (),
        length: int = 0,
        column_limit: int = 0,
        bucket_count: int = OVERFLOW_BUCKET_COUNT,
    ) -> None:
        self.columns: dict[FeatureName, int] = {
            (key, text): column for column, (key, text) in enumerate(names)
        }
        self.column_cache = self.columns.copy()
        self.length, self._column_limit, self._bucket_count = length, column_limit, bucket_count
        self.numeric_columns = {key: column for (key, text), column in self.columns.items() if text is None}
        self._category_counts = Counter(key for key, text in self.columns if isinstance(text, str))
        self.form_counts = Counter[int]()

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], column_count: int, default_row_count: int) -> Vocabulary:
        """Invert `to_stored`, or raise `ValueError`. `default_row_count` replaces absent `form_counts`."""
        fields = msgspec.convert(stored, _StoredVocabulary)
        vocabulary = cls(fields.names, fields.length, fields.limit, fields.buckets)
        if not max(fields.length, 0) <= len(vocabulary) == len(fields.names) == column_count:
            raise ValueError(f"a vocabulary's names do not match the model's {column_count:,} columns")
        counts = (
            {fields.length: default_row_count} if fields.form_counts is None else dict(fields.form_counts)
        )
        vocabulary.form_counts = +Counter(counts)
        return vocabulary

    def __len__(self) -> int:
        return len(self.columns)

    def copy(self) -> Vocabulary:
        duplicate = copy.copy(self)
        duplicate.columns, duplicate.numeric_columns = self.columns.copy(), self.numeric_columns.copy()
        duplicate.column_cache, duplicate._category_counts = self.columns.copy(), self._category_counts.copy()
        duplicate.form_counts = self.form_counts.copy()
        return duplicate

    def to_stored(self) -> dict[str, Any]:
        """Return the plain data that `from_stored` reads."""
        stored = _StoredVocabulary(
            list(self.columns),
            self.length,
            self._column_limit,
            self._bucket_count,
            list(self.form_counts.items()),
        )
        return {field.encode_name: getattr(stored, field.name) for field in msgspec.structs.fields(stored)}

    @property
    def dominant_form(self) -> int:
        """The most frequent form among the learned rows that were not empty, or 0."""
        return max(filter(None, self.form_counts), key=self.form_counts.__getitem__, default=0)

    def accepts_form(self, form: int) -> bool:
        """Return False if `form` has at most one row and another form has `ESTABLISHED_FORM_ROW_COUNT`."""
        if form in (ABSENT_FORM, 0) or self.form_counts[form] > 1:
            return True
        return all(count < ESTABLISHED_FORM_ROW_COUNT for other, count in self.form_counts.items() if other)

    def validate_form(self, form: int) -> None:
        """Raise `InputError` unless `accepts_form`."""
        if not self.accepts_form(form):
            raise InputError(
                f"expected {_describe_form(self.dominant_form)}, as in earlier rows, "
                f"but received {_describe_form(form)}; use one form for all rows (dicts may have different keys)"
            )

    def is_new_form_repeated(self, form: int) -> bool:
        """Return whether a row of `form` would be the second of a form other than the one that set the limit."""
        return self.form_counts[form] == 1 and form not in (0, next(filter(None, self.form_counts), 0))

    def extend_limit(self, names: list[FeatureName]) -> None:
        """Raise the column limit as if a row with `names` were the first, since the actual first was an outlier."""
        self._column_limit = max(
            self._column_limit, min(len(names) + len(self) + _count_spare_columns(names), MAX_COLUMN_LIMIT)
        )
        self.column_cache = self.columns.copy()

    @property
    def max_column_count(self) -> int:
        """The maximum number of columns that it can grow to, or 0 until a first context has set its limit."""
        unused_bucket_count = sum((None, bucket) not in self.columns for bucket in range(self._bucket_count))
        return max(len(self), self._column_limit) + unused_bucket_count if self._column_limit else 0

    def limit_growth(self, extra_count: int) -> None:
        """Allow at most `extra_count` more columns, of which up to a quarter are overflow buckets."""
        if self.max_column_count > len(self) + extra_count:
            self._bucket_count = min(self._bucket_count, -(-extra_count // 4))
            self._column_limit = min(self._column_limit, len(self) + extra_count - self._bucket_count)

    @property
    def is_positional(self) -> bool:
        """Whether element i of a numeric array maps to column i, and there are no other columns."""
        return len(self) == self.length  # The positions get their columns before any other name.

    def _resolve_name(self, name: FeatureName) -> FeatureName:
        """Return the name of the column that `name` has or would get: its own, a bucket's, or `_NO_COLUMN`."""
        columns, (key, text) = self.columns, name
        if name in columns:
            return name
        if text is not None and self._category_counts.get(key, 0) >= MAX_CATEGORIES_PER_KEY:
            name = key, _hash_name(key, text) % CATEGORY_BUCKET_COUNT
        if len(columns) >= self._column_limit > 0 and name not in columns:
            name = (None, _hash_name(key, text) % self._bucket_count) if self._bucket_count else _NO_COLUMN
        return name

    def find_column(self, name: FeatureName) -> int:
        """Return the column of `name`, or -1 if it has none yet."""
        if (column := self.column_cache.get(name, -1)) < 0 and (
            column := self.columns.get(self._resolve_name(name), -1)
        ) >= 0:
            if len(self.column_cache) >= len(self.columns) + _MAX_CACHED_NAMES:
                self.column_cache.clear()
                self.column_cache.update(self.columns)
            self.column_cache[name] = column
        return column

    def _add_name(self, name: FeatureName) -> bool:
        """Create the column for `name` unless it exists or is not allowed. Return whether one was created."""
        key, text = column_name = self._resolve_name(name)
        if column_name in self.columns or column_name is _NO_COLUMN:
            return False
        if text is None:
            self.numeric_columns[key] = len(self.columns)
        self.column_cache[column_name] = self.columns[column_name] = len(self.columns)
        if isinstance(text, str):
            self._category_counts[key] += 1
        return True

    def _initialize_limit(self, length: int, names: list[FeatureName]) -> None:
        """Update `self.length`. The first nonempty context also sets the column limit and adds its positions."""
        self.length = merge_lengths(self.length, length)
        if not self._column_limit and (names or length > 0):
            self._column_limit = max(length, 0) + len(names) + _count_spare_columns(names)
            for position in range(length):
                self._add_name((str(position), None))

    def add_batch(self, batch: ContextBatch) -> IntArray:
        """Create columns for the names in `batch`, in order. Return the column count after each row."""
        row_count = len(batch.values)
        if not row_count:
            return np.empty(0, np.int64)
        self.form_counts.update(batch.count_forms())
        name_indices, first_rows = _find_first_rows(batch)
        first_row = 0 if batch.length > 0 or not name_indices else first_rows[name_indices[0]]
        self._initialize_limit(
            batch.length,
            [batch.names[name_index] for name_index in np.flatnonzero(first_rows == first_row).tolist()],
        )
        old_column_count, growth_rows = (
            len(self),
            [
                first_rows[name_index]
                for name_index in name_indices
                if self._add_name(batch.names[name_index])
            ],
        )
        if not growth_rows:
            return np.broadcast_to(old_column_count, row_count)
        return old_column_count + np.cumsum(np.bincount(growth_rows, minlength=row_count))

    def add_pairs(self, pairs: FeaturePairs, length: int) -> None:
        """Create columns for the names of one context. Unlike `add_batch`, it leaves `form_counts` unchanged."""
        self._initialize_limit(length, list(dict(pairs)))
        for name, _ in pairs:
            self._add_name(name)

    def try_add_names(self, context: object) -> bool:
        """Add the new names of a dict `context` in place, and return whether that was possible.

        It is possible once the column limit is set, since no name can then exceed the memory limit.
        """
        if not (self._column_limit and self.length == NAMED_FORM and type(context) is dict):
            return False
        cache = self.column_cache
        unknown_items = {
            key: value
            for key, value in context.items()
            if type(value) is not str or (key, value) not in cache
        }
        for name, _ in flatten_context(unknown_items)[0]:
            self._add_name(name)
        return True

    def encode_pairs(self, pairs: FeaturePairs, length: int, row: FloatArray | memoryview[float]) -> bool:
        """Write `pairs` to the NaN-filled `row`. Return whether adding them would leave the vocabulary unchanged."""
        is_known = merge_lengths(self.length, length) == self.length
        for name, value in pairs:
            if (column := self.find_column(name)) < 0:
                is_known = False
            elif not row[column] >= value:
                row[column] = value
        return is_known

    def encode_batch(self, batch: ContextBatch) -> FloatArray:
        """Return `batch` as [row, column]. The result may be `batch.values` itself."""
        if batch.name_indices is None and batch.names == list(self.columns):
            return batch.values
        out, (name_indices, columns) = np.empty((len(batch.values), len(self))), _find_first_rows(batch)
        columns[name_indices] = [self.find_column(batch.names[name_index]) for name_index in name_indices]
        _scatter_values(*_get_kernel_arrays(batch), columns, out)
        return out
