"""The fast path for reading log files: converts a chunk of lines to columns with a compiled kernel.

It exists because creating a Python object for each value, as the general path in `log_decoder` does, would take
most of the time of evaluating a large log.

`encode_records` writes a record's fields in a fixed order, without whitespace. The kernel checks that layout and
copies the values into CSV buffers, which Polars parses. With `|` for `_CELL_SEPARATOR`, the line

    {"kind":"outcome","id":"a-1","time":2.5,"reward":1.0,"status":"reported"}

becomes the row `"a-1"|2.5|1.0|"reported"`. A chunk with any other kind of line is left to the general path, which
does all recovery and error reporting.

The kernels do not check bounds. They rely on the chunk's final newline, at which every scan stops. Their offsets
are unsigned, so that Numba emits no code for negative indices.
"""

from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numba import uint64

from regretless.core.types import Array, IntArray
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.storage.log_columns import (
    DECISION_SCHEMA,
    OUTCOME_SCHEMA,
    STATUS_DTYPE,
    ArmChoice,
    LogColumns,
)
from regretless.storage.log_format import (
    HEADER_PREFIX,
    RECORD_PREFIX,
    DecisionRecord,
    LogHeader,
    OutcomeRecord,
)

# Record kinds, which index `_RECORD_TYPES`. The first two also index the CSV buffers, as `_PROBABILITY_CSV` does.
_DECISION, _OUTCOME, _HEADER = range(3)
_RECORD_TYPES = (DecisionRecord, OutcomeRecord, LogHeader)
_PROBABILITY_CSV = 2
# Value types. The kernel only finds the end of an `_ANY_JSON` value; msgspec validates it afterwards.
_NUMBER, _STRING, _NUMBER_ARRAY, _ANY_JSON = range(4)
# These fields follow `arm` and share its cell, so that finding the distinct `ArmChoice`s hashes one column.
_ARM_CELL_FIELDS = ("label", "eligible")
_ARM_CHOICE_DECODER = msgspec.json.Decoder(ArmChoice)
# "pending" is never logged.
_QUOTED_STATUS_DTYPE = pl.Enum([f'"{status}"' for status in STATUS_DTYPE.categories if status != "pending"])

_CELL_SEPARATOR = 0x1F  # A control character, which the kernel accepts in no value.
_NEWLINE, _SPACE, _QUOTE, _BACKSLASH, _COMMA = b'\n "\\,'
_LEFT_BRACE, _RIGHT_BRACE, _LEFT_BRACKET, _RIGHT_BRACKET = b"{}[]"
_DIGIT_0, _DIGIT_9, _PLUS, _MINUS, _PERIOD, _LOWER_E, _UPPER_E, _LOWER_N = b"09+-.eEn"
_ONE = uint64(1)  # Adding a plain 1 would make an offset signed.


class _Layout(NamedTuple):
    """The fixed text of each kind of record, as a sequence of tokens.

    A record's first token is its tag, such as `{"kind":"outcome"`. Each other token is a key, such as `,"time":`.
    """

    tokens: Array  # uint8 [token, byte], padded with zeros.
    token_lengths: Array  # uint64 [token].
    value_types: IntArray  # [token], of the value that follows a key.
    is_required: Array  # bool [token], whether `encode_records` always writes it.
    shares_cell: Array  # bool [token], whether a key's value is appended to the previous cell.
    tag_indices: IntArray  # [record kind], the index of its first token.


class _Buffers(NamedTuple):
    """The kernel's output."""

    csv: Array  # uint8 [3, byte]: a row per decision, per outcome, and per entry of a probability vector.
    csv_lengths: Array  # uint64 [3], the number of bytes written to each.
    vector_lengths: Array  # int32 [decision], initially 0: the length of its probability vector.
    headers: IntArray  # [header, 3]: the number of decisions before it, and its line's start and end offsets.


def _get_value_type(stored_name: str) -> int:
    if dtype := (DECISION_SCHEMA | OUTCOME_SCHEMA).get(stored_name):
        return _NUMBER if dtype.is_float() else _STRING
    return _NUMBER_ARRAY if stored_name == "probabilities" else _ANY_JSON


