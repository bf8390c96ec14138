"""Dynamic programming on a `SparseMdp`: value iteration, policy iteration, forward search and backward induction.

A *pair* is the index state × action_count + action. `q_values` is [pair]. `values` is [state_count + 1],
whose last entry is the terminal state's. An optimistic agent gives an unknown pair an infinite reward and
passes a finite `max_value`, which caps every value.
"""

import math

import numpy as np

from regretless.core.types import FloatArray, IntArray
from regretless.engine.mdp_types import MAX_EPISODE_LENGTH, SparseMdp, find_max_score
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.loop_hints import disable_unrolling
from regretless.planning.discounting import validate_horizon_and_discount

_RELATIVE_ROUNDING_ERROR = 1e-13


@jit_inline(native_only=True)
def compute_expected_value(model: SparseMdp, pair: int, values: FloatArray) -> float:
    """Return E[V(next state)] for `pair`, or 0 if it has no successors."""
    row_start, total = model.row_starts[np.uint64(pair)], 0.0
    for entry in range(row_start, row_start + model.row_lengths[np.uint64(pair)]):
        disable_unrolling()
        total += model.weights[np.uint64(entry)] * values[np.uint64(model.successors[np.uint64(entry)])]
    return total / model.weight_sums[np.uint64(pair)] if total else 0.0


@jit_inline(native_only=True)
def back_up_state(
    model: SparseMdp, state: int, values: FloatArray, discount: float, max_value: float, q_values: FloatArray
) -> float:
    """The Bellman backup: set the `q_values` of `state` to min(max_value, r + γ E[V]), and return the highest."""
    best_value = -math.inf
    for pair in range(state * model.action_count, (state + 1) * model.action_count):
        disable_unrolling()
        value = min(
            max_value,
            model.mean_rewards[np.uint64(pair)] + discount * compute_expected_value(model, pair, values),
        )
        q_values[np.uint64(pair)] = value
        best_value = max(best_value, value)
    return best_value


@jit_entry
def run_value_iteration(
    model: SparseMdp,
    q_values: FloatArray,
    values: FloatArray,
    discount: float,
    max_value: float,
    can_terminate: bool,
    tolerance: float,
    max_sweeps: int,
) -> tuple[int, float]:
    """Update `q_values` and `values` in place by value iteration, and return (sweep count, residual).

    The residual is the span of the last sweep's changes, or 0 once that is within `tolerance` or rounding
    error. A change common to all states would decay only as γⁿ, so it is extrapolated to its limit, change ×
    γ / (1 - γ) (MacQueen's bounds). If `can_terminate`, the span includes the terminal state's change of 0.
    """
    state_count, residual = len(values) - 1, math.inf
    for sweep in range(max_sweeps):
        for state in range(state_count):
            back_up_state(model, state, values, discount, max_value, q_values)
        min_change, max_change = (0.0, 0.0) if can_terminate else (math.inf, -math.inf)
        max_magnitude = 0.0
        for state in range(state_count):
            value = find_max_score(q_values, state * model.action_count, model.action_count)
            min_change = min(min_change, value - values[state])
            max_change = max(max_change, value - values[state])
            values[state], max_magnitude = value, max(max_magnitude, abs(value))
        shift = (max(min_change, 0.0) + min(max_change, 0.0)) * discount / (1 - discount)
        if shift:
            for state in range(state_count):
                values[state] = min(max_value, values[state] + shift)
            for pair in range(len(q_values)):
                q_values[pair] = min(max_value, q_values[pair] + shift)
        residual = max_change - min_change
        if residual <= max(tolerance, _RELATIVE_ROUNDING_ERROR * max_magnitude):
            return sweep + 1, 0.0
    return max_sweeps, residual


@jit_function(cache=True, native_only=True)
def run_policy_iteration(
    model: SparseMdp,
    q_values: FloatArray,
    values: FloatArray,
    policy: IntArray,
    discount: float,
    max_value: float,
    tolerance: float,
) -> None:
    """Run policy iteration from `policy` [state], updating it, `q_values` and `values` in place.

    Each iteration evaluates the policy by Gauss-Seidel sweeps, and then switches to the greedy action
    wherever that is better by more than the evaluation error. It ends when no action changes.
    """
    state_count, is_stable = len(values) - 1, False
    while not is_stable:
        max_change, max_magnitude = math.inf, 0.0
        while max_change > max(tolerance * (1 - discount), _RELATIVE_ROUNDING_ERROR * max_magnitude):
            max_change = 0.0
            for state in range(state_count):
                pair = state * model.action_count + policy[state]
                value = min(
                    max_value,
                    model.mean_rewards[pair] + discount * compute_expected_value(model, pair, values),
                )
                max_change = max(max_change, abs(value - values[state]))
                max_magnitude = max(max_magnitude, abs(value))
                values[state] = value
        is_stable = True
        margin = max(
            tolerance, _RELATIVE_ROUNDING_ERROR * max_magnitude / (1 - discount)
        )  # The evaluation error.
        for state in range(state_count):
            first_pair = state * model.action_count
            best_value = back_up_state(model, state, values, discount, max_value, q_values)
            if best_value > q_values[first_pair + policy[state]] + margin:
                is_stable = False
                for action in range(model.action_count):
                    if q_values[first_pair + action] == best_value:
                        policy[state] = action


