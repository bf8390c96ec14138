"""The result of `evaluate`."""

from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl
lazy from matplotlib.figure import Figure

from regretless.core.errors import create_unknown_name_error
from regretless.core.formatting import format_number
from regretless.core.types import FloatArray
from regretless.evaluation.off_policy.estimate import Difference, Estimate
from regretless.evaluation.result_base import ResultBase, format_confidence_level, format_interval
from regretless.reporting.tables import DisplayTable
lazy from regretless.evaluation.off_policy.plots import plot_evaluation


@dataclass(frozen=True, repr=False)
class Evaluation(ResultBase):
    """The result of `evaluate`. Printing it gives each target's recommended estimate, and the warnings.

    Attributes:
        results: One `Estimate` per target and estimator.
        logging: The logging policy's mean reward over all rows.
        differences: Each estimated target's difference from the logging policy, followed by the differences
            between targets. With more than 8 targets, only the best is compared with the others.
        alpha: One minus the confidence level of every interval.
        warnings: Messages about excluded rows and about assumptions that may not hold.
        weights: Each target's importance weights, by name. With more than 20,000 rows, a random sample that
            includes the largest weight.
    """

    report_title = "Off-policy evaluation"
    plot_caption = (
        "Left: estimates and confidence intervals. Right: an early rise means that few rows carry the weight."
    )

    results: list[Estimate]
    logging: Estimate
    differences: list[Difference]
    alpha: float
    warnings: list[str]
    weights: dict[str, FloatArray] = field(compare=False)

    def estimate(self, target: str | None = None, estimator: str | None = None) -> Estimate:
        """Return one element of `results`.

        Args:
            target: The target's name, as in `Estimate.target`. By default, the first target.
            estimator: The estimator's name. By default, the target's recommended estimator.

        Returns:
            The estimate. Its `value` is None if the log cannot support one.

        Raises:
            InputError: If there is no result for `target` or `estimator`.
        """
        target_results = [
            result for result in self.results if result.target == (target or self.results[0].target)
        ]
        if not target_results:
            raise create_unknown_name_error("target", target, self.weights)
        for result in target_results:
            if result.estimator == estimator or (estimator is None and result.recommended):
                return result
        raise create_unknown_name_error(
            "estimator", estimator, [result.estimator for result in target_results]
        )

    def headlines(self) -> list[str]:
        """Return one sentence per target, with its recommended estimate or the reason why it has none."""
        return [self._format_headline(result) for result in self.results if result.recommended]

    def summary(self) -> pl.DataFrame:
        """Return a frame with one row per target and estimator, whose columns are the fields of `Estimate`."""
        return pl.DataFrame([asdict(result) for result in self.results], infer_schema_length=None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [asdict(result) for result in self.results],
            "logging": asdict(self.logging),
            "differences": [asdict(difference) for difference in self.differences],
            "alpha": self.alpha,
            "warnings": self.warnings,
        }

    def build_tables(self) -> list[DisplayTable]:
        interval_heading = f"{format_confidence_level(self.alpha)} confidence interval"
        rows = [
            [
                result.target,
                result.estimator + " *" * result.recommended,
                *format_interval(result.value, result.low, result.high),
                round(result.effective_sample_size),
                result.largest_weight,
            ]
            for result in [*self.results, self.logging]
        ]
        headings = [
            "target",
            "estimator",
            "mean reward",
            interval_heading,
            "effective sample size",
            "largest weight",
        ]
        tables = [DisplayTable(headings, rows, note="* recommended", text_columns=2)]
        if self.differences:
            rows = [
                [
                    difference.target,
                    difference.versus,
                    *format_interval(difference.value, difference.low, difference.high, signed=True),
                    difference.finding,
                ]
                for difference in self.differences
            ]
            tables.append(
                DisplayTable(
                    ["target", "versus", "difference", interval_heading, "finding"], rows, text_columns=2
                )
            )
        return tables

    def plot(self) -> Figure:
        """Return a figure of the estimates, the logging policy's reward and the concentration of the weights."""
        return plot_evaluation(self.results, self.logging, self.weights)

    def _format_headline(self, result: Estimate) -> str:
        if result.refusal:
            return f"{result.target} {result.refusal}."
        value, interval = format_interval(result.value, result.low, result.high)
        steps_note = "" if result.steps is None else f" over its first {result.steps:,} decisions"
        rows_note = "" if result.rows > 0.99 * self.logging.rows else f" on the same {result.rows:,} rows"
        name = f"{result.target}, using the contexts," if result.contextual else result.target
        return (
            f"{name} would have earned {value} per decision{steps_note} "
            f"({format_confidence_level(self.alpha)} confidence interval {interval}); "
            f"the logging policy earned {format_number(result.logged)}{rows_note}."
        )
