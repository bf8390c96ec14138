"""Agents that plan on the empirical model with optimistic rewards: R-max, MBIE-EB and UCBVI."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from regretless.core.config import Count, NonNegative, Principle, describe_setting
from regretless.core.stored_values import MAX_EXACT_INTEGER
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import MdpSpec, StepCount, Transition, select_argmax
from regretless.engine.state_schema import (
    PAIR,
    PER_PAIR,
    PER_RUN,
    PER_STATE,
    STATE,
    SUCCESSOR,
    StateField,
    StateSchema,
)
from regretless.jit.decorators import jit_inline
from regretless.models.mdp.transition_counts import (
    TransitionCounts,
    count_transition,
    create_counts,
    needs_resize,
    replace_rewards,
)
from regretless.numerics.counter_rng import RandomBits
from regretless.planning.dynamic_programming import (
    back_up_state,
    run_backward_induction,
    run_forward_search,
    run_policy_iteration,
    run_value_iteration,
)
from regretless.policies.mdp.base import DiscountSetting, ModelBasedPolicy, PlanningEffort

# The values of `OptimisticAgentState.planner`. The last two use backward induction: over the steps of an
# episode, or over a fixed depth of which only the first step's values are used.
VALUE_ITERATION, POLICY_ITERATION, TREE_SEARCH, EPISODIC, RECEDING_HORIZON = range(5)
_PLANNERS = {"value-iteration": VALUE_ITERATION, "policy-iteration": POLICY_ITERATION, "tree": TREE_SEARCH}
_RELATIVE_TOLERANCE = 1e-5  # Of the planners, as a fraction of the reward range.
_MAX_BUDGET_STEPS = 5000  # Unused planning budget accumulates for at most this many steps.
_UCBVI_DELTA = 0.05  # The probability that UCBVI's confidence bounds fail.
_UCBVI_DEFAULT_HORIZON = 10**6  # T, for an agent that is given no horizon.


class OptimisticAgentState(NamedTuple):
    counts: TransitionCounts
    optimistic_rewards: FloatArray  # [pair]: r̄ + bonus_scale / √n; infinite while n < min_visit_count
    q: FloatArray  # [episode step or 1, pair]; tree search has a second row for scratch
    values: FloatArray  # [2, S + 1]: the planners' state values
    max_values: FloatArray  # [row of q]: the cap on action values
    # [state]: policy iteration's current action, or the `model_version` of the latest tree search from the state
    actions_or_versions: IntArray
    search_buffer: IntArray  # [2, state]: scratch for tree search
    scalars: Array  # [1]: a record of the PER_RUN fields of `OptimisticPlanner.build_schema`
    planner: int
    can_terminate: bool
    tolerance: float  # The Bellman residual at which planning stops.
    discount: float = 1.0
    bonus_scale: float = 0.0  # In the unit of the rewards.
    min_visit_count: int = 1  # The visits from which a pair's empirical model is used.
    max_visit_count: float = math.inf  # A pair's visits beyond this many are not counted.
    effort: float = 0.0  # The backups that one step adds to value iteration's budget.
    depth: int = 0  # Of tree search.
    replan_threshold: float = 0.0  # Planning is due once the relative count changes, 1 / n each, sum to this.


@jit_inline(native_only=True)
def _resume_value_iteration(agent_state: OptimisticAgentState, state: int) -> None:
    """Run as many sweeps as `backup_budget` allows. If a residual remains, also back up `state`."""
    scalars, q, values = agent_state.scalars[0], agent_state.q[0], agent_state.values[0]
    model = replace_rewards(agent_state.counts.model, agent_state.optimistic_rewards)
    max_sweeps = int(scalars.backup_budget / len(q))
    if max_sweeps:
        sweep_count, scalars.bellman_residual = run_value_iteration(
            model,
            q,
            values,
            agent_state.discount,
            agent_state.max_values[0],
            agent_state.can_terminate,
            agent_state.tolerance,
            max_sweeps,
        )
        scalars.backup_budget -= sweep_count * len(q)
    if scalars.bellman_residual:
        values[state] = back_up_state(
            model, state, values, agent_state.discount, agent_state.max_values[0], q
        )


@jit_inline(cache=True, allocates=False)
def select_action(
    agent_state: OptimisticAgentState, state: int, episode_step: int, step: int, random_bits: RandomBits
) -> int:
    """Run `planner` if `q` is out of date, and return an action that maximizes `q` in `state`.

    Every planner solves Q(s, a) = min(`max_values`, `optimistic_rewards` + γ E[V(s′)]) on the empirical
    transitions. Backward induction over H steps runs only when `episode_step` is a multiple of H.
    """
    scalars, row = agent_state.scalars[0], 0
    model = replace_rewards(agent_state.counts.model, agent_state.optimistic_rewards)
    first_pair, values, max_value = (
        state * model.action_count,
        agent_state.values[0],
        agent_state.max_values[0],
    )
    if agent_state.planner >= EPISODIC:
        if scalars.bellman_residual and episode_step % len(agent_state.q) == 0:
            run_backward_induction(model, agent_state.q, agent_state.values, agent_state.max_values)
            scalars.bellman_residual = 0.0
        row = episode_step if agent_state.planner == EPISODIC else 0
    elif agent_state.planner == TREE_SEARCH:
        if agent_state.actions_or_versions[state] != scalars.model_version:
            run_forward_search(
                model,
                state,
                agent_state.depth,
                agent_state.q[1],
                values,
                agent_state.search_buffer,
                agent_state.discount,
                max_value,
            )
            agent_state.actions_or_versions[state] = scalars.model_version
            for pair in range(first_pair, first_pair + model.action_count):
                agent_state.q[0, pair] = agent_state.q[1, pair]
    elif scalars.bellman_residual > agent_state.tolerance:
        if agent_state.planner == VALUE_ITERATION:
            _resume_value_iteration(agent_state, state)
        else:
            run_policy_iteration(
                model,
                agent_state.q[0],
                values,
                agent_state.actions_or_versions,
                agent_state.discount,
                max_value,
                agent_state.tolerance,
            )
            scalars.bellman_residual = 0.0
    return select_argmax(agent_state.q[row], first_pair, model.action_count, random_bits)


@jit_inline(cache=True, allocates=False)
def observe_transition(
    agent_state: OptimisticAgentState, transition: Transition, episode_step: int, random_bits: RandomBits
) -> bool:
    """Count `transition`, update its pair's optimistic reward, and at `replan_threshold` invalidate `q`."""
    model, scalars = agent_state.counts.model, agent_state.scalars[0]
    pair = transition.state * model.action_count + transition.action
    scalars.backup_budget = min(
        scalars.backup_budget + agent_state.effort,
        _MAX_BUDGET_STEPS * agent_state.effort + len(agent_state.optimistic_rewards),
    )
    if model.weight_sums[pair] < agent_state.max_visit_count:
        count_transition(agent_state.counts, transition, episode_step)
        visit_count = model.weight_sums[pair]
        if visit_count >= agent_state.min_visit_count:
            bonus = agent_state.bonus_scale / math.sqrt(visit_count)
            agent_state.optimistic_rewards[pair] = model.mean_rewards[pair] + bonus
            scalars.count_change += 1 / visit_count
            if scalars.count_change >= agent_state.replan_threshold:
                scalars.bellman_residual, scalars.count_change = math.inf, 0.0
                scalars.model_version += 1
    return needs_resize(agent_state.counts)


