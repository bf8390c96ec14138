"""`simulate`: run policies on many instances of a problem, and retain the state needed to extend the runs."""

import functools
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path

import numpy as np
lazy from distributed import Client

from regretless.core.config import Family
from regretless.core.errors import InputError, format_option
from regretless.core.files import PathLike
from regretless.core.limits import MAX_HORIZON
from regretless.core.memory_limits import require_memory
from regretless.core.validation import resolve_thread_count, validate_integer, validate_probability
from regretless.numerics.counter_rng import MAX_SEED
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.problems.base import Problem
from regretless.problems.registry import list_problems, resolve_problem
from regretless.simulation.argument_types import PolicyLike
from regretless.simulation.engines.base import AnyPolicy, Conditions, RunBatch
from regretless.simulation.execution.shards import ShardPlan, SimulationJob
from regretless.simulation.execution.thread_scheduler import ThreadScheduler, prepare_plan
from regretless.simulation.metrics import METRIC_COUNT, compute_recording_steps
from regretless.simulation.result import ProgressCallback, Result
from regretless.simulation.result_data import PolicyResult
lazy from regretless.core.tables.source_types import TableLike
lazy from regretless.simulation.execution.checkpoints import attach_checkpoint
lazy from regretless.simulation.execution.distributed import run_on_executor

MAX_RUNS = 10**9
_MAX_CACHED_STATE_BYTES = (
    150e6  # A larger simulation discards its state, so `extend` recomputes it from step 0.
)


def simulate(
    problem: str | Problem,
    policies: PolicyLike | Iterable[PolicyLike] = "auto",
    *,
    horizon: int | None = None,
    runs: int | None = None,
    seed: int = 0,
    delay: int = 0,
    batch: int = 1,
    floor: float = 0.0,
    data: TableLike | None = None,
    threads: int | None = None,
    executor: Executor | Client | None = None,
    checkpoint: PathLike | None = None,
    progress: ProgressCallback | None = None,
) -> Result:
    """Run each policy on the same `runs` instances of a problem, for `horizon` steps.

    Results are identical for any `threads`, `executor` or `checkpoint`.

    >>> result = simulate("bernoulli:means=0.2,0.8", ["random", "thompson"], horizon=100, runs=500)
    >>> round(result["random"].regret.mean())
    30

    Args:
        problem: A spec such as "bernoulli:arms=10", or a problem object.
        policies: One policy or an iterable of them. Each is a spec such as "ucb:c=1", a policy object or class,
            or an object with `choose(arms, rng)` and `update(arm, reward)` methods.
        horizon: The number of steps in each run. The default depends on the problem: 1,000 for k-armed problems.
        runs: The number of independent runs of each policy. The default depends on the problem: 2,000 for most
            k-armed problems.
        seed: A non-negative integer from which all random numbers are derived.
        delay: The number of steps by which each reward is delayed. Bandit problems only.
        batch: Rewards are delivered only after every `batch`-th step. Bandit problems only.
        floor: The fraction of choices, from 0 to 1, that are made uniformly at random. Bandit problems only.
        data: The file path or data frame for a problem that is built from a table, such as "counts" or "labels".
        threads: The number of threads. By default, one per available CPU.
        executor: A `concurrent.futures` executor or a Dask client on which to run instead of local threads.
        checkpoint: A directory in which completed shards of runs are saved. A later call with the same settings,
            data and code loads them instead of recomputing them.
        progress: Called about ten times a second with a policy's label and the completed fraction of its work.

    Returns:
        The per-run totals and the learning curves of each policy.

    Raises:
        InputError: An argument is invalid, a policy does not support the problem, the simulation would exceed
            the memory limit, or the executor fails.
    """
    problem = resolve_problem_argument(problem, data)
    conditions = validate_conditions(
        problem, horizon=horizon, runs=runs, seed=seed, delay=delay, batch=batch, floor=floor
    )
    resolved_policies = [
        resolve_policy(policy, problem.family, allow_import=True) for policy in to_policy_list(policies)
    ]
    simulation = Simulation(problem, resolved_policies, conditions, threads)
    return next(run_simulations([simulation], progress, executor, checkpoint))


