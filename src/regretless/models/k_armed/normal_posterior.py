"""Posteriors of an unbounded mean: Normal if the noise variance is known, and Student's t if it is not.

`posterior_mean` is the posterior's location and `posterior_std` its scale. Under a flat prior, whose
precision is 0, the scale of an arm without rewards is infinite.
"""

import math

import numpy as np

from regretless.core.types import Array
from regretless.engine.model_kernels import ModelKernels, build_closed_form_model
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.simd import SimdVector, load_vector, store_vector, vectorize_over_lanes, where
from regretless.models.k_armed.normal_variates import get_variate_buffers, sample_normal_variates
from regretless.numerics import elementary_functions
from regretless.numerics.elementary_functions import f32

_PRIOR_MEAN, _PRIOR_PRECISION, _NOISE_STD = range(3)  # Slots of `model_parameters`.
DEGREES_OF_FREEDOM_FIELD = 0  # Index of the arm field that holds Student's degrees of freedom.
_STUDENT_FIELDS = (StateField("degrees_of_freedom", PER_ARM),)
_NOISE_PRIOR_COUNT = 4.0  # The pseudo-count of the prior estimate of the noise variance.


@jit_inline
def _set_normal_posterior(state: PolicyState, flat_index: int, count: float, reward_sum: float) -> None:
    """Apply the conjugate Normal update for a known noise variance σ².

    The prior counts as n₀ = σ² × prior precision rewards. After n rewards, the posterior has the mean
    (reward_sum + n₀ × prior mean) / (n + n₀) and the variance σ² / (n + n₀).
    """
    noise_variance = state.model_parameters[_NOISE_STD] ** 2
    prior_count = state.model_parameters[_PRIOR_PRECISION] * noise_variance
    count += prior_count
    state.posterior_mean[flat_index] = where(
        count > 0,
        (reward_sum + prior_count * state.model_parameters[_PRIOR_MEAN]) / count,
        state.model_parameters[_PRIOR_MEAN],
    )
    state.posterior_std[flat_index] = math.sqrt(noise_variance / count)


_KNOWN_NOISE_MODEL = build_closed_form_model(_set_normal_posterior)


def build_normal_model(
    noise_std: float, prior_mean: float, prior_std: float | None, forgetting: float
) -> ModelKernels:
    """Return the Normal model with the prior N(prior_mean, prior_std²), which is flat if `prior_std` is None."""
    return _KNOWN_NOISE_MODEL._replace(
        parameters=(prior_mean, prior_std**-2 if prior_std else 0.0, noise_std), forgetting=forgetting
    )


