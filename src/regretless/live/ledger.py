"""`Ledger`: joins rewards to decisions by id, for callers that report only successes, or may report twice."""

import datetime
import math
import numbers
import os
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable
from typing import NoReturn, Self

import msgspec

from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.labels import Label
from regretless.core.validation import validate_integer
from regretless.live import snapshots
from regretless.live.argument_types import ArmFeatures, Context, PolicyLike
from regretless.live.bandit import Bandit
from regretless.live.decision import Decision
from regretless.live.memory_store import MAX_ENTRIES, LedgerState, MemoryDecisionStore, decode_ledger_state
from regretless.live.reward_join import (
    UNREWARDED_WARNING_THRESHOLD,
    OutcomeCounts,
    RewardJoiner,
    RewardStatus,
    WindowConfig,
)
from regretless.storage.log_format import encode_records
from regretless.storage.state_archive import StateArchive

_ARCHIVE_KIND, _FORMAT_VERSION = "ledger", 1
_UNKNOWN_WARNING_FRACTION, _UNKNOWN_WARNING_COUNT = 0.05, 10  # A warning about unknown ids requires both.

Seconds = float | datetime.timedelta

_process_id = os.getpid()  # Cached, to save a system call in every method.


def _update_process_id() -> None:
    global _process_id
    _process_id = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_update_process_id)


