"""The default agent for MDPs. `auto_planner` defines its optimistic values; this module schedules planning."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np

from regretless.core.config import Principle, describe_setting
from regretless.core.types import Array, FloatArray
from regretless.engine.mdp_types import MdpSpec, Transition, select_argmax
from regretless.engine.state_schema import (
    PAIR,
    PER_ACTION,
    PER_RUN,
    PER_STATE,
    SUCCESSOR,
    StateField,
    StateSchema,
)
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.models.mdp.novelty_statistics import (
    NoveltyStatistics,
    build_novelty_schema,
    mark_state_observed,
    update_novelty_statistics,
    validate_visited_states,
)
from regretless.models.mdp.transition_counts import create_counts, needs_resize
from regretless.numerics.counter_rng import RandomBits
from regretless.policies.mdp.auto_planner import (
    INFINITE_HORIZON_ROW,
    AutoAgentState,
    compute_action_values,
    compute_exploration_bonuses,
    compute_max_value,
    has_fixed_value,
    has_untried_actions,
    update_plan,
)
from regretless.policies.mdp.base import Discount, ModelBasedPolicy, PlanningEffort

_MAX_BUDGET_STEPS = 1000  # Unused planning budget accumulates for at most this many steps.
_FULL_EFFORT_VISITS = 20  # A step on a pair with n > 20 visits adds only √(20 / n) of `effort` to the budget.
_REPLAN_THRESHOLD = 1.0  # Planning is due once the relative count changes, 1 / n per step, sum to this.


@jit_inline(native_only=True)
def _register_visit(agent_state: AutoAgentState, state: int) -> None:
    """Mark `state` as visited. On the first visit, set its value in each row to V_max."""
    if mark_state_observed(agent_state.novelty, state, True):
        agent_state.values[INFINITE_HORIZON_ROW, state] = compute_max_value(agent_state, INFINITE_HORIZON_ROW)
        for row in range(2, len(agent_state.values)):  # Row 1, with no steps remaining, stays 0.
            agent_state.values[row, state] = compute_max_value(agent_state, row - 1)


@jit_inline(native_only=True)
def _score_actions(agent_state: AutoAgentState, state: int, episode_step: int, step: int) -> float:
    """Write Q(`state`, ·) to `scores` by a one-step lookahead on the latest counts, and return V(`state`).

    An untried action scores infinity, so that it wins over a tried one whose value is capped at V_max.
    """
    compute_exploration_bonuses(agent_state, state, step)
    successor_row = (
        len(agent_state.values) - 2 - episode_step
        if agent_state.scalars[0].is_episodic
        else INFINITE_HORIZON_ROW
    )
    value = compute_action_values(agent_state, state, successor_row)[0]
    for action in range(len(agent_state.scores)):
        if not agent_state.counts.model.weight_sums[state * len(agent_state.scores) + action]:
            agent_state.scores[action] = math.inf
    return value


@jit_entry
def _score_visited_states(agent_state: AutoAgentState, step: int, q: FloatArray) -> None:
    """Write each visited state's scores at the start of an episode to `q` [state, action]."""
    visited_count = int(agent_state.novelty.scalars[0].visited_state_count)
    for state in agent_state.novelty.visited_states[:visited_count]:
        _score_actions(agent_state, state, 0, step)
        for action in range(len(agent_state.scores)):
            q[state, action] = agent_state.scores[action]


@jit_entry
def select_action(
    agent_state: AutoAgentState, state: int, episode_step: int, step: int, random_bits: RandomBits
) -> int:
    """Replan if that is due and within the budget, back up `state`, and return its highest-scoring action."""
    scalars = agent_state.scalars[0]
    _register_visit(agent_state, state)
    backup_budget, count_change = (
        (scalars.episodic_backup_budget, scalars.episodic_count_change)
        if scalars.is_episodic
        else (scalars.backup_budget, scalars.count_change)
    )
    if backup_budget > 0 and count_change >= _REPLAN_THRESHOLD:
        update_plan(agent_state, step, scalars.is_episodic > 0)
    value = _score_actions(agent_state, state, episode_step, step)
    if scalars.is_episodic:
        agent_state.values[len(agent_state.values) - 1 - episode_step, state] = value
    elif has_fixed_value(agent_state):
        agent_state.values[INFINITE_HORIZON_ROW, state] = value
    return select_argmax(agent_state.scores, 0, len(agent_state.scores), random_bits)


