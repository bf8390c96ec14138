"""The main published MDP results, with fewer runs than `reproduce` uses."""

import pytest

import regretless as rl
from regretless.experiments import reproduce
from regretless.experiments.mdp import compute_relative_suboptimality, count_episodes_to_solve


@pytest.mark.parametrize(("name", "runs"), [("riverswim", 200), ("sixarms", 100), ("random-mdp", 400)])
def test_reproduce_mdp_totals_reach_references_within_noise(name, runs):
    checks = [check for check in reproduce(name, runs=runs).checks if check.reference]
    assert checks
    for check in checks:
        assert check.value > check.reference - 2.5 * check.standard_error, check


@pytest.mark.parametrize(
    ("policy", "size", "solves"),
    [("auto", 10, True), ("auto", 50, True), ("psrl", 14, True), ("q-learning", 24, False)],
)
def test_deep_sea_only_deep_exploration_solves(policy, size, solves):
    result = rl.simulate(f"deep-sea:size={size}", policy, horizon=5000 * size, runs=1)
    assert (count_episodes_to_solve(result[0], size) <= 5000) == solves


@pytest.mark.parametrize(
    ("name", "steps"), [("FrozenLake-v1", 20_000), ("CliffWalking-v1", 2000), ("Taxi", 10_000)]
)
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_auto_on_gymnasium_learns_near_optimal_policy(name, steps):
    pytest.importorskip("gymnasium")
    assert compute_relative_suboptimality(name, steps, seed=0) < 0.02


def test_bamcp_on_double_loop_finds_optimal_loop():
    # In 150 steps, the easy loop returns 30 and the optimal loop 60.
    assert rl.simulate("double-loop", "bamcp", horizon=150, runs=3)[0].reward.min() > 36
