"""No kernel is compiled, or loaded from the cache, while a transaction holds the service's lock."""

import contextlib
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from numba.core import event

from regretless.core.config import Family
from regretless.policies.registry import get_policy_classes
from regretless.service import server
from regretless.service.bandit_config import resolve_bandit_config, run_warm_start
from regretless.service.errors import BanditBusyError
from regretless.service.handlers import admin, decisions, status
from regretless.service.runtime.transaction_runner import TransactionJob, TransactionRunner
from regretless.service.schemas import BanditRequest, DecisionRequest, RewardRequest
from regretless.storage.sql.connection import Database
from tests.service.harness import PROCESS_CONTEXT, execute_sql

CASES = [
    *(
        {"policy": name}
        for name in get_policy_classes(Family.K_ARMED)
        if name not in ("bayes-optimal", "finite-gittins")
    ),
    *({"policy": name, "contextual": True} for name in get_policy_classes(Family.CONTEXTUAL)),
    {"policy": "auto", "rewards": "real", "horizon": 500},
    {"policy": "auto", "contextual": True, "with_features": True},
    {"policy": "linear-thompson:shared=true", "with_features": True},
    {"policy": "linucb:diagonal=true:forgetting=0.99"},
]


class CompilationListener(event.Listener):
    """Records compiler lock events. Numba also takes the lock on a cache hit, so cache loads are detected."""

    def __init__(self, runner):
        self.runner, self.event_count, self.stacks_in_transaction = runner, 0, []

    def on_start(self, _):
        self.event_count += 1
        if self.runner._connection and self.runner._connection.in_transaction():
            self.stacks_in_transaction.append("".join(traceback.format_stack()[-12:]))

    def on_end(self, _):
        pass


def run_job(runner, job):
    runner.run_jobs([job])
    while isinstance(job.result, BanditBusyError):
        runner.run_jobs([job])
    if isinstance(job.result, Exception):
        raise job.result
    return job.result


def call_in_transaction(runner, function, *arguments):
    return run_job(runner, TransactionJob(lambda transaction: function(transaction, *arguments)))


def send_traffic(runner, name, arms, with_features):
    """Send single requests and batches with new columns and masks, close their windows, and read the status."""
    features = {arm: {"size": index} for index, arm in enumerate(arms)} if with_features else None
    for row_count in 1, 3, 40:
        for contexts in [{"x": row, "tag": str(row)} for row in range(row_count)], [{"x": 1}] * row_count:
            for eligible in None, arms[:2]:
                requests = [
                    DecisionRequest(context=context, eligible=eligible, features=features)
                    for context in contexts
                ]
                replies = run_job(runner, decisions.create_decision_job(name, requests))
                run_job(
                    runner,
                    decisions.create_reward_job(name, [RewardRequest(reply.id, 1) for reply in replies[::4]]),
                )
        execute_sql(
            runner.database.name, "UPDATE regretless_service SET clock = clock + 61, downtime = downtime - 61"
        )
        while call_in_transaction(runner, status.get_status, name, None).pending:
            pass


def serve_bandit(database_path, case, is_restart):
    settings = {key: value for key, value in case.items() if key != "with_features"}
    with_features = "with_features" in case

    def put_bandit(name, arms, **changes):
        config = resolve_bandit_config(BanditRequest(arms, 60.0, **settings, **changes))
        model = [*run_warm_start(config, database)][-1] if config.warm_start else None
        call_in_transaction(runner, admin.put_bandit, name, config, model)

    with (
        Database(database_path, writable=True) as database,
        contextlib.closing(TransactionRunner(database, 0)) as runner,
    ):
        listener = CompilationListener(runner)
        with event.install_listener("numba:compiler_lock", listener):
            runner.load_replicas()
            server._compile_analysis_kernels()
            if not is_restart:
                put_bandit("x", ["a", "b", "c"])
            send_traffic(runner, "x", ["a", "b", "c"], with_features)
            call_in_transaction(runner, admin.set_paused, "x", True)
            call_in_transaction(runner, admin.set_paused, "x", False)
            if is_restart:
                put_bandit("x", ["a", "b", "c", "d"], floor=0.1)
                put_bandit("warm", ["a", "b", "c"], warm_start="x")
                send_traffic(runner, "warm", ["a", "b", "c"], with_features)
                call_in_transaction(runner, admin.remove_arms, "x", ["a"])
                call_in_transaction(runner, admin.prune_log, "x", None, 1e12)
                call_in_transaction(runner, admin.delete_bandit, "x")
    return listener.event_count, listener.stacks_in_transaction


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_runner_in_new_process_compiles_nothing_in_transaction(case, tmp_path):
    for is_restart in False, True:
        with ProcessPoolExecutor(1, PROCESS_CONTEXT) as pool:
            event_count, stacks = pool.submit(
                serve_bandit, str(tmp_path / "bandits.db"), case, is_restart
            ).result()
        assert event_count > 0
        assert not stacks, stacks[0]
