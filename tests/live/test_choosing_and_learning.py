"""Known failure modes of bandit libraries, tested on every k-armed policy."""

import math
import pickle
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import regretless as rl
from regretless.policies.registry import get_policy_classes

# Exact and searching planners are too slow for thousands of steps; the conformance suite covers them.
PLANNERS = {"bayes-optimal", "bayes-q", "bayes-search"}
POLICIES = [name for name in get_policy_classes("k-armed") if name not in PLANNERS]
parametrize_policies = pytest.mark.parametrize("policy", POLICIES)
MEANS = {"a": 0.3, "b": 0.5, "c": 0.4, "new": 1.0}


def create_bandit(policy, **options):
    horizon = 10_000 if policy == "finite-gittins" else None
    return rl.Bandit(["a", "b", "c"], policy, **{"seed": 0, "horizon": horizon} | options)


def run_steps(bandit, steps, seed=0):
    choices = []
    for uniform_sample in np.random.default_rng(seed).random(steps):
        decision = bandit.choose()
        bandit.update(decision, float(uniform_sample < MEANS[decision.arm]))
        choices.append([decision.arm, decision.probability])
    return choices


def serialize_state(bandit):
    return pickle.dumps(bandit.snapshot())


@parametrize_policies
def test_choose_untrained_is_uniform(policy):
    bandit = create_bandit(policy)
    assert list(bandit.probabilities().values()) == pytest.approx([1 / 3] * 3)
    decisions = [bandit.choose() for _ in range(3000)]
    assert [decision.probability for decision in decisions] == pytest.approx([1 / 3] * 3000)
    assert stats.chisquare(list(Counter(decision.arm for decision in decisions).values())).pvalue > 1e-4


def test_probabilities_with_eligible_excludes_other_arms():
    bandit = create_bandit("epsilon-greedy:epsilon=0.2", rewards="real", floor=0)
    bandit.warm_start(arm=["a", "b", "c"], reward=[5, 3, 3])
    assert bandit.probabilities(eligible=["b", "c"]) == {"a": 0, "b": 0.5, "c": 0.5}
    with pytest.raises(rl.InputError, match="no arm is eligible"):
        bandit.choose(eligible=[])


def test_ucb1_index_of_idle_arm_grows_with_total_pulls():
    def compute_first_arm_index():
        return learner._state.posterior_mean[0] + learner._state.posterior_std[0] * math.sqrt(
            2 * math.log(learner._state.discounted_update_count)
        )

    bandit = rl.Bandit(["A", "B"], "ucb1", rewards="real", floor=0)
    learner = bandit._learner
    bandit.warm_start(arm=["A", "A", "B", "B"], reward=[0, 1, 2, 2])
    assert compute_first_arm_index() == pytest.approx(1.677, abs=5e-4)
    assert bandit.probabilities()["A"] == 0
    bandit.warm_start(arm=["B"] * 96, reward=[2] * 96)
    assert compute_first_arm_index() == pytest.approx(2.646, abs=5e-4)
    assert bandit.probabilities()["A"] == 1  # B's index is 2.307.


@pytest.mark.parametrize(("temperature", "expected"), [(1, [0.269, 0.731]), (1e-9, [0, 1])])
def test_softmax_large_rewards_does_not_overflow(temperature, expected):
    bandit = rl.Bandit(2, f"softmax:temperature={temperature}", rewards="real", floor=0)
    bandit.warm_start(arm=[0, 1], reward=[1000, 1001])
    assert list(bandit.probabilities().values()) == pytest.approx(expected, abs=5e-4)


@parametrize_policies
def test_add_arms_best_arm_gets_highest_probability(policy):
    bandit = create_bandit(policy)
    run_steps(bandit, 3000)
    before = bandit.explain().drop("probability")
    bandit.add_arms(["new"])
    assert bandit.explain().drop("probability").head(3).equals(before)
    run_steps(bandit, 4000, seed=1)
    probabilities = bandit.probabilities()
    assert probabilities["new"] == max(probabilities.values())


def test_add_arms_default_policy_gets_partial_traffic():
    bandit, rng = rl.Bandit(["a", "b", "c"], seed=0), np.random.default_rng(0)
    for _ in range(100):
        bandit.update_batch(bandit.choose_batch(1000), rng.random(1000) < 0.02)
    bandit.add_arms(["new"])
    assert 0.02 < np.mean(bandit.choose_batch(5000).arm == "new") < 0.7


@parametrize_policies
def test_read_and_save_between_steps_preserve_choices(policy, tmp_path):
    inspected, untouched = create_bandit(policy), create_bandit(policy)
    for iteration in range(20):
        inspected.probabilities(eligible=["a", "c"]), inspected.probabilities_batch(3), inspected.explain()
        inspected.save(tmp_path / "bandit")
        assert run_steps(inspected, 5, iteration) == run_steps(untouched, 5, iteration)


@parametrize_policies
def test_update_invalid_reward_raises_and_preserves_state(policy):
    bandit = create_bandit(policy)
    run_steps(bandit, 10)
    decision, batch = bandit.choose(), bandit.choose_batch(3)
    before = serialize_state(bandit)
    invalid_rewards_by_message = {
        "finite number": [math.nan, math.inf, -math.inf, 10**999, None, "1"],
        r"set rewards to its range": [19.99, -1],
    }
    for message, rewards in invalid_rewards_by_message.items():
        for reward in rewards:
            with pytest.raises(rl.InputError, match=message):
                bandit.update(decision, reward)
            with pytest.raises(rl.InputError, match=f"row 2: .*{message}"):
                bandit.update_batch(batch, [1, 0, reward])
            with pytest.raises(rl.InputError, match=f"row 1: .*{message}"):
                bandit.warm_start(arm=["a", "b"], reward=[1, reward])
    assert serialize_state(bandit) == before


