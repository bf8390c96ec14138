import json
import threading

import numpy as np
import pytest

from regretless.core.errors import InputError
from regretless.live.bandit import Bandit
from regretless.storage.log_format import (
    DecisionRecord,
    LogHeader,
    OutcomeRecord,
    encode_records,
    is_log_file,
)
from regretless.storage.log_reader import read_log
from regretless.storage.log_writer import LogWriter

HEADER = LogHeader(arms=[(0, "a"), (1, 7)], rewards=(0, 1))


def create_decision(name, time=0.0, arm=0, **fields):
    return DecisionRecord(name, time, arm, ["a", 7][arm], (0, 1), 0.5, 0.01, **fields)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def test_read_log_repeated_outcomes_joins_first(path):
    log = LogWriter(path, HEADER)
    log.write(
        create_decision("x", context={"age": np.float32(3), "v": np.arange(2)}, probabilities=(0.5, 0.5))
    )
    log.write(
        create_decision("y", arm=1),
        create_decision("z", probabilities=(0.25, 0.75)),
        OutcomeRecord("z", 1, 0.5),
    )
    log.write(OutcomeRecord("x", 2, 1), OutcomeRecord("x", 3, 0), OutcomeRecord("stranger", 3, 1))
    decision_log = read_log(path)
    assert is_log_file(path)
    assert (decision_log.arms, decision_log.eligible_sets, decision_log.rewards) == (
        [(0, "a"), (1, 7)],
        [(0, 1)],
        (0, 1),
    )
    assert decision_log.frame.select("id", "arm", "reward", "status", "closed", "vector").rows() == [
        ("x", 0, 1.0, "reported", True, 0),
        ("y", 1, None, "pending", False, None),
        ("z", 0, 0.5, "reported", True, 2),
    ]
    assert decision_log.probabilities.tolist() == [0.5, 0.5, 0.25, 0.75]
    assert decision_log.frame["context"].to_list() == ['{"age":3.0,"v":[0,1]}', None, None]


def test_read_log_mixed_deadlines_closes_only_expired(path):
    log = LogWriter(path, LogHeader(arms=HEADER.arms, rewards=(-1, 1), default_reward=-1))
    log.write(
        *(create_decision(name, 0, deadline=10) for name in ("paid", "silent", "late")),
        OutcomeRecord("paid", 1, 1),
    )
    log.write(
        create_decision("open", 8, deadline=18),
        OutcomeRecord("open", 9, 1),
        OutcomeRecord("late", 11, 1, "late"),
    )
    assert read_log(path).frame.select("reward", "status", "closed").rows() == [
        (1, "reported", True),
        (-1, "defaulted", True),
        (-1, "late", True),
        (1, "reported", False),
    ]
    log.write(LogHeader(arms=[], rewards=(-1, 1), time=18))
    assert read_log(path).frame["closed"].all()


@pytest.mark.parametrize("reopened", [False, True])
def test_read_log_torn_line_keeps_later_records(path, reopened):
    log = LogWriter(path, HEADER)
    with path.open("ab") as file:
        file.write(b'{"kind":"decision","id":"torn \xc3')
    (LogWriter(path, HEADER) if reopened else log).write(create_decision("whole"))
    decision_log = read_log(path)
    assert (decision_log.frame["id"].to_list(), decision_log.torn_lines) == (["whole"], [2])


