import json

import numpy as np
import polars as pl
import pytest

import regretless as rl
from regretless.cli import main
from regretless.core.config import Family
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.problems.contextual import Labels, Linear, Logistic, News
from regretless.simulation.engines.base import Conditions
from regretless.simulation.engines.contextual import ContextualEngine

RNG = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "size": np.where(RNG.random(300) < 0.1, np.nan, RNG.normal(size=300)),
        "town": [f"t{town}" for town in RNG.geometric(0.3, 300)],
    }
).with_columns(label=pl.when(pl.col("town") == "t1").then(0).otherwise(1 + (pl.col("size") > 0)))


def simulate_single_run(problem, policy, steps, **feedback):
    engine = ContextualEngine(
        problem, resolve_policy(policy, Family.CONTEXTUAL), Conditions(steps, 1, 0, **feedback)
    )
    run = engine.create_run_batch(0, 1)
    run.advance_to(steps, np.empty(0, int), np.empty(0))
    return run


@pytest.mark.parametrize("policy", ["auto", "linucb"])
@pytest.mark.parametrize(("delay", "batch"), [(0, 1), (25, 10)])
def test_model_state_same_outcomes_equals_live_bandit(policy, delay, batch):
    problem = Labels(TABLE)
    simulated = simulate_single_run(problem, policy, 300, delay=delay, batch=batch)
    chunk = next(problem.generate_chunks(0, 0))
    bandit, contexts = rl.Bandit(3, policy, contextual=True), chunk.contexts
    for row in range(300 - delay):
        named_values = [
            (contexts.names[token], value)
            for token, value in zip(contexts.name_indices[row], contexts.values[row], strict=True)
        ]
        context = {key: text or value for (key, text), value in named_values}
        arm = int(simulated._metrics.outcomes[row, 0])
        bandit.warm_start(arm=[arm], reward=[chunk.means[row, arm]], context=[context])
    live_statistics = bandit.snapshot().statistics.shared
    for name, array in simulated.driver.model.get_state()[1].items():
        np.testing.assert_array_equal(live_statistics[name], array)


def test_squarecb_same_seed_matches_live_reward():
    problem = Logistic(arms=3, features=2, signal=1e6, rate=0.5)  # Each mean is 0 or 1.
    bandit, chunk, total = rl.Bandit(3, "squarecb", seed=4, floor=0.1), next(problem.generate_chunks(4, 0)), 0
    for context, means in zip(chunk.contexts.values[:300], chunk.means.round(), strict=False):
        decision = bandit.choose(context)
        bandit.update(decision, means[decision.arm])
        total += means[decision.arm]
    assert rl.simulate(problem, "squarecb", horizon=300, runs=1, seed=4, floor=0.1)[0].reward[0] == total


def test_simulate_random_policy_earns_mean_of_arms():
    problem = Linear(arms=4, features=3)
    result = rl.simulate(problem, "random", horizon=1000, runs=40)[0]
    means = np.array([next(problem.generate_chunks(0, run)).means[:1000] for run in range(40)])
    assert result.regret.mean() == pytest.approx(
        (means.max(axis=2) - means.mean(axis=2)).sum() / 40, rel=0.02
    )
    assert result.optimal_share.mean() == pytest.approx(0.25, abs=0.01)
    assert (result.reward + result.regret).mean() == pytest.approx(means.max(axis=2).sum() / 40, abs=20)


@pytest.mark.parametrize("problem", ["linear:arms=4", "logistic:arms=4:signal=2"])
def test_simulate_contextual_policies_beat_k_armed_policy(problem):
    names = list(get_policy_classes(Family.CONTEXTUAL))
    *contextual, context_free = rl.simulate(problem, [*names, "thompson"], horizon=1500, runs=2)
    assert all(policy.regret.mean() < 0.6 * context_free.regret.mean() for policy in contextual)


@pytest.mark.parametrize("policy", ["auto", "linear-thompson:shared=true", "gradient"])
def test_extend_any_threads_and_split_gives_same_totals(policy):
    problem, options = News(articles=4, turnover=70), {"runs": 2, "delay": 90, "batch": 7, "horizon": 300}
    extended_once = rl.simulate(problem, policy, threads=1, **options).extend(100)
    extended_twice = rl.simulate(problem, policy, threads=2, **options).extend(41).extend(59)
    np.testing.assert_array_equal(extended_once[0].totals, extended_twice[0].totals)


def test_simulate_delay_of_horizon_prevents_learning():
    delayed, immediate = (
        rl.simulate("linear", "linucb", horizon=1500, runs=4, delay=delay)[0] for delay in (1500, 0)
    )
    assert (
        delayed.optimal_share.mean() == pytest.approx(0.1, abs=0.02) and immediate.optimal_share.mean() > 0.4
    )


def test_news_replaced_article_resets_statistics():
    run = simulate_single_run(News(articles=2, turnover=100), "linucb", 101)
    assert (
        run.policy_state.reward_count[0]
        == run.driver.model.get_state()[1]["seen"][0]
        <= 1
        < run.policy_state.reward_count[1]
    )


def test_labels_each_epoch_yields_every_row_once():
    chunks = Labels(TABLE).generate_chunks(0, 0)
    first, second = next(chunks), next(chunks)
    for chunk in first, second:
        np.testing.assert_array_equal(np.sort(chunk.contexts.values[:, 0]), np.sort(TABLE["size"]))
    assert not np.array_equal(first.means, second.means)


def test_compare_labels_file_simulates_every_row(tmp_path, capsys):
    TABLE.rename({"label": "Kind"}).write_csv(tmp_path / "table.csv")
    arguments = ["labels:label=kind", "linucb", "ucb1", "--data", str(tmp_path / "table.csv"), "--json"]
    assert main(["compare", *arguments]) == 0
    contextual, context_free = json.loads(capsys.readouterr().out)["results"]
    assert (
        contextual["regret"] + contextual["reward"] == 300
        and contextual["regret"] < context_free["regret"] / 2
    )


@pytest.mark.parametrize(
    ("problem", "policy", "data", "message"),
    [
        ("labels", "auto", None, "data="),
        ("labels", "auto", TABLE.drop("label"), "labels:label=NAME"),
        ("labels", "auto", TABLE.select("label"), "no column besides"),
        ("labels", "auto", TABLE.with_columns(label=1), "from 2 to"),
        (
            "labels",
            "auto",
            {"x": [*map(str, range(39)), "#REF!"], "label": [0, 1] * 20},
            "row 40, column 'x'",
        ),
        ("linear", "linucb:shared=true", None, "have none"),
        ("labels", "auto", {"x": [1, 2, 3], "label": ["yes", "no", "Yes."]}, "both 'yes' .* and 'Yes.'"),
        ("linear", "kl-ucb", None, "known range"),
        ("linear:arms=10000:features=4000", "linucb", None, "memory"),
    ],
)
def test_simulate_incompatible_input_raises(problem, policy, data, message):
    with pytest.raises(rl.InputError, match=message):
        rl.simulate(problem, policy, data=data)
