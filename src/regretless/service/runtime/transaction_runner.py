"""Runs a group of jobs as one transaction. After a rollback, the replicas that it modified are reloaded."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from regretless.core.errors import InputError
from regretless.service.errors import BanditBusyError, ServiceUnavailableError
from regretless.service.runtime.keepalive import Keepalive
from regretless.service.runtime.replica_cache import (
    SNAPSHOT_INTERVAL,
    BrokenBanditError,
    ReplicaCache,
    logger,
)
from regretless.service.runtime.sql_store import SqlDecisionStore
from regretless.service.runtime.transaction import Transaction
from regretless.storage.sql import schema
from regretless.storage.sql.connection import Database
from regretless.storage.sql.queries import Queries, Row, Rows

HEARTBEAT_SECONDS = 0.25  # The interval between transactions while no jobs arrive.
_OUTAGE_THRESHOLD_SECONDS = 1.0  # A longer gap between transactions, across all instances, is downtime.
_JOB_BUDGET_SECONDS = 0.25  # Jobs that have not started by then are deferred to the next transaction.
DEFERRED = sentinel("DEFERRED")  # The result of a deferred job.
_CLOSURES_PER_SECOND = 200  # The target rate of window-closing batches, summed over all bandits.
_MIN_CLOSE_LAG_SECONDS, _MAX_CLOSE_LAG_SECONDS = 0.05, 2.0
_SNAPSHOT_SECONDS = 1.0  # The interval at which the replica with the most unsaved work is saved.
_MIN_UNSAVED_COUNT = 100  # In records and outcomes.
_MAX_UNLOCKED_LOADS = 3  # After this many loads are invalidated by other instances, load under the lock.
_FLOAT_PROBE = 0.1 + 0.2  # It round-trips only with 17 significant digits.


@dataclass(slots=True, eq=False)
class TransactionJob:
    """One request's work. `run` may raise `InputError` only before any write; see `PartialWriteError`."""

    run: Callable[[Transaction], Any]
    bandit_name: str = ""
    decision_ids: Sequence[str] = ()  # The decisions to prefetch.
    # The sticky assignments to prefetch, as ("unit" or "key", value).
    assignment_keys: Sequence[tuple[str, str]] = ()
    weight: int = 1  # Its cost against the queue and group limits.
    is_exclusive: bool = False  # Whether it needs its own transaction.
    result: Any = None  # The return value or exception of `run`, valid after `run_jobs`.


class PartialWriteError(Exception):
    """A job failed after writing. The transaction is retried without it, and `__cause__` is its result."""


