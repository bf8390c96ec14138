import json
import re

import numpy as np
import polars as pl
import pytest

from benchmarks.logs import simulate_softmax_log, simulate_split_log, simulate_thompson_log
from regretless.core.errors import InputError
from regretless.evaluation.data.logged_dataset import EligibleSets
from regretless.evaluation.sequential.analyze import analyze
from regretless.evaluation.sequential.tracker import Tracker
from regretless.storage.log_format import DecisionRecord


def analyze_with_tracker(log):
    """Analyse a two-armed log once, without the interim analyses that `analyze` keeps for its plots."""
    arm, reward, propensity = (column.to_numpy() for column in log)
    probability_1 = np.where(arm == 1, propensity, 1 - propensity)
    eligible_sets = EligibleSets.from_sets(
        [(0, 1)],
        0 * arm,
        2 * np.arange(len(arm)),
        np.column_stack([1 - probability_1, probability_1]).ravel(),
    )
    tracker = Tracker()
    tracker.register_arms([0, 1])
    tracker.observe_arrays(arm, reward, propensity, eligible_sets)
    return tracker.analysis()


def build_log_from_counts(*groups):
    """Return a log with a row for each trial of each (arm, successes, trials, probability)."""
    rows = [
        (arm, float(i < successes), propensity)
        for arm, successes, trials, propensity in groups
        for i in range(trials)
    ]
    return pl.DataFrame(rows, ["arm", "reward", "probability"], orient="row")


def simulate_split_table(seed, rows, means, probabilities=None):
    return simulate_split_log(seed, rows, means, probabilities=probabilities).log


@pytest.mark.parametrize(("floor", "drift"), [(1, 0), (0, 0), (0.01, 0.08)])
def test_analyze_equal_arms_with_interim_analyses_rarely_has_winner(floor, drift):
    false_positive_count = 0
    for seed in range(40):
        log = simulate_thompson_log(seed, 4000, (0.1, 0.1), floor=floor, drift=drift).log
        false_positive_count += any(interim.winner is not None for interim in analyze(log).looks)
    assert false_positive_count <= 3


@pytest.mark.parametrize(("rows", "floor", "runs"), [(15_000, 1, 1000), (60_000, 0.1, 200)])
def test_tracker_10_versus_12_percent_has_80_percent_power(rows, floor, runs):
    winners = [
        analyze_with_tracker(simulate_thompson_log(seed, rows, (0.1, 0.12), floor=floor).log).winner
        for seed in range(runs)
    ]
    assert winners.count(1) >= 0.8 * runs
    assert winners.count(0) == 0


def test_tracker_thompson_log_has_biased_means_and_unbiased_estimates():
    arms = [
        arm
        for seed in range(500)
        for arm in analyze_with_tracker(simulate_thompson_log(seed, 200, (0.5, 0.5)).log).arms
    ]
    mean, estimate, low, high = np.array([(a.mean, a.estimate, a.low, a.high) for a in arms if a.pulls]).T
    assert mean.mean() < 0.475
    assert estimate.mean() == pytest.approx(0.5, abs=0.015)
    assert np.mean((low <= 0.5) & (high >= 0.5)) >= 0.95


@pytest.mark.parametrize("shuffled", [True, False])
def test_analyze_simpsons_paradox_keeps_sign_of_lift(shuffled):
    periods = [
        build_log_from_counts(("A", 100, 500, 0.5), ("B", 110, 500, 0.5)),
        build_log_from_counts(("A", 5, 100, 0.1), ("B", 63, 900, 0.9)),
    ]
    a, b = analyze(
        pl.concat([period.sample(fraction=1, shuffle=shuffled, seed=1) for period in periods])
    ).arms
    assert (a.mean, b.mean) == pytest.approx((0.175, 0.124), abs=0.001)
    assert b.lift == pytest.approx(0.02)
    assert (a.estimate, b.estimate) == pytest.approx((0.125, 0.145), abs=0.006)


