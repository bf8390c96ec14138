"""The public methods of a k-armed `Bandit`."""

import copy
import json
import multiprocessing
import os
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regretless as rl
from regretless.storage.log_reader import read_log
from regretless.storage.state_archive import StateArchive
from tests.live.test_choosing_and_learning import run_steps, serialize_state
from tests.policies.custom_policies import CustomUCB, PlainThompson


def train_bandit(policy="thompson", steps=60, **options):
    bandit = rl.Bandit(["a", "b", "c"], policy, **{"seed": 0} | options)
    run_steps(bandit, steps)
    return bandit


def get_totals(bandit):
    return {arm.label: (arm.rewards, arm.total) for arm in bandit.records}


def test_bandit_same_seed_matches_simulator():
    bandit = rl.Bandit(3, "gradient", floor=0, seed=4)
    for _ in range(200):
        decision = bandit.choose()
        bandit.update(decision, decision.arm == 1)
    simulated = rl.simulate("bernoulli:means=0,1,0", "gradient", runs=1, horizon=200, seed=4)[0]
    assert simulated.details["pulls"].tolist() == bandit.explain()["pulls"].to_list()


def test_floor_default_applies_to_every_arm():
    bandit = train_bandit("greedy")
    assert sorted(bandit.probabilities().values()) == pytest.approx([0.01 / 3, 0.01 / 3, 0.99 + 0.01 / 3])


@pytest.mark.parametrize("labels", [["x", "=1+1", "名"], [30, 10, 20], [9.99, 19.99, 5], ["none", 1, 2.5]])
def test_update_with_serialized_decisions_matches_labels(labels, tmp_path):
    bandit = rl.Bandit(np.array(labels, object), "random", seed=0)
    bandit.save(tmp_path / "bandit")
    replica, batch = rl.Bandit.load(tmp_path / "bandit"), bandit.choose_batch(30)
    assert replica.arms == labels
    assert set(batch.arm) == set(labels)
    batch.to_frame().write_parquet(tmp_path / "decisions")
    for stored_decisions in (
        [decision.to_json() for decision in batch],
        [json.loads(json.dumps(decision.to_dict())) for decision in batch],
        [pickle.loads(pickle.dumps(decision)) for decision in batch],
    ):
        loaded = rl.Bandit.load(tmp_path / "bandit")
        for stored in stored_decisions:
            loaded.update(stored, 1)
        assert [arm.rewards for arm in loaded.records] == [arm.pulls for arm in bandit.records]
    replica.update_batch(pd.read_parquet(tmp_path / "decisions"), np.ones(30))
    assert [arm.rewards for arm in replica.records] == [arm.pulls for arm in bandit.records]


def test_choose_context_mutated_later_keeps_copy():
    context = np.ones(2)
    decision = train_bandit().choose(context)
    context[:] = 7
    assert decision.to_dict()["context"] == [1, 1]


def test_update_foreign_or_malformed_decision_raises():
    bandit = train_bandit()
    valid, before = bandit.choose().to_dict(), serialize_state(bandit)
    for invalid in (
        rl.Bandit(["x"], "ucb1").choose(),
        valid | {"probability": 0},
        valid | {"arm_id": 7},
        "a",
        {"arm": "a"},
        None,
    ):
        with pytest.raises(rl.InputError):
            bandit.update(invalid, 1)
        with pytest.raises(rl.InputError, match="row 1"):
            bandit.update_batch([valid, invalid], [1, 1])
    assert serialize_state(bandit) == before


def test_retire_arms_with_pending_reward_preserves_statistics():
    bandit = train_bandit()
    decision, before = bandit.choose(eligible=["b"]), get_totals(bandit)
    bandit.retire_arms(["b"])
    assert "b" not in bandit.choose_batch(500, eligible=["a", "b"]).arm
    bandit.update(decision, 1)
    bandit.set_arms(["b", "d"])
    assert bandit.arms == ["b", "d"]
    assert get_totals(bandit) == before | {"b": (before["b"][0] + 1, before["b"][1] + 1), "d": (0, 0)}


