"""Extracts a policy's estimates, posteriors, scores and probabilities from a single-lane policy state.

The values come from the policy's kernels, which run on a copy of the state.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from regretless.core.config import Principle
from regretless.core.types import FloatArray
from regretless.engine.arm_selection import compute_probabilities
from regretless.engine.lazy_argmax import CostFunction
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import get_entry_point, get_kernel_address
from regretless.models.k_armed.normal_posterior import DEGREES_OF_FREEDOM_FIELD
from regretless.policies.base import Policy, Task
from regretless.policies.bayes_ucb import BayesUCB
from regretless.policies.gittins import FiniteGittins, Gittins
from regretless.policies.kl_ucb import KLUCB
from regretless.policies.lookahead_base import BetaPlanner
from regretless.policies.thompson import BayesianPolicy, Thompson
from regretless.policies.ucb import UCB, UCB1, UCBTuned

_QUANTILE_LEVELS = special.ndtr(
    np.linspace(-3, 3, 41)
)  # Quantiles at which a posterior density is evaluated.
_SCORE_KINDS = {
    Principle.NAIVE: "estimate",
    Principle.OPTIMISTIC_INITIALISATION: "estimate",
    Principle.OPTIMISM: "upper bound",
    Principle.MATCHING: "draw",
    Principle.INFORMATION: "index",
}
# Policies whose scores only order the arms, and are not on the scale of the rewards.
_ORDINAL_SCORE_POLICIES = ("random", "explore-then-commit", "bayes-optimal")


class PolicyInspection(NamedTuple):
    """A policy's statistics for each arm, immediately before a choice."""

    estimates: FloatArray  # [arm] estimated means; NaN where there is no estimate.
    posteriors: list[dict[str, FloatArray] | None]  # Each arm's density `y` at the means `x`.
    score_kind: str | None  # The name of the scores, such as "upper bound"; None if `scores` is None.
    scores: FloatArray | None  # [arm]; None unless they are on the scale of the rewards.
    probabilities: FloatArray  # [arm] selection probabilities.
    exploration_probability: float  # The probability of a uniformly random choice.
    pull_counts: FloatArray  # [arm] the n in the policy's formula, discounted by forgetting.
    time_step: float | None  # The t in the policy's formula, if it has one.


@functools.cache
def _build_index_kernel(compute_level: Callable[[PolicyState], float], cost: CostFunction) -> PolicyKernel:
    """Build a kernel that computes every arm's index, for a policy whose kernel only finds the argmax.

    The index is the largest mean q for which `cost(state, flat_index, logit(q))[0]` is at most
    `compute_level(state)`. The kernel finds it by bisection on the log odds, and writes it to `scores` [arm].
    """

    @jit_entry
    def solve_indices(state: PolicyState) -> None:
        level = compute_level(state)
        for flat_index in range(state.flat_size):
            low, high = -36.0, 36.0
            for _ in range(50):
                middle = (low + high) / 2
                if cost(state, flat_index, middle)[0] <= level:
                    low = middle
                else:
                    high = middle
            state.scores[flat_index] = 1 / (1 + math.exp(-low))

    return solve_indices


@jit_entry
def _compute_probabilities_kernel(state: PolicyState) -> None:
    """Write the selection probabilities to `state.scores` [arm]."""
    compute_probabilities(state)


def _clone_with_scores(original: PolicyState, score_kernel: PolicyKernel | None = None) -> PolicyState:
    """Return a copy of `original` with the scores of its next choice, from `score_kernel` or else the policy's."""
    state, kernels = original.clone(), original.references["kernels"]
    for kernel in filter(None, [kernels.model.predict, score_kernel or kernels.compute_scores]):
        get_entry_point(kernel)(state.address)
    return state


