"""MDPs on a square grid, whose states are numbered row by row."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from regretless.core.config import Probability, describe_setting
from regretless.numerics.counter_rng import INSTANCE_STREAM, derive_run_keys
from regretless.problems.mdp.base import MdpProblem, OptionalEpisodeLength
from regretless.problems.mdp.dynamics import TabularDynamics

_GridSize = Annotated[int, Meta(ge=2, le=1000), describe_setting("cells along each side")]


class Grid(MdpProblem, frozen=True):
    """A stochastic gridworld. Any action in the last corner has a reward of 1 and returns to the first.

    The actions are up, right, down and left. A move off the grid leaves the state unchanged.
    """

    name = "grid"
    size: _GridSize = 5
    slip: Annotated[Probability, describe_setting("the probability of moving sideways instead")] = 0.2
    episode_length: OptionalEpisodeLength = None

    @property
    def default_horizon(self) -> int:
        return 40 * self.size**2

    @property
    def grid_shape(self) -> tuple[int, int]:
        return self.size, self.size

    def build_dynamics(self, key: int) -> TabularDynamics:
        state_count = self.size**2
        state, action, rotation = np.ogrid[:state_count, :4, -1:2]
        direction = (action + rotation) % 4
        row = np.clip(state // self.size + np.array([-1, 0, 1, 0])[direction], 0, self.size - 1)
        column = np.clip(state % self.size + np.array([0, 1, 0, -1])[direction], 0, self.size - 1)
        is_goal = state == state_count - 1
        probability = np.where(rotation == 0, 1 - self.slip, self.slip / 2)
        columns = [state, action, np.where(is_goal, 0, row * self.size + column), probability, is_goal, False]
        return TabularDynamics(state_count, 4, columns, episode_length=self.episode_length or 0)


class DeepSea(MdpProblem, frozen=True):
    """Each step moves down one row, and only moving right at every step reaches the reward.

    Moving right has a small cost. Which action moves right is random but fixed for each cell, so undirected
    exploration needs about 2^size episodes.
    """

    name = "deep-sea"
    size: _GridSize = 10
    seed: Annotated[int, Meta(ge=0, le=2**53), describe_setting("the seed of the cells' action mappings")] = 0

    @property
    def episode_length(self) -> int:
        return self.size

    @property
    def default_horizon(self) -> int:
        return 1000 * self.size

    @property
    def grid_shape(self) -> tuple[int, int]:
        return self.size, self.size

    def build_dynamics(self, key: int) -> TabularDynamics:
        state_count, last_index = self.size**2, self.size - 1
        state, action = np.ogrid[:state_count, :2]
        row, column = np.divmod(state, self.size)
        moves_right = (
            action == (derive_run_keys(self.seed, 0, state_count, INSTANCE_STREAM) >> np.uint64(63))[:, None]
        )
        next_state = np.minimum(row + 1, last_index) * self.size + np.clip(
            column + np.where(moves_right, 1, -1), 0, last_index
        )
        reward = (
            moves_right * ((column == last_index) - 0.01 / self.size) + 0.0
        )  # Adding 0.0 turns -0.0 into 0.0.
        return TabularDynamics(
            state_count,
            2,
            [state, action, next_state, 1.0, reward, row == last_index],
            episode_length=self.size,
        )