def test_update_removed_arm_ignores_new_arm_with_same_label():
    bandit = train_bandit()
    decision, batch = (
        bandit.choose(eligible=["a"]),
        bandit.choose_batch(2, eligible=np.eye(3, dtype=bool)[:2]),
    )
    bandit.remove_arms(["a"])
    bandit.add_arms(["a"])
    before = get_totals(bandit)
    bandit.update(decision, 1)
    bandit.update_batch(batch, [1, 1])
    assert get_totals(bandit) == before | {"a": (0, 0), "b": (before["b"][0] + 1, before["b"][1] + 1)}


def test_change_arms_invalid_labels_preserves_state():
    bandit = train_bandit()
    before = serialize_state(bandit)
    for change, labels in [
        ("add", ["d", "a"]),
        ("retire", ["a", "z"]),
        ("remove", ["a", "b", "c"]),
        ("set", []),
    ]:
        with pytest.raises(rl.InputError):
            getattr(bandit, f"{change}_arms")(labels)
    with pytest.raises(rl.InputError, match="unknown arm 'bb'; did you mean 'b'"):
        bandit.choose(eligible=["bb"])
    assert serialize_state(bandit) == before


def test_choose_labels_as_context_raises():
    bandit = rl.Bandit(["a", "b", "c"], "thompson")
    for call in bandit.choose, bandit.probabilities, rl.Ledger(bandit, 60).choose:
        with pytest.raises(rl.InputError, match="pass it as eligible="):
            call(["a", "b"])
    assert bandit.decisions == 0
    assert bandit.choose(["a", "phone"]).context == ["a", "phone"]
    assert rl.Bandit(3, "thompson").choose([0, 1]).context == [0, 1]


@pytest.mark.parametrize("policy", ["thompson", "ucb1", "exp3", "gradient", "auto"])
def test_batch_methods_same_inputs_match_single_calls(policy):
    batched, single = train_bandit(policy), train_bandit(policy)
    masks = np.random.default_rng(0).random((50, 3)) < 0.6
    masks[:, 1] |= ~masks.any(axis=1)
    rewards = np.linspace(0, 1, 50)
    batch = batched.choose_batch(50, masks)
    single_decisions = [single.choose(eligible=np.array(single.arms)[mask]) for mask in masks]
    assert [(decision.arm, decision.probability) for decision in single_decisions] == list(
        zip(batch.arm, batch.probability, strict=True)
    )
    batched.update_batch(batch, pl.Series(rewards))
    for decision, reward in zip(single_decisions, rewards, strict=True):
        single.update(decision, reward)
    assert batched.probabilities() == single.probabilities()


def test_batch_methods_empty_input_preserve_state():
    bandit = train_bandit()
    before = serialize_state(bandit)
    bandit.update_batch(bandit.choose_batch(0), [])
    bandit.update_batch([], [])
    bandit.warm_start(arm=[], reward=[])
    assert serialize_state(bandit) == before


def test_warm_start_any_source_gives_same_totals(tmp_path):
    source = rl.Bandit([7, 8], "random", seed=0, log=tmp_path / "log.jsonl")
    batch, rewards = source.choose_batch(40), np.arange(40) % 3 / 2
    source.update_batch(batch, rewards)
    source.choose()  # It has no reward, so a warm start skips it.
    frame = pl.DataFrame({"Variant": batch.arm, "reward": rewards})
    frame.write_csv(tmp_path / "past.csv", separator=";", decimal_comma=True)
    for arguments in (
        {"arm": batch.arm, "reward": rewards},
        {"data": frame, "arm": "variant"},
        {"data": frame.to_pandas(), "arm": "variant"},
        {"data": tmp_path / "past.csv", "arm": "variant"},
        {"data": tmp_path / "log.jsonl"},
    ):
        bandit = rl.Bandit([7, 8], "thompson")
        bandit.warm_start(**arguments)
        assert get_totals(bandit) == get_totals(source)
        assert bandit.training_summary.warm_starts[0].row_count == 40
    with pytest.raises(rl.InputError, match="row 1: unknown arm 9"):
        bandit.warm_start(arm=[7, 9], reward=[0, 1])


