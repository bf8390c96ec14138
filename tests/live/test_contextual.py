"""Properties of every contextual policy in a `Bandit`."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regretless as rl
from regretless.core.config import Family
from regretless.policies.registry import get_policy_classes

POLICY_NAMES = list(get_policy_classes(Family.CONTEXTUAL))
parametrize_policies = pytest.mark.parametrize("policy", POLICY_NAMES)
CONTEXTS = np.random.default_rng(0).normal(size=(3000, 3))
FEATURES = {0: {"size": 1.0, "kind": "x"}, 1: {"size": -1.0, "kind": "y"}, 2: {"size": 0.5, "kind": "x"}}


def create_bandit(policy, arms=3, **options):
    return rl.Bandit(arms, policy, contextual=True, **{"seed": 0} | options)


def build_context(step):
    a, b, c = CONTEXTS[step % 3000].tolist()
    return {"a": a, "b": b if step % 7 else None, "town": f"t{step % (2 + step // 150)}"} | (
        {"c": c} if step > 600 else {}
    )


def run_steps(bandit, steps, context=CONTEXTS.__getitem__, get_reward=float, **options):
    """Return each step's arm and probability. The best arm is the argmax of the step's row of `CONTEXTS`."""
    choices = []
    for step in steps:
        decision = bandit.choose(context(step), **options)
        bandit.update(decision, get_reward(decision.arm == CONTEXTS[step].argmax()))
        choices.append((decision.arm, decision.probability))
    return choices


def get_state(bandit):
    values, per_arm, shared = bandit.snapshot().statistics
    return values, {name: array.tobytes() for name, array in (per_arm | shared).items()}


@parametrize_policies
def test_policy_informative_context_learns_best_arm(policy):
    arms = [arm for arm, _ in run_steps(create_bandit(policy), range(1000))]
    assert np.mean(arms[500:] == CONTEXTS[500:1000].argmax(axis=1)) > 0.8


@parametrize_policies
def test_choose_without_data_is_uniform(policy):
    bandit = create_bandit(policy)
    decisions = [bandit.choose(context) for context in CONTEXTS]
    assert [decision.probability for decision in decisions] == pytest.approx([1 / 3] * 3000)
    assert np.bincount([decision.arm for decision in decisions]) == pytest.approx([1000] * 3, abs=100)


@parametrize_policies
@pytest.mark.parametrize(("floor", "eligible"), [(0, None), (0.3, None), (0.1, [0, 2])])
def test_probabilities_match_choice_frequencies(policy, floor, eligible):
    bandit = create_bandit(policy, floor=floor)
    run_steps(bandit, range(30))
    expected, choice_counts = np.zeros(3), np.zeros(3)
    for context in CONTEXTS[:600]:
        vector = np.array(list(bandit.probabilities(context, eligible).values()))
        decision = bandit.choose(context, eligible)
        assert vector.sum() == pytest.approx(1) and vector[decision.arm] == decision.probability
        assert vector[1] == 0 if eligible else vector.min() >= floor / 3 - 1e-15
        expected += vector
        choice_counts[decision.arm] += 1
    assert choice_counts == pytest.approx(expected, abs=4 * np.sqrt(600 / 4))


def test_probabilities_ineligible_best_arm_leaves_tie():
    bandit = create_bandit("linear-epsilon:epsilon=0.2", rewards="real", floor=0)
    bandit.warm_start(arm=[0, 1, 2], reward=[5, 3, 3], context=np.ones((3, 1)))
    assert bandit.probabilities([1], [1, 2]) == {0: 0, 1: 0.5, 2: 0.5}
    with pytest.raises(rl.InputError, match="no arm is eligible"):
        bandit.choose([1], [])


@parametrize_policies
def test_add_arms_best_arm_is_found(policy):
    bandit, rng = create_bandit(policy), np.random.default_rng(1)
    arms = rng.integers(3, size=3000)
    bandit.warm_start(arm=arms, reward=rng.random(3000) < 0.2 + 0.2 * arms, context=CONTEXTS)
    before = bandit.explain(CONTEXTS[0])["estimate"].to_list()
    bandit.add_arms(["new"])
    assert bandit.explain(CONTEXTS[0])["estimate"].to_list()[:3] == before
    chosen = []
    for context in CONTEXTS:
        decision = bandit.choose(context)
        bandit.update(decision, float(decision.arm == "new" or rng.random() < 0.2 + 0.2 * decision.arm))
        chosen.append(decision.arm == "new")
    assert np.mean(chosen[-500:]) > 0.8


def test_auto_late_arm_gets_moderate_traffic():
    bandit, rng = create_bandit("auto"), np.random.default_rng(1)
    contexts = rng.normal(size=(100_000, 2))
    bandit.warm_start(arm=rng.integers(3, size=100_000), reward=rng.random(100_000) < 0.02, context=contexts)
    bandit.add_arms([3])
    assert 0.005 < np.mean(bandit.choose_batch(contexts[:10_000]).arm == 3) < 0.6


@parametrize_policies
def test_read_methods_do_not_change_choices(policy, tmp_path):
    plain, inspected, choices = create_bandit(policy), create_bandit(policy), []
    for step in range(60):
        inspected.probabilities({"never seen": "x"}, [1, 2])
        inspected.explain(build_context(step))
        inspected.save(tmp_path / "bandit")
        choices += run_steps(inspected, [step], build_context)
    assert choices == run_steps(plain, range(60), build_context)


@parametrize_policies
def test_invalid_input_leaves_state_unchanged(policy, tmp_path):
    bandit = create_bandit(policy, log=tmp_path / "log")
    run_steps(bandit, range(20))
    decision, batch = bandit.choose(CONTEXTS[0]), bandit.choose_batch(CONTEXTS[:3])
    before, logged = get_state(bandit), (tmp_path / "log").read_bytes()
    stored = [item.to_dict() for item in batch]
    invalid_calls = [
        *(lambda reward=reward: bandit.update(decision, reward) for reward in (np.nan, np.inf, 19.99, -1)),
        lambda: bandit.update_batch(batch, [1, 0, np.nan]),
        lambda: bandit.update_batch([*stored[:2], stored[2] | {"context": [0, np.inf, 0]}], [1, 1, 1]),
        lambda: bandit.update(stored[0] | {"context": [0, 1e300, "new"]}, 1),
        lambda: bandit.update(stored[0] | {"context": [0, 1e300, 0]}, 1),
        lambda: bandit.warm_start(arm=[0, 1], reward=[1, 1], context=[[0, "new"], [0, 0]]),
        lambda: bandit.choose(np.array([0, np.inf, 0])),
        lambda: bandit.choose([0, 1]),
        lambda: bandit.choose({"a": 1}),
        lambda: bandit.choose(CONTEXTS[:2]),
        lambda: bandit.choose_batch(np.array([[0, 0, 0], [0, 0, -np.inf]])),
        lambda: bandit.choose_batch(np.zeros((5, 4))),
    ]
    for invalid_call in invalid_calls:
        with pytest.raises(rl.InputError):
            invalid_call()
        assert get_state(bandit) == before and (tmp_path / "log").read_bytes() == logged


@parametrize_policies
def test_scaled_reward_range_gives_same_choices(policy):
    scaled = run_steps(
        create_bandit(policy, rewards=(5, 105)), range(100), get_reward=lambda is_best: 100.0 * is_best + 5
    )
    assert scaled == run_steps(create_bandit(policy), range(100))


@pytest.mark.parametrize("change", [lambda x: x * [1000, 1, 1e-6], lambda x: x + np.array([1000, 0, 1e9])])
def test_auto_scaled_or_shifted_context_keeps_accuracy(change):
    def compute_accuracy(context):
        return np.mean(
            [arm for arm, _ in run_steps(create_bandit("auto"), range(600), context)]
            == CONTEXTS[:600].argmax(axis=1)
        )

    assert compute_accuracy(lambda step: change(CONTEXTS[step])) == pytest.approx(
        compute_accuracy(CONTEXTS.__getitem__), abs=0.02
    )


def test_auto_scaled_real_rewards_keeps_accuracy():
    choices = run_steps(
        create_bandit("auto", rewards="real"), range(600), get_reward=lambda is_best: 1e9 + 1e-3 * is_best
    )
    assert np.mean([arm for arm, _ in choices] == CONTEXTS[:600].argmax(axis=1)) > 0.8


@pytest.mark.parametrize(("policy", "rows"), [("linucb", 1_000_000), ("auto", 10_000)])
def test_distinct_categories_use_bounded_memory(policy, rows):
    bandit, sizes = create_bandit(policy), []
    for first in 0, rows // 2:
        ids = pl.int_range(first, first + rows // 2, eager=True)
        bandit.warm_start(
            arm=ids % 3, reward=(ids % 2).to_numpy(), context=pl.DataFrame({"id": ids.cast(str)})
        )
        sizes.append(len(pickle.dumps(bandit)))
    assert sizes[1] < 1.2 * sizes[0] < 1e7


@pytest.mark.parametrize("policy", ["linucb:ridge=0", "linear-epsilon:epsilon=1.5", "auto:forgetting=0"])
def test_constructor_invalid_setting_raises(policy):
    with pytest.raises(rl.InputError, match="must be"):
        create_bandit(policy)


@pytest.mark.parametrize("policy", [name for name in POLICY_NAMES if name != "auto"])
def test_forgetting_arm_without_data_equals_prior(policy):
    bandit = create_bandit(f"{policy}:forgetting=0.9:initial=0.7:ridge=4")
    run_steps(bandit, range(300), eligible=[0, 1])
    assert bandit.explain(CONTEXTS[0])["estimate"][2] == 0.7
    np.testing.assert_array_equal(
        bandit.snapshot().statistics.shared["root"][2], np.eye(4)[np.tril_indices(4)] / 2
    )


def test_auto_forgetting_arm_without_data_equals_new_arm():
    bandit = create_bandit("auto:forgetting=0.99")
    run_steps(bandit, range(100), eligible=[0, 1])
    bandit.add_arms([3])
    unused_arm, new_arm = bandit.explain(CONTEXTS[0]).select("estimate", "uncertainty").rows()[2:]
    assert unused_arm == pytest.approx(new_arm)


NONDEFAULT_SPECS = [
    "auto:exploration=0.8:forgetting=0.999:shared=false",
    "auto",
    "linucb:alpha=0.5:ridge=2:initial=0.3:forgetting=0.999:shared=true",
    "linear-thompson:noise=0.3:ridge=2:initial=0.3:forgetting=0.99",
    "linear-thompson:shared=true",
    "linear-epsilon:epsilon=0.2:intercept=false",
    "squarecb:scale=3:ridge=0.5",
]


def test_load_in_other_process_resumes_exactly(tmp_path):
    uninterrupted = []
    for index, policy in enumerate(NONDEFAULT_SPECS):
        bandit = create_bandit(policy, floor=0.05, horizon=2000, rewards=(-1, 2))
        run_steps(bandit, range(500), build_context, features=FEATURES)
        bandit.save(tmp_path / str(index))
        uninterrupted.append(run_steps(bandit, range(500, 1000), build_context, features=FEATURES))
    script = f"""
