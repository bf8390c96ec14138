"""Reads a decision log into one frame, with each decision joined to its outcome."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
import polars as pl

from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.fork_guard import require_polars_threads
from regretless.core.reward_windows import is_expired, resolve_outcome, shift_deadline
from regretless.core.rewards import REAL_REWARDS, Rewards
from regretless.core.types import Array, FloatArray
from regretless.storage.log_arm_ids import LoggedArm, resolve_arms
from regretless.storage.log_columns import STATUS_DTYPE, LogColumns, build_columns, concatenate_columns
from regretless.storage.log_decoder import LogDecoder
from regretless.storage.log_format import LOG_FORMAT_VERSION, LogHeader, RawLogRecord


@dataclass(frozen=True)
class DecisionLog:
    """A log's decisions, each joined to its outcome, in the order written.

    Attributes:
        frame: One row per decision. `id`, `probability` and `reward` are as logged, `arm` is an index into `arms`,
            and `context` is JSON text. `status` is "reported", "defaulted", "late" or "pending", and `closed` is
            whether the reward is final. Use only closed rows: open windows have successes but no failures yet.
        arms: The (id, label) of each arm.
        eligible_sets: The distinct eligible sets, as indices into `arms`. The column `eligible` indexes this list.
        probabilities: All logged probability vectors, concatenated. The column `vector` is a row's offset.
        rewards: The union of the reward ranges that the headers declare.
        contextual: Whether any probability may have depended on a context or on arm features.
        torn_lines: The 1-based numbers of the lines that were skipped as incomplete, such as after a crash.
    """

    frame: pl.DataFrame
    arms: list[LoggedArm]
    eligible_sets: list[tuple[int, ...]]
    probabilities: FloatArray
    rewards: Rewards
    contextual: bool
    torn_lines: list[int]


def read_log(path: PathLike) -> DecisionLog:
    """Read a decision log, even while a bandit is appending to it.

    Args:
        path: An uncompressed log that a `Bandit` wrote, or that the service exported.

    Returns:
        The decisions, each joined to its outcome.

    Raises:
        InputError: If a record is invalid, the log has a newer format, or it is a truncated export.
        OSError: If the file cannot be opened.
    """
    with Path(path).expanduser().open("rb") as file:
        return read_log_stream(file, os.fspath(path))


def read_log_stream(file: BinaryIO, name: str) -> DecisionLog:
    """Read a log from an open file, which error messages call `name`."""
    decoder = LogDecoder(name)
    return replace(_join_columns(decoder.decode_chunks(file)), torn_lines=decoder.torn_lines)


def join_records(chunks: Iterable[Iterable[RawLogRecord]]) -> DecisionLog:
    """Build a `DecisionLog` from chunks of records, such as a database's, converting one chunk at a time."""
    return _join_columns(map(build_columns, chunks))


def _join_columns(chunks: Iterator[LogColumns]) -> DecisionLog:
    """Build a `DecisionLog`. `chunks` must be lazy, so that it uses Polars only after the fork check."""
    require_polars_threads("reading a decision log")
    decisions, choices, vectors, outcomes, headers = concatenate_columns(chunks)
    version = max((header.format for _, header in headers), default=LOG_FORMAT_VERSION)
    if version > LOG_FORMAT_VERSION:
        raise InputError(
            f"this log has format {version} and this release reads {LOG_FORMAT_VERSION}; upgrade regretless"
        )
    arms = resolve_arms(headers, decisions["id"], decisions["arm"].to_numpy(), choices)
    set_sizes = np.array([*map(len, arms.eligible_sets)], np.int32)[arms.set_indices]
    vector_lengths = decisions["probabilities"]
    if len(invalid_ids := decisions["id"].filter((vector_lengths != set_sizes) & (vector_lengths > 0))):
        raise InputError(
            f"decision {invalid_ids[0]!r} needs one probability for each eligible arm; correct or delete its line"
        )
    segment_lengths = np.diff([0, *(row for row, _ in headers), len(decisions)])
    vector_length = pl.col("probabilities").cast(pl.Int64)
    decisions = decisions.with_columns(
        arm=arms.chosen_indices,
        eligible=arms.set_indices,
        vector=pl.when(vector_length > 0).then(vector_length.cum_sum() - vector_length),
        default_reward=np.repeat([0.0, *(header.default_reward for _, header in headers)], segment_lengths),
    ).drop("probabilities")
    deadlines, now = _compute_deadlines(headers, decisions, outcomes)
    decisions = decisions.with_columns(closes=deadlines)
    frame = _join_outcomes(_mark_expired(decisions, headers, segment_lengths, now), outcomes)
    lows, highs = zip(
        *([header.rewards or REAL_REWARDS for _, header in headers] or [REAL_REWARDS]), strict=True
    )
    # The policy of the rows before the first header is unknown, so it may be contextual.
    contextual = any(frame[name].count() for name in ("context", "features")) and bool(
        segment_lengths[0] or any(header.contextual for _, header in headers)
    )
    return DecisionLog(
        frame, arms.arms, arms.eligible_sets, vectors, Rewards(min(lows), max(highs)), contextual, []
    )


