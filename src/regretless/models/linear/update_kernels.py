"""Kernels that update a ridge model: by recursive least squares, or by accumulating rows and solving once.

`ridge_state` defines the symbols.
"""

import math

from regretless.core.types import FloatArray
from regretless.engine.model_kernels import accumulate_rewards
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import NativeStruct, call_kernel, offset_pointer
from regretless.models.base import get_header
from regretless.models.linear.diagonal_covariance import solve_diagonal_posterior, update_diagonal_posterior
from regretless.models.linear.feature_map import transform_row
from regretless.models.linear.ridge_state import (
    RESIDUAL_FIELD,
    RidgeState,
    cast_to_transformer,
    get_coefficients,
    get_gram_matrix,
    get_inverse_factor,
    get_ridge_state,
)
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.numerics.inverse_cholesky import (
    ONE,
    RELATIVE_TOLERANCE,
    add_covariance_diagonal,
    add_outer_product,
    add_outer_products,
    add_scaled_vector,
    add_transposed_product,
    compute_dot_product,
    compute_inverse_factor,
    compute_sparse_dot_product,
    find_nonzero_bands,
    get_packed_length_jit,
    get_packed_row,
    update_inverse_factor,
    whiten_vector,
)

BUFFER_ROW_COUNT = 48  # The number of rows whose outer products are added to G in one matrix product.
# A row is sparse if it has more features than the first, and more features per nonzero band than the second.
_SPARSE_FEATURE_COUNT, _SPARSE_FEATURES_PER_BAND = 128, 16
_RESIZE_SAMPLE_SCALE = 200.0  # After a resize, the reservoir accepts about this many consecutive rows.
_FLUSH_THRESHOLD = 1e-280  # Smaller magnitudes are set to 0 before they become subnormal, which is slow.
# An update that divides the variance of its row's prediction by more than this leaves too few digits in W.
_MAX_VARIANCE_RATIO = 1e26
# A posterior variance of more than this multiple of the prior variance shows that a factorization failed.
_MAX_VARIANCE_EXCESS = 100.0


class RowBuffers(NativeStruct):
    """Feature vectors whose outer products have not yet been added to G."""

    rows: FloatArray  # [model, BUFFER_ROW_COUNT, padded_feature_count] √weight × φ
    row_counts: FloatArray  # [model] The number of rows in use.


@jit_entry
def estimate_noise_variance(model: RidgeState) -> None:
    """Set σ² to its known value, or to the mean squared residual of all models and one pseudo-observation."""
    sum_squares, count = model.prior_noise_variance, 1.0
    if model.known_noise_variance < 0:
        for model_index in range(model.model_count):
            sum_squares += model.residual_sum_squares[model_index]
            count += model.observation_count[model_index]
    model.noise_variance = (
        sum_squares / count if model.known_noise_variance < 0 else model.known_noise_variance
    )


@jit_inline
def _factorize_with_jitter(model: RidgeState, model_index: int) -> None:
    """Compute one model's W, retrying with more diagonal jitter while collinear features make it diverge.

    Data can only reduce a variance, so one that is far above the prior's is due to rounding errors.
    """
    size, jitter = model.padded_feature_count, RELATIVE_TOLERANCE
    inverse_factor, gram = get_inverse_factor(model, model_index), get_gram_matrix(model, model_index)
    variances = model.gain
    while True:
        compute_inverse_factor(inverse_factor, size, gram, model.prior_precisions, model.scratch, jitter)
        for feature in range(size):
            variances[feature] = 0.0
        add_covariance_diagonal(inverse_factor, size, variances)
        is_stable = True
        for feature in range(size):
            prior_precision = (
                model.prior_precisions[feature] + jitter * get_packed_row(gram, feature)[0][feature]
            )
            is_stable &= variances[feature] * prior_precision <= _MAX_VARIANCE_EXCESS
        if is_stable or jitter > size:  # With that much jitter, the matrix is diagonally dominant.
            break
        jitter *= 100


