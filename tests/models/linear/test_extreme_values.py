"""Features and rewards near their limits give finite statistics, and a choice among the eligible arms."""

import math
import pickle

import numpy as np
import pytest

import regretless as rl
from regretless.core.config import Principle
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.models.k_armed.sample_average import build_average_model
from regretless.policies.base import Policy

ELIGIBLE = [1, 2]
LINEAR_SETTINGS = [
    "shared=false",
    "shared=true",
    "shared=true:diagonal=true",
    "shared=true:forgetting=0.9",
    "shared=true:ridge=1e-12:intercept=false",
]
SPECS = [
    "auto",
    "auto:shared=false:forgetting=0.9",
    *(
        f"{name}:{settings}"
        for name in ("linucb", "linear-thompson", "squarecb", "linear-epsilon")
        for settings in LINEAR_SETTINGS
    ),
]
SAMPLERS = {
    "constant": lambda rng: 1e49,
    "uniform": lambda rng: rng.uniform(-1e49, 1e49),
    "mixed": lambda rng: rng.choice([0, 1, -1e49, 1e49, 1e39, 1e-49]),
}


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("reward_scale", [1, 1e100])
def test_choose_with_extreme_features_returns_eligible_arm(spec, sampler, reward_scale):
    bandit, rng = rl.Bandit(4, spec, seed=0, contextual=True, rewards="real"), np.random.default_rng(0)
    for _ in range(100):
        context = {key: SAMPLERS[sampler](rng) for key in "abc"}
        features = {arm: {key: SAMPLERS[sampler](rng) for key in "xyz"} for arm in range(4)}
        probabilities = bandit.probabilities(context, features=features, eligible=ELIGIBLE)
        assert probabilities[1] + probabilities[2] == pytest.approx(1)
        decision = bandit.choose(context, features=features, eligible=ELIGIBLE)
        assert decision.arm in ELIGIBLE
        bandit.update(decision, reward_scale * rng.uniform(-1, 1))
    statistics = bandit.snapshot().statistics.shared
    assert [key for key, array in statistics.items() if not np.isfinite(array).all()] == []
    assert pickle.loads(pickle.dumps(bandit)).decisions == 100


@pytest.mark.parametrize(
    "spec", [f"{name}:shared=true:forgetting=0.9" for name in ("linucb", "linear-thompson")]
)
def test_solve_with_many_features_of_all_magnitudes_stays_finite(spec):
    bandit, rng = rl.Bandit(4, spec, seed=0), np.random.default_rng(0)
    for _ in range(30):
        context, *features = 10 ** rng.uniform(-49, 49, (5, 12))
        decision = bandit.choose(context, features=dict(enumerate(features)), eligible=ELIGIBLE)
        assert decision.arm in ELIGIBLE
        bandit.update(decision, rng.random())
        assert all(np.isfinite(array).all() for array in bandit.snapshot().statistics.shared.values())


@pytest.mark.parametrize("scale", [1e10, 1e20, 1e49])
@pytest.mark.parametrize("batched", [False, True])
def test_shared_model_with_large_collinear_features_estimates_mean_reward(scale, batched):
    bandit = rl.Bandit(2, "linucb:shared=true", rewards="real", floor=1, seed=0)
    context, rng = dict.fromkeys("abc", scale), np.random.default_rng(0)
    features = {0: {"x": scale, "y": -scale}, 1: {"x": scale / 3, "y": scale}}
    decisions = bandit.choose_batch([context] * 200, features=features)
    rewards = decisions.arm + rng.normal(size=200)
    if batched:
        bandit.update_batch(decisions, rewards)
    else:
        for decision, reward in zip(decisions, rewards.tolist(), strict=True):
            bandit.update(decision, reward)
    expected = [rewards[decisions.arm == arm].mean() for arm in range(2)]
    assert bandit.explain(context, features=features)["estimate"].to_list() == pytest.approx(
        expected, abs=1e-3
    )


@jit_entry
def fill_scores(state: PolicyState) -> None:
    for flat_index in range(state.flat_size):
        state.scores[flat_index] = state.hyperparameters[0]


class ConstantScores(Policy, frozen=True):
    principle = Principle.NAIVE
    score: str = "nan"
    weighted: bool = False

    def build_kernels(self, task):
        return PolicyKernels(
            build_average_model(),
            hyperparameters=(float(self.score),),
            **{"compute_weights" if self.weighted else "compute_scores": fill_scores},
        )


@pytest.mark.parametrize("score", [math.nan, math.inf, -math.inf, 0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("eligible", [ELIGIBLE, [0, 1, 2, 3]])
def test_choose_with_degenerate_scores_is_uniform_over_eligible_arms(score, weighted, eligible):
    bandit = rl.Bandit(4, ConstantScores(str(score), weighted), floor=0, seed=0)
    decisions = [bandit.choose(eligible=eligible) for _ in range(50)]
    assert {decision.arm for decision in decisions} == set(eligible)
    assert [decision.probability for decision in decisions] == pytest.approx([1 / len(eligible)] * 50)
