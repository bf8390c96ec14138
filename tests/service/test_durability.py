"""Acknowledged decisions and rewards survive failures of the service, the disk and the database."""

import asyncio
import contextlib
import random
import resource
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sa

from regretless.core.errors import InputError
from regretless.service import limits
from regretless.service.bandit_config import resolve_bandit_config
from regretless.service.errors import ServiceUnavailableError
from regretless.service.handlers import admin, decisions
from regretless.service.handlers.status import get_status
from regretless.service.runtime.group_commit import GroupCommitter
from regretless.service.runtime.transaction_runner import PartialWriteError, TransactionJob, TransactionRunner
from regretless.service.schemas import BanditRequest, DecisionRequest
from regretless.storage.sql import schema
from regretless.storage.sql.connection import Database
from tests.service.harness import BanditClient, PostgresCluster, ServiceProcess, execute_sql, wait_until

MAX_REQUESTS, TIMEOUT_SECONDS = 20_000, 600


class LoadGenerator:
    """Client threads that decide and reward, retry each request until it succeeds, and record the responses."""

    def __init__(self, services, names):
        self.services, self.names = services, names
        self.decisions = {name: {} for name in names}
        self.rewards = {name: {} for name in names}
        self.response_count, self.stop_event, self.deadline = (
            0,
            threading.Event(),
            time.monotonic() + TIMEOUT_SECONDS,
        )

    @contextlib.contextmanager
    def run_clients(self, client_count=6):
        with ThreadPoolExecutor(client_count) as pool:
            futures = [pool.submit(self._run_client, seed) for seed in range(client_count)]
            try:
                yield self
            finally:
                self.stop_event.set()
            for future in futures:
                future.result()

    def wait_for_responses(self, response_count):
        expected_count = self.response_count + response_count
        wait_until(lambda: self.response_count >= expected_count, 120)

    def _post_with_retry(self, rng, name, path, body):
        while time.monotonic() < self.deadline:
            service = rng.choice(self.services)
            with contextlib.suppress(httpx.TransportError):
                if url := service.url:
                    response = service.client.post(f"{url}/v1/bandits/{name}{path}", json=body)
                    if response.status_code != 503:
                        self.response_count += 1
                        return response.raise_for_status().json()
            time.sleep(0.03)
        raise TimeoutError

    def _run_client(self, seed):
        rng = random.Random(seed)
        for step in range(MAX_REQUESTS):
            if self.stop_event.is_set():
                return
            name = rng.choice(self.names)
            rows = [
                {"idempotency_key": f"{seed}-{step}-{row}", "context": [rng.random()]}
                for row in range(rng.randint(1, 9))
            ]
            decisions = self._post_with_retry(rng, name, "/decisions/batch", rows)
            self.decisions[name] |= {decision["id"]: decision for decision in decisions}
            rewards = [{"id": decision["id"], "reward": rng.randint(1, 4) / 4} for decision in decisions[::2]]
            replies = self._post_with_retry(rng, name, "/rewards/batch", rewards)
            assert {reply["status"] for reply in replies} <= {"accepted", "duplicate"}
            self.rewards[name] |= {row["id"]: row["reward"] for row in rewards}

    def assert_consistent(self, service):
        service.advance_clock(3601)
        for name in self.names:
            bandit, decisions, rewards = BanditClient(service, name), self.decisions[name], self.rewards[name]
            logged = [
                (record["id"], record["label"], record["probability"])
                for record in bandit.get_log_records("decision")
            ]
            assert Counter(logged) == Counter(tuple(decision.values()) for decision in decisions.values())
            reported = [
                (record["id"], record["reward"])
                for record in bandit.get_log_records("outcome")
                if record["status"] == "reported"
            ]
            assert Counter(reported) == Counter(rewards.items())
            status = bandit.get_status()
            assert (status["decisions"], status["rewards"]) == (len(decisions), len(rewards))
            for arm in status["arms"]:
                ids = [id for id, decision in decisions.items() if decision["arm"] == arm["arm"]]
                applied_ids = (
                    ids if status["settings"]["reward_window"] else [id for id in ids if id in rewards]
                )
                assert (arm["decisions"], arm["outcomes"]) == (len(ids), len(applied_ids))
                assert (arm["mean"] or 0) * len(applied_ids) == pytest.approx(
                    sum(rewards.get(id, 0) for id in ids)
                )
        for row_count, last_sequence in execute_sql(
            service.database_url, "SELECT count(*), max(sequence) FROM regretless_log GROUP BY bandit"
        ):
            assert row_count == last_sequence