import runpy, regretless as rl
test = runpy.run_path({__file__!r})
bandits = [rl.Bandit.load(str(index)) for index in range({len(NONDEFAULT_SPECS)})]
print([test["run_steps"](b, range(500, 1000), test["build_context"], features=test["FEATURES"]) for b in bandits])
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.strip() == str(uninterrupted), process.stderr


@parametrize_policies
def test_concurrent_threads_lose_no_update(policy, tmp_path):
    bandit = create_bandit(policy)

    def run_worker(index):
        for start in 0, 500:
            run_steps(bandit, range(start, start + 500))
            bandit.save(tmp_path / "bandit")
            assert rl.Bandit.load(tmp_path / "bandit").contextual

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_worker, range(8)))
    assert bandit.explain()["outcomes"].sum() == bandit.snapshot().statistics.shared["seen"].sum() == 8000


@parametrize_policies
def test_batch_methods_match_single_calls(policy):
    single, batched = create_bandit(policy), create_bandit(policy)
    for first in 0, 70, 140:
        contexts = [build_context(step) for step in range(first, first + 70)]
        decisions = [single.choose(context) for context in contexts]
        batch = batched.choose_batch(pl.DataFrame(contexts, infer_schema_length=None))
        assert batch.arm.tolist() == [decision.arm for decision in decisions]
        assert batch.probability == pytest.approx([decision.probability for decision in decisions])
        rewards = batch.arm == CONTEXTS[first : first + 70].argmax(axis=1)
        batched.update_batch(batch, rewards)
        for decision, reward in zip(decisions, rewards, strict=True):
            single.update(decision.to_json(), reward)