def resolve_problem_argument(problem: str | Problem, data: TableLike | None) -> Problem:
    """Resolve `problem`, with a specific error if the caller passed a policy or a file path instead."""
    try:
        return resolve_problem(problem, data)
    except InputError:
        name = str(problem).partition(":")[0].lower() if isinstance(problem, str | os.PathLike) else ""
        if name in list_problems():
            raise
        if any(name in get_policy_classes(family) for family in Family):
            message = f"{name} is a policy; name the problem first, such as bernoulli, and then the policies"
        elif name and Path(str(problem)).suffix[1:].isalpha():
            message = (
                f"{problem} looks like a file; name a problem (counts, labels or mdp), "
                f"and give it with {format_option('data')}"
            )
        else:
            raise
        raise InputError(message) from None


def to_policy_list(policies: PolicyLike | Iterable[PolicyLike]) -> list[PolicyLike]:
    """Convert one policy, or an iterable of policies, to a non-empty list."""
    policy_list = (
        list(policies) if isinstance(policies, Iterable) and not isinstance(policies, str) else [policies]
    )
    if not policy_list:
        raise InputError("no policy to simulate; specify at least one, such as thompson")
    return policy_list


def validate_conditions(
    problem: Problem,
    *,
    horizon: int | None = None,
    runs: int | None = None,
    seed: int = 0,
    delay: int = 0,
    batch: int = 1,
    floor: float = 0.0,
) -> Conditions:
    """Validate `simulate`'s options, filling in the problem's defaults."""
    horizon = problem.default_horizon if horizon is None else horizon
    return Conditions(
        horizon=validate_integer("horizon", horizon, 1, MAX_HORIZON),
        runs=validate_integer("runs", problem.default_runs if runs is None else runs, 1, MAX_RUNS),
        seed=validate_integer("seed", seed, 0, MAX_SEED),
        delay=validate_integer("delay", delay, 0, MAX_HORIZON),
        batch=validate_integer("batch", batch, 1, MAX_HORIZON),
        floor=validate_probability("floor", floor),
    )


def _build_labels(policies: list[AnyPolicy]) -> list[str]:
    """Label each policy with its spec, numbering duplicates."""
    spec_counts: Counter[str] = Counter()
    labels = []
    for policy in policies:
        spec_counts[policy.spec] += 1
        labels.append(
            policy.spec if spec_counts[policy.spec] == 1 else f"{policy.spec} ({spec_counts[policy.spec]})"
        )
    return labels


