import numpy as np
import pytest

from regretless.jit.decorators import jit_entry, jit_inline
from regretless.numerics.counter_rng import sample_integer, sample_uniform
from regretless.planning.mcts import build_tree_search, create_tree, select_best_action


@jit_inline
def sample_rewarded_action(model, random_bits):
    model[0][0] = sample_integer(random_bits, 2)


@jit_inline
def simulate_step(model, state, action, random_bits):
    """Actions 0 and 1 terminate, and one of them has the reward 1. Action 2 observes which, with 90% accuracy."""
    rewarded_action = model[0][0]
    if action < 2:
        return -1, 1.0 if action == rewarded_action else 0.0
    return (rewarded_action if sample_uniform(random_bits) < 0.9 else 1 - rewarded_action), 0.0


@jit_inline
def select_random_action(model, state, random_bits):
    return sample_integer(random_bits, 3)


search = build_tree_search(sample_rewarded_action, simulate_step, select_random_action)


@jit_entry(allocates=True)
def run_search(simulations, depth, discount):
    tree = create_tree(simulations, 3, depth)
    search((np.zeros(1, np.int64),), tree, 0, 3, simulations, depth, discount, 1.0, np.uint64(1))
    return tree.action_values[0], tree.action_visits[0], select_best_action(tree, 3, np.uint64(2))


def test_search_with_depth_two_values_observation():
    values, visit_counts, action = run_search(100_000, 2, 0.8)
    assert action == 2
    assert values[2] == pytest.approx(0.8 * 0.9, abs=0.01)
    assert visit_counts.sum() == 100_000


def test_search_with_depth_one_ignores_observation():
    values, _, action = run_search(20_000, 1, 0.8)
    assert action < 2
    assert values[2] == 0
    assert values[action] == pytest.approx(0.5, abs=0.02)


def test_search_with_one_simulation_selects_visited_action():
    _, visit_counts, action = run_search(1, 50, 0.8)
    assert visit_counts[action] == 1
