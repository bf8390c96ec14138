"""Arm selection from a policy's scores or weights: eligibility, tie-breaking, uniform exploration and sampling.

Simulation, serving and replay all select with `select_arm`, or with `compute_probabilities` followed by
`sample_arm`, and learn with `update_model`.

A function with the parameters `(state, lane, zero)` processes a SIMD vector of consecutive lanes that starts
at `lane`, or that lane alone if `zero` is a scalar; see `jit.simd.vectorize_over_lanes`.
"""

import math

import numpy as np

from regretless.core.types import Array
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function, jit_inline
from regretless.jit.loop_hints import disable_unrolling, run_simd_loop
from regretless.jit.native_struct import call_kernel, cast_pointer
from regretless.jit.simd import (
    VECTOR_WIDTH,
    SimdVector,
    create_zero_vector,
    find_max_over_arms,
    get_lane_offsets,
    load_vector,
    store_vector,
    vectorize_over_lanes,
    where,
)
from regretless.numerics.counter_rng import draw_bits, sample_uniform

_MIN_SCORE = -np.finfo(np.float64).max  # After masking, only ineligible arms score less: -inf.
_MIN_TOTAL_WEIGHT, _MAX_WEIGHT = 1e-300, 1e300  # Within these bounds, normalization cannot overflow.
_SEARCH_BLOCK_SIZE = 64  # A single lane with more arms than this is searched in blocks of this size.


@jit_inline
def _mask_scores(state: PolicyState) -> None:
    """Set ineligible arms' `scores` to -inf, and raise the others, even NaN, to at least `_MIN_SCORE`."""
    for flat_index in range(state.flat_size):
        score = where(state.scores[flat_index] > _MIN_SCORE, state.scores[flat_index], _MIN_SCORE)
        state.scores[flat_index] = where(state.eligible[flat_index] > 0.0, score, -math.inf)


@jit_inline
def _draw_lane_random_numbers(state: PolicyState, step: int, lane: int) -> None:
    random_bits = draw_bits(state.selection_rng_keys[lane], step)
    state.uniform_sample[lane] = sample_uniform(random_bits)
    state.tie_break_bits[lane] = np.uint32(random_bits)


@jit_inline
def _draw_random_numbers(state: PolicyState) -> None:
    """Fill `uniform_sample` and `tie_break_bits` [lane] for the current `step`."""
    run_simd_loop(state.lane_count, 16, _draw_lane_random_numbers, state, state.step)


@jit_inline
def _get_uniform_probability(state: PolicyState, lane: int, zero: SimdVector) -> SimdVector:
    """Return the probability of selecting uniformly: floor + (1 - floor) × exploration_rate."""
    return state.floor + (1 - state.floor) * load_vector(state.exploration_rate, lane, zero)


@jit_inline
def _search_cumulative_sums(
    state: PolicyState, lane: int, cumulative_sums: Array, target: SimdVector, zero: SimdVector
) -> None:
    """Set `chosen_index` to the first arm whose cumulative sum exceeds `target`.

    `cumulative_sums` has the shape [arm, stride], and covers only the lanes being processed. The sums are
    nondecreasing, so the arm's index is the number of them that are at most `target`, which needs no branch.
    """
    arm, stride = 0 * get_lane_offsets(zero), min(state.lane_count, VECTOR_WIDTH)
    for preceding_arm in range(state.arm_count - 1):
        disable_unrolling()
        arm += target >= load_vector(cumulative_sums, preceding_arm * stride, zero)
    store_vector(state.chosen_index, lane, arm * state.lane_count + lane + get_lane_offsets(zero))


