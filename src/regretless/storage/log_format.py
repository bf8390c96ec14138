"""The format of the decision log: append-only JSON Lines, with one record per line.

A `LogHeader` comes first, and again whenever a writer opens the file, the file is rotated or arms are added.
A `DecisionRecord` and its `OutcomeRecord` are separate lines, joined by id. Times are in seconds on the writer's
clock.
"""

import decimal
import itertools
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from regretless.core.errors import InputError
from regretless.core.limits import MAX_ARMS

LOG_FORMAT_VERSION = 1
# With more eligible arms than this, their ids are logged as ranges, and only the minimum probability is logged.
MAX_LOGGED_PROBABILITIES = 64
RECORD_PREFIX = b'{"kind":"'  # The start of every record that this package writes.
HEADER_PREFIX = RECORD_PREFIX + b'regretless-log"'
JSON_NULL = msgspec.Raw(b"null")
_MAX_FIRST_LINE_BYTES = 2**20

LoggedLabel = int | str  # Any other label is logged as text.
EncodedArmIds = tuple[int | tuple[int, int], ...]  # Arm ids, or inclusive ranges (first, last) of them.


class LogHeader(msgspec.Struct, tag_field="kind", tag="regretless-log", kw_only=True):
    """The settings that apply to the records after it."""

    format: int = msgspec.field(default=LOG_FORMAT_VERSION, name="format")
    # (arm id, label); adds to the arms of earlier headers.
    arms: list[tuple[int, LoggedLabel]] = msgspec.field(name="arms")
    # The declared range; None for real rewards.
    rewards: tuple[float, float] | None = msgspec.field(name="rewards")
    # The reward of a decision whose window closes without an outcome.
    default_reward: float = msgspec.field(default=0.0, name="default_reward")
    policy: str = msgspec.field(default="", name="policy")
    # Whether the probabilities may depend on contexts and features.
    contextual: bool = msgspec.field(default=True, name="contextual")
    # The writer's current time. Windows with a deadline up to this time have closed.
    time: float | None = msgspec.field(default=None, name="time")
    # The deadlines of the windows that were open at `time - downtime` are extended by this.
    downtime: float = msgspec.field(default=0.0, name="downtime")
    # Marks the first and last line of a service's export, whose deadlines are compared only with `time`.
    export: Literal["start", "end"] | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="export")


class DecisionRecord(msgspec.Struct, tag_field="kind", tag="decision", omit_defaults=True, gc=False):
    """One decision. `arm` and `eligible` hold stable arm ids, which a bandit never reuses."""

    id: str = msgspec.field(name="id")
    time: float = msgspec.field(name="time")
    arm: int = msgspec.field(name="arm")
    label: LoggedLabel = msgspec.field(name="label")
    eligible: EncodedArmIds = msgspec.field(name="eligible")
    probability: float = msgspec.field(name="probability")
    floor: float = msgspec.field(name="floor")
    # One per eligible arm, in the order of `eligible`.
    probabilities: tuple[float, ...] | None = msgspec.field(default=None, name="probabilities")
    # Their minimum, logged in their place if there are more than `MAX_LOGGED_PROBABILITIES`.
    min_probability: float | None = msgspec.field(default=None, name="smallest")
    # As passed to `choose`: a dict, a list or an array.
    context: Any = msgspec.field(default=None, name="context")
    # One dict or list per eligible arm, in the order of `eligible`.
    features: Any = msgspec.field(default=None, name="features")
    unit: str | None = msgspec.field(default=None, name="unit")
    # The end of the reward window; None if every outcome is reported.
    deadline: float | None = msgspec.field(default=None, name="closes")


class RawDecisionRecord(DecisionRecord, tag="decision"):
    """A decision whose `context` and `features` stay encoded, for readers that only pass them on."""

    context: msgspec.Raw = msgspec.field(default=JSON_NULL, name="context")
    features: msgspec.Raw = msgspec.field(default=JSON_NULL, name="features")


class OutcomeRecord(msgspec.Struct, tag_field="kind", tag="outcome", gc=False):
    """A decision's reward. Only its first outcome that is not late is used. Without one it is pending."""

    id: str = msgspec.field(name="id")
    time: float = msgspec.field(name="time")
    reward: float = msgspec.field(name="reward")
    status: Literal["reported", "defaulted", "late"] = msgspec.field(default="reported", name="status")


LogRecord = LogHeader | DecisionRecord | OutcomeRecord
RawLogRecord = LogHeader | RawDecisionRecord | OutcomeRecord

decode_decision, decode_outcome = (
    msgspec.json.Decoder(DecisionRecord).decode,
    msgspec.json.Decoder(OutcomeRecord).decode,
)


def compress_arm_ids(arm_ids: Sequence[int]) -> EncodedArmIds:
    """Replace each run of consecutive ids by (first, last), keeping the order.

    >>> compress_arm_ids([0, 1, 2, 3, 7, 5, 6])
    ((0, 3), 7, (5, 6))
    """
    run_starts = [0, *(i for i in range(1, len(arm_ids)) if arm_ids[i] != arm_ids[i - 1] + 1)]
    return tuple(
        arm_ids[start] if stop == start + 1 else (arm_ids[start], arm_ids[stop - 1])
        for start, stop in itertools.pairwise([*run_starts, len(arm_ids)])
    )


def expand_arm_ids(eligible: EncodedArmIds) -> tuple[int, ...]:
    """Invert `compress_arm_ids`."""
    if tuple not in map(type, eligible):
        return cast(tuple[int, ...], eligible)
    arm_ids: list[int] = []
    for entry in eligible:
        if isinstance(entry, int):
            arm_ids.append(entry)
        elif len(arm_ids) + entry[1] - entry[0] < MAX_ARMS:
            arm_ids += range(entry[0], entry[1] + 1)
        else:
            raise InputError(
                f"a logged decision has over {MAX_ARMS:,} eligible arms; correct or delete its line"
            )
    return tuple(arm_ids)


def _convert_to_builtin(value: object) -> object:
    """Convert a NumPy value to a built-in, `pd.NA` and `pd.NaT` to None, and any other non-JSON value to `str`."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _encode_decimal(value: decimal.Decimal) -> msgspec.Raw | None:
    """Return `value` as a JSON number with all its digits. NaN and infinity are null, as for a float."""
    return msgspec.Raw(str(value)) if value.is_finite() else None


# Accepts any value that a caller may pass as a context.
JSON_ENCODER = msgspec.json.Encoder(enc_hook=_convert_to_builtin, decimal_format=_encode_decimal)


def encode_records(records: Iterable[LogRecord]) -> bytes:
    """Encode `records` as newline-terminated lines."""
    try:
        return JSON_ENCODER.encode_lines(records)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"the record cannot be logged as JSON: {error}; use numbers, strings and lists"
        ) from error


def is_log_file(path: str | os.PathLike[str]) -> bool:
    """Return whether the file's first line is a log record. After rotation, it need not be a header."""
    with Path(path).expanduser().open("rb") as file:
        return is_log_content(file.read(_MAX_FIRST_LINE_BYTES))


def is_log_content(content: bytes) -> bool:
    """Like `is_log_file`, for the bytes at the start of a file."""
    line = content[:_MAX_FIRST_LINE_BYTES].removeprefix(BOM_UTF8).lstrip().partition(b"\n")[0]
    try:
        msgspec.json.decode(line, type=LogRecord)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        # A header that is very long, truncated or from a newer release is recognised by its tag.
        return line.startswith(b"{") and (b'"regretless-log"' in line or HEADER_PREFIX.startswith(content))
    return True
