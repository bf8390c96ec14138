"""Saving is durable, never overwrites a decision log, and writes only what loading accepts."""

import os
import shutil
import stat

import pytest

import regretless as rl
from regretless.core.config import Family
from regretless.core.files import open_atomic
from regretless.policies.registry import get_policy_classes
from tests.compatibility.archives import SAMPLES_DIRECTORY
from tests.compatibility.generate_fixtures import (
    ACTION_COUNT,
    AGENT_VARIANTS,
    EPISODIC_OPTIONS,
    STATE_COUNT,
    run_agent,
)


def test_save_agent_onto_decision_log_raises(tmp_path):
    original = SAMPLES_DIRECTORY / "0.1" / "decisions.jsonl"
    path = shutil.copy(original, tmp_path)
    with pytest.raises(rl.InputError, match="holds a decision log"):
        rl.Agent(2, 2, "q-learning").save(path)
    assert (tmp_path / original.name).read_bytes() == original.read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot sync a directory")
def test_replacing_syncs_file_before_rename_and_directory_after(tmp_path, monkeypatch):
    path, events = tmp_path / "output", []

    def record_sync(descriptor):
        status = os.fstat(descriptor)
        events.append((stat.S_ISDIR(status.st_mode), status.st_ino, path.exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with open_atomic(path) as file:
        file.write(b"content")
    assert events == [(False, path.stat().st_ino, False), (True, tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize(
    ("spec", "options"),
    [*((name, EPISODIC_OPTIONS) for name in get_policy_classes(Family.MDP)), *AGENT_VARIANTS.values()],
)
def test_load_agent_accepts_state_after_any_step(spec, options, tmp_path):
    agent = rl.Agent(STATE_COUNT, ACTION_COUNT, spec, seed=0, **{"rewards": (0, 1)} | options)
    for step_count in range(12):
        run_agent(agent, step_count, terminates=options.get("terminates", True))
        agent.save(tmp_path / "agent")
        agent = rl.Agent.load(tmp_path / "agent")
    assert agent.steps == sum(range(12))
