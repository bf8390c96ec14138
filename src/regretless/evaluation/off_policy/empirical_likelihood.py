"""Empirical likelihood confidence intervals for E[y], under the constraint E[u] = 0.

For a target policy's value, u is the importance weight minus 1. The interval is the range of E[y] over all
distributions that satisfy the constraint and whose likelihood ratio to the best such distribution is within a
critical value. Their support includes extreme points that were possible but not observed, which preserves
coverage in a log whose largest weights have not yet occurred.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.numerics.elementary_functions import log

_BINS_PER_SIGN = 96  # 4 bins per octave, so that binning loses less than 1% of the variance.
_BINS_PER_AXIS = 2 * _BINS_PER_SIGN
_BLOCK_ROW_COUNT = 2**14  # Small enough for a block's terms to stay in the CPU cache.


class BinnedSample(NamedTuple):
    """The non-empty bins of a two-dimensional histogram of (u, y). All fields have shape [bin].

    Attributes:
        counts: The number of rows.
        u: The mean of u.
        y: The mean of y.
        uy: The mean of u × y, from which terms such as (1 + u) y follow without another pass over the rows.
    """

    counts: FloatArray
    u: FloatArray
    y: FloatArray
    uy: FloatArray

    @classmethod
    def from_terms(
        cls, row_count: int, compute_terms: Callable[[slice], tuple[FloatArray, FloatArray]]
    ) -> BinnedSample:
        """Bin the (u, y) that `compute_terms` returns for slices of rows. Centre y: bins are finest near 0."""
        magnitudes = [
            abs(values).mean() for values in compute_terms(slice(None, None, 1 + row_count // 4000))
        ]
        if not magnitudes[1]:
            magnitudes = [abs(values).mean() for values in compute_terms(slice(None))]
        bins = np.zeros((_BINS_PER_AXIS * _BINS_PER_AXIS, 4))
        for start in range(0, row_count, _BLOCK_ROW_COUNT):
            u, y = compute_terms(slice(start, start + _BLOCK_ROW_COUNT))
            _accumulate_bins(u, y, magnitudes[0] / 2, magnitudes[1] / 2, bins)
        counts, *sums = bins[np.flatnonzero(bins[:, 0] > 0)].T.copy()
        return cls(counts, *(total / counts for total in sums))

    def compute_log_likelihood_ratio(self, min_u: float, max_u: float) -> float:
        """Return the empirical log likelihood ratio against E[u] = 0, for u supported on [`min_u`, `max_u`]."""
        return _maximize_log_likelihood_ratio(self.counts, self.u, min(min_u, -1e-9), max(max_u, 1e-9))

    def compute_interval(self, extreme_points: FloatArray, alpha: float) -> tuple[float, float]:
        """Return the confidence interval for E[y]. `extreme_points` [point, (u, y)] are the support's corners."""
        row_count = self.counts.sum()
        extreme_u, extreme_y = extreme_points[:, 0], extreme_points[:, 1]
        scale = max(abs(self.y).max(), 1e-9 * abs(extreme_y).max()) or 1.0
        u, y = np.append(self.u, extreme_u), np.append(self.y, extreme_y) / scale
        frequencies, log_ratio = self.counts / row_count, self.compute_log_likelihood_ratio(u.min(), u.max())

        def compute_bound(sign: int, extreme: float) -> float:
            kl_radius = (log_ratio + self._compute_critical_value(alpha, extreme) / 2) / row_count
            return sign * scale * _maximize_dual(frequencies, u, sign * y, kl_radius)

        return compute_bound(1, extreme_y.min()), compute_bound(-1, extreme_y.max())

    def _compute_critical_value(self, alpha: float, extreme_y: float) -> float:
        """Return the squared Student's t quantile, with Satterthwaite's degrees of freedom.

        The degrees of freedom are low if a few rows account for the variance. One pseudo-row at `extreme_y` is
        included. If that row dominates, the minimum of 7 makes the bound about as wide as the exact bound for
        a Poisson count of 0.
        """
        counts, deviations = np.append(self.counts, 1), np.append(self.y, extreme_y)
        deviations -= np.average(self.y, weights=self.counts)
        squares = (deviations / (abs(deviations).max() or 1)) ** 2
        effective_row_count = (counts @ squares) ** 2 / (counts @ squares**2 or 1)
        return float(stdtrit(max(2 * effective_row_count, 7), 1 - alpha / 2)) ** 2


@jit_inline
def _get_quarter_octave(value: float) -> np.int64:
    """Return about 4 log2(`value`) plus a constant: its exponent bits followed by its top two mantissa bits."""
    return np.int64(np.float64(value).view(np.uint64) >> np.uint64(50))


@jit_inline
def _get_bin_index(value: float, linear_range: float) -> np.uint64:
    """Return the bin on an axis that is linear up to about `linear_range`, and logarithmic beyond it.

    The lowest bit of the index is the sign of `value`.
    """
    magnitude_index = int(_get_quarter_octave(abs(value) + linear_range) - _get_quarter_octave(linear_range))
    return np.uint64(2 * min(magnitude_index, _BINS_PER_SIGN - 1) + (value < 0))


