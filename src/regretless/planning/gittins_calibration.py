"""An arm's index by calibration: the constant reward per pull, `rate`, at which retiring is as valuable as pulling.

Both solvers run backward induction on the one-armed problem "pull, or retire permanently". They group pulls
into *blocks* of about `coarseness` times the pulls made so far, so that a billion pulls take a few hundred
steps. With a `coarseness` of 0 every block is one pull. A *level* is the start of a block.
"""

import math

import numpy as np

from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.numerics.elementary_functions import exp

_TAIL_STDS = 7.0  # States beyond this many standard deviations are negligible.


@jit_inline
def _sum_discounts(pulls: float, discount: float) -> float:
    """Return 1 + γ + … + γ^(pulls - 1), the present value of a reward of 1 per pull."""
    return pulls if discount == 1 else -math.expm1(pulls * math.log(discount)) / (1 - discount)


@jit_function(allocates=True)
def _build_schedule(horizon: float, discount: float, coarseness: float, tolerance: float) -> FloatArray:
    """Return [level]: the numbers of pulls after which the arm may be retired. Later learning is neglected."""
    last_pull = horizon - 1
    if discount < 1:
        last_pull = min(last_pull, math.log(tolerance * (1 - discount)) / math.log(discount))
    pulls = [0.0, 1.0]
    while pulls[-1] < last_pull:
        pulls.append(pulls[-1] + min(1 + np.floor(coarseness * pulls[-1]), np.ceil(last_pull - pulls[-1])))
    return np.array(pulls)


@jit_function(allocates=True)
def _compute_lattice(
    alpha: float, beta: float, rate: float, schedule: FloatArray, level: int
) -> tuple[float, float, int]:
    """Return the numbers of further successes to solve at `level`, as (minimum, spacing, state count)."""
    pulls, count = schedule[level], alpha + beta + schedule[level]
    if level == 0:
        return 0.0, 1.0, 1
    reward_variance = rate * (1 - rate)
    spacing = max(1.0, np.ceil(math.sqrt(2.5 * reward_variance * (pulls - schedule[level - 1]))))
    # Keep the states that are reachable and whose mean can still cross `rate`. The additive margins allow for
    # the tails of rare events, which are heavier than Normal ones.
    mean = alpha / (alpha + beta)
    reachable_margin = _TAIL_STDS * (
        math.sqrt(max(reward_variance, mean * (1 - mean)) * pulls * count / (alpha + beta))
        + 3 * count / (alpha + beta)
    )
    crossing_margin = _TAIL_STDS * (
        math.sqrt(reward_variance * count * (1 - count / (alpha + beta + schedule[-1]))) + 1 + spacing
    )
    min_successes = max(
        0.0, np.floor(max(mean * pulls - reachable_margin, rate * count - alpha - crossing_margin))
    )
    max_successes = min(pulls, mean * pulls + reachable_margin, rate * count - alpha + crossing_margin)
    return min_successes, spacing, max(0, int((max_successes - min_successes) / spacing) + 1)


