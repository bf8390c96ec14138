"""Logs that `Bandit` and `Ledger` write, bandits as targets, and replay."""

import gzip
import os
import threading

import numpy as np
import polars as pl
import pytest

import regretless as rl
from benchmarks.logs import simulate_split_log
from regretless.core.errors import InputError
from regretless.evaluation.off_policy.evaluate import evaluate
from regretless.evaluation.sequential.analyze import analyze
from regretless.live.bandit import Bandit
from regretless.live.ledger import Ledger
from regretless.storage.log_format import DecisionRecord, LogHeader, OutcomeRecord
from regretless.storage.log_writer import LogWriter

MEANS = {"a": 0.2, "b": 0.4, "c": 0.6}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def serve_decisions(bandit, steps, seed=0, means=MEANS, **options):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(steps):
        decision = bandit.choose(**options)
        reward = float(rng.random() < means[decision.arm])
        bandit.update(decision, reward)
        rows.append((decision.arm, reward, decision.probability))
    return pl.DataFrame(rows, ["arm", "reward", "probability"], orient="row")


def simulate_table(rows, probabilities, seed=0):
    log = simulate_split_log(seed, rows, [*MEANS.values()], probabilities=probabilities).log
    return log.with_columns(pl.col("arm").replace_strict(dict(enumerate(MEANS))))


def is_covered(estimate, true_value):
    return estimate.low < true_value < estimate.high


def test_evaluate_decision_log_needs_no_options(path):
    rows = serve_decisions(Bandit(MEANS, "thompson", floor=0.2, seed=0, log=path), 4000)
    result = evaluate(path, ["uniform", "arm:a"])
    assert is_covered(result.estimate("uniform"), 0.4) and is_covered(result.estimate("arm:a"), 0.2)
    assert result.estimate().value == pytest.approx(evaluate(rows).estimate().value)
    verdict = analyze(path)
    assert (verdict.winner, verdict.warnings, result.warnings) == ("c", [], [])
    with pytest.raises(InputError, match=r"is a decision log.*only to a table: arm=$"):
        evaluate(path, arm="item")


def test_evaluate_open_windows_are_excluded(path):
    now = [0.0]
    ledger = Ledger(Bandit(["a", "b"], "random", floor=1, seed=0, log=path), 500, clock=lambda: now[0])
    for step in range(1500):
        now[0] = step
        decision = ledger.choose()
        if step % 10 == 0:
            ledger.reward(decision.id, 1)
    result = evaluate(path)
    assert (result.logging.rows, result.estimate().value) == (1000, pytest.approx(0.1))
    assert "still open: 500." in result.warnings[0]
    assert analyze(path).decisions == 1000


def test_evaluate_no_final_reward_has_no_estimate(path):
    bandit = Bandit(MEANS, "thompson", log=path)
    for decisions in (0, 5):
        bandit.choose_batch(decisions)
        result = evaluate(path, ["uniform", "arm:a", "ucb1", bandit])
        assert {estimate.value for estimate in result.results} == {None}
        assert "no reward is final" in analyze(path).verdict
    assert "no outcome" in result.warnings[0]


def test_evaluate_changing_arms_uses_eligible_rows(path):
    bandit = Bandit(["a", "b"], "random", floor=1, seed=0, log=path)
    serve_decisions(bandit, 2000)
    bandit.remove_arms(["a"])
    bandit.add_arms(["c", "a"])
    serve_decisions(bandit, 2000, 1, MEANS | {"a": 0.8})
    result = evaluate(path, ["uniform", "arm:a", "arm:a (earlier 1)"])
    assert result.estimate("uniform").value == pytest.approx(result.logging.value)
    assert is_covered(result.estimate("arm:a"), 0.8) and result.estimate("arm:a").rows == 2000
    assert is_covered(result.estimate("arm:a (earlier 1)"), 0.2)
    assert analyze(path).winner == "a"


