import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.coverage import INTERVAL_SCENARIOS, compute_normal_interval
from benchmarks.logs import simulate_softmax_log
from regretless.core.errors import InputError
from regretless.evaluation.off_policy import estimators
from regretless.evaluation.off_policy.evaluate import evaluate

OPEN_BANDIT_COLUMNS = {"arm": "item_id", "reward": "click", "propensity": "propensity_score"}


def get_values(evaluation):
    return {result.estimator: result.value for result in evaluation.results}


def simulate_segmented_log(rows, seed=0):
    """Return a log of two user segments with different rewards and propensities. Arm b has mean 5.5."""
    rng = np.random.default_rng(seed)
    young, size = rng.random(rows) < 0.5, rng.normal(size=rows)
    probability_b = np.where(young, 0.8, 0.2)
    b = rng.random(rows) < probability_b
    columns = {
        "arm": np.where(b, "b", "a"),
        "reward": 10 * young + b * (0.5 + 2 * size) + rng.normal(size=rows),
        "probability": np.where(b, probability_b, 1 - probability_b),
        "age": np.where(young, "young", "old"),
        "size": 1e6 + 1000 * size,
    }
    return pl.DataFrame(columns)


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 2), ("b", "a")])
def test_evaluate_worked_example_any_labels_gives_known_weights(first, second):
    log = pl.DataFrame(
        {"arm": [first, second] * 2, "reward": [1, 0, 1, 0], "probability": [0.5, 0.5, 0.25, 0.75]}
    )
    result = evaluate(log, f"arm:{first}")
    weights = result.weights[f"arm:{first}"]
    assert (
        estimators.estimate_ips(weights, log["reward"]),
        estimators.estimate_snips(weights, log["reward"]),
    ) == (1.5, 1.0)
    assert set(get_values(result).values()) == {None}
    assert (result.estimate().effective_sample_size, result.estimate().largest_weight) == (1.8, 4)


def test_evaluate_with_and_without_clip_matches_formulas():
    log = simulate_softmax_log(0, 3000, skew=1).log
    weights, reward = 0.2 / log["probability"].to_numpy(), log["reward"].to_numpy()
    for clip in (None, 2):
        actual, clipped = get_values(evaluate(log, clip=clip)), np.minimum(weights, clip or np.inf)
        assert actual["ips"] == pytest.approx(np.mean(clipped * reward))
        assert actual["snips"] == pytest.approx(np.average(reward, weights=clipped))
    assert estimators.estimate_doubly_robust([2, 0], [1, 0], [0.25, 0.5], [0.25, 0.75]) == 0.5 + 0.75


@pytest.mark.parametrize(
    "name",
    ["1% clicks, 5,000 rows", "heavy weights, 5,000 rows", "200 rows", "Thompson, no floor, 2,000 rows"],
)
def test_evaluate_hard_scenarios_intervals_cover_true_value(name):
    cases = list(map(INTERVAL_SCENARIOS[name], range(300)))
    actual = [
        (evaluate(case.log, case.target, estimators="snips").estimate(), case.true_value) for case in cases
    ]
    covered = [
        estimate.low <= true_value <= estimate.high
        for estimate, true_value in actual
        if estimate.value is not None
    ]
    assert len(covered) > 0.9 * len(cases)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("name", [name for name in INTERVAL_SCENARIOS if name.startswith("easy")])
def test_evaluate_easy_scenarios_interval_width_matches_normal(name):
    case = INTERVAL_SCENARIOS[name](0)
    for result in evaluate(case.log, case.target, estimators="ips,snips,dr").results:
        assert result.high - result.low < 1.1 * np.ptp(compute_normal_interval(case))


def test_evaluate_with_context_recommends_narrower_dr():
    log = simulate_segmented_log(5000)
    result = evaluate(log, "arm:b", context=["age", "size"])
    dr_estimate, snips_estimate = result.estimate(), result.estimate(estimator="snips")
    assert dr_estimate.estimator == "dr"
    assert (
        dr_estimate.low
        < 5.5
        < dr_estimate.high
        < dr_estimate.low + 0.8 * (snips_estimate.high - snips_estimate.low)
    )
    # dr - dm is the mean of weight × residual, and the residuals have variance 1.
    weights = (log["arm"] == "b") / log["probability"]
    standard_error = np.sqrt((weights**2).sum()) / len(log)
    assert get_values(result)["dm"] == pytest.approx(dr_estimate.value, abs=3 * standard_error)
    assert evaluate(log, "arm:b").estimate().estimator == "snips"


