"""The true model of an MDP, as a validated list of transitions, and the kernels that sample from it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regretless.core.errors import InputError
from regretless.core.limits import MAX_MAGNITUDE
from regretless.core.types import Array, FloatArray, IntArray
from regretless.core.validation import to_array
from regretless.engine.mdp_types import SparseMdp, validate_mdp_size
from regretless.jit.decorators import jit_inline
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.numerics.samplers import sample_normal
from regretless.planning.optimal_return import OptimalReturnSolver

_SUM_TOLERANCE = 1.5e-3  # On a sum of probabilities. It accepts 3 × 0.333.


class TransitionTable(NamedTuple):
    """An MDP in the form that the sampling kernels read, with one row per transition.

    The start distribution is stored as one more pair after the last. Its rows have no `reward` or `terminated`.
    """

    row_offsets: IntArray  # [pair + 2]: pair p has the rows from row_offsets[p] up to row_offsets[p + 1]
    cumulative_probability: FloatArray  # [row]: the probability of this row and the pair's earlier ones
    next_state: IntArray  # [row]
    reward: FloatArray  # [row]: the mean
    terminated: Array  # [row]
    noise_std: float  # The standard deviation of the Normal noise on rewards.
    action_count: int
    episode_length: int  # 0 for no limit.


@jit_inline(native_only=True)
def _sample_row(table: TransitionTable, pair: int, random_bits: RandomBits) -> int:
    """Sample a row of `pair` by inverting its CDF: a binary search, and then a scan of at most 8 rows."""
    uniform_sample = sample_uniform(random_bits)
    low, high = table.row_offsets[np.uint64(pair)], table.row_offsets[np.uint64(pair + 1)] - 1
    while high - low > 8:
        middle = (low + high) >> 1
        low, high = (
            (middle + 1, high) if table.cumulative_probability[middle] < uniform_sample else (low, middle)
        )
    below_count = 0
    while high > low:  # Unlike an early exit, counting has no branch to mispredict.
        high -= 1
        below_count += table.cumulative_probability[np.uint64(high)] < uniform_sample
    return low + below_count


@jit_inline(cache=True, allocates=False)
def sample_start(table: TransitionTable, random_bits: RandomBits) -> int:
    """Sample the first state of an episode."""
    return table.next_state[_sample_row(table, len(table.row_offsets) - 2, random_bits)]


@jit_inline(cache=True, allocates=False)
def sample_step(table: TransitionTable, pair: int, random_bits: RandomBits) -> tuple[int, float, bool]:
    """Sample a transition of `pair`, and return its next state, its reward and whether it terminates."""
    row = np.uint64(_sample_row(table, pair, random_bits))
    noise = table.noise_std * sample_normal(draw_bits(random_bits, 0)) if table.noise_std else 0.0
    return table.next_state[row], table.reward[row] + noise, table.terminated[row]


class TabularDynamics:
    """The transitions of an MDP, with one row per transition, sorted by state and action.

    Rows of one state and action may repeat a next state, with different rewards; their probabilities add up.
    A state that is only entered by a terminating transition needs no rows.

    Args:
        state_count: The number of states.
        action_count: The number of actions.
        columns: State, action, next state, probability, mean reward and terminated, broadcast together.
        start: The start state, or a probability for each state.
        episode_length: The steps after which an episode is truncated, or 0 for no limit.
        noise_std: The standard deviation of the Normal noise on rewards.
        names: The state names and the action names. The default is their indices.

    Attributes:
        state_names: The name of each state, by index.
        action_names: The name of each action, by index.

    Raises:
        InputError: The MDP is too large, or a transition or `start` is invalid.
    """

    def __init__(
        self,
        state_count: int,
        action_count: int,
        columns: Iterable[ArrayLike],
        start: ArrayLike = 0,
        *,
        episode_length: int = 0,
        noise_std: float = 0.0,
        names: tuple[Sequence[int | str], Sequence[int | str]] | None = None,
    ) -> None:
        validate_mdp_size(state_count, action_count)
        self.state_count, self.action_count = state_count, action_count
        self.episode_length, self.noise_std = episode_length, noise_std
        self.state_names: Sequence[int | str] = names[0] if names else range(state_count)
        self.action_names: Sequence[int | str] = names[1] if names else range(action_count)
        self.start_distribution = _build_start_distribution(start, state_count)
        arrays = list(
            map(np.asarray, columns, (np.int64, np.int64, np.int64, float, float, bool), strict=False)
        )
        shape = np.broadcast(*arrays).shape
        pair, next_state, probability, reward, terminated = (
            np.full(shape, column).ravel() for column in (arrays[0] * action_count + arrays[1], *arrays[2:])
        )
        self._validate_rows(
            pair, (next_state >= 0) & (next_state < state_count), "has a next state that does not exist"
        )
        self._validate_rows(pair, probability >= 0, "has a probability that is negative or not a number")
        self._validate_rows(pair, np.abs(reward) <= MAX_MAGNITUDE, "has a reward that is not a finite number")

        # A state with no rows is allowed if no action is ever taken in it. Its pairs get a terminating self-loop.
        probability_sums = np.bincount(pair, probability, state_count * action_count)
        needs_rows = self.start_distribution > 0
        needs_rows[next_state[(probability > 0) & ~terminated]] = True
        has_rows = probability_sums.reshape(state_count, action_count).any(axis=1)
        is_unused_pair = np.repeat(~needs_rows & ~has_rows, action_count)
        self._validate_probability_sums(np.where(is_unused_pair, 1.0, probability_sums))

        is_possible, unused_pairs = probability > 0, np.flatnonzero(is_unused_pair)
        self.reward_bounds = float(reward[is_possible].min()), float(reward[is_possible].max())
        self.terminates = bool(terminated[is_possible].any())
        order = np.concatenate([pair[is_possible], unused_pairs]).argsort(kind="stable")

        def build_column(values: Array, unused_pair_values: ArrayLike) -> Array:
            return np.concatenate([values, np.full(unused_pairs.shape, unused_pair_values)])[order]

        self.pair_index = build_column(pair[is_possible], unused_pairs)
        self.next_state = build_column(next_state[is_possible], unused_pairs // action_count)
        self.probability = build_column(probability[is_possible] / probability_sums[pair[is_possible]], 1.0)
        self.reward = build_column(reward[is_possible], 0.0)
        self.terminated = build_column(terminated[is_possible], True)
        self.row_offsets = self.pair_index.searchsorted(np.arange(state_count * action_count + 1))

    def _format_pair(self, pair: int) -> str:
        state, action = divmod(int(pair), self.action_count)
        return f"action {self.action_names[action]!r:.40} in state {self.state_names[state]!r:.40}"

    def _validate_rows(self, pairs: IntArray, is_valid: Array, message: str) -> None:
        if not is_valid.all():
            raise InputError(f"{self._format_pair(pairs[is_valid.argmin()])} {message}; correct it")

    def _validate_probability_sums(self, sums: FloatArray) -> None:
        is_invalid = np.abs(sums - 1) > _SUM_TOLERANCE
        if is_invalid.any():
            pair = int(is_invalid.argmax())
            if sums[pair]:
                raise InputError(
                    f"the probabilities of {self._format_pair(pair)} sum to {sums[pair]:.6g}; make them sum to 1"
                )
            raise InputError(
                f"{self._format_pair(pair)} has no transitions; check the spelling, since a state needs "
                "transitions for every action unless entering it terminates the episode"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimal_return_solver"}

    @cached_property
    def planning_model(self) -> SparseMdp:
        """The MDP in the form that planners read, with a termination as successor S."""
        pair_count = self.state_count * self.action_count
        successors = np.where(self.terminated, self.state_count, self.next_state)
        mean_rewards: Array = np.bincount(self.pair_index, self.probability * self.reward, pair_count)
        row_lengths = np.diff(self.row_offsets)
        return SparseMdp(
            self.row_offsets[:-1],
            row_lengths,
            successors,
            self.probability,
            np.ones(pair_count),
            mean_rewards,
            self.action_count,
        )

    @cached_property
    def transition_table(self) -> TransitionTable:
        """The MDP in the form that `sample_start` and `sample_step` read."""
        start_states = np.flatnonzero(self.start_distribution)
        row_offsets = np.append(self.row_offsets, self.row_offsets[-1] + len(start_states))
        cumulative_sum = np.concatenate(
            [[0.0], self.probability, self.start_distribution[start_states]]
        ).cumsum()
        cumulative_probability = cumulative_sum[1:] - np.repeat(
            cumulative_sum[row_offsets[:-1]], np.diff(row_offsets)
        )
        outcomes = np.append(self.next_state, start_states), self.reward, self.terminated
        return TransitionTable(
            row_offsets,
            cumulative_probability,
            *outcomes,
            self.noise_std,
            self.action_count,
            self.episode_length,
        )

    @cached_property
    def optimal_return_solver(self) -> OptimalReturnSolver:
        return OptimalReturnSolver(self.planning_model, self.start_distribution, self.episode_length)


def _build_start_distribution(start: ArrayLike, state_count: int) -> FloatArray:
    start_array = to_array(start)
    if start_array.shape == () and start_array.dtype.kind in "iu" and 0 <= start_array < state_count:
        return (np.arange(state_count) == start_array).astype(float)
    is_numeric_vector = start_array.shape == (state_count,) and start_array.dtype.kind in "biuf"
    if is_numeric_vector and start_array.min() >= 0 and abs(start_array.sum() - 1) <= _SUM_TOLERANCE:
        return start_array.astype(float) / start_array.sum()
    raise InputError(
        f"`start` must be a state from 0 to {state_count - 1}, or {state_count} probabilities that sum to 1, "
        f"not {start_array.tolist()!r:.60}"
    )