def test_analyze_two_best_arms_rules_out_others_without_winner():
    result = analyze(simulate_split_table(0, 8000, [0.1, 0.3, 0.3, 0.15]), control=3)
    assert (result.winner, result.ruled_out, result.control) == (None, [0, 3], 3)
    assert "the best is among 1, 2" in result.verdict
    for arm, true_mean in zip(result.arms, [0.1, 0.3, 0.3, 0.15], strict=True):
        assert arm.low < true_mean < arm.high < arm.low + 0.09
        assert arm.arm == 3 or arm.lift_low < true_mean - 0.15 < arm.lift_high


def test_analyze_previously_rare_leader_has_narrow_interval():
    log = pl.concat(
        [
            simulate_split_table(0, 500, [0.1, 0.3], [0.995, 0.005]),
            simulate_split_table(1, 30_000, [0.1, 0.3], [0.005, 0.995]),
        ]
    )
    leader = analyze(log).arms[1]
    assert leader.low < 0.3 < leader.high < leader.low + 0.04


@pytest.mark.parametrize("is_alternating", [False, True])
def test_analyze_context_dependent_propensities_weights_contexts_equally(is_alternating):
    rng = np.random.default_rng(0)
    # Arm 1 is worse for the evenly split users, and better on average.
    even = np.arange(60_000) % 200 < 100 if is_alternating else rng.random(60_000) < 0.5
    probability_1 = np.where(even, 0.5, 0.05)
    arm = (rng.random(len(even)) < probability_1).astype(int)
    reward = rng.random(len(even)) < 0.4 + arm * np.where(even, -0.1, 0.3)
    log = {
        "arm": arm,
        "reward": reward,
        "probability": np.where(arm, probability_1, 1 - probability_1),
        "even": even,
    }
    result = analyze(log, context="even" if is_alternating else None)
    assert result.winner == 1
    assert result.arms[1].lift_low < 0.1 < result.arms[1].lift_high


def test_analyze_late_arm_is_compared_only_while_eligible():
    late = pl.concat(
        [simulate_split_table(0, 6000, [0.5, 0.5]), simulate_split_table(1, 6000, [0.1, 0.1, 0.2])]
    )
    result = analyze(late)
    assert result.winner == 2
    assert result.arms[2].lift == pytest.approx(0.1, abs=0.03)
    assert not any("contradict" in warning for warning in result.warnings)


def test_analyze_rescaled_rewards_gives_same_verdict():
    log = simulate_softmax_log(0, 20_000, arms=2, rate=20, lognormal_sigma=1).log
    unscaled, scaled = analyze(log), analyze(log.with_columns(pl.col("reward") * 1000 - 7))
    assert (unscaled.winner, unscaled.settled_at) == (1, scaled.settled_at)
    assert scaled.arms[1].lift_low == pytest.approx(1000 * unscaled.arms[1].lift_low)


@pytest.mark.parametrize("arms", [2, 4])
def test_analyze_sample_ratio_mismatch_warns(arms):
    log = simulate_split_table(0, 20_000, [0.1] * arms)
    assert analyze(log).warnings == []
    lossy = log.filter((pl.col("arm") != 1) | (pl.int_range(pl.len()) % 5 > 0))
    assert "contradict the logged propensities: arm" in analyze(lossy).warnings[0]


def test_advice_without_winner_suggests_higher_floor():
    result = analyze(simulate_split_table(0, 5000, [0.1, 0.12], [0.005, 0.995]))
    assert result.winner is None
    assert "gets 0.5% of the traffic. A floor of 10% would gather evidence up to 10 times" in result.advice


@pytest.mark.parametrize("means", [(0, 1), (0.05, 0.95), (0.2, 0.8)])
def test_advice_forecast_approximates_stopping_time(means):
    ratios = []
    for seed in range(5):
        log = simulate_split_table(seed, 12_000, means, [0.005, 0.995])
        if forecast := re.search(r"roughly ([\d,]+) more", analyze_with_tracker(log[:800]).advice):
            ratios.append(int(forecast[1].replace(",", "")) / (analyze_with_tracker(log).settled_at - 800))
    assert len(ratios) >= 4 and 0.5 < np.median(ratios) < 2


