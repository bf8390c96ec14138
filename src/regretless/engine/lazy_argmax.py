"""The argmax of indices that each need a root search, as those of KL-UCB do, with few evaluations of the cost.

An arm's index, in log odds, is the root y of cost(y) = level. The cost is convex and increasing in y, and
depends on the arm's statistics. The level depends on the step, and is the same for all arms.

By convexity, the tangent at any y₀ gives an upper bound on the root for every level, which is a Newton step:

    root ≤ y₀ + (level - cost(y₀)) / cost′(y₀) = intercept + level × slope

Each arm caches its intercept and slope until its statistics change, and that bound rules out most arms. The
*leader*, the arm with the highest bound, then only has to be shown to exceed the runner-up's bound. The
result is the arm that exact indices would give.
"""

import math
from collections.abc import Callable

from regretless.engine.model_kernels import ModelKernels, build_refresh_kernel
from regretless.engine.policy_state import PolicyKernel, PolicyState, get_arm_field
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.jit.decorators import jit_entry, jit_inline

_INTERCEPT, _SLOPE = range(2)  # Indices in `_FIELDS`.
_FIELDS = StateField("bound_intercept", PER_ARM), StateField("bound_slope", PER_ARM)
_NO_BOUND = 1e300  # The intercept of an arm without a cached tangent.
MAX_LOG_ODDS = 1e9  # Represents a mean of exactly 1. Other bounds are capped at half of it.
_TOLERANCE = 1e-10

# (state, flat_index, log_odds) -> (the cost, its derivative with respect to log_odds)
CostFunction = Callable[[PolicyState, int, float], tuple[float, float]]


@jit_inline
def _invalidate_bound(state: PolicyState, flat_index: int) -> None:
    get_arm_field(state, _INTERCEPT)[flat_index], get_arm_field(state, _SLOPE)[flat_index] = _NO_BOUND, 0.0


_invalidate_bounds = build_refresh_kernel(_invalidate_bound)


def build_lazy_model(prior: tuple[float, ...], forgetting: float) -> ModelKernels:
    """Return a model that has the reward counts and sums, and caches each arm's bound."""
    return ModelKernels(_invalidate_bounds, parameters=prior, forgetting=forgetting, fields=_FIELDS)


