"""Model-free agents, which learn action values directly: Q-learning, Sarsa, Monte Carlo control and Q-UCB."""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from regretless.core.config import NonNegative, Positive, Principle, Probability, describe_setting
from regretless.core.errors import InputError
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import MdpSpec, Transition, find_max_score, select_argmax
from regretless.engine.state_schema import PER_ACTION, PER_PAIR, PER_RUN, StateField, StateSchema
from regretless.jit.decorators import jit_inline
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.policies.mdp.base import DiscountSetting, MdpPolicy

# The values of `ModelFreeAgentState.method`. The kernels test for Q-UCB with `>= UCB_EVALUATION`.
Q_LEARNING, SARSA, MONTE_CARLO, UCB_EVALUATION, UCB_IMPROVEMENT = range(5)
_MAX_EPISODE_BUFFER_LENGTH = 10**6

StepSize = Annotated[
    Annotated[float, Meta(gt=0, le=1)] | None,
    describe_setting(
        "the step size α; if none, 1/n for Monte Carlo and n^-0.6 otherwise, at a pair's nth update"
    ),
]


class ModelFreeAgentState(NamedTuple):
    q: FloatArray  # [pair]: the action values, without bonuses
    update_counts: FloatArray  # [pair]
    propagated_bonuses: FloatArray  # [pair]: Q-UCB's estimate of the discounted bonuses of later states
    scores: FloatArray  # [action]: scratch for Q-UCB's upper bounds
    # Monte Carlo's buffer of the current episode. These three are empty for the other methods.
    episode_pairs: IntArray  # [episode step]: the pair, or -1 if this is not its first visit
    episode_rewards: FloatArray  # [episode step]
    is_in_episode: Array  # [pair]: whether the pair is in `episode_pairs`
    scalars: Array  # [1]: a record of the PER_RUN fields of `ModelFree.build_schema`
    method: int
    discount: float
    step_size: float = 0.0  # α; 0 for a step size that decays with the update count.
    epsilon: float = 0.0
    decay: float = 0.0  # The updates in a state that halve ε there; 0 for a constant ε.
    bonus_scale: float = 0.0  # Q-UCB's c, in the unit of the rewards.
    max_value: float = math.inf  # The cap on Q-UCB's upper bound of a next state's value.


@jit_inline(native_only=True)
def _select_epsilon_greedy(agent_state: ModelFreeAgentState, state: int, random_bits: RandomBits) -> int:
    """Return a random action with probability ε / (1 + n / decay) after n updates in `state`, or a greedy one."""
    action_count, epsilon = len(agent_state.scores), agent_state.epsilon
    if agent_state.decay:
        update_count = 0.0
        for action in range(action_count):
            update_count += agent_state.update_counts[state * action_count + action]
        epsilon *= agent_state.decay / (agent_state.decay + update_count)
    uniform_sample = sample_uniform(random_bits)
    if uniform_sample < epsilon:  # Given this, uniform_sample / ε is uniform too.
        return min(int(uniform_sample / epsilon * action_count), action_count - 1)
    return select_argmax(agent_state.q, state * action_count, action_count, draw_bits(random_bits, 0))


@jit_inline(native_only=True)
def _score_upper_bounds(agent_state: ModelFreeAgentState, state: int) -> None:
    """Write Q + c √(ln(t + 2) / n) + `propagated_bonuses` to `scores`, after t steps and n updates of a pair."""
    bonus_numerator = agent_state.bonus_scale * math.sqrt(math.log(agent_state.scalars[0].step_count + 2))
    for action in range(len(agent_state.scores)):
        pair = state * len(agent_state.scores) + action
        update_count = agent_state.update_counts[pair]
        bonus = bonus_numerator / math.sqrt(update_count) if update_count else math.inf
        agent_state.scores[action] = agent_state.q[pair] + bonus + agent_state.propagated_bonuses[pair]


@jit_inline(native_only=True)
def _update_action_value(agent_state: ModelFreeAgentState, signed_pair: int, target: float) -> float:
    """Apply Q ← Q + α (`target` − Q) to a pair, and return the step size α."""
    pair, step_size = np.uint64(signed_pair), agent_state.step_size
    agent_state.update_counts[pair] += 1
    if not step_size:
        update_count = agent_state.update_counts[pair]
        step_size = 1 / update_count if agent_state.method == MONTE_CARLO else update_count**-0.6
    agent_state.q[pair] += step_size * (target - agent_state.q[pair])
    return step_size


