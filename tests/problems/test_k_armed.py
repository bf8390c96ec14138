import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import regretless as rl

SIGNIFICANCE_LEVEL = 1e-4


def test_sample_initial_means_follow_prior():
    assert (
        stats.kstest(rl.problems.Bernoulli().sample_initial_means(0, 0, 2000).ravel(), "uniform").pvalue
        > SIGNIFICANCE_LEVEL
    )
    means = rl.problems.Gaussian(offset=500, spread=1000).sample_initial_means(0, 0, 2000)
    assert stats.kstest(means.ravel(), stats.norm(500, 1000).cdf).pvalue > SIGNIFICANCE_LEVEL
    assert np.abs(np.corrcoef(means) - np.eye(10)).max() < 4.5 / np.sqrt(2000)


def test_simulated_rewards_follow_arm_distribution():
    totals = rl.simulate("gaussian:means=3:noise=2", "random", horizon=25, runs=5000)[0].reward
    assert stats.kstest(totals, stats.norm(75, 10).cdf).pvalue > SIGNIFICANCE_LEVEL
    totals = rl.simulate("bernoulli:means=0.015", "random", horizon=1000, runs=1000)[0].reward
    assert stats.binomtest(int(totals.sum()), 10**6, 0.015).pvalue > SIGNIFICANCE_LEVEL


def test_random_walk_gap_grows_as_sqrt_steps():
    regret = rl.simulate("random-walk:arms=2:drift=0.1", "random", horizon=100, runs=4000)[0].regret
    expected = sum(0.1 * np.sqrt(step / np.pi) for step in range(100))  # Half the mean gap of two walks.
    assert regret.mean() == pytest.approx(expected, abs=4 * stats.sem(regret))


def test_switching_fixed_means_permute_each_period():
    policy = "explore-then-commit:pulls=1"
    optimal, _ = rl.simulate("switching:means=0,1:period=10", policy, horizon=30, runs=20)[0].curve(
        "optimal_share"
    )
    assert optimal[2:].tolist() == [1] * 8 + [0] * 10 + [1] * 10


def test_switching_with_forgetting_has_lower_regret():
    result = rl.simulate(
        "switching:period=500", ["thompson", "thompson:forgetting=0.995"], horizon=3000, runs=100
    )
    assert result[1].regret.mean() < 0.8 * result[0].regret.mean()


AB_TEST_COLUMNS = {
    "Test": ["z", "z", "a", "a", "z"],
    "arm": list("abxyc"),
    "impressions": [10] * 5,
    "clicks": [1, 2, 10, 0, 6],
}


def test_counts_unequal_arm_counts_runs_cycle_through_tests():
    problem = rl.problems.Counts(pl.DataFrame(AB_TEST_COLUMNS))
    np.testing.assert_array_equal(problem.sample_initial_means(0, 1, 2).T, [[1, 0, np.nan], [0.1, 0.2, 0.6]])
    for policy in rl.simulate(problem, ["random", "exp3:gamma=1", "epsilon-greedy:epsilon=1"], horizon=100):
        for test_index, expected in enumerate([30, 50]):
            regret = policy.regret[test_index::2]
            assert regret.mean() == pytest.approx(expected, abs=4 * stats.sem(regret))
        assert policy.details["present"].tolist() == [1, 1, 0.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"clicks": [1, 2, 11, 0, 6]}, "row 3.*at most the impressions"),
        ({"impressions": [10, 0, 10, 10, 10]}, "row 2.*at least 1"),
        ({"clicks": [0.1, 0.2, 1, 0, 0.6]}, "row 1.*integer"),
        ({"arm": list("abxya")}, "row 5.*twice"),
    ],
)
def test_counts_invalid_cell_error_names_row(change, message):
    with pytest.raises(rl.InputError, match=message):
        rl.problems.Counts(pl.DataFrame(AB_TEST_COLUMNS | change, strict=False))


def test_counts_upworthy_random_policy_has_known_regret():
    path = Path(os.environ.get("REGRETLESS_DATA", "nowhere"), "upworthy.csv")
    if not path.exists():
        pytest.skip("set REGRETLESS_DATA to a directory with upworthy.csv")
    assert rl.simulate("counts", "random", data=path, horizon=20_000, runs=1000)[
        0
    ].regret.mean() == pytest.approx(78.7, abs=0.2)


@pytest.mark.parametrize("misspelling", ["AUTUMN", "autumn.", "ａｕｔｕｍｎ"])
def test_counts_test_name_spelled_two_ways_raises(misspelling):
    table = {"test": ["autumn", misspelling], "arm": ["a", "b"], "trials": [9, 9], "successes": [1, 2]}
    with pytest.raises(rl.InputError, match="looks like 'autumn'"):
        rl.problems.Counts(table)
