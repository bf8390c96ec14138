"""Information-directed sampling (Russo and Van Roy), by quadrature.

The policy is the distribution over arms that minimises the information ratio, (expected regret)² / expected
gain. Some mixture of two arms attains the minimum. With pⱼ = P(j is best), arm i has the gain

    gᵢ = Σⱼ pⱼ × information(E[θᵢ | j is best] - E[θᵢ]).

The shifts of the mean follow from the *overlaps* S[i, j] = ∫ fᵢ fⱼ Π_{k≠i,j} Fₖ, for the densities f and the
CDFs F. Integration by parts gives pⱼ (E[θᵢ | j is best] - E[θᵢ]) = -cᵢ S[i, j] for j ≠ i. The *shift scale* c
is a Normal posterior's variance, or 1 / (α + β) for a Beta posterior in log odds. The terms sum to 0 over j,
so the *diagonal* term, j = i, is cᵢ Σⱼ S[i, j].

That sum, and an upper bound on gᵢ, need no loop over pairs of arms. Individual overlaps are therefore
computed only for the few arms whose bound could improve the mixture.

A *record* describes one distinct posterior, and a *panel* is one interval of the quadrature. Both are laid out
by `probability_of_best` at the start of `scratch`, and the rows listed below follow them.
"""

import math
from collections.abc import Callable
from typing import ClassVar

from regretless.core.config import Principle
from regretless.core.types import FloatArray
from regretless.engine.model_kernels import ModelKernels, build_refresh_kernel
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.jit.simd import create_zero_vector, load_vector, sum_vector
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.models.k_armed.log_densities import (
    BEST_PROBABILITY,
    BETA_DENSITY,
    FLAT_INDEX,
    NODE_COUNT,
    NORMAL_DENSITY,
    TIE_COUNT,
    DensityFamily,
    get_record,
)
from regretless.models.k_armed.probability_of_best import (
    PANEL_ACTIVE_COUNT,
    PANEL_CDF_PRODUCTS,
    PANEL_RATIOS,
    PANEL_WIDTH,
    QUADRATURE_TABLE,
    build_integrator,
    get_first_panel,
    get_quadrature_scratch_length,
    get_record_indices,
    get_record_order,
)
from regretless.numerics import elementary_functions
from regretless.policies.base import Task
from regretless.policies.lookahead_base import LookaheadPolicy

# Slots of `hyperparameters`: the quadrature's panel width factor, the offset of the rows in `scratch`, the
# capacity for stored panels, and the Normal prior's pseudo-count.
_WIDTH_FACTOR, _ROWS_OFFSET, _PANEL_CAPACITY, _PRIOR_COUNT = range(4)
# Rows of `scratch`, each of length `arm_count` and indexed by position in `get_record_order`.
(
    _BEST_PROBABILITIES,  # pᵢ
    _TIE_COUNTS,  # The number of arms that share the record.
    _MEANS,  # E[θᵢ]
    _SHIFT_SCALES,  # cᵢ
    _NOISE_VARIANCES,  # The variance of one reward.
    _OVERLAP_SUMS,  # Σⱼ S[i, j]
    _SQUARE_BOUNDS,  # An upper bound on Σⱼ S[i, j]² / pⱼ.
    _DIAGONAL_GAINS,  # The term j = i of gᵢ.
    _GAINS,  # gᵢ if `_IS_EXACT` is set, and otherwise an upper bound on it.
    _IS_EXACT,  # 1 or 0
    _OVERLAPS,  # S[i, j] for one i, which is then overwritten by the terms of gᵢ.
    _ROW_COUNT,
) = range(12)
_MIN_PROBABILITY = 1e-9  # A lower probability of being best is within the quadrature's error.

_Candidate = tuple[int, float, float]  # A record's index, expected regret and gain.


@jit_inline
def _get_row(state: PolicyState, row_index: int) -> FloatArray:
    return offset_pointer(
        state.scratch, int(state.hyperparameters[_ROWS_OFFSET]) + row_index * state.arm_count
    )


@jit_inline
def _set_beta_moments(state: PolicyState, flat_index: int) -> None:
    """Set `posterior_mean`, and set `posterior_std` to √c = 1 / √(α + β), which is not the standard deviation."""
    alpha, beta = get_beta_parameters(state, flat_index)
    state.posterior_mean[flat_index], state.posterior_std[flat_index] = (
        alpha / (alpha + beta),
        1 / math.sqrt(alpha + beta),
    )


@jit_inline
def _compute_beta_noise_variance(state: PolicyState, flat_index: int) -> float:
    return state.posterior_mean[flat_index] * (1 - state.posterior_mean[flat_index])


