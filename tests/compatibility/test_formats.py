"""Each release's bandits, ledgers and databases load and keep working. See `generate_fixtures.py`."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa

import regretless as rl
from regretless.storage.log_reader import read_log
from regretless.storage.sql.connection import Database
from tests.compatibility.generate_fixtures import (
    PROBE_CONTEXT,
    describe_bandit,
    get_arm_features,
    get_served_counts,
)
from tests.service.conftest import cluster, database_url  # noqa: F401
from tests.service.harness import BanditClient, ServiceProcess, execute_sql

SAMPLES_DIRECTORY = Path(__file__).parent
EXPECTED = {
    path.parent.name: json.loads(path.read_text()) for path in SAMPLES_DIRECTORY.glob("*/expected.json")
}


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in EXPECTED for name in EXPECTED[release]["bandits"]]
)
def test_load_released_bandit_restores_estimates_and_learns(release, name):
    bandit, expected = (
        rl.Bandit.load(SAMPLES_DIRECTORY / release / f"{name}.bandit"),
        EXPECTED[release]["bandits"][name],
    )
    actual = describe_bandit(bandit)
    outcome_count = bandit.explain(PROBE_CONTEXT, features=get_arm_features(bandit))["outcomes"].sum()
    assert (actual["facts"], actual["policy"]) == (expected["facts"], expected["policy"])
    assert actual["estimates"] == pytest.approx(expected["estimates"], rel=1e-12)  # Derived, so it may round.
    bandit.update(bandit.choose(PROBE_CONTEXT, features=get_arm_features(bandit)), 1)
    assert sum(arm.rewards for arm in bandit.records) == outcome_count + 1


@pytest.mark.parametrize("release", EXPECTED)
def test_load_released_ledger_resumes_with_its_log(release, tmp_path):
    ids, now, log = (
        EXPECTED[release]["ledger"],
        5000.0,
        shutil.copy(SAMPLES_DIRECTORY / release / "decisions.jsonl", tmp_path),
    )
    ledger = rl.Ledger.load(SAMPLES_DIRECTORY / release / "ledger", clock=lambda: now, log=log)
    assert ledger.counts() == {"decisions": 3, "rewards": 1, "late": 0, "pending": 2}
    assert ledger.choose(unit="user").id == ids["held"]
    assert [ledger.reward(id, 0.5) for id in ids.values()] == ["late", "duplicate", "accepted"]
    now += 60
    assert ledger.settle() == 2
    assert sum(arm.total for arm in ledger.bandit.records) == 1.75
    ledger.choose()  # Writes the current time to the log.
    assert read_log(log).frame.filter("closed")["reward"].to_list() == [0.25, 1, 0.5]


def describe_schema(database_url):  # noqa: F811
    with Database(database_url, writable=True) as database, database.open_read_connection() as connection:
        inspector = sa.inspect(connection)
        return {
            table: (
                sorted(
                    (column["name"], str(column["type"]), column["nullable"])
                    for column in inspector.get_columns(table)
                ),
                sorted((index["column_names"], index["unique"]) for index in inspector.get_indexes(table)),
                inspector.get_pk_constraint(table)["constrained_columns"],
            )
            for table in inspector.get_table_names()
        }


@pytest.mark.parametrize("release", EXPECTED)
def test_serve_released_database_resumes_from_snapshots_or_log(release, database_url, tmp_path):  # noqa: F811
    dialect, current_schema = (
        "postgresql" if "://" in database_url else "sqlite",
        describe_schema(database_url),
    )
    script, expected = (
        (SAMPLES_DIRECTORY / release / f"{dialect}.sql").read_text(),
        EXPECTED[release][dialect],
    )
    for table in current_schema:
        execute_sql(database_url, f"DROP TABLE {table}")
    if dialect == "sqlite":
        with contextlib.closing(sqlite3.connect(database_url)) as database:
            database.executescript(script)
    else:
        execute_sql(database_url, script)
    assert describe_schema(database_url) == current_schema, "a change of the schema needs a migration"
    with ServiceProcess(database_url, tmp_path) as service:
        bandit, warm = BanditClient(service, "headline"), BanditClient(service, "warm")
        assert (get_served_counts(bandit), get_served_counts(warm)) == (
            expected["headline"],
            expected["warm"],
        )
        service.stop()
        execute_sql(database_url, "DELETE FROM regretless_snapshots")
        service.start(rebuilding=True)
        assert (get_served_counts(bandit), get_served_counts(warm)) == (
            expected["headline"],
            expected["warm"],
        )
        assert bandit.decide(unit="user") == bandit.decide(idempotency_key="key") == expected["held"]
        assert bandit.reward(expected["held"]) == "accepted"
