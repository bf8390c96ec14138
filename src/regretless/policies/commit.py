"""The explore-then-commit policy."""

import math
from typing import Annotated, ClassVar

from regretless.core.config import Count, Principle, describe_setting
from regretless.engine.model_kernels import ModelKernels, accumulate_rewards
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.jit.decorators import jit_entry
from regretless.jit.simd import SimdVector, load_vector, store_vector, vectorize_over_lanes, where
from regretless.policies.base import Policy, Task

_TRIAL_LENGTH = 0  # Slot of `model_parameters`: the number of rewards per arm in the trial.
_TRIAL_COUNT, _TRIAL_TOTAL = range(2)  # Indices of the arm fields.
# These can be discarded on a change of policy, because the shared statistics include the trial's rewards.
_FIELDS = (
    StateField("trial_count", PER_ARM, key="trial_count", is_discardable=True),
    StateField("trial_total", PER_ARM, key="trial_total", is_discardable=True),
)


@jit_entry
def _learn_during_trial(state: PolicyState) -> None:
    """Add each reward to the trial statistics only until the arm's trial is complete, so the commitment is final."""
    for lane in range(state.lane_count):
        flat_index = state.chosen_index[lane]
        if get_arm_field(state, _TRIAL_COUNT)[flat_index] < state.model_parameters[_TRIAL_LENGTH]:
            get_arm_field(state, _TRIAL_COUNT)[flat_index] += 1
            get_arm_field(state, _TRIAL_TOTAL)[flat_index] += state.reward[lane]
    accumulate_rewards(state)


@vectorize_over_lanes
def _fill_trial_scores(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Score by -trial count until every eligible arm has completed its trial, and then by the trial mean."""
    trial_length = state.model_parameters[_TRIAL_LENGTH]
    trial_counts = get_arm_field(state, _TRIAL_COUNT)
    trial_totals = get_arm_field(state, _TRIAL_TOTAL)
    min_count = zero + trial_length
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        count = where(
            load_vector(state.eligible, flat_index, zero) > 0.0,
            load_vector(trial_counts, flat_index, zero),
            trial_length,
        )
        min_count = where(min_count > count, count, min_count)
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        count = load_vector(trial_counts, flat_index, zero)
        # While rewards are pending, all arms with an incomplete trial tie. Otherwise the arm with the lowest
        # count would receive the whole batch.
        exploration_score = (
            where(trial_length > count, 0.0, -1.0) if state.step > state.update_count else zero - count
        )
        store_vector(
            state.scores,
            flat_index,
            where(
                trial_length > min_count,
                exploration_score,
                load_vector(trial_totals, flat_index, zero) / count,
            ),
        )


@jit_entry
def _score_by_trial(state: PolicyState) -> None:
    _fill_trial_scores(state)


class ExploreThenCommit(Policy, frozen=True):
    """Pull every arm equally often, then always choose the best of that trial: an A/B test and its rollout.

    With the default trial length, regret grows like T^⅔ for the horizon T.
    """

    name: ClassVar[str] = "explore-then-commit"
    principle: ClassVar[Principle] = Principle.NAIVE
    pulls: Annotated[
        Count | None,
        describe_setting(
            "rewards to collect from each of K arms; by default (T/K)^⅔, or 100 without a horizon"
        ),
    ] = None

    def build_kernels(self, task: Task) -> PolicyKernels:
        trial_length = self.pulls or (
            math.ceil((task.horizon / task.arms) ** (2 / 3)) if task.horizon else 100
        )
        model = ModelKernels(learn=_learn_during_trial, parameters=(trial_length,), fields=_FIELDS)
        return PolicyKernels(model, _score_by_trial)
