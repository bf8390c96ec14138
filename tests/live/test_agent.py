"""Properties of every MDP policy, in the simulator and in a live `Agent`."""

import copy
import json
import pickle
import threading

import numpy as np
import pytest

import regretless as rl
from regretless.cli import main
from regretless.core.config import Family
from regretless.live.agent import Agent
from regretless.policies.registry import get_policy_classes
from regretless.problems.mdp import Chain, Grid, Mdp, RandomMdp, RiverSwim
from regretless.storage.state_archive import StateArchive
from tests.policies.mdp import reference_implementations as reference

DEFAULT_SPECS = [name + ":simulations=30" * (name == "bamcp") for name in get_policy_classes(Family.MDP)]
NON_DEFAULT_SPECS = [
    "auto:discount=0.9:effort=5",
    "auto:aim=episode",
    "bamcp:simulations=20:prior=sparse:rewards=learned:rollouts=q-learning:depth=9",
    "monte-carlo:optimistic=true:decay=20:step_size=0.2",
    "psrl:concentration=0.5:noise=2",
    "q-ucb:covers=evaluation",
    "rmax:m=2:planner=tree:depth=4",
    "rmax:m=2:planner=policy-iteration",
    "sarsa:epsilon=0.5:step_size=none",
]
EPISODIC_MDP = Mdp(
    transitions=reference.generate_random_mdp(1)[0],
    rewards=reference.generate_random_mdp(1)[1],
    terminal=[4],
    episode_length=6,
)


def run_agent(agent, environment, steps, state):
    actions = []
    for _ in range(steps):
        actions.append(agent.act(state))
        next_state, reward, terminated, truncated, _ = environment.step(actions[-1])
        agent.observe(state, actions[-1], reward, next_state, terminated, truncated)
        state = environment.reset()[0] if terminated or truncated else next_state
    return actions, state


@pytest.mark.parametrize(
    "problem", [RandomMdp(states=12, episode_length=None), EPISODIC_MDP], ids=["continuing", "episodic"]
)
@pytest.mark.parametrize("policy", DEFAULT_SPECS + NON_DEFAULT_SPECS)
def test_agent_saved_and_inspected_takes_same_actions(policy, problem, tmp_path):
    environment = problem.environment()
    uninterrupted = Agent.for_problem(problem, policy, horizon=1000, seed=5)
    expected, _ = run_agent(uninterrupted, environment, 1000, environment.reset(seed=1)[0])

    agent = Agent.for_problem(problem, policy, horizon=1000, seed=5)
    first_actions, state = run_agent(agent, environment, 503, environment.reset(seed=1)[0])
    agent.q_values(), agent.policy(), agent.exploring_values(), agent.visits()
    agent.save(tmp_path / "agent")
    agent = Agent.load(tmp_path / "agent")
    assert first_actions + run_agent(agent, environment, 497, state)[0] == expected
    np.testing.assert_array_equal(agent.q_values(), uninterrupted.q_values())
    assert agent.visits().sum() == agent.steps == 1000


@pytest.mark.parametrize("policy", DEFAULT_SPECS)
def test_agent_same_seed_matches_simulator(policy):
    problem = Grid(size=3, slip=0, episode_length=7)
    environment, agent = problem.environment(), Agent.for_problem(problem, policy, horizon=300, seed=3)
    run_agent(agent, environment, 300, environment.reset()[0])
    simulated = rl.simulate(problem, policy, horizon=300, runs=1, seed=3)[0]
    np.testing.assert_array_equal(simulated.details["visits"], agent.visits())


@pytest.mark.parametrize("policy", DEFAULT_SPECS)
def test_simulate_with_threads_and_extensions_gives_same_result(policy):
    single_thread = rl.simulate("random-mdp", policy, horizon=120, runs=17, threads=1).extend(80)[0]
    two_threads = rl.simulate("random-mdp", policy, horizon=120, runs=17, threads=2).extend(33).extend(47)[0]
    np.testing.assert_array_equal(single_thread.totals, two_threads.totals)
    np.testing.assert_allclose(single_thread.curve("regret")[0], two_threads.curve("regret")[0])
    assert single_thread.curve("regret")[0][-1] == pytest.approx(single_thread.regret.mean())


