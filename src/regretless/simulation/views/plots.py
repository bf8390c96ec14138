"""Plots a result. Each panel is a function that draws on one `Axes`."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.core.types import FloatArray
from regretless.reporting.figures import (
    GREY,
    add_legend,
    create_figure,
    format_plot_label,
    get_line_style,
    set_log_scale,
)
from regretless.simulation import statistics
from regretless.simulation.regret_bounds import compute_regret_bounds
from regretless.simulation.result_data import MetricName, ResultData
from regretless.simulation.views import PANEL_NAMES, tables
from regretless.simulation.views.families import FAMILY_VIEWS, Panel

_AXIS_LABELS = {
    "regret": "Cumulative regret",
    "reward": "Reward per step",
    "optimal_share": "Optimal choices",
}
_TARGET_RELATIVE_ERROR = 0.005  # Smoothing aims at a standard error of this fraction of the y range.
_MIN_WINDOW_COUNT = 40
_MAX_BAND_FRACTION = 0.25  # The largest mean half-width of a smoothed curve's band, relative to the y range.
_MAX_NAMED_ARMS = 20


def plot_result(result: ResultData, names: str | Sequence[str] | None = None) -> Figure:
    """Draw the named panels, or all that apply."""
    available = _build_panels(result)
    names = [names] if isinstance(names, str) else names or list(available)
    for name in names:
        if name not in PANEL_NAMES:
            raise create_unknown_name_error("panel", name, PANEL_NAMES)
        if name not in available:
            raise InputError(f"this result has no {name} panel; choose from: {', '.join(available)}")
    panels = [panel for name in names for panel in available[name]]
    column_count = 3 if len(panels) % 3 == 0 or len(panels) > 4 else 2
    figure, all_axes = create_figure(len(panels), column_count, title=tables.format_title(result))
    for draw_panel, axes in zip(panels, all_axes, strict=True):
        draw_panel(axes)
    add_legend(figure)
    return figure


def _build_panels(result: ResultData) -> dict[str, list[Panel]]:
    """Return the panels that apply to `result`, by name."""
    has_regret, has_arms = statistics.is_regret_known(result), bool(statistics.get_arm_labels(result))
    candidates: dict[str, list[Panel]] = {
        "regret": [partial(draw_curves, result, "regret")] * has_regret,
        "reward": [partial(draw_curves, result, "reward")],
        "optimal": [partial(draw_curves, result, "optimal_share")]
        * (not np.isnan(result[0].optimal_share[0])),
        "spread": [partial(_draw_box_plot, result)],
        "arms": [partial(_draw_arm_regret, result)] * has_arms,
        "growth": [partial(_draw_log_regret, result)]
        * (has_arms and any(policy.regret.any() for policy in result)),
        "details": FAMILY_VIEWS[result.problem.family].build_panels(result),
    }
    return {name: panels for name, panels in candidates.items() if panels}


def draw_curves(
    result: ResultData, metric: MetricName, axes: Axes, labels: Sequence[str] = (), *, smooth: bool = True
) -> None:
    """Draw each policy's mean curve with a pointwise 95% confidence band. `labels` overrides the policies' labels.

    With `smooth`, noisy per-step curves are averaged over windows of steps. The band remains that of single
    steps, which is conservative, and is omitted if it is wider than `_MAX_BAND_FRACTION`.
    """
    means, errors = np.array([policy.curve(metric) for policy in result]).swapaxes(0, 1)  # [policy, point]
    half_widths = statistics.compute_critical_value(result.conditions.runs) * errors
    steps, interval_lengths = result.steps, np.diff(result.steps, prepend=0)
    window = _compute_smoothing_window(result, means, errors) if smooth and metric != "regret" else 1
    is_smoothed = window > int(interval_lengths.max())
    if smooth and metric != "regret":
        # This also downsamples the log-spaced early points, which have the highest variance.
        window_starts = np.unique((steps - 1) // max(window, interval_lengths.max()), return_index=True)[1]
        window_lengths = np.add.reduceat(interval_lengths, window_starts)
        means, half_widths = (
            np.add.reduceat(values * interval_lengths, window_starts, axis=1) / window_lengths
            for values in (means, half_widths)
        )
        steps = np.cumsum(window_lengths) - (window_lengths - 1) / 2
    band_alpha = min(0.15, 0.6 / len(result))
    has_band = not is_smoothed or np.mean(half_widths) <= _MAX_BAND_FRACTION * np.ptp(means)
    for index, (policy, mean, half_width) in enumerate(zip(result, means, half_widths, strict=True)):
        style = get_line_style(index)
        if not smooth:
            style["linewidth"] = 0.8
        axes.plot(steps, mean, label=format_plot_label(labels[index] if labels else policy.label), **style)
        if has_band:
            axes.fill_between(
                steps,
                mean - half_width,
                mean + half_width,
                color=style["color"],
                alpha=band_alpha,
                linewidth=0,
            )
    axes.set(xlabel="Step", ylabel=_AXIS_LABELS[metric] + " (smoothed)" * is_smoothed)
    axes.set_xlim(0, result.horizon)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    if metric == "optimal_share":
        axes.set_ylim(0, 1.01)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif metric == "regret" and axes.dataLim.y0 >= 0:
        axes.set_ylim(bottom=0)


def _compute_smoothing_window(result: ResultData, means: FloatArray, errors: FloatArray) -> int:
    """Return the length of the smoothing window in steps, given `means` and `errors` [policy, point]."""
    max_window = result.horizon // _MIN_WINDOW_COUNT
    if episode_length := getattr(result.problem, "episode_length", None):
        # A window that is not a multiple of the episode length would cause aliasing.
        period = math.lcm(int(np.diff(result.steps, prepend=0).max()), episode_length)
        return max(1, max_window // period) * period if period <= 4 * max_window else max_window
    if result.conditions.runs == 1 or np.ptp(means) == 0:
        return max_window
    step_variance = np.mean(errors**2 * np.diff(result.steps, prepend=0))
    return int(min(max_window, step_variance / (_TARGET_RELATIVE_ERROR * np.ptp(means)) ** 2))


def _draw_box_plot(result: ResultData, axes: Axes) -> None:
    """Draw a box plot of each policy's final regret or, if that is unknown, its final reward."""
    metric = "regret" if statistics.is_regret_known(result) else "reward"
    has_inline_labels = len(result) <= 8  # Labels above the boxes take no width from the panel.
    for index, policy in enumerate(result):
        totals, colour = getattr(policy, metric), get_line_style(index)["color"]
        p5, p25, median, p75, p95 = np.percentile(totals, [5, 25, 50, 75, 95])
        axes.hlines([index] * 2, [p5, p25], [p95, p75], colour, linewidth=[1.2, 7])
        axes.plot(median, index, "|", color="white", markersize=7, markeredgewidth=1.2)
        axes.plot(totals.mean(), index, "o", color="black", markerfacecolor="white", markersize=3.5)
        if has_inline_labels:
            placement = (0, index), (4, 6), axes.get_yaxis_transform(), "offset points"
            axes.annotate(format_plot_label(policy.label, 50), *placement, fontsize=8, in_layout=False)
    names = [] if has_inline_labels else [format_plot_label(policy.label, 28) for policy in result]
    axes.set_yticks(range(len(names)), names, fontsize=min(8.5, 150 / len(result)))
    axes.set_ylim(len(result) - 0.5, -0.7)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(False, axis="y")
    axes.set(xlabel=f"Final {metric}", ylabel="5, 25, 50, 75, 95% of runs; ○ mean" * has_inline_labels)