def test_cross_fitting_nearest_neighbour_model_has_nonzero_residuals():
    log = simulate_softmax_log(0, 600, arms=2).log.with_columns(noise=np.random.default_rng(0).random(600))
    nearest_neighbour = KNeighborsRegressor(1)
    actual = get_values(evaluate(log, "arm:0", context="noise", model=nearest_neighbour))
    assert abs(actual["dr"] - actual["dm"]) > 1e-3  # Its in-sample residuals would all be 0.
    assert not hasattr(nearest_neighbour, "n_features_in_")


@pytest.mark.parametrize("model", [LogisticRegression(), "sklearn.linear_model.Ridge"])
def test_evaluate_sklearn_model_covers_true_value(model):
    case = simulate_softmax_log(0, 3000, skew=0.5, target="arm:4")
    result = evaluate(case.log, case.target, context="x*", model=model)
    assert result.estimate().low < case.true_value < result.estimate().high
    # The model's level for this arm is about the mean of the arm's own rewards.
    rewards = case.log.filter(pl.col("arm") == 4)["reward"]
    standard_error = rewards.std() / np.sqrt(len(rewards))
    assert get_values(result)["dm"] == pytest.approx(case.true_value, abs=3 * standard_error)


def test_differences_paired_targets_cover_true_value():
    log = simulate_segmented_log(4000).with_columns(near=0.9 * pl.col("probability") + 0.05)
    for context in (None, "age,size"):
        result = evaluate(log, ["arm:b", "arm:a", "column:near"], context=context)
        differences = {
            (difference.target, difference.versus): difference for difference in result.differences
        }
        assert len(differences) == 6
        assert differences["arm:b", "arm:a"].low < 0.5 < differences["arm:b", "arm:a"].high
        assert differences["arm:b", "logging policy"].low < 0.25 < differences["arm:b", "logging policy"].high
        near = differences["column:near", "logging policy"]
        assert near.low < 0 < near.high < near.low + (result.logging.high - result.logging.low) / 4


def test_evaluate_column_target_matches_equivalent_arm_target():
    log = simulate_softmax_log(0, 2000, skew=1).log.with_columns(custom=pl.col("arm") == 2)
    actual, named = get_values(evaluate(log, "column:custom")), get_values(evaluate(log, "arm:2"))
    assert actual == {"ips": named["ips"], "snips": named["snips"]}
    with pytest.raises(InputError, match="only by ips, snips"):
        evaluate(log, "column:custom", estimators="dr")


@pytest.mark.parametrize("target", ["arm:B", "column:b"])
def test_evaluate_unlogged_arm_has_no_estimate(target):
    result = evaluate(
        {"arm": ["A"] * 500, "reward": [0, 1] * 250, "probability": [1] * 500, "b": [0] * 500}, target
    )
    assert set(get_values(result).values()) == {None}
    assert "cannot be estimated from this log" in str(result)


def test_evaluate_missing_weight_widens_interval_or_has_no_estimate():
    log = simulate_softmax_log(0, 50_000).log.with_columns(mass_95=0.19, mass_50=0.1)
    mass_95, mass_50 = (evaluate(log, target).estimate() for target in ("column:mass_95", "column:mass_50"))
    assert mass_95.high - mass_95.low > 0.05
    assert "weights average 0.5" in mass_50.refusal


def test_evaluate_small_log_with_large_weights_has_no_estimate():
    assert "too wide" in evaluate(simulate_softmax_log(1, 200, rate=0.01, skew=2).log).estimate().refusal


def test_evaluate_without_propensities_requires_option():
    log = simulate_segmented_log(6000).drop("probability")
    with pytest.raises(InputError, match="assume_uniform=True or estimate_propensities=True"):
        evaluate(log, "arm:b")
    naive = log.filter(arm="b")["reward"].mean()
    assert evaluate(log, "arm:b", assume_uniform=True).estimate().value == pytest.approx(naive)
    result = evaluate(log, "arm:b", estimate_propensities=True, context="age")
    assert get_values(result)["snips"] == pytest.approx(5.5, abs=0.25) != naive
    assert "estimated" in result.warnings[0]
    assert get_values(evaluate(log, "arm:b", estimate_propensities=True))["snips"] == pytest.approx(
        naive, abs=0.05
    )


@pytest.mark.parametrize("cell", ["0", "1.2", "", "-0.5", "often"])
def test_evaluate_invalid_propensity_names_row_and_column(tmp_path, cell):
    rows = ["arm,reward,probability"] + ["a,1,0.5", "b,0,0.5"] * 30
    rows[37] = f"a,1,{cell}"
    (tmp_path / "log.csv").write_text("\n".join(rows) + "\n")
    with pytest.raises(InputError, match=r"data row 37\), column 'probability'"):
        evaluate(tmp_path / "log.csv")


