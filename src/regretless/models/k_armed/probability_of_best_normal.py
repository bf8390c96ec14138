"""The probability of being best for a few Normal posteriors of similar width, by the trapezoid rule.

This is the usual case for a contextual model, whose posteriors change at every choice. The trapezoid rule
needs few nodes on such smooth integrands. Other cases fall back to `probability_of_best`, which is as
accurate but slower.
"""

import math

from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.jit.simd import SimdVector, create_zero_vector, load_vector, store_vector, sum_vector, where
from regretless.models.k_armed.probability_of_best import (
    compute_normal_weights,
    get_quadrature_scratch_length,
)

_NODE_COUNT = 8  # Nodes per SIMD vector.
_TAIL_STDS = 4.7  # The tail beyond this many standard deviations has a mass of about 1e-6.
_NODE_SPACING = 0.55  # In standard deviations of the narrowest candidate.
_MAX_NODES, _MAX_CANDIDATES = 96, 24
# The offsets of the fields in a candidate's record in `scratch`. `_RATIOS` (density / CDF at the current
# nodes) and `_SUMS` (the running integral) are SIMD vectors.
_ARM = 0
_INVERSE_STD = 1
_TOP_Z_SCORE = 2
_RATIOS = _NODE_COUNT
_SUMS = 2 * _NODE_COUNT
_RECORD_LENGTH = 3 * _NODE_COUNT
# The coefficients of p, where 1 - Φ(z) is within 1.5e-7 of ½ p(z)^-16 for z ≥ 0 (Abramowitz and Stegun,
# 26.2.19).
_CDF_COEFFICIENTS = 1.0, 0.0498673470, 0.0211410061, 0.0032776263, 0.0000380036, 0.0000488906, 0.0000053830


def get_trapezoid_scratch_length(arm_count: int, lane_count: int) -> int:
    """Return the length of `scratch` for the candidates' records and the node offsets, or for the fallback."""
    return max(get_quadrature_scratch_length(arm_count, lane_count), _RECORD_LENGTH * (_MAX_CANDIDATES + 1))


@jit_inline(fastmath="contract")
def _compute_normal_cdf_and_pdf(z: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return Φ(z) by the polynomial approximation, and the derivative of that approximation as the density."""
    x, p = where(z > 0.0, z, 0.0 - z), _CDF_COEFFICIENTS
    polynomial = p[0] + x * (p[1] + x * (p[2] + x * (p[3] + x * (p[4] + x * (p[5] + x * p[6])))))
    derivative = p[1] + x * (2 * p[2] + x * (3 * p[3] + x * (4 * p[4] + x * (5 * p[5] + x * (6 * p[6])))))
    inverse = 1.0 / polynomial
    power = inverse * inverse
    power = power * power
    power = power * power
    tail = 0.5 * power * power
    return where(z > 0.0, 1.0 - tail, tail), 16.0 * tail * derivative * inverse


@jit_inline(fastmath="contract")
def _integrate_trapezoid(state: PolicyState, candidate_count: int, span: float, spacing: float) -> None:
    """Write ∫ fᵢ Π_{j≠i} Fⱼ to each candidate's score, on nodes `spacing` apart over `span` below the upper limit.

    f is a density and F a CDF. The node offsets are stored in `scratch` after the last record.
    """
    zero = create_zero_vector(_NODE_COUNT)
    node_offsets = offset_pointer(state.scratch, candidate_count * _RECORD_LENGTH)
    for node in range(_NODE_COUNT):
        node_offsets[node] = node * spacing
    for first_node in range(0, int(span / spacing) + 1, _NODE_COUNT):
        distances, cdf_product = load_vector(node_offsets, 0, zero) + first_node * spacing, zero + 1.0
        for candidate in range(candidate_count):
            record = offset_pointer(state.scratch, candidate * _RECORD_LENGTH)
            cdf, density = _compute_normal_cdf_and_pdf(
                record[_TOP_Z_SCORE] - record[_INVERSE_STD] * distances
            )
            store_vector(record, _RATIOS, density / cdf)
            cdf_product *= cdf
        for candidate in range(candidate_count):
            record = offset_pointer(state.scratch, candidate * _RECORD_LENGTH)
            store_vector(
                record,
                _SUMS,
                load_vector(record, _RATIOS, zero) * cdf_product
                + (load_vector(record, _SUMS, zero) if first_node else zero),
            )
    for candidate in range(candidate_count):
        record = offset_pointer(state.scratch, candidate * _RECORD_LENGTH)
        state.scores[int(record[_ARM])] = (
            sum_vector(load_vector(record, _SUMS, zero)) * record[_INVERSE_STD] * spacing
        )


@jit_entry(fastmath="contract")
def compute_normal_weights_trapezoid(state: PolicyState) -> None:
    """Fill `scores` [arm] with P(arm is best) under N(posterior_mean, posterior_std²). Requires one lane.

    The candidates are the eligible arms whose upper bound, mean + `_TAIL_STDS` × std, exceeds every lower
    bound. Two candidates have the closed form Φ((m₁ - m₂) / √(s₁² + s₂²)). More than `_MAX_CANDIDATES`
    candidates or `_MAX_NODES` nodes go to `compute_normal_weights`, which reads `hyperparameters[0]` and
    `lookup_table`.
    """
    upper_limit, lower_limit, min_std, candidate_count = -math.inf, -math.inf, math.inf, 0
    for arm in range(state.arm_count):
        if state.eligible[arm]:
            upper_limit = max(upper_limit, state.posterior_mean[arm] + _TAIL_STDS * state.posterior_std[arm])
            lower_limit = max(lower_limit, state.posterior_mean[arm] - _TAIL_STDS * state.posterior_std[arm])
    for arm in range(state.arm_count):
        state.scores[arm] = 0.0
        state.scratch[min(candidate_count, _MAX_CANDIDATES) * _RECORD_LENGTH + _ARM] = arm
        candidate_count += (state.eligible[arm] > 0) & (
            state.posterior_mean[arm] + _TAIL_STDS * state.posterior_std[arm] > lower_limit
        )
    for candidate in range(min(candidate_count, _MAX_CANDIDATES)):
        record = offset_pointer(state.scratch, candidate * _RECORD_LENGTH)
        arm = int(record[_ARM])
        record[_INVERSE_STD], min_std = 1 / state.posterior_std[arm], min(min_std, state.posterior_std[arm])
        record[_TOP_Z_SCORE] = (upper_limit - state.posterior_mean[arm]) * record[_INVERSE_STD]
    if candidate_count == 1:
        state.scores[int(state.scratch[_ARM])] = 1.0
    elif candidate_count == 2:
        first_arm, second_arm = int(state.scratch[_ARM]), int(state.scratch[_RECORD_LENGTH + _ARM])
        z_score = (state.posterior_mean[first_arm] - state.posterior_mean[second_arm]) / math.hypot(
            state.posterior_std[first_arm], state.posterior_std[second_arm]
        )
        state.scores[first_arm] = _compute_normal_cdf_and_pdf(z_score)[0]
        state.scores[second_arm] = 1 - state.scores[first_arm]
    elif (
        candidate_count <= _MAX_CANDIDATES
        and upper_limit - lower_limit < _MAX_NODES * _NODE_SPACING * min_std
    ):
        _integrate_trapezoid(state, candidate_count, upper_limit - lower_limit, _NODE_SPACING * min_std)
    else:
        compute_normal_weights(state)
