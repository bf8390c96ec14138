"""SquareCB: inverse gap weighting over ridge regression."""

import math
from typing import Annotated, ClassVar

from regretless.core.config import NonNegative, Principle, describe_setting
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.policies.base import Task
from regretless.policies.contextual.linear import LinearPolicy

_GAMMA_SCALE = 0  # Slot of `hyperparameters`.


@jit_entry
def _compute_inverse_gap_weights(state: PolicyState) -> None:
    """Fill `scores` [arm] with 1 / (K + γ × gap), and split the remainder among the best arms. Requires one lane.

    K is the number of eligible arms, gap = best prediction - the arm's, and γ = scale × √(Kt) after t
    rewards.
    """
    eligible_count, best_mean = state.eligible_count[0], -math.inf
    gamma = state.hyperparameters[_GAMMA_SCALE] * math.sqrt(eligible_count * state.discounted_update_count)
    for arm in range(state.arm_count):
        if state.eligible[arm]:
            best_mean = max(best_mean, state.posterior_mean[arm])
    remaining_probability, tie_count = 1.0, 0
    for arm in range(state.arm_count):
        if state.eligible[arm] and state.posterior_mean[arm] < best_mean:
            state.scores[arm] = 1 / (eligible_count + gamma * (best_mean - state.posterior_mean[arm]))
            remaining_probability -= state.scores[arm]
        elif state.eligible[arm]:
            tie_count += 1
    for arm in range(state.arm_count):
        if state.posterior_mean[arm] == best_mean:
            state.scores[arm] = remaining_probability / tie_count


class SquareCB(LinearPolicy, frozen=True):
    """Give each arm the probability 1/(K + γ × its gap), and the best arm the remainder.

    The gap is the best prediction minus the arm's, and γ = scale × √(Kt) after t rewards. This is Foster and
    Rakhlin's algorithm, which needs no uncertainty estimate. Every arm has a positive probability, which
    suits off-policy evaluation of the log.
    """

    name: ClassVar[str] = "squarecb"
    principle: ClassVar[Principle] = Principle.NAIVE
    uses_std: ClassVar[bool] = False
    scale: Annotated[NonNegative, describe_setting("scale of γ; a higher value is greedier")] = 10.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(
            self.build_model_kernels(task),
            compute_weights=_compute_inverse_gap_weights,
            hyperparameters=(self.scale,),
        )
