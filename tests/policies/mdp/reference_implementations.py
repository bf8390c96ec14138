"""Naive reference implementations on dense arrays, independent of the package."""

import numpy as np


def generate_random_mdp(seed, state_count=5, action_count=3):
    """Return transitions [s, a, s'] with some zeros, and rewards [s, a] in [0, 1]."""
    generator = np.random.default_rng(seed)
    weights = generator.random((state_count, action_count, state_count)) * (
        generator.random((state_count, action_count, state_count)) < 0.6
    )
    weights[np.arange(state_count), :, (np.arange(state_count) + 1) % state_count] += 0.1
    return weights / weights.sum(axis=2, keepdims=True), generator.random((state_count, action_count))


def run_value_iteration(transitions, rewards, discount, max_value=np.inf):
    q = np.zeros_like(rewards)
    for _ in range(1500):
        q = np.minimum(rewards + discount * transitions @ q.max(axis=1), max_value)
    return q


def compute_optimal_returns(transitions, rewards, steps, terminal=(), episode_length=None):
    """Return the optimal total from state 0 for 1, 2, ... steps, by recursion over (episode step, state)."""
    is_terminal = np.isin(np.arange(len(rewards)), terminal)
    values, totals = np.zeros((episode_length or 1, len(rewards))), []
    for _ in range(steps):
        restart_value = values[0, 0]
        next_values = [*values[1:], np.full(len(rewards), restart_value)] if episode_length else values
        values = np.array(
            [
                (rewards + transitions @ np.where(is_terminal, restart_value, v)).max(axis=1)
                for v in next_values
            ]
        )
        totals.append(values[0, 0])
    return np.array(totals)


def sample_random_walk(transitions, rewards, step_count, seed):
    """Return the samples (state, action, reward, next state) of a random walk."""
    generator, state, samples = np.random.default_rng(seed), 0, []
    for _ in range(step_count):
        action = int(generator.integers(rewards.shape[1]))
        next_state = int(generator.choice(len(rewards), p=transitions[state, action]))
        samples.append((state, action, float(generator.random() < rewards[state, action]), next_state))
        state = next_state
    return samples


def estimate_empirical_model(samples, state_count, action_count, max_visit_count=np.inf):
    """Return the visit counts, probabilities and mean rewards from each pair's first `max_visit_count` visits."""
    counts, reward_sums = (
        np.zeros((state_count, action_count, state_count)),
        np.zeros((state_count, action_count)),
    )
    for state, action, reward, next_state in samples:
        if counts[state, action].sum() < max_visit_count:
            counts[state, action, next_state] += 1
            reward_sums[state, action] += reward
    visit_counts = counts.sum(axis=2)
    return (
        visit_counts,
        counts / np.maximum(visit_counts, 1)[..., None],
        reward_sums / np.maximum(visit_counts, 1),
    )


def compute_extended_action_values(probabilities, rewards, radii):
    """Return UCRL2's relative action values, with the inner maximum as in Jaksch's figure 2."""
    values = np.zeros(len(rewards))
    for _ in range(300):
        order, q = np.argsort(-values), np.zeros_like(rewards)
        for pair in np.ndindex(rewards.shape):
            optimistic_probabilities = probabilities[pair].copy()
            optimistic_probabilities[order[0]] = min(1, optimistic_probabilities[order[0]] + radii[pair] / 2)
            for state in order[:0:-1]:
                optimistic_probabilities[state] = max(
                    0, optimistic_probabilities[state] - max(0, optimistic_probabilities.sum() - 1)
                )
            q[pair] = rewards[pair] + optimistic_probabilities @ values
        values = q.max(axis=1) - q.max()
    return q - q.max()