class OptimisticPlanner(ModelBasedPolicy, frozen=True):
    """A policy whose agent state is an `OptimisticAgentState`."""

    kernels = select_action, observe_transition

    def _count_value_rows(self, mdp_spec: MdpSpec) -> int:
        """Return the number of rows of `q`."""
        return 1

    def _get_max_action_or_version(self, mdp_spec: MdpSpec) -> int:
        """Return the highest valid entry of `actions_or_versions`."""
        return MAX_EXACT_INTEGER

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        row_count, max_entry = self._count_value_rows(mdp_spec), self._get_max_action_or_version(mdp_spec)
        fields = (
            StateField("optimistic_rewards", PER_PAIR, key="hopes", initial=math.inf, allows_infinity=True),
            StateField("q", (row_count, PAIR), key="q", allows_infinity=True),
            StateField("values", (2, SUCCESSOR), key="values", allows_infinity=True),
            StateField("max_values", (row_count,)),
            StateField(
                "actions_or_versions", PER_STATE, key="choices", dtype=np.int64, low=0, high=max_entry
            ),
            StateField("search_buffer", (2, STATE), dtype=np.int64),
            # Infinite when the model has changed since `q` was computed.
            StateField("bellman_residual", PER_RUN, key="stale", allows_infinity=True),
            # Σ 1 / n over the counted steps since `model_version` was incremented.
            StateField("count_change", PER_RUN, key="news"),
            StateField("model_version", PER_RUN, key="version"),
            StateField("backup_budget", PER_RUN, key="credit"),
        )
        return StateSchema(fields, mdp_spec.axis_lengths)

    def _build_state(
        self, mdp_spec: MdpSpec, planner: int, max_values: FloatArray | float, **hyperparameters: Any
    ) -> OptimisticAgentState:
        low, high = mdp_spec.get_reward_range(self.name)
        agent_state = OptimisticAgentState(
            counts=create_counts(mdp_spec),
            **self.build_schema(mdp_spec).allocate_arrays(),
            planner=planner,
            can_terminate=mdp_spec.can_terminate,
            tolerance=_RELATIVE_TOLERANCE * (high - low),
            **hyperparameters,
        )
        agent_state.max_values[:] = max_values
        agent_state.q[:] = agent_state.max_values[:, None]
        agent_state.values[:, :-1] = agent_state.max_values[0]
        agent_state.scalars["backup_budget"] = _MAX_BUDGET_STEPS * agent_state.effort
        return agent_state


