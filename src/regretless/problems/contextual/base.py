"""The base class of contextual problems, which generate an infinite sequence of context chunks for each run."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from regretless.core.config import Family
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS, Rewards
from regretless.core.types import FloatArray
from regretless.features.flattening import ContextBatch
from regretless.problems.base import Problem

ArmCount = Annotated[int, Meta(ge=1, le=10_000)]
MAX_CHUNK_STEPS = 1024
_MAX_CHUNK_ELEMENTS = 2**17  # Steps × arms, so that a chunk with many arms fits in the CPU cache.


class ContextChunk(NamedTuple):
    """Consecutive steps of one run. A policy receives `contexts` and `arm_features`, but never `means`."""

    contexts: ContextBatch  # One row per step.
    means: FloatArray  # [step, arm]: the true mean rewards
    arm_features: FloatArray | None = None  # [arm, feature]
    replaced_arm: int | None = (
        None  # The index of an arm that is replaced by a new one before the first step.
    )


def create_generator(seed: int, run: int, stream: int) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(np.random.SeedSequence([seed, run, stream])))


class ContextualProblem(Problem, frozen=True):
    """A contextual problem. A subclass implements `arm_count`, `max_column_counts` and `generate_chunks`."""

    family: ClassVar[Family] = Family.CONTEXTUAL
    base_run_count: ClassVar[int] = 20

    @property
    def arm_count(self) -> int:
        raise NotImplementedError

    @property
    def max_column_counts(self) -> tuple[int, int]:
        """The maximum numbers of context columns and of arm feature columns."""
        raise NotImplementedError

    @property
    def chunk_steps(self) -> int:
        return min(MAX_CHUNK_STEPS, _MAX_CHUNK_ELEMENTS // self.arm_count)

    def generate_chunks(self, seed: int, run: int) -> Iterator[ContextChunk]:
        """Yield the steps of run `run` without end, in chunks of at most `chunk_steps`."""
        raise NotImplementedError

    @property
    def noise_std(self) -> float | None:
        """The standard deviation of Normal rewards, or None for Bernoulli rewards."""
        return None

    @property
    def arm_names(self) -> tuple[str, ...] | None:
        """The arms' labels, or None if the arms differ between runs."""
        return None

    @property
    def rewards(self) -> Rewards:
        return BINARY_REWARDS if self.noise_std is None else REAL_REWARDS
