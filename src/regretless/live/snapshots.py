"""A bandit's complete state, and the format in which it is saved."""

import contextlib
import decimal
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from regretless.core.config import Family, build_settings, resolve_class
from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.labels import Label
from regretless.core.limits import MAX_HORIZON
from regretless.core.rewards import REAL_REWARDS, Rewards
from regretless.core.stored_values import (
    InvalidStateError,
    require_keys,
    require_valid_state,
    validate_stored_integer,
    validate_stored_number,
)
from regretless.core.types import FloatArray, IntArray
from regretless.live.arms import Arm, validate_labels
from regretless.live.learner import Setup, Statistics
from regretless.live.stored_statistics import validate_statistics
from regretless.numerics.counter_rng import MAX_SEED
from regretless.policies.base import Task
from regretless.policies.plain import PlainPolicy
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.storage.database_url import is_database
from regretless.storage.log_format import is_log_file
from regretless.storage.state_archive import StateArchive, create_damaged_file_error

ARCHIVE_KIND, FORMAT_VERSION = "bandit", 1
_MAX_TIME = 1e300  # Stands for infinity, which JSON lacks.
_FINGERPRINT_ROW_COUNT = 64  # The number of leading rows by which a warm start's data is recognised.
_MAX_FINGERPRINT_COUNT = 100
# Format 1 always writes these keys, although the fields have defaults.
_ARM_KEYS = "identity", "label", "active", "pulls", "rewards", "total"
_TRAINING_KEYS = "earliest", "latest", "past"

_SAVE_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_SAVE_LOCK.acquire, after_in_parent=_SAVE_LOCK.release, after_in_child=_SAVE_LOCK.release
    )


class PastData(msgspec.Struct, frozen=True):
    """The fingerprint of one warm start: its row count, and the arms and rewards of its first rows."""

    row_count: int = msgspec.field(name="rows")
    arms: tuple[str, ...] = msgspec.field(name="arms")
    rewards: tuple[float, ...] = msgspec.field(name="rewards")


class Training(msgspec.Struct):
    """Identifies a bandit's training data: the time range of its decisions, and its first warm starts."""

    earliest_time: float = msgspec.field(default=_MAX_TIME, name="earliest")
    latest_time: float = msgspec.field(default=-_MAX_TIME, name="latest")
    warm_starts: tuple[PastData, ...] = msgspec.field(default=(), name="past")

    def record_decision_times(self, times: Sequence[float]) -> None:
        self.earliest_time = min([self.earliest_time, *times])
        self.latest_time = max([self.latest_time, *times])

    def record_warm_start(self, labels: Sequence[Label], arm_indices: IntArray, rewards: FloatArray) -> None:
        if len(arm_indices) and len(self.warm_starts) < _MAX_FINGERPRINT_COUNT:
            arms = tuple(str(labels[arm_index]) for arm_index in arm_indices[:_FINGERPRINT_ROW_COUNT])
            self.warm_starts += (
                PastData(len(arm_indices), arms, tuple(rewards[:_FINGERPRINT_ROW_COUNT].tolist())),
            )


class Snapshot(NamedTuple):
    """The complete state of a bandit. Pickles name this class and depend on the order of its fields."""

    setup: Setup
    arms: list[Arm]
    identity_count: int  # The number of arm identities assigned so far, including those of removed arms.
    is_seeded: bool  # Whether the user chose the seed.
    training: Training
    statistics: Statistics | None  # None for a new bandit.
    learned_ids: dict[str, bytes] | None = None  # The bitmaps of a `DuplicateFilter`. Older pickles lack it.


class _StoredBandit(msgspec.Struct):
    """The values of format 1. The archive also holds the learner's arrays, as `arm.NAME` and `shared.NAME`."""

    family: Family = msgspec.field(name="family")
    policy: str = msgspec.field(name="policy")
    # Every setting is stored, so that a later change of defaults does not affect a saved bandit.
    settings: dict[str, Any] = msgspec.field(name="settings")
    rewards: tuple[float, float] | None = msgspec.field(name="rewards")
    floor: float = msgspec.field(name="floor")
    horizon: int | None = msgspec.field(name="horizon")
    seed: int = msgspec.field(name="seed")
    seeded: bool = msgspec.field(name="seeded")
    arms: list[Arm] = msgspec.field(name="arms")  # A Decimal label is stored as {"decimal": "9.99"}.
    identities: int = msgspec.field(name="identities")
    training: Training = msgspec.field(name="training")
    learner: dict[str, Any] = msgspec.field(name="learner")
    learned_ids: dict[str, bytes] = msgspec.field(default_factory=dict, name="learned_ids")  # Optional.


def to_stored_values(stored: msgspec.Struct) -> dict[str, Any]:
    """Return the fields of `stored` by their stored keys."""
    fields = msgspec.structs.fields(stored)
    return {field.encode_name: getattr(stored, field.name) for field in fields}


def to_archive(snapshot: Snapshot) -> StateArchive:
    (policy, task, floor, seed), statistics = snapshot.setup, snapshot.statistics
    if isinstance(policy, PlainPolicy) or statistics is None:
        raise InputError(
            f"{policy.spec} is a plain Python policy, which save does not support; pickle the bandit instead"
        )
    stored = _StoredBandit(
        family=policy.family,
        policy=policy.get_spec_name(),
        settings=msgspec.structs.asdict(policy),
        rewards=(task.rewards.low, task.rewards.high) if task.rewards.is_bounded else None,
        floor=floor,
        horizon=task.horizon,
        seed=seed,
        seeded=snapshot.is_seeded,
        arms=[
            msgspec.structs.replace(arm, label={"decimal": str(arm.label)})
            if type(arm.label) is decimal.Decimal
            else arm
            for arm in snapshot.arms
        ],
        identities=snapshot.identity_count,
        training=snapshot.training,
        learner=statistics.values,
        learned_ids=snapshot.learned_ids or {},
    )
    arrays = {f"arm.{name}": array for name, array in statistics.per_arm.items()}
    arrays |= {f"shared.{name}": array for name, array in statistics.shared.items()}
    return StateArchive(ARCHIVE_KIND, FORMAT_VERSION, to_stored_values(stored), arrays)


