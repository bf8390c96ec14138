"""`evaluate`, `analyze` and `Tracker` through Python, on frames and on files."""

import itertools
import math
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import polars as pl

import regretless as rl
from benchmarks.logs import simulate_softmax_log, simulate_split_log
from benchmarks.peers import MISSING_PEERS
from benchmarks.peers.evaluation import create_obp_job, create_river_replay_job
from benchmarks.scaling.cases import (
    Baseline,
    BaselineKind,
    FixedCase,
    Note,
    ScalingCase,
    Workload,
    build_peer_workloads,
    compute_square,
)
from benchmarks.scaling.inputs import FIXED_ARMS, SCALING_ARMS, SEED, create_rng, sample_log, write_csv_log
from benchmarks.timing import measure_python_process

METHODS = "ips", "snips", "dm", "dr", "replay", "analyze"  # The estimators of `evaluate`, and `analyze`.
MODEL_BASED_METHODS = "dm", "dr"
ROW_COUNTS = 2000, 100_000, 1_000_000
_MAX_OBP_MODEL_ARMS = 500  # obp's reward model takes minutes on more arms, so it gets a smaller job.
_FIXED_ROWS, _MANY_ARMS, _LOG_BATCH_SIZE = 10**6, 5000, 1000


def get_operation_and_subject(method: str) -> tuple[str, str]:
    return ("analyze", "") if method == "analyze" else ("evaluate", method)


def create_method_job(method: str, source: object):
    """Return a call of one of `METHODS` on a frame or a file."""
    if method == "analyze":
        return partial(rl.analyze, source)
    target, context = (
        "ucb1" if method == "replay" else "uniform",
        "x*" if method in MODEL_BASED_METHODS else None,
    )
    return partial(rl.evaluate, source, target, estimators=method, context=context)


def _create_baseline_job(method, log, arm_count):
    if method == "analyze":  # A confidence sequence needs a logarithm for each row and each other arm.
        rewards = log["reward"].to_numpy() - 0.15
        return lambda: [np.log1p(rewards * arm / arm_count).sum() for arm in range(arm_count)]
    if method == "replay":
        return create_river_replay_job("ucb1", log, arm_count)
    if method in MODEL_BASED_METHODS and arm_count > _MAX_OBP_MODEL_ARMS:
        return create_obp_job(method, sample_log(len(log), _MAX_OBP_MODEL_ARMS), _MAX_OBP_MODEL_ARMS)
    return create_obp_job(method, log, arm_count)


