"""Reference implementations of the k-armed policies, which import nothing from the package.

Each takes the history, as (arm, reward) pairs, and returns every arm's index or probability.
"""

import math

import numpy as np
from scipy import integrate, optimize, special, stats


def compute_statistics(history, arm_count, forgetting=1.0):
    """Return each arm's discounted count, mean and variance, from the whole history at once."""
    count, mean, variance = np.zeros((3, arm_count))
    chosen, rewards = np.array(history, float).reshape(-1, 2).T
    weights = forgetting ** np.arange(len(history))[::-1]
    for arm in set(chosen.astype(int)):
        is_selected = chosen == arm
        count[arm] = weights[is_selected].sum()
        mean[arm] = np.average(rewards[is_selected], weights=weights[is_selected])
        variance[arm] = np.average((rewards[is_selected] - mean[arm]) ** 2, weights=weights[is_selected])
    return count, mean, variance


def compute_estimates(history, arm_count, initial=0.0, count=0.0, step_size=None):
    values, counts = [initial] * arm_count, [count] * arm_count
    for arm, reward in history:
        counts[arm] += 1
        values[arm] += (step_size or 1 / counts[arm]) * (reward - values[arm])
    return np.array(values)


def build_ucb_index(compute_bonus, forgetting=1.0):
    def compute_indices(history, arm_count):
        count, mean, variance = compute_statistics(history, arm_count, forgetting)
        t = count.sum()
        return np.array(
            [
                m + compute_bonus(t, n, v) if n else math.inf
                for n, m, v in zip(count, mean, variance, strict=True)
            ]
        )

    return compute_indices


def compute_kl_ucb_indices(history, arm_count, c=0.0, forgetting=1.0):
    count, mean, _ = compute_statistics(history, arm_count, forgetting)
    log_t = math.log(max(count.sum(), 1))
    level = log_t + c * math.log(max(log_t, 1))

    def solve_index(n, p):
        """Return -ln(1 - q), which tells apart indices that would round to 1."""

        def compute_excess(z):
            return n * (special.rel_entr(p, -math.expm1(-z)) + (1 - p) * (math.log1p(-p) + z)) - level

        if not n or p >= 1:
            return math.inf
        return (
            optimize.brentq(compute_excess, max(-math.log1p(-p), 1e-300), 1e15, xtol=1e-15, maxiter=999)
            if level
            else p
        )

    return np.array([solve_index(n, p) for n, p in zip(count, mean, strict=True)])


def compute_beta_parameters(history, arm_count, alpha=1.0, beta=1.0, forgetting=1.0):
    count, mean, _ = compute_statistics(history, arm_count, forgetting)
    return alpha + count * mean, beta + count * (1 - mean)


def compute_bayes_ucb_indices(history, arm_count, forgetting=1.0, **prior):
    t = max(compute_statistics(history, arm_count, forgetting)[0].sum() + 1, 2)
    return special.betaincinv(
        *compute_beta_parameters(history, arm_count, forgetting=forgetting, **prior), 1 - 1 / t
    )


def compute_normal_posterior(history, arm_count, noise, prior_mean, prior_std):
    count, mean, _ = compute_statistics(history, arm_count)
    precision = prior_std**-2 + count / noise**2
    return (prior_mean / prior_std**2 + count * mean / noise**2) / precision, precision**-0.5


def compute_student_posteriors(history, arm_count, prior_noise=None, prior_mean=0.0, prior_std=None):
    """Apply the Normal-inverse-χ² update, in which `prior_noise` has a pseudo-count of 4."""
    count, mean, variance = compute_statistics(history, arm_count)
    prior_noise = prior_noise or np.std([reward for _, reward in history])
    prior_count = (prior_noise / prior_std) ** 2 if prior_std else 0.0
    degrees_of_freedom, effective_count = 4 + count - (0 if prior_std else 1), count + prior_count
    sum_squares = (
        4 * prior_noise**2
        + count * variance
        + prior_count * count / effective_count * (mean - prior_mean) ** 2
    )
    locations, scales = (
        (count * mean + prior_count * prior_mean) / effective_count,
        np.sqrt(sum_squares / degrees_of_freedom / effective_count),
    )
    return [stats.t(*parameters) for parameters in zip(degrees_of_freedom, locations, scales, strict=True)]


def compute_best_probabilities(posteriors):
    """P(a is best) is the mean, over a's quantiles, of the probability that all other arms are lower."""
    nodes = np.linspace(-6, 6, 2401)
    probabilities = []
    for posterior in posteriors:
        values = posterior.ppf(stats.norm.cdf(nodes))
        others_cdf = np.prod([other.cdf(values) for other in posteriors if other is not posterior], axis=0)
        probabilities.append(integrate.trapezoid(others_cdf * stats.norm.pdf(nodes), nodes))
    return np.array(probabilities)


def compute_gradient_probabilities(history, arm_count, step_size=0.1, baseline=True):
    preferences, rewards = np.zeros(arm_count), []
    for arm, reward in history:
        baseline_reward = np.mean(rewards or [reward]) if baseline else 0
        preferences += (
            step_size * (reward - baseline_reward) * (np.eye(arm_count)[arm] - special.softmax(preferences))
        )
        rewards.append(reward)
    return special.softmax(preferences)


def compute_exp3_probabilities(history, arm_count, gamma):
    weights = np.ones(arm_count)
    for arm, reward in history:
        probability = (1 - gamma) * weights[arm] / weights.sum() + gamma / arm_count
        weights[arm] *= math.exp(gamma * reward / probability / arm_count)
    return (1 - gamma) * weights / weights.sum() + gamma / arm_count


def compute_commit_indices(history, arm_count, pulls):
    trial_rewards = [
        [reward for chosen_arm, reward in history if chosen_arm == arm][:pulls] for arm in range(arm_count)
    ]
    if min(map(len, trial_rewards)) < pulls:
        return -np.array([len(rewards) for rewards in trial_rewards], float)
    return np.mean(trial_rewards, axis=1)


def compute_argmax_probabilities(index, epsilon=0.0):
    is_best = index >= index.max() - 1e-11
    return (1 - epsilon) * is_best / is_best.sum() + epsilon / len(index)
