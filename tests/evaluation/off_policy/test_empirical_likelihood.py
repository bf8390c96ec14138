import numpy as np
import pytest
from scipy import optimize, stats

from regretless.evaluation.off_policy.empirical_likelihood import BinnedSample


def bin_sample(u, y):
    return BinnedSample.from_terms(len(u), lambda rows: (u[rows], y[rows]))


def solve_primal_interval(counts, u, y, critical_value):
    """Solve the primal problem over distributions on the support. Points with count 0 were not observed."""
    is_observed = counts > 0

    def compute_log_likelihood(roots):
        return counts[is_observed] @ np.log(roots[is_observed] ** 2)

    def solve(objective, start, *extra_constraints):
        """Search over the square roots of the probabilities, which need no bounds."""
        constraints = [
            {"type": "eq", "fun": lambda roots: [roots @ roots - 1, roots**2 @ u]},
            *extra_constraints,
        ]
        return optimize.minimize(objective, start, method="SLSQP", constraints=constraints, tol=1e-12).x

    start = np.sqrt((counts + 0.5) / (counts + 0.5).sum())
    max_log_likelihood = compute_log_likelihood(
        solve(lambda roots: -compute_log_likelihood(roots) / counts.sum(), start)
    )
    likelihood_constraint = {
        "type": "ineq",
        "fun": lambda roots: compute_log_likelihood(roots) - max_log_likelihood + critical_value / 2,
    }
    return [
        solve(lambda roots, sign=sign: sign * (roots**2 @ y), start, likelihood_constraint) ** 2 @ y
        for sign in (1, -1)
    ]


@pytest.mark.parametrize("counts", [(60, 20, 12, 8), (70, 26, 3, 1), (30, 10, 40, 20), (80, 0, 20, 0)])
def test_compute_interval_small_support_matches_primal_solution(counts):
    weights, rewards = np.array([0.25, 0.25, 4, 4, 0, 20, 20]), np.array([0, 1, 0, 1, 0, 0, 1])
    u, y, counts = weights - 1, weights * (rewards - 0.3), np.array([*counts, 0, 0, 0])
    sample = bin_sample(np.repeat(u, counts), np.repeat(y, counts))
    extremes = y[4:].min(), y[4:].max()
    expected = [
        solve_primal_interval(counts, u, y, sample._compute_critical_value(0.05, extremes[side]))[side]
        for side in (0, 1)
    ]
    assert sample.compute_interval(np.column_stack([u, y])[4:], 0.05) == pytest.approx(expected, abs=2e-4)


def test_compute_interval_large_normal_sample_matches_normal_interval():
    y = np.random.default_rng(0).normal(size=200_000) * 1e-7
    low, high = bin_sample(np.zeros_like(y), y).compute_interval(np.array([[0, y.min()], [0, y.max()]]), 0.05)
    assert (high - low) / 2 == pytest.approx(stats.norm.ppf(0.975) * stats.sem(y), rel=0.005)
    assert (low + high) / 2 == pytest.approx(y.mean(), abs=0.01 * stats.sem(y))


def test_log_likelihood_ratio_two_point_sample_matches_binomial():
    u = np.repeat([4.0, -1.0], [150, 850])
    expected = 150 * np.log(0.15 / 0.2) + 850 * np.log(0.85 / 0.8)
    assert bin_sample(u, u).compute_log_likelihood_ratio(-1, 4) == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_compute_interval_no_reward_in_weighted_rows_approximates_exact_bound(sign):
    weighted_row_count, weight = 30, 100.0
    weights = np.repeat([weight, 0], [weighted_row_count, 99 * weighted_row_count])
    corners = np.array([[-1, 0], [weight - 1, -0.1 * weight * sign], [weight - 1, 0.9 * weight * sign]])
    bounds = bin_sample(weights - 1, -0.1 * weights * sign).compute_interval(corners, 0.05)
    highest_rate = 0.1 + max(sign * bound for bound in bounds)
    assert 0.04 < stats.binom.pmf(0, weighted_row_count, highest_rate) < 0.07  # P(no reward) at that rate.
