"""The default k-armed policy: a closed-form approximate finite-horizon index with an empirical Bayes prior.

The model, `empirical_bayes`, provides each arm's posterior mean, effective count n, reward variance v and
variance slope. Without pending rewards the policy chooses the highest index. With pending rewards it
randomises, so that one arm does not receive a whole batch.
"""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

from regretless.core.config import Principle, describe_setting
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyKernel, PolicyState, get_arm_field
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.simd import SimdVector, load_vector, store_vector, vectorize_over_lanes, where
from regretless.models.k_armed.empirical_bayes import (
    EFFECTIVE_COUNT_FIELD,
    VARIANCE_FIELD,
    VARIANCE_SLOPE_FIELD,
    build_pooled_beta_model,
    build_pooled_normal_model,
    get_degrees_of_freedom,
)
from regretless.numerics import elementary_functions
from regretless.numerics.counter_rng import draw_bits, sample_uniform
from regretless.policies.base import Forgetting, Policy, Task
from regretless.policies.lookahead_base import get_default_lookahead, get_remaining_steps

_ANYTIME = 0  # Slot of `hyperparameters`.
_SPREAD_FACTOR = 0.5  # Scales the uncertainty due to pending rewards, over which choices are randomised.


@jit_inline
def _get_planning_steps(state: PolicyState) -> float:
    """Return the number of later choices that benefit from a reward, capped at 2 / (1 - forgetting)."""
    remaining_steps = (
        get_default_lookahead(state) if state.hyperparameters[_ANYTIME] else get_remaining_steps(state)
    )
    return min(remaining_steps, 2 / (1 - state.forgetting))


@jit_inline
def _compute_squared_z_score(remaining_steps: float, effective_count: float) -> float:
    """Approximate z², where a Normal arm's finite-horizon index is z posterior standard deviations above its mean."""
    return 2 * elementary_functions.log(1 + remaining_steps / (10 * (effective_count + 4)))


@jit_inline
def _compute_beta_index(
    state: PolicyState, flat_index: int, effective_count: float, z_squared: float
) -> float:
    """Return the index of an arm with bounded rewards: the mean p with its log odds raised by about s.

    s = z √(v / (n - 1)) / (p(1 - p)) is z posterior standard deviations of the log odds. The odds are
    multiplied by 1 + s + s²/2 + (p⁴s)³, whose cubic term matters only for arms that almost never fail.
    """
    # The exact index accepts a small probability of abandoning the best arm early in a long run. For an arm
    # with a tiny fraction of the steps (z² > 6), a few more pulls reduce it severalfold at almost no cost.
    z_squared += min(max(z_squared - 6, 0.0), 4.0)
    mean = state.posterior_mean[flat_index]
    log_odds_bonus = math.sqrt(
        z_squared * get_arm_field(state, VARIANCE_FIELD)[flat_index] / (effective_count - 1)
    ) / (mean * (1 - mean))
    success_weight = mean * (
        1 + log_odds_bonus + log_odds_bonus * log_odds_bonus / 2 + (mean**4 * log_odds_bonus) ** 3
    )
    return success_weight / (success_weight + 1 - mean)


@jit_inline
def _compute_normal_index(
    state: PolicyState, flat_index: int, effective_count: float, z_squared: float
) -> float:
    """Return the index of an arm with unbounded rewards, a Bernstein-type bound: mean + b + √(b² + r v).

    r = z² (1 + z² / 2ν) / n allows for a variance that is estimated with ν degrees of freedom, and b = r ×
    variance slope / 3 allows for skew.
    """
    bonus_factor = (
        z_squared * (1 + z_squared / (2 * get_degrees_of_freedom(state, flat_index))) / effective_count
    )
    skew_term = bonus_factor * get_arm_field(state, VARIANCE_SLOPE_FIELD)[flat_index] / 3
    return (
        state.posterior_mean[flat_index]
        + skew_term
        + math.sqrt(skew_term * skew_term + bonus_factor * get_arm_field(state, VARIANCE_FIELD)[flat_index])
    )


