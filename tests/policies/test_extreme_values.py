"""Any settings that are accepted, with any rewards that are accepted, give valid probabilities."""

import contextlib
import math

import numpy as np
import pytest

import regretless as rl
from regretless.core.config import build_settings
from regretless.policies.registry import get_policy_classes

VALUES = [0, 1e-300, 1e-40, 1e-3, 0.5, 0.999999, 1, 3, 1e9, 1e40, 1e100, -1e100, True, False]
REWARDS = {
    "binary": [[0.0], [1.0], [0, 1], [1e-300, 1 - 1e-16, 0.5]],
    "real": [[0.0], [1e100, -1e100], [1e-200, 0], [1e100], [1e15, 1e15 + 1, 3]],
}
# Their settings size tables and searches, which is slow at the extremes; they have their own tests.
PLANNERS = {"gittins", "finite-gittins", "bayes-optimal", "bayes-q", "bayes-search"}


def sample_extreme_policy(cls, rng):
    values = {}
    for setting in cls.describe_settings():
        for index in rng.permutation(len(VALUES))[: 3 * rng.integers(2)]:
            with contextlib.suppress(rl.InputError):
                build_settings(cls, values | {setting.name: VALUES[index]})
                values[setting.name] = VALUES[index]
    return build_settings(cls, values)


@pytest.mark.parametrize("name", [name for name in get_policy_classes("k-armed") if name not in PLANNERS])
def test_policy_with_extreme_values_has_valid_probabilities(name):
    rng, accepted_count = np.random.default_rng(0), 0
    for _ in range(60):
        policy, reward_type = (
            sample_extreme_policy(get_policy_classes("k-armed")[name], rng),
            str(rng.choice(list(REWARDS))),
        )
        try:
            bandit = rl.Bandit(
                int(rng.choice([1, 2, 5])),
                policy,
                rewards=reward_type,
                floor=rng.choice([0, 0.5]),
                horizon=50,
                seed=0,
            )
        except rl.InputError:
            continue
        rewards, accepted_count = (
            REWARDS[reward_type][rng.integers(len(REWARDS[reward_type]))],
            accepted_count + 1,
        )
        for _ in range(25):
            probabilities = bandit.probabilities_batch(1)[0]
            assert (probabilities >= 0).all() and math.isclose(probabilities.sum(), 1), (
                policy.spec,
                rewards,
                probabilities,
            )
            batch = bandit.choose_batch(int(rng.choice([1, 7])))
            bandit.update_batch(batch, rng.choice(rewards, len(batch)))
    assert accepted_count >= 10