@jit_inline
def _solve_full_posterior(model: RidgeState, model_index: int) -> None:
    """Solve one model's normal equations.

    With z = W(b + Λθ₀), the coefficients are Wᵀz and the residual sum of squares is Σ y² + θ₀ᵀΛθ₀ - |z|².
    """
    size, prior_moment = model.padded_feature_count, model.prior_precisions[0] * model.intercept_prior_mean
    inverse_factor, coefficients = (
        get_inverse_factor(model, model_index),
        get_coefficients(model, model_index),
    )
    _factorize_with_jitter(model, model_index)
    right_side = model.gain
    for feature in range(size):
        right_side[feature] = model.moment[model_index * model.feature_capacity + feature]
        coefficients[feature] = 0.0
    right_side[0] += prior_moment
    find_nonzero_bands(right_side, size, model.nonzero_indices)
    whiten_vector(inverse_factor, size, right_side, model.nonzero_indices, model.whitened)
    add_transposed_product(inverse_factor, size, model.whitened, coefficients)
    explained = compute_dot_product(model.whitened, model.whitened, size)
    model.residual_sum_squares[model_index] = max(
        model.sum_squared_rewards[model_index] + prior_moment * model.intercept_prior_mean - explained, 0.0
    )


@jit_entry
def solve_posteriors(model: RidgeState) -> None:
    """Recompute W, θ and σ² from the sufficient statistics, for the models that `solve_model_number` selects."""
    start, stop = max(model.solve_model_number - 1, 0), model.solve_model_number or model.model_count
    for model_index in range(start, stop):
        if model.is_diagonal:
            solve_diagonal_posterior(model, model_index)
        else:
            _solve_full_posterior(model, model_index)
        if not model.observation_count[model_index]:  # Exactly the prior, so that arms without data tie.
            get_coefficients(model, model_index)[0] = model.intercept_prior_mean
            model.residual_sum_squares[model_index] = 0.0
    estimate_noise_variance(model)


@jit_entry
def sum_variances(model: RidgeState, start: int, stop: int) -> None:
    """Write the diagonal of WᵀW, summed over the models from `start` to `stop`, to `model.gain`."""
    size = model.padded_feature_count
    for feature in range(size):
        model.gain[feature] = 0.0
    for model_index in range(start, stop):
        add_covariance_diagonal(get_inverse_factor(model, model_index), size, model.gain)


@jit_inline
def _discount_values(values: FloatArray, count: int, factor: float) -> None:
    for i in range(count):
        values[i] = values[i] * factor if abs(values[i]) > _FLUSH_THRESHOLD else 0.0


@jit_inline
def compute_discount_factor(state: PolicyState, discount_count: int) -> float:
    """Return a row's weight after `discount_count` discounts, each for `discount_interval` updates."""
    factor = math.pow(state.forgetting, get_ridge_state(state).discount_interval * discount_count)
    return factor if factor > _FLUSH_THRESHOLD else 0.0


@jit_function(fastmath="contract")
def discount_statistics(model: RidgeState, factor: float) -> None:
    """Multiply every sum over the data, and the weight of each row in the reservoir, by `factor`.

    The prior is not discounted, so the change to Λ + G has full rank, and `solve_posteriors` must follow.
    """
    size = model.padded_feature_count
    gram_length = size if model.is_diagonal else get_packed_length_jit(size)
    for model_index in range(model.model_count):
        _discount_values(get_gram_matrix(model, model_index), gram_length, factor)
    _discount_values(model.moment, model.model_count * model.feature_capacity, factor)
    _discount_values(model.sum_squared_rewards, model.model_count, factor)
    _discount_values(model.observation_count, model.model_count, factor)
    _discount_values(model.residual_sum_squares, model.model_count, factor)
    for row_index in range(model.reservoir_size):
        _discount_values(offset_pointer(model.reservoir_outcomes, 3 * row_index + 2), ONE, factor)


