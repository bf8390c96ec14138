"""Each release's saved bandits, ledgers, agents and pickles load with exactly the statistics that were stored."""

import json
import pickle

import numpy as np
import pytest

import regretless as rl
from regretless.core.config import Family
from regretless.policies.registry import get_policy_classes
from tests.compatibility.archives import (
    assert_archive_preserved,
    find_samples,
    get_sample_id,
    read_archive,
    save_and_read,
)
from tests.compatibility.generate_fixtures import PROBE_CONTEXT, describe_agent, get_arm_features, run_agent


def read_expected(path):
    return json.loads(path.with_name("expected_samples.json").read_text())


@pytest.mark.parametrize("path", find_samples("*.bandit"), ids=get_sample_id)
def test_load_released_bandit_restores_statistics_exactly(path, tmp_path):
    assert_archive_preserved(save_and_read(rl.Bandit.load(path), tmp_path), read_archive(path.read_bytes()))


@pytest.mark.parametrize("path", find_samples("*.bandit"), ids=get_sample_id)
def test_unpickle_released_bandit_restores_statistics_exactly(path, tmp_path):
    bandit = pickle.loads(path.with_suffix(".pickle").read_bytes())
    assert_archive_preserved(save_and_read(bandit, tmp_path), read_archive(path.read_bytes()))
    assert bandit.choose(PROBE_CONTEXT, features=get_arm_features(bandit)).arm in bandit.arms


@pytest.mark.parametrize("path", find_samples("plain.pickle"), ids=get_sample_id)
def test_unpickle_released_plain_policy_restores_its_attributes(path):
    bandit, totals = pickle.loads(path.read_bytes()), read_expected(path)["plain"]["totals"]
    assert bandit.policy.prototype.totals == [arm.total for arm in bandit.records] == totals
    assert bandit.snapshot().statistics.per_arm["total"].tolist() == totals
    probabilities = list(bandit.probabilities().values())
    assert np.argmax(probabilities) == np.argmin(totals)


@pytest.mark.parametrize("path", find_samples("ledger"), ids=get_sample_id)
def test_load_released_ledger_restores_state_exactly(path, tmp_path):
    manifest, arrays = read_archive(path.read_bytes())
    ledger = rl.Ledger.load(path, clock=lambda: manifest["values"]["ledger"]["now"])
    assert_archive_preserved(save_and_read(ledger, tmp_path), (manifest, arrays))


@pytest.mark.parametrize("path", find_samples("*.agent"), ids=get_sample_id)
def test_load_released_agent_restores_statistics_exactly(path, tmp_path):
    agent, expected = rl.Agent.load(path), read_expected(path)["agents"][path.stem]
    assert_archive_preserved(save_and_read(agent, tmp_path), read_archive(path.read_bytes()))
    actual = describe_agent(agent)
    assert (actual["steps"], actual["visits"]) == (expected["steps"], expected["visits"])
    np.testing.assert_allclose(actual["q_values"], expected["q_values"], rtol=1e-9)  # Solved, not stored.
    run_agent(agent, 10)
    assert agent.visits().sum() == expected["steps"] + 10


@pytest.mark.parametrize(
    ("family", "pattern"),
    [(Family.K_ARMED, "{}.pickle"), (Family.CONTEXTUAL, "contextual-{}.pickle"), (Family.MDP, "{}.agent")],
)
def test_samples_cover_every_policy(family, pattern):
    assert [name for name in get_policy_classes(family) if not find_samples(pattern.format(name))] == []
