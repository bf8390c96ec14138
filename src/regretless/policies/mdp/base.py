"""The base classes of MDP policies.

A policy object holds only settings. What it learns is in its *agent state*, a named tuple of arrays and
numbers. The simulator and `Agent` call the same two kernels on it:

    select_action(agent_state, state, episode_step, step, random_bits) -> action
    observe_transition(agent_state, transition, episode_step, random_bits) -> whether `grow_state` is needed

`episode_step` counts the steps of the current episode from 0, and `step` those of the run. Policies that differ
only in their hyperparameters use one agent state type, and so compile once.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import Count, Family, Principle, Settings, describe_setting
from regretless.core.types import Array, FloatArray
from regretless.engine.mdp_types import MdpSpec, Transition
from regretless.engine.state_schema import StateSchema
from regretless.jit.native_struct import specialize_kernel
from regretless.models.mdp import transition_counts
from regretless.planning.discounting import MAX_DISCOUNT
from regretless.planning.dynamic_programming import resolve_objective, solve_q_values

type AgentState = Any  # Each subclass of `MdpPolicy` narrows this to its own named tuple.

Discount = Annotated[float, Meta(ge=0, le=MAX_DISCOUNT)]
DiscountSetting = Annotated[Discount, describe_setting("the discount factor γ")]
PlanningEffort = Annotated[
    Count, describe_setting("the planning budget, in state-action backups per step on average")
]


class MdpPolicy(Settings, frozen=True):
    """The settings and kernels of an agent for tabular MDPs."""

    family = Family.MDP
    principle: ClassVar[Principle]
    kernels: ClassVar[tuple[Callable[..., int], Callable[..., bool]]]  # See the module docstring.

    @property
    def uses_mean_rewards(self) -> bool:
        """Whether `MdpSpec.mean_rewards` should hold the true mean rewards, if they are known."""
        return False

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        """Return the schema of the agent state's own arrays, without those of the models that it contains."""
        raise NotImplementedError

    def estimate_state_bytes(self, mdp_spec: MdpSpec) -> float:
        """Return the approximate memory of one agent state."""
        return self.build_schema(mdp_spec).count_bytes()

    def create_state(self, mdp_spec: MdpSpec) -> AgentState:
        """Return an agent state with no observations."""
        raise NotImplementedError

    def specialize_kernels(self, agent_state: AgentState) -> tuple[Callable[..., int], Callable[..., bool]]:
        """Return `kernels` as Python callables that are specialized to the type of `agent_state`."""
        select_action, observe_transition = self.kernels
        transition, random_bits = Transition(0, 0, 0.0, 0, False, False), np.uint64(0)
        return (
            specialize_kernel(select_action, agent_state, 0, 0, 0, random_bits),
            specialize_kernel(observe_transition, agent_state, transition, 0, random_bits),
        )

    def grow_state(self, agent_state: AgentState) -> AgentState:
        """Return `agent_state` with more capacity for transitions."""
        return agent_state

    def estimate_q_values(
        self, agent_state: AgentState, mdp_spec: MdpSpec, discount: float | None, steps: int | None
    ) -> FloatArray:
        """Return the estimated action values [state, action], without any exploration bonus."""
        raise NotImplementedError

    def get_exploration_values(self, agent_state: AgentState, mdp_spec: MdpSpec, step: int) -> FloatArray:
        """Return the values [state, action] by which actions are selected at the start of an episode."""
        return agent_state.q[0].reshape(mdp_spec.state_count, mdp_spec.action_count).copy()

    def export_state(self, mdp_spec: MdpSpec, agent_state: AgentState) -> dict[str, Array]:
        """Return a copy of the agent state's saved arrays, by stored key."""
        return self.build_schema(mdp_spec).export_state(agent_state)

    def restore_state(self, mdp_spec: MdpSpec, stored: Mapping[str, Array]) -> AgentState:
        """Return the agent state that `export_state` wrote to `stored`, or raise `InvalidStateError`."""
        schema, agent_state = self.build_schema(mdp_spec), self.create_state(mdp_spec)
        schema.validate_stored(stored)
        schema.restore_state(agent_state, stored)
        return agent_state


class ModelBasedPolicy(MdpPolicy, frozen=True):
    """A policy whose agent state has the field `counts`, a `TransitionCounts`."""

    def estimate_state_bytes(self, mdp_spec: MdpSpec) -> float:
        return super().estimate_state_bytes(mdp_spec) + transition_counts.estimate_counts_bytes(mdp_spec)

    def grow_state(self, agent_state: AgentState) -> AgentState:
        return self.replace_counts(agent_state, transition_counts.grow_counts(agent_state.counts))

    def replace_counts(
        self, agent_state: AgentState, counts: transition_counts.TransitionCounts
    ) -> AgentState:
        """Return `agent_state` with `counts`, and with any buffer that depends on their capacity reallocated."""
        return agent_state._replace(counts=counts)

    def estimate_q_values(
        self, agent_state: AgentState, mdp_spec: MdpSpec, discount: float | None, steps: int | None
    ) -> FloatArray:
        """Solve the empirical model. An untried pair gets the lowest return, so that no policy prefers it."""
        if discount is None and steps is None:
            discount = getattr(self, "discount", None)
        model = agent_state.counts.model
        step_count, gamma = resolve_objective(discount, steps)
        min_reward = min(
            model.mean_rewards.min(), mdp_spec.min_reward if math.isfinite(mdp_spec.min_reward) else 0.0, 0.0
        )
        min_return = min_reward * (step_count if gamma == 1 else (1 - gamma**step_count) / (1 - gamma))
        return solve_q_values(
            model._replace(mean_rewards=np.where(model.weight_sums > 0, model.mean_rewards, min_return)),
            discount,
            steps,
        )

    def export_state(self, mdp_spec: MdpSpec, agent_state: AgentState) -> dict[str, Array]:
        return super().export_state(mdp_spec, agent_state) | transition_counts.export_counts(
            mdp_spec, agent_state.counts
        )

    def restore_state(self, mdp_spec: MdpSpec, stored: Mapping[str, Array]) -> AgentState:
        counts = transition_counts.restore_counts(mdp_spec, stored)
        return self.replace_counts(super().restore_state(mdp_spec, stored), counts)