@jit_function(fastmath="contract")
def _update_reservoir(state: PolicyState, model: RidgeState, reward: float, weight: float) -> None:
    """Add the header's input row and its outcome to the reservoir, by reservoir sampling.

    Once the reservoir is full, row n + 1 replaces a random row with probability capacity / (n + 1), which keeps the
    sample uniform. It favors recent rows in two cases: under forgetting, n is the discounted count, and t updates
    after a resize, the probability is at least `_RESIZE_SAMPLE_SCALE` / (`_RESIZE_SAMPLE_SCALE` + t).
    """
    row_index = model.reservoir_size
    if row_index < model.reservoir_capacity:
        model.reservoir_size += 1
    else:
        random_bits = draw_bits(RandomBits(0), state.update_count)
        acceptance_probability = max(
            model.reservoir_size / (state.discounted_update_count + 1),
            _RESIZE_SAMPLE_SCALE / (_RESIZE_SAMPLE_SCALE + state.update_count - model.last_resize_update),
        )
        if sample_uniform(random_bits) > acceptance_probability:
            return
        row_index = int(sample_uniform(draw_bits(random_bits, 0)) * model.reservoir_size)
    header = get_header(state)
    stored_row = offset_pointer(model.reservoir_rows, row_index * model.reservoir_column_count)
    for column in range(header.column_count):
        stored_row[column] = header.row[column]
    for column in range(header.arm_column_count):
        stored_row[model.reservoir_column_count - 1 - column] = header.row[header.column_count + column]
    outcome = offset_pointer(model.reservoir_outcomes, 3 * row_index)
    outcome[0], outcome[1], outcome[2] = state.chosen_index[0], reward, weight


@jit_inline
def _record_outcome(state: PolicyState, model: RidgeState, model_index: int, weight: float) -> float:
    """Add the outcome in `state` to the reservoir and to the sums that do not involve φ. Return its y."""
    if model.centers_rewards and not state.update_count:
        model.reward_offset = state.reward[0]
    reward = state.reward[0] - model.reward_offset
    model.sum_squared_rewards[model_index] += weight * reward * reward
    model.observation_count[model_index] += weight
    if model.reservoir_capacity:
        _update_reservoir(state, model, reward, weight)
    accumulate_rewards(state)
    return reward


@jit_inline
def _has_lost_precision(model: RidgeState, model_index: int, variance_ratio: float) -> bool:
    """Return whether rounding errors have corrupted a recursive update. NaN counts as corruption.

    The exact θ fits no worse than θ₀, whose residual sum of squares is at most 2 Σ (y² + θ₀[0]²).
    """
    max_residual_sum = 4 * (
        model.sum_squared_rewards[model_index]
        + (model.observation_count[model_index] + model.prior_precisions[0]) * model.intercept_prior_mean**2
    )
    return not (
        variance_ratio <= _MAX_VARIANCE_RATIO and model.residual_sum_squares[model_index] <= max_residual_sum
    )


