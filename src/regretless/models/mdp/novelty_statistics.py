"""Estimates of how often repeating an action reveals a new successor, reward or state.

After n visits, a state-action pair's next visit has a new outcome with a probability of about α / n, as in a
Chinese restaurant process of concentration α. Each repeat visit is therefore a Poisson trial with an
*exposure* of 1 / n, and α is estimated as discoveries / exposure, pooled over pairs. In a deterministic MDP
the estimate tends to 0, so that one visit to each pair is enough.
"""

import math
from typing import NamedTuple

import numpy as np

from regretless.core.stored_values import require_valid_state
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import MdpSpec, Transition
from regretless.engine.state_schema import PER_RUN, PER_STATE, StateField, StateSchema
from regretless.jit.decorators import jit_inline
from regretless.models.mdp.transition_counts import TransitionCounts, count_transition

# The values of `state_status`, which are stored. An _OBSERVED state has occurred only at a termination.
_UNOBSERVED, _OBSERVED, _VISITED = range(3)
_NEW_STATE_DECAY_SCALE = 4.0  # The discoveries without a new state that halve the probability of one.
_POOLED_PRIOR_EXPOSURE = 2.0  # The exposure at which a state's own rate and the pooled rate weigh the same.


class NoveltyStatistics(NamedTuple):
    """Discovery counts and exposures. A discovery is a new successor of a pair that had been tried before."""

    state_status: IntArray  # [state]: _UNOBSERVED, _OBSERVED or _VISITED
    visited_states: IntArray  # [state]: the _VISITED states in order of first visit, followed by zeros
    state_discovery_counts: FloatArray  # [state]: the discoveries by the state's pairs
    state_exposure: FloatArray  # [state]: Σ 1 / n over the repeat visits to the state's pairs
    scalars: Array  # [1]: a record of the PER_RUN fields of `_FIELDS`


_FIELDS = (
    StateField("state_status", PER_STATE, key="familiarity", dtype=np.int64, low=0, high=_VISITED),
    StateField("visited_states", PER_STATE, key="entry_order", dtype=np.int64, low=0),
    StateField("state_discovery_counts", PER_STATE, key="state_finds"),
    StateField("state_exposure", PER_STATE, key="state_exposure"),
    # The range of the observed rewards.
    StateField("max_reward", PER_RUN, key="best_reward", initial=-math.inf, allows_infinity=True),
    StateField("min_reward", PER_RUN, key="worst_reward", initial=math.inf, allows_infinity=True),
    # Successor discoveries and their exposure, summed over all states.
    StateField("discoveries_since_new_state", PER_RUN, key="finds_since_new_state"),
    StateField("discovery_count", PER_RUN, key="finds"),
    StateField("exposure", PER_RUN, key="exposure"),
    # The pairs that have had two different rewards, and the exposure of pairs while their reward was constant.
    StateField("reward_discovery_count", PER_RUN, key="reward_finds"),
    StateField("reward_exposure", PER_RUN, key="reward_exposure"),
    StateField("retried_pair_count", PER_RUN, key="retried"),  # Pairs with n ≥ 2.
    StateField("tried_pair_count", PER_RUN, key="tried"),  # Pairs with n ≥ 1.
    StateField("visited_state_count", PER_RUN, key="entered"),
    StateField("observed_state_count", PER_RUN, key="glimpsed"),  # Includes the visited states.
)


def build_novelty_schema(mdp_spec: MdpSpec) -> StateSchema:
    """Return the schema of `NoveltyStatistics` for `mdp_spec`."""
    return StateSchema(_FIELDS, mdp_spec.axis_lengths)


def validate_visited_states(novelty: NoveltyStatistics) -> None:
    """Require `visited_states` to list exactly the visited states, or a kernel would write past its end."""
    expected_states = np.flatnonzero(novelty.state_status == _VISITED)
    visited_count = len(expected_states)
    # The messages name stored keys, since they describe a file.
    require_valid_state(
        novelty.scalars[0]["visited_state_count"] == visited_count, "entered does not match familiarity"
    )
    require_valid_state(
        np.array_equal(np.sort(novelty.visited_states[:visited_count]), expected_states)
        and not novelty.visited_states[visited_count:].any(),
        "entry_order does not match familiarity",
    )


