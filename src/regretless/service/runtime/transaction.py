"""One transaction, which batches the reads and writes of all its bandits into a few statements."""

from collections.abc import Iterable
from time import monotonic

from regretless.service.errors import BanditBusyError, ConflictError, NotFoundError
from regretless.service.runtime.replica import Replica
from regretless.service.runtime.replica_cache import SNAPSHOT_INTERVAL, ReplicaCache, attribute_errors
from regretless.service.runtime.sql_store import SqlDecisionStore, StickyAssignments
from regretless.storage.sql.queries import LogRow, Queries

_CLOSE_BUDGET_SECONDS = 0.1  # Time budget per transaction for closing windows.
_BACKLOG_TIMEOUT_SECONDS = 0.1  # How long one job waits for its bandit's backlog.


class Transaction:
    """The argument of every job. The database lock is held, and every replica has replayed its whole log.

    `clock` is the service clock and `wall_time` is the Unix time, both at the start of the transaction.
    """

    def __init__(self, replicas: ReplicaCache, queries: Queries, clock: float, wall_time: float) -> None:
        self.replicas, self.queries, self.clock, self.wall_time = replicas, queries, clock, wall_time
        self.commit_version = replicas.commit_version + 1
        self.stores: dict[str, SqlDecisionStore] = {}
        self.has_writes = False
        self._log_rows: list[LogRow] = []
        self._assignments = StickyAssignments()
        self._timed_out_bandits: set[str] = set()
        self._close_deadline = monotonic() + _CLOSE_BUDGET_SECONDS

    def get_store(self, name: str, *, needs_model: bool = True) -> SqlDecisionStore:
        replica = self.get_replica(name, needs_model=needs_model)
        if name not in self.stores:
            self.stores[name] = SqlDecisionStore(
                replica,
                self.queries,
                self._log_rows,
                self._assignments,
                self.clock,
                self.wall_time,
                self._close_deadline,
            )
        return self.stores[name]

    def get_replica(self, name: str, *, needs_model: bool = True) -> Replica:
        """Return a bandit's replica. With `needs_model`, apply its backlog first or raise `BanditBusyError`."""
        if replica := self.replicas.by_name.get(name):
            if needs_model and replica.backlog and not self._apply_backlog(name):
                raise BanditBusyError(name)
            return replica
        if name in self.replicas.broken_bandits:
            raise ConflictError(f"bandit {name} cannot be served: {self.replicas.broken_bandits[name][1]}")
        # Suggest no similar names, because the decide token is not allowed to list bandits.
        raise NotFoundError(f"unknown bandit {name!r}; GET /v1/bandits lists them, and PUT creates one")

    def _apply_backlog(self, name: str) -> bool:
        """Return whether the backlog is now empty. After one timeout, a bandit is not retried in this transaction."""
        replica = self.replicas.by_name[name]
        if name not in self._timed_out_bandits:
            with attribute_errors(replica.id, name):
                if not replica.apply_backlog(monotonic() + _BACKLOG_TIMEOUT_SECONDS):
                    self._timed_out_bandits.add(name)
        return not replica.backlog

    def prefetch_rows(self, lookups: Iterable[tuple[str, Iterable[str], Iterable[tuple[str, str]]]]) -> None:
        """Load the rows that the jobs will read. Each lookup is (bandit name, decision ids, assignment keys)."""
        ids_by_bandit: dict[str, list[str]] = {}
        digests: list[bytes] = []
        for name, decision_ids, assignment_keys in lookups:
            if name in self.replicas.by_name:
                ids_by_bandit.setdefault(name, []).extend(decision_ids)
                digests += (
                    self.get_store(name, needs_model=False).compute_assignment_key(*key)
                    for key in assignment_keys
                )
        for name, decision_ids in ids_by_bandit.items():
            store = self.get_store(name, needs_model=False)
            with attribute_errors(store.replica.id, name):
                store.prefetch_decisions(decision_ids)
        self._assignments.prefetch_assignments(self.queries, digests, self.clock)

    def close_expired(self, lag: float) -> bool:
        """Apply backlogs and close windows within the time budget. Return whether the budget ran out.

        A bandit without a backlog is skipped until its earliest deadline is `lag` seconds in the past.
        """
        deadline, by_name = self._close_deadline, self.replicas.by_name
        names = [
            name
            for name, replica in by_name.items()
            if replica.backlog or replica.has_expired_windows(self.clock - lag)
        ]
        # Least recently processed first, so that one long backlog does not starve the other bandits.
        for name in sorted(names, key=lambda name: by_name[name].last_processed_at):
            replica = by_name[name]
            replica.last_processed_at = monotonic()
            with attribute_errors(replica.id, name):
                if replica.apply_backlog(deadline) and replica.has_expired_windows(self.clock):
                    self.get_store(name).close_expired(self.clock)
            if monotonic() > deadline:
                return True
        return False

    def save_snapshot(self, name: str) -> None:
        """Save a snapshot, unless the backlog cannot be applied in time. A later transaction then saves one."""
        replica = self.replicas.by_name[name]
        if replica.backlog and not self._apply_backlog(name):
            return
        with attribute_errors(replica.id, name):
            self.queries.save_snapshot(replica.id, replica.to_bytes())
        replica.unsaved_count = 0

    def flush(self) -> None:
        """Write the buffered log rows and assignments, and any snapshots that are due."""
        self.queries.append_log_rows(self._log_rows, self.commit_version)
        self.has_writes |= self._assignments.flush(self.queries) or bool(self._log_rows)
        for name, store in self.stores.items():
            if store.is_revised:
                self.queries.update_bandit(
                    store.replica.id, revision=store.replica.state.sequence, turn=self.commit_version
                )
                self.has_writes = True
            if store.is_revised or store.replica.unsaved_count >= SNAPSHOT_INTERVAL:
                self.save_snapshot(name)
