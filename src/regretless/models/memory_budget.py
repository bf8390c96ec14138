"""Grows a model's two vocabularies, of contexts and of arm features, within the memory limit.

As soon as a vocabulary's column limit is set, it is lowered to what fits in memory, and it is saved with the model.
So if a model accepts its first row, new feature names never cause it to reject a later one.
"""

import bisect
import itertools

import numpy as np

from regretless.core.errors import InputError
from regretless.core.types import IntArray
from regretless.features.flattening import ContextBatch, flatten_context
from regretless.features.vocabulary import MAX_SPARE_COLUMNS, OVERFLOW_BUCKET_COUNT, Vocabulary
from regretless.models.base import RewardModel


def _exceeds_memory(model: RewardModel, column_counts: list[int], keep_sharing: bool) -> bool:
    try:
        model.validate_memory(*column_counts, keep_sharing=keep_sharing)
    except InputError:
        return True
    return False


def limit_vocabularies(
    model: RewardModel, vocabularies: list[Vocabulary], *, keep_sharing: bool = False
) -> None:
    """Lower the column limits of `vocabularies` in place, so that `model` can never exceed the memory limit.

    `keep_sharing` is passed to `RewardModel.estimate_bytes`.

    Raises:
        InputError: The current columns already exceed the memory limit.
    """

    def is_too_large(extra_count: int) -> bool:
        counts = [
            min(vocabulary.max_column_count, len(vocabulary) + extra_count) for vocabulary in vocabularies
        ]
        return _exceeds_memory(model, counts, keep_sharing)

    if _exceeds_memory(model, [vocabulary.max_column_count for vocabulary in vocabularies], keep_sharing):
        model.validate_memory(*map(len, vocabularies), keep_sharing=keep_sharing)
        candidates = range(MAX_SPARE_COLUMNS + OVERFLOW_BUCKET_COUNT)
        max_extra_count = bisect.bisect_left(candidates, True, key=is_too_large) - 1
        for vocabulary in vocabularies:
            vocabulary.limit_growth(max_extra_count)


def grow_vocabularies_for_row(
    model: RewardModel, vocabularies: list[Vocabulary], context: object, features: object
) -> list[Vocabulary]:
    """Return copies of `vocabularies` with the names in `context` and in the arm's `features` added.

    Raises:
        InputError: The row is invalid, or needs too much memory.
    """
    grown = [vocabulary.copy() for vocabulary in vocabularies]
    for vocabulary, raw_values in zip(grown, (context, features), strict=True):
        pairs, length = flatten_context(raw_values)
        vocabulary.add_pairs(pairs, length)
        if vocabulary.is_new_form_repeated(length):
            vocabulary.extend_limit(list(dict(pairs)))
    limit_vocabularies(model, grown)
    return grown


def _find_form_boundaries(vocabulary: Vocabulary, batch: ContextBatch) -> set[int]:
    """Return the indices that isolate the first two rows of each form, if there are several forms."""
    batch_counts, boundaries = batch.count_forms(), set[int]()
    if len((batch_counts.keys() | vocabulary.form_counts.keys()) - {0}) > 1:
        for form in batch_counts:
            rows = (
                np.arange(len(batch.values)) if batch.forms is None else np.flatnonzero(batch.forms == form)
            )
            for row in rows[: max(2 - vocabulary.form_counts[form], 0)].tolist():
                boundaries |= {row, row + 1}
    return boundaries


def _add_segment(vocabulary: Vocabulary, batch: ContextBatch) -> IntArray:
    """Call `Vocabulary.add_batch`, and extend the limit where `grow_vocabularies_for_row` would."""
    is_repeated = len(batch.values) == 1 and vocabulary.is_new_form_repeated(batch.length)
    column_counts = vocabulary.add_batch(batch)
    if is_repeated:
        name_indices = np.arange(len(batch.names)) if batch.name_indices is None else batch.name_indices[0]
        vocabulary.extend_limit(
            [batch.names[index] for index in set(name_indices[~np.isnan(batch.values[0])])]
        )
    return column_counts


def grow_vocabularies_for_batch(
    model: RewardModel, vocabularies: list[Vocabulary], batches: list[ContextBatch]
) -> tuple[list[Vocabulary], list[IntArray]]:
    """Apply `grow_vocabularies_for_row` to each row of `batches`: the contexts, and the arm features.

    Returns:
        The grown copies of `vocabularies`, and the column count of each after every row.
    """
    grown = [vocabulary.copy() for vocabulary in vocabularies]
    column_counts = [vocabulary.add_batch(batch) for vocabulary, batch in zip(grown, batches, strict=True)]
    keep_sharing = not column_counts[1][:1].any()
    boundaries = set[int]().union(*map(_find_form_boundaries, vocabularies, batches, strict=True))
    if not (
        boundaries
        or _exceeds_memory(model, [vocabulary.max_column_count for vocabulary in grown], keep_sharing)
    ):
        return grown, column_counts
    # A limit changes within the batch, so start again and add it in segments. The first row that has a value sets
    # a vocabulary's limit, which applies from the next row on.
    boundaries |= {0, *map(len, column_counts)}
    boundaries |= {int(counts.searchsorted(1)) + 1 for counts in column_counts if counts.any()}
    grown = [vocabulary.copy() for vocabulary in vocabularies]
    column_counts = [counts.copy() for counts in column_counts]
    for rows in itertools.starmap(slice, itertools.pairwise(sorted(boundaries))):
        for vocabulary, batch, counts in zip(grown, batches, column_counts, strict=True):
            counts[rows] = _add_segment(vocabulary, batch.select_rows(rows))
        limit_vocabularies(model, grown, keep_sharing=keep_sharing)
    return grown, column_counts
