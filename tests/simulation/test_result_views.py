import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

import regretless as rl
from regretless.reporting.figures import render_figure
from regretless.simulation.views import tables

PROBLEM = "bernoulli:means=0.2,0.5,0.6"


@pytest.fixture(scope="module")
def result():
    return rl.simulate(PROBLEM, ["ucb1", "epsilon-greedy"], horizon=300, runs=200)


def test_summary_statistics_match_per_run_totals(result):
    best = min(result, key=lambda policy: policy.regret.mean())
    for row, policy in zip(result.summary().to_dicts(), result, strict=True):
        assert row["policy"] == policy.label
        for metric in ("regret", "reward", "optimal_share"):
            assert row[metric] == pytest.approx(np.mean(getattr(policy, metric)))
            assert row[f"{metric}_se"] == pytest.approx(stats.sem(getattr(policy, metric)))
        assert row["regret_p50"] == pytest.approx(np.median(policy.regret))
        assert np.mean(policy.regret > row["regret_p95"] + 1e-9) <= 0.05
        assert row["excess_se"] == pytest.approx(stats.sem(policy.regret - best.regret))


def test_repr_includes_title_and_policies(result):
    assert "200 runs of 300 steps" in repr(result) and "epsilon-greedy" in repr(result)


def test_differences_interval_equals_paired_t_interval(result):
    (row,) = result.differences().to_dicts()
    expected = stats.ttest_rel(result[0].regret, result[1].regret).confidence_interval()
    assert (row["policy"], row["other"]) == ("ucb1", "epsilon-greedy")
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_arms_gap_times_pulls_equals_regret(result):
    arms = result.arms().filter(policy="ucb1")
    assert arms["gap"].to_list() == pytest.approx([0.4, 0.1, 0])
    assert arms["pulls"].sum() == pytest.approx(300)
    assert (arms["gap"] * arms["pulls"]).sum() == pytest.approx(result[0].regret.mean())


def test_curves_at_horizon_equal_totals(result):
    curves = result.curves().filter(policy="ucb1")
    assert curves["step"].to_list() == list(range(1, 301))
    assert curves["regret"][-1] == pytest.approx(result[0].regret.mean())
    assert curves["reward"].sum() == pytest.approx(result[0].reward.mean())


def test_bounds_fixed_means_match_formulas(result):
    def compute_divergence(p):
        return stats.entropy([p, 1 - p], [0.6, 0.4])

    assert {name: values[-1] for name, values in result.bounds().items()} == pytest.approx(
        {
            "Lai–Robbins": math.log(300) * (0.4 / compute_divergence(0.2) + 0.1 / compute_divergence(0.5)),
            "ucb1 at most": 8 * math.log(300) * (1 / 0.4 + 1 / 0.1) + (1 + math.pi**2 / 3) * 0.5,
            "epsilon-greedy at least": 300 * 0.1 / 3 * 0.5,
        }
    )


@pytest.mark.parametrize(
    ("problem", "options", "names"),
    [
        (PROBLEM, {"delay": 5}, ["Lai–Robbins", "epsilon-greedy at least"]),
        ("gaussian:means=0,1", {}, ["Lai–Robbins", "epsilon-greedy at least"]),
        ("bernoulli:means=0,1", {}, ["ucb1 at most", "epsilon-greedy at least"]),
        ("bernoulli:arms=4", {}, ["epsilon-greedy at least"]),
        ("random-walk", {}, []),
    ],
)
def test_bounds_violated_assumption_omits_bound(problem, options, names):
    policies = ["ucb1"] * problem.startswith("bernoulli") + ["epsilon-greedy"]
    assert list(rl.simulate(problem, policies, horizon=20, runs=4, **options).bounds()) == names


def test_bounds_uniform_policy_attains_linear_bound():
    result = rl.simulate("bernoulli:arms=4", "epsilon-greedy:epsilon=1", horizon=2000, runs=50)
    (bound,) = result.bounds().values()
    assert result[0].regret.mean() == pytest.approx(bound[-1], rel=0.015)


def test_plot_default_panels_draw_curves(result):
    figure = result.plot()
    assert len(figure.axes) == 6
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_ydata(), result[1].curve("regret")[0])
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["ucb1", "epsilon-greedy"]
    smoothed = figure.axes[1].lines[0].get_ydata()
    assert len(smoothed) < 300
    assert np.mean(smoothed) == pytest.approx(result[0].reward.mean() / 300, abs=0.002)
    with pytest.raises(rl.InputError, match="did you mean 'regret'"):
        result.plot("regert")


@pytest.mark.parametrize(
    ("problem", "horizon", "runs"),
    [(PROBLEM, 1, 1), ("bernoulli:means=0.5,0.5", 50, 2), ("bernoulli:arms=300", 3000, 3)],
)
def test_report_edge_cases_render(tmp_path, problem, horizon, runs):
    result = rl.simulate(problem, ["ucb1", "ucb1"], horizon=horizon, runs=runs)
    result.report(tmp_path / "report.html")
    assert "ucb1 (2)" in (tmp_path / "report.html").read_text("utf-8")
    assert (result.to_dict()["results"][0]["regret_se"] is None) == (runs == 1)


def test_plot_rare_rewards_are_smoothed():
    result = rl.simulate("bernoulli:means=0.001,0.002", "ucb1", horizon=400, runs=20)
    assert len(result.plot("reward").axes[0].lines[0].get_ydata()) == 40


def test_arm_table_many_arms_preserves_total_regret():
    result = rl.simulate("bernoulli:arms=50", "ucb1", horizon=200, runs=5)
    (table,) = (table for table in tables.build_detail_tables(result) if "gap" in table.headings)
    assert table.rows[-1][1] == "31 others"
    assert sum(row[-1] for row in table.rows) == pytest.approx(result[0].regret.mean())


def test_summary_unknown_regret_ranks_by_reward(result):
    nan_mask = np.array([np.nan, 1, np.nan])[:, None]
    reward_only = dataclasses.replace(
        result,
        policies=tuple(
            dataclasses.replace(
                policy, totals=policy.totals * nan_mask, moments=policy.moments * nan_mask, details={}
            )
            for policy in result
        ),
    )
    summary = reward_only.summary()
    assert summary["regret"].is_null().all()
    assert summary["excess"].to_list() == pytest.approx(list(summary["reward"].max() - summary["reward"]))
    assert [axes.get_xlabel() for axes in reward_only.plot().axes] == ["Step", "Final reward"]
    assert render_figure(reward_only.plot(), "svg")
