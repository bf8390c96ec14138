"""Each agent against a naive implementation of its update rule, on the same transitions."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import regretless as rl
from regretless.engine.mdp_types import MdpSpec
from regretless.jit.decorators import jit_entry
from regretless.live.agent import Agent
from regretless.models.mdp import polya_urn, posterior_sampling, transition_counts
from regretless.numerics.counter_rng import draw_bits
from regretless.planning import BayesAdaptiveBandit
from regretless.planning.bayes_adaptive_mdp import bayes_adaptive_values
from tests.policies.mdp import reference_implementations as naive

SAMPLES = naive.sample_random_walk(*naive.generate_random_mdp(0), step_count=150, seed=0)


def create_trained_agent(policy, samples=SAMPLES, **options):
    agent = Agent(5, 3, policy, rewards=(0, 1), terminates=False, seed=0, **options)
    for sample in samples:
        agent.observe(*sample)
    return agent


@pytest.mark.parametrize(("optimistic", "initial_value"), [("false", 0.0), ("true", 10.0)])
def test_q_learning_matches_reference(optimistic, initial_value):
    q = np.full((5, 3), initial_value)
    for state, action, reward, next_state in SAMPLES:
        q[state, action] += 0.3 * (reward + 0.9 * q[next_state].max() - q[state, action])
    np.testing.assert_allclose(
        create_trained_agent(f"q-learning:step_size=0.3:discount=0.9:optimistic={optimistic}").q_values(), q
    )


def test_sarsa_update_uses_next_action():
    agent, q = Agent(5, 3, "sarsa:epsilon=0.5:discount=0.9", seed=1), np.zeros((5, 3))
    state, action = 0, agent.act(0)
    for _, _, reward, next_state in SAMPLES:
        agent.observe(state, action, reward, next_state)
        next_action = agent.act(next_state)
        q[state, action] += 0.1 * (reward + 0.9 * q[next_state, next_action] - q[state, action])
        state, action = next_state, next_action
    np.testing.assert_allclose(agent.q_values(), q)


def test_monte_carlo_averages_first_visit_returns():
    agent, returns = Agent(5, 3, "monte-carlo:discount=0.9"), {}
    for first in range(0, 150, 15):
        episode = SAMPLES[first : first + 15]
        pairs = [sample[:2] for sample in episode]
        for index, sample in enumerate(episode):
            agent.observe(*sample, terminated=index == 14)
            if pairs.index(sample[:2]) == index:
                returns.setdefault(sample[:2], []).append(
                    sum(0.9**k * m[2] for k, m in enumerate(episode[index:]))
                )
    assert {pair: agent.q_values()[pair] for pair in returns} == pytest.approx(
        {pair: np.mean(pair_returns) for pair, pair_returns in returns.items()}
    )


@pytest.mark.parametrize("covers", ["evaluation", "improvement"])
def test_q_ucb_matches_reference(covers):
    q, visit_counts = np.zeros((2, 5, 3))

    def compute_upper_bounds(step):
        with np.errstate(divide="ignore"):
            return q + 0.5 * np.sqrt(math.log(step + 2) / visit_counts)

    for step, (state, action, reward, next_state) in enumerate(SAMPLES):
        next_value = (
            min(10, compute_upper_bounds(step)[next_state].max())
            if covers == "improvement"
            else q[next_state].max()
        )
        q[state, action] += 0.2 * (reward + 0.9 * next_value - q[state, action])
        visit_counts[state, action] += 1
    agent = create_trained_agent(f"q-ucb:covers={covers}:c=0.5:step_size=0.2:discount=0.9")
    np.testing.assert_allclose(agent.exploring_values(), compute_upper_bounds(150))
    assert [agent.act(state) for state in range(5)] == compute_upper_bounds(150).argmax(axis=1).tolist()


@pytest.mark.parametrize(("decay", "effective_epsilon"), [("none", 0.4), ("100", 0.4 * 100 / (100 + 300))])
def test_epsilon_greedy_explores_at_decayed_rate(decay, effective_epsilon):
    agent, actions = Agent(2, 2, f"q-learning:epsilon=0.4:decay={decay}", seed=0), []
    for _ in range(300):
        agent.observe(0, 0, 1.0, 0)
    for _ in range(4000):
        actions.append(agent.act(0))
        agent.observe(1, 0, 0.0, 1)
    assert np.mean(actions) == pytest.approx(
        effective_epsilon / 2, abs=4 * math.sqrt(effective_epsilon / 2 / 4000)
    )


@pytest.mark.parametrize(
    ("high", "terminates", "initial_value"), [(2, True, 20), (-1, True, -1), (-1, False, -10)]
)
def test_optimistic_initialization_equals_max_value(high, terminates, initial_value):
    agent = Agent(1, 1, "sarsa:optimistic=true:discount=0.9", rewards=(-5, high), terminates=terminates)
    assert agent.q_values()[0, 0] == pytest.approx(initial_value)


@pytest.mark.parametrize("planner", ["value-iteration", "policy-iteration", "tree"])
@pytest.mark.parametrize("m", [2, 6])
def test_rmax_each_planner_solves_optimistic_mdp(planner, m):
    visit_counts, probabilities, means = naive.estimate_empirical_model(SAMPLES, 5, 3, max_visit_count=m)
    assert (visit_counts < m).any() == (m == 6)
    agent = create_trained_agent(f"rmax:m={m}:discount=0.8:planner={planner}")
    for state in range(5):
        agent.act(state)
    expected = naive.run_value_iteration(
        probabilities, np.where(visit_counts < m, np.inf, means), 0.8, max_value=5
    )
    np.testing.assert_allclose(agent.exploring_values(), expected, atol=1e-3)


def test_mbie_eb_matches_reference():
    visit_counts, probabilities, means = naive.estimate_empirical_model(SAMPLES, 5, 3)
    agent = create_trained_agent("mbie-eb:beta=0.2:discount=0.8")
    agent.act(0)
    expected = naive.run_value_iteration(probabilities, means + 0.2 / np.sqrt(visit_counts), 0.8, max_value=5)
    np.testing.assert_allclose(agent.exploring_values(), expected, atol=1e-3)
    np.testing.assert_allclose(agent.q_values(), naive.run_value_iteration(probabilities, means, 0.8))


def test_ucbvi_matches_reference():
    visit_counts, probabilities, means = naive.estimate_empirical_model(SAMPLES, 5, 3)
    agent, q = create_trained_agent("ucbvi:c=0.05", episode_length=10), np.zeros((5, 3))
    agent.act(0)
    for remaining_steps in range(1, 11):
        q = np.minimum(remaining_steps, means + 0.5 / np.sqrt(visit_counts) + probabilities @ q.max(axis=1))
    np.testing.assert_allclose(agent.exploring_values(), q)


def test_ucrl2_matches_reference():
    visit_counts, probabilities, means = naive.estimate_empirical_model(SAMPLES, 5, 3)
    agent = create_trained_agent("ucrl2:width=0.02:delta=0.1")
    agent.act(0)
    optimistic_rewards = np.minimum(
        1, means + 0.02 * np.sqrt(7 * math.log(2 * 15 * 151 / 0.1) / (2 * visit_counts))
    )
    radii = 0.02 * np.sqrt(14 * 5 * math.log(2 * 3 * 151 / 0.1) / visit_counts)
    actual = agent.exploring_values()
    np.testing.assert_allclose(
        actual - actual.max(),
        naive.compute_extended_action_values(probabilities, optimistic_rewards, radii),
        atol=0.003,
    )


def build_counts(state_count, successor_counts):
    """Return the counts of an MDP with one action, in which state 0 led to s `successor_counts[s]` times."""
    zeros = np.zeros(len(successor_counts), int)
    rows = {
        "state": zeros,
        "action": zeros,
        "next_state": np.array(list(successor_counts), int),
        "count": np.array(list(successor_counts.values()), float),
    }
    other_arrays = dict.fromkeys(("reward_mean", "reward_scatter"), np.zeros((state_count, 1)))
    other_arrays["start_count"] = np.zeros(state_count)
    return transition_counts.restore_counts(
        MdpSpec(state_count, 1, 0, 1), {f"transition_{k}": v for k, v in rows.items()} | other_arrays
    )


def sample_posterior(counts, prior, sample_count):
    sample, state_count = posterior_sampling.allocate_sample(counts, prior), len(counts.start_counts)
    probabilities, rewards = np.empty((sample_count, state_count)), np.empty(sample_count)
    for index in range(sample_count):
        posterior_sampling.sample_model(counts, prior, sample, np.uint64(index))
        row = slice(0, sample.row_lengths[0])
        probabilities[index] = (
            np.bincount(sample.successors[row], sample.weights[row], state_count) / sample.weight_sums[0]
        )
        rewards[index] = sample.mean_rewards[0]
    return probabilities, rewards


@pytest.mark.parametrize(
    ("state_count", "concentration"), [(4, 1.0), (30, 0.1), (2500, 1 / 2500), (10, 1e-9)]
)
def test_sample_model_transitions_follow_dirichlet(state_count, concentration):
    prior = posterior_sampling.MdpPrior(state_count, concentration, True, 0.0, 1.0, 1.0, True)
    probabilities, _ = sample_posterior(build_counts(state_count, {1: 3, 2: 1}), prior, 1500)
    assert np.isfinite(probabilities).all()
    total = 4 + state_count * concentration
    for sampled, alpha in [
        (probabilities[:, 1], 3 + concentration),
        (probabilities[:, ::2].sum(1), 1 + (total - 4) / 2),
    ]:
        assert stats.kstest(sampled, stats.beta(alpha, total - alpha).cdf).pvalue > 0.001


def test_sample_model_2500_states_prior_is_unbiased():
    counts = build_counts(2500, {})
    prior = posterior_sampling.MdpPrior(2500, 1 / 2500, True, 0.0, 1.0, 1.0, True)
    sample = posterior_sampling.allocate_sample(counts, prior)
    posterior_sampling.sample_model(counts, prior, sample, np.uint64(0))
    entry_count = sample.row_lengths.sum()
    lower_half = np.add.reduceat(
        sample.weights[:entry_count] * (sample.successors[:entry_count] < 1250), sample.row_starts
    )
    assert stats.kstest(lower_half / sample.weight_sums, stats.beta(0.5, 0.5).cdf).statistic < 0.035


@pytest.mark.parametrize("is_noise_known", [True, False])
def test_sample_model_mean_rewards_follow_posterior(is_noise_known):
    counts = build_counts(2, {0: 4})
    counts.model.mean_rewards[0], counts.sum_squared_deviations[0] = 3.0, 6.0
    _, rewards = sample_posterior(
        counts, posterior_sampling.MdpPrior(2, 1.0, True, 1.0, 1.0, 2.0, is_noise_known), 3000
    )
    rate = 4 + (6 + 4 / 5 * 2**2) / 2  # Of the Normal-Gamma, whose shape is 1 + 4/2.
    exact = stats.norm(2.6, 2 / math.sqrt(5)) if is_noise_known else stats.t(6, 2.6, math.sqrt(rate / 3 / 5))
    assert stats.kstest(rewards, exact.cdf).pvalue > 0.001


@jit_entry(allocates=True)
def count_urn_sequences(urns, observed_model, histogram):
    """Add the first two outcomes of pair 0 in each simulation to `histogram` [first, second]."""
    polya_urn.update_support_posteriors(urns, observed_model)
    for simulation in range(200_000):
        urns.simulation_id[0] += 1
        first = polya_urn.sample_outcome(urns, observed_model, 0, draw_bits(np.uint64(simulation), 0))
        second = polya_urn.sample_outcome(urns, observed_model, 0, draw_bits(np.uint64(simulation), 1))
        histogram[first, second] += 1


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("successor_counts", [{}, {1: 2, 3: 1}])
def test_sample_outcome_matches_posterior_predictive(is_sparse, successor_counts):
    def compute_marginal_likelihood(counts):
        """Return the probability of a sequence with `counts`, marginalized over all supports."""
        supports = [s for k in range(1 if is_sparse else 4, 5) for s in itertools.combinations(range(4), k)]
        return sum(
            len(support) ** -2
            / math.comb(4, len(support))
            * math.prod(math.gamma(counts[s] + 0.3) / math.gamma(0.3) for s in support)
            * math.gamma(0.3 * len(support))
            / math.gamma(0.3 * len(support) + sum(counts))
            for support in supports
            if set(np.flatnonzero(counts)) <= set(support)
        )

    observed_counts, histogram = np.array([successor_counts.get(s, 0) for s in range(4)]), np.zeros((4, 4))
    exact = np.array(
        [
            compute_marginal_likelihood(observed_counts + np.bincount(outcomes, minlength=4))
            for outcomes in np.ndindex(4, 4)
        ]
    )
    count_urn_sequences(
        polya_urn.create_urns(4, 4, 0.3, is_sparse, 2), build_counts(4, successor_counts).model, histogram
    )
    assert stats.chisquare(histogram.ravel(), exact / exact.sum() * 200_000).pvalue > 0.001


def test_bayes_adaptive_values_two_arms_match_bandit_solver():
    # Two Bernoulli arms: a pull leads to state 1 or 2, which has a reward of 1 or 0 and returns to state 0.
    prior = np.zeros((3, 2, 3))
    prior[0, :, 1:], prior[1:, :, 0] = 1, 1
    values = bayes_adaptive_values([[0, 0], [1, 1], [0, 0]], prior, steps=16)
    assert values.max() == pytest.approx(BayesAdaptiveBandit([(1, 1), (1, 1)], horizon=8).value)


def test_bayes_adaptive_values_too_many_states_raises():
    with pytest.raises(rl.InputError, match="information states"):
        bayes_adaptive_values(np.zeros((30, 4)), steps=50)


@pytest.mark.parametrize("rollouts", ["model", "q-learning"])
def test_bamcp_many_simulations_approach_exact_values(rollouts):
    rewards, samples = [[0.0, 0.2], [1.0, 0.7]], [(0, 1, 0.2, 0), (0, 1, 0.2, 0), (1, 0, 1.0, 0)]
    policy = (
        f"bamcp:simulations=200000:depth=5:discount=0.9:concentration=0.5:exploration=1:rollouts={rollouts}"
    )
    agent = Agent(2, 2, policy, rewards=(0, 1), terminates=False, mean_rewards=rewards, seed=0)
    prior = np.full((2, 2, 2), 0.5)
    for state, action, reward, next_state in samples:
        agent.observe(state, action, reward, next_state)
        prior[state, action, next_state] += 1
    exact = bayes_adaptive_values(rewards, prior, steps=5, discount=0.9)
    assert agent.act(0) == exact.argmax() == 0  # It explores instead of taking the known 0.2.
    assert agent.exploring_values()[0, 0] == pytest.approx(exact[0], abs=0.03)
