import math
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import regretless as rl
from regretless.core.rewards import BINARY_REWARDS
from regretless.engine.initialization import create_policy_state
from regretless.jit.native_struct import get_entry_point
from regretless.planning import gittins_index, normal_gittins_index
from regretless.policies import auto
from regretless.policies.base import Task

INDEX_TOLERANCE = 0.15  # In posterior standard deviations: the bound in docs/reference/policies.md.


def simulate_regrets(problem, policies, horizon, runs, **options):
    return [
        result.regret
        for result in rl.simulate(problem, policies, horizon=horizon, runs=runs, threads=1, **options)
    ]


def run_bandit(bandit, get_reward, steps):
    chosen = []
    for _ in range(steps):
        decision = bandit.choose()
        bandit.update(decision, get_reward(decision.arm))
        chosen.append(decision.arm)
    return chosen


@pytest.mark.parametrize("remaining_steps", [30, 200, 1000])
def test_auto_index_across_horizons_approximates_exact_index(remaining_steps):
    for count in 2, 10, 100:
        exact = normal_gittins_index(count, horizon=remaining_steps + 1) * math.sqrt(count)
        assert math.sqrt(
            auto._compute_squared_z_score(float(remaining_steps), float(count))
        ) == pytest.approx(exact, abs=INDEX_TOLERANCE)
    # The two halves of the list mirror each other, so the pooled prior is uniform.
    states = np.array([(1, 1), (1, 4), (3, 5), (10, 30), (100, 140), (4, 1), (5, 3), (30, 10), (140, 100)])
    task = Task(len(states), BINARY_REWARDS, remaining_steps + 1)
    kernels = rl.policies.Auto().build_kernels(task)
    state = create_policy_state(kernels, task, 1, 0.0)
    state.reward_count, state.reward_sum, state.update_count = states.sum(axis=1) - 2, states[:, 0] - 1, 1
    state.sum_squared_deviations = (states - 1).prod(axis=1) / np.maximum(state.reward_count, 1)
    get_entry_point(kernels.model.predict)(state.address)
    get_entry_point(kernels.compute_scores)(state.address)
    for (a, b), index in zip(states, state.scores, strict=True):
        assert index == pytest.approx(
            gittins_index(a, b, horizon=remaining_steps + 1), abs=INDEX_TOLERANCE * stats.beta.std(a, b)
        )


def test_skew_after_warm_start_equals_moment_ratio():
    rewards = np.random.default_rng(0).exponential(size=200)
    for forgetting in 1, 0.97:
        bandit = rl.Bandit(["a"], f"auto:forgetting={forgetting}", rewards="real")
        bandit.warm_start(arm=["a"] * 200, reward=rewards)
        weights = float(forgetting) ** np.arange(199, -1, -1)
        offsets = rewards - np.average(rewards, weights=weights)
        expected = (weights @ offsets**3) / (weights @ offsets**2)
        assert bandit.snapshot().statistics.per_arm["skew"] == pytest.approx([expected])


def test_auto_on_bayesian_benchmarks_meets_regret_bounds():
    known, anytime = simulate_regrets("bernoulli:arms=10", ["auto", "auto:anytime=true"], 1000, 10_000)
    assert known.mean() <= 16
    assert anytime.mean() <= 0.85 * 28.2
    assert simulate_regrets("gaussian:arms=10", "auto", 1000, 4000)[0].mean() <= 55


def test_auto_on_upworthy_data_meets_regret_bound():
    path = Path(os.environ.get("REGRETLESS_DATA", ""), "upworthy.csv")
    if not path.is_file():
        pytest.skip("REGRETLESS_DATA does not name a directory with upworthy.csv")
    assert simulate_regrets("counts", "auto", 20_000, 2000, data=path)[0].mean() <= 22.5


@pytest.mark.parametrize(
    ("problem", "horizon", "runs", "options"),
    [
        ("bernoulli:means=0.5,0.55", 100_000, 192, {}),
        ("bernoulli:arms=100", 1000, 32, {}),
        ("bernoulli:means=0.001,0.002", 50_000, 128, {}),
        ("bernoulli:means=0.99,0.995", 10_000, 384, {}),
        ("bernoulli:arms=10", 1000, 256, {"batch": 100}),
        ("bernoulli:arms=4", 100_000, 16, {"delay": 1000}),
        ("bernoulli:arms=4", 100_000, 16, {"delay": 10_000}),
        ("gaussian:arms=5:noise=10", 3000, 256, {}),
    ],
)
def test_auto_across_problems_is_within_10_percent_of_thompson(problem, horizon, runs, options):
    thompson, *auto_regrets = simulate_regrets(
        problem, ["thompson", "auto", "auto:anytime=true"], horizon, runs, **options
    )
    assert max(result.mean() for result in auto_regrets) <= 1.1 * thompson.mean()


