"""The empirical model of an MDP, as sparse counts in which only observed transitions take memory."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from regretless.core.stored_values import MAX_EXACT_INTEGER
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import MdpSpec, SparseMdp, Transition
from regretless.engine.state_schema import ACTION, PER_STATE, STATE, StateField, StateSchema
from regretless.jit.decorators import jit_entry, jit_inline


class TransitionCounts(NamedTuple):
    """The sufficient statistics of all observed transitions.

    `model.successors` and `model.weights` are an append-only pool of entries. A pair's row is contiguous, and
    its capacity is a power of two. A full row is copied to the end of the pool with twice the capacity.
    """

    model: SparseMdp  # `weights` are counts, `weight_sums` visit counts and `mean_rewards` sample means.
    sum_squared_deviations: FloatArray  # [pair]: Σ (reward − mean reward)²
    start_counts: FloatArray  # [state]: the episodes that started in the state
    used_entry_count: IntArray  # [1]: the length of the pool that is allocated to rows


def create_counts(mdp_spec: MdpSpec) -> TransitionCounts:
    """Return counts with no observations."""
    pair_count, capacity = mdp_spec.pair_count, 4 * (mdp_spec.state_count + 1) + 256
    model = SparseMdp(
        row_starts=np.zeros(pair_count, np.int64),
        row_lengths=np.zeros(pair_count, np.int64),
        successors=np.zeros(capacity, np.int64),
        weights=np.zeros(capacity),
        weight_sums=np.zeros(pair_count),
        mean_rewards=np.zeros(pair_count),
        action_count=mdp_spec.action_count,
    )
    return TransitionCounts(
        model, np.zeros(pair_count), np.zeros(mdp_spec.state_count), np.zeros(1, np.int64)
    )


def estimate_counts_bytes(mdp_spec: MdpSpec) -> float:
    """Return the approximate memory of the counts after `mdp_spec.horizon` steps."""
    return (
        40 * mdp_spec.pair_count
        + 72 * mdp_spec.state_count
        + 64 * min(mdp_spec.horizon, mdp_spec.pair_count * min(mdp_spec.state_count + 1, 32))
    )


def grow_counts(counts: TransitionCounts, min_capacity: int = 0) -> TransitionCounts:
    """Return the same counts in a pool of twice the capacity, or of `min_capacity` entries if that is more."""
    model = counts.model
    padding = (0, max(len(model.weights), min_capacity - len(model.weights)))
    model = model._replace(
        successors=np.pad(model.successors, padding), weights=np.pad(model.weights, padding)
    )
    return counts._replace(model=model)


@jit_inline(native_only=True)
def needs_resize(counts: TransitionCounts) -> bool:
    """Return whether `grow_counts` must be called before the next `count_transition`, which may move a row."""
    return len(counts.model.weights) - counts.used_entry_count[0] < 2 * (len(counts.start_counts) + 1)


@jit_inline(native_only=True)
def _add_count(counts: TransitionCounts, pair: int, successor: int, weight: float) -> bool:
    """Add `weight` to the count of (`pair`, `successor`), and return whether that needed a new entry."""
    model = counts.model
    row_start, row_length = model.row_starts[pair], model.row_lengths[pair]
    model.weight_sums[pair] += weight
    for entry in range(row_start, row_start + row_length):
        if model.successors[entry] == successor:
            model.weights[entry] += weight
            return False
    if row_length & (row_length - 1) == 0:  # A length of 0 or a power of two means that the row is full.
        new_row_start = counts.used_entry_count[0]
        counts.used_entry_count[0] += max(1, 2 * row_length)
        for offset in range(row_length):
            model.successors[new_row_start + offset] = model.successors[row_start + offset]
            model.weights[new_row_start + offset] = model.weights[row_start + offset]
        model.row_starts[pair] = row_start = new_row_start
    model.successors[row_start + row_length], model.weights[row_start + row_length] = successor, weight
    model.row_lengths[pair] += 1
    return True


@jit_inline(native_only=True)
def count_transition(counts: TransitionCounts, transition: Transition, episode_step: int) -> bool:
    """Add `transition` to `counts`, and return whether its successor is new for its pair.

    The reward's mean and sum of squared deviations follow Welford's algorithm. A termination counts as
    successor S, the number of states.
    """
    model = counts.model
    pair = transition.state * model.action_count + transition.action
    is_new_successor = _add_count(
        counts, pair, len(counts.start_counts) if transition.terminated else transition.next_state, 1.0
    )
    residual = transition.reward - model.mean_rewards[pair]
    model.mean_rewards[pair] += residual / model.weight_sums[pair]
    counts.sum_squared_deviations[pair] += residual * (transition.reward - model.mean_rewards[pair])
    if episode_step == 0:
        counts.start_counts[transition.state] += 1
    return is_new_successor


@jit_inline(native_only=True)
def replace_rewards(model: SparseMdp, rewards: FloatArray) -> SparseMdp:
    """Return a view of `model` whose mean rewards are `rewards` [pair]. Kernels cannot call `_replace`."""
    return SparseMdp(
        model.row_starts,
        model.row_lengths,
        model.successors,
        model.weights,
        model.weight_sums,
        rewards,
        model.action_count,
    )


@jit_entry
def _add_counts(counts: TransitionCounts, pairs: IntArray, successors: IntArray, weights: FloatArray) -> None:
    for index in range(len(pairs)):
        _add_count(counts, pairs[index], successors[index], weights[index])


class _StoredTransitionCounts(NamedTuple):
    """The stored form of `TransitionCounts`, in coordinate format: one element per distinct transition."""

    states: IntArray  # [transition]
    actions: IntArray  # [transition]
    next_states: IntArray  # [transition]: -1 for a termination
    transition_counts: FloatArray  # [transition]
    reward_means: FloatArray  # [state, action]
    reward_squared_deviations: FloatArray  # [state, action]
    start_counts: FloatArray  # [state]


def _build_stored_schema(mdp_spec: MdpSpec) -> StateSchema:
    per_transition, min_next_state = ("transition",), -1 if mdp_spec.can_terminate else 0
    fields = (
        StateField(
            "states",
            per_transition,
            key="transition_state",
            dtype=np.int64,
            low=0,
            high=mdp_spec.state_count - 1,
        ),
        StateField(
            "actions",
            per_transition,
            key="transition_action",
            dtype=np.int64,
            low=0,
            high=mdp_spec.action_count - 1,
        ),
        StateField(
            "next_states",
            per_transition,
            key="transition_next_state",
            dtype=np.int64,
            low=min_next_state,
            high=mdp_spec.state_count - 1,
        ),
        StateField(
            "transition_counts", per_transition, key="transition_count", low=1, high=MAX_EXACT_INTEGER
        ),
        StateField("reward_means", (STATE, ACTION), key="reward_mean"),
        StateField("reward_squared_deviations", (STATE, ACTION), key="reward_scatter", low=0),
        StateField("start_counts", PER_STATE, key="start_count", low=0, high=MAX_EXACT_INTEGER),
    )
    return StateSchema(fields, mdp_spec.axis_lengths)


def export_counts(mdp_spec: MdpSpec, counts: TransitionCounts) -> dict[str, Array]:
    """Return a copy of `counts`, by stored key."""
    model = counts.model
    pairs = np.repeat(np.arange(mdp_spec.pair_count), model.row_lengths)
    entries = np.arange(len(pairs)) + np.repeat(
        model.row_starts - (model.row_lengths.cumsum() - model.row_lengths), model.row_lengths
    )
    stored_counts = _StoredTransitionCounts(
        states=pairs // mdp_spec.action_count,
        actions=pairs % mdp_spec.action_count,
        next_states=np.where(
            model.successors[entries] == mdp_spec.state_count, -1, model.successors[entries]
        ),
        transition_counts=model.weights[entries],
        reward_means=model.mean_rewards.reshape(mdp_spec.state_count, -1),
        reward_squared_deviations=counts.sum_squared_deviations.reshape(mdp_spec.state_count, -1),
        start_counts=counts.start_counts,
    )
    return _build_stored_schema(mdp_spec).export_state(stored_counts)


def restore_counts(mdp_spec: MdpSpec, stored: Mapping[str, Array]) -> TransitionCounts:
    """Return the counts that `export_counts` wrote to `stored`, or raise `InvalidStateError`."""
    schema = _build_stored_schema(mdp_spec)
    schema.validate_stored(stored)
    stored_counts = _StoredTransitionCounts(
        **{field.name: stored[key] for key, field in schema.stored_fields.items()}
    )
    successors = np.where(stored_counts.next_states == -1, mdp_spec.state_count, stored_counts.next_states)
    counts = grow_counts(create_counts(mdp_spec), 4 * (len(successors) + mdp_spec.state_count + 1))
    _add_counts(
        counts,
        stored_counts.states * mdp_spec.action_count + stored_counts.actions,
        successors,
        stored_counts.transition_counts.copy(),
    )
    counts.model.mean_rewards[:] = stored_counts.reward_means.ravel()
    counts.sum_squared_deviations[:] = stored_counts.reward_squared_deviations.ravel()
    counts.start_counts[:] = stored_counts.start_counts
    return counts
