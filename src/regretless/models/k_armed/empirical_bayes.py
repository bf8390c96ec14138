"""Empirical Bayes posteriors: the prior is estimated from all arms of a lane, so none has to be configured.

The prior is weak. It sets the location and scale of the means, and never implies that the arms are similar.
Before each choice, the `predict` kernels write `posterior_mean` and the arm fields for the effective count,
variance and variance slope.
"""

from regretless.core.types import FloatArray
from regretless.engine.model_kernels import ModelKernels, accumulate_rewards
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.simd import SimdVector, load_vector, store_vector, vectorize_over_lanes, where

_SKEW_FIELD = 0  # Unbounded rewards only: the third central moment divided by the second.
EFFECTIVE_COUNT_FIELD = 1  # The reward count plus the prior's pseudo-count.
VARIANCE_FIELD = 2  # The variance of one reward.
VARIANCE_SLOPE_FIELD = 3  # The derivative of that variance with respect to the mean.

_CACHE_FIELDS = tuple(StateField(name, PER_ARM) for name in ("effective_count", "variance", "variance_slope"))
_BETA_FIELDS = StateField("unused_skew", PER_ARM), *_CACHE_FIELDS
# The skew only refines the posterior, so it may restart from 0 or be dropped at any time.
_NORMAL_FIELDS = (
    StateField("skew", PER_ARM, key="skew", is_discardable=True, is_optional=True),
    *_CACHE_FIELDS,
)

_NOISE_PRIOR_COUNT = 8.0  # The pseudo-count of the pooled noise variance in an arm's own estimate.
_TINY = 1e-200  # Keeps denominators positive.


@jit_inline
def _fill_all_arms(state: PolicyState, target: FloatArray, lane: int, value: SimdVector) -> None:
    for arm in range(state.arm_count):
        store_vector(target, arm * state.lane_count + lane, value)


@jit_inline
def _compute_prior_count(prior_mean: SimdVector) -> SimdVector:
    """Return α + β of the widest Beta prior with `prior_mean` and a bounded density, for which min(α, β) = 1."""
    return 1.0 / where(prior_mean > 0.5, 1.0 - prior_mean, prior_mean)