@jit_inline
def _compute_normal_noise_variance(state: PolicyState, flat_index: int) -> float:
    return state.posterior_std[flat_index] ** 2 * (
        state.reward_count[flat_index] + state.hyperparameters[_PRIOR_COUNT]
    )


@jit_inline
def _compute_divergence_term(relative_change: float) -> float:
    """Return (1 + x) ln(1 + x) - x for x = `relative_change`, by its Taylor series near 0."""
    x = max(relative_change, 1e-12 - 1)
    return (1 + x) * elementary_functions.log(1 + x) - x if abs(x) > 1e-5 else x * x / 2


@jit_inline
def _compute_bernoulli_information(shift: float, mean: float, noise_variance: float) -> float:
    """Return KL(Bernoulli(mean + shift), Bernoulli(mean)), which is at most shift² / noise_variance."""
    return mean * _compute_divergence_term(shift / mean) + (1 - mean) * _compute_divergence_term(
        -shift / (1 - mean)
    )


@jit_inline
def _compute_variance_information(shift: float, mean: float, noise_variance: float) -> float:
    return shift * shift / noise_variance


@jit_function(fastmath="contract")
def _sum_overlaps(state: PolicyState, panel_count: int) -> None:
    """Accumulate `_OVERLAP_SUMS` and `_SQUARE_BOUNDS` over the stored panels.

    With the panel ratios r = node weight × f / F, a node adds CDF product × rᵢ (Σⱼ rⱼ - rᵢ) to Σⱼ S[i, j]. By
    Jensen's inequality, the same integral with one more factor fᵢ / Fᵢ bounds Σⱼ S[i, j]² / pⱼ.
    """
    panel, zero = get_first_panel(state), create_zero_vector(NODE_COUNT)
    tie_counts = _get_row(state, _TIE_COUNTS)
    overlap_sums = _get_row(state, _OVERLAP_SUMS)
    square_bounds = _get_row(state, _SQUARE_BOUNDS)
    for _ in range(panel_count):
        active_count = int(panel[PANEL_ACTIVE_COUNT])
        ratios = offset_pointer(panel, PANEL_RATIOS)
        ratio_sum = zero
        cdf_products = load_vector(panel, PANEL_CDF_PRODUCTS, zero)
        inverse_weights = 1 / (panel[PANEL_WIDTH] * load_vector(state.lookup_table, NODE_COUNT, zero))
        for k in range(active_count):
            ratio_sum += tie_counts[k] * load_vector(ratios, k * NODE_COUNT, zero)
        for k in range(active_count):
            ratio = load_vector(ratios, k * NODE_COUNT, zero)
            overlap = cdf_products * ratio * (ratio_sum - ratio)
            overlap_sums[k] += sum_vector(overlap)
            square_bounds[k] += sum_vector(overlap * ratio * inverse_weights)
        panel = offset_pointer(ratios, active_count * NODE_COUNT)


@jit_function(fastmath="contract")
def _compute_overlaps(state: PolicyState, panel_count: int, active_count: int, position: int) -> None:
    """Fill `_OVERLAPS` with S[i, j] for the record i at `position` and every active record j."""
    panel, zero, overlaps = get_first_panel(state), create_zero_vector(NODE_COUNT), _get_row(state, _OVERLAPS)
    for k in range(active_count):
        overlaps[k] = 0.0
    for _ in range(panel_count):
        panel_active_count, ratios = int(panel[PANEL_ACTIVE_COUNT]), offset_pointer(panel, PANEL_RATIOS)
        if position < panel_active_count:
            weighted_ratio = load_vector(panel, PANEL_CDF_PRODUCTS, zero) * load_vector(
                ratios, position * NODE_COUNT, zero
            )
            for k in range(panel_active_count):
                overlaps[k] += sum_vector(weighted_ratio * load_vector(ratios, k * NODE_COUNT, zero))
        panel = offset_pointer(ratios, panel_active_count * NODE_COUNT)


@jit_inline
def _optimize_pair(first: _Candidate, second: _Candidate) -> tuple[float, float, float]:
    """Return the weight of `second` that minimises regret² / gain, and that mixture's regret and gain.

    The minimum is at an end point unless one candidate has both the higher regret and the higher gain. It is
    then at first regret / regret_difference - 2 × first gain / gain_difference, clipped to [0, 1].
    """
    (_, first_regret, first_gain), (_, second_regret, second_gain) = first, second
    regret_difference, gain_difference = second_regret - first_regret, second_gain - first_gain
    second_weight = 1.0 if second_regret**2 * first_gain < first_regret**2 * second_gain else 0.0
    if regret_difference * gain_difference > 0:
        second_weight = min(
            max(first_regret / regret_difference - 2 * first_gain / gain_difference, 0.0), 1.0
        )
    return (
        second_weight,
        first_regret + second_weight * regret_difference,
        first_gain + second_weight * gain_difference,
    )


