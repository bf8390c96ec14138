"""The information-state policies, against reference implementations and exact solutions."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats

import regretless as rl
from regretless.planning import BayesAdaptiveBandit, gittins_index, normal_gittins_index
from tests.planning.reference_implementations import compute_action_values


def create_trained_bandit(policy, arm_rewards, seed=0, **options):
    """Return a bandit whose arms have received the lists of rewards in `arm_rewards`."""
    bandit = rl.Bandit(range(len(arm_rewards)), policy, floor=0, seed=seed, **options)
    arms = [arm for arm, rewards in enumerate(arm_rewards) for _ in rewards]
    if arms:
        bandit.warm_start(arm=arms, reward=[reward for rewards in arm_rewards for reward in rewards])
    return bandit


def compute_probabilities(policy, arm_rewards, eligible=None, **options):
    return np.array(
        [*create_trained_bandit(policy, arm_rewards, **options).probabilities(eligible=eligible).values()]
    )


def build_binary_rewards(states):
    """Return the rewards that turn uniform priors into these (alpha, beta)."""
    return [[1.0] * (a - 1) + [0.0] * (b - 1) for a, b in states]


def sample_beta_states(count, arms=3, upper_bound=12):
    return np.random.default_rng(0).integers(1, upper_bound, (count, arms, 2)).tolist()


def sample_normal_rewards(count):
    rng = np.random.default_rng(1)
    return [[rng.normal(size=size) for size in rng.integers(1, 12, 3)] for _ in range(count)]


def compute_normal_posteriors(arm_rewards):
    """Return the means and effective counts for noise 2 and the prior N(0, 1), whose pseudo-count is 4."""
    counts = np.array([len(rewards) + 4 for rewards in arm_rewards])
    return np.array([rewards.sum() for rewards in arm_rewards]) / counts, counts


NORMAL = ":noise=2:prior_deviation=1"
OBJECTIVES = [("gittins:discount=0.9", {"discount": 0.9}), ("finite-gittins", {"horizon": 200})]


@pytest.mark.parametrize(("policy", "objective"), OBJECTIVES)
def test_gittins_policy_in_random_states_chooses_highest_index(policy, objective):
    for states in sample_beta_states(40):
        indices = np.array([gittins_index(a, b, **objective) for a, b in states])
        assert (
            compute_probabilities(policy, build_binary_rewards(states), horizon=200) @ indices
            > indices.max() - 1e-3
        )
    for arm_rewards in sample_normal_rewards(15):
        posteriors = zip(*compute_normal_posteriors(arm_rewards), strict=True)
        indices = np.array(
            [normal_gittins_index(n, mean=mean, noise=2, **objective) for mean, n in posteriors]
        )
        assert (
            compute_probabilities(policy + NORMAL, arm_rewards, rewards="real", horizon=200) @ indices
            > indices.max() - 2e-3
        )


def test_knowledge_gradient_with_beta_model_matches_lookahead():
    for states in sample_beta_states(60, upper_bound=5):
        a, b = np.array(states).T
        means, values = a / (a + b), []
        for arm, mean in enumerate(means):
            best_other_mean = np.delete(means, arm).max()
            success_value, failure_value = (
                max(best_other_mean, (a[arm] + reward) / (a[arm] + b[arm] + 1)) for reward in (1, 0)
            )
            values.append(mean + 49 * (mean * success_value + (1 - mean) * failure_value))
        assert compute_probabilities(
            "knowledge-gradient", build_binary_rewards(states), horizon=50
        ) @ values == pytest.approx(max(values))


def test_knowledge_gradient_with_normal_model_matches_lookahead():
    outcomes = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    for arm_rewards in sample_normal_rewards(40):
        means, counts = compute_normal_posteriors(arm_rewards)
        next_means = means[:, None] + (2 / np.sqrt(counts * (counts + 1)))[:, None] * outcomes
        values = [
            means[arm] + 19 * np.maximum(next_means[arm], np.delete(means, arm).max()).mean()
            for arm in range(3)
        ]
        assert (
            compute_probabilities("knowledge-gradient:discount=0.95" + NORMAL, arm_rewards, rewards="real")[
                np.argmax(values)
            ]
            == 1
        )


def build_information_ratio(posteriors, grid, bernoulli):
    """Return the function that IDS minimises, from Russo and Van Roy's integrals on a plain grid."""
    density, cdf = (np.array([getattr(p, name)(grid) for p in posteriors]) for name in ("pdf", "cdf"))
    partial = integrate.cumulative_trapezoid(grid * density, grid, initial=0)
    arms, means = range(len(posteriors)), np.array([p.mean() for p in posteriors])
    best = np.array([np.trapezoid(density[j] * np.delete(cdf, j, 0).prod(0), grid) for j in arms])
    conditional_means = np.empty((len(arms), len(arms)))  # [best arm, arm]
    for j, i in itertools.product(arms, arms):
        moment = grid if i == j else partial[i]
        conditional_means[j, i] = (
            np.trapezoid(moment * density[j] * np.delete(cdf, [i, j], 0).prod(0), grid) / best[j]
        )
    if bernoulli:
        gains = best @ (
            conditional_means * np.log(conditional_means / means)
            + (1 - conditional_means) * np.log((1 - conditional_means) / (1 - means))
        )
    else:
        gains = best @ (conditional_means - means) ** 2
    return lambda mixture: (mixture @ (best @ conditional_means.diagonal() - means)) ** 2 / (mixture @ gains)


