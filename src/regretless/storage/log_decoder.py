"""Decodes the lines of a log file. It skips lines torn by a crash, and rejects a truncated export.

Each chunk goes to `log_parser` first. If that does not recognise a line, the general path here decodes the chunk.
"""

import itertools
from codecs import BOM_UTF8
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import msgspec
import polars as pl

from regretless.core.errors import InputError
from regretless.storage.log_columns import LogColumns, build_columns
from regretless.storage.log_format import HEADER_PREFIX, RECORD_PREFIX, LogHeader, RawLogRecord
from regretless.storage.log_parser import parse_chunk

_CHUNK_BYTES = 2**22
_MAX_PARSER_THREADS = 8
_DECODER = msgspec.json.Decoder(RawLogRecord)


class LogDecoder:
    """Decodes one file, which error messages call `name`.

    Attributes:
        torn_lines: The 1-based numbers of the lines skipped so far.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.torn_lines: list[int] = []
        self._has_torn_header = False

    def decode_chunks(self, file: BinaryIO) -> Iterator[LogColumns]:
        """Yield the columns of each chunk of `file`.

        Raises:
            InputError: If a line is valid JSON but not a record, or, after the last chunk, if an export is truncated.
        """
        line_number, headers, has_records = 1, list[LogHeader](), False
        for chunk, columns in _parse_chunks(file):
            is_parsed = columns is not None
            columns = columns or build_columns(self._decode_records(chunk, line_number))
            record_count = len(columns.decisions) + len(columns.outcomes) + len(columns.headers)
            # A parsed chunk has one record per line, which saves a pass over its bytes.
            line_number += record_count if is_parsed else chunk.count(b"\n")
            headers += [header for _, header in columns.headers]
            has_records |= record_count > 0
            yield columns
        self._validate_exports(headers, has_records)

    def _decode_records(self, chunk: bytes, first_line_number: int) -> list[RawLogRecord]:
        try:
            # Decoding to `str` validates the UTF-8 of `Raw` fields, which msgspec skips.
            return _DECODER.decode_lines(chunk.decode())
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            lines = enumerate(chunk.split(b"\n"), first_line_number)
            return [record for number, line in lines if (record := self._recover_record(line, number))]

    def _recover_record(self, line: bytes, line_number: int) -> RawLogRecord | None:
        """Return the record that ends `line`. Another process may have appended one to a torn line."""
        line = line.removeprefix(BOM_UTF8)
        start = 0 if line.strip() else -1
        while start >= 0:
            try:
                record: RawLogRecord = _DECODER.decode(line[start:].decode())
            except RecursionError:
                raise InputError(
                    f"{self.name}, line {line_number}: JSON is nested too deeply; flatten it or delete the line"
                ) from None
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                if start == 0 and _is_json(line):
                    raise InputError(
                        f"{self.name}, line {line_number}: {error}; fix it, or upgrade if a newer release wrote it"
                    ) from error
            else:
                return record
            next_start = line.find(RECORD_PREFIX, start + 1)
            if start == 0:
                self.torn_lines.append(line_number)
                fragment = line if next_start < 0 else line[:next_start]
                self._has_torn_header |= HEADER_PREFIX.startswith(fragment[: len(HEADER_PREFIX)])
            start = next_start
        return None

    def _validate_exports(self, headers: list[LogHeader], has_records: bool) -> None:
        markers = [header.export for header in headers if header.export]
        if ("start", "start") in itertools.pairwise([*markers, "start"]):
            raise InputError(
                f"{self.name} is a truncated export: its last line is missing; export it again, or delete "
                f"""',"export":"start"' from its header to read the partial export"""
            )
        # A torn header has lost its marker. Assume that it was an export's, unless a `LogWriter` wrote to this file.
        has_writer_records = len(markers) < len(headers) or (has_records and not headers)
        if self._has_torn_header and not has_writer_records:
            raise InputError(f"{self.name} is truncated inside a header line; export or copy it again")


def _read_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield chunks of complete lines. Only the last chunk may end inside a line."""
    while chunk := file.read(_CHUNK_BYTES) + file.readline():
        yield chunk
        if not chunk.endswith(b"\n"):
            break  # A writer is in the middle of this line.


def _parse_chunks(file: BinaryIO) -> Iterator[tuple[bytes, LogColumns | None]]:
    """Yield each chunk and the result of `parse_chunk`, in order, parsing several chunks in parallel."""
    thread_count = min(pl.thread_pool_size(), _MAX_PARSER_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(
            lambda chunk: (chunk, parse_chunk(chunk)), _read_chunks(file), buffersize=thread_count
        )


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return False
    return True
