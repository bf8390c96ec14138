"""The plot of an `Analysis`."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from regretless.core.labels import Label
from regretless.evaluation.interval_plot import MAX_CURVES, MAX_ROWS, draw_intervals
from regretless.evaluation.sequential.arm_result import ArmResult
from regretless.reporting.figures import (
    COLOURS,
    GREY,
    add_legend,
    create_figure,
    format_plot_label,
    get_line_style,
)


def plot_analysis(
    arms: Sequence[ArmResult],
    interim_results: Mapping[int, Sequence[ArmResult]],
    control: Label | None,
    settled_at: int | None,
) -> Figure:
    """Plot the estimates of the most pulled arms, and their lifts and traffic against the decision count.

    Args:
        arms: The final result of each arm.
        interim_results: The results of the interim analyses, by ascending decision count.
        control: The arm that lifts are relative to.
        settled_at: The decision count at which a winner was found, if there is one.
    """
    arms_by_pulls = sorted(range(len(arms)), key=lambda arm: -arms[arm].pulls)
    curve_arms = sorted(arms_by_pulls[:MAX_CURVES])
    interval_arms = sorted(arms_by_pulls[:MAX_ROWS])
    figure, panels = create_figure(
        3 if len(interim_results) > 1 else 1, 3, panel_size=(3.9, max(3.2, 0.17 * len(interval_arms)))
    )
    draw_intervals(
        panels[0],
        [format_plot_label(arms[arm].arm, 24) for arm in interval_arms],
        [(arms[arm].estimate, arms[arm].low, arms[arm].high) for arm in interval_arms],
        [COLOURS[curve_arms.index(arm)] if arm in curve_arms else GREY for arm in interval_arms],
    )
    if len(interim_results) < 2:
        return figure
    _, lift_axes, traffic_axes = panels
    decision_counts, max_abs_bound = np.array([*interim_results]), 0.0
    for index, arm in enumerate(curve_arms):
        results = [interim[arm] for interim in interim_results.values()]
        lift, low, high = np.array(
            [[result.lift, result.lift_low, result.lift_high] for result in results], float
        ).T
        lift_axes.plot(decision_counts, lift, **get_line_style(index))
        lift_axes.fill_between(decision_counts, low, high, color=COLOURS[index], alpha=0.13, linewidth=0)
        max_abs_bound = np.fmax.reduce([max_abs_bound, abs(low[-1]), abs(high[-1])])
        traffic_fractions = np.diff([result.pulls for result in results], prepend=0) / np.diff(
            decision_counts, prepend=0
        )
        traffic_axes.plot(
            decision_counts,
            traffic_fractions,
            label=format_plot_label(arms[arm].arm),
            **get_line_style(index),
        )
    lift_axes.axhline(0, color=GREY, linewidth=1)
    if max_abs_bound:
        # Scale to the final confidence intervals, since the first ones span the entire reward range.
        lift_axes.set_ylim(-2 * max_abs_bound, 2 * max_abs_bound)
    if settled_at:
        lift_axes.axvline(settled_at, color=GREY, linestyle=":", label="verdict reached")
    lift_axes.set(xlabel="decisions", ylabel=f"lift over {format_plot_label(control, 24)}")
    traffic_axes.set(xlabel="decisions", ylabel="fraction of traffic", ylim=(0, None))
    traffic_axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (lift_axes, traffic_axes):
        axes.locator_params(axis="x", nbins=4)
    add_legend(figure)
    return figure
