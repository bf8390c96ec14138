"""Theoretical regret bounds for stationary k-armed problems."""

import math
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy.special import rel_entr

from regretless.core.types import FloatArray, IntArray
from regretless.policies import EpsilonGreedy
from regretless.problems.k_armed.base import KArmedProblem
from regretless.simulation.engines.base import Conditions
from regretless.simulation.result_data import ResultData

_MAX_CHUNK_SIZE = 1_000_000  # Arms × runs sampled at a time.


class RegretBound(NamedTuple):
    """A bound on expected regret at each recorded step, for the label `policy`, or for every policy if None."""

    name: str
    kind: Literal["asymptotic lower", "lower", "upper"]
    policy: str | None
    values: FloatArray


def compute_lai_robbins_constant(means: FloatArray, noise_std: float | None) -> float:
    """Return Σ Δ / KL(arm, best arm), the coefficient of ln t in the Lai–Robbins bound, where Δ is an arm's gap.

    Rewards are Normal with standard deviation `noise_std`, or Bernoulli if it is None.

    >>> round(compute_lai_robbins_constant(np.array([0.0, 0.5]), 1.0), 6)
    4.0
    """
    best_mean = means.max()
    suboptimal_means = means[means < best_mean]
    if noise_std is not None:
        return float(np.sum(2 * noise_std**2 / (best_mean - suboptimal_means)))
    divergences = rel_entr(suboptimal_means, best_mean) + rel_entr(1 - suboptimal_means, 1 - best_mean)
    with np.errstate(divide="ignore"):  # The divergence is 0 for means that differ by a rounding error.
        return float(np.sum((best_mean - suboptimal_means) / np.maximum(divergences, 0)))


def compute_ucb1_bound(means: FloatArray, steps: IntArray) -> FloatArray:
    """Return UCB1's bound 8 ln t · Σ 1/Δ + (1 + π²/3) Σ Δ at each t in `steps`, for rewards in [0, 1]."""
    gaps = means.max() - means[means < means.max()]
    return 8 * np.log(steps) * np.sum(1 / gaps) + (1 + math.pi**2 / 3) * np.sum(gaps)


def compute_regret_bounds(result: ResultData) -> list[RegretBound]:
    """Return the bounds whose assumptions hold for `result`.

    The two logarithmic bounds require the same means in every run: with random means, Σ 1/Δ has no finite mean.
    """
    problem, conditions, steps = result.problem, result.conditions, result.steps
    if not isinstance(problem, KArmedProblem) or not problem.is_stationary:
        return []
    bounds = []
    if problem.arm_names is not None:
        means = problem.sample_initial_means(conditions.seed, 0, 1)[:, 0]
        constant = compute_lai_robbins_constant(means, problem.noise_std)
        if 0 < constant < math.inf:
            bounds.append(RegretBound("Lai–Robbins", "asymptotic lower", None, constant * np.log(steps)))
        has_default_conditions = (conditions.delay, conditions.batch, conditions.floor) == (0, 1, 0)
        if (
            has_default_conditions
            and problem.noise_std is None
            and any(policy.label == "ucb1" for policy in result)
        ):
            bounds.append(RegretBound("ucb1 at most", "upper", "ucb1", compute_ucb1_bound(means, steps)))
    epsilons = {
        policy.label: policy.policy.epsilon
        for policy in result
        if isinstance(policy.policy, EpsilonGreedy) and policy.policy.name == EpsilonGreedy.name
    }
    mean_gap = _compute_mean_gap(problem, conditions) if epsilons else 0.0
    for label, epsilon in epsilons.items():
        if slope := epsilon * mean_gap:
            bounds.append(RegretBound(f"{label} at least", "lower", label, slope * steps.astype(np.float64)))
    return bounds


def _compute_mean_gap(problem: KArmedProblem, conditions: Conditions) -> float:
    """Return the expected regret per step of a uniformly random choice, on the simulated instances."""
    run_count, total = conditions.runs, 0.0
    chunk_runs = max(1, _MAX_CHUNK_SIZE // problem.arm_count)
    for first_run in range(0, run_count, chunk_runs):
        means = problem.sample_initial_means(
            conditions.seed, first_run, min(chunk_runs, run_count - first_run)
        )
        gaps = np.nanmax(means, axis=0) - means  # [arm, run]
        total += float(np.nanmean(gaps, axis=0).sum())
    return total / run_count
