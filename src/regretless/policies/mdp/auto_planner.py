"""Optimistic value iteration for the `auto` agent.

An untried state-action pair has the value V_max (`compute_max_value`). A pair with n > 0 visits has

    Q(s, a) = min(V_max, r̃ + γ (V̄ + u · max(V_top − V̄, 0)) + 0.6 √(σ² ln(1 + τ / n) / n))

    r̃      the optimistic reward: the sample mean, plus a bonus for rewards that have not been observed yet
    V̄      the mean value of the pair's observed successors
    u      an optimistic probability that the next successor is one that the pair has not had yet
    V_top  the highest value of a frequently visited state, which is assumed for such a successor
    σ²     Var[r] + γ² Var[V(s′)] over the pair's visits, shrunk towards the mean variance of all pairs
    τ      the remaining steps per visited state

The last term is an empirical Bernstein bonus. r̃ and u scale with the discovery rates of
`models.mdp.novelty_statistics`, so they decay quickly in a deterministic MDP. All three forms of optimism grow
with τ, the time that is left to exploit a discovery, and all scale with the unit of the rewards.
"""

import math
from typing import NamedTuple

import numpy as np

from regretless.core.types import Array, FloatArray
from regretless.jit.decorators import jit_function, jit_inline
from regretless.models.mdp.novelty_statistics import (
    NoveltyStatistics,
    estimate_deterministic_fraction,
    estimate_new_reward_rate,
    estimate_new_state_probability,
    estimate_new_successor_rate,
)
from regretless.models.mdp.transition_counts import TransitionCounts
from regretless.numerics.elementary_functions import exp, log

# The row of `values` that ignores the episode length. Row 1 + k holds the values with k steps remaining.
INFINITE_HORIZON_ROW = 0
_TOP_VALUE, _MEAN_VARIANCE = range(2)  # The columns of `value_summaries`.
_OPTIMISTIC_REWARD, _VARIANCE_COEFFICIENT, _NEW_SUCCESSOR_PROBABILITY = range(3)  # Those of `bonus_terms`.

# The dimensionless scales of the bonuses. Halving or doubling any one of them changes regret little.
_VARIANCE_BONUS_SCALE = 0.6
_NEW_REWARD_SCALE = 0.3
_NEW_SUCCESSOR_SCALE = 0.1
_NEW_STATE_SCALE = 20.0
_GAP_DECAY_SCALE = 0.25

_VARIANCE_PRIOR_COUNT = 3.0  # The weight, in visits, of the mean variance in one pair's σ².
_MIN_RELATIVE_VISITS = (
    0.1  # A state is frequently visited from this fraction of the mean visits per state on.
)
_RELATIVE_TOLERANCE = 0.1  # Of value iteration, as a fraction of the reward per step.


class AutoAgentState(NamedTuple):
    """The state of `auto`. With S states, `values[row, S]` is the value of a termination."""

    counts: TransitionCounts
    novelty: NoveltyStatistics
    values: FloatArray  # [row, S + 1]: optimistic state values
    value_summaries: FloatArray  # [row, 2]: V_top, and the mean variance of the pairs with n ≥ 2
    bonus_terms: FloatArray  # [pair, 3]: scratch, written by `compute_exploration_bonuses`
    new_values: FloatArray  # [state]: scratch for a sweep
    scores: FloatArray  # [action]: scratch, written by `compute_action_values`
    scalars: Array  # [1]: a record of the PER_RUN fields of `Auto.build_schema`
    max_reward: float  # The declared upper bound of rewards; infinite if there is none.
    horizon: int  # The total number of steps; 0 if it is unknown.
    discount: float
    maximizes_total_reward: bool  # If so, a termination has the value of starting a new episode, and not 0.
    can_terminate: bool
    effort: float  # The backups that one step adds to the planning budget, at most.


@jit_inline(native_only=True)
def _get_reward_upper_bound(agent_state: AutoAgentState) -> float:
    """Return the declared upper bound of rewards, or else the observed maximum plus 10 observed ranges."""
    if math.isfinite(agent_state.max_reward):
        return agent_state.max_reward
    observed = agent_state.novelty.scalars[0]
    max_reward, min_reward = observed.max_reward, observed.min_reward
    if not math.isfinite(max_reward):  # No reward has been observed.
        return 1.0
    return max_reward + 10 * (max_reward - min_reward or abs(max_reward) or 1.0)


