"""The plot of an `Evaluation`."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from regretless.core.types import FloatArray
from regretless.evaluation.interval_plot import MAX_CURVES, MAX_ROWS, draw_intervals
from regretless.evaluation.off_policy.estimate import LOGGING_POLICY_NAME, Estimate
from regretless.reporting.figures import GREY, add_legend, create_figure, format_plot_label, get_line_style


def plot_evaluation(
    results: Sequence[Estimate], logging: Estimate, weight_samples: Mapping[str, FloatArray]
) -> Figure:
    """Plot the estimates with their confidence intervals, and the concentration of each target's weights."""
    recommended_only = len(results) > MAX_ROWS / 2
    plotted = [result for result in results if result.recommended or not recommended_only][:MAX_ROWS]
    figure, (estimate_axes, weight_axes) = create_figure(2, panel_size=(4.8, max(3.0, 0.22 * len(plotted))))
    targets = list(weight_samples)
    draw_intervals(
        estimate_axes,
        [f"{format_plot_label(result.target, 30)}, {result.estimator}" for result in plotted],
        [(result.value, result.low, result.high) for result in plotted],
        [get_line_style(targets.index(result.target))["color"] for result in plotted],
    )
    if logging.value is not None and logging.low is not None and logging.high is not None:
        estimate_axes.axvspan(logging.low, logging.high, color=GREY, alpha=0.15, linewidth=0)
        estimate_axes.axvline(logging.value, color=GREY, linewidth=1, label=LOGGING_POLICY_NAME)
    for index, (name, weights) in enumerate([*weight_samples.items()][: 2 * MAX_CURVES]):
        if weights.any():
            row_counts = np.unique(np.geomspace(1, len(weights), 200).round().astype(int))
            cumulative_fractions = np.cumsum(np.sort(weights)[::-1])[row_counts - 1] / weights.sum()
            weight_axes.plot(
                row_counts / len(weights),
                cumulative_fractions,
                label=format_plot_label(name),
                **get_line_style(index),
            )
    weight_axes.set(
        xlabel="fraction of rows, by descending weight",
        ylabel="cumulative importance weight",
        xscale="log",
        ylim=(0, 1.02),
    )
    weight_axes.xaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    weight_axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure)
    return figure
