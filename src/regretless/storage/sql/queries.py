"""The SQL queries, shared by SQLite and PostgreSQL."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from regretless.storage.sql.connection import Database
from regretless.storage.sql.records import ConfigChange, RecordKind, WindowCursor
from regretless.storage.sql.schema import (
    bandits_table,
    log_table,
    service_table,
    snapshots_table,
    sticky_assignments_table,
)

CHUNK_ROWS = 1000  # The maximum number of rows per read.

type Row = sa.Row[*tuple[Any, ...]]
type Rows = Sequence[Row]
LogRow = tuple[int, int, int, float | None, int | None, bytes]  # The columns of `log_table`, in order.

# PostgreSQL would estimate zero rows for a bandit that is newer than its statistics, and scan all of that
# bandit's rows on each lookup. A subquery hides the bandit id from the planner.
_bandit_id = sa.select(sa.bindparam("bandit", type_=sa.Integer)).scalar_subquery()
_matches_bandit = log_table.c.bandit == _bandit_id
_reward_table = log_table.alias("reward")
# One bandit's log rows, each with the record and sequence number of its reward (NULL if it has none).
_SELECT_WITH_REWARDS = (
    sa.select(
        log_table.c.sequence,
        log_table.c.due,
        log_table.c.record,
        _reward_table.c.record.label("reward"),
        _reward_table.c.sequence.label("rewarded"),
    )
    .select_from(
        log_table.outerjoin(
            _reward_table,
            (_reward_table.c.bandit == log_table.c.bandit) & (_reward_table.c.about == log_table.c.sequence),
        )
    )
    .where(_matches_bandit)
)
_SELECT_DECISIONS = _SELECT_WITH_REWARDS.where(log_table.c.kind == int(RecordKind.DECISION))
_SELECT_DECISIONS_BY_SEQUENCE = _SELECT_DECISIONS.where(
    log_table.c.sequence.in_(sa.bindparam("sequences", expanding=True))
)
_SELECT_DECISION_RANGE = (
    _SELECT_DECISIONS.where(
        log_table.c.sequence > sa.bindparam("after"), log_table.c.sequence <= sa.bindparam("through")
    )
    .order_by(log_table.c.sequence)
    .limit(CHUNK_ROWS)
)
_window_cursor = sa.tuple_(log_table.c.due, log_table.c.sequence)
_after_cursor_conditions = (
    log_table.c.due.is_not(None),
    _window_cursor
    > sa.tuple_(sa.bindparam("due", type_=sa.Double), sa.bindparam("after", type_=sa.BigInteger)),
)
_SELECT_EXPIRED_DECISIONS = (
    _SELECT_WITH_REWARDS.where(*_after_cursor_conditions, log_table.c.due <= sa.bindparam("clock"))
    .order_by(log_table.c.due, log_table.c.sequence)
    .limit(sa.bindparam("row_limit"))
)
_SELECT_NEXT_DEADLINE = (
    sa.select(log_table.c.due)
    .where(_matches_bandit, *_after_cursor_conditions)
    .order_by(log_table.c.due, log_table.c.sequence)
    .limit(1)
)
_SELECT_LOG_RANGE = (
    sa.select(log_table)
    .where(
        _matches_bandit,
        log_table.c.sequence > sa.bindparam("after"),
        log_table.c.sequence <= sa.bindparam("through"),
    )
    .order_by(log_table.c.sequence)
    .limit(CHUNK_ROWS)
)
_SELECT_CONFIG_CHANGES = (
    sa.select(log_table.c.about, log_table.c.record)
    .where(_matches_bandit, log_table.c.about < sa.bindparam("before"))
    .order_by(log_table.c.about.desc())
    .limit(50)
)
_matches_digests = sticky_assignments_table.c.digest.in_(sa.bindparam("digests", expanding=True))
_SELECT_ASSIGNMENTS = sa.select(
    sticky_assignments_table.c.digest, sticky_assignments_table.c.until, sticky_assignments_table.c.decision
).where(_matches_digests)
_DELETE_ASSIGNMENTS = sticky_assignments_table.delete().where(_matches_digests)
_SELECT_CHANGED_BANDITS = sa.select(bandits_table).where(bandits_table.c.turn > sa.bindparam("turn"))
_UPDATE_HEADS = (
    bandits_table.update()
    .where(bandits_table.c.id.in_(sa.bindparam("ids", expanding=True)))
    .values(
        head=sa.select(sa.func.max(log_table.c.sequence))
        .where(log_table.c.bandit == bandits_table.c.id)
        .scalar_subquery()
    )
)
_UPDATE_BANDIT = bandits_table.update().where(bandits_table.c.id == sa.bindparam("bandit"))
_UPDATE_SERVICE = service_table.update()


class Queries:
    """Runs queries in the current transaction of `connection`.

    A decision row is (sequence, due, record, reward, rewarded): `reward` is the JSON record of the decision's
    reward and `rewarded` is that record's sequence number, or both are None.
    """

    def __init__(self, database: Database, connection: sa.Connection) -> None:
        self._database, self._connection = database, connection

    def _fetch_all(self, statement: sa.Executable, **parameters: object) -> Rows:
        return self._connection.execute(statement, parameters).all()

    def get_service_row(self) -> Row:
        return self._fetch_all(sa.select(service_table))[0]

    def update_service_row(self, **columns: float) -> None:
        self._connection.execute(_UPDATE_SERVICE, columns)

    def list_changed_bandits(self, commit_version: int) -> Rows:
        """Return the bandits, including deleted ones, that were changed after `commit_version`."""
        return self._fetch_all(_SELECT_CHANGED_BANDITS, turn=commit_version)

    def list_generations(self, name: str) -> Rows:
        return self._fetch_all(
            sa.select(bandits_table).where(bandits_table.c.name == name).order_by(bandits_table.c.generation)
        )

    def add_bandit(self, name: str) -> int:
        """Insert the next generation of `name`, and return its id."""
        bandit_id = self._fetch_all(sa.select(sa.func.coalesce(sa.func.max(bandits_table.c.id), 0) + 1))[0][0]
        row = {"id": bandit_id, "name": name, "generation": len(self.list_generations(name)) + 1}
        self._connection.execute(bandits_table.insert().values(head=0, revision=0, turn=0, **row))
        return int(bandit_id)

    def update_bandit(self, bandit_id: int, **columns: float) -> None:
        self._connection.execute(_UPDATE_BANDIT, {"bandit": bandit_id, **columns})

    def get_snapshot(self, bandit_id: int) -> bytes | None:
        return self._connection.scalar(
            sa.select(snapshots_table.c.state).where(snapshots_table.c.bandit == bandit_id)
        )

    def delete_snapshot(self, bandit_id: int) -> None:
        self._connection.execute(snapshots_table.delete().where(snapshots_table.c.bandit == bandit_id))

    def save_snapshot(self, bandit_id: int, state: bytes) -> None:
        self.delete_snapshot(bandit_id)
        self._database.insert_snapshot(self._connection, bandit_id, state)

    def append_log_rows(self, log_rows: Sequence[LogRow], commit_version: int) -> None:
        """Insert `log_rows`, and update the `head` and commit version of each bandit that they belong to."""
        if log_rows:
            self._database.insert_rows(self._connection, log_table, log_rows)
            self._connection.execute(
                _UPDATE_HEADS, {"ids": list({row[0] for row in log_rows}), "turn": commit_version}
            )

    def read_log_chunks(self, bandit_id: int, after_sequence: int, last_sequence: int) -> Iterator[Rows]:
        """Yield the rows with `after_sequence` < sequence <= `last_sequence`, in order."""
        while after_sequence < last_sequence and (
            rows := self._fetch_all(
                _SELECT_LOG_RANGE, bandit=bandit_id, after=after_sequence, through=last_sequence
            )
        ):
            yield rows
            after_sequence = rows[-1].sequence

    def read_config_changes(self, bandit_id: int) -> Iterator[ConfigChange]:
        """Yield the configuration changes, oldest first, in small pages because each lists every arm."""
        before = 0
        while rows := self._fetch_all(_SELECT_CONFIG_CHANGES, bandit=bandit_id, before=before):
            yield from (msgspec.json.decode(row.record, type=ConfigChange) for row in rows)
            before = rows[-1].about

    def get_decisions(self, bandit_id: int, sequences: Collection[int]) -> Rows:
        """Return the decision rows with these `sequences`, skipping any that are not decisions."""
        return (
            self._fetch_all(_SELECT_DECISIONS_BY_SEQUENCE, bandit=bandit_id, sequences=list(sequences))
            if sequences
            else []
        )

    def list_decisions_after(self, bandit_id: int, after_sequence: int, last_sequence: int) -> Rows:
        """Return the first `CHUNK_ROWS` decision rows with `after_sequence` < sequence <= `last_sequence`."""
        return self._fetch_all(
            _SELECT_DECISION_RANGE, bandit=bandit_id, after=after_sequence, through=last_sequence
        )

    def list_expired_decisions(
        self, bandit_id: int, cursor: WindowCursor, clock: float, row_limit: int = CHUNK_ROWS
    ) -> Rows:
        """Return up to `row_limit` decision rows after `cursor` with due <= `clock`, in (due, sequence) order."""
        return self._fetch_all(
            _SELECT_EXPIRED_DECISIONS,
            bandit=bandit_id,
            due=cursor[0],
            after=cursor[1],
            clock=clock,
            row_limit=row_limit,
        )

    def get_next_deadline(self, bandit_id: int, cursor: WindowCursor) -> float | None:
        """Return the deadline of the first window after `cursor`, or None if there is none."""
        return self._connection.scalar(
            _SELECT_NEXT_DEADLINE, {"bandit": bandit_id, "due": cursor[0], "after": cursor[1]}
        )

    def prune_log(self, bandit_id: int, last_sequence: int) -> None:
        """Delete the rows up to `last_sequence` and the rewards of those decisions. Configuration changes stay."""
        in_prefix = (log_table.c.sequence <= last_sequence) & (log_table.c.kind != int(RecordKind.CHANGE))
        for condition in in_prefix, log_table.c.about.between(1, last_sequence):
            self._connection.execute(
                log_table.delete().where(_matches_bandit, condition), {"bandit": bandit_id}
            )

    def get_sticky_assignments(self, digests: Collection[bytes]) -> Rows:
        return self._fetch_all(_SELECT_ASSIGNMENTS, digests=list(digests)) if digests else []

    def save_sticky_assignments(
        self, replaced_digests: Collection[bytes], rows: Sequence[tuple[bytes, float, bytes]]
    ) -> None:
        """Delete the assignments with `replaced_digests`, then insert `rows` of (digest, until, decision)."""
        if replaced_digests:
            self._connection.execute(_DELETE_ASSIGNMENTS, {"digests": list(replaced_digests)})
        if rows:
            self._database.insert_rows(self._connection, sticky_assignments_table, rows)

    def delete_expired_assignments(self, clock: float) -> bool:
        """Delete about `CHUNK_ROWS` assignments that have expired at `clock`. Return whether more may remain."""
        select_expired = (
            sa.select(sticky_assignments_table.c.until)
            .where(sticky_assignments_table.c.until <= clock)
            .order_by(sticky_assignments_table.c.until)
        )
        cutoff = self._connection.scalar(select_expired.offset(CHUNK_ROWS).limit(1))
        self._connection.execute(
            sticky_assignments_table.delete().where(
                sticky_assignments_table.c.until <= (clock if cutoff is None else cutoff)
            )
        )
        return cutoff is not None
