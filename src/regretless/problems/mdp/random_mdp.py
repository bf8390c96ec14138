"""Random MDPs, sampled independently for each run."""

from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from regretless.core.config import NonNegative, describe_setting
from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory
from regretless.problems.mdp.base import MdpProblem, OptionalEpisodeLength, RewardRange
from regretless.problems.mdp.dynamics import TabularDynamics

_Count = Annotated[int, Meta(ge=1, le=10**6)]


class RandomMdp(MdpProblem, frozen=True):
    """A new MDP for each run: flat Dirichlet transitions, mean rewards N(1, 1)."""

    name = "random-mdp"
    base_run_count = 1000
    varies_by_run = True
    states: Annotated[_Count, describe_setting("the number of states")] = 10
    actions: Annotated[_Count, describe_setting("the number of actions")] = 5
    episode_length: OptionalEpisodeLength = 10
    successors: Annotated[
        _Count | None,
        describe_setting("the number of possible next states of each state-action pair; by default all"),
    ] = None
    noise: Annotated[NonNegative, describe_setting("the standard deviation of rewards around their mean")] = (
        1.0
    )
    reward_range: RewardRange = (-3.0, 5.0)

    def validate_settings(self) -> None:
        super().validate_settings()
        if (self.successors or 0) > self.states:
            raise InputError(
                f"random-mdp: `successors` must be at most states={self.states}, not {self.successors}"
            )
        if self.reward_range is None:
            raise InputError(
                "random-mdp: `reward_range` is required because the rewards are unbounded; use, for example, -3,5"
            )
        row_count = self.states * self.actions * (self.successors or self.states)
        require_memory(200 * row_count, "this random-mdp", "reduce `states`, or set `successors`")

    @property
    def default_horizon(self) -> int:
        return 100 * (self.episode_length or 10)

    def build_dynamics(self, key: int) -> TabularDynamics:
        generator = np.random.default_rng(key)
        state, action, next_state = np.indices(
            (self.states, self.actions, self.successors or self.states), sparse=True
        )
        pair_shape = self.states, self.actions
        probabilities = generator.dirichlet(np.ones(next_state.size), pair_shape)
        mean_rewards = generator.normal(1, 1, (*pair_shape, 1))
        if next_state.size < self.states:
            successor_sets = [
                generator.choice(self.states, next_state.size, replace=False)
                for _ in range(mean_rewards.size)
            ]
            next_state = np.reshape(successor_sets, probabilities.shape)
        columns: list[ArrayLike] = [state, action, next_state, probabilities, mean_rewards, False]
        return TabularDynamics(
            *pair_shape, columns, episode_length=self.episode_length or 0, noise_std=self.noise
        )
