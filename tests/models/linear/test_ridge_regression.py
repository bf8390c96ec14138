"""The linear contextual policies against reference implementations in NumPy."""

import string

import numpy as np
import pytest
from scipy.stats import norm

import regretless as rl


def compute_reference_posterior(features, rewards, ridge=1.0, weights=None):
    weights = np.ones(len(rewards)) if weights is None else weights
    covariance = np.linalg.inv(ridge * np.eye(features.shape[1]) + (features.T * weights) @ features)
    return covariance @ ((weights * rewards) @ features), covariance


def add_intercept_column(contexts):
    return np.column_stack([np.ones(len(contexts)), contexts])


def generate_outcomes(row_count=200, feature_count=6, seed=0):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(row_count, feature_count)),
        rng.integers(3, size=row_count),
        rng.normal(size=row_count),
    )


def train_bandit(policy, contexts, arms, rewards, batch_size=None):
    bandit = rl.Bandit(3, policy, rewards="real", floor=0, seed=0)
    for start in range(0, len(arms), batch_size or len(arms)):
        rows = slice(start, start + (batch_size or len(arms)))
        bandit.warm_start(arm=arms[rows], reward=rewards[rows], context=contexts[rows])
    return bandit


def compute_reference_moments(contexts, arms, rewards, query, ridge=1.0, weights=None):
    weights, query = np.ones(len(arms)) if weights is None else weights, np.append(1, query)
    fits = [
        compute_reference_posterior(
            add_intercept_column(contexts[arms == a]), rewards[arms == a], ridge, weights[arms == a]
        )
        for a in range(3)
    ]
    return np.array([(query @ mean, np.sqrt(query @ covariance @ query)) for mean, covariance in fits]).T


@pytest.mark.parametrize("features", [1, 3, 4, 13])
def test_linucb_choices_match_reference(features):
    contexts, _, noise = generate_outcomes(150, features)
    bandit = rl.Bandit(3, "linucb:alpha=0.7:ridge=2", rewards="real", floor=0, seed=0)
    arms, rewards = [], []
    for step, context in enumerate(contexts):
        mean, std = compute_reference_moments(
            contexts[:step], np.array(arms), np.array(rewards), context, ridge=2
        )
        bounds, decision = mean + 0.7 * std, bandit.choose(context)
        best = np.flatnonzero(bounds > bounds.max() - 1e-9)
        assert decision.arm in best and decision.probability == pytest.approx(1 / len(best))
        arms.append(decision.arm)
        rewards.append(context[0] * (decision.arm - 1) + noise[step])
        bandit.update(decision, rewards[-1])


@pytest.mark.parametrize("batch_size", [5, None], ids=["row by row", "by matrix products"])
def test_linucb_estimates_match_ridge_solution(batch_size):
    contexts, arms, rewards = generate_outcomes()
    table = train_bandit("linucb:ridge=3:initial=2", contexts, arms, rewards, batch_size).explain(contexts[0])
    mean, std = compute_reference_moments(contexts, arms, rewards - 2, contexts[0], ridge=3)
    assert table["estimate"].to_numpy() == pytest.approx(2 + mean)
    noise = table["uncertainty"].to_numpy() / std
    assert noise == pytest.approx(noise[0]) and 0.9 < noise[0] < 1.3


def test_forgetting_discounts_data_but_not_prior():
    contexts, arms, rewards = generate_outcomes()
    table = train_bandit("linucb:forgetting=0.97", contexts, arms, rewards).explain(contexts[0])
    mean, _ = compute_reference_moments(
        contexts, arms, rewards, contexts[0], weights=0.97 ** np.arange(199, -1, -1)
    )
    assert table["estimate"].to_numpy() == pytest.approx(mean)


def test_forgetting_near_one_approximates_exact_discounting():
    contexts, arms, rewards = generate_outcomes(2000)
    table = train_bandit("linucb:forgetting=0.999", contexts, arms, rewards).explain(contexts[0])
    mean, _ = compute_reference_moments(
        contexts, arms, rewards, contexts[0], weights=0.999 ** np.arange(1999, -1, -1)
    )
    assert table["estimate"].to_numpy() == pytest.approx(mean, abs=3e-3)


def test_linear_thompson_probabilities_match_quadrature():
    contexts, arms, rewards = generate_outcomes(60)
    mean, std = compute_reference_moments(contexts, arms, rewards, contexts[0])
    grid = np.linspace(-10, 10, 20_001)[:, None]
    cdf = norm.cdf(grid, mean, 1.5 * std) + 1e-300
    expected = (norm.pdf(grid, mean, 1.5 * std) / cdf * cdf.prod(axis=1)[:, None]).sum(axis=0) / 1000
    actual = train_bandit("linear-thompson:noise=1.5", contexts, arms, rewards).probabilities(contexts[0])
    assert list(actual.values()) == pytest.approx(expected, abs=1e-3)


def test_squarecb_probabilities_match_inverse_gap_weighting():
    contexts, arms, rewards = generate_outcomes()
    mean, _ = compute_reference_moments(contexts, arms, rewards, contexts[0])
    expected = 1 / (3 + 2 * np.sqrt(3 * 200) * (mean.max() - mean))
    expected[mean.argmax()] += 1 - expected.sum()
    actual = train_bandit("squarecb:scale=2", contexts, arms, rewards).probabilities(contexts[0])
    assert list(actual.values()) == pytest.approx(expected)


