"""The in-memory replica of one bandit: the result of applying its log up to a sequence number.

The instance that writes a record and the instances that replay it call the same methods in the same order, so
all replicas have the same model once each has applied its `backlog`.
"""

import hashlib
import secrets
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Self

import msgspec

from regretless.core.errors import InputError
from regretless.core.reward_windows import OutcomeStatus, is_expired, resolve_outcome
from regretless.evaluation.sequential.tracker import Tracker
from regretless.live import snapshots
from regretless.live.bandit import Bandit
from regretless.live.decision import Decision
from regretless.live.reward_join import OutcomeCounts, WindowConfig
from regretless.numerics.counter_rng import MAX_SEED
from regretless.service import limits
from regretless.service.bandit_config import build_policy, create_bandit, decode_bandit
from regretless.service.runtime.backlog import UpdateBacklog
from regretless.service.runtime.traffic_histogram import TrafficHistogram
from regretless.storage.log_format import (
    DecisionRecord,
    OutcomeRecord,
    decode_decision,
    decode_outcome,
    expand_arm_ids,
)
from regretless.storage.sql.queries import Queries, Rows
from regretless.storage.sql.records import BanditConfig, ConfigChange, RecordKind, WindowClosure, WindowCursor
from regretless.storage.state_archive import StateArchive
lazy from regretless.policies.contextual.base import find_model_config

_ARCHIVE_KIND, _FORMAT_VERSION = "served bandit", 1
_TRACKER_BATCH_SIZE = 64
# A refit is a single update whose duration grows with the arm count, up to many seconds. Above this count,
# updates run in a worker thread.
_MAX_INLINE_REFIT_ARMS = 16
_draw_system_seed = partial(secrets.randbelow, MAX_SEED)


class ReplicaState(msgspec.Struct):
    """The contents of a snapshot other than the bandit and its tracker."""

    config: BanditConfig = msgspec.field(name="setting")
    created_at: float = msgspec.field(name="created")
    sequence: int = msgspec.field(default=0, name="sequence")
    # The last window that was closed.
    closed_cursor: WindowCursor = msgspec.field(default=(0.0, 0), name="closed")
    counts: OutcomeCounts = msgspec.field(default_factory=OutcomeCounts, name="counts")
    traffic_histogram: TrafficHistogram = msgspec.field(default_factory=TrafficHistogram, name="timeline")
    # The ids of the arms that the tracker includes.
    analyzed_arm_ids: set[int] = msgspec.field(default_factory=set, name="analysed")