@jit_inline(native_only=True)
def mark_state_observed(novelty: NoveltyStatistics, state: int, is_visit: bool) -> bool:
    """Record an occurrence of `state`, and return whether it is the first visit.

    `is_visit` is False where the episode terminated in `state`, so that no action is taken there.
    """
    scalars, previous_status = novelty.scalars[0], novelty.state_status[state]
    novelty.state_status[state] = max(previous_status, _VISITED if is_visit else _OBSERVED)
    if previous_status == _UNOBSERVED:
        scalars.observed_state_count += 1
        scalars.discoveries_since_new_state = 0
    if is_visit and previous_status != _VISITED:
        novelty.visited_states[int(scalars.visited_state_count)] = state
        scalars.visited_state_count += 1
        return True
    return False


@jit_inline(native_only=True)
def update_novelty_statistics(
    novelty: NoveltyStatistics, counts: TransitionCounts, transition: Transition, episode_step: int
) -> None:
    """Add `transition` to `counts`, and its discoveries and exposure to `novelty`."""
    scalars, pair = novelty.scalars[0], transition.state * counts.model.action_count + transition.action
    previous_visit_count = counts.model.weight_sums[pair]
    was_reward_constant = counts.sum_squared_deviations[pair] == 0
    is_new_successor = count_transition(counts, transition, episode_step)
    scalars.max_reward = max(scalars.max_reward, transition.reward)
    scalars.min_reward = min(scalars.min_reward, transition.reward)
    scalars.tried_pair_count += previous_visit_count == 0
    scalars.retried_pair_count += previous_visit_count == 1
    if previous_visit_count:
        novelty.state_discovery_counts[transition.state] += is_new_successor
        novelty.state_exposure[transition.state] += 1 / previous_visit_count
        scalars.discovery_count += is_new_successor
        scalars.discoveries_since_new_state += is_new_successor
        scalars.exposure += 1 / previous_visit_count
        if was_reward_constant:
            scalars.reward_discovery_count += counts.sum_squared_deviations[pair] > 0
            scalars.reward_exposure += 1 / previous_visit_count


@jit_inline(native_only=True)
def estimate_new_successor_rate(novelty: NoveltyStatistics, state: int) -> float:
    """Return α for new successors of the pairs of `state`, shrunk towards the rate of all states.

    Both rates are the posterior means of a Gamma-Poisson model, the pooled one with a Gamma(1, 1) prior.
    """
    pooled_rate = (novelty.scalars[0].discovery_count + 1) / (novelty.scalars[0].exposure + 1)
    return (novelty.state_discovery_counts[state] + _POOLED_PRIOR_EXPOSURE * pooled_rate) / (
        novelty.state_exposure[state] + _POOLED_PRIOR_EXPOSURE
    )


@jit_inline(native_only=True)
def estimate_new_state_probability(novelty: NoveltyStatistics) -> float:
    """Return the probability that a new successor is an unobserved state. It decays until one occurs."""
    return _NEW_STATE_DECAY_SCALE / (_NEW_STATE_DECAY_SCALE + novelty.scalars[0].discoveries_since_new_state)


@jit_inline(native_only=True)
def estimate_deterministic_fraction(novelty: NoveltyStatistics) -> float:
    """Return the fraction of pairs with n ≥ 2 whose reward has been constant, counting one more that has."""
    return 1 - novelty.scalars[0].reward_discovery_count / (novelty.scalars[0].retried_pair_count + 1)


@jit_inline(native_only=True)
def estimate_new_reward_rate(novelty: NoveltyStatistics) -> float:
    """Return α for a new reward from a pair whose reward has been constant.

    It is scaled by the deterministic fraction: where most rewards vary, a variance bonus covers them.
    """
    scalars = novelty.scalars[0]
    return (
        estimate_deterministic_fraction(novelty)
        * (scalars.reward_discovery_count + 1)
        / (scalars.reward_exposure + 1)
    )