def test_tracker_incremental_with_json_round_trips_matches_analyze():
    log = simulate_thompson_log(3, 1500, (0.2, 0.5), floor=0.2).log
    tracker = Tracker()
    for row, (arm, reward, propensity) in enumerate(log.rows()):
        vector = (1 - propensity, propensity) if arm else (propensity, 1 - propensity)
        tracker.observe_records([DecisionRecord("", 0, arm, arm, (0, 1), propensity, 0.2, vector)], [reward])
        if row % 400 == 0:
            tracker.analysis()
            tracker = Tracker.from_state(json.loads(json.dumps(tracker.state(), allow_nan=False)))
    incremental, batch = tracker.analysis(), analyze(log)
    assert (incremental.winner, incremental.settled_at) == (1, batch.settled_at)
    for actual, expected in zip(incremental.arms, batch.arms, strict=True):
        assert vars(actual) == pytest.approx(vars(expected))


def test_tracker_changing_arms_marks_and_forgets_retired():
    tracker, rng = Tracker("real"), np.random.default_rng(0)
    for arms in (["old", "a"], ["a", "b"]):
        for arm in rng.choice(arms, 400).tolist():
            tracker.observe(arm, rng.normal({"old": 9, "a": 0, "b": 3}[arm]), dict.fromkeys(arms, 0.5))
    before = tracker.analysis("A", labels={"a": "A"})
    assert (before.winner, [arm.retired for arm in before.arms]) == ("b", [True, False, False])
    assert tracker.analysis(current=["old", "b"]).winner is None  # They were never eligible together.
    tracker.forget(["old"])
    assert tracker.analysis().arms[1].lift_low == before.arms[2].lift_low


def test_analyze_reversed_lift_changes_winner():
    result = analyze(
        pl.concat([simulate_split_table(0, 1000, [0.5, 0.2]), simulate_split_table(1, 6000, [0.2, 0.5])])
    )
    assert (result.looks[4].winner, result.winner) == (0, 1)


def test_tracker_invalid_input_raises_and_keeps_state():
    tracker = Tracker()
    assert tracker.analysis().winner is None
    before = Tracker.from_state(tracker.state()).state()
    for arm, reward, vector in [
        ("a", 2, {"a": 1}),
        ("a", np.nan, {"a": 1}),
        ("a", 1, {"b": 1}),
        ("a", 1, {"a": 0}),
    ]:
        with pytest.raises(InputError):
            tracker.observe(arm, reward, vector)
    with pytest.raises(InputError):
        tracker.observe_records([DecisionRecord("", 0, 0, 0, (0, 1), 0.5, 1)] * 2, [1, None])
    assert tracker.state() == before
    with pytest.raises(InputError, match="damaged"):
        Tracker.from_state(before | {"sums": {}})
    with pytest.raises(InputError, match="format 2"):
        Tracker.from_state(before | {"format": 2})
    with pytest.raises(InputError, match="unknown control arm 'c'"):
        analyze(build_log_from_counts(("a", 1, 2, 0.5), ("b", 1, 2, 0.5)), control="c")


def test_tracker_shared_bounds_batch_matches_single_observations():
    rng, batch_tracker, single_tracker = np.random.default_rng(0), Tracker(), Tracker()
    arm, reward, bounds = rng.integers(3, size=3000), rng.random(3000), rng.uniform(0.1, 0.3, 3000)
    batch_tracker.register_arms(range(3))
    batch_tracker.observe_arrays(
        arm,
        reward,
        np.full(3000, 1 / 3),
        EligibleSets.from_sets([range(3)], 0 * arm, ~np.arange(3000), bounds),
    )
    for chosen, row_reward, bound in zip(arm.tolist(), reward, bounds, strict=True):
        single_tracker.observe(chosen, row_reward, dict.fromkeys(range(3), bound), 1 / 3)
    for name, sums in batch_tracker.state()["sums"].items():
        assert np.allclose(sums, single_tracker.state()["sums"][name]), name
    assert batch_tracker.state()["sums"]["overlap"][0][2] == pytest.approx(bounds.sum())


def test_analyze_100_arms_finds_winner_and_covers_means():
    means = [0.1] * 99 + [0.6]
    result = analyze(simulate_split_table(0, 30_000, means, [0.005] * 99 + [0.505]))
    assert result.winner == 99
    assert all(arm.low < true_mean < arm.high for arm, true_mean in zip(result.arms, means, strict=True))