@jit_function(cache=True, native_only=True)
def run_forward_search(
    model: SparseMdp,
    root: int,
    depth: int,
    q_values: FloatArray,
    values: FloatArray,
    scratch: IntArray,
    discount: float,
    max_value: float,
) -> None:
    """Set the `q_values` of `root` by expectimax search to `depth`, with leaves valued at `max_value`.

    A breadth-first search lists the reachable states, which merges branches that meet. Each layer, from the
    deepest up, then backs up the prefix of that list within its depth. `scratch` is [2, state]: the queue,
    and each state's level, which is 1 for the root. The levels must be 0 on entry, and are 0 on return.
    """
    queue, levels, state_count = scratch[0], scratch[1], len(values) - 1
    queue[0], levels[root], queue_length, head = root, 1, 1, 0
    while head < queue_length:
        state = queue[head]
        values[state] = max_value
        head += 1
        if levels[state] > depth:
            continue
        for pair in range(state * model.action_count, (state + 1) * model.action_count):
            for entry in range(model.row_starts[pair], model.row_starts[pair] + model.row_lengths[pair]):
                successor = model.successors[entry]
                if successor < state_count and not levels[successor]:
                    queue[queue_length], levels[successor] = successor, levels[state] + 1
                    queue_length += 1
    prefix_length = queue_length
    for layer in range(depth, 0, -1):
        while levels[queue[prefix_length - 1]] > layer:
            prefix_length -= 1
        for position in range(prefix_length):
            back_up_state(model, queue[position], values, discount, max_value, q_values)
        for position in range(prefix_length):
            values[queue[position]] = find_max_score(
                q_values, queue[position] * model.action_count, model.action_count
            )
    for position in range(queue_length):
        levels[queue[position]] = 0


@jit_entry
def run_backward_induction(
    model: SparseMdp, q_values: FloatArray, values: FloatArray, max_values: FloatArray
) -> None:
    """Fill `q_values` [episode step, pair] with undiscounted finite-horizon values, capped by `max_values` [step].

    `values` [2, state_count + 1] is scratch for the values of two consecutive steps.
    """
    state_count = values.shape[1] - 1
    for state in range(state_count + 1):
        values[0, state] = values[1, state] = 0.0
    for completed_steps in range(len(q_values)):
        episode_step = len(q_values) - 1 - completed_steps
        next_values = values[completed_steps & 1]
        current_values = values[1 - (completed_steps & 1)]
        step_q_values = q_values[episode_step]
        for state in range(state_count):
            current_values[state] = back_up_state(
                model, state, next_values, 1.0, max_values[episode_step], step_q_values
            )


def resolve_objective(discount: float | None, steps: int | None) -> tuple[float, float]:
    """Return (steps, discount). Steps default to infinity; the discount to 1 with `steps`, and 0.99 without."""
    return validate_horizon_and_discount(
        0.99 if discount is None and steps is None else discount, steps, "steps", MAX_EPISODE_LENGTH
    )


@jit_entry
def _run_backward_steps(
    model: SparseMdp,
    q_values: FloatArray,
    values: FloatArray,
    discount: float,
    first_step: int,
    stop_step: int,
) -> None:
    """Run steps `first_step` to `stop_step` of discounted backward induction, alternating the rows of `values`."""
    for completed_steps in range(first_step, stop_step):
        next_values, current_values = values[completed_steps & 1], values[1 - (completed_steps & 1)]
        for state in range(len(current_values) - 1):
            current_values[state] = back_up_state(model, state, next_values, discount, math.inf, q_values)


def solve_q_values(model: SparseMdp, discount: float | None, steps: int | None) -> FloatArray:
    """Return the optimal action values [state, action] for the objective that `resolve_objective` gives."""
    state_count = len(model.row_starts) // model.action_count
    step_count, discount = resolve_objective(discount, steps)
    q_values, values = np.zeros(len(model.row_starts)), np.zeros((2, state_count + 1))
    sweeps_per_call = 1 + 10**7 // (
        len(model.successors) + len(model.row_starts)
    )  # Short calls let Python handle Ctrl-C.
    if step_count < math.inf:
        for completed_steps in range(0, int(step_count), sweeps_per_call):
            _run_backward_steps(
                model,
                q_values,
                values,
                discount,
                completed_steps,
                min(completed_steps + sweeps_per_call, int(step_count)),
            )
    else:
        can_terminate = bool((model.successors == state_count).any() or (model.row_lengths == 0).any())
        while run_value_iteration(
            model, q_values, values[0], discount, math.inf, can_terminate, 0.0, sweeps_per_call
        )[1]:
            pass
    return q_values.reshape(state_count, model.action_count)
