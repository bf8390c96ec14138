"""The Bayes-adaptive MDP of a Bernoulli bandit, solved exactly by backward induction.

An information state is each arm's counts of successes and failures. The counts of all arms but the last form
the *outer state*. A *layer* holds the outer states with the same total of pulls, ranked in the combinatorial
number system. Each outer state has a *triangle* of the last arm's states: row r holds those with r pulls, by
number of successes. The inner loops run along rows, so they vectorise.
"""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray, IntArray
from regretless.core.validation import resolve_thread_count, validate_number
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import cast_pointer, offset_pointer
from regretless.planning.discounting import validate_horizon_and_discount

_TIE_TOLERANCE = 1e-12  # Values within this relative distance differ only by rounding.
_STATES_PER_TASK = 4_000_000
MAX_TABLE_ARMS = 8  # A state's optimal arms are stored as the bits of one byte.


@jit_inline
def _get_row_offset(remaining_pulls: int, row: int) -> int:
    """Return the offset of `row` in a triangle whose longest row is `remaining_pulls`. Row -1 gives its size.

    Long rows come first, because they are solved first and forward reads are fastest.
    """
    return ((remaining_pulls + 1) * (remaining_pulls + 2) - (row + 1) * (row + 2)) >> 1


def _build_rank_terms(arm_count: int, horizon: int) -> IntArray:
    """Return C(total + j, j + 1) as [j, total]. A rank is the sum of these over a state's cumulative counts."""
    return np.array(
        [[math.comb(total + j, j + 1) for total in range(horizon + 2)] for j in range(2 * arm_count - 3)]
    )


@jit_function(allocates=True)
def _decode_rank(
    rank_terms: IntArray, rank: int, pulls: int, cumulative_counts: IntArray, child_ranks: IntArray
) -> None:
    """Decode the outer state with `rank` in the layer `pulls`.

    Its counts are the successes and failures of arm 0, then of arm 1, and so on. `cumulative_counts[j]` gets
    the sum of the first j counts, and `child_ranks[j]` the rank in the next layer after count j is
    incremented.
    """
    cumulative_counts[-1], child_ranks[-1] = pulls, rank
    for j in range(len(rank_terms) - 1, -1, -1):
        total = cumulative_counts[j + 2]
        while rank_terms[j, total] > rank:
            total -= 1
        rank -= rank_terms[j, total]
        cumulative_counts[j + 1], child_ranks[j] = (
            total,
            child_ranks[j + 1] + rank_terms[j, total + 1] - rank_terms[j, total],
        )


