"""Bernoulli and Gaussian arms with constant means."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import NonNegative, Probability, describe_setting
from regretless.core.errors import InputError
from regretless.core.limits import MAX_ARMS
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import get_entry_point
from regretless.numerics.counter_rng import draw_bits, sample_uniform
from regretless.numerics.samplers import sample_normal
from regretless.problems.k_armed.base import ArmCount, EnvironmentKernel, EnvironmentState, KArmedProblem

NoiseStd = Annotated[NonNegative, describe_setting("standard deviation of a reward around its arm's mean")]


@jit_entry(nogil=False)
def _sample_uniform_means(environment: EnvironmentState) -> None:
    for flat_index in range(environment.flat_size):
        environment.means[flat_index] = sample_uniform(draw_bits(environment.instance_keys[flat_index], 0))


@jit_entry(nogil=False)
def _sample_normal_means(environment: EnvironmentState) -> None:
    offset, spread = environment.constants[:2]
    for flat_index in range(environment.flat_size):
        environment.means[flat_index] = offset + spread * sample_normal(
            draw_bits(environment.instance_keys[flat_index], 0)
        )


class _FixedOrSampledMeans(KArmedProblem, frozen=True):
    """A problem whose means are either the setting `means`, or sampled for each run."""

    means: tuple[float, ...] | None = None
    arms: Annotated[
        ArmCount | None, describe_setting("number of arms, with means drawn for each run; 10 by default")
    ] = None

    def validate_settings(self) -> None:
        if self.means and self.arms not in (None, len(self.means)):
            raise InputError(
                f"{self.name}: arms={self.arms} conflicts with the {len(self.means)} values of `means`; "
                "set only one of them"
            )

    @property
    def arm_count(self) -> int:
        return len(self.means) if self.means else self.arms or 10

    @property
    def arm_names(self) -> tuple[str, ...] | None:
        return tuple(map(str, range(len(self.means)))) if self.means else None

    def _set_means(self, environment: EnvironmentState, sampling_kernel: EnvironmentKernel) -> None:
        if self.means:
            environment.means[:] = np.repeat(self.means, environment.lane_count)
        else:
            get_entry_point(sampling_kernel)(environment.address)


_MEANS_LENGTH = Meta(min_length=1, max_length=MAX_ARMS)


class Bernoulli(_FixedOrSampledMeans, frozen=True):
    """Arms with rewards of 1 or 0, with the given means or with means drawn uniformly for each run."""

    name: ClassVar[str] = "bernoulli"
    means: Annotated[
        Annotated[tuple[Probability, ...], _MEANS_LENGTH] | None,
        describe_setting("each arm's success probability"),
    ] = None

    def initialize_means(self, environment: EnvironmentState, first_run: int) -> None:
        self._set_means(environment, _sample_uniform_means)


class Gaussian(_FixedOrSampledMeans, frozen=True):
    """Arms with Normal rewards, with the given means or with means drawn from N(0, 1) for each run."""

    name: ClassVar[str] = "gaussian"
    means: Annotated[
        Annotated[tuple[float, ...], _MEANS_LENGTH] | None, describe_setting("each arm's mean reward")
    ] = None
    noise: NoiseStd = 1.0
    offset: Annotated[float, describe_setting("mean of the drawn means")] = 0.0
    spread: Annotated[NonNegative, describe_setting("standard deviation of the drawn means")] = 1.0

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.means and (self.offset, self.spread) != (0, 1):
            raise InputError(
                f"{self.name}: `offset` and `spread` apply only to drawn means; omit them, or omit `means`"
            )

    @property
    def constants(self) -> tuple[float, ...]:
        return self.offset, self.spread

    @property
    def noise_std(self) -> float:
        return self.noise

    def initialize_means(self, environment: EnvironmentState, first_run: int) -> None:
        self._set_means(environment, _sample_normal_means)


class Testbed(Gaussian, frozen=True):
    """Sutton and Barto's testbed: ten arms, means from N(0, 1) for each run, and unit noise."""

    name: ClassVar[str] = "testbed"
    __test__: ClassVar[bool] = False  # Prevents pytest from collecting this class.