@jit_inline(native_only=True)
def _update_monte_carlo(
    agent_state: ModelFreeAgentState, transition: Transition, pair: int, next_value: float
) -> None:
    """Buffer `transition`. When the episode ends or the buffer is full, apply first-visit Monte Carlo updates.

    The returns G = r + γ G′ are computed backwards from `next_value`, which is 0 after a termination and
    otherwise estimates the rest of the return.
    """
    last_index = int(agent_state.scalars[0].episode_step_count)
    agent_state.episode_pairs[last_index] = -1 if agent_state.is_in_episode[pair] else pair
    agent_state.episode_rewards[last_index] = transition.reward
    agent_state.is_in_episode[pair], agent_state.scalars[0].episode_step_count = True, last_index + 1
    if transition.terminated or transition.truncated or last_index + 1 == len(agent_state.episode_pairs):
        discounted_return = next_value
        for index in range(last_index, -1, -1):
            discounted_return = agent_state.episode_rewards[index] + agent_state.discount * discounted_return
            if agent_state.episode_pairs[index] >= 0:
                _update_action_value(agent_state, agent_state.episode_pairs[index], discounted_return)
                agent_state.is_in_episode[agent_state.episode_pairs[index]] = False
        agent_state.scalars[0].episode_step_count = 0


@jit_inline(cache=True, allocates=False)
def select_action(
    agent_state: ModelFreeAgentState, state: int, episode_step: int, step: int, random_bits: RandomBits
) -> int:
    """Return Q-UCB's highest-scoring action, the action that Sarsa's last update used, or an ε-greedy one."""
    if agent_state.method >= UCB_EVALUATION:
        _score_upper_bounds(agent_state, state)
        return select_argmax(agent_state.scores, 0, len(agent_state.scores), random_bits)
    if agent_state.method == SARSA and agent_state.scalars[0].next_state == state:
        return int(agent_state.scalars[0].next_action)
    return _select_epsilon_greedy(agent_state, state, random_bits)


@jit_inline(cache=True, allocates=False)
def observe_transition(
    agent_state: ModelFreeAgentState, transition: Transition, episode_step: int, random_bits: RandomBits
) -> bool:
    """Update Q(s, a) towards r + γ V′, or pass V′ to Monte Carlo. The agent state never needs to grow.

    V′ is 0 after a termination. Otherwise it is max Q(s′, ·), or for Sarsa Q(s′, a′), whose a′ is selected here.
    With UCB_IMPROVEMENT, the pair's propagated bonus is updated towards γ (U′ − V′), where U′ is the highest
    upper bound in s′, capped at `max_value`.
    """
    action_count, scalars = len(agent_state.scores), agent_state.scalars[0]
    pair = transition.state * action_count + transition.action
    if agent_state.method == SARSA:
        next_action = _select_epsilon_greedy(agent_state, transition.next_state, draw_bits(random_bits, 1))
        next_value = agent_state.q[transition.next_state * action_count + next_action]
        scalars.next_state = -1 if transition.terminated or transition.truncated else transition.next_state
        scalars.next_action = next_action
    else:
        next_value = find_max_score(agent_state.q, transition.next_state * action_count, action_count)
    next_value = 0.0 if transition.terminated else next_value
    if agent_state.method == MONTE_CARLO:
        _update_monte_carlo(agent_state, transition, pair, next_value)
        return False
    next_upper_bound = next_value
    if agent_state.method == UCB_IMPROVEMENT and not transition.terminated:
        _score_upper_bounds(agent_state, transition.next_state)
        next_upper_bound = min(agent_state.max_value, find_max_score(agent_state.scores, 0, action_count))
    step_size = _update_action_value(agent_state, pair, transition.reward + agent_state.discount * next_value)
    if agent_state.method >= UCB_EVALUATION:
        agent_state.propagated_bonuses[pair] += step_size * (
            agent_state.discount * (next_upper_bound - next_value) - agent_state.propagated_bonuses[pair]
        )
        scalars.step_count += 1
    return False


class ModelFree(MdpPolicy, frozen=True):
    """A policy whose agent state is a `ModelFreeAgentState`."""

    kernels = select_action, observe_transition
    step_size: StepSize = 0.1
    discount: DiscountSetting = 0.99

    def _get_episode_buffer_length(self, mdp_spec: MdpSpec) -> int:
        return 0

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        buffer_length = self._get_episode_buffer_length(mdp_spec)
        fields = (
            StateField("q", PER_PAIR, key="q", allows_infinity=True),
            StateField("update_counts", PER_PAIR, key="updates"),
            StateField("propagated_bonuses", PER_PAIR, key="carried"),
            StateField("scores", PER_ACTION),
            StateField(
                "episode_pairs",
                (buffer_length,),
                key="path_pairs",
                dtype=np.int64,
                low=-1,
                high=mdp_spec.pair_count - 1,
            ),
            StateField("episode_rewards", (buffer_length,), key="path_rewards"),
            StateField("is_in_episode", PER_PAIR if buffer_length else (0,), key="on_path", dtype=np.bool),
            StateField("step_count", PER_RUN, key="steps"),
            StateField(
                "episode_step_count", PER_RUN, key="path_length", low=0, high=max(0, buffer_length - 1)
            ),
            # Sarsa's s′ and a′ from its last update; s′ is -1 between episodes.
            StateField(
                "next_state", PER_RUN, key="next_state", initial=-1, low=-1, high=mdp_spec.state_count - 1
            ),
            StateField("next_action", PER_RUN, key="next_action", low=0, high=mdp_spec.action_count - 1),
        )
        return StateSchema(fields, mdp_spec.axis_lengths)

    def _build_state(
        self, mdp_spec: MdpSpec, method: int, initial_value: float, **hyperparameters: Any
    ) -> ModelFreeAgentState:
        arrays = self.build_schema(mdp_spec).allocate_arrays()
        agent_state = ModelFreeAgentState(
            **arrays,
            method=method,
            discount=self.discount,
            step_size=self.step_size or 0.0,
            **hyperparameters,
        )
        agent_state.q[:] = initial_value
        return agent_state

    def estimate_q_values(
        self, agent_state: ModelFreeAgentState, mdp_spec: MdpSpec, discount: float | None, steps: int | None
    ) -> FloatArray:
        if steps is not None or discount not in (None, self.discount):
            raise InputError(
                f"{self.get_spec_name()} is model-free, so it has action values only for "
                f"discount={self.discount}; omit `discount` and `steps`"
            )
        return agent_state.q.reshape(mdp_spec.state_count, mdp_spec.action_count).copy()

    def get_exploration_values(
        self, agent_state: ModelFreeAgentState, mdp_spec: MdpSpec, step: int
    ) -> FloatArray:
        return self.estimate_q_values(agent_state, mdp_spec, None, None)