def test_shared_model_new_arm_matches_reference():
    contexts, arms, rewards = generate_outcomes(feature_count=2)
    features = np.random.default_rng(1).normal(size=(4, 3))
    bandit = rl.Bandit(3, "linucb:shared=true", rewards="real")
    bandit.warm_start(arm=arms, reward=rewards, context=contexts, features=dict(enumerate(features)))
    bandit.add_arms([3])
    interactions = np.einsum(
        "ri,rj->rij", add_intercept_column(contexts), add_intercept_column(features)[arms]
    ).reshape(200, -1)
    expected = (
        np.kron(add_intercept_column(contexts[:1]), add_intercept_column(features))
        @ compute_reference_posterior(interactions, rewards)[0]
    )
    table = bandit.explain(contexts[0], features=dict(enumerate(features)))
    assert table["estimate"].to_numpy() == pytest.approx(expected)


def test_shared_thompson_uses_one_sample_for_all_arms():
    # On a line, the middle arm is never the highest under any one draw of the slope.
    bandit = rl.Bandit(3, "linear-thompson:shared=true", rewards="real", floor=0, seed=0)
    features = {0: [-1.0], 1: [0.0], 2: [1.0]}
    bandit.warm_start(arm=[0, 2], reward=[0.0, 0.0], features=features)
    frequencies = np.bincount(bandit.choose_batch(2000, features=features).arm) / 2000
    assert frequencies == pytest.approx([0.5, 0, 0.5], abs=0.04) and frequencies[1] == 0


@pytest.mark.parametrize("policy", ["linucb", "linear-thompson", "linear-epsilon", "squarecb"])
@pytest.mark.parametrize("one_by_one", [True, False])
def test_ridge_ill_conditioned_columns_match_least_squares(policy, one_by_one):
    rng = np.random.default_rng(0)
    small, large = rng.normal(size=100_000), 1e6 * rng.normal(size=100_000)
    contexts = np.column_stack([large, large, np.ones(100_000), small])
    rewards = small + large / 1e6 + 0.5 + rng.normal(size=100_000)
    bandit = rl.Bandit(1, policy, rewards="real")
    if one_by_one:
        for context, reward in zip(contexts, rewards.tolist(), strict=True):
            bandit.update(bandit.choose(context), reward)
    else:
        bandit.warm_start(arm=np.zeros(100_000, int), reward=rewards, context=contexts)
    stacked = np.vstack([add_intercept_column(contexts), np.eye(5)])
    expected = (
        add_intercept_column(contexts[:5]) @ np.linalg.lstsq(stacked, np.append(rewards, np.zeros(5)))[0]
    )
    tables = [bandit.explain(context) for context in contexts[:5]]
    assert [table["estimate"][0] for table in tables] == pytest.approx(expected, abs=1e-6)
    assert all(0 < table["uncertainty"][0] < 0.02 for table in tables)


def test_ridge_new_key_equals_zero_in_earlier_rows():
    contexts, arms, rewards = generate_outcomes(feature_count=26)
    contexts[np.arange(200)[:, None] < 7 * np.arange(26)] = 0
    rows = [
        {key: value for key, value in zip(string.ascii_lowercase, row, strict=True) if value}
        for row in contexts.tolist()
    ]
    table = train_bandit("linucb", rows, arms, rewards, batch_size=7).explain(rows[-1])
    assert table["estimate"].to_numpy() == pytest.approx(
        compute_reference_moments(contexts, arms, rewards, contexts[-1])[0]
    )


def test_configure_new_ridge_and_policy_keeps_statistics():
    contexts, arms, rewards = generate_outcomes()
    bandit = train_bandit("linucb", contexts, arms, rewards)
    bandit.configure("squarecb:ridge=20")
    mean, _ = compute_reference_moments(contexts, arms, rewards, contexts[0], ridge=20)
    assert bandit.explain(contexts[0])["estimate"].to_numpy() == pytest.approx(mean)
    for other in "auto", "linucb:shared=true", "linucb:intercept=false":
        with pytest.raises(rl.InputError, match="would be lost"):
            bandit.configure(other)


def test_ridge_many_categories_match_reference():
    _, arms, rewards = generate_outcomes(600)
    values = np.random.default_rng(1).integers(70, size=(600, 2))
    rows = [{"a": str(a), "b": str(b)} for a, b in values.tolist()]
    contexts = np.eye(70)[values].reshape(600, -1)
    table = train_bandit("linucb", rows, arms, rewards).explain(rows[0])
    assert table["estimate"].to_numpy() == pytest.approx(
        compute_reference_moments(contexts, arms, rewards, contexts[0])[0]
    )


@pytest.mark.parametrize("settings", ["", ":intercept=false:ridge=4", ":forgetting=0.97", ":diagonal=true"])
def test_ridge_incremental_columns_match_batch(settings):
    values = np.random.default_rng(1).zipf(1.1, size=(500, 3)).tolist()
    rows = [{"a": str(a), "tags": [str(b), "x"], f"n{c % 30}": 0.5} for a, b, c in values]
    bandit, arms = rl.Bandit(3, f"linucb{settings}", rewards="real", floor=0, seed=0), []
    rewards = generate_outcomes(500)[2]
    for row, reward in zip(rows, rewards.tolist(), strict=True):
        bandit.update(decision := bandit.choose(row), reward)
        arms.append(decision.arm)
    batched = train_bandit(f"linucb{settings}", rows, np.array(arms), rewards)
    for row in rows[-1], rows[3], {"a": "unseen"}:
        for column in "estimate", "uncertainty":
            assert bandit.explain(row)[column].to_numpy() == pytest.approx(
                batched.explain(row)[column].to_numpy()
            )
