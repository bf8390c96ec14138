"""A container's memory limit, and Numba's switch that disables compilation."""

import os
import subprocess
import sys

import pytest

import regretless as rl
from regretless.core import memory_limits

V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def write_cgroup_files(membership, limits):
        (tmp_path / "cgroup").write_text(membership)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    monkeypatch.setattr(memory_limits, "_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory_limits, "_CGROUP_ROOT", tmp_path)
    memory_limits.get_usable_memory.cache_clear()
    yield write_cgroup_files
    memory_limits.get_usable_memory.cache_clear()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 10**8}),
        ("0::/pod/app\n", {"pod/memory.max": 10**8, "pod/app/memory.max": "max"}),
        ("4:memory:/docker/abc\n1:cpu:/\n0::/\n", {"memory/memory.limit_in_bytes": 10**8}),
        (
            "4:memory:/job\n",
            {"memory/memory.limit_in_bytes": V1_UNLIMITED, "memory/job/memory.limit_in_bytes": 10**8},
        ),
    ],
    ids=["v2-container", "v2-ancestor", "v1-container", "v1-nested"],
)
def test_simulate_over_cgroup_limit_raises(create_cgroups, membership, limits):
    create_cgroups(membership, limits)
    with pytest.raises(rl.InputError, match=r"the limit here is 0\.05 GB"):
        rl.simulate("bernoulli", "ucb1", runs=10**6, horizon=1)


@pytest.mark.skipif(os.name != "posix", reason="needs sysconf")
@pytest.mark.parametrize("membership", [None, "0::/\n", "4:memory:/\n"])
def test_get_usable_memory_without_limit_returns_physical_memory(create_cgroups, membership):
    if membership:
        create_cgroups(membership, {"memory.max": "max", "memory/memory.limit_in_bytes": V1_UNLIMITED})
    assert memory_limits.get_usable_memory() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_require_memory_model_limit_above_cgroup_limit_uses_cgroup_limit(create_cgroups, monkeypatch):
    create_cgroups("0::/\n", {"memory.max": 10**8})
    monkeypatch.setattr(memory_limits, "memory_limit", 5e8)
    with pytest.raises(rl.InputError, match=r"0\.05 GB"):
        memory_limits.require_memory(6e7, "this model", "use fewer arms")


@pytest.mark.parametrize(
    "command", ["compare bernoulli ucb1", "compare riverswim psrl", "list", "reproduce league"]
)
def test_command_with_jit_disabled_prints_one_line(command):
    process = subprocess.run(
        [sys.executable, "-m", "regretless", *command.split()],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    (line,) = process.stderr.splitlines()
    assert line.startswith("error: NUMBA_DISABLE_JIT is set")
    assert process.returncode == 2
