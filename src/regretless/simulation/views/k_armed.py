"""Notes on the results of k-armed problems."""

from regretless.problems.k_armed.ab_test_counts import Counts
from regretless.simulation.result_data import ResultData


def build_notes(result: ResultData) -> list[str]:
    """For a `Counts` problem, state which A/B tests the runs use, and whether they have equal weight."""
    if not isinstance(result.problem, Counts):
        return []
    source, test_count = result.problem.data.source, result.problem.data.rates.shape[1]
    run_count = result.conditions.runs
    description = (
        f"the first {run_count:,} of the {test_count:,} tests"
        if run_count < test_count
        else f"the {test_count:,} tests"
    )
    notes = [
        f"The runs simulate {description if test_count > 1 else 'the test'} in {source}, "
        "with the observed rates as the true means."
    ]
    if run_count % test_count:
        notes.append(
            f"To give every test equal weight, set the number of runs to a multiple of {test_count:,}."
        )
    return notes
