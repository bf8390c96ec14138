"""Undiscounted backward induction for a growing horizon, where a new episode starts as soon as one ends.

If episodes are truncated, a value also depends on the *episode step*, the number of steps taken in the
current episode. A state's episode steps are contiguous columns, which are backed up as SIMD vectors.
"""

import math

import numpy as np

from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import SparseMdp
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    get_entry_point,
    offset_pointer,
)
from regretless.jit.simd import SimdVector, create_zero_vector, load_vector, store_vector, where

_VECTOR_WIDTH = 8


class BackwardInduction(NativeStruct):
    """The state of the recursion.

    A *table* is [state_count + 1, column_count], flattened. Its last row (termination) and its column
    `episode_length` (truncation) hold the value of a new episode.
    """

    state_count: FixedInt
    action_count: FixedInt
    episode_length: FixedInt  # 0 if episodes are not truncated; there is then one column.
    column_count: FixedInt  # `episode_length` rounded up to whole vectors, plus 1.
    tolerance: float  # The error allowed per step when testing for a period.
    remaining_steps: int  # The horizon solved so far.
    reference_steps: int  # The horizon at which `reference_values` was copied.
    period: int  # 0 until all reachable values have grown equally since `reference_steps`.
    row_offsets: IntArray  # [pair + 1]: the first entry of each pair
    successor_offsets: IntArray  # [entry]: the table offset of the successor at episode step 1
    probabilities: FloatArray  # [entry]
    mean_rewards: FloatArray  # [pair]
    start_distribution: FloatArray  # [state]
    value_tables: FloatArray  # [2, table]: the values for even and for odd `remaining_steps`
    reachable: FloatArray  # [table]: 1 or 0
    reference_values: FloatArray  # [table]: a copy of the values, renewed at growing intervals
    value_sums: FloatArray  # [table]: Σ (value - new episode's) from `reference_steps`, except the last
    optimal_returns: ExternalArray  # [remaining steps]: the value of a new episode
    q_values: ExternalArray  # [episode step, pair]


