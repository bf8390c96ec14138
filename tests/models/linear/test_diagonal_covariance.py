"""`diagonal=true` against a Kalman filter that drops the covariance's other entries after each row."""

import numpy as np
import pytest

import regretless as rl
from tests.models.linear.test_ridge_regression import (
    add_intercept_column,
    compute_reference_moments,
    generate_outcomes,
    train_bandit,
)

POLICIES = ["linucb", "linear-thompson", "linear-epsilon", "squarecb"]


def run_reference_filter(features, rewards, ridge=1.0, initial=0.0, forgetting=1.0, is_observed=None):
    """Return the means, variances and residual sum of squares. Rows without `is_observed` only discount."""
    prior = np.eye(features.shape[1])[0] * initial
    mean, variance, residual_sum = prior.copy(), np.full(len(prior), 1 / ridge), 0
    for row, (phi, reward) in enumerate(zip(features, rewards, strict=True)):
        discounted_variance = 1 / (ridge + forgetting * (1 / variance - ridge))
        mean, variance = (
            discounted_variance * (ridge * prior + forgetting * (mean / variance - ridge * prior)),
            discounted_variance,
        )
        residual_sum *= forgetting
        if is_observed is None or is_observed[row]:
            residual_sum += (reward - phi @ mean) ** 2 / (1 + phi**2 @ variance)
            covariance = np.linalg.inv(np.diag(1 / variance) + np.outer(phi, phi))
            mean, variance = covariance @ (mean / variance + reward * phi), np.diag(covariance)
    return mean, variance, residual_sum


@pytest.mark.parametrize("features", [1, 6, 41])
@pytest.mark.parametrize("settings", [{}, {"ridge": 3, "initial": 2}, {"forgetting": 0.97, "initial": 1}])
def test_diagonal_estimates_match_reference_filter(features, settings):
    contexts, arms, rewards = generate_outcomes(feature_count=features)
    contexts[contexts < -0.5] = 0
    spec = "linucb:diagonal=true" + "".join(f":{name}={value}" for name, value in settings.items())
    table, query = (
        train_bandit(spec, contexts, arms, rewards).explain(contexts[0]),
        add_intercept_column(contexts)[0],
    )
    fits = [
        run_reference_filter(add_intercept_column(contexts), rewards, is_observed=arms == arm, **settings)
        for arm in range(3)
    ]
    means, variances, residual_sums = map(np.array, zip(*fits, strict=True))
    noise = (1 + residual_sums.sum()) / (1 + np.sum(settings.get("forgetting", 1) ** np.arange(len(arms))))
    assert table["estimate"].to_numpy() == pytest.approx(means @ query)
    assert table["uncertainty"].to_numpy() == pytest.approx(np.sqrt(noise * variances @ query**2))


def test_diagonal_one_feature_per_row_is_exact():
    _, arms, rewards = generate_outcomes(600)
    values = np.random.default_rng(1).integers(60, size=600).tolist()
    rows = [{"city": str(value)} for value in values]
    exact, approximate = (
        train_bandit(f"linucb:intercept=false:diagonal={diagonal}", rows, arms, rewards).explain(rows[0])
        for diagonal in ("false", "true")
    )
    for column in "estimate", "uncertainty":
        assert approximate[column].to_numpy() == pytest.approx(exact[column].to_numpy())


def test_diagonal_independent_features_approaches_ridge_solution():
    contexts, arms, noise = generate_outcomes(30_000)
    rewards = contexts @ np.arange(6) / 5 + noise
    table = train_bandit("linucb:diagonal=true", contexts, arms, rewards).explain(contexts[0])
    mean, std = compute_reference_moments(contexts, arms, rewards, contexts[0])
    assert np.all(np.abs(table["estimate"].to_numpy() - mean) < std)


def test_diagonal_shared_model_matches_filter_on_interactions():
    contexts, arms, rewards = generate_outcomes(feature_count=2)
    features = np.random.default_rng(1).normal(size=(3, 3))
    bandit = rl.Bandit(
        3, "linear-thompson:shared=true:diagonal=true:noise=9", rewards="real", floor=0, seed=0
    )
    bandit.warm_start(arm=arms, reward=rewards, context=contexts, features=dict(enumerate(features)))
    interactions = np.einsum(
        "ri,rj->rij", add_intercept_column(contexts), add_intercept_column(features)[arms]
    ).reshape(200, -1)
    mean, variance, _ = run_reference_filter(interactions, rewards)
    samples = np.random.default_rng(2).normal(mean, 9 * np.sqrt(variance), (40_000, len(mean)))
    best_arms = (
        samples @ np.kron(add_intercept_column(contexts[:1]), add_intercept_column(features)).T
    ).argmax(axis=1)
    chosen = bandit.choose_batch(contexts[[0] * 4000], features=dict(enumerate(features))).arm
    assert np.bincount(chosen) / 4000 == pytest.approx(np.bincount(best_arms) / 40_000, abs=0.03)


@pytest.mark.parametrize("policy", POLICIES)
def test_diagonal_batch_and_reload_match_single_updates(policy, tmp_path):
    _, arms, rewards = generate_outcomes(300)
    rows = [{"a": str(a), "b": str(b)} for a, b in np.random.default_rng(1).zipf(1.2, (300, 2)).tolist()]
    single = train_bandit(f"{policy}:diagonal=true", rows, arms, rewards, batch_size=1)
    train_bandit(f"{policy}:diagonal=true", rows[:150], arms[:150], rewards[:150]).save(tmp_path / "saved")
    loaded = rl.Bandit.load(tmp_path / "saved")
    loaded.warm_start(arm=arms[150:], reward=rewards[150:], context=rows[150:])
    expected = [list(single.probabilities(row).values()) for row in rows[:40]]
    assert loaded.probabilities_batch(rows[:40]) == pytest.approx(np.array(expected))


def test_diagonal_huge_feature_keeps_std_positive():
    bandit = rl.Bandit(1, "linucb:diagonal=true", rewards="real")
    for _ in range(3):
        bandit.update(bandit.choose([1e50, 1.0]), 5.0)
    table = bandit.explain([1e50, 1.0])
    assert table["estimate"][0] == pytest.approx(5) and 0 < table["uncertainty"][0] < 5


def test_configure_diagonal_to_full_raises():
    with pytest.raises(rl.InputError, match="would be lost"):
        train_bandit("linucb:diagonal=true", *generate_outcomes()).configure("linucb")


def test_simulate_diagonal_outperforms_random():
    result = rl.simulate("linear:arms=4:features=6", ["random", "linucb:diagonal=true"], horizon=1500, runs=4)
    assert result[1].regret.mean() < 0.1 * result[0].regret.mean()
