"""The JSON records in the `record` column of `regretless_log`, apart from those of `log_format`."""

import enum
from typing import Any

import msgspec

from regretless.core.labels import JsonLabel


class RecordKind(enum.IntEnum):
    """The `kind` column of a log row, which determines the type of its `record`."""

    CHANGE = 0  # `ConfigChange`
    DECISION = 1  # `DecisionRecord`
    REWARD = 2  # `OutcomeRecord`, with the status "reported" or "late"
    CLOSING = 3  # `WindowClosure`


WindowCursor = tuple[float, int]  # A decision's (due, sequence): the order in which windows close.


class BanditConfig(msgspec.Struct, frozen=True):
    """A bandit's requested configuration, with all defaults resolved."""

    arms: tuple[JsonLabel, ...]
    policy: str
    policy_settings: dict[str, Any]
    contextual: bool
    rewards: tuple[float, float] | None
    floor: float
    horizon: int | None
    reward_window: float | None
    default_reward: float
    unit_window: float | None
    warm_start: str | None  # NAME or NAME/GENERATION of the bandit whose log initialized the model.
    paused: bool = False


class ConfigChange(msgspec.Struct):
    """A bandit's creation, or a change to its arms or settings."""

    time: float
    config: BanditConfig = msgspec.field(name="setting")
    removed: tuple[JsonLabel, ...] = ()
    added: tuple[tuple[int, JsonLabel], ...] = ()  # (arm id, label)
    spec: str = ""  # The policy's spec string.
    seed: int | None = None  # Set only at creation.
    # The serialized bandit after a warm start, since the source log may be pruned.
    model: bytes | None = None


class WindowClosure(msgspec.Struct):
    """Records that the next `count` reward windows, up to and including `last_cursor`, have closed."""

    count: int
    last_cursor: WindowCursor = msgspec.field(name="through")
