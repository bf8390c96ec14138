"""Each policy against its reference implementation: live, on one lane, and in the simulator, on many."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import regretless as rl
from regretless.policies.registry import resolve_policy
from regretless.simulation.engines.base import Conditions
from regretless.simulation.engines.k_armed import KArmedEngine
from tests.policies import reference_implementations

MEANS = (0.1, 0.45, 0.5, 0.9, 0.88)
ARMS, HORIZON = len(MEANS), 120


def compute_tuned_bonus(t, n, variance):
    return math.sqrt(math.log(t) / n * min(0.25, variance + math.sqrt(2 * math.log(t) / n)))


def compute_normal_bound(history, arms, c=None):
    mean, deviation = reference_implementations.compute_normal_posterior(
        history, arms, noise=0.5, prior_mean=0.2, prior_std=2
    )
    return mean + deviation * (c or stats.norm.isf(1 / max(len(history) + 1, 2)))


NORMAL = "noise=0.5:prior_mean=0.2:prior_deviation=2"
INDICES = {
    "greedy": reference_implementations.compute_estimates,
    "greedy:step_size=0.2:initial=0.7": partial(
        reference_implementations.compute_estimates, initial=0.7, step_size=0.2
    ),
    "optimistic": partial(reference_implementations.compute_estimates, initial=1, count=1),
    "optimistic:initial=3:count=2.5": partial(
        reference_implementations.compute_estimates, initial=3, count=2.5
    ),
    "explore-then-commit:pulls=4": partial(reference_implementations.compute_commit_indices, pulls=4),
    "ucb1": reference_implementations.build_ucb_index(lambda t, n, _: math.sqrt(2 * math.log(t) / n)),
    "ucb1:forgetting=0.95": reference_implementations.build_ucb_index(
        lambda t, n, _: math.sqrt(2 * math.log(t) / n), 0.95
    ),
    "ucb:c=0.7": reference_implementations.build_ucb_index(
        lambda t, n, _: 0.7 * math.sqrt(math.log(t + 1) / n)
    ),
    "ucb:probability=0.05": reference_implementations.build_ucb_index(
        lambda t, n, _: math.sqrt(-math.log(0.05) / (2 * n))
    ),
    "ucb-tuned": reference_implementations.build_ucb_index(compute_tuned_bonus),
    "moss": reference_implementations.build_ucb_index(
        lambda t, n, _: math.sqrt(max(0, math.log(HORIZON / ARMS / n)) / n)
    ),
    "kl-ucb": reference_implementations.compute_kl_ucb_indices,
    "kl-ucb:c=3:forgetting=0.98": partial(
        reference_implementations.compute_kl_ucb_indices, c=3, forgetting=0.98
    ),
    "bayes-ucb": reference_implementations.compute_bayes_ucb_indices,
    "bayes-ucb:alpha=0.5:beta=0.5": partial(
        reference_implementations.compute_bayes_ucb_indices, alpha=0.5, beta=0.5
    ),
    "bayes-ucb:alpha=3:beta=40:forgetting=0.97": partial(
        reference_implementations.compute_bayes_ucb_indices, alpha=3, beta=40, forgetting=0.97
    ),
    f"bayes-ucb:{NORMAL}": compute_normal_bound,
    f"bayes-ucb:{NORMAL}:c=1.5": partial(compute_normal_bound, c=1.5),
}


def build_epsilon_greedy(schedule):
    return lambda history, arms: reference_implementations.compute_argmax_probabilities(
        reference_implementations.compute_estimates(history, arms), min(1, schedule(len(history) + 1))
    )


PROBABILITIES = {
    "random": lambda history, arms: np.full(arms, 1 / arms),
    "epsilon-greedy:epsilon=0.3": build_epsilon_greedy(lambda t: 0.3),
    "decaying-epsilon:c=0.1:gap=0.2": build_epsilon_greedy(lambda t: 0.1 * ARMS / (0.2**2 * t)),
    "decaying-epsilon": build_epsilon_greedy(lambda t: 0.2 * (ARMS * math.log(t + 1) / t) ** (1 / 3)),
    "softmax:temperature=0.2": lambda history, arms: special.softmax(
        reference_implementations.compute_estimates(history, arms) / 0.2
    ),
    "gradient": reference_implementations.compute_gradient_probabilities,
    "gradient:baseline=false:step_size=0.4": partial(
        reference_implementations.compute_gradient_probabilities, step_size=0.4, baseline=False
    ),
    "exp3:gamma=0.3": partial(reference_implementations.compute_exp3_probabilities, gamma=0.3),
    "exp3": partial(
        reference_implementations.compute_exp3_probabilities,
        gamma=math.sqrt(ARMS * math.log(ARMS) / ((math.e - 1) * HORIZON)),
    ),
}
REFERENCES = PROBABILITIES | {
    spec: lambda *arguments, index=index: reference_implementations.compute_argmax_probabilities(
        index(*arguments)
    )
    for spec, index in INDICES.items()
}


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("spec", REFERENCES)
def test_probabilities_in_live_bandit_match_reference(spec, fractional):
    bandit, rng, history = (
        rl.Bandit(ARMS, spec, floor=0, horizon=HORIZON, seed=0),
        np.random.default_rng(1),
        [],
    )
    for _ in range(HORIZON):
        assert list(bandit.probabilities().values()) == pytest.approx(
            REFERENCES[spec](history, ARMS), abs=1e-9
        )
        decision = bandit.choose()
        mean = MEANS[decision.arm]
        history.append(
            (decision.arm, rng.beta(2 * mean, 2 - 2 * mean) if fractional else float(rng.random() < mean))
        )
        bandit.update(decision, history[-1][1])


def generate_histories(spec, means, runs, horizon):
    """Step a simulator batch, yielding each lane's history and its next choice."""
    engine = KArmedEngine(
        rl.problems.Bernoulli(means), resolve_policy(spec, "k-armed"), Conditions(horizon, runs, 3)
    )
    engine.prepare_kernels()
    run_batch, lane_histories = engine.create_run_batch(0, runs), [[] for _ in range(runs)]
    for step in range(1, horizon + 1):
        run_batch.advance_to(step, np.empty(0, int), np.empty((0, 3, 2)))
        for history, flat_index, reward in zip(
            lane_histories, run_batch.policy_state.chosen_index, run_batch.policy_state.reward, strict=True
        ):
            yield history, flat_index // runs
            history.append((flat_index // runs, reward))


@pytest.mark.parametrize("spec", REFERENCES)
def test_choices_in_simulator_match_reference(spec):
    residual_sum, variance = np.zeros((2, ARMS))
    for history, arm in generate_histories(
        spec, MEANS, runs=17, horizon=HORIZON
    ):  # One SIMD vector plus one lane.
        if len(history) < 12 or len(history) % 9 == 0:
            probabilities = REFERENCES[spec](history, ARMS)
            assert probabilities[arm] > 0
            residual_sum += np.eye(ARMS)[arm] - probabilities
            variance += probabilities * (1 - probabilities)
    assert np.all(np.abs(residual_sum) <= 4 * np.sqrt(variance) + 1e-9)


@pytest.mark.parametrize("rates", [(0.001, 0.0015, 0.002), (0.5, 0.501, 0.499), (0.999, 0.998, 0.9985)])
@pytest.mark.parametrize(
    ("spec", "compute_reference"),
    [
        ("kl-ucb", reference_implementations.compute_kl_ucb_indices),
        ("bayes-ucb", reference_implementations.compute_bayes_ucb_indices),
    ],
)
def test_lazy_argmax_with_close_arms_chooses_highest_index(spec, compute_reference, rates):
    for history, arm in generate_histories(spec, rates, runs=1, horizon=6000):
        if len(history) % 97 == 0:
            index = compute_reference(history, len(rates))
            assert index[arm] >= index.max() - 1e-11


def create_trained_bandit(spec, history, arms, **options):
    bandit = rl.Bandit(arms, spec, floor=0, seed=0, **options)
    bandit.warm_start(arm=[arm for arm, _ in history], reward=[reward for _, reward in history])
    return bandit


def build_binary_history(*records):
    return [
        (arm, float(trial < successes))
        for arm, (successes, trials) in enumerate(records)
        for trial in range(trials)
    ]


BETA_CASES = {
    "few": build_binary_history((1, 3), (2, 2), (0, 1), (0, 0)),
    "narrow beside wide": build_binary_history((5200, 10000), (1, 3), (50, 100), (5100, 10000)),
    "rare": build_binary_history((0, 2000), (3, 3000), (30, 20000), (0, 0)),
    "nearly certain": build_binary_history((500, 500), (1997, 2000), (20, 20), (99, 100)),
    "many": build_binary_history(*[(successes % 7, 12) for successes in range(40)]),
}


@pytest.mark.parametrize("prior", [(1, 1), (0.5, 0.5), (2, 90)])
@pytest.mark.parametrize("case", BETA_CASES)
def test_probability_of_best_with_beta_model_matches_reference(case, prior):
    history = BETA_CASES[case]
    arms = max(4, history[-1][0] + 1)
    parameters = zip(*reference_implementations.compute_beta_parameters(history, arms, *prior), strict=True)
    exact = reference_implementations.compute_best_probabilities([stats.beta(a, b) for a, b in parameters])
    for name, tolerance in ("probability-matching", 1e-6), ("thompson", 1e-4):
        bandit = create_trained_bandit(f"{name}:alpha={prior[0]}:beta={prior[1]}", history, arms)
        assert list(bandit.probabilities().values()) == pytest.approx(exact, abs=tolerance)


def sample_real_history(scale=1.0, shift=0.0):
    rng = np.random.default_rng(5)
    arms = [(0.0, 1.0, 1), (0.5, 2.0, 4), (0.7, 0.3, 300), (0.68, 1.0, 40)]
    return [
        (arm, shift + scale * r)
        for arm, (mean, noise, n) in enumerate(arms)
        for r in rng.normal(mean, noise, n)
    ]


def compute_known_noise_posteriors(history):
    return [
        stats.norm(*parameters)
        for parameters in zip(
            *reference_implementations.compute_normal_posterior(history, 4, 0.5, 0.2, 2), strict=True
        )
    ]


REAL_MODELS = {
    f":{NORMAL}": compute_known_noise_posteriors,
    "": partial(reference_implementations.compute_student_posteriors, arm_count=4),
    ":prior_noise=2:prior_mean=1:prior_deviation=3": partial(
        reference_implementations.compute_student_posteriors,
        arm_count=4,
        prior_noise=2,
        prior_mean=1,
        prior_std=3,
    ),
}


@pytest.mark.parametrize("settings", REAL_MODELS)
def test_probability_of_best_with_normal_model_matches_reference(settings):
    exact = reference_implementations.compute_best_probabilities(REAL_MODELS[settings](sample_real_history()))
    for name, tolerance in ("probability-matching", 1e-6), ("thompson", 1e-4):
        bandit = create_trained_bandit(name + settings, sample_real_history(), 4, rewards="real")
        assert list(bandit.probabilities().values()) == pytest.approx(exact, abs=tolerance)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1000, 500), (1e12, 0), (1, 1e7)])
def test_thompson_with_affine_rewards_keeps_probabilities(scale, shift):
    expected = create_trained_bandit("thompson", sample_real_history(), 4, rewards="real").probabilities()
    transformed = create_trained_bandit("thompson", sample_real_history(scale, shift), 4, rewards="real")
    assert transformed.probabilities() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("constant", [0.0, 19.99, -3e8])
def test_thompson_with_constant_rewards_chooses_uniformly(constant):
    bandit = create_trained_bandit("thompson", [(0, constant)] * 50 + [(1, constant)] * 3, 2, rewards="real")
    assert bandit.probabilities() == pytest.approx({0: 0.5, 1: 0.5}, abs=0.01)
