"""Prevents PostgreSQL's idle timeout from aborting a transaction that is slow but still running."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from regretless.storage.sql.connection import Database

_PING_SECONDS = 0.5  # Well under `idle_in_transaction_session_timeout`.
_MAX_TRANSACTION_SECONDS = 300.0  # After this, the writer is considered hung and pings stop.


class Keepalive:
    """Pings the server while the writer computes, since work that times out would be retried indefinitely.

    A frozen or disconnected process sends no ping, so it still loses the lock at the idle timeout.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._mutex = database, threading.Lock()
        self._driver_connection: Any = None
        self._deadline = 0.0
        self._thread: threading.Thread | None = None

    @contextlib.contextmanager
    def protect_transaction(self, connection: sa.Connection) -> Iterator[None]:
        """Ping within the open transaction, which must not end inside this block: a ping would begin another."""
        if self._database.is_shared:
            with self._mutex:
                self._driver_connection = connection.connection.driver_connection
                self._deadline = time.monotonic() + _MAX_TRANSACTION_SECONDS
                if self._thread is None:
                    self._thread = threading.Thread(target=self._send_pings, name="keepalive", daemon=True)
                    self._thread.start()
        try:
            yield
        finally:
            with self._mutex:
                self._driver_connection = None

    def _send_pings(self) -> None:
        """Run until a ping finds no transaction. psycopg serialises the threads that share a connection."""
        while True:
            time.sleep(_PING_SECONDS)
            with self._mutex:
                if self._driver_connection is None or time.monotonic() > self._deadline:
                    self._thread = None
                    return
                with contextlib.suppress(Exception):  # The writer's next statement fails too, and reports it.
                    self._driver_connection.execute("SELECT 1", prepare=False)
