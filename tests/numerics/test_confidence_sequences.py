import numpy as np
import pytest
from scipy import optimize, special

from regretless.numerics import confidence_sequences


def compute_power_sums(terms):
    return np.stack([np.cumsum(terms**power, axis=-1) for power in (1, 2, 3, 4)], axis=-1)


def test_prior_sums_to_one():
    assert np.exp(confidence_sequences._LOG_PRIOR).sum() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("rows", "rate", "max_width_ratio"), [(30, 0.5, 1.3), (500, 0.1, 1.1), (20_000, 0.02, 1.002)]
)
def test_confidence_sequence_from_power_sums_is_slightly_wider_than_exact(rows, rate, max_width_ratio):
    terms = (np.random.default_rng(1).random(rows) < rate) - rate

    def solve_exact_bound(sign):
        log_wealth = (
            np.log1p(sign * np.outer(confidence_sequences._BET_FRACTIONS, terms)).sum(axis=1)
            + confidence_sequences._LOG_PRIOR
        )
        return sign * optimize.brentq(
            lambda m: special.logsumexp(log_wealth - confidence_sequences._BET_FRACTIONS * m) - np.log(40),
            -1e5,
            1e5,
        )

    low, high = confidence_sequences.compute_confidence_sequence(
        compute_power_sums(terms)[-1], 1.0, 1.0, 0.05
    )
    assert low <= solve_exact_bound(1) < solve_exact_bound(-1) <= high
    assert high - low < max_width_ratio * (solve_exact_bound(-1) - solve_exact_bound(1))


def test_confidence_sequence_drifting_mean_covers_at_all_times():
    means = 0.3 + 0.25 * np.sin(np.arange(2000) / 200)
    terms = (np.random.default_rng(2).random((400, 2000)) < means) - 0.3
    low, high = confidence_sequences.compute_confidence_sequence(
        compute_power_sums(terms)[:, 9::10], 1.0, 1.0, 0.2
    )
    true_sums = np.cumsum(means - 0.3)[9::10]
    assert 0 < ((low > true_sums) | (high < true_sums)).any(axis=1).mean() < 0.2


def test_confidence_sequence_unbounded_terms_is_infinite():
    assert confidence_sequences.compute_confidence_sequence(np.ones(4), 1.0, np.inf, 0.05).tolist() == [
        -np.inf,
        np.inf,
    ]
