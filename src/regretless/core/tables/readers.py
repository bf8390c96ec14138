"""Opening of a file or a frame as a Polars lazy frame. The cells of text files and workbooks remain strings."""

import csv
import glob
import gzip
import io
import os
import re
import zlib
from codecs import BOM_UTF8
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import polars as pl

from regretless.core.errors import InputError
from regretless.core.tables.compression import decompress_gzip
from regretless.core.tables.json_depth import check_json_depth
from regretless.core.tables.pandas_frames import convert_pandas_frame, is_pandas_frame
from regretless.core.tables.quoting import strip_quote_padding
lazy from regretless.core.tables.workbooks import read_data_sheet

OVERFLOW_COLUMN = "\0surplus"  # An extra last column, which detects rows with more fields than the header.

_SEPARATORS = "\t;,|"  # In order of preference for ties, because commas also occur in numbers.
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 50
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,\s]*\d([eE][-+]?\d+)?%?")


@dataclass(frozen=True)
class TableSource:
    """An opened table whose rows have not been read yet."""

    name: str
    rows: pl.LazyFrame
    header_row: int = 0  # Counted from 1, as a spreadsheet does; 0 for formats whose header is not a row.
    separator: str = ""  # Empty unless the source is delimited text.
    truncated_column: str | None = None  # The last column present in the final row of a truncated text file.


class BufferedFile(NamedTuple):
    """The entire content of a pipe, which can be read only once, or of a compressed file."""

    name: str
    content: bytes


def buffer_if_stream(source: Any) -> Any:
    """Return a `BufferedFile` if `source` is the path of a pipe or of a .gz file, and otherwise `source`."""
    if not isinstance(source, str | os.PathLike):
        return source
    path, name = Path(source).expanduser(), os.fspath(source)
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".gz":
                return BufferedFile(name, decompress_gzip(name, file.read()))
            return source if path.is_file() else BufferedFile(name, file.read())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise create_read_error(name, error) from error
    except MemoryError as error:
        raise InputError(f"{name} does not fit in memory; save it as an uncompressed file") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}; check the path") from error


def open_source(source: Any) -> TableSource:
    """Open a path, in the format of its extension, or any object that Polars can convert to a frame."""
    source = buffer_if_stream(source)
    if not isinstance(source, str | os.PathLike | BufferedFile):
        return TableSource("the table", _convert_to_frame(source))
    name, content = (
        source if isinstance(source, BufferedFile) else (os.fspath(source), Path(source).expanduser())
    )
    match Path(name.lower().removesuffix(".gz")).suffix:
        case ".parquet" | ".pq":
            return TableSource(name, pl.scan_parquet(content, glob=False))
        case ".jsonl" | ".ndjson" | ".json":
            return _open_json_lines(name, content)
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            return _open_workbook(name, content)
        case _:
            return _open_delimited(name, content)


def create_read_error(name: str, error: Exception) -> InputError:
    """Return the `InputError` for a parser's `error` on the file `name`."""
    reason = str(error).strip().partition("\n")[0]
    if "utf-8" in reason.lower():
        return InputError(f"{name} is not UTF-8 text; save it as CSV UTF-8, or as .xlsx, .parquet or .jsonl")
    if "CSV malformed" in reason or reason.startswith('could not parse `"'):
        return InputError(
            f'{name} has an unmatched quote (") or is cut off; write a quote as "" in a quoted cell'
        )
    return InputError(f"cannot read {name}: {reason:.200}; export it again")


def _convert_to_frame(source: Any) -> pl.LazyFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if is_pandas_frame(source):
        return convert_pandas_frame(source, copy=False).lazy()
    try:
        return pl.DataFrame(source).lazy()
    except (TypeError, ValueError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"cannot read this {type(source).__name__} as a table ({reason:.120}); pass a path, "
            "or a Polars, pandas or Arrow frame with one type in each column"
        ) from error


