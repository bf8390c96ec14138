"""Point estimators of a target policy's mean reward, without validation or confidence intervals.

`weights` are importance weights: the target's probability of the logged arm, divided by its propensity.
"""

import numpy as np
from numpy.typing import ArrayLike


def estimate_ips(weights: ArrayLike, rewards: ArrayLike) -> float:
    """Inverse propensity scoring: the mean of weight × reward. Unbiased, but it can leave the rewards' range.

    >>> estimate_ips([2, 0, 4, 0], [1, 0, 1, 0])
    1.5
    """
    return float(np.dot(weights, rewards) / np.size(weights))


def estimate_snips(weights: ArrayLike, rewards: ArrayLike) -> float:
    """Self-normalised IPS: the weighted mean of the rewards. Slightly biased, usually with lower variance.

    >>> estimate_snips([2, 0, 4, 0], [1, 0, 1, 0])
    1.0
    """
    return float(np.dot(weights, rewards) / np.asarray(weights).sum())


def estimate_direct(expected: ArrayLike) -> float:
    """The direct method: the mean of a reward model's `expected` rewards. Biased if the model is."""
    return float(np.mean(np.asarray(expected)))


def estimate_doubly_robust(
    weights: ArrayLike, rewards: ArrayLike, predicted: ArrayLike, expected: ArrayLike
) -> float:
    """The direct method, plus IPS on the residuals of the rewards `predicted` for the logged arms."""
    return estimate_direct(expected) + estimate_ips(weights, rewards) - estimate_ips(weights, predicted)


def compute_effective_sample_size(weights: ArrayLike) -> float:
    """Return (Σw)² / Σw²: roughly the number of on-policy decisions that would give the same variance."""
    sum_of_squares = float(np.dot(weights, weights))
    return float(np.asarray(weights).sum()) ** 2 / sum_of_squares if sum_of_squares else 0.0