def get_lazy_lane_count(arm_count: int) -> int:
    """Return the maximum lane count. The search strides through one lane at a time, so the arrays must be small."""
    return max(1, 2048 // arm_count)


@jit_inline
def _has_same_statistics(state: PolicyState, flat_index: int, other_index: int) -> bool:
    return (state.reward_count[flat_index] == state.reward_count[other_index]) & (
        state.reward_sum[flat_index] == state.reward_sum[other_index]
    )


@jit_inline
def _find_leader_and_runner_up(state: PolicyState, lane: int) -> tuple[int, float]:
    """Return the flat index of the highest bound in `lane`, and the highest bound of an arm with other statistics.

    Arms with the leader's statistics have the leader's index, so they are not compared with it.
    """
    leader, leader_bound, runner_up_bound = lane, -math.inf, -math.inf
    for flat_index in range(lane, state.flat_size, state.lane_count):
        leader = flat_index if state.scores[flat_index] > leader_bound else leader
        leader_bound = max(leader_bound, state.scores[flat_index])
    for flat_index in range(lane, state.flat_size, state.lane_count):
        runner_up_bound = max(
            runner_up_bound,
            -math.inf if _has_same_statistics(state, flat_index, leader) else state.scores[flat_index],
        )
    return leader, runner_up_bound


def build_lazy_score_kernel(
    compute_level: Callable[[PolicyState], float],
    compute_cost: CostFunction,
    guess_root: Callable[[PolicyState, int, float], float],
    is_cost_below: Callable[[PolicyState, int, float, float], bool],
) -> PolicyKernel:
    """Return a kernel that sets `scores` [arm, lane] to 1 for the arms with the highest index, and 0 elsewhere.

    Args:
        compute_level: Returns the level at the current step.
        compute_cost: Returns an arm's cost and its derivative.
        guess_root: `(state, flat_index, level)` returns log odds near the root, at which the cost is
            increasing, or `MAX_LOG_ODDS` if the index is a mean of exactly 1.
        is_cost_below: `(state, flat_index, log_odds, level)` is a cheap sufficient condition for the cost at
            `log_odds` to be below `level`. It may always return False.
    """

    @jit_inline
    def tighten_bound(state: PolicyState, flat_index: int, log_odds: float, level: float) -> float:
        """Cache the tangent at `log_odds`, write its bound to `scores`, and return the cost at `log_odds`."""
        cost, cost_slope = compute_cost(state, flat_index, log_odds)
        bound_slope = 1 / max(cost_slope, 1e-200)
        get_arm_field(state, _INTERCEPT)[flat_index] = log_odds - cost * bound_slope
        get_arm_field(state, _SLOPE)[flat_index] = bound_slope
        state.scores[flat_index] = min(log_odds + (level - cost) * bound_slope, MAX_LOG_ODDS / 2)
        return cost

    @jit_inline
    def initialize_bound(state: PolicyState, flat_index: int, level: float) -> None:
        log_odds = guess_root(state, flat_index, level)
        if log_odds < MAX_LOG_ODDS:
            tighten_bound(state, flat_index, log_odds, level)
        else:
            state.scores[flat_index] = get_arm_field(state, _INTERCEPT)[flat_index] = MAX_LOG_ODDS

    @jit_entry
    def compute_scores(state: PolicyState) -> None:
        level, scores = compute_level(state), state.scores
        # Until the last loop, `scores` holds each arm's upper bound at this level.
        for flat_index in range(state.flat_size):
            intercept = get_arm_field(state, _INTERCEPT)[flat_index]
            bound = min(intercept + level * get_arm_field(state, _SLOPE)[flat_index], MAX_LOG_ODDS / 2)
            scores[flat_index] = (
                (intercept if intercept >= MAX_LOG_ODDS else bound)
                if state.eligible[flat_index]
                else -math.inf
            )
        for lane in range(state.lane_count):
            leader, runner_up_bound = _find_leader_and_runner_up(state, lane)
            if runner_up_bound >= MAX_LOG_ODDS:
                for flat_index in range(lane, state.flat_size, state.lane_count):
                    if scores[flat_index] == _NO_BOUND:
                        initialize_bound(state, flat_index, level)
                leader, runner_up_bound = _find_leader_and_runner_up(state, lane)
            is_tied = runner_up_bound == MAX_LOG_ODDS
            # The leader wins if its cost at the runner-up's bound is below the level. If it is above, the
            # tangent there lowers the leader's bound below the runner-up's, and the search repeats.
            while not (
                is_tied
                or runner_up_bound == -math.inf
                or is_cost_below(state, leader, runner_up_bound, level)
            ):
                excess = tighten_bound(state, leader, runner_up_bound, level) - level
                if excess < -_TOLERANCE:
                    break
                is_tied = excess <= _TOLERANCE or scores[leader] >= runner_up_bound
                if not is_tied:
                    for flat_index in range(lane, state.flat_size, state.lane_count):
                        if _has_same_statistics(state, flat_index, leader):
                            scores[flat_index] = min(scores[flat_index], scores[leader])
                    leader, runner_up_bound = _find_leader_and_runner_up(state, lane)
            # In a tie, any other arm whose index reaches the runner-up's bound is maximal too.
            for flat_index in range(lane, state.flat_size, state.lane_count):
                is_maximal = _has_same_statistics(state, flat_index, leader)
                if is_tied and not is_maximal and state.eligible[flat_index]:
                    is_maximal = (
                        scores[flat_index] == MAX_LOG_ODDS
                        if runner_up_bound == MAX_LOG_ODDS
                        else compute_cost(state, flat_index, runner_up_bound)[0] <= level + 1e-9
                    )
                scores[flat_index] = is_maximal

    return compute_scores
