import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import regretless as rl
from regretless.core.config import Family
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.problems.registry import list_problems, resolve_problem


def test_resolve_valid_spec_equals_constructed_object():
    assert resolve_policy(" Epsilon-Greedy : step-size=0.5", "k-armed") == rl.policies.EpsilonGreedy(
        step_size=0.5
    )
    assert resolve_problem("bernoulli:means=0.1,0.5") == rl.problems.Bernoulli(np.array([0.1, 0.5]))
    assert resolve_problem("bernoulli:arms=1e3").arms == 1000
    assert resolve_problem("gaussian:means=3").means == (3.0,)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.floats(0, 1), st.floats(-1e100, 1e100))
def test_settings_spec_and_pickle_round_trip(epsilon, initial):
    policy = rl.policies.EpsilonGreedy(epsilon, initial=initial)
    assert resolve_policy(policy.spec, "k-armed") == policy == pickle.loads(pickle.dumps(policy))


@pytest.mark.parametrize("family", Family)
def test_registered_classes_all_have_descriptions(family):
    for cls in [*get_policy_classes(family).values(), *list_problems(family).values()]:
        assert cls.__doc__
        assert all(setting.description for setting in cls.describe_settings()), cls


def test_settings_assignment_raises():
    with pytest.raises(AttributeError):
        rl.policies.UCB().c = 3


@pytest.mark.parametrize(
    ("problem", "policy", "message"),
    [
        ("bernoulli", "thomson", "did you mean 'thompson'.*ucb1"),
        ("bernouli", "ucb1", "did you mean 'bernoulli'"),
        ("bernoulli", "epsilon-greedy:eps=0.1", "did you mean 'epsilon'"),
        ("bernoulli", "epsilon-greedy:epsilon=1.5", "epsilon must be a number, at least 0 and at most 1"),
        ("bernoulli", "epsilon-greedy:0.1", "not key=value"),
        ("bernoulli", "ucb:c=1:c=2", "twice"),
        ("bernoulli", "greedy:initial=nan", "finite"),
        ("bernoulli", "greedy:initial=inf", "finite"),
        ("bernoulli", "ucb:c=1:probability=0.1", "only one"),
        ("bernoulli", "thompson:alpha=2:noise=1", "Beta model"),
        ("bernoulli", "nowhere.Policy", "cannot load"),
        ("bernoulli:means=0.5,1.5", "ucb1", "means must be"),
        ("bernoulli:arms=0", "ucb1", "arms must be"),
        ("bernoulli:arms=2.5", "ucb1", "an integer"),
        ("bernoulli:arms=3:means=0.1,0.2", "ucb1", "only one"),
        ("gaussian", "kl-ucb", "known range.*bayes-ucb"),
        ("gaussian", "thompson:alpha=2", "known range"),
        ("counts", "ucb1", "data="),
    ],
)
def test_simulate_invalid_spec_raises_one_line(problem, policy, message):
    with pytest.raises(rl.InputError, match=message) as error_info:
        rl.simulate(problem, policy)
    assert "\n" not in str(error_info.value)