@cache
def _write_decision_log(row_count: int, arm_count: int = SCALING_ARMS, with_contexts: bool = False) -> Path:
    """Return the path of the log that a Thompson sampling `Bandit` wrote, in batches of 1,000 decisions."""
    path, rng = Path(f"decisions-{row_count}-{arm_count}-{with_contexts}.jsonl"), create_rng()
    contexts = [
        {"age": age, "score": rng.random(), "city": f"city {age % 7}", "device": "phone", "new": age < 30}
        for age in rng.integers(18, 80, _LOG_BATCH_SIZE).tolist()
    ]
    bandit = rl.Bandit(arm_count, "thompson", floor=0.2, seed=SEED, log=path)
    for _ in range(row_count // _LOG_BATCH_SIZE):
        decisions = bandit.choose_batch(contexts if with_contexts else _LOG_BATCH_SIZE)
        bandit.update_batch(decisions, rng.random(_LOG_BATCH_SIZE) < 0.1 + 0.02 * decisions.arm / arm_count)
    return path


def _create_csv_job(method, column_count, row_count):
    return create_method_job(method, write_csv_log(row_count, column_count))


def _create_polars_csv_job(method, column_count, row_count):
    path = write_csv_log(row_count, column_count)
    return lambda: create_method_job(method, pl.read_csv(path))()


def _create_decision_log_job(method, row_count):
    return create_method_job(method, _write_decision_log(row_count))


def _create_polars_json_job(method, row_count):
    path, job = _write_decision_log(row_count), create_method_job(method, sample_log(row_count))
    schema = {"id": pl.String, "probability": pl.Float64, "reward": pl.Float64}
    return lambda: (pl.read_ndjson(path, schema=schema), job())


def list_scaling_cases() -> Iterator[ScalingCase]:
    for method in METHODS:
        yield from _list_method_scaling_cases(method)


def _list_method_scaling_cases(method: str) -> Iterator[ScalingCase]:
    operation, subject = get_operation_and_subject(method)
    build_case = partial(
        ScalingCase, "Python", "logs", operation, subject, min_count=ROW_COUNTS[0], time_budget=math.inf
    )
    baseline_name = {"analyze": "NumPy's logarithms", "replay": "river"}.get(method, "obp")
    kind = BaselineKind.REFERENCE if method == "analyze" else BaselineKind.PEER

    def build_frame_case(axis, sizes, create_input, **options):
        """`create_input` takes the arguments of a job factory, and returns the log and its number of arms."""
        baseline = Baseline(
            baseline_name, kind, lambda *size: _create_baseline_job(method, *create_input(*size))
        )
        baselines = [] if baseline_name in MISSING_PEERS else [baseline]
        return build_case(
            axis, sizes, lambda *size: create_method_job(method, create_input(*size)[0]), baselines, **options
        )

    def build_file_case(axis, sizes, create_job, create_baseline_job, **options):
        baseline = Baseline(
            "Polars reading it, then regretless", BaselineKind.REFERENCE, partial(create_baseline_job, method)
        )
        return build_case(axis, sizes, partial(create_job, method), [baseline], **options)

    yield build_frame_case("rows", ROW_COUNTS, lambda rows: (sample_log(rows), SCALING_ARMS))
    yield build_frame_case(
        "arms",
        (2, 500, 5000),
        lambda arms, rows: (sample_log(rows, arms), arms),
        max_count=50_000,
        min_count=500,
    )
    if method in MODEL_BASED_METHODS:
        yield build_frame_case(
            "features",
            (2, 50, 500),
            lambda features, rows: (sample_log(rows, SCALING_ARMS, features), SCALING_ARMS),
            max_count=20_000,
            complexity=compute_square,
        )
    if method in ("ips", "analyze"):
        factories = _create_csv_job, _create_polars_csv_job
        yield build_file_case("text columns in a CSV", (2, 50, 500), *factories, max_count=5000)
        factories = _create_decision_log_job, _create_polars_json_job
        yield build_file_case("rows of a decision log", (2000, 30_000, 300_000), *factories)


@lru_cache(2)
def _simulate_fixed_log(variant: str, row_count: int) -> pl.DataFrame:
    """Return a log with 10 arms and 10 features, unless `variant` is "5,000 arms"."""
    if variant == "5,000 arms":
        return simulate_split_log(SEED, row_count, np.linspace(0.1, 0.3, _MANY_ARMS)).log
    options = {"rate": 20, "lognormal_sigma": 1} if variant == "real rewards" else {}
    log = simulate_softmax_log(SEED, row_count, arms=FIXED_ARMS, skew=1, **options).log
    return log.with_columns(pl.format("arm {}", "arm").alias("arm")) if variant == "text labels" else log


def _create_frame_job(method, variant, row_count):
    log = _simulate_fixed_log(variant, row_count)
    return partial(rl.evaluate, log) if method == "all estimators" else create_method_job(method, log)


def _build_obp_workloads(method: str) -> list[Workload]:
    def create_job(create_peer_job, row_count):
        return create_peer_job(method, _simulate_fixed_log("binary rewards", row_count), FIXED_ARMS)

    return build_peer_workloads(create_job, {"obp": create_obp_job}, _FIXED_ROWS)


def _build_frame_case(method: str, variant: str, baselines=(), repeats: int = 2) -> FixedCase:
    create_job = partial(_create_frame_job, method, variant)
    return FixedCase(
        f"`{method}`, a million rows, {variant}", create_job, _FIXED_ROWS, "row", baselines, repeats
    )


def build_ips_case(variant: str = "binary rewards") -> FixedCase:
    """Return IPS with its interval, against obp on the log with binary rewards."""
    return _build_frame_case("ips", variant, _build_obp_workloads("ips"), repeats=5)


def _create_tracker_job(outcome_count):
    tracker, probabilities = rl.Tracker(), dict.fromkeys(range(FIXED_ARMS), 1 / FIXED_ARMS)
    return lambda: [
        tracker.observe(index % FIXED_ARMS, index % 3 // 2, probabilities) for index in range(outcome_count)
    ]


@cache
def _write_parquet_log(row_count: int) -> Path:
    path, block_size = Path(f"log-{row_count}.parquet"), min(row_count, _FIXED_ROWS)
    pl.concat(
        [_simulate_fixed_log("binary rewards", block_size).lazy()] * (row_count // block_size)
    ).sink_parquet(path)
    return path


def _create_parquet_job(method, row_count):
    return create_method_job(method, _write_parquet_log(row_count))


def _create_parquet_process_job(method, row_count):
    path, context = _write_parquet_log(row_count), "x*" if method in MODEL_BASED_METHODS else None
    code = f"import regretless as rl; rl.evaluate('{path}', estimators={method!r}, context={context!r})"
    return partial(measure_python_process, "-c", code)


def _create_log_reading_job(function, arm_count, with_contexts, row_count):
    path = _write_decision_log(row_count, arm_count, with_contexts)

    def run():
        function(path)
        return Note(f"{path.stat().st_size / row_count:.0f} bytes a decision")

    return run


def list_fixed_cases() -> Iterator[FixedCase]:
    yield from map(build_ips_case, ("binary rewards", "text labels", "real rewards"))
    yield _build_frame_case("dr", "binary rewards", _build_obp_workloads("dr"))
    yield _build_frame_case("analyze", "binary rewards")
    yield _build_frame_case("all estimators", "5,000 arms")
    yield _build_frame_case("analyze", "5,000 arms", repeats=1)
    yield FixedCase("`Tracker.observe`", _create_tracker_job, 5000, "outcome", repeats=2)
    for method in "ips", "dr":
        for row_count in 10**6, 10**7:
            name = f"`{method}`, {row_count:,} rows of Parquet"
            yield FixedCase(name, partial(_create_parquet_job, method), row_count, "row", repeats=1)
        create_job = partial(_create_parquet_process_job, method)
        yield FixedCase(f"{name}, new process", create_job, row_count, "row", repeats=1)
    logs = {"3 arms": (3, False), "10 arms": (10, False), "3 arms, dicts of 5 values": (3, True)}
    for (name, options), function in itertools.product(logs.items(), (rl.analyze, rl.evaluate)):
        create_job = partial(_create_log_reading_job, function, *options)
        yield FixedCase(
            f"`{function.__name__}`, decision log, {name}", create_job, 200_000, "decision", repeats=2
        )
