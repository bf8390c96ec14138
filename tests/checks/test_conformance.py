import math
import random

import numpy as np
import pytest
from scipy import stats

import regretless as rl
from regretless.checks.conformance import CHECKS, ConformanceError
from regretless.policies.registry import get_policy_classes, resolve_policy
from tests.policies.custom_policies import CustomUCB, PlainThompson

VARIANTS = [
    "thompson:forgetting=0.9",
    "thompson:alpha=0.01:beta=0.01",
    "thompson:posterior=normal",
    "thompson:noise=1",
    "bayes-ucb:c=2",
    "kl-ucb:forgetting=0.5",
    "ucb1:step_size=0.1",
]


@pytest.mark.parametrize(
    "policy", [*get_policy_classes("k-armed"), *VARIANTS, CustomUCB(c=1), PlainThompson], ids=str
)
def test_check_policy_valid_policy_passes(policy):
    assert len(rl.check_policy(policy)) == len(CHECKS)


class DeterministicTieBreak(PlainThompson):
    def choose(self, arms, rng):
        return max(arms, key=lambda arm: self.wins[arm])


class UsesGlobalRng(PlainThompson):
    def choose(self, arms, rng):
        return random.choice(arms)


class IgnoresEligibility(PlainThompson):
    def choose(self, arms, rng):
        return int(rng.integers(3))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (DeterministicTieBreak, "favours no fresh arm"),
        (UsesGlobalRng, "is unchanged by reading"),
        (IgnoresEligibility, "must return an element of its `arms`"),
    ],
)
def test_check_policy_invalid_policy_raises(policy, message):
    with pytest.raises(ConformanceError, match=message):
        rl.check_policy(policy)


def test_index_policy_ucb_formula_matches_builtin():
    result = rl.simulate(
        "bernoulli", ["tests.policies.custom_policies.CustomUCB:c=2", "ucb1"], runs=40, horizon=300, delay=3
    )
    assert np.array_equal(result[0].regret, result[1].regret)


def test_plain_policy_thompson_matches_builtin_regret():
    result = rl.simulate("bernoulli:arms=3", [PlainThompson(), "thompson", "random"], runs=100, horizon=100)
    difference = result[0].regret - result[1].regret
    assert abs(difference.mean()) < 4 * stats.sem(difference) < result[2].regret.mean() / 4


def test_resolve_policy_plain_class_applies_settings():
    policy = resolve_policy(
        "tests.policies.custom_policies.PlainThompson:prior=0.5", "k-armed", allow_import=True
    )
    assert policy.prototype.prior == 0.5


def test_resolve_policy_class_path_without_allow_import_raises():
    with pytest.raises(rl.InputError, match="unknown policy"):
        resolve_policy("tests.policies.custom_policies.CustomUCB", "k-armed")


def test_simulate_invalid_index_policy_raises_one_line():
    class MisspelledAttribute(rl.IndexPolicy):
        def index(self, arm, t):
            return arm.meen

    class ReturnsNan(rl.IndexPolicy):
        def index(self, arm, t):
            return math.sqrt(-arm.pulls)

    for policy, cause in (
        (MisspelledAttribute, "meen"),
        (ReturnsNan, "NaN"),
        (rl.IndexPolicy, "no index"),
        (3, "not a policy"),
    ):
        with pytest.raises(rl.InputError, match=cause) as error_info:
            rl.simulate("bernoulli", [policy], runs=1, horizon=20)
        assert "\n" not in str(error_info.value)
