"""The kernel cache, tested on a copy of the package in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regretless
from regretless.jit import kernel_cache
from regretless.jit.decorators import jit_entry
from regretless.numerics import counter_rng

KERNEL_SOURCE = """
from regretless.jit.decorators import jit_entry
lazy from regretless.core.probe_helper import get_increment

def build_add_kernel(function, multiplier):
    @jit_entry
    def add_increment(x):
        return x + multiplier * function()
    return add_increment

add_once, add_twice = build_add_kernel(get_increment, 1), build_add_kernel(get_increment, 2)
"""
HELPER_TEMPLATE = """
from regretless.jit.decorators import jit_inline

@jit_inline
def get_increment():
    return {}
"""
PROBE_PROGRAM = """
import numba, os
initial_config, initial_environment = dict(vars(numba.config)), dict(os.environ)
from regretless.core.probe import add_once, add_twice
print(add_once(10), add_twice(10), len(add_once.stats.cache_hits) + len(add_twice.stats.cache_hits))
assert all(vars(numba.config)[name] == value for name, value in initial_config.items())
assert initial_environment == dict(os.environ)
"""


@pytest.fixture
def run_probe(tmp_path):
    """A function that rewrites the helper module, and returns both kernels' results and the cache hit count."""
    package_directory = tmp_path / "regretless"
    for name in "core", "jit":
        shutil.copytree(Path(regretless.__file__).parent / name, package_directory / name)
    (package_directory / "__init__.py").touch()
    (package_directory / "core" / "probe.py").write_text(KERNEL_SOURCE)

    def run_program(increment, cache_directory=tmp_path / "cache"):
        (package_directory / "core" / "probe_helper.py").write_text(HELPER_TEMPLATE.format(increment))
        environment = os.environ | {"REGRETLESS_CACHE": str(cache_directory), "PYTHONPATH": str(tmp_path)}
        process = subprocess.run(
            [sys.executable, "-B", "-c", PROBE_PROGRAM], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return [int(token) for token in process.stdout.split()]

    return run_program


def test_cache_edited_helper_or_corrupt_entry_recompiles(run_probe, tmp_path):
    assert run_probe(1) == [11, 12, 0]
    assert run_probe(1) == [11, 12, 2]
    assert run_probe(5) == [15, 20, 0]
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert run_probe(5) == [15, 20, 0]
    (tmp_path / "file").touch()  # A directory cannot be created inside a file.
    assert run_probe(5, cache_directory=tmp_path / "file" / "cache") == [15, 20, 0]


def test_simulate_second_process_compiles_nothing_and_has_one_signature():
    program = """
import regretless as rl
from regretless.jit.compile_events import on_compile
from regretless.simulation.engines import k_armed
compilations = []
with on_compile(lambda: compilations.append(1)):
    for problem in "bernoulli", "random-walk":
        rl.simulate(problem, ["ucb1", "thompson"], runs=20, horizon=20)
print(len(compilations), len(k_armed._run_steps.signatures))
"""
    outputs = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert outputs[1].split() == ["0", "1"]


def test_fingerprint_user_index_policy_is_none():
    from regretless.core.rewards import BINARY_REWARDS
    from regretless.policies.base import Task
    from tests.policies.custom_policies import CustomUCB

    assert (
        kernel_cache.compute_fingerprint(CustomUCB().build_kernels(Task(2, BINARY_REWARDS)).compute_scores)
        is None
    )
    assert (
        kernel_cache.compute_fingerprint(
            regretless.policies.UCB1().build_kernels(Task(2, BINARY_REWARDS)).compute_scores
        )
        is not None
    )


@pytest.mark.parametrize("private_name", ["serialize", "compiler"])
def test_cache_changed_numba_api_falls_back_to_compiling(private_name, tmp_path, monkeypatch):
    monkeypatch.setenv("REGRETLESS_CACHE", str(tmp_path))
    monkeypatch.setattr(kernel_cache, private_name, None)
    for _ in range(2):
        kernel = jit_entry(counter_rng.draw_bits.py_func)
        assert kernel(0, 0) == 0xE220A8397B1DCDAF  # SplitMix64's first output for seed 0.
        assert not kernel.stats.cache_hits