@pytest.mark.parametrize("policy", ["thompson", "bayes-ucb", "kl-ucb", "auto"])
def test_warm_start_fractional_reward_counts_as_partial_success(policy):
    fractional, binary = create_bandit(policy), create_bandit(policy)
    fractional.warm_start(arm=list("aaaabbc"), reward=[0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0])
    binary.warm_start(arm=list("aaaabbc"), reward=[1, 0, 1, 0, 1, 0, 0])
    assert fractional.explain()["estimate"].to_list() == binary.explain()["estimate"].to_list()
    if policy != "auto":  # It also learns the reward variance.
        assert fractional.probabilities() == binary.probabilities()


@pytest.mark.parametrize(
    ("arms", "policy", "options", "message"),
    [
        ([], "ucb1", {}, "at least one"),
        (["a", "a"], "ucb1", {}, "two arms are named 'a'"),
        ([1, "1"], "ucb1", {}, "two arms are named"),
        ("abc", "ucb1", {}, "list of labels"),
        ([None], "ucb1", {}, "string or a finite number"),
        (10**9, "ucb1", {}, "at most 1,000,000"),
        (2, "epsilon-greedy:epsilon=1.5", {}, "at most 1"),
        (2, "ucb1", {"floor": -0.1}, "floor must be"),
        (2, "ucb1", {"rewards": (1, 1)}, "finite range"),
        (2, "ucb1", {"horizon": 0}, "horizon must be"),
        (2, "kl-ucb", {"rewards": "real"}, "known range"),
    ],
)
def test_bandit_invalid_arguments_raises(arms, policy, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.Bandit(arms, policy, **options)


@pytest.mark.parametrize(
    "policy", ["thompson:alpha=2:beta=3", "thompson:noise=1:prior_deviation=2", "ucb1", "bayes-ucb"]
)
def test_forgetting_arm_without_data_stays_at_prior(policy):
    bandit = create_bandit(f"{policy}:forgetting=0.9", floor=0)
    bandit.warm_start(arm=["a"] * 5000, reward=[1, 0] * 2500)
    per_arm = bandit.snapshot().statistics.per_arm
    assert (per_arm["count"].tolist(), per_arm["total"][1:].tolist()) == ([pytest.approx(10), 0, 0], [0, 0])
    bandit.add_arms(["new"])
    assert bandit.probabilities(eligible=["b", "new"])["new"] == pytest.approx(0.5)


NON_DEFAULT_SPECS = [
    "greedy:step_size=0.2:initial=0.4",
    "epsilon-greedy:epsilon=0.3:step_size=0.2:initial=0.4",
    "decaying-epsilon:c=0.5:gap=0.1:step_size=0.2:initial=0.4",
    "softmax:temperature=0.3:step_size=0.2:initial=0.4",
    "gradient:step_size=0.3:baseline=false",
    "explore-then-commit:pulls=190",
    "exp3:gamma=0.2",
    "optimistic:initial=2:count=3:step_size=0.05:epsilon=0.1",
    "ucb1:forgetting=0.99:step_size=0.1",
    "ucb:probability=0.1:forgetting=0.99:step_size=0.1",
    "kl-ucb:c=3:forgetting=0.99",
    "bayes-ucb:alpha=2:beta=3:forgetting=0.99",
    "thompson:alpha=2:beta=3:forgetting=0.99",
    "thompson:prior_mean=0.3:prior_deviation=2:prior_noise=0.4:forgetting=0.99",
]
RESUME_SCRIPT = """
import pathlib, sys
import regretless as rl
from tests.live.test_choosing_and_learning import run_steps
for path in sys.argv[1:]:
    print(run_steps(rl.Bandit.load(path), 500, seed=1))
"""


def test_load_in_new_process_resumes_exactly(tmp_path, request):
    expected, paths = [], []
    for number, policy in enumerate([*POLICIES, *NON_DEFAULT_SPECS]):
        bandit = create_bandit(policy, rewards=(-1, 3), floor=0.05, horizon=900, seed=None)
        run_steps(bandit, 500)
        bandit.choose()  # Still pending at the save.
        paths.append(tmp_path / str(number))
        bandit.save(paths[-1])
        expected.append(str(run_steps(bandit, 500, seed=1)))
    output = subprocess.check_output(
        [sys.executable, "-c", RESUME_SCRIPT, *paths], text=True, cwd=request.config.rootpath
    )
    matches = [
        line == expected_line for line, expected_line in zip(output.splitlines(), expected, strict=True)
    ]
    assert matches == [True] * len(paths)


@parametrize_policies
def test_bandit_shared_by_threads_counts_every_update(policy, tmp_path):
    bandit, counts = create_bandit(policy), []

    def update_and_save(number):
        for iteration in range(2):
            run_steps(bandit, 500, seed=2 * number + iteration)
            bandit.save(tmp_path / "bandit")
            counts.append(rl.Bandit.load(tmp_path / "bandit").explain()["outcomes"].sum())

    threads = [threading.Thread(target=update_and_save, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(counts), max(counts), bandit.decisions) == (16, 8000, 8000)
    assert bandit.snapshot().statistics.per_arm["count"].sum() == 8000
