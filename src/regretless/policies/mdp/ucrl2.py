"""UCRL2: optimism over confidence sets of rewards and transitions, for the long-run average reward."""

import math
from typing import Annotated, NamedTuple

from msgspec import Meta

from regretless.core.config import Positive, Principle, describe_setting
from regretless.core.types import Array, FloatArray
from regretless.engine.mdp_types import MdpSpec, Transition, select_argmax
from regretless.engine.state_schema import PAIR, PER_PAIR, PER_RUN, SUCCESSOR, StateField, StateSchema
from regretless.jit.decorators import jit_inline
from regretless.models.mdp.transition_counts import (
    TransitionCounts,
    count_transition,
    create_counts,
    needs_resize,
    replace_rewards,
)
from regretless.numerics.counter_rng import RandomBits
from regretless.planning.extended_value_iteration import run_extended_value_iteration
from regretless.policies.mdp.base import ModelBasedPolicy


class Ucrl2AgentState(NamedTuple):
    counts: TransitionCounts
    q: FloatArray  # [1, pair]: relative action values in the optimistic MDP
    values: FloatArray  # [S + 1]: relative state values
    planned_visit_counts: FloatArray  # [pair]: the visit counts when `q` was computed
    optimistic_rewards: FloatArray  # [pair]: scratch for the upper confidence bounds of mean rewards
    confidence_radii: FloatArray  # [pair]: scratch for the L1 radii around the empirical transitions
    scalars: Array  # [1]: a record with `needs_planning`, which is 1 when `q` is out of date
    min_reward: float
    max_reward: float
    delta: float  # δ, the probability that a confidence set fails.
    width_scale: float  # w, the multiplier of the paper's confidence sets.


_FIELDS = (
    StateField("q", (1, PAIR), key="q", allows_infinity=True),
    StateField("values", (SUCCESSOR,), key="values", allows_infinity=True),
    StateField("planned_visit_counts", PER_PAIR, key="visits_when_planned"),
    StateField("optimistic_rewards", PER_PAIR),
    StateField("confidence_radii", PER_PAIR),
    StateField("needs_planning", PER_RUN, key="stale", initial=1),
)


@jit_inline(cache=True, allocates=False)
def select_action(
    agent_state: Ucrl2AgentState, state: int, episode_step: int, step: int, random_bits: RandomBits
) -> int:
    """Replan by extended value iteration if that is due, and return an action that maximizes `q`.

    At time t, with S states and A actions, a pair with n visits has the reward bonus
    w (max_reward − min_reward) √(3.5 ln(2SAt / δ) / n), and transitions within an L1 distance of
    w √(14 S ln(2At / δ) / n) from the empirical ones.
    """
    model, state_count, time = agent_state.counts.model, len(agent_state.counts.start_counts), step + 1.0
    if agent_state.scalars[0].needs_planning:
        reward_range = agent_state.max_reward - agent_state.min_reward
        reward_bonus_scale = (
            agent_state.width_scale
            * reward_range
            * math.sqrt(3.5 * math.log(2 * len(agent_state.optimistic_rewards) * time / agent_state.delta))
        )
        radius_scale = agent_state.width_scale * math.sqrt(
            14 * state_count * math.log(2 * model.action_count * time / agent_state.delta)
        )
        for pair in range(len(agent_state.optimistic_rewards)):
            visit_count = agent_state.planned_visit_counts[pair] = model.weight_sums[pair]
            # Division by zero gives infinity, so an untried pair gets `max_reward`.
            agent_state.optimistic_rewards[pair] = min(
                agent_state.max_reward, model.mean_rewards[pair] + reward_bonus_scale / math.sqrt(visit_count)
            )
            agent_state.confidence_radii[pair] = radius_scale / math.sqrt(visit_count)
        tolerance = min(agent_state.width_scale, 1.0) * reward_range / math.sqrt(time)
        optimistic_model = replace_rewards(model, agent_state.optimistic_rewards)
        run_extended_value_iteration(
            optimistic_model,
            agent_state.confidence_radii,
            agent_state.counts.start_counts,
            agent_state.q[0],
            agent_state.values,
            tolerance,
        )
        agent_state.scalars[0].needs_planning = 0.0
    return select_argmax(agent_state.q[0], state * model.action_count, model.action_count, random_bits)


@jit_inline(cache=True, allocates=False)
def observe_transition(
    agent_state: Ucrl2AgentState, transition: Transition, episode_step: int, random_bits: RandomBits
) -> bool:
    """Count `transition`. Planning is due once a pair's visit count has doubled since the last plan."""
    pair = transition.state * agent_state.counts.model.action_count + transition.action
    count_transition(agent_state.counts, transition, episode_step)
    if agent_state.counts.model.weight_sums[pair] >= 2 * agent_state.planned_visit_counts[pair]:
        agent_state.scalars[0].needs_planning = 1.0
    return needs_resize(agent_state.counts)


class Ucrl2(ModelBasedPolicy, frozen=True):
    """Follow the optimal policy of the MDP in the confidence set with the highest average reward.

    It replans when a state-action pair's visit count has doubled. The default confidence sets are Jaksch,
    Ortner and Auer's. `width=0.02` learns much faster, without their guarantee.
    """

    name = "ucrl2"
    principle = Principle.OPTIMISM
    kernels = select_action, observe_transition
    delta: Annotated[
        float, Meta(gt=0, lt=1), describe_setting("the probability that the confidence sets fail")
    ] = 0.05
    width: Annotated[
        Positive, describe_setting("the size of the confidence sets, as a multiple of the paper's")
    ] = 1.0

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        return StateSchema(_FIELDS, mdp_spec.axis_lengths)

    def create_state(self, mdp_spec: MdpSpec) -> Ucrl2AgentState:
        low, high = mdp_spec.get_reward_range(self.name)
        return Ucrl2AgentState(
            counts=create_counts(mdp_spec),
            **self.build_schema(mdp_spec).allocate_arrays(),
            min_reward=low,
            max_reward=high,
            delta=self.delta,
            width_scale=self.width,
        )
