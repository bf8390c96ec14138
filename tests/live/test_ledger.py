"""`Ledger`: reward windows, duplicate rewards, units and warnings."""

import datetime
import threading
import uuid
from decimal import Decimal

import numpy as np
import pytest

import regretless as rl
from regretless.storage.log_reader import read_log


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def create_ledger(clock, window=60, arms=("a",), log=None, **options):
    return rl.Ledger(rl.Bandit(arms, "thompson", seed=0, log=log), window, clock=clock, **options)


def get_learned(ledger):
    return sum(arm.rewards for arm in ledger.bandit.records), sum(arm.total for arm in ledger.bandit.records)


@pytest.mark.parametrize("window", [60, None])
def test_reward_repeated_is_learned_once(clock, window):
    ledger = create_ledger(clock, window)
    decision = ledger.choose()
    assert [ledger.reward(decision.id, 1) for _ in range(3)] == ["accepted", "duplicate", "duplicate"]
    assert ledger.reward("nobody", 1) == "unknown"
    assert get_learned(ledger) == ((0, 0) if window else (1, 1))
    clock.now += 60
    assert ledger.reward(decision.id, 0) == "duplicate"
    assert get_learned(ledger) == (1, 1)


def test_settle_unrewarded_after_restart_learns_default_reward(clock, tmp_path):
    log = tmp_path / "log.jsonl"
    ledger = create_ledger(clock, log=log)
    ids = [ledger.choose({"x": np.float32(1)}).id for _ in range(100)]
    for id in ids[:5]:
        ledger.reward(id, 1)
    clock.now += 30
    ledger.save(tmp_path / "ledger")
    clock.now += 10_000  # Downtime, during which no reward can arrive.
    ledger = rl.Ledger.load(tmp_path / "ledger", clock=clock, log=log)
    ledger.choose()
    assert not read_log(log).frame["closed"].any()
    clock.now += 29
    assert [ledger.reward(id, 1) for id in ids[4:10]] == ["duplicate"] + ["accepted"] * 5
    clock.now += 1
    assert ledger.settle() == 100
    assert ledger.bandit.explain()["estimate"][0] == pytest.approx(0.10)
    assert read_log(log).frame.filter("closed")["reward"].mean() == pytest.approx(0.10)


def test_ledger_delayed_best_arm_still_wins(clock):
    ledger, rng, ids_by_due_minute = create_ledger(clock, 3600, ["A", "B"]), np.random.default_rng(0), {}
    for minute in range(1200):
        clock.now += 60
        for _ in range(10):
            decision = ledger.choose()
            if rng.random() < {"A": 0.10, "B": 0.15}[decision.arm]:
                ids_by_due_minute.setdefault(minute + 50 * (decision.arm == "B"), []).append(decision.id)
        assert all(ledger.reward(id, 1) == "accepted" for id in ids_by_due_minute.pop(minute, []))
    assert ledger.bandit.probabilities()["B"] > 0.9


def test_reward_late_is_logged_and_warns_without_learning(clock, tmp_path):
    ledger = create_ledger(clock, log=tmp_path / "log.jsonl", default_reward=0.25)
    ids = [ledger.choose().id for _ in range(20)]
    clock.now += 61
    assert {ledger.reward(id, 1) for id in ids} == {"late"}
    assert get_learned(ledger) == (20, 5)
    assert "lengthen the window" in ledger.warnings()[0]
    assert read_log(tmp_path / "log.jsonl").frame.select("status", "reward").unique().rows() == [
        ("late", 0.25)
    ]


def test_choose_without_any_reward_warns(clock):
    ledger = create_ledger(clock)
    with pytest.warns(UserWarning, match="1,000 decisions and not one reward"):
        for _ in range(1000):
            ledger.choose()
    assert len(ledger.warnings()) == 1


def test_warnings_rewards_stopped_warns_until_they_resume(clock):
    ledger, warned = create_ledger(clock), []
    for rewarded in 20, 20, 0, 0, 20:
        for decision in [ledger.choose() for _ in range(990)][:rewarded]:
            ledger.reward(decision, 1)
        clock.now += 60
        ledger.settle()
        warned.append("still sent" in "".join(ledger.warnings()))
    assert warned == [False, False, True, True, False]


def test_choose_same_unit_returns_same_decision(clock):
    ledger = create_ledger(clock, arms=range(20))
    first = ledger.choose(unit="user")
    assert all(ledger.choose(unit="user") is first for _ in range(50))
    assert ledger.counts()["decisions"] == 1
    second = ledger.choose(unit="user", eligible=set(range(20)) - {first.arm})
    assert second != first
    assert ledger.choose(unit="user") == second
    clock.now += 60
    assert ledger.choose(unit="user") != second