@pytest.mark.parametrize(("scale", "offset"), [(1000, 500), (1e-9, 0), (1, -1e6), (1e90, 0)])
def test_auto_with_affine_rewards_scales_regret(scale, offset):
    (baseline,) = simulate_regrets("gaussian", "auto", 300, 64)
    (transformed,) = simulate_regrets(
        f"gaussian:noise={scale}:spread={scale}:offset={offset}", "auto", 300, 64
    )
    assert transformed / scale == pytest.approx(baseline, rel=1e-6)


@pytest.mark.parametrize("reward", [0.0, 0.1, -7e20])
def test_auto_with_constant_rewards_chooses_uniformly(reward):
    chosen = run_bandit(rl.Bandit(range(3), rewards="real", floor=0, seed=0), lambda arm: reward, 300)
    assert np.bincount(chosen) == pytest.approx([100] * 3, abs=5)


def test_auto_with_skewed_rewards_explores_all_zero_arm():
    bandit = rl.Bandit(["a", "b"], rewards="real", floor=0, horizon=100_000)
    bandit.warm_start(arm=["a"] * 2000 + ["b"] * 150, reward=([50.0] + [0.0] * 49) * 40 + [0.0] * 150)
    assert bandit.probabilities()["b"] == 1


def test_auto_with_low_variance_rewards_explores_less():
    rng = np.random.default_rng(0)
    choices = run_bandit(
        rl.Bandit([0.45, 0.5], floor=0, horizon=3000, seed=0), lambda arm: rng.normal(arm, 0.01), 3000
    )
    assert choices.count(0.45) < 100  # Bernoulli arms with these means need about 500.


def test_auto_past_horizon_keeps_exploring():
    short = rl.simulate("bernoulli:arms=10", ["auto", "auto:anytime=true"], horizon=20, runs=512, threads=1)
    extended, anytime = short.extend(5000)
    assert extended.regret.mean() < 1.15 * anytime.regret.mean()


@pytest.mark.parametrize("rewards", ["binary", "real"])
def test_auto_with_pending_rewards_explores_only_new_arm(rewards):
    bandit = rl.Bandit(["best", "beaten"], rewards=rewards, floor=0, seed=0)
    bandit.warm_start(
        arm=["best", "beaten"] * 50_000, reward=[1.0] * 1000 + [1.0, 0.0] * 500 + [0.0] * 98_000
    )
    bandit.add_arms(["new"])
    chosen = [bandit.choose().arm for _ in range(1000)]
    assert 100 < chosen.count("new") < 600
    assert chosen.count("beaten") < 20


def test_auto_in_batch_randomizes_over_plausible_arms():
    bandit = rl.Bandit(range(3), floor=0, seed=0)
    bandit.warm_start(arm=[0, 1, 2] * 20, reward=[1, 1, 0] * 10 + [1, 0, 0] + [0] * 27)
    first, second, worst = np.bincount([bandit.choose().arm for _ in range(1000)], minlength=3)
    assert first > second > 150
    assert worst < 10


def test_auto_in_simulated_batch_matches_live_bandit():
    pulls = []
    for seed in range(400):
        bandit, rng = rl.Bandit([0.4, 0.6], floor=0, horizon=40, seed=seed), np.random.default_rng(seed)
        for decision in [bandit.choose() for _ in range(20)]:
            bandit.update(decision, float(rng.random() < decision.arm))
        pulls.append([bandit.choose().arm for _ in range(20)].count(0.4))
    (simulated,) = simulate_regrets("bernoulli:means=0.4,0.6", "auto", 40, 20_000, batch=20)
    assert simulated.mean() / 0.2 - 10 == pytest.approx(np.mean(pulls), abs=4 * stats.sem(pulls))


def test_auto_with_forgetting_tracks_switching_arms():
    without_forgetting, with_forgetting = simulate_regrets(
        "switching", ["auto", "auto:forgetting=0.995"], 5000, 64
    )
    assert with_forgetting.mean() < 0.7 * without_forgetting.mean()
