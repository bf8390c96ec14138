"""An outlier request blocks neither a bandit nor its log, and a trained model still rejects a wrong one."""

import pickle

import numpy as np
import polars as pl
import pytest

import regretless as rl
from regretless.features.vocabulary import Vocabulary

ROW_COUNT = 200
SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], 1000).tolist()
FEATURES = {0: {"size": -1.0}, 1: {"size": 1.0}}
ARRAY_FEATURES = {0: [-1.0], 1: [1.0]}


def build_named_request(sign):
    return {"context": {"x": sign, "y": 1.0}}


def build_array_request(sign):
    return {"context": [sign, 1.0]}


def build_featured_request(sign):
    return {"context": {"x": sign}, "features": FEATURES}


OUTLIERS = {
    "array among named": (build_named_request, {"context": [1, 2]}),
    "named among arrays": (build_array_request, {"context": {"a": 1}}),
    "longer array": (build_array_request, {"context": [1, 2, 3]}),
    "shorter array": (build_array_request, {"context": np.ones(1)}),
    "features among none": (build_named_request, build_named_request(1.0) | {"features": FEATURES}),
    "none among features": (build_featured_request, {"context": {"x": 1.0}}),
    "array features": (build_featured_request, {"context": {"x": 1.0}, "features": ARRAY_FEATURES}),
}
parametrize_outliers = pytest.mark.parametrize(("build_request", "outlier"), OUTLIERS.values(), ids=OUTLIERS)
parametrize_policies = pytest.mark.parametrize("policy", ["linucb", "auto"])


def create_bandit(policy="linucb", **options):
    return rl.Bandit(2, policy, contextual=policy != "random", seed=0, **options)


def serve_requests(bandit, build_request, outlier=None, outlier_index=0, row_count=ROW_COUNT):
    """Choose and update `row_count` times. Arm 1 is rewarded if the sign is positive, and otherwise arm 0."""
    decisions, rewards = [], []
    for index, sign in enumerate(SIGNS[:row_count]):
        decisions.append(
            bandit.choose(**outlier if outlier and index == outlier_index else build_request(sign))
        )
        rewards.append(decisions[-1].arm == (sign > 0))
        bandit.update(decisions[-1], rewards[-1])
    return decisions, rewards


def assert_context_learned(bandit, build_request, row_count=ROW_COUNT):
    assert sum(arm.rewards for arm in bandit.records) == row_count
    assert bandit.probabilities(**build_request(1.0))[1] > 0.9
    assert bandit.probabilities(**build_request(-1.0))[0] > 0.9


def get_vocabularies(bandit):
    values = bandit.snapshot().statistics.values
    return values["contexts"], values["features"]


@parametrize_outliers
@parametrize_policies
def test_bandit_outlier_first_learns_regular_requests(policy, build_request, outlier, tmp_path):
    bandit = create_bandit(policy)
    serve_requests(bandit, build_request, outlier)
    bandit.save(tmp_path / "bandit")
    for copy in bandit, rl.Bandit.load(tmp_path / "bandit"), pickle.loads(pickle.dumps(bandit)):
        assert_context_learned(copy, build_request)
        assert get_vocabularies(copy) == get_vocabularies(bandit)


@parametrize_outliers
def test_ledger_outlier_first_skips_no_outcome(build_request, outlier):
    now = 0.0
    ledger = rl.Ledger(create_bandit(), reward_window=10, clock=lambda: now)
    ledger.choose(**outlier)
    for sign in SIGNS[:ROW_COUNT]:
        decision = ledger.choose(**build_request(sign))
        ledger.reward(decision.id, decision.arm == (sign > 0))
    now = 11.0
    assert ledger.settle() == ROW_COUNT + 1 and not ledger.warnings()
    assert_context_learned(ledger.bandit, build_request, ROW_COUNT + 1)


@parametrize_outliers
@parametrize_policies
@pytest.mark.parametrize("outlier_index", [0, 1, 5])
def test_update_batch_outlier_matches_single_updates(policy, build_request, outlier, outlier_index):
    single, batched = create_bandit(policy), create_bandit(policy)
    batched.update_batch(*serve_requests(single, build_request, outlier, outlier_index, 40))
    assert get_vocabularies(batched) == get_vocabularies(single)
    expected, actual = (item.explain(**build_request(1.0))["estimate"] for item in (single, batched))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@parametrize_outliers
@pytest.mark.parametrize("outlier_index", [0, 100])
def test_log_with_outlier_supports_warm_start_and_evaluate(build_request, outlier, outlier_index, tmp_path):
    path = tmp_path / "log.jsonl"
    serve_requests(create_bandit("random", log=path), build_request, outlier, outlier_index, 600)
    for policy in "linucb", "auto":
        warmed = create_bandit(policy)
        warmed.warm_start(path)
        assert_context_learned(warmed, build_request, 600)
    trained = create_bandit()
    serve_requests(trained, build_request)
    result = rl.evaluate(path, [trained, "linucb", "auto", "uniform"])
    assert all(result.estimate(name).low > 0.6 for name in ("bandit", "linucb", "auto"))
    assert result.estimate("uniform").low < 0.5 < result.estimate("uniform").high
    rejected_count = outlier is not OUTLIERS["features among none"][1]
    assert result.estimate("bandit").rows == 600 - rejected_count
    assert sum("1 decisions are left out" in warning for warning in result.warnings) == rejected_count


