"""Executors, a real Dask cluster on loopback, and checkpoints."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import polars as pl
import pytest
from distributed import Client, LocalCluster

import regretless as rl
from regretless.cli import main
from regretless.simulation.execution import distributed
from regretless.simulation.execution.fingerprint import compute_digest
from regretless.simulation.execution.thread_scheduler import ThreadScheduler
from tests.policies.custom_policies import CustomUCB, PlainThompson
from tests.simulation.test_simulate import assert_results_equal

SCENARIOS = {
    "bandit": (("bernoulli", ["thompson", CustomUCB(c=0.5)]), {"runs": 30_000, "horizon": 30, "delay": 2}),
    "plain": (("bernoulli", [PlainThompson()]), {"runs": 40, "horizon": 30}),
    "contextual": (("linear", ["linucb", "ucb1"]), {"runs": 6, "horizon": 100}),
    "mdp": (("riverswim", ["q-learning"]), {"runs": 40, "horizon": 200}),
}
CUSTOM_POLICY_SOURCE = """
import regretless as rl
from numba import njit
lazy from math import sqrt
lazy from operator import mul
lazy from not_installed import Anything

@njit
def bonus(pulls):
    return {} / sqrt(pulls)

class Custom(rl.IndexPolicy):
    c: float = 1.0

    def index(self, arm, t):
        return arm.mean + mul(self.c, bonus(arm.pulls))