@jit_inline(native_only=True)
def compute_max_value(agent_state: AutoAgentState, row: int) -> float:
    """Return V_max, the value of an untried pair whose successors' values are in `values[row]`.

    It is the return from the highest reward at every step. If that reward is negative and episodes can
    terminate, terminating after one step is better.
    """
    reward_bound = _get_reward_upper_bound(agent_state)
    max_return = (
        reward_bound / (1 - agent_state.discount) if row == INFINITE_HORIZON_ROW else reward_bound * row
    )
    return max(max_return, reward_bound) if agent_state.can_terminate else max_return


@jit_inline(native_only=True)
def compute_exploration_bonuses(agent_state: AutoAgentState, state: int, step: int) -> None:
    """Write r̃, u and the variance bonus's coefficient to `bonus_terms`, for each tried action of `state`.

    A pair has n visits and the mean reward r̄. There are A actions, N visited states and T remaining steps,
    and τ = T / N. If the horizon is unknown or has passed, T = max(`step`, 1000). R is the upper bound of
    rewards, r_max the highest observed reward, Δ the observed range, and g = max(R − r_max, 0) the gap that
    has never been observed. α_s and α_r are the rates of new successors and new rewards, p is the probability
    that a new successor is an unobserved state, and d is the fraction of pairs with a constant reward.

    The reward bonus b is the sum of up to three terms:

        20 (α_s p / N) √(g · min(g, 3Δ)) √T / n   if some state is unobserved, since it may yield R
        0.3 √τ α_r (r_max − r̄) / n                if the pair's reward has been constant: it may yet yield r_max
        g exp(−n / n₀)                            likewise for R; n₀ = 0.25 √(τ / A) · max(d, (g / (g + Δ))²)

    With h = max(R − r̄, 0), r̃ = r̄ + h b / (h + b), which is about r̄ + b for a small b and adds less than h.
    With m = 0.1 √τ α_s / N pseudo-visits to a new successor, u = m / (m + n).
    """
    model, observed = agent_state.counts.model, agent_state.novelty.scalars[0]
    remaining_steps = agent_state.horizon - step if step < agent_state.horizon else max(step, 1000)
    steps_per_state = remaining_steps / observed.visited_state_count
    sqrt_steps_per_state = math.sqrt(steps_per_state)
    reward_bound, observed_range = (
        _get_reward_upper_bound(agent_state),
        observed.max_reward - observed.min_reward,
    )
    new_successor_rate = estimate_new_successor_rate(agent_state.novelty, state)
    new_reward_rate = estimate_new_reward_rate(agent_state.novelty)
    reward_gap, new_state_bonus = max(reward_bound - observed.max_reward, 0.0), 0.0
    if observed.observed_state_count < len(agent_state.new_values):
        # A gap far above the observed range may only mean that the declared bound is loose, so it is damped.
        damped_gap = (
            math.sqrt(reward_gap) * math.sqrt(min(reward_gap, 3 * observed_range))
            if observed_range
            else reward_gap
        )
        new_state_rate = (
            new_successor_rate
            * estimate_new_state_probability(agent_state.novelty)
            / observed.visited_state_count
        )
        new_state_bonus = _NEW_STATE_SCALE * new_state_rate * damped_gap * math.sqrt(remaining_steps)
    # Noisy rewards usually stay slightly below their bound, so a small gap is then no evidence of a higher one.
    gap_weight = max(
        estimate_deterministic_fraction(agent_state.novelty),
        (reward_gap / (reward_gap + observed_range)) ** 2 if reward_gap else 0.0,
    )
    gap_decay_visits = _GAP_DECAY_SCALE * math.sqrt(steps_per_state / model.action_count) * gap_weight
    for pair in range(state * model.action_count, (state + 1) * model.action_count):
        visit_count, mean_reward = model.weight_sums[pair], model.mean_rewards[pair]
        if visit_count:
            bonus, max_bonus = new_state_bonus / visit_count, max(reward_bound - mean_reward, 0.0)
            if agent_state.counts.sum_squared_deviations[pair] == 0:
                bonus += (
                    _NEW_REWARD_SCALE
                    * sqrt_steps_per_state
                    * new_reward_rate
                    * (observed.max_reward - mean_reward)
                    / visit_count
                )
                bonus += reward_gap * exp(-visit_count / gap_decay_visits) if reward_gap else 0.0
            agent_state.bonus_terms[pair, _OPTIMISTIC_REWARD] = mean_reward + (
                max_bonus * bonus / (max_bonus + bonus) if bonus else 0.0
            )
            # This includes the denominator of σ². The numerator depends on the values, so a backup supplies it.
            agent_state.bonus_terms[pair, _VARIANCE_COEFFICIENT] = _VARIANCE_BONUS_SCALE * math.sqrt(
                log(1 + steps_per_state / visit_count)
                / visit_count
                / (visit_count - 1 + _VARIANCE_PRIOR_COUNT)
            )
            pseudo_count = (
                _NEW_SUCCESSOR_SCALE
                * sqrt_steps_per_state
                * new_successor_rate
                / observed.visited_state_count
            )
            agent_state.bonus_terms[pair, _NEW_SUCCESSOR_PROBABILITY] = pseudo_count / (
                pseudo_count + visit_count
            )