def test_evaluate_zero_propensity_arm_has_no_estimate(path):
    serve_decisions(Bandit(MEANS, "greedy:initial=1", floor=0, seed=0, log=path), 2000)
    assert "had zero probability" in evaluate(path).estimate().refusal
    assert "may never come" in analyze(path).advice


def test_evaluate_log_with_only_min_probability_matches_table(path):
    rows = serve_decisions(
        Bandit(70, "epsilon-greedy:epsilon=0.5", seed=0, log=path), 8000, means=[0.1] * 69 + [0.9]
    )
    actual, from_table = (evaluate(log).estimate() for log in (path, rows))
    assert (actual.low, actual.high) == pytest.approx((from_table.low, from_table.high))
    assert analyze(path).winner == 69


@pytest.mark.parametrize(
    ("change", "field_name"), [({"probability": 0}, "probability"), ({"eligible": (1,)}, "arm")]
)
def test_analyze_invalid_decision_names_its_id(path, change, field_name):
    fields = {"time": 0, "arm": 0, "label": "a", "eligible": (0, 1), "probability": 0.5, "floor": 0} | change
    LogWriter(path, LogHeader(arms=[(0, "a"), (1, "b")], rewards=(0, 1))).write(
        DecisionRecord("x", **fields), OutcomeRecord("x", 0, 1)
    )
    with pytest.raises(InputError, match=f"decision 'x': its {field_name} must"):
        analyze(path)


def test_frozen_target_saved_bandit_excludes_training_rows(path, tmp_path):
    bandit, saved = Bandit(MEANS, "thompson", floor=0.3, seed=0, log=path), tmp_path / "saved.bandit"
    first = serve_decisions(bandit, 1000)
    bandit.save(saved)
    true_value = sum(MEANS[arm] * probability for arm, probability in bandit.probabilities().items())
    for log in (path, first):
        assert "trained on all of it" in evaluate(log, saved).estimate().refusal
    later = serve_decisions(bandit, 1500, seed=1)
    for log in (path, pl.concat([first, later])):
        estimate = evaluate(log, str(saved)).estimate()
        assert estimate.rows == 1500 and is_covered(estimate, true_value)
    assert evaluate(later, saved).estimate().rows == 1500


@pytest.mark.parametrize("order", ["as served", "sorted"])
def test_frozen_target_warm_start_excludes_training_rows(order):
    log, bandit = simulate_table(3000, [1 / 3] * 3), Bandit(MEANS, "ucb1", floor=0)
    log = pl.concat(
        [
            log.head(500),
            log.slice(500, 1000).sort("arm") if order == "sorted" else log.slice(500, 1000),
            log.tail(1500),
        ]
    )
    bandit.warm_start(log.slice(500, 1000))
    held_out = pl.concat([log.head(500), log.tail(1500)])
    assert evaluate(log, bandit).estimate().value == pytest.approx(held_out.filter(arm="c")["reward"].mean())


def test_frozen_target_preferring_unlogged_arm_has_no_estimate():
    bandit = Bandit(["a", "new"], "greedy")
    bandit.warm_start(arm=["a", "new"], reward=[0, 1])
    assert "had zero probability" in evaluate(simulate_table(3000, [1 / 3] * 3), bandit).estimate().refusal


@pytest.mark.parametrize("probabilities", [[1 / 3] * 3, [0.7, 0.2, 0.1]])
@pytest.mark.parametrize("policy", ["ucb1", "thompson", "epsilon-greedy:epsilon=0.2"])
def test_replay_k_armed_policy_matches_simulation(policy, probabilities):
    estimates = [
        evaluate(simulate_table(3000, probabilities, seed), policy, seed=seed).estimate()
        for seed in range(12)
    ]
    assert {estimate.estimator for estimate in estimates} == {"replay"}
    steps, actual = (
        int(np.mean([estimate.steps for estimate in estimates])),
        [estimate.value for estimate in estimates],
    )
    assert steps >= 0.85 * 3000 * min(probabilities)
    simulated = rl.simulate("bernoulli:means=0.2,0.4,0.6", [policy], horizon=steps, runs=256, threads=1)
    true_value = simulated.summary()["reward"][0] / steps
    assert np.mean(actual) == pytest.approx(true_value, abs=3 * np.std(actual) / np.sqrt(len(actual)))
    assert sum(is_covered(estimate, true_value) for estimate in estimates) >= 10