@jit_entry
def update_posterior(state: PolicyState) -> None:
    """The `learn` kernel: one step of square-root recursive least squares, in O(features²).

    It reads `ModelHeader.row`, `state.chosen_index[0]` and `state.reward[0]`. With the innovation e = y - θ · φ and
    the variance ratio s = 1 + |Wφ|², the residual after the update is e / s, and

        G += φφᵀ,  b += yφ,  θ += (e / s) × WᵀWφ,  residual sum of squares += e × e / s.

    W receives a rank-one update. If that loses precision, the model is solved again from G and b.
    """
    model, arm_index = get_ridge_state(state), state.chosen_index[0]
    if model.discount_interval and state.update_count % model.discount_interval == 0:
        discount_statistics(model, compute_discount_factor(state, ONE))
        call_kernel(model.solve_address, model)
    size, features = model.padded_feature_count, model.features
    model_index = 0 if model.is_shared else arm_index
    transform_row(cast_to_transformer(model.transformer_address), get_header(state).row, features)
    band_count = find_nonzero_bands(features, size, model.nonzero_indices)
    coefficients, reward = (
        get_coefficients(model, model_index),
        _record_outcome(state, model, model_index, 1.0),
    )
    innovation = reward - compute_sparse_dot_product(
        coefficients, features, model.nonzero_indices, band_count
    )
    variance_ratio = 1.0
    if model.is_diagonal:
        residual = update_diagonal_posterior(model, model_index, features, band_count, innovation)
    else:
        inverse_factor = get_inverse_factor(model, model_index)
        moment = offset_pointer(model.moment, model_index * model.feature_capacity)
        add_outer_product(
            get_gram_matrix(model, model_index), 1.0, features, model.nonzero_indices, band_count
        )
        add_scaled_vector(moment, reward, features, size)
        whiten_vector(inverse_factor, size, features, model.nonzero_indices, model.whitened)
        variance_ratio = update_inverse_factor(inverse_factor, size, model.whitened, model.gain)
        residual = innovation / variance_ratio
        add_scaled_vector(coefficients, residual, model.gain, size)
    model.residual_sum_squares[model_index] += innovation * residual
    if not model.is_diagonal and _has_lost_precision(model, model_index, variance_ratio):
        model.solve_model_number = model_index + 1
        call_kernel(model.solve_address, model)
        model.solve_model_number = 0
    estimate_noise_variance(model)
    if model.arm_offset_precision:
        _discount_values(get_arm_field(state, RESIDUAL_FIELD), state.arm_count, state.forgetting)
        get_arm_field(state, RESIDUAL_FIELD)[arm_index] += residual


@jit_inline
def accumulate_row(state: PolicyState, features: FloatArray, weight: float, row_buffers: RowBuffers) -> None:
    """Add the outcome in `state`, with φ = `features`, to the sufficient statistics, without updating W or θ.

    The addition to G may be buffered, so `flush_row_buffer` and then `solve_posteriors` must follow.
    """
    model = get_ridge_state(state)
    size, model_index = model.padded_feature_count, 0 if model.is_shared else state.chosen_index[0]
    reward = _record_outcome(state, model, model_index, weight)
    moment = offset_pointer(model.moment, model_index * model.feature_capacity)
    add_scaled_vector(moment, weight * reward, features, size)
    # For a wide one-hot row, a sparse outer product is faster than a part in a dense matrix product.
    band_count = (
        find_nonzero_bands(features, size, model.nonzero_indices) if size > _SPARSE_FEATURE_COUNT else size
    )
    if band_count * _SPARSE_FEATURES_PER_BAND < size:
        add_outer_product(
            get_gram_matrix(model, model_index), weight, features, model.nonzero_indices, band_count
        )
        return
    row_index = model_index * BUFFER_ROW_COUNT + int(row_buffers.row_counts[model_index])
    buffered_row, scale = offset_pointer(row_buffers.rows, row_index * size), math.sqrt(weight)
    for feature in range(size):
        buffered_row[feature] = scale * features[feature]
    row_buffers.row_counts[model_index] += 1
    if row_buffers.row_counts[model_index] == BUFFER_ROW_COUNT:
        flush_row_buffer(model, model_index, row_buffers)


@jit_function(fastmath="contract")
def flush_row_buffer(model: RidgeState, model_index: int, row_buffers: RowBuffers) -> None:
    """Add the outer products of one model's buffered rows to its G, and empty its buffer."""
    if row_buffers.row_counts[model_index]:
        size, row_count = model.padded_feature_count, int(row_buffers.row_counts[model_index])
        rows = offset_pointer(row_buffers.rows, model_index * BUFFER_ROW_COUNT * size)
        add_outer_products(get_gram_matrix(model, model_index), size, rows, row_count)
        row_buffers.row_counts[model_index] = 0
