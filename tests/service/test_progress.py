"""The service makes progress and serves other bandits, however slow one bandit's updates are."""

import asyncio
import contextlib
import itertools
import threading
import time

import pytest
import sqlalchemy as sa

from regretless.live.bandit import Bandit
from regretless.models.linear.adaptive_regression import AdaptiveRidgeRegression
from regretless.service.bandit_config import resolve_bandit_config
from regretless.service.errors import BanditBusyError, ConflictError, ServiceUnavailableError
from regretless.service.handlers import admin, decisions, status
from regretless.service.runtime.group_commit import GroupCommitter
from regretless.service.runtime.transaction_runner import TransactionJob
from regretless.service.schemas import BanditRequest, DecisionRequest, RewardRequest
from regretless.storage.sql.queries import Queries
from tests.service.harness import execute_sql, wait_until
from tests.service.in_process import call_in_transaction, open_runner, run_job


def create_bandit(runner, name, arm_count=2, reward_window=60.0, **settings):
    config = resolve_bandit_config(BanditRequest(list(range(arm_count)), reward_window, **settings))
    assert call_in_transaction(runner, admin.put_bandit, name, config)[0]


def make_decisions(runner, name, count):
    requests = [DecisionRequest(context={"x": row % 7}) for row in range(count)]
    return run_job(runner, decisions.create_decision_job(name, requests))


def expire_windows(database_url):
    execute_sql(database_url, "UPDATE regretless_service SET clock = clock + 61, downtime = downtime - 61")


def wait_for_status(runner, name):
    """Return the status once no outcome is pending."""

    def get_final_status():
        result = call_in_transaction(runner, status.get_status, name, None)
        return not isinstance(result, BanditBusyError) and not result.pending and result

    return wait_until(get_final_status, 120)


@contextlib.contextmanager
def block_refits(monkeypatch):
    """Make every refit wait for the end of the block. The event that it yields is set once one waits."""
    started, released, refit = threading.Event(), threading.Event(), AdaptiveRidgeRegression.refit

    def refit_after_release(regression):
        started.set()
        assert released.wait(60)
        refit(regression)

    monkeypatch.setattr(AdaptiveRidgeRegression, "refit", refit_after_release)
    try:
        yield started
    finally:
        released.set()


@pytest.mark.parametrize("reward_window", [60.0, None])
def test_runners_during_slow_refit_serve_other_bandits_then_converge(cluster, monkeypatch, reward_window):
    database_url = cluster.create_database()
    with open_runner(database_url) as leader, open_runner(database_url) as follower:
        create_bandit(leader, "large", 1000, reward_window, contextual=True)
        create_bandit(leader, "small", policy="thompson")
        rewards = [
            RewardRequest(reply.id, row % 2) for row, reply in enumerate(make_decisions(leader, "large", 100))
        ]
        make_decisions(leader, "small", 5)
        follower.load_replicas()
        with block_refits(monkeypatch) as refit_started:
            run_job(leader, decisions.create_reward_job("large", rewards[:99]))
            expire_windows(database_url)
            for runner in leader, follower:
                assert wait_for_status(runner, "small").decisions >= 5
                assert isinstance(make_decisions(runner, "large", 1), BanditBusyError)
                assert refit_started.wait(60)
                assert len(call_in_transaction(runner, status.list_bandits).bandits) == 2
            (reply,) = run_job(follower, decisions.create_reward_job("large", rewards[99:]))
            assert reply.status == ("late" if reward_window else "accepted")
            assert len(make_decisions(follower, "small", 3)) == 3
        with open_runner(database_url) as restarted:
            statuses = [wait_for_status(runner, "large") for runner in (leader, follower, restarted)]
    assert len({(result.sequence, result.model) for result in statuses}) == 1
    assert sum(arm.outcomes for arm in statuses[0].arms) == 100


