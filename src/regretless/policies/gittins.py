"""The Gittins index policy and its finite-horizon form. Both interpolate a table from `gittins_tables`."""

import functools
from collections.abc import Callable
from typing import ClassVar

from regretless.core.config import Principle
from regretless.core.types import FloatArray
from regretless.engine.model_kernels import ModelKernels, build_refresh_kernel
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.planning.gittins_tables import (
    build_discounted_table,
    build_finite_horizon_table,
    compute_count_coordinate,
    compute_horizon_coordinate,
    compute_index_log_odds,
    interpolate_standardized_bonus,
)
from regretless.policies.base import Task
from regretless.policies.greedy import score_by_mean
from regretless.policies.lookahead_base import (
    Discount,
    LookaheadPolicy,
    get_remaining_steps,
    prioritize_untried,
)

# Slots of `hyperparameters`: the Normal prior's pseudo-count, the lowest count in the table, and γ / (1 - γ)
# for the discount γ, which is 0 for the finite-horizon index.
_PRIOR_COUNT, _MIN_COUNT, _DISCOUNTED_STEPS = range(3)


@jit_inline
def _cache_discounted_beta_index(state: PolicyState, flat_index: int) -> None:
    """Store the log odds of a Beta arm's Gittins index in `posterior_mean`. It changes only with the posterior."""
    (alpha, beta), table = get_beta_parameters(state, flat_index), state.lookup_table
    standardized_bonus = interpolate_standardized_bonus(
        table,
        compute_count_coordinate(table, alpha),
        compute_count_coordinate(table, beta),
        compute_horizon_coordinate(alpha + beta, state.hyperparameters[_DISCOUNTED_STEPS]),
    )
    state.posterior_mean[flat_index] = compute_index_log_odds(alpha, beta, standardized_bonus)


@jit_entry
def _score_by_finite_beta_index(state: PolicyState) -> None:
    """Fill `scores` with the log odds of each Beta arm's finite-horizon index.

    The three loops compute table coordinates, interpolate, and convert to log odds. They are separate because
    only the interpolation cannot be vectorised. `scratch` [2, flat_size] holds the coordinates of α and β.
    """
    remaining_steps, table = get_remaining_steps(state), state.lookup_table
    alpha_coordinates, beta_coordinates = state.scratch, offset_pointer(state.scratch, state.flat_size)
    for flat_index in range(state.flat_size):
        alpha, beta = get_beta_parameters(state, flat_index)
        alpha_coordinates[flat_index], beta_coordinates[flat_index], state.scores[flat_index] = (
            compute_count_coordinate(table, alpha),
            compute_count_coordinate(table, beta),
            compute_horizon_coordinate(alpha + beta, remaining_steps),
        )
    for flat_index in range(state.flat_size):
        state.scores[flat_index] = interpolate_standardized_bonus(
            table, alpha_coordinates[flat_index], beta_coordinates[flat_index], state.scores[flat_index]
        )
    for flat_index in range(state.flat_size):
        alpha, beta = get_beta_parameters(state, flat_index)
        state.scores[flat_index] = compute_index_log_odds(alpha, beta, state.scores[flat_index])


@jit_entry
def _score_by_normal_index(state: PolicyState) -> None:
    """Fill `scores` with posterior mean + tabulated bonus × posterior std, for a discount or a horizon.

    `scratch` [flat_size] holds the count coordinates, and `scores` first holds the horizon coordinates.
    """
    remaining_steps = state.hyperparameters[_DISCOUNTED_STEPS] or get_remaining_steps(state)
    table = state.lookup_table
    for flat_index in range(state.flat_size):
        effective_count = max(
            state.reward_count[flat_index] + state.hyperparameters[_PRIOR_COUNT],
            state.hyperparameters[_MIN_COUNT],
        )
        state.scratch[flat_index], state.scores[flat_index] = (
            compute_count_coordinate(table, effective_count),
            compute_horizon_coordinate(effective_count, remaining_steps),
        )
    for flat_index in range(state.flat_size):
        standardized_bonus = interpolate_standardized_bonus(
            table, state.scratch[flat_index], 0.0, state.scores[flat_index]
        )
        state.scores[flat_index] = prioritize_untried(
            state,
            flat_index,
            state.posterior_mean[flat_index] + standardized_bonus * state.posterior_std[flat_index],
        )


_refresh_index = build_refresh_kernel(_cache_discounted_beta_index)


def _build_index_kernels(
    policy: LookaheadPolicy, task: Task, build_table: Callable[..., FloatArray], discounted_steps: float = 0.0
) -> PolicyKernels:
    """Return the kernels for `discounted_steps` = γ / (1 - γ) or, if that is 0, for the finite-horizon index."""
    is_normal = not policy.uses_beta(task)
    min_count = (
        min(max(policy.prior_count or 1.0, 1e-3), 1.0) if is_normal else min(policy.alpha, policy.beta, 1.0)
    )
    if is_normal:
        model, compute_scores = policy.build_normal_posterior(), _score_by_normal_index
    else:
        refresh, compute_scores = (
            (_refresh_index, score_by_mean) if discounted_steps else (None, _score_by_finite_beta_index)
        )
        model = ModelKernels(refresh, parameters=(policy.alpha, policy.beta), forgetting=policy.forgetting)
    return PolicyKernels(
        model,
        compute_scores,
        hyperparameters=(policy.prior_count, min_count, discounted_steps),
        probabilities_cacheable=discounted_steps > 0,
        lookup_table=build_table(min_count, normal=is_normal),
        get_scratch_length=lambda arm_count, lane_count: 2 * arm_count * lane_count,
    )


class Gittins(LookaheadPolicy, frozen=True):
    """Choose the arm with the highest Gittins index.

    The index is the constant reward per step at which retiring is as valuable as pulling the arm. The policy
    is optimal for discounted rewards and independent arms. It looks about 1 / (1 - discount) steps ahead, so
    over a much longer run it can converge to a suboptimal arm. It ignores pending rewards.
    """

    name: ClassVar[str] = "gittins"
    principle: ClassVar[Principle] = Principle.INFORMATION
    discount: Discount = 0.99

    def build_kernels(self, task: Task) -> PolicyKernels:
        build_table = functools.partial(build_discounted_table, discount=self.discount)
        return _build_index_kernels(self, task, build_table, self.discount / (1 - self.discount))


class FiniteGittins(LookaheadPolicy, frozen=True):
    """Choose the highest finite-horizon index for the remaining steps.

    It is not exactly optimal, but is very close when the prior is correct. If the horizon is unknown or has
    passed, it plans for twice as many further steps as have passed. It ignores pending rewards.
    """

    name: ClassVar[str] = "finite-gittins"
    principle: ClassVar[Principle] = Principle.INFORMATION

    def build_kernels(self, task: Task) -> PolicyKernels:
        build_table = functools.partial(build_finite_horizon_table, horizon=max(task.horizon or 10_000, 1000))
        return _build_index_kernels(self, task, build_table)
