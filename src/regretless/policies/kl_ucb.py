"""KL-UCB, with the Bernoulli divergence.

An arm with n rewards of mean p has the index q ≥ p that solves n KL(p, q) = level. The kernels work in the
log odds of q, and `lazy_argmax` finds the arm with the highest root without solving for every arm.
"""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

from regretless.core.config import NonNegative, Principle, describe_setting
from regretless.engine.lazy_argmax import (
    MAX_LOG_ODDS,
    CostFunction,
    build_lazy_model,
    build_lazy_score_kernel,
    get_lazy_lane_count,
)
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function, jit_inline
from regretless.numerics.special_functions import compute_log_sigmoids
from regretless.policies.base import Forgetting, Policy, Task
from regretless.policies.ucb import compute_log_time

_LOG_LOG_WEIGHT = 0  # Slot of `hyperparameters`: the setting c.


@jit_inline
def _compute_level(state: PolicyState) -> float:
    """Return ln t + c ln ln t, kept positive."""
    log_t = compute_log_time(state)
    return max(log_t + state.hyperparameters[_LOG_LOG_WEIGHT] * math.log(max(log_t, 1.0)), 1e-6)


@jit_function
def _compute_divergence_cost(state: PolicyState, flat_index: int, log_odds: float) -> tuple[float, float]:
    """Return n KL(p, q) for the q with `log_odds`, and its derivative n(q - p). Both are 0 for q ≤ p."""
    count, successes = state.reward_count[flat_index], state.reward_sum[flat_index]
    failures = count - successes
    q, log_q, log_complement = compute_log_sigmoids(log_odds)
    slope = count * q - successes
    if slope <= 0 or failures <= 0:
        return 0.0, 0.0
    success_term = successes * (math.log(successes / count) - log_q) if successes > 0 else 0.0
    return success_term + failures * (math.log(failures / count) - log_complement), slope


@jit_inline
def _estimate_root(state: PolicyState, flat_index: int, level: float) -> float:
    """Return a starting point for the root, or `MAX_LOG_ODDS` for an arm without failures, whose index is 1."""
    successes = state.reward_sum[flat_index]
    failures = state.reward_count[flat_index] - successes
    if failures <= 0:
        return MAX_LOG_ODDS
    padded_successes = successes + level
    half_width = math.sqrt(2 * level * (1 / padded_successes + 1 / failures)) + level / failures
    return min(math.log((successes + level / 4) / failures) + half_width, MAX_LOG_ODDS / 2)


@jit_inline
def _is_cost_below_level(state: PolicyState, flat_index: int, log_odds: float, level: float) -> bool:
    """Return True only if the cost is certainly below `level`, by the bound KL(p, q) ≤ (q - p)² / (q(1 - q)).

    `scaled_gap` is n(q - p) / (1 - q).
    """
    odds = math.exp(min(log_odds, 300.0))
    count, successes = state.reward_count[flat_index], state.reward_sum[flat_index]
    scaled_gap = (count - successes) * odds - successes
    return scaled_gap <= 0 or scaled_gap * scaled_gap < 0.999 * level * count * odds


_score_by_divergence = build_lazy_score_kernel(
    _compute_level, _compute_divergence_cost, _estimate_root, _is_cost_below_level
)


class KLUCB(Policy, frozen=True):
    """Choose the highest q for which n × KL(mean, q) ≤ ln t + c ln ln t, with the Bernoulli divergence.

    On Bernoulli arms it attains the Lai-Robbins bound. The proof (Garivier and Cappé) takes c = 3, and
    c = 0 does better in practice.
    """

    name: ClassVar[str] = "kl-ucb"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    c: Annotated[NonNegative, describe_setting("weight of the ln ln t term")] = 0.0
    forgetting: Forgetting = 1.0

    def get_index_equation(self, task: Task) -> tuple[Callable[[PolicyState], float], CostFunction]:
        """Return the level and cost functions whose equality defines an arm's index."""
        return _compute_level, _compute_divergence_cost

    def build_kernels(self, task: Task) -> PolicyKernels:
        self.require_bounded_rewards(task, "ucb or bayes-ucb")
        return PolicyKernels(
            build_lazy_model((), self.forgetting),
            _score_by_divergence,
            hyperparameters=(self.c,),
            max_lane_count=get_lazy_lane_count(task.arms),
        )
