"""Bayes-adaptive Monte Carlo planning: tree search over histories, with root sampling of the MDP."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from regretless.core.config import NonNegative, Positive, Principle, Probability, describe_setting
from regretless.core.stored_values import require_valid_state
from regretless.core.types import Array, FloatArray
from regretless.engine.mdp_types import MdpSpec, SparseMdp, StepCount, Transition, find_max_score
from regretless.engine.state_schema import PAIR, PER_PAIR, SUCCESSOR, StateField, StateSchema
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.models.mdp.polya_urn import (
    PolyaUrns,
    create_urns,
    estimate_urn_bytes,
    sample_outcome,
    update_support_posteriors,
)
from regretless.models.mdp.transition_counts import (
    TransitionCounts,
    count_transition,
    create_counts,
    needs_resize,
)
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.planning.dynamic_programming import compute_expected_value
from regretless.planning.mcts import (
    SearchTree,
    build_tree_search,
    create_tree,
    estimate_tree_bytes,
    select_best_action,
)
from regretless.policies.mdp.base import DiscountSetting, ModelBasedPolicy

_ROLLOUT_STEP_SIZE = 0.2  # Of the Q-learning updates of `rollout_q`.
_ROLLOUT_SWEEP_COUNT = 3  # The value iteration sweeps of `rollout_q` per real step.
_MAX_DENSE_PRIOR_STATES = 16  # With so few states, the sparse prior gains little.
_DISCOUNT_CUTOFF = 0.01  # The default search depth d is the first with γ^d at or below this.


class SimulationModel(NamedTuple):
    """The generative model and rollout policy of the tree search. `BamcpAgentState` describes the fields."""

    observed_model: SparseMdp
    urns: PolyaUrns
    rewards: FloatArray
    greedy_actions: Array
    epsilon: float


class BamcpAgentState(NamedTuple):
    counts: TransitionCounts
    urns: PolyaUrns
    tree: SearchTree
    q: FloatArray  # [1, pair]: the root's action values from the latest search in each state
    rewards: FloatArray  # [pair]: the mean rewards that simulations use
    rollout_q: FloatArray  # [pair]: the rollout policy's action values, learned from real transitions
    rollout_values: FloatArray  # [S + 1]: scratch
    greedy_actions: Array  # [state, 1 + action]: the number of actions that maximize `rollout_q`, then those
    learns_rewards: bool  # If False, `rewards` are the true means.
    plans_rollouts: bool  # Whether `rollout_q` comes from value iteration, and not from Q-learning.
    simulation_count: int  # Per real step.
    depth: int  # The maximum steps of a simulation.
    discount: float
    exploration: float  # The UCT constant, in the unit of the rewards.
    epsilon: float  # The probability of a uniformly random action in a rollout.


_FIELDS = (
    StateField("q", (1, PAIR), key="q", allows_infinity=True),
    StateField("rewards", PER_PAIR, key="rewards"),
    StateField("rollout_q", PER_PAIR, key="rollout_q"),
    StateField("rollout_values", (SUCCESSOR,)),
)


@jit_inline(native_only=True)
def _begin_simulation(model: SimulationModel, random_bits: RandomBits) -> None:
    """Reset the urns, which is equivalent to sampling a new MDP from the posterior."""
    model.urns.simulation_id[0] += 1


@jit_inline(native_only=True)
def _simulate_step(
    model: SimulationModel, state: int, action: int, random_bits: RandomBits
) -> tuple[int, float]:
    """Return the next state, or -1 for a termination, and the mean reward."""
    pair = state * model.observed_model.action_count + action
    outcome = sample_outcome(model.urns, model.observed_model, pair, random_bits)
    return -1 if outcome == len(model.greedy_actions) else outcome, model.rewards[np.uint64(pair)]


@jit_inline(native_only=True)
def _select_rollout_action(model: SimulationModel, state: int, random_bits: RandomBits) -> int:
    """Return an ε-greedy action without a branch. The low bits decide on exploring; the high bits select."""
    row, uniform_sample = np.uint64(state), sample_uniform(random_bits)
    greedy_action = model.greedy_actions[
        row, np.uint64(1 + int(uniform_sample * model.greedy_actions[row, 0]))
    ]
    is_random = sample_uniform(random_bits << np.uint64(32)) < model.epsilon
    return int(uniform_sample * model.observed_model.action_count) if is_random else greedy_action


_search_tree = build_tree_search(_begin_simulation, _simulate_step, _select_rollout_action)


@jit_entry
def select_action(
    agent_state: BamcpAgentState, state: int, episode_step: int, step: int, random_bits: RandomBits
) -> int:
    """Search a new tree from `state`, copy the root's action values to `q`, and return the best action."""
    observed_model, tree = agent_state.counts.model, agent_state.tree
    action_count = observed_model.action_count
    update_support_posteriors(agent_state.urns, observed_model)
    simulation_model = SimulationModel(
        observed_model, agent_state.urns, agent_state.rewards, agent_state.greedy_actions, agent_state.epsilon
    )
    _search_tree(
        simulation_model,
        tree,
        state,
        action_count,
        agent_state.simulation_count,
        agent_state.depth,
        agent_state.discount,
        agent_state.exploration,
        draw_bits(random_bits, 0),
    )
    for action in range(action_count):
        agent_state.q[0, state * action_count + action] = tree.action_values[0, action]
    return select_best_action(tree, action_count, draw_bits(random_bits, 1))


