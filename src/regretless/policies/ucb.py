"""Upper confidence bounds of the form estimate + bonus. An arm without rewards has an infinite bound.

With `build_average_model(computes_std=True)`, `posterior_std` is 1/√n for an arm with n rewards.
"""

import math
from typing import Annotated, ClassVar

from msgspec import Meta

from regretless.core.config import NonNegative, Principle, describe_setting
from regretless.core.errors import InputError
from regretless.engine.policy_kernels import PolicyKernels, build_score_kernel
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.simd import where
from regretless.models.k_armed.sample_average import build_average_model
from regretless.numerics import elementary_functions
from regretless.policies.base import Forgetting, Policy, StepSize, Task

_BONUS_SCALE = 0  # Slot of `hyperparameters`.


@jit_inline
def compute_upper_bound(state: PolicyState, flat_index: int, multiplier: float) -> float:
    """Return `posterior_mean` + `multiplier` × `posterior_std`."""
    # A multiplier of exactly 0 would turn an untried arm's infinite `posterior_std` into NaN.
    return (
        state.posterior_mean[flat_index]
        + (multiplier if multiplier else 1e-150) * state.posterior_std[flat_index]
    )


@jit_inline
def compute_log_time(state: PolicyState) -> float:
    """Return ln t, where t is the (discounted) number of rewards so far."""
    return elementary_functions.log(max(state.discounted_update_count, 1.0))


@jit_inline
def _compute_ucb1_multiplier(state: PolicyState) -> float:
    return math.sqrt(2 * compute_log_time(state))


@jit_inline
def _compute_growing_multiplier(state: PolicyState) -> float:
    """Return c √(ln t), where the step t is the (discounted) number of rewards plus 1."""
    return state.hyperparameters[_BONUS_SCALE] * math.sqrt(
        elementary_functions.log(state.discounted_update_count + 1)
    )


@jit_inline
def _get_fixed_multiplier(state: PolicyState) -> float:
    return state.hyperparameters[_BONUS_SCALE]


_score_by_ucb1 = build_score_kernel(compute_upper_bound, _compute_ucb1_multiplier)
_score_by_growing_bound = build_score_kernel(compute_upper_bound, _compute_growing_multiplier)
score_by_fixed_bound = build_score_kernel(compute_upper_bound, _get_fixed_multiplier)


class UCB1(Policy, frozen=True):
    """Choose the highest mean + √(2 ln t / n), after t rewards of which the arm had n.

    Regret is logarithmic for rewards in a known range (Auer, Cesa-Bianchi and Fischer). For unbounded rewards
    the bonus suits a standard deviation of about 1; use `ucb` to scale it.
    """

    name: ClassVar[str] = "ucb1"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    forgetting: Forgetting = 1.0
    step_size: StepSize = None

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(
            build_average_model(forgetting=self.forgetting, step_size=self.step_size, computes_std=True),
            _score_by_ucb1,
        )


class UCB(Policy, frozen=True):
    """Choose the highest mean + c√(ln t / n) at step t, or Hoeffding's bound at a fixed probability.

    With `probability` p the bonus is √(-ln p / 2n): the true mean lies above the bound with probability at
    most p. That bonus does not grow with time, so the policy can converge to a suboptimal arm.
    """

    name: ClassVar[str] = "ucb"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    c: Annotated[NonNegative, describe_setting("scale of the bonus")] = 2.0
    probability: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        describe_setting("probability that Hoeffding's bound fails; replaces c"),
    ] = None
    forgetting: Forgetting = 1.0
    step_size: StepSize = None

    def validate_settings(self) -> None:
        if self.probability and self.c != 2:
            raise InputError(
                f"ucb: c={self.c:g} and probability={self.probability:g} both define the bonus; set only one"
            )

    def build_kernels(self, task: Task) -> PolicyKernels:
        model = build_average_model(forgetting=self.forgetting, step_size=self.step_size, computes_std=True)
        if self.probability is None:
            return PolicyKernels(model, _score_by_growing_bound, hyperparameters=(self.c,))
        self.require_bounded_rewards(task, "ucb:c=2")
        return PolicyKernels(
            model, score_by_fixed_bound, hyperparameters=(math.sqrt(-math.log(self.probability) / 2),)
        )


@jit_inline
def _compute_tuned_bound(state: PolicyState, flat_index: int, log_t: float) -> float:
    """Return the UCB-Tuned index, mean + √(ln t / n × min(¼, variance + √(2 ln t / n)))."""
    count = state.reward_count[flat_index]
    ratio = log_t / count
    variance_bound = state.sum_squared_deviations[flat_index] / count + math.sqrt(2 * ratio)
    bound = state.posterior_mean[flat_index] + math.sqrt(ratio * min(0.25, variance_bound))
    return where(count > 0, bound, math.inf)


_score_by_tuned_bound = build_score_kernel(_compute_tuned_bound, compute_log_time)


class UCBTuned(Policy, frozen=True):
    """UCB1 with a bonus that shrinks with the arm's variance: √(ln t / n × min(¼, variance + √(2 ln t / n))).

    It usually beats UCB1 by a wide margin, but has no proven bound.
    """

    name: ClassVar[str] = "ucb-tuned"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    forgetting: Forgetting = 1.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        self.require_bounded_rewards(task, "ucb or bayes-ucb")
        return PolicyKernels(
            build_average_model(forgetting=self.forgetting, tracks_variance=True), _score_by_tuned_bound
        )


@jit_inline
def _set_moss_bound(state: PolicyState, flat_index: int) -> None:
    """Replace T/K in `scores[flat_index]` by the MOSS index, mean + √(max(0, ln(T / Kn)) / n)."""
    count = state.reward_count[flat_index]
    bonus = math.sqrt(elementary_functions.log(max(state.scores[flat_index] / count, 1.0)) / count)
    state.scores[flat_index] = where(count > 0, state.posterior_mean[flat_index] + bonus, math.inf)


@jit_entry
def _score_by_moss(state: PolicyState) -> None:
    """Fill `scores` with the MOSS index. T is the horizon, capped by forgetting and at least the reward count."""
    max_count = 1 / (1 - state.forgetting)  # With forgetting, no arm's count can exceed this.
    horizon = max(min(state.horizon, max_count), state.discounted_update_count)
    for arm in range(state.arm_count):
        for lane in range(state.lane_count):
            state.scores[arm * state.lane_count + lane] = horizon / state.eligible_count[lane]
    run_simd_loop(state.flat_size, 16, _set_moss_bound, state)


class MOSS(Policy, frozen=True):
    """Choose the highest mean + √(max(0, ln(T / Kn)) / n), for K arms and the horizon T.

    Its worst-case regret is of the optimal order, √(KT) (Audibert and Bubeck). If the horizon is unknown or
    has passed, T is the number of rewards so far.
    """

    name: ClassVar[str] = "moss"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    forgetting: Forgetting = 1.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(build_average_model(forgetting=self.forgetting), _score_by_moss)