def test_replay_high_variance_policy_covers_true_value():
    # Greedy converges to the first arm with a reward, so its value varies widely between runs.
    estimates = [
        evaluate(simulate_table(3000, [1 / 3] * 3, seed), "greedy", seed=seed).estimate()
        for seed in range(20)
    ]
    simulated = rl.simulate("bernoulli:means=0.2,0.4,0.6", ["greedy"], horizon=1000, runs=512, threads=1)
    assert sum(is_covered(estimate, simulated.summary()["reward"][0] / 1000) for estimate in estimates) >= 18


def test_replay_is_seeded_and_scale_invariant_and_rejects_skewed_log():
    log = simulate_table(2000, [1 / 3] * 3)
    plain = evaluate(log, "ucb1").estimate()
    scaled = evaluate(
        log.with_columns(reward=100 * pl.col("reward") + 5), "ucb1", rewards=(5, 105)
    ).estimate()
    assert scaled.value == pytest.approx(100 * plain.value + 5)
    first, again, other = (evaluate(log, "thompson", seed=seed).results for seed in (0, 0, 1))
    assert first == again != other
    assert (
        "replay accepted only"
        in evaluate(simulate_table(1000, [0.99, 0.005, 0.005]), "ucb1").estimate().refusal
    )
    with pytest.raises(InputError, match=r"a target is uniform.*did you mean 'thompson'"):
        evaluate(log, "tompson")


def serve_users(bandit, steps, seed=0, *, features=False):
    """Serve users whose best arm is their city, with rewards that rise with age. The optimal value is 0.8."""
    rng, rows = np.random.default_rng(seed), []
    for city, age in zip(
        rng.choice([*MEANS], steps).tolist(), rng.uniform(20, 60, steps).tolist(), strict=True
    ):
        if features:
            decision = bandit.choose(features={arm: {"local": arm == city} for arm in MEANS})
        else:
            decision = bandit.choose({"user": {"city": city}, "age": age})
        reward = float(rng.random() < 0.7 * (decision.arm == city) + (age - 20) / 200)
        bandit.update(decision, reward)
        rows.append((decision.arm, reward, decision.probability, city, age))
    return pl.DataFrame(rows, ["arm", "reward", "probability", "user.city", "age"], orient="row")


def test_replay_contextual_policy_from_log_or_table_matches_live_bandit(path, monkeypatch):
    monkeypatch.setattr("regretless.evaluation.off_policy.replay_kernel._CHUNK_ROW_COUNT", 700)
    rows = serve_users(Bandit(MEANS, "random", seed=0, log=path), 3000)
    result = evaluate(path, ["linucb", "ucb1", "uniform"])
    contextual, context_free = result.estimate("linucb"), result.estimate("ucb1")
    assert contextual.steps == pytest.approx(1000, rel=0.1)
    live = pl.concat(serve_users(Bandit(MEANS, "linucb", floor=0, seed=run), 1000, run) for run in range(3))[
        "reward"
    ]
    standard_error = live.std() * np.sqrt(1 / len(live) + 1 / contextual.steps)
    assert contextual.value == pytest.approx(live.mean(), abs=3 * standard_error)
    assert context_free.high < 0.45 < contextual.low
    assert result.estimate("uniform").estimator == "dr"
    assert evaluate(rows, "linucb", context="user.city,age").estimate().value == contextual.value
    with pytest.raises(InputError, match=r"has no context; .* context=$"):
        evaluate(rows, "linucb")
    with pytest.raises(InputError, match="remove the setting shared"):
        evaluate(path, "linucb:shared=true")