def minimize_ratio(ratio, arms):
    weights = np.linspace(0, 1, 1001)[:, None]
    return min(
        ratio(weights * i + (1 - weights) * j).min() for i, j in itertools.combinations(np.eye(arms), 2)
    )


def test_ids_in_random_states_minimizes_information_ratio():
    mixture_count = 0
    for states in [
        *sample_beta_states(15, arms=4),
        [(90, 10), (5, 2), (1, 3), (30, 8)],
        [(40, 30), (1, 2), (2, 3), (1, 9)],
    ]:
        ratio = build_information_ratio(
            [stats.beta(*state) for state in states], np.linspace(0, 1, 4001), True
        )
        mixture = compute_probabilities("ids", build_binary_rewards(states))
        assert ratio(mixture) == pytest.approx(minimize_ratio(ratio, 4), rel=1e-3)
        mixture_count += 0.01 < mixture.max() < 0.99
    assert mixture_count > 0
    for arm_rewards in sample_normal_rewards(10):
        means, counts = compute_normal_posteriors(arm_rewards)
        ratio = build_information_ratio(
            [*map(stats.norm, means, 2 / np.sqrt(counts), strict=False)], np.linspace(-8, 8, 4001), False
        )
        assert ratio(compute_probabilities("ids" + NORMAL, arm_rewards, rewards="real")) == pytest.approx(
            minimize_ratio(ratio, 3), rel=1e-3
        )


def test_ids_with_tied_arms_splits_probability_equally():
    for seed in range(3):
        states = [*np.random.default_rng(seed).integers(1, 5, (19, 2)).tolist(), [60, 12 + 6 * seed]]
        ratio = build_information_ratio(
            [stats.beta(*state) for state in states], np.linspace(0, 1, 2001), True
        )
        mixture = compute_probabilities("ids", build_binary_rewards(states))
        assert ratio(mixture) == pytest.approx(minimize_ratio(ratio, 20), rel=1e-3)
        assert all(
            mixture[states.index(state)] == probability
            for state, probability in zip(states, mixture, strict=True)
        )


def test_ids_with_known_suboptimal_arm_includes_it():
    """Only the untried arms are informative, but mixing in the known arm lowers the regret and so the ratio."""
    mixture = compute_probabilities("ids", [[0.9] * 100_000, *[[]] * 4999])
    assert mixture[0] == pytest.approx(
        0.75, abs=1e-3
    )  # Regrets 0.1 and 0.5: the least ratio has a regret of 0.2.
    assert mixture[1:] == pytest.approx(0.25 / 4999, rel=3e-3)


def test_thompson_with_thousands_of_ties_matches_closed_form():
    """Among Beta(a, 1) posteriors, an arm's probability of being best is proportional to its a."""
    successes = np.random.default_rng(0).integers(0, 6, 5000)
    actual = compute_probabilities("thompson", [[1.0] * count for count in successes])
    assert actual == pytest.approx((successes + 1) / (successes + 1).sum(), rel=1e-4)


@pytest.mark.parametrize("policy", ["ids", "knowledge-gradient"])
@pytest.mark.parametrize("rewards", ["binary", "real"])
def test_policy_with_ineligible_arms_ignores_them(policy, rewards):
    for states in sample_beta_states(15, upper_bound=6):
        options = {"rewards": rewards, "horizon": 100}
        spec, arm_rewards = policy + (":noise=1" if rewards == "real" else ""), build_binary_rewards(states)
        masked = compute_probabilities(spec, [[1.0] * 9, [], *arm_rewards], eligible=[2, 3, 4], **options)
        assert masked[2:] == pytest.approx(compute_probabilities(spec, arm_rewards, **options), abs=1e-9)