class EpsilonGreedyControl(ModelFree, frozen=True):
    """A model-free policy with ε-greedy exploration."""

    principle = Principle.NAIVE
    method: ClassVar[int]
    epsilon: Annotated[Probability, describe_setting("the probability ε of a random action")] = 0.1
    decay: Annotated[
        Positive | None, describe_setting("decays ε to ε / (1 + n / decay) after n updates in a state")
    ] = None
    optimistic: Annotated[
        bool, describe_setting("initialize every action value to the maximum possible return")
    ] = False

    def create_state(self, mdp_spec: MdpSpec) -> ModelFreeAgentState:
        initial_value = mdp_spec.compute_max_value(self.spec, self.discount) if self.optimistic else 0.0
        return self._build_state(
            mdp_spec, self.method, initial_value, epsilon=self.epsilon, decay=self.decay or 0.0
        )


class QLearning(EpsilonGreedyControl, frozen=True):
    """ε-greedy on action values that are updated towards r + γ max Q(s′, ·)."""

    name = "q-learning"
    method = Q_LEARNING


class Sarsa(EpsilonGreedyControl, frozen=True):
    """ε-greedy on action values that are updated towards r + γ Q(s′, a′), for the next action a′."""

    name = "sarsa"
    method = SARSA


class MonteCarlo(EpsilonGreedyControl, frozen=True):
    """ε-greedy on the mean return after a state-action pair's first visit in an episode.

    The rest of the return is bootstrapped from the current action values when an episode is truncated, or
    every 5 / (1 − γ) steps if the episode length is unlimited.
    """

    name = "monte-carlo"
    method = MONTE_CARLO
    step_size: StepSize = None

    def _get_episode_buffer_length(self, mdp_spec: MdpSpec) -> int:
        return mdp_spec.episode_length or min(_MAX_EPISODE_BUFFER_LENGTH, round(5 / (1 - self.discount)))


class QUcb(ModelFree, frozen=True):
    """Q-learning that selects the action with the highest Q + c √(ln t / n).

    That bonus covers only the uncertainty in evaluating this action. With `covers=improvement`, the next
    state's bonus is also propagated by the update, so the agent seeks uncertain states many steps away.
    """

    name = "q-ucb"
    principle = Principle.OPTIMISM
    step_size: StepSize = 0.3
    discount: DiscountSetting = 0.95
    c: Annotated[
        NonNegative, describe_setting("the scale of the bonus, as a multiple of the reward range")
    ] = 0.05
    covers: Annotated[
        Literal["evaluation", "improvement"], describe_setting("the uncertainty that the bonus covers")
    ] = "improvement"

    def create_state(self, mdp_spec: MdpSpec) -> ModelFreeAgentState:
        low, high = mdp_spec.get_reward_range(self.name)
        method = UCB_EVALUATION if self.covers == "evaluation" else UCB_IMPROVEMENT
        max_value = mdp_spec.compute_max_value(self.name, self.discount)
        return self._build_state(
            mdp_spec, method, 0.0, bonus_scale=self.c * (high - low), max_value=max_value
        )

    def get_exploration_values(
        self, agent_state: ModelFreeAgentState, mdp_spec: MdpSpec, step: int
    ) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            bonus = np.where(
                agent_state.update_counts > 0,
                agent_state.bonus_scale * np.sqrt(np.log(step + 2) / agent_state.update_counts),
                np.inf,
            )
        return (agent_state.q + bonus + agent_state.propagated_bonuses).reshape(
            mdp_spec.state_count, mdp_spec.action_count
        )
