"""The exact solution of the Bayes-adaptive MDP for unknown transitions. Only very small problems are feasible."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regretless.core.errors import InputError
from regretless.core.types import FloatArray, IntArray
from regretless.core.validation import validate_integer, validate_probability

MAX_INFORMATION_STATES = 200_000
_MAX_STEP_WORK = 50_000_000  # Per step: the number of edges × the length of the transition history.


class _StepEdges(NamedTuple):
    """The edges from one step's information states to those of the next step."""

    source: IntArray  # [edge]: source information state × action count + action
    probability: FloatArray  # [edge]: the posterior predictive probability
    target: IntArray  # [edge]: the next information state
    states: IntArray  # [next information state]: its MDP state


def _generate_step_edges(prior: FloatArray, start_state: int) -> Iterator[_StepEdges]:
    """Yield the edges of each step from `start_state` on, until a size limit is reached.

    An information state is an MDP state and the multiset of transitions observed so far. It is identified by
    a hash: the sum of a random 64-bit key for the state and one for each transition. The probability of a
    collision is about one in a billion. Transitions are numbered in the order of the positive entries of
    `prior`.
    """
    state_count, action_count, _ = prior.shape
    transition_pairs, transition_targets = np.nonzero(prior.reshape(-1, state_count))
    prior_counts, successor_counts = prior[prior > 0], np.bincount(transition_pairs)
    first_transitions, is_stochastic = (
        np.cumsum(successor_counts) - successor_counts,
        successor_counts[transition_pairs] > 1,
    )  # A deterministic one is uninformative.
    hash_keys = np.random.default_rng(0).integers(
        2**64, size=state_count + len(transition_pairs), dtype=np.uint64
    )
    mdp_states = np.array([start_state])
    histories = np.empty((1, 0), np.int32)
    history_hashes = np.zeros(1, np.uint64)
    total_size = 1
    while True:
        pairs = (mdp_states[:, None] * action_count + np.arange(action_count)).ravel()
        edge_counts = successor_counts[pairs]
        if edge_counts.sum() * (histories.shape[1] + 10) > _MAX_STEP_WORK:
            return
        source = np.repeat(np.arange(len(pairs)), edge_counts)
        transitions = (
            np.arange(len(source)) + (first_transitions[pairs] - np.cumsum(edge_counts) + edge_counts)[source]
        )
        parent = source // action_count
        # The Dirichlet posterior's parameter: the prior's, plus the occurrences of the transition so far.
        posterior_counts = prior_counts[transitions] + np.sum(
            histories[parent] == transitions[:, None], axis=1
        )
        history_hashes = (
            history_hashes[parent] + hash_keys[state_count + transitions] * is_stochastic[transitions]
        )
        # Merge the edges that lead to the same information state.
        _, unique_edges, child = np.unique(
            history_hashes + hash_keys[transition_targets[transitions]],
            return_index=True,
            return_inverse=True,
        )
        if (total_size := total_size + len(unique_edges)) > MAX_INFORMATION_STATES:
            return
        mdp_states = transition_targets[transitions[unique_edges]]
        histories = histories[parent[unique_edges]]
        history_hashes = history_hashes[unique_edges]
        if is_stochastic[transitions[unique_edges]].any():
            histories = np.column_stack([histories, transitions[unique_edges].astype(np.int32)])
        yield _StepEdges(
            source, posterior_counts / np.bincount(source, posterior_counts)[source], child, mdp_states
        )


def bayes_adaptive_values(
    rewards: ArrayLike, prior: ArrayLike = 1.0, *, state: int = 0, steps: int, discount: float = 1.0
) -> FloatArray:
    """Return the Bayes-optimal value of each first action in an MDP with known rewards and unknown transitions.

    Each state-action pair's next state has an independent Dirichlet prior.

    >>> bayes_adaptive_values([[0, 0], [1, 1]], steps=3).round(4).tolist()
    [1.0, 1.0]

    Args:
        rewards: The mean rewards, [state, action].
        prior: The Dirichlet parameters, [state, action, next state], or one number for all. A parameter of 0
            makes that transition impossible.
        state: The index of the start state.
        steps: The number of steps, from 1 to 1,000.
        discount: The discount factor per step.

    Returns:
        For each action, the expected total reward of taking it first and then learning and acting optimally.

    Raises:
        InputError: If an argument is invalid, or `steps` leads to too many information states.
    """
    try:
        reward_table = np.array(rewards, float)
        state_count, action_count = reward_table.shape
        prior_counts = np.broadcast_to(np.array(prior, float), (state_count, action_count, state_count))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            "rewards must have the shape [state, action], and prior must be a number or have the shape "
            "[state, action, next state]"
        ) from error
    if not (
        reward_table.size
        and np.isfinite(reward_table).all()
        and ((prior_counts >= 0) & (prior_counts < np.inf)).all()
        and prior_counts.any(2).all()
    ):
        raise InputError(
            "rewards must be non-empty and finite, and prior must be finite, non-negative, and positive for "
            "at least one next state of each state-action pair"
        )
    steps, discount = validate_integer("steps", steps, 1, 1000), validate_probability("discount", discount)
    state = validate_integer("state", state, 0, state_count - 1)
    step_edges = list(islice(_generate_step_edges(prior_counts, state), steps - 1))
    if len(step_edges) < steps - 1:
        raise InputError(
            f"steps={steps} leads to too many information states; "
            f"use at most {len(step_edges) + 1} steps, or search with bamcp"
        )
    future_values: FloatArray | float = 0.0  # [information state, action]
    for edges in reversed(step_edges):
        values = np.max(reward_table[edges.states] + future_values, axis=1)
        future_values = discount * np.bincount(
            edges.source, edges.probability * values[edges.target]
        ).reshape(-1, action_count)
    return np.ravel(reward_table[state] + future_values)
