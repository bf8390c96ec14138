"""MDP problems against published values and dense reference implementations, and their input validation."""

import pickle

import numpy as np
import pytest

import regretless as rl
from regretless.problems.mdp import DeepSea, Mdp, RandomMdp
from regretless.problems.registry import resolve_problem
from tests.policies.mdp import reference_implementations as naive

TRANSITIONS_CSV = """state,action,next_state,probability,reward,terminated
home,rest,home,1,1,false
home,work,office,0.75,0,false
home,work,home,0.25,0,false
office,rest,home,1,0,false
office,work,office,0.5,4,false
office,work,retired,0.5,10,true
"""


@pytest.mark.parametrize(
    ("spec", "steps", "expected", "tolerance"),
    [
        ("riverswim", 5000, 3_336_494, 0.5),
        ("riverswim-episodic", 20, 3.397264, 1e-6),
        ("riverswim-episodic", 20_000, 3397.264, 1e-3),
        ("chain", 1000, 3665.83, 0.005),
        ("double-loop", 1000, 400, 0),
        ("double-loop", 10**12, 4e11, 0),
        ("sixarms", 5000, 6000 * 4900, 1e-3),
        ("deep-sea:size=20", 2000, 99, 1e-9),
        ("grid:size=3:slip=0", 50, 10, 1e-9),
    ],
)
def test_best_total_matches_known_value(spec, steps, expected, tolerance):
    assert resolve_problem(spec).best_total(steps) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("terminal", "episode_length"),
    [((), None), ((3,), None), ((), 7), ((3,), 4), ((2,), 1), ((3,), 8), ((4,), 19)],
)
@pytest.mark.parametrize("seed", range(3))
def test_compute_returns_extrapolation_matches_recursion(seed, terminal, episode_length):
    transitions, rewards = naive.generate_random_mdp(seed)
    problem = Mdp(transitions=transitions, rewards=rewards, terminal=terminal, episode_length=episode_length)
    actual = problem.dynamics.optimal_return_solver.compute_returns(np.arange(1, 601))
    np.testing.assert_allclose(
        actual, naive.compute_optimal_returns(transitions, rewards, 600, terminal, episode_length), rtol=1e-8
    )


def test_best_total_higher_gain_after_large_cost_is_found():
    transitions = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    problem = Mdp(transitions=transitions, rewards=[[1, -500], [2, 2]])
    assert [problem.best_total(steps) for steps in (100, 2000)] == [100, -500 + 2 * 1999]


def test_q_values_and_value_match_dense_reference():
    transitions, rewards = naive.generate_random_mdp(4)
    problem, policy, rows = Mdp(transitions=transitions, rewards=rewards), [2, 0, 1, 1, 0], np.arange(5)
    np.testing.assert_allclose(problem.q_values(0.9), naive.run_value_iteration(transitions, rewards, 0.9))
    exact = np.linalg.solve(np.eye(5) - 0.9 * transitions[rows, policy], rewards[rows, policy])
    assert problem.value(policy, 0.9) == pytest.approx(exact[0])
    assert problem.value(steps=6) == pytest.approx(naive.compute_optimal_returns(transitions, rewards, 6)[-1])


@pytest.mark.parametrize("state_count", [4, 40])
def test_sample_step_frequencies_match_probabilities(state_count):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(state_count))
    problem = Mdp(
        transitions=np.tile(probabilities, (state_count, 1, 1)),
        rewards=np.zeros(state_count),
        start=probabilities,
    )
    visits = rl.simulate(problem, "q-learning", horizon=1000, runs=200)[0].details["visits"][:, 0]
    assert np.abs((visits / 1000 - probabilities) / np.sqrt(probabilities / 200_000)).max() < 4


def test_deep_sea_action_mapping_is_random():
    dynamics = DeepSea(size=20).dynamics
    assert 0.4 < (dynamics.planning_model.mean_rewards.reshape(-1, 2)[:, 0] != 0).mean() < 0.6


def test_random_mdp_uniform_policy_has_mean_reward_one():
    reward = rl.simulate(RandomMdp(), "q-learning:epsilon=1", runs=300)[0].reward
    assert abs(reward.mean() - 1000) < 4 * reward.std() / np.sqrt(300)
    assert 120 < reward.std() < 180  # 1,000 / √50 from the means, and a little noise.


