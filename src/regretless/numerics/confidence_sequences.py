"""Betting confidence sequences and e-values, computed from four running power sums.

Betting a fraction λ of the wealth on each term Z gives the wealth Π(1 + λZ). Divided by exp(λ Σ E[Z | past]),
this is a non-negative supermartingale, and so is its mixture over a prior on λ. By Ville's inequality, the
mixture ever reaches 1/α with probability at most α. Inverting that test bounds Σ E[Z | past] at all times
simultaneously, even if the conditional means drift.

Only the power sums ΣZ, ΣZ², ΣZ³ and ΣZ⁴ are stored. They bound the log wealth of every λ from below, since
ln(1 + x) ≥ x - x²/2 + x³/3 - c x⁴ for x ≥ -b, where c is chosen to give equality at x = -b.
"""

import math

import numpy as np

from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_entry, jit_function, jit_inline

_MAX_BET_FRACTION = 0.9
_BET_FRACTIONS = _MAX_BET_FRACTION * 2 ** (-np.arange(56) / 2)  # The mixture's grid of λ × scale.


def _compute_prior() -> FloatArray:
    """Return the prior over `_BET_FRACTIONS`: a narrow and a wide log-normal, and a uniform component.

    Both log-normals have median 0.1, which is the optimal bet for a relative lift of 20%.
    """

    def discretize_lognormal(sigma: float) -> FloatArray:
        lower_edges = np.log(_BET_FRACTIONS / 0.1) - math.log(2) / 4
        # The first bin also takes the mass of all larger bets, which could make the wealth negative.
        return np.diff([0.5 * math.erfc(edge / sigma / math.sqrt(2)) for edge in lower_edges], prepend=0)

    return 0.55 * discretize_lognormal(0.5) + 0.38 * discretize_lognormal(1.7) + 0.07 / len(_BET_FRACTIONS)


_LOG_PRIOR = np.log(_compute_prior())


@jit_inline
def add_to_power_sums(power_sums: FloatArray, term: float, multiplicity: float = 1.0) -> None:
    """Add `multiplicity` × `term`^k to `power_sums[k - 1]`, for k from 1 to 4."""
    square = term * term
    power_sums[0] += multiplicity * term
    power_sums[1] += multiplicity * square
    power_sums[2] += multiplicity * square * term
    power_sums[3] += multiplicity * square * square


@jit_function(allocates=True)
def _compute_log_wealth(power_sums: FloatArray, bet_index: int, scale: float, max_term: float) -> float:
    """Return a lower bound on the log wealth of λ = `_BET_FRACTIONS[bet_index] / scale`, plus its log prior.

    `b` and `c` are as in the module docstring. The result is -∞, which drops λ from the mixture, if one term of
    magnitude `max_term` could lose more than `_MAX_BET_FRACTION` of the wealth.
    """
    bet = _BET_FRACTIONS[bet_index] / scale
    b = abs(bet) * max_term
    if not b <= _MAX_BET_FRACTION * (1 + 1e-9):
        return -math.inf
    # For small b the exact expression cancels catastrophically, so an upper bound on c is used.
    c = 0.25 + b / 4 if b < 0.1 else (-math.log1p(-b) - b * (1 + b * (0.5 + b / 3))) / b**4
    log_wealth = bet * (
        power_sums[0] - bet * (power_sums[1] / 2 - bet * (power_sums[2] / 3 - bet * c * power_sums[3]))
    )
    return log_wealth + _LOG_PRIOR[bet_index] if math.isfinite(log_wealth) else -math.inf


@jit_function(allocates=True)
def compute_e_value(power_sums: FloatArray, scale: float) -> float:
    """Return the mixture's wealth from betting that the terms' mean has the sign of `scale`.

    `power_sums` has shape [4], and no term may exceed |`scale`| in magnitude.
    """
    wealth = 0.0
    for bet_index in range(len(_BET_FRACTIONS)):
        wealth += math.exp(min(_compute_log_wealth(power_sums, bet_index, scale, abs(scale)), 500.0))
    return wealth


@jit_function(allocates=True)
def _solve_confidence_bound(
    power_sums: FloatArray, scale: float, max_term: float, alpha: float, log_wealths: FloatArray
) -> float:
    """Return the m that solves Σ_λ prior(λ) wealth(λ) exp(-λ m) = 1/α. `log_wealths` [bet] is scratch space.

    m is a lower confidence bound on the sum of conditional means if `scale` is positive, and else an upper one.
    """
    bound = -math.inf  # In units of `scale`.
    for index in range(len(_BET_FRACTIONS)):
        log_wealths[index] = _compute_log_wealth(power_sums, index, scale, max_term) + math.log(alpha)
        bound = max(bound, log_wealths[index] / _BET_FRACTIONS[index])
    # The best single bet gives a valid bound. The log mixture is convex in it, so Newton's method tightens the
    # bound without overshooting.
    for _ in range(4 if bound > -math.inf else 0):
        mixture = slope = 0.0
        for index in range(len(_BET_FRACTIONS)):
            component = math.exp(log_wealths[index] - _BET_FRACTIONS[index] * bound)
            mixture += component
            slope += component * _BET_FRACTIONS[index]
        bound += math.log(mixture) * mixture / slope
    return bound * scale


@jit_entry(allocates=True)
def _fill_confidence_bounds(
    power_sums: FloatArray, scales: FloatArray, max_terms: FloatArray, alpha: float, bounds: FloatArray
) -> None:
    """Write `bounds` [(low, high), row] for `power_sums` [row, 4], spending `alpha` / 2 on each side."""
    log_wealths = np.empty(len(_BET_FRACTIONS))
    for row in range(len(power_sums)):
        for side in range(2):
            bounds[side, row] = _solve_confidence_bound(
                power_sums[row], scales[row] * (1 - 2 * side), max_terms[row], alpha / 2, log_wealths
            )


def compute_confidence_sequence(
    power_sums: FloatArray, scale: FloatArray | float, max_term: FloatArray | float, alpha: float
) -> FloatArray:
    """Return the current confidence interval for each sum of conditional means, as [(low, high), ...].

    Args:
        power_sums: [..., 4], as accumulated by `add_to_power_sums`.
        scale: The typical magnitude of a large term, which sets the grid of bets. Broadcast to [...].
        max_term: An upper bound on the magnitude of any term. Broadcast to [...].
        alpha: The probability that an interval excludes its true sum at any time.
    """
    shape = power_sums.shape[:-1]
    bounds = np.empty((2, math.prod(shape)))
    scales, max_terms = (
        np.broadcast_to(value, shape).astype(np.float64).ravel() for value in (scale, max_term)
    )
    _fill_confidence_bounds(np.ascontiguousarray(power_sums).reshape(-1, 4), scales, max_terms, alpha, bounds)
    return bounds.reshape(2, *shape)