@jit_inline(cache=True, allocates=False)
def _update_greedy_actions(q: FloatArray, state: int, greedy_actions: Array) -> None:
    """Write the number of actions that maximize `q` [pair] in `state`, then those, to `greedy_actions[state]`."""
    action_count = greedy_actions.shape[1] - 1
    max_value, tie_count = find_max_score(q, state * action_count, action_count), 0
    for action in range(action_count):
        if q[state * action_count + action] == max_value:
            tie_count += 1
            greedy_actions[state, tie_count] = action
    greedy_actions[state, 0] = tie_count


@jit_inline(native_only=True)
def _sweep_mean_model(agent_state: BamcpAgentState) -> None:
    """Apply one sweep of value iteration to `rollout_q`, and update `greedy_actions`.

    Each pair's counts are smoothed by one uniform pseudo-visit: Q = r + γ (n E[V] + V_uniform) / (n + 1), where
    E[V] is the mean value of its n observed successors and V_uniform that of all outcomes.
    """
    model, q, values = agent_state.counts.model, agent_state.rollout_q, agent_state.rollout_values
    state_count, uniform_value = len(values) - 1, 0.0
    for state in range(state_count):
        values[state] = find_max_score(q, state * model.action_count, model.action_count)
        uniform_value += values[state] / agent_state.urns.outcome_count
    for pair in range(len(q)):
        visit_count = model.weight_sums[pair]
        next_value = (visit_count * compute_expected_value(model, pair, values) + uniform_value) / (
            visit_count + 1
        )
        q[pair] = agent_state.rewards[pair] + agent_state.discount * next_value
    for state in range(state_count):
        _update_greedy_actions(q, state, agent_state.greedy_actions)


@jit_inline(cache=True, allocates=False)
def observe_transition(
    agent_state: BamcpAgentState, transition: Transition, episode_step: int, random_bits: RandomBits
) -> bool:
    """Count `transition`, and update the rollout policy by value iteration or by one Q-learning step."""
    q, action_count = agent_state.rollout_q, agent_state.counts.model.action_count
    pair = transition.state * action_count + transition.action
    count_transition(agent_state.counts, transition, episode_step)
    if agent_state.learns_rewards:
        agent_state.rewards[pair] = agent_state.counts.model.mean_rewards[pair]
    if agent_state.plans_rollouts:
        for _ in range(_ROLLOUT_SWEEP_COUNT):
            _sweep_mean_model(agent_state)
    else:
        next_value = (
            0.0
            if transition.terminated
            else find_max_score(q, transition.next_state * action_count, action_count)
        )
        q[pair] += _ROLLOUT_STEP_SIZE * (transition.reward + agent_state.discount * next_value - q[pair])
        _update_greedy_actions(q, transition.state, agent_state.greedy_actions)
    return needs_resize(agent_state.counts)


