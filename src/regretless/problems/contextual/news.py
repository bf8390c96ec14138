"""A news recommendation problem, whose arms have features and are replaced over time."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import describe_setting
from regretless.features.flattening import flatten_contexts
from regretless.numerics.counter_rng import CONTEXT_STREAM, DRIFT_STREAM
from regretless.problems.contextual.base import ArmCount, ContextChunk, ContextualProblem, create_generator
from regretless.problems.contextual.linear import compute_logistic_rates

_EffectSize = Annotated[float, Meta(ge=0, le=100)]


class News(ContextualProblem, frozen=True):
    """Recommend one of a changing pool of articles to each reader; the reward is a click.

    The context is the reader's interest in each topic, and an article's features are its one-hot topic. The
    log odds of a click increase with the interest in that topic and with a hidden effect of the article. Every
    `turnover` steps, the oldest article is replaced by a new one with no observations.
    """

    name: ClassVar[str] = "news"
    articles: Annotated[ArmCount, describe_setting("number of articles in the pool")] = 20
    topics: Annotated[int, Meta(ge=1, le=100), describe_setting("number of topics")] = 5
    turnover: Annotated[int, Meta(ge=1, le=10**12), describe_setting("steps between new articles")] = 500
    rate: Annotated[
        float, Meta(gt=0, lt=1), describe_setting("click rate of an average reader and article")
    ] = 0.04
    taste: Annotated[
        _EffectSize, describe_setting("standard deviation of the interest's effect on the log odds")
    ] = 0.7
    appeal: Annotated[_EffectSize, describe_setting("standard deviation of an article's hidden effect")] = 0.4

    @property
    def arm_count(self) -> int:
        return self.articles

    @property
    def max_column_counts(self) -> tuple[int, int]:
        return self.topics, self.topics

    @property
    def default_horizon(self) -> int:
        return 20_000

    def generate_chunks(self, seed: int, run: int) -> Iterator[ContextChunk]:
        article_generator = create_generator(seed, run, DRIFT_STREAM)
        context_generator = create_generator(seed, run, CONTEXT_STREAM)
        topics = article_generator.integers(self.topics, size=self.articles)
        article_effects = article_generator.normal(size=self.articles)
        replacement_count, replaced_arm = 0, None
        while True:
            features = np.eye(self.topics)[topics]
            for start in range(0, self.turnover, self.chunk_steps):
                interests = context_generator.standard_normal(
                    (min(self.chunk_steps, self.turnover - start), self.topics)
                )
                means = compute_logistic_rates(
                    self.rate, self.taste * interests[:, topics] + self.appeal * article_effects
                )
                yield ContextChunk(
                    flatten_contexts(interests), means, features, None if start else replaced_arm
                )
            replaced_arm, replacement_count = replacement_count % self.articles, replacement_count + 1
            topics[replaced_arm] = article_generator.integers(self.topics)
            article_effects[replaced_arm] = article_generator.normal()