def inspect_policy(policy: Policy, task: Task, original: PolicyState) -> PolicyInspection:
    """Return the policy's statistics for its next choice. `original` is not modified."""
    kernels: PolicyKernels = original.references["kernels"]
    equation = policy.get_index_equation(task) if isinstance(policy, KLUCB | BayesUCB) else None
    state, probability_state = (
        _clone_with_scores(original, _build_index_kernel(*equation) if equation else None),
        original.clone(),
    )
    probability_state.weights_address = get_kernel_address(kernels.compute_weights)
    get_entry_point(_compute_probabilities_kernel)(probability_state.address)
    # Before the first reward, an information-state policy that has weights may return random scores.
    has_random_scores = (
        policy.principle == Principle.INFORMATION and kernels.compute_weights and not state.update_count
    )
    scores = (
        state.scores
        if kernels.compute_scores and policy.name not in _ORDINAL_SCORE_POLICIES and not has_random_scores
        else None
    )
    posteriors: list[dict[str, FloatArray] | None] = [None] * task.arms
    if isinstance(policy, BetaPlanner) or (isinstance(policy, BayesianPolicy) and policy.uses_beta(task)):
        alphas = policy.alpha + state.reward_sum
        betas = policy.beta + np.maximum(state.reward_count - state.reward_sum, 0)
        estimates = alphas / (alphas + betas)
        posteriors = list(map(_compute_beta_density, alphas, betas, strict=False))
        if scores is not None and isinstance(policy, Thompson | Gittins | FiniteGittins):
            # These scores are log odds, or odds where a sample cannot overflow. Convert them to means.
            uses_odds = isinstance(policy, Thompson) and kernels.model.refresh
            scores = scores / (1 + scores) if uses_odds else special.expit(scores)
    elif isinstance(policy, BayesianPolicy):
        estimates = np.where(np.isfinite(state.posterior_std), state.posterior_mean, np.nan)
        is_student_t = isinstance(policy, Thompson) and not policy.noise
        degrees_of_freedom = (
            state.arm_fields.reshape(-1, task.arms)[DEGREES_OF_FREEDOM_FIELD]
            if is_student_t
            else np.full(task.arms, 1e9)
        )
        posteriors = list(
            map(
                _compute_student_density,
                state.posterior_mean,
                state.posterior_std,
                degrees_of_freedom,
                strict=False,
            )
        )
    elif (kernels.model.refresh or kernels.model.predict) and not equation:
        estimates = np.where(
            (state.reward_count == 0) & (policy.principle == Principle.OPTIMISM), np.nan, state.posterior_mean
        )
    else:
        estimates = state.reward_sum / np.where(state.reward_count > 0, state.reward_count, np.nan)
    score_kind = None if scores is None else _SCORE_KINDS[policy.principle]
    exploration_rate = float(probability_state.exploration_rate[0])
    formula_time = _get_formula_time(policy, state.discounted_update_count)
    return PolicyInspection(
        estimates,
        posteriors,
        score_kind,
        scores,
        probability_state.scores,
        exploration_rate,
        state.reward_count,
        formula_time,
    )


def _get_formula_time(policy: Policy, reward_count: float) -> float | None:
    """Return the t that `policy` uses after `reward_count` (discounted) rewards, or None if it uses none."""
    if isinstance(policy, UCB1 | UCBTuned | KLUCB):
        return max(reward_count, 1.0)
    if isinstance(policy, UCB) and policy.probability is None:
        return reward_count + 1
    if isinstance(policy, BayesUCB) and policy.c is None:
        return max(reward_count + 1, 2.0)
    return None


def _compute_beta_density(alpha: float, beta: float) -> dict[str, FloatArray]:
    """Return points on the Beta(`alpha`, `beta`) density, scaled to a maximum of 1."""
    means = np.clip(special.betaincinv(alpha, beta, _QUANTILE_LEVELS), 1e-3, 1 - 1e-3)
    log_densities = special.xlogy(alpha - 1, means) + special.xlog1py(beta - 1, -means)
    return {"x": means, "y": np.exp(log_densities - log_densities.max())}


def _compute_student_density(
    location: float, scale: float, degrees_of_freedom: float
) -> dict[str, FloatArray] | None:
    """Return points on a Student's t density, scaled to a maximum of 1, or None if `scale` is not finite."""
    if not math.isfinite(scale):
        return None
    offsets = np.linspace(-3.5, 3.5, len(_QUANTILE_LEVELS))
    return {
        "x": location + scale * offsets,
        "y": (1 + offsets**2 / degrees_of_freedom) ** (-(degrees_of_freedom + 1) / 2),
    }