class Bamcp(ModelBasedPolicy, frozen=True):
    """Monte Carlo tree search in which each simulation samples an MDP from the posterior.

    As in Guez, Silver and Dayan's paper, it is given the mean rewards and learns the transitions. With
    `rewards=learned`, or if the means are unknown, it uses each state-action pair's sample mean, and the
    upper bound of the reward range for an untried pair.
    """

    name = "bamcp"
    principle = Principle.INFORMATION
    kernels = select_action, observe_transition
    simulations: Annotated[int, Meta(ge=1, le=10**7), describe_setting("simulations before each step")] = 1000
    prior: Annotated[
        Literal["sparse", "dirichlet"] | None,
        describe_setting("the prior over transitions; by default sparse above 16 states"),
    ] = None
    concentration: Annotated[
        Positive | None,
        describe_setting(
            "the Dirichlet parameter of each next state; by default 0.2 if sparse, else 1 / states"
        ),
    ] = None
    rewards: Annotated[
        Literal["given", "learned"], describe_setting("whether the mean rewards are given or learned")
    ] = "given"
    discount: DiscountSetting = 0.95
    depth: Annotated[
        StepCount | None, describe_setting("steps in a simulation; by default until γ^depth is 0.01")
    ] = None
    exploration: Annotated[
        NonNegative, describe_setting("the tree's UCB constant, as a multiple of the reward range")
    ] = 1.5
    rollouts: Annotated[
        Literal["model", "q-learning"], describe_setting("how the rollout policy is learned")
    ] = "model"
    epsilon: Annotated[Probability, describe_setting("the probability of a random action in a rollout")] = 0.5

    @property
    def uses_mean_rewards(self) -> bool:
        return self.rewards == "given"

    @property
    def _search_depth(self) -> int:
        return self.depth or math.ceil(
            math.log(_DISCOUNT_CUTOFF) / math.log(max(self.discount, _DISCOUNT_CUTOFF))
        )

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        return StateSchema(_FIELDS, mdp_spec.axis_lengths)

    def estimate_state_bytes(self, mdp_spec: MdpSpec) -> float:
        search_bytes = estimate_tree_bytes(self.simulations, mdp_spec.action_count) + estimate_urn_bytes(
            mdp_spec.pair_count, self._search_depth
        )
        return super().estimate_state_bytes(mdp_spec) + search_bytes + 8 * mdp_spec.pair_count

    def create_state(self, mdp_spec: MdpSpec) -> BamcpAgentState:
        low, high = mdp_spec.get_reward_range(self.name)
        outcome_count = mdp_spec.state_count + mdp_spec.can_terminate
        is_sparse = self.prior == "sparse" if self.prior else mdp_spec.state_count > _MAX_DENSE_PRIOR_STATES
        concentration = self.concentration or (0.2 if is_sparse else 1 / outcome_count)
        agent_state = BamcpAgentState(
            counts=create_counts(mdp_spec),
            urns=create_urns(
                mdp_spec.pair_count, outcome_count, concentration, is_sparse, self._search_depth
            ),
            tree=create_tree.py_func(self.simulations, mdp_spec.action_count, self._search_depth),  # type: ignore[attr-defined]
            **self.build_schema(mdp_spec).allocate_arrays(),
            greedy_actions=np.tile(
                np.array([mdp_spec.action_count, *range(mdp_spec.action_count)], np.int32),
                (mdp_spec.state_count, 1),
            ),
            plans_rollouts=self.rollouts == "model",
            learns_rewards=mdp_spec.mean_rewards is None,
            simulation_count=self.simulations,
            depth=self._search_depth,
            discount=self.discount,
            exploration=self.exploration * (high - low),
            epsilon=self.epsilon,
        )
        agent_state.rewards[:] = high if mdp_spec.mean_rewards is None else mdp_spec.mean_rewards
        return agent_state

    def restore_state(self, mdp_spec: MdpSpec, stored: Mapping[str, Array]) -> BamcpAgentState:
        agent_state: BamcpAgentState = super().restore_state(mdp_spec, stored)
        model = agent_state.counts.model
        learned_rewards = np.where(model.weight_sums > 0, model.mean_rewards, mdp_spec.max_reward)
        require_valid_state(
            np.array_equal(
                agent_state.rewards,
                learned_rewards if mdp_spec.mean_rewards is None else mdp_spec.mean_rewards,
            ),
            "rewards does not match mean_rewards or reward_mean",
        )
        for state in range(mdp_spec.state_count):
            _update_greedy_actions(agent_state.rollout_q, state, agent_state.greedy_actions)
        return agent_state