@pytest.mark.parametrize("policy", DEFAULT_SPECS)
def test_agent_untrained_chooses_uniformly(policy):
    problem = Mdp(transitions=np.ones((1, 3, 1)), rewards=[0.5])
    visits = rl.simulate(problem, policy, horizon=1, runs=900)[0].details["visits"]
    np.testing.assert_allclose(visits, 1 / 3, atol=4 * np.sqrt(2 / 9 / 900))


@pytest.mark.parametrize(
    "name", [name for name in DEFAULT_SPECS if "bamcp" not in name] + ["bamcp:simulations=1"]
)
def test_observe_truncated_does_not_terminate_value(name):
    has_discount = name not in ("ucbvi", "ucrl2")
    agent = Agent(
        1,
        1,
        name + ":discount=0.9" * has_discount + ":step_size=0.2" * (name == "monte-carlo"),
        rewards=(0, 1),
    )
    for step in range(3000):
        agent.observe(0, agent.act(0), 1.0, 0, truncated=step % 5 == 4)
    assert agent.q_values(0.9)[0, 0] == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize("policy", DEFAULT_SPECS)
def test_agent_scaled_rewards_gives_same_visits(policy):
    transitions, rewards = reference.generate_random_mdp(2)
    small, large = (
        rl.simulate(Mdp(transitions=transitions, rewards=rewards * scale), policy, horizon=300, runs=2)[0]
        for scale in (2.0**-40, 2.0**40)
    )
    np.testing.assert_array_equal(small.details["visits"], large.details["visits"])


def test_simulate_regret_equals_best_total_minus_reward():
    result = rl.simulate("double-loop", ["rmax:m=1", "q-learning:epsilon=1"], horizon=1000, runs=8)
    for policy in result:
        np.testing.assert_allclose(policy.regret + policy.reward, 400)
    assert result[0].optimal_share.min() > 0.95 > result[1].optimal_share.max()


def test_auto_without_reward_range_learns_optimal_policy():
    environment, agent = Chain().environment(), Agent(5, 2, seed=0)
    run_agent(agent, environment, 3000, environment.reset(seed=0)[0])
    assert agent.policy().tolist() == [0] * 5
    assert agent.visits()[:, 0].sum() > 2500


def test_auto_with_episode_length_prefers_reachable_reward():
    # Action 1 has a small reward. Action 0 advances, but rarely reaches the large reward within an episode.
    transitions, rewards = np.zeros((5, 2, 5)), np.zeros((5, 2))
    for state in range(5):
        transitions[state, 0, state] += 0.5
        transitions[state, 0, min(state + 1, 4)] += 0.5
    transitions[:, 1, 0], rewards[0, 1], rewards[4] = 1, 0.1, 1
    problem = Mdp(transitions=transitions, rewards=rewards, episode_length=5)
    assert problem.q_values(0.99)[0].argmax() == 0
    assert rl.simulate(problem, "auto", horizon=20_000, runs=4)[0].regret.mean() < 0.15 * problem.best_total(
        20_000
    )


@pytest.mark.parametrize(
    ("transition", "message"),
    [
        ((6, 0, 0.0, 0), "state"),
        ((0, -1, 0.0, 0), "action"),
        ((0, 0, 0.0, 1.5), "next_state"),
        ((0, 0, float("nan"), 0), "finite"),
        ((0, 0, "5", 0), "finite"),
        ((0, 0, np.float32(-1), 0), "outside"),
        ((0, 0, 0.0, 0, "no"), "True or False"),
        ((0, 0, 0.0, 0, True), "terminates=False"),
    ],
)
def test_observe_invalid_transition_raises_and_preserves_state(transition, message, tmp_path):
    agent = Agent.for_problem(RiverSwim(), seed=0)
    agent.save(tmp_path / "before")
    with pytest.raises(rl.InputError, match=message):
        agent.observe(*transition)
    agent.save(tmp_path / "after")
    before, after = (StateArchive.read(tmp_path / name, "agent", 1) for name in ("before", "after"))
    np.testing.assert_equal((before.values, before.arrays), (after.values, after.arrays))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((10**6, 1000), "too large"),
        ((0, 2), "states"),
        ((2, 2, "rmax"), "range of rewards"),
        ((2, 2, "ucb1"), "k-armed"),
    ],
)
def test_agent_invalid_arguments_raises(arguments, message):
    with pytest.raises(rl.InputError, match=message):
        Agent(*arguments)