def create_two_bandits(service):
    return [service.create_bandit().name, service.create_bandit(reward_window=None, policy="exp3").name]


def get_model_state(bandit):
    status = bandit.get_status()
    return status["sequence"], status["model"], status["decisions"], status["pending"], status["verdict"]


def test_sigkill_under_load_loses_and_duplicates_nothing(database_url, tmp_path):
    rng = random.Random(0)
    with ServiceProcess(database_url, tmp_path) as service:
        with LoadGenerator([service], create_two_bandits(service)).run_clients() as load:
            for _ in range(6 if "://" in database_url else 20):
                load.wait_for_responses(rng.randint(10, 60))
                assert service.stop(signal.SIGKILL) == -signal.SIGKILL
                service.start()
        load.assert_consistent(service)


def test_sigterm_completes_accepted_requests(tmp_path):
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service, ThreadPoolExecutor(8) as pool:
        bandit, acknowledged = service.create_bandit(), []

        def run_client():
            with contextlib.suppress(httpx.TransportError):
                for _ in range(MAX_REQUESTS):
                    acknowledged.append(bandit.decide())

        clients = [pool.submit(run_client) for _ in range(8)]
        wait_until(lambda: len(acknowledged) > 100)
        assert service.stop() == 0
        assert [future.result() for future in clients] == [None] * 8
        assert service.read_log_events()[-1]["event"] == "stopped"
        service.start()
        assert bandit.get_status()["decisions"] == len(acknowledged)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_service_full_disk_returns_503_then_recovers(tmp_path):
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        with LoadGenerator([service], create_two_bandits(service)).run_clients() as load:
            load.wait_for_responses(20)
            original_limits = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (20_000, original_limits[1]))
            assert_outage(service, load)
            resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, original_limits)
            load.wait_for_responses(20)
        load.assert_consistent(service)


def assert_outage(service, load):
    wait_until(lambda: service.send_request("GET", "/readyz").status_code == 503)
    response = BanditClient(service, load.names[0]).send_request("POST", "/decisions")
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert service.send_request("GET", "/healthz").status_code == 200
    assert "regretless_ready 0.0" in service.send_request("GET", "/metrics").text


def test_service_database_crash_returns_503_then_recovers(cluster, tmp_path):
    with (
        PostgresCluster() as private_cluster,
        ServiceProcess(private_cluster.create_database(), tmp_path) as service,
    ):
        with LoadGenerator([service], create_two_bandits(service)).run_clients() as load:
            load.wait_for_responses(20)
            private_cluster.crash()
            assert_outage(service, load)
            assert BanditClient(service, load.names[0]).send_request("GET", "/log").status_code == 503
            private_cluster.start()
            load.wait_for_responses(20)
        load.assert_consistent(service)
        assert "hunter2" not in service.log_path.read_text()


