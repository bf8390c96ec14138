"""The in-memory `DecisionStore`: a ledger's pending decisions, closed ids and unit assignments."""

import itertools
from collections import OrderedDict
from decimal import Decimal
from typing import Any

import msgspec

from regretless.core.errors import InputError
from regretless.core.reward_windows import OutcomeStatus, is_expired, resolve_outcome, shift_deadline
from regretless.core.stored_values import (
    InvalidStateError,
    require_keys,
    require_valid_state,
    validate_stored_integer,
    validate_stored_number,
)
from regretless.live.arms import ArmRegistry
from regretless.live.bandit import Bandit
from regretless.live.deadlines import DeadlineQueue
from regretless.live.decision import Decision
from regretless.live.outcome_validation import validate_decision
from regretless.live.reward_join import DecisionStatus, OutcomeCounts, WindowConfig
from regretless.live.selection import Selection
from regretless.storage.log_format import OutcomeRecord

MAX_ENTRIES = 10**9  # The upper bound of `Ledger`'s `memory`.


class DecisionEntry(msgspec.Struct, gc=False, omit_defaults=True):
    """A pending decision or a unit's assignment, with the time at which its window closes."""

    decision: Decision = msgspec.field(name="decision")
    deadline: float | None = msgspec.field(name="closes")
    reward: float | None = msgspec.field(default=None, name="reward")


class LedgerState(msgspec.Struct):
    """A ledger's state without its bandit, as format 1 of a ledger file stores it."""

    reward_window: float | None = msgspec.field(name="reward_window")
    default_reward: float = msgspec.field(name="default_reward")
    unit_window: float | None = msgspec.field(name="unit_window")  # None where it follows the reward window.
    max_entries: int = msgspec.field(name="memory")
    # The latest clock reading since the clock last stepped back.
    last_clock_time: float = msgspec.field(name="now")
    counts: OutcomeCounts = msgspec.field(name="counts")
    # This and `closed_decisions` are keyed by decision id, oldest first.
    pending_decisions: dict[str, DecisionEntry] = msgspec.field(name="waiting")
    # Each value is whether a reward was reported.
    closed_decisions: dict[str, bool] = msgspec.field(name="closed")
    unit_assignments: dict[str, DecisionEntry] = msgspec.field(name="units")

    def rebase_deadlines(self, now: float) -> None:
        """Set the time to `now`, and move every deadline so that its window keeps its remaining duration."""
        stopped_at, self.last_clock_time = self.last_clock_time, now
        for entry in itertools.chain(self.pending_decisions.values(), self.unit_assignments.values()):
            if entry.deadline is not None:
                entry.deadline = shift_deadline(entry.deadline, stopped_at, now - stopped_at)


class _RawOutcomeCounts(msgspec.Struct):
    """The `counts` of `LedgerState` as stored, because `OutcomeCounts` would fill in a missing key."""

    counts: dict[str, Any] = msgspec.field(name="counts")


def decode_ledger_state(content: bytes, bandit: Bandit) -> LedgerState:
    """Decode the state of a ledger over `bandit`. Raise `InvalidStateError` if no ledger can be in it."""
    state = msgspec.json.decode(content, type=LedgerState)
    stored_counts = msgspec.json.decode(content, type=_RawOutcomeCounts).counts
    require_keys(stored_counts, OutcomeCounts.__struct_encode_fields__)
    for key, count in msgspec.to_builtins(state.counts).items():
        if not isinstance(count, str):
            validate_stored_integer(key, count)
    validate_stored_integer("memory", state.max_entries, 1, MAX_ENTRIES)
    has_window, (min_reward, max_reward) = state.reward_window is not None, bandit.rewards.finite_bounds
    registry = ArmRegistry(bandit.records)
    decimal_labels = {arm.identity: arm.label for arm in registry.arms if type(arm.label) is Decimal}
    try:
        # Without a window, 0 stands for an unset `default_reward`, and may be outside the reward range.
        default_reward = state.default_reward if has_window or state.default_reward else None
        WindowConfig.from_arguments(bandit.rewards, state.reward_window, default_reward, state.unit_window)
        for entry in itertools.chain(state.pending_decisions.values(), state.unit_assignments.values()):
            if (
                label := decimal_labels.get(entry.decision.arm_id)
            ) is not None:  # JSON decoded it as a float.
                entry.decision = msgspec.structs.replace(entry.decision, arm=label)
            validate_decision(entry.decision, registry, bandit.next_arm_id)
    except InputError as error:
        # Drop the suggested fix, which applies to a caller's arguments and not to a file.
        raise InvalidStateError(str(error).partition(";")[0]) from error
    for decision_id, entry in state.pending_decisions.items():
        require_valid_state(decision_id == entry.decision.id, "a pending decision has the wrong id")
        require_valid_state(decision_id not in state.closed_decisions, "a pending decision is also closed")
        require_valid_state(
            (entry.deadline is not None) == has_window, "a deadline is inconsistent with reward_window"
        )
        if entry.reward is not None:
            validate_stored_number("reward", entry.reward, min_reward, max_reward)
    for entry in state.unit_assignments.values():
        require_valid_state(entry.deadline is not None, "a unit has no deadline")
    return state


