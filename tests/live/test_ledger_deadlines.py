import numpy as np
import pytest

import regretless as rl
from regretless.live.deadlines import DeadlineQueue
from regretless.storage.log_reader import read_log

DAY = 86400


class Clock:
    now = 1_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def ledger(clock, log_path):
    return rl.Ledger(rl.Bandit(["a"], "thompson", log=log_path), 60, clock=clock)


def get_learned(ledger):
    (arm,) = ledger.bandit.records
    return arm.rewards, arm.total


def assert_learned_and_logged(ledger, log_path, expected):
    ledger.choose()  # Writes the current time to the log.
    rewards = read_log(log_path).frame.filter("closed")["reward"]
    assert get_learned(ledger) == (len(rewards), rewards.sum()) == expected


def make_decisions(ledger, decision_count, reward_count):
    for decision in [ledger.choose() for _ in range(decision_count)][:reward_count]:
        assert ledger.reward(decision, 1) == "accepted"


def test_deadline_queue_random_deadlines_matches_stable_sort():
    rng, queue, expected = np.random.default_rng(0), DeadlineQueue(), []
    for now in range(500):
        deadline = now + int(rng.choice([1, 2, 5, 40]))
        queue.add_key(str(now), deadline)
        expected = sorted([*expected, (deadline, now)])
        processed = []
        queue.process_expired(now, processed.append)
        assert processed == [str(key) for deadline, key in expected if deadline <= now]
        del expected[: len(processed)]


@pytest.mark.parametrize("reloaded", [False, True])
def test_ledger_shortened_window_closes_at_own_deadline(ledger, clock, log_path, tmp_path, reloaded):
    ledger.configure(reward_window=DAY)
    make_decisions(ledger, 1, 1)
    ledger.configure(reward_window=60)
    make_decisions(ledger, 10, 3)
    if reloaded:
        ledger.save(tmp_path / "ledger")
        ledger = rl.Ledger.load(tmp_path / "ledger", clock=clock, log=log_path)
    clock.now += 59
    assert_learned_and_logged(ledger, log_path, (0, 0))
    clock.now += 1
    assert_learned_and_logged(ledger, log_path, (10, 3))
    clock.now += DAY
    assert_learned_and_logged(ledger, log_path, (13, 4))


def test_ledger_clock_ahead_once_later_windows_close_on_time(ledger, clock, log_path):
    clock.now += DAY
    make_decisions(ledger, 1, 1)
    clock.now -= DAY
    make_decisions(ledger, 10, 3)
    clock.now += 59
    assert_learned_and_logged(ledger, log_path, (0, 0))
    clock.now += 1
    assert_learned_and_logged(ledger, log_path, (11, 4))
    assert ledger.choose().time == clock.now


def test_ledger_clock_ahead_once_closed_windows_stay_closed_in_log(ledger, clock, log_path):
    make_decisions(ledger, 4, 1)
    clock.now += DAY
    assert ledger.settle() == 4
    clock.now -= DAY
    assert_learned_and_logged(ledger, log_path, (4, 1))


def test_ledger_clock_steps_back_open_windows_keep_remaining_duration(ledger, clock, log_path):
    first = ledger.choose(unit="user")
    clock.now += 20
    ledger.settle()
    clock.now -= 7200
    ledger.settle()
    clock.now += 39
    assert (ledger.choose(unit="user"), ledger.reward(first, 1)) == (first, "accepted")
    assert_learned_and_logged(ledger, log_path, (0, 0))
    clock.now += 1
    assert_learned_and_logged(ledger, log_path, (1, 1))
    assert ledger.choose(unit="user") != first


def test_ledger_clock_jitter_does_not_move_deadlines(ledger, clock, log_path):
    make_decisions(ledger, 1, 1)
    for step in [30, -30] * 10 + [59]:
        clock.now += step
        assert ledger.settle() == 0
    clock.now += 1
    assert_learned_and_logged(ledger, log_path, (1, 1))


def test_ledger_replaced_unit_keeps_new_deadline(clock):
    ledger = rl.Ledger(rl.Bandit(["a", "b"], "thompson"), 60, clock=clock)
    ledger.choose(unit="user", eligible=["a"])
    clock.now += 30
    second = ledger.choose(unit="user", eligible=["b"])
    clock.now += 59
    assert ledger.choose(unit="user") == second
    clock.now += 1
    assert ledger.choose(unit="user") != second


@pytest.mark.parametrize(
    "call",
    [
        lambda ledger, _: ledger.counts(),
        lambda ledger, _: ledger.pending,
        lambda ledger, _: ledger.warnings(),
        lambda ledger, _: ledger.configure(reward_window=5),
        lambda ledger, _: ledger.reward("unknown", 1),
        lambda ledger, path: ledger.save(path),
    ],
    ids=["counts", "pending", "warnings", "configure", "reward", "save"],
)
def test_ledger_any_call_settles_closed_windows(ledger, clock, tmp_path, call):
    make_decisions(ledger, 2, 1)
    clock.now += 60
    call(ledger, tmp_path / "ledger")
    assert get_learned(ledger) == (2, 1)


def test_ledger_failed_log_write_retries_window(ledger, clock, log_path):
    make_decisions(ledger, 2, 0)
    clock.now += 60
    log_path.write_text("other")
    with pytest.raises(rl.InputError, match="not a decision log"):
        ledger.settle()
    log_path.unlink()
    assert ledger.settle() == 2