@jit_inline(native_only=True)
def compute_action_values(agent_state: AutoAgentState, state: int, row: int) -> tuple[float, float, int]:
    """Write Q(`state`, ·) to `scores`, from `bonus_terms` and the successors' values in `values[row]`.

    The module docstring defines Q. Its σ² is (SS + 3 σ̄²) / (n − 1 + 3), where SS is the sum of squared
    deviations of the pair's rewards plus γ² times that of its successors' values, and σ̄² is the mean variance.

    Returns:
        The highest Q, the sum of SS / (n − 1) over the state's pairs with n ≥ 2, and the number of those pairs.
    """
    model, values = agent_state.counts.model, agent_state.values[row]
    max_value = compute_max_value(agent_state, row)
    # A finite horizon needs no discount, except that an agent that maximizes each episode's return would
    # otherwise have no reason to terminate sooner rather than later.
    discount = (
        agent_state.discount
        if row == INFINITE_HORIZON_ROW
        or (agent_state.scalars[0].termination_count and not agent_state.maximizes_total_reward)
        else 1.0
    )
    top_value = agent_state.value_summaries[row, _TOP_VALUE]
    prior_sum_squares = _VARIANCE_PRIOR_COUNT * agent_state.value_summaries[row, _MEAN_VARIANCE]
    state_value, variance_sum, variance_count = -math.inf, 0.0, 0
    for action in range(model.action_count):
        pair = np.uint64(state * model.action_count + action)
        visit_count, action_value = model.weight_sums[pair], max_value
        if visit_count:
            # The moments are taken about the first successor's value, to avoid cancellation.
            row_start = model.row_starts[pair]
            reference_value = values[np.uint64(model.successors[np.uint64(row_start)])]
            offset_sum, squared_offset_sum = 0.0, 0.0
            for entry in range(row_start + 1, row_start + model.row_lengths[pair]):
                offset = values[np.uint64(model.successors[np.uint64(entry)])] - reference_value
                offset_sum += model.weights[np.uint64(entry)] * offset
                squared_offset_sum += model.weights[np.uint64(entry)] * offset * offset
            next_value = reference_value + offset_sum / visit_count
            sum_squares = agent_state.counts.sum_squared_deviations[pair] + discount**2 * max(
                squared_offset_sum - offset_sum * (next_value - reference_value), 0.0
            )
            next_value += agent_state.bonus_terms[pair, _NEW_SUCCESSOR_PROBABILITY] * max(
                top_value - next_value, 0.0
            )
            variance_bonus = agent_state.bonus_terms[pair, _VARIANCE_COEFFICIENT] * math.sqrt(
                sum_squares + prior_sum_squares
            )
            action_value = min(
                agent_state.bonus_terms[pair, _OPTIMISTIC_REWARD] + discount * next_value + variance_bonus,
                max_value,
            )
            if visit_count > 1:
                variance_sum += sum_squares / (visit_count - 1)
                variance_count += 1
        agent_state.scores[action], state_value = action_value, max(state_value, action_value)
    return state_value, variance_sum, variance_count