@vectorize_over_lanes
def _select_max_score(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Set `chosen_index` to an arm with the maximum score, breaking ties uniformly at random.

    A lane that explores lowers its threshold to `_MIN_SCORE`, so that all eligible arms tie. Overwrites
    `win_counts` with the cumulative number of ties.
    """
    is_exploring = _get_uniform_probability(state, lane, zero) > load_vector(state.uniform_sample, lane, zero)
    threshold = where(is_exploring, _MIN_SCORE, find_max_over_arms(state.scores, state, lane, zero))
    tie_count = 0 * get_lane_offsets(zero)
    cumulative_sums = cast_pointer(state.win_counts, np.int64)
    stride = min(state.lane_count, VECTOR_WIDTH)
    for arm in range(state.arm_count):
        disable_unrolling()
        tie_count += load_vector(state.scores, arm * state.lane_count + lane, zero) >= threshold
        store_vector(cumulative_sums, arm * stride, tie_count)
    # (tie_count × bits) >> 32 is a uniform integer in [0, tie_count).
    _search_cumulative_sums(
        state, lane, cumulative_sums, tie_count * load_vector(state.tie_break_bits, lane, zero) >> 32, zero
    )


@vectorize_over_lanes
def _accumulate_wins(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Add 1 / tie_count to the `win_counts` of each arm that has its lane's maximum score."""
    max_score, tie_count = find_max_over_arms(state.scores, state, lane, zero), zero
    for arm in range(state.arm_count):
        disable_unrolling()
        tie_count += where(
            load_vector(state.scores, arm * state.lane_count + lane, zero) >= max_score, 1.0, 0.0
        )
    win_fraction = 1.0 / tie_count
    for arm in range(state.arm_count):
        disable_unrolling()
        flat_index = arm * state.lane_count + lane
        win = where(load_vector(state.scores, flat_index, zero) >= max_score, win_fraction, 0.0)
        store_vector(state.win_counts, flat_index, load_vector(state.win_counts, flat_index, zero) + win)


@vectorize_over_lanes
def _normalize_weights(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Replace the weights w in `scores` with probabilities: u / eligible_count + (1 - u) × w / Σw.

    u is the probability of selecting uniformly. An ineligible arm gets 0, and a negative or NaN weight counts
    as 0. If no eligible arm has a positive weight, u is 1.
    """
    total_weight = zero
    for arm in range(state.arm_count):
        disable_unrolling()
        flat_index = arm * state.lane_count + lane
        weight = where(
            load_vector(state.eligible, flat_index, zero) > 0.0,
            load_vector(state.scores, flat_index, zero),
            0.0,
        )
        weight = where(weight > _MAX_WEIGHT, _MAX_WEIGHT, where(weight > 0.0, weight, 0.0))
        store_vector(state.scores, flat_index, weight)
        total_weight += weight
    has_weight = total_weight > _MIN_TOTAL_WEIGHT
    uniform_probability = where(has_weight, _get_uniform_probability(state, lane, zero), 1.0)
    base_probability = uniform_probability / load_vector(state.eligible_count, lane, zero)
    scale = (1.0 - uniform_probability) / where(has_weight, total_weight, 1.0)
    for arm in range(state.arm_count):
        disable_unrolling()
        flat_index = arm * state.lane_count + lane
        probability = base_probability + scale * load_vector(state.scores, flat_index, zero)
        store_vector(
            state.scores,
            flat_index,
            where(load_vector(state.eligible, flat_index, zero) > 0.0, probability, 0.0),
        )


@vectorize_over_lanes
def _sample_categorical(state: PolicyState, lane: int, zero: SimdVector) -> None:
    """Sample `chosen_index` from the probabilities in `scores`, by inverting their cumulative distribution.

    Overwrites `win_counts` with the cumulative probabilities.
    """
    cumulative_probability, stride = zero, min(state.lane_count, VECTOR_WIDTH)
    for arm in range(state.arm_count):
        disable_unrolling()
        cumulative_probability += load_vector(state.scores, arm * state.lane_count + lane, zero)
        store_vector(state.win_counts, arm * stride, cumulative_probability)
    # The target is strictly below the rounded total, so an arm with probability 0 is never selected.
    target = cumulative_probability * load_vector(state.uniform_sample, lane, zero) * (1 - 2.0**-50)
    _search_cumulative_sums(state, lane, state.win_counts, target, zero)


@jit_inline
def _find_single_lane_max(state: PolicyState) -> float:
    """Return the maximum of `scores` in a single-lane state, ignoring NaN. Overwrites `win_counts`.

    With one lane the arms are contiguous, so here a SIMD vector holds consecutive arms instead of lanes.
    """
    vectorized_count = state.arm_count // VECTOR_WIDTH * VECTOR_WIDTH
    partial_maxima = create_zero_vector(VECTOR_WIDTH) - math.inf
    max_score = -math.inf
    for start in range(0, vectorized_count, VECTOR_WIDTH):
        scores = load_vector(state.scores, start, partial_maxima)
        partial_maxima = where(scores > partial_maxima, scores, partial_maxima)
    if vectorized_count:
        store_vector(state.win_counts, 0, partial_maxima)
        for offset in range(VECTOR_WIDTH):
            max_score = max(max_score, state.win_counts[offset])
    for arm in range(vectorized_count, state.arm_count):
        disable_unrolling()
        max_score = where(state.scores[arm] > max_score, state.scores[arm], max_score)
    return max_score


@jit_inline
def _count_scores_at_least(state: PolicyState, threshold: float, start: int, stop: int) -> int:
    count = 0
    for arm in range(start, stop):
        count += state.scores[arm] >= threshold
    return count


@jit_function
def _select_max_score_blocked(state: PolicyState) -> None:
    """Select the same arm as `_select_max_score`, in a single-lane state with many arms.

    Draws how many of the tied arms to skip. Skips them a block at a time, since counting within a block
    vectorises, and then one arm at a time.
    """
    threshold = (
        _MIN_SCORE
        if _get_uniform_probability(state, 0, 0.0) > state.uniform_sample[0]
        else _find_single_lane_max(state)
    )
    ties_to_skip = (
        _count_scores_at_least(state, threshold, 0, state.arm_count) * state.tie_break_bits[0] >> 32
    )
    arm = 0
    for stride in _SEARCH_BLOCK_SIZE, 1:
        while arm + stride < state.arm_count:
            tie_count = _count_scores_at_least(state, threshold, arm, arm + stride)
            if tie_count > ties_to_skip:
                break
            ties_to_skip, arm = ties_to_skip - tie_count, arm + stride
    state.chosen_index[0] = arm


@jit_inline
def _compute_greedy_probabilities(state: PolicyState) -> None:
    """Compute `_accumulate_wins` and `_normalize_weights` in one pass, for one lane and one draw."""
    max_score, uniform_probability = _find_single_lane_max(state), _get_uniform_probability(state, 0, 0.0)
    tie_count = _count_scores_at_least(state, max_score, 0, state.arm_count)
    base_probability = uniform_probability / state.eligible_count[0]
    greedy_probability = (1.0 - uniform_probability) / tie_count
    for arm in range(state.arm_count):
        state.scores[arm] = base_probability * state.eligible[arm] + where(
            state.scores[arm] >= max_score, greedy_probability, 0.0
        )


@jit_function
def compute_probabilities(state: PolicyState) -> None:
    """Fill `scores` [arm, lane] with the probabilities of the next selection. The model does not change.

    They are the policy's normalized weights if it has a weights kernel. Otherwise they are the fraction of
    `draw_count` calls of the score kernel in which each arm has the maximum score. Both are mixed with the
    uniform distribution, according to `floor` and `exploration_rate`.
    """
    if state.predict_address:
        call_kernel(state.predict_address, state)
    if state.weights_address:
        call_kernel(state.weights_address, state)
    else:
        step = state.step
        for draw in range(state.draw_count):
            state.step = step + (draw << 44)  # Each draw has a counter that no real step reaches.
            call_kernel(state.score_address, state)
            _mask_scores(state)
            if state.lane_count == 1 and state.draw_count == 1:
                _compute_greedy_probabilities(state)
                return
            for flat_index in range(0 if draw else state.flat_size):  # Reset on the first draw.
                state.win_counts[flat_index] = 0.0
            _accumulate_wins(state)
        state.step = step
        for flat_index in range(state.flat_size):
            state.scores[flat_index] = state.win_counts[flat_index]
    _normalize_weights(state)


@jit_function
def sample_arm(state: PolicyState) -> None:
    """Sample an arm for each lane from the result of `compute_probabilities`.

    Sets `chosen_index` and `probability` [lane], and increments `step`.
    """
    _draw_random_numbers(state)
    _sample_categorical(state)
    for lane in range(state.lane_count):
        state.probability[lane] = state.scores[state.chosen_index[lane]]
    state.step += 1


@jit_inline
def _try_select_unique_max(state: PolicyState) -> bool:
    """Set `chosen_index` to the argmax of a single lane, and return False if there is a tie or the lane explores.

    This is the fast path for the common case. It uses branches, which the processor predicts, so that later
    instructions do not wait for the comparisons.
    """
    max_score, is_tied = -math.inf, True
    for arm in range(state.arm_count):
        score = state.scores[arm]
        if score >= max_score:
            state.chosen_index[0], is_tied, max_score = arm, score == max_score, score
    return not is_tied and _get_uniform_probability(state, 0, 0.0) <= state.uniform_sample[0]


@jit_inline
def select_arm(state: PolicyState) -> None:
    """Set `chosen_index` [lane] to the eligible arm with the maximum score, or explore, and increment `step`.

    This is faster than `compute_probabilities` and `sample_arm`, but does not set `probability`. It requires a
    nonzero `score_address`.
    """
    if state.predict_address:
        call_kernel(state.predict_address, state)
    call_kernel(state.score_address, state)
    if state.is_masked:
        _mask_scores(state)
    _draw_random_numbers(state)
    if state.lane_count == 1 and state.arm_count > _SEARCH_BLOCK_SIZE:
        _select_max_score_blocked(state)
    elif not (state.lane_count == 1 and _try_select_unique_max(state)):
        _select_max_score(state)
    state.step += 1


@jit_inline
def refresh_model(state: PolicyState) -> None:
    """Recompute the model's derived values, such as `posterior_mean`, from its statistics."""
    if state.refresh_address:
        call_kernel(state.refresh_address, state)
    state.needs_full_refresh = 0


@jit_inline
def update_model(state: PolicyState) -> None:
    """Update the model with each lane's outcome: `chosen_index`, `reward` and `probability`."""
    call_kernel(state.learn_address, state)
    refresh_model(state)


@jit_inline
def learn_outcome(
    state: PolicyState, arm_index: int, reward: float, probability: float, pending_decrement: int
) -> None:
    """Update a single-lane state with one outcome. `pending_decrement` is 1 if its selection was pending, else 0."""
    state.chosen_index[0], state.reward[0], state.probability[0] = arm_index, reward, probability
    state.pending_count[arm_index] = max(state.pending_count[arm_index] - pending_decrement, 0.0)
    update_model(state)