@vectorize_over_lanes
def _fill_prior_noise_variance(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Write the prior estimate of the noise variance to every arm's `posterior_std`, as a temporary.

    It is `model_parameters[_NOISE_STD]` squared or, if that is 0, the variance of all the lane's rewards.
    """
    variance = zero + state.model_parameters[_NOISE_STD] ** 2
    if state.model_parameters[_NOISE_STD] == 0:
        total_count, reward_sum, sum_squared_deviations = zero, zero, zero
        for arm in range(state.arm_count):
            total_count += load_vector(state.reward_count, arm * state.lane_count + lane, zero)
            reward_sum += load_vector(state.reward_sum, arm * state.lane_count + lane, zero)
        pooled_mean = reward_sum / total_count
        for arm in range(state.arm_count):
            flat_index = arm * state.lane_count + lane
            reward_count = load_vector(state.reward_count, flat_index, zero)
            mean_offset = load_vector(state.reward_sum, flat_index, zero) / reward_count - pooled_mean
            sum_squared_deviations += where(
                reward_count > 0.0,
                load_vector(state.sum_squared_deviations, flat_index, zero)
                + reward_count * mean_offset * mean_offset,
                0.0,
            )
        # While all rewards are equal, any variance above rounding error gives the same choices.
        variance = where(
            total_count > 0.0,
            sum_squared_deviations / total_count + 1e-24 * pooled_mean * pooled_mean + 1e-200,
            1.0,
        )
    for arm in range(state.arm_count):
        store_vector(state.posterior_std, arm * state.lane_count + lane, variance)


@jit_inline
def _set_student_posterior(state: PolicyState, flat_index: int) -> None:
    """Apply the conjugate update of a Normal-inverse-χ² prior, whose noise variance s₀² is in `posterior_std`.

    With n rewards of mean m, the prior mean μ₀, n₀ = s₀² × prior precision and ν₀ = `_NOISE_PRIOR_COUNT`:

        ν = ν₀ + n, or ν₀ + n - 1 under a flat prior
        location = (n m + n₀ μ₀) / (n + n₀)
        scale² = (ν₀ s₀² + sum_squared_deviations + n n₀ (m - μ₀)² / (n + n₀)) / (ν (n + n₀))
    """
    prior_noise_variance = state.posterior_std[flat_index]
    reward_count = state.reward_count[flat_index]
    reward_sum = state.reward_sum[flat_index]
    prior_mean = state.model_parameters[_PRIOR_MEAN]
    prior_count = state.model_parameters[_PRIOR_PRECISION] * prior_noise_variance
    effective_count = reward_count + prior_count
    prior_mean_residual = (
        prior_count * (reward_sum - reward_count * prior_mean) ** 2 / (reward_count * effective_count)
        if reward_count * prior_count > 0
        else 0.0
    )
    degrees_of_freedom = _NOISE_PRIOR_COUNT + (
        reward_count if prior_count > 0 else max(reward_count - 1, 0.0)
    )
    state.posterior_mean[flat_index] = where(
        effective_count > 0, (reward_sum + prior_count * prior_mean) / effective_count, prior_mean
    )
    state.posterior_std[flat_index] = math.sqrt(
        (
            _NOISE_PRIOR_COUNT * prior_noise_variance
            + state.sum_squared_deviations[flat_index]
            + prior_mean_residual
        )
        / (degrees_of_freedom * effective_count)
    )
    get_arm_field(state, DEGREES_OF_FREEDOM_FIELD)[flat_index] = degrees_of_freedom


@jit_entry
def _predict_student(state: PolicyState) -> None:
    """Recompute every arm's posterior, because the prior noise variance can depend on all arms."""
    _fill_prior_noise_variance(state)
    run_simd_loop(state.flat_size, 8, _set_student_posterior, state)


def build_student_model(
    prior_noise_std: float | None, prior_mean: float, prior_std: float | None, forgetting: float
) -> ModelKernels:
    """Return the Student's t model, in which each arm has its own unknown noise variance.

    `prior_noise_std` defaults to the standard deviation of all rewards so far. No scale is then assumed, and
    an arm whose first rewards were all 0 keeps a wide posterior. The prior of the mean is flat if `prior_std`
    is None.
    """
    parameters = (prior_mean, prior_std**-2 if prior_std else 0.0, prior_noise_std or 0.0)
    return ModelKernels(
        predict=_predict_student,
        parameters=parameters,
        forgetting=forgetting,
        tracks_variance=True,
        fields=_STUDENT_FIELDS,
    )


@jit_inline
def _scale_variate(state: PolicyState, flat_index: int, standard_variate: float) -> float:
    """Return location + scale × `standard_variate`, or infinity for an improper posterior."""
    scale = state.posterior_std[flat_index]
    return where(scale < math.inf, state.posterior_mean[flat_index] + scale * standard_variate, math.inf)


@jit_inline
def _set_normal_score(state: PolicyState, x_normals: Array, flat_index: int) -> None:
    state.scores[flat_index] = _scale_variate(state, flat_index, np.float64(x_normals[flat_index]))


@jit_entry
def sample_normal_scores(state: PolicyState) -> None:
    """Fill `scores` with samples from N(posterior_mean, posterior_std²). Uses the variate buffers in `scratch`."""
    sample_normal_variates(state)
    run_simd_loop(state.flat_size, 8, _set_normal_score, state, get_variate_buffers(state)[2])


@jit_inline(fastmath="contract")
def _set_squared_radius_factor(
    state: PolicyState, x_normals: Array, y_normals: Array, flat_index: int
) -> None:
    """Write (eᶻ - 1)/z to `scores`, where z = (x² + y²) / ν. Near z = 0, its Taylor series avoids cancellation."""
    z = (
        np.float64(
            x_normals[flat_index] * x_normals[flat_index] + y_normals[flat_index] * y_normals[flat_index]
        )
        / get_arm_field(state, DEGREES_OF_FREEDOM_FIELD)[flat_index]
    )
    state.scores[flat_index] = where(z > 1e-5, (elementary_functions.exp(z) - 1) / z, 1 + z / 2)


@jit_inline
def _set_student_score(state: PolicyState, x_normals: Array, flat_index: int) -> None:
    state.scores[flat_index] = _scale_variate(
        state, flat_index, np.float64(x_normals[flat_index] * np.sqrt(f32(state.scores[flat_index])))
    )


@jit_entry
def sample_student_scores(state: PolicyState) -> None:
    """Fill `scores` with samples from each arm's t posterior, by Bailey's polar method.

    For standard normals x and y, and z = (x² + y²) / ν, x √((eᶻ - 1)/z) has a t distribution with ν degrees
    of freedom. Uses the variate buffers in `scratch`.
    """
    sample_normal_variates(state)
    _, _, x_normals, y_normals = get_variate_buffers(state)
    run_simd_loop(state.flat_size, 16, _set_squared_radius_factor, state, x_normals, y_normals)
    run_simd_loop(state.flat_size, 8, _set_student_score, state, x_normals)