@pytest.mark.parametrize("features", [False, True])
def test_frozen_target_contextual_bandit_uses_row_contexts(path, features):
    policy = "linucb:shared=true" if features else "linucb"
    bandit = Bandit(MEANS, policy, floor=0, seed=0)
    serve_users(bandit, 1000, features=features)
    serve_users(Bandit(MEANS, "random", seed=0, log=path), 1500, 1, features=features)
    result = evaluate(path, [bandit, policy])
    assert result.estimate().rows == 1500
    standard_error = np.sqrt(0.8 * 0.2 / result.estimate().effective_sample_size)
    assert result.estimate().value == pytest.approx(0.8, abs=3 * standard_error)
    assert result.estimate(policy).low > 0.6


def test_frozen_target_table_contexts_match_training_form():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(3000, 2)), rng.integers(2, size=3000)
    log = pl.DataFrame(
        {"arm": arm, "reward": arm == (x[:, 1] > 0), "probability": 0.5, "u": x[:, 0], "v": x[:, 1]}
    )
    by_position, by_name = Bandit(2, "linucb", floor=0), Bandit(2, "linucb", floor=0)
    by_position.warm_start(arm=arm[:1000], reward=log["reward"][:1000], context=x[:1000])
    by_name.warm_start(log.head(1000))
    for bandit in (by_position, by_name):
        estimate = evaluate(log, bandit, context="u,v").estimate()
        assert estimate.rows == 2000 and estimate.value > 0.95
    with pytest.raises(InputError, match="trained with none of these context columns, only with u, v"):
        evaluate(log.rename({"u": "U1", "v": "V1"}), by_name, context="U1,V1")


def test_frozen_target_small_unsupported_mass_widens_interval():
    log = simulate_table(20_000, [1 / 3] * 3).with_columns(reward=100 + pl.col("reward"))
    bandit = Bandit([*MEANS, "new"], "greedy", rewards=(100, 101), floor=0.2)
    bandit.warm_start(arm=[*MEANS, "new"], reward=[100, 100, 101, 100])
    result, supported_value = (
        evaluate(log, [bandit, bandit], estimators="snips,dr"),
        100 + 0.85 * 0.6 + 0.05 * (0.2 + 0.4),
    )
    for estimate in result.results:
        assert (
            supported_value - 0.03 < estimate.low < supported_value
            and supported_value + 0.05 < estimate.high < supported_value + 0.08
        )
    assert (result.differences[-1].versus, result.differences[-1].value) == ("bandit #2", 0)
    assert result.differences[-1].high < 0.1


def test_headline_masked_target_reports_logging_value_on_same_rows(path):
    bandit = Bandit(["a", "b"], "random", seed=0, log=path)
    serve_decisions(bandit, 500, means={"a": 0, "b": 0})
    bandit.add_arms(["c"])
    serve_decisions(bandit, 500, means=dict.fromkeys("abc", 1))
    assert "the logging policy earned 1 on the same 500 rows" in str(evaluate(path, "arm:c"))


def test_analyze_contexts_unused_by_policy_do_not_change_result(tmp_path):
    for name, context in ("plain", None), ("with_context", {"age": 41}):
        serve_decisions(
            Bandit(MEANS, "epsilon-greedy:epsilon=0.3", seed=0, log=tmp_path / name), 5000, context=context
        )
    assert analyze(tmp_path / "with_context").to_dict() == analyze(tmp_path / "plain").to_dict()
    assert analyze(tmp_path / "with_context").winner == "c"


@pytest.mark.parametrize("contextual", [False, True])
def test_frozen_target_varying_eligibility_follows_each_row(path, contextual):
    rng, logger = np.random.default_rng(0), Bandit(MEANS, "random", seed=0, log=path)
    masks = np.eye(3, dtype=bool)[rng.integers(3, size=900)] | (rng.random((900, 3)) < 0.5)
    logger.update_batch(
        decisions := logger.choose_batch(np.ones((900, 1)), masks), rewards := rng.random(900)
    )
    bandit = Bandit(["c", "b"], "linucb" if contextual else "greedy", floor=0)
    bandit.warm_start(arm=["b", "c"] * 20, reward=[0, 1] * 20, context=np.ones((40, 1)))
    agrees = decisions.arm == np.where(masks[:, 2], "c", "b")
    result = evaluate(path, bandit, estimators="snips")
    assert result.estimate().rows == masks[:, 1:].any(axis=1).sum()
    assert result.estimate().value == pytest.approx(
        np.average(rewards, weights=agrees / decisions.probability)
    )
    assert "No training data of bandit was recognised" in result.warnings[0]