def _build_layout() -> _Layout:
    rows, tag_indices = list[tuple[bytes, int, bool, bool]](), list[int]()
    for record_type in _RECORD_TYPES:
        config = record_type.__struct_config__
        tag_indices.append(len(rows))
        rows.append((RECORD_PREFIX + f'{config.tag}"'.encode(), _ANY_JSON, True, False))
        if record_type is LogHeader:
            continue  # Headers are rare, so msgspec decodes them.
        for field in msgspec.structs.fields(record_type):
            name, is_required = field.encode_name, field.required or not config.omit_defaults
            rows.append(
                (f',"{name}":'.encode(), _get_value_type(name), is_required, name in _ARM_CELL_FIELDS)
            )
    tokens, value_types, required_flags, shared_flags = zip(*rows, strict=True)
    return _Layout(
        np.array(tokens).view(np.uint8).reshape(len(tokens), -1),
        np.array([*map(len, tokens)], np.uint64),
        np.array(value_types),
        np.array(required_flags),
        np.array(shared_flags),
        np.array(tag_indices),
    )


_LAYOUT = _build_layout()
_DECISION_CSV_SCHEMA = pl.Schema(
    (name, DECISION_SCHEMA.get(name, pl.String()))
    for name in DecisionRecord.__struct_encode_fields__
    if name not in _ARM_CELL_FIELDS
)
_OUTCOME_CSV_SCHEMA = pl.Schema(
    (name, _QUOTED_STATUS_DTYPE if name == "status" else OUTCOME_SCHEMA[name])
    for name in OutcomeRecord.__struct_encode_fields__
)
_CSV_SCHEMAS = (_DECISION_CSV_SCHEMA, _OUTCOME_CSV_SCHEMA, pl.Schema({"probability": pl.Float64}))


def parse_chunk(chunk: bytes) -> LogColumns | None:
    """Return the columns of `chunk`, or None unless every line is a valid record in `encode_records`'s layout."""
    if not chunk.endswith(b"\n"):
        return None
    # A row is shorter than its line, and no accepted line is shorter than `HEADER_PREFIX`, so no buffer overflows.
    max_line_count = len(chunk) // len(HEADER_PREFIX) + 1
    buffers = _Buffers(
        np.empty((len(_CSV_SCHEMAS), len(chunk)), np.uint8),
        np.zeros(len(_CSV_SCHEMAS), np.uint64),
        np.zeros(max_line_count, np.int32),
        np.empty((max_line_count, 3), np.int64),
    )
    header_count = _convert_to_csv(np.frombuffer(chunk, np.uint8), _LAYOUT, buffers)
    if header_count < 0:
        return None
    try:
        return _read_buffers(chunk, buffers, header_count)
    except pl.exceptions.PolarsError, msgspec.DecodeError, UnicodeDecodeError, OverflowError, RecursionError:
        return None


def _read_buffers(chunk: bytes, buffers: _Buffers, header_count: int) -> LogColumns:
    """Parse the kernel's output. An invalid value raises one of the errors that `parse_chunk` catches."""
    decisions, outcomes, probabilities = (
        _read_csv(csv[:length].tobytes(), schema)
        for csv, length, schema in zip(buffers.csv, buffers.csv_lengths, _CSV_SCHEMAS, strict=True)
    )
    for name in ("context", "features"):  # These stay encoded, so they are only validated.
        if decisions[name].count():
            msgspec.json.decode(_join_json_array(decisions[name].drop_nulls()), type=msgspec.Raw)
    arm_cells = decisions["arm"].unique(maintain_order=True)
    return LogColumns(
        decisions.with_columns(
            _decode_strings(decisions["id"]),
            _decode_strings(decisions["unit"]),
            arm=decisions["arm"].cast(pl.Enum(arm_cells)).to_physical().cast(pl.Int32),
            probabilities=buffers.vector_lengths[: len(decisions)].copy(),  # A view would retain the buffer.
        ),
        _ARM_CHOICE_DECODER.decode_lines("".join([f"[{cell}]\n" for cell in arm_cells.to_list()])),
        probabilities.to_series().to_numpy(),
        outcomes.with_columns(
            _decode_strings(outcomes["id"]),
            status=STATUS_DTYPE.categories.cast(STATUS_DTYPE).gather(outcomes["status"].to_physical()),
        ),
        [
            (row, msgspec.json.decode(chunk[start:end].decode(), type=LogHeader))
            for row, start, end in buffers.headers[:header_count].tolist()
        ],
    )


