"""Monte Carlo tree search with root sampling (Guez, Silver and Dayan's BAMCP), over any simulated model.

Each simulation samples one model from the posterior and uses it throughout. The models of the simulations
that reach a node then follow the posterior given that node's history, so the tree needs no posterior updates.
With a known model, this is plain UCT.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regretless.core.types import Array, FloatArray
from regretless.jit.decorators import jit_function, jit_inline
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_integer

_NO_NODE = 0  # The root is never a child or sibling, so its index can mark the end of a list.


class SearchTree(NamedTuple):
    """The preallocated arrays of one search. Node 0 is the root, so `action_values[0]` holds the result."""

    action_values: FloatArray  # [node, action]: the mean return
    action_visits: FloatArray  # [node, action]
    first_child: Array  # [node, action]: the head of the linked list of nodes that the action led to
    next_sibling: Array  # [node]: the next node in that list
    state: Array  # [node]
    node_visits: FloatArray  # [node]
    path: Array  # [depth, 2]: the nodes and actions of the current simulation
    rewards: FloatArray  # [depth]: the rewards of the current simulation


def estimate_tree_bytes(simulation_count: int, action_count: int) -> float:
    """Return the approximate number of bytes that `create_tree` allocates."""
    return (simulation_count + 1) * (20.0 * action_count + 16)


@jit_function(allocates=True)
def create_tree(simulation_count: int, action_count: int, depth: int) -> SearchTree:
    """Allocate a tree that can be reused for many searches. A simulation adds at most one node."""
    node_count = simulation_count + 1
    level_count = min(depth, node_count)
    return SearchTree(
        np.empty((node_count, action_count)),
        np.empty((node_count, action_count)),
        np.empty((node_count, action_count), np.int32),
        np.empty(node_count, np.int32),
        np.empty(node_count, np.int32),
        np.empty(node_count),
        np.empty((level_count, 2), np.int32),
        np.empty(level_count),
    )


@jit_inline
def _reset_node(tree: SearchTree, node: int, state: int, action_count: int) -> None:
    tree.state[node], tree.node_visits[node] = state, 0.0
    for action in range(action_count):
        tree.action_values[node, action] = 0.0
        tree.action_visits[node, action] = 0.0
        tree.first_child[node, action] = _NO_NODE


@jit_inline
def _select_ucb_action(
    tree: SearchTree,
    node: int,
    action_count: int,
    bonus_scale: float,
    untried_score: float,
    random_bits: RandomBits,
) -> int:
    """Return the action with the highest Q + bonus_scale / √visits, or `untried_score` if it has no visits.

    Ties are broken uniformly, by reservoir sampling.
    """
    best_action, best_score, tie_count = 0, -math.inf, 0
    for action in range(action_count):
        visit_count = tree.action_visits[node, action]
        score = (
            tree.action_values[node, action] + bonus_scale / math.sqrt(visit_count)
            if visit_count
            else untried_score
        )
        if score > best_score:
            best_action, best_score, tie_count = action, score, 1
        elif score == best_score:
            tie_count += 1
            best_action = (
                action if sample_integer(draw_bits(random_bits, action), tie_count) == 0 else best_action
            )
    return best_action


@jit_inline
def select_best_action(tree: SearchTree, action_count: int, random_bits: RandomBits) -> int:
    """Return the tried action with the highest value at the root."""
    return _select_ucb_action(tree, 0, action_count, 0.0, -math.inf, random_bits)


def build_tree_search[Model](
    begin_simulation: Callable[[Model, RandomBits], None],
    simulate_step: Callable[[Model, int, int, RandomBits], tuple[int, float]],
    select_rollout_action: Callable[[Model, int, RandomBits], int],
) -> Callable[..., None]:
    """Return the kernel `search` for a model, which is any tuple of arrays and numbers.

    The arguments are compiled functions that allocate nothing.

    Args:
        begin_simulation: Takes (model, random_bits). Samples a model, or discards the lazily sampled parts.
        simulate_step: Maps (model, state, action, random_bits) to (next state, reward). A negative state ends
            the episode.
        select_rollout_action: Maps (model, state, random_bits) to the action to take outside the tree.
    """

    @jit_function
    def run_rollout(model: Model, state: int, max_steps: int, discount: float, rng_key: RandomBits) -> float:
        """Return the discounted return of the rollout policy from `state`."""
        total_return, discount_weight = 0.0, 1.0
        for step in range(max_steps):
            if state < 0:
                break
            action = select_rollout_action(model, state, draw_bits(rng_key, 2 * step))
            state, reward = simulate_step(model, state, action, draw_bits(rng_key, 2 * step + 1))
            total_return += discount_weight * reward
            discount_weight *= discount
        return total_return

    @jit_function
    def search(
        model: Model,
        tree: SearchTree,
        root_state: int,
        action_count: int,
        simulation_count: int,
        depth: int,
        discount: float,
        exploration: float,
        rng_key: RandomBits,
    ) -> None:
        """Run UCT to `depth` steps from `root_state`, and leave the action values at the root of `tree`.

        A visited node selects the highest Q + exploration × √(ln node visits / action visits). A new node
        uses the rollout policy.
        """
        _reset_node(tree, 0, root_state, action_count)
        node_count = 1
        for simulation in range(simulation_count):
            simulation_key = draw_bits(rng_key, simulation)
            begin_simulation(model, draw_bits(simulation_key, 0))
            # Selection and expansion: descend until a node that has not been visited.
            node, state, level = 0, root_state, 0
            while True:
                is_new_node = tree.node_visits[node] == 0
                random_bits = draw_bits(simulation_key, 2 * level + 2)
                if is_new_node:
                    action = select_rollout_action(model, state, random_bits)
                else:
                    bonus_scale = exploration * math.sqrt(math.log(tree.node_visits[node]))
                    action = _select_ucb_action(tree, node, action_count, bonus_scale, math.inf, random_bits)
                state, reward = simulate_step(model, state, action, draw_bits(simulation_key, 2 * level + 3))
                tree.path[level, 0], tree.path[level, 1], tree.rewards[level] = node, action, reward
                level += 1
                if is_new_node or state < 0 or level == depth:
                    break
                child = tree.first_child[node, action]
                while child != _NO_NODE and tree.state[child] != state:
                    child = tree.next_sibling[child]
                if child == _NO_NODE:
                    child, node_count = node_count, node_count + 1
                    _reset_node(tree, child, state, action_count)
                    tree.next_sibling[child] = tree.first_child[node, action]
                    tree.first_child[node, action] = child
                node = child

            # Rollout, then backpropagation of the running mean returns.
            value = run_rollout(model, state, depth - level, discount, draw_bits(simulation_key, 1))
            for path_index in range(level - 1, -1, -1):
                node, action = tree.path[path_index, 0], tree.path[path_index, 1]
                value = tree.rewards[path_index] + discount * value
                tree.node_visits[node] += 1
                tree.action_visits[node, action] += 1
                tree.action_values[node, action] += (
                    value - tree.action_values[node, action]
                ) / tree.action_visits[node, action]

    return search