@jit_entry(allocates=True)
def _accumulate_bins(
    u: FloatArray, y: FloatArray, u_linear_range: float, y_linear_range: float, bins: FloatArray
) -> None:
    """Add each row of `u` and `y` to `bins` [u bin × y bin, (count, Σu, Σy, Σuy)]."""
    for row in range(len(u)):
        u_bin, y_bin = _get_bin_index(u[row], u_linear_range), _get_bin_index(y[row], y_linear_range)
        index = u_bin * np.uint64(_BINS_PER_AXIS) + y_bin
        bins[index, 0] += 1
        bins[index, 1] += u[row]
        bins[index, 2] += y[row]
        bins[index, 3] += u[row] * y[row]


@jit_entry(allocates=True)
def _maximize_log_likelihood_ratio(counts: FloatArray, u: FloatArray, min_u: float, max_u: float) -> float:
    """Return the maximum of Σ counts × ln(1 + λu), by bisection on its derivative in the multiplier λ.

    λ is limited to [-1 / `max_u`, -1 / `min_u`], where 1 + λu is non-negative on the entire support.
    """
    lower, upper = -1 / max_u, -1 / min_u
    for _ in range(90):
        midpoint, derivative = (lower + upper) / 2, 0.0
        for index in range(len(u)):
            derivative += counts[index] * u[index] / max(1 + midpoint * u[index], 1e-300)
        lower, upper = (midpoint, upper) if derivative > 0 else (lower, midpoint)
    log_ratio = 0.0
    for index in range(len(u)):
        log_ratio += counts[index] * math.log1p(max(lower * u[index], -1 + 1e-16))
    return max(log_ratio, 0.0)


@jit_function(allocates=True, fastmath="reassociate")
def _compute_dual_means(frequencies: FloatArray, excesses: FloatArray, shift: float) -> tuple[float, float]:
    """Return the sample means of ln(1 + excess / `shift`) and of `shift` / (`shift` + excess)."""
    mean_log = mean_inverse = 0.0
    for index in range(len(frequencies)):
        ratio = 1 + excesses[index] * (1 / shift)
        mean_log += frequencies[index] * log(ratio)
        mean_inverse += frequencies[index] / ratio
    return mean_log, mean_inverse


@jit_function(allocates=True)
def _evaluate_dual(
    frequencies: FloatArray,
    u: FloatArray,
    y: FloatArray,
    kl_radius: float,
    multiplier: float,
    excesses: FloatArray,
) -> float:
    """Return the Lagrangian dual: a lower bound on E[z], z = y + `multiplier` × u, with u unconstrained.

    Let excess = z - min z over the support. For any shift > 0, E[excess + shift] is at least e^-`kl_radius`
    times the sample's geometric mean of excess + shift. The best shift is found by bisection on its logarithm.
    Every multiplier and shift gives a valid bound, so an inexact search can only widen the interval.

    `excesses` [bin] is scratch space. The other arguments are as for `_maximize_dual`.
    """
    min_z = math.inf
    for index in range(len(u)):
        min_z = min(min_z, y[index] + multiplier * u[index])
    for index in range(len(frequencies)):
        excesses[index] = max(y[index] + multiplier * u[index] - min_z, 0.0)
    lower, upper, best_excess = -40.0, 15.0 + math.log1p(abs(min_z)), 0.0
    for _ in range(18):
        shift = math.exp((lower + upper) / 2)
        mean_log, mean_inverse = _compute_dual_means(frequencies, excesses, shift)
        best_excess = max(best_excess, shift * math.expm1(mean_log - kl_radius))
        is_increasing = mean_log - kl_radius + math.log(mean_inverse) > 0
        lower, upper = (math.log(shift), upper) if is_increasing else (lower, math.log(shift))
    return min_z + best_excess


@jit_entry(allocates=True)
def _maximize_dual(frequencies: FloatArray, u: FloatArray, y: FloatArray, kl_radius: float) -> float:
    """Return the minimum of E_Q[y] over distributions Q with E_Q[u] = 0 and KL(sample ‖ Q) ≤ `kl_radius`.

    The dual is concave in its multiplier, and is maximized by golden-section search on the multiplier's asinh.

    Args:
        frequencies: [bin], the empirical distribution.
        u: [bin + extreme point], the observed bins followed by the unobserved extreme points.
        y: Same shape as `u`.
        kl_radius: The largest log likelihood ratio allowed, per row.
    """
    excesses, max_abs_u = np.empty(len(frequencies)), 1e-9
    for index in range(len(frequencies)):
        max_abs_u = max(max_abs_u, abs(u[index]))
    multiplier_scale = 1e-3 / max_abs_u
    inverse_golden_ratio, lower, upper = (math.sqrt(5) - 1) / 2, -22.0, 22.0
    best_point = lower + inverse_golden_ratio * (upper - lower)
    best_value = _evaluate_dual(
        frequencies, u, y, kl_radius, multiplier_scale * math.sinh(best_point), excesses
    )
    for _ in range(34):
        point = lower + upper - best_point
        value = _evaluate_dual(frequencies, u, y, kl_radius, multiplier_scale * math.sinh(point), excesses)
        if value > best_value:
            best_point, point, best_value = point, best_point, value
        lower, upper = (lower, point) if point > best_point else (point, upper)
    return best_value
