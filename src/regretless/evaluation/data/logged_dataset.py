"""Logged decisions as arrays, independent of the format that they were read from."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError, format_option
from regretless.core.labels import Label, LabelIndex
from regretless.core.rewards import Rewards
from regretless.core.types import Array, FloatArray, IntArray
from regretless.jit.decorators import jit_inline


class EligibleSets(NamedTuple):
    """Each row's eligible arms, and a lower bound on the logging policy's probability of each of them.

    The distinct sets are stored in compressed sparse row form: the eligible arms of row i are
    `arm_indices[set_offsets[s] : set_offsets[s + 1]]`, where `s = set_indices[i]`.

    Attributes:
        set_indices: int32 [row], the index of the row's eligible set.
        set_offsets: [set + 1], where each set starts in `arm_indices`.
        arm_indices: int32, the arms of all sets, concatenated.
        bound_offsets: [row], where the row's bounds start in `bounds`, in the order of its eligible arms.
            A negative offset means that all its arms share the single bound `bounds[~offset]`.
        bounds: The propensity bounds. Where the log has a probability vector, they equal it.
    """

    set_indices: Array
    set_offsets: IntArray
    arm_indices: Array
    bound_offsets: IntArray
    bounds: FloatArray

    @classmethod
    def from_sets(
        cls,
        sets: Sequence[Sequence[int]],
        set_indices: ArrayLike,
        bound_offsets: ArrayLike,
        bounds: ArrayLike,
    ) -> EligibleSets:
        """Pack `sets` of arm indices, and convert the arrays to the types that the kernels are compiled for."""
        set_offsets = np.cumsum([0, *map(len, sets)], dtype=np.int64)
        arm_indices = np.fromiter(itertools.chain.from_iterable(sets), np.int32, set_offsets[-1])
        return cls(
            to_read_only_array(set_indices, np.int32),
            set_offsets,
            arm_indices,
            to_read_only_array(bound_offsets, np.int64),
            to_read_only_array(bounds, np.float64),
        )

    def replace_bounds(self, bound_offsets: ArrayLike, bounds: ArrayLike) -> EligibleSets:
        """Return the same eligible sets with other bounds."""
        return self._replace(
            bound_offsets=to_read_only_array(bound_offsets, np.int64),
            bounds=to_read_only_array(bounds, np.float64),
        )

    def get_arms(self, set_index: int) -> Array:
        """Return the arm indices of one eligible set."""
        return self.arm_indices[self.set_offsets[set_index] : self.set_offsets[set_index + 1]]


@jit_inline
def get_propensity_bound(bounds: FloatArray, bound_offset: int, position: int) -> float:
    """Return the bound of the arm at `position` in the eligible set of a row with this `bound_offset`."""
    return bounds[bound_offset + position] if bound_offset >= 0 else bounds[~bound_offset]


@dataclass
class LoggedDataset:
    """Decisions whose rewards are final, in chronological order.

    Attributes:
        name: The source's name, for messages.
        labels: [arm], unique.
        chosen_arms: int32 [row], an index into `labels`.
        reward: [row].
        propensity: [row], the logging policy's probability of the chosen arm.
        reward_range: The declared range, or else the observed range. Always finite.
        is_reward_range_known: Whether `reward_range` was declared or is [0, 1].
        eligible_sets: Each row's eligible arms and propensity bounds.
        has_estimated_bounds: Whether the bounds are the minimum observed propensities. They are then too high
            if an arm was never chosen at its lowest probability.
        is_context_dependent: Returns whether the logging policy's probabilities may depend on the context.
        get_contexts: Maps row indices to their contexts, in a form that `Bandit.choose_batch` accepts.
        build_context_frame: Returns all contexts as Float64 and String columns.
        context_free_bounds: [row], a lower bound on every eligible arm's probability in every context.
        target_columns: The probabilities [row] of each `column:NAME` target, by column name.
        times: [row], the decision times. None for a table.
        arm_features: [row], a JSON list with one entry per eligible arm.
        source_rows: [row], each row's index in the source table. None unless the rows were shuffled.
        warnings: Messages for the user about the data.
    """

    name: str
    labels: list[Label]
    chosen_arms: Array
    reward: FloatArray
    propensity: FloatArray
    reward_range: Rewards
    is_reward_range_known: bool
    eligible_sets: EligibleSets
    has_estimated_bounds: bool
    is_context_dependent: Callable[[], bool]
    get_contexts: Callable[[Array], Any] | None = None
    build_context_frame: Callable[[], pl.DataFrame] | None = None
    context_free_bounds: FloatArray | None = None
    target_columns: dict[str, FloatArray] = field(default_factory=dict)
    times: FloatArray | None = None
    arm_features: pl.Series | None = None
    source_rows: Array | None = None
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.chosen_arms)

    @property
    def has_context(self) -> bool:
        return self.get_contexts is not None or self.arm_features is not None

    def require_context(self, target_name: str) -> None:
        """Raise `InputError` for a contextual target if the rows have neither contexts nor arm features."""
        if len(self) and not self.has_context:
            raise InputError(
                f"{target_name} is contextual, but {self.name} has no context; "
                f"name the context columns with {format_option('context')}"
            )

    def build_context_free_sets(self) -> EligibleSets:
        """Return the eligible sets with context-independent bounds, which weight all contexts equally."""
        eligible_sets = self.eligible_sets
        if not self.is_context_dependent():
            return eligible_sets
        if self.context_free_bounds is not None:
            return eligible_sets.replace_bounds(~np.arange(len(self)), self.context_free_bounds)
        if len(self.labels) == 2:
            return eligible_sets.replace_bounds(
                np.zeros_like(eligible_sets.bound_offsets), eligible_sets.bounds.reshape(-1, 2).min(axis=0)
            )
        return eligible_sets  # A table with more arms already has one bound per arm.

    @cached_property
    def find_arm_index(self) -> Callable[[object], int | None]:
        """A function from a user-supplied label to its arm index, or to None if it is unknown."""
        return LabelIndex(self.labels).find_index


def infer_reward_range(reward: FloatArray) -> Rewards:
    """Return [0, 1] if it contains every reward, and else the observed range, extended to 0 if it is a point."""
    low, high = float(reward.min(initial=np.inf)), float(reward.max(initial=-np.inf))
    if low >= 0 and high <= 1:
        return Rewards(0.0, 1.0)
    return Rewards(low, high) if low < high else Rewards(min(low, 0.0), max(high, 0.0))
