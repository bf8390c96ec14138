"""Extended value iteration (Jaksch, Ortner and Auer): the optimal gain over a confidence set of MDPs."""

import math

from regretless.core.types import FloatArray
from regretless.engine.mdp_types import SparseMdp, find_max_score
from regretless.jit.decorators import jit_function, jit_inline

_SELF_LOOP_PROBABILITY = (
    0.25  # The aperiodicity transform: it makes periodic MDPs converge, and changes no policy.
)
_MAX_SWEEPS = 10_000  # Narrow confidence sets can split an MDP into components with different gains.


@jit_inline(native_only=True)
def _sort_successors(model: SparseMdp, pair: int, values: FloatArray) -> None:
    """Sort the successors of `pair` in place by ascending value.

    Insertion sort is fast here, because the previous sweep left them nearly sorted.
    """
    row_start = model.row_starts[pair]
    for entry in range(row_start + 1, row_start + model.row_lengths[pair]):
        successor, weight, position = model.successors[entry], model.weights[entry], entry
        while position > row_start and values[model.successors[position - 1]] > values[successor]:
            model.successors[position], model.weights[position] = (
                model.successors[position - 1],
                model.weights[position - 1],
            )
            position -= 1
        model.successors[position], model.weights[position] = successor, weight


@jit_inline(native_only=True)
def _compute_optimistic_expectation(model: SparseMdp, pair: int, values: FloatArray, radius: float) -> float:
    """Return the maximum of E[V] over the distributions within the L1 `radius` of the empirical one.

    The maximum moves a mass of radius / 2 from the lowest-valued successors to the best state, whose value is
    0.
    """
    if radius >= 2 or not model.row_lengths[pair]:
        return 0.0
    _sort_successors(model, pair, values)
    total, mass_to_move = 0.0, radius / 2
    for entry in range(model.row_starts[pair], model.row_starts[pair] + model.row_lengths[pair]):
        probability = model.weights[entry] / model.weight_sums[pair]
        total += max(0.0, probability - mass_to_move) * values[model.successors[entry]]
        mass_to_move = max(0.0, mass_to_move - probability)
    return total


@jit_function(cache=True, native_only=True)
def run_extended_value_iteration(
    model: SparseMdp,
    radii: FloatArray,
    start_counts: FloatArray,
    q_values: FloatArray,
    values: FloatArray,
    tolerance: float,
) -> None:
    """Iterate Q = r + max E[V] in place until the span of the changes in V is below `tolerance`.

    `radii` [pair] are the L1 radii of the transition distributions. `q_values` [pair] and `values`
    [state_count + 1] are relative to the best state's value. The terminal state, which is last, has the mean
    value of a new episode under `start_counts` [state].
    """
    state_count = len(start_counts)
    for _ in range(_MAX_SWEEPS):
        max_value, start_value_sum, episode_count = find_max_score(values, 0, state_count), 0.0, 0.0
        for state in range(state_count):
            values[state] -= max_value
            start_value_sum = start_value_sum + start_counts[state] * values[state]
            episode_count = episode_count + start_counts[state]
        values[state_count] = start_value_sum / max(episode_count, 1.0)
        for pair in range(len(q_values)):
            q_values[pair] = model.mean_rewards[pair] + _compute_optimistic_expectation(
                model, pair, values, radii[pair]
            )
        min_change, max_change = math.inf, -math.inf
        for state in range(state_count):
            change = find_max_score(q_values, state * model.action_count, model.action_count) - values[state]
            min_change, max_change = min(min_change, change), max(max_change, change)
            values[state] += (1 - _SELF_LOOP_PROBABILITY) * change
        if max_change - min_change < tolerance:
            return
