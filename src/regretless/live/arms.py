"""A live bandit's arms: their labels, their identities, and the sets of eligible arms."""

import contextlib
import decimal
import enum
import itertools
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
lazy import polars as pl

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.core.fork_guard import require_polars_threads
from regretless.core.labels import Label, LabelIndex
from regretless.core.limits import MAX_ARMS
from regretless.core.types import Array, IntArray
from regretless.features.input_conversion import convert_context
from regretless.live.argument_types import ArmFeatures, BatchEligibility, FeaturesByIndex
from regretless.storage.log_format import EncodedArmIds, compress_arm_ids

_BOOLEAN_TYPES = frozenset({bool, np.bool_})
_MAX_CACHED_MASK_ELEMENTS = 100_000  # The total length of the masks in a registry's cache of eligible sets.


class Arm(msgspec.Struct, gc=False):
    """One arm and its lifetime counts, which a policy's `forgetting` does not discount.

    Attributes:
        identity: The arm's id, which is `Decision.arm_id`. A bandit never reuses one.
        label: The arm's label.
        active: False if the arm is retired.
        pulls: The number of times that the arm was chosen.
        rewards: The number of rewards learned, including those of warm starts.
        total: The sum of those rewards.
    """

    identity: int = msgspec.field(name="identity")
    label: Any = msgspec.field(name="label")  # A `Label`, which msgspec cannot decode as a union.
    active: bool = msgspec.field(default=True, name="active")
    pulls: int = msgspec.field(default=0, name="pulls")
    rewards: int = msgspec.field(default=0, name="rewards")
    total: float = msgspec.field(default=0.0, name="total")


class EligibleSet:
    """The arms that one decision may choose. An arm has the same index in the registry and in the learner."""

    def __init__(self, mask: Array, identities: IntArray) -> None:
        self.mask, self._identities = mask, identities  # Both are [arm index].

    @cached_property
    def arm_indices(self) -> list[int]:
        return self.mask.nonzero()[0].tolist()

    @cached_property
    def identities(self) -> tuple[int, ...]:
        return tuple(self._identities[self.mask].tolist())

    @cached_property
    def identity_runs(self) -> EncodedArmIds:
        """`identities`, with each run of consecutive values as (first, last)."""
        return compress_arm_ids(self.identities)


def _collect_labels(collection: Any, parameter: str = "arms") -> tuple[Any, ...]:
    """Return the items of a one-dimensional collection, without validating them."""
    if (
        isinstance(collection, str | bytes)
        or not isinstance(collection, Iterable)
        or getattr(collection, "ndim", 1) != 1
    ):
        raise InputError(f"{parameter} must be a list of labels, such as ['a', 'b'], not {collection!r:.80}")
    labels = tuple(
        itertools.islice(collection.tolist() if hasattr(collection, "tolist") else collection, MAX_ARMS + 1)
    )
    if len(labels) > MAX_ARMS:
        raise InputError(f"a bandit has at most {MAX_ARMS:,} arms; use fewer")
    return labels


def validate_labels(collection: object) -> list[Label]:
    """Return the labels in `collection` as built-in strings and numbers, or raise `InputError`."""
    labels = [
        label if type(label) is int or (type(label) is str and label.isascii()) else _to_builtin_label(label)
        for label in _collect_labels(collection)
    ]
    # A set's order differs between processes, which would make a seeded bandit irreproducible.
    return sorted(labels, key=str) if isinstance(collection, set | frozenset) else labels


def _to_builtin_label(label: object) -> Label:
    """Convert `label` to a serializable type. Parsers and templates return subclasses of `str`."""
    label = label.item() if isinstance(label, np.generic) else label
    label = label.value if isinstance(label, enum.Enum) and isinstance(label, str | int) else label
    if isinstance(label, str):
        try:
            return label.encode().decode()
        except UnicodeEncodeError:
            raise InputError(f"the label {label!r:.80} is not valid Unicode; rename that arm") from None
    for number_type in bool, int, float, decimal.Decimal:
        if isinstance(label, number_type) and decimal.Decimal(label).is_finite():
            return number_type(label)
    raise InputError(f"an arm's label must be a string or a finite number, not {label!r:.80}")


def _find_duplicate(names: list[Label]) -> Label | None:
    return None if len(set(names)) == len(names) else Counter(names).most_common(1)[0][0]


