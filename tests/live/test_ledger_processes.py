import copy
import multiprocessing
import pickle

import pytest

import regretless as rl


@pytest.fixture
def ledger():
    return rl.Ledger(rl.Bandit(["a"], "thompson"), None)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="requires fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_ledger_after_fork_raises_error_naming_service(ledger, tmp_path):
    decision = ledger.choose()

    def use_ledger():
        for call in (
            ledger.choose,
            ledger.settle,
            ledger.counts,
            lambda: ledger.reward(decision, 1),
            lambda: ledger.save(tmp_path / "ledger"),
        ):
            with pytest.raises(rl.InputError, match=r"after a fork.*regretless serve"):
                call()
        child_ledger = rl.Ledger(ledger.bandit, None)
        assert child_ledger.reward(child_ledger.choose(), 1) == "accepted"

    process = multiprocessing.get_context("fork").Process(target=use_ledger)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert ledger.reward(decision, 1) == "accepted"


@pytest.mark.parametrize("copy_function", [pickle.dumps, copy.copy, copy.deepcopy])
def test_ledger_pickled_or_copied_raises_error_naming_save(ledger, copy_function):
    with pytest.raises(rl.InputError, match=r"cannot be pickled.*Ledger\.load"):
        copy_function(ledger)


def test_ledger_many_unknown_ids_warns_once(ledger):
    with pytest.warns(UserWarning, match="10 of 10 rewards had an unknown id") as caught:
        assert {ledger.reward(f"other-{index}", 1) for index in range(50)} == {"unknown"}
    assert [warning.filename for warning in caught] == [__file__]
    assert "50 of 50" in ledger.warnings()[0]


@pytest.mark.filterwarnings("error")
def test_ledger_rare_unknown_ids_does_not_warn(ledger):
    for index in range(500):
        ledger.reward(ledger.choose(), 1)
        if index % 25 == 24:
            ledger.reward("other", 1)
    assert ledger.warnings() == []
