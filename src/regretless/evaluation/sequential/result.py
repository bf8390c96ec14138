"""The result of `analyze` and `Tracker.analysis`."""

from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl
lazy from matplotlib.figure import Figure

from regretless.core.labels import Label
from regretless.evaluation.result_base import ResultBase, format_confidence_level, format_interval
from regretless.evaluation.sequential.arm_result import ArmResult
from regretless.reporting.tables import DisplayTable
lazy from regretless.evaluation.sequential.plots import plot_analysis


@dataclass(frozen=True, repr=False)
class Analysis(ResultBase):
    """The result of `analyze` or `Tracker.analysis`. Printing it gives the verdict, the advice and the warnings.

    Attributes:
        winner: The label of the best arm once every other arm is ruled out, and else None.
        verdict: The conclusion, as a sentence.
        settled_at: The decision count at which the last other arm was ruled out. None without a winner.
        arms: One `ArmResult` per arm. Empty if no reward is final.
        decisions: The number of decisions with a final reward.
        control: The label of the arm that lifts are relative to. None if no reward is final.
        alpha: The error probability of the test, and one minus the confidence level.
        advice: Without a winner, which change of floor would give one sooner. Otherwise empty.
        warnings: Messages about excluded rows and about assumptions that may not hold.
        looks: The interim analyses of up to 40 evenly spaced prefixes of the log. Empty from a `Tracker`.
    """

    report_title = "Sequential test of the arms"
    plot_caption = "Bars and bands are confidence intervals. A lift is significant if its band excludes zero."

    winner: Label | None
    verdict: str
    settled_at: int | None
    arms: list[ArmResult]
    decisions: int
    control: Label | None
    alpha: float
    advice: str = ""
    warnings: list[str] = field(default_factory=list)
    looks: list[Analysis] = field(default_factory=list)

    @property
    def ruled_out(self) -> list[Label]:
        """The labels of the arms that are significantly worse than another arm."""
        return [result.arm for result in self.arms if result.ruled_out]

    def summary(self) -> pl.DataFrame:
        """Return a frame with one row per arm, whose columns are the fields of `ArmResult`."""
        return pl.DataFrame([asdict(result) for result in self.arms], strict=False, infer_schema_length=None)

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "looks"}
        return fields | {"arms": [asdict(result) for result in self.arms], "ruled_out": self.ruled_out}

    def headlines(self) -> list[str]:
        """Return the verdict, and any advice."""
        return [self.verdict, *filter(None, [self.advice])]

    def build_tables(self) -> list[DisplayTable]:
        interval_heading = f"{format_confidence_level(self.alpha)} confidence interval"
        rows = [
            [
                str(result.arm),
                self._format_status(result),
                result.pulls,
                result.mean,
                *format_interval(result.estimate, result.low, result.high),
                *format_interval(result.lift, result.lift_low, result.lift_high, signed=True),
            ]
            for result in self.arms
        ]
        table = DisplayTable(
            ["arm", "status", "pulls", "sample mean", "estimate", interval_heading, "lift", interval_heading],
            rows,
            note="Estimates are corrected for uneven traffic. Lifts are relative to the control, while "
            "both arms were eligible. The confidence intervals stay valid under continuous monitoring.",
            text_columns=2,
        )
        return [table] if rows else []

    def plot(self) -> Figure:
        """Return a figure of each arm's estimate, and of the lifts and the traffic over time."""
        interim_results = {interim.decisions: interim.arms for interim in self.looks if interim.arms}
        return plot_analysis(self.arms, interim_results, self.control, self.settled_at)

    def _format_status(self, result: ArmResult) -> str:
        flags = {
            "winner": result.arm == self.winner,
            "ruled out": result.ruled_out,
            "retired": result.retired,
            "control": result.arm == self.control,
        }
        return ", ".join(name for name, is_set in flags.items() if is_set)
