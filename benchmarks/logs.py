"""Simulated decision logs with a known ground truth, for the evaluation benchmarks and tests.

A `target` is "uniform" or "arm:N". Rewards are Bernoulli, or lognormal if `lognormal_sigma` is positive.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
import polars as pl

import regretless as rl


class SimulatedLog(NamedTuple):
    """A log, a target policy, and the true mean reward of that policy."""

    log: pl.DataFrame
    target: str
    true_value: float


def simulate_softmax_log(
    seed, row_count, *, arms=5, rate=0.3, skew=0.0, target="uniform", lognormal_sigma=0.0
) -> SimulatedLog:
    """Simulate 200 user segments, each with its own softmax propensities.

    `skew` is the standard deviation of the logits, and `rate` is about the mean reward. The arms with the lowest
    propensities have the highest rewards, which is the hard case for importance weighting.
    """
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(200, arms))
    probabilities = np.exp(skew * logits)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    means = rate * (np.linspace(0.8, 1.2, arms) - 0.5 * np.tanh(logits))
    segments = rng.integers(200, size=row_count)
    chosen = (probabilities.cumsum(axis=1)[segments, :-1] < rng.random((row_count, 1))).sum(axis=1)
    rewards = _sample_rewards(rng, means[segments, chosen], lognormal_sigma)
    features = {f"x{index}": logits[segments, index] for index in range(arms)}
    log = _build_frame(chosen, rewards, probabilities[segments, chosen], **features)
    return SimulatedLog(log, target, _compute_target_value(means, target))


def simulate_thompson_log(seed, row_count, means, *, floor=0.0, drift=0.0, target="uniform") -> SimulatedLog:
    """Simulate Thompson sampling between two arms, by the normal approximation.

    A `floor` of 1 is an even split. `drift` is the amplitude of a sinusoid that is added to both means.
    """
    offsets = drift * np.sin(np.arange(row_count) * 9 / row_count)
    uniform_samples = np.random.default_rng(seed).random((row_count, 2))
    log = _build_frame(*_run_thompson_sampling(np.array(means), offsets, floor, uniform_samples))
    return SimulatedLog(log, target, offsets.mean() + _compute_target_value(means, target))


def simulate_split_log(seed, row_count, means, *, probabilities=None, lognormal_sigma=0.0) -> SimulatedLog:
    """Simulate a fixed traffic split, which is even unless `probabilities` is set."""
    rng = np.random.default_rng(seed)
    probabilities = np.full(len(means), 1 / len(means)) if probabilities is None else np.array(probabilities)
    chosen = rng.choice(len(means), row_count, p=probabilities)
    rewards = _sample_rewards(rng, np.array(means)[chosen], lognormal_sigma)
    return SimulatedLog(_build_frame(chosen, rewards, probabilities[chosen]), "uniform", np.mean(means))


def simulate_bandit_log(seed, row_count, means, *, floor=0.01, target="uniform") -> SimulatedLog:
    """Simulate a `Bandit` with the default policy and immediate rewards."""
    bandit, rows = rl.Bandit(len(means), floor=floor, seed=seed), []
    for sample in np.random.default_rng(seed).random(row_count).tolist():
        decision = bandit.choose()
        reward = float(sample < means[decision.arm])
        bandit.update(decision, reward)
        rows.append((decision.arm, reward, decision.probability))
    return SimulatedLog(_build_frame(*zip(*rows, strict=True)), target, _compute_target_value(means, target))


def _build_frame(arms, rewards, probabilities, **features) -> pl.DataFrame:
    return pl.DataFrame({"arm": arms, "reward": rewards, "probability": probabilities, **features})


def _compute_target_value(means, target: str) -> float:
    """Return the mean reward of `target`. The last axis of `means` is the arm."""
    means = np.asarray(means)
    return np.mean(means if target == "uniform" else means[..., int(target.removeprefix("arm:"))])


def _sample_rewards(rng, means, lognormal_sigma):
    if lognormal_sigma:
        return means * rng.lognormal(-(lognormal_sigma**2) / 2, lognormal_sigma, len(means))
    return 1.0 * (rng.random(len(means)) < means)


@numba.njit
def _run_thompson_sampling(means, offsets, floor, uniform_samples):
    """Return the arm, the reward and the propensity of each row."""
    row_count = len(offsets)
    successes, pulls = np.ones(2), np.full(2, 2.0)
    arms, rewards, propensities = np.empty(row_count, np.int64), np.empty(row_count), np.empty(row_count)
    for row in range(row_count):
        mean_0, mean_1 = successes[0] / pulls[0], successes[1] / pulls[1]
        variance = mean_0 * (1 - mean_0) / (pulls[0] + 1) + mean_1 * (1 - mean_1) / (pulls[1] + 1)
        probability_1 = floor / 2 + (1 - floor) * math.erfc((mean_0 - mean_1) / math.sqrt(2 * variance)) / 2
        arms[row] = arm = int(uniform_samples[row, 0] < probability_1)
        propensities[row] = probability_1 if arm else 1 - probability_1
        rewards[row] = uniform_samples[row, 1] < means[arm] + offsets[row]
        successes[arm] += rewards[row]
        pulls[arm] += 1
    return arms, rewards, propensities