@pytest.mark.parametrize(
    "outlier", [{"context": {"x": 1e300}}, {"context": [0] * 5000}, {"features": {0: [1e60], 1: [1]}}]
)
def test_log_with_invalid_context_reads_it_as_missing(outlier, tmp_path):
    path, bandit = tmp_path / "log.jsonl", create_bandit()
    serve_requests(create_bandit("random", log=path), build_named_request, outlier)
    with pytest.warns(UserWarning, match="read as missing: 1 "):
        bandit.warm_start(path)
    assert_context_learned(bandit, build_named_request)
    result = rl.evaluate(path, "linucb")
    assert result.estimate().low > 0.5 and any("read as missing: 1 " in item for item in result.warnings)


def test_warm_start_shared_model_one_row_without_features_learns_all(tmp_path):
    path, bandit = tmp_path / "log.jsonl", create_bandit("linucb:shared=true")
    serve_requests(create_bandit("random", log=path), *OUTLIERS["none among features"])
    bandit.warm_start(path)
    assert_context_learned(bandit, build_featured_request)


@pytest.mark.parametrize(("name", "shared"), [("features among none", False), ("none among features", True)])
def test_auto_outlier_first_shares_as_later_rows_require(name, shared):
    bandit = create_bandit("auto")
    serve_requests(bandit, *OUTLIERS[name], row_count=30)
    statistics = bandit.snapshot().statistics
    assert statistics.values["model"]["shared"] == shared and statistics.shared["seen"].sum() == 30


def test_bandit_narrow_outlier_first_gives_wide_arrays_all_columns():
    single, batched = (create_bandit("linucb:diagonal=true") for _ in range(2))
    batched.update_batch(
        *serve_requests(single, lambda sign: {"context": [sign] * 800}, {"context": {"a": 1}}, 0, 5)
    )
    assert get_vocabularies(single) == get_vocabularies(batched)
    assert {(str(index), None) for index in range(800)} <= set(get_vocabularies(single)[0]["names"])


@pytest.mark.parametrize("name", sorted(OUTLIERS.keys() - {"features among none"}))
@parametrize_policies
def test_trained_bandit_outlier_request_raises(policy, name, tmp_path):
    (build_request, outlier), bandit = OUTLIERS[name], create_bandit(policy)
    serve_requests(bandit, build_request, outlier, row_count=20)
    message = "features=" if name == "none among features" else "use one form"
    for method in bandit.choose, bandit.probabilities, bandit.explain:
        with pytest.raises(rl.InputError, match=message):
            method(**outlier)
    for method in bandit.choose_batch, bandit.probabilities_batch:
        with pytest.raises(rl.InputError, match=message):
            method([outlier["context"]], features=outlier.get("features"))
    serve_requests(create_bandit("random", log=tmp_path / "log"), lambda _: outlier)
    with pytest.raises(rl.InputError, match=f"{message}|none of these context columns"):
        rl.evaluate(tmp_path / "log", bandit)


def test_evaluate_table_without_arm_features_raises():
    bandit = create_bandit()
    serve_requests(bandit, build_featured_request)
    table = pl.DataFrame({"arm": [0, 1] * 50, "reward": 0, "probability": 0.5, "x": SIGNS[:100]})
    with pytest.raises(rl.InputError, match="arm features"):
        rl.evaluate(table, bandit, context="x")


def restore_without_form_counts(bandit):
    snapshot = bandit.snapshot()
    for name in "contexts", "features":
        del snapshot.statistics.values[name]["form_counts"]
    return rl.Bandit.restore(snapshot)


@parametrize_policies
def test_restore_without_form_counts_infers_them(policy):
    featured, plain, blocked = (create_bandit(policy) for _ in range(3))
    serve_requests(featured, build_featured_request)
    with pytest.raises(rl.InputError, match="features="):
        restore_without_form_counts(featured).choose({"x": 1.0})
    serve_requests(plain, *OUTLIERS["features among none"])
    assert_context_learned(restore_without_form_counts(plain), build_named_request)
    serve_requests(blocked, *OUTLIERS["array among named"], row_count=1)
    serve_requests(blocked := restore_without_form_counts(blocked), build_named_request)
    assert_context_learned(blocked, build_named_request, ROW_COUNT + 1)


STORED_VOCABULARY = {
    "names": [("x", None), ("city", "Oslo"), (None, 3)],
    "length": -1,
    "limit": 482,
    "buckets": 32,
    "form_counts": [(-1, 7), (2, 1)],
}


def test_vocabulary_stored_keys_round_trip():
    assert Vocabulary.from_stored(STORED_VOCABULARY, 3, 0).to_stored() == STORED_VOCABULARY


@pytest.mark.parametrize(
    "change",
    [
        {"names": [("x", None)] * 3},
        {"names": []},
        {"length": 4},
        {"limit": "many"},
        {"buckets": -1},
        {"other": 1},
    ],
)
def test_vocabulary_damaged_data_raises(change):
    with pytest.raises(ValueError, match=r"names|limit|buckets|other"):
        Vocabulary.from_stored(STORED_VOCABULARY | change, 3, 0)
