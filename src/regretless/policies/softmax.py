"""Policies that sample from a softmax: of estimates, of learned preferences, or of importance-weighted totals."""

import math
from typing import Annotated, ClassVar

from msgspec import Meta

from regretless.core.config import Positive, Principle, describe_setting
from regretless.core.types import FloatArray
from regretless.engine.model_kernels import ModelKernels, accumulate_rewards
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, PER_RUN, StateField
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.simd import (
    SimdVector,
    find_max_over_arms,
    load_vector,
    store_vector,
    vectorize_over_lanes,
    where,
)
from regretless.models.k_armed.sample_average import build_average_model
from regretless.numerics import elementary_functions
from regretless.policies.base import InitialEstimate, Policy, StepSize, Task

_TEMPERATURE = 0  # Softmax: slot of `hyperparameters`.
_GAMMA = 0  # Exp3: slot of `hyperparameters`, which holds 0 for the default schedule.
_STEP_SIZE, _USES_BASELINE = range(2)  # Gradient: slots of `model_parameters`.
_PREFERENCE_FIELD = 0  # Gradient: index of the arm field.
_WEIGHTED_TOTAL_FIELD = 0  # Exp3: index of the arm field.
_GRADIENT_FIELDS = (
    StateField("preference", PER_ARM, key="preference", is_relative=True),
    StateField("weight_sum", PER_RUN),
)
_EXP3_FIELDS = (StateField("weighted_total", PER_ARM, key="weighted_total", is_relative=True),)


