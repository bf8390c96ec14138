"""Point estimates: the sample average, and the constant-step (recency-weighted) average."""

import math
from collections.abc import Callable

from regretless.engine.model_kernels import ModelKernels, build_closed_form_model
from regretless.engine.policy_state import PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.jit.decorators import jit_inline
from regretless.jit.simd import where

_INITIAL, _INITIAL_COUNT, _STEP_SIZE = range(3)  # Slots of `model_parameters`.
_RECENT_MEAN_INDEX = 0
_RECENT_MEAN_FIELD = StateField("recent_mean", PER_ARM, key="recent_mean")


@jit_inline
def _set_sample_average(state: PolicyState, flat_index: int, count: float, reward_sum: float) -> None:
    """Set `posterior_mean` to (reward_sum + initial_count × initial) / (count + initial_count)."""
    # Computed from the sum, not incrementally, so that the same rewards in any order tie exactly.
    initial, initial_count = state.model_parameters[_INITIAL], state.model_parameters[_INITIAL_COUNT]
    count += initial_count
    state.posterior_mean[flat_index] = where(
        count > 0, (reward_sum + initial_count * initial) / count, initial
    )


@jit_inline
def _set_recent_average(state: PolicyState, flat_index: int, count: float, reward_sum: float) -> None:
    """Set `posterior_mean` to the recency-weighted average, or to the initial estimate if `count` is 0."""
    state.posterior_mean[flat_index] = where(
        count > 0, get_arm_field(state, _RECENT_MEAN_INDEX)[flat_index], state.model_parameters[_INITIAL]
    )


@jit_inline
def _update_recent_average(state: PolicyState, lane: int) -> None:
    """Apply Q ← Q + step_size × (reward - Q) to the arm chosen in `lane`."""
    flat_index = state.chosen_index[lane]
    estimate = state.posterior_mean[flat_index]
    get_arm_field(state, _RECENT_MEAN_INDEX)[flat_index] = estimate + state.model_parameters[_STEP_SIZE] * (
        state.reward[lane] - estimate
    )


def _add_std_update(set_mean: Callable[[PolicyState, int, float, float], None]) -> Callable[..., None]:
    """Return a function that calls `set_mean` and sets `posterior_std` to 1/√count."""

    @jit_inline
    def set_mean_and_std(state: PolicyState, flat_index: int, count: float, reward_sum: float) -> None:
        set_mean(state, flat_index, count, reward_sum)
        state.posterior_std[flat_index] = math.sqrt(1 / count)

    return set_mean_and_std


# Both lists are indexed by `computes_std`.
_SAMPLE_AVERAGE_MODELS = [
    build_closed_form_model(set_estimate)
    for set_estimate in (_set_sample_average, _add_std_update(_set_sample_average))
]
_CONSTANT_STEP_MODELS = [
    build_closed_form_model(set_estimate, _update_recent_average)._replace(
        fields=(_RECENT_MEAN_FIELD,), estimate_field=_RECENT_MEAN_FIELD.name
    )
    for set_estimate in (_set_recent_average, _add_std_update(_set_recent_average))
]


def build_average_model(
    initial: float = 0.0,
    *,
    initial_count: float = 0.0,
    step_size: float | None = None,
    forgetting: float = 1.0,
    computes_std: bool = False,
    tracks_variance: bool = False,
) -> ModelKernels:
    """Return a model that estimates each arm's mean by an average of its rewards.

    Args:
        initial: The estimate before the first reward.
        initial_count: The pseudo-count of `initial` in the sample average.
        step_size: The constant step size of a recency-weighted average, or None for the sample average.
        forgetting: The factor that discounts all statistics at each update.
        computes_std: Whether to set `posterior_std` to 1/√count, which is infinite for an arm without
            rewards.
        tracks_variance: Whether to maintain `sum_squared_deviations`.
    """
    parameters = (initial, initial_count, step_size or 0.0)
    model = (_SAMPLE_AVERAGE_MODELS if step_size is None else _CONSTANT_STEP_MODELS)[computes_std]
    return model._replace(parameters=parameters, forgetting=forgetting, tracks_variance=tracks_variance)