def test_two_instances_with_failover_have_equal_models(cluster, tmp_path):
    database_url = cluster.create_database()
    with (
        ServiceProcess(database_url, tmp_path) as first_service,
        ServiceProcess(database_url, tmp_path) as second_service,
    ):
        names = [
            *create_two_bandits(first_service),
            second_service.create_bandit(policy="auto", contextual=True, reward_window=None).name,
        ]
        with LoadGenerator([first_service, second_service], names).run_clients() as load:
            for instance in first_service, second_service:
                load.wait_for_responses(60)
                assert (
                    BanditClient(instance, names[0])
                    .change_settings(arms=["a", "b", instance.url], floor=0.1)
                    .is_success
                )
                load.wait_for_responses(30)
                instance.stop(signal.SIGKILL)
                load.wait_for_responses(30)
                instance.start()
            load.wait_for_responses(60)
        load.assert_consistent(first_service)
        for name in names:
            assert get_model_state(BanditClient(first_service, name)) == get_model_state(
                BanditClient(second_service, name)
            )


def test_two_instances_share_units_pruning_and_deletion(cluster, tmp_path):
    database_url = cluster.create_database()
    with (
        ServiceProcess(database_url, tmp_path) as first_service,
        ServiceProcess(database_url, tmp_path) as second_service,
    ):
        first_client = first_service.create_bandit(reward_window=None, unit_window=60)
        second_client = BanditClient(second_service, first_client.name)
        decision = first_client.decide(unit="user")
        assert (
            second_client.decide(unit="user"),
            second_client.reward(decision),
            first_client.reward(decision),
        ) == (
            decision,
            "accepted",
            "duplicate",
        )
        first_client.reward_batch(first_client.decide_batch(10))
        assert first_client.request_json("POST", "/prune", {"before": 1e12}) == {"pruned": 11}
        assert get_model_state(first_client) == get_model_state(second_client)
        second_client.request_json("DELETE")
        assert first_client.send_request("POST", "/decisions").status_code == 404


def test_lock_held_by_hung_instance_is_released_at_idle_timeout(cluster, tmp_path):
    with (
        ServiceProcess(cluster.create_database(), tmp_path) as service,
        Database(service.database_url, writable=True) as database,
    ):
        bandit = service.create_bandit()
        select_blocked = "SELECT 1 FROM pg_stat_activity WHERE {} = ANY(pg_blocking_pids(pid))"
        with database.engine.connect() as hung_connection, ThreadPoolExecutor(1) as pool:
            backend_pid = hung_connection.scalar(sa.select(sa.func.pg_backend_pid()))
            hung_connection.execute(schema.service_table.select().with_for_update())
            decision_future = pool.submit(
                wait_until, lambda: bandit.send_request("POST", "/decisions").is_success
            )
            wait_until(lambda: execute_sql(service.database_url, select_blocked.format(backend_pid)))
            assert decision_future.result()
            with pytest.raises(sa.exc.DBAPIError, match=r"idle-in-transaction timeout|closed the connection"):
                hung_connection.execute(schema.service_table.select())
        assert bandit.get_status()["decisions"] == 1


def test_database_copy_has_distinct_random_stream_and_ids(tmp_path):
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        bandit = service.create_bandit()
        execute_sql(service.database_url, f"VACUUM INTO '{tmp_path / 'backup.db'}'")
        with ServiceProcess(tmp_path / "backup.db", tmp_path) as restored:
            copy = BanditClient(restored, bandit.name)
            assert get_model_state(bandit) == get_model_state(copy)
            original_decisions, copy_decisions = bandit.decide_batch(64), copy.decide_batch(64)
            assert [decision["arm"] for decision in original_decisions] != [
                decision["arm"] for decision in copy_decisions
            ]
            assert copy.reward(original_decisions[0]) == "unknown"


