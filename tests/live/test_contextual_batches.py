"""Batch methods use different kernels from single calls, and must give the same results."""

import numpy as np
import pytest
import scipy.sparse

import regretless as rl

ARM_COUNT, FEATURE_COUNT, ROW_COUNT = 8, 40, 1000


@pytest.mark.parametrize("training_count", [0, 300, 10_000])
@pytest.mark.parametrize("shape", ["plain", "scaled", "correlated", "shifted", "categories"])
def test_linucb_large_batch_matches_reference(shape, training_count):
    rng = np.random.default_rng(0)
    plain = rng.normal(size=(training_count + ROW_COUNT, FEATURE_COUNT))
    contexts = {
        "plain": plain,
        "scaled": plain * np.geomspace(0.01, 1000, FEATURE_COUNT),
        "correlated": plain + 3,
        "shifted": plain + 300,
        "categories": np.where(plain > 1.8, plain, 0),
    }[shape]
    arms, masks = rng.integers(ARM_COUNT, size=training_count), rng.random((ROW_COUNT, ARM_COUNT)) < 0.7
    masks[:, 3] |= ~masks.any(axis=1)
    rewards = (arms == plain[:training_count, :ARM_COUNT].argmax(axis=1)).astype(float)
    bandit = rl.Bandit(ARM_COUNT, "linucb:alpha=0.7", floor=0)
    bandit.warm_start(arm=arms, reward=rewards, context=contexts[:training_count])

    training_rows, query_rows = np.split(
        np.column_stack([np.ones(len(contexts)), contexts]), [training_count]
    )
    bounds = np.zeros((ROW_COUNT, ARM_COUNT))
    for arm in range(ARM_COUNT if training_count else 0):
        arm_rows = training_rows[arms == arm]
        covariance = np.linalg.inv(np.eye(FEATURE_COUNT + 1) + arm_rows.T @ arm_rows)
        bounds[:, arm] = query_rows @ covariance @ arm_rows.T @ rewards[arms == arm] + 0.7 * np.sqrt(
            np.sum(query_rows @ covariance * query_rows, axis=1)
        )
    for eligible in None, masks:
        allowed = np.where(True if eligible is None else eligible, bounds, -np.inf)
        best = allowed == allowed.max(axis=1, keepdims=True)
        np.testing.assert_allclose(
            bandit.probabilities_batch(contexts[training_count:], eligible),
            best / best.sum(axis=1, keepdims=True),
        )


def create_trained_bandit(policy, row_count=600, features=FEATURE_COUNT):
    rng = np.random.default_rng(0)
    contexts, arms = rng.normal(size=(row_count, features)), rng.integers(3, size=row_count)
    bandit = rl.Bandit(3, policy, contextual=True, seed=0)
    bandit.warm_start(arm=arms, reward=arms == contexts[:, :3].argmax(axis=1), context=contexts)
    return bandit, contexts


@pytest.mark.parametrize("policy", ["linear-thompson", "auto"])
@pytest.mark.parametrize("scale", [1, 1e45])
def test_probabilities_batch_many_features_matches_single_calls(policy, scale):
    bandit, contexts = create_trained_bandit(policy)
    singles = [list(bandit.probabilities(context).values()) for context in scale * contexts[:150]]
    np.testing.assert_allclose(bandit.probabilities_batch(scale * contexts[:150]), singles, atol=1e-5)


def test_choose_batch_float32_near_tie_uses_float64():
    contexts = np.random.default_rng(0).normal(size=(400, FEATURE_COUNT))
    bandit = rl.Bandit(2, "linucb", floor=0)
    for arm, scale in enumerate([1, 1 + 1e-9]):  # The second arm's standard deviations are slightly smaller.
        bandit.warm_start(arm=[arm] * 200, reward=[0] * 200, context=scale * contexts[:200])
    assert not bandit.choose_batch(contexts[200:]).arm.any()


@pytest.mark.parametrize(
    "policy", ["linucb:forgetting=0.9", "linucb:forgetting=0.999", "auto:forgetting=0.999"]
)
def test_update_batch_forgetting_matches_single_updates(policy):
    bandit, contexts = create_trained_bandit(policy, 300, 3)
    single, batched = (rl.Bandit.restore(bandit.snapshot()) for _ in range(2))
    decisions, rewards = bandit.choose_batch(contexts), contexts[:, 0] > 0
    batched.update_batch(decisions, rewards)
    for decision, reward in zip(decisions, rewards, strict=True):
        single.update(decision, reward)
    for column in "estimate", "uncertainty":
        np.testing.assert_allclose(
            *(copy.explain(contexts[0])[column] for copy in (single, batched)), rtol=1e-5
        )


@pytest.mark.parametrize("policy", ["linucb:shared=true", "linucb", "auto"])
def test_arm_score_is_independent_of_eligible_set(policy):
    rng = np.random.default_rng(0)
    features, contexts = dict(enumerate(rng.normal(size=(21, 2)))), rng.normal(size=(200, 2))
    bandit = rl.Bandit(21, policy, contextual=True, floor=0, rewards="real")
    bandit.warm_start(
        arm=rng.integers(21, size=200), reward=rng.normal(size=200), context=contexts, features=features
    )
    for context in contexts[:10]:
        best_arm = bandit.probabilities_batch([context], features=features).argmax()
        for count in 2, 6, 13:
            eligible = {best_arm, *rng.choice(21, count).tolist()}
            assert bandit.probabilities(context, eligible, features=features)[best_arm] == 1


def test_sparse_and_masked_arrays_match_dense():
    bandit, contexts = create_trained_bandit("linear-thompson", 30, 3)
    plain = np.where(contexts > 0, contexts, 0)
    expected = bandit.probabilities_batch(plain)
    for form in scipy.sparse.csr_matrix(plain), np.ma.masked_less(contexts, 0):
        np.testing.assert_array_equal(bandit.probabilities_batch(form), expected)
        assert list(bandit.probabilities(form[7]).values()) == pytest.approx(expected[7])
