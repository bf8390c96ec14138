"""Kernels that predict each eligible arm's reward for one context.

The posterior of an arm's expected reward has mean θ · φ and standard deviation σ|Wφ|. `ridge_state` defines the
symbols. The kernels read their input from the `ModelHeader`, and write `posterior_mean` and `posterior_std`.
"""

import math

from regretless.core.types import FloatArray
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.models.base import get_arm_features, get_header
from regretless.models.linear.diagonal_covariance import compute_diagonal_variance
from regretless.models.linear.feature_map import (
    compute_nystroem_features,
    compute_term_features,
    transform_row,
)
from regretless.models.linear.ridge_state import (
    RESIDUAL_FIELD,
    RidgeState,
    cast_to_transformer,
    get_coefficients,
    get_inverse_factor,
    get_ridge_state,
)
from regretless.numerics.blocked_products import (
    compute_tile_means,
    compute_tile_variances,
    find_nonzero_features,
    transpose_into_tile,
)
from regretless.numerics.counter_rng import draw_bits
from regretless.numerics.inverse_cholesky import (
    BAND_SIZE,
    TILE_SIZE,
    ZERO,
    compute_dot_product,
    compute_sparse_dot_product,
    find_nonzero_bands,
    whiten_vector,
)
from regretless.numerics.samplers import sample_normal


@jit_inline
def get_noise_variance(state: PolicyState) -> float:
    """Return the variance of the reward noise: the configured value, or the current estimate."""
    return get_ridge_state(state).noise_variance


@jit_inline
def get_prior_count(state: PolicyState) -> float:
    """Return the precision of the prior on an arm's intercept, as a number of pseudo-observations."""
    model = get_ridge_state(state)
    return model.arm_offset_precision or model.prior_precisions[0]


@jit_inline
def set_arm_prediction(
    state: PolicyState, model: RidgeState, arm_index: int, mean: float, variance: float
) -> None:
    """Set an arm's `posterior_mean` and `posterior_std` from `mean` = θ · φ and `variance` = |Wφ|².

    If arms have random intercepts, that of an arm with n rewards is added. Its precision is
    n + `arm_offset_precision`, and its mean is the arm's sum of residuals divided by that precision.
    """
    if model.arm_offset_precision:
        precision = state.reward_count[arm_index] + model.arm_offset_precision
        mean = mean + get_arm_field(state, RESIDUAL_FIELD)[arm_index] / precision
        variance = variance + 1 / precision
    state.posterior_mean[arm_index] = mean + model.reward_offset
    std = math.sqrt(model.noise_variance) * math.sqrt(variance)  # The product of the variances can overflow.
    # Quadrature over the posterior needs a standard deviation above the rounding error of the mean.
    state.posterior_std[arm_index] = max(std, 1e-13 * abs(state.posterior_mean[arm_index]) + 1e-100)


@jit_function(fastmath="contract")
def _predict_arms(state: PolicyState, model: RidgeState, start: int, stop: int, features: FloatArray) -> None:
    """Predict for the eligible arms from `start` to `stop`, which all have φ = `features`.

    With `samples_jointly`, each arm's Wφ is left in its row of `model.whitened`.
    """
    size = model.padded_feature_count
    band_count = find_nonzero_bands(features, size, model.nonzero_indices)
    for arm_index in range(start, stop):
        if state.eligible[arm_index]:
            model_index, variance = 0 if model.is_shared else arm_index, 0.0
            inverse_factor = get_inverse_factor(model, model_index)
            whitened = offset_pointer(model.whitened, arm_index * size * model.samples_jointly)
            if model.computes_std and model.is_diagonal:
                variance = compute_diagonal_variance(model, model_index, features, band_count)
                for i in range(size * model.samples_jointly):
                    whitened[i] = inverse_factor[i] * features[i]
            elif model.computes_std:
                whiten_vector(inverse_factor, size, features, model.nonzero_indices, whitened)
                variance = compute_dot_product(whitened, whitened, size)
            coefficients = get_coefficients(model, model_index)
            mean = compute_sparse_dot_product(coefficients, features, model.nonzero_indices, band_count)
            set_arm_prediction(state, model, arm_index, mean, variance)


