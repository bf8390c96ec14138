"""The Beta posterior of a mean in [0, 1], and kernels that sample from it.

A reward r counts as r successes and 1 - r failures. `model_parameters` holds the prior's (α, β).

A Beta(α, β) sample θ has the odds θ/(1 - θ) = Gamma(α) / Gamma(β). Marsaglia and Tsang's rejection method
proposes each Gamma variate as d(1 + cx)³, where x is a standard normal, d = shape - ⅓ and the scale c =
1/√(9d).
"""

import numpy as np

from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.model_kernels import ModelKernels, build_closed_form_model
from regretless.engine.policy_state import PolicyKernel, PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.loop_hints import disable_unrolling, run_simd_loop
from regretless.jit.native_struct import UIntArray, cast_pointer, offset_pointer
from regretless.jit.simd import find_negative_indices, where
from regretless.models.k_armed.normal_variates import get_variate_buffers, sample_normal_variates
from regretless.numerics import elementary_functions
from regretless.numerics.counter_rng import draw_bits, sample_uniform
from regretless.numerics.elementary_functions import f32
from regretless.numerics.samplers import compute_log_acceptance, sample_log_gamma, sample_normal_pair

_SCALES_FIELD, _SHAPE_RATIO_FIELD = range(2)
_FIELDS = StateField("gamma_scales", PER_ARM), StateField("shape_ratio", PER_ARM)
_ACCEPTANCE_BIT_COUNT = 10  # The low random bits, which the pair of normals does not use.
_RETRY_BATCH_SIZE = 8  # Retries are padded to a multiple of this, so that they vectorise.
_REJECTED = -1.0  # Valid odds are positive, so the sign marks a rejected proposal.


@jit_inline
def get_beta_parameters(state: PolicyState, flat_index: int) -> tuple[float, float]:
    """Return the posterior's (α, β): the prior's, plus the successes and failures at `flat_index`."""
    reward_sum = state.reward_sum[flat_index]
    return state.model_parameters[0] + reward_sum, state.model_parameters[1] + max(
        state.reward_count[flat_index] - reward_sum, 0.0
    )


@jit_inline
def _get_gamma_scales(state: PolicyState) -> tuple[Array, Array]:
    """Return the scales c for α and for β: two float32 [flat_size] arrays that share one float64 arm field."""
    scales = cast_pointer(get_arm_field(state, _SCALES_FIELD), np.float32)
    return scales, offset_pointer(scales, state.flat_size)


@jit_inline
def _cache_gamma_constants(
    state: PolicyState, flat_index: int, reward_count: float, reward_sum: float
) -> None:
    """Store the scale c of both Gamma variates at `flat_index`, and the shape ratio d_α / d_β."""
    alpha_d = reward_sum + (state.model_parameters[0] - 1 / 3)
    beta_d = reward_count - reward_sum + (state.model_parameters[1] - 1 / 3)
    alpha_scales, beta_scales = _get_gamma_scales(state)
    alpha_scales[flat_index], beta_scales[flat_index] = (
        f32(1 / 3) / np.sqrt(f32(alpha_d)),
        f32(1 / 3) / np.sqrt(f32(beta_d)),
    )
    get_arm_field(state, _SHAPE_RATIO_FIELD)[flat_index] = alpha_d / beta_d


@jit_inline(fastmath="contract")
def _propose_with_squeeze(
    state: PolicyState, x_normals: Array, y_normals: Array, low_bits: Array, flat_index: int
) -> None:
    """Write the first proposal for the odds to `scores[flat_index]`, or a negative value if it is undecided.

    With s = c_α x and t = c_β y, the proposal is (d_α / d_β) ((1 + s) / (1 + t))³. The squeeze test 12u(1 +
    min(s, t, 0)) > (xs)² + (yt)², for a uniform u from `low_bits`, needs no logarithm and accepts only
    proposals that the exact test accepts.
    """
    alpha_scales, beta_scales = _get_gamma_scales(state)
    x = x_normals[flat_index]
    y = y_normals[flat_index]
    one = f32(1)
    s, t = x * alpha_scales[flat_index], y * beta_scales[flat_index]
    u = f32(np.int32(low_bits[flat_index] & np.int32(2**_ACCEPTANCE_BIT_COUNT - 1))) * f32(
        2.0**-_ACCEPTANCE_BIT_COUNT
    )
    is_accepted = f32(12) * u * (one + min(s, t, f32(0))) > (x * s) * (x * s) + (y * t) * (y * t)
    # (1 + s)/(1 + t) - 1. With the 1 included, float32 could not resolve a narrow posterior.
    ratio_minus_one = (s - t) / (one + t) if is_accepted else f32(_REJECTED - 1)
    state.scores[flat_index] = (
        get_arm_field(state, _SHAPE_RATIO_FIELD)[flat_index] * (1 + np.float64(ratio_minus_one)) ** 3
    )


