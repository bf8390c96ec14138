"""The fast path must give the general path's columns, or leave the chunk to it."""

import io

import msgspec
import numpy as np
import pytest
from polars.testing import assert_frame_equal

from regretless.core.errors import InputError
from regretless.live.bandit import Bandit
from regretless.storage.log_columns import build_columns, concatenate_columns
from regretless.storage.log_format import (
    DecisionRecord,
    LogHeader,
    OutcomeRecord,
    RawLogRecord,
    encode_records,
)
from regretless.storage.log_parser import parse_chunk
from regretless.storage.log_reader import read_log_stream

STRINGS = ["", "a", 'a"},\\', "é\n\x1f", "null", '"', "[{", " 😀 ", "#"]
HEADER = LogHeader(arms=[(0, "a"), (1, 7)], rewards=(0, 1))
VALID_CHUNK = encode_records(
    [
        HEADER,
        DecisionRecord(
            "x", 2.5, 0, "a", (0, 1), 0.5, 1e-30, (0.25, 0.75), None, {"k": ['\\"', 3]}, [[4]], "u"
        ),
        OutcomeRecord("x", 3.5, -1.0, "late"),
    ]
)


def generate_records(rng, count):
    def choose(*values):
        return values[rng.integers(len(values))]

    def generate_number():
        return choose(0, -3, rng.random(), float(rng.normal() * 10.0 ** rng.integers(-300, 300)))

    def generate_json():
        text = choose(*STRINGS)
        return choose(None, text, True, [], {text: [text, {"b": None}]}, [generate_number(), -2])

    for row in range(count):
        decision_id = f"{choose(*STRINGS)}-{row}"
        decision = DecisionRecord(
            decision_id,
            generate_number(),
            choose(0, 1, 70),
            choose(7, *STRINGS),
            choose((0, 1), ((0, 68), 70)),
            generate_number(),
            generate_number(),
            probabilities=choose(None, (1.0,), (generate_number(), generate_number())),
            min_probability=choose(None, generate_number()),
            context=generate_json(),
            features=generate_json(),
            unit=choose(None, *STRINGS),
            deadline=choose(None, generate_number()),
        )
        status = choose("reported", "defaulted", "late")
        outcome = OutcomeRecord(decision_id, generate_number(), generate_number(), status)
        yield choose(decision, decision, decision, outcome, outcome, HEADER)


def assert_matches_general_path(columns, chunk):
    actual = concatenate_columns([columns])
    expected = build_columns(msgspec.json.Decoder(RawLogRecord).decode_lines(chunk.decode()))
    assert_frame_equal(actual.decisions, expected.decisions, check_exact=True)
    assert_frame_equal(actual.outcomes, expected.outcomes, check_exact=True)
    assert actual.probabilities.tolist() == expected.probabilities.tolist()
    assert (actual.choices, actual.headers) == (expected.choices, expected.headers)


@pytest.mark.parametrize("record_count", [1, 3, 500])
def test_parse_chunk_random_records_matches_general_path(record_count):
    rng = np.random.default_rng(record_count)
    for _ in range(10):
        chunk = encode_records(generate_records(rng, record_count))
        assert_matches_general_path(parse_chunk(chunk), chunk)


def test_parse_chunk_bandit_log_matches_general_path(tmp_path):
    path = tmp_path / "log.jsonl"
    bandit = Bandit(["a", "b"], "random", seed=0, log=path)
    for step in range(20):
        bandit.update(bandit.choose(), step % 2)
    assert_matches_general_path(parse_chunk(path.read_bytes()), path.read_bytes())


def test_parse_chunk_edited_byte_is_rejected_or_matches_general_path():
    rng, accepted_count, edit_count = np.random.default_rng(0), 0, 1000
    replacements = [b"", *(bytes([byte]) for byte in b'019+-.eEn"\\,:{}[] \t\r\n\x1f\xff')]
    for _ in range(edit_count):
        start = rng.integers(len(VALID_CHUNK))
        replacement = replacements[rng.integers(len(replacements))]
        chunk = VALID_CHUNK[:start] + replacement + VALID_CHUNK[start + rng.integers(2) :]
        if columns := parse_chunk(chunk):
            assert_matches_general_path(columns, chunk)
            accepted_count += 1
    assert 0 < accepted_count < edit_count


def test_parse_chunk_line_truncated_at_any_offset_returns_none():
    for line in VALID_CHUNK.splitlines():
        for length in range(1, len(line)):
            for suffix in (b"", b"\n", line + b"\n"):
                assert parse_chunk(line[:length] + suffix) is None


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        *((b"2.5", number) for number in (b"nan", b"+1", b"01", b"1.", b"1e", b"1e999", b'"1"', b"null")),
        *((b"[0.25,0.75]", vector) for vector in (b"[0.25,]", b"[[1]]", b"[1e999]", b"1", b"null")),
        *((b'"x"', string) for string in (b"5", b'"\\q"', b'"\\ud800"', b'"\xff"')),
        *((b"[[4]]", value) for value in (b"[4,]", b"[4}", b'"\xff"', b"null", b" 4")),
        pytest.param(b"[[4]]", b"[" * 10**6 + b"]" * 10**6, id="deep"),
        (b'"late"', b'"pending"'),
        (b',"status":"late"', b""),
        (b'"arm":0', b'"arm":0.5'),
        (b"\n", b"\r\n"),
    ],
)
def test_parse_chunk_invalid_value_or_other_layout_returns_none(original, replacement):
    assert parse_chunk(VALID_CHUNK.replace(original, replacement)) is None


def test_read_log_parsed_and_decoded_chunks_numbers_lines(monkeypatch):
    monkeypatch.setattr("regretless.storage.log_decoder._CHUNK_BYTES", len(VALID_CHUNK) - 1)
    content = VALID_CHUNK * 5 + b'\n{"kind":"outc\n' + VALID_CHUNK * 5
    assert read_log_stream(io.BytesIO(content), "log").torn_lines == [17]
    with pytest.raises(InputError, match="line 33:"):
        read_log_stream(io.BytesIO(content + b"{}\n"), "log")
