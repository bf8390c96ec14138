"""Bayes-UCB: choose the highest upper quantile of the arms' posteriors.

For a Beta posterior, the quantile of order 1 - 1/t has the log odds y that solve -ln P(log odds > y) = ln t.
`lazy_argmax` finds the arm with the highest root without solving for every arm. Below, x is the mean whose
log odds are y.
"""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

from regretless.core.config import NonNegative, Principle, describe_setting
from regretless.engine.lazy_argmax import (
    CostFunction,
    build_lazy_model,
    build_lazy_score_kernel,
    get_lazy_lane_count,
)
from regretless.engine.policy_kernels import PolicyKernels, build_score_kernel
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function, jit_inline
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.numerics.special_functions import (
    compute_beta_fraction,
    compute_log_beta,
    compute_log_sigmoids,
    compute_normal_upper_quantile,
)
from regretless.policies.base import Task
from regretless.policies.thompson import BayesianPolicy
from regretless.policies.ucb import compute_upper_bound, score_by_fixed_bound


@jit_inline
def _compute_level(state: PolicyState) -> float:
    """Return ln t, for the quantile 1 - 1/t at step t. The first step uses the median, as the second does."""
    return math.log(max(state.discounted_update_count + 1, 2.0))


@jit_function
def _compute_tail_cost(state: PolicyState, flat_index: int, log_odds: float) -> tuple[float, float]:
    """Return -ln P(mean > x) under the Beta posterior, and its derivative in `log_odds`, the hazard rate.

    The incomplete beta function's continued fraction is evaluated for the tail on which it converges quickly.
    """
    alpha, beta = get_beta_parameters(state, flat_index)
    x, log_x, log_complement = compute_log_sigmoids(log_odds)
    log_density = alpha * log_x + beta * log_complement - compute_log_beta(alpha, beta)
    if x * (alpha + beta + 2) > alpha + 1:
        tail_over_density = compute_beta_fraction(beta, alpha, math.exp(log_complement)) / beta
        return -log_density - math.log(tail_over_density), 1 / tail_over_density
    density = math.exp(log_density)
    tail_probability = 1 - density * compute_beta_fraction(alpha, beta, x) / alpha
    return -math.log(tail_probability), density / tail_probability


@jit_inline
def _estimate_root(state: PolicyState, flat_index: int, level: float) -> float:
    """Return a starting point for the root: the posterior's mode in log odds plus a tail bound for `level`."""
    alpha, beta = get_beta_parameters(state, flat_index)
    return math.log(alpha / beta) + math.sqrt(level * (1 / max(alpha, 1.0) + 1 / beta)) + 0.3 * level / beta


@jit_inline
def _is_cost_below_level(state: PolicyState, flat_index: int, log_odds: float, level: float) -> bool:
    """Return True only if the tail cost at `log_odds` is certainly below `level`; False is inconclusive.

    That holds well below the posterior mean, and where the first four terms of the tail's series, which are a
    lower bound on it, already exceed e^-level.
    """
    alpha, beta = get_beta_parameters(state, flat_index)
    x, log_x, log_complement = compute_log_sigmoids(log_odds)
    if x * (alpha + beta) < alpha - 1 and level > 1:
        return True
    first_term = (1 - x) * (alpha + beta) / (beta + 1)
    series = 1 + first_term * (
        1 + (1 - x) * (alpha + beta + 1) / (beta + 2) * (1 + (1 - x) * (alpha + beta + 2) / (beta + 3))
    )
    return (
        alpha * log_x + beta * log_complement - compute_log_beta(alpha, beta) + math.log(series / beta)
        > 1e-6 - level
    )


@jit_inline
def _compute_normal_quantile(state: PolicyState) -> float:
    """Return the standard Normal quantile of order 1 - 1/t."""
    return compute_normal_upper_quantile(1 / max(state.discounted_update_count + 1, 2.0))


_score_by_beta_quantile = build_lazy_score_kernel(
    _compute_level, _compute_tail_cost, _estimate_root, _is_cost_below_level
)
_score_by_normal_quantile = build_score_kernel(compute_upper_bound, _compute_normal_quantile)


class BayesUCB(BayesianPolicy, frozen=True):
    """Choose the highest posterior quantile of order 1 - 1/t at step t.

    With `c`, the index is instead the posterior mean + c standard deviations. On Bernoulli arms the quantile
    form attains the Lai-Robbins bound (Kaufmann, Cappé and Garivier). The Normal model treats an estimated
    noise variance as if it were known.
    """

    name: ClassVar[str] = "bayes-ucb"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    c: Annotated[
        NonNegative | None, describe_setting("Normal model: posterior standard deviations above the mean")
    ] = None

    def _has_normal_settings(self) -> bool:
        return self.c is not None or super()._has_normal_settings()

    def get_index_equation(self, task: Task) -> tuple[Callable[[PolicyState], float], CostFunction] | None:
        """Return the level and cost functions whose equality defines a Beta arm's index; None for the Normal model."""
        return (_compute_level, _compute_tail_cost) if self.uses_beta(task) else None

    def build_kernels(self, task: Task) -> PolicyKernels:
        if self.uses_beta(task):
            return PolicyKernels(
                build_lazy_model((self.alpha, self.beta), self.forgetting),
                _score_by_beta_quantile,
                max_lane_count=get_lazy_lane_count(task.arms),
            )
        if self.c is None:
            return PolicyKernels(self.build_normal_posterior(), _score_by_normal_quantile)
        return PolicyKernels(self.build_normal_posterior(), score_by_fixed_bound, hyperparameters=(self.c,))