@jit_inline
def _propose_with_exact_test(
    state: PolicyState, flat_indices: IntArray, rng_states: UIntArray, proposals: FloatArray, i: int
) -> None:
    """Apply the exact test ln(1 - u) < log acceptance probability to the proposal that `rng_states[i]` generates.

    Writes ((1 + s) / (1 + t))³, or `_REJECTED`, to `proposals[i]`, and advances `rng_states[i]` to the next
    proposal. s, t and the leading bits of u are as in `_propose_with_squeeze`, for the arm at
    `flat_indices[i]`.
    """
    (alpha_scales, beta_scales), random_bits = _get_gamma_scales(state), rng_states[i]
    x, y = sample_normal_pair(random_bits)
    alpha_scale = np.float64(alpha_scales[flat_indices[i]])
    beta_scale = np.float64(beta_scales[flat_indices[i]])
    s, t = x * alpha_scale, y * beta_scale
    u = (
        np.int32(random_bits & np.uint64(2**_ACCEPTANCE_BIT_COUNT - 1))
        + sample_uniform(draw_bits(random_bits, 0))
    ) * 2.0**-_ACCEPTANCE_BIT_COUNT
    log_acceptance = compute_log_acceptance(1 / (9 * alpha_scale**2), s) + compute_log_acceptance(
        1 / (9 * beta_scale**2), t
    )
    is_accepted = (min(s, t) > -1) & (elementary_functions.log(1 - u) < log_acceptance)
    proposals[i], rng_states[i] = (
        where(is_accepted, ((1 + s) / (1 + t)) ** 3, _REJECTED),
        draw_bits(random_bits, 1),
    )


@jit_entry
def _sample_odds(state: PolicyState) -> None:
    """Fill `scores` [flat_size] with a posterior sample of the odds θ/(1 - θ). Requires α, β ≥ 1.

    The two Gamma proposals are accepted or rejected together. The few entries that the squeeze test leaves
    undecided are compacted into a list, so that the exact test and the retries are vectorised too. `scratch`
    holds the buffers of `get_variate_buffers`; after the first pass, `low_bits` is reused for the list and
    `x_normals` for its proposals.
    """
    sample_normal_variates(state)
    flat_size, (rng_states, low_bits, x_normals, y_normals) = state.flat_size, get_variate_buffers(state)
    run_simd_loop(flat_size, 8, _propose_with_squeeze, state, x_normals, y_normals, low_bits)

    undecided_indices, proposals = cast_pointer(low_bits, np.int64), cast_pointer(x_normals, np.float64)
    undecided_count = find_negative_indices(
        cast_pointer(state.scores, np.int64), flat_size, undecided_indices
    )
    for i in range(undecided_count):
        disable_unrolling()
        rng_states[i] = rng_states[undecided_indices[i]]
    while undecided_count:
        for i in range(_RETRY_BATCH_SIZE):
            undecided_indices[undecided_count + i] = 0
        padded_count = (
            1
            if undecided_count == 1
            else (undecided_count + _RETRY_BATCH_SIZE - 1) // _RETRY_BATCH_SIZE * _RETRY_BATCH_SIZE
        )
        run_simd_loop(
            padded_count,
            _RETRY_BATCH_SIZE,
            _propose_with_exact_test,
            state,
            undecided_indices,
            rng_states,
            proposals,
        )
        tested_count, undecided_count = undecided_count, 0
        for i in range(tested_count):
            disable_unrolling()
            flat_index = undecided_indices[i]
            state.scores[flat_index] = get_arm_field(state, _SHAPE_RATIO_FIELD)[flat_index] * proposals[i]
            undecided_indices[undecided_count], rng_states[undecided_count] = flat_index, rng_states[i]
            undecided_count += proposals[i] < 0


@jit_entry
def _sample_log_odds(state: PolicyState) -> None:
    """Fill `scores` with ln Gamma(α) - ln Gamma(β) samples. For α or β below 1, where the odds can overflow."""
    for flat_index in range(state.flat_size):
        alpha, beta = get_beta_parameters(state, flat_index)
        random_bits = draw_bits(state.arm_rng_keys[flat_index], state.step)
        state.scores[flat_index] = sample_log_gamma(draw_bits(random_bits, 0), alpha) - sample_log_gamma(
            draw_bits(random_bits, 1), beta
        )


_CACHED_SAMPLER_MODEL = build_closed_form_model(_cache_gamma_constants)._replace(fields=_FIELDS)


def build_beta_sampler(alpha: float, beta: float, forgetting: float) -> tuple[ModelKernels, PolicyKernel]:
    """Return the model for the prior Beta(alpha, beta), and a kernel that samples from its posterior.

    The kernel's scores are an increasing function of the sampled means: their odds or log odds.
    """
    model, sample_scores = (
        (ModelKernels(), _sample_log_odds) if min(alpha, beta) < 1 else (_CACHED_SAMPLER_MODEL, _sample_odds)
    )
    return model._replace(parameters=(alpha, beta), forgetting=forgetting), sample_scores
