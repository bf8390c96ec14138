"""Loads the past outcomes for a warm start from arrays, a table or a decision log."""

import warnings
from typing import Any

import numpy as np
lazy import polars as pl

from regretless.core.errors import InputError, format_option
from regretless.core.fork_guard import require_polars_threads
from regretless.core.rewards import Rewards
from regretless.features.input_conversion import convert_contexts
from regretless.features.logged_contexts import decode_json_column, nullify_invalid_contexts
from regretless.features.table_columns import COLUMN_ALIASES, find_context_columns, read_context_column
from regretless.live.arms import ArmRegistry
from regretless.live.outcome_validation import (
    MIN_PROBABILITY,
    REMOVED_ARM_INDEX,
    ValidatedOutcomes,
    collapse_all_none,
    validate_column,
    validate_rewards,
)
lazy from regretless.core.tables import Table
lazy from regretless.core.tables.spellings import has_spelling_variants
lazy from regretless.storage.decision_loader import load_decisions
lazy from regretless.storage.log_reader import DecisionLog

_DECISION_COLUMNS = ("id", "arm_id", "time")  # With `arm` and `probability`, those of `Decisions.to_frame`.
_DECODE_CHUNK_ROWS = 256  # Bounds the memory that the features of unchosen arms take.


def load_past_outcomes(
    data: Any,
    arm: Any,
    reward: Any,
    context: Any,
    probability: Any,
    reward_range: Rewards,
    registry: ArmRegistry,
    contextual: bool,
) -> tuple[ValidatedOutcomes, list[float]]:
    """Return the outcomes and, for a log, its first and last decision times. See `Bandit.warm_start`."""
    features = None
    if data is not None:
        require_polars_threads("warm_start with data")
        if isinstance(data := load_decisions(data), DecisionLog):
            return _load_log_outcomes(data, reward_range, registry, contextual)
        arm, reward, context, probability, features = _read_table_columns(
            data, arm, reward, context, probability, reward_range, registry, contextual
        )
    elif isinstance(arm, str) or isinstance(reward, str):
        raise InputError("warm_start requires a table as data, or arrays as arm= and reward=")
    arm_indices = registry.get_indices(arm)
    contexts = None if context is None else convert_contexts(context, copy=False)
    if contexts is not None and len(contexts) != len(arm_indices):
        raise InputError(
            f"there are {len(arm_indices):,} arms and {len(contexts):,} contexts; pass one arm and one context per row"
        )
    if probability is None:
        probabilities = (np.bincount(arm_indices) / max(len(arm_indices), 1))[arm_indices]
    else:
        probabilities = validate_column(probability, len(arm_indices), "probability")
        if probabilities.dtype.kind not in "iuf" or not np.all(
            (probabilities >= MIN_PROBABILITY) & (probabilities <= 1)
        ):
            raise InputError(
                "every probability must be a number above 0 and at most 1; correct the values, or omit probability"
            )
    reward_values = validate_rewards(reward, len(arm_indices), reward_range)
    return ValidatedOutcomes(arm_indices, reward_values, probabilities, contexts, features), []


def _read_table_columns(
    data: Any,
    arm: Any,
    reward: Any,
    context: Any,
    probability: Any,
    reward_range: Rewards,
    registry: ArmRegistry,
    contextual: bool,
) -> tuple[Any, ...]:
    """Return a table's columns for `arm`, `reward`, `context` and `probability`, then its arm features."""
    context_names = (
        [context]
        if isinstance(context, str)
        else list(context)
        if isinstance(context, list | tuple)
        else context
    )
    if not all(
        isinstance(name, str)
        for name in [arm, reward, probability or "", *(context_names if context_names is not None else ())]
    ):
        raise InputError("with data, the other arguments must be column names; to pass arrays, omit data")
    table = Table(data)
    arm = table.column(arm, fix=f"name it with {format_option('arm')}")
    reward = table.column(reward, fix=f"name it with {format_option('reward')}")
    probability = (
        table.column(probability) if probability else table.find_column(*COLUMN_ALIASES["propensity"])
    )
    json_columns: list[str] = []  # The columns that `Decisions.to_frame` writes as JSON.
    if context_names is not None:
        context_names = find_context_columns(table, context_names, arm, reward)
    elif contextual:
        excluded = {arm, reward, probability, *map(table.find_column, COLUMN_ALIASES["propensity"])}
        if set(_DECISION_COLUMNS) <= set(table.columns):
            json_columns = [name for name in ("context", "features") if name in table.columns]
            excluded |= {*_DECISION_COLUMNS, *json_columns}
        context_names = (
            [] if "context" in json_columns else [name for name in table.columns if name not in excluded]
        )
    table.only([arm, reward, probability, *(context_names or ()), *json_columns])
    decoded_columns = {
        name: collapse_all_none(decode_json_column(table.labels(name, optional=True)))
        for name in json_columns
    }
    contexts = [read_context_column(table, name) for name in context_names or ()]
    low, high = reward_range.finite_bounds
    return (
        table.labels(arm)
        if has_spelling_variants(map(str, registry.labels))
        else table.read_categories(arm)[0],
        table.numbers(reward, low=low, high=high),
        pl.DataFrame(contexts) if contexts else decoded_columns.get("context"),
        table.numbers(probability, low=MIN_PROBABILITY, high=1) if probability else None,
        decoded_columns.get("features"),
    )


def _load_log_outcomes(
    log: DecisionLog, reward_range: Rewards, registry: ArmRegistry, contextual: bool
) -> tuple[ValidatedOutcomes, list[float]]:
    """Return the outcomes of the closed decisions whose arms are in `registry`, and their time range."""
    # If a label was reused after its arm was removed, only the latest arm with that label matches.
    log_index_by_label = {label: index for index, (_, label) in enumerate(log.arms)}
    arm_index_table = np.full(len(log.arms), REMOVED_ARM_INDEX)
    for label, index in log_index_by_label.items():
        if (arm_index := registry.label_index.find_index(label)) is not None:
            arm_index_table[index] = arm_index
    if log.arms and arm_index_table.max() == REMOVED_ARM_INDEX:
        raise InputError("the log has none of this bandit's arms; add them, or choose another log")
    rows = log.frame.filter(
        log.frame["closed"].to_numpy() & (arm_index_table[log.frame["arm"].to_numpy()] != REMOVED_ARM_INDEX)
    )
    contexts, features = None, None
    if contextual:
        for name in "context", "features":
            valid_column, messages = nullify_invalid_contexts(rows[name])
            rows = rows.with_columns(valid_column)
            for message in messages:
                warnings.warn(message, stacklevel=4)
        contexts = collapse_all_none(decode_json_column(rows["context"]))
        features = collapse_all_none(_decode_chosen_arm_features(rows, log))
    reward_values = validate_rewards(rows["reward"], len(rows), reward_range)
    outcomes = ValidatedOutcomes(
        arm_index_table[rows["arm"].to_numpy()],
        reward_values,
        rows["probability"].to_numpy(),
        contexts,
        features,
    )
    times = rows["time"].to_numpy()
    return outcomes, [float(times.min()), float(times.max())] if len(times) else []


def _decode_chosen_arm_features(rows: pl.DataFrame, log: DecisionLog) -> list[Any]:
    """Return the chosen arm's features in each of `rows`, or None. A row holds those of every eligible arm."""
    return [
        features and features[log.eligible_sets[eligible].index(arm)]
        for chunk in rows.iter_slices(_DECODE_CHUNK_ROWS)
        for features, eligible, arm in zip(
            decode_json_column(chunk["features"]), chunk["eligible"], chunk["arm"], strict=True
        )
    ]
