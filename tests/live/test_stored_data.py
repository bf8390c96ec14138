"""Labels, eligible sets and decisions after a round trip through arrays, frames, files and databases."""

import contextlib
import csv
import io
import sqlite3
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regretless as rl
from regretless.live.decision import Decision
from regretless.storage.log_reader import read_log


def create_bandit(arms, **options):
    return rl.Bandit(arms, "ucb1", seed=0, **options)


def get_reward_counts(bandit):
    return [arm.rewards for arm in bandit.records]


def get_pull_counts(bandit):
    return [arm.pulls for arm in bandit.records]


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pl.Series, lambda m: list(np.array(m))])
def test_eligible_booleans_are_mask_not_labels(form):
    bandit = create_bandit(np.int64(3))
    bandit.choose(eligible=[0, 0, 1])  # This caches a key that equals the boolean mask below.
    assert bandit.probabilities(eligible=form([False, False, True])) == {0: 0, 1: 0, 2: 1}
    with pytest.raises(rl.InputError, match="3 booleans"):
        bandit.choose(eligible=form([True, False]))


def test_eligible_mask_covers_only_active_arms():
    bandit = create_bandit(4)
    bandit.retire_arms([0])
    masks = [[False, False, True], [False, True, False]]
    assert bandit.choose(eligible=masks[0]).arm == 3
    assert bandit.choose_batch(2, masks).arm.tolist() == [3, 2]
    with pytest.raises(rl.InputError, match="to_numpy"):
        bandit.choose_batch(2, pd.DataFrame(masks, columns=[1, 2, 3]))
    assert create_bandit([True, False]).choose(eligible=[False]).arm is False


@pytest.mark.parametrize(
    "labels",
    [
        [Decimal("9.90"), Decimal(10)],
        [9.9, 10.0],
        [10, 9.99],
        ["007", "010"],
        [True, False],
        [" a", "e\u0301"],
        [1e-7, 1],
        ["true", "false"],
    ],
)
def test_update_batch_after_csv_round_trip_matches_labels(labels):
    bandit, ones = create_bandit(labels), [1] * 20
    frame = bandit.choose_batch(20).to_frame()
    bandit.update_batch(list(csv.DictReader(io.StringIO(frame.write_csv()))), ones)
    second_frame = bandit.choose_batch(20).to_frame()
    bandit.update_batch(pd.read_csv(io.StringIO(second_frame.write_csv())), ones)
    bandit.warm_start(pl.concat([frame, second_frame]).with_columns(reward=1))
    assert get_reward_counts(bandit) == [2 * pulls for pulls in get_pull_counts(bandit)]


def test_warm_start_ambiguous_numeric_label_raises():
    with pytest.raises(rl.InputError, match="unknown arm '7'"):
        create_bandit(["007", "b"]).warm_start(arm=["7"], reward=[1])
    with pytest.raises(rl.InputError, match="unknown arm 7"):
        create_bandit(["007", "07"]).warm_start(arm=[7], reward=[1])


def test_bandit_unusual_label_round_trips_or_raises(tmp_path):
    class Parsed(str):
        pass

    create_bandit([Parsed("a"), "b"]).save(tmp_path / "saved")
    assert rl.Bandit.load(tmp_path / "saved").arms == ["a", "b"]
    with pytest.raises(rl.InputError, match="not valid Unicode"):
        create_bandit(["\udce9.jpg", "b"])
    assert set(create_bandit([2**63 + 1, -1]).choose_batch(20).arm.tolist()) == {2**63 + 1, -1}


def test_decision_of_any_row_type_restores_decision():
    bandit = create_bandit(["a", "b"])
    decisions = bandit.choose_batch([{"age": 30}])
    frame, original = decisions.to_frame(), decisions[0]
    table, database = pd.DataFrame(frame.to_dicts()), sqlite3.connect(":memory:")
    table.to_sql("decisions", database)
    database.row_factory = sqlite3.Row
    rows = [
        frame,
        frame.row(0, named=True),
        table.iloc[0],
        next(table.itertuples()),
        database.execute("select * from decisions").fetchone(),
        original.to_dict() | {"probability": Decimal("0.5"), "arm_id": np.int64(original.arm_id)},
        memoryview(original.to_json().encode()),
    ]
    database.close()
    assert [Decision.of(row).to_dict() for row in rows] == [original.to_dict()] * len(rows)
    bandit.update_batch(iter(rows), [1] * len(rows))
    bandit.update_batch(pd.Series([original.to_json()]), [1])
    assert get_reward_counts(bandit)[original.arm_id] == 1  # Every form has the same id.