def test_replica_corrupt_snapshot_is_rebuilt_from_log(database_url, tmp_path):
    with ServiceProcess(database_url, tmp_path) as service:
        bandit, pruned = service.create_bandit(policy="gradient"), service.create_bandit(reward_window=None)
        for arms, window in (["a", "b", "c"], 3600), (["b", "c"], None), (["a", "c", "d"], 60):
            bandit.change_settings(arms=arms, reward_window=window)
            bandit.reward_batch(bandit.decide_batch(700)[::3])
            service.advance_clock(2000)
        bandit.request_json("POST", "/remove-arms", {"arms": ["c"]})
        warm_started = service.create_bandit(warm_start=bandit.name)
        bandit.decide()
        pruned.decide()
        pruned.request_json("POST", "/prune", {"before": 1e12})
        before = (
            get_model_state(warm_started),
            get_model_state(bandit),
            bandit.request_json("GET", "/traffic"),
        )
        service.stop()
        execute_sql(database_url, "UPDATE regretless_snapshots SET state = substr(state, 1, 500)")
        service.start(rebuilding=True)
        assert (
            get_model_state(warm_started),
            get_model_state(bandit),
            bandit.request_json("GET", "/traffic"),
        ) == before
        assert "restore a backup" in pruned.send_request("POST", "/decisions").text
        assert pruned.send_request("DELETE").is_success


def test_corrupt_record_breaks_only_its_bandit(database_url, tmp_path):
    with ServiceProcess(database_url, tmp_path) as service:
        service.create_bandit("damaged").request_json("DELETE")
        corrupt, healthy = service.create_bandit("damaged"), service.create_bandit()
        corrupt.decide(), healthy.decide()
        execute_sql(
            database_url,
            "UPDATE regretless_log SET record = substr(record, 1, 20) WHERE bandit = 2 AND kind = 1",
        )
        service.advance_clock(3601)
        for is_restarted in False, True:
            assert "restore a backup" in corrupt.send_request("POST", "/decisions").text
            assert list(service.send_request("GET", "/v1/bandits").json()["broken"]) == ["damaged"]
            assert "regretless_broken_bandits 1.0" in service.send_request("GET", "/metrics").text
            assert healthy.reward(healthy.decide()) == "accepted"
            if not is_restarted:
                service.stop(signal.SIGKILL)
                service.start()
        corrupt.request_json("DELETE")
        assert service.create_bandit("damaged").decide()
        assert execute_sql(database_url, "SELECT bandit FROM regretless_snapshots ORDER BY 1") == [(3,), (4,)]


def test_migration_is_atomic(database_url, monkeypatch):
    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE regretless_bandits ADD COLUMN owner TEXT")

    Database(database_url, writable=True).close()
    monkeypatch.setattr(
        schema, "MIGRATIONS", [add_column, lambda connection: connection.exec_driver_sql("BAD")]
    )
    with pytest.raises(InputError, match="older schema"):
        Database(database_url, writable=False)
    with pytest.raises(InputError, match="syntax"):
        Database(database_url, writable=True)
    assert execute_sql(database_url, "SELECT version FROM regretless_service") == [(1,)]
    monkeypatch.setattr(schema, "MIGRATIONS", [add_column])
    for _ in range(2):
        Database(database_url, writable=True).close()
    assert execute_sql(database_url, "SELECT version FROM regretless_service") == [(2,)]
    assert execute_sql(database_url, "SELECT owner FROM regretless_bandits") == []
    monkeypatch.undo()
    with pytest.raises(InputError, match="upgrade regretless"):
        Database(database_url, writable=True)


def test_job_partial_write_is_rolled_back_and_group_commits(database_url):
    def fail_after_write(transaction):
        decisions.create_decision_job("x", [DecisionRequest()] * 5).run(transaction)
        raise PartialWriteError from InputError("too slow")

    config = resolve_bandit_config(BanditRequest(["a", "b"], 60.0, "thompson"))
    with (
        Database(database_url, writable=True) as database,
        contextlib.closing(TransactionRunner(database)) as runner,
    ):
        runner.run_jobs([TransactionJob(lambda transaction: admin.put_bandit(transaction, "x", config))])
        first, last = (
            decisions.create_decision_job("x", [DecisionRequest()]),
            decisions.create_decision_job("x", [DecisionRequest()]),
        )
        jobs = [
            first,
            TransactionJob(fail_after_write),
            TransactionJob(lambda transaction: 1 / 0),
            last,
            TransactionJob(lambda transaction: get_status(transaction, "x", None)),
        ]
        runner.run_jobs(jobs)
    assert [type(job.result) for job in jobs[:4]] == [list, InputError, ZeroDivisionError, list]
    assert (jobs[-1].result.decisions, sum(arm.decisions for arm in jobs[-1].result.arms)) == (2, 2)
    assert execute_sql(database_url, "SELECT count(*), max(sequence) FROM regretless_log") == [(3, 3)]