@jit_function(allocates=True, fastmath="contract")
def _improve_rate(
    alpha: float, beta: float, rate: float, horizon: float, discount: float, schedule: FloatArray
) -> float:
    """Return the discounted reward per pull of the stopping rule that is optimal against retiring at `rate`.

    Backward induction computes gain = max(0, block_weight × (mean - rate) + block_discount × E[next gain]),
    together with the expected discounted pulls. The first pull is compulsory. The result is rate + gain /
    pulls at the root.
    """
    max_size = 1
    for level in range(len(schedule) - 1):
        max_size = max(max_size, _compute_lattice(alpha, beta, rate, schedule, level)[2])
    # [state, 2]: the expected discounted gain over `rate`, and the expected discounted number of pulls.
    next_values, current_values = np.empty((max_size, 2)), np.empty((max_size, 2))
    next_min_successes, next_spacing, next_size = 0.0, 1.0, 0
    for level in range(len(schedule) - 2, -1, -1):
        min_successes, spacing, size = _compute_lattice(alpha, beta, rate, schedule, level)
        count, block_pulls = alpha + beta + schedule[level], schedule[level + 1] - schedule[level]
        block_weight, block_discount = _sum_discounts(block_pulls, discount), discount**block_pulls
        tail_weight = _sum_discounts(horizon - schedule[level + 1], discount)
        inverse_count, inverse_spacing = 1 / count, 1 / next_spacing
        variance_factor = block_pulls * (count + block_pulls) / (count + 1) * inverse_spacing**2
        for state in range(size - 1, -1, -1):
            successes = min_successes + state * spacing
            mean = (alpha + successes) * inverse_count
            # A trinomial step to three adjacent lattice states matches the block's mean and variance. For a
            # block of one pull, it reduces to the two exact outcomes.
            mean_position = (successes + block_pulls * mean - next_min_successes) * inverse_spacing
            center = np.floor(mean_position + 0.5)
            if next_spacing == 1:  # Keep all three among the feasible outcomes.
                center = max(
                    successes + 1 - next_min_successes,
                    min(center, successes + block_pulls - 1 - next_min_successes),
                )
            offset = mean_position - center
            second_moment = variance_factor * mean * (1 - mean) + offset * offset
            gain, pulls = block_weight * (mean - rate), block_weight
            for move, probability in (
                (-1, (second_moment - offset) / 2),
                (0, 1 - second_moment),
                (1, (second_moment + offset) / 2),
            ):
                target = int(center) + move
                if 0 <= target < next_size:
                    gain += block_discount * probability * next_values[np.uint64(target), 0]
                    pulls += block_discount * probability * next_values[np.uint64(target), 1]
                else:
                    # Outside the lattice, neglect further learning: pull to the horizon, or retire.
                    mean_excess = (alpha + next_min_successes + target * next_spacing) / (
                        count + block_pulls
                    ) - rate
                    gain += block_discount * probability * tail_weight * max(mean_excess, 0.0)
                    pulls += block_discount * probability * tail_weight * (mean_excess > 0)
            if gain <= 0 and level > 0:
                # All states with fewer successes retire too, including those below the lattice.
                for lower_state in range(state + 1):
                    current_values[lower_state, 0], current_values[lower_state, 1] = 0.0, 0.0
                break
            current_values[state, 0], current_values[state, 1] = gain, pulls
        next_values, current_values, next_min_successes, next_spacing, next_size = (
            current_values,
            next_values,
            min_successes,
            spacing,
            size,
        )
    return rate + next_values[0, 0] / next_values[0, 1]


@jit_entry(allocates=True)
def compute_beta_index(
    alpha: float,
    beta: float,
    horizon: float,
    discount: float,
    coarseness: float,
    tolerance: float,
    initial_rate: float,
) -> float:
    """Return the index of a Beta(alpha, beta) arm, by Dinkelbach's iteration from `initial_rate`.

    The index is the maximum over stopping rules of discounted reward / discounted pulls, which is the fixed
    point of `_improve_rate`. `tolerance` is relative to the posterior's width and the rate's distance from 0
    and 1.
    """
    schedule = _build_schedule(horizon, discount, coarseness, tolerance)
    rate = initial_rate
    for iteration in range(60):
        rate, previous_rate = _improve_rate(alpha, beta, rate, horizon, discount, schedule), rate
        # After the first iteration the rate can only increase, so a decrease is rounding error.
        change = rate - previous_rate if iteration else abs(rate - previous_rate)
        if change <= tolerance * min(rate, 1 - rate, math.sqrt(rate * (1 - rate) / (alpha + beta))):
            break
    return rate


_POINTS_PER_STD = 3  # Grid points per standard deviation of one block's change in the mean.
# The end weights of Gregory's sixth-order trapezoid rule.
_GREGORY_WEIGHTS = (
    95 / 288,
    317 / 240,
    23 / 30,
    793 / 720,
    157 / 160,
)