@vectorize_over_lanes
def _compute_gaps_to_reference(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Compare each arm with the reference arm: the eligible one with the highest index - `shift_std`.

    On entry `scores` holds indices and `scratch` their `shift_std`. On return `scores` holds the gap
    reference index - index, and `scratch` the gap's variance.
    """
    best_lower_bound, reference_index, reference_std = zero - math.inf, zero, zero
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        index = load_vector(state.scores, flat_index, zero)
        shift_std = load_vector(state.scratch, flat_index, zero)
        lower_bound = where(load_vector(state.eligible, flat_index, zero) > 0.0, index - shift_std, -math.inf)
        is_better = lower_bound > best_lower_bound
        best_lower_bound = where(is_better, lower_bound, best_lower_bound)
        reference_index = where(is_better, index, reference_index)
        reference_std = where(is_better, shift_std, reference_std)
    for arm in range(state.arm_count):
        flat_index = arm * state.lane_count + lane
        shift_std = load_vector(state.scratch, flat_index, zero)
        store_vector(state.scores, flat_index, reference_index - load_vector(state.scores, flat_index, zero))
        store_vector(state.scratch, flat_index, reference_std * reference_std + shift_std * shift_std)


@jit_function(fastmath="contract")
def _convert_indices_to_weights(state: PolicyState) -> None:
    """Replace each index in `scores` by the odds that it exceeds the reference arm's after pending rewards arrive.

    m pending rewards shift the posterior mean with the variance v m / (n(n + m)). Each index is first centred
    on the median of the shifted mean. For a gap of g standard deviations, the weight exp(-g(1.6 + 0.07g²))
    approximates the Normal odds Φ(-g) / Φ(g). Uses `scratch` [flat_size].
    """
    for flat_index in range(state.flat_size):
        effective_count = get_arm_field(state, EFFECTIVE_COUNT_FIELD)[flat_index]
        pending_count = state.pending_count[flat_index]
        mean = state.posterior_mean[flat_index]
        shift_variance_factor = pending_count / (effective_count * (effective_count + pending_count))
        shift_std = math.sqrt(get_arm_field(state, VARIANCE_FIELD)[flat_index] * shift_variance_factor)
        median = (
            mean
            - min(get_arm_field(state, VARIANCE_SLOPE_FIELD)[flat_index] * shift_variance_factor, shift_std)
            / 3
        )
        # The bonus shrinks while rewards are pending, so a new arm's traffic grows with its reward count.
        arrived_fraction = (state.reward_count[flat_index] + 1) / (
            state.reward_count[flat_index] + 1 + pending_count
        )
        state.scores[flat_index] = median + arrived_fraction * (state.scores[flat_index] - mean)
        state.scratch[flat_index] = _SPREAD_FACTOR * shift_std
    _compute_gaps_to_reference(state)
    for flat_index in range(state.flat_size):
        gap_z_score = min(
            max(state.scores[flat_index] / math.sqrt(state.scratch[flat_index] + 1e-300), -2.0), 30.0
        )
        state.scores[flat_index] = elementary_functions.exp(
            -gap_z_score * (1.6 + 0.07 * gap_z_score * gap_z_score)
        )


def _build_index_kernels(
    compute_index: Callable[[PolicyState, int, float, float], float],
) -> tuple[PolicyKernel, PolicyKernel]:
    """Return the score and weight kernels for `compute_index(state, flat_index, effective_count, z_squared)`."""

    @jit_function(fastmath="contract")
    def fill_indices(state: PolicyState) -> None:
        """Fill `scores` with the indices. Pending choices count towards the effective count."""
        remaining_steps = _get_planning_steps(state)
        for flat_index in range(state.flat_size):
            state.scores[flat_index] = _compute_squared_z_score(
                remaining_steps,
                get_arm_field(state, EFFECTIVE_COUNT_FIELD)[flat_index] + state.pending_count[flat_index],
            )
        for flat_index in range(state.flat_size):
            effective_count = (
                get_arm_field(state, EFFECTIVE_COUNT_FIELD)[flat_index] + state.pending_count[flat_index]
            )
            state.scores[flat_index] = compute_index(
                state, flat_index, effective_count, state.scores[flat_index]
            )

    @jit_entry
    def compute_weights(state: PolicyState) -> None:
        if state.update_count:
            fill_indices(state)
            _convert_indices_to_weights(state)
        else:
            for flat_index in range(state.flat_size):
                state.scores[flat_index] = 1.0

    @jit_entry
    def compute_scores(state: PolicyState) -> None:
        is_randomized, step = state.update_count == 0, state.step
        for flat_index in range(state.flat_size):
            is_randomized |= state.pending_count[flat_index] > 0
        if is_randomized:  # The argmax of weight / Exp(1) samples in proportion to the weights.
            compute_weights(state)
            for flat_index in range(state.flat_size):
                state.scores[flat_index] /= -elementary_functions.log(
                    sample_uniform(draw_bits(state.arm_rng_keys[flat_index], step))
                )
        else:
            fill_indices(state)

    return compute_scores, compute_weights


_BETA_KERNELS = _build_index_kernels(_compute_beta_index)
_NORMAL_KERNELS = _build_index_kernels(_compute_normal_index)


class Auto(Policy, frozen=True):
    """The default: choose the highest approximate finite-horizon index, with a prior estimated from the arms.

    The index adds to an arm's mean the value of what another reward would reveal. It needs no tuning for the
    rate, scale or noise of the rewards. If the horizon is unknown or has passed, the policy plans for twice
    as many further steps as have passed. While rewards are pending, it randomises over the arms that those
    rewards could make the best. If the means change over time, set `forgetting`.
    """

    name: ClassVar[str] = "auto"
    principle: ClassVar[Principle] = Principle.INFORMATION
    anytime: Annotated[bool, describe_setting("ignore the horizon, as if it were not known")] = False
    forgetting: Forgetting = 1.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        build_model, kernels = (
            (build_pooled_beta_model, _BETA_KERNELS)
            if task.rewards.is_bounded
            else (build_pooled_normal_model, _NORMAL_KERNELS)
        )
        return PolicyKernels(
            build_model(self.forgetting),
            *kernels,
            (self.anytime,),
            get_scratch_length=lambda arm_count, lane_count: arm_count * lane_count,
        )
