"""Allocation, seeding and resetting of a `PolicyState`."""

from typing import Protocol

import numpy as np

from regretless.engine.arm_selection import refresh_model
from regretless.engine.bandit_statistics import build_arm_schema, get_arm_arrays, get_per_arm_fields
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.engine.state_schema import PER_RUN
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import get_entry_point, get_kernel_address
from regretless.numerics.counter_rng import POLICY_STREAM, SELECTION_STREAM, derive_run_key, draw_bits

_PER_ARM_ARRAYS = (
    "eligible",
    "pending_count",
    "arm_rng_keys",
    "reward_count",
    "reward_sum",
    "sum_squared_deviations",
    "posterior_mean",
    "posterior_std",
    "scores",
    "win_counts",
)
_PER_LANE_ARRAYS = (
    "eligible_count",
    "selection_rng_keys",
    "exploration_rate",
    "uniform_sample",
    "tie_break_bits",
    "chosen_index",
    "probability",
    "reward",
)


class TaskSize(Protocol):
    """The part of a bandit task that the engine reads."""

    @property
    def arms(self) -> int: ...

    @property
    def horizon(self) -> int | None: ...


def compute_array_lengths(kernels: PolicyKernels, arm_count: int, lane_count: int) -> dict[str, int]:
    """Return the length of each array of a `PolicyState`, by field name."""
    model, flat_size = kernels.model, arm_count * lane_count
    return {
        **dict.fromkeys(_PER_LANE_ARRAYS, lane_count),
        **dict.fromkeys(_PER_ARM_ARRAYS, flat_size),
        "arm_fields": len(get_per_arm_fields(model)) * flat_size,
        "run_fields": sum(field.scope == PER_RUN for field in model.fields) * lane_count,
        "scratch": kernels.get_scratch_length(arm_count, lane_count),
    }


def create_policy_state(
    kernels: PolicyKernels, task: TaskSize, lane_count: int, floor: float, *, needs_probabilities: bool = True
) -> PolicyState:
    """Compile `kernels`, and return a state with no observations. Call `seed_policy_state` before using it.

    Args:
        kernels: The policy's kernels and constants.
        task: The number of arms and the horizon.
        lane_count: The number of independent runs.
        floor: The minimum probability of selecting uniformly.
        needs_probabilities: For a policy that has both kernels, whether to compile `compute_weights` instead
            of `compute_scores`.
    """
    model = kernels.model
    state = PolicyState(**compute_array_lengths(kernels, task.arms, lane_count))
    state.arm_count, state.lane_count, state.flat_size = task.arms, lane_count, task.arms * lane_count
    state.horizon, state.floor, state.draw_count = task.horizon or 0, floor, kernels.draw_count
    state.model_parameters = model.parameters
    state.forgetting = model.forgetting
    state.tracks_variance = model.tracks_variance
    state.hyperparameters = kernels.hyperparameters
    state.eligible[:], state.eligible_count[:], state.exploration_rate[:] = 1, task.arms, kernels.epsilon
    if kernels.lookup_table is not None:
        state.lookup_table = kernels.lookup_table
    compute_weights = kernels.compute_weights if needs_probabilities or not kernels.compute_scores else None
    state.weights_address = get_kernel_address(compute_weights)
    state.score_address = get_kernel_address(None if compute_weights else kernels.compute_scores)
    state.predict_address = get_kernel_address(model.predict)
    state.learn_address = get_kernel_address(model.learn)
    state.refresh_address = get_kernel_address(model.refresh)
    for field, row in zip(
        get_per_arm_fields(model), state.arm_fields.reshape(-1, state.flat_size), strict=True
    ):
        if field.initial:
            row[:] = field.initial
    state.references["kernels"] = kernels  # Keeps the machine code at the kernel addresses alive.
    refresh_policy_state(state)
    return state


@jit_entry
def _refresh_all_arms(state: PolicyState) -> None:
    state.needs_full_refresh = 1
    refresh_model(state)


@jit_entry(nogil=False)
def _derive_rng_keys(state: PolicyState, seed: int, first_run: int) -> None:
    for lane in range(state.lane_count):
        state.selection_rng_keys[lane] = derive_run_key(seed, first_run + lane, SELECTION_STREAM)
        policy_key = derive_run_key(seed, first_run + lane, POLICY_STREAM)
        for arm in range(state.arm_count):
            state.arm_rng_keys[arm * state.lane_count + lane] = draw_bits(policy_key, arm)


def refresh_policy_state(state: PolicyState) -> None:
    """Recompute the derived values of all arms. Call this after writing statistics from Python."""
    get_entry_point(_refresh_all_arms)(state.address)


def seed_policy_state(state: PolicyState, seed: int, first_run: int) -> None:
    """Give lane i the random streams of run `first_run + i`, then call the policy's `initialize_state`."""
    get_entry_point(_derive_rng_keys)(state.address, seed, first_run)
    if initialize_state := state.references["kernels"].initialize_state:
        initialize_state(state)


def reset_arm(state: PolicyState, arm: int) -> None:
    """Reset the stored fields of `arm` in a single-lane state, so that a new arm can reuse its index."""
    model = state.references["kernels"].model
    arrays = get_arm_arrays(model, state)
    for field in build_arm_schema(model, state.arm_count).stored_fields.values():
        array = getattr(arrays, field.name)
        array[arm] = field.get_new_arm_value(np.delete(array, arm))
    refresh_policy_state(state)
