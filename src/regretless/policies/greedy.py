"""Uniform, greedy and ε-greedy policies over point estimates of the means."""

import math
from typing import Annotated, ClassVar

from regretless.core.config import NonNegative, Positive, Principle, describe_setting
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.models.k_armed.sample_average import build_average_model
from regretless.policies.base import Epsilon, InitialEstimate, Policy, StepSize, Task


@jit_inline
def _copy_means(state: PolicyState) -> None:
    for flat_index in range(state.flat_size):
        state.scores[flat_index] = state.posterior_mean[flat_index]


@jit_entry
def score_by_mean(state: PolicyState) -> None:
    """Copy `posterior_mean` to `scores`."""
    _copy_means(state)


class Random(Policy, frozen=True):
    """Choose uniformly at random, as an A/B test does."""

    name: ClassVar[str] = "random"
    principle: ClassVar[Principle] = Principle.NAIVE

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(build_average_model(), score_by_mean, epsilon=1.0)


class Greedy(Policy, frozen=True):
    """Always choose the highest estimate.

    A few low early rewards can exclude the best arm permanently, so regret is linear.
    """

    name: ClassVar[str] = "greedy"
    principle: ClassVar[Principle] = Principle.NAIVE
    step_size: StepSize = None
    initial: InitialEstimate = 0.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(build_average_model(self.initial, step_size=self.step_size), score_by_mean)


class EpsilonGreedy(Policy, frozen=True):
    """Choose at random with probability ε, and otherwise the highest estimate.

    It never stops exploring, so regret is linear. With a constant step size it can track non-stationary
    means.
    """

    name: ClassVar[str] = "epsilon-greedy"
    principle: ClassVar[Principle] = Principle.NAIVE
    epsilon: Epsilon = 0.1
    step_size: StepSize = None
    initial: InitialEstimate = 0.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(
            build_average_model(self.initial, step_size=self.step_size), score_by_mean, epsilon=self.epsilon
        )


@jit_entry
def _score_with_decaying_epsilon(state: PolicyState) -> None:
    """Set each lane's `exploration_rate` by the schedule of `DecayingEpsilon`, and score by the mean.

    `hyperparameters` is (c, gap), where a gap of 0 means unknown. ε is recomputed only for a lane whose
    number of eligible arms differs from the previous lane's.
    """
    c, gap = state.hyperparameters[:2]
    t = state.update_count + 1
    eligible_count, epsilon = 0.0, 0.0
    for lane in range(state.lane_count):
        if state.eligible_count[lane] != eligible_count:
            eligible_count = state.eligible_count[lane]
            epsilon = (
                c * eligible_count / (gap * gap * t)
                if gap
                else c * (eligible_count * math.log(t + 1) / t) ** (1 / 3)
            )
        state.exploration_rate[lane] = min(1.0, epsilon)
    _copy_means(state)


class DecayingEpsilon(Policy, frozen=True):
    """ε-greedy whose ε shrinks with the number of rewards t.

    Given the gap d between the best two of K arms, ε = min(1, cK/(d²t)), and regret is logarithmic if c is
    large enough. Without it, ε = min(1, c(K ln(t + 1)/t)^⅓), and regret grows like t^⅔ at worst.
    """

    name: ClassVar[str] = "decaying-epsilon"
    principle: ClassVar[Principle] = Principle.NAIVE
    c: Annotated[Positive, describe_setting("scale of the ε schedule")] = 0.2
    gap: Annotated[Positive | None, describe_setting("the smallest gap d, if it is known")] = None
    step_size: StepSize = None
    initial: InitialEstimate = 0.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        model = build_average_model(self.initial, step_size=self.step_size)
        return PolicyKernels(model, _score_with_decaying_epsilon, hyperparameters=(self.c, self.gap or 0.0))


class Optimistic(Policy, frozen=True):
    """Start every estimate high and choose greedily, so that each arm is pulled until its estimate falls.

    The exploration is transient: the policy can still converge to a suboptimal arm, and does not track
    non-stationary means.
    """

    name: ClassVar[str] = "optimistic"
    principle: ClassVar[Principle] = Principle.OPTIMISTIC_INITIALISATION
    initial: Annotated[
        float | None,
        describe_setting("initial estimate; by default the maximum reward, or 5 if rewards are unbounded"),
    ] = None
    count: Annotated[NonNegative, describe_setting("pseudo-count of the initial estimate")] = 1.0
    step_size: StepSize = None
    epsilon: Epsilon = 0.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        initial = (1.0 if task.rewards.is_bounded else 5.0) if self.initial is None else self.initial
        model = build_average_model(initial, initial_count=self.count, step_size=self.step_size)
        return PolicyKernels(model, score_by_mean, epsilon=self.epsilon)
