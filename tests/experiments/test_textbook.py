import pytest

from regretless.experiments import ExperimentRunner, ReferenceCheck, list_experiments, reproduce
from regretless.experiments.sutton_barto import run_nonstationary_study
from regretless.reporting.figures import render_figure

EXPERIMENT_NAMES = [*(f"figure-2.{number}" for number in range(1, 7)), "exercise-2.5", "regret-growth"]


@pytest.mark.parametrize("name", EXPERIMENT_NAMES)
def test_reproduce_textbook_experiment_agrees_with_references(name):
    result = reproduce(name)
    referenced_checks = [check for check in result.checks if check.reference is not None]
    assert referenced_checks
    assert [check for check in referenced_checks if not check.agrees] == []
    assert render_figure(result.plot(), "png", dpi=40)


def test_nonstationary_study_constant_step_size_ranks_first():
    """Exercise 2.11, with a tenth of its horizon."""
    assert "exercise-2.11" in list_experiments()
    assert run_nonstationary_study(ExperimentRunner(runs=64), half_horizon=10_000).checks[-1].agrees


@pytest.mark.parametrize(
    ("relation", "expected"),
    [("about", [False, True, False]), ("at least", [False, True, True]), ("at most", [True, True, False])],
)
def test_reference_check_outside_tolerance_disagrees(relation, expected):
    assert [ReferenceCheck("", value, 10, 1, relation=relation).agrees for value in (8, 10.5, 12)] == expected
    assert ReferenceCheck("", float("nan"), 10, 1, relation=relation).agrees is False
