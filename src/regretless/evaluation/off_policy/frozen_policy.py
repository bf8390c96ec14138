"""A trained bandit as a target policy. It does not learn, and the rows that trained it are excluded."""

import os
from collections.abc import Callable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from regretless.core.errors import InputError
from regretless.core.labels import Label, LabelIndex
from regretless.core.types import Array, FloatArray
from regretless.evaluation.data.logged_dataset import EligibleSets, LoggedDataset
from regretless.evaluation.off_policy.importance_weights import TargetProbabilities, WeightedTarget
from regretless.features.flattening import flatten_contexts
from regretless.features.logged_contexts import decode_json_column
from regretless.live.bandit import Bandit
from regretless.live.ledger import Ledger
from regretless.live.snapshots import PastData
lazy from regretless.live.contextual_learner import ContextualLearner

_MAX_BATCH_ELEMENTS = 2**20  # Rows × arms in one call of `Bandit.probabilities_batch`.
_MAX_DECODED_ROWS = 20_000  # Contexts in memory as Python objects at one time.
_MIN_FINGERPRINT_ROWS = 32  # A shorter warm start could match by coincidence, so it is matched only at row 0.


def resolve_bandit(target: object) -> tuple[str, Bandit] | None:
    """Return the name and the bandit of a `Bandit`, a `Ledger` or the path of either, and else None."""
    if isinstance(target, Bandit | Ledger):
        return "bandit", target if isinstance(target, Bandit) else target.bandit
    if not (
        (isinstance(target, str) and os.path.isfile(os.path.expanduser(target)))  # noqa: PTH111, PTH113
        or isinstance(target, os.PathLike)
    ):
        return None
    try:
        return str(target), Bandit.load(Path(target))
    except InputError as bandit_error:
        try:
            return str(target), Ledger.load(Path(target)).bandit
        except InputError:
            raise bandit_error from None


def build_frozen_target(name: str, bandit: Bandit, dataset: LoggedDataset) -> WeightedTarget:
    """Compute importance weights from the bandit's current probabilities, including its floor."""
    eligible_sets = dataset.eligible_sets
    # [logged arm], the index into `bandit.arms`, or -1 for an arm that is not active in the bandit.
    indices = map(LabelIndex(bandit.arms).find_index, dataset.labels)
    bandit_indices = np.array([-1 if index is None else index for index in indices], int)
    has_active_arm = np.logical_or.reduceat(
        bandit_indices[eligible_sets.arm_indices] >= 0, eligible_sets.set_offsets[:-1]
    )[eligible_sets.set_indices]
    is_training_row = _find_training_rows(bandit, dataset)
    row_mask = has_active_arm & ~is_training_row
    if not row_mask.any():
        reason = "the bandit was trained on all of it; evaluate it on later decisions"
        return WeightedTarget(
            name,
            unavailable_reason=reason if has_active_arm.any() else "it has none of the bandit's active arms",
        )

    missing_keys, is_rejected = set[str](), np.zeros(len(dataset), bool)
    if bandit.contextual:
        dataset.require_context(name)
        snapshot = bandit.snapshot()
        learner = ContextualLearner(snapshot.setup, snapshot.statistics, range(len(snapshot.arms)))
        missing_keys = _find_missing_keys(name, learner, dataset)
        is_rejected = _find_rejected_rows(learner, dataset, np.flatnonzero(row_mask))
        row_mask &= ~is_rejected
        probabilities = _compute_row_probabilities(
            bandit,
            dataset,
            bandit_indices,
            np.flatnonzero(row_mask),
            _create_context_getter(learner, dataset),
        )
    else:
        probabilities = _compute_set_probabilities(bandit, eligible_sets, bandit_indices)
    target = WeightedTarget.from_probabilities(
        name, dataset, probabilities, None if row_mask.all() else row_mask
    )
    target.contextual = bandit.contextual
    if is_training_row.any():
        target.warnings.append(
            f"{name} was trained on {is_training_row.sum():,} of these decisions, which are left out of its estimate."
        )
    elif _has_untimed_training(bandit, dataset):
        target.warnings.append(
            f"No training data of {name} was recognised in this log. If any of its rows were used for training, "
            "remove them, or the estimate is biased upwards."
        )
    if missing_keys:
        target.warnings.append(
            f"{name} was also trained with {_format_keys(missing_keys)}, which this log lacks; "
            "they are treated as missing values."
        )
    if is_rejected.any():
        target.warnings.append(
            f"{is_rejected.sum():,} decisions are left out for {name}: their context or arm features are missing "
            "or differ in form from its training data."
        )
    if not has_active_arm.all():
        target.warnings.append(
            f"{(~has_active_arm).sum():,} decisions are left out for {name}: none of its arms was eligible."
        )
    return target


