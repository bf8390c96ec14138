"""The input and output of a simulation: reading a table of A/B tests, and a result's dict, plot and report."""

import io
import math
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
lazy from matplotlib.figure import Figure

import regretless as rl
from benchmarks.scaling.cases import Baseline, BaselineKind, ScalingCase
from benchmarks.scaling.inputs import create_rng, create_simulation_job
lazy from regretless.problems.registry import resolve_problem

_POLICIES = ["epsilon-greedy", "ucb1", "thompson"]


@cache
def _simulate_result(axis: str, size: int) -> rl.Result:
    arm_count, run_count, horizon = (size, 2, 1000) if axis == "arms" else (3, size, 10)
    return create_simulation_job(f"bernoulli:arms={arm_count}", _POLICIES, run_count, horizon)()


def _render_png(figure) -> None:
    figure.savefig(io.BytesIO(), format="png", dpi=150)


def _create_output_job(produce_output, axis, size, _):
    return partial(produce_output, _simulate_result(axis, size))


def _create_matplotlib_job(axis, size, _):
    """Render a figure with the same size and number of panels as the result's, and a line for each policy."""
    template = _simulate_result(axis, size).plot()
    curves, panel_count = create_rng().random((1000, len(_POLICIES))).cumsum(axis=0), len(template.axes)

    def run():
        figure = Figure(template.get_size_inches(), layout="constrained")
        for index in range(panel_count):
            figure.add_subplot(math.ceil(panel_count / 3), 3, index + 1).plot(curves)
        _render_png(figure)

    return run


def _create_numpy_job(axis, size, _):
    """Compute the means, standard deviations and quantiles of the totals, and a dict for each policy and arm."""
    result = _simulate_result(axis, size)
    return lambda: [
        (
            policy.totals.mean(axis=1),
            policy.totals.std(axis=1),
            np.quantile(policy.regret, [0.05, 0.5, 0.95]),
            [{"arm": arm, "pulls": pulls} for arm, pulls in enumerate(policy.details["pulls"].tolist())],
        )
        for policy in result
    ]


@cache
def _write_counts_table(row_count: int) -> Path:
    rng, path = create_rng(), Path(f"counts-{row_count}.csv")
    columns = {
        "test": [f"test {row // 4}" for row in range(row_count)],
        "trials": rng.integers(500, 5000, row_count),
        "arm": np.arange(row_count) % 4,
        "successes": rng.integers(200, size=row_count),
    }
    pl.DataFrame(columns).write_csv(path)
    return path


def _create_counts_job(row_count):
    return partial(resolve_problem, "counts", _write_counts_table(row_count))


def _create_polars_job(row_count):
    return partial(pl.read_csv, _write_counts_table(row_count))


def list_scaling_cases() -> Iterator[ScalingCase]:
    build_case = partial(ScalingCase, "Python", "results")
    for axis, sizes in ("arms", (2, 500, 5000)), ("runs", (1, 10**5, 10**6)):
        statistics = Baseline("NumPy's statistics", BaselineKind.REFERENCE, partial(_create_numpy_job, axis))
        figure = Baseline("Matplotlib alone", BaselineKind.REFERENCE, partial(_create_matplotlib_job, axis))
        for method, produce_output, baseline in (
            ("to_dict", rl.Result.to_dict, statistics),
            ("plot", lambda result: _render_png(result.plot()), figure),
            ("report", lambda result: result.report("report.html"), figure),
        ):
            create_job = partial(_create_output_job, produce_output, axis)
            yield build_case("Result", method, axis, sizes, create_job, [baseline], max_count=1)
    baselines = [Baseline("Polars reading it", BaselineKind.REFERENCE, _create_polars_job)]
    sizes = 8, 30_000, 300_000
    yield build_case("read", "counts", "rows", sizes, _create_counts_job, baselines, time_budget=math.inf)
