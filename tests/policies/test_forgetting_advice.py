"""The advice of docs/guides/choose-a-policy.md for arms that change."""

import math

import pytest

import regretless as rl


@pytest.mark.parametrize(("problem", "forgetting"), [("switching", 0.99), ("random-walk", 0.999)])
def test_auto_with_forgetting_on_changing_arms_has_least_regret(problem, forgetting):
    policies = [
        f"{name}:forgetting={value}" for value in (forgetting, 1) for name in ("auto", "thompson", "ucb1")
    ]
    advised, *others = rl.simulate(problem, policies, horizon=10_000, runs=160)
    for other in others:
        difference = other.regret - advised.regret
        assert difference.mean() > 3 * difference.std(ddof=1) / math.sqrt(160), other.label