@jit_entry(fastmath="contract")
def _solve_states(
    priors: FloatArray,
    discount: float,
    terminal_factor: float,
    rank_terms: IntArray,
    pulls: int,
    remaining_pulls: int,
    first_rank: int,
    next_layer: FloatArray,
    values: FloatArray,
    best_arm_masks: Array,
    cumulative_counts: IntArray,
    child_ranks: IntArray,
    means: FloatArray,
    last_alphas: FloatArray,
) -> None:
    """Apply the Bellman backup V = maxₐ (pₐ + γ (pₐ V(success) + (1 - pₐ) V(failure))) to a range of outer states.

    pₐ is arm a's posterior mean. Pulling the last arm leads to the next row of the same triangle; pulling
    another leads to the same position in `next_layer`.

    Args:
        priors: [arm, 2], the Beta parameters.
        discount: γ.
        terminal_factor: A state at the horizon has the value `terminal_factor` × its highest mean.
        rank_terms: The result of `_build_rank_terms`.
        pulls: The total pulls of the layer's outer states.
        remaining_pulls: The horizon minus `pulls`.
        first_rank: The rank of the outer state of `values[0]`.
        next_layer: [outer state, triangle], the values of the layer `pulls + 1`.
        values: The output, [outer state, triangle].
        best_arm_masks: An output shaped like `values`, with one bit per optimal arm. Skipped if empty.
        cumulative_counts: Scratch for `_decode_rank`.
        child_ranks: Scratch for `_decode_rank`.
        means: Scratch [arm] for the posterior means.
        last_alphas: [successes], the last arm's posterior α.
    """
    last_arm = len(priors) - 1
    for state in range(len(values)):
        _decode_rank(rank_terms, first_rank + state, pulls, cumulative_counts, child_ranks)
        highest_mean = 0.0
        for arm in range(last_arm):
            alpha = priors[arm, 0] + cumulative_counts[2 * arm + 1] - cumulative_counts[2 * arm]
            means[arm] = alpha / (
                priors[arm, 0] + priors[arm, 1] + cumulative_counts[2 * arm + 2] - cumulative_counts[2 * arm]
            )
            highest_mean = max(highest_mean, means[arm])
        for row in range(remaining_pulls, -1, -1):
            row_offset = _get_row_offset(remaining_pulls, row)
            inverse_count = 1 / (priors[last_arm, 0] + priors[last_arm, 1] + row)
            row_values = values[state, row_offset : row_offset + row + 1]
            if row == remaining_pulls:
                for successes in range(len(row_values)):
                    row_values[successes] = terminal_factor * max(
                        highest_mean, last_alphas[successes] * inverse_count
                    )
                continue
            next_row = values[state, _get_row_offset(remaining_pulls, row + 1) :]
            next_layer_offset = _get_row_offset(remaining_pulls - 1, row)
            success_values = next_layer[child_ranks[0], next_layer_offset:]
            failure_values = next_layer[child_ranks[1], next_layer_offset:]
            mean = means[0]
            for successes in range(len(row_values)):
                last_arm_value = _compute_pull_value(
                    last_alphas[successes] * inverse_count,
                    next_row[successes + 1],
                    next_row[successes],
                    discount,
                )
                row_values[successes] = _select_max(
                    last_arm_value,
                    _compute_pull_value(mean, success_values[successes], failure_values[successes], discount),
                )
            for arm in range(1, last_arm):
                success_values = next_layer[child_ranks[2 * arm], next_layer_offset:]
                failure_values = next_layer[child_ranks[2 * arm + 1], next_layer_offset:]
                mean = means[arm]
                for successes in range(len(row_values)):
                    row_values[successes] = _select_max(
                        row_values[successes],
                        _compute_pull_value(
                            mean, success_values[successes], failure_values[successes], discount
                        ),
                    )
            if best_arm_masks.size:
                masks = best_arm_masks[state, row_offset:]
                for successes in range(len(row_values)):
                    last_arm_value = _compute_pull_value(
                        last_alphas[successes] * inverse_count,
                        next_row[successes + 1],
                        next_row[successes],
                        discount,
                    )
                    masks[successes] = (
                        last_arm_value >= row_values[successes] * (1 - _TIE_TOLERANCE)
                    ) << last_arm
                for arm in range(last_arm):
                    success_values = next_layer[child_ranks[2 * arm], next_layer_offset:]
                    failure_values = next_layer[child_ranks[2 * arm + 1], next_layer_offset:]
                    for successes in range(len(row_values)):
                        masks[successes] |= (
                            _compute_pull_value(
                                means[arm], success_values[successes], failure_values[successes], discount
                            )
                            >= row_values[successes] * (1 - _TIE_TOLERANCE)
                        ) << arm


@jit_inline
def _select_max(x: float, y: float) -> float:
    return x if x > y else y  # One instruction, unlike `max`, which handles NaN.


@jit_inline(fastmath="contract")
def _compute_pull_value(mean: float, success_value: float, failure_value: float, discount: float) -> float:
    return mean + discount * (failure_value + mean * (success_value - failure_value))


def _get_layer_shape(arm_count: int, horizon: int, pulls: int) -> tuple[int, int]:
    """Return (outer state count, triangle size) for the layer whose outer states have `pulls` pulls."""
    return math.comb(pulls + 2 * arm_count - 3, pulls), (horizon - pulls + 1) * (horizon - pulls + 2) // 2


def _validate_layer_size(arm_count: int, horizon: int, stores_table: bool) -> int:
    """Return the largest layer's size. Raises `InputError` if two layers and any table do not fit in memory."""

    def count_states(pulls: int, count_slots: int) -> float:
        """Return the number of ways to split `pulls` among `count_slots` counts, as a float that cannot overflow."""
        return math.exp(
            min(math.lgamma(pulls + count_slots) - math.lgamma(pulls + 1) - math.lgamma(count_slots), 300)
        )

    peak_pulls = round(horizon * (2 * arm_count - 3) / (2 * arm_count - 1))
    candidate_pulls = range(max(0, peak_pulls - 3), min(horizon, peak_pulls + 3) + 1)
    layer_bytes = 16 * max(
        count_states(pulls, 2 * arm_count - 2) * count_states(horizon - pulls, 3) for pulls in candidate_pulls
    )
    require_memory(
        layer_bytes + stores_table * count_states(horizon, 2 * arm_count + 1),
        f"solving {arm_count:,} arms exactly over {horizon:,} pulls",
        "use fewer arms or pulls, or an index policy (gittins, finite-gittins)",
    )
    return max(math.prod(_get_layer_shape(arm_count, horizon, pulls)) for pulls in candidate_pulls)