def _draw_arm_regret(result: ResultData, axes: Axes) -> None:
    """Draw each policy's regret by arm: as bars if there are few arms and policies, and otherwise as lines."""
    labels = statistics.get_arm_labels(result)
    x_positions, has_few_arms = np.arange(1, len(labels) + 1), len(labels) <= _MAX_NAMED_ARMS
    is_ranked = getattr(result.problem, "arm_names", None) is None
    bar_width = 0.8 / len(result)
    for index, policy in enumerate(result):
        style, regret = get_line_style(index), policy.details["regret"]
        if has_few_arms and len(result) <= 7:
            axes.bar(x_positions - 0.4 + bar_width * (index + 0.5), regret, bar_width, color=style["color"])
            axes.plot([], [], label=format_plot_label(policy.label), **style)
        else:
            axes.plot(x_positions, regret, label=format_plot_label(policy.label), **style)
    if has_few_arms and not is_ranked:
        text_options = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 40 else {}
        axes.set_xticks(x_positions, [format_plot_label(label, 20) for label in labels], **text_options)  # type: ignore[arg-type]
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(False, axis="x")
    axes.set(xlabel="Arm, from best to worst" if is_ranked else "Arm", ylabel="Regret: gap × pulls")
    axes.set(xlim=(0.5, len(labels) + 0.5), ylim=(0, None))


def _draw_log_regret(result: ResultData, axes: Axes) -> None:
    """Draw regret and its bounds on logarithmic axes, where linear growth is a line of slope one."""
    styles = {policy.label: get_line_style(index) for index, policy in enumerate(result)}
    for policy in result:
        axes.plot(
            result.steps,
            policy.curve("regret")[0],
            label=format_plot_label(policy.label),
            **styles[policy.label],
        )
    min_positive_regret = axes.dataLim.minposy
    for bound in compute_regret_bounds(result):
        colour = styles[bound.policy]["color"] if bound.policy else GREY
        label = format_plot_label(bound.name if bound.policy else f"{bound.name} (asymptotic)")
        visible_values = np.where(bound.values >= min_positive_regret, bound.values, np.nan)
        axes.plot(result.steps, visible_values, color=colour, linestyle=":", linewidth=1.2, label=label)
    set_log_scale(axes, "x")
    set_log_scale(axes, "y")
    axes.set(xlabel="Step (log scale)", ylabel="Cumulative regret (log scale)")
    axes.margins(x=0)
