"""The command line, with a warm and a cold kernel cache. Each call is a new process."""

import math
import os
import tempfile
from collections.abc import Iterator
from functools import cache, partial

import polars as pl

from benchmarks.scaling import evaluation
from benchmarks.scaling.cases import Baseline, BaselineKind, FixedCase, ScalingCase, get_policy_classes
from benchmarks.scaling.inputs import SEED, create_rng, create_simulation_job, write_csv_log
from benchmarks.scaling.measurement import measure_job
from benchmarks.timing import Cost, measure_python_process
from regretless import planning

# The problem and the horizon for each family's policies.
PROBLEMS = {
    "k-armed": ("bernoulli:arms=3", 30),
    "contextual": ("logistic:arms=3", 30),
    "MDP": ("random-mdp:states=7", 20),
}
_COMPILE_BASELINE = "from benchmarks.baseline import simulate_baseline; simulate_baseline('ucb1', 10, 1, 1)"
_READ_TABLE = """
import sys
from regretless.core.tables import Table
table = Table(sys.argv[1])
columns = table.labels("arm"), table.numbers("reward"), table.numbers("probability", low=0, high=1)
"""


def _create_command_job(*arguments: object):
    return partial(measure_python_process, "-m", "regretless", *arguments)


def _create_import_job(reads_table: bool):
    """Return a process that only imports Numba, and Polars if `reads_table`."""
    code = "import numba, polars" if reads_table else "import numba"
    return lambda: min(measure_python_process("-c", code) for _ in range(3))


def _create_cold_job(job, _):
    def run():
        with tempfile.TemporaryDirectory() as directory:
            return job(REGRETLESS_CACHE=directory)

    return run


def _create_compare_job(family, policy, run_count):
    problem, horizon = PROBLEMS[family]
    options = f"--runs={run_count}", f"--horizon={horizon}", "--threads=1", f"--seed={SEED}"
    return _create_command_job("compare", problem, policy, *options)


def create_python_compare_job(family, policy, run_count):
    problem, horizon = PROBLEMS[family]
    return create_simulation_job(problem, policy, run_count, horizon)


def _create_evaluation_job(method, row_count):
    if method == "analyze":
        return _create_command_job("analyze", write_csv_log(row_count))
    options = ["--target=ucb1"] if method == "replay" else []
    options += ["--context=x*"] if method in evaluation.MODEL_BASED_METHODS else []
    return _create_command_job("evaluate", write_csv_log(row_count), f"--estimator={method}", *options)


def _create_python_evaluation_job(method, row_count):
    return evaluation.create_method_job(method, write_csv_log(row_count))


def _create_gittins_job(horizon):
    return _create_command_job("gittins", "--alpha=2.5", "--beta=7", f"--horizon={horizon}")


def _create_python_gittins_job(horizon):
    return partial(planning.gittins_index, 2.5, 7, horizon=horizon)


def _build_case(
    family, operation, subject, axis, sizes, create_job, create_python_job, **options
) -> ScalingCase:
    def create_baseline_job(size):
        return lambda: Cost(
            measure_job(create_python_job, size).seconds
            + measure_job(_create_import_job, family == "logs").seconds
        )

    baselines = [Baseline("Python + importing Numba", BaselineKind.INTERFACE, create_baseline_job)]
    options["create_pilot_job"] = create_python_job
    return ScalingCase("CLI", family, operation, subject, axis, sizes, create_job, baselines, **options)


def list_scaling_cases() -> Iterator[ScalingCase]:
    for family in PROBLEMS:
        for policy in get_policy_classes(family):
            factories = (
                partial(_create_compare_job, family, policy),
                partial(create_python_compare_job, family, policy),
            )
            yield _build_case(
                family, "compare", policy, "runs", (1, 10_000, 100_000), *factories, time_budget=0.5
            )
    for method in evaluation.METHODS:
        operation, subject = evaluation.get_operation_and_subject(method)
        factories = partial(_create_evaluation_job, method), partial(_create_python_evaluation_job, method)
        yield _build_case(
            "logs", operation, subject, "rows", evaluation.ROW_COUNTS, *factories, time_budget=math.inf
        )
    factories = _create_gittins_job, _create_python_gittins_job
    yield _build_case("solvers", "gittins", "", "horizon", (5, 300, 3000), *factories)

    compile_baseline = partial(measure_python_process, "-c", _COMPILE_BASELINE)
    baselines = [Baseline("compiling baseline.py", BaselineKind.REFERENCE, lambda _: compile_baseline)]
    for family in PROBLEMS:
        create_job = partial(_create_cold_job, _create_compare_job(family, "auto", 1))
        pilot = partial(create_python_compare_job, family, "auto")
        yield ScalingCase(
            "cold CLI", family, "compare", "auto", "runs", (1,), create_job, baselines, create_pilot_job=pilot
        )


def _create_interactive_job(*arguments: object):
    """Return a process that is timed as a user waits for it: by the wall clock, with all cores for Polars."""
    thread_count = str(os.process_cpu_count())
    return partial(measure_python_process, *arguments, wall_clock=True, POLARS_MAX_THREADS=thread_count)


@cache
def _write_large_tables(row_count: int) -> None:
    rng = create_rng()
    arms = pl.Series(["control", "red", "green", "blue"]).gather(rng.integers(4, size=row_count))
    log = pl.DataFrame(
        {"arm": arms, "reward": rng.integers(2, size=row_count), "probability": rng.random(row_count)}
    )
    log.write_csv("large.csv")
    log.write_parquet("large.parquet")


def _create_table_job(extension, row_count):
    _write_large_tables(row_count)
    return _create_interactive_job("-c", _READ_TABLE, f"large.{extension}")


def list_fixed_cases() -> Iterator[FixedCase]:
    compare = "compare", "bernoulli:arms=10", "epsilon-greedy", "ucb1", "thompson"
    job = _create_interactive_job("-m", "regretless", *compare)
    yield FixedCase("`compare`, cold cache", partial(_create_cold_job, job), repeats=1)
    commands = {
        "`compare`": compare,
        "`compare --plot`": (*compare, "--plot", "plot.png"),
        "`--help`": ("--help",),
        "`list`": ("list",),
    }
    for name, arguments in commands.items():
        job = _create_interactive_job("-m", "regretless", *arguments)
        yield FixedCase(name, lambda _, job=job: job)
    for extension in "parquet", "csv":
        name = f"reading and validating 10 million rows, {extension}"
        yield FixedCase(name, partial(_create_table_job, extension), 10**7, "row", repeats=2)
