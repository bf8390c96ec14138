"""Contexts from tables and frames: which columns count, pandas without pyarrow, and forked workers."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regretless as rl

TABLE = pl.DataFrame({"arm": [0, 1, 1] * 10, "reward": [1, 0] * 15, "user_a": range(30), "user_b": "x"})


def get_learned_keys(bandit, name="contexts"):
    return {key for key, _ in bandit.snapshot().statistics.values[name]["names"]}


def run_script(script, directory):
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script],
        cwd=directory,
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()


@pytest.mark.parametrize("names", [["propensity"], ["Propensity "], ["probability", "propensity"]])
def test_warm_start_propensity_column_is_not_a_feature(names):
    bandit = rl.Bandit(2, "linucb")
    bandit.warm_start(TABLE.with_columns(**dict.fromkeys(names, 0.5)))
    assert get_learned_keys(bandit) == {"user_a", "user_b"}


def test_warm_start_propensity_column_weights_rewards():
    def get_probabilities(**columns):
        bandit = rl.Bandit(2, "exp3", horizon=1000)
        bandit.warm_start(TABLE.with_columns(**columns))
        return bandit.probabilities()

    assert get_probabilities(propensity=0.9) == get_probabilities(probability=0.9) != get_probabilities()


def test_warm_start_context_names_resolve_as_in_evaluate():
    bandit = rl.Bandit(2, "linucb")
    with pytest.raises(rl.InputError, match="'reward' cannot be context"):
        bandit.warm_start(TABLE, context="user_a,reward")
    bandit.warm_start(TABLE.with_columns(other=1), context="user_*")
    assert get_learned_keys(bandit) == {"user_a", "user_b"}


def test_warm_start_decision_frame_matches_update_batch():
    expected, actual = rl.Bandit(2, "linucb"), rl.Bandit(2, "linucb")
    decisions = expected.choose_batch(TABLE.select("user_a", "user_b"), features={0: {"k": 1}, 1: {"k": 2}})
    expected.update_batch(decisions, TABLE["reward"])
    actual.warm_start(decisions.to_frame().with_columns(TABLE["reward"]))
    assert (get_learned_keys(actual), get_learned_keys(actual, "features")) == ({"user_a", "user_b"}, {"k"})
    np.testing.assert_allclose(
        *(bandit.snapshot().statistics.shared["moment"] for bandit in (expected, actual))
    )


@pytest.mark.parametrize("missing", [pd.NA, pd.NaT])
def test_choose_pandas_missing_value_becomes_none(missing):
    bandit = rl.Bandit(2, "linucb")
    assert bandit.choose({"a": missing, "b": [missing]}).context == {"a": None, "b": [None]}
    assert bandit.choose(np.array([1, missing], object)).context == [1, None]
    assert bandit.choose_batch(np.array([[1, missing]], object))[0].to_dict()["context"] == [1, None]


PANDAS_FRAME = """
import sys
sys.modules["pyarrow"] = None
import numpy as np, pandas as pd, polars as pl, regretless as rl
rows = [{"text": "a", "kind": "u", "count": 1, "flag": True, "mixed": 2}, dict.fromkeys(["text"]), {"mixed": "b"}] * 10
frame = pd.DataFrame(rows).astype({"kind": "category", "count": "Int64", "flag": "boolean"})
"""


def test_pandas_contexts_without_pyarrow_match_dicts(tmp_path):
    script = """
for contexts in rows, frame, frame.convert_dtypes():
    bandit = rl.Bandit(2, "linear-thompson", seed=0)
    bandit.warm_start(arm=[0, 1] * 15, reward=[1, 0, 0] * 10, context=contexts)
    decisions = bandit.choose_batch(contexts)
    bandit.update_batch(decisions, [1, 0] * 15)
    print(bandit.probabilities_batch(contexts)[:3].round(9).tolist())
print([list(bandit.probabilities(frame.iloc[index]).values()) for index in range(3)])
"""
    expected, *actual, by_row = run_script(PANDAS_FRAME + script, tmp_path)
    assert actual == [expected] * 2
    np.testing.assert_allclose(json.loads(by_row), json.loads(expected))


FORKED_CALLS = """
import os, signal
source = rl.Bandit(2, "linucb", log="log.jsonl")
source.update_batch(source.choose_batch(rows), [1, 0] * 15)
bandit = rl.Bandit(2, "linucb")
polars_frame = pl.DataFrame({"text": ["a", None] * 50_000, "count": [1, None] * 50_000})
table = {"arm": [0, 1] * 15, "reward": [0, 1] * 15, "probability": [0.5] * 30}

def call_in_child(function):
    if not (pid := os.fork()):
        signal.alarm(120)  # Ends a deadlock.
        try:
            function()
            print("returned", flush=True)
        except rl.InputError as error:
            print("forked" in str(error) and "raised", flush=True)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0

call_in_child(lambda: rl.analyze("log.jsonl"))  # The parent has not started the thread pool.
bandit.warm_start("log.jsonl")
for contexts in polars_frame, frame:
    call_in_child(lambda: bandit.update_batch(bandit.choose_batch(contexts), np.ones(len(contexts))))
call_in_child(lambda: bandit.choose_batch(rows).to_frame())
call_in_child(lambda: bandit.explain(rows[0]))
call_in_child(lambda: rl.analyze("log.jsonl"))
call_in_child(lambda: rl.evaluate(table))
call_in_child(lambda: bandit.warm_start("log.jsonl"))
call_in_child(lambda: bandit.warm_start(table))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_polars_entry_points_after_fork_return_or_raise(tmp_path):
    assert run_script(PANDAS_FRAME + FORKED_CALLS, tmp_path) == ["returned"] * 5 + ["raised"] * 4
