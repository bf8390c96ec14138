"""Database connections, and all behaviour that differs between SQLite and PostgreSQL."""

import contextlib
import itertools
import logging
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from regretless.core.errors import InputError, format_option
from regretless.storage.database_url import is_postgresql_url, redact_source, report_missing_extras
from regretless.storage.sql import schema

_MIGRATION_LOCK_KEY = 0x7265_6772_6574  # An arbitrary advisory lock key.
_ROWS_PER_STATEMENT = (256, 64, 16, 4, 1)  # Few sizes, so that all stay in SQLite's statement cache.
_NETWORK_TIMEOUTS = {
    "connect_timeout": 3,
    "tcp_user_timeout": 5000,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
}
# The idle timeout disconnects an instance that hangs while it holds the lock, so that the others can
# continue. Every query has an index, and the planner settings prevent a table scan based on a cached plan or
# on statistics collected when the table was small.
# `extra_float_digits` below 1 rounds the times that are read back, which would close a window twice.
# Without `standard_conforming_strings`, libpq escapes bytes twice for COPY, which corrupts every record.
# All are set per transaction, because a connection pooler may run the next one in another session.
_TRANSACTION_SETTINGS = """
    SELECT set_config('idle_in_transaction_session_timeout', '5s', true),
           set_config('lock_timeout', '8s', true),
           set_config('enable_seqscan', 'off', true),
           set_config('enable_bitmapscan', 'off', true),
           set_config('enable_sort', 'off', true),
           set_config('enable_hashjoin', 'off', true),
           set_config('enable_mergejoin', 'off', true),
           set_config('enable_material', 'off', true),
           set_config('plan_cache_mode', 'force_custom_plan', true),
           set_config('extra_float_digits', '3', true),
           set_config('standard_conforming_strings', 'on', true),
           set_config('jit', 'off', true),
           CASE WHEN current_setting('synchronous_commit') = 'off'
                THEN set_config('synchronous_commit', 'on', true) END
"""