def create_backward_induction(
    model: SparseMdp, start_distribution: FloatArray, reachable: Array, episode_length: int, tolerance: float
) -> BackwardInduction:
    """Return the recursion at 0 remaining steps.

    `model` must hold probabilities, with its entries in order of their pairs. `reachable` is [episode step,
    state].
    """
    state_count = len(start_distribution)
    column_count = -(-episode_length // _VECTOR_WIDTH) * _VECTOR_WIDTH + 1
    reachable_table = np.zeros((state_count + 1, column_count))
    reachable_table[:state_count, : len(reachable)] = reachable.T
    arrays = {
        "row_offsets": np.append(model.row_starts, len(model.weights)),
        "successor_offsets": model.successors * column_count + bool(episode_length),
        "probabilities": model.weights,
        "mean_rewards": model.mean_rewards,
        "start_distribution": start_distribution,
        "reachable": reachable_table.ravel(),
    }
    lengths = {name: len(array) for name, array in arrays.items()}
    induction = BackwardInduction(
        **lengths,
        value_tables=2 * reachable_table.size,
        reference_values=reachable_table.size,
        value_sums=reachable_table.size,
    )
    sizes = {
        "state_count": state_count,
        "action_count": model.action_count,
        "episode_length": episode_length,
        "column_count": column_count,
    }
    for name, value in (arrays | sizes | {"tolerance": tolerance, "optimal_returns": np.zeros(1)}).items():
        setattr(induction, name, value)
    return induction


@jit_inline(fastmath="contract")
def _compute_q_value(
    induction: BackwardInduction, pair: int, next_values: FloatArray, zero: SimdVector
) -> SimdVector:
    """Return r + E[V] for `pair`, at one episode step or, if `zero` is a vector, at consecutive ones."""
    value = zero + induction.mean_rewards[pair]
    entry, row_end = induction.row_offsets[pair], induction.row_offsets[pair + 1]
    while True:  # Every pair has an entry. LLVM would unroll a `range`, which slows short rows.
        value += induction.probabilities[entry] * load_vector(
            next_values, induction.successor_offsets[entry], zero
        )
        entry += 1
        if entry >= row_end:
            return value


@jit_inline
def _compute_state_value(
    induction: BackwardInduction, state: int, next_values: FloatArray, zero: SimdVector
) -> SimdVector:
    best_value = zero - math.inf
    for pair in range(state * induction.action_count, (state + 1) * induction.action_count):
        value = _compute_q_value(induction, pair, next_values, zero)
        best_value = where(value > best_value, value, best_value)
    return best_value


@jit_inline
def _get_value_table(induction: BackwardInduction, remaining_steps: int) -> FloatArray:
    return offset_pointer(
        induction.value_tables, remaining_steps % 2 * (induction.state_count + 1) * induction.column_count
    )


@jit_inline
def _is_periodic(induction: BackwardInduction) -> bool:
    """Return whether every reachable value has grown by as much as a new episode's since `reference_steps`."""
    current_values = _get_value_table(induction, induction.remaining_steps)
    terminal_offset = induction.state_count * induction.column_count
    growth = current_values[terminal_offset] - induction.reference_values[terminal_offset]
    max_error = induction.tolerance * (induction.remaining_steps - induction.reference_steps) + 1e-14 * abs(
        current_values[terminal_offset]
    )
    index = 0
    while (
        index < terminal_offset
        and induction.reachable[index]
        * abs(current_values[index] - induction.reference_values[index] - growth)
        <= max_error
    ):
        index += 1
    return index == terminal_offset


@jit_entry
def _run_induction_steps(induction: BackwardInduction, horizon: int) -> None:
    """Apply the Bellman backup V = maxₐ (r + E[V]) until `remaining_steps` is `horizon` or a period is found.

    Each step appends the value of a new episode to `optimal_returns`. Periods are found as in Brent's cycle
    detection: the values are compared with a reference copy, which is renewed each time the horizon grows by
    a quarter.
    """
    state_count = induction.state_count
    episode_length = induction.episode_length
    column_count = induction.column_count
    terminal_offset, table_size = state_count * column_count, (state_count + 1) * column_count
    while induction.remaining_steps < horizon and not induction.period:
        next_values = _get_value_table(induction, induction.remaining_steps)
        current_values = _get_value_table(induction, induction.remaining_steps + 1)
        if induction.remaining_steps == induction.reference_steps * 5 // 4 + 8:
            induction.reference_steps = induction.remaining_steps
            for index in range(table_size):
                induction.reference_values[index], induction.value_sums[index] = next_values[index], 0.0
        new_episode_value, next_episode_value = 0.0, next_values[terminal_offset]
        for index in range(table_size):
            induction.value_sums[index] += next_values[index] - next_episode_value
        for state in range(state_count):
            if not episode_length:
                current_values[state] = _compute_state_value(induction, state, next_values, 0.0)
            for column in range(0, episode_length, _VECTOR_WIDTH):
                best_values = _compute_state_value(
                    induction, state, offset_pointer(next_values, column), create_zero_vector(_VECTOR_WIDTH)
                )
                store_vector(current_values, state * column_count + column, best_values)
            new_episode_value += induction.start_distribution[state] * current_values[state * column_count]
        for index in range(terminal_offset, table_size):
            current_values[index] = new_episode_value
        for state in range(state_count if episode_length else 0):
            current_values[state * column_count + episode_length] = new_episode_value
        induction.remaining_steps += 1
        induction.optimal_returns[induction.remaining_steps] = new_episode_value
        if _is_periodic(induction):
            induction.period = induction.remaining_steps - induction.reference_steps


def extend_horizon(induction: BackwardInduction, horizon: int) -> None:
    """Extend the recursion to `horizon` steps, or until it is periodic. An interrupt leaves it consistent."""
    if horizon >= len(induction.optimal_returns):
        require_memory(
            24 * horizon,
            f"the optimal returns for a horizon of {horizon:,}, which are not periodic here,",
            "use a shorter horizon",
        )
        induction.optimal_returns = np.pad(induction.optimal_returns, (0, horizon + 1))
    get_entry_point(_run_induction_steps)(induction.address, horizon)


@jit_entry
def _fill_action_values(induction: BackwardInduction) -> None:
    pair_count = induction.state_count * induction.action_count
    next_values = _get_value_table(induction, induction.remaining_steps - 1)
    if induction.period:  # No further step will run, so that table can be overwritten.
        for index in range((induction.state_count + 1) * induction.column_count):
            next_values[index] = induction.value_sums[index] / induction.period
    for column in range(max(induction.episode_length, 1)):
        for pair in range(pair_count):
            induction.q_values[column * pair_count + pair] = _compute_q_value(
                induction, pair, offset_pointer(next_values, column), 0.0
            )


def compute_action_values(induction: BackwardInduction) -> FloatArray:
    """Return Q [episode step, pair] at the current horizon.

    If the recursion is periodic, the result is the mean over one period, up to a constant.
    """
    induction.q_values = np.empty((max(induction.episode_length, 1), len(induction.mean_rewards)))
    get_entry_point(_fill_action_values)(induction.address)
    return induction.references.pop("q_values")
