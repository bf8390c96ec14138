"""The SQL implementation of `DecisionStore`, for one bandit within one transaction."""

import hashlib
import math
import re
import secrets
import time
import weakref
from collections.abc import Iterable

import msgspec

from regretless.core.reward_windows import is_expired
from regretless.live.decision import Decision
from regretless.live.reward_join import DecisionStatus, RewardJoiner
from regretless.live.selection import Selection
from regretless.service import limits
from regretless.service.runtime.replica import Replica
from regretless.storage.log_format import DecisionRecord, OutcomeRecord, decode_decision
from regretless.storage.sql.queries import CHUNK_ROWS, LogRow, Queries
from regretless.storage.sql.records import ConfigChange, RecordKind

_encode_json = msgspec.json.Encoder().encode
_decode_assigned_decision = msgspec.json.Decoder(Decision).decode
# A decision id ends in its sequence number, so a lookup needs no extra index. The random prefix makes it
# globally unique, even among the ids issued before a backup was restored.
_DECISION_ID_PATTERN = re.compile(r"[0-9a-f]{16}-([0-9]{1,18})")


class StickyAssignments:
    """One transaction's view of the decisions assigned to units and idempotency keys, by digest."""

    def __init__(self) -> None:
        self.active_decisions: dict[bytes, Decision] = {}
        self._stored_keys: set[bytes] = set()
        self._new_rows: dict[bytes, tuple[bytes, float, bytes]] = {}

    def prefetch_assignments(self, queries: Queries, keys: Iterable[bytes], clock: float) -> None:
        for key, until, decision in queries.get_sticky_assignments(set(keys)):
            self._stored_keys.add(key)
            if not is_expired(until, clock):
                self.active_decisions[key] = _decode_assigned_decision(decision)

    def add_assignment(self, key: bytes, decision: Decision, until: float) -> None:
        self.active_decisions[key], self._new_rows[key] = decision, (key, until, _encode_json(decision))

    def flush(self, queries: Queries) -> bool:
        """Write the new assignments, and return whether there were any."""
        queries.save_sticky_assignments(
            self._stored_keys & self._new_rows.keys(), list(self._new_rows.values())
        )
        return bool(self._new_rows)


