"""A single context in a different format does not disable a served bandit."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from tests.service.harness import BanditClient, ServiceProcess, execute_sql

NAMED_CONTEXTS = [{"likes": "a"}, {"likes": "b"}]
ARRAY_CONTEXTS = [[1, 0, 0], [0, 1, 0]]


def assert_learned(bandit, contexts, outcome_count):
    """Assert that all outcomes were applied, and that the bandit chooses arms a and b in the two `contexts`."""
    status = bandit.get_status()
    assert (status["pending"], sum(arm["outcomes"] for arm in status["arms"])) == (0, outcome_count)
    assert not [warning for warning in status["warnings"] if "not learned" in warning]
    for arm, context in zip("ab", contexts, strict=True):
        assert [decision["arm"] for decision in bandit.decide_batch(20, context=context)].count(arm) >= 18


@pytest.mark.parametrize("policy", ["linucb", "auto"])
@pytest.mark.parametrize("is_outlier_applied_first", [False, True])
@pytest.mark.parametrize(
    ("outlier", "contexts"),
    [
        ([1, 2], NAMED_CONTEXTS),
        ({"x": 1}, ARRAY_CONTEXTS),
        ([1, 2], ARRAY_CONTEXTS),
        ([1, 2, 3, 4], ARRAY_CONTEXTS),
    ],
)
def test_bandit_after_outlier_context_learns_all_outcomes(
    sqlite_service, policy, is_outlier_applied_first, outlier, contexts
):
    bandit = sqlite_service.create_bandit(policy=policy, contextual=True)
    bandit.decide(context=outlier)
    if is_outlier_applied_first:
        sqlite_service.advance_clock(3601)
    for arm in "ab":
        rows = [{"context": context, "eligible": [arm]} for context in contexts] * 50
        decisions = bandit.request_json("POST", "/decisions/batch", rows)
        bandit.reward_batch(decisions["ab".index(arm) :: 2])
    sqlite_service.advance_clock(3601)
    assert_learned(bandit, contexts, 201)


@pytest.mark.parametrize("outlier", [{"context": [1, 2]}, {"features": {"a": {"size": 1}, "b": {"size": 2}}}])
def test_bandit_after_outlier_batch_accepts_real_traffic(sqlite_service, outlier):
    bandit = sqlite_service.create_bandit(policy="linucb")
    bandit.decide_batch(50, **outlier)
    for _ in range(3):
        sqlite_service.advance_clock(3601)
        assert bandit.get_status()["pending"] == 0
        assert bandit.decide(context={"likes": "a"})["arm"] in ("a", "b")


def test_batch_with_wrong_context_length_is_rejected_atomically(sqlite_service):
    bandit = sqlite_service.create_bandit(policy="linucb")
    bandit.reward_batch(bandit.decide_batch(30, context=[1, 2]))
    sqlite_service.advance_clock(3601)
    status = bandit.get_status()
    assert (
        bandit.send_request("POST", "/decisions/batch", [{"context": [1, 2]}, {"context": [1]}]).status_code
        == 400
    )
    assert bandit.get_status() == status


@pytest.fixture
def disabled_database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "bandits.db")) as connection:
        connection.executescript(Path(__file__).with_name("outlier_context_0.1.sql").read_text())
    return tmp_path / "bandits.db"


def test_released_database_with_skipped_outcomes_learns_them_from_log(disabled_database, tmp_path):
    with ServiceProcess(disabled_database, tmp_path, seed=0) as service:
        bandit = BanditClient(service, "stray")
        assert_learned(bandit, NAMED_CONTEXTS, 31)
        model_digest = bandit.get_status()["model"]
        service.stop()
        service.start()
        assert bandit.get_status()["model"] == model_digest


def test_released_database_with_pruned_log_accepts_named_contexts(disabled_database, tmp_path):
    execute_sql(disabled_database, "DELETE FROM regretless_log WHERE sequence > 1")
    with ServiceProcess(disabled_database, tmp_path, seed=0) as service:
        bandit = BanditClient(service, "stray")
        bandit.decide_batch(20, context=NAMED_CONTEXTS[0])
        service.advance_clock(3601)
        assert sum(arm["outcomes"] for arm in bandit.get_status()["arms"]) == 21
