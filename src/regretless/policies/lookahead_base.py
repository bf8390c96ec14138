"""Base classes and kernel helpers for the policies that plan over information states."""

import math
from typing import Annotated, ClassVar

from msgspec import Meta

from regretless.core.config import Principle, describe_setting
from regretless.core.errors import InputError
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function, jit_inline
from regretless.planning.discounting import MAX_DISCOUNT
from regretless.policies.base import Policy
from regretless.policies.thompson import BayesianPolicy, PriorCount

DiscountFactor = Annotated[float, Meta(gt=0, le=MAX_DISCOUNT)]
Discount = Annotated[DiscountFactor, describe_setting("discount factor per step")]


@jit_inline
def get_default_lookahead(state: PolicyState) -> float:
    """Return the number of steps to plan for without a horizon: twice as many as have passed."""
    return 2.0 * max(state.step, state.update_count, 1)


@jit_inline
def get_remaining_steps(state: PolicyState) -> float:
    """Return the number of steps after this one, or the default lookahead if the horizon is unknown or has passed."""
    remaining_steps = state.horizon - state.step - 1
    return remaining_steps if remaining_steps >= 0 else get_default_lookahead(state)


class LookaheadPolicy(BayesianPolicy, frozen=True):
    """A Bayesian policy that treats the Normal noise as known. Without `noise`, it uses each arm's estimate."""

    def validate_settings(self) -> None:
        super().validate_settings()
        if self.prior_deviation and not self.noise:
            raise InputError(
                f"{self.name}: noise is required when prior_deviation={self.prior_deviation:g} is set, "
                "because their ratio gives the prior's pseudo-count; set noise too"
            )

    @property
    def prior_count(self) -> float:
        """The Normal prior's pseudo-count, (noise / prior_deviation)², or 0 for a flat prior."""
        return (self.noise / self.prior_deviation) ** 2 if self.noise and self.prior_deviation else 0.0


@jit_inline
def prioritize_untried(state: PolicyState, flat_index: int, score: float) -> float:
    """Return `score`, or infinity for an improper posterior: an arm without rewards under a flat prior."""
    return score if state.posterior_std[flat_index] < math.inf else math.inf


@jit_inline
def _is_eligible_tie(state: PolicyState, flat_index: int, other_index: int) -> bool:
    """Return whether the arm at `other_index` is eligible and has the same posterior as that at `flat_index`."""
    has_same_rewards = (
        state.reward_count[flat_index] == state.reward_count[other_index]
        and state.reward_sum[flat_index] == state.reward_sum[other_index]
    )
    return (
        has_same_rewards
        and state.posterior_std[flat_index] == state.posterior_std[other_index]
        and state.eligible[other_index] > 0
    )


@jit_function
def split_weight_among_ties(state: PolicyState, lane: int, arm: int, weight: float) -> None:
    """Add `weight` to the scores, split evenly among the eligible arms whose posterior is that of `arm`."""
    flat_index, tie_count = arm * state.lane_count + lane, 0
    for other_index in range(lane, state.flat_size, state.lane_count):
        tie_count += _is_eligible_tie(state, flat_index, other_index)
    for other_index in range(lane, state.flat_size, state.lane_count):
        state.scores[other_index] += (
            weight / tie_count if _is_eligible_tie(state, flat_index, other_index) else 0.0
        )


class BetaPlanner(Policy, frozen=True):
    """A policy that plans over the Beta posteriors of rewards in a known range."""

    principle: ClassVar[Principle] = Principle.INFORMATION
    alpha: Annotated[PriorCount, describe_setting("Beta prior: pseudo-count of successes")] = 1.0
    beta: Annotated[PriorCount, describe_setting("Beta prior: pseudo-count of failures")] = 1.0