def test_log_after_choices_and_updates_has_every_record(tmp_path):
    bandit = train_bandit(steps=0, log=tmp_path / "log.jsonl")
    first = bandit.choose({"age": 3}, ["a", "c"])
    bandit.add_arms(["d"])
    batch = bandit.choose_batch(np.ones((2, 1)), ["d"])
    bandit.update(first, 0.25)
    bandit.update_batch(batch[1:], [1])
    rows = read_log(tmp_path / "log.jsonl").frame
    assert rows["id"].to_list() == [first.id, *batch.id]
    assert rows["probability"].to_list() == [0.5, 1, 1]
    assert rows["reward"].to_list() == [0.25, None, 1]
    assert rows["context"].to_list() == ['{"age":3}', "[1.0]", "[1.0]"]
    with pytest.raises(rl.InputError, match="decision log"):
        bandit.save(tmp_path / "log.jsonl")


def test_explain_custom_range_uses_reward_units():
    bandit = rl.Bandit(["a", "b"], "ucb1", rewards=(0, 200))
    rewards = np.random.default_rng(0).uniform(50, 150, 10_000)
    bandit.warm_start(arm=["a"] * len(rewards), reward=rewards)
    a, b = bandit.explain().to_dicts()
    assert (a["estimate"], a["uncertainty"]) == pytest.approx((rewards.mean(), rewards.std() / 100), rel=1e-3)
    assert (b["estimate"], b["uncertainty"], b["outcomes"]) == (None, None, 0)


def test_configure_trained_bandit_preserves_statistics():
    bandit, other = train_bandit("epsilon-greedy"), train_bandit("epsilon-greedy")
    bandit.configure(epsilon=0.6, floor=0)
    assert sorted(bandit.probabilities().values()) == pytest.approx([0.2, 0.2, 0.6])
    bandit.configure("thompson")
    per_arm = other.snapshot().statistics.per_arm
    expected_bandit = rl.Bandit(["a", "b", "c"], "thompson", floor=0)
    for arm, count, total in zip(expected_bandit.arms, per_arm["count"], per_arm["total"], strict=True):
        expected_bandit.warm_start(arm=[arm] * int(count), reward=np.arange(count) < total)
    assert bandit.probabilities() == expected_bandit.probabilities()
    before = serialize_state(bandit)
    for change in {"policy": "gradient"}, {"alpha": -1}, {"alhpa": 2}, {"floor": 3}:
        with pytest.raises(rl.InputError):
            bandit.configure(**change)
    assert serialize_state(bandit) == before


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda bandit: pickle.loads(pickle.dumps(bandit))]
)
@pytest.mark.parametrize("policy", ["thompson", PlainThompson()], ids=["built-in", "plain"])
def test_bandit_copied_is_independent_with_distinct_ids(policy, duplicate):
    bandit = train_bandit(policy)
    other = duplicate(bandit)
    assert run_steps(other, 50) == run_steps(bandit, 50)
    assert other.choose().id != bandit.choose().id