def test_log_writer_concurrent_writers_lose_no_records(path):
    writers = [LogWriter(path, HEADER) for _ in range(2)]

    def write_records(thread):
        for i in range(300):
            writers[thread % 2].write(create_decision(f"{thread}-{i}"), OutcomeRecord(f"{thread}-{i}", 0, 1))

    threads = [threading.Thread(target=write_records, args=(thread,)) for thread in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    decision_log = read_log(path)
    assert (decision_log.frame["reward"].sum(), decision_log.torn_lines) == (1800, [])


def test_read_log_reused_arm_ids_keeps_arms_distinct(path):
    LogWriter(path, HEADER).write(create_decision("x"))
    second = LogWriter(path, LogHeader(arms=[(0, "c"), (1, 7)], rewards=None))
    second.write(DecisionRecord("y", 0, 0, "c", (0, 1), 0.5, 0))
    decision_log = read_log(path)
    assert decision_log.arms == [(0, "a"), (1, 7), (0, "c")]
    assert decision_log.eligible_sets == [(0, 1), (2, 1)]
    assert not decision_log.rewards.is_bounded


def test_read_log_header_only_has_no_rows(path):
    LogWriter(path, HEADER).close()
    assert read_log(path).frame.is_empty()


def test_log_invalid_file_or_record_raises(path):
    path.write_text("arm,reward\n")
    with pytest.raises(InputError, match="not a decision log"):
        LogWriter(path, HEADER)
    assert path.read_text() == "arm,reward\n"
    path.unlink()
    log = LogWriter(path, HEADER)
    with pytest.raises(InputError, match="cannot be logged"):
        log.write(create_decision("fine"), create_decision("bad", context="\ud800"))
    assert read_log(path).frame.is_empty()
    log.write(LogHeader(format=2, arms=[], rewards=None))
    with pytest.raises(InputError, match="format 2"):
        read_log(path)
    path.write_text('{"kind":"outcome","id":"x","time":0,"reward":null}\n')
    with pytest.raises(InputError, match=r"line 1.*reward"):
        read_log(path)


@pytest.mark.parametrize(
    ("first_line", "recognised"),
    [
        ('{"arms": [], "rewards": null, "kind": "regretless-log"}', True),
        ('{"kind":"outcome","id":"x","time":0,"reward":1}', True),
        ('{"kind":"decision","arm":"a","reward":1,"probability":0.5}', False),
    ],
)
def test_is_log_file_first_line_identifies_log(path, first_line, recognised):
    path.write_text(f"{first_line}\n", "utf-8-sig")
    assert is_log_file(path) == recognised


@pytest.mark.parametrize("dumps", [None, json.dumps, lambda record: json.dumps(record, separators=",:")])
def test_read_log_any_json_layout_gives_same_rows(path, dumps, monkeypatch):
    monkeypatch.setattr("regretless.storage.log_decoder._CHUNK_BYTES", 1000)
    rng, texts = np.random.default_rng(0), ["", 'a"},\\', "é\n\x1f", "null", '"', "[{"]
    written = [
        create_decision(
            text + "x" * row,
            rng.normal() * 10.0 ** rng.integers(-30, 30),
            row % 2,
            probabilities=[None, (rng.random(), 1e-300)][row % 2],
            context=[None, {text: [text, {"b": None}]}, [1.5, -2]][row % 3],
            unit=[None, text][row % 5 > 0],
        )
        for row, text in enumerate(texts * 10)
    ]
    LogWriter(path, HEADER).write(
        *written, *(OutcomeRecord(record.id, 0, record.time) for record in written[::-1])
    )
    if dumps:
        path.write_text("".join(f"{dumps(json.loads(line))}\n" for line in path.read_bytes().splitlines()))
    decision_log = read_log(path)
    rows = decision_log.frame.select("id", "time", "reward", "arm", "unit", "context").rows()
    assert [(*row[:-1], json.loads(row[-1] or "null")) for row in rows] == [
        (record.id, record.time, record.time, record.arm, record.unit, record.context) for record in written
    ]
    assert decision_log.probabilities.tolist() == [
        probability for record in written for probability in record.probabilities or ()
    ]


def test_read_log_line_truncated_at_any_offset_is_skipped(path):
    line = encode_records(
        [create_decision("cut", context={"a": ['\\"', {}]}, probabilities=(0.5, 0.5), deadline=12)]
    )
    for length in range(1, len(line) - 1, 3):
        path.write_bytes(
            encode_records([HEADER])
            + line[:length]
            + encode_records([create_decision("whole")]) * (length % 2)
        )
        decision_log = read_log(path)
        assert (decision_log.frame["id"].to_list(), decision_log.torn_lines) == (
            ["whole"] * (length % 2),
            [2],
        )


def test_read_log_interleaved_bandits_resolves_arm_ids(path):
    bandits = [
        Bandit(arms, "greedy", floor=0.3, seed=0, log=path) for arms in (["a", "b", "c"], ["c", "b", "d"])
    ]
    expected_probabilities = []
    for step in range(200):
        bandit = bandits[step % 2]
        if step == 100:
            bandit.add_arms(["e"])
        expected_probabilities.append(bandit.probabilities())
        chosen = bandit.choose()
        bandit.update(chosen, float(chosen.arm == "c"))
    decision_log = read_log(path)
    assert [label for _, label in decision_log.arms] == list("abcde")
    for (eligible, vector), expected in zip(
        decision_log.frame.select("eligible", "vector").rows(), expected_probabilities, strict=True
    ):
        labels = [decision_log.arms[arm][1] for arm in decision_log.eligible_sets[eligible]]
        assert dict(zip(labels, decision_log.probabilities[vector:], strict=False)) == pytest.approx(expected)


def test_log_writer_many_eligible_arms_writes_short_lines(path):
    bandit = Bandit(5000, "random", log=path)
    start = path.stat().st_size
    bandit.choose()
    bandit.choose_batch(2, [arm for arm in range(5000) if arm not in (7, 9)])
    assert path.stat().st_size - start < 1000
    assert [set(range(5000)) - set(arms) for arms in read_log(path).eligible_sets] == [set(), {7, 9}]


@pytest.mark.parametrize("restart", [1100, 0])
def test_read_log_downtime_extends_open_windows(path, restart):
    log = LogWriter(path, HEADER)
    log.write(create_decision("closed", 80, deadline=90), create_decision("open", 95, deadline=105))
    for time, closed in [(restart, False), (restart + 5, True)]:
        log.write(LogHeader(arms=[], rewards=(0, 1), time=time, downtime=0 if closed else restart - 100))
        assert read_log(path).frame["closed"].to_list() == [True, closed]


def test_read_log_missing_header_takes_labels_from_decisions(path, monkeypatch):
    monkeypatch.setattr("regretless.storage.log_decoder._CHUNK_BYTES", 10)
    path.write_bytes(
        encode_records([DecisionRecord("x", 0, 0, "a", (0, 1, 2), 0.5, 0), create_decision("y", arm=1)])
    )
    decision_log = read_log(path)
    assert (decision_log.arms, decision_log.eligible_sets) == (
        [(0, "a"), (1, 7), (2, "#2")],
        [(0, 1, 2), (0, 1)],
    )


def test_read_log_outcome_after_clock_step_back_closes_window(tmp_path):
    records = [
        LogHeader(arms=[(0, "a")], rewards=(0, 1), time=100.0, downtime=-7200.0),
        DecisionRecord("x-1", 100.0, 0, "a", (0,), 1.0, 0.0, deadline=110.0),
        OutcomeRecord("x-1", 110.0, 0.0, "defaulted"),
    ]
    (tmp_path / "log.jsonl").write_bytes(encode_records(records))
    assert read_log(tmp_path / "log.jsonl").frame["closed"].to_list() == [True]
