from functools import partial

import pytest

import regretless as rl
from regretless.storage.state_archive import StateArchive


def get_first(entries):
    return next(iter(entries.values()))


def set_decision_field(state, table, key, value):
    get_first(state[table])["decision"][key] = value


CORRUPTIONS = {
    **{key: lambda state, key=key: state.pop(key) for key in ("waiting", "closed", "units", "counts")},
    "count": lambda state: state["counts"].pop("rewards"),
    "memory": lambda state: state.update(memory=0),
    "window": lambda state: state.update(reward_window=-1),
    "deadline": lambda state: get_first(state["waiting"]).update(closes=None),
    "unit_deadline": lambda state: get_first(state["units"]).update(closes=None),
    "reward": lambda state: get_first(state["waiting"]).update(reward=2),
    "id": lambda state: get_first(state["waiting"])["decision"].update(id="other"),
    "huge_window": lambda state: state.update(unit_window=1e30),
    "huge_memory": lambda state: state.update(memory=10**12),
    "default_reward": lambda state: state.update(default_reward=2),
    "pending_and_closed": lambda state: state["closed"].update(dict.fromkeys(state["waiting"], True)),
    **{
        f"negative_{key}": lambda state, key=key: state["counts"].update({key: -5})
        for key in ("decisions", "rewards", "late", "outcomes", "silent", "skipped")
    },
    **{
        f"{table}_{key}_{value}": partial(set_decision_field, table=table, key=key, value=value)
        for table in ("waiting", "units")
        for key, value in [
            ("probability", -5),
            ("probability", 0),
            ("probability", 2),
            ("arm_id", -5),
            ("arm_id", 1),
            ("arm", "b"),
        ]
    },
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_ledger_load_inconsistent_state_raises_error(tmp_path, corruption):
    ledger, path = rl.Ledger(rl.Bandit(["a"], "thompson"), 3600), tmp_path / "ledger"
    ledger.choose(unit="user")
    ledger.save(path)
    saved = StateArchive.read(path, "ledger", 1)
    saved.write(path)
    assert rl.Ledger.load(path).pending == 1
    CORRUPTIONS[corruption](saved.values["ledger"])
    saved.write(path)
    with pytest.raises(rl.InputError, match="damaged"):
        rl.Ledger.load(path)


def test_ledger_load_without_window_accepts_reward_range_excluding_zero(tmp_path):
    ledger = rl.Ledger(rl.Bandit(["a"], "thompson", rewards=(1, 5)), None)
    decision = ledger.choose()
    ledger.save(tmp_path / "ledger")
    assert rl.Ledger.load(tmp_path / "ledger").reward(decision, 3) == "accepted"


def test_ledger_load_pending_decision_of_removed_arm_succeeds(tmp_path):
    ledger = rl.Ledger(rl.Bandit(["a", "b"], "thompson"), 3600)
    ledger.choose(eligible=["b"], unit="user")
    ledger.bandit.remove_arms(["b"])
    ledger.save(tmp_path / "ledger")
    assert rl.Ledger.load(tmp_path / "ledger").pending == 1