def test_frozen_target_missing_context_keys_are_reported(path):
    bandit = Bandit(MEANS, "linucb", floor=0.5)
    serve_users(bandit, 50)
    rows = serve_users(Bandit(MEANS, "random", seed=1), 500, 1)
    assert "also trained with user.city, which" in str(evaluate(rows, bandit, context="age"))
    serve_decisions(Bandit(MEANS, "random", seed=0, log=path), 50, context={"years": 3, "age": "old"})
    with pytest.raises(InputError, match="trained with none of these"):
        evaluate(path, bandit)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_evaluate_pipe_or_gzip_source_is_read(path, tmp_path):
    rows = serve_decisions(Bandit(MEANS, "random", seed=0, log=path), 300)
    os.mkfifo(pipe := tmp_path / "pipe")
    for content in path.read_bytes(), rows.write_csv().encode():
        threading.Thread(target=pipe.write_bytes, args=(content,), daemon=True).start()
        (gzip_path := tmp_path / "log.gz").write_bytes(gzip.compress(content))
        for source in pipe, gzip_path:
            assert evaluate(source).estimate().value == pytest.approx(rows["reward"].mean())
    gzip_path.write_bytes(gzip_path.read_bytes()[:-9])
    with pytest.raises(InputError, match="ended before"):
        evaluate(gzip_path)


def test_frozen_target_warm_started_on_arm_subset_has_no_estimate(path):
    serve_decisions(Bandit(MEANS, "random", seed=0, log=path), 600)
    bandit = Bandit(["b", "c"], "greedy")
    bandit.warm_start(path)
    assert evaluate(path, bandit).estimate().value is None


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("b", "write arm:b"),
        ("uniform,thompson", "pass a list as target="),
        ("successor.bandit", "there is no file successor.bandit"),
        ("models/latest", "there is no file models/latest"),
        ("nowhere.Policy", "No module named 'nowhere'"),
        ("ucb:c=-1.5", "a target is uniform.*; ucb"),
        ("bandits.db#headline", "is a database"),
        ("postgresql://me:secret@db/bandits", "^postgresql://db/bandits is a database"),
    ],
)
def test_evaluate_invalid_target_suggests_correction(tmp_path, monkeypatch, target, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bandits.db").write_bytes(b"SQLite format 3\0")
    with pytest.raises(InputError, match=message):
        evaluate(simulate_table(100, [1 / 3] * 3), target)


def test_evaluate_all_windows_open_says_to_wait(path):
    Ledger(Bandit(MEANS, log=path), 3600).choose()
    for result in evaluate(path, ["uniform", "arm:a", "ucb1"]).results:
        assert "no reward is final yet; wait" in result.refusal


def test_differences_logging_policy_as_target_finds_same(path):
    serve_decisions(Bandit(MEANS, "random", floor=0.3, seed=0, log=path), 300, context={"age": 30})
    result = evaluate(path, ["uniform", "arm:c"])
    assert [difference.finding for difference in result.differences[:2]] == ["same", "better"]


def test_estimate_auto_policy_reports_contextual_for_deployment(path):
    serve_users(Bandit(MEANS, "random", seed=0, log=path), 600)
    result = evaluate(path, ["auto", "ucb1"])
    best = result.estimate("auto")
    assert (
        str(result).startswith("auto, using the contexts, would") and not result.estimate("ucb1").contextual
    )
    successor = Bandit(MEANS, best.target, contextual=best.contextual)
    successor.warm_start(path)
    assert all(successor.probabilities({"user.city": city, "age": 40})[city] > 0.9 for city in MEANS)
