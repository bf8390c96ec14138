import gzip
import os
import threading

import polars as pl
import pytest

from regretless.core.errors import InputError
from regretless.core.tables import Table
from regretless.live.bandit import Bandit
from regretless.storage.decision_loader import load_decisions
from regretless.storage.log_format import DecisionRecord, LogHeader, OutcomeRecord, encode_records

RECORDS = [DecisionRecord("x-1", 0, 1, "b", (0, 1), 0.5, 0), OutcomeRecord("x-1", 1, 1)]
HEADER_FIELDS = {"arms": [(0, "a"), (1, "b")], "rewards": (0, 1), "time": 1}
LOG = encode_records([LogHeader(**HEADER_FIELDS), *RECORDS])
EXPORT = encode_records(
    [LogHeader(**HEADER_FIELDS, export="start"), *RECORDS, LogHeader(**HEADER_FIELDS, export="end")]
)
TABLE = b"arm,reward\nb,1\n"


@pytest.fixture(params=["file", "gzip", "pipe"])
def write_source(request, tmp_path):
    def write(content):
        path = tmp_path / ("source.gz" if request.param == "gzip" else "source")
        if request.param == "pipe":
            if not hasattr(os, "mkfifo"):
                pytest.skip("needs named pipes")
            os.mkfifo(path)
            threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
        else:
            path.write_bytes(gzip.compress(content) if request.param == "gzip" else content)
        return path

    return write


def test_load_decisions_log_returns_joined_rows(write_source):
    log = load_decisions(write_source(LOG))
    assert log.frame.select("id", "reward", "closed").rows() == [("x-1", 1, True)]
    assert load_decisions(log) is log


def test_load_decisions_table_returns_readable_source(write_source):
    source = load_decisions(load_decisions(write_source(TABLE)))
    assert Table(source).numbers("reward").tolist() == [1]


def test_load_decisions_frame_returns_same_object():
    frame = pl.DataFrame({"arm": ["b"], "reward": [1]})
    assert load_decisions(frame) is frame


@pytest.mark.parametrize("content", [LOG, TABLE], ids=["log", "table"])
def test_warm_start_any_source_learns_rows(write_source, content):
    bandit = Bandit(["a", "b"])
    bandit.warm_start(write_source(content))
    assert [arm.total for arm in bandit.records] == [0, 1]


@pytest.mark.parametrize(
    ("prefix", "suffix"), [(b"", b""), (EXPORT, b""), (b"", EXPORT)], ids=["alone", "last", "first"]
)
def test_load_decisions_export_cut_in_first_line_raises(tmp_path, prefix, suffix):
    path = tmp_path / "export.jsonl"
    for length in range(1, EXPORT.index(b"\n") + 1):
        path.write_bytes(prefix + EXPORT[:length] + suffix)
        with pytest.raises(InputError, match="truncated"):
            load_decisions(path)


@pytest.mark.parametrize("rest", [LOG, encode_records(RECORDS)], ids=["reopened", "no-header"])
def test_load_decisions_writer_log_with_torn_header_skips_line(tmp_path, rest):
    path = tmp_path / "log.jsonl"
    path.write_bytes(LOG[:40] + b"\n" + rest)
    log = load_decisions(path)
    assert (log.frame["id"].to_list(), log.torn_lines) == (["x-1"], [1])


def test_load_decisions_invalid_utf8_in_context_names_line(tmp_path):
    path = tmp_path / "log.jsonl"
    decision = DecisionRecord("x-2", 0, 1, "b", (0, 1), 0.5, 0, context={"city": "?"})
    path.write_bytes(LOG + encode_records([decision]).replace(b"?", b"\xff"))
    with pytest.raises(InputError, match="line 4"):
        load_decisions(path)
