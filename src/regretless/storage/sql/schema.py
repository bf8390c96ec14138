"""Table definitions and schema migrations.

A record's `time` is on the wall clock. `clock`, `due` and `until` are on the service clock, which is the wall
clock minus all downtime, so that an outage extends every open window without updating any row.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from regretless.core.errors import InputError

# MIGRATIONS[n] upgrades schema version n + 1 to n + 2. All pending migrations run in one transaction.
MIGRATIONS: list[Callable[[sa.Connection], None]] = []

metadata = sa.MetaData()

# A single row. Every writer locks it, which serializes transactions and keeps sequence numbers gapless.
service_table = sa.Table(
    "regretless_service",
    metadata,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("turn", sa.BigInteger, nullable=False),  # Commit version: counts transactions with writes.
    sa.Column("clock", sa.Double, nullable=False),
    sa.Column("downtime", sa.Double, nullable=False),
    sa.Column("busy_until", sa.Double, nullable=False),  # The latest deadline of any window.
)

bandits_table = sa.Table(
    "regretless_bandits",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, nullable=False),
    # Counts from 1; names are reusable after deletion.
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("head", sa.BigInteger, nullable=False),  # The last sequence number in its log.
    # A replica before this sequence number must reload.
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("turn", sa.BigInteger, nullable=False),  # The commit version of its last change.
    sa.Column("deleted", sa.Double),  # The service clock at deletion, or NULL.
    sa.UniqueConstraint("name", "generation"),
)

snapshots_table = sa.Table(
    "regretless_snapshots",
    metadata,
    sa.Column("bandit", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# Append-only, except for pruning. It keeps its rowid, since a WITHOUT ROWID table in SQLite uses a whole page
# for each row over 1 kB.
log_table = sa.Table(
    "regretless_log",
    metadata,
    sa.Column("bandit", sa.Integer, primary_key=True),
    sa.Column("sequence", sa.BigInteger, primary_key=True),
    sa.Column("kind", sa.SmallInteger, nullable=False),
    sa.Column("due", sa.Double),  # The deadline of a decision's reward window.
    # For a reward, its decision's sequence number. For a configuration change, its own, negated.
    sa.Column("about", sa.BigInteger),
    sa.Column("record", sa.LargeBinary, nullable=False),  # JSON, of the type that `kind` selects.
)


def _create_partial_index(
    name: str, column: sa.Column[Any], *extra_columns: sa.Column[Any], unique: bool
) -> sa.Index:
    is_not_null = column.is_not(None)
    return sa.Index(
        name,
        log_table.c.bandit,
        column,
        *extra_columns,
        unique=unique,
        sqlite_where=is_not_null,
        postgresql_where=is_not_null,
    )


_create_partial_index("regretless_log_due", log_table.c.due, log_table.c.sequence, unique=False)
_create_partial_index(
    "regretless_log_about", log_table.c.about, unique=True
)  # At most one reward per decision.
# Make the planner assume that one bandit has all rows. Statistics collected when each bandit had few rows
# would turn lookups into scans.
_SET_BANDIT_CARDINALITY = sa.DDL("ALTER TABLE %(table)s ALTER bandit SET (n_distinct = 1)")
sa.event.listen(log_table, "after_create", _SET_BANDIT_CARDINALITY.execute_if(dialect="postgresql"))

# The decision that is returned when a unit or an idempotency key is repeated.
sticky_assignments_table = sa.Table(
    "regretless_holds",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),  # Hash of the bandit id and the unit or key.
    sa.Column("until", sa.Double, nullable=False, index=True),
    sa.Column("decision", sa.LargeBinary, nullable=False),
)


def read_schema_version(connection: sa.Connection, database_name: str) -> int | None:
    """Return the schema version, or None if the service's tables do not exist. Raise if it is too new."""
    if not sa.inspect(connection).has_table(service_table.name):
        return None
    version = connection.execute(sa.select(service_table.c.version)).scalar_one()
    if version > get_latest_schema_version():
        raise InputError(
            f"{database_name} has schema version {version}, and this release supports up to "
            f"{get_latest_schema_version()}; upgrade regretless"
        )
    return int(version)


def get_latest_schema_version() -> int:
    return len(MIGRATIONS) + 1


def create_or_migrate_schema(connection: sa.Connection, database_name: str) -> None:
    """Create the tables or migrate them, within the caller's transaction."""
    version = read_schema_version(connection, database_name)
    if version is None:
        metadata.create_all(connection)
        initial_row = {
            "version": get_latest_schema_version(),
            "turn": 0,
            "clock": 0,
            "downtime": 0,
            "busy_until": 0,
        }
        connection.execute(service_table.insert().values(initial_row))
    elif version < get_latest_schema_version():
        # This UPDATE blocks until any running writer has committed.
        connection.execute(service_table.update().values(version=get_latest_schema_version()))
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(connection)