def _read_csv(content: bytes, schema: pl.Schema) -> pl.DataFrame:
    if not content:
        return schema.to_frame()
    frame = pl.read_csv(
        content, has_header=False, schema=schema, separator=chr(_CELL_SEPARATOR), quote_char=None
    )
    if any(column.dtype.is_float() and {column.min(), column.max()} & {-np.inf, np.inf} for column in frame):
        raise OverflowError("a number is outside the range of float64")
    return frame


def _join_json_array(json_values: pl.Series) -> str:
    return f"[{json_values.str.join(',').item()}]"


def _decode_strings(json_strings: pl.Series) -> pl.Series:
    """Decode a column of JSON string literals. Without escape sequences, that only removes the quotes."""
    if not json_strings.count():
        return json_strings
    if not json_strings.str.contains("\\", literal=True).any():
        return json_strings.str.strip_chars('"')
    strings = msgspec.json.decode(_join_json_array(json_strings.fill_null("null")))
    return pl.Series(json_strings.name, strings, pl.String)


@jit_entry
def _convert_to_csv(text: Array, layout: _Layout, buffers: _Buffers) -> int:
    """Convert each decision and outcome in `text` to a CSV row, and record the position of each header.

    Args:
        text: uint8 [byte], lines that each end with a newline.
        layout: The tokens to match.
        buffers: Receives the output.

    Returns:
        The number of headers, or -1 if a line does not match `layout`.
    """
    offset, decision_count, header_count = uint64(0), 0, 0
    while offset < len(text):
        kind = _DECISION
        while not _is_token_at(text, offset, layout, layout.tag_indices[kind]):
            if kind == _HEADER:
                return -1
            kind += 1
        if kind == _HEADER:
            buffers.headers[header_count, 0] = decision_count
            buffers.headers[header_count, 1] = offset
            while text[offset] != _NEWLINE:
                offset += _ONE
            buffers.headers[header_count, 2] = offset
            offset += _ONE
            header_count += 1
            continue

        tag_index = layout.tag_indices[kind]
        offset += layout.token_lengths[tag_index]
        csv, csv_length = buffers.csv[kind], buffers.csv_lengths[kind]
        for key_index in range(tag_index + 1, layout.tag_indices[kind + 1]):
            if layout.shares_cell[key_index]:
                csv[csv_length - _ONE] = _COMMA  # Replaces the separator.
            if _is_token_at(text, offset, layout, key_index):
                value_type, start = layout.value_types[key_index], offset + layout.token_lengths[key_index]
                offset = _find_value_end(text, start, value_type)
                if offset == start:
                    return -1
                if value_type == _NUMBER_ARRAY:  # Its own cell stays empty.
                    buffers.vector_lengths[decision_count] = _append_probabilities(
                        text, start, offset, buffers
                    )
                else:
                    for index in range(offset - start):
                        csv[csv_length + index] = text[start + index]
                    csv_length += offset - start
            elif layout.is_required[key_index]:
                return -1
            csv[csv_length] = _CELL_SEPARATOR  # An omitted field leaves an empty cell, which is null.
            csv_length += _ONE
        if text[offset] != _RIGHT_BRACE or text[offset + _ONE] != _NEWLINE:
            return -1
        offset += uint64(2)
        csv[csv_length - _ONE] = _NEWLINE  # Replaces the last separator.
        buffers.csv_lengths[kind] = csv_length
        decision_count += kind == _DECISION
    return header_count


@jit_inline
def _is_token_at(text: Array, offset: int, layout: _Layout, token_index: int) -> bool:
    """Return whether the token starts at `offset`. No token has a newline, so this reads only the current line."""
    index, length = uint64(0), layout.token_lengths[token_index]
    while index < length and text[offset + index] == layout.tokens[token_index, index]:
        index += _ONE
    return bool(index == length)