def test_ledger_without_window_bounds_pending_decisions(clock):
    ledger = create_ledger(clock, None, memory=10)
    ids = [ledger.choose().id for _ in range(100)]
    assert ledger.pending == ledger.bandit.snapshot().statistics.per_arm["pending"].sum() == 10
    assert [ledger.reward(ids[index], 1) for index in (0, 85, 95)] == ["unknown", "late", "accepted"]


def test_ledger_invalid_input_raises_and_preserves_state(clock):
    ledger = create_ledger(clock)
    decision = ledger.choose()
    with pytest.raises(rl.InputError, match="outside"):
        ledger.reward(decision.id, 2)
    assert ledger.reward(decision.id, 1) == "accepted"
    for window in 0, -1, float("nan"), "1h":
        with pytest.raises(rl.InputError, match="seconds"):
            create_ledger(clock, window)
    with pytest.raises(rl.InputError, match="default_reward"):
        rl.Ledger(rl.Bandit(2, "ucb1", rewards=(1, 5)), 60)


def test_reward_concurrent_reports_accepted_once(clock):
    ledger = create_ledger(clock, None)
    ids = [ledger.choose().id for _ in range(500)]
    threads = [threading.Thread(target=lambda: [ledger.reward(id, 1) for id in ids]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (ledger.counts()["rewards"], get_learned(ledger)) == (500, (500, 500))


@pytest.mark.parametrize("window", [60, None])
def test_ledger_rejected_outcome_does_not_block_others(clock, window, monkeypatch):
    ledger = create_ledger(clock, window)
    decisions, update = [ledger.choose() for _ in range(3)], ledger.bandit.update

    def reject_second_decision(decision, *arguments, **options):
        if decision == decisions[1]:
            raise rl.InputError("the context is too large")
        update(decision, *arguments, **options)

    monkeypatch.setattr(ledger.bandit, "update", reject_second_decision)
    assert [ledger.reward(decision, 1) for decision in decisions] == ["accepted"] * 3
    clock.now += 60
    with pytest.warns(UserWarning, match="1 outcomes were not learned"):
        ledger.choose()
    assert (get_learned(ledger), ledger.pending) == ((2, 2), 1)


def test_warnings_only_successes_without_window_warns(clock):
    ledger = create_ledger(clock, None)
    for step in range(1500):
        decision = ledger.choose()
        if step % 10 == 0:
            ledger.reward(decision, 1)
    assert "report failures too" in ledger.warnings()[0]


@pytest.mark.parametrize(
    "unit", ["", b"", float("nan"), False, object(), {"id": 1}], ids=lambda unit: type(unit)
)
def test_choose_empty_or_invalid_unit_raises(clock, unit):
    with pytest.raises(rl.InputError, match="omit it"):
        create_ledger(clock).choose(unit=unit)


def test_ledger_equivalent_id_and_unit_types_match(clock):
    ledger, user = create_ledger(clock, datetime.timedelta(minutes=1)), uuid.UUID(int=7)
    first = ledger.choose(unit=17)
    assert {ledger.choose(unit=unit) for unit in ("17", b"17", 17.0, np.int64(17))} == {first}
    assert ledger.choose(unit=user) == ledger.choose(unit=str(user))
    assert ledger.reward(first.id.encode(), Decimal(1)) == "accepted"
    with pytest.raises(rl.InputError, match=r"decision\.id"):
        ledger.reward(first.to_dict(), 1)
    clock.now += 60
    assert ledger.settle() == 2


def test_configure_existing_decisions_keep_deadlines(clock):
    ledger = create_ledger(clock, 3600)
    long_decision = ledger.choose(unit="first")
    ledger.configure(reward_window=60)
    short_decision, rewarded = ledger.choose(unit="second"), ledger.choose()
    ledger.reward(rewarded, 1)
    clock.now += 61
    assert (ledger.settle(), get_learned(ledger)) == (2, (2, 1))
    assert [ledger.reward(decision, 1) for decision in (long_decision, short_decision, short_decision)] == [
        "accepted",
        "late",
        "duplicate",
    ]
    assert (ledger.choose(unit="first") == long_decision, ledger.choose(unit="second") == short_decision) == (
        True,
        False,
    )
    clock.now += 3600
    ledger.settle()
    assert get_learned(ledger) == (4, 2)
    with pytest.raises(rl.InputError, match="no reward_window"):
        create_ledger(clock, None).configure(reward_window=60)


def test_load_newer_bandit_format_raises(clock, tmp_path, monkeypatch):
    monkeypatch.setattr("regretless.live.snapshots.FORMAT_VERSION", 2)
    create_ledger(clock).save(tmp_path / "ledger")
    monkeypatch.undo()
    with pytest.raises(rl.InputError, match="upgrade"):
        rl.Ledger.load(tmp_path / "ledger")