def _build_weight_kernel(
    density: DensityFamily,
    compute_noise_variance: Callable[[PolicyState, int], float],
    compute_information: Callable[[float, float, float], float],
) -> PolicyKernel:
    """Return the weight kernel for `density`, with `compute_information(shift, mean, noise_variance)` in the gain."""
    integrate = build_integrator(density)

    @jit_function(fastmath="contract")
    def compute_gain_bounds(state: PolicyState, active_count: int, panel_count: int) -> None:
        """Bound each active arm's information gain from above, in one pass over the quadrature's panels.

        It fills every row of `scratch` but `_OVERLAPS`.
        `_GAINS` gets the upper bound: diagonal term + c² × square bound / noise variance.
        """
        probabilities = _get_row(state, _BEST_PROBABILITIES)
        means = _get_row(state, _MEANS)
        noise_variances = _get_row(state, _NOISE_VARIANCES)
        shift_scales = _get_row(state, _SHIFT_SCALES)
        overlap_sums = _get_row(state, _OVERLAP_SUMS)
        square_bounds = _get_row(state, _SQUARE_BOUNDS)
        for k in range(active_count):
            record = get_record(state.scratch, get_record_order(state)[k])
            flat_index = int(record[FLAT_INDEX])
            probabilities[k], means[k], noise_variances[k] = (
                record[BEST_PROBABILITY],
                state.posterior_mean[flat_index],
                compute_noise_variance(state, flat_index),
            )
            shift_scales[k], _get_row(state, _TIE_COUNTS)[k] = (
                state.posterior_std[flat_index] ** 2,
                record[TIE_COUNT],
            )
            overlap_sums[k] = square_bounds[k] = _get_row(state, _IS_EXACT)[k] = 0.0
        _sum_overlaps(state, panel_count)
        diagonal_gains = _get_row(state, _DIAGONAL_GAINS)
        for k in range(active_count):
            gain = probabilities[k] * compute_information(
                shift_scales[k] * overlap_sums[k] / probabilities[k], means[k], noise_variances[k]
            )
            diagonal_gains[k] = gain if probabilities[k] > _MIN_PROBABILITY else 0.0
        for k in range(active_count):
            _get_row(state, _GAINS)[k] = diagonal_gains[k] + shift_scales[k] * square_bounds[k] * (
                shift_scales[k] / noise_variances[k]
            )

    @jit_function(fastmath="contract")
    def compute_exact_gain(state: PolicyState, active_count: int, panel_count: int, position: int) -> None:
        """Replace the bound in `_GAINS` at `position` by the exact gain, and set `_IS_EXACT`."""
        _compute_overlaps(state, panel_count, active_count, position)
        probabilities = _get_row(state, _BEST_PROBABILITIES)
        terms = _get_row(state, _OVERLAPS)
        gain = _get_row(state, _DIAGONAL_GAINS)[position]
        mean = _get_row(state, _MEANS)[position]
        shift_scale = _get_row(state, _SHIFT_SCALES)[position]
        noise_variance = _get_row(state, _NOISE_VARIANCES)[position]
        for k in range(active_count):
            term = probabilities[k] * compute_information(
                -shift_scale * terms[k] / probabilities[k], mean, noise_variance
            )
            terms[k] = term if probabilities[k] > _MIN_PROBABILITY else 0.0
        for k in range(active_count):
            gain += (_get_row(state, _TIE_COUNTS)[k] - (k == position)) * terms[k]
        _get_row(state, _GAINS)[position], _get_row(state, _IS_EXACT)[position] = gain, 1.0

    @jit_function(fastmath="contract")
    def find_best_mixture(
        state: PolicyState, record_count: int, active_count: int, panel_count: int
    ) -> tuple[int, int, float]:
        """Return the record indices of the optimal pair, and the weight of the second.

        The ratio is convex, so steepest descent finds its minimum. Each iteration takes the record with the
        steepest slope. If its gain is only a bound, the gain is made exact. Otherwise the record is paired
        with each member of the current pair, and the search ends when that does not lower the ratio.
        """
        means, gains, is_exact = _get_row(state, _MEANS), _get_row(state, _GAINS), _get_row(state, _IS_EXACT)
        greedy_index, highest_mean, greedy_regret = 0, -math.inf, 0.0
        for record_index in range(record_count):
            mean = state.posterior_mean[int(get_record(state.scratch, record_index)[FLAT_INDEX])]
            greedy_index = record_index if mean > highest_mean else greedy_index
            highest_mean = max(highest_mean, mean)
        for k in range(active_count):
            # E[max θ] - highest mean = Σᵢ pᵢ (E[θᵢ | i is best] - highest mean)
            weighted_gap = _get_row(state, _BEST_PROBABILITIES)[k] * (means[k] - highest_mean)
            greedy_regret += _get_row(state, _TIE_COUNTS)[k] * (
                weighted_gap + _get_row(state, _SHIFT_SCALES)[k] * _get_row(state, _OVERLAP_SUMS)[k]
            )
        # Start from the greedy arm with a gain of 0. If it is active, the search revisits it with its true
        # gain.
        first = second = greedy_index, max(greedy_regret, 0.0), 0.0
        second_weight, regret, gain = 0.0, first[1], 0.0
        while active_count:
            position, max_slope = 0, -math.inf
            for k in range(active_count):
                # Up to a positive factor and a constant, the rate at which mixing in k lowers the ratio.
                slope = regret * gains[k] - 2 * gain * (highest_mean - means[k])
                if slope > max_slope:
                    position, max_slope = k, slope
            if not is_exact[position]:
                compute_exact_gain(state, active_count, panel_count, position)
                continue
            candidate = (
                get_record_order(state)[position],
                max(greedy_regret, 0.0) + (highest_mean - means[position]),
                gains[position],
            )
            is_improved = False
            for retained in first, second:
                trial_weight, trial_regret, trial_gain = _optimize_pair(retained, candidate)
                if trial_weight > 0 and trial_regret**2 * gain < (1 - 1e-12) * regret**2 * trial_gain:
                    first, is_improved = retained, True
                    second_weight, regret, gain = trial_weight, trial_regret, trial_gain
            if not is_improved:
                break
            second = candidate
        return first[0], second[0], second_weight

    @jit_entry
    def compute_weights(state: PolicyState) -> None:
        """Write each lane's mixture to `scores`. Arms that share a record split its weight equally."""
        for lane in range(state.lane_count):
            record_count = 0
            active_count = 0
            panel_count = -1
            width_factor = state.hyperparameters[_WIDTH_FACTOR]
            while panel_count < 0:  # If the panels exceed the capacity, retry with wider ones.
                record_count, active_count, panel_count = integrate(
                    state, lane, width_factor, int(state.hyperparameters[_PANEL_CAPACITY])
                )
                width_factor *= 1.25
            if record_count:
                compute_gain_bounds(state, active_count, panel_count)
                first, second, second_weight = find_best_mixture(
                    state, record_count, active_count, panel_count
                )
                for arm in range(state.arm_count):
                    flat_index, record_index = arm * state.lane_count + lane, get_record_indices(state)[arm]
                    weight = (record_index == first) * (1 - second_weight) + (
                        record_index == second
                    ) * second_weight
                    if state.eligible[flat_index] and weight:
                        state.scores[flat_index] = weight / get_record(state.scratch, record_index)[TIE_COUNT]

    return compute_weights