@jit_function(allocates=True, fastmath="reassociate")
def _convolve_with_normal(weighted_values: FloatArray, position: float, step_std: float) -> float:
    """Return E[V(position + step_std × Z)] for a standard normal Z, in grid units.

    `weighted_values` holds V on the grid, times the quadrature weights. V is 0 below the grid.
    """
    first_point = max(0, int(position - _TAIL_STDS * step_std))
    window = weighted_values[first_point : max(0, int(position + _TAIL_STDS * step_std))]
    total, exponent_factor = 0.0, -0.5 / step_std**2
    for point in range(len(window)):
        total += window[point] * exp(exponent_factor * (np.int32(point) + (first_point - position)) ** 2)
    return total / (step_std * math.sqrt(math.tau))


@jit_function(allocates=True)
def _find_stopping_boundary(
    weighted_values: FloatArray,
    grid_start: float,
    spacing: float,
    step_std: float,
    block_weight: float,
    block_discount: float,
) -> float:
    """Return the posterior mean m at which block_weight × m + block_discount × E[next value] = 0, by bisection."""
    low, high = -_TAIL_STDS * step_std, _TAIL_STDS * step_std
    for _ in range(36):
        middle = (low + high) / 2
        if (
            block_weight * (grid_start + middle * spacing)
            + block_discount * _convolve_with_normal(weighted_values, middle, step_std)
            > 0
        ):
            high = middle
        else:
            low = middle
    return grid_start + spacing * (low + high) / 2


@jit_entry(allocates=True)
def compute_normal_bonus(
    count: float, horizon: float, discount: float, coarseness: float, tolerance: float
) -> float:
    """Return index - mean for a Normal arm with a noise variance of 1 and a posterior variance of 1 / `count`.

    The index is translation-equivariant, so the retirement rate is fixed at 0, and the bonus is minus the
    root's stopping boundary. Backward induction computes V(m) = max(0, block_weight × m + block_discount ×
    E[next V]) over the posterior mean m. V is 0 up to a boundary and smooth above it. Each level's grid
    starts on its boundary, so the quadrature never crosses the kink. Far above the boundary, V is
    extrapolated linearly.
    """
    schedule = _build_schedule(horizon, discount, coarseness, tolerance)
    exact_point_count = int(
        _POINTS_PER_STD * (_TAIL_STDS + 2) * (2 + math.sqrt(min(len(schedule), 1 / coarseness)))
    )
    grid_size = 2 * exact_point_count + int(2 * _TAIL_STDS * _POINTS_PER_STD / math.sqrt(count))
    weighted_values, values = np.zeros(grid_size), np.empty(grid_size)
    grid_start = 0.0
    spacing = 1.0
    step_std = 1.0
    block_weight = _sum_discounts(horizon - schedule[-1], discount)
    block_discount = 0.0
    for level in range(len(schedule) - 2, -1, -1):
        level_count, block_pulls = count + schedule[level], schedule[level + 1] - schedule[level]
        # Tabulate the next level's value. The grid must resolve both the step that leads there and, after a
        # diffuse prior, the much smaller remaining uncertainty.
        next_step_std = _POINTS_PER_STD / math.sqrt(min(level_count, 1.0))
        next_spacing = math.sqrt(block_pulls / level_count / (level_count + block_pulls)) / next_step_std
        boundary = (
            _find_stopping_boundary(
                weighted_values, grid_start, spacing, step_std, block_weight, block_discount
            )
            if block_discount
            else 0.0
        )
        for point in range(2 * exact_point_count if level else grid_size):
            mean = boundary + point * next_spacing
            position = (mean - grid_start) / spacing
            if not block_discount:
                values[point] = block_weight * mean
            elif point < exact_point_count and position < 2 * exact_point_count - _TAIL_STDS * step_std:
                values[point] = block_weight * mean + block_discount * _convolve_with_normal(
                    weighted_values, position, step_std
                )
            else:
                values[point] = 2 * values[point - 1] - values[point - 2]
        for point in range(len(_GREGORY_WEIGHTS)):
            values[point] *= _GREGORY_WEIGHTS[point]
        weighted_values, values, grid_start, spacing, step_std = (
            values,
            weighted_values,
            boundary,
            next_spacing,
            next_step_std,
        )
        block_weight, block_discount = _sum_discounts(block_pulls, discount), discount**block_pulls
    return -_find_stopping_boundary(
        weighted_values, grid_start, spacing, step_std, block_weight, block_discount
    )
