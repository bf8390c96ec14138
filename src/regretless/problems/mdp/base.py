"""The base class of MDP problems, which provides the agents' `MdpSpec`, exact solutions and an environment."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
lazy import gymnasium

from regretless.core.config import Family, describe_setting
from regretless.core.errors import InputError, create_missing_extra_error
from regretless.core.types import FloatArray
from regretless.core.validation import to_array, validate_integer
from regretless.engine.mdp_types import MdpSpec, StepCount
from regretless.planning.dynamic_programming import solve_q_values
from regretless.problems.base import Problem
from regretless.problems.mdp.dynamics import TabularDynamics
lazy from regretless.problems.mdp.tabular_environment import create_tabular_environment

EpisodeLength = Annotated[StepCount, describe_setting("steps after which an episode is truncated")]
OptionalEpisodeLength = Annotated[
    StepCount | None, describe_setting("steps after which an episode is truncated")
]
RewardRange = Annotated[
    tuple[float, float] | None,
    describe_setting("the reward range that agents are given; by default the true range"),
]


class MdpProblem(Problem, frozen=True, kw_only=True, dict=True):
    """A tabular MDP. A subclass implements `build_dynamics`."""

    family = Family.MDP
    base_run_count = 100
    base_horizon: ClassVar[int] = 5000
    varies_by_run: ClassVar[bool] = False  # Whether each run samples its own MDP.

    reward_range: RewardRange = None

    def build_dynamics(self, key: int) -> TabularDynamics:
        """Return the true model. If `varies_by_run`, the random key `key` selects the instance."""
        raise NotImplementedError

    def validate_settings(self) -> None:
        if self.reward_range and not self.reward_range[0] < self.reward_range[1]:
            raise InputError(
                f"{self.get_spec_name()}: `reward_range` must be LOW,HIGH with LOW < HIGH, not {self.reward_range}"
            )

    @property
    def default_horizon(self) -> int:
        return self.base_horizon

    @property
    def has_transition_table(self) -> bool:
        """Whether the transitions are known, so that regret can be measured."""
        return True

    @property
    def grid_shape(self) -> tuple[int, int] | None:
        """The numbers of rows and columns if the states form a grid, or else None."""
        return None

    @cached_property
    def dynamics(self) -> TabularDynamics:
        """The true model. If each run samples its own MDP, this is one instance."""
        return self.build_dynamics(0)

    def build_mdp_spec(self, horizon: int = 0) -> MdpSpec:
        """Return the description of the problem that an agent receives. A `horizon` of 0 means unknown."""
        dynamics = self.dynamics
        low, high = dynamics.reward_bounds
        if self.reward_range:
            if not dynamics.noise_std and (low < self.reward_range[0] or high > self.reward_range[1]):
                raise InputError(
                    f"{self.get_spec_name()} has rewards from {low:g} to {high:g}; widen `reward_range` to include them"
                )
            low, high = self.reward_range
        elif low == high:  # Agents scale their bonuses by the range, so it must not be empty.
            low, high = min(low, 0.0), max(high, 0.0) if high else 1.0
        return MdpSpec(
            dynamics.state_count,
            dynamics.action_count,
            low,
            high,
            dynamics.episode_length,
            dynamics.terminates,
            horizon,
        )

    def precompute_optimum(self, horizon: int, report_progress: Callable[[float], None]) -> None:
        if self.has_transition_table and not self.varies_by_run:
            self.dynamics.optimal_return_solver.compute_returns(np.array([horizon]), report_progress)

    def best_total(self, steps: int) -> float:
        """Return the optimal expected total reward, undiscounted and summed over consecutive episodes.

        Args:
            steps: The total number of steps, from 1 to 10¹².

        Returns:
            The expected total reward of an optimal policy that knows the MDP.

        Raises:
            InputError: `steps` is out of range, or the problem has no transition table.
        """
        solver = self.dynamics.optimal_return_solver
        return float(solver.compute_returns(np.array([validate_integer("steps", steps, 1, 10**12)]))[0])

    def q_values(self, discount: float | None = None, *, steps: int | None = None) -> FloatArray:
        """Return the optimal action values.

        Args:
            discount: The discount factor. The default is 1 if `steps` is given, and 0.99 otherwise.
            steps: The number of remaining steps. The default is no limit.

        Returns:
            An array of shape [state, action].

        Raises:
            InputError: `discount` or `steps` is out of range, or the problem has no transition table.
        """
        return solve_q_values(self.dynamics.planning_model, discount, steps)

    def value(
        self, policy: ArrayLike | None = None, discount: float | None = None, *, steps: int | None = None
    ) -> float:
        """Return the expected return of one episode.

        Args:
            policy: An action index for each state. The default is an optimal policy.
            discount: The discount factor. The default is 1 if `steps` is given, and 0.99 otherwise.
            steps: The maximum number of steps. The default is no limit.

        Returns:
            The value of `policy`, averaged over the distribution of start states.

        Raises:
            InputError: An argument is invalid, or the problem has no transition table.
        """
        dynamics = self.dynamics
        model = dynamics.planning_model
        if policy is not None:
            actions = to_array(policy)
            is_integer_vector = actions.shape == (dynamics.state_count,) and actions.dtype.kind in "iu"
            if not (is_integer_vector and actions.min() >= 0 and actions.max() < dynamics.action_count):
                raise InputError(
                    f"`policy` must be {dynamics.state_count} integers from 0 to {dynamics.action_count - 1}, "
                    f"one action for each state, not {policy!r:.60}"
                )
            # Evaluating a policy is solving the MDP that has only the policy's action in each state.
            pairs = np.arange(dynamics.state_count) * dynamics.action_count + actions.astype(np.int64)
            pair_arrays = {
                name: getattr(model, name)[pairs]
                for name in ("row_starts", "row_lengths", "weight_sums", "mean_rewards")
            }
            model = model._replace(action_count=1, **pair_arrays)
        return float(solve_q_values(model, discount, steps).max(axis=1) @ dynamics.start_distribution)

    def environment(self) -> gymnasium.Env[Any, Any]:
        """Return this problem as a Gymnasium environment.

        Returns:
            A new environment with `Discrete` observation and action spaces.

        Raises:
            InputError: Gymnasium is not installed.
        """
        require_gymnasium()
        return create_tabular_environment(self)


def require_gymnasium() -> Any:
    """Return the `gymnasium` module, or raise `InputError` if that optional dependency is not installed."""
    try:
        import gymnasium
    except ImportError as error:
        raise create_missing_extra_error("gymnasium", "gym") from error
    return gymnasium
