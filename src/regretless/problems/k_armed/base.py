"""The base class of k-armed problems: each run's true means, the reward noise and an optional drift kernel."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from msgspec import Meta

from regretless.core.limits import MAX_ARMS
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS, Rewards
from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import ConstantTuple, FixedInt, NativeStruct, UIntArray, get_entry_point
from regretless.numerics.counter_rng import (
    DRIFT_STREAM,
    INSTANCE_STREAM,
    REWARD_STREAM,
    derive_run_key,
    draw_bits,
)
from regretless.problems.base import Problem

ArmCount = Annotated[int, Meta(ge=1, le=MAX_ARMS)]


class EnvironmentState(NativeStruct):
    """The true means of a batch of runs, one run per lane. Policies never receive it.

    Per-arm arrays have the layout of `PolicyState`: the flat index is `arm * lane_count + lane`.
    """

    arm_count: FixedInt
    lane_count: FixedInt
    flat_size: FixedInt  # arm_count × lane_count
    step: int
    constants: ConstantTuple  # `KArmedProblem.constants`
    means_changed: int  # Set to 1 by a drift kernel that has changed `means`.
    means: FloatArray  # [flat index]: NaN for an arm that the run does not have
    best_means: FloatArray  # [lane]: the highest mean
    instance_keys: UIntArray  # [flat index]: the random keys of the initial means
    drift_keys: UIntArray  # [flat index]: the random keys of changes to the means
    reward_keys: UIntArray  # [lane]: the random keys of the rewards


EnvironmentKernel = Callable[[EnvironmentState], None]


@jit_entry(nogil=False)
def _derive_keys(environment: EnvironmentState, seed: int, first_run: int) -> None:
    """Set the random keys of each lane to those of run `first_run + lane`."""
    for lane in range(environment.lane_count):
        environment.reward_keys[lane] = derive_run_key(seed, first_run + lane, REWARD_STREAM)
        instance_key = derive_run_key(seed, first_run + lane, INSTANCE_STREAM)
        drift_key = derive_run_key(seed, first_run + lane, DRIFT_STREAM)
        for arm in range(environment.arm_count):
            flat_index = arm * environment.lane_count + lane
            environment.instance_keys[flat_index] = draw_bits(instance_key, arm)
            environment.drift_keys[flat_index] = draw_bits(drift_key, arm)


class KArmedProblem(Problem, frozen=True):
    """A k-armed problem. A subclass implements `arm_count` and `initialize_means`."""

    @property
    def arm_count(self) -> int:
        """The maximum number of arms in a run."""
        raise NotImplementedError

    def initialize_means(self, environment: EnvironmentState, first_run: int) -> None:
        """Write the initial means of the runs from `first_run` on to `environment.means`."""
        raise NotImplementedError

    @property
    def drift_kernel(self) -> EnvironmentKernel | None:
        """The kernel that updates the means after each step, or None if they are constant."""
        return None

    @property
    def constants(self) -> tuple[float, ...]:
        """The values that the problem's kernels read from `EnvironmentState.constants`."""
        return ()

    @property
    def noise_std(self) -> float | None:
        """The standard deviation of Normal rewards, or None for Bernoulli rewards."""
        return None

    @property
    def arm_names(self) -> tuple[str, ...] | None:
        """The arms' labels, or None if the arms differ between runs."""
        return None

    @property
    def is_stationary(self) -> bool:
        return self.drift_kernel is None

    @property
    def rewards(self) -> Rewards:
        return BINARY_REWARDS if self.noise_std is None else REAL_REWARDS

    def create_environment_state(self, lane_count: int) -> EnvironmentState:
        """Allocate the state of `lane_count` runs, for `initialize_environment_state` to fill."""
        flat_size = self.arm_count * lane_count
        environment = EnvironmentState(
            means=flat_size,
            best_means=lane_count,
            instance_keys=flat_size,
            drift_keys=flat_size,
            reward_keys=lane_count,
        )
        environment.arm_count, environment.lane_count = self.arm_count, lane_count
        environment.flat_size, environment.constants = flat_size, self.constants
        return environment

    def initialize_environment_state(self, environment: EnvironmentState, seed: int, first_run: int) -> None:
        """Set the keys and means of a new `environment` to those of the runs from `first_run` on."""
        get_entry_point(_derive_keys)(environment.address, seed, first_run)
        self.initialize_means(environment, first_run)

    def sample_initial_means(self, seed: int, first_run: int, run_count: int) -> FloatArray:
        """Return the initial means [arm, run] of `run_count` runs, with NaN for an arm that a run does not have."""
        environment = self.create_environment_state(run_count)
        self.initialize_environment_state(environment, seed, first_run)
        return np.array(environment.means).reshape(-1, run_count)