class Replica:
    """A bandit's model, counters and sequential analysis at log position `state.sequence`.

    `id` is the bandit's primary key. `draw_seed` returns a new seed whenever the `Bandit` object is replaced.
    """

    def __init__(
        self,
        bandit_id: int,
        state: ReplicaState,
        bandit: Bandit,
        tracker: Tracker | None,
        draw_seed: Callable[[], int],
    ) -> None:
        self.id, self.state, self._tracker, self._draw_seed = bandit_id, state, tracker, draw_seed
        self._tracker_buffer: list[tuple[DecisionRecord, float]] = []
        self.backlog = UpdateBacklog()
        self._set_bandit(bandit)
        self.last_processed_at = 0.0  # When `Transaction.close_expired` last ran for it (monotonic).
        self.unsaved_count = 0  # Records and outcomes to replay since the last snapshot.
        self.next_deadline: float | None = 0.0  # A lower bound; None if no window is open.

    def _set_bandit(self, bandit: Bandit) -> None:
        """Install `bandit`, reseeded so that no other process has the same random stream."""
        bandit.set_seed(self._draw_seed())
        config, task = self.state.config, bandit.task
        self.bandit, self.policy_spec = bandit, bandit.policy.spec
        self.window_config = WindowConfig(config.reward_window, config.default_reward, config.unit_window)
        self.model_config = find_model_config(bandit.policy, task) if bandit.contextual else None
        self._has_slow_refits = bool(
            self.model_config and self.model_config.has_refits and task.arms > _MAX_INLINE_REFIT_ARMS
        )

    def apply_backlog(self, deadline: float) -> bool:
        """Apply updates until about `deadline` (monotonic). Return whether the model is current and usable."""
        return self.backlog.apply_updates(deadline, in_worker=self._has_slow_refits)

    @property
    def tracker(self) -> Tracker | None:
        """The up-to-date sequential analysis. Outcomes are buffered, because batch updates are much faster."""
        self._flush_tracker_buffer()
        return self._tracker

    def _flush_tracker_buffer(self) -> None:
        if self._tracker and self._tracker_buffer:
            decisions, rewards = zip(*self._tracker_buffer, strict=True)
            self._tracker.observe_records(decisions, rewards)
        self._tracker_buffer.clear()

    @classmethod
    def from_change(cls, bandit_id: int, change: ConfigChange, draw_seed: Callable[[], int]) -> Self:
        """Create a replica from the first `ConfigChange` of a log."""
        bandit = decode_bandit(change.model) if change.model else create_bandit(change.config, change.seed)
        replica = cls(bandit_id, ReplicaState(change.config, change.time), bandit, None, draw_seed)
        replica._select_analyzed_arms()
        return replica

    def apply_change(self, change: ConfigChange) -> None:
        """Apply `change` atomically: on `InputError`, the replica is unchanged."""
        self.backlog.apply_all_updates()
        config, bandit = change.config, Bandit.restore(self.bandit.snapshot())
        removed_labels = set(change.removed)
        removed_arm_ids = {arm.identity for arm in bandit.records if arm.label in removed_labels}
        if change.removed:
            bandit.remove_arms(change.removed)
        bandit.set_arms(config.arms)
        bandit.configure(build_policy(config), floor=config.floor, horizon=config.horizon)
        self.state.config = config
        self.state.traffic_histogram.merge_removed_arms(removed_arm_ids)
        self._set_bandit(bandit)
        self._select_analyzed_arms()

    def _select_analyzed_arms(self) -> None:
        """Track all arms ever added if within `MAX_ANALYZED_ARMS`, else the active arms if within it, else none."""
        config, records, tracker = self.state.config, self.bandit.records, self.tracker
        arm_ids = set(range(self.bandit.next_arm_id))
        if len(arm_ids) > limits.MAX_ANALYZED_ARMS:
            arm_ids = {arm.identity for arm in records if arm.active}
        if len(arm_ids) > limits.MAX_ANALYZED_ARMS:
            self._tracker, self.state.analyzed_arm_ids = None, set()
            return
        self._tracker = tracker or Tracker(config.rewards or "real", contextual=config.contextual)
        self._tracker.forget(self.state.analyzed_arm_ids - arm_ids)
        self._tracker.register_arms(sorted(arm_ids))
        self.state.analyzed_arm_ids = arm_ids

    def count_decision(self, decision: DecisionRecord, due: float | None) -> None:
        """Update the counters and `next_deadline`. The caller updates the bandit's own pull counts."""
        self.state.counts.decision_count += 1
        self.state.traffic_histogram.add_decision(decision.time, decision.arm)
        if due is not None and (self.next_deadline is None or due < self.next_deadline):
            self.next_deadline = due

    def has_expired_windows(self, clock: float) -> bool:
        """Return whether a reward window may have expired at `clock`."""
        return self.next_deadline is not None and is_expired(self.next_deadline, clock)

    def close_windows(self, rows: Rows) -> WindowClosure:
        """Enqueue the outcomes of `rows`, from `Queries.list_expired_decisions`, and return the log record."""
        if (rows[0].due, rows[0].sequence) <= self.state.closed_cursor:
            raise InputError(
                f"the database returned the window of record {rows[0].sequence:,} twice; check its indexes"
            )
        _, _, records, rewards, _ = zip(*rows, strict=True)
        self.enqueue_outcomes(
            list(map(decode_decision, records)), [reward and decode_outcome(reward) for reward in rewards]
        )
        self.state.closed_cursor = rows[-1].due, rows[-1].sequence
        return WindowClosure(len(rows), self.state.closed_cursor)

    def enqueue_outcomes(
        self, decisions: Sequence[DecisionRecord], outcomes: Sequence[OutcomeRecord | None]
    ) -> None:
        """Add closed `decisions` to the backlog. `outcomes` has None for a decision without a reward."""
        replica = weakref.proxy(self)  # A reference cycle would keep an evicted model in memory.
        for record, outcome in zip(decisions, outcomes, strict=True):
            self.backlog.append(partial(Replica._apply_outcome, replica, record, outcome))
        self.unsaved_count += len(decisions)

    def _apply_outcome(self, record: DecisionRecord, outcome: OutcomeRecord | None) -> None:
        status: OutcomeStatus = outcome.status if outcome else "pending"
        default_reward = self.window_config.default_reward
        reward, status = resolve_outcome(
            outcome.reward if outcome else default_reward, status, True, default_reward
        )
        analyzed_arm_ids = self.state.analyzed_arm_ids
        features = record.features and record.features[expand_arm_ids(record.eligible).index(record.arm)]
        decision = Decision(
            record.id, record.label, record.probability, record.arm, record.time, record.context, features
        )
        is_same_batch = record.time == self.bandit.training_summary.latest_time
        self.state.counts.apply_outcome(self.bandit, decision, reward, status)
        if is_same_batch and outcome is None and self.bandit.contextual:
            # One malformed batch request, which gets no rewards, must not make the bandit reject real traffic.
            self.bandit.postpone_form_validation()
        if len(analyzed_arm_ids) == self.bandit.next_arm_id or (
            analyzed_arm_ids and analyzed_arm_ids.issuperset(expand_arm_ids(record.eligible))
        ):
            self._tracker_buffer.append((record, reward))
            if len(self._tracker_buffer) >= _TRACKER_BATCH_SIZE:
                self._flush_tracker_buffer()

    def advance_sequence(self, record_count: int = 1) -> int:
        """Advance the sequence number by `record_count`, and return its new value."""
        self.unsaved_count += record_count
        self.state.sequence += record_count
        return self.state.sequence

    def replay_log(self, queries: Queries, head: int) -> None:
        """Apply the records up to sequence number `head`, written by other instances or before a restart."""
        for chunk in queries.read_log_chunks(self.id, self.state.sequence, head):
            if chunk[-1].sequence != self.state.sequence + len(chunk):
                break
            rewarded_sequences = [row.about for row in chunk if row.kind == RecordKind.REWARD]
            windowless_decisions = {
                row.sequence: row.record
                for row in queries.get_decisions(self.id, rewarded_sequences)
                if row.due is None
            }
            for kind, rows in groupby(chunk, lambda row: row.kind):
                self._replay_rows(queries, kind, list(rows), windowless_decisions)
            self.advance_sequence(len(chunk))
            if len(self.backlog) > limits.MAX_BACKLOG:
                self.backlog.apply_all_updates()
        if self.state.sequence != head:
            raise InputError(f"its log has a gap after record {self.state.sequence:,}; restore a backup")

    def _replay_rows(
        self, queries: Queries, kind: int, rows: Rows, windowless_decisions: dict[int, bytes]
    ) -> None:
        """Apply consecutive `rows` of one `kind`.

        `windowless_decisions` maps sequence numbers to the records of rewarded decisions that have no reward
        window. Their outcomes are applied when the reward is logged.
        """
        if kind == RecordKind.DECISION:
            decisions = [decode_decision(row.record) for row in rows]
            self.backlog.append(partial(self.bandit.count_choices, [decision.arm for decision in decisions]))
            for decision, row in zip(decisions, rows, strict=True):
                self.count_decision(decision, row.due)
        elif kind == RecordKind.REWARD:
            outcomes = {row.about: decode_outcome(row.record) for row in rows}
            for outcome in outcomes.values():
                self.state.counts.count_reward(outcome)
            ready_sequences = [sequence for sequence in outcomes if sequence in windowless_decisions]
            self.enqueue_outcomes(
                [decode_decision(windowless_decisions[sequence]) for sequence in ready_sequences],
                [outcomes[sequence] for sequence in ready_sequences],
            )
        elif kind == RecordKind.CLOSING:
            for row in rows:
                closure = msgspec.json.decode(row.record, type=WindowClosure)
                self.close_windows(
                    queries.list_expired_decisions(
                        self.id, self.state.closed_cursor, closure.last_cursor[0], closure.count
                    )
                )
        else:
            for row in rows:
                self.apply_change(msgspec.json.decode(row.record, type=ConfigChange))

    def to_bytes(self) -> bytes:
        values = {"state": self.state, "analysis": self.tracker and self.tracker.state()}
        return snapshots.embed_bandit(
            self.bandit.snapshot(), _ARCHIVE_KIND, _FORMAT_VERSION, values
        ).to_bytes()

    @classmethod
    def from_bytes(
        cls, bandit_id: int, content: bytes, draw_seed: Callable[[], int] = _draw_system_seed
    ) -> Self:
        source_name = "its snapshot"
        archive = StateArchive.from_bytes(content, _ARCHIVE_KIND, _FORMAT_VERSION, source_name)
        with snapshots.translate_load_errors(source_name, _ARCHIVE_KIND):
            values, bandit = archive.values, snapshots.extract_bandit(archive, source_name)
            tracker = values["analysis"] and Tracker.from_state(values["analysis"])
            state = msgspec.convert(values["state"], ReplicaState, str_keys=True)
            return cls(bandit_id, state, Bandit.from_archive(bandit, source_name), tracker, draw_seed)

    @classmethod
    def from_log(cls, queries: Queries, bandit_id: int, draw_seed: Callable[[], int]) -> Self:
        """Return the replica at sequence number 1. `replay_log` rebuilds the rest, unless the log was pruned."""
        replica = cls.from_change(bandit_id, next(queries.read_config_changes(bandit_id)), draw_seed)
        replica.advance_sequence()
        return replica

    def compute_model_digest(self) -> str:
        """Return a hash of the arms and the model's statistics, for comparing replicas."""
        snapshot: Any = self.bandit.snapshot()
        values, per_arm_arrays, shared_arrays = snapshot.statistics
        digest = hashlib.blake2b(msgspec.json.encode([snapshot.arms, values], order="sorted"), digest_size=8)
        for arrays in per_arm_arrays, shared_arrays:
            for array_name in sorted(arrays):
                digest.update(arrays[array_name].tobytes())
        return digest.hexdigest()