def _compute_deadlines(
    headers: list[tuple[int, LogHeader]], decisions: pl.DataFrame, outcomes: pl.DataFrame
) -> tuple[pl.Series, float | None]:
    """Return each decision's deadline, extended by any downtime, and the current time.

    The current time is the latest time in the log, since the writer's clock need not be the wall clock.
    """
    deadlines = decisions["closes"].to_numpy(writable=True)
    times = [decisions["time"].max(), outcomes["time"].max()]
    for row, header in headers:
        if header.downtime:
            stopped_at = np.inf if header.time is None else header.time - header.downtime
            deadlines[:row] = shift_deadline(deadlines[:row], stopped_at, header.downtime)
        if header.downtime < 0:  # The clock was stepped back, so the earlier times are not comparable.
            later_outcomes = outcomes.filter(pl.col("id").is_in(decisions["id"][row:].implode()))
            times = [decisions["time"][row:].max(), later_outcomes["time"].max()]
        times.append(header.time)
    return pl.Series(deadlines, nan_to_null=True), cast(
        "float | None", pl.Series(times, dtype=pl.Float64).max()
    )


def _mark_expired(
    decisions: pl.DataFrame, headers: list[tuple[int, LogHeader]], segment_lengths: Array, now: float | None
) -> pl.DataFrame:
    """Add the column `expired`. `segment_lengths` counts the rows before the first header, and after each.

    An export's rows are compared with its header's time instead of `now`: if the wall clock was stepped back,
    their own times may be later than the service's current time.
    """
    times = [now, *(header.time if header.export == "start" else now for _, header in headers)]
    expired = is_expired(
        decisions["closes"].to_numpy(), np.repeat(np.array(times, np.float64), segment_lengths)
    )
    decisions = decisions.with_columns(expired=expired)
    if sum(header.export == "start" for _, header in headers) > 1:  # Concatenated exports may overlap.
        return decisions.with_columns(pl.col("expired").any().over("id"))
    return decisions


def _drop_duplicate_ids(records: pl.DataFrame) -> pl.DataFrame:
    """Keep the first record with each id. Sorted hashes are the fastest check that there are no duplicates."""
    hashes = np.sort(records["id"].hash().to_numpy())
    has_duplicates = (hashes[1:] == hashes[:-1]).any()
    return records.unique("id", keep="first", maintain_order=True) if has_duplicates else records


def _join_outcomes(decisions: pl.DataFrame, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Add the columns `reward`, `status` and `closed`, from each decision's first outcome that is not late."""
    status, decisions = pl.col("status"), _drop_duplicate_ids(decisions)
    first_outcomes = _drop_duplicate_ids(outcomes.drop("time").filter(status != "late"))
    late_ids = outcomes.filter(status == "late")["id"]
    aligned_outcomes = decisions.select("id").join(first_outcomes, on="id", how="left", maintain_order="left")
    frame = decisions.hstack(aligned_outcomes.drop("id"))
    expired = pl.col("expired")
    reward, resolved_status = resolve_outcome(
        pl.col("reward"), status.fill_null("pending"), expired, pl.col("default_reward"), where=_select_column
    )
    return frame.with_columns(
        reward=reward,
        closed=expired | (status.is_not_null() & pl.col("closes").is_null()),
        status=_select_column(pl.col("id").is_in(late_ids.implode()), "late", resolved_status)
        if len(late_ids)
        else resolved_status,
    ).drop("default_reward", "expired")


def _select_column(condition: pl.Expr, if_true: pl.Expr | str, if_false: pl.Expr) -> pl.Expr:
    """Select elementwise between two columns. A string is a constant status."""
    return (
        pl.when(condition)
        .then(pl.lit(if_true, STATUS_DTYPE) if isinstance(if_true, str) else if_true)
        .otherwise(if_false)
    )