def test_group_commit_slow_jobs_are_deferred_in_order(tmp_path):
    async def submit_slow_jobs(runner):
        committer = GroupCommitter(runner)
        committer_task = asyncio.create_task(committer.run())
        jobs = [
            TransactionJob(lambda transaction: time.sleep(0.3) or transaction.wall_time) for _ in range(3)
        ]
        times = await asyncio.gather(*map(committer.submit_job, jobs))
        assert times[0] < times[1] < times[2]
        committer.stop()
        await committer_task

    with (
        Database(tmp_path / "bandits.db", writable=True) as database,
        contextlib.closing(TransactionRunner(database)) as runner,
    ):
        asyncio.run(submit_slow_jobs(runner))


def test_documented_postgresql_restore_recovers_backup_state(cluster, tmp_path):
    def run_program(program, *arguments):
        subprocess.run(
            [cluster.find_binary_directory() / program, *arguments], cwd=tmp_path, check=True, timeout=120
        )

    with ServiceProcess(cluster.create_database(), tmp_path) as service:
        bandit = service.create_bandit()
        backed_up_decision, before = bandit.decide(), get_model_state(bandit)
        run_program("pg_dump", "--format=custom", "--file=backup.dump", service.database_url)
        later_decision = bandit.decide()
        service.stop()
        run_program(
            "pg_restore",
            "--clean",
            "--if-exists",
            "--single-transaction",
            f"--dbname={service.database_url}",
            "backup.dump",
        )
        service.start()
        assert get_model_state(bandit) == before
        bandit.decide()
        assert bandit.reward_batch([backed_up_decision, later_decision]) == ["accepted", "unknown"]


def test_group_commit_overload_or_stall_rejects_jobs(tmp_path, monkeypatch):
    async def overload_queue(runner):
        committer, release_event = GroupCommitter(runner), threading.Event()
        committer_task = asyncio.create_task(committer.run())
        futures = [
            committer.submit_job(
                TransactionJob(
                    lambda transaction: release_event.wait(30), weight=limits.MAX_QUEUE_WEIGHT // 4
                )
            )
            for _ in range(4)
        ]
        with pytest.raises(ServiceUnavailableError, match="too many"):
            committer.submit_job(TransactionJob(lambda transaction: None))
        results = await asyncio.gather(*futures, return_exceptions=True)
        assert [str(result) for result in results] == ["the database is not responding; retry later"] * 4
        release_event.set()
        await asyncio.to_thread(wait_until, lambda: not committer.unavailable_reason)
        monkeypatch.undo()
        assert await committer.submit_job(TransactionJob(lambda transaction: "served")) == "served"
        committer.stop()
        await committer_task

    monkeypatch.setattr(limits, "QUEUE_TIMEOUT_SECONDS", 0.2)
    with (
        Database(tmp_path / "bandits.db", writable=True) as database,
        contextlib.closing(TransactionRunner(database)) as runner,
    ):
        asyncio.run(overload_queue(runner))


def test_export_interrupted_raises_transport_error(tmp_path):
    """The deployment guide prunes the log after a successful export."""
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        bandit = service.create_bandit()
        for _ in range(30):
            bandit.decide_batch(1000, context={"text": "x" * 900})
        with service.client.stream("GET", f"{service.url}/v1/bandits/{bandit.name}/log") as response:
            execute_sql(service.database_url, "ALTER TABLE regretless_log RENAME TO elsewhere")
            with pytest.raises(httpx.TransportError):
                response.read()
