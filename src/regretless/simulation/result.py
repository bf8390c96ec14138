"""`Result`, the public return type of `simulate`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

lazy import polars as pl
lazy from matplotlib.figure import Figure

from regretless.core.files import PathLike
from regretless.core.limits import MAX_HORIZON
from regretless.core.types import FloatArray
from regretless.core.validation import validate_integer
from regretless.simulation import statistics
from regretless.simulation.regret_bounds import compute_regret_bounds
from regretless.simulation.result_data import ResultData
lazy from regretless.simulation.views.plots import plot_result
lazy from regretless.simulation.views.tables import build_report, format_title, result_to_dict

type ProgressCallback = Callable[[str, float], None]  # Receives a label and the completed fraction.


@dataclass(frozen=True, eq=False)
class Result(ResultData):
    """The results of several policies on one problem.

    Index it by spec, label or position to get a `PolicyResult`, or iterate over it.

    Attributes:
        problem: The problem that was simulated.
        conditions: The options of the simulation: `horizon`, `runs`, `seed`, `delay`, `batch` and `floor`.
        policies: One `PolicyResult` per policy, in the order in which they were passed to `simulate`.
    """

    _run_until: Callable[[Result, int, ProgressCallback | None], Result] = field(repr=False)

    def __repr__(self) -> str:
        summary = self.summary().select("policy", "regret", "regret_se", "reward", "optimal_share")
        return f"{format_title(self)}\n{summary}"

    def extend(self, steps: int, progress: ProgressCallback | None = None) -> Result:
        """Continue the same runs for more steps. This result is not modified.

        Policies that plan for the horizon keep planning for the original one.

        Args:
            steps: The number of additional steps, at least 1.
            progress: Called about ten times a second with a policy's label and the completed fraction of its work.

        Returns:
            A new result that covers `horizon + steps` steps.

        Raises:
            InputError: `steps` is not a positive integer, or `progress` is not callable.
        """
        return self._run_until(
            self, self.horizon + validate_integer("steps", steps, 1, MAX_HORIZON), progress
        )

    def summary(self) -> pl.DataFrame:
        """Summarize each policy's totals over the horizon.

        Returns:
            One row per policy. `regret`, `reward`, `optimal_share` and `excess` (regret minus the best policy's,
            paired by run) are means over runs, each with a standard error in a `_se` column. `regret_p05` to
            `regret_p99` are percentiles of regret, and `seconds` is the run time. Unknown values are null.
        """
        return statistics.to_frame(statistics.build_summary_rows(self))

    def curves(self) -> pl.DataFrame:
        """Tabulate `PolicyResult.curve` for every policy and metric.

        Returns:
            One row per `policy` and recorded `step`, with `regret`, `reward` and `optimal_share`, each with a
            standard error in a `_se` column.
        """
        return statistics.build_curves_frame(self)

    def differences(self) -> pl.DataFrame:
        """Compare the regret of each pair of policies, paired by run. If regret is unknown, negated reward is used.

        Returns:
            One row per pair. `difference` is the mean regret of `policy` minus that of `other`, with standard
            error `difference_se` and a 95% Student's t confidence interval from `low` to `high`. `win_share` is
            the fraction of runs in which `policy` had less regret.
        """
        return statistics.to_frame(statistics.build_difference_rows(self))

    def arms(self) -> pl.DataFrame:
        """Decompose each policy's regret by arm, as gap × pulls.

        Returns:
            One row per `policy` and `arm`, with `gap`, and the mean `pulls` and `regret` per run. If runs have
            different arms, those of a k-armed problem are identified by rank. The frame is empty for an MDP,
            and for a contextual problem whose arms differ between runs.
        """
        return statistics.to_frame(statistics.build_arm_rows(self))

    def bounds(self) -> dict[str, FloatArray]:
        """Compute the theoretical regret bounds whose assumptions hold for this simulation.

        Returns:
            The value of each bound at each of `steps`, by name. Only stationary k-armed problems have bounds.
        """
        return {bound.name: bound.values for bound in compute_regret_bounds(self)}

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON types.

        Returns:
            The object that `regretless compare --json` prints. Unknown values are None.
        """
        return result_to_dict(self)

    def plot(self, panels: str | Sequence[str] | None = None) -> Figure:
        """Plot the result.

        Args:
            panels: One or more of "regret", "reward", "optimal", "spread", "arms", "growth" and "details".
                By default, every panel that applies to this result.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: A panel is unknown, or does not apply to this result.
        """
        return plot_result(self, panels)

    def report(self, path: PathLike) -> None:
        """Save every table and plot as one self-contained HTML page.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            InputError: The file cannot be written.
        """
        build_report(self, self.plot()).save(path)
