"""The number of rows that a query reads must not grow with the log."""

import pytest

from regretless.storage.sql.connection import Database
from regretless.storage.sql.queries import CHUNK_ROWS, Queries

ROWS_READ_SQL = (
    "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'regretless_log'"
)


@pytest.mark.parametrize("has_statistics", [False, True])
def test_queries_with_missing_or_stale_statistics_read_bounded_rows(cluster, has_statistics):
    with (
        Database(cluster.create_database(), writable=True) as database,
        database.engine.connect() as connection,
    ):
        execute_sql, queries = connection.exec_driver_sql, Queries(database, connection)
        execute_sql("INSERT INTO regretless_bandits VALUES (1, 'busy', 1, 1, 1, 1, NULL)")
        execute_sql("INSERT INTO regretless_log SELECT n, 1, 0, NULL, -1, '' FROM generate_series(1, 60) n")
        if has_statistics:
            execute_sql("ANALYZE")
        execute_sql("INSERT INTO regretless_log SELECT 1, n, 1, n, NULL, '' FROM generate_series(2, 50000) n")
        execute_sql(
            "INSERT INTO regretless_log SELECT 1, 50000 + n, 2, NULL, n, '' FROM generate_series(2, 50000, 5) n"
        )
        for query, max_rows in [
            (lambda: queries.get_decisions(1, [5, 30_000]), 10),
            (lambda: queries.list_expired_decisions(1, (9.0, 9), 1e9, 64), 200),
            (lambda: queries.get_next_deadline(1, (9.0, 9)), 10),
            (lambda: queries.append_log_rows([(1, 200_000, 1, None, None, b"")], 2), 10),
            (lambda: queries.list_decisions_after(1, 9, 200_000), 2 * CHUNK_ROWS),
        ]:
            rows_before = execute_sql(ROWS_READ_SQL).scalar()
            query()
            assert execute_sql(ROWS_READ_SQL).scalar() - rows_before <= max_rows
