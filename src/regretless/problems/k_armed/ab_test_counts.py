"""Bernoulli problems whose means are the success rates of past A/B tests."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
lazy import polars as pl

from regretless.core.config import describe_setting
from regretless.core.errors import InputError, format_option
from regretless.core.limits import MAX_ARMS
from regretless.core.memory_limits import require_memory
from regretless.core.types import FloatArray
from regretless.problems.k_armed.base import EnvironmentState, KArmedProblem
lazy from regretless.core.tables import Table

_TEST_ALIASES = ("test", "test_id", "test_name", "experiment", "experiment_id", "experiment_name")
_ARM_ALIASES = ("arm", "variant", "variation")
_TRIALS_ALIASES = ("trials", "impressions", "visitors", "views")
_SUCCESSES_ALIASES = ("successes", "clicks", "conversions")


@dataclass(frozen=True, eq=False)
class PastTests:
    source: str  # The table's name.
    rates: FloatArray = field(repr=False)  # [arm, test]: successes / trials; NaN after a test's last arm
    names: tuple[str, ...] | None = field(repr=False)  # The arms' labels, or None if there are several tests.


def _read_test_indices(table: Table, column: str) -> pl.Series:
    """Return each row's test index, in order of first occurrence.

    Two spellings of one name are rejected, since they would silently split the test.
    """
    labels = table.labels(column)
    names = labels.unique(maintain_order=True)
    normalized = names.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if (is_duplicate := ~normalized.is_first_distinct()).any():
        first_spelling, second_spelling = names.filter(normalized == normalized.filter(is_duplicate)[0]).head(
            2
        )
        message = (
            f"{second_spelling!r:.40} looks like {first_spelling!r:.40}; use one spelling, or rename one test"
        )
        raise table.create_cell_error((labels == second_spelling).arg_true()[0], column, message)
    return labels.cast(pl.Enum(names)).to_physical()


def _read_past_tests(source: object) -> PastTests:
    table = Table(source)
    test_column, arm_column = table.find_column(*_TEST_ALIASES), table.column(*_ARM_ALIASES)
    trials_column, successes_column = table.column(*_TRIALS_ALIASES), table.column(*_SUCCESSES_ALIASES)
    table.only([test_column, arm_column, trials_column, successes_column])
    trials = table.numbers(trials_column, low=1, whole=True)
    successes = table.numbers(successes_column, low=0, whole=True)
    table.validate_cells(successes <= trials, successes_column, f"at most the {trials_column}")
    rows = pl.DataFrame(
        {
            "arm": table.labels(arm_column),
            "test": _read_test_indices(table, test_column) if test_column else 0,
        }
    )
    if (is_duplicate := ~rows.to_struct().is_first_distinct()).any():
        message = (
            "this arm is listed twice in one test; sum its rows, or distinguish the tests in a 'test' column"
        )
        raise table.create_cell_error(is_duplicate.arg_true()[0], arm_column, message)
    arm_indices, test_indices = (
        rows.select(pl.int_range(pl.len()).over("test").alias("arm_index"), "test").to_numpy().T
    )
    arm_count, test_count = int(arm_indices.max()) + 1, int(test_indices.max()) + 1
    if arm_count > MAX_ARMS:
        raise InputError(f"{table.name} has a test with {arm_count:,} arms; the limit is {MAX_ARMS:,}")
    require_memory(
        8 * arm_count * test_count, table.name, "move the tests with the most arms to a separate file"
    )
    rates = np.full((arm_count, test_count), np.nan)
    rates[arm_indices, test_indices] = successes / trials
    return PastTests(table.name, rates, tuple(rows["arm"]) if test_count == 1 else None)


class Counts(KArmedProblem, frozen=True):
    """Your past A/B tests: each arm is Bernoulli, with its observed success rate.

    The table has the columns arm, trials and successes, and optionally test. Runs cycle through the tests.
    """

    name: ClassVar[str] = "counts"
    data: Annotated[Any, describe_setting("the table: a path or a data frame")] = None

    def validate_settings(self) -> None:
        if self.data is None:
            raise InputError(
                f"counts requires a table with the columns arm, trials and successes; "
                f"pass it with {format_option('data')}"
            )
        if not isinstance(self.data, PastTests):
            msgspec.structs.force_setattr(self, "data", _read_past_tests(self.data))

    @property
    def arm_count(self) -> int:
        return len(self.data.rates)

    @property
    def arm_names(self) -> tuple[str, ...] | None:
        return self.data.names

    @property
    def default_runs(self) -> int:
        """`base_run_count` rounded up to a multiple of the test count, so that all tests have equal weight."""
        test_count: int = self.data.rates.shape[1]
        return -(-self.base_run_count // test_count) * test_count

    def initialize_means(self, environment: EnvironmentState, first_run: int) -> None:
        environment.means[:] = self.data.rates.take(
            range(first_run, first_run + environment.lane_count), 1, mode="wrap"
        ).ravel()
