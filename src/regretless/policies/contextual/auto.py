"""The default contextual policy."""

import math
from typing import Annotated, ClassVar

from regretless.core.config import NonNegative, Principle, describe_setting
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.models.linear import LinearModelConfig, get_noise_variance, get_prior_count
from regretless.policies.base import Forgetting, Task
from regretless.policies.contextual.base import ContextualPolicy


@jit_inline
def _compute_z_score(steps_per_pull: float, effective_dimension: float) -> float:
    """Return the bonus in posterior standard deviations, for `steps_per_pull` = remaining steps / the arm's count.

    The first term approximates a Normal arm's finite-horizon index, with the steps divided among the
    `effective_dimension` parameters that the arm's rewards must determine. The second is a floor that
    preserves exploration when that dimension is high.
    """
    return math.sqrt(
        max(2.4 * math.log1p(steps_per_pull / (10 * effective_dimension)), 0.5 * math.log1p(steps_per_pull))
    )


@jit_entry
def _score_by_upper_bound(state: PolicyState) -> None:
    """Fill `scores` [arm] with prediction + exploration × z × posterior std. Requires one lane.

    `hyperparameters` is (exploration, whether rewards are bounded). The effective dimension is count ×
    posterior variance / noise variance, which is 1 for an arm whose reward does not depend on the context.
    """
    exploration, is_bounded = state.hyperparameters[:2]
    prior_count, noise_variance = get_prior_count(state), get_noise_variance(state)
    remaining_steps = (
        state.horizon - state.step if state.horizon > state.step else state.discounted_update_count + 100
    )
    for arm in range(state.arm_count):
        if not state.eligible[arm]:
            continue
        effective_count = state.reward_count[arm] + prior_count
        effective_dimension = max(effective_count * state.posterior_std[arm] ** 2 / noise_variance, 1.0)
        bonus = (
            exploration
            * _compute_z_score(remaining_steps / effective_count, effective_dimension)
            * state.posterior_std[arm]
        )
        # The bonus shrinks while rewards are pending, so a new arm's traffic grows with its reward count.
        if state.update_count:
            bonus *= math.sqrt(
                (state.reward_count[arm] + 1) / (state.reward_count[arm] + 1 + state.pending_count[arm])
            )
        if is_bounded:  # The bound saturates at the maximum reward, 1.
            distance_to_max = max(1 - state.posterior_mean[arm], 1e-3)
            bonus = -distance_to_max * math.expm1(-bonus / distance_to_max)
        state.scores[arm] = state.posterior_mean[arm] + bonus


class Auto(ContextualPolicy, frozen=True):
    """Choose the highest upper confidence bound of a non-linear model that scales and tunes itself.

    The model is linear plus a Gaussian process. It estimates the features' scales and relevance, the noise,
    and the overall effect of the context, and refits them at growing intervals. The bonus grows with the
    ratio of the remaining steps to the arm's reward count. It has no proven regret bound.
    """

    name: ClassVar[str] = "auto"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    exploration: Annotated[NonNegative, describe_setting("scale of the bonus")] = 1.0
    shared: Annotated[
        bool | None,
        describe_setting("one model for all arms; none means true if the first rewarded arm has features"),
    ] = None
    forgetting: Forgetting = 1.0

    def get_model_config(self, task: Task) -> LinearModelConfig:
        return LinearModelConfig(
            shared=self.shared, noise_std=None, adaptive=True, has_bounded_rewards=task.rewards.is_bounded
        )

    def build_kernels(self, task: Task) -> PolicyKernels:
        kernels = self.get_model_config(task).build_kernels(self.forgetting)
        return PolicyKernels(
            kernels, _score_by_upper_bound, hyperparameters=(self.exploration, task.rewards.is_bounded)
        )
