"""The feature map and the prior that the `auto` policy fits."""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits

import regretless as rl
from regretless.models.linear.adaptive_regression import AdaptiveRidgeRegression
from regretless.models.linear.feature_map import create_transformer, transform_rows
from regretless.models.linear.feature_map_fitting import compute_scaled_inputs, fit_feature_map


def compute_error_rate(table, policy="auto", runs=1):
    result = rl.simulate("labels", policy, data=table, runs=runs, threads=1)
    return result[0].regret.mean() / result.horizon


def get_estimates(bandit, contexts, arm=0):
    return np.array([bandit.explain(context)["estimate"][arm] for context in contexts])


def test_nystroem_components_reproduce_conditioned_kernel():
    rows = np.random.default_rng(0).normal(size=(500, 2))
    feature_map, _ = fit_feature_map(rows, 2, np.zeros(500, int), np.zeros(500), {}, 2, False)
    inputs = compute_scaled_inputs(feature_map, rows, 2)
    components = transform_rows(create_transformer(feature_map, 2, 0), rows)[
        :, len(feature_map.term_inputs) : feature_map.feature_count
    ]
    expected = (1 + ((inputs[:, None] - inputs) ** 2).sum(axis=2)) ** -2
    landmark_kernel = (1 + ((inputs[:, None] - feature_map.landmarks.T) ** 2).sum(axis=2)) ** -2
    landmark_gram = (
        1 + ((feature_map.landmarks.T[:, None] - feature_map.landmarks.T) ** 2).sum(axis=2)
    ) ** -2
    expected -= np.outer(landmark_kernel.mean(axis=1), landmark_kernel.mean(axis=1)) / landmark_gram.mean()
    assert np.abs(components @ components.T - expected).mean() < 1e-3


def test_auto_xor_labels_outperforms_linear_model():
    points = np.random.default_rng(0).uniform(-1, 1, (1000, 4))
    table = pl.DataFrame(points).with_columns(label=points[:, 0] * points[:, 1] > 0)
    assert compute_error_rate(table) < 0.15 and compute_error_rate(table, "linucb") > 0.3


def test_auto_missing_value_is_predictive():
    bandit = rl.Bandit(1, contextual=True)
    bandit.warm_start(arm=[0] * 200, reward=[1, 0] * 100, context=[{"sport": 1}, {}] * 100)
    assert get_estimates(bandit, [{"sport": 1}, {}]) == pytest.approx([1, 0], abs=0.02)


def test_auto_rows_outside_reservoir_affect_estimates():
    # The scale drifts, so every refit changes the feature map. A fit to the reservoir alone has an error of 0.02.
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(80_000, 1)) * np.linspace(1, 3, 80_000)[:, None]
    bandit = rl.Bandit(1, contextual=True, rewards="real")
    bandit.warm_start(
        arm=np.zeros(80_000, int), reward=contexts[:, 0] + rng.normal(size=80_000), context=contexts
    )
    assert get_estimates(bandit, [[-2.0], [0.0], [2.0]]) == pytest.approx([-2, 0, 2], abs=0.025)
    assert bandit.explain([0.0])["uncertainty"][0] < 0.01


def test_auto_late_key_is_learned():
    rng = np.random.default_rng(0)
    bandit = rl.Bandit(1, contextual=True, rewards="real")
    old = pl.DataFrame({"x": rng.normal(size=20_000)})
    new = pl.DataFrame({"x": rng.normal(size=600), "offer": ["yes", None] * 300})
    for frame, effect in (old, 0), (new, np.tile([2, 0], 300)):
        rewards = frame["x"].to_numpy() + effect + rng.normal(0, 0.3, len(frame))
        bandit.warm_start(arm=np.zeros(len(frame), int), reward=rewards, context=frame)
    assert get_estimates(bandit, [{"x": 1}, {"x": 1, "offer": "yes"}]) == pytest.approx([1, 3], abs=0.15)


def test_auto_arm_features_predict_new_arm():
    rng = np.random.default_rng(0)
    features = {arm: {"topic": "ab"[arm % 2]} for arm in range(6)}
    arms, likes = rng.integers(4, size=400), rng.integers(2, size=400)
    bandit = rl.Bandit(4, contextual=True)
    contexts = [{"likes": "ab"[like]} for like in likes]
    bandit.warm_start(arm=arms, reward=arms % 2 == likes, context=contexts, features=features)
    bandit.add_arms([4, 5])
    assert bandit.explain({"likes": "b"}, features=features)["estimate"][4:].to_list() == pytest.approx(
        [0, 1], abs=0.1
    )


def test_auto_irrelevant_context_is_shrunk():
    prediction_stds = []
    for rng in map(np.random.default_rng, range(5)):
        bandit, contexts = rl.Bandit(5, contextual=True), rng.normal(size=(5000, 4))
        bandit.warm_start(arm=rng.integers(5, size=5000), reward=rng.random(5000) < 0.02, context=contexts)
        prediction_stds.append(get_estimates(bandit, contexts[:30]).std())
    # Least-squares predictions would have a standard deviation of √(4 × 0.02 / 1,000) = 0.009.
    assert np.median(prediction_stds) < 0.002, prediction_stds


def test_auto_digits_has_low_error_rate():
    features, labels = load_digits(return_X_y=True)
    assert compute_error_rate(pl.DataFrame(features).with_columns(label=labels)) < 0.17


@pytest.mark.parametrize(
    ("name", "max_error_rate"), [("mushroom", 0.006), ("shuttle", 0.04), ("pendigits", 0.09)]
)
def test_auto_uci_table_has_low_error_rate(name, max_error_rate):
    path = Path(os.environ.get("REGRETLESS_DATA", "absent"), f"{name}.csv")
    if not path.is_file():
        pytest.skip(f"set REGRETLESS_DATA to a directory that holds {name}.csv")
    assert compute_error_rate(path) < max_error_rate


def test_refit_interrupted_keeps_old_model(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    contexts, bandit = np.linspace(0, 1, 200)[:, None], rl.Bandit(1, contextual=True)
    outcomes = {"arm": [0] * 200, "reward": contexts[:, 0], "context": contexts}
    bandit.warm_start(**outcomes)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AdaptiveRidgeRegression, "write_statistic", raise_interrupt)
        bandit.warm_start(**outcomes)
    assert get_estimates(bandit, [[0.2], [0.8]]) == pytest.approx([0.2, 0.8], abs=0.02)
