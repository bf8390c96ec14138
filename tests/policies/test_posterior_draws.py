"""The vectorised posterior samplers, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import special, stats

import regretless as rl
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS
from regretless.engine.initialization import create_policy_state, refresh_policy_state, seed_policy_state
from regretless.jit.native_struct import get_entry_point
from regretless.policies.base import Task

SAMPLE_COUNT = 200_000
SIGNIFICANCE_LEVEL = 1e-4


def sample_scores(policy, rewards, **statistics):
    task = Task(SAMPLE_COUNT // 100, rewards)
    kernels = policy.build_kernels(task)
    state = create_policy_state(kernels, task, 100, 0.0, needs_probabilities=False)
    seed_policy_state(state, 7, 0)
    for name, value in statistics.items():
        getattr(state, name)[:] = value
    refresh_policy_state(state)
    for kernel in filter(None, (kernels.model.predict, kernels.compute_scores)):
        get_entry_point(kernel)(state.address)
    return state.scores.copy()


def compute_log_odds_cdf(y, a, b):
    """Far out, where the mean itself would round to 0 or 1, a tail is the first term of its series."""
    lower, upper = (
        np.exp(-shape * np.abs(y) - np.log(shape) - special.betaln(a, b).clip(-600)) for shape in (a, b)
    )
    inner = np.where(
        y < 0, special.betainc(a, b, special.expit(y)), special.betaincc(b, a, special.expit(-y))
    )
    return np.where(y < -200, lower, np.where(y > 200, 1 - upper, inner))


SHAPES = [0.001, 0.3, 1, 1.7, 30, 1e4, 1e9]


@pytest.mark.parametrize(("a", "b"), [(a, b) for a in SHAPES for b in SHAPES if a <= b or b == 1])
def test_beta_sampler_across_shapes_passes_ks_test(a, b):
    scores = sample_scores(rl.policies.Thompson(alpha=a, beta=b), BINARY_REWARDS)[
        : SAMPLE_COUNT if max(a, b) < 100 else 20_000
    ]
    log_odds = np.log(scores) if min(a, b) >= 1 else scores
    assert stats.kstest(compute_log_odds_cdf(log_odds, a, b), "uniform").pvalue > SIGNIFICANCE_LEVEL


def test_beta_sampler_with_uniform_prior_has_expected_tails():
    odds = sample_scores(rl.policies.Thompson(), BINARY_REWARDS)
    for tail in np.sum(odds < 1 / 999), np.sum(odds > 999):
        assert stats.binomtest(tail, SAMPLE_COUNT, 0.001).pvalue > SIGNIFICANCE_LEVEL


def test_normal_sampler_with_known_noise_passes_ks_test():
    scores = sample_scores(rl.policies.Thompson(noise=2), REAL_REWARDS, reward_count=16, reward_sum=48)
    assert stats.kstest(scores, stats.norm(3, 0.5).cdf).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("count", [1, 3.5, 100, 1e9])
def test_student_sampler_across_counts_passes_ks_test(count):
    scores = sample_scores(
        rl.policies.Thompson(prior_noise=2),
        REAL_REWARDS,
        reward_count=count,
        reward_sum=3 * count,
        sum_squared_deviations=count - 1,
    )
    scale = np.sqrt((4 * 2**2 + count - 1) / (count + 3) / count)
    assert stats.kstest(scores, stats.t(count + 3, 3, scale).cdf).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(
    ("problem", "spec", "published"),
    [
        ("bernoulli", "ucb1", 130.3),
        ("bernoulli", "kl-ucb", 33.5),
        ("bernoulli", "thompson", 28.2),
        ("gaussian", "thompson:noise=1:prior_deviation=1", 68.4),
    ],
)
def test_regret_on_bayesian_problems_matches_published(problem, spec, published):
    regret = rl.simulate(problem, spec)[0].regret
    assert regret.mean() == pytest.approx(published, abs=4 * np.sqrt(2) * stats.sem(regret))
