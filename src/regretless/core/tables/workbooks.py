"""The cells of a workbook's data sheet. The parser allocates a sheet's entire range, so sizes are checked first."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO
from xml.etree import ElementTree

import polars as pl
lazy import fastexcel

from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory
from regretless.core.tables.compression import CHUNK_BYTES, MAX_COMPRESSION_RATIO

MAX_XLSX_COMPRESSION_RATIO = 50  # Each cell of an .xlsx file holds its own address, which limits the ratio.
MAX_UNCHECKED_XML_BYTES = 2 * 10**8
MAX_SPARSE_CELLS = 5_000_000  # A larger range needs a value in one of every `_MAX_CELLS_PER_VALUE` cells.

_MAX_CELLS_PER_VALUE = 50
_BYTES_PER_CELL = 100  # The parser's cell, and its copies as a string and as a float.
_FILLED_CELL = r"<(?:\w+:)?c(?:\s[^>]*[^/>])?>\s*<[^/]"
_CELL_REFERENCE = r"""\sr=["'](?<column>[A-Z]+)(?<row>\d+)"""
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_data_sheet(name: str, content: Path | bytes) -> pl.DataFrame:
    """Return, as strings, the first visible sheet that has two rows and two columns, or else the first visible."""
    try:
        data = content.read_bytes() if isinstance(content, Path) else content
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        if archive:
            _check_archive(name, archive, len(data))
        workbook = fastexcel.read_excel(data)
        selected = None
        for sheet in _load_visible_sheets(name, workbook, archive):
            is_table = min(sheet.height, sheet.width) > 1
            if is_table or selected is None:
                selected = sheet
            if is_table:
                break
        if selected is None:
            raise InputError(f"{name} has no visible sheet; unhide the sheet that holds the table")
        texts, sheet_name = selected.to_polars(), selected.name
        del sheet, selected
        numbers = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        EOFError,
        KeyError,
        NotImplementedError,
    ) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot read {name}: {reason:.200}; export it again") from error
    # As text, a numeric cell is rounded to nine decimals.
    return texts.with_columns(
        pl.when(text.cast(pl.Float64, strict=False) != number)
        .then(number.cast(pl.String))
        .otherwise(text)
        .alias(text.name)
        for text, number in zip(texts, numbers, strict=True)
    )


def _check_archive(name: str, archive: zipfile.ZipFile, compressed_size: int) -> None:
    size = sum(member.file_size for member in archive.infolist())
    is_ods = "content.xml" in archive.namelist()
    max_ratio = MAX_COMPRESSION_RATIO if is_ods else MAX_XLSX_COMPRESSION_RATIO
    if size > max(MAX_UNCHECKED_XML_BYTES, max_ratio * compressed_size):
        raise InputError(
            f"{name} decompresses to {size / 1e9:.3g} GB, over {max_ratio} times its size; "
            "save the sheet as CSV UTF-8"
        )
    if is_ods:  # The parser loads every sheet of an .ods file on opening it.
        with archive.open("content.xml") as file:
            for sheet_name, extent in _measure_ods_sheets(file):
                _check_extent(name, sheet_name, *extent)


def _load_visible_sheets(
    name: str, workbook: fastexcel.ExcelReader, archive: zipfile.ZipFile | None
) -> Iterator[fastexcel.ExcelSheet]:
    is_xlsx = archive is not None and "xl/workbook.xml" in archive.namelist()
    members = _find_visible_xlsx_sheets(archive) if archive and is_xlsx else {}
    for sheet_name in members if is_xlsx else workbook.sheet_names:
        if archive and is_xlsx:
            with archive.open(members[sheet_name]) as file:
                _check_extent(name, sheet_name, *_measure_xlsx_sheet(file))
        sheet = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.visible == "visible":
            yield sheet


def _check_extent(name: str, sheet_name: str, row_count: int, column_count: int, value_count: int) -> None:
    location, cell_count = f"{name}, sheet {sheet_name!r:.40}", row_count * column_count
    if cell_count > max(MAX_SPARSE_CELLS, _MAX_CELLS_PER_VALUE * value_count):
        raise InputError(
            f"{location}: its {value_count:,} values reach row {row_count:,} and column {column_count:,}; "
            "delete the cells outside the table (Ctrl+End goes to the last), or copy the table to a new workbook"
        )
    require_memory(_BYTES_PER_CELL * max(cell_count, value_count), f"{location},", "save it as CSV UTF-8")


def _find_visible_xlsx_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map the name of each visible worksheet, in tab order, to its archive member."""
    members = {member.lower(): member for member in archive.namelist()}
    targets = {
        relationship.attrib["Id"]: str(PurePosixPath("/xl", relationship.attrib["Target"]))[1:].lower()
        for relationship in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        if relationship.attrib["Type"].endswith("/worksheet")
    }
    return {
        sheet.attrib["name"]: members[targets[value]]
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id") and value in targets and sheet.get("state", "visible") == "visible"
    }


def _measure_xlsx_sheet(file: IO[bytes]) -> tuple[int, int, int]:
    """Return the last row and the last column that hold a value, and the number of values."""
    row_count = column_count = value_count = 0
    overlap = b""  # A cell that spans two chunks is found in the second; a few are counted twice.
    while chunk := file.read(CHUNK_BYTES):
        cells = pl.Series([(overlap + chunk).decode("latin-1")]).str.extract_all(_FILLED_CELL)[0]
        overlap = chunk[-256:]
        references = cells.str.extract_groups(_CELL_REFERENCE).struct.unnest().drop_nulls()
        row_count = max([row_count, *references["row"].cast(pl.Int64).top_k(1)])
        column_count = max([column_count, *map(_parse_column_letters, references["column"].unique())])
        value_count += len(cells)
    return row_count, column_count, value_count


def _parse_column_letters(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _measure_ods_sheets(file: IO[bytes]) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Yield each sheet's name, and what `_measure_xlsx_sheet` returns."""
    row_number = row_count = column_count = value_count = 0
    for _, element in ElementTree.iterparse(file):
        if element.tag == f"{_ODS_TABLE}table-row":
            row_repeats = int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
            row_number, column_number = row_number + row_repeats, 0
            for cell in element:
                column_repeats = int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
                column_number += column_repeats
                if any(attribute.endswith("}value-type") for attribute in cell.attrib):
                    row_count, column_count = row_number, max(column_count, column_number)
                    value_count += row_repeats * column_repeats
            element.clear()
        elif element.tag == f"{_ODS_TABLE}table":
            yield element.get(f"{_ODS_TABLE}name", ""), (row_count, column_count, value_count)
            row_number = row_count = column_count = value_count = 0
