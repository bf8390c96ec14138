"""A contextual bandit whose feature names exceed the columns that fit in memory."""

import numpy as np
import pytest

import regretless as rl
from regretless.core import memory_limits
from regretless.models.linear import feature_map

ARM_COUNT, MEMORY_LIMIT, STEP_COUNT = 20, 4e6, 150
CATEGORIES = np.random.default_rng(0).integers(60, size=(STEP_COUNT, 3))
ROWS = [
    {"x": step % 2} | {f"k{key}": f"v{value}" for key, value in enumerate(row)}
    for step, row in enumerate(CATEGORIES)
]
FEATURES = [{"size": step % 3, "title": f"t{step}"} for step in range(STEP_COUNT)]


@pytest.fixture(autouse=True)
def low_memory_limit(monkeypatch):
    monkeypatch.setattr(memory_limits, "memory_limit", MEMORY_LIMIT)


def create_bandit(policy="linucb"):
    return rl.Bandit(ARM_COUNT, policy, contextual=True, seed=0)


def generate_decisions(bandit, steps, featured_from):
    for step in steps:
        features = {step % ARM_COUNT: FEATURES[step]} if step >= featured_from else None
        yield bandit.choose(ROWS[step], [step % ARM_COUNT], features=features)


def train_bandit(bandit, steps, featured_from=STEP_COUNT):
    for step, decision in zip(steps, generate_decisions(bandit, steps, featured_from), strict=True):
        bandit.update(decision, step % 2)
    return bandit


def get_vocabularies(bandit):
    values = bandit.snapshot().statistics.values
    return values["contexts"], values["features"]


def get_learned_array(bandit):
    shared = bandit.snapshot().statistics.shared
    return shared.get("memory", shared["gram"])


@pytest.mark.parametrize(
    ("policy", "featured_from"),
    [
        ("linucb", STEP_COUNT),
        ("linucb", 0),
        ("linucb", 5),
        ("linucb:shared=true", 0),
        ("auto", 0),
        ("auto", 2),
    ],
)
def test_overflow_names_hash_equally_singly_and_in_batch(policy, featured_from, monkeypatch):
    monkeypatch.setattr(memory_limits, "memory_limit", MEMORY_LIMIT * (10 if policy == "auto" else 1))
    single, batched = (
        train_bandit(create_bandit(policy), range(STEP_COUNT), featured_from),
        create_bandit(policy),
    )
    batched.update_batch(
        list(generate_decisions(batched, range(STEP_COUNT), featured_from)), np.arange(STEP_COUNT) % 2
    )
    assert sum(arm.rewards for arm in single.records) == STEP_COUNT
    assert any(key is None for key, _ in get_vocabularies(single)[0]["names"])
    assert get_vocabularies(single) == get_vocabularies(batched)
    np.testing.assert_array_equal(get_learned_array(single), get_learned_array(batched))


@pytest.mark.parametrize("saved_at", [1, 100])
def test_load_with_more_memory_keeps_column_limit(saved_at, tmp_path, monkeypatch):
    uninterrupted = train_bandit(create_bandit(), range(saved_at))
    uninterrupted.save(tmp_path / "saved")
    train_bandit(uninterrupted, range(saved_at, STEP_COUNT))
    monkeypatch.setattr(memory_limits, "memory_limit", None)
    loaded = train_bandit(rl.Bandit.load(tmp_path / "saved"), range(saved_at, STEP_COUNT))
    assert get_vocabularies(loaded) == get_vocabularies(uninterrupted)
    np.testing.assert_array_equal(get_learned_array(loaded), get_learned_array(uninterrupted))


def test_column_limit_less_memory_or_more_arms_decreases(tmp_path, monkeypatch):
    grown = train_bandit(create_bandit(), range(3))
    grown.save(tmp_path / "saved")
    grown.add_arms(range(ARM_COUNT, 4 * ARM_COUNT))
    train_bandit(grown, range(3, STEP_COUNT))
    monkeypatch.setattr(memory_limits, "memory_limit", MEMORY_LIMIT / 4)
    reloaded = train_bandit(rl.Bandit.load(tmp_path / "saved"), range(3, STEP_COUNT))
    assert (
        get_vocabularies(grown) == get_vocabularies(reloaded)
        and 30 < len(get_vocabularies(reloaded)[0]["names"]) <= 35
    )


def test_memory_limit_rejects_first_context_and_ignores_later_names():
    bandit, max_context = create_bandit(), {f"k{key}": 1.0 for key in range(75)}
    with pytest.raises(rl.InputError, match="memory"):
        bandit.update(bandit.choose(max_context | {"more": 1}), 1)
    for context in max_context, max_context | {"more": 1}:
        bandit.update(bandit.choose(context), 1)
    bandit.update_batch(bandit.choose_batch([{"k0": 2.0, "other": "text"}]), [1])
    assert len(get_vocabularies(bandit)[0]["names"]) == 75 and sum(arm.rewards for arm in bandit.records) == 3


def test_update_batch_term_limit_matches_single_updates(monkeypatch):
    monkeypatch.setattr(memory_limits, "memory_limit", None)
    monkeypatch.setattr(feature_map, "MAX_TERMS", 100)
    single, batched = (
        train_bandit(create_bandit("linucb:shared=true"), range(40), 0),
        create_bandit("linucb:shared=true"),
    )
    batched.update_batch(list(generate_decisions(batched, range(40), 0)), np.arange(40) % 2)
    expected, actual = (
        bandit.explain(ROWS[1], features=dict(enumerate(FEATURES[:ARM_COUNT])))
        for bandit in (single, batched)
    )
    np.testing.assert_allclose(expected["estimate"], actual["estimate"], atol=1e-9)


@pytest.mark.parametrize("featured", [False, True])
def test_evaluate_replay_overflow_names_succeeds(featured, tmp_path):
    logger = rl.Bandit(ARM_COUNT, "random", seed=0, log=tmp_path / "log.jsonl")
    features = dict(enumerate(FEATURES[:ARM_COUNT])) if featured else None
    logger.update_batch(logger.choose_batch(ROWS * 10, features=features), np.ones(10 * STEP_COUNT))
    assert rl.evaluate(tmp_path / "log.jsonl", "linucb").estimate().value == pytest.approx(1)