def test_mdp_table_matches_arrays(tmp_path):
    (tmp_path / "mdp.csv").write_text(TRANSITIONS_CSV)
    from_table = resolve_problem("mdp", tmp_path / "mdp.csv")
    transitions = [[[1, 0, 0], [0.25, 0.75, 0]], [[1, 0, 0], [0, 0.5, 0.5]], [[0, 0, 0], [0, 0, 0]]]
    rewards = [[[1, 0, 0], [0, 0, 0]], [[0, 0, 0], [0, 4, 10]], [[0, 0, 0], [0, 0, 0]]]
    from_arrays = Mdp(transitions=transitions, rewards=rewards, terminal=[2])
    assert from_table.dynamics.state_names == ["home", "office", "retired"]
    np.testing.assert_allclose(from_table.q_values(0.8), from_arrays.q_values(0.8))
    assert from_table.best_total(50) == pytest.approx(from_arrays.best_total(50))
    assert resolve_problem("mdp:start=office", tmp_path / "mdp.csv").best_total(1) == 7


def test_mdp_integer_states_sort_and_start_at_first_row():
    rows = {
        "state": [10, 2],
        "action": [0, 0],
        "next_state": [2, 10],
        "probability": [1, 1],
        "reward": [5, 0],
    }
    problem = Mdp(data=rows)
    assert (problem.dynamics.state_names, problem.best_total(1)) == (["2", "10"], 5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.75", "0.7", "action 'work' in state 'home' sum to 0.95"),
        ("0.75", "1.75", "row 3.*probability"),
        ("office,rest,home,1,0,false\n", "", "action 'rest' in state 'office' has no transitions"),
        ("10,true", "10,false", "state 'retired' has no transitions"),
        ("10,true", "10,maybe", "true or false"),
        ("reward", "pay", "no column 'reward'"),
    ],
)
def test_mdp_invalid_table_raises(tmp_path, old, new, message):
    (tmp_path / "mdp.csv").write_text(TRANSITIONS_CSV.replace(old, new))
    with pytest.raises(rl.InputError, match=message):
        resolve_problem("mdp", tmp_path / "mdp.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transitions": [[[0.5]]]}, "sum to 0.5"),
        ({"transitions": [[[np.nan]]]}, "not a number"),
        ({"transitions": [[[2, -1]], [[0, 1]]], "rewards": [0, 0]}, "negative"),
        ({"transitions": np.ones((2, 3, 3)) / 3}, r"\[state, action, next state\]"),
        ({"transitions": [[[1]], [[1, 0]]]}, "rectangular"),
        ({"rewards": [np.inf]}, "finite"),
        ({"rewards": [1, 2]}, "shape"),
        ({"rewards": None}, "both"),
        ({"start": 3}, "start"),
        ({"terminal": [7]}, "terminal state '7'"),
        ({"reward_range": (2, 3)}, "widen"),
    ],
)
def test_mdp_invalid_arrays_raise(settings, message):
    with pytest.raises(rl.InputError, match=message):
        Mdp(**{"transitions": [[[1]]], "rewards": [1]} | settings)


@pytest.mark.parametrize(
    ("problem", "policy", "options", "message"),
    [
        ("riverswim", "q-learning:discount=1", {}, "at most 0.999999"),
        ("riverswim", "psrl:discount=-0.1", {}, "at least 0"),
        ("grid:size=100000", "auto", {}, "at most 1000"),
        ("random-mdp:states=1000000", "auto", {}, "memory"),
        ("grid:size=100:episode_length=1000000", "ucbvi", {}, "memory"),
        ("riverswim", "auto", {"delay": 3}, "delay is for bandit"),
        ("riverswim", "ucb1", {}, "k-armed"),
    ],
)
def test_simulate_invalid_mdp_settings_raise(problem, policy, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.simulate(problem, policy, **options)


def test_result_pickled_extends_identically():
    result = rl.simulate("chain", "q-learning", horizon=50, runs=3)
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(copy.extend(50)[0].totals, result.extend(50)[0].totals)


CHAIN_TRANSITIONS = [[[0, 1, 0]], [[0, 0, 1]], [[0, 0, 1]]]


@pytest.mark.parametrize("terminal", [2, [2], [False, False, True], np.arange(3) == 2])
def test_mdp_terminal_state_reward_is_added_on_entry(terminal):
    problem = Mdp(transitions=CHAIN_TRANSITIONS, rewards=[-0.04, -0.04, 1], terminal=terminal)
    assert problem.value(steps=10) == pytest.approx(0.92)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terminal": [0, 2]}, "start in the terminal state 0"),
        ({"terminal": [2], "start": [0.5, 0, 0.5]}, "start in the terminal state 2"),
        ({"terminal": [0, 0, 1]}, "True or False"),
        ({"transitions": [[[1, 0, 0]], [[1, 0, 0]], [[0, 1, 0]]]}, "is absorbing; set `start`"),
    ],
)
def test_mdp_terminal_or_absorbing_start_raises(settings, message):
    with pytest.raises(rl.InputError, match=message):
        Mdp(**{"transitions": CHAIN_TRANSITIONS, "rewards": [0, 1, 0]} | settings)