@pytest.mark.parametrize(
    ("arms", "horizon", "discount"), [(2, 14, 1.0), (3, 10, 1.0), (3, 10, 0.7), (4, 9, 1.0)]
)
def test_bayes_optimal_in_random_states_is_uniform_over_best_arms(arms, horizon, discount):
    rng = np.random.default_rng(0)
    for pulls in [*range(horizon)] * 3:
        counts = rng.multinomial(pulls, [0.5 / arms] * 2 * arms).reshape(arms, 2)
        values = np.array(
            compute_action_values(
                tuple((a + 2, b + 1) for a, b in counts.tolist()), horizon - pulls, discount
            )
        )
        best = values > values.max() - 1e-12
        actual = compute_probabilities(
            f"bayes-optimal:alpha=2:discount={discount}", build_binary_rewards(counts + 1), horizon=horizon
        )
        assert actual == pytest.approx(best / best.sum())


def test_bayes_optimal_with_fractional_counts_rounds_them():
    for states in sample_beta_states(20, upper_bound=3):
        bandit = create_trained_bandit("thompson:forgetting=0.99", build_binary_rewards(states), horizon=12)
        bandit.configure("bayes-optimal")
        expected = compute_probabilities("bayes-optimal", build_binary_rewards(states), horizon=12)
        assert [*bandit.probabilities().values()] == pytest.approx(expected)


def test_bayes_optimal_in_simulation_attains_exact_value():
    reward = rl.simulate("bernoulli:arms=2", "bayes-optimal", horizon=60, runs=20_000, threads=1)[0].reward
    assert reward.mean() == pytest.approx(38.562343246635564, abs=4 * stats.sem(reward))


def compute_mean_loss(policy, repeats=1, **objective):
    """Return the mean value lost by the policy's choice, over states where the higher mean is often suboptimal."""
    pairs = itertools.product(
        [(1, 1), (1, 2), (2, 2), (2, 3)], [(6, 5), (9, 6), (10, 6), (5, 6), (7, 4), (6, 8)]
    )
    losses = []
    for states in pairs:
        solved = BayesAdaptiveBandit(states, tolerance=1e-4, threads=1, **objective)
        for _ in range(repeats):
            mixture = compute_probabilities(policy, build_binary_rewards(states), horizon=8, seed=len(losses))
            losses.append(solved.value - mixture @ solved.action_values)
    return np.mean(losses)


def test_bayes_q_with_more_episodes_approaches_optimum():
    losses = [compute_mean_loss(f"bayes-q:discount=0.8:episodes={n}", discount=0.8) for n in (1, 30, 30_000)]
    assert losses[0] > losses[1] >= losses[2]
    assert losses[2] < 1e-4 < compute_mean_loss("greedy", discount=0.8) / 10


def test_bayes_search_with_more_simulations_approaches_optimum():
    """Over seeds, the losses are about 0.034, 0.008 and 0.001, with standard errors of 0.003, 0.001 and 0.0005."""
    budgets = {4: 10, 300: 10, 100_000: 1}
    losses = [
        compute_mean_loss(f"bayes-search:simulations={n}", repeats, horizon=8)
        for n, repeats in budgets.items()
    ]
    assert losses[0] / 2 > losses[1] > losses[2]
    assert losses[2] < compute_mean_loss("greedy", horizon=8) / 5


@pytest.mark.parametrize(
    "policy", ["gittins", "finite-gittins", "knowledge-gradient", "ids", "bayes-q", "bayes-search"]
)
def test_policy_without_horizon_ties_untried_arms_and_exploits_best(policy):
    assert compute_probabilities(policy, [[], [], []]) == pytest.approx([1 / 3] * 3)
    assert compute_probabilities(policy, [[0.25] * 300, [0.75] * 300]) == pytest.approx([0, 1])
    assert compute_probabilities(policy, [[1.0]]) == [1]


@pytest.mark.parametrize(
    ("policy", "arms", "options", "message"),
    [
        ("bayes-optimal", 2, {}, "needs the horizon"),
        ("bayes-optimal", 5, {"horizon": 1000}, "GB of memory"),
        ("bayes-optimal", 9, {"horizon": 3}, "at most 8 arms"),
        ("bayes-q", 2, {"rewards": "real"}, "known range"),
        ("bayes-search", 2, {"rewards": "real"}, "known range"),
        ("gittins:prior_deviation=1", 2, {}, "noise is required"),
        ("gittins:discount=1", 2, {}, "discount must be"),
    ],
)
def test_bandit_with_unsupported_policy_raises(policy, arms, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.Bandit(range(arms), policy, **options)