class RMax(OptimisticPlanner, frozen=True):
    """Plan as if each state-action pair with fewer than m visits had the maximum possible value.

    A pair's model is fixed after m visits. This is the discounted form of Brafman and Tennenholtz's R-max.
    """

    name = "rmax"
    principle = Principle.OPTIMISTIC_INITIALISATION
    m: Annotated[Count, describe_setting("the visits after which a state-action pair is known")] = 16
    discount: DiscountSetting = 0.95
    planner: Annotated[
        Literal["value-iteration", "policy-iteration", "tree"],
        describe_setting("how the optimistic MDP is solved"),
    ] = "value-iteration"
    depth: Annotated[StepCount, describe_setting("the depth of the tree search")] = 100
    effort: PlanningEffort = 200

    def _count_value_rows(self, mdp_spec: MdpSpec) -> int:
        return 2 if self.planner == "tree" else 1

    def _get_max_action_or_version(self, mdp_spec: MdpSpec) -> int:
        return mdp_spec.action_count - 1 if self.planner == "policy-iteration" else MAX_EXACT_INTEGER

    def create_state(self, mdp_spec: MdpSpec) -> OptimisticAgentState:
        return self._build_state(
            mdp_spec,
            _PLANNERS[self.planner],
            mdp_spec.compute_max_value(self.name, self.discount),
            discount=self.discount,
            depth=self.depth,
            min_visit_count=self.m,
            max_visit_count=float(self.m),
            effort=float(self.effort),
        )


class MbieEb(OptimisticPlanner, frozen=True):
    """Plan on the empirical model with β / √n added to each reward.

    n is the state-action pair's visit count. Strehl and Littman leave β as an input, and the default is too
    small for their guarantee. It replans when the relative increases of the counts sum to 5%.
    """

    name = "mbie-eb"
    principle = Principle.OPTIMISM
    beta: Annotated[NonNegative, describe_setting("β, as a multiple of the reward range")] = 0.1
    discount: DiscountSetting = 0.95
    effort: PlanningEffort = 200

    def create_state(self, mdp_spec: MdpSpec) -> OptimisticAgentState:
        low, high = mdp_spec.get_reward_range(self.name)
        return self._build_state(
            mdp_spec,
            VALUE_ITERATION,
            mdp_spec.compute_max_value(self.name, self.discount),
            discount=self.discount,
            bonus_scale=self.beta * (high - low),
            effort=float(self.effort),
            replan_threshold=0.05,
        )


class Ucbvi(OptimisticPlanner, frozen=True):
    """Plan each episode of H steps with c H / √n added to each reward.

    The default is Azar, Osband and Munos's UCBVI-CH: c = 7 ln(5SAT / δ), with δ = 0.05 and T the horizon,
    or a million if there is none. `c=0.01` learns much faster, without their guarantee. If the episode
    length is unlimited, it plans `depth` steps ahead, and replans every `depth` steps.
    """

    name = "ucbvi"
    principle = Principle.OPTIMISM
    c: Annotated[
        NonNegative | None,
        describe_setting("the scale of the bonus, as a multiple of the reward range; by default the paper's"),
    ] = None
    depth: Annotated[StepCount, describe_setting("H, if the episode length is unlimited")] = 20

    def _count_value_rows(self, mdp_spec: MdpSpec) -> int:
        return mdp_spec.episode_length or self.depth

    def create_state(self, mdp_spec: MdpSpec) -> OptimisticAgentState:
        low, high = mdp_spec.get_reward_range(self.name)
        planning_depth = self._count_value_rows(mdp_spec)
        max_values = np.maximum(
            high * np.arange(planning_depth, 0, -1), high if mdp_spec.can_terminate else -math.inf
        )
        planner = EPISODIC if mdp_spec.episode_length else RECEDING_HORIZON
        horizon = mdp_spec.horizon or _UCBVI_DEFAULT_HORIZON
        c = 7 * math.log(5 * mdp_spec.pair_count * horizon / _UCBVI_DELTA) if self.c is None else self.c
        return self._build_state(mdp_spec, planner, max_values, bonus_scale=c * planning_depth * (high - low))
