"""The knowledge gradient policy: value an arm by one more reward, as if learning stopped after it."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

from regretless.core.config import Principle, describe_setting
from regretless.engine.model_kernels import ModelKernels, build_refresh_kernel
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.simd import SimdVector, load_vector, store_vector, vectorize_over_lanes, where
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.policies.base import Task
from regretless.policies.lookahead_base import (
    DiscountFactor,
    LookaheadPolicy,
    get_remaining_steps,
    prioritize_untried,
)

# Slots of `hyperparameters`: the Normal prior's pseudo-count, and γ / (1 - γ) for the discount γ, or 0
# without one.
_PRIOR_COUNT, _DISCOUNTED_STEPS = range(2)
_NO_OTHER_ARM = -1e150


@vectorize_over_lanes
def _fill_best_other_means(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Write to each arm's score the highest posterior mean among the other eligible arms."""
    best, second_best = zero + _NO_OTHER_ARM, zero + _NO_OTHER_ARM
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        mean = where(
            load_vector(state.eligible, flat_index, zero) > 0.0,
            load_vector(state.posterior_mean, flat_index, zero),
            _NO_OTHER_ARM,
        )
        second_best = where(mean > best, best, where(mean > second_best, mean, second_best))
        best = where(mean > best, mean, best)
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        store_vector(
            state.scores,
            flat_index,
            where(load_vector(state.posterior_mean, flat_index, zero) >= best, second_best, best),
        )


@jit_inline
def _set_beta_mean(state: PolicyState, flat_index: int) -> None:
    alpha, beta = get_beta_parameters(state, flat_index)
    state.posterior_mean[flat_index] = alpha / (alpha + beta)


@jit_inline
def _compute_beta_gain(state: PolicyState, flat_index: int, best_other_mean: float) -> float:
    """Return the expected increase of the highest posterior mean after one Bernoulli reward from this arm.

    The best arm changes only if a trailing arm succeeds or the leading arm fails.
    """
    (alpha, beta), mean = get_beta_parameters(state, flat_index), state.posterior_mean[flat_index]
    if mean < best_other_mean:
        return mean * max((alpha + 1) / (alpha + beta + 1) - best_other_mean, 0.0)
    return (1 - mean) * max(best_other_mean - alpha / (alpha + beta + 1), 0.0)


@jit_inline
def _compute_normal_gain(state: PolicyState, flat_index: int, best_other_mean: float) -> float:
    """Return the expected increase of the highest posterior mean after one Normal reward: s (φ(z) - z Φ(-z)).

    s = `shift_std` is the standard deviation of the change in this arm's mean, and z = |mean -
    best_other_mean| / s.
    """
    shift_std = state.posterior_std[flat_index] / math.sqrt(
        state.reward_count[flat_index] + state.hyperparameters[_PRIOR_COUNT] + 1
    )
    z = abs(state.posterior_mean[flat_index] - best_other_mean) / shift_std
    if z > 10:  # The gain is below 1e-24 × shift_std.
        return 0.0
    return shift_std * (math.exp(-z * z / 2) / math.sqrt(math.tau) - z * math.erfc(z / math.sqrt(2)) / 2)


def _build_gradient_kernel(compute_gain: Callable[[PolicyState, int, float], float]) -> PolicyKernel:
    """Return a kernel that fills `scores` with posterior mean + remaining steps × `compute_gain`."""

    @jit_entry
    def compute_scores(state: PolicyState) -> None:
        remaining_steps = state.hyperparameters[_DISCOUNTED_STEPS] or get_remaining_steps(state)
        _fill_best_other_means(state)
        for flat_index in range(state.flat_size):
            value = state.posterior_mean[flat_index] + remaining_steps * compute_gain(
                state, flat_index, state.scores[flat_index]
            )
            state.scores[flat_index] = prioritize_untried(state, flat_index, value)

    return compute_scores


_refresh_beta = build_refresh_kernel(_set_beta_mean)
_score_by_beta_gradient = _build_gradient_kernel(_compute_beta_gain)
_score_by_normal_gradient = _build_gradient_kernel(_compute_normal_gain)


class KnowledgeGradient(LookaheadPolicy, frozen=True):
    """Choose the highest mean + remaining steps × the gain from one more reward.

    The gain is the expected increase of the highest estimate (Ryzhov, Powell and Frazier). One binary reward
    often cannot change the best arm. The gain is then 0, so the policy is greedy and can converge to a
    suboptimal arm. If the horizon is unknown or has passed, it plans for twice as many further steps as have
    passed.
    """

    name: ClassVar[str] = "knowledge-gradient"
    principle: ClassVar[Principle] = Principle.INFORMATION
    discount: Annotated[
        DiscountFactor | None,
        describe_setting("discount factor per step, used instead of the remaining steps"),
    ] = None

    def build_kernels(self, task: Task) -> PolicyKernels:
        hyperparameters = (self.prior_count, self.discount / (1 - self.discount) if self.discount else 0.0)
        if self.uses_beta(task):
            model = ModelKernels(
                _refresh_beta, parameters=(self.alpha, self.beta), forgetting=self.forgetting
            )
            return PolicyKernels(model, _score_by_beta_gradient, hyperparameters=hyperparameters)
        return PolicyKernels(
            self.build_normal_posterior(), _score_by_normal_gradient, hyperparameters=hyperparameters
        )
