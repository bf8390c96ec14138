"""The approximate value of information of a Bernoulli bandit that is too large to solve exactly.

Each arm is solved alone against a known alternative that pays a fixed rate a pull. As in Whittle's integral,
the fraction of pulls that the arm gives up, as a function of that rate, is a distribution function, and the
product over the other arms is that of the best alternative. An arm's value of information is its one-armed
value of information, averaged over that distribution.
"""

from collections.abc import Sequence

import numpy as np

from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_entry

_RATES = np.linspace(0, 1, 129)


@jit_entry(fastmath="contract")
def _solve_one_armed(
    alpha: float, beta: float, first_pull: int, rates: FloatArray, buffers: FloatArray
) -> None:
    """Run backward induction on a Beta(alpha, beta) arm, from the horizon to `first_pull` pulls made.

    `buffers` is [pulls made modulo 2, successes from 0 to the horizon, rate], and must be zero on entry.
    """
    for pull_count in range(buffers.shape[1] - 2, first_pull - 1, -1):
        current_gains, next_gains = buffers[pull_count % 2], buffers[1 - pull_count % 2]
        for successes in range(pull_count + 1):
            mean = (alpha + successes) / (alpha + beta + pull_count)
            gains = current_gains[successes]
            after_failure = next_gains[successes]
            after_success = next_gains[successes + 1]
            for index in range(len(rates)):
                next_gain = mean * after_success[index] + (1 - mean) * after_failure[index]
                gain = mean - rates[index] + next_gain
                gains[index] = gain if gain > 0 else 0.0


def _compute_gains(alpha: float, beta: float, pulls_made: int, remaining_pulls: int) -> FloatArray:
    """Return [successes in `pulls_made`, rate]: the optimal reward of `remaining_pulls`, minus that of retiring."""
    buffers = np.zeros((2, pulls_made + remaining_pulls + 1, len(_RATES)))
    _solve_one_armed(float(alpha), float(beta), pulls_made, _RATES, buffers)
    return buffers[pulls_made % 2, : pulls_made + 1]


def approximate_information_values(posteriors: Sequence[tuple[float, float]], horizon: int) -> FloatArray:
    """Approximate `BayesAdaptiveBandit(posteriors, horizon=horizon).information_values`.

    The time is proportional to arms × horizon².
    """
    remaining_pulls = horizon - 1
    if not remaining_pulls:
        return np.zeros(len(posteriors))
    # [arm, rate]: the one-armed value of information. [arm, interval of rates]: the fraction of pulls given up.
    one_armed_values, retired_fractions = [], []
    for alpha, beta in posteriors:
        mean, [gains] = alpha / (alpha + beta), _compute_gains(alpha, beta, 0, remaining_pulls)
        after_failure, after_success = _compute_gains(alpha, beta, 1, remaining_pulls)
        one_armed_values.append(mean * after_success + (1 - mean) * after_failure - gains)
        retired_fractions.append(1 + np.diff(gains) / np.diff(_RATES) / remaining_pulls)
    values = [
        arm_values @ np.diff(np.delete(retired_fractions, arm, axis=0).prod(axis=0), prepend=0, append=1)
        for arm, arm_values in enumerate(one_armed_values)
    ]
    return np.maximum(values, 0.0)