def test_mdp_uneven_copies_first_action(tmp_path):
    (tmp_path / "robot.csv").write_text(
        "state,action,next_state,probability,reward\n"
        "high,search,high,0.5,4\nhigh,search,low,0.5,4\nlow,wait,low,1,1\nlow,recharge,high,1,-1\n"
    )
    with pytest.raises(rl.InputError, match="uneven=true"):
        resolve_problem("mdp", tmp_path / "robot.csv")
    high = (4 - 0.45) / (1 - 0.45 - 0.45 * 0.9)
    low = 0.9 * high - 1
    expected = [[high] * 3, [1 + 0.9 * low, 1 + 0.9 * low, low]]
    np.testing.assert_allclose(
        resolve_problem("mdp:uneven=true", tmp_path / "robot.csv").q_values(0.9), expected
    )


@pytest.mark.parametrize("name", ["done", "Is Terminal", "is_done"])
def test_mdp_terminated_column_alias_is_read(tmp_path, name):
    (tmp_path / "mdp.csv").write_text(TRANSITIONS_CSV.replace("terminated", name))
    assert resolve_problem("mdp", tmp_path / "mdp.csv").dynamics.terminates


def test_value_with_steps_applies_discount():
    problem = Mdp(transitions=[[[1]]], rewards=[1])
    assert [problem.value(None, np.float32(0.5), steps=3), problem.value(steps=3)] == [1.75, 3]
    assert problem.value() == pytest.approx(100)
    with pytest.raises(rl.InputError, match="999999"):  # Rounding would give a value that is 7% too low.
        problem.q_values(1 - 1e-12)


def test_mdp_ragged_array_arguments_raise():
    arrays, ragged = {"transitions": np.full((2, 2, 2), 0.5), "rewards": [0, 1]}, [[1], [0, 1]]
    for call in (
        lambda: Mdp(**arrays, start=ragged),
        lambda: Mdp(**arrays).value(ragged),
        lambda: rl.Agent(2, 2, "bamcp", rewards=(0, 1), mean_rewards=ragged),
    ):
        with pytest.raises(rl.InputError, match="must be"):
            call()


@pytest.mark.parametrize("horizon", [1, 2, 20, 5000])
def test_optimal_return_solver_is_independent_of_earlier_calls(horizon):
    fresh, used = (resolve_problem("riverswim").dynamics.optimal_return_solver for _ in range(2))
    for steps in 3, 50, 10**6:
        used.compute_optimal_action_mask(steps)
    np.testing.assert_array_equal(
        used.compute_optimal_action_mask(horizon), fresh.compute_optimal_action_mask(horizon)
    )
    assert used.compute_returns(np.array([horizon])) == fresh.compute_returns(np.array([horizon]))
    assert fresh.compute_optimal_action_mask(horizon)[0, :2].tolist() == [horizon <= 2, horizon > 2]


def test_precompute_optimum_interrupted_reports_progress_and_resumes():
    # The two absorbing states have different gains, so the optimal return cannot be extrapolated.
    problem = Mdp(transitions=[[[0, 0.5, 0.5]], [[0, 1, 0]], [[0, 0, 1]]], rewards=[0, 0, 1])
    progress_reports = []

    def interrupt_on_progress(label, fraction):
        progress_reports.append((label, fraction))
        if fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rl.simulate(problem, "q-learning", horizon=10**6, runs=1, progress=interrupt_on_progress)
    assert progress_reports == [("the best total", 0), ("the best total", 0.2)]
    assert problem.best_total(10**6) == (10**6 - 1) / 2
