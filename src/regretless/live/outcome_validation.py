"""Validates decisions and rewards, singly or in batches, before any of them is learned."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from regretless.core.errors import InputError
from regretless.core.labels import is_same_label
from regretless.core.rewards import Rewards
from regretless.core.types import Array, FloatArray, IntArray
from regretless.features.input_conversion import convert_contexts
from regretless.live.argument_types import Context, ConvertedContexts
from regretless.live.arms import ArmRegistry
from regretless.live.decision import Decision, Decisions

REMOVED_ARM_INDEX = -1
MIN_PROBABILITY = 1e-100


class ValidatedOutcomes(NamedTuple):
    """Columns with one element per outcome. The rewards are not scaled yet."""

    arm_indices: IntArray
    rewards: FloatArray
    probabilities: FloatArray
    contexts: ConvertedContexts | None = None
    features: list[Context | None] | None = None  # Of each row's chosen arm.

    def drop_removed_arms(self) -> ValidatedOutcomes:
        if self.arm_indices.min(initial=0) != REMOVED_ARM_INDEX:
            return self
        return self.select_rows(np.flatnonzero(self.arm_indices != REMOVED_ARM_INDEX))

    def select_rows(self, rows: IntArray) -> ValidatedOutcomes:
        return ValidatedOutcomes(*(_select_column_rows(column, rows) for column in self))


def _select_column_rows(column: Any, rows: IntArray) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    return None if column is None else column[rows]


def validate_column(column: Any, row_count: int, name: str) -> Array:
    """Return `column` as an array [row_count] with no masked element. `name` is for error messages."""
    try:
        values = np.asarray(column)
    except ValueError:
        values = np.empty(())
    if values.shape != (row_count,):
        received = f"{len(values):,}" if values.ndim == 1 else f"{column!r:.80}"
        raise InputError(f"{name} must be a list of {row_count:,} numbers, one per row, not {received}")
    if np.ma.is_masked(column):
        raise InputError(f"row {column.mask.argmax()}: {name} is masked; fill in the value, or drop the row")
    return values


def validate_rewards(rewards: Any, row_count: int, reward_range: Rewards) -> FloatArray:
    values = validate_column(rewards, row_count, "rewards")
    if values.dtype.kind in "biuf":
        values = values.astype(np.float64, copy=False)
        low, high = reward_range.finite_bounds
        if not row_count or (values.min() >= low and values.max() <= high):
            return values
    return np.array(_validate_rows(reward_range.validate_reward, rewards), np.float64)


def _validate_rows[Row, Value](validate: Callable[[Row], Value], rows: Iterable[Row]) -> list[Value]:
    """Apply `validate` to each row, and prefix its `InputError` with the index of the row."""
    results = []
    for row_index, row in enumerate(rows):
        try:
            results.append(validate(row))
        except InputError as error:
            raise InputError(f"row {row_index}: {error}") from None
    return results


def validate_decision(decision: Decision, registry: ArmRegistry, identity_count: int) -> int:
    """Return the arm index of `decision`, or `REMOVED_ARM_INDEX` if its arm was removed.

    Raise `InputError` if a bandit that has assigned `identity_count` identities cannot have made it.
    """
    arm_index = registry.index_by_identity.get(decision.arm_id, REMOVED_ARM_INDEX)
    is_known = (
        decision.arm_id < identity_count
        if arm_index == REMOVED_ARM_INDEX
        else is_same_label(registry.labels[arm_index], decision.arm)
    )
    if not is_known or decision.arm_id < 0:
        raise InputError(
            f"this bandit has no arm {decision.arm!r:.80} with the identity {decision.arm_id}; "
            "pass the decision to the bandit that made it"
        )
    if not MIN_PROBABILITY <= decision.probability <= 1:
        raise InputError(
            f"a decision's probability must be above 0 and at most 1, not {decision.probability!r}"
        )
    return arm_index


def validate_outcomes(
    batch: Any, rewards: object, reward_range: Rewards, registry: ArmRegistry, identity_count: int
) -> tuple[ValidatedOutcomes, Callable[[], list[str]], list[float]]:
    """Validate the arguments of `update_batch`. Return the outcomes, a getter of their ids, and their times."""
    if isinstance(batch, Decisions):
        # Arms may have changed since the batch was made, so map its arm indices to the current ones.
        current_indices = np.zeros(len(batch.labels), np.int64)
        for arm_index in np.flatnonzero(np.bincount(batch.arm_indices)):
            sample = Decision("", batch.labels[arm_index], 1.0, int(batch.identities[arm_index]), 0.0)
            current_indices[arm_index] = validate_decision(sample, registry, identity_count)
        features: list[Context | None] | None = (
            [batch.features[arm_index] for arm_index in batch.arm_indices.tolist()]
            if batch.features
            else None
        )
        values = validate_rewards(rewards, len(batch), reward_range)
        outcomes = ValidatedOutcomes(
            current_indices[batch.arm_indices], values, batch.probability, batch.contexts, features
        )
        return outcomes, lambda: batch.id, [batch.time] * bool(batch)
    if hasattr(batch, "columns"):
        batch = convert_contexts(batch).to_dicts()
    if isinstance(batch, str | bytes | Mapping | Set) or not isinstance(batch, Iterable):
        raise InputError(
            f"decisions must be the result of choose_batch, a list or a frame, not {batch!r:.80}"
        )
    decisions = _validate_rows(lambda row: row if type(row) is Decision else Decision.of(row), batch)
    arm_indices = _validate_rows(
        lambda decision: validate_decision(decision, registry, identity_count), decisions
    )
    outcomes = ValidatedOutcomes(
        np.array(arm_indices, np.int64),
        validate_rewards(rewards, len(decisions), reward_range),
        np.array([decision.probability for decision in decisions], np.float64),
        collapse_all_none([decision.context for decision in decisions]),
        collapse_all_none([decision.features for decision in decisions]),
    )
    return (
        outcomes,
        lambda: [decision.id for decision in decisions],
        [decision.time for decision in decisions],
    )


def collapse_all_none[Value](values: list[Value]) -> list[Value] | None:
    """Return `values`, or None if every element is None."""
    return values if any(value is not None for value in values) else None
