"""The solvers of `regretless.planning`, against the Bellman backups that the textbook method needs."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numba
import numpy as np

from benchmarks.scaling.cases import Baseline, BaselineKind, FixedCase, ScalingCase
from benchmarks.scaling.measurement import measure_job
from benchmarks.timing import Cost, measure_wall_seconds
from regretless import planning
lazy from regretless.planning.gittins_tables import build_discounted_table, build_finite_horizon_table

_BISECTION_COUNT, _GRID_SIZE, _QUADRATURE_NODES, _INDUCTION_DEPTH = 20, 200, 20, 2000
_TABLE_NUMBERS = itertools.count(1)


@numba.njit(fastmath=True, error_model="numpy")
def _run_backward_induction(values):
    """Solve a one-armed Bernoulli bandit against a constant reward, with `len(values)**2 / 2` backups."""
    for pulls in range(len(values) - 2, -1, -1):
        for successes in range(pulls + 1):
            mean = (1 + successes) / (2 + pulls)
            success_value, failure_value = 0.01 + 0.99 * values[successes + 1], 0.99 * values[successes]
            values[successes] = max(0.6, mean * success_value + (1 - mean) * failure_value)


def _create_induction_job(depth):
    return partial(_run_backward_induction, np.ones(depth))


def _estimate_backup_cost(backup_count: float) -> Cost:
    seconds = measure_job(_create_induction_job, _INDUCTION_DEPTH).seconds
    return Cost(backup_count * seconds / (_INDUCTION_DEPTH**2 / 2))


def _compute_truncation_depth(effective_horizon: int) -> float:
    """Return the number of steps n at which γⁿ is 1e-6, for γ = 1 - 1 / `effective_horizon`."""
    return math.log(1e-6) / math.log(1 - 1 / effective_horizon)


def _count_beta_backups(horizon: float) -> float:
    return _BISECTION_COUNT * horizon**2 / 2


def _count_normal_backups(horizon: float) -> float:
    return horizon * _GRID_SIZE * _QUADRATURE_NODES


def _build_case(
    subject, axis, sizes, solve, method: str, count_backups: Callable[[int], float]
) -> ScalingCase:
    def create_job(size, _):
        return partial(solve, size)

    def create_baseline_job(size, _):
        return partial(_estimate_backup_cost, count_backups(size))

    baselines = [Baseline(method, BaselineKind.REFERENCE, create_baseline_job)]
    return ScalingCase(
        "Python",
        "solvers",
        "solve",
        subject,
        axis,
        sizes,
        create_job,
        baselines,
        max_count=1,
        complexity=count_backups,
    )


def _list_index_cases(name, compute_index, method, count_backups) -> Iterator[ScalingCase]:
    yield _build_case(
        name, "horizon", (5, 300, 3000), lambda size: compute_index(horizon=size), method, count_backups
    )
    yield _build_case(
        name,
        "1/(1 - γ)",
        (2, 50, 500),
        lambda size: compute_index(discount=1 - 1 / size),
        method,
        lambda size: count_backups(_compute_truncation_depth(size)),
    )


def _build_exact_case(arm_count: int, horizons: tuple[int, ...]) -> ScalingCase:
    return _build_case(
        f"BayesAdaptiveBandit, {arm_count} arms",
        "horizon",
        horizons,
        lambda horizon: planning.BayesAdaptiveBandit([(2.5, 7)] * arm_count, horizon=horizon, threads=1),
        "a backup for each state and arm",
        lambda horizon: arm_count * math.comb(horizon + 2 * arm_count, 2 * arm_count),
    )


def list_scaling_cases() -> Iterator[ScalingCase]:
    beta_index, normal_index = (
        partial(planning.gittins_index, 2.5, 7),
        partial(planning.normal_gittins_index, 2.5),
    )
    yield from _list_index_cases(
        "gittins_index", beta_index, f"{_BISECTION_COUNT} bisections", _count_beta_backups
    )
    yield from _list_index_cases(
        "normal_gittins_index", normal_index, "one pass of a grid", _count_normal_backups
    )
    # The last horizon needs ten times the backups of the previous one.
    yield _build_exact_case(2, (5, 130, 230))
    yield _build_exact_case(3, (5, 33, 50))
    yield _build_case(
        "bayes_adaptive_values",
        "steps",
        (2, 7, 11),
        lambda step_count: planning.bayes_adaptive_values([[0, 0.2], [1, 0.4]], steps=step_count),
        "a backup for each state and action",
        lambda step_count: 2 * math.comb(step_count + 8, 8),
    )


def _build_uncached_table(build_table, discount_or_horizon):
    """Build an index table for a prior that is in no cache, and keep it out of the user's cache directory."""
    prior = 1 - 1e-6 * next(_TABLE_NUMBERS)
    with mock.patch.dict(os.environ, REGRETLESS_CACHE="tables"):
        build_table(prior, discount_or_horizon, normal=False)


def _solve_exactly(arm_count, horizon, threads=1):
    planning.BayesAdaptiveBandit([(1, 1)] * arm_count, horizon=horizon, threads=threads)


def _create_all_cores_job(_):
    _solve_exactly(2, 2)  # Loads the kernels, so that the long call is not repeated.
    return lambda: Cost(measure_wall_seconds(partial(_solve_exactly, 2, 1000, None)))


def list_fixed_cases() -> Iterator[FixedCase]:
    jobs = {
        "one Beta index, discount 0.99": lambda: planning.gittins_index(1, 1, discount=0.99),
        "one Beta index, horizon 1,000,000": lambda: planning.gittins_index(1, 1, horizon=10**6),
        "one Normal index, discount 0.99": lambda: planning.normal_gittins_index(1, discount=0.99),
        "the table of `gittins`, discount 0.999": lambda: _build_uncached_table(
            build_discounted_table, 0.999
        ),
        "the table of `finite-gittins`, horizon 1,000,000": lambda: _build_uncached_table(
            build_finite_horizon_table, 10**6
        ),
        "exact solution, 2 arms, horizon 60": partial(_solve_exactly, 2, 60),
        "exact solution, 3 arms, horizon 60": partial(_solve_exactly, 3, 60),
    }
    for name, job in jobs.items():
        yield FixedCase(name, lambda _, job=job: job, repeats=2)
    yield FixedCase("exact solution, 2 arms, horizon 1,000, all cores", _create_all_cores_job, repeats=1)