def embed_bandit(snapshot: Snapshot, kind: str, format: int, values: Mapping[str, Any]) -> StateArchive:
    """Return an archive of `kind` that holds `values` and a bandit, which has its own format version."""
    bandit = to_archive(snapshot)
    return StateArchive(
        kind, format, {**values, "bandit": bandit.values, "bandit_format": FORMAT_VERSION}, bandit.arrays
    )


def extract_bandit(archive: StateArchive, name: str) -> StateArchive:
    """Return the bandit's archive from a result of `embed_bandit`. `name` is for error messages."""
    bandit = StateArchive(
        ARCHIVE_KIND, archive.values["bandit_format"], archive.values["bandit"], archive.arrays
    )
    return bandit.validate_header(ARCHIVE_KIND, FORMAT_VERSION, name)


def save_archive(build_archive: Callable[[], StateArchive], path: PathLike) -> None:
    """Write the result of `build_archive` under a lock, so that an older state never replaces a newer one."""
    if Path(path).expanduser().is_file() and (is_log_file(Path(path).expanduser()) or is_database(path)):
        raise InputError(f"{path} holds a decision log, which saving would overwrite; choose another file")
    with _SAVE_LOCK:
        build_archive().write(path)


def from_archive(archive: StateArchive, name: str, custom_policy: object) -> Snapshot:
    """Decode `archive`, without validating the result. Call this inside `translate_load_errors`."""
    stored = msgspec.convert(archive.values, _StoredBandit)
    require_keys(archive.values["training"], _TRAINING_KEYS)
    for arm_values in archive.values["arms"]:
        require_keys(arm_values, _ARM_KEYS)
    for arm in stored.arms:
        if type(arm.label) is dict:
            arm.label = decimal.Decimal(arm.label["decimal"])
    builtin_classes = get_policy_classes(stored.family)
    if custom_policy is not None:
        policy = resolve_policy(custom_policy, stored.family, allow_import=True)
        if policy.get_spec_name().rpartition(".")[2] != stored.policy.rpartition(".")[2]:
            raise InputError(
                f"{name} was saved with {stored.policy:.80}, not {policy.get_spec_name()}; load it, then configure it"
            )
        policy_class = type(policy)
    elif "." in stored.policy or stored.policy not in builtin_classes:
        raise InputError(
            f"{name} was saved with the user-defined policy {stored.policy:.80}; pass its class as policy="
        )
    else:
        policy_class = resolve_class(stored.policy, "policy", builtin_classes)
        require_keys(stored.settings, policy_class.__struct_fields__)
    task = Task(len(stored.arms), Rewards.from_value(stored.rewards or "real"), stored.horizon)
    setup = Setup(build_settings(policy_class, stored.settings), task, stored.floor, stored.seed)
    per_arm, shared = (
        {key.removeprefix(prefix): array for key, array in archive.arrays.items() if key.startswith(prefix)}
        for prefix in ("arm.", "shared.")
    )
    require_valid_state(len(per_arm) + len(shared) == len(archive.arrays), "an array has an unknown name")
    statistics = Statistics(stored.learner, per_arm, shared)
    return Snapshot(
        setup, stored.arms, stored.identities, stored.seeded, stored.training, statistics, stored.learned_ids
    )


def validate_snapshot(snapshot: Snapshot) -> None:
    """Raise `InvalidStateError` unless `snapshot` is consistent. Call this in `translate_load_errors`."""
    (_, task, floor, seed), arms, training = snapshot.setup, snapshot.arms, snapshot.training
    validate_stored_number("floor", floor, 0, 1)
    validate_stored_integer("seed", seed, 0, MAX_SEED)
    if task.horizon is not None:
        validate_stored_integer("horizon", task.horizon, 1, MAX_HORIZON)
    if task.rewards != REAL_REWARDS:
        Rewards.from_value(tuple(task.rewards))
    identity_count = validate_stored_integer("identities", snapshot.identity_count)
    require_valid_state(task.arms == len(arms) > 0, "arms has the wrong length")
    require_valid_state(
        all(0 <= arm.identity < identity_count for arm in arms), "an arm's identity is out of range"
    )
    require_valid_state(
        all(arm.pulls >= 0 and arm.rewards >= 0 and math.isfinite(arm.total) for arm in arms),
        "an arm's pulls, rewards or total is out of range",
    )
    require_valid_state(len({arm.identity for arm in arms}) == len(arms), "two arms have the same identity")
    validate_labels([arm.label for arm in arms])
    validate_stored_number("earliest", training.earliest_time)
    validate_stored_number("latest", training.latest_time)
    if snapshot.statistics is not None:
        validate_statistics(snapshot.setup, snapshot.statistics)


@contextlib.contextmanager
def translate_load_errors(name: str, kind: str = ARCHIVE_KIND) -> Iterator[None]:
    """Convert errors from inconsistent content to an `InputError` that reports the file `name` as damaged."""
    try:
        yield
    except InputError:
        raise
    except (InvalidStateError, msgspec.ValidationError) as error:
        raise create_damaged_file_error(name, kind, error) from error
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, ArithmeticError) as error:
        raise create_damaged_file_error(name, kind) from error
