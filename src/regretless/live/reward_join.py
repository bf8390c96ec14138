"""The rules that join rewards to decisions, shared by `Ledger` and by the service's database."""

import datetime
import decimal
import numbers
from collections.abc import Iterable
from typing import Literal, NamedTuple, Protocol

import msgspec
import numpy as np

from regretless.core.errors import InputError
from regretless.core.labels import Label
from regretless.core.reward_windows import OutcomeStatus
from regretless.core.rewards import Rewards
from regretless.live.argument_types import ArmFeatures, Context
from regretless.live.bandit import Bandit
from regretless.live.decision import Decision
from regretless.live.selection import Selection
from regretless.storage.log_format import OutcomeRecord

RewardStatus = Literal["accepted", "duplicate", "late", "unknown"]

MAX_WINDOW_SECONDS = 10 * 366 * 86400.0
UNREWARDED_WARNING_THRESHOLD = 1000  # The fewest decisions without a reward that can cause a warning.
# At a steady reward rate, a gap of this many times the mean gap practically never occurs.
_GAP_WARNING_FACTOR = 30
_LATE_WARNING_FRACTION, _LATE_WARNING_COUNT = 0.05, 10  # A warning about late rewards requires both.


class WindowConfig(NamedTuple):
    """The validated `reward_window`, `default_reward` and `unit_window` of `Ledger`. Windows are in seconds."""

    reward_window: float | None
    default_reward: float
    unit_window: float | None  # As configured: None follows `reward_window`.

    @property
    def effective_unit_window(self) -> float | None:
        """The seconds for which a unit keeps its decision, or None if units cannot be used."""
        return self.unit_window or self.reward_window

    @classmethod
    def from_arguments(
        cls, rewards: Rewards, window: object, default_reward: float | None, unit_window: object
    ) -> WindowConfig:
        """Validate the arguments, and raise `InputError` for the first invalid one."""
        window = None if window is None else _validate_window("reward_window", window)
        if default_reward is None and window and not rewards.low <= 0 <= rewards.high:
            raise InputError(
                "default_reward is required when reward_window is set and 0 is outside "
                f"rewards=({rewards.low:g}, {rewards.high:g})"
            )
        return cls(
            window,
            0.0 if default_reward is None else rewards.validate_reward(default_reward),
            None if unit_window is None else _validate_window("unit_window", unit_window),
        )

    def validate_unit(self, unit: str | None) -> None:
        if unit is not None and not self.effective_unit_window:
            raise InputError(
                "unit requires a window, and neither reward_window nor unit_window is set; set unit_window"
            )


def _validate_window(name: str, seconds: object) -> float:
    seconds = seconds.total_seconds() if isinstance(seconds, datetime.timedelta) else seconds
    if isinstance(seconds, bool | np.timedelta64) or not (
        isinstance(seconds, numbers.Real | decimal.Decimal) and 0 < float(seconds) <= MAX_WINDOW_SECONDS
    ):
        raise InputError(
            f"{name} must be a number of seconds, above 0 and at most ten years, not {seconds!r:.80}"
        )
    return float(seconds)


class DecisionStatus(msgspec.Struct, gc=False):
    """The state of one decision in a `DecisionStore`."""

    is_rewarded: bool
    is_open: bool
    has_window: bool


class DecisionStore(Protocol):
    """Stores decisions until their outcomes are known, and updates the bandit with each outcome once."""

    def add_decision(
        self, selection: Selection, now: float, unit: str | None, deadline: float | None
    ) -> Decision:
        """Assign an id and a time to `selection`, then log and store the decision.

        `now` and `deadline` are on the store's clock. `deadline` is None without a reward window.
        """

    def close_expired(self, now: float) -> None:
        """Close the windows that have expired at `now`, and update the bandit with their outcomes.

        The order is by deadline, then by the order in which the decisions were added.
        """

    def assign_unit(self, unit: str, decision: Decision, deadline: float) -> None:
        """Assign `decision` to `unit` until `deadline`."""

    def get_unit_decision(self, unit: str) -> Decision | None:
        """Return the decision assigned to `unit`, or None if there is none or it has expired."""

    def get_status(self, id: str) -> DecisionStatus | None:
        """Return the status of the decision `id`, or None if the id is unknown."""

    def record_outcome(self, outcome: OutcomeRecord, *, learn: bool) -> None:
        """Store a decision's first reward. With `learn`, also close the decision and update the bandit."""