class TransactionRunner:
    """Owns the replicas and the write connection. It is not thread-safe."""

    def __init__(self, database: Database, seed: int | None = None) -> None:
        self.database, self.replicas = database, ReplicaCache(seed)
        self.failure_reason: str | None = None  # Why the last transaction failed.
        self.has_pending_work = False  # Whether window closing or maintenance is unfinished.
        probe = sa.cast(sa.literal(_FLOAT_PROBE), sa.Double).label("float_probe")
        self._lock_statement = sa.select(
            schema.service_table, database.build_wall_clock_expression().label("wall"), probe
        ).with_for_update()
        self._keepalive = Keepalive(database)
        self._connection: sa.Connection | None = None
        self._open_stores: dict[str, SqlDecisionStore] = {}
        self._next_maintenance_at = 0.0

    def load_replicas(self) -> None:
        """Synchronize the replicas without the lock, since a slow load would block the other instances."""
        with self.database.open_read_connection() as connection:
            queries = Queries(self.database, connection)
            commit_version = queries.get_service_row().turn
            self.replicas.sync_replicas(
                queries, queries.list_changed_bandits(self.replicas.commit_version), commit_version
            )

    def run_jobs(self, jobs: list[TransactionJob]) -> None:
        """Run `jobs` and set each one's `result`. On return, every successful result is durable."""
        try:
            while True:
                try:
                    if (failed_job := self._attempt_transaction(jobs)) is None:
                        break
                    jobs = [job for job in jobs if job is not failed_job]
                except BrokenBanditError as error:
                    self.replicas.mark_broken(error)
                self._roll_back()
        except Exception as error:
            self._handle_failure(error)
            for job in jobs:
                job.result = ServiceUnavailableError(
                    f"the database failed ({self.failure_reason}); retry later"
                )
        else:
            if self.failure_reason:
                logger.info("the database is back")
            self.failure_reason = None

    def _handle_failure(self, error: Exception) -> None:
        """Record `failure_reason`, and discard all connections and replicas."""
        is_expected = self.database.is_database_error(error) or isinstance(error, InputError)
        cause = self.database.describe_error(error) if is_expected else "an internal error"
        if cause != self.failure_reason:
            logger.error("the database failed", extra={"fields": {"cause": cause}}, exc_info=not is_expected)
        self.failure_reason = cause
        if self._connection:
            self._connection.invalidate()
            self.close()
        self.database.engine.dispose()
        # The outcome of the commit is unknown, and the database may even be restored from a backup.
        self.replicas.evict_replicas(list(self.replicas.by_name))
        self.replicas.broken_bandits.clear()

    def _roll_back(self) -> None:
        if self._connection:
            self._connection.rollback()
        self.replicas.evict_replicas(list(self._open_stores))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _acquire_lock(self, connection: sa.Connection) -> Row:
        """Lock and return the `regretless_service` row."""
        service_row = connection.execute(self._lock_statement).one()
        if service_row.version != schema.get_latest_schema_version():
            raise InputError("a newer release has migrated the schema; upgrade this instance")
        # Rounded deadlines would skip some windows and repeat others.
        if service_row.float_probe != _FLOAT_PROBE:
            raise InputError("the server rounds floating-point results; set extra_float_digits to 1 or more")
        return service_row

    def _begin_transaction(self, connection: sa.Connection, queries: Queries) -> tuple[Row, Rows]:
        """Acquire the lock. Return the service row, and the rows of the bandits whose replicas are stale."""
        replicas, load_count = self.replicas, 0
        while True:
            service_row = self._acquire_lock(connection)
            changed_rows = (
                []
                if service_row.turn == replicas.commit_version
                else queries.list_changed_bandits(replicas.commit_version)
            )
            if load_count == _MAX_UNLOCKED_LOADS or not any(map(replicas.needs_load, changed_rows)):
                return service_row, changed_rows
            connection.rollback()
            self.load_replicas()
            load_count += 1

    def _attempt_transaction(self, jobs: list[TransactionJob]) -> TransactionJob | None:
        """Run and commit `jobs`. If one fails after writing, return it and leave the transaction open."""
        connection = self._connection = self._connection or self.database.engine.connect()
        queries = Queries(self.database, connection)
        service_row, changed_rows = self._begin_transaction(connection, queries)
        with self._keepalive.protect_transaction(connection):
            self.replicas.sync_replicas(queries, changed_rows, service_row.turn)
            failed_job = self._run_transaction(queries, service_row, jobs)
        if failed_job is None:
            connection.commit()
        return failed_job

    def _run_transaction(
        self, queries: Queries, service_row: Row, jobs: list[TransactionJob]
    ) -> TransactionJob | None:
        """Advance the service clock, close windows, run `jobs` and flush. Return as `_run_jobs` does."""
        now = self.database.get_wall_time(service_row.wall)
        gap = now - service_row.downtime - service_row.clock
        # The service clock does not advance across an outage or a backward step of the wall clock.
        is_continuous = 0 <= gap <= _OUTAGE_THRESHOLD_SECONDS and not (
            self.failure_reason and not self.database.is_shared
        )
        clock = service_row.clock + gap if is_continuous else service_row.clock
        transaction = Transaction(self.replicas, queries, clock, now)
        self._open_stores = transaction.stores
        self.has_pending_work = transaction.close_expired(self._compute_close_lag(jobs))
        if failed_job := _run_jobs(transaction, jobs, self.database):
            return failed_job
        transaction.flush()
        self._run_maintenance(transaction)
        busy_until = max(
            [service_row.busy_until, *(store.busy_until for store in transaction.stores.values())]
        )
        # An idle service without open windows writes nothing.
        if transaction.has_writes or self.failure_reason or service_row.clock <= busy_until:
            commit_version = transaction.commit_version if transaction.has_writes else service_row.turn
            downtime = service_row.downtime if is_continuous else now - clock
            queries.update_service_row(
                turn=commit_version, clock=clock, downtime=downtime, busy_until=busy_until
            )
            self.replicas.commit_version = commit_version
        return None

    def _compute_close_lag(self, jobs: list[TransactionJob]) -> float:
        """Return how many seconds to delay closing expired windows, so that they close in batches.

        The lag is 0 if the service is idle, or if any job is other than a decision or reward job.
        """
        if not (jobs and all(job.bandit_name for job in jobs)):
            return 0.0
        return min(
            max(len(self.replicas.by_name) / _CLOSURES_PER_SECOND, _MIN_CLOSE_LAG_SECONDS),
            _MAX_CLOSE_LAG_SECONDS,
        )

    def _run_maintenance(self, transaction: Transaction) -> None:
        """Periodically save the replica with the most unsaved work, and delete expired assignments."""
        if time.monotonic() < self._next_maintenance_at:
            return
        unsaved_counts = {
            name: replica.unsaved_count
            for name, replica in self.replicas.by_name.items()
            if not replica.backlog
        }
        start = time.monotonic()
        if max(unsaved_counts.values(), default=0) >= _MIN_UNSAVED_COUNT:
            transaction.save_snapshot(max(unsaved_counts, key=unsaved_counts.__getitem__))
        # Save more often when much is unsaved, to keep restarts fast, but use at most 2% of the time.
        interval = _SNAPSHOT_SECONDS / (20 if sum(unsaved_counts.values()) > SNAPSHOT_INTERVAL else 1)
        self._next_maintenance_at = start + max(interval, 50 * (time.monotonic() - start))
        if transaction.queries.delete_expired_assignments(transaction.clock):
            self._next_maintenance_at, self.has_pending_work = start, True


def _run_jobs(
    transaction: Transaction, jobs: list[TransactionJob], database: Database
) -> TransactionJob | None:
    """Set each job's `result`. Stop at the first job that may have failed after writing, and return it."""
    transaction.prefetch_rows(
        (job.bandit_name, job.decision_ids, job.assignment_keys)
        for job in jobs
        if job.decision_ids or job.assignment_keys
    )
    deadline = time.monotonic() + _JOB_BUDGET_SECONDS
    for job in jobs:
        if time.monotonic() > deadline and job is not jobs[0]:
            job.result = DEFERRED
            continue
        try:
            job.result = job.run(transaction)
        except (InputError, BanditBusyError) as error:
            job.result = error
        except Exception as error:
            if database.is_database_error(error) or isinstance(error, BrokenBanditError):
                raise
            job.result = error.__cause__ if isinstance(error, PartialWriteError) else error
            return job
    return None