class ArmRegistry:
    """A fixed list of arms with lookup tables. Adding, retiring or removing an arm creates a new registry."""

    def __init__(self, arms: list[Arm]) -> None:
        self.arms = arms
        self.labels, identities = tuple([arm.label for arm in arms]), [arm.identity for arm in arms]
        self.identities = np.array(identities, np.int64)
        self.index_by_identity = dict(zip(identities, itertools.count()))
        self.index_by_label = dict(zip(self.labels, itertools.count()))
        label_types = set(map(type, self.labels))
        self._has_boolean_labels = bool in label_types
        # A file may store any label as a string, so 1 and "1" cannot both be arms.
        for names in [self.labels] if label_types in ({str}, {int}) else [self.labels, map(str, self.labels)]:
            if (duplicate := _find_duplicate(list(names))) is not None:
                raise InputError(f"two arms are named {duplicate!r:.80}; use distinct labels")
        if len(arms) > MAX_ARMS:
            raise InputError(f"a bandit has at most {MAX_ARMS:,} arms; remove some first")
        self.active_set = EligibleSet(np.array([arm.active for arm in arms], bool), self.identities)
        if not self.active_set.mask.any():
            raise InputError("a bandit needs at least one active arm; add one first")
        self._eligible_set_cache: dict[tuple[Label, ...], EligibleSet] = {}

    @cached_property
    def active_labels(self) -> list[Label]:
        return [arm.label for arm in self.arms if arm.active]

    def get_index(self, label: Label) -> int:
        """Return the index of the arm with `label`, or raise `InputError`."""
        with contextlib.suppress(KeyError, TypeError):
            return self.index_by_label[label]
        # The float 9.99 does not equal Decimal("9.99"), but both name the same arm.
        if (
            isinstance(label, float | decimal.Decimal)
            and (index := self.label_index.find_index(label)) is not None
        ):
            return index
        for known_label in self.labels:
            if str(known_label) == str(label):
                raise InputError(
                    f"unknown arm {label!r}; pass {known_label!r}, of type {type(known_label).__name__}"
                )
        raise create_unknown_name_error("arm", label, map(str, self.labels))

    def reject_labels_as_context(self, values: Sequence[object]) -> None:
        """Raise `InputError` if a context consists of string labels. Numbers may be a real context."""
        if values and all(isinstance(value, str) and value in self.index_by_label for value in values):
            raise InputError(
                f"{values!r:.80} is a list of arms, but the first argument is the context; "
                "pass it as eligible=, or pass the context as a dict"
            )

    def apply_changes(
        self, restored: Iterable[Label], retired: Iterable[Label], removed: Container[Label]
    ) -> tuple[list[Arm], list[int]]:
        """Return the remaining arms, with copies of those that change, and their indices in this registry."""
        arms, indices = self.arms.copy(), list(range(len(self.arms)))
        for labels, active in (restored, True), (retired, False):
            for index in map(self.index_by_label.__getitem__, labels):
                arms[index] = msgspec.structs.replace(arms[index], active=active)
        if removed:
            indices = [index for index, label in enumerate(self.labels) if label not in removed]
            arms = [arms[index] for index in indices]
        return arms, indices

    def get_eligible_set(self, eligible: object) -> EligibleSet:
        """Return the active arms that `eligible` selects by label or by boolean, or all of them for None."""
        if eligible is None:
            return self.active_set
        if type(eligible) is np.ndarray and eligible.dtype == bool and not self._has_boolean_labels:
            return self._create_eligible_set(self._build_mask_from_booleans(eligible))
        key = tuple(eligible) if type(eligible) is list else _collect_labels(eligible, "eligible")
        if (
            key and type(key[0]) in _BOOLEAN_TYPES and not self._has_boolean_labels
        ):  # True == 1 as a cache key.
            dtype = bool if _BOOLEAN_TYPES.issuperset(map(type, key)) else object
            return self._create_eligible_set(self._build_mask_from_booleans(np.fromiter(key, dtype)))
        try:
            return self._eligible_set_cache[key]
        except KeyError, TypeError:
            eligible_set = self._create_eligible_set(self._build_mask_from_labels(key))
        if len(self._eligible_set_cache) * len(self.arms) > _MAX_CACHED_MASK_ELEMENTS:
            self._eligible_set_cache.clear()
        self._eligible_set_cache[key] = eligible_set
        return eligible_set

    def _create_eligible_set(self, mask: Array) -> EligibleSet:
        if not np.count_nonzero(mask):
            raise InputError("no arm is eligible; include at least one active arm in eligible")
        return EligibleSet(mask, self.identities)

    def _build_mask_from_labels(self, labels: tuple[Any, ...]) -> Array:
        try:
            indices = np.fromiter(map(self.index_by_label.__getitem__, labels), np.intp, len(labels))
        except KeyError, TypeError:
            indices = np.array([self.get_index(label) for label in validate_labels(labels)])
        mask = np.zeros(len(self.arms), bool)
        mask[indices] = True
        return mask & self.active_set.mask

    def _build_mask_from_booleans(self, is_eligible: Array) -> Array:
        active_count = len(self.active_set.arm_indices)
        if is_eligible.shape != (active_count,) or is_eligible.dtype != bool:
            raise InputError(
                f"eligible must be labels, or {active_count:,} booleans: one for each active arm"
            )
        mask = self.active_set.mask.copy()
        mask[self.active_set.mask] = is_eligible
        return mask

    def build_eligibility_masks(self, eligible: BatchEligibility | None, row_count: int) -> Array:
        """Return booleans [1 or row, arm index], from one set of labels or from booleans [row, active arm]."""
        if hasattr(eligible, "columns"):  # Iterating over a frame would yield its column names.
            raise InputError(
                "eligible cannot be a frame; pass its to_numpy(), with one column per active arm"
            )
        if isinstance(eligible, list) and eligible and isinstance(eligible[0], list | tuple | np.ndarray):
            with contextlib.suppress(ValueError):  # Ragged rows are rejected below.
                eligible = np.array(eligible)
        if not (isinstance(eligible, np.ndarray) and eligible.ndim == 2):
            return self.get_eligible_set(eligible).mask[None]
        shape = row_count, len(self.active_set.arm_indices)
        if eligible.shape != shape or eligible.dtype != bool:
            raise InputError(
                f"eligible must be booleans of shape {list(shape)}, with one column per active arm"
            )
        if not (has_eligible_arm := eligible.any(axis=1)).all():
            raise InputError(f"no arm is eligible in row {has_eligible_arm.argmin()}; allow at least one")
        masks = np.zeros((row_count, len(self.arms)), bool)
        masks[:, self.active_set.mask] = eligible
        return masks

    def index_arm_features(self, features: ArmFeatures, arm_indices: Iterable[int]) -> FeaturesByIndex:
        """Return the converted features of the arms at `arm_indices`, from a mapping by label."""
        if not isinstance(features, Mapping):
            raise InputError(f"features must map each arm's label to its features, not be {features!r:.80}")
        try:
            return {index: convert_context(features[self.labels[index]]) for index in arm_indices}
        except KeyError as error:
            raise InputError(
                f"arm {error} is eligible and has no features; add it to features, or exclude it from eligible"
            ) from None

    @cached_property
    def label_index(self) -> LabelIndex:
        """The lookup table for labels that were read from a file or a database."""
        return LabelIndex(self.labels)

    def get_indices(self, labels: Any) -> IntArray:
        """Return the arm index of each label. A string, as read from a file, also matches a numeric label."""
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "i" and labels.ndim == 1 and len(labels):
            low, high = int(labels.min()), int(labels.max())
            if high - low < len(labels):  # A lookup table is fastest for a small range of integers.
                table = np.array([self.index_by_label.get(label, -1) for label in range(low, high + 1)])
                indices: IntArray = table.take(np.subtract(labels, low, dtype=np.int64) if low else labels)
                if indices.min() >= 0:
                    return indices
        require_polars_threads("matching arm labels")
        try:
            column = pl.Series(labels, strict=False)
        except TypeError, ValueError, pl.exceptions.PolarsError:
            raise InputError(f"arms must be a list or an array of labels, not {labels!r:.80}") from None
        if column.is_empty() or column.dtype.is_nested() or column.dtype == pl.Object:
            return np.array([self.get_index(label) for label in column.to_list()], np.int64)
        unique_labels = column.unique()
        unique_indices = [self.label_index.find_index(label) for label in unique_labels]
        if None in unique_indices:
            row = (
                column.is_in(unique_labels.filter([index is not None for index in unique_indices]).implode())
                .fill_null(False)
                .arg_min()
            )
            raise InputError(
                f"row {row}: {create_unknown_name_error('arm', column[row or 0], map(str, self.labels))}"
            )
        return column.replace_strict(unique_labels, unique_indices, return_dtype=pl.Int64).to_numpy()