@pytest.mark.parametrize(("last", "column"), [("b,0", "reward"), (" ,0,0.5\n", "arm"), (",0,0.5\n", "arm")])
def test_evaluate_incomplete_last_row_names_row_and_column(tmp_path, last, column):
    (tmp_path / "log.csv").write_text("arm,reward,probability\na,1,0.5\n" + last)
    with pytest.raises(InputError, match=f"row 3 .*column '{column}'"):
        evaluate(tmp_path / "log.csv")


def test_evaluate_equivalent_sources_give_equal_results(tmp_path):
    log = simulate_segmented_log(20_000)
    log[7, "arm"] = "rare"
    log.write_parquet(tmp_path / "log.parquet")
    padded = log.with_columns(arm=pl.when(pl.col("size") > 1e6).then(pl.col("arm") + " ").otherwise("arm"))
    sources = [tmp_path / "log.parquet", log.to_pandas(), padded, log.cast({"arm": pl.Categorical})]
    expected = evaluate(log, "arm:b", context="age").results
    assert all(evaluate(source, "arm:b", context="age").results == expected for source in sources)
    assert log.width == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": "isp"}, "did you mean 'ips'"),
        ({"clip": 0}, "at least 1"),
        ({"alpha": 0.95}, "alpha must be from 1e-9 to 0.5"),
        ({"context": "reward"}, "cannot be context"),
        ({"context": "height"}, "no column 'height'"),
        ({"rewards": (0, 1)}, "column 'reward'"),
        ({"model": "forest"}, "unknown model"),
        ({"model": LogisticRegression()}, "pass a regressor"),
        ({"assume_uniform": True, "propensity": "probability"}, "mutually exclusive; pass only one"),
        ({"target": []}, "no target"),
    ],
)
def test_evaluate_invalid_option_raises(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(simulate_segmented_log(300), **options)


@pytest.mark.skipif(
    "REGRETLESS_DATA" not in os.environ, reason="set REGRETLESS_DATA to the Open Bandit files"
)
def test_evaluate_open_bandit_dataset_matches_obp():
    data_directory = Path(os.environ["REGRETLESS_DATA"])
    random, men, women = (
        evaluate(data_directory / f"obd-{name}.csv", **OPEN_BANDIT_COLUMNS)
        for name in ("men-random", "men-thompson", "women-thompson")
    )
    assert (round(women.estimate().effective_sample_size), women.estimate().value) == (2, None)
    assert round(men.estimate().effective_sample_size) == 656
    # The estimates of obp 0.5.7.
    assert (get_values(men)["ips"], get_values(men)["snips"]) == pytest.approx((0.0030086263, 0.0031894232))
    assert men.estimate().low < get_values(random)["ips"] == pytest.approx(0.0046)


@pytest.mark.parametrize("features", [2, 45])
def test_ridge_model_per_arm_slopes_recovers_true_value(features):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(3000, features)), rng.integers(3, size=3000)
    reward = arm * x[:, 0] + arm
    log = pl.DataFrame(x).with_columns(arm=arm, reward=reward, probability=1 / 3)
    result = evaluate(log, ["arm:2", "uniform"], context="column_*", estimators="dm")
    true_value = 1 + x[:, 0].mean()
    assert [estimate.value for estimate in result.results] == pytest.approx(
        [2 * true_value, true_value], abs=0.01
    )


def test_evaluate_arm_count_limit_raises_only_above_it():
    log = pl.DataFrame({"arm": np.arange(30_000), "reward": 0, "probability": 1e-4})
    with pytest.raises(InputError, match="has 30,000 distinct arms"):
        evaluate(log)
    named = log.with_columns(arm=pl.format("a{}", pl.col("arm") % 10_000))
    assert evaluate(named, "arm:a77").weights["arm:a77"].max() == 10_000
    assert evaluate(named, "arm:a77").estimate().effective_sample_size == 3


def test_evaluate_integer_and_float_labels_are_one_arm():
    for first, second in [("1", "1.0"), ("1.0", "1.0"), (1.0, 1.0)]:
        log = {"arm": [first, first * 2, second, first * 2] * 50, "reward": [1, 0, 0, 0] * 50}
        result = evaluate(log, ["arm:1", "arm:1.0"], assume_uniform=True, estimators="ips")
        assert [estimate.value for estimate in result.results] == [0.5, 0.5]


def test_differences_target_equal_to_logging_policy_is_zero():
    difference = evaluate(simulate_softmax_log(0, 2000).log, context="x*").differences[0]
    assert (difference.value, difference.low, difference.high) == pytest.approx((0, 0, 0), abs=1e-9)
