"""A reference implementation of the Bayes-adaptive bandit, by direct recursion."""

import functools


@functools.cache
def compute_action_values(state, remaining_pulls, discount=1.0):
    """Return the value of pulling each arm first. `state` is each arm's (alpha, beta)."""
    values = []
    for arm, (alpha, beta) in enumerate(state):
        success_state, failure_state = (
            (*state[:arm], successor, *state[arm + 1 :])
            for successor in ((alpha + 1, beta), (alpha, beta + 1))
        )
        next_values = [
            max(compute_action_values(successor, remaining_pulls - 1, discount)) if remaining_pulls > 1 else 0
            for successor in (success_state, failure_state)
        ]
        values.append(
            (alpha * (1 + discount * next_values[0]) + beta * discount * next_values[1]) / (alpha + beta)
        )
    return values
