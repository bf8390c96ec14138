import json
import os
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import regretless as rl
from regretless.storage.log_reader import read_log


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.jsonl"


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rotate_log(path, method):
    """Rotate `path` as logrotate does, and return the previous content."""
    content = path.read_bytes()
    if method == "copytruncate":
        os.truncate(path, 0)
    elif method == "delete":
        path.unlink()
    else:
        path.rename(path.with_suffix(".1"))
        if method == "create":
            path.touch()
    return content


@pytest.mark.parametrize("method", ["rename", "create", "delete", "copytruncate"])
def test_log_rotated_continues_at_path_with_complete_header(log_path, tmp_path, method):
    now = 0.0
    bandit = rl.Bandit(["a", "b"], "ucb1", rewards=(0, 5), log=log_path)
    ledger = rl.Ledger(bandit, 60, default_reward=1, clock=lambda: now)
    bandit.add_arms(["c"])
    bandit.remove_arms(["a"])
    bandit.configure("thompson")
    earlier = ledger.choose()
    (tmp_path / "earlier").write_bytes(earlier_content := rotate_log(log_path, method))
    ledger.reward(earlier, 4)
    later = ledger.choose()
    now += 60
    ledger.settle()

    header, *records = read_records(log_path)
    assert (header["arms"], header["rewards"]) == ([[1, "b"], [2, "c"]], [0, 5])
    assert (header["default_reward"], header["policy"]) == (1, "thompson")
    assert [record["kind"] for record in records] == ["outcome", "decision", "outcome"]
    assert read_log(log_path).frame.select("id", "reward").rows() == [(later.id, 1)]
    assert read_log(tmp_path / "earlier").frame.select("id", "closed").rows() == [(earlier.id, False)]
    (tmp_path / "joined").write_bytes(earlier_content + log_path.read_bytes())
    joined = read_log(tmp_path / "joined")
    assert joined.frame.filter("closed").select("id", "reward").rows() == [(earlier.id, 4), (later.id, 1)]
    assert joined.arms == [(0, "a"), (1, "b"), (2, "c")]


@pytest.mark.parametrize("method", ["rename", "copytruncate"])
def test_log_rotated_with_two_writers_has_both_headers(log_path, method):
    bandits = [rl.Bandit(arms, "thompson", log=log_path) for arms in (["a", "b"], ["c", "d"])]
    for bandit in bandits:
        bandit.choose_batch(5)
    rotate_log(log_path, method)
    for bandit in bandits:
        bandit.choose()
    assert [label for _, label in read_log(log_path).arms] == ["a", "b", "c", "d"]


def test_log_renamed_while_threads_write_loses_no_record(log_path, tmp_path):
    bandit = rl.Bandit(["a"], "thompson", log=log_path)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(bandit.choose) for _ in range(400)]
        for index in range(0, 400, 40):
            futures[index].result()
            if log_path.exists():
                log_path.rename(tmp_path / f"part-{index}")
    logged_ids = [record.get("id") for path in tmp_path.iterdir() for record in read_records(path)]
    assert sorted(filter(None, logged_ids)) == sorted(future.result().id for future in futures)


def test_log_directory_deleted_raises_error_and_counts_nothing(tmp_path):
    (directory := tmp_path / "logs").mkdir()
    bandit = rl.Bandit(["a"], "thompson", log=directory / "log")
    (directory / "log").unlink()
    directory.rmdir()
    with pytest.raises(rl.InputError, match="cannot write the log"):
        bandit.choose()
    directory.mkdir()
    bandit.choose()
    assert bandit.decisions == len(read_log(directory / "log").frame) == 1


@pytest.mark.parametrize("missing", [pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")], ids=repr)
def test_log_missing_value_is_null(log_path, missing):
    context = {"age": missing, "tags": [missing], "price": Decimal("1.10")}
    decision = rl.Bandit(["a"], "thompson", log=log_path).choose(context)
    expected = {"age": None, "tags": [None], "price": 1.1}
    assert read_records(log_path)[-1]["context"] == decision.to_dict()["context"] == expected
