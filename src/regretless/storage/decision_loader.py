"""Identifies a source of past decisions as a decision log, a service database or a table, and loads it."""

import io
import os

from regretless.core.files import PathLike
from regretless.core.tables.readers import BufferedFile, buffer_if_stream
from regretless.storage.database_url import is_database, parse_database_source, report_missing_extras
from regretless.storage.log_format import is_log_content, is_log_file
from regretless.storage.log_reader import DecisionLog, join_records, read_log, read_log_stream
lazy from regretless.storage.sql.connection import Database
lazy from regretless.storage.sql.log_export import LogExport


def load_decisions[Frame](
    source: DecisionLog | PathLike | BufferedFile | Frame,
) -> DecisionLog | PathLike | BufferedFile | Frame:
    """Return the `DecisionLog` in `source`, or else a table source to pass to `Table`.

    A pipe can be read only once, so callers must use the result in place of `source`. The result may be passed
    to this function again.

    Args:
        source: A database as `read_database` takes it; the path of a decision log or a table, which may be
            gzipped or a pipe; or a `DecisionLog` or a data frame, returned unchanged.

    Raises:
        InputError: If `source` cannot be read, or is a decision log with an invalid record.
    """
    if not isinstance(source, str | os.PathLike):
        return source
    if is_database(source):
        return read_database(source)
    if isinstance(buffer := buffer_if_stream(source), BufferedFile):
        return (
            read_log_stream(io.BytesIO(buffer.content), buffer.name)
            if is_log_content(buffer.content)
            else buffer
        )
    return read_log(source) if is_log_file(source) else source


def read_database(source: PathLike) -> DecisionLog:
    """Read one bandit's log from a service database, whether or not the service is running.

    Args:
        source: An SQLite path or a PostgreSQL URL, followed by `#NAME` or `#NAME/GENERATION` unless the
            database has only one bandit.
    """
    database_url, name, generation = parse_database_source(str(source))
    with (
        report_missing_extras(),
        Database(database_url, writable=False) as database,
        database.translate_errors(),
    ):
        return join_records(LogExport(database, name, generation).read_chunks())
