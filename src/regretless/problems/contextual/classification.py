"""A classification dataset as a contextual bandit problem."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
lazy import polars as pl

from regretless.core.config import describe_setting
from regretless.core.errors import InputError, format_option
from regretless.core.types import IntArray
from regretless.features.flattening import ContextBatch, flatten_contexts
from regretless.features.table_columns import read_context_column
from regretless.features.vocabulary import (
    CATEGORY_BUCKET_COUNT,
    MAX_CATEGORIES_PER_KEY,
    MAX_SPARE_COLUMNS,
    OVERFLOW_BUCKET_COUNT,
)
from regretless.numerics.counter_rng import CONTEXT_STREAM
from regretless.problems.contextual.base import ContextChunk, ContextualProblem, create_generator
lazy from regretless.core.tables import Table

MAX_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class ClassificationDataset:
    source: str  # The table's name.
    label: str  # The `label` setting with which it was read.
    contexts: ContextBatch = field(repr=False)
    classes: tuple[str, ...] = field(repr=False)
    class_indices: IntArray = field(repr=False)  # [row]: the index of the row's class in `classes`


def _validate_class_spellings(classes: pl.Series, labels: pl.Series, location: str) -> None:
    """Reject a class that is spelled in two ways, which would silently become two arms.

    Names of one or two characters may differ in case, since they may be letters or symbols.
    """
    first_spellings: dict[str, str] = {}
    for name in classes:
        normalized = unicodedata.normalize("NFKC", name).removesuffix(".")
        first_spelling = first_spellings.setdefault(
            normalized.casefold() if len(normalized) > 2 else normalized, name
        )
        if first_spelling != name:
            descriptions = (
                f"{spelling!r:.80} ({(labels == spelling).sum():,} of the rows)"
                for spelling in (first_spelling, name)
            )
            raise InputError(
                f"{location} has both {' and '.join(descriptions)}; use one spelling, or rename one class"
            )


def _read_dataset(source: object, label: str) -> ClassificationDataset:
    table = Table(source)
    column = table.column(label, fix="name the class column with labels:label=NAME")
    labels = table.labels(column)
    classes = labels.unique(maintain_order=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{table.name}: column {column!r} must have from 2 to {MAX_CLASSES:,} classes, not "
            f"{len(classes):,}; select another column with labels:label=NAME"
        )
    _validate_class_spellings(classes, labels, f"{table.name}: column {column!r}")
    features = [read_context_column(table, name, strict=True) for name in table.columns if name != column]
    if not features:
        raise InputError(f"{table.name} has no column besides {column!r}; add at least one feature column")
    class_indices = labels.replace_strict(classes, range(len(classes)), return_dtype=pl.Int64).to_numpy()
    return ClassificationDataset(
        table.name, label, flatten_contexts(pl.DataFrame(features)), tuple(classes), class_indices
    )


class Labels(ContextualProblem, frozen=True):
    """Your classification table: the reward is 1 for choosing a row's class, and 0 otherwise.

    Each class is an arm, and the other columns are the context. Each run shuffles the rows independently. The
    default horizon is one pass over the rows, and each further pass shuffles them again.
    """

    name: ClassVar[str] = "labels"
    base_run_count: ClassVar[int] = 10
    data: Annotated[Any, describe_setting("the table: a path or a data frame")] = None
    label: Annotated[str, describe_setting("the name of the class column")] = "label"

    def validate_settings(self) -> None:
        if self.data is None:
            raise InputError(
                f"labels requires a table with a class column; pass it with {format_option('data')}"
            )
        if not isinstance(self.data, ClassificationDataset):
            msgspec.structs.force_setattr(self, "data", _read_dataset(self.data, self.label))
        elif self.data.label != self.label:
            raise InputError(
                f"labels: `data` was read with label={self.data.label!r}, not {self.label!r}; pass the table again"
            )

    @property
    def arm_count(self) -> int:
        return len(self.data.classes)

    @property
    def arm_names(self) -> tuple[str, ...]:
        return self.data.classes

    @property
    def max_column_counts(self) -> tuple[int, int]:
        names, value_count = self.data.contexts.names, self.data.contexts.values.shape[1]
        named_column_count = sum(
            min(count, MAX_CATEGORIES_PER_KEY + CATEGORY_BUCKET_COUNT)
            for count in Counter(key for key, _ in names).values()
        )
        return min(named_column_count, value_count + MAX_SPARE_COLUMNS + OVERFLOW_BUCKET_COUNT), 0

    @property
    def default_horizon(self) -> int:
        return len(self.data.class_indices)

    def generate_chunks(self, seed: int, run: int) -> Iterator[ContextChunk]:
        generator, dataset = create_generator(seed, run, CONTEXT_STREAM), self.data
        while True:
            order = generator.permutation(len(dataset.class_indices))
            for start in range(0, len(order), self.chunk_steps):
                rows = order[start : start + self.chunk_steps]
                means = dataset.class_indices[rows, None] == np.arange(self.arm_count)
                yield ContextChunk(dataset.contexts.select_rows(rows), means.astype(np.float64))