def _has_untimed_training(bandit: Bandit, dataset: LoggedDataset) -> bool:
    """Return whether the bandit has training data whose overlap with `dataset` timestamps cannot rule out."""
    if dataset.times is None:
        return any(arm.rewards for arm in bandit.records)
    training = bandit.training_summary
    return bool(training.warm_starts) and training.earliest_time > training.latest_time


def _compute_set_probabilities(
    bandit: Bandit, eligible_sets: EligibleSets, bandit_indices: Array
) -> TargetProbabilities:
    """Return a non-contextual bandit's probabilities, with one vector per distinct eligible set."""
    set_indices = np.arange(len(eligible_sets.set_offsets) - 1)
    batch_size = max(1, _MAX_BATCH_ELEMENTS // len(bandit.arms))
    batches = np.split(set_indices, set_indices[batch_size::batch_size])
    return TargetProbabilities.from_eligible_sets(
        np.concatenate(
            [
                _query_probabilities(bandit, eligible_sets, bandit_indices, batch, len(batch))
                for batch in batches
            ]
        )
    )


def _find_rejected_rows(learner: ContextualLearner, dataset: LoggedDataset, rows: Array) -> Array:
    """Return a mask of the `rows` whose context or features the bandit would reject.

    If half or more would be rejected, none is masked, so that the bandit raises its own error.
    """
    is_rejected = np.zeros(len(dataset), bool)
    if dataset.times is not None:  # All contexts of a table have the same form.
        for batch, features in _group_rows_by_features(dataset, rows, _MAX_DECODED_ROWS):
            contexts = dataset.get_contexts(batch) if dataset.get_contexts else [None] * len(batch)
            is_rejected[batch] = ~learner.find_accepted_rows(contexts, features)
    return is_rejected if 2 * is_rejected.sum() < len(rows) else np.zeros_like(is_rejected)


def _compute_row_probabilities(
    bandit: Bandit,
    dataset: LoggedDataset,
    bandit_indices: Array,
    rows: Array,
    get_contexts: Callable[[Array], Any],
) -> TargetProbabilities:
    """Return a contextual bandit's probabilities, with one vector for each of `rows`."""
    eligible_sets, labels = dataset.eligible_sets, bandit.arms
    set_sizes = np.diff(eligible_sets.set_offsets)
    row_offsets = np.zeros(len(dataset), np.int64)
    values, offset = np.empty(set_sizes[eligible_sets.set_indices[rows]].sum()), 0
    max_batch_size = max(1, _MAX_BATCH_ELEMENTS // len(labels))
    for batch, feature_rows in _group_rows_by_features(dataset, rows, max_batch_size):
        set_indices = eligible_sets.set_indices[batch]
        pairs = zip(bandit_indices[eligible_sets.get_arms(set_indices[0])], feature_rows or (), strict=False)
        features = {labels[index]: feature_row for index, feature_row in pairs if index >= 0} or None
        probabilities = _query_probabilities(
            bandit, eligible_sets, bandit_indices, set_indices, get_contexts(batch), features
        )
        row_offsets[batch] = offset + np.cumsum(set_sizes[set_indices]) - set_sizes[set_indices]
        values[offset : offset + len(probabilities)] = probabilities
        offset += len(probabilities)
    return TargetProbabilities(row_offsets, values)


def _query_probabilities(
    bandit: Bandit,
    eligible_sets: EligibleSets,
    bandit_indices: Array,
    set_indices: Array,
    contexts: Any,
    features: dict[Label, Any] | None = None,
) -> FloatArray:
    """Return the bandit's probability of each arm in each of the sets `set_indices`, concatenated."""
    set_stops = eligible_sets.set_offsets[set_indices + 1]
    set_sizes = set_stops - eligible_sets.set_offsets[set_indices]
    # For each element of the result: its row in the batch, and its arm's index in the bandit.
    rows = np.repeat(np.arange(len(set_indices)), set_sizes)
    arms = bandit_indices[
        eligible_sets.arm_indices[np.arange(len(rows)) + (set_stops - np.cumsum(set_sizes))[rows]]
    ]
    # Arms that are absent from the log stay eligible unless they would need features, so that their probability
    # is counted as unsupported.
    is_active, masks = arms >= 0, np.full((len(set_indices), len(bandit.arms)), features is None)
    masks[:, bandit_indices[bandit_indices >= 0]] = False
    masks[rows[is_active], arms[is_active]] = True
    masks[~masks.any(axis=1)] = True  # The bandit needs an eligible arm. The caller excludes these rows.
    has_one_set = (masks == masks[0]).all()  # One list of arms is faster than a mask per row.
    vectors = bandit.probabilities_batch(
        contexts, [*compress(bandit.arms, masks[0])] if has_one_set else masks, features=features
    )
    return np.where(is_active, vectors[rows, arms], 0)


def _create_context_getter(learner: ContextualLearner, dataset: LoggedDataset) -> Callable[[Array], Any]:
    """Return a function from row indices to their contexts, in the form that the bandit was trained on."""
    get_contexts = dataset.get_contexts
    if get_contexts is None:
        return len  # Batch calls accept a row count in place of contexts.
    if dataset.times is None and learner.context_vocabulary.dominant_form > 0:
        return lambda rows: get_contexts(rows).to_numpy()
    return get_contexts


def _find_missing_keys(name: str, learner: ContextualLearner, dataset: LoggedDataset) -> set[str]:
    """Return the context keys that the bandit was trained with and that a sample of `dataset` lacks.

    The bandit itself would silently treat them as missing values. If all keys are missing, raise `InputError`.
    """
    vocabulary = learner.context_vocabulary
    array_keys = set(map(str, range(max(vocabulary.form_counts, default=0))))
    # Each key is paired with whether it is numeric, since a key with another type does not match.
    typed_keys = {
        (key, text is None) for key, text in vocabulary.columns if key is not None and key not in array_keys
    }
    if vocabulary.dominant_form > 0 or not typed_keys:
        return set()
    sample_rows = np.arange(0, len(dataset), 1 + len(dataset) // 2000)
    logged_columns = flatten_contexts(dataset.get_contexts(sample_rows)).names if dataset.get_contexts else []
    common_keys = {key for key, _ in typed_keys & {(key, text is None) for key, text in logged_columns}}
    missing_keys = {key for key, _ in typed_keys} - common_keys
    if not common_keys:
        raise InputError(
            f"{name} was trained with none of these context columns, only with {_format_keys(missing_keys)}; "
            "use the same column names and types"
        )
    return missing_keys


def _format_keys(keys: set[str]) -> str:
    return ", ".join(sorted(keys)[:10]) + ", …" * (len(keys) > 10)


def _group_rows_by_features(
    dataset: LoggedDataset, rows: Array, max_batch_size: int
) -> Iterator[tuple[Array, Any]]:
    """Yield batches of `rows`, each with its decoded arm features, or with None if it has none.

    If `dataset` has arm features, all rows of a batch have the same eligible set and the same features.
    """
    keys, feature_texts = np.zeros(len(rows), np.int64), dataset.arm_features
    if feature_texts is not None:
        keys = (
            dataset.eligible_sets.set_indices[rows].astype(np.int64) << 32
            | feature_texts[rows].rank("dense").fill_null(0).to_numpy()
        )
    order = np.argsort(keys, kind="stable")
    for group in np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1):
        features = None if feature_texts is None else decode_json_column(feature_texts[group[:1]])[0]
        for start in range(0, len(group), max_batch_size):
            yield group[start : start + max_batch_size], features


def _find_training_rows(bandit: Bandit, dataset: LoggedDataset) -> Array:
    """Return a mask of the rows that the bandit may have been trained on."""
    source_order = slice(None) if dataset.source_rows is None else np.argsort(dataset.source_rows)
    chosen_arms, reward = dataset.chosen_arms[source_order], dataset.reward[source_order]
    is_training_row, training = np.zeros(len(dataset), bool), bandit.training_summary
    if dataset.times is not None:
        is_training_row |= (training.earliest_time <= dataset.times) & (dataset.times <= training.latest_time)
    for warm_start in training.warm_starts:
        if (start := _find_warm_start_row(warm_start, dataset, chosen_arms, reward)) is not None:
            is_training_row[start : start + warm_start.row_count] = True
    # A table has no timestamps, but a prefix that trained the bandit matches its reward counts and sums.
    trained_arms = [(dataset.find_arm_index(arm.label), arm) for arm in bandit.records if arm.rewards]
    prefix_length = sum(arm.rewards for _, arm in trained_arms)
    pulls, reward_sums = (
        np.bincount(chosen_arms[:prefix_length], weights, len(dataset.labels))
        for weights in (None, reward[:prefix_length])
    )
    if all(
        index is not None and pulls[index] == arm.rewards and np.isclose(reward_sums[index], arm.total)
        for index, arm in trained_arms
    ):
        is_training_row[:prefix_length] = True
    return is_training_row if dataset.source_rows is None else is_training_row[dataset.source_rows]


def _find_warm_start_row(
    warm_start: PastData, dataset: LoggedDataset, chosen_arms: Array, reward: FloatArray
) -> int | None:
    """Return the first row at which the recorded arms and rewards of `warm_start` occur consecutively."""
    candidates = np.arange(max(len(chosen_arms) - len(warm_start.arms) + 1, 0))
    candidates = candidates if len(warm_start.arms) >= _MIN_FINGERPRINT_ROWS else candidates[:1]
    for offset, (label, recorded_reward) in enumerate(zip(warm_start.arms, warm_start.rewards, strict=True)):
        candidates = candidates[
            (chosen_arms[candidates + offset] == dataset.find_arm_index(label))
            & (reward[candidates + offset] == recorded_reward)
        ]
    return int(candidates[0]) if len(candidates) else None
