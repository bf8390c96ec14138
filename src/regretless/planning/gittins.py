"""Gittins and finite-horizon indices of Beta and Normal arms, solved directly for one state."""

from regretless.core.validation import validate_number
from regretless.planning.discounting import validate_horizon_and_discount
from regretless.planning.gittins_calibration import compute_beta_index, compute_normal_bonus

_COUNT_RANGE = (1e-6, 1e12)  # Outside it, an index equals its limit in double precision.


def gittins_index(
    alpha: float, beta: float, *, discount: float | None = None, horizon: int | None = None
) -> float:
    """Return the index of a Bernoulli arm whose mean has the posterior Beta(alpha, beta).

    The index is the constant reward per pull at which retiring now is as valuable as pulling the arm with the
    option to retire later. With `discount` it is the Gittins index, and with `horizon` the finite-horizon
    index. The error is below 1e-6 up to a discount of 0.9999 or a horizon of 100,000, and below 1e-4 beyond.

    >>> round(gittins_index(1, 1, discount=0.9), 4)
    0.7029

    Args:
        alpha: The posterior's count of successes, including the prior's, from 1e-6 to 1e12.
        beta: The posterior's count of failures, in the same range.
        discount: The discount factor per pull, or None for no discounting.
        horizon: The number of remaining pulls, or None for an infinite horizon.

    Returns:
        The index, between the posterior mean and 1.

    Raises:
        InputError: If an argument is out of range, or `discount` and `horizon` are both None.
    """
    a, b = validate_number("alpha", alpha, *_COUNT_RANGE), validate_number("beta", beta, *_COUNT_RANGE)
    steps, discount_factor = validate_horizon_and_discount(discount, horizon)
    index = a / (a + b)
    if discount_factor > 0:
        for coarseness in (1 / 32, 1 / 4096):  # The coarse solution saves most of the fine one's iterations.
            index = compute_beta_index(a, b, steps, discount_factor, coarseness, 1e-7, index)
    return index


def normal_gittins_index(
    observations: float,
    *,
    mean: float = 0.0,
    noise: float = 1.0,
    discount: float | None = None,
    horizon: int | None = None,
) -> float:
    """Return the index of an arm with Normal rewards, whose mean has the posterior N(mean, noise² / observations).

    The index is defined as for `gittins_index`. In posterior standard deviations, the error is below 1e-5 up
    to a discount of 0.99, and below 5e-4 beyond.

    >>> round(normal_gittins_index(1, discount=0.95), 3)
    0.996

    Args:
        observations: The number of rewards, including the prior's pseudo-count, from 1e-6 to 1e12.
        mean: The posterior mean.
        noise: The known standard deviation of one reward.
        discount: The discount factor per pull, or None for no discounting.
        horizon: The number of remaining pulls, or None for an infinite horizon.

    Returns:
        The index, in the units of the rewards.

    Raises:
        InputError: If an argument is out of range, or `discount` and `horizon` are both None.
    """
    count = validate_number("observations", observations, *_COUNT_RANGE)
    posterior_mean = validate_number("mean", mean, -1e100, 1e100)
    noise_std = validate_number("noise", noise, 0, 1e100)
    steps, discount_factor = validate_horizon_and_discount(discount, horizon)
    if discount_factor == 0 or steps == 1:
        return posterior_mean
    return posterior_mean + noise_std * compute_normal_bonus(count, steps, discount_factor, 1 / 256, 1e-9)
