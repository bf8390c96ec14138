"""Batch prediction for a ridge model, by tiles of contexts.

If each arm has a separate model with a full covariance, and there are no arm features, 16 contexts are predicted at
once. The variances |Wφ|² are most of the work, so they are computed in float32 if the models are large and well
conditioned. A context is predicted again in float64 if the rounding error could change the highest-scoring arm.
"""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from regretless.core.types import FloatArray
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    call_kernel,
    cast_pointer,
    create_struct_cast,
    get_entry_point,
    get_kernel_address,
    offset_pointer,
)
from regretless.models.base import ModelHeader, get_header, set_context
from regretless.models.linear.feature_map import transform_tile
from regretless.models.linear.predict_kernels import set_arm_prediction
from regretless.models.linear.ridge_state import (
    RidgeState,
    cast_to_transformer,
    get_coefficients,
    get_inverse_factor,
    get_ridge_state,
)
from regretless.models.linear.update_kernels import sum_variances
from regretless.numerics.blocked_products import (
    compute_tile_means,
    compute_tile_variances,
    find_nonzero_features,
    transpose_into_tile,
)
from regretless.numerics.inverse_cholesky import TILE_SIZE, get_packed_length, get_packed_length_jit

_GROUP_SIZE = 2 * TILE_SIZE  # Contexts that are predicted at once: two float64 tiles, or one float32 tile.
_OPERATIONS_PER_CALL = 10**8  # Bounds the duration of a kernel call, which Ctrl-C cannot interrupt.
# The relative error of float32 is about 6e-8 × the square root of the sum of the variance inflation factors.
_MAX_VARIANCE_INFLATION = 1e6
_TIE_TOLERANCE = 3e-4  # Two scores are nearly tied if they differ by at most this fraction of their bonuses.
_MAX_FLOAT32_SQUARE = (
    1e20  # A square above this, or below its inverse, is too close to the limits of float32.
)


class TileBuffers(NativeStruct):
    """The buffers for one group of contexts. Float32 data is stored in the bytes of float64 arrays."""

    uses_float32: FixedInt
    row_kernel_address: FixedInt  # Of the model's `predict` kernel for a single context.
    tiles: (
        FloatArray  # [3, feature, TILE_SIZE] φ for contexts 0 to 7, for 8 to 15, and for all 16 in float32.
    )
    float32_factors: ExternalArray  # [model, packed] W in float32.
    moments: FloatArray  # [arm, 2, _GROUP_SIZE] θ · φ, and then |Wφ|², which is float32 if `uses_float32`.


_cast_to_tile_buffers = create_struct_cast(TileBuffers)


@jit_function(fastmath="contract")
def _predict_context_group(
    model: RidgeState, buffers: TileBuffers, contexts: FloatArray, column_count: int, context_count: int
) -> None:
    """Fill `buffers.moments` for at most the first `_GROUP_SIZE` of `contexts` [context_count, column_count]."""
    size, tile_length = model.padded_feature_count, model.padded_feature_count * TILE_SIZE
    transformer = cast_to_transformer(model.transformer_address)
    float32_tile = offset_pointer(buffers.tiles, 2 * tile_length)
    for half in range(2):
        tile = offset_pointer(buffers.tiles, half * tile_length)
        row_count = max(0, min(context_count - half * TILE_SIZE, TILE_SIZE))
        rows = offset_pointer(contexts, half * TILE_SIZE * column_count)
        transform_tile(transformer, rows, column_count, row_count, model.features)
        transpose_into_tile(model.features, size, row_count, tile, TILE_SIZE)
        float32_half = offset_pointer(cast_pointer(float32_tile, np.float32), half * TILE_SIZE)
        for feature in range(size * buffers.uses_float32):
            for row_index in range(TILE_SIZE):
                float32_half[feature * _GROUP_SIZE + row_index] = tile[feature * TILE_SIZE + row_index]
    if model.computes_std:
        second_tile = offset_pointer(buffers.tiles, tile_length)
        find_nonzero_features(buffers.tiles, second_tile, size, model.nonzero_indices)
    for arm_index in range(model.model_count):
        means = offset_pointer(buffers.moments, 2 * arm_index * _GROUP_SIZE)
        variances = offset_pointer(means, _GROUP_SIZE)
        for half in range(2):
            tile = offset_pointer(buffers.tiles, half * tile_length)
            coefficients = get_coefficients(model, arm_index)
            compute_tile_means(coefficients, size, tile, offset_pointer(means, half * TILE_SIZE))
            if model.computes_std and not buffers.uses_float32:
                out = offset_pointer(variances, half * TILE_SIZE)
                compute_tile_variances(
                    get_inverse_factor(model, arm_index), size, tile, model.nonzero_indices, out
                )
        if buffers.uses_float32:
            factors = cast_pointer(buffers.float32_factors, np.float32)
            factor = offset_pointer(factors, arm_index * get_packed_length_jit(size))
            compute_tile_variances(factor, size, float32_tile, model.nonzero_indices, variances)