def test_update_batch_accepts_subset_and_rejects_masked_reward():
    bandit = create_bandit(2)
    decisions, arrived = bandit.choose_batch(3), np.array([True, False, True])
    with pytest.raises(rl.InputError, match="row 1"):
        bandit.update_batch(decisions, np.ma.array([1, 0, 1], mask=~arrived))
    assert decisions[arrived] == decisions[[0, 2]] == [decisions[0], decisions[2]]
    bandit.update_batch(decisions[arrived], [1, 1])
    assert sum(get_reward_counts(bandit)) == 2


def test_warm_start_log_with_reordered_arms_learns_every_outcome(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for arms in ["a", "b"], ["b", "a"], ["new", "a", "b"]:
        bandit = create_bandit(arms, log="~/log.jsonl")
        for arm in "ab":
            bandit.update(bandit.choose(eligible=[arm]), 1)
    new_bandit = create_bandit(["a", "b"])
    new_bandit.warm_start("~/log.jsonl")
    assert get_reward_counts(new_bandit) == [3, 3]


def test_bandit_log_file_object_raises():
    with pytest.raises(rl.InputError, match="must be a path"):
        create_bandit(2, log=io.StringIO())


def test_decimal_labels_saved_and_logged_stay_decimal(tmp_path):
    prices, log = [Decimal("9.99"), Decimal("20.00")], tmp_path / "log.jsonl"
    ledger = rl.Ledger(create_bandit(prices, rewards=(0, prices[1]), log=log), None, unit_window=60)
    first = ledger.choose(eligible=[9.99], unit="user")
    ledger.save(tmp_path / "ledger")
    ledger = rl.Ledger.load(tmp_path / "ledger", log=log)
    bandit = ledger.bandit
    assert repr([bandit.arms, ledger.choose(unit="user").arm]) == repr([prices, prices[0]])
    ledger.reward(first, first.arm)
    bandit.update(bandit.choose(eligible=prices[1:]).to_json(), prices[1])
    bandit.update_batch(bandit.choose_batch(1, prices[:1]), prices[:1])
    bandit.warm_start(arm=prices, reward=prices)
    bandit.warm_start(pl.DataFrame({"arm": prices, "reward": prices}))
    bandit.warm_start(log)
    assert get_reward_counts(bandit) == [6, 4]
    assert bandit.explain()["estimate"].to_list() == pytest.approx([9.99, 20])
    for invalid in Decimal("NaN"), Decimal("sNaN"), Decimal("Infinity"):
        with pytest.raises(rl.InputError, match="finite"):
            bandit.add_arms([invalid])
        with pytest.raises(rl.InputError, match="finite"):
            bandit.update(first, invalid)


def test_warm_start_from_log_records_time_range(tmp_path):
    logging_bandit, new_bandit = create_bandit(["a", "b"], log=tmp_path / "log.jsonl"), create_bandit(["b"])
    decisions = [logging_bandit.choose(eligible=[arm]) for arm in "abbab"]
    logging_bandit.update_batch(decisions[:4], [1] * 4)
    new_bandit.warm_start(tmp_path / "log.jsonl")
    assert (new_bandit.training_summary.earliest_time, new_bandit.training_summary.latest_time) == (
        decisions[1].time,
        decisions[2].time,
    )


def test_choose_batch_many_arms_logs_same_as_single_calls(tmp_path):
    masks = np.random.default_rng(0).random((6, 200)) < np.array([[0.05], [0.3], [1], [0.35], [0.9], [0.32]])
    logs = []
    for batch in True, False:
        bandit = rl.Bandit(200, "softmax", seed=0, log=tmp_path / f"{batch}.jsonl")
        bandit.warm_start(arm=np.arange(200), reward=np.linspace(0, 1, 200))
        bandit.choose_batch(6, masks) if batch else [bandit.choose(eligible=mask) for mask in masks]
        log = read_log(tmp_path / f"{batch}.jsonl")
        logs.append((log.frame.drop("id", "time").rows(), log.eligible_sets, log.probabilities.tolist()))
    assert logs[0] == logs[1]
    assert 0 < log.frame["smallest"].null_count() < 6


def test_save_onto_service_database_raises(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "bandits.db")) as database:
        database.execute("CREATE TABLE t (x)")
    with pytest.raises(rl.InputError, match="overwrite"):
        create_bandit(2).save(tmp_path / "bandits.db")