def _solve_by_induction(
    priors: FloatArray,
    horizon: int,
    discount: float,
    terminal_factor: float,
    thread_count: int,
    best_arm_masks: Array,
) -> FloatArray:
    """Solve all layers from the horizon back to the prior, and return [arm]: the value of pulling each arm first.

    Only two layers of values are in memory at a time. `best_arm_masks`, unless empty, receives one byte per
    state.
    """
    arm_count = len(priors)
    buffers = np.empty((2, _validate_layer_size(arm_count, horizon, False)))
    rank_terms, last_alphas = _build_rank_terms(arm_count, horizon), priors[-1, 0] + np.arange(horizon + 1)

    def solve_chunk(
        pulls: int, next_layer: FloatArray, values: FloatArray, masks: Array, chunk_size: int, first_rank: int
    ) -> None:
        ranks = slice(first_rank, first_rank + chunk_size)
        scratch = (
            np.zeros(2 * arm_count - 1, np.int64),
            np.zeros(2 * arm_count - 2, np.int64),
            np.empty(arm_count),
            last_alphas,
        )
        arguments = priors, discount, terminal_factor, rank_terms, pulls, horizon - pulls, first_rank
        _solve_states(*arguments, next_layer, values[ranks], masks[ranks], *scratch)

    values = next_layer = np.empty((0, 0))
    mask_end = len(best_arm_masks)
    with ThreadPoolExecutor(thread_count) as pool:
        for pulls in range(horizon, -1, -1):
            shape = _get_layer_shape(arm_count, horizon, pulls)
            size, chunk_size = math.prod(shape), max(1, _STATES_PER_TASK // shape[1])
            next_layer, values = values, buffers[pulls % 2, :size].reshape(shape)
            masks = (
                best_arm_masks[mask_end - size : mask_end].reshape(shape)
                if best_arm_masks.size
                else np.empty((0, 0), np.uint8)
            )
            mask_end -= size
            task = functools.partial(solve_chunk, pulls, next_layer, values, masks, chunk_size)
            list((pool.map if chunk_size < shape[0] else map)(task, range(0, shape[0], chunk_size)))
    # In the layer with one pull, ranks are in reverse order of the counts. A triangle ends with row 1
    # (failure, success) and row 0.
    success_values = np.r_[next_layer[::-2, -1], values[0, -2]]
    failure_values = np.r_[next_layer[-2::-2, -1], values[0, -3]]
    means = priors[:, 0] / priors.sum(axis=1)
    return means + discount * (means * success_values + (1 - means) * failure_values)


@functools.lru_cache(maxsize=2)
def build_best_arm_table(
    arm_count: int, prior: tuple[float, float], horizon: int, discount: float
) -> FloatArray:
    """Return the table for `get_best_arm_mask`: the layer offsets, the rank terms, and one mask byte per state.

    The offsets and each row of rank terms take `horizon + 2` floats. The bytes are packed into the remaining
    floats.
    """
    _validate_layer_size(arm_count, horizon, True)
    layer_offsets = np.cumsum(
        [0] + [math.prod(_get_layer_shape(arm_count, horizon, pulls)) for pulls in range(horizon + 1)]
    )
    header = np.r_[layer_offsets, _build_rank_terms(arm_count, horizon).ravel()]
    table = np.zeros(len(header) + layer_offsets[-1] // 8 + 1)
    table[: len(header)] = header
    best_arm_masks = table[len(header) :].view(np.uint8)[: layer_offsets[-1]]
    _solve_by_induction(
        np.array([prior] * arm_count), horizon, discount, 0.0, resolve_thread_count(), best_arm_masks
    )
    return table


@jit_inline
def get_best_arm_mask(table: FloatArray, outcome_counts: IntArray, arm_count: int, horizon: int) -> int:
    """Return a state's optimal arms as a bit mask, or 0 at or past the horizon.

    `outcome_counts` is [arm, 2], flattened: each arm's successes and failures.
    """
    last_arm_offset, header_row_length = 2 * arm_count - 2, horizon + 2
    pulls, rank, row = 0, 0, outcome_counts[last_arm_offset] + outcome_counts[last_arm_offset + 1]
    for j in range(last_arm_offset):
        pulls += outcome_counts[j]
        if pulls + row >= horizon:
            return 0
        rank += int(table[(j + 1) * header_row_length + pulls]) if j < last_arm_offset - 1 else 0
    remaining_pulls = horizon - pulls
    position = (
        int(table[pulls])
        + rank * _get_row_offset(remaining_pulls, -1)
        + _get_row_offset(remaining_pulls, row)
        + outcome_counts[last_arm_offset]
    )
    return cast_pointer(offset_pointer(table, last_arm_offset * header_row_length), np.uint8)[position]


class BayesAdaptiveBandit:
    """The exact solution of a Bernoulli bandit whose arms have independent Beta priors.

    Set `horizon`, `discount`, or both.

    >>> solved = BayesAdaptiveBandit([(1, 1), (6, 5)], horizon=10)
    >>> solved.best_arm, round(solved.value, 3)
    (0, 6.072)

    Args:
        priors: The (alpha, beta) parameters of each arm's prior, for at least two arms.
        horizon: The number of pulls, or None for an infinite horizon.
        discount: The discount factor per pull, or None for no discounting.
        tolerance: The maximum error of the values when `horizon` is None.
        threads: The number of threads, or None for one per available CPU.

    Attributes:
        value: The optimal expected total reward, discounted if `discount` is set.
        action_values: For each arm, the optimal expected total reward if that arm is pulled first.
        best_arm: The index of the optimal first arm; the lowest, if several tie.

    Raises:
        InputError: If an argument is invalid, `horizon` and `discount` are both None, or the solution would
            exceed the memory limit.
    """

    def __init__(
        self,
        priors: Sequence[tuple[float, float]],
        *,
        horizon: int | None = None,
        discount: float | None = None,
        tolerance: float = 1e-6,
        threads: int | None = None,
    ) -> None:
        try:
            pairs = [(alpha, beta) for alpha, beta in priors]
        except TypeError, ValueError:
            pairs = []
        if len(pairs) < 2:
            raise InputError(
                "priors must be (alpha, beta) pairs for at least two arms, such as [(1, 1), (2, 5)], "
                f"not {priors!r:.80}"
            )
        self._priors = np.array(
            [
                [validate_number("each parameter in priors", parameter, 1e-100, 1e100) for parameter in pair]
                for pair in pairs
            ]
        )
        steps, self._discount = validate_horizon_and_discount(discount, horizon)
        self._threads = resolve_thread_count(threads)
        self._terminal_factor = 0.0
        if steps == math.inf:
            # Truncate learning at the depth beyond which the discounted reward is below `tolerance`.
            self._terminal_factor = 1 / (1 - self._discount)
            relative_tolerance = validate_number("tolerance", tolerance, 1e-15, 0.5) / self._terminal_factor
            steps = (
                math.ceil(math.log(relative_tolerance) / math.log(self._discount)) if self._discount else 1
            )
        self._depth = int(steps)
        self.action_values = self._solve_to_depth(self._depth)
        self.value = float(self.action_values.max())
        self.best_arm = int(np.argmax(self.action_values >= self.value * (1 - _TIE_TOLERANCE)))

    def _solve_to_depth(self, depth: int) -> FloatArray:
        return _solve_by_induction(
            self._priors, depth, self._discount, self._terminal_factor, self._threads, np.empty(0, np.uint8)
        )

    @functools.cached_property
    def information_values(self) -> FloatArray:
        """For each arm, the value of observing its first reward, compared with pulling it without observing it.

        With a horizon, the first access solves the problem again with one pull fewer.
        """
        uninformed_value = (
            self.value
            if self._terminal_factor
            else self._solve_to_depth(self._depth - 1).max()
            if self._depth > 1
            else 0.0
        )
        means = self._priors[:, 0] / self._priors.sum(axis=1)
        return np.maximum(self.action_values - means - self._discount * uninformed_value, 0.0)