@pytest.mark.parametrize("name", ["entry_order", "transition_next_state", "entered"])
def test_load_out_of_range_index_raises_damaged(name, tmp_path):
    agent = Agent(2, 2)
    agent.observe(0, 1, 1.0, 1)
    agent.save(tmp_path / "agent")
    saved = StateArchive.read(tmp_path / "agent", "agent", 1)
    saved.arrays[name][0] = 99
    saved.write(tmp_path / "agent")
    with pytest.raises(rl.InputError, match="damaged"):
        Agent.load(tmp_path / "agent")


def test_agent_shared_by_threads_counts_every_step():
    agent = Agent(50, 4, seed=0)

    def observe_transitions(seed):
        for state, next_state in np.random.default_rng(seed).integers(50, size=(500, 2)):
            agent.observe(state, agent.act(state), 1.0, next_state)

    threads = [threading.Thread(target=observe_transitions, args=[seed]) for seed in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agent.visits().sum() == 4000
    np.testing.assert_allclose(agent.q_values(0.5), 2)


def test_compare_with_bamcp_reports_known_rewards_and_plots_visits(tmp_path, capsys):
    arguments = ["compare", "grid", "auto", "bamcp:simulations=5", "--horizon", "50", "--runs", "2"]
    assert main([*arguments, "--json", "--report", str(tmp_path / "report.html")]) == 0
    assert "bamcp:simulations=5 is given the true mean rewards" in str(json.loads(capsys.readouterr().out))
    result = rl.simulate("grid", "auto", horizon=50, runs=2)
    (image,) = result.plot("details").axes[0].images
    np.testing.assert_array_equal(image.get_array().ravel(), result[0].details["visits"].sum(axis=1))


def test_auto_with_transient_start_state_keeps_regret_low():
    transitions, rewards = reference.generate_random_mdp(3)
    with_transient_start = np.zeros((6, 3, 6))
    with_transient_start[:5, :, :5], with_transient_start[5, :, 0] = transitions, 1
    baseline_regret, transient_regret = (
        rl.simulate(problem, "auto", horizon=3000, runs=20)[0].regret.mean()
        for problem in (
            Mdp(transitions=transitions, rewards=rewards),
            Mdp(transitions=with_transient_start, rewards=np.vstack([rewards, rewards[0]]), start=5),
        )
    )
    assert transient_regret < 1.5 * baseline_regret


def test_auto_with_costly_termination_avoids_terminal_state():
    problem = Mdp(transitions=[[[1, 0], [0, 1]], [[0, 0], [0, 0]]], rewards=[[-1, -5], [0, 0]], terminal=[1])
    assert problem.best_total(2000) == -2000
    assert rl.simulate(problem, "auto", horizon=2000, runs=2)[0].regret.max() <= 40


@pytest.mark.parametrize("length", [None, 15])
def test_auto_with_negative_rewards_has_similar_regret(length):
    rng = np.random.default_rng(1)
    transitions, rewards = rng.dirichlet(np.full(12, 0.1), (12, 3)), rng.random((12, 3))
    regrets = []
    for shift in (0, -2):
        problem = Mdp(transitions=transitions, rewards=rewards + shift, terminal=[11], episode_length=length)
        regrets.append(rl.simulate(problem, "auto", horizon=5000, runs=8)[0].regret.mean())
    assert regrets[1] < 2 * regrets[0]


def test_auto_with_constant_cost_moves_to_terminal_state():
    corridor = np.eye(7)[[[max(state - 1, 0), min(state + 1, 6)] for state in range(7)]]
    problem = Mdp(transitions=corridor, rewards=np.full((7, 2), -1), terminal=[6])
    visits = rl.simulate(problem, "auto", horizon=3000, runs=2)[0].details["visits"]
    assert visits[5, 1] > 0.9 * 3000 / 6


def test_agent_copied_acts_identically_and_independently():
    environment, agent = EPISODIC_MDP.environment(), Agent.for_problem(EPISODIC_MDP, seed=5)
    run_agent(agent, environment, 60, environment.reset(seed=0)[0])
    copies = agent, copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    actions = [
        run_agent(duplicate, environment, 100, environment.reset(seed=1)[0])[0] for duplicate in copies
    ]
    assert actions[0] == actions[1] == actions[2]
    assert [duplicate.visits().sum() for duplicate in copies] == [160] * 3