class Simulation:
    """The shard plan of each policy, and the cached state of its runs. Pickling discards the cache."""

    def __init__(
        self, problem: Problem, policies: list[AnyPolicy], conditions: Conditions, threads: int | None
    ) -> None:
        self._problem, self._policies, self.conditions = problem, policies, conditions
        self._thread_count = resolve_thread_count(threads)
        self._plans = [ShardPlan(problem, policy, conditions) for policy in policies]
        self._labels = _build_labels(policies)
        # By policy index: the step reached, and the batches paused there, by batch index.
        self._cached_batches: dict[int, tuple[int, dict[int, RunBatch]]] = {}
        runs, engines = conditions.runs, [plan.engine for plan in self._plans]
        self.keeps_state = runs * sum(engine.bytes_per_run for engine in engines) <= _MAX_CACHED_STATE_BYTES
        working_bytes = max(
            min(runs, engine.runs_per_batch * self._thread_count) * engine.bytes_per_run for engine in engines
        )
        totals_bytes = runs * (len(policies) + 2) * METRIC_COUNT * 8
        require_memory(working_bytes + totals_bytes, "this simulation", "use fewer runs or a smaller problem")

    def __reduce__(self) -> tuple[object, ...]:
        return Simulation, (self._problem, self._policies, self.conditions, self._thread_count)

    def create_jobs(
        self, start: int, stop: int, checkpoint: PathLike | None = None
    ) -> dict[str, SimulationJob]:
        """Return each policy's job from step `start` to `stop`, by label, with any checkpointed shards loaded."""
        jobs = [SimulationJob(plan, compute_recording_steps(start, stop), start) for plan in self._plans]
        if checkpoint is not None:
            for job in jobs:
                attach_checkpoint(job, checkpoint)
        return dict(zip(self._labels, jobs, strict=True))

    def run_jobs(self, jobs: dict[str, SimulationJob], progress: ProgressCallback) -> None:
        """Compute the pending shards of `jobs` on local threads."""
        self._problem.precompute_optimum(
            self.conditions.horizon, functools.partial(progress, "the best total")
        )
        for job in jobs.values():
            prepare_plan(job.plan)
        for policy_index, (label, job) in enumerate(jobs.items()):
            progress(label, 0.0)
            cached_step, batches = self._cached_batches.pop(policy_index, (0, {}))
            batches = batches if cached_step == job.start_step else {}
            start_time, pending_count = time.perf_counter(), len(job.pending_shards)
            scheduler = ThreadScheduler(
                job.plan, job.steps, job.start_step, batches if self.keeps_state else None
            )
            scheduler.run_shards(
                sorted(job.pending_shards),
                job.add_shard_result,
                self._thread_count,
                functools.partial(progress, label),
            )
            if pending_count == job.plan.shard_count:  # Wall time is meaningful only if every shard ran here.
                job.result.seconds = time.perf_counter() - start_time
            self._cached_batches[policy_index] = int(job.steps[-1]), batches
            progress(label, 1.0)

    def build_result(self, jobs: dict[str, SimulationJob], previous: Result | None = None) -> Result:
        """Build the result of completed `jobs`, appending their curves to those of `previous`, if any."""
        results = []
        for policy_index, (label, job) in enumerate(jobs.items()):
            job_result, prefix = job.result, previous[policy_index] if previous else None
            results.append(
                PolicyResult(
                    label=label,
                    policy=self._policies[policy_index],
                    steps=np.concatenate([prefix.steps, job.steps]) if prefix else job.steps,
                    totals=job_result.totals,
                    moments=np.concatenate([prefix.moments, job_result.curves])
                    if prefix
                    else job_result.curves,
                    details={
                        name: total / self.conditions.runs for name, total in job_result.details.items()
                    },
                    seconds=job_result.seconds + (prefix.seconds if prefix else 0.0),
                )
            )
        return Result(self._problem, self.conditions, tuple(results), self.run_until)

    def run_until(self, previous: Result | None, stop: int, progress: ProgressCallback | None) -> Result:
        """Simulate on local threads up to step `stop`, continuing from `previous`, if any."""
        jobs = self.create_jobs(previous.horizon if previous else 0, stop)
        self.run_jobs(jobs, _resolve_progress_callback(progress))
        return self.build_result(jobs, previous)


def run_simulations(
    simulations: Iterable[Simulation],
    progress: ProgressCallback | None,
    executor: Executor | Client | None,
    checkpoint: PathLike | None,
) -> Iterator[Result]:
    """Yield the result of each simulation. They run in sequence locally, or concurrently on `executor`."""
    report_progress = _resolve_progress_callback(progress)
    simulation_jobs: Iterable[tuple[Simulation, dict[str, SimulationJob]]]
    simulation_jobs = (
        (simulation, simulation.create_jobs(0, simulation.conditions.horizon, checkpoint))
        for simulation in simulations
    )
    if executor is not None:
        simulation_jobs = list(simulation_jobs)
        run_on_executor(
            [item for _, jobs in simulation_jobs for item in jobs.items()], executor, report_progress
        )
    for simulation, jobs in simulation_jobs:
        if executor is None:
            simulation.run_jobs(jobs, report_progress)
        yield simulation.build_result(jobs)


def _resolve_progress_callback(progress: ProgressCallback | None) -> ProgressCallback:
    if progress and not callable(progress):
        raise InputError(
            f"progress must be a function of (label, fraction), such as print, not {progress!r:.80}"
        )
    return progress or (lambda label, fraction: None)