class SqlDecisionStore:
    """Appends to the transaction's `log_rows` and `assignments`, which `Transaction.flush` writes.

    `clock` (service clock) and `wall_time` are fixed for the transaction. `close_deadline` is the monotonic
    time at which `close_expired` stops.
    """

    def __init__(
        self,
        replica: Replica,
        queries: Queries,
        log_rows: list[LogRow],
        assignments: StickyAssignments,
        clock: float,
        wall_time: float,
        close_deadline: float,
    ) -> None:
        self.replica, self._queries = replica, queries
        self._log_rows, self._assignments = log_rows, assignments
        self.clock, self.wall_time = clock, wall_time
        # A reference cycle would keep the transaction's rows in memory until the next garbage collection.
        self.joiner = RewardJoiner(replica.bandit, replica.window_config, weakref.proxy(self))
        self._close_deadline = close_deadline
        self.busy_until = 0.0  # The latest deadline of the windows opened here, on the service clock.
        self.is_revised = False  # Whether other instances must reload the snapshot.
        self._id_prefix = f"{secrets.token_hex(8)}-"
        # By decision id: (sequence number, record, status).
        self._prefetched: dict[str, tuple[int, DecisionRecord, DecisionStatus]] = {}

    def prefetch_decisions(self, decision_ids: Iterable[str]) -> None:
        """Load these decisions in one query. `get_status` treats any other id as unknown."""
        sequences = {int(match[1]) for match in map(_DECISION_ID_PATTERN.fullmatch, decision_ids) if match}
        for sequence, due, record, reward, _ in self._queries.get_decisions(self.replica.id, sequences):
            decision = decode_decision(record)
            status = DecisionStatus(
                reward is not None, due is None or not is_expired(due, self.clock), due is not None
            )
            self._prefetched[decision.id] = sequence, decision, status

    def compute_assignment_key(self, kind: str, value: str) -> bytes:
        """Return the digest that identifies this bandit's assignment for `value`. `kind` is "unit" or "key"."""
        return hashlib.blake2b(f"{self.replica.id} {kind} {value}".encode(), digest_size=16).digest()

    def _append_record(
        self, kind: RecordKind, record: object, due: float | None = None, about: int | None = None
    ) -> None:
        self._log_rows.append(
            (self.replica.id, self.replica.advance_sequence(), int(kind), due, about, _encode_json(record))
        )

    def add_decision(
        self, selection: Selection, now: float, unit: str | None, deadline: float | None
    ) -> Decision:
        arm, decision_id = selection.arm, f"{self._id_prefix}{self.replica.state.sequence + 1}"
        # Omit the context and features, since sticky assignments store this object and are not pruned.
        decision = Decision(decision_id, arm.label, selection.probability, arm.identity, self.wall_time)
        wall_deadline = None
        if deadline is not None:
            wall_deadline, self.busy_until = self.wall_time + (deadline - now), max(self.busy_until, deadline)
        record = selection.build_record(decision, unit, wall_deadline)
        self._append_record(RecordKind.DECISION, record, due=deadline)
        self.replica.count_decision(record, deadline)
        return decision

    def assign_unit(self, unit: str, decision: Decision, until: float) -> None:
        self._assignments.add_assignment(self.compute_assignment_key("unit", unit), decision, until)
        self.busy_until = max(self.busy_until, until)

    def get_unit_decision(self, unit: str) -> Decision | None:
        return self._assignments.active_decisions.get(self.compute_assignment_key("unit", unit))

    def assign_idempotency_key(self, idempotency_key: str, decision: Decision) -> None:
        self._assignments.add_assignment(
            self.compute_assignment_key("key", idempotency_key),
            decision,
            self.clock + limits.IDEMPOTENCY_KEY_TTL_SECONDS,
        )

    def get_idempotent_decision(self, idempotency_key: str | None) -> Decision | None:
        return (
            self._assignments.active_decisions.get(self.compute_assignment_key("key", idempotency_key))
            if idempotency_key
            else None
        )

    def get_status(self, id: str) -> DecisionStatus | None:
        return self._prefetched[id][2] if id in self._prefetched else None

    def record_outcome(self, outcome: OutcomeRecord, *, learn: bool) -> None:
        sequence, decision, status = self._prefetched[outcome.id]
        status.is_rewarded, outcome.time = True, self.wall_time
        self._append_record(RecordKind.REWARD, outcome, about=sequence)
        self.replica.state.counts.count_reward(outcome)
        if learn:
            self.replica.enqueue_outcomes([decision], [outcome])

    def close_expired(self, now: float) -> None:
        """Close the windows that have expired at `now`, and apply their outcomes. The backlog must be empty.

        Each batch is sized from the measured time per row. Work that remains at `close_deadline` is left to
        the next transaction.
        """
        replica, row_limit = self.replica, 64  # Small at first, in case the policy is slow to update.
        close_deadline = self._close_deadline
        while replica.has_expired_windows(now):
            start = time.monotonic()
            rows = self._queries.list_expired_decisions(
                replica.id, replica.state.closed_cursor, now, row_limit
            )
            if rows:
                self._append_record(RecordKind.CLOSING, replica.close_windows(rows))
            if len(rows) < row_limit:
                replica.next_deadline = self._queries.get_next_deadline(
                    replica.id, replica.state.closed_cursor
                )
            if (
                not replica.apply_backlog(close_deadline)
                or len(rows) < row_limit
                or (end := time.monotonic()) > close_deadline
            ):
                return
            row_limit = math.ceil(
                min(CHUNK_ROWS, row_limit * (close_deadline - end + 1e-3) / max(end - start, 1e-6))
            )

    def append_change(self, change: ConfigChange) -> None:
        self._append_record(RecordKind.CHANGE, change, about=-(self.replica.state.sequence + 1))
        self.is_revised = True
