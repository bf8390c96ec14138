"""Loads a user's table as a `LoggedDataset`, and infers the eligible arms and propensity bounds."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError, format_option
from regretless.core.limits import MAX_MAGNITUDE
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS, Rewards
from regretless.core.tables import Table
from regretless.core.tables.source_types import TableLike
from regretless.core.types import Array, FloatArray
from regretless.evaluation.data.arm_encoding import encode_arm_column
from regretless.evaluation.data.logged_dataset import EligibleSets, LoggedDataset, infer_reward_range
from regretless.features.table_columns import find_context_columns, get_column_candidates, read_context_column
from regretless.jit.decorators import jit_entry
lazy from regretless.evaluation.data.propensity_model import estimate_logging_propensities

_MIN_PROPENSITY = 1e-50  # Keeps the fourth power of an importance weight finite.
_SIGNIFICANCE_LEVEL = 1e-9  # Of the tests for sorted rows and for absent arms.


class TableOptions(NamedTuple):
    """The arguments of `evaluate` and `analyze` that say how to read a table."""

    arm: str | None = None
    reward: str | None = None
    propensity: str | None = None
    context: tuple[str, ...] = ()
    rewards: Rewards | None = None
    assume_uniform: bool = False
    estimate_propensities: bool = False

    @classmethod
    def from_arguments(
        cls,
        *,
        arm: str | None,
        reward: str | None,
        propensity: str | None,
        context: str | Sequence[str] | None,
        rewards: str | tuple[float, float] | None,
        assume_uniform: bool,
        estimate_propensities: bool,
    ) -> TableOptions:
        """Validate and normalize the arguments."""
        context_names = (context,) if isinstance(context, str) else tuple(() if context is None else context)
        reward_range = None if rewards is None else Rewards.from_value(rewards)
        if (propensity is not None) + assume_uniform + estimate_propensities > 1:
            raise InputError(
                f"{format_option('propensity')}, {format_option('assume_uniform', True)} and "
                f"{format_option('estimate_propensities', True)} are mutually exclusive; pass only one"
            )
        return cls(
            arm, reward, propensity, context_names, reward_range, assume_uniform, estimate_propensities
        )


def load_table_dataset(
    source: TableLike, options: TableOptions, target_columns: Sequence[str]
) -> LoggedDataset:
    """Load a table file or a data frame. Rows that are sorted by arm or by reward are shuffled."""
    table = Table(source)
    arm_column = table.column(
        *get_column_candidates("arm", options.arm), fix=f"name the arm column with {format_option('arm')}"
    )
    reward_column = table.column(
        *get_column_candidates("reward", options.reward),
        fix=f"name the reward column with {format_option('reward')}",
    )
    propensity_column = _find_propensity_column(table, options)
    context_names = find_context_columns(table, options.context, arm_column, reward_column)
    table.only([reward_column, arm_column, propensity_column, *context_names, *target_columns])

    labels, chosen_arms = encode_arm_column(table, arm_column)
    declared_range = options.rewards or REAL_REWARDS
    low, high = declared_range.finite_bounds
    reward = to_read_only_array(
        table.numbers(reward_column, low=-MAX_MAGNITUDE, high=MAX_MAGNITUDE), np.float64
    )
    table.validate_cells(
        (reward >= low) & (reward <= high),
        reward_column,
        f"a number from {low:g} to {high:g}",
        f"widen {format_option('rewards')}, or correct the cell",
    )
    reward_range = declared_range if declared_range.is_bounded else infer_reward_range(reward)
    target_probabilities = {name: table.numbers(name, low=0, high=1) for name in target_columns}
    context_columns = []
    for name in context_names:
        context_columns.append(read_context_column(table, name))
        if name != propensity_column:
            table.frame.drop_in_place(name)  # Avoids holding two copies of the contexts in memory.
    contexts = pl.DataFrame(context_columns)
    warnings = []
    if propensity_column:
        propensity = table.numbers(propensity_column)
        is_valid = (propensity >= _MIN_PROPENSITY) & (propensity <= 1)
        table.validate_cells(is_valid, propensity_column, "a probability above 0 and at most 1")
    elif options.assume_uniform:
        propensity = np.full(len(chosen_arms), 1 / len(labels))
    else:
        propensity = estimate_logging_propensities(chosen_arms, len(labels), contexts)
        warnings.append(
            "The propensities are estimated. The confidence intervals exclude that estimation error, and are "
            "valid only if the choices depended on nothing but the context columns and the time."
        )

    propensity = to_read_only_array(propensity, np.float64)
    summary, permutation = _ChoiceSummary.from_rows(chosen_arms, propensity, len(labels)), None
    if summary.min_streak_probability < _SIGNIFICANCE_LEVEL / len(chosen_arms) or _is_sorted(reward):
        permutation = np.random.default_rng(0).permutation(len(chosen_arms))
        chosen_arms, reward, propensity = (
            to_read_only_array(array[permutation], array.dtype) for array in (chosen_arms, reward, propensity)
        )
        target_probabilities = {name: values[permutation] for name, values in target_probabilities.items()}
        contexts = contexts[permutation] if context_names else contexts
        summary = _ChoiceSummary.from_rows(chosen_arms, propensity, len(labels))
        warnings.append(
            "The rows appear to be sorted by arm or reward, so they were shuffled. If the logging policy "
            "adapted to the rewards, pass the rows in chronological order."
        )
    eligible_sets, partial_arm_count = _infer_eligible_sets(chosen_arms, propensity, summary)
    if partial_arm_count:
        warnings.append(
            f"{partial_arm_count:,} of the arms appear in only part of the log, and are eligible only there."
        )
    return LoggedDataset(
        name=table.name,
        labels=labels,
        chosen_arms=chosen_arms,
        reward=reward,
        propensity=propensity,
        reward_range=reward_range,
        is_reward_range_known=reward_range == (options.rewards or BINARY_REWARDS),
        eligible_sets=eligible_sets,
        has_estimated_bounds=len(labels) > 2 and summary.has_varying_propensities,
        is_context_dependent=functools.cache(
            lambda: _is_context_dependent(chosen_arms, propensity, summary, bool(context_names))
        ),
        get_contexts=(lambda rows: contexts[rows]) if context_names else None,
        build_context_frame=(lambda: contexts) if context_names else None,
        target_columns=target_probabilities,
        source_rows=permutation,
        warnings=warnings,
    )


def _find_propensity_column(table: Table, options: TableOptions) -> str | None:
    if options.assume_uniform or options.estimate_propensities:
        return None
    return table.column(
        *get_column_candidates("propensity", options.propensity),
        fix=f"the probability of each choice is required: name its column with {format_option('propensity')}, "
        f"or pass {format_option('assume_uniform', True)} or {format_option('estimate_propensities', True)}",
    )


class _ChoiceSummary(NamedTuple):
    """Where and with which propensities each arm was chosen. The arrays have shape [arm].

    `min_streak_probability` is the probability of the least likely run of consecutive choices of one arm.
    """

    first_rows: Array
    last_rows: Array
    min_propensities: FloatArray
    max_propensities: FloatArray
    min_streak_probability: float

    @classmethod
    def from_rows(cls, chosen_arms: Array, propensity: FloatArray, arm_count: int) -> _ChoiceSummary:
        first_rows, last_rows = np.full(arm_count, len(chosen_arms)), np.zeros(arm_count, np.int64)
        arrays = first_rows, last_rows, np.ones(arm_count), np.zeros(arm_count)
        return cls(*arrays, _summarize_choices(chosen_arms, propensity, *arrays))

    @property
    def has_varying_propensities(self) -> bool:
        return bool((self.min_propensities < self.max_propensities).any())


@jit_entry(allocates=True)
def _summarize_choices(
    chosen_arms: Array,
    propensity: FloatArray,
    first_rows: Array,
    last_rows: Array,
    min_propensities: FloatArray,
    max_propensities: FloatArray,
) -> float:
    """Update the four arrays of a `_ChoiceSummary` in one pass, and return its `min_streak_probability`."""
    streak_probability = min_streak_probability = 1.0
    previous_arm = -1
    for row in range(len(chosen_arms)):
        arm, probability = chosen_arms[row], propensity[row]
        first_rows[arm], last_rows[arm] = min(first_rows[arm], row), row
        min_propensities[arm] = min(min_propensities[arm], probability)
        max_propensities[arm] = max(max_propensities[arm], probability)
        # Each factor is at least 0.1, so that one repeat of a very rare arm is not taken for sorting.
        streak_probability = (
            max(streak_probability * max(probability, 0.1), 1e-100) if arm == previous_arm else 1.0
        )
        min_streak_probability, previous_arm = min(min_streak_probability, streak_probability), arm
    return min_streak_probability


def _is_sorted(reward: FloatArray) -> bool:
    """Return whether `reward` is monotonic, and a random permutation of it almost certainly would not be."""
    if reward[0] == reward[-1]:
        return False
    for values in (reward[:: 1 + len(reward) // 1000], reward):  # A subsample rejects most tables cheaply.
        if (np.diff(values) * np.sign(reward[-1] - reward[0]) < 0).any():
            return False
    tie_counts = np.unique_counts(reward).counts
    log_probability = sum(math.lgamma(count + 1) for count in tie_counts) - math.lgamma(len(reward) + 1)
    return log_probability < math.log(_SIGNIFICANCE_LEVEL)


def _infer_eligible_sets(
    chosen_arms: Array, propensity: FloatArray, summary: _ChoiceSummary
) -> tuple[EligibleSets, int]:
    """Return the inferred eligible sets and bounds, and the number of arms eligible in only some rows."""
    row_count, arm_count = len(chosen_arms), len(summary.first_rows)
    # An arm with probability p goes unchosen for n rows with probability at most exp(-n p). A significantly
    # long gap before its first choice or after its last, even at its minimum p, means that it was ineligible.
    max_gaps = -math.log(_SIGNIFICANCE_LEVEL) / summary.min_propensities
    start_rows = np.where(summary.first_rows > max_gaps, summary.first_rows, 0)
    stop_rows = np.where(row_count - 1 - summary.last_rows > max_gaps, summary.last_rows + 1, row_count)
    if arm_count == 2:
        # The chosen arm's propensity determines the row's probability vector.
        vectors = np.stack(
            [np.where(chosen_arms == arm, propensity, 1 - propensity) for arm in (0, 1)], axis=1
        )
        set_indices, bound_offsets = np.zeros(row_count, np.int32), 2 * np.arange(row_count)
        return EligibleSets.from_sets([(0, 1)], set_indices, bound_offsets, vectors.ravel()), 0
    boundaries = np.unique([*start_rows, *stop_rows, 0, row_count])
    sets = [np.flatnonzero((start_rows <= row) & (row < stop_rows)).tolist() for row in boundaries[:-1]]
    set_offsets = np.cumsum([0, *map(len, sets)])
    # The rows of set 0 are never written, so their pages are never allocated.
    set_indices, bound_offsets = np.zeros(row_count, np.int32), np.zeros(row_count, np.int64)
    for index in range(1, len(sets)):
        rows = slice(boundaries[index], boundaries[index + 1])
        set_indices[rows], bound_offsets[rows] = index, set_offsets[index]
    bounds = summary.min_propensities[[arm for arms in sets for arm in arms]]
    partial_arm_count = int((stop_rows - start_rows < row_count).sum())
    return EligibleSets.from_sets(sets, set_indices, bound_offsets, bounds), partial_arm_count


def _is_context_dependent(
    chosen_arms: Array, propensity: FloatArray, summary: _ChoiceSummary, has_context: bool
) -> bool:
    """Return whether the propensities may depend on a context, which the table need not contain.

    With context columns, any variation counts. Without them, it counts only if successive propensities of an
    arm are weakly correlated, by von Neumann's ratio of squared successive differences to squared deviations.
    """
    if has_context or not summary.has_varying_propensities:
        return summary.has_varying_propensities
    order = np.argsort(chosen_arms.astype(np.int16), kind="stable")
    arms, deviations = chosen_arms[order], np.log(propensity[order])
    deviations -= (np.bincount(arms, deviations) / np.bincount(arms))[arms]
    differences = np.diff(deviations)[arms[1:] == arms[:-1]]
    # The ratio is 2 for independent propensities, and near 0 for slowly drifting ones.
    return bool(differences @ differences > deviations @ deviations)