@jit_inline
def _has_near_tie(state: PolicyState) -> bool:
    """Run the policy's score kernel, and return whether an eligible arm nearly ties with the best one.

    Only the exploration bonus, a score minus `posterior_mean`, has float32 error.
    """
    call_kernel(state.score_address, state)
    best_arm, best_score = 0, -math.inf
    for arm in range(state.arm_count):
        if state.eligible[arm] and state.scores[arm] > best_score:
            best_arm, best_score = arm, state.scores[arm]
    is_near_tie = False
    for arm in range(state.arm_count):
        bonuses = abs(best_score - state.posterior_mean[best_arm]) + abs(
            state.scores[arm] - state.posterior_mean[arm]
        )
        if (
            best_score - state.scores[arm] <= _TIE_TOLERANCE * bonuses
            and state.eligible[arm]
            and arm != best_arm
        ):
            # Two arms without data tie exactly in any precision.
            is_near_tie |= state.reward_count[arm] + state.reward_count[best_arm] > 0
    return is_near_tie


@jit_inline
def _load_predictions(state: PolicyState, model: RidgeState, buffers: TileBuffers, row_index: int) -> bool:
    """Set all arms' predictions for one context of the group. Return False if a float32 variance is out of range."""
    is_in_range = True
    for arm_index in range(state.arm_count):
        means = offset_pointer(buffers.moments, 2 * arm_index * _GROUP_SIZE)
        variance = means[_GROUP_SIZE + row_index]
        if buffers.uses_float32:
            variance = cast_pointer(offset_pointer(means, _GROUP_SIZE), np.float32)[row_index]
            is_in_range &= 1 / _MAX_FLOAT32_SQUARE < variance < _MAX_FLOAT32_SQUARE
        set_arm_prediction(state, model, arm_index, means[row_index], variance)
    return is_in_range


@jit_entry
def _predict_from_tiles(state: PolicyState) -> None:
    """The `predict` kernel during a batch. It must be called for each `ModelHeader.batch_index` in order.

    The first call of each group computes the predictions of the whole group, and the others read them.
    """
    header, model = get_header(state), get_ridge_state(state)
    buffers, index = _cast_to_tile_buffers(model.tile_buffers_address), header.batch_index
    contexts = offset_pointer(header.batch_contexts, index * header.column_count)
    if index % _GROUP_SIZE == 0:
        _predict_context_group(model, buffers, contexts, header.column_count, header.batch_size - index)
    is_in_range = _load_predictions(state, model, buffers, index % _GROUP_SIZE)
    if buffers.uses_float32 and (not is_in_range or (state.score_address and _has_near_tie(state))):
        set_context(state, contexts)
        call_kernel(buffers.row_kernel_address, state)


def _convert_factors_to_float32(model: RidgeState, precisions: FloatArray) -> FloatArray | None:
    """Return each model's packed W in float32, or None if standard deviations could have under 4 correct digits.

    `precisions` [model, feature] is the diagonal of Λ + G. Its product with the diagonal of the inverse matrix
    gives the variance inflation factors.
    """
    for model_index, diagonal in enumerate(precisions):
        get_entry_point(sum_variances)(model.address, model_index, model_index + 1)
        variance_inflation = diagonal @ model.gain[: len(diagonal)]
        if variance_inflation > _MAX_VARIANCE_INFLATION or diagonal.max() > _MAX_FLOAT32_SQUARE:
            return None
    packed_length = get_packed_length(model.padded_feature_count)
    factors = model.inverse_factor.reshape(len(precisions), -1)[:, :packed_length]
    return factors.astype(np.float32).view(np.float64)


@contextlib.contextmanager
def open_tiled_batch(
    state: PolicyState,
    header: ModelHeader,
    model: RidgeState,
    row_count: int,
    get_precisions: Callable[[], FloatArray],
) -> Iterator[int]:
    """Implement `RewardModel.open_prediction_batch`, by tiles if the model and `row_count` allow it.

    `get_precisions` returns [model, feature], the diagonal of each model's posterior precision matrix.
    """
    row_kernel_address, size = state.predict_address, model.padded_feature_count
    try:
        if row_count > 4 and not (model.is_shared or header.arm_column_count or model.is_diagonal):
            buffers = TileBuffers(tiles=3 * size * TILE_SIZE, moments=2 * state.arm_count * _GROUP_SIZE)
            is_large = model.computes_std and size >= 32 and row_count >= 128
            if is_large and (factors := _convert_factors_to_float32(model, get_precisions())) is not None:
                buffers.uses_float32, buffers.float32_factors = True, factors
            buffers.row_kernel_address, model.tile_buffers_address = row_kernel_address, buffers.address
            state.predict_address, header.reads_batch = get_kernel_address(_predict_from_tiles), True
        yield _GROUP_SIZE * (1 + _OPERATIONS_PER_CALL // (state.arm_count * (size + 16) ** 2))
    finally:
        state.predict_address, header.reads_batch = row_kernel_address, False
