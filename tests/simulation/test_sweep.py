import pytest

from regretless import InputError, simulate
from regretless.simulation.sweep import sweep

SMALL_OPTIONS = {"horizon": 50, "runs": 20, "seed": 3}


def test_sweep_each_point_equals_simulate():
    sweep_result = sweep(
        "bernoulli:arms=2,5", ["epsilon-greedy:epsilon=0.1,0.5", "ucb1"], delay=[0, 7], **SMALL_OPTIONS
    )
    rows = sweep_result.summary().to_dicts()
    assert len({(row["arms"], row["delay"], row["epsilon"]) for row in rows}) == len(rows) == 12
    for row in rows:
        policy = "ucb1" if row["epsilon"] is None else f"epsilon-greedy:epsilon={row['epsilon']}"
        expected = simulate(f"bernoulli:arms={row['arms']}", policy, delay=row["delay"], **SMALL_OPTIONS)
        assert row["regret"] == expected[0].regret.mean()


def test_sweep_sequence_setting_is_not_expanded():
    sweep_result = sweep("bernoulli:means=0.1,0.9", "ucb:c=1,2", **SMALL_OPTIONS)
    assert sweep_result.summary().select("problem", "c").rows() == [
        ("bernoulli:means=0.1,0.9", c) for c in (1, 2)
    ]


def test_sweep_table_problem_uses_data():
    data = {"arm": ["a", "b"], "trials": [100, 100], "successes": [0, 100]}
    sweep_result = sweep("counts", "epsilon-greedy:epsilon=0.1,1", data=data, **SMALL_OPTIONS)
    assert sweep_result.summary()["regret"][1] == pytest.approx(25, abs=3)


def test_plot_several_policies_draws_one_line_each():
    sweep_result = sweep(
        "testbed", ["ucb:c=4,0.25,1", "epsilon-greedy:epsilon=0,0.1", "greedy"], **SMALL_OPTIONS
    )
    (axes,) = sweep_result.plot("reward").axes
    assert [line.get_label() for line in axes.lines] == ["ucb (c)", "epsilon-greedy (epsilon)", "greedy"]
    assert list(axes.lines[0].get_xdata()) == [0.25, 1, 4]
    assert list(axes.lines[0].get_ydata()) == sweep_result.summary().head(3).sort("c")["reward"].to_list()


def test_plot_non_numeric_setting_uses_tick_labels():
    (axes,) = sweep("testbed", "gradient:baseline=true,false", **SMALL_OPTIONS).plot().axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["true", "false"]


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("epsilon-greedy:epsilon=0.1,1.5", {}, "epsilon must be"),
        ("ucb:cc=1,2", {}, "unknown ucb setting"),
        ("ubc:c=1,2", {}, "unknown policy"),
        ("ucb1", {"delay": [0, -1]}, "delay must be"),
        ("ucb1", {"delay": []}, "0 combinations"),
        ("ucb1", {"delay": range(200), "batch": range(1, 200)}, "39,800 combinations"),
    ],
)
def test_sweep_invalid_value_raises_before_running(policy, options, message):
    calls = []
    with pytest.raises(InputError, match=message):
        sweep("bernoulli", policy, progress=lambda *call: calls.append(call), **SMALL_OPTIONS, **options)
    assert calls == []


def test_sweep_unsupported_later_point_raises_before_running():
    calls = []
    with pytest.raises(InputError, match="at most 8"):
        sweep("bernoulli:arms=2,50", "bayes-optimal", horizon=5, progress=lambda *call: calls.append(call))
    assert calls == []


def test_sweep_iterable_of_policies_is_accepted():
    sweep_result = sweep("bernoulli", {"ucb1": 0, "ucb:c=1,3": 0}.keys(), **SMALL_OPTIONS)
    assert sweep_result.summary()["policy"].to_list() == ["ucb1", "ucb:c=1", "ucb:c=3"]
    with pytest.raises(InputError, match="no policy"):
        sweep("bernoulli", [])