def test_change_arms_plain_policy_preserves_its_state():
    bandit = rl.Bandit(["a", "b", "c"], PlainThompson(), floor=0, seed=0)
    bandit.warm_start(arm=["a", "b", "c"] * 200, reward=[0, 1, 0] * 200)
    bandit.add_arms(["d"])
    bandit.retire_arms(["d"])
    assert set(bandit.choose_batch(20).arm) == {"b"}
    with pytest.raises(rl.InputError, match="retire"):
        bandit.remove_arms(["a"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_bandit_forked_has_distinct_ids_and_choices():
    bandit, context = rl.Bandit(100, "random"), multiprocessing.get_context("fork")
    bandit.choose_batch(1)
    queue = context.SimpleQueue()
    workers = [context.Process(target=lambda: queue.put(list(bandit.choose_batch(10)))) for _ in range(2)]
    for worker in workers:
        worker.start()
    first, second = queue.get(), queue.get()
    for worker in workers:
        worker.join()
    assert not set(first) & set(second)
    assert [decision.arm for decision in first] != [decision.arm for decision in second]


def test_load_corrupted_bytes_raises_or_restores_same_state(tmp_path):
    bandit, path = train_bandit(), tmp_path / "bandit"
    bandit.save(path)
    original = path.read_bytes()
    truncated = [original[:length] for length in range(0, len(original), 97)]
    flipped = [
        original[:offset] + bytes([original[offset] ^ 0x21]) + original[offset + 1 :]
        for offset in range(0, len(original), 5)
    ]
    for content in [*truncated, *flipped, pickle.dumps(bandit)]:
        path.write_bytes(content)
        try:
            assert rl.Bandit.load(path).probabilities() == bandit.probabilities()
        except rl.InputError as error:
            assert "damaged" in str(error)


def test_load_newer_format_or_other_kind_raises(tmp_path):
    for saved, message in (
        (StateArchive("bandit", 99, {}, {}), "upgrade"),
        (StateArchive("agent", 1, {}, {}), "not a bandit"),
    ):
        saved.write(tmp_path / "file")
        with pytest.raises(rl.InputError, match=message):
            rl.Bandit.load(tmp_path / "file")


def test_save_failed_keeps_previous_file(tmp_path, monkeypatch):
    bandit = train_bandit()
    bandit.save(tmp_path / "bandit")
    before = bandit.probabilities()
    run_steps(bandit, 10)

    def raise_disk_full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        bandit.save(tmp_path / "bandit")
    assert os.listdir(tmp_path) == ["bandit"]  # noqa: PTH208
    assert rl.Bandit.load(tmp_path / "bandit").probabilities() == before


def test_load_custom_policy_requires_its_class(tmp_path):
    bandit = train_bandit(CustomUCB(c=0.3))
    bandit.save(tmp_path / "bandit")
    with pytest.raises(rl.InputError, match="pass its class"):
        rl.Bandit.load(tmp_path / "bandit")
    assert rl.Bandit.load(tmp_path / "bandit", policy=CustomUCB).policy == CustomUCB(c=0.3)


def test_choose_decimal_context_serializes_as_number(tmp_path):
    decision = train_bandit(steps=0, log=tmp_path / "log.jsonl").choose({"price": Decimal("9.5")})
    assert decision.to_dict()["context"] == json.loads(decision.to_json())["context"] == {"price": 9.5}
    assert read_log(tmp_path / "log.jsonl").frame["context"].to_list() == ['{"price":9.5}']


def test_configure_from_explore_then_commit_preserves_totals():
    bandit = train_bandit("explore-then-commit:pulls=5")
    before = get_totals(bandit)
    bandit.configure("thompson")
    assert get_totals(bandit) == before
    with pytest.raises(rl.InputError, match="would be lost"):
        bandit.configure("explore-then-commit")


def test_log_arms_reordered_on_restart_merges_labels(tmp_path):
    for arms in ["a", "b"], ["b", "a"], ["c", "a", "b"]:
        run_steps(rl.Bandit(arms, "random", seed=0, log=tmp_path / "log.jsonl"), 300)
    log = read_log(tmp_path / "log.jsonl")
    assert [label for _, label in log.arms] == ["a", "b", "c"]
    assert sorted(rl.analyze(tmp_path / "log.jsonl").summary()["arm"]) == ["a", "b", "c"]


def test_input_error_quoting_frame_is_one_line():
    frame = pd.DataFrame({"x": [1, 2]})
    with pytest.raises(rl.InputError, match="features must map") as caught:
        train_bandit(steps=0).choose(features=frame)
    assert "\n" in repr(frame)
    assert "\n" not in str(caught.value)
    with pytest.raises(rl.InputError) as caught:
        rl.Bandit([np.eye(3)])
    assert "\n" not in str(caught.value)


def test_bandit_contextual_with_k_armed_policy_raises():
    with pytest.raises(rl.InputError, match="linear-thompson"):
        rl.Bandit(2, "thompson", contextual=True)


@pytest.mark.parametrize(
    ("eligible", "message"),
    [(["7"], "unknown arm '7'; pass 7, of type int"), ("a", "eligible must be a list")],
)
def test_choose_invalid_eligible_names_cause(eligible, message):
    with pytest.raises(rl.InputError, match=message):
        rl.Bandit([7, 8], "random").choose(eligible=eligible)