class Database:
    """A connection pool for an SQLite file or a PostgreSQL database.

    With `writable`, the schema is created or migrated, and an SQLite file is locked against other writers.
    Without it, the schema must already be current. `name` is `database_url` with its password redacted.
    `is_shared` is true for PostgreSQL, which several service instances can use at once.
    """

    def __init__(self, database_url: str | os.PathLike[str], *, writable: bool) -> None:
        self.name, self.is_shared = redact_source(database_url), is_postgresql_url(str(database_url))
        self._cleanup = contextlib.ExitStack()
        self._unlocked_file: tuple[Path, int] | None = None  # (path, st_mtime_ns), if read without locks.
        self._error_types: tuple[type[Exception], ...] = (sa.exc.SQLAlchemyError, sqlite3.Error)
        try:
            with self.translate_errors():
                self.engine = (
                    self._create_postgresql_engine(str(database_url))
                    if self.is_shared
                    else self._create_sqlite_engine(str(database_url), writable)
                )
                self._cleanup.callback(self.engine.dispose)
                self._initialize_schema() if writable else self._validate_schema_version()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def _create_postgresql_engine(self, connection_string: str) -> sa.Engine:
        with report_missing_extras():
            import psycopg

            from regretless.storage.sql.addresses import (
                CONNECTION_STRING_HELP,
                is_ambiguous_url,
                parse_connection_string,
            )

        self._error_types += (psycopg.Error,)
        logging.getLogger("psycopg").setLevel(logging.ERROR)
        # Prepared statements are per session, so they fail behind a pooler. With the SQL_ASCII client
        # encoding, text would be returned as bytes.
        overrides = {"prepare_threshold": None, "client_encoding": "utf8"}
        engine = sa.create_engine(
            "postgresql+psycopg://",
            connect_args=_NETWORK_TIMEOUTS | parse_connection_string(connection_string) | overrides,
            hide_parameters=True,
            isolation_level="READ COMMITTED",
        )

        @sa.event.listens_for(engine, "begin")
        def apply_settings(connection: sa.Connection) -> None:
            connection.exec_driver_sql(_TRANSACTION_SETTINGS)

        if is_ambiguous_url(connection_string):
            try:
                engine.connect().close()
            except sa.exc.DBAPIError:  # Its message may quote part of the password.
                raise InputError(f"cannot connect to {self.name}; {CONNECTION_STRING_HELP}") from None
        return engine

    def _create_sqlite_engine(self, database_path: str, writable: bool) -> sa.Engine:
        if "://" in database_path or database_path in ("", ":memory:"):
            raise InputError(f"the database must be a file path or a postgresql:// URL, got {self.name!r}")
        path = Path(database_path).expanduser().resolve()
        if writable:
            if path.is_dir():
                raise InputError(f"{self.name} is a directory; specify a file, such as bandits.db")
            if not path.parent.is_dir():
                raise InputError(
                    f"directory {path.parent} does not exist; create it, or change {format_option('db')}"
                )
            if not path.exists():
                path.touch(0o600)  # It will store users' contexts.
            self._acquire_writer_lock(path)
        options = "mode=rw" if writable else "mode=ro"
        # Readers lock through the -shm file. If it is absent and cannot be created, no writer is running.
        is_unlocked = not (writable or Path(f"{path}-shm").exists() or os.access(path.parent, os.W_OK))
        if is_unlocked:
            self._unlocked_file = path, path.stat().st_mtime_ns
            options += "&vfs=unix-none" if Path(f"{path}-wal").exists() else "&immutable=1"

        def connect() -> sqlite3.Connection:
            uri = f"{path.as_uri()}?{options}"
            connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            if is_unlocked:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # Keeps the WAL index in memory.
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            connection.execute("PRAGMA journal_size_limit = 67108864")
            return connection

        engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True)

        @sa.event.listens_for(engine, "begin")
        def begin_transaction(connection: sa.Connection) -> None:
            """Begin explicitly, because `sqlite3` starts no transaction for a SELECT or for DDL."""
            is_read_only = connection.get_execution_options().get("is_read_only")
            connection.exec_driver_sql("BEGIN" if is_read_only else "BEGIN IMMEDIATE")

        return engine

    def _acquire_writer_lock(self, path: Path) -> None:
        """Lock `PATH.lock` until `close`. SQLite takes the lock, because its file locking is portable."""
        lock = sqlite3.connect(f"{path}.lock", timeout=0, isolation_level=None, check_same_thread=False)
        self._cleanup.callback(lock.close)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise InputError(
                f"another process is serving {self.name}; stop it, or use PostgreSQL to run several instances"
            ) from None

    def _initialize_schema(self) -> None:
        with self.engine.begin() as connection:
            if self.is_shared:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_KEY)))
            elif (
                table_names := sa.inspect(connection).get_table_names()
            ) and schema.service_table.name not in table_names:
                raise InputError(f"{self.name} is another program's database; choose another file")
            schema.create_or_migrate_schema(connection, self.name)
        if not self.is_shared:
            with contextlib.closing(self.engine.raw_connection()) as raw_connection:
                raw_connection.cursor().execute("PRAGMA journal_mode = WAL")

    def _validate_schema_version(self) -> None:
        with self.open_read_connection() as connection:
            version = schema.read_schema_version(connection, self.name)
        if version is None:
            raise InputError(f"{self.name} was not created by `regretless serve`; choose another database")
        if version < schema.get_latest_schema_version():
            raise InputError(f"{self.name} has an older schema; start `regretless serve` on it to migrate it")

    @contextlib.contextmanager
    def open_read_connection(self) -> Iterator[sa.Connection]:
        """Yield a connection that reads one consistent snapshot of the database and does not block writers."""
        with self.engine.connect().execution_options(is_read_only=True) as connection:
            if self.is_shared:
                connection.execution_options(isolation_level="REPEATABLE READ")
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection
        if self._unlocked_file and self._unlocked_file[0].stat().st_mtime_ns != self._unlocked_file[1]:
            raise InputError(f"{self.name} changed while it was being read; try again")

    def is_database_error(self, error: BaseException) -> bool:
        return isinstance(error, self._error_types)

    @staticmethod
    def describe_error(error: BaseException) -> str:
        """Return the first line of the driver's message, which contains no statement, data or password."""
        return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]

    @contextlib.contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Re-raise a database error as an `InputError` with a one-line message."""
        try:
            yield
        except Exception as error:
            if not self.is_database_error(error):
                raise
            raise InputError(
                f"cannot use {self.name}: {self.describe_error(error)}; check the database"
            ) from None

    def build_wall_clock_expression(self) -> sa.ColumnElement[Any]:
        """Return an SQL expression for the Unix time, to be passed to `get_wall_time`.

        Instances that share PostgreSQL use its clock. For SQLite the expression is NULL.
        """
        seconds = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)
        return seconds if self.is_shared else sa.null()

    def get_wall_time(self, wall_clock: float | None) -> float:
        """Return the selected value of `build_wall_clock_expression`, or the local clock if that is NULL."""
        return wall_clock or time.time()

    def insert_rows(
        self, connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]
    ) -> None:
        """Insert `rows` in few driver calls, because each call releases and reacquires the GIL."""
        if self.is_shared:
            driver_connection: Any = connection.connection.driver_connection
            with driver_connection.cursor() as cursor, cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return
        offset, placeholders = 0, f"({','.join('?' * len(table.columns))})"
        for row_count in _ROWS_PER_STATEMENT:
            while len(rows) - offset >= row_count:
                values = tuple(itertools.chain.from_iterable(rows[offset : offset + row_count]))
                statement = f"INSERT INTO {table.name} VALUES {','.join([placeholders] * row_count)}"
                connection.exec_driver_sql(statement, values)
                offset += row_count

    def insert_snapshot(self, connection: sa.Connection, bandit_id: int, state: bytes) -> None:
        """Insert a snapshot row. For 80 MB, PostgreSQL's binary COPY takes under a tenth of an INSERT's CPU time."""
        if not self.is_shared:
            self.insert_rows(connection, schema.snapshots_table, [(bandit_id, state)])
            return
        driver_connection: Any = connection.connection.driver_connection
        statement = f"COPY {schema.snapshots_table.name} FROM STDIN (FORMAT BINARY)"
        with driver_connection.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(["int4", "bytea"])
            copy.write_row((bandit_id, state))
