"""Joining rewards to decisions, over HTTP."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.harness import ServiceProcess, execute_sql, wait_until


@pytest.mark.parametrize("reward_window", [3600, None])
def test_reward_repeated_counts_once(service, reward_window):
    bandit = service.create_bandit(arms=["a"], reward_window=reward_window)
    decision = bandit.decide()
    assert [bandit.reward(decision) for _ in range(3)] == ["accepted", "duplicate", "duplicate"]
    sequence = decision["id"].partition("-")[2]
    for decision_id in "nonsense", "", f"{'0' * 16}-{sequence}", f"{'0' * 16}-1", f"{'0' * 16}-{'9' * 30}":
        assert bandit.reward({"id": decision_id}) == "unknown"
    assert bandit.get_arms()["a"]["outcomes"] == (reward_window is None)
    service.advance_clock(3601)
    assert (bandit.get_arms()["a"]["outcomes"], bandit.get_arms()["a"]["mean"]) == (1, 1)
    assert bandit.reward(decision) == "duplicate"


def test_reward_repeated_within_group_commit_counts_once(service):
    bandit = service.create_bandit()
    first, second = bandit.decide_batch(2)
    assert bandit.reward_batch([first, first]) == ["accepted", "duplicate"]
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(bandit.reward, [second] * 8)) == ["accepted"] + ["duplicate"] * 7


def test_reward_for_other_bandit_is_unknown(service):
    one, other = service.create_bandit(), service.create_bandit()
    other.decide()
    assert other.reward(one.decide()) == "unknown"


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_reward_window_is_extended_by_outage_then_applies_default(database_url, tmp_path, stop_signal):
    with ServiceProcess(database_url, tmp_path) as service:
        bandit = service.create_bandit(arms=["a"])
        decisions = bandit.decide_batch(100)
        bandit.reward_batch(decisions[:5])
        service.advance_clock(3000)
        service.stop(stop_signal)
        # Simulate an outage of one day.
        execute_sql(database_url, "UPDATE regretless_service SET downtime = downtime - 86400")
        service.start()
        assert bandit.get_status()["pending"] == 100
        assert bandit.reward_batch(decisions[5:10]) == ["accepted"] * 5
        service.advance_clock(601)
        assert (bandit.get_arms()["a"]["outcomes"], bandit.get_arms()["a"]["mean"]) == (100, 0.1)


def test_reward_window_on_real_clock_excludes_downtime(tmp_path):
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        bandit = service.create_bandit(reward_window=2)
        decision, unrewarded = bandit.decide_batch(2)
        service.stop(signal.SIGKILL)
        time.sleep(2.1)
        service.start()
        assert bandit.reward(decision) == "accepted"
        assert all(record["closes"] - record["time"] > 4 for record in bandit.get_log_records("decision"))
        wait_until(lambda: bandit.get_status()["pending"] == 0)
        assert bandit.reward(unrewarded) == "late"


def test_delayed_arm_with_higher_mean_is_preferred(service):
    bandit, rng, delayed_by_step = service.create_bandit(arms=["A", "B"], floor=0.2), random.Random(0), []
    for step in range(36):  # Each step is ten minutes.
        decisions = bandit.decide_batch(600)
        successes = [
            decision for decision in decisions if rng.random() < {"A": 0.10, "B": 0.15}[decision["arm"]]
        ]
        delayed_by_step.append([decision for decision in successes if decision["arm"] == "B"])
        arriving = [decision for decision in successes if decision["arm"] == "A"] + (
            delayed_by_step[step - 5] if step >= 5 else []
        )
        assert set(bandit.reward_batch(arriving)) <= {"accepted"}
        service.advance_clock(600)
    assert bandit.get_arms()["B"]["probability"] > 0.85
    assert bandit.get_status()["winner"] in ("B", None)


def test_reward_for_removed_arm_skips_new_arm_with_same_label(service):
    bandit = service.create_bandit()
    decision = bandit.decide(eligible=["a"])
    bandit.request_json("POST", "/remove-arms", {"arms": ["a"]})
    assert bandit.change_settings(arms=["a", "b"]).status_code == 200
    assert bandit.reward(decision) == "accepted"
    service.advance_clock(3601)
    assert (bandit.get_arms()["a"]["decisions"], bandit.get_arms()["a"]["outcomes"]) == (0, 0)
    assert bandit.get_status()["pending"] == 0


def test_status_1000_decisions_without_reward_warns(service):
    bandit = service.create_bandit()
    bandit.decide_batch(999)
    assert bandit.get_status()["warnings"] == []
    bandit.decide()
    assert "not one reward" in bandit.get_status()["warnings"][0]


def test_status_only_successes_without_window_warns(service):
    bandit = service.create_bandit(reward_window=None)
    bandit.reward_batch(bandit.decide_batch(1000)[:100])
    bandit.decide_batch(500)
    assert "report failures too" in bandit.get_status()["warnings"][0]


def test_late_reward_is_logged_and_warns_but_is_not_applied(service):
    bandit = service.create_bandit(arms=["a"], rewards=[-1, 1], default_reward=-0.5)
    decisions = bandit.decide_batch(10)
    service.advance_clock(3601)
    assert bandit.reward_batch(decisions) == ["late"] * 10
    assert bandit.reward(decisions[0]) == "duplicate"
    status = bandit.get_status()
    assert (status["rewards"], status["late"], status["arms"][0]["mean"]) == (0, 10, -0.5)
    assert "lengthen the window" in status["warnings"][0]
    assert [record["status"] for record in bandit.get_log_records("outcome")] == ["defaulted", "late"] * 10


def test_unit_keeps_decision_until_ineligible_or_expired(service):
    bandit = service.create_bandit(arms=["a", "b", "c"])
    first = bandit.decide(unit="user-17")
    assert bandit.decide_batch(25, unit="user-17") == [first] * 25
    assert [bandit.decide(unit="user-17") for _ in range(25)] == [first] * 25
    assert bandit.get_status()["decisions"] == 1
    second = bandit.decide(unit="user-17", eligible=sorted({"a", "b", "c"} - {first["arm"]}))
    assert (second["arm"] != first["arm"], second["probability"]) == (True, pytest.approx(0.5))
    assert bandit.decide(unit="user-17") == second
    service.advance_clock(3601)
    assert bandit.decide(unit="user-17")["id"] != second["id"]


def test_unit_window_outlasts_reward_window(service):
    bandit = service.create_bandit(unit_window=30 * 86400)
    first = bandit.decide(unit=17)
    service.advance_clock(86400)
    assert bandit.decide(unit="17") == first
    assert (
        "unit_window"
        in service.create_bandit(reward_window=None).send_request("POST", "/decisions", {"unit": 1}).text
    )


def test_idempotency_key_expires_after_one_day(service):
    bandit = service.create_bandit()
    first = bandit.decide(idempotency_key="order-1")
    assert bandit.request_json("POST", "/decisions", headers={"Idempotency-Key": "order-1"}) == first
    assert bandit.decide(unit="order-1") != first
    service.advance_clock(86000)
    assert bandit.decide(idempotency_key="order-1") == first
    service.advance_clock(401)
    assert bandit.decide(idempotency_key="order-1") != first


def test_batch_repeated_with_idempotency_key_is_decided_once(sqlite_service):
    bandit = sqlite_service.create_bandit()
    first, repeated = (
        bandit.request_json("POST", "/decisions/batch", [{}, {}], headers={"Idempotency-Key": "k"})
        for _ in "12"
    )
    assert (repeated, len({decision["id"] for decision in first}), bandit.get_status()["decisions"]) == (
        first,
        2,
        2,
    )


def test_sticky_assignments_are_per_bandit(service):
    one, other = service.create_bandit(arms=["a"]), service.create_bandit(arms=["b"])
    assert [bandit.decide(unit="user", idempotency_key="k")["arm"] for bandit in (one, other, one)] == list(
        "aba"
    )
    one.request_json("DELETE")
    assert service.create_bandit(one.name, arms=["c"]).decide(unit="user", idempotency_key="k")["arm"] == "c"


def test_reward_window_change_affects_only_new_decisions(service):
    bandit = service.create_bandit()
    long_window = bandit.decide()
    bandit.change_settings(reward_window=60)
    short_window = bandit.decide()
    bandit.change_settings(reward_window=None)
    no_window = bandit.decide()
    service.advance_clock(61)
    assert bandit.get_status()["pending"] == 2
    assert bandit.reward_batch([long_window, short_window, no_window]) == ["accepted", "late", "accepted"]
    assert bandit.get_status()["pending"] == 1
