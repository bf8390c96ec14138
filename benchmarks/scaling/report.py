"""Formats measurements as Markdown and CSV."""

import csv
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.markdown import format_header, format_row
from benchmarks.peers import MISSING_PEERS
from benchmarks.scaling.cases import BaselineKind
from benchmarks.scaling.measurement import FixedResult, ScalingResult

FIXED_HEADINGS = [
    "case",
    "unit",
    "time per unit",
    "units/s",
    "MB",
    "baseline: time per unit (speedup)",
    "note",
]
_SCALING_HEADINGS = ["case", "sizes", "time", "worst size", "baseline", "slowdown", "growth", "MB"]
_SUMMARY_HEADINGS = [
    "interface",
    "family",
    "cases",
    "median slowdown",
    "worst slowdown",
    "overhead, regretless / baseline",
    "max MB",
]
_GROWTH_THRESHOLD = 1.5  # Smaller values are within the noise of two short timings.
_MAX_LISTED_SLOWDOWNS = 15
_TIME_UNITS = (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")


def _format_number(value: float, digits: int = 2) -> str:
    """Round to `digits` significant digits, or to an integer if that is more precise."""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def _format_duration(seconds: float, digits: int = 2) -> str:
    scale, unit = next((pair for pair in _TIME_UNITS if seconds >= pair[0]), _TIME_UNITS[-1])
    return f"{_format_number(seconds / scale, digits)} {unit}"


def _format_table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [format_row(*cells) for cells in rows]
    return "\n".join([format_header(*headings), *lines]) if lines else "None."


def format_fixed_cells(result: FixedResult) -> list[str]:
    """Return the cells under `FIXED_HEADINGS`."""
    case, cost, baseline_costs = result
    unit_seconds, comparisons = cost.seconds / case.count, []
    for baseline, baseline_cost in zip(case.baselines, baseline_costs, strict=True):
        baseline_seconds = baseline_cost.seconds / baseline.count
        speedup = _format_number(baseline_seconds / unit_seconds, 3)
        comparisons.append(f"{baseline.name}: {_format_duration(baseline_seconds, 3)} ({speedup}×)")
    return [
        case.name,
        case.unit,
        _format_duration(unit_seconds, 3),
        _format_number(1 / unit_seconds, 3),
        f"{cost.megabytes:,.0f}",
        "; ".join(comparisons),
        cost.note,
    ]


def format_scaling_cells(result: ScalingResult) -> list[str]:
    """Return the cells of one scaling case. Times are per step or row where the case has a count."""
    worst, has_count = result.worst_point, not result.case.first_size_is_overhead
    durations = " / ".join(_format_duration(point.cost.seconds / point.count) for point in result.points)
    return [
        result.case.name,
        " / ".join(f"{point.size:,}" for point in result.points),
        f"{durations} each" if has_count else durations,
        f"{worst.size:,}, over {worst.count:,}" if has_count else f"{worst.size:,}",
        f"{worst.baseline.name}: {_format_duration(worst.baseline_seconds / worst.count)}",
        f"{_format_number(worst.slowdown)}×",
        f"{result.growth:.1f}×",
        f"{result.megabytes:,.0f}",
    ]


def _summarize_group(results: list[ScalingResult]) -> list[str]:
    slowdowns = [result.worst_point.slowdown for result in results]
    smallest = [result.points[0] for result in results if result.case.first_size_is_overhead]
    overheads = zip(*((point.cost.seconds, point.baseline_seconds) for point in smallest), strict=True)
    return [
        str(len(results)),
        f"{_format_number(statistics.median(slowdowns))}×",
        f"{_format_number(max(slowdowns))}×",
        " / ".join(_format_duration(statistics.median(seconds)) for seconds in overheads),
        f"{max(result.megabytes for result in results):,.0f}",
    ]


def _describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.process_cpu_count()} cores of {model[1] if model else 'an unknown processor'}"


def format_scaling_report(results: list[ScalingResult], failed_names: list[str], seconds: float) -> str:
    """Return a summary by interface and family, and the largest slowdowns and growth rates, worst first."""
    groups = defaultdict(list)
    for result in results:
        groups[result.case.interface, result.case.family].append(result)
    ranked = sorted(results, key=lambda result: -result.worst_point.slowdown)
    with_peer = [result for result in ranked if result.worst_point.baseline.kind == BaselineKind.PEER]
    without_peer = [result for result in ranked if result.worst_point.baseline.kind != BaselineKind.PEER]
    by_growth = sorted(results, key=lambda result: -result.growth)
    sections = {
        "Slower than a peer": [result for result in with_peer if result.worst_point.slowdown > 1],
        "Largest slowdowns against other baselines": without_peer[:_MAX_LISTED_SLOWDOWNS],
        f"Growth above {_GROWTH_THRESHOLD}": [
            result for result in by_growth if result.growth > _GROWTH_THRESHOLD
        ],
    }
    parts = [
        f"{len(results)} cases, {len(with_peer)} of them against a peer, "
        f"in {seconds / 60:.0f} minutes on {_describe_machine()}."
        + (f" Not installed: {', '.join(MISSING_PEERS)}." if MISSING_PEERS else ""),
        _format_table(_SUMMARY_HEADINGS, ([*key, *_summarize_group(group)] for key, group in groups.items())),
    ]
    for title, section in sections.items():
        parts += [f"### {title}", _format_table(_SCALING_HEADINGS, map(format_scaling_cells, section))]
    if failed_names:
        parts += ["### Failed", "\n".join(f"- {name}" for name in failed_names)]
    return "\n\n".join(parts)


def replace_measured_section(page: Path, text: str) -> None:
    """Replace the text between the two marker comments of the Markdown file `page`."""
    start, end = "<!-- measured -->\n", "\n<!-- end of measured -->"
    content = page.read_text()
    page.write_text(content[: content.index(start)] + start + text + content[content.index(end) :])


def write_csv(results: list[ScalingResult], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["case", "size", "count", "seconds", "megabytes", "baseline", "kind", "baseline_seconds"]
        )
        for result in results:
            for size, count, cost, baseline, baseline_seconds in result.points:
                measured = [result.case.name, size, count, cost.seconds, cost.megabytes]
                writer.writerow([*measured, baseline.name, baseline.kind, baseline_seconds])