class RewardJoiner(msgspec.Struct, frozen=True):
    """Applies a `WindowConfig` to a bandit and a store. The caller supplies the time and any lock."""

    bandit: Bandit
    window_config: WindowConfig
    store: DecisionStore

    def choose(
        self,
        now: float,
        context: Context | None,
        eligible: Iterable[Label] | None,
        unit: str | None,
        features: ArmFeatures | None,
    ) -> Decision:
        """Return the decision assigned to `unit` if its arm is eligible, or else make and store a new one."""
        bandit, config, store = self.bandit, self.window_config, self.store
        if unit is not None:
            config.validate_unit(unit)
            if assigned := store.get_unit_decision(unit):
                eligible = eligible if eligible is None or isinstance(eligible, str) else list(eligible)
                if bandit.offers(assigned, eligible):
                    return assigned
        deadline = now + config.reward_window if config.reward_window else None
        with bandit.lock:
            decision = store.add_decision(bandit.select_arm(context, eligible, features), now, unit, deadline)
        if unit is not None and (unit_window := config.effective_unit_window):
            store.assign_unit(unit, decision, now + unit_window)
        return decision

    def report_reward(self, now: float, id: str, reward: float) -> RewardStatus:
        """Record a validated reward. Only a decision's first is accepted, and only while its window is open."""
        status = self.store.get_status(id)
        if status is None:
            return "unknown"
        if status.is_rewarded:
            return "duplicate"
        if not status.is_open:
            self.store.record_outcome(OutcomeRecord(id, now, reward, "late"), learn=False)
            return "late"
        self.store.record_outcome(OutcomeRecord(id, now, reward), learn=not status.has_window)
        return "accepted"


class OutcomeCounts(msgspec.Struct):
    """Counters of decisions and their outcomes. Ledger files and the service's snapshots store them."""

    decision_count: int = msgspec.field(default=0, name="decisions")
    accepted_count: int = msgspec.field(default=0, name="rewards")
    late_count: int = msgspec.field(default=0, name="late")
    outcome_count: int = msgspec.field(default=0, name="outcomes")  # Outcomes passed to the bandit.
    # The number of most recent outcomes, in a row, that received the default reward.
    consecutive_defaulted_count: int = msgspec.field(default=0, name="silent")
    # The number of outcomes that the bandit rejected, and the error message of the last one.
    skipped_count: int = msgspec.field(default=0, name="skipped")
    last_skip_reason: str = msgspec.field(default="", name="skipped_for")

    def count_reward(self, outcome: OutcomeRecord) -> None:
        if outcome.status == "late":
            self.late_count += 1
        else:
            self.accepted_count += 1

    def apply_outcome(
        self,
        bandit: Bandit,
        decision: Decision,
        reward: float,
        status: OutcomeStatus,
        *,
        deduplicate: bool = False,
    ) -> None:
        """Update `bandit` with a result of `resolve_outcome`, which is already logged."""
        self.consecutive_defaulted_count = (
            self.consecutive_defaulted_count + 1 if status == "defaulted" else 0
        )
        try:
            bandit.update(decision, reward, log=False, deduplicate=deduplicate)
        except (ValueError, ArithmeticError) as error:
            # The model no longer accepts this decision's context. That must not block later outcomes.
            bandit.release(decision)
            self.skipped_count, self.last_skip_reason = self.skipped_count + 1, str(error)[:300]
        self.outcome_count += 1

    def list_warnings(self, config: WindowConfig) -> list[str]:
        """Return a message for each problem in reward reporting that the counts indicate."""
        messages = []
        reported_count = self.accepted_count + self.late_count
        missing_count = self.decision_count - self.outcome_count
        if self.decision_count >= UNREWARDED_WARNING_THRESHOLD and not reported_count:
            messages.append(
                f"{self.decision_count:,} decisions and not one reward; "
                "check that rewards are sent with the decision's id"
            )
        mean_gap = (self.outcome_count - self.consecutive_defaulted_count) / max(self.accepted_count, 1)
        if mean_gap and self.consecutive_defaulted_count >= max(
            UNREWARDED_WARNING_THRESHOLD, _GAP_WARNING_FACTOR * mean_gap
        ):
            messages.append(
                f"the last {self.consecutive_defaulted_count:,} windows closed without a reward; "
                "check that rewards are still sent in time"
            )
        if (
            self.late_count >= _LATE_WARNING_COUNT
            and self.late_count > _LATE_WARNING_FRACTION * reported_count
        ):
            messages.append(
                f"{self.late_count:,} of {reported_count:,} rewards came after their window had closed; "
                "lengthen the window"
            )
        if (
            not config.reward_window
            and self.accepted_count
            and missing_count > max(UNREWARDED_WARNING_THRESHOLD, self.decision_count / 2)
        ):
            messages.append(
                f"{missing_count:,} of {self.decision_count:,} decisions have no outcome; report failures too, "
                "or else set a reward_window"
            )
        if self.skipped_count:
            messages.append(f"{self.skipped_count:,} outcomes were not learned: {self.last_skip_reason}")
        return messages
