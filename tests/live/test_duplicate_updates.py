import copy
import pickle

import msgspec
import numpy as np
import pytest

import regretless as rl
from regretless.live.duplicates import DuplicateFilter, locate_id, locate_id_range


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def bandit(log_path):
    return rl.Bandit(["a", "b"], "thompson", seed=0, log=log_path)


def get_learned(bandit):
    return sum(arm.rewards for arm in bandit.records), sum(arm.total for arm in bandit.records)


def read_outcomes(log_path):
    records = msgspec.json.Decoder().decode_lines(log_path.read_bytes())
    return [(record["id"], record["reward"]) for record in records if record["kind"] == "outcome"]


def test_update_repeated_in_any_form_learns_and_logs_once(bandit, log_path):
    decisions = bandit.choose_batch(2)
    first, frame = decisions[0], decisions.to_frame()
    bandit.update(first, 1)
    for repeat in first, first.to_dict(), first.to_json(), frame.row(0, named=True):
        bandit.update(repeat, 0)
        bandit.update_batch([repeat], [0])
    bandit.update_batch(frame[:1], [0])
    assert get_learned(bandit) == (1, 1)
    assert read_outcomes(log_path) == [(first.id, 1)]
    statistics = bandit.snapshot().statistics.per_arm
    assert (statistics["count"].sum(), statistics["pending"].sum()) == (1, 1)


def test_update_batch_with_repeats_learns_first_occurrences(bandit, log_path):
    decisions = bandit.choose_batch(3)
    bandit.update_batch([decisions[1], decisions[1]], [0.5, 1])
    bandit.update_batch(decisions, [0.25, 1, 0.125])
    bandit.update_batch(decisions, [1, 1, 1])
    assert get_learned(bandit) == (3, 0.875)
    assert read_outcomes(log_path) == [
        (decisions.id[1], 0.5),
        (decisions.id[0], 0.25),
        (decisions.id[2], 0.125),
    ]


def test_update_batch_contextual_repeats_match_single_delivery():
    bandit, contexts = rl.Bandit(["a", "b"], "linucb", seed=0), np.random.default_rng(0).random((6, 2))
    decisions, rewards = bandit.choose_batch(contexts), contexts[:, 0]
    expected = copy.deepcopy(bandit)
    expected.update_batch(decisions, rewards)
    bandit.update_batch(decisions[:2], rewards[:2])
    bandit.update_batch(decisions, rewards)
    assert bandit.explain([1, 2])["estimate"].to_list() == pytest.approx(
        expected.explain([1, 2])["estimate"].to_list()
    )


def test_update_rejected_does_not_record_id(bandit):
    decisions = bandit.choose_batch(2)
    with pytest.raises(rl.InputError):
        bandit.update(decisions[0], 2)
    with pytest.raises(rl.InputError):
        bandit.update_batch(decisions, [1, 2])
    bandit.update_batch(decisions, [1, 1])
    assert get_learned(bandit) == (2, 2)


def test_update_repeated_for_removed_arm_logs_once(bandit, log_path):
    decision = bandit.choose()
    bandit.remove_arms([decision.arm])
    bandit.update(decision, 1)
    bandit.update(decision, 1)
    assert read_outcomes(log_path) == [(decision.id, 1)]


@pytest.mark.parametrize("method", ["save", "pickle", "warm_start"])
def test_update_replayed_after_restart_learns_only_new_decisions(bandit, log_path, tmp_path, method):
    decisions = bandit.choose_batch(1200)
    bandit.update_batch(decisions[:1100], np.ones(1100))
    if method == "save":
        bandit.save(tmp_path / "bandit")
        restarted = rl.Bandit.load(tmp_path / "bandit")
    elif method == "pickle":
        restarted = pickle.loads(pickle.dumps(bandit))
    else:
        restarted = rl.Bandit(["a", "b"], "thompson")
        restarted.warm_start(log_path)
    restarted.update_batch(decisions, np.zeros(1200))
    assert get_learned(restarted) == (1200, 1100)


def test_ledger_decision_also_updated_directly_learns_once(bandit):
    ledger = rl.Ledger(bandit, None)
    decision = ledger.choose()
    bandit.update(decision, 1)
    ledger.reward(decision, 1)
    assert get_learned(bandit) == (1, 1)


@pytest.mark.parametrize(
    ("start", "stop"), [(1, 1), (1, 2500), (9, 11), (99, 101), (999, 1001), (9990, 11000)]
)
def test_locate_id_range_across_boundaries_matches_single_ids(start, stop):
    id_filter = DuplicateFilter()
    id_filter.add_pages(locate_id_range("f0-", start, stop))
    found = [counter for counter in range(12000) if id_filter.contains_any(*locate_id(f"f0-{counter}"))]
    assert found == list(range(start, stop))


def test_locate_id_similar_ids_do_not_collide():
    decision_ids = ["", "5", "05", "005", "0005", "p", "p-", "p-5", "p-05", "p-005", "p-1005", "p-\u0665"]
    assert len(set(map(locate_id, decision_ids))) == len(decision_ids)


def test_duplicate_filter_full_evicts_least_recently_updated_page(monkeypatch):
    monkeypatch.setattr("regretless.live.duplicates.MAX_PAGE_COUNT", 2)
    id_filter = DuplicateFilter()
    id_filter.add_pages(map(locate_id, ["a-1", "b-1", "a-2", "c-1"]))
    assert id_filter.find_new_rows(["a-1", "b-1", "a-2", "c-1"])[0].tolist() == [1]


def test_duplicate_filter_random_operations_match_reference(monkeypatch):
    monkeypatch.setattr("regretless.live.duplicates.MAX_PAGE_COUNT", 3)
    rng, id_filter = np.random.default_rng(0), DuplicateFilter()
    expected_pages = {}  # Integer bitmaps, least recently updated first.
    for _ in range(5000):
        decision_id = f"{rng.choice(list('abc'))}-{rng.choice(['', 7, 42, 999, 1000, 1007, 1999])}"
        key, mask = locate_id(decision_id)
        is_new = not expected_pages.get(key, 0) & mask
        operation = rng.choice(["add", "add", "add_and_remove", "add_pages", "reload"])
        if operation == "reload":
            id_filter = DuplicateFilter(id_filter.export_pages())
            continue
        if operation == "add_pages":
            id_filter.add_pages([(key, mask)])
        else:
            assert id_filter.add_id(decision_id) == is_new
        if is_new or operation == "add_pages":
            expected_pages[key] = expected_pages.pop(key, 0) | mask
            expected_pages = dict(list(expected_pages.items())[-3:])
        if is_new and operation == "add_and_remove":
            id_filter.remove_id(decision_id)
            expected_pages[key] &= ~mask
            expected_pages = {key: bits for key, bits in expected_pages.items() if bits}
        pages = [(key, int.from_bytes(bitmap, "little")) for key, bitmap in id_filter.export_pages().items()]
        assert pages == list(expected_pages.items())
