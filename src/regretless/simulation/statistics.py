"""Summary statistics of a result, as lists of dicts. Polars is imported only to build a data frame."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy import polars as pl
lazy from scipy.special import stdtrit

from regretless.core.fork_guard import require_polars_threads
from regretless.core.types import FloatArray
from regretless.simulation.result_data import MetricName, PolicyResult, ResultData

Row = dict[str, Any]

METRIC_NAMES: tuple[MetricName, ...] = ("regret", "reward", "optimal_share")
PERCENTILES = (5, 25, 50, 75, 95, 99)


def compute_mean_and_standard_error(values: FloatArray) -> tuple[float, float]:
    """Return the mean of `values` [run] and its standard error, which is NaN for a single run."""
    sample_std = float(values.std(ddof=1)) if len(values) > 1 else math.nan
    return float(values.mean()), sample_std / math.sqrt(len(values))


def compute_critical_value(run_count: int) -> float:
    """Return the Student's t critical value of a two-sided 95% confidence interval for a mean over runs."""
    return float(stdtrit(run_count - 1, 0.975))


def is_regret_known(result: ResultData) -> bool:
    """Return whether the problem's optimum is known. If it is not, policies are ranked by reward."""
    return not math.isnan(result[0].regret[0])


def _get_losses(result: ResultData, policy: PolicyResult) -> FloatArray:
    """Return each run's regret or, if that is unknown, its negated reward, which differs by the optimum."""
    return policy.regret if is_regret_known(result) else -policy.reward


def build_summary_rows(result: ResultData) -> list[Row]:
    """Return one row per policy. `excess` is its regret minus the best policy's, paired by run."""
    best_losses = min((_get_losses(result, policy) for policy in result), key=np.mean)
    rows = []
    for policy in result:
        row: Row = {"policy": policy.label}
        for metric in METRIC_NAMES:
            row[metric], row[f"{metric}_se"] = compute_mean_and_standard_error(getattr(policy, metric))
        row["excess"], row["excess_se"] = compute_mean_and_standard_error(
            _get_losses(result, policy) - best_losses
        )
        quantiles = np.percentile(policy.regret, PERCENTILES).tolist()
        row |= {f"regret_p{level:02}": value for level, value in zip(PERCENTILES, quantiles, strict=True)}
        rows.append(row | {"seconds": policy.seconds})
    return rows


def build_difference_rows(result: ResultData) -> list[Row]:
    """Return one row per pair: the regret of `policy` minus that of `other`, paired by run."""
    critical_value = compute_critical_value(result.conditions.runs)
    rows = []
    for policy, other in itertools.combinations(result, 2):
        differences = _get_losses(result, policy) - _get_losses(result, other)
        mean, standard_error = compute_mean_and_standard_error(differences)
        rows.append(
            {
                "policy": policy.label,
                "other": other.label,
                "difference": mean,
                "difference_se": standard_error,
                "low": mean - critical_value * standard_error,
                "high": mean + critical_value * standard_error,
                "win_share": float(np.mean(differences < 0)),
            }
        )
    return rows


def get_arm_labels(result: ResultData) -> list[str]:
    """Return the arms' names, or ranks if runs have different arms. Empty if regret is not split by arm."""
    details = result[0].details
    if not {"pulls", "regret"} <= details.keys():
        return []
    names = getattr(result.problem, "arm_names", None)
    return list(map(str, names or (f"rank {rank + 1}" for rank in range(len(details["pulls"])))))


def build_arm_rows(result: ResultData) -> list[Row]:
    """Return one row per policy and arm. `gap` is the mean over the arm's pulls, so gap × pulls = regret."""
    labels = get_arm_labels(result)
    return [
        {"policy": policy.label, "arm": arm, "gap": regret / pulls if pulls else math.nan}
        | {"pulls": pulls, "regret": regret}
        for policy in (result if labels else ())
        for arm, pulls, regret in zip(
            labels, policy.details["pulls"].tolist(), policy.details["regret"].tolist(), strict=True
        )
    ]


def build_curves_frame(result: ResultData) -> pl.DataFrame:
    """Return one row per policy and recorded step."""
    require_polars_threads("building a result frame")
    frames = []
    for policy in result:
        columns: Row = {"policy": policy.label, "step": policy.steps}
        for metric in METRIC_NAMES:
            columns[metric], columns[f"{metric}_se"] = policy.curve(metric)
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames).fill_nan(None)


def to_frame(rows: Iterable[Row]) -> pl.DataFrame:
    """Convert `rows` to a data frame, replacing NaN with null."""
    require_polars_threads("building a result frame")
    return pl.DataFrame(list(rows), infer_schema_length=None, strict=False).fill_nan(None)
