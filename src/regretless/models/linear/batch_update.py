"""Batch updates of a ridge model, equivalent to one update per row.

Between two refits the sufficient statistics do not depend on the order of the rows, so a long run of rows is
accumulated and the posterior is solved once.
"""

from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import get_entry_point, offset_pointer
from regretless.models.base import OutcomeBatch, get_header, load_outcome_row
from regretless.models.linear.feature_map import compute_nystroem_features, compute_term_features
from regretless.models.linear.ridge_state import RidgeState, cast_to_transformer, get_ridge_state
from regretless.models.linear.update_kernels import (
    BUFFER_ROW_COUNT,
    RowBuffers,
    accumulate_row,
    compute_discount_factor,
    discount_statistics,
    flush_row_buffer,
)
from regretless.numerics.inverse_cholesky import TILE_SIZE


@jit_entry
def _accumulate_batch(
    state: PolicyState, batch: OutcomeBatch, row_buffers: RowBuffers, start: int, stop: int
) -> None:
    """Transform rows `start` to `stop` of `batch`, a tile at a time, and add them to the sufficient statistics.

    Under forgetting, `update_posterior` discounts before each update whose index is a multiple of
    `discount_interval`. Here the existing statistics receive all of the batch's discounts first, and each row is
    weighted by the discounts that would follow it.
    """
    model = get_ridge_state(state)
    transformer, interval = cast_to_transformer(model.transformer_address), model.discount_interval
    last_update = state.update_count + stop - start - 1
    if interval:
        discount_count = last_update // interval - (state.update_count - 1) // interval
        discount_statistics(model, compute_discount_factor(state, discount_count))
    for tile_start in range(start, stop, TILE_SIZE):
        rows = range(tile_start, min(tile_start + TILE_SIZE, stop))
        for row in rows:
            input_row = offset_pointer(batch.contexts, row * batch.column_count)
            if batch.arm_column_count:
                load_outcome_row(state, batch, row)
                input_row = get_header(state).row
            compute_term_features(transformer, input_row, model.features, row - tile_start)
        compute_nystroem_features(transformer, model.features, len(rows))
        for row in rows:
            arm_index = state.chosen_index[0] = int(batch.arm_indices[row])
            state.reward[0] = batch.rewards[row]
            state.pending_count[arm_index] = max(state.pending_count[arm_index] - batch.is_pending, 0.0)
            if model.reservoir_capacity:  # The reservoir copies the row from the header.
                load_outcome_row(state, batch, row)
            weight = (
                compute_discount_factor(state, last_update // interval - state.update_count // interval)
                if interval
                else 1.0
            )
            features = offset_pointer(model.features, (row - tile_start) * model.padded_feature_count)
            accumulate_row(state, features, weight, row_buffers)
    for model_index in range(model.model_count):
        flush_row_buffer(model, model_index, row_buffers)


def should_accumulate(model: RidgeState, row_count: int) -> bool:
    """Return whether `accumulate_rows` and one solve are equivalent to single updates, and faster.

    A diagonal model and the arms' random intercepts sum residuals, which depend on the order of the rows.
    """
    is_faster = (
        row_count > model.model_count * (model.padded_feature_count // 16 + 2)
        or 0 < model.discount_interval < row_count
    )
    return is_faster and not (model.arm_offset_precision or model.is_diagonal)


def accumulate_rows(
    state: PolicyState, model: RidgeState, batch: OutcomeBatch, start: int, stop: int
) -> None:
    """Add rows `start` to `stop` to the sufficient statistics. The posterior is stale until it is solved."""
    row_buffers = RowBuffers(
        rows=model.model_count * BUFFER_ROW_COUNT * model.padded_feature_count, row_counts=model.model_count
    )
    get_entry_point(_accumulate_batch)(state.address, batch.address, row_buffers.address, start, stop)