_refresh_beta = build_refresh_kernel(_set_beta_moments)
_compute_beta_weights = _build_weight_kernel(
    BETA_DENSITY, _compute_beta_noise_variance, _compute_bernoulli_information
)
_compute_normal_weights = _build_weight_kernel(
    NORMAL_DENSITY, _compute_normal_noise_variance, _compute_variance_information
)


class IDS(LookaheadPolicy, frozen=True):
    """Randomise over arms to minimise (expected regret)² per unit of information about the best arm.

    This is information-directed sampling. The Beta model uses the mutual information, and the Normal model
    its variance-based form. It needs no horizon.
    """

    name: ClassVar[str] = "ids"
    principle: ClassVar[Principle] = Principle.INFORMATION

    def build_kernels(self, task: Task) -> PolicyKernels:
        model, compute_weights = self.build_normal_posterior(), _compute_normal_weights
        if self.uses_beta(task):
            model = ModelKernels(
                _refresh_beta, parameters=(self.alpha, self.beta), forgetting=self.forgetting
            )
            compute_weights = _compute_beta_weights
        panel_capacity = NODE_COUNT * (32 * task.arms + 1024)
        rows_offset = get_quadrature_scratch_length(task.arms, 1) + panel_capacity
        return PolicyKernels(
            model,
            compute_weights=compute_weights,
            hyperparameters=(2.0, rows_offset, panel_capacity, self.prior_count),
            probabilities_cacheable=True,
            lookup_table=QUADRATURE_TABLE,
            get_scratch_length=lambda arm_count, lane_count: rows_offset + _ROW_COUNT * arm_count,
        )