def test_probabilities_equivalent_row_types_are_equal():
    bandit = create_bandit("linear-thompson")
    run_steps(bandit, range(40), build_context)
    row = {"a": 0.5, "b": None, "town": "t1"}
    forms = [
        pd.Series(row),
        pd.DataFrame([row]),
        pl.DataFrame([row]),
        {"town": "t1", "a": 0.5},
        row | {"b": np.nan},
    ]
    assert all(bandit.probabilities(form) == bandit.probabilities(row) for form in forms)
    assert bandit.probabilities(row | {"town": "t0"}) != bandit.probabilities(row)


def test_shared_model_without_features_raises():
    with pytest.raises(rl.InputError, match="features="):
        create_bandit("linucb:shared=true").choose([1.0])


def test_decision_context_mutated_later_is_unchanged():
    context, frame = {"read": ["a"], "taste": {"v": np.zeros(1)}}, pd.DataFrame({"x": [1.0, 2.0]})
    bandit = create_bandit("linucb")
    single, listed, framed = (
        bandit.choose(context),
        bandit.choose_batch([context]),
        bandit.choose_batch(frame),
    )
    context["read"].append("the clicked one")
    context["taste"]["v"][0] = frame.loc[0, "x"] = 9
    for decision in single, listed[0]:
        assert decision.to_dict()["context"] == {"read": ["a"], "taste": {"v": [0]}}
    assert framed[0].context == {"x": 1}


@pytest.mark.parametrize("policy", ["linucb", "auto:shared=false"])
def test_overflow_names_hash_equally_on_every_path(policy):
    rng = np.random.default_rng(0)
    rows = [
        {f"k{key}": f"é{value}"[key % 2 :] for key, value in enumerate(row)}
        for row in rng.integers(500, size=(150, 6))
    ]
    rows = [row | {"late": 2.0 * (step % 3)} if step > 120 else row for step, row in enumerate(rows)]
    single, batched = create_bandit(policy, 1), create_bandit(policy, 1)
    for step, row in enumerate(rows):
        single.update(single.choose(row), step % 2)
    batched.warm_start(
        arm=[0] * 150, reward=np.arange(150) % 2, context=pl.DataFrame(rows, infer_schema_length=None)
    )
    expected, actual = (bandit.snapshot().statistics for bandit in (single, batched))
    assert (
        expected.values["contexts"] == actual.values["contexts"] and expected.values["model"]["columns"] > 500
    )
    name = "memory" if "auto" in policy else "gram"
    np.testing.assert_array_equal(expected.shared[name], actual.shared[name])