@jit_inline(native_only=True)
def _is_frequently_visited(agent_state: AutoAgentState, state: int) -> bool:
    """Return whether `state` is visited often enough to count as reachable. A transient state is not."""
    visit_count = 0.0
    for pair in range(state * len(agent_state.scores), (state + 1) * len(agent_state.scores)):
        visit_count += agent_state.counts.model.weight_sums[pair]
    return (
        visit_count * agent_state.novelty.scalars[0].visited_state_count
        >= _MIN_RELATIVE_VISITS * agent_state.scalars[0].step_count
    )


@jit_inline(native_only=True)
def _get_min_terminal_value(agent_state: AutoAgentState) -> float:
    """Return the lower bound on the value of a termination: −∞ if the total reward is maximized, or else 0.

    If a termination and more than half of the tried pairs all yield the highest reward, as with a cost of 1 per
    step, the total reward is the same whether or not episodes terminate. The MDP is then treated as a
    shortest-path problem, whose goal has a value of at least 0.
    """
    scalars, observed = agent_state.scalars[0], agent_state.novelty.scalars[0]
    is_shortest_path_problem = (
        scalars.max_terminal_reward == observed.max_reward
        and 2 * scalars.max_reward_pair_count > observed.tried_pair_count
    )
    return -math.inf if agent_state.maximizes_total_reward and not is_shortest_path_problem else 0.0


@jit_function(cache=True, native_only=True)
def _sweep_visited_states(
    agent_state: AutoAgentState, source_row: int, target_row: int, in_place: bool, reverse: bool
) -> tuple[float, float, float]:
    """Back up each visited state from `values[source_row]` to `values[target_row]`.

    The sweep is Gauss-Seidel if `in_place`, or else Jacobi. It takes the states in order of first visit, or in
    the opposite order if `reverse`. It then updates the target row's `value_summaries` and terminal value.

    Returns:
        The minimum, mean and maximum change of a state's value.
    """
    visited_states = agent_state.novelty.visited_states
    visited_count = int(agent_state.novelty.scalars[0].visited_state_count)
    values = agent_state.values[target_row]
    min_change, max_change, change_sum = math.inf, -math.inf, 0.0
    variance_sum, variance_count = 0.0, 0
    for index in range(visited_count):
        state = visited_states[visited_count - 1 - index if reverse else index]
        value, state_variance_sum, state_variance_count = compute_action_values(
            agent_state, state, source_row
        )
        change = value - values[state]
        min_change, max_change = min(min_change, change), max(max_change, change)
        change_sum += change
        variance_sum += state_variance_sum
        variance_count += state_variance_count
        agent_state.new_values[state] = value
        if in_place:
            values[state] = value
    top_value, start_value_sum, episode_count = -math.inf, 0.0, 0.0
    for state in visited_states[:visited_count]:
        values[state], start_count = agent_state.new_values[state], agent_state.counts.start_counts[state]
        start_value_sum += start_count * values[state]
        episode_count += start_count
        if values[state] > top_value and _is_frequently_visited(agent_state, state):
            top_value = values[state]
    # Whatever the objective, a restart is a way to reach the actions that are still untried.
    bootstraps_from_start = agent_state.maximizes_total_reward or (
        target_row == INFINITE_HORIZON_ROW and has_untried_actions(agent_state)
    )
    values[-1] = (
        max(start_value_sum / episode_count, _get_min_terminal_value(agent_state))
        if bootstraps_from_start and episode_count
        else 0.0
    )
    agent_state.value_summaries[target_row, _TOP_VALUE] = (
        max(top_value, values[-1]) if agent_state.scalars[0].termination_count else top_value
    )
    agent_state.value_summaries[target_row, _MEAN_VARIANCE] = variance_sum / max(variance_count, 1)
    return min_change, change_sum / visited_count, max_change