class MemoryDecisionStore:
    """A `DecisionStore` over a `LedgerState`. Windows close in deadline order, not in decision order."""

    def __init__(self, bandit: Bandit, state: LedgerState) -> None:
        # Finding the first key of a plain dict takes time proportional to the number of deleted keys.
        state.pending_decisions = OrderedDict(state.pending_decisions)
        state.closed_decisions = OrderedDict(state.closed_decisions)
        self._bandit, self._state, self._now = bandit, state, state.last_clock_time
        self.index_deadlines()

    def index_deadlines(self) -> None:
        """Build the deadline queues from the entries. Call this again after `rebase_deadlines`."""
        self._reward_deadlines = _build_queue(self._state.pending_decisions)
        self._unit_deadlines = _build_queue(self._state.unit_assignments)

    def add_decision(
        self, selection: Selection, now: float, unit: str | None, deadline: float | None
    ) -> Decision:
        state, decision = self._state, self._bandit.issue_decision(selection, now, unit, deadline)
        state.pending_decisions[decision.id] = DecisionEntry(decision, deadline)
        state.counts.decision_count += 1
        if deadline is not None:
            self._reward_deadlines.add_key(decision.id, deadline)
        elif len(state.pending_decisions) > state.max_entries:
            self._close_decision(next(iter(state.pending_decisions)))
        return decision

    def assign_unit(self, unit: str, decision: Decision, deadline: float) -> None:
        self._state.unit_assignments[unit] = DecisionEntry(decision, deadline)
        self._unit_deadlines.add_key(unit, deadline)

    def get_unit_decision(self, unit: str) -> Decision | None:
        entry = self._state.unit_assignments.get(unit)
        return entry.decision if entry else None

    def get_status(self, id: str) -> DecisionStatus | None:
        state = self._state
        if entry := state.pending_decisions.get(id):
            return DecisionStatus(entry.reward is not None, True, entry.deadline is not None)
        return (
            DecisionStatus(state.closed_decisions[id], False, bool(state.reward_window))
            if id in state.closed_decisions
            else None
        )

    def record_outcome(self, outcome: OutcomeRecord, *, learn: bool) -> None:
        state, entry = self._state, self._state.pending_decisions.get(outcome.id)
        if logger := self._bandit.decision_logger:
            logger.write_records(outcome)
        state.counts.count_reward(outcome)
        if entry is None:
            state.closed_decisions[outcome.id] = True
        else:
            entry.reward = outcome.reward
            if learn:
                self._close_decision(outcome.id)

    def close_expired(self, now: float) -> None:
        """Also release the units whose windows have expired. Call this before any other method."""
        self._now = now
        # This test is cheaper than the call, and is usually false.
        if is_expired(self._reward_deadlines.first_deadline, now):
            self._reward_deadlines.process_expired(now, self._close_decision)
        if self._state.unit_assignments:
            self._unit_deadlines.process_expired(now, self._release_unit)

    def _release_unit(self, unit: str) -> None:
        entry = self._state.unit_assignments.get(unit)
        # A newer decision may have replaced the entry.
        if entry and entry.deadline is not None and is_expired(entry.deadline, self._now):
            del self._state.unit_assignments[unit]

    def _close_decision(self, decision_id: str) -> None:
        """Close a decision whose window has expired, or one without a window that is rewarded or evicted."""
        state = self._state
        entry = state.pending_decisions[decision_id]
        status: OutcomeStatus = "pending" if entry.reward is None else "reported"
        reward, status = resolve_outcome(
            entry.reward, status, entry.deadline is not None, state.default_reward
        )
        if reward is None:
            self._bandit.release(entry.decision)
        else:
            if status == "defaulted" and (logger := self._bandit.decision_logger):
                logger.write_records(OutcomeRecord(decision_id, self._now, reward, status))
            # The caller may also have passed this decision to `Bandit.update`.
            state.counts.apply_outcome(self._bandit, entry.decision, reward, status, deduplicate=True)
        del state.pending_decisions[decision_id]
        state.closed_decisions[decision_id] = entry.reward is not None
        if len(state.closed_decisions) > state.max_entries:
            del state.closed_decisions[next(iter(state.closed_decisions))]


def _build_queue(entries: dict[str, DecisionEntry]) -> DeadlineQueue:
    queue = DeadlineQueue()
    for key, entry in entries.items():
        if entry.deadline is not None:
            queue.add_key(key, entry.deadline)
    return queue
