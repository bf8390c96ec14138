"""Beta, Normal and Student's t log densities, for the quadrature in `probability_of_best`.

A posterior is a record of `RECORD_LENGTH` floats. A Beta posterior is expressed in log odds, where its
density is smooth for all parameters.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from regretless.core.types import FloatArray, IntArray
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.jit.decorators import jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.jit.simd import create_zero_vector, load_vector, store_vector, where
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.models.k_armed.normal_posterior import DEGREES_OF_FREEDOM_FIELD
from regretless.numerics import elementary_functions
from regretless.numerics.special_functions import compute_log_beta

NODE_COUNT = 8  # Quadrature nodes per panel, which form one SIMD vector.
_TAIL_EXPONENT = 15.0  # Tails with less mass than e^-15 are truncated.

# The offsets of a record's fields.
(
    FIRST_PARAMETER,  # The three results of `DensityFamily.get_parameters`.
    SECOND_PARAMETER,
    THIRD_PARAMETER,
    CENTRE,  # The mode.
    SCALE,  # The distance over which the density changes appreciably near the mode.
    UPPER_BOUND,  # The ends of the truncated support.
    LOWER_BOUND,
    LOG_NORMALIZER,  # The constant term of the log density.
    TAIL_MASS,  # The mass above the panels that remain to be integrated.
    BEST_PROBABILITY,  # P(best) for one arm with this posterior.
    TIE_COUNT,  # The number of eligible arms with this posterior.
    FLAT_INDEX,  # The flat index of the first of them.
    RECORD_LENGTH,
) = range(13)


class DensityFamily(NamedTuple):
    """The `jit_inline` functions that define a family of posteriors.

    Attributes:
        get_parameters: Maps (state, flat_index) to a record's three parameters.
        compute_extent: Maps a record to its `CENTRE`, `SCALE`, `UPPER_BOUND` and `LOWER_BOUND`.
        compute_log_normalizer: Maps a record to its `LOG_NORMALIZER`.
        compute_log_densities: Takes (records, order, active_count, nodes, log_densities). Fills
            `log_densities` [active_count, NODE_COUNT] for the records `order[:active_count]`, at `nodes`
            [NODE_COUNT].
    """

    get_parameters: Callable[[PolicyState, int], tuple[float, float, float]]
    compute_extent: Callable[[FloatArray], tuple[float, float, float, float]]
    compute_log_normalizer: Callable[[FloatArray], float]
    compute_log_densities: Callable[[FloatArray, IntArray, int, FloatArray, FloatArray], None]


@jit_inline
def get_record(records: FloatArray, record_index: int) -> FloatArray:
    return offset_pointer(records, record_index * RECORD_LENGTH)


@jit_inline
def _get_beta_record_parameters(state: PolicyState, flat_index: int) -> tuple[float, float, float]:
    alpha, beta = get_beta_parameters(state, flat_index)
    return alpha, beta, 0.0


@jit_inline
def _compute_beta_extent(record: FloatArray) -> tuple[float, float, float, float]:
    inverse_alpha, inverse_beta = 1 / record[FIRST_PARAMETER], 1 / record[SECOND_PARAMETER]
    centre = elementary_functions.log(record[FIRST_PARAMETER] * inverse_beta)
    std = math.sqrt(inverse_alpha + inverse_beta)
    # The log odds are sub-Gamma, which bounds both tails. The scale is capped because, for small parameters,
    # the density still curves within a distance of about 1.
    half_width = math.sqrt(2 * _TAIL_EXPONENT) * std
    return (
        centre,
        min(std, 0.8),
        centre + half_width + _TAIL_EXPONENT * inverse_beta,
        centre - half_width - _TAIL_EXPONENT * inverse_alpha,
    )


@jit_inline
def _compute_beta_log_normalizer(record: FloatArray) -> float:
    return -compute_log_beta(record[FIRST_PARAMETER], record[SECOND_PARAMETER])


@jit_inline
def _compute_beta_log_densities(
    records: FloatArray, order: IntArray, active_count: int, nodes: FloatArray, log_densities: FloatArray
) -> None:
    """Evaluate α ln θ + β ln(1 - θ) - ln B(α, β) at the log odds y in `nodes`.

    -ln θ = ln(1 + e^-|y|) + max(-y, 0), and -ln(1 - θ) = ln(1 + e^-|y|) + max(y, 0); neither overflows.
    """
    # The loop bound is not a constant, because LLVM would then unroll the loop instead of vectorising it.
    for node in range(NODE_COUNT * min(active_count, 1)):
        log_densities[node] = elementary_functions.log(1 + elementary_functions.exp(-abs(nodes[node])))
    y = load_vector(nodes, 0, create_zero_vector(NODE_COUNT))
    softplus_remainder = load_vector(log_densities, 0, create_zero_vector(NODE_COUNT))
    minus_log_mean = softplus_remainder + where(y > 0.0, 0.0, 0.0 - y)
    minus_log_complement = softplus_remainder + where(y > 0.0, y, 0.0)
    for k in range(active_count):
        record = get_record(records, order[k])
        store_vector(
            log_densities,
            k * NODE_COUNT,
            record[LOG_NORMALIZER]
            - record[FIRST_PARAMETER] * minus_log_mean
            - record[SECOND_PARAMETER] * minus_log_complement,
        )


@jit_inline
def _get_resolvable_std(state: PolicyState, flat_index: int) -> float:
    """Return `posterior_std`, floored so that a posterior cannot fall between adjacent floating-point nodes."""
    return max(state.posterior_std[flat_index], 1e-13 * abs(state.posterior_mean[flat_index]))


@jit_inline
def _get_normal_record_parameters(state: PolicyState, flat_index: int) -> tuple[float, float, float]:
    """Return (mean, std, reward count). The count separates arms with equal posteriors but different noise."""
    return (
        state.posterior_mean[flat_index],
        _get_resolvable_std(state, flat_index),
        state.reward_count[flat_index],
    )


@jit_inline
def _compute_normal_extent(record: FloatArray) -> tuple[float, float, float, float]:
    centre, scale = record[FIRST_PARAMETER], record[SECOND_PARAMETER]
    half_width = math.sqrt(2 * _TAIL_EXPONENT) * scale
    return centre, scale, centre + half_width, centre - half_width


@jit_inline
def _compute_normal_log_normalizer(record: FloatArray) -> float:
    return -elementary_functions.log(record[SECOND_PARAMETER] * math.sqrt(math.tau))


@jit_inline
def _compute_normal_log_densities(
    records: FloatArray, order: IntArray, active_count: int, nodes: FloatArray, log_densities: FloatArray
) -> None:
    """Evaluate `LOG_NORMALIZER` - z²/2, where z = (node - mean) / std."""
    for k in range(active_count):
        record = get_record(records, order[k])
        z = (load_vector(nodes, 0, create_zero_vector(NODE_COUNT)) - record[FIRST_PARAMETER]) * (
            1 / record[SECOND_PARAMETER]
        )
        store_vector(log_densities, k * NODE_COUNT, record[LOG_NORMALIZER] - 0.5 * z * z)


@jit_inline
def _get_student_record_parameters(state: PolicyState, flat_index: int) -> tuple[float, float, float]:
    """Return (location, scale × √ν, ν), for ν degrees of freedom."""
    degrees_of_freedom = min(get_arm_field(state, DEGREES_OF_FREEDOM_FIELD)[flat_index], 1e7)
    return (
        state.posterior_mean[flat_index],
        _get_resolvable_std(state, flat_index) * math.sqrt(degrees_of_freedom),
        degrees_of_freedom,
    )


@jit_inline
def _compute_student_extent(record: FloatArray) -> tuple[float, float, float, float]:
    centre, inverse_degrees = record[FIRST_PARAMETER], 1 / record[THIRD_PARAMETER]
    half_width = record[SECOND_PARAMETER] * math.sqrt(
        elementary_functions.exp(2 * _TAIL_EXPONENT * inverse_degrees) - 1
    )
    scale = record[SECOND_PARAMETER] * math.sqrt(inverse_degrees) * (1 - 0.6 * inverse_degrees)
    return centre, scale, centre + half_width, centre - half_width


@jit_inline
def _compute_student_log_normalizer(record: FloatArray) -> float:
    return -compute_log_beta(record[THIRD_PARAMETER] / 2, 0.5) - elementary_functions.log(
        record[SECOND_PARAMETER]
    )


@jit_inline
def _compute_student_log_densities(
    records: FloatArray, order: IntArray, active_count: int, nodes: FloatArray, log_densities: FloatArray
) -> None:
    """Evaluate `LOG_NORMALIZER` - (ν + 1)/2 × ln(1 + z²), where z = (node - location) / (scale × √ν)."""
    for k in range(active_count):
        record = get_record(records, order[k])
        z = (load_vector(nodes, 0, create_zero_vector(NODE_COUNT)) - record[FIRST_PARAMETER]) * (
            1 / record[SECOND_PARAMETER]
        )
        store_vector(log_densities, k * NODE_COUNT, 1.0 + z * z)
    for i in range(active_count * NODE_COUNT):
        log_densities[i] = elementary_functions.log(log_densities[i])
    for k in range(active_count):
        record = get_record(records, order[k])
        store_vector(
            log_densities,
            k * NODE_COUNT,
            record[LOG_NORMALIZER]
            - (record[THIRD_PARAMETER] + 1)
            / 2
            * load_vector(log_densities, k * NODE_COUNT, create_zero_vector(NODE_COUNT)),
        )


BETA_DENSITY = DensityFamily(
    _get_beta_record_parameters,
    _compute_beta_extent,
    _compute_beta_log_normalizer,
    _compute_beta_log_densities,
)
NORMAL_DENSITY = DensityFamily(
    _get_normal_record_parameters,
    _compute_normal_extent,
    _compute_normal_log_normalizer,
    _compute_normal_log_densities,
)
STUDENT_DENSITY = DensityFamily(
    _get_student_record_parameters,
    _compute_student_extent,
    _compute_student_log_normalizer,
    _compute_student_log_densities,
)
