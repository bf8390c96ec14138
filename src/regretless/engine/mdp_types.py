"""The types that problems, planners and agents for tabular MDPs share.

A *pair* is a state and an action, with the index `state * action_count + action`. With S states, successor S
is the terminal state, so a vector of state values has S + 1 entries.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from regretless.core.errors import InputError
from regretless.core.types import FloatArray, IntArray
from regretless.engine.state_schema import (
    ACTION,
    PAIR,
    RUN,
    STATE,
    SUCCESSOR,
)
from regretless.jit.decorators import jit_inline
from regretless.numerics.counter_rng import RandomBits, sample_integer

MAX_PAIRS = 20_000_000
MAX_EPISODE_LENGTH = 10**6

StepCount = Annotated[int, Meta(ge=1, le=MAX_EPISODE_LENGTH)]


class MdpSpec(NamedTuple):
    """The properties of an MDP that an agent knows in advance."""

    state_count: int
    action_count: int
    min_reward: float  # The range of mean rewards; infinite if it is unknown.
    max_reward: float
    episode_length: int = 0  # The number of steps after which an episode is truncated; 0 for never.
    can_terminate: bool = False  # Whether the terminal state is reachable.
    horizon: int = 0  # The total number of steps; 0 if it is unknown.
    mean_rewards: FloatArray | None = None  # [pair] Set only for an agent that requires known rewards.

    @property
    def pair_count(self) -> int:
        return self.state_count * self.action_count

    @property
    def axis_lengths(self) -> dict[str, int]:
        """The length of each axis that an agent's state schema can name."""
        return {
            RUN: 1,
            STATE: self.state_count,
            SUCCESSOR: self.state_count + 1,
            ACTION: self.action_count,
            PAIR: self.pair_count,
        }

    def get_reward_range(self, policy_name: str) -> tuple[float, float]:
        """Return the reward range, or raise `InputError` naming `policy_name` if it is unknown."""
        if not math.isfinite(self.max_reward):
            raise InputError(
                f"{policy_name} requires the range of rewards; set reward_range=LOW,HIGH on the problem "
                "(rewards=(low, high) on an Agent), or use auto"
            )
        return self.min_reward, self.max_reward

    def compute_max_value(self, policy_name: str, discount: float) -> float:
        """Return an upper bound on any state's value. With negative rewards, terminating at once attains it."""
        max_reward = self.get_reward_range(policy_name)[1]
        return max(max_reward / (1 - discount), max_reward if self.can_terminate else -math.inf)


class SparseMdp(NamedTuple):
    """An MDP in compressed sparse rows: each pair has a contiguous row of entries, one for each successor."""

    row_starts: IntArray  # [pair] The index of the pair's first entry.
    row_lengths: IntArray  # [pair] The number of its entries.
    successors: IntArray  # [entry] The next state.
    weights: FloatArray  # [entry] The transition's probability or observed count.
    weight_sums: FloatArray  # [pair] The sum of the pair's `weights`.
    mean_rewards: FloatArray  # [pair] The mean immediate reward.
    action_count: int


class Transition(NamedTuple):
    """One step of experience."""

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool  # The episode reached the terminal state, whose value is 0.
    truncated: bool  # The episode reached its step limit; `next_state` keeps its value.


def validate_mdp_size(state_count: int, action_count: int) -> None:
    """Raise `InputError` if the MDP has more than `MAX_PAIRS` state-action pairs."""
    if state_count * action_count > MAX_PAIRS:
        raise InputError(
            f"{state_count:,} states × {action_count:,} actions is too large for a table: the limit is "
            f"{MAX_PAIRS:,} pairs; use fewer states or actions"
        )


@jit_inline(native_only=True)
def find_max_score(scores: FloatArray, start: int, count: int) -> float:
    """Return the maximum of `scores[start : start + count]`. Unsigned indices skip Numba's wraparound check."""
    max_score = scores[np.uint64(start)]
    for offset in range(1, count):
        max_score = max(max_score, scores[np.uint64(start + offset)])
    return max_score


@jit_inline(native_only=True)
def select_argmax(scores: FloatArray, start: int, count: int, random_bits: RandomBits) -> int:
    """Return the argmax of `scores[start : start + count]`, relative to `start`, breaking ties uniformly."""
    max_score, argmax, tie_count = find_max_score(scores, start, count), 0, 0
    for offset in range(count):
        is_max = scores[np.uint64(start + offset)] == max_score
        argmax = offset if is_max else argmax
        tie_count += is_max
    if tie_count > 1:
        ties_to_skip = sample_integer(random_bits, tie_count)
        for offset in range(count):
            ties_to_skip -= scores[start + offset] == max_score
            if ties_to_skip < 0:
                return offset
    return argmax
