"""Small MDPs from the literature on exploration."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from regretless.core.config import Probability, describe_setting
from regretless.problems.mdp.base import EpisodeLength, MdpProblem
from regretless.problems.mdp.dynamics import TabularDynamics

_StateCount = Annotated[int, Meta(ge=3, le=10**6), describe_setting("the number of states")]
_TransitionRow = tuple[int, int, int, float, float]  # State, action, next state, probability and reward.
LEFT, RIGHT = 0, 1


def _build_nonterminating_dynamics(
    state_count: int,
    action_count: int,
    rows: list[_TransitionRow],
    start: ArrayLike = 0,
    episode_length: int = 0,
) -> TabularDynamics:
    return TabularDynamics(
        state_count, action_count, [*zip(*rows, strict=True), False], start, episode_length=episode_length
    )


def _build_river_rows(
    state_count: int, left_end_reward: float, right_probability: float, left_probability: float
) -> list[_TransitionRow]:
    """Return RiverSwim's transitions, except those of action RIGHT in the first and last states.

    LEFT always moves left. RIGHT moves right or left with the given probabilities, and otherwise stays.
    """
    rows: list[_TransitionRow] = [
        (state, LEFT, max(state - 1, 0), 1.0, 0.0 if state else left_end_reward)
        for state in range(state_count)
    ]
    for state in range(1, state_count - 1):
        rows += [
            (state, RIGHT, state + 1, right_probability, 0),
            (state, RIGHT, state, 1 - right_probability - left_probability, 0),
            (state, RIGHT, state - 1, left_probability, 0),
        ]
    return rows


class RiverSwim(MdpProblem, frozen=True):
    """Strehl and Littman's RiverSwim: a reward of 5 in the first state, or 10,000 in the last."""

    name = "riverswim"
    states: _StateCount = 6

    @property
    def grid_shape(self) -> tuple[int, int]:
        return 1, self.states

    def build_dynamics(self, key: int) -> TabularDynamics:
        last_state = self.states - 1
        rows = _build_river_rows(self.states, 5, right_probability=0.3, left_probability=0.1)
        rows += [(0, RIGHT, 1, 0.3, 0), (0, RIGHT, 0, 0.7, 0)]
        rows += [(last_state, RIGHT, last_state, 0.3, 10_000), (last_state, RIGHT, last_state - 1, 0.7, 0)]
        return _build_nonterminating_dynamics(
            self.states, 2, rows, np.isin(np.arange(self.states), (1, 2)) / 2
        )


class EpisodicRiverSwim(MdpProblem, frozen=True):
    """Osband's episodic RiverSwim: a reward of 0.005 in the first state, or 1 in the last."""

    name = "riverswim-episodic"
    base_horizon = 10_000
    states: _StateCount = 6
    episode_length: EpisodeLength = 20

    @property
    def grid_shape(self) -> tuple[int, int]:
        return 1, self.states

    def build_dynamics(self, key: int) -> TabularDynamics:
        last_state = self.states - 1
        rows = _build_river_rows(self.states, 0.005, right_probability=0.35, left_probability=0.05)
        rows += [(0, RIGHT, 1, 0.6, 0), (0, RIGHT, 0, 0.4, 0)]
        rows += [(last_state, RIGHT, last_state, 0.6, 1), (last_state, RIGHT, last_state - 1, 0.4, 1)]
        return _build_nonterminating_dynamics(self.states, 2, rows, episode_length=self.episode_length)


class SixArms(MdpProblem, frozen=True):
    """Strehl and Littman's SixArms: the states that are harder to enter have higher rewards."""

    name = "sixarms"
    base_run_count = 1000

    def build_dynamics(self, key: int) -> TabularDynamics:
        rows: list[_TransitionRow] = []
        entry_probabilities, rewards = (1, 0.15, 0.1, 0.05, 0.03, 0.01), (50, 133, 300, 800, 1666, 6000)
        for arm, (entry_probability, reward) in enumerate(zip(entry_probabilities, rewards, strict=True)):
            state = arm + 1
            rows += [(0, arm, state, entry_probability, 0), (0, arm, 0, 1 - entry_probability, 0)]
            for action in range(6):
                is_self_loop = action != 4 if state == 1 else action == arm
                rows.append((state, action, state, 1, reward) if is_self_loop else (state, action, 0, 1, 0))
        return _build_nonterminating_dynamics(7, 6, rows)


class Chain(MdpProblem, frozen=True):
    """Strens's chain: a reward of 2 for returning to the start, or 10 for staying in the last state."""

    name = "chain"
    base_horizon = 1000
    states: _StateCount = 5
    slip: Annotated[Probability, describe_setting("the probability that the other action is executed")] = 0.2

    @property
    def grid_shape(self) -> tuple[int, int]:
        return 1, self.states

    def build_dynamics(self, key: int) -> TabularDynamics:
        rows: list[_TransitionRow] = []
        last_state = self.states - 1
        for state in range(self.states):
            for action, forward_probability in enumerate((1 - self.slip, self.slip)):
                rows += [
                    (
                        state,
                        action,
                        min(state + 1, last_state),
                        forward_probability,
                        10 * (state == last_state),
                    ),
                    (state, action, 0, 1 - forward_probability, 2),
                ]
        return _build_nonterminating_dynamics(self.states, 2, rows)


class DoubleLoop(MdpProblem, frozen=True):
    """Two loops of five steps: one has a reward of 1; the other has 2, but any wrong action exits it."""

    name = "double-loop"
    base_horizon = 1000

    def build_dynamics(self, key: int) -> TabularDynamics:
        next_states = ((1, 5), (2, 2), (3, 3), (4, 4), (0, 0), (0, 6), (0, 7), (0, 8), (0, 0))
        rewards = {4: 1.0, 8: 2.0}
        return _build_nonterminating_dynamics(
            9,
            2,
            [
                (state, action, next_states[state][action], 1, rewards.get(state, 0))
                for state in range(9)
                for action in (0, 1)
            ],
        )
