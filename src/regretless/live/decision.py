"""`Decision` and `Decisions`: plain data that can be stored or transmitted, and passed back with a reward."""

import contextlib
import decimal
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import msgspec
import numpy as np
lazy import polars as pl

from regretless.core.errors import InputError
from regretless.core.labels import Label
from regretless.core.types import Array, FloatArray, IntArray
from regretless.features.input_conversion import convert_context, split_contexts
from regretless.live.argument_types import ConvertedContexts, FeaturesByIndex
from regretless.storage.log_format import JSON_ENCODER

type DecisionLike = Decision | Mapping[str, Any] | str | bytes


class Decision(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, eq=False):
    """One chosen arm, and the probability with which it was drawn.

    A decision is immutable and hashable. Two decisions are equal if their ids are.

    Attributes:
        id: A unique string that identifies the decision in the log and in `Ledger.reward`.
        arm: The label of the chosen arm.
        probability: The probability with which the arm was chosen (its propensity), including the floor.
        arm_id: The identity of the arm, which a later arm with the same label does not share.
        time: The time of the decision, in seconds since the Unix epoch or on the `clock` of a `Ledger`.
        context: A copy of the context, or None.
        features: A copy of the chosen arm's features, or None.
    """

    # Each `name` is a key in saved ledgers and in `to_json`, and must not change.
    id: str = msgspec.field(name="id")
    arm: Any = msgspec.field(name="arm")  # A `Label`, which msgspec cannot decode as a union.
    probability: float = msgspec.field(name="probability")
    arm_id: int = msgspec.field(name="arm_id")
    time: float = msgspec.field(name="time")
    context: Any = msgspec.field(name="context", default=None)
    features: Any = msgspec.field(name="features", default=None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decision) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def to_dict(self) -> dict[str, Any]:
        """Convert the decision to JSON-compatible values.

        Returns:
            The fields by name, without a `context` or `features` of None. `Bandit.update` accepts it.
        """
        return msgspec.json.decode(JSON_ENCODER.encode(self), type=dict[str, Any])

    def to_json(self) -> str:
        """Serialize the decision.

        Returns:
            The result of `to_dict` as a JSON string. `Bandit.update` accepts it.
        """
        return JSON_ENCODER.encode(self).decode()

    @classmethod
    def of(cls, stored: DecisionLike) -> Decision:
        """Rebuild a decision from its stored form.

        Args:
            stored: The result of `to_json` (as a string or bytes) or of `to_dict`, or a row of a frame or a
                database that has the columns of `Decisions.to_frame`.

        Returns:
            The decision.

        Raises:
            InputError: If `stored` is malformed, or a field is missing or has the wrong type.
        """
        try:
            if isinstance(stored, str | bytes | bytearray | memoryview):
                return msgspec.json.decode(stored if isinstance(stored, str) else bytes(stored), type=cls)
            return msgspec.convert(_convert_row(stored), cls, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(
                f"{stored!r:.80} is not a decision ({error}); pass the result of choose, or its to_dict or to_json. "
                "To report a reward by id, use Ledger.reward"
            ) from None


def _convert_row(row: Any) -> object:
    """Return `row` as a dict of built-in values, with the JSON columns of `to_frame` decoded."""
    if isinstance(row, Decision):
        return row
    if hasattr(row, "_asdict") or hasattr(row, "isna") or hasattr(row, "columns"):
        row = convert_context(row)
    if not hasattr(row, "keys"):
        return row
    fields = dict(row)
    for name in "arm", "probability", "arm_id", "time":
        if isinstance(value := fields.get(name), np.generic | decimal.Decimal):
            fields[name] = value.item() if isinstance(value, np.generic) else str(value)
    for name in "context", "features":
        if isinstance(value := fields.get(name), str):
            fields[name] = msgspec.json.decode(value) if value else None
        elif isinstance(value, float) and math.isnan(value):  # pandas reads a missing value as NaN.
            fields[name] = None
    return fields


@dataclass(frozen=True, eq=False)
class Decisions(Sequence[Decision]):
    """The result of `Bandit.choose_batch`: a sequence of decisions, stored as columns.

    Iteration and an integer index give `Decision` objects. A slice, an array of indices or a boolean mask
    gives a list of them.

    Attributes:
        probability: The probability with which each row's arm was chosen, as an array [row].
        time: The time of the batch, in seconds since the Unix epoch.
        contexts: A copy of the contexts as a list, an array or a Polars frame, or None.
        features: The features of each eligible arm, by its index in `labels`, or None.
        labels: The labels of all the bandit's arms at that time, including retired arms.
        identities: The identity of each arm in `labels`.
    """

    probability: FloatArray
    time: float
    contexts: ConvertedContexts | None = field(repr=False)
    features: FeaturesByIndex | None = field(repr=False)
    arm_indices: IntArray = field(repr=False)  # [row]: the chosen arm's index in `labels`.
    labels: tuple[Label, ...] = field(repr=False)
    identities: IntArray = field(repr=False)
    id_prefix: str = field(repr=False)
    first_id_number: int = field(repr=False)

    def __len__(self) -> int:
        return len(self.arm_indices)

    @overload
    def __getitem__(self, index: int | np.integer) -> Decision: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> list[Decision]: ...
    def __getitem__(self, index: Any) -> Decision | list[Decision]:
        if not isinstance(index, int | slice) and np.ndim(index):  # A boolean mask, or indices.
            return [self[position] for position in np.arange(len(self))[index if len(index) else []].tolist()]
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[position] for position in row]
        arm_index = self.arm_indices[row]
        return Decision(
            f"{self.id_prefix}{self.first_id_number + row}",
            self.labels[arm_index],
            float(self.probability[row]),
            int(self.identities[arm_index]),
            self.time,
            self._context_rows[row] if self._context_rows else None,
            self.features[arm_index] if self.features else None,
        )

    def __iter__(self) -> Iterator[Decision]:
        arm_indices, repeated_none = self.arm_indices.tolist(), itertools.repeat(None)
        return map(
            Decision,
            self.id,
            map(self.labels.__getitem__, arm_indices),
            self.probability.tolist(),
            self.arm_id.tolist(),
            itertools.repeat(self.time),
            self._context_rows or repeated_none,
            map(self.features.__getitem__, arm_indices) if self.features else repeated_none,
        )

    @cached_property
    def _context_rows(self) -> list[Any]:
        return split_contexts(self.contexts)

    @cached_property
    def id(self) -> list[str]:
        """The id of each decision."""
        return [
            f"{self.id_prefix}{number}"
            for number in range(self.first_id_number, self.first_id_number + len(self))
        ]

    @cached_property
    def arm(self) -> Array:
        """The label of each chosen arm, as an array [row]."""
        label_types = set(map(type, self.labels))
        if label_types in ({float}, {int}):
            with contextlib.suppress(OverflowError):  # An integer beyond int64.
                return np.array(self.labels, label_types.pop())[self.arm_indices]
        return np.array(self.labels, object)[self.arm_indices]

    @property
    def arm_id(self) -> IntArray:
        """The identity of each chosen arm, as an array [row]."""
        return self.identities[self.arm_indices]

    def to_frame(self) -> pl.DataFrame:
        """Convert the batch to a frame. `Bandit.update_batch` accepts the frame, or any subset of its rows.

        Returns:
            One row per decision, with the columns `id`, `arm`, `probability`, `arm_id` and `time`. If the
            batch has them, `context` and `features` follow as JSON strings.
        """
        columns = {
            "id": pl.Series(self.id, dtype=pl.String),
            "arm": pl.Series(self.labels, strict=False).gather(self.arm_indices),
            "probability": self.probability,
            "arm_id": self.arm_id,
            "time": np.full(len(self), self.time),
        }
        # These are JSON, because rows may differ in their keys and in the types of their values.
        for name, is_present in ("context", self.contexts is not None), ("features", self.features):
            if is_present:
                encoded_values = [JSON_ENCODER.encode(getattr(decision, name)) for decision in self]
                columns[name] = pl.Series(encoded_values, dtype=pl.Binary).cast(pl.String)
        return pl.DataFrame(columns)
