"""Problems whose mean rewards, or their log odds, are linear in a standard Normal context."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import describe_setting
from regretless.core.types import FloatArray
from regretless.features.flattening import MAX_CONTEXT_VALUES, flatten_contexts
from regretless.numerics.counter_rng import CONTEXT_STREAM, INSTANCE_STREAM
from regretless.problems.contextual.base import ArmCount, ContextChunk, ContextualProblem, create_generator

_StandardDeviation = Annotated[float, Meta(ge=0, le=1e6)]


class _LinearScoreProblem(ContextualProblem, frozen=True):
    """An arm's score is intercept + coefficients · context. Each run samples both for every arm."""

    arms: Annotated[ArmCount, describe_setting("number of arms")] = 10
    features: Annotated[int, Meta(ge=1, le=MAX_CONTEXT_VALUES), describe_setting("length of the context")] = (
        10
    )
    signal: Annotated[
        _StandardDeviation, describe_setting("standard deviation of the context's effect; 0 for no effect")
    ] = 1.0
    spread: Annotated[_StandardDeviation, describe_setting("standard deviation of the arms' intercepts")] = (
        0.3
    )

    @property
    def arm_count(self) -> int:
        return self.arms

    @property
    def max_column_counts(self) -> tuple[int, int]:
        return self.features, 0

    @property
    def default_horizon(self) -> int:
        return 5000

    def compute_means(self, scores: FloatArray) -> FloatArray:
        return scores

    def generate_chunks(self, seed: int, run: int) -> Iterator[ContextChunk]:
        instance_generator = create_generator(seed, run, INSTANCE_STREAM)
        context_generator = create_generator(seed, run, CONTEXT_STREAM)
        intercepts = instance_generator.normal(0, self.spread, self.arms)
        coefficients = instance_generator.normal(
            0, self.signal / math.sqrt(self.features), (self.features, self.arms)
        )
        while True:
            contexts = context_generator.standard_normal((self.chunk_steps, self.features))
            yield ContextChunk(
                flatten_contexts(contexts), self.compute_means(intercepts + contexts @ coefficients)
            )


class Linear(_LinearScoreProblem, frozen=True):
    """Each arm's mean is linear in a Normal context, and the noise is Normal."""

    name: ClassVar[str] = "linear"
    noise: Annotated[_StandardDeviation, describe_setting("standard deviation of the rewards")] = 1.0

    @property
    def noise_std(self) -> float:
        return self.noise


class Logistic(_LinearScoreProblem, frozen=True):
    """Rewards are 1 or 0, with log odds that are linear in a Normal context."""

    name: ClassVar[str] = "logistic"
    rate: Annotated[float, Meta(gt=0, lt=1), describe_setting("the success probability at a score of 0")] = (
        0.2
    )

    def compute_means(self, scores: FloatArray) -> FloatArray:
        return compute_logistic_rates(self.rate, scores)


def compute_logistic_rates(base_rate: float, scores: FloatArray) -> FloatArray:
    """Return sigmoid(logit(`base_rate`) + `scores`). The exponent is clipped to avoid overflow."""
    return 1 / (1 + np.exp(np.minimum(math.log((1 - base_rate) / base_rate) - scores, 700)))