def test_committer_during_slow_refit_deletes_immediately_and_retries_decision(database_url, monkeypatch):
    async def send_requests(runner):
        committer = GroupCommitter(runner)
        committer_task = asyncio.create_task(committer.run())
        with block_refits(monkeypatch):
            expire_windows(database_url)
            await committer.submit_job(TransactionJob(status.list_bandits))
            await committer.submit_job(TransactionJob(status.list_bandits))
            decision_future = committer.submit_job(
                decisions.create_decision_job("kept", [DecisionRequest(context={"x": 1})])
            )
            await committer.submit_job(
                TransactionJob(
                    lambda transaction: admin.delete_bandit(transaction, "deleted"), is_exclusive=True
                )
            )
            assert [
                summary.name
                for summary in (await committer.submit_job(TransactionJob(status.list_bandits))).bandits
            ] == ["kept"]
            assert not decision_future.done()
        assert len(await decision_future) == 1
        committer.stop()
        await committer_task

    with open_runner(database_url) as runner:
        for name in "kept", "deleted":
            create_bandit(runner, name, 50, contextual=True)
            make_decisions(runner, name, 5)
        asyncio.run(send_requests(runner))


def test_close_expired_slow_updates_span_several_transactions(database_url, monkeypatch):
    update = Bandit.update
    with open_runner(database_url) as runner:
        create_bandit(runner, "x", policy="thompson")
        make_decisions(runner, "x", 5)
        expire_windows(database_url)
        monkeypatch.setattr(
            Bandit, "update", lambda *args, **kwargs: time.sleep(0.15) or update(*args, **kwargs)
        )
        pending_counts = [call_in_transaction(runner, status.get_summary, "x").pending for _ in range(5)]
    assert pending_counts == [4, 3, 2, 1, 0]


def test_transaction_slower_than_idle_timeout_commits(cluster):
    def decide_slowly(transaction):
        runner._connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2s'")
        time.sleep(3)
        return decisions.create_decision_job("x", [DecisionRequest()]).run(transaction)

    with open_runner(cluster.create_database()) as runner:
        create_bandit(runner, "x", policy="thompson")
        assert not isinstance(call_in_transaction(runner, decide_slowly), Exception)
        assert call_in_transaction(runner, status.get_summary, "x").decisions == 1


def test_runner_with_rounded_floats_rejects_jobs_and_learns_each_outcome_once(cluster):
    def round_floats(connection, cursor, *_):
        cursor.execute("SET LOCAL extra_float_digits = 0")

    database_url = cluster.create_database()
    with open_runner(database_url) as runner:
        create_bandit(runner, "x", policy="thompson")
        for _ in range(30):
            make_decisions(runner, "x", 1)
        expire_windows(database_url)
        runner.close()
        sa.event.listen(runner.database.engine, "before_cursor_execute", round_floats)
        error = make_decisions(runner, "x", 1)
        assert isinstance(error, ServiceUnavailableError)
        assert "extra_float_digits" in str(error)
        sa.event.remove(runner.database.engine, "before_cursor_execute", round_floats)
        assert sum(arm.outcomes for arm in wait_for_status(runner, "x").arms) == 30


def test_close_expired_repeated_window_breaks_only_its_bandit(tmp_path, monkeypatch):
    list_expired_decisions = Queries.list_expired_decisions
    monkeypatch.setattr(
        Queries,
        "list_expired_decisions",
        lambda self, bandit, _, *rest: list_expired_decisions(self, bandit, (0.0, 0), *rest),
    )
    with open_runner(tmp_path / "bandits.db") as runner:
        for name in "x", "other":
            create_bandit(runner, name, policy="thompson")
        make_decisions(runner, "x", 100)
        expire_windows(tmp_path / "bandits.db")
        for _ in range(100):
            if isinstance(error := call_in_transaction(runner, status.get_summary, "x"), ConflictError):
                break
        assert "twice" in str(error)
        assert len(make_decisions(runner, "other", 1)) == 1


def test_close_expired_deadline_without_window_terminates(tmp_path, monkeypatch):
    call_counter = itertools.count()
    monkeypatch.setattr(Queries, "get_next_deadline", lambda *_: 0.0 if next(call_counter) < 1000 else None)
    with open_runner(tmp_path / "bandits.db") as runner:
        create_bandit(runner, "x", policy="thompson")
        runner.run_jobs([])
    assert next(call_counter) == 1
