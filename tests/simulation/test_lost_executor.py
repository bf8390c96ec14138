"""An executor that fails during a simulation causes a one-line error."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from distributed import Client, LocalCluster

import regretless as rl


@pytest.fixture
def cluster():
    """A scheduler without workers, so that submitted tasks stay pending."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=0, **options) as cluster:
        yield cluster


@pytest.mark.parametrize("use_client", [True, False], ids=["client", "executor"])
def test_simulate_lost_scheduler_raises_input_error(cluster, use_client):
    with Client(cluster.scheduler_address, timeout=2, set_as_default=False) as client:
        executor = client if use_client else client.get_executor()
        with pytest.raises(rl.InputError, match=r"scheduler; restart it"):
            rl.simulate("bernoulli", "ucb1", executor=executor, progress=lambda *_: cluster.close())
    with pytest.raises(rl.InputError, match="lost its connection"):
        rl.simulate("bernoulli", "ucb1", executor=client)


def test_command_lost_scheduler_prints_one_line(cluster):
    arguments = ["-m", "regretless", "compare", "bernoulli", "ucb1", "--dask", cluster.scheduler_address]
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Waiting for a worker" in process.stderr.readline()
            cluster.close()
            lines = process.communicate(timeout=120)[1].splitlines()
        finally:
            process.kill()
    (error,) = (line for line in lines if not line.startswith("Compiling"))
    assert error.startswith("error: the Dask client lost its connection")
    assert process.returncode == 2


def test_simulate_broken_process_pool_raises_input_error():
    with (
        ProcessPoolExecutor(1, get_context("spawn"), os._exit, (1,)) as executor,
        pytest.raises(rl.InputError, match="worker of the executor died"),
    ):
        rl.simulate("bernoulli", "ucb1", executor=executor)
