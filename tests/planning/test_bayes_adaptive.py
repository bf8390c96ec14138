import itertools

import numpy as np
import pytest

from regretless.core.errors import InputError
from regretless.planning import BayesAdaptiveBandit, bayes_adaptive_bandit, gittins_index
from tests.planning.reference_implementations import compute_action_values


def test_value_at_horizon_60_matches_published():
    assert BayesAdaptiveBandit([(1, 1), (1, 1)], horizon=60).value == pytest.approx(38.562343246635564, 1e-14)


@pytest.mark.parametrize("discount", [1.0, 0.8])
@pytest.mark.parametrize(("arms", "horizon"), [(2, 1), (2, 14), (3, 8), (4, 6), (9, 3)])
def test_values_with_random_priors_match_reference(arms, horizon, discount):
    priors = tuple(map(tuple, np.random.default_rng(arms).integers(1, 20, (arms, 2)) / 4))
    solved = BayesAdaptiveBandit(priors, horizon=horizon, discount=discount)
    expected = compute_action_values(priors, horizon, discount)
    assert solved.action_values == pytest.approx(expected, 1e-12)
    assert solved.best_arm == np.argmax(expected)
    uninformed_value = (
        discount * max(compute_action_values(priors, horizon - 1, discount)) if horizon > 1 else 0
    )
    means = [a / (a + b) for a, b in priors]
    assert solved.information_values == pytest.approx(
        np.array(expected) - means - uninformed_value, abs=1e-12
    )


def test_action_values_with_two_threads_are_identical(monkeypatch):
    priors = [(1, 2), (3, 4), (2, 5)]
    single_threaded = BayesAdaptiveBandit(priors, horizon=20, threads=1).action_values
    monkeypatch.setattr(bayes_adaptive_bandit, "_STATES_PER_TASK", 5000)
    assert (BayesAdaptiveBandit(priors, horizon=20, threads=2).action_values == single_threaded).all()


def test_best_arm_with_discount_has_highest_gittins_index():
    indices = {
        state: gittins_index(*state, discount=0.8) for state in itertools.product((1, 2, 3, 7), repeat=2)
    }
    exploration_count = 0
    for pair in itertools.combinations(indices, 2):
        best = BayesAdaptiveBandit(pair, discount=0.8, threads=1).best_arm
        assert pair[best] == max(pair, key=indices.get)
        exploration_count += pair[best][0] / sum(pair[best]) < pair[1 - best][0] / sum(pair[1 - best])
    assert exploration_count > 0


def test_action_values_against_known_arm_at_index_are_equal():
    index = gittins_index(2, 3, discount=0.8)
    solved = BayesAdaptiveBandit([(2, 3), (1e12 * index, 1e12 * (1 - index))], discount=0.8, tolerance=1e-8)
    assert solved.action_values == pytest.approx([index / 0.2] * 2, abs=1e-7)
    assert solved.information_values == pytest.approx([index - 0.4, 0], abs=1e-7)


@pytest.mark.parametrize(("arms", "horizon"), [(2, 10**5), (10, 1000), (1000, 10**9)])
def test_solver_over_memory_limit_raises(arms, horizon):
    with pytest.raises(InputError, match="GB of memory"):
        BayesAdaptiveBandit([(1, 1)] * arms, horizon=horizon)


@pytest.mark.parametrize("priors", [[], [(1, 1)], [1, 1], [(1, 1), (0, 1)], [(1, 1), (1, 1, 1)], None])
def test_solver_with_invalid_priors_raises(priors):
    with pytest.raises(InputError, match="prior"):
        BayesAdaptiveBandit(priors, horizon=5)
