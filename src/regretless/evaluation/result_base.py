"""The base class and the number formatting of the results of `evaluate` and `analyze`."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

lazy import polars as pl
lazy from matplotlib.figure import Figure

from regretless.core.files import PathLike
from regretless.core.formatting import format_number
from regretless.reporting.tables import DisplayTable
lazy from regretless.reporting.report import HtmlReport


class ResultBase(ABC):
    """A result with headlines, tables and a plot. Its `repr` is the headlines and the warnings."""

    report_title: ClassVar[str]
    plot_caption: ClassVar[str]
    warnings: list[str]

    def __repr__(self) -> str:
        return "\n".join([*self.headlines(), *self.warnings])

    @abstractmethod
    def headlines(self) -> list[str]:
        """Return the conclusions as sentences."""

    @abstractmethod
    def build_tables(self) -> list[DisplayTable]:
        """Return the tables that the terminal and the report show."""

    @abstractmethod
    def summary(self) -> pl.DataFrame:
        """Return the main table as a frame, unrounded."""

    @abstractmethod
    def plot(self) -> Figure:
        """Return a Matplotlib figure."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as a JSON-serialisable dict, which is what the command's `--json` prints."""

    def report(self, path: PathLike) -> None:
        """Write the headlines, warnings, tables and plot as a self-contained HTML file.

        Args:
            path: The file to create or replace.
        """
        page = HtmlReport(self.report_title)
        for headline in self.headlines():
            page.add_verdict(headline)
        for warning in self.warnings:
            page.add_warning(warning)
        for table in self.build_tables():
            page.add_table(table)
        page.add_figure(self.plot(), self.plot_caption).save(path)


def format_confidence_level(alpha: float) -> str:
    """Return 1 - `alpha` as a percentage, such as "95%"."""
    return f"{100 - 100 * alpha:.10g}%"


def format_interval(
    value: float | None, low: float | None, high: float | None, *, signed: bool = False
) -> list[str]:
    """Format an estimate and its confidence interval, rounded to two significant digits of the width.

    >>> format_interval(0.01234, -0.0031, 0.0279, signed=True)
    ['+0.012', '-0.003 to +0.028']
    """
    if value is None or low is None or high is None:
        return ["–", "–"]
    if not 1e-9 < high - low < 1e12:
        return [format_number(value), f"{format_number(low)} to {format_number(high)}"]
    # A value much smaller than the width gets up to two more decimals, so that it is not rounded to 0.
    magnitude = high - low if signed or not value else min(high - low, max(abs(value), (high - low) / 100))
    format_spec = f"{'+' * signed}z,.{max(0, 1 - math.floor(math.log10(magnitude)))}f"
    return [f"{value:{format_spec}}", f"{low:{format_spec}} to {high:{format_spec}}"]