@jit_function(fastmath="contract")
def _predict_arm_group(state: PolicyState, model: RidgeState, start: int, stop: int, row_count: int) -> None:
    """Predict for the `row_count` eligible arms from `start` to `stop`, of which there are at most `TILE_SIZE`.

    `compute_term_features` has filled one row of `model.features` for each of them, in order.
    """
    size, tile = model.padded_feature_count, model.scratch
    means = offset_pointer(tile, size * TILE_SIZE)
    variances = offset_pointer(means, TILE_SIZE)
    compute_nystroem_features(cast_to_transformer(model.transformer_address), model.features, row_count)
    # The two paths round differently. Identical arms must tie, so the condition is the same for all groups.
    is_tiled = (
        model.is_shared
        and model.computes_std
        and not (model.samples_jointly or model.is_diagonal)
        and state.eligible_count[0] >= BAND_SIZE
    )
    if is_tiled:
        transpose_into_tile(model.features, size, row_count, tile, TILE_SIZE)
        find_nonzero_features(tile, tile, size, model.nonzero_indices)
        compute_tile_means(model.coefficients, size, tile, means)
        compute_tile_variances(model.inverse_factor, size, tile, model.nonzero_indices, variances)
    row_index = 0
    for arm_index in range(start, stop):
        if state.eligible[arm_index]:
            if is_tiled:
                set_arm_prediction(state, model, arm_index, means[row_index], variances[row_index])
            else:
                features = offset_pointer(model.features, row_index * size)
                _predict_arms(state, model, arm_index, arm_index + 1, features)
            row_index += 1


@jit_entry
def predict_rewards(state: PolicyState) -> None:
    """The `predict` kernel without arm features: one φ, computed from `ModelHeader.row`, serves all arms."""
    model = get_ridge_state(state)
    transform_row(cast_to_transformer(model.transformer_address), get_header(state).row, model.features)
    _predict_arms(state, model, ZERO, state.arm_count, model.features)


@jit_entry
def predict_with_arm_features(state: PolicyState) -> None:
    """The `predict` kernel with arm features: each eligible arm has its own φ.

    An arm's row of `ModelHeader.arm_rows` is copied after the context in `ModelHeader.row`, which is then
    transformed. The arms are predicted in groups of `TILE_SIZE`.
    """
    header, model = get_header(state), get_ridge_state(state)
    transformer, group_start, group_size = cast_to_transformer(model.transformer_address), ZERO, ZERO
    for arm_index in range(state.arm_count):
        if state.eligible[arm_index]:
            arm_features = get_arm_features(state, arm_index)
            for column in range(header.arm_column_count):
                header.row[header.column_count + column] = arm_features[column]
            compute_term_features(transformer, header.row, model.features, group_size)
            group_size += 1
        if group_size == TILE_SIZE or (group_size and arm_index == state.arm_count - 1):
            _predict_arm_group(state, model, group_start, arm_index + 1, group_size)
            group_start, group_size = arm_index + 1, 0


@jit_entry
def sample_shared_scores(state: PolicyState) -> None:
    """Set `state.scores` by Thompson sampling, with one sample of the shared coefficients for all arms.

    With z standard normal, θ + σWᵀz is a sample of the posterior, and an arm's score is θ · φ + (Wφ) · σz. The
    preceding prediction left θ · φ in `posterior_mean` and, with `samples_jointly`, Wφ in `model.whitened`.
    """
    model = get_ridge_state(state)
    size, noise = model.padded_feature_count, model.gain
    rng_key, noise_std = draw_bits(state.arm_rng_keys[0], state.step), math.sqrt(model.noise_variance)
    for feature in range(size):
        noise[feature] = noise_std * sample_normal(draw_bits(rng_key, feature))
    for arm_index in range(state.arm_count):
        if state.eligible[arm_index]:
            whitened = offset_pointer(model.whitened, arm_index * size)
            state.scores[arm_index] = state.posterior_mean[arm_index] + compute_dot_product(
                whitened, noise, size
            )
