"""The panel of confidence intervals that the plots of `evaluate` and `analyze` share."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from regretless.reporting.figures import COLOURS, GREY

MAX_ROWS = 40
MAX_CURVES = len(COLOURS)


def draw_intervals(
    axes: Axes,
    names: list[str],
    intervals: Sequence[tuple[float | None, float | None, float | None]],
    colours: list[str],
) -> None:
    """Draw one row per (estimate, low, high) in `intervals`, from the top. A missing estimate gets a note."""
    for row, ((estimate, low, high), colour) in enumerate(zip(intervals, colours, strict=True)):
        if estimate is None or low is None or high is None:
            axes.text(0.02, row, "no estimate", color=GREY, va="center", transform=axes.get_yaxis_transform())
        else:
            axes.hlines(row, low, high, color=colour, linewidth=1.6)
            axes.plot(estimate, row, "o", color=colour, markersize=4.5)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="mean reward", ylim=(max(len(names), 1) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=5)
