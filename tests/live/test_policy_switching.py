"""`Bandit.configure` may drop or add only the state fields that declare it."""

import pytest

import regretless as rl


def train_bandit(policy):
    bandit = rl.Bandit(2, policy, rewards="real", seed=0)
    for reward in 1.0, 4.0, 2.0, 8.0, 3.0:
        bandit.update(bandit.choose(), reward)
    return bandit


@pytest.mark.parametrize(
    ("old_policy", "new_policy"), [("explore-then-commit", "greedy"), ("auto", "greedy"), ("greedy", "auto")]
)
def test_configure_with_discardable_or_optional_fields_preserves_totals(old_policy, new_policy):
    bandit = train_bandit(old_policy)
    bandit.configure(new_policy)
    assert bandit.snapshot().statistics.per_arm["total"].sum() == 18


def test_configure_with_same_policy_preserves_discardable_fields():
    bandit = train_bandit("explore-then-commit")
    bandit.configure(pulls=50)
    assert bandit.snapshot().statistics.per_arm["trial_total"].sum() == 18


@pytest.mark.parametrize(
    ("old_policy", "new_policy"), [("greedy", "explore-then-commit"), ("gradient", "greedy")]
)
def test_configure_with_required_field_on_one_side_raises(old_policy, new_policy):
    with pytest.raises(rl.InputError, match="would be lost"):
        train_bandit(old_policy).configure(new_policy)
