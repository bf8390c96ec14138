"""Nonstationary problems, whose means follow a random walk or change abruptly at a fixed period."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import Count, NonNegative, describe_setting
from regretless.jit.decorators import jit_entry
from regretless.numerics.counter_rng import draw_bits, sample_integer, sample_uniform
from regretless.numerics.samplers import sample_normal
from regretless.problems.k_armed.base import ArmCount, EnvironmentKernel, EnvironmentState, KArmedProblem
from regretless.problems.k_armed.stationary import Bernoulli, NoiseStd

MeansSeed = Annotated[
    Annotated[int, Meta(ge=0, le=2**53 - 1)] | None,
    describe_setting("if set, all runs have the means of this seed's first run at every step"),
]


def _share_mean_keys(environment: EnvironmentState, means_seed: int | None) -> None:
    """Give every lane the instance and drift keys of run 0 of `means_seed`, unless it is None."""
    if means_seed is not None:
        problem = Bernoulli(arms=environment.arm_count)
        first_run_state = problem.create_environment_state(1)
        problem.initialize_environment_state(first_run_state, means_seed, 0)
        environment.instance_keys[:] = np.repeat(first_run_state.instance_keys, environment.lane_count)
        environment.drift_keys[:] = np.repeat(first_run_state.drift_keys, environment.lane_count)


@jit_entry
def _step_random_walk(environment: EnvironmentState) -> None:
    """Add independent N(0, drift²) noise to every mean, where `constants` is (drift,)."""
    drift, step = environment.constants[0], environment.step
    for flat_index in range(environment.flat_size):
        environment.means[flat_index] += drift * sample_normal(
            draw_bits(environment.drift_keys[flat_index], step)
        )
    environment.means_changed = 1


class RandomWalk(KArmedProblem, frozen=True):
    """Gaussian arms whose means start at 0 and each take a Normal step after every choice."""

    name: ClassVar[str] = "random-walk"
    arms: Annotated[ArmCount, describe_setting("number of arms")] = 10
    drift: Annotated[NonNegative, describe_setting("standard deviation of a mean's change per step")] = 0.01
    noise: NoiseStd = 1.0
    means_seed: MeansSeed = None

    @property
    def arm_count(self) -> int:
        return self.arms

    @property
    def drift_kernel(self) -> EnvironmentKernel:
        return _step_random_walk

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.drift,)

    @property
    def noise_std(self) -> float:
        return self.noise

    def initialize_means(self, environment: EnvironmentState, first_run: int) -> None:
        _share_mean_keys(environment, self.means_seed)
        environment.means[:] = 0


@jit_entry
def _resample_means(environment: EnvironmentState) -> None:
    """Every `period` steps, resample every mean from U(0, 1), where `constants` is (period,)."""
    if environment.step % int(environment.constants[0]) == 0:
        for flat_index in range(environment.flat_size):
            environment.means[flat_index] = sample_uniform(
                draw_bits(environment.drift_keys[flat_index], environment.step)
            )
        environment.means_changed = 1


@jit_entry
def _permute_means(environment: EnvironmentState) -> None:
    """Every `period` steps, permute each run's means by Sattolo's algorithm, so that every mean changes arm."""
    if environment.step % int(environment.constants[0]) == 0:
        for arm in range(environment.arm_count - 1, 0, -1):
            for lane in range(environment.lane_count):
                flat_index = arm * environment.lane_count + lane
                other_arm = sample_integer(
                    draw_bits(environment.drift_keys[flat_index], environment.step), arm
                )
                other_index = other_arm * environment.lane_count + lane
                environment.means[flat_index], environment.means[other_index] = (
                    environment.means[other_index],
                    environment.means[flat_index],
                )
        environment.means_changed = 1


class Switching(Bernoulli, frozen=True):
    """Bernoulli arms that change abruptly: drawn means are resampled, and given means are permuted."""

    name: ClassVar[str] = "switching"
    period: Annotated[Count, describe_setting("steps between changes")] = 250
    means_seed: MeansSeed = None

    @property
    def drift_kernel(self) -> EnvironmentKernel:
        return _permute_means if self.means else _resample_means

    @property
    def constants(self) -> tuple[float, ...]:
        return (self.period,)

    def initialize_means(self, environment: EnvironmentState, first_run: int) -> None:
        _share_mean_keys(environment, self.means_seed)
        super().initialize_means(environment, first_run)