@jit_inline(cache=True, allocates=False)
def observe_transition(
    agent_state: AutoAgentState, transition: Transition, episode_step: int, random_bits: RandomBits
) -> bool:
    """Update the counts, the novelty statistics and the budgets, and after an episode choose the planner."""
    scalars, observed = agent_state.scalars[0], agent_state.novelty.scalars[0]
    # Both are read before this transition is counted.
    tried_pair_count, max_reward = observed.tried_pair_count, observed.max_reward
    update_novelty_statistics(agent_state.novelty, agent_state.counts, transition, episode_step)
    _register_visit(agent_state, transition.state)
    if transition.terminated:
        mark_state_observed(agent_state.novelty, transition.next_state, False)
        scalars.max_terminal_reward = max(scalars.max_terminal_reward, transition.reward)
    else:
        _register_visit(agent_state, transition.next_state)
    pair = transition.state * len(agent_state.scores) + transition.action
    count_change = 1 / agent_state.counts.model.weight_sums[pair]
    is_first_visit = count_change == 1
    # A new maximum reward resets the count.
    scalars.max_reward_pair_count = scalars.max_reward_pair_count * (transition.reward <= max_reward) + (
        is_first_visit and transition.reward >= max_reward
    )
    if is_first_visit and not has_untried_actions(agent_state):
        # No pair has the value V_max now. Converging from there would take thousands of sweeps, and from 0 few.
        agent_state.values[INFINITE_HORIZON_ROW, :] = 0.0
        agent_state.value_summaries[INFINITE_HORIZON_ROW, :] = 0.0
    scalars.count_change += count_change
    scalars.episodic_count_change += count_change
    budget_increment = agent_state.effort * min(1.0, math.sqrt(_FULL_EFFORT_VISITS * count_change))
    max_budget = _MAX_BUDGET_STEPS * agent_state.effort + len(agent_state.bonus_terms)
    scalars.backup_budget = min(scalars.backup_budget + budget_increment, max_budget)
    scalars.episodic_backup_budget = min(scalars.episodic_backup_budget + budget_increment, max_budget)
    scalars.step_count += 1
    scalars.total_reward += transition.reward
    if transition.terminated or transition.truncated:
        # Finite-horizon planning is used only after an episode that tried no new pair, and only if
        # truncations are frequent: more than √terminations.
        is_explored = tried_pair_count == scalars.previous_tried_pair_count
        scalars.previous_tried_pair_count = tried_pair_count
        scalars.termination_count += transition.terminated
        scalars.truncation_count += is_explored and not transition.terminated
        scalars.is_episodic = (
            len(agent_state.values) > 1
            and is_explored
            and scalars.truncation_count**2 > scalars.termination_count
        )
    return needs_resize(agent_state.counts)


