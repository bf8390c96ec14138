"""PostgreSQL connection strings, encodings, server settings and poolers."""

from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from regretless.core.errors import InputError
from regretless.storage.database_url import is_database
from regretless.storage.decision_loader import read_database
from regretless.storage.sql.connection import Database
from regretless.storage.sql.queries import Queries
from tests.service.harness import (
    PostgresCluster,
    ServiceProcess,
    execute_sql,
    find_program,
    run_daemon,
    wait_until,
)

SERVER_SETTINGS = {
    "extra_float_digits": "-3",
    "bytea_output": "escape",
    "DateStyle": "German",
    "TimeZone": "Asia/Kathmandu",
    "client_encoding": "SQL_ASCII",
    "standard_conforming_strings": "off",
    "default_transaction_isolation": "serializable",
}


def get_database_name(database_url):
    return conninfo_to_dict(database_url)["dbname"]


def create_configured_database(cluster, options=""):
    database_url = cluster.create_database(options)
    for setting, value in SERVER_SETTINGS.items():
        execute_sql(
            cluster.get_url("postgres"),
            f"ALTER DATABASE {get_database_name(database_url)} SET {setting} = '{value}'",
        )
    return database_url


def assert_learns_each_outcome_once(database_url, directory):
    with ServiceProcess(database_url, directory) as service:
        bandit = service.create_bandit(arms=["café 猫\\"], reward_window=0.3)
        for index in range(30):
            bandit.decide(unit=f"ü{index}")
        wait_until(lambda: bandit.get_status()["pending"] <= 0)
        assert bandit.get_arms()["café 猫\\"]["outcomes"] == 30
        assert not [line for line in service.read_log_events() if line["level"] != "info"]
        assert read_database(database_url).frame["closed"].to_list() == [True] * 30


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII", "LATIN1"])
def test_service_nondefault_server_settings_learns_each_outcome_once(cluster, tmp_path, encoding):
    database_url = create_configured_database(cluster, f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    assert_learns_each_outcome_once(database_url, tmp_path)


def test_service_transaction_pooler_learns_each_outcome_once(cluster, tmp_path):
    program, name = find_program("pgbouncer"), get_database_name(create_configured_database(cluster))
    configuration = cluster.directory / "pgbouncer.ini"
    # The reset query discards session settings and prepared statements after every transaction.
    configuration.write_text(f"""[databases]
{name} = host={cluster.directory} port={cluster.port} user=tester
[pgbouncer]
unix_socket_dir = {cluster.directory}
listen_port = 6432
auth_type = any
pool_mode = transaction
server_reset_query_always = 1
""")
    with run_daemon([program, "-q", configuration], cluster.directory / ".s.PGSQL.6432", cluster.user):
        assert_learns_each_outcome_once(f"postgresql:///{name}?host={cluster.directory}&port=6432", tmp_path)


def test_database_reduced_float_digits_round_trips_floats_exactly(cluster):
    clock = 1798900000.1234567
    with Database(create_configured_database(cluster), writable=True) as database:
        with database.engine.begin() as connection:
            Queries(database, connection).update_service_row(clock=clock)
        with database.open_read_connection() as connection:
            assert Queries(database, connection).get_service_row().clock == clock


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester@{encoded}:5432/{name}",
        "postgres://tester:p%40ss%2F@{encoded}:1,{encoded}:5432/{name}",
        "postgresql+psycopg://tester@/{name}?host={directory}&port=5432",
        "postgresql://{encoded}:5432/{name}?user=tester&password=a@b",
        "host={directory} port=5432 dbname={name} user=tester password='a b'",
        "application_name = test service=bandits dbname={name}",
    ],
)
def test_database_libpq_connection_string_connects(cluster, tmp_path, monkeypatch, template):
    (tmp_path / "services").write_text(f"[bandits]\nhost={cluster.directory}\nport=5432\nuser=tester\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.chdir(tmp_path)
    expected = cluster.create_database()
    database_url = template.format(
        directory=cluster.directory,
        encoded=quote(str(cluster.directory), ""),
        name=get_database_name(expected),
    )
    Database(database_url, writable=True).close()
    assert execute_sql(expected, "SELECT count(*) FROM regretless_service") == [(1,)]
    assert is_database(f"{database_url}#headline")


def test_database_read_write_target_skips_read_only_host(cluster):
    name = get_database_name(cluster.create_database())
    with PostgresCluster(port=5433) as read_only:
        execute_sql(read_only.get_url("postgres"), f"CREATE DATABASE {name}")
        execute_sql(read_only.get_url(name), f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        hosts = ",".join(
            f"{quote(str(server.directory), '')}:{server.port}" for server in (read_only, cluster)
        )
        Database(f"postgresql://tester@{hosts}/{name}?target_session_attrs=read-write", writable=True).close()
    assert execute_sql(cluster.get_url(name), "SELECT count(*) FROM regretless_service") == [(1,)]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("postgresql://me:hunter2@{encoded}/db", "No such file"),
        ("postgresql://{encoded}/db?password=hunter2", "No such file"),
        ("host={directory} password=hunter2", "No such file"),
        ("postgresql://{encoded}/db?sslmod=require", "sslmod"),
        ("postgresql://me:a@hunter2@{encoded}/db", "%40"),
        ("postgresql://me:a@{encoded}%2Fhunter2/b@{encoded}/db", "%40"),
        ("postgresql://me:hunter2/a@{encoded}/db", "%2F"),
        ("postgresql://me:hunter2%zz@{encoded}/db", "%25"),
        ("postgresql://me:hunter2%ff@{encoded}/db", "%25"),
        ("postgresql://me:hunter2@[::1/db", "postgresql://USER"),
        ("host={directory} password=a hunter2", "quote"),
    ],
)
def test_database_invalid_connection_string_reports_cause_without_password(tmp_path, template, expected):
    with pytest.raises(InputError, match=expected) as raised:
        Database(template.format(directory=tmp_path, encoded=quote(str(tmp_path), "")), writable=True)
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)


def test_is_database_existing_file_named_like_connection_string_is_false(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "host=web1.csv").write_text("arm,reward\n")
    assert not is_database("host=web1.csv")
    assert not is_database("date=2027-01-01/missing.csv")