"""


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_simulate_on_cluster_equals_local(client, scenario):
    arguments, options = SCENARIOS[scenario]
    assert_results_equal(
        rl.simulate(*arguments, **options), rl.simulate(*arguments, **options, executor=client.get_executor())
    )


@pytest.mark.xdist_group("dask")
def test_sweep_command_user_module_runs_on_workers(client, tmp_path):
    (tmp_path / "custom.py").write_text(CUSTOM_POLICY_SOURCE.format(1))
    command = [
        sys.executable,
        "-m",
        "regretless",
        "sweep",
        "bernoulli",
        "custom.Custom:c=1,2",
        "--runs",
        "300",
        "--json",
    ]
    local, remote = (
        json.loads(subprocess.check_output([*command, *extra_arguments], cwd=tmp_path))["results"]
        for extra_arguments in ([], ["--dask", client.scheduler.address])
    )
    assert [row["regret"] for row in remote] == [row["regret"] for row in local]
    assert local[0]["regret"] != local[1]["regret"]


@pytest.mark.xdist_group("dask")
def test_simulate_killed_worker_gives_same_result(client, monkeypatch):
    monkeypatch.setattr(distributed, "_TASK_SECONDS", 0.05)
    worker_pids = list(client.run(os.getpid).values())[:1]

    def kill_worker(label, fraction):
        if 0.1 < fraction < 1 and worker_pids:
            os.kill(worker_pids.pop(), signal.SIGKILL)

    options = {"runs": 20_000, "horizon": 1000}
    remote = rl.simulate("bernoulli", "thompson", **options, executor=client, progress=kill_worker)
    assert not worker_pids
    assert_results_equal(remote, rl.simulate("bernoulli", "thompson", **options))


def test_sweep_standard_executors_equal_local():
    arguments, options = ("bernoulli:arms=2,5", "ucb:c=0.5,1"), {"runs": 300, "horizon": [20, 50]}
    expected = rl.sweep(*arguments, **options).summary().drop("seconds")
    for executor in ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn")):
        with executor:
            assert (
                rl.sweep(*arguments, **options, executor=executor).summary().drop("seconds").equals(expected)
            )


def test_compute_shards_different_digest_raises():
    with pytest.raises(rl.InputError, match="another version"):
        distributed.compute_shards("another digest", b"", [0])


def test_compare_invalid_dask_address_prints_one_line(capsys):
    assert main(["compare", "bernoulli", "ucb1", "--dask", "nonsense://127.0.0.1:1"]) != 0
    assert capsys.readouterr().err.count("\n") == 1


@pytest.fixture
def batch_log(monkeypatch):
    """A batch limit or None, then the index of each computed batch. Exceeding the limit raises an interrupt."""
    log, original = [None], ThreadScheduler._run_batch

    def run_and_log_batch(self, batch_index, report_if_due):
        if len(log) - 1 == log[0]:
            raise KeyboardInterrupt
        log.append(batch_index)
        return original(self, batch_index, report_if_due)

    monkeypatch.setattr(ThreadScheduler, "_run_batch", run_and_log_batch)
    return log


def test_checkpoint_interrupted_run_computes_only_missing_shards(tmp_path, batch_log):
    def run_simulation(**options):
        return rl.simulate("bernoulli", "ucb1", runs=128 * 10, horizon=50, threads=1, **options)

    expected, all_batches = run_simulation(), batch_log[1:]
    batch_log[:] = [6]
    with pytest.raises(KeyboardInterrupt):
        run_simulation(checkpoint=tmp_path)
    corrupt_path = next(tmp_path.glob("*/2.piece"))
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:-50])
    batch_log[:] = [None]
    assert_results_equal(run_simulation(checkpoint=tmp_path), expected)
    assert batch_log[1:] == [2, *all_batches[6:]] != [2]
    assert_results_equal(run_simulation(checkpoint=tmp_path).extend(30), expected.extend(30))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_checkpoint_complete_run_computes_nothing(scenario, tmp_path, batch_log):
    arguments, options = SCENARIOS[scenario]
    first = rl.simulate(*arguments, **options, checkpoint=tmp_path)
    batch_log[:] = [0]
    assert_results_equal(rl.simulate(*arguments, **options, checkpoint=tmp_path), first)


def test_checkpoint_changed_settings_or_data_is_not_reused(tmp_path):
    def build_table(clicks):
        return pl.DataFrame({"arm": ["a", "b"], "trials": [10, 10], "successes": [1, clicks]})

    base = {"problem": "counts", "policies": "ucb", "runs": 50, "horizon": 40, "data": build_table(5)}
    changes = [
        {},
        {"seed": 1},
        {"policies": "ucb:c=1"},
        {"horizon": 41},
        {"runs": 51},
        {"delay": 3},
        {"data": build_table(6)},
    ]
    for change in changes:
        assert_results_equal(rl.simulate(**base | change, checkpoint=tmp_path), rl.simulate(**base | change))
    assert len(list(tmp_path.iterdir())) == len(changes)


def test_checkpoint_changed_code_is_not_reused(tmp_path):
    def run_compare(bonus):
        (tmp_path / "custom.py").write_text(CUSTOM_POLICY_SOURCE.format(bonus))
        command_line = "-B -m regretless compare bernoulli custom.Custom --runs 20 --json --checkpoint shards"
        (row,) = json.loads(subprocess.check_output([sys.executable, *command_line.split()], cwd=tmp_path))[
            "results"
        ]
        return row["regret"], len(list((tmp_path / "shards").iterdir()))

    (first, first_count), (repeated, repeat_count), (edited, edited_count) = (
        run_compare(1),
        run_compare(1),
        run_compare(9),
    )
    assert (first_count, repeat_count, edited_count) == (1, 1, 2)
    assert first == repeated != edited


@pytest.mark.parametrize("source_line", ["import late_bonus", "from late_bonus import BONUS"])
def test_digest_edited_runtime_import_differs(source_line, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    namespace, digests = {"__name__": "__main__"}, []
    exec(f"def choose():\n    {source_line}", namespace)
    for bonus in 1, 1, 9:
        (tmp_path / "late_bonus.py").write_text(f"BONUS = {bonus}")
        digests.append(compute_digest(namespace["choose"]))
        del sys.modules["late_bonus"]
    assert digests[0] == digests[1] != digests[2]


def test_lazy_import_resolved_or_not_is_hashed_and_pickled(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def define_class(bonus):
        (tmp_path / "lazy_bonus.py").write_text(f"BONUS = {bonus}")
        sys.modules.pop("lazy_bonus", None)
        namespace = {"__name__": "__main__"}
        exec(
            "lazy from lazy_bonus import BONUS\nclass Custom:\n  c: int\n  def bonus(_): return BONUS",
            namespace,
        )
        return namespace["Custom"]

    unresolved_digest, resolved_class = compute_digest(define_class(1)), define_class(1)
    assert (resolved_class().bonus(), resolved_class.__annotations__) == (1, {"c": int})
    assert compute_digest(resolved_class) == unresolved_digest != compute_digest(define_class(9))
    buffer = io.BytesIO()
    distributed._UserCodePickler(buffer).dump(define_class(7))
    assert pickle.loads(buffer.getvalue())().bonus() == 7
