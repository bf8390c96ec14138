"""Formats a parameter sweep as a display table, a plot and an HTML report."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from regretless.core.errors import create_unknown_name_error
from regretless.core.formatting import format_number, format_percent
from regretless.core.spec_parser import format_value
from regretless.reporting.tables import DisplayTable
from regretless.simulation import statistics
from regretless.simulation.result_data import SweepPoint
lazy from regretless.reporting.figures import add_legend, create_figure, format_plot_label, get_line_style
lazy from regretless.reporting.report import HtmlReport

# For each point: the setting's value, the mean, and the half-width of its confidence interval.
Series = Sequence[tuple[Any, float, float]]

_AXIS_LABELS = {"regret": "Regret", "reward": "Total reward", "optimal_share": "Fraction of optimal choices"}
_MARKERS = "osD^v"
_MAX_TICK_COUNT = 12


def build_sweep_table(points: Sequence[SweepPoint], title: str) -> DisplayTable:
    """Return one row per combination. An asterisk marks each policy's best settings in each scenario."""
    shared_names = list(points[0].shared_settings)
    min_excess: dict[tuple[object, ...], float] = defaultdict(lambda: math.inf)
    groups = [(point.base_spec, *point.shared_settings.values()) for point in points]
    for group, point in zip(groups, points, strict=True):
        min_excess[group] = min(min_excess[group], point.summary_row["excess"])
    rows = []
    for group, point in zip(groups, points, strict=True):
        row = point.summary_row
        is_best = bool(point.policy_settings) and row["excess"] == min_excess[group]
        rows.append(
            [
                _format_spec(point.base_spec, point.policy_settings) + " *" * is_best,
                *(
                    value if type(value) is int else format_value(value)
                    for value in point.shared_settings.values()
                ),
                format_number(row["regret"], row["regret_se"]),
                row["reward"],
                format_percent(row["optimal_share"]),
                f"{row['seconds']:.2f}",
            ]
        )
    note = "Means over runs ± one standard error."
    if any(point.policy_settings for point in points):
        note += " * Best settings of this policy, subject to selection bias: confirm with another seed."
    return DisplayTable(
        ["policy", *shared_names, "regret", "reward", "optimal", "seconds"], rows, title, note
    )


def build_sweep_report(points: Sequence[SweepPoint], title: str, measure: str | None) -> HtmlReport:
    """Return an HTML report with the table and the plot."""
    report = HtmlReport("Parameter sweep", title).add_table(
        replace(build_sweep_table(points, title), title="")
    )
    return report.add_figure(
        plot_sweep(points, title, measure),
        "Points are means over runs, and bands are 95% confidence intervals.",
    )


def _format_spec(name: str, settings: Mapping[str, Any]) -> str:
    return ":".join([name, *(f"{name}={format_value(value)}" for name, value in settings.items())])


def plot_sweep(points: Sequence[SweepPoint], title: str, measure: str | None) -> Figure:
    """Draw one line for each policy and each combination of the settings that are not on the axis."""
    measure = measure or ("reward" if math.isnan(points[0].summary_row["regret"]) else "regret")
    if measure not in _AXIS_LABELS:
        raise create_unknown_name_error("measure", measure, _AXIS_LABELS)
    lines: dict[str, list[tuple[Any, float, float]]] = defaultdict(list)
    x_settings = dict.fromkeys(name for point in points for name in list(point.get_varied_settings())[:1])
    for point in points:
        other_settings = point.get_varied_settings()
        name = next(iter(other_settings), "")
        value = format_value(other_settings.pop(name)) if name else None
        label = _format_spec(point.base_spec, other_settings) + f" ({name})" * (
            bool(name) and len(x_settings) > 1
        )
        half_width = (
            statistics.compute_critical_value(point.summary_row["runs"]) * point.summary_row[f"{measure}_se"]
        )
        lines[label].append((value, point.summary_row[measure], half_width))
    figure, (axes,) = create_figure(title=title, panel_size=(7, 4))
    draw_sweep_series(lines, axes)
    axes.set(xlabel=format_plot_label(", ".join(x_settings)), ylabel=_AXIS_LABELS[measure])
    add_legend(figure)
    return figure


def draw_sweep_series(lines: Mapping[str, Series], axes: Axes) -> None:
    """Draw each series with its confidence band. A series whose value is None is drawn as a horizontal line."""
    values = list(
        dict.fromkeys(value for line in lines.values() for value, _, _ in line if value is not None)
    )
    try:
        x_by_value = {value: float(value) for value in values}
        _set_x_scale(axes, sorted(x_by_value.values()))
    except ValueError:
        x_by_value = {value: index for index, value in enumerate(values)}
        axes.set_xticks(range(len(values)), [format_plot_label(value, 20) for value in values])
    for index, (label, line) in enumerate(lines.items()):
        style = get_line_style(index)
        if line[0][0] is None:
            axes.axhline(line[0][1], label=format_plot_label(label), **style)
            continue
        x, mean, half_width = np.array(
            sorted((x_by_value[value], mean, half_width) for value, mean, half_width in line)
        ).T
        axes.plot(
            x,
            mean,
            marker=_MARKERS[index % len(_MARKERS)],
            markersize=3.5,
            label=format_plot_label(label),
            **style,
        )
        axes.fill_between(
            x, mean - half_width, mean + half_width, color=style["color"], alpha=0.18, linewidth=0
        )


def _set_x_scale(axes: Axes, values: list[float]) -> None:
    """Use a log scale if the sorted `values` span a factor of 10 or more, or a symlog scale if they include 0."""
    positive = [value for value in values if value > 0]
    if positive and values[0] >= 0 and positive[-1] >= 10 * positive[0]:
        if values[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        axes.minorticks_off()
        min_tick_ratio = (positive[-1] / positive[0]) ** (1 / _MAX_TICK_COUNT)
        ticks = values[:1]
        for value in positive:
            if value >= min_tick_ratio * ticks[-1]:
                ticks.append(value)
        axes.set_xticks(ticks, [_format_tick(value) for value in ticks])


def _format_tick(value: float) -> str:
    """Format a tick label, writing negative powers of 2 as fractions."""
    negative_exponent = -math.log2(value) if value else 0.0
    return (
        f"1/{1 / value:.0f}"
        if negative_exponent >= 1 and negative_exponent.is_integer()
        else format_number(value)
    )
