"""Formats a result as display tables, as JSON and as an HTML report."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from regretless.core.formatting import format_number, format_percent
from regretless.reporting.tables import DisplayTable, to_json_types
from regretless.simulation import statistics
from regretless.simulation.regret_bounds import compute_regret_bounds
from regretless.simulation.result_data import ResultData
from regretless.simulation.views.families import FAMILY_VIEWS
lazy from regretless.reporting.report import HtmlReport

_MAX_ARM_ROWS = 20
_MAX_PAIR_ROWS = 66  # All pairs of a dozen policies.


def describe_simulation(spec: str, conditions: Mapping[str, Any]) -> str:
    """Return a one-line description of a simulation. `conditions` holds some or all fields of `Conditions`."""
    counts = [(conditions.get("runs"), "run"), (conditions.get("horizon"), "step")]
    parts = [spec if len(spec) <= 80 else f"{spec[:79]}…"]
    parts.append(" of ".join(f"{count:,} {noun}{'s' * (count > 1)}" for count, noun in counts if count))
    for name, default in {"delay": 0, "batch": 1, "floor": 0}.items():
        if conditions.get(name, default) != default:
            parts.append(f"{name} {conditions[name]:,}")
    return ", ".join([*filter(None, parts), f"seed {conditions['seed']}"])


def format_title(result: ResultData) -> str:
    """Return a one-line description of the problem and conditions of `result`."""
    return describe_simulation(result.problem.spec, asdict(result.conditions) | {"horizon": result.horizon})


def build_summary_table(result: ResultData) -> DisplayTable:
    """Return the table of each policy's totals."""
    rows = [
        [
            row["policy"],
            format_number(row["regret"], row["regret_se"]),
            format_number(row["excess"], row["excess_se"]) if row["excess"] else "best",
            row["regret_p95"],
            row["reward"],
            format_percent(row["optimal_share"]),
            f"{row['seconds']:.2f}",
        ]
        for row in statistics.build_summary_rows(result)
    ]
    headings = ["policy", "regret", "excess regret", "95th pct", "reward", "optimal", "seconds"]
    note = "Means over runs ± one standard error. 95th pct: the 95th percentile of regret."
    return DisplayTable(headings, rows, format_title(result), note)


def build_detail_tables(result: ResultData) -> list[DisplayTable]:
    """Return the non-empty tables of quantiles, differences, arms and bounds, and the family's tables."""
    tables = [
        _build_quantile_table(result),
        _build_difference_table(result),
        _build_arm_table(result),
        _build_bound_table(result),
    ]
    return [table for table in tables if table.rows] + FAMILY_VIEWS[result.problem.family].build_tables(
        result
    )


def _build_quantile_table(result: ResultData) -> DisplayTable:
    levels = statistics.PERCENTILES
    rows = [
        [row["policy"], *(row[f"regret_p{level:02}"] for level in levels)]
        for row in (statistics.build_summary_rows(result) if statistics.is_regret_known(result) else ())
    ]
    note = "A long upper tail means that some runs converged to a suboptimal action."
    return DisplayTable(
        ["policy", *(f"{level}%" for level in levels)], rows, "Quantiles of final regret", note
    )


def _build_difference_table(result: ResultData) -> DisplayTable:
    pairs = statistics.build_difference_rows(result)
    if len(pairs) > _MAX_PAIR_ROWS:
        best_label = min(statistics.build_summary_rows(result), key=lambda row: row["excess"])["policy"]
        pairs = [pair for pair in pairs if best_label in (pair["policy"], pair["other"])]
    rows = [
        [
            pair["policy"],
            pair["other"],
            pair["difference"],
            f"{format_number(pair['low'])} to {format_number(pair['high'])}"
            if result.conditions.runs > 1
            else None,
            format_percent(pair["win_share"]),
        ]
        for pair in pairs
    ]
    headings = ["policy", "minus", "difference", "95% confidence interval", "win rate"]
    note = "Both policies run on the same instances and noise. A negative difference favours the first."
    return DisplayTable(headings, rows, "Paired differences in regret", note, text_columns=2)


def _build_arm_table(result: ResultData) -> DisplayTable:
    """Return regret by arm. Beyond `_MAX_ARM_ROWS`, the arms with the least regret are summed in one row."""
    arm_rows, rows = statistics.build_arm_rows(result), []
    arm_count = len(arm_rows) // len(result)
    for offset in range(0, len(arm_rows), arm_count or 1):
        policy_rows = arm_rows[offset : offset + arm_count]
        if arm_count > _MAX_ARM_ROWS:
            policy_rows.sort(key=lambda arm: -arm["regret"])
            policy_rows, remaining_rows = policy_rows[: _MAX_ARM_ROWS - 1], policy_rows[_MAX_ARM_ROWS - 1 :]
            pulls, regret = (sum(arm[key] for arm in remaining_rows) for key in ("pulls", "regret"))
            gap = regret / pulls if pulls else None
            policy_rows.append(
                remaining_rows[0]
                | {"arm": f"{len(remaining_rows):,} others", "gap": gap, "pulls": pulls, "regret": regret}
            )
        rows += [list(arm.values()) for arm in policy_rows]
    is_ranked = getattr(result.problem, "arm_names", None) is None
    note = "Runs have different arms, so arms are ranked by initial mean, highest first." * is_ranked
    return DisplayTable(
        ["policy", "arm", "gap", "pulls", "regret"], rows, "Regret as gap × pulls", note, text_columns=2
    )


def _build_bound_table(result: ResultData) -> DisplayTable:
    bounds = compute_regret_bounds(result)
    rows = [
        [
            bound.name,
            bound.kind,
            bound.values[-1],
            np.mean(result[bound.policy].regret) if bound.policy else None,
        ]
        for bound in bounds
    ]
    has_asymptotic_bound = any(bound.policy is None for bound in bounds)
    note = (
        "The Lai–Robbins bound is asymptotic; regret at a finite horizon can be lower." * has_asymptotic_bound
    )
    return DisplayTable(
        ["bound", "kind", "regret", "measured"], rows, "Bounds at the horizon", note, text_columns=2
    )


def build_notes(result: ResultData) -> list[str]:
    """Return the caveats that apply to the figures of `result`."""
    return FAMILY_VIEWS[result.problem.family].build_notes(result)


def result_to_dict(result: ResultData) -> dict[str, Any]:
    """Return all tables as JSON types, with None for unknown values."""
    bounds = [
        {"name": bound.name, "kind": bound.kind, "policy": bound.policy, "regret": bound.values[-1]}
        for bound in compute_regret_bounds(result)
    ]
    return to_json_types(
        {
            "problem": result.problem.spec,
            **asdict(result.conditions),
            "horizon": result.horizon,
            "results": statistics.build_summary_rows(result),
            "differences": statistics.build_difference_rows(result),
            "arms": statistics.build_arm_rows(result),
            "bounds": bounds,
            "notes": build_notes(result),
        }
    )


def build_report(result: ResultData, figure: Figure) -> HtmlReport:
    """Return an HTML report with all tables and `figure`."""
    summary = build_summary_table(result)
    report = HtmlReport("Comparison of policies", summary.title)
    report.add_table(replace(summary, title=""))
    for note in build_notes(result):
        report.add_paragraph(note)
    report.add_figure(figure, "Lines are means over runs, and bands are pointwise 95% confidence intervals.")
    for table in build_detail_tables(result):
        report.add_table(table)
    return report