@jit_inline
def _append_probabilities(text: Array, start: int, end: int, buffers: _Buffers) -> int:
    """Append a CSV row for each number in the JSON array `text[start:end]`, and return the number of rows."""
    csv, csv_length = buffers.csv[_PROBABILITY_CSV], buffers.csv_lengths[_PROBABILITY_CSV]
    row_count = 0
    for offset in range(start + _ONE, end):
        is_delimiter = (text[offset] == _COMMA) | (text[offset] == _RIGHT_BRACKET)
        csv[csv_length] = _NEWLINE if is_delimiter else text[offset]
        csv_length += _ONE
        row_count += is_delimiter
    buffers.csv_lengths[_PROBABILITY_CSV] = csv_length
    return row_count


@jit_inline
def _find_value_end(text: Array, start: int, value_type: int) -> int:
    """Return the offset after the value at `start`, or `start` if there is no value of `value_type`.

    The other `_find_*_end` functions follow the same convention.
    """
    if value_type == _NUMBER:
        return _find_number_end(text, start)
    if value_type == _STRING:
        return _find_string_end(text, start)
    if value_type == _NUMBER_ARRAY:
        return _find_number_array_end(text, start)
    return _find_json_end(text, start)


@jit_inline
def _find_digits_end(text: Array, start: int) -> int:
    end = start
    while _DIGIT_0 <= text[end] <= _DIGIT_9:
        end += _ONE
    return end


@jit_inline
def _find_number_end(text: Array, start: int) -> int:
    """Match JSON's grammar of numbers, since Polars would also accept `nan`, `+1`, `01` and `1.`."""
    digits_start = start + _ONE if text[start] == _MINUS else start
    end = digits_start + _ONE if text[digits_start] == _DIGIT_0 else _find_digits_end(text, digits_start)
    if end > digits_start and text[end] == _PERIOD:
        digits_start = end + _ONE
        end = _find_digits_end(text, digits_start)
    if end > digits_start and text[end] in (_LOWER_E, _UPPER_E):
        digits_start = end + _ONE
        if text[digits_start] in (_PLUS, _MINUS):
            digits_start += _ONE
        end = _find_digits_end(text, digits_start)
    return end if end > digits_start else start


@jit_inline
def _find_number_array_end(text: Array, start: int) -> int:
    """Match an array of one or more numbers."""
    offset, delimiter = start, _LEFT_BRACKET
    while text[offset] == delimiter:
        number_start = offset + _ONE
        offset, delimiter = _find_number_end(text, number_start), _COMMA
        if offset == number_start:
            return start
        if text[offset] == _RIGHT_BRACKET:
            return offset + _ONE
    return start


@jit_inline
def _find_string_end(text: Array, start: int) -> int:
    """Match a quoted string without control characters. Escape sequences are validated when it is decoded."""
    if text[start] != _QUOTE:
        return start
    offset = start + _ONE
    while text[offset] != _QUOTE:
        if text[offset] == _BACKSLASH:
            offset += _ONE  # The escaped byte may be a quote.
        if text[offset] < _SPACE:
            return start
        offset += _ONE
    return offset + _ONE


@jit_inline
def _find_json_end(text: Array, start: int) -> int:
    """Scan to the first comma or closing bracket that is outside all strings, arrays and objects.

    It rejects whitespace outside strings, and a top-level `null`: `encode_records` omits a field that is None.
    """
    if text[start] == _LOWER_N:
        return start
    offset, depth = start, 0
    while text[offset] > _SPACE:
        byte = text[offset]
        if byte == _QUOTE:
            string_end = _find_string_end(text, offset)
            if string_end == offset:
                return start
            offset = string_end
            continue
        is_closing = (byte == _RIGHT_BRACE) | (byte == _RIGHT_BRACKET)
        if depth == 0 and (is_closing or byte == _COMMA):
            return offset
        depth += ((byte == _LEFT_BRACE) | (byte == _LEFT_BRACKET)) - is_closing
        offset += _ONE
    return start