class Auto(ModelBasedPolicy, frozen=True):
    """Optimistic planning, with bonuses scaled by the observed variance and rate of new outcomes.

    Given a horizon, it maximizes the total reward over those steps, so a termination has the value of
    starting a new episode. It maximizes each episode's return instead if there is no horizon, if `discount`
    is set, or if most steps and the termination all have the same cost.
    """

    name = "auto"
    principle = Principle.OPTIMISM
    kernels = select_action, observe_transition
    discount: Annotated[
        Discount | None,
        describe_setting("the discount factor γ; by default set from the horizon and state count"),
    ] = None
    aim: Annotated[
        Literal["total", "episode"], describe_setting("the objective: total reward, or return per episode")
    ] = "total"
    effort: PlanningEffort = 200

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        row_count = mdp_spec.episode_length + 2 if mdp_spec.episode_length and self.discount is None else 1
        initial_budget = _MAX_BUDGET_STEPS * self.effort
        fields = (
            StateField("values", (row_count, SUCCESSOR), key="values", allows_infinity=True),
            StateField("value_summaries", (row_count, 2), key="summaries", allows_infinity=True),
            StateField("bonus_terms", (PAIR, 3)),
            StateField("new_values", PER_STATE),
            StateField("scores", PER_ACTION),
            # The backups that infinite-horizon and finite-horizon planning may still make.
            StateField("backup_budget", PER_RUN, key="credit", initial=initial_budget),
            StateField("episodic_backup_budget", PER_RUN, key="limited_credit", initial=initial_budget),
            StateField(
                "max_terminal_reward", PER_RUN, key="best_ending", initial=-math.inf, allows_infinity=True
            ),
            StateField("step_count", PER_RUN, key="steps"),
            StateField("total_reward", PER_RUN, key="earned"),
            # The pairs whose first reward equals the highest observed reward.
            StateField("max_reward_pair_count", PER_RUN, key="pairs_at_best"),
            StateField("termination_count", PER_RUN, key="endings"),
            # Only the truncated episodes that tried no new pair.
            StateField("truncation_count", PER_RUN, key="cut_off"),
            # `tried_pair_count` before the last step of the previous episode.
            StateField("previous_tried_pair_count", PER_RUN, key="tried_before"),
            # Whether actions follow the finite-horizon rows of `values`.
            StateField("is_episodic", PER_RUN, key="limited", low=0, high=row_count > 1),
            # Σ 1 / n over the steps since each kind of planning last converged.
            StateField("count_change", PER_RUN, key="news"),
            StateField("episodic_count_change", PER_RUN, key="limited_news"),
            StateField("sweep_count", PER_RUN, key="sweeps"),
        )
        return StateSchema(fields, mdp_spec.axis_lengths)

    def estimate_state_bytes(self, mdp_spec: MdpSpec) -> float:
        return super().estimate_state_bytes(mdp_spec) + build_novelty_schema(mdp_spec).count_bytes()

    def create_state(self, mdp_spec: MdpSpec) -> AutoAgentState:
        horizon = mdp_spec.horizon or 10**4
        # 1 / (1 − γ) is long enough to cross the MDP, and grows with the horizon to allow for longer paths.
        effective_horizon = max(
            2, min(horizon, max(2 * mdp_spec.state_count, min(3 * math.sqrt(horizon), 1000)))
        )
        return AutoAgentState(
            counts=create_counts(mdp_spec),
            novelty=NoveltyStatistics(**build_novelty_schema(mdp_spec).allocate_arrays()),
            **self.build_schema(mdp_spec).allocate_arrays(),
            max_reward=mdp_spec.max_reward,
            horizon=mdp_spec.horizon,
            discount=1 - 1 / effective_horizon if self.discount is None else self.discount,
            maximizes_total_reward=mdp_spec.can_terminate
            and mdp_spec.horizon > 0
            and self.discount is None
            and self.aim == "total",
            can_terminate=mdp_spec.can_terminate,
            effort=float(self.effort),
        )

    def get_exploration_values(self, agent_state: AutoAgentState, mdp_spec: MdpSpec, step: int) -> FloatArray:
        q = np.full((mdp_spec.state_count, mdp_spec.action_count), math.inf)
        _score_visited_states(agent_state, step, q)
        return q

    def export_state(self, mdp_spec: MdpSpec, agent_state: AutoAgentState) -> dict[str, Array]:
        return super().export_state(mdp_spec, agent_state) | build_novelty_schema(mdp_spec).export_state(
            agent_state.novelty
        )

    def restore_state(self, mdp_spec: MdpSpec, stored: Mapping[str, Array]) -> AutoAgentState:
        agent_state: AutoAgentState = super().restore_state(mdp_spec, stored)
        schema = build_novelty_schema(mdp_spec)
        schema.validate_stored(stored)
        schema.restore_state(agent_state.novelty, stored)
        validate_visited_states(agent_state.novelty)
        return agent_state