@vectorize_over_lanes
def _scale_scores(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Replace each score by (score - the lane's maximum) / temperature, so that its exponential cannot overflow."""
    max_score = find_max_over_arms(state.scores, state, lane, zero)
    temperature = load_vector(state.scratch, lane, zero)
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        store_vector(
            state.scores, flat_index, (load_vector(state.scores, flat_index, zero) - max_score) / temperature
        )


@jit_inline
def _exponentiate_score(state: PolicyState, flat_index: int) -> None:
    state.scores[flat_index] = elementary_functions.exp(state.scores[flat_index])


@jit_function
def _fill_softmax_weights(state: PolicyState, values: FloatArray) -> None:
    """Fill `scores` with weights proportional to exp(values / temperature), and 0 for ineligible arms.

    `values` is [flat_size], and `scratch` [lane] must hold the temperatures.
    """
    for flat_index in range(state.flat_size):
        state.scores[flat_index] = values[flat_index] if state.eligible[flat_index] else -math.inf
    _scale_scores(state)
    run_simd_loop(state.flat_size, 16, _exponentiate_score, state)


def _get_scratch_length(arm_count: int, lane_count: int) -> int:
    return lane_count


@jit_entry
def _compute_estimate_weights(state: PolicyState) -> None:
    for lane in range(state.lane_count):
        state.scratch[lane] = state.hyperparameters[_TEMPERATURE]
    _fill_softmax_weights(state, state.posterior_mean)


class Softmax(Policy, frozen=True):
    """Choose in proportion to exp(estimate / temperature), so that better arms are explored more.

    At a fixed temperature regret is linear.
    """

    name: ClassVar[str] = "softmax"
    principle: ClassVar[Principle] = Principle.NAIVE
    temperature: Annotated[
        Positive, describe_setting("softmax temperature; near 0 is greedy, and large is uniform")
    ] = 0.1
    step_size: StepSize = None
    initial: InitialEstimate = 0.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        model = build_average_model(self.initial, step_size=self.step_size)
        return PolicyKernels(
            model,
            compute_weights=_compute_estimate_weights,
            hyperparameters=(self.temperature,),
            get_scratch_length=_get_scratch_length,
        )


@jit_entry
def _compute_preference_weights(state: PolicyState) -> None:
    """Fill `scores` with the unnormalised softmax π of the preferences, at temperature 1."""
    for lane in range(state.lane_count):
        state.scratch[lane] = 1.0
    _fill_softmax_weights(state, get_arm_field(state, _PREFERENCE_FIELD))


@vectorize_over_lanes
def _compute_advantage(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Write the sum of the weights in `scores` to `run_fields` [lane], and R - baseline to `scratch` [lane].

    The baseline is the mean of the earlier rewards, or R itself for the first. It is 0 if `_USES_BASELINE` is
    0.
    """
    weight_sum, reward_sum = zero, zero
    for arm in range(state.arm_count):
        weight_sum += load_vector(state.scores, arm * state.lane_count + lane, zero)
        reward_sum += load_vector(state.reward_sum, arm * state.lane_count + lane, zero)
    reward = load_vector(state.reward, lane, zero)
    baseline = where(
        zero + state.discounted_update_count > 0.0, reward_sum / state.discounted_update_count, reward
    )
    store_vector(state.run_fields, lane, weight_sum)
    store_vector(state.scratch, lane, reward - state.model_parameters[_USES_BASELINE] * baseline)


@vectorize_over_lanes
def _subtract_weighted_step(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Subtract step × π(a) from each preference.

    `scratch` [lane] holds step / weight sum, and `scores` the weights.
    """
    step_per_weight = load_vector(state.scratch, lane, zero)
    preferences = get_arm_field(state, _PREFERENCE_FIELD)
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        store_vector(
            preferences,
            flat_index,
            load_vector(preferences, flat_index, zero)
            - step_per_weight * load_vector(state.scores, flat_index, zero),
        )


@jit_entry
def _learn_preferences(state: PolicyState) -> None:
    """The gradient bandit update: H(a) += α(R - baseline)(1{a = A} - π(a)), at the current π.

    H is the preference, α the step size, A the chosen arm and R its reward. Overwrites `scores` and
    `scratch`.
    """
    _compute_preference_weights(state)
    _compute_advantage(state)
    for lane in range(state.lane_count):
        flat_index, weight_sum = state.chosen_index[lane], state.run_fields[lane]
        # π(A) / logged probability is 1 unless the reward is delayed or a floor applies. The cap bounds the
        # step.
        importance_weight = min(1.0, state.scores[flat_index] / weight_sum / state.probability[lane])
        step = state.model_parameters[_STEP_SIZE] * importance_weight * state.scratch[lane]
        get_arm_field(state, _PREFERENCE_FIELD)[flat_index] += step
        state.scratch[lane] = step / weight_sum
    _subtract_weighted_step(state)
    accumulate_rewards(state)


class Gradient(Policy, frozen=True):
    """Learn a preference for each arm by stochastic gradient ascent, and sample from their softmax.

    The baseline is the mean of the earlier rewards. Without it, learning is slower when rewards are not
    centred on 0.
    """

    name: ClassVar[str] = "gradient"
    principle: ClassVar[Principle] = Principle.NAIVE
    step_size: Annotated[Positive, describe_setting("step size of the gradient ascent")] = 0.1
    baseline: Annotated[bool, describe_setting("whether rewards are compared with their running mean")] = True

    def build_kernels(self, task: Task) -> PolicyKernels:
        parameters = (self.step_size, self.baseline)
        model = ModelKernels(learn=_learn_preferences, parameters=parameters, fields=_GRADIENT_FIELDS)
        return PolicyKernels(
            model, compute_weights=_compute_preference_weights, get_scratch_length=_get_scratch_length
        )


@jit_entry
def _add_weighted_reward(state: PolicyState) -> None:
    """Add reward / probability, the importance-weighted reward, to the chosen arm's total S."""
    for lane in range(state.lane_count):
        get_arm_field(state, _WEIGHTED_TOTAL_FIELD)[state.chosen_index[lane]] += (
            state.reward[lane] / state.probability[lane]
        )
    accumulate_rewards(state)


@jit_entry
def _compute_exp3_weights(state: PolicyState) -> None:
    """Fill `scores` with exp(γS/K), and set `exploration_rate` to γ so that the engine mixes in γ/K."""
    fixed_gamma, horizon = state.hyperparameters[_GAMMA], max(state.horizon, state.update_count + 1)
    for lane in range(state.lane_count):
        eligible_count = state.eligible_count[lane]
        default_gamma = math.sqrt(
            eligible_count * elementary_functions.log(max(eligible_count, 2.0)) / ((math.e - 1) * horizon)
        )
        gamma = fixed_gamma if fixed_gamma else min(1.0, default_gamma)
        state.exploration_rate[lane] = gamma
        state.scratch[lane] = eligible_count / gamma
    _fill_softmax_weights(state, get_arm_field(state, _WEIGHTED_TOTAL_FIELD))


class Exp3(Policy, frozen=True):
    """Exponential weights on importance-weighted totals S: (1 - γ) softmax(γS/K) + γ/K.

    Its regret is of order √(TK ln K) even against an adversary (Auer, Cesa-Bianchi, Freund and Schapire). On
    stochastic arms it explores more than necessary.
    """

    name: ClassVar[str] = "exp3"
    principle: ClassVar[Principle] = Principle.NAIVE
    gamma: Annotated[
        Annotated[float, Meta(gt=0, le=1)] | None,
        describe_setting(
            "probability of a uniform choice; by default √(K ln K / ((e - 1)T)), T being the horizon or the step"
        ),
    ] = None

    def build_kernels(self, task: Task) -> PolicyKernels:
        self.require_bounded_rewards(task, "softmax or gradient")
        model = ModelKernels(learn=_add_weighted_reward, fields=_EXP3_FIELDS)
        return PolicyKernels(
            model,
            compute_weights=_compute_exp3_weights,
            hyperparameters=(self.gamma or 0,),
            get_scratch_length=_get_scratch_length,
        )