def _open_binary(content: Path | bytes) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _open_json_lines(name: str, content: Path | bytes) -> TableSource:
    with _open_binary(content) as file:
        check_json_depth(name, file)
        file.seek(0)
        if file.read(len(BOM_UTF8)) == BOM_UTF8:  # Polars rejects it in JSON Lines.
            content = file.read()
    with _open_binary(content) as file:
        first_byte = file.read(_SAMPLE_BYTES).lstrip()[:1]
    if not first_byte:
        raise InputError(f"{name} is empty; it needs one JSON object per line")
    if first_byte == b"[":
        return TableSource(name, pl.read_json(content, infer_schema_length=None).lazy())
    source = glob.escape(str(content.absolute())) if isinstance(content, Path) else content
    try:
        schema = pl.scan_ndjson(source, infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError:
        with _open_binary(content) as file:  # Polars does not report the line number.
            for line_number, line in enumerate(file, 1):
                try:
                    msgspec.json.decode(line.strip() or b"{}", type=dict)
                except msgspec.DecodeError as error:
                    raise InputError(
                        f"{name}, line {line_number}: {error}; write one JSON object per line"
                    ) from None
        raise
    return TableSource(name, pl.scan_ndjson(source, schema=schema))


def _open_delimited(name: str, content: Path | bytes) -> TableSource:
    """Open delimited text, detecting its separator, line terminator and header row from a sample."""
    with _open_binary(content) as file:
        head = file.read(_SAMPLE_BYTES) + file.readline()
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES))
        tail = file.read()
    text = head.decode("utf-8-sig")
    line_end = "\n" if "\n" in text else "\r"
    lines = [line + "\n" for line in text.split(line_end)[: 20 * _SAMPLE_ROWS]]
    samples = {separator: _parse_sample(lines, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda candidate: _count_consistent_rows(samples[candidate][0]))
    rows, first_lines = samples[separator]
    header_index = _find_header_index(name, rows)
    names = _build_column_names(rows[header_index])
    frame = pl.scan_csv(
        strip_quote_padding(content, separator),
        has_header=False,
        separator=separator,
        eol_char=line_end,
        skip_lines=first_lines[header_index],
        schema=dict.fromkeys([*names, OVERFLOW_COLUMN], pl.String),
        missing_columns="insert",
        truncate_ragged_lines=True,
        glob=False,
    ).slice(1)
    # The file is truncated if its last line has too few fields and no line terminator.
    last_line = tail.rpartition(line_end.encode())[2]
    field_count = re.sub(rb'"[^"]*"', b"", last_line).count(separator.encode()) + 1
    is_truncated = (
        last_line.strip() and any(rows[header_index][field_count:]) and last_line.count(b'"') % 2 == 0
    )
    return TableSource(
        name, frame, header_index + 1, separator, names[field_count - 1] if is_truncated else None
    )


def _parse_sample(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows of `lines` split at `separator`, and the line index at which each row starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, first_lines = [], [0]
    try:
        for _, row in zip(range(_SAMPLE_ROWS), reader, strict=False):
            rows.append([cell.strip() for cell in row])
            first_lines.append(reader.line_num)
    except csv.Error:
        pass  # The rows so far are a sufficient sample, and Polars validates the entire file.
    return rows, first_lines


def _count_consistent_rows(rows: list[list[str]]) -> int:
    """Return the number of rows with the most common field count, ignoring rows with one field."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _find_header_index(name: str, rows: list[list[str]]) -> int:
    """Return the index of the header, below any title: the first row with the most values, preferring no numbers."""
    if not any(map(any, rows)):
        raise InputError(f"{name} is empty; it needs a header row and data")
    # The first cell does not count, since an index column often has no name.
    filled_counts = [any(row) + sum(map(bool, row[1:])) for row in rows]
    full_rows = [
        index for index, filled_count in enumerate(filled_counts) if filled_count > max(filled_counts) / 2
    ]
    text_rows = [index for index in full_rows if not any(map(_NUMBER_PATTERN.fullmatch, rows[index]))]
    return max(text_rows or full_rows[:1], key=filled_counts.__getitem__)


def _build_column_names(header: list[str]) -> list[str]:
    """Return a unique name for each column. A duplicate gets a suffix, and is an error only if it is accessed."""
    name_counts: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, 1):
        name = cell or f"(column {position})"
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name} (again, column {position})")
    return names


def _open_workbook(name: str, content: Path | bytes) -> TableSource:
    cells = read_data_sheet(name, content)
    rows = [[(cell or "").strip() for cell in row] for row in cells.head(_SAMPLE_ROWS).rows()]
    header_index = _find_header_index(name, rows)
    cells.columns = _build_column_names(rows[header_index])
    return TableSource(name, cells.slice(header_index + 1).lazy(), header_index + 1)
