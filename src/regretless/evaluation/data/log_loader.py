"""Loads a decision log, a service database or a table as a `LoggedDataset`."""

import functools
import os
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError, format_option
from regretless.core.fork_guard import require_polars_threads
from regretless.core.labels import Label
from regretless.core.rewards import Rewards
from regretless.core.tables.source_types import TableLike
from regretless.evaluation.data.design_matrix import MAX_DESIGN_COLUMNS
from regretless.evaluation.data.logged_dataset import LoggedDataset, infer_reward_range
from regretless.evaluation.data.propensity_bounds import compute_log_bounds
from regretless.evaluation.data.table_loader import TableOptions, load_table_dataset
from regretless.features.column_flattening import flatten_json_contexts
from regretless.features.logged_contexts import decode_json_column, nullify_invalid_contexts
from regretless.storage.database_url import redact_source
from regretless.storage.decision_loader import load_decisions
from regretless.storage.log_reader import DecisionLog

type LogSource = DecisionLog | TableLike


def load_dataset(
    source: LogSource, options: TableOptions, target_columns: Sequence[str] = ()
) -> LoggedDataset:
    """Load `source`. `target_columns` names the table columns that hold a target policy's probabilities."""
    require_polars_threads("reading a log")
    name = redact_source(source) if isinstance(source, str | os.PathLike) else "the log"
    loaded = load_decisions(source)
    if not isinstance(loaded, DecisionLog):
        return load_table_dataset(loaded, options, target_columns)
    defaults = TableOptions(rewards=options.rewards)
    table_only = [
        format_option(key) for key in options._fields if getattr(options, key) != getattr(defaults, key)
    ]
    table_only += [f"column:{column}" for column in target_columns]
    if table_only:
        raise InputError(
            f"{name} is a decision log, which records its own arms, rewards, propensities and contexts; "
            f"remove what applies only to a table: {', '.join(table_only)}"
        )
    return _convert_decision_log(loaded, name, options.rewards)


def _convert_decision_log(log: DecisionLog, name: str, declared_range: Rewards | None) -> LoggedDataset:
    frame = log.frame.drop("unit", "closes", "status").filter("closed")
    reward_range = declared_range or log.rewards
    _validate_decisions(frame, log, name, reward_range)
    reward = to_read_only_array(frame["reward"], np.float64)
    propensity = to_read_only_array(frame["probability"], np.float64)
    eligible_sets, context_free_bounds = compute_log_bounds(frame, log.eligible_sets, log.probabilities)
    has_context = frame["context"].is_not_null().any()
    has_features = frame["features"].is_not_null().any()
    warnings = _build_warnings(log)

    @functools.cache  # Validated on first use, since `analyze` never reads contexts.
    def get_valid_texts(column: str) -> pl.Series:
        texts, messages = nullify_invalid_contexts(frame[column])
        warnings.extend(messages)
        return texts

    return LoggedDataset(
        name=name,
        labels=_disambiguate_labels([label for _, label in log.arms]),
        chosen_arms=to_read_only_array(frame["arm"], np.int32),
        reward=reward,
        propensity=propensity,
        reward_range=reward_range if reward_range.is_bounded else infer_reward_range(reward),
        is_reward_range_known=reward_range.is_bounded,
        eligible_sets=eligible_sets,
        has_estimated_bounds=False,
        is_context_dependent=lambda: log.contextual,
        get_contexts=(lambda rows: decode_json_column(get_valid_texts("context")[rows]))
        if has_context
        else None,
        build_context_frame=(lambda: flatten_json_contexts(get_valid_texts("context"), MAX_DESIGN_COLUMNS))
        if has_context
        else None,
        context_free_bounds=context_free_bounds,
        times=frame["time"].to_numpy(),
        arm_features=get_valid_texts("features") if has_features else None,
        warnings=warnings,
    )


def _validate_decisions(frame: pl.DataFrame, log: DecisionLog, name: str, reward_range: Rewards) -> None:
    choices = frame.select("eligible", "arm").unique().rows()
    ineligible = [[set_index, arm] for set_index, arm in choices if arm not in log.eligible_sets[set_index]]
    low, high = reward_range.finite_bounds
    violations = {
        "probability must be in (0, 1]": ~pl.col("probability").is_between(0, 1 + 1e-9, "right"),
        f"reward must be in [{low:g}, {high:g}]": ~pl.col("reward").is_between(low, high),
    }
    if ineligible:
        set_index, arm = ineligible[0]
        violations["arm must be eligible"] = (pl.col("eligible") == set_index) & (pl.col("arm") == arm)
    for constraint, is_violated in violations.items():
        if len(invalid_rows := frame.filter(is_violated)):
            raise InputError(
                f"{name}, decision {invalid_rows['id'][0]!r}: its {constraint}; correct or delete its line"
            )


def _disambiguate_labels(labels: list[Label]) -> list[Label]:
    """Return `labels` with a numbered suffix on all but the last occurrence of each."""
    remaining, total = Counter(labels), Counter(labels)
    unique_labels: list[Label] = []
    for label in labels:
        remaining[label] -= 1
        unique_labels.append(
            f"{label} (earlier {total[label] - remaining[label]})" if remaining[label] else label
        )
    return unique_labels


def _build_warnings(log: DecisionLog) -> list[str]:
    open_deadlines, torn_lines = log.frame.filter(~pl.col("closed"))["closes"], log.torn_lines
    first_torn_line = min(torn_lines, default=0)
    counts = {
        "Decisions excluded because their reward windows are still open: {:,}.": open_deadlines.count(),
        "Decisions excluded because they have no outcome: {:,}. If only successes are reported, every estimate "
        "is too high; join rewards with a Ledger, which applies a default reward.": open_deadlines.null_count(),
        "Rewards ignored because they arrived too late: {:,}.": (log.frame["status"] == "late").sum(),
        f"Truncated or corrupt lines skipped, starting at line {first_torn_line:,}: {{:,}}.": len(torn_lines),
    }
    return [template.format(count) for template, count in counts.items() if count]