class Ledger:
    """Makes decisions with a bandit, and updates it with the outcome of each exactly once.

    With a reward window, an outcome is learned when its window closes: the reported reward, or else
    `default_reward`. Reported rewards also wait, because learning them early would favour the arms whose
    rewards arrive sooner.

    A ledger is thread-safe. It raises `InputError` in a forked process, and when it is pickled or copied.

    >>> ledger = Ledger(Bandit(["a", "b"], "thompson"), reward_window=3600)
    >>> decision = ledger.choose(unit="user-17")
    >>> ledger.reward(decision.id, 1), ledger.reward(decision.id, 1)
    ('accepted', 'duplicate')

    Args:
        bandit: The bandit that chooses the arms and learns the outcomes.
        reward_window: How long after a decision its reward is accepted, as seconds or a `timedelta`. None is
            for callers that report every outcome: each reward is then learned immediately.
        default_reward: The reward of a decision whose window closes without a report. The default is 0, so
            it is required if there is a window and 0 is outside the bandit's `rewards`.
        unit_window: How long a unit keeps its decision. The default is `reward_window`.
        clock: A function that returns the current time in seconds.
        memory: The number of closed decision ids that are retained to detect duplicate and late rewards.
            Without a reward window, it also limits the pending decisions: the oldest is dropped unlearned.

    Attributes:
        bandit: The underlying bandit.

    Raises:
        InputError: If an argument is invalid, or `default_reward` is required and missing.
    """

    def __init__(
        self,
        bandit: Bandit,
        reward_window: Seconds | None,
        *,
        default_reward: float | None = None,
        unit_window: Seconds | None = None,
        clock: Callable[[], float] = time.time,
        memory: int = 1_000_000,
    ) -> None:
        if not isinstance(bandit, Bandit):
            raise InputError(f"bandit must be a Bandit, not {bandit!r:.80}; create one first")
        config = WindowConfig.from_arguments(bandit.rewards, reward_window, default_reward, unit_window)
        memory = validate_integer("memory", memory, 1, MAX_ENTRIES)
        state = LedgerState(*config, memory, _read_clock(clock), OutcomeCounts(), {}, {}, {})
        self._initialize_state(bandit, state, clock)
        if bandit.decision_logger:
            bandit.decision_logger.log_default_reward(config.default_reward)

    def _initialize_state(self, bandit: Bandit, state: LedgerState, clock: Callable[[], float]) -> None:
        self.bandit, self._state, self._clock, self._lock = bandit, state, clock, threading.RLock()
        self._process_id, self._has_warned_skipped = _process_id, False
        self._report_count, self._unknown_count, self._has_warned_unknown = 0, 0, False
        self._store = MemoryDecisionStore(bandit, state)
        self._joiner = RewardJoiner(
            bandit, WindowConfig(state.reward_window, state.default_reward, state.unit_window), self._store
        )

    def _get_lock(self) -> threading.RLock:
        """Return the lock, after checking the process: in a forked child the lock may be held for ever."""
        if _process_id != self._process_id:
            raise InputError(
                f"this Ledger was created in process {self._process_id} and cannot be used after a fork, "
                "because each worker would know only its own decisions; use the service (`regretless serve`) "
                "for several processes, or create the Ledger in the only process that uses it"
            )
        return self._lock

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "a Ledger cannot be pickled or copied, because each copy would know only its own decisions; "
            "use save and Ledger.load to store it, or the service (`regretless serve`) for several processes"
        )

    @property
    def pending(self) -> int:
        """The number of decisions whose outcomes have not been learned yet."""
        return self.counts()["pending"]

    def counts(self) -> dict[str, int]:
        """Count the decisions and rewards so far.

        Returns:
            A dict with the keys `decisions` (made), `rewards` (accepted), `late` (rewards that arrived after
            their window closed) and `pending` (decisions not learned yet).
        """
        with self._get_lock():
            self._advance_clock()
            counts = self._state.counts
            return {
                "decisions": counts.decision_count,
                "rewards": counts.accepted_count,
                "late": counts.late_count,
                "pending": len(self._state.pending_decisions),
            }

    def warnings(self) -> list[str]:
        """Check the counts for problems in reward reporting, such as missing, late or unknown rewards.

        Returns:
            One message for each problem, or an empty list.
        """
        with self._get_lock():
            self._advance_clock()
            return self._list_warnings()

    def _list_warnings(self) -> list[str]:
        messages = self._state.counts.list_warnings(self._joiner.window_config)
        return [*messages, message] if (message := self._describe_unknown_ids()) else messages

    def _describe_unknown_ids(self) -> str | None:
        if (
            self._unknown_count < _UNKNOWN_WARNING_COUNT
            or self._unknown_count <= _UNKNOWN_WARNING_FRACTION * self._report_count
        ):
            return None
        return (
            f"{self._unknown_count:,} of {self._report_count:,} rewards had an unknown id and were not learned; "
            "send decision.id to the Ledger that made the decision, or use the service (`regretless serve`) "
            "for several processes"
        )

    def configure(self, *, reward_window: Seconds | None = None, unit_window: Seconds | None = None) -> None:
        """Change the windows of future decisions. Existing decisions keep their deadlines.

        Args:
            reward_window: The new reward window. None keeps the current one.
            unit_window: The new unit window. None keeps the current one.

        Raises:
            InputError: If a window is invalid, or `reward_window` is passed to a ledger created without one.
        """
        with self._get_lock():
            self._advance_clock()
            state = self._state
            if reward_window is not None and state.reward_window is None:
                raise InputError(
                    "this ledger has no reward_window to change; create a new Ledger with its bandit"
                )
            reward_window = state.reward_window if reward_window is None else reward_window
            unit_window = state.unit_window if unit_window is None else unit_window
            default_reward = state.default_reward if state.reward_window else None
            config = WindowConfig.from_arguments(
                self.bandit.rewards, reward_window, default_reward, unit_window
            )
            state.reward_window, state.unit_window = config.reward_window, config.unit_window
            self._joiner = RewardJoiner(self.bandit, config, self._store)

    def _advance_clock(self) -> float:
        """Read the clock, close the expired windows, and return the reading."""
        state, now = self._state, _read_clock(self._clock)
        if now >= state.last_clock_time:
            state.last_clock_time = now
        elif now + (state.reward_window or state.unit_window or 0.0) <= state.last_clock_time:
            # The clock stepped back so far that the log's reader would treat a new window as already closed.
            if state.reward_window and self.bandit.decision_logger:
                self.bandit.decision_logger.log_default_reward(
                    state.default_reward, now, now - state.last_clock_time
                )
            state.rebase_deadlines(now)
            self._store.index_deadlines()
        self._store.close_expired(now)
        return now

    def settle(self) -> int:
        """Learn the outcomes whose windows have expired. Every other method also does this first.

        Returns:
            The number of decisions that this call closed.
        """
        with self._get_lock():
            previous_count = len(self._state.pending_decisions)
            self._advance_clock()
            return previous_count - len(self._state.pending_decisions)

    def choose(
        self,
        context: Context | None = None,
        eligible: Iterable[Label] | None = None,
        *,
        unit: str | int | uuid.UUID | None = None,
        features: ArmFeatures | None = None,
    ) -> Decision:
        """Choose an arm as `Bandit.choose` does, and open the decision's reward window.

        It emits a `UserWarning` after 1,000 decisions if `warnings` finds a problem, and after the bandit
        first rejects an outcome.

        Args:
            context: The context, as for `Bandit.choose`.
            eligible: The arms that may be chosen, as for `Bandit.choose`.
            unit: Identifies a user or a session. Within `unit_window`, the same unit receives the same
                decision, provided that its arm is still eligible.
            features: The features of each eligible arm, by label.

        Returns:
            The decision. Pass its `id` to `reward`.

        Raises:
            InputError: If `Bandit.choose` rejects an argument, `unit` is empty or has another type, or `unit`
                is passed to a ledger with neither window.
        """
        counts, unit_key = self._state.counts, None if unit is None else _validate_unit(unit)
        with self._get_lock():
            now, previous_count = self._advance_clock(), counts.decision_count
            decision = self._joiner.choose(now, context, eligible, unit_key, features)
            if not (
                previous_count < counts.decision_count == UNREWARDED_WARNING_THRESHOLD
                or (counts.skipped_count and not self._has_warned_skipped)
            ):
                return decision
            self._has_warned_skipped = bool(counts.skipped_count)
            messages = self._list_warnings()
        for warning in messages:
            warnings.warn(warning, stacklevel=2)
        return decision

    def reward(self, id: str | bytes | Decision, reward: float) -> RewardStatus:
        """Report the reward of a decision. Only the first is accepted, and only while its window is open.

        It emits one `UserWarning` when at least 10 ids, and more than 5% of all, have been unknown.

        Args:
            id: The decision's id, or the decision itself.
            reward: The observed reward, within the bandit's `rewards`.

        Returns:
            `"accepted"`; `"duplicate"` if the decision already has a reward; `"late"` if it closed without
            one; or `"unknown"` if this ledger did not make the decision or no longer retains its id.

        Raises:
            InputError: If `reward` is out of range, or `id` has another type.
        """
        value = self.bandit.rewards.validate_reward(reward)
        id = id if isinstance(id, str) else _convert_decision_id(id)
        with self._get_lock():
            now = self._advance_clock()
            status = self._joiner.report_reward(now, id, value)
            self._report_count += 1
            if status != "unknown":
                return status
            self._unknown_count += 1
            if self._has_warned_unknown or not (message := self._describe_unknown_ids()):
                return status
            self._has_warned_unknown = True
        warnings.warn(message, stacklevel=2)
        return status

    def save(self, path: PathLike) -> None:
        """Write the ledger's state and its bandit to one file, atomically.

        Args:
            path: The file to create or replace.

        Raises:
            InputError: For the same reasons as `Bandit.save`.
            OSError: If writing fails. An existing file is then unchanged.
        """
        snapshots.save_archive(self._build_archive, path)

    def _build_archive(self) -> StateArchive:
        with self._get_lock():
            self._advance_clock()
            state = msgspec.Raw(encode_records([self._state]))  # type: ignore[list-item]
            return snapshots.embed_bandit(
                self.bandit.snapshot(), _ARCHIVE_KIND, _FORMAT_VERSION, {"ledger": state}
            )

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        clock: Callable[[], float] = time.time,
        policy: PolicyLike | None = None,
        log: PathLike | None = None,
    ) -> Self:
        """Load a ledger that `save` wrote, with its bandit.

        Each open window is extended by the time since the save, during which no reward could be reported.

        Args:
            path: The saved file.
            clock: A function that returns the current time in seconds.
            policy: The policy's class, if it is user-defined, as for `Bandit.load`.
            log: The path of a file to which decisions and outcomes are appended.

        Returns:
            The restored ledger.

        Raises:
            InputError: For the same reasons as `Bandit.load`.
        """
        archive, name = (
            StateArchive.read(path, _ARCHIVE_KIND, _FORMAT_VERSION, raw_keys={"ledger"}),
            str(path),
        )
        with snapshots.translate_load_errors(name, _ARCHIVE_KIND):
            encoded_state = archive.values.pop("ledger")
            bandit = Bandit.from_archive(snapshots.extract_bandit(archive, name), name, policy, log)
            state = decode_ledger_state(encoded_state, bandit)
        now = _read_clock(clock)
        downtime = now - state.last_clock_time  # It may be negative, if the new clock has another epoch.
        state.rebase_deadlines(now)
        if bandit.decision_logger:
            bandit.decision_logger.log_default_reward(state.default_reward, now, downtime)
        ledger = cls.__new__(cls)
        ledger._initialize_state(bandit, state, clock)
        return ledger


def _read_clock(clock: Callable[[], float]) -> float:
    now = clock()
    if not ((type(now) is float or isinstance(now, numbers.Real)) and math.isfinite(now)):
        raise InputError(f"clock must return a finite number of seconds, not {now!r:.80}")
    return float(now)


def _convert_decision_id(id: object) -> str:
    if isinstance(id, Decision):
        return id.id
    if isinstance(id, bytes):  # Caches return strings as bytes.
        return id.decode(errors="replace")
    raise InputError(f"id must be a decision's id, not {id!r:.80}; pass decision.id")


def _validate_unit(unit: object) -> str:
    """Return `unit` as a string. Reject values that users could share by accident, such as `""` or NaN."""
    if type(unit) is str and unit:
        return unit
    if isinstance(unit, bytes):
        unit = unit.decode(errors="backslashreplace")
    elif isinstance(unit, float) and unit.is_integer():
        unit = int(unit)
    if not isinstance(unit, str | numbers.Integral | uuid.UUID) or isinstance(unit, bool) or unit == "":
        raise InputError(
            f"unit must be a non-empty string, an integer or a UUID, not {unit!r:.80}; omit it if there is none"
        )
    return str(unit)