@vectorize_over_lanes
def _estimate_beta_prior(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Write the prior mean to every arm's `posterior_mean`.

    It is `mean_over_arms` if that exceeds ½, and otherwise min(`mean_over_pulls`, ½). The prior therefore
    stays uniform while good and bad arms are mixed, and never puts an untried arm far below the best one.
    """
    weighted_sum, weighted_count = zero + 1.0, zero + 2.0
    for arm in range(state.arm_count):
        weighted_sum += load_vector(state.reward_sum, arm * state.lane_count + lane, zero)
        weighted_count += load_vector(state.reward_count, arm * state.lane_count + lane, zero)
    mean_over_pulls = weighted_sum / weighted_count
    prior_count = _compute_prior_count(mean_over_pulls)
    weighted_sum, weighted_count = 1.0 / prior_count, 2.0 / prior_count
    for arm in range(state.arm_count):  # An arm's weight grows from 0 to 1 with its reward count.
        reward_count = load_vector(state.reward_count, arm * state.lane_count + lane, zero)
        weight = 1.0 / (reward_count + prior_count)
        weighted_sum += weight * load_vector(state.reward_sum, arm * state.lane_count + lane, zero)
        weighted_count += weight * reward_count
    mean_over_arms = weighted_sum / weighted_count
    _fill_all_arms(
        state,
        state.posterior_mean,
        lane,
        where(mean_over_arms > 0.5, mean_over_arms, where(mean_over_pulls > 0.5, 0.5, mean_over_pulls)),
    )


@jit_entry
def _predict_beta(state: PolicyState) -> None:
    """Estimate the Beta prior, and write each arm's posterior.

    With the prior mean m and pseudo-count n₀, the posterior mean is p = (reward_sum + n₀ m) / (n + n₀). A
    reward has the variance dispersion × p(1 - p), whose slope in p is dispersion × (1 - 2p).
    """
    _estimate_beta_prior(state)
    for flat_index in range(state.flat_size):
        reward_count = state.reward_count[flat_index]
        reward_sum = state.reward_sum[flat_index]
        prior_count = _compute_prior_count(state.posterior_mean[flat_index])
        mean = (reward_sum + prior_count * state.posterior_mean[flat_index]) / (reward_count + prior_count)
        # The sample variance as a fraction of the Bernoulli variance, with pseudo-rewards of one 0 and one 1.
        dispersion = (
            (state.sum_squared_deviations[flat_index] + 0.5)
            * reward_count
            / (reward_sum * (reward_count - reward_sum) + 0.5 * reward_count)
        )
        dispersion = dispersion if dispersion < 1 - 1e-6 else 1.0  # Rounding must not break a tie.
        state.posterior_mean[flat_index], get_arm_field(state, EFFECTIVE_COUNT_FIELD)[flat_index] = (
            mean,
            reward_count + prior_count,
        )
        get_arm_field(state, VARIANCE_FIELD)[flat_index] = dispersion * mean * (1 - mean)
        get_arm_field(state, VARIANCE_SLOPE_FIELD)[flat_index] = dispersion * (1 - 2 * mean)


@jit_entry
def _learn_with_skew(state: PolicyState) -> None:
    """Update the chosen arm's skew M₃ / M₂, then the shared statistics. Mₖ is the sum of k-th power deviations.

    This is the one-pass moment update. With the discounted count n and δ = (reward - mean) / (n + 1), M₂
    grows by n(n + 1)δ², and M₃ by (n - 1)n(n + 1)δ³ - 3δM₂.
    """
    skew = get_arm_field(state, _SKEW_FIELD)
    for lane in range(state.lane_count):
        flat_index = state.chosen_index[lane]
        count = state.reward_count[flat_index] * state.forgetting
        sum_squared_deviations = state.sum_squared_deviations[flat_index] * state.forgetting
        mean_shift = (state.reward[lane] - state.reward_sum[flat_index] / state.reward_count[flat_index]) / (
            count + 1
        )
        added_squares = mean_shift * mean_shift * count * (count + 1)
        if added_squares > 0:
            old_fraction = sum_squared_deviations / (sum_squared_deviations + added_squares)
            skew[flat_index] = (
                old_fraction * (skew[flat_index] - 3 * mean_shift)
                + (1 - old_fraction) * (count - 1) * mean_shift
            )
    accumulate_rewards(state)


@jit_inline
def _estimate_variance_slope(state: PolicyState, lane: int, zero: SimdVector) -> SimdVector:
    """Return the pooled skew s = ΣM₃ / ΣM₂, shrunk to s - h²/s, or 0 unless s exceeds h, two standard errors."""
    count, second_moment_sum, third_moment_sum = zero + _TINY, zero + _TINY, zero
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        sum_squared_deviations = load_vector(state.sum_squared_deviations, flat_index, zero)
        count = count + load_vector(state.reward_count, flat_index, zero)
        second_moment_sum = second_moment_sum + sum_squared_deviations
        third_moment_sum += sum_squared_deviations * load_vector(
            get_arm_field(state, _SKEW_FIELD), flat_index, zero
        )
    slope, squared_threshold = (
        third_moment_sum / second_moment_sum,
        4 * 6 * second_moment_sum / (count * count),
    )  # (2 standard errors)²
    return where(
        slope > 0.0, where(slope * slope > squared_threshold, slope - squared_threshold / slope, 0.0), 0.0
    )


@vectorize_over_lanes
def _estimate_normal_prior(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Estimate the lane's prior by the method of moments, and write it to every arm.

    `posterior_mean` gets the average of the tried arms' sample means, and `posterior_std` the prior
    *variance*: the between-arm variance plus the noise variance. `VARIANCE_FIELD` gets the pooled noise
    variance, and `VARIANCE_SLOPE_FIELD` the pooled skew.
    """
    tried_arm_count, prior_mean, noise_weight_sum, noise_variance = zero + _TINY, zero, zero, zero
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        reward_count = load_vector(state.reward_count, flat_index, zero)
        weight = where(reward_count > 1.0, 1.0, reward_count)  # Fractional only with forgetting.
        sample_mean = load_vector(state.reward_sum, flat_index, zero) / (reward_count + _TINY)
        noise_weight = 1.0 / (reward_count - weight + _NOISE_PRIOR_COUNT)
        store_vector(state.posterior_mean, flat_index, sample_mean)
        tried_arm_count, prior_mean = tried_arm_count + weight, prior_mean + weight * sample_mean
        noise_weight_sum = noise_weight_sum + noise_weight * (reward_count - weight)
        noise_variance = noise_variance + noise_weight * load_vector(
            state.sum_squared_deviations, flat_index, zero
        )
    prior_mean, between_arm_variance = prior_mean / tried_arm_count, zero
    for arm in range(state.arm_count):
        reward_count = load_vector(state.reward_count, arm * state.lane_count + lane, zero)
        offset = load_vector(state.posterior_mean, arm * state.lane_count + lane, zero) - prior_mean
        between_arm_variance += where(reward_count > 1.0, 1.0, reward_count) * offset * offset
    # While all rewards are equal, any variance above rounding error gives the same choices.
    between_arm_variance = (
        between_arm_variance / where(tried_arm_count > 2.0, tried_arm_count - 1.0, 1.0)
        + 1e-24 * prior_mean * prior_mean
        + _TINY
    )
    # Add one pseudo-arm whose noise variance is the between-arm variance, because one reward per arm cannot
    # separate the two.
    noise_variance = (noise_variance + between_arm_variance) / (noise_weight_sum + 1.0)
    _fill_all_arms(state, state.posterior_mean, lane, prior_mean)
    _fill_all_arms(state, state.posterior_std, lane, between_arm_variance + noise_variance)
    _fill_all_arms(state, get_arm_field(state, VARIANCE_FIELD), lane, noise_variance)
    _fill_all_arms(
        state, get_arm_field(state, VARIANCE_SLOPE_FIELD), lane, _estimate_variance_slope(state, lane, zero)
    )


@jit_inline
def get_degrees_of_freedom(state: PolicyState, flat_index: int) -> float:
    """Return the degrees of freedom of `VARIANCE_FIELD` in the Normal model."""
    return max(state.reward_count[flat_index] - 1, 0.0) + _NOISE_PRIOR_COUNT


@jit_entry
def _predict_normal(state: PolicyState) -> None:
    """Estimate the Normal prior, and write each arm's posterior.

    The arm's noise variance σ² is its sample variance, shrunk towards the pooled one. The prior then counts
    as n₀ = σ² / prior variance rewards, and the posterior mean is (reward_sum + n₀ × prior mean) / (n + n₀).
    """
    _estimate_normal_prior(state)
    for flat_index in range(state.flat_size):
        variance = (
            state.sum_squared_deviations[flat_index]
            + _NOISE_PRIOR_COUNT * get_arm_field(state, VARIANCE_FIELD)[flat_index]
        ) / get_degrees_of_freedom(state, flat_index)
        prior_count = variance / state.posterior_std[flat_index]
        effective_count = state.reward_count[flat_index] + prior_count
        state.posterior_mean[flat_index] = (
            state.reward_sum[flat_index] + prior_count * state.posterior_mean[flat_index]
        ) / effective_count
        get_arm_field(state, VARIANCE_FIELD)[flat_index] = variance
        get_arm_field(state, EFFECTIVE_COUNT_FIELD)[flat_index] = effective_count


def build_pooled_beta_model(forgetting: float) -> ModelKernels:
    """Return the model for rewards in [0, 1]. Posteriors are narrower where rewards vary less than Bernoulli ones."""
    return ModelKernels(
        predict=_predict_beta, forgetting=forgetting, tracks_variance=True, fields=_BETA_FIELDS
    )


def build_pooled_normal_model(forgetting: float) -> ModelKernels:
    """Return the model for unbounded rewards, which is equivariant to shifting and scaling them."""
    return ModelKernels(
        predict=_predict_normal,
        learn=_learn_with_skew,
        forgetting=forgetting,
        tracks_variance=True,
        fields=_NORMAL_FIELDS,
    )
