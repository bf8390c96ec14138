"""The approximate value of information, against backward induction."""

import numpy as np
import pytest

from regretless.planning import BayesAdaptiveBandit
from regretless.planning.whittle_integral import approximate_information_values


def sample_posteriors(rng, arm_count):
    """Return the posteriors after up to 30 pulls of random arms with uniform means."""
    pull_counts = rng.multinomial(rng.integers(31), rng.dirichlet(np.ones(arm_count)))
    successes = rng.binomial(pull_counts, rng.random(arm_count))
    return np.c_[1 + successes, 1 + pull_counts - successes]


@pytest.mark.parametrize(("arm_count", "horizon"), [(2, 107), (3, 36), (4, 22), (6, 13), (10, 8)])
def test_approximate_information_at_largest_exact_size_matches_exact(arm_count, horizon):
    rng, largest_errors = np.random.default_rng(0), []
    for posteriors in [np.ones((arm_count, 2)), *(sample_posteriors(rng, arm_count) for _ in range(10))]:
        exact = BayesAdaptiveBandit(posteriors, horizon=horizon, threads=1)
        values = approximate_information_values(posteriors, horizon)
        largest_errors.append(np.abs(values - exact.information_values).max())
        best_arm = np.argmax(posteriors[:, 0] / posteriors.sum(axis=1) + values)
        assert exact.value - exact.action_values[best_arm] < 0.01
    assert max(largest_errors) < 0.05 and np.mean(largest_errors) < 0.02


def test_approximate_information_against_known_arm_is_exact():
    posteriors = [(2, 3), (5e11, 5e11)]
    expected = BayesAdaptiveBandit(posteriors, horizon=60).information_values
    assert expected[0] > 0.05
    assert approximate_information_values(posteriors, 60) == pytest.approx(expected, abs=1e-6)


def test_approximate_information_on_last_pull_is_zero():
    assert approximate_information_values([(1, 1), (2, 1)], 1).tolist() == [0, 0]