@jit_inline(native_only=True)
def _extrapolate_values(agent_state: AutoAgentState, mean_change: float) -> None:
    """Add `mean_change` · γ / (1 − γ) to the infinite-horizon values.

    A change that all states have in common decays only by a factor of γ per sweep, and this is the sum of that
    geometric series. The shift is clipped to keep V_top at most V_max, and the terminal value within its bound.
    """
    values, observed = agent_state.values[INFINITE_HORIZON_ROW], agent_state.novelty.scalars[0]
    shift = mean_change * agent_state.discount / (1 - agent_state.discount)
    shift = min(
        shift,
        compute_max_value(agent_state, INFINITE_HORIZON_ROW)
        - agent_state.value_summaries[INFINITE_HORIZON_ROW, _TOP_VALUE],
    )
    if agent_state.scalars[0].termination_count:
        max_decrease = values[-1] - _get_min_terminal_value(agent_state)
        shift = max(shift, -max_decrease) if max_decrease > 0 else 0.0
        values[-1] += shift
    for state in agent_state.novelty.visited_states[: int(observed.visited_state_count)]:
        values[state] += shift
    agent_state.value_summaries[INFINITE_HORIZON_ROW, _TOP_VALUE] += shift


@jit_inline(native_only=True)
def has_untried_actions(agent_state: AutoAgentState) -> bool:
    """Return whether some visited state has an untried action."""
    observed = agent_state.novelty.scalars[0]
    return observed.tried_pair_count < observed.visited_state_count * len(agent_state.scores)


@jit_inline(native_only=True)
def has_fixed_value(agent_state: AutoAgentState) -> bool:
    """Return whether the infinite-horizon values have a boundary: an untried action, or a terminal value of 0.

    Only then may states be updated one at a time, which propagates changes fastest. Otherwise only the
    differences between values matter, and updating some states more often than others would distort them.
    """
    return has_untried_actions(agent_state) or (
        agent_state.scalars[0].termination_count > 0 and agent_state.values[INFINITE_HORIZON_ROW, -1] == 0
    )


@jit_function(cache=True, native_only=True)
def update_plan(agent_state: AutoAgentState, step: int, is_episodic: bool) -> None:
    """Recompute the bonuses and `values`, and subtract the backups that this takes from the budget.

    If `is_episodic`, this is backward induction over the steps of an episode. Otherwise it is value iteration
    on the infinite-horizon row, until the span of the changes is within the tolerance or the budget is spent.
    In the latter case `count_change` is not reset, so planning resumes once the budget is positive again.
    """
    scalars, observed = agent_state.scalars[0], agent_state.novelty.scalars[0]
    for state in agent_state.novelty.visited_states[: int(observed.visited_state_count)]:
        compute_exploration_bonuses(agent_state, state, step)
    backups_per_sweep = observed.visited_state_count * len(agent_state.scores)
    if is_episodic:
        for row in range(1, len(agent_state.values) - 1):
            _sweep_visited_states(agent_state, row, row + 1, False, False)
        scalars.episodic_backup_budget -= backups_per_sweep * (len(agent_state.values) - 2)
        scalars.episodic_count_change = 0.0
        return
    scalars.backup_budget -= backups_per_sweep / 2  # For the bonuses.
    mean_reward = scalars.total_reward / scalars.step_count
    tolerance = _RELATIVE_TOLERANCE * min(
        abs(mean_reward), mean_reward - observed.min_reward, observed.max_reward - mean_reward
    )
    while True:
        in_place = has_fixed_value(agent_state)
        scalars.sweep_count += 1
        min_change, mean_change, max_change = _sweep_visited_states(
            agent_state, INFINITE_HORIZON_ROW, INFINITE_HORIZON_ROW, in_place, scalars.sweep_count % 2 == 1
        )
        scalars.backup_budget -= backups_per_sweep
        if in_place:  # The span includes the fixed value, whose change is 0.
            min_change, max_change = min(min_change, 0.0), max(max_change, 0.0)
        else:
            _extrapolate_values(agent_state, mean_change)
        rounding_error = 1e-13 * abs(agent_state.value_summaries[INFINITE_HORIZON_ROW, _TOP_VALUE])
        if max_change - min_change <= max(tolerance, rounding_error):
            scalars.count_change = 0.0
        if not scalars.count_change or scalars.backup_budget <= 0:
            return
