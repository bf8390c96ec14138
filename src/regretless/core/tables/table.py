"""`Table`: a user's table, with columns looked up by name and validation errors that identify the cell."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Number

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from regretless.core.errors import InputError
from regretless.core.fork_guard import require_polars_threads
from regretless.core.limits import MAX_MAGNITUDE
from regretless.core.tables.number_parsing import parse_number_candidates
from regretless.core.tables.readers import OVERFLOW_COLUMN, BufferedFile, create_read_error, open_source
from regretless.core.tables.spellings import has_spelling_variants, is_typo, normalize_spelling
from regretless.core.types import FloatArray

_MISSING_VALUE_TEXTS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"]  # In numeric columns only.
_CHUNK_ROWS = 200_000
_LEADING_ZERO = r"^\s*0\d"
# Matches only text that is neither a number nor a missing value.
_NON_NUMERIC_PREFIX = re.compile(r"(?!na|n/a|null|none|inf|true|false)[a-z]", re.IGNORECASE)
_TOTALS_LABEL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


class Table:
    """A CSV, TSV, Parquet, JSON Lines or xlsx file, or a Polars, pandas or Arrow frame.

    The constructor reads the header. Rows are read on first use, so call `only` before that to skip columns.
    Column names are matched regardless of case, spaces, underscores and hyphens.

    Args:
        source: The path of a file, which may be gzipped or a pipe, or a frame, or any other object that
            `polars.DataFrame` accepts, such as a dict of columns.

    Raises:
        InputError: If `source` cannot be read as a table.

    >>> table = Table({"Arm ": ["007", "NA"], "Clicks": ["1,200", "35"]})
    >>> table.labels("arm").to_list()
    ['007', 'NA']
    >>> table.numbers(table.column("successes", "clicks"), low=0, whole=True).tolist()
    [1200.0, 35.0]
    """

    def __init__(self, source: object) -> None:
        require_polars_threads("reading a table")
        is_path = isinstance(source, str) or hasattr(source, "__fspath__")
        self.name = (
            source.name if isinstance(source, BufferedFile) else str(source) if is_path else "the table"
        )
        with self._translate_read_errors():
            self._source = open_source(source)
            self.columns: list[str] = [n for n in self._source.rows.collect_schema() if n != OVERFLOW_COLUMN]
        self._columns_by_key: dict[str, list[str]] = {}
        for column in self.columns:
            self._columns_by_key.setdefault(_normalize_column_name(column), []).append(column)
        self._selected_columns = self.columns
        # Each row's index in the source, or None if no empty rows were dropped.
        self._source_indices: pl.Series | None = None

    def __len__(self) -> int:
        return self.frame.height

    def find_column(self, *names: str) -> str | None:
        """Return the first column that matches one of `names`, or None. Several matches for one name are an error."""
        for name in names:
            matches = self._columns_by_key.get(_normalize_column_name(name), [])
            if name in matches and not any(column.startswith(f"{name} (again, ") for column in matches):
                return name
            if len(matches) > 1:
                raise InputError(f"{self.name} has {len(matches)} columns named {name!r}; rename all but one")
            if matches:
                return matches[0]
        return None

    def column(self, *names: str, fix: str = "") -> str:
        """Find a column that may have any of several names.

        Args:
            *names: The accepted names, in order of preference.
            fix: The end of the error message if no column matches. The default suggests adding or renaming one.

        Returns:
            The name of the first matching column, as the table spells it.

        Raises:
            InputError: If no column matches, or several columns match one name.
        """
        column_name = self.find_column(*names)
        if column_name is None:
            available = ", ".join(f"{column!r:.40}" for column in self.columns[:20])
            raise InputError(
                f"{self.name} has no column {' or '.join(map(repr, names))}, only {available}"
                f"{', …' * (len(self.columns) > 20)}; {fix or 'add or rename one'}"
            )
        return column_name

    def only(self, names: Iterable[str | None]) -> Table:
        """Read only some columns, which saves time and memory.

        Args:
            names: The names of the columns to read. None is skipped.

        Returns:
            This table.

        Raises:
            InputError: If a name matches no column, or several.
        """
        self._selected_columns = list(dict.fromkeys(self.column(name) for name in names if name is not None))
        vars(self).pop("frame", None)
        return self

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The selected columns of the non-empty rows. The cells of text files and workbooks are unparsed strings."""
        source = self._source
        with self._translate_read_errors():
            schema = source.rows.collect_schema()
            # Columns are selected by index, because Polars treats names such as * as patterns.
            column_indices = {name: column_index for column_index, name in enumerate(schema)}
            selection = [pl.nth(column_indices[name]) for name in self._selected_columns]
            selection += (
                [_build_blank_test(column_indices[OVERFLOW_COLUMN], pl.String())] if source.separator else []
            )
            frame = source.rows.select(selection).collect()
            frame = frame.with_columns(_format_objects(cells) for cells in frame if cells.dtype == pl.Object)
            self._source_indices = None
            if frame.width and _has_match(frame[:, 0], _build_blank_test(0, frame.dtypes[0])):
                blank_tests = (_build_blank_test(*column) for column in enumerate(schema.dtypes()))
                self._source_indices = (
                    source.rows.select(~pl.all_horizontal(blank_tests)).collect().to_series().arg_true()
                )
                frame = frame[self._source_indices]
        if frame.is_empty():
            raise InputError(f"{self.name} has no rows of data; add some below its header")
        if source.truncated_column:
            raise self.create_cell_error(
                frame.height - 1, source.truncated_column, "the file is cut off; complete or delete this row"
            )
        if source.separator:
            has_extra_cells = ~frame.drop_in_place(OVERFLOW_COLUMN)
            if has_extra_cells.any():
                message = f"the row has more cells than the header; quote any cell that contains {source.separator!r}"
                raise self.create_cell_error(has_extra_cells.arg_true()[0], self.columns[-1], message)
        if source.header_row:
            self._reject_totals_row(frame)
        return frame

    def labels(self, name: str, *, optional: bool = False) -> pl.Series:
        """Read a column as text.

        Args:
            name: The name of the column.
            optional: Whether an empty cell is allowed, and becomes null.

        Returns:
            A string series, without surrounding whitespace and in Unicode NFC form.

        Raises:
            InputError: If the column is missing, has a nested dtype, or has an empty cell that is not allowed.
        """
        cells = self._get_cells(name)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        elif cells.dtype.is_integer():
            cells = cells.cast(pl.String)
        else:
            cells, cell = self._cast_to_text(cells), pl.first()
            if _has_match(
                cells, (cell.str.strip_chars().str.len_chars() != cell.str.len_bytes()) | (cell == "")
            ):
                cells = cells.str.strip_chars().replace("", None).str.normalize("NFC")
        if not optional:
            self.validate_cells(cells.is_not_null(), name, "a label")
        return cells

    def read_categories(self, *names: str) -> list[pl.Series]:
        """Return the `labels` of columns that share one set of labels, with each label spelled one way.

        A rare spelling, such as one CONTROL among many control, becomes the most frequent one. Any other
        second spelling is an error. Columns of the dtype `pl.Enum` declare their labels, and are not changed.
        """
        columns = [self.labels(name) for name in names]
        labels = pl.concat(columns).alias("label")
        if all(self._get_cells(name).dtype == pl.Enum for name in names) or not has_spelling_variants(
            labels.unique()
        ):
            return columns
        counts = labels.to_frame().group_by("label", maintain_order=True).len()
        dominant: dict[str, tuple[str, int]] = {}
        corrections = {}
        for label, row_count in counts.sort("len", descending=True, maintain_order=True).rows():
            expected, expected_count = dominant.setdefault(normalize_spelling(label), (label, row_count))
            if label != expected and not is_typo(row_count, expected_count):
                column_index, row_index = divmod((labels == label).arg_true()[0], len(self))
                message = (
                    f"{label!r:.40} ({row_count:,} of the cells) looks like {expected!r:.40} ({expected_count:,}); "
                    "spell them alike, or rename one"
                )
                raise self.create_cell_error(row_index, columns[column_index].name, message)
            corrections[label] = expected
        return [column.replace(corrections) for column in columns]

    def numbers(
        self,
        name: str,
        *,
        low: float = -MAX_MAGNITUDE,
        high: float = MAX_MAGNITUDE,
        whole: bool = False,
        optional: bool = False,
    ) -> FloatArray:
        """Read a column as finite numbers. Text may have thousands separators, a decimal comma or a percent sign.

        Args:
            name: The name of the column.
            low: The lowest valid value.
            high: The highest valid value.
            whole: Whether each value must be an integer.
            optional: Whether a missing value, such as an empty cell or NA, is allowed, and becomes NaN.

        Returns:
            A float64 array with one value for each row.

        Raises:
            InputError: If the column is missing, or a cell is invalid or ambiguous. The message names its row.
        """
        cells = self._get_cells(name)
        values = self._parse_numbers(cells, whole).to_numpy()
        valid = (values >= low) & (values <= high)
        if whole:
            valid &= values == np.floor(values)
        if optional and not valid.all():
            valid |= _is_missing(cells).to_numpy()
        bounds = [f"at least {low:g}"] * (low > -MAX_MAGNITUDE) + [f"at most {high:g}"] * (
            high < MAX_MAGNITUDE
        )
        expected = "an integer" if whole else "a finite number"
        self.validate_cells(valid, name, f"{expected}, {' and '.join(bounds)}" if bounds else expected)
        return values

    def is_numeric(self, name: str) -> bool:
        """Test whether a column contains only numbers and missing values.

        Args:
            name: The name of the column.

        Returns:
            Whether the column is numeric. A code with a leading zero, such as 007, makes it text.

        Raises:
            InputError: If the column is missing.
        """
        cells = self._get_cells(name)
        if cells.dtype != pl.String:
            return cells.dtype.is_numeric() or cells.dtype == pl.Boolean
        if any(_NON_NUMERIC_PREFIX.match(cell or "") for cell in cells.head(10).to_list()):
            return False
        for sample in (cells.head(100), cells):  # A text column is usually detected in the first rows.
            if sample.cast(pl.Float64, strict=False).null_count():
                sample = sample.filter(~_is_missing(sample))
                if not np.any(
                    [
                        candidate.is_not_null()
                        for candidate in parse_number_candidates(sample, allow_period_separator=False)
                    ],
                    0,
                ).all():
                    return False
            if sample.str.contains(_LEADING_ZERO).any():
                return False
        return len(sample) > 0

    def validate_cells(
        self, valid: ArrayLike, name: str, expected: str, fix: str = "correct it or delete the row"
    ) -> None:
        """Raise `InputError` for the first row where the mask `valid` is false: "expected `expected`, found …"."""
        valid = np.asarray(valid)
        if not valid.all():
            index = int(valid.argmin())
            cells = self._get_cells(name)
            cell, name = cells[index], cells.name
            actual = "an empty cell" if cell is None or not str(cell).strip() else f"{cell!r:.60}"
            raise self.create_cell_error(index, name, f"expected {expected}, found {actual}; {fix}")

    def create_cell_error(self, index: int, name: str, message: str) -> InputError:
        """Return the error for row `index` of `frame` in column `name`. The message numbers rows as the source does."""
        data_row = (int(index) if self._source_indices is None else self._source_indices[int(index)]) + 1
        header = self._source.header_row
        row = f"row {header + data_row} (data row {data_row})" if header else f"row {data_row}"
        return InputError(f"{self.name}, {row}, column {name!r}: {message}")

    def _get_cells(self, name: str) -> pl.Series:
        return self.frame.get_column(self.column(name))

    def _cast_to_text(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
            raise InputError(
                f"{self.name}: column {cells.name!r} has the dtype {cells.dtype}; convert it to text or numbers"
            )
        return cells.cast(pl.String)

    def _parse_numbers(self, cells: pl.Series, is_integer: bool) -> pl.Series:
        """Parse `cells` by the decimal convention with the fewest invalid cells. An ambiguous cell is an error."""
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64)

        def count_invalid(values: pl.Series) -> int:
            return values.null_count() + (int((values != values.floor()).sum()) if is_integer else 0)

        best, *others = sorted(
            parse_number_candidates(
                self._cast_to_text(cells), allow_period_separator=self._source.separator == ";"
            ),
            key=count_invalid,
        )
        for other in others:
            differs = (best != other) & best.is_not_nan()
            if count_invalid(other) == count_invalid(best) and differs.any():
                index = differs.arg_true()[0]
                message = f"{cells[index]!r} could be {best[index]:g} or {other[index]:g}"
                raise self.create_cell_error(
                    index, cells.name, f"{message}; remove the thousands separators, or add a decimal place"
                )
        return best

    def _reject_totals_row(self, frame: pl.DataFrame) -> None:
        for cells in frame:
            if _TOTALS_LABEL.fullmatch(last_cell := cells[-1] or "") and (cells == last_cell).sum() == 1:
                message = f"{last_cell!r} looks like a row of totals; delete it, or move it up if it is data"
                raise self.create_cell_error(frame.height - 1, cells.name, message)

    @contextlib.contextmanager
    def _translate_read_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, UnicodeError, OSError) as error:
            raise create_read_error(self.name, error) from error


def _normalize_column_name(name: str) -> str:
    return re.sub(r" \(again, column \d+\)$|[\s_-]", "", name).casefold()


def _format_objects(cells: pl.Series) -> pl.Series:
    """Convert a column that mixes strings and numbers to strings, as a CSV file would hold it."""
    values = cells.to_list()
    if not all(value is None or isinstance(value, str | Number | np.bool_) for value in values):
        return cells
    return pl.Series(cells.name, [None if value is None else str(value) for value in values], pl.String)


def _build_blank_test(column_index: int, dtype: pl.DataType) -> pl.Expr:
    cells = pl.nth(column_index)
    return (cells.str.strip_chars() == "").fill_null(True) if dtype == pl.String else cells.is_null()


def _has_match(cells: pl.Series, predicate: pl.Expr) -> bool:
    """Return whether `predicate` holds for any cell. It is evaluated in chunks, so that a long column is not copied."""
    starts = range(0, len(cells), _CHUNK_ROWS)
    return any(cells.slice(start, _CHUNK_ROWS).to_frame().select(predicate.any()).item() for start in starts)


def _is_missing(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.str.strip_chars().str.to_lowercase().is_in(_MISSING_VALUE_TEXTS).fill_null(True)
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_null()
