"""`ModelKernels`, the learning half of a bandit policy, and the update of the statistics that all models share."""

from collections.abc import Callable
from typing import NamedTuple

from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.engine.state_schema import StateField
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.simd import where

_MIN_COUNT = 1e-100  # Smaller discounted counts are flushed to 0, because subnormal arithmetic is slow.


@jit_inline
def _update_squared_deviations(state: PolicyState, lane: int) -> None:
    """Apply Welford's update: add (reward - mean)² × n / (n + 1), with the mean and count n before the reward."""
    flat_index = state.chosen_index[lane]
    reward_count = state.reward_count[flat_index]
    residual = state.reward[lane] - state.reward_sum[flat_index] / reward_count
    state.sum_squared_deviations[flat_index] += where(
        reward_count > 0, residual * residual * (reward_count / (reward_count + 1)), 0.0
    )


@jit_inline
def _begin_update(state: PolicyState) -> None:
    """Do the part of an update that precedes `_add_reward`.

    Multiplies all arms' statistics by `forgetting`, updates the chosen arms' `sum_squared_deviations` if the
    model tracks variance, and advances both update counts.
    """
    reward_count = state.reward_count
    reward_sum = state.reward_sum
    squared_deviations = state.sum_squared_deviations
    forgetting = state.forgetting
    if forgetting < 1:
        for flat_index in range(state.flat_size):
            factor = forgetting if reward_count[flat_index] > _MIN_COUNT else 0.0
            reward_count[flat_index] *= factor
            reward_sum[flat_index] = (
                reward_sum[flat_index] * factor if abs(reward_sum[flat_index]) > _MIN_COUNT**2 else 0.0
            )
            squared_deviations[flat_index] = (
                squared_deviations[flat_index] * factor
                if squared_deviations[flat_index] > _MIN_COUNT**3
                else 0.0
            )
        state.needs_full_refresh = 1
    if state.tracks_variance:
        run_simd_loop(state.lane_count, 4, _update_squared_deviations, state)
    state.discounted_update_count = state.discounted_update_count * forgetting + 1
    state.update_count += 1


@jit_inline
def _add_reward(state: PolicyState, lane: int) -> tuple[int, float, float]:
    """Add the reward of `lane` to its chosen arm, and return that arm's flat index, new count and new sum."""
    flat_index = state.chosen_index[lane]
    reward_count = state.reward_count[flat_index] + 1
    reward_sum = state.reward_sum[flat_index] + state.reward[lane]
    state.reward_count[flat_index], state.reward_sum[flat_index] = reward_count, reward_sum
    return flat_index, reward_count, reward_sum


@jit_inline
def accumulate_rewards(state: PolicyState) -> None:
    """Discount the shared statistics, then add each lane's `reward` to those at its `chosen_index`."""
    _begin_update(state)
    for lane in range(state.lane_count):
        _add_reward(state, lane)


@jit_entry
def _learn_shared_statistics(state: PolicyState) -> None:
    accumulate_rewards(state)


class ModelKernels(NamedTuple):
    """A reward model: its statistics, their update, and the values derived from them.

    Only the statistics that all models share and the `fields` with a stored key are saved. `refresh` must be
    able to recompute everything else from them.

    Attributes:
        refresh: Runs after `learn`. Recomputes `posterior_mean`, `posterior_std` and any caches: at
            `chosen_index`, or for all arms if `needs_full_refresh` is set. See `build_refresh_kernel`.
        predict: Runs before each selection, for values that depend on all arms or on a context.
        learn: Adds each lane's outcome to the statistics. A custom kernel must call `accumulate_rewards`.
        parameters: The value of `state.model_parameters`.
        forgetting: The discount factor that each update applies to the statistics.
        tracks_variance: Whether the model reads `sum_squared_deviations`.
        fields: The model's additional float64 state. In order, the `PER_ARM` fields are the rows of
            `state.arm_fields`, and the `PER_RUN` fields, which cannot be saved, those of `state.run_fields`.
        estimate_field: The field that a bandit reports as an arm's estimate, instead of the sample mean.
    """

    refresh: PolicyKernel | None = None
    predict: PolicyKernel | None = None
    learn: PolicyKernel = _learn_shared_statistics
    parameters: tuple[float, ...] = ()
    forgetting: float = 1.0
    tracks_variance: bool = False
    fields: tuple[StateField, ...] = ()
    estimate_field: str | None = None


def build_refresh_kernel(refresh_arm: Callable[[PolicyState, int], None]) -> PolicyKernel:
    """Return a `refresh` kernel that calls the `jit_inline` function `refresh_arm(state, flat_index)` on stale arms."""

    @jit_entry
    def refresh(state: PolicyState) -> None:
        if state.needs_full_refresh:
            for flat_index in range(state.flat_size):
                refresh_arm(state, flat_index)
        else:
            for lane in range(state.lane_count):
                refresh_arm(state, state.chosen_index[lane])

    return refresh


@jit_inline
def _skip_extra_statistics(state: PolicyState, lane: int) -> None:
    pass


def build_closed_form_model(
    refresh_arm: Callable[[PolicyState, int, float, float], None],
    update_extra_statistics: Callable[[PolicyState, int], None] = _skip_extra_statistics,
) -> ModelKernels:
    """Return a model whose derived values are cheap enough to recompute inside the vectorised update loop.

    Both arguments are `jit_inline` functions, and must not access any other lane.

    Args:
        refresh_arm: `(state, flat_index, reward_count, reward_sum)` writes one arm's derived values.
        update_extra_statistics: `(state, lane)` adds the lane's reward to the model's additional statistics,
            before the count and the sum change.
    """

    @jit_inline
    def update_lane(state: PolicyState, lane: int) -> None:
        update_extra_statistics(state, lane)
        flat_index, reward_count, reward_sum = _add_reward(state, lane)
        refresh_arm(state, flat_index, reward_count, reward_sum)

    @jit_entry
    def learn(state: PolicyState) -> None:
        _begin_update(state)
        run_simd_loop(state.lane_count, 4, update_lane, state)

    @jit_entry
    def refresh(state: PolicyState) -> None:
        for flat_index in range(state.flat_size if state.needs_full_refresh else 0):
            refresh_arm(state, flat_index, state.reward_count[flat_index], state.reward_sum[flat_index])

    return ModelKernels(refresh, learn=learn)
