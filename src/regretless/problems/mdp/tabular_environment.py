"""A Gymnasium environment that samples from a problem's transition table."""

from functools import cached_property
from typing import Any, ClassVar, Protocol

import gymnasium
import numpy as np

from regretless.core.validation import validate_integer
from regretless.jit.native_struct import specialize_kernel
from regretless.problems.mdp.dynamics import TabularDynamics, sample_start, sample_step


class TabularProblem(Protocol):
    """The members of an `MdpProblem` that its environment reads."""

    name: ClassVar[str]

    @property
    def dynamics(self) -> TabularDynamics: ...

    @property
    def grid_shape(self) -> tuple[int, int] | None: ...


class TabularEnvironment(gymnasium.Env[Any, Any]):
    """An environment that uses the simulator's sampling kernels. Like a toy-text environment, it has a table `P`."""

    def __init__(self, problem: TabularProblem, render_mode: None = None) -> None:
        self.problem = problem
        dynamics = self.problem.dynamics
        self.observation_space = gymnasium.spaces.Discrete(dynamics.state_count)
        self.action_space = gymnasium.spaces.Discrete(dynamics.action_count)
        self.initial_state_distrib, self.reward_noise = dynamics.start_distribution, dynamics.noise_std
        self.shape = self.problem.grid_shape
        self._max_episode_steps = dynamics.episode_length
        self._transition_table = dynamics.transition_table
        self._sample_step = specialize_kernel(sample_step, self._transition_table, 0, np.uint64(0))
        self._state: int | None = None
        self._episode_step = 0

    @cached_property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """`P[state][action]` lists the transitions as (probability, next state, mean reward, terminated)."""
        dynamics = self.problem.dynamics
        table: Any = {
            state: {action: [] for action in range(dynamics.action_count)}
            for state in range(dynamics.state_count)
        }
        columns = (
            dynamics.pair_index,
            dynamics.probability,
            dynamics.next_state,
            dynamics.reward,
            dynamics.terminated,
        )
        for pair, *row in zip(*(column.tolist() for column in columns), strict=True):
            table[pair // dynamics.action_count][pair % dynamics.action_count].append(tuple(row))
        return table

    def _draw_bits(self) -> np.uint64:
        interface = self.np_random.bit_generator.ctypes  # `random_raw` has only 32 bits for MT19937.
        return np.uint64(interface.next_uint64(interface.state))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._episode_step = sample_start(self._transition_table, self._draw_bits()), 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        action_count = self._transition_table.action_count
        pair = self._state * action_count + validate_integer("action", action, 0, action_count - 1)
        self._state, reward, terminated = self._sample_step(self._transition_table, pair, self._draw_bits())
        self._episode_step += 1
        return self._state, reward, terminated, 0 < self._max_episode_steps <= self._episode_step, {}


def create_tabular_environment(problem: TabularProblem) -> TabularEnvironment:
    """Return a problem's environment, with a spec from which Gymnasium can make more."""
    environment = TabularEnvironment(problem)
    environment.spec = gymnasium.envs.registration.EnvSpec(
        f"regretless/{problem.name or 'mdp'}-v0",
        f"{__name__}:TabularEnvironment",
        kwargs={"problem": problem},
    )
    return environment
