import pickle
import tracemalloc
from typing import ClassVar

import numpy as np
import pytest
from scipy import stats

import regretless as rl
from regretless.simulation.execution import thread_scheduler

POLICIES = ["epsilon-greedy", "ucb1", "thompson", "gradient"]


def assert_results_equal(first, second):
    for first_policy, second_policy in zip(first, second, strict=True):
        assert np.array_equal(first_policy.totals, second_policy.totals)
        assert np.array_equal(first_policy.moments, second_policy.moments)
        assert all(
            np.array_equal(first_policy.details[name], second_policy.details[name])
            for name in first_policy.details
        )


def test_simulate_result_depends_on_seed_not_threads():
    one_thread, three_threads = (
        rl.simulate("gaussian", POLICIES, runs=700, horizon=200, threads=threads) for threads in (1, 3)
    )
    assert_results_equal(one_thread, three_threads)
    assert not np.array_equal(
        one_thread[0].regret, rl.simulate("gaussian", POLICIES, runs=700, horizon=200, seed=1)[0].regret
    )


def test_simulate_single_run_equals_first_of_batch():
    for single, batched in zip(
        *(rl.simulate("bernoulli", POLICIES, runs=runs) for runs in (1, 100)), strict=True
    ):
        assert np.array_equal(single.totals[:, 0], batched.totals[:, 0])


def test_simulate_all_policies_share_instances_and_noise():
    result = rl.simulate("gaussian:arms=1", POLICIES, runs=50, horizon=20)
    assert all(np.array_equal(policy.reward, result[0].reward) for policy in result)


@pytest.mark.parametrize("min_cached_seconds", [0, 1e9])
def test_extend_cached_or_not_equals_longer_run(min_cached_seconds, monkeypatch):
    monkeypatch.setattr(thread_scheduler, "_MIN_CACHED_BATCH_SECONDS", min_cached_seconds)
    short, full = (
        rl.simulate("switching:period=70", POLICIES, runs=150, horizon=horizon, delay=9, batch=4)
        for horizon in (101, 400)
    )
    assert_results_equal(short.extend(99).extend(200), full)
    assert_results_equal(short.extend(299), full)  # The cached batches are now past step 101.
    assert_results_equal(pickle.loads(pickle.dumps(short)).extend(299), full)


@pytest.mark.parametrize("problem", ["gaussian:offset=1e9", "random-walk", "bernoulli:means=0.2,0.7,0.7"])
def test_curves_and_details_long_horizon_match_totals(problem):
    policy = rl.simulate(problem, "ucb1", runs=250, horizon=12_345, delay=5)[0]
    regret, error = policy.curve("regret")
    assert (regret[-1], error[-1]) == pytest.approx((policy.regret.mean(), stats.sem(policy.regret)))
    interval_lengths = np.diff(policy.steps, prepend=0)
    assert policy.curve("reward")[0] @ interval_lengths == pytest.approx(policy.reward.mean())
    assert policy.curve("optimal_share")[0] @ interval_lengths / 12_345 == pytest.approx(
        policy.optimal_share.mean()
    )
    assert policy.details["pulls"].sum() == pytest.approx(12_345)
    assert policy.details["regret"].sum() == pytest.approx(policy.regret.mean())
    assert len(policy.steps) < 1300


@pytest.mark.parametrize("arms", [7, 300])
def test_details_random_means_are_sorted_by_rank(arms):
    result = rl.simulate(f"bernoulli:arms={arms}", "explore-then-commit:pulls=1", runs=30, horizon=arms)
    means = np.sort(result.problem.sample_initial_means(0, 0, 30), axis=0)[::-1]
    assert result[0].details["regret"] == pytest.approx((means[0] - means).mean(axis=1))


class RewardCountingPolicy:
    """A policy that records the number of rewards received before each choice."""

    reward_counts: ClassVar[list] = []
    reward_count = 0

    def choose(self, arms, rng):
        self.reward_counts.append(self.reward_count)
        return arms[0]

    def update(self, arm, reward):
        self.reward_count += 1


@pytest.mark.parametrize(
    ("delay", "batch", "expected"),
    [
        (0, 1, [0, 1, 2, 3, 4, 5, 6, 7]),
        (2, 1, [0, 0, 0, 1, 2, 3, 4, 5]),
        (0, 3, [0, 0, 0, 3, 3, 3, 6, 6]),
        (2, 3, [0, 0, 0, 1, 1, 1, 4, 4]),
    ],
)
def test_feedback_with_delay_and_batch_arrives_when_due(delay, batch, expected):
    RewardCountingPolicy.reward_counts.clear()
    rl.simulate("bernoulli", RewardCountingPolicy(), runs=1, horizon=8, delay=delay, batch=batch)
    assert RewardCountingPolicy.reward_counts == expected


def test_simulate_with_floor_explores_uniformly():
    policy = rl.simulate("bernoulli:means=0,0,0,1", "optimistic", floor=0.2, runs=500)[0]
    assert policy.curve("optimal_share")[0][100:].mean() == pytest.approx(
        0.85, abs=4 * np.sqrt(0.15 / 450_000)
    )


def test_simulate_long_horizon_has_bounded_memory():
    rl.simulate("bernoulli", "ucb1", runs=1)
    tracemalloc.start()
    rl.simulate("bernoulli", "ucb1", runs=100, horizon=200_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3e6


def test_simulate_interrupt_stops_all_threads():
    def raise_interrupt(label, fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):  # Uninterrupted, this would take weeks.
        rl.simulate("bernoulli", "ucb1", horizon=10**11, threads=2, progress=raise_interrupt)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"runs": 2.5}, "runs must be"),
        ({"seed": -1}, "seed must be"),
        ({"floor": 2}, "floor must be"),
        ({"progress": True}, "progress must be a function"),
        ({"threads": 0}, "threads must be"),
        ({"delay": 10**12}, "GB of memory.*smaller delay"),
        ({"data": "x.csv"}, "takes no data"),
    ],
)
def test_simulate_invalid_option_raises(options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.simulate("bernoulli", "ucb1", **options)


def test_getitem_non_canonical_spec_finds_policy():
    specs = ["epsilon-greedy:epsilon=0.1", "epsilon-greedy:epsilon=0.50"]
    result = rl.simulate("bernoulli", specs, horizon=5, runs=2)
    assert [result[spec].policy.epsilon for spec in specs] == [0.1, 0.5]
    with pytest.raises(rl.InputError, match="unknown policy"):
        result["epsilon-greedy:epsilon=0.2"]


@pytest.mark.parametrize("policy", ["epsilon-greedy", "ucb1", "thompson", "random"])
@pytest.mark.parametrize("arms", [64, 65, 128, 203])
def test_simulate_single_run_many_arms_equals_first_of_batch(policy, arms):
    single, batched = (
        rl.simulate(f"bernoulli:arms={arms}", policy, runs=runs, horizon=600) for runs in (1, 16)
    )
    assert single[0].totals[:, 0].tolist() == batched[0].totals[:, 0].tolist()
