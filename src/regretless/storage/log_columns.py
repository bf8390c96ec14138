"""Converts a log's records to columns, and concatenates the columns of its chunks."""

import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from regretless.core.types import FloatArray
from regretless.storage.log_format import (
    JSON_NULL,
    EncodedArmIds,
    LoggedLabel,
    LogHeader,
    OutcomeRecord,
    RawDecisionRecord,
    RawLogRecord,
)

ArmChoice = tuple[int, LoggedLabel, EncodedArmIds]  # The chosen arm's id, its label and the eligible arm ids.

STATUS_DTYPE = pl.Enum(["reported", "defaulted", "late", "pending"])
DECISION_SCHEMA = pl.Schema(
    {
        "id": pl.String,
        "time": pl.Float64,
        "probability": pl.Float64,
        "floor": pl.Float64,
        "smallest": pl.Float64,
        "unit": pl.String,
        "closes": pl.Float64,
    }
)
OUTCOME_SCHEMA = pl.Schema(
    {"id": pl.String(), "time": pl.Float64(), "reward": pl.Float64(), "status": STATUS_DTYPE}
)


class LogColumns(NamedTuple):
    """A log's records by kind, in the order written. Column names are the fields' stored names.

    Attributes:
        decisions: One row per decision. `arm` is an index into `choices`, `probabilities` is the length of the
            row's probability vector, and `context` and `features` are JSON text.
        choices: The distinct combinations of arm, label and eligible arms.
        probabilities: All probability vectors, concatenated.
        outcomes: One row per outcome.
        headers: Each header, with the number of decisions that precede it.
    """

    decisions: pl.DataFrame
    choices: list[ArmChoice]
    probabilities: FloatArray
    outcomes: pl.DataFrame
    headers: list[tuple[int, LogHeader]]


def build_columns(records: Iterable[RawLogRecord]) -> LogColumns:
    """Convert one chunk of records."""
    decisions, outcomes = list[RawDecisionRecord](), list[OutcomeRecord]()
    headers: list[tuple[int, LogHeader]] = []
    for record in records:
        if type(record) is RawDecisionRecord:
            decisions.append(record)
        elif type(record) is OutcomeRecord:
            outcomes.append(record)
        elif isinstance(record, LogHeader):
            headers.append((len(decisions), record))
    vectors = [decision.probabilities or () for decision in decisions]
    choices = [(decision.arm, decision.label, decision.eligible) for decision in decisions]
    choice_indices: dict[ArmChoice, int] = {}
    decision_frame = _build_frame(RawDecisionRecord, decisions, DECISION_SCHEMA).with_columns(
        arm=_index_choices(choices, choice_indices),
        probabilities=pl.Series([*map(len, vectors)], dtype=pl.Int32),
        context=_build_json_column([decision.context for decision in decisions]),
        features=_build_json_column([decision.features for decision in decisions]),
    )
    return LogColumns(
        decision_frame,
        [*choice_indices],
        np.fromiter(itertools.chain.from_iterable(vectors), np.float64),
        _build_frame(OutcomeRecord, outcomes, OUTCOME_SCHEMA),
        headers,
    )


def concatenate_columns(chunks: Iterable[LogColumns]) -> LogColumns:
    """Concatenate consecutive chunks of a log, renumbering their choices and their headers' rows."""
    decision_frames, outcome_frames = list[pl.DataFrame](), list[pl.DataFrame]()
    probabilities: list[FloatArray] = []
    headers: list[tuple[int, LogHeader]] = []
    choice_indices: dict[ArmChoice, int] = {}
    row_count = 0
    empty_chunk = build_columns([])  # Sets the column order, and gives an empty log its schema.
    for chunk in itertools.chain([empty_chunk], chunks):
        arm = _index_choices(chunk.choices, choice_indices).gather(chunk.decisions["arm"])
        decision_frames.append(chunk.decisions.with_columns(arm=arm)[empty_chunk.decisions.columns])
        outcome_frames.append(chunk.outcomes)
        probabilities.append(chunk.probabilities)
        headers += [(row_count + row, header) for row, header in chunk.headers]
        row_count += len(chunk.decisions)
    return LogColumns(
        pl.concat(decision_frames),
        [*choice_indices],
        np.concatenate(probabilities),
        pl.concat(outcome_frames),
        headers,
    )


def _index_choices(choices: list[ArmChoice], choice_indices: dict[ArmChoice, int]) -> pl.Series:
    """Return the index of each choice, adding new ones to `choice_indices`."""
    indices = [choice_indices.setdefault(choice, len(choice_indices)) for choice in choices]
    return pl.Series(indices, dtype=pl.Int32)


def _build_frame[T: msgspec.Struct](
    record_type: type[T], records: Sequence[T], schema: pl.Schema
) -> pl.DataFrame:
    """Return the fields of `records` whose stored names are in `schema`."""
    fields = zip(record_type.__struct_fields__, record_type.__struct_encode_fields__, strict=True)
    return pl.DataFrame(
        [
            pl.Series(stored_name, [*map(attrgetter(name), records)], schema[stored_name])
            for name, stored_name in fields
            if stored_name in schema
        ]
    )


def _build_json_column(values: list[msgspec.Raw]) -> pl.Series:
    texts = [None if value == JSON_NULL else str(value, "utf-8") for value in values]
    return pl.Series(texts, dtype=pl.String)
