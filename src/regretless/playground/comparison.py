"""The handler that compares policies on a k-armed problem or an MDP."""

import functools
from typing import Any

import numpy as np

from regretless.core.types import FloatArray, IntArray
from regretless.playground.code_export import export_code
from regretless.playground.incremental_simulation import IncrementalSimulation, advance_simulations
from regretless.playground.requests import MAX_POLICIES, SimulationRequest
from regretless.playground.time_limit import TimeBudget
from regretless.problems.mdp.base import MdpProblem
from regretless.simulation import statistics
from regretless.simulation.regret_bounds import compute_regret_bounds
from regretless.simulation.result import Result
from regretless.simulation.result_data import MetricName, PolicyResult
from regretless.simulation.views.mdp import build_notes

_RESPONSE_SECONDS = 0.045  # Computation time per response, so that the page can draw partial results.
_CURVE_POINT_COUNT = 200
_BIN_COUNT, _NOISY_BIN_COUNT = 100, 40  # Bins of a per-step rate; noisier data needs wider bins.


# Cached per policy, so that changing one policy does not rerun the others.
_get_simulation = functools.lru_cache(maxsize=2 * MAX_POLICIES)(IncrementalSimulation)


def compare_policies(request: SimulationRequest, budget: TimeBudget) -> dict[str, Any]:
    """Return each policy's curves, totals and pull or visit fractions. While `unfinished`, the page polls again."""
    problem, policies, conditions = request.resolve_specs()
    simulations = [_get_simulation(problem, policy, conditions) for policy in policies]
    advance_simulations(_RESPONSE_SECONDS, simulations, request.step, budget)
    results = [simulation.latest_result for simulation in simulations]
    response = {
        "step": request.step,
        "unfinished": not all(simulation.is_finished for simulation in simulations),
        "runs": request.runs,
        "policies": [serialize_result(result, request.step, request.logarithmic) for result in results],
        "code": export_code(problem, policies, conditions, request.step),
    }
    if isinstance(problem, MdpProblem):
        return response | {
            "layout": problem.grid_shape,
            "notes": [line for result in results for line in build_notes(result)],
        }
    longest_result = max(results, key=lambda result: result.horizon)
    point_indices = _select_step_indices(
        longest_result.steps, request.step, _CURVE_POINT_COUNT, request.logarithmic
    )
    return response | {
        "means": getattr(problem, "means", None) if problem.is_stationary else None,
        "ranked": problem.arm_names is None,
        "stationary": problem.is_stationary,
        "bounds": [
            {"name": bound.name, "x": longest_result.steps[point_indices], "y": bound.values[point_indices]}
            for bound in compute_regret_bounds(longest_result)
            if bound.policy is None
        ],
    }


def serialize_result(result: Result, target_step: int, logarithmic: bool = False) -> dict[str, Any]:
    """Return the chart data of a single-policy `result`, on a time axis that ends at `target_step`."""
    policy, run_count = result[0], result.conditions.runs
    point_indices = _select_step_indices(policy.steps, target_step, _CURVE_POINT_COUNT, logarithmic)
    regret, standard_error = (values[point_indices] for values in policy.curve("regret"))
    half_width = standard_error * statistics.compute_critical_value(run_count) if run_count > 1 else None
    is_mdp = isinstance(result.problem, MdpProblem)
    episode_length = (
        (result.problem.dynamics.episode_length or 1) if isinstance(result.problem, MdpProblem) else 1
    )
    bin_ends = _select_step_indices(
        policy.steps,
        target_step,
        _BIN_COUNT if run_count >= 50 and not is_mdp else _NOISY_BIN_COUNT,
        logarithmic,
        episode_length,
    )
    counts = policy.details["visits"].sum(axis=1) if is_mdp else policy.details["pulls"]
    return {
        "label": policy.label,
        "step": result.horizon,
        "regret": {"x": policy.steps[point_indices], "y": regret}
        | ({} if half_width is None else {"low": regret - half_width, "high": regret + half_width}),
        "rate": {
            "x": policy.steps[bin_ends],
            "y": _compute_bin_means(policy, "reward" if is_mdp else "optimal_share", bin_ends),
        },
        "total": {
            "regret": regret[-1],
            "regret_se": None if half_width is None else standard_error[-1],
            "reward": policy.reward.mean(),
            "optimal_share": policy.optimal_share.mean(),
        },
        "shares": counts / counts.sum(),
    }


def _select_step_indices(
    steps: IntArray, target_step: int, count: int, logarithmic: bool, period: int = 1
) -> IntArray:
    """Return indices into `steps` of about `count` points up to `target_step`, at multiples of `period`."""
    spaced_steps = (
        np.geomspace(1, target_step, count) if logarithmic else np.linspace(0, target_step, count + 1)[1:]
    )
    return np.unique(
        steps.searchsorted(np.minimum(np.ceil(spaced_steps.round() / period) * period, steps[-1]))
    )


def _compute_bin_means(policy: PolicyResult, metric: MetricName, end_indices: IntArray) -> FloatArray:
    """Return the per-step mean of `metric` in each bin. `end_indices` are the bins' ends in `policy.steps`."""
    totals = np.cumsum(policy.curve(metric)[0] * np.diff(policy.steps, prepend=0))
    return np.diff(totals[end_indices], prepend=0) / np.diff(policy.steps[end_indices], prepend=0)
