"""Sampling of a complete MDP from the posterior: Dirichlet transitions, and Normal or Normal-Gamma rewards."""

import math
from typing import NamedTuple

import numpy as np

from regretless.engine.mdp_types import SparseMdp
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.models.mdp.transition_counts import TransitionCounts
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_integer, sample_uniform
from regretless.numerics.elementary_functions import log
from regretless.numerics.samplers import sample_gamma, sample_gamma_above_one, sample_normal

_MIN_DENSE_CONCENTRATION = 1 / 8  # From here on, a Gamma sample per outcome is cheaper than stick-breaking.
_STICK_TRUNCATION = 1e-3  # Stick-breaking stops once the remainder is this fraction of the row's weight.


class MdpPrior(NamedTuple):
    """The prior that all state-action pairs have in common."""

    outcome_count: int  # The states, plus 1 if episodes can terminate.
    concentration: float  # The Dirichlet parameter of each outcome; its upper bound, if it is not known.
    is_concentration_known: bool
    reward_mean: float  # μ₀, the prior mean of a pair's mean reward.
    prior_count: float  # κ₀, the weight of `reward_mean` in observations.
    noise_std: float  # σ₀, the standard deviation of rewards; its prior scale, if it is not known.
    is_noise_known: bool


@jit_inline(native_only=True)
def _count_max_atoms(outcome_count: int, concentration: float) -> int:
    """Return the limit on a row's entries beyond the observed ones. It also covers a dense row."""
    return 16 + int(10 * min(concentration, _MIN_DENSE_CONCENTRATION) * outcome_count)


def count_sample_entries(prior: MdpPrior, pair_count: int) -> int:
    """Return the maximum number of entries in a sample, besides one for each observed transition."""
    return pair_count * _count_max_atoms.py_func(prior.outcome_count, prior.concentration)  # type: ignore[attr-defined]


def allocate_sample(counts: TransitionCounts, prior: MdpPrior) -> SparseMdp:
    """Return a buffer for `sample_model` that is large enough until `counts` is resized."""
    pair_count = len(counts.sum_squared_deviations)
    capacity = len(counts.model.weights) + count_sample_entries(prior, pair_count)
    return SparseMdp(
        row_starts=np.zeros(pair_count, np.int64),
        row_lengths=np.zeros(pair_count, np.int64),
        successors=np.zeros(capacity, np.int64),
        weights=np.zeros(capacity),
        weight_sums=np.ones(pair_count),
        mean_rewards=np.zeros(pair_count),
        action_count=counts.model.action_count,
    )


@jit_inline(native_only=True)
def _sample_dense_row(
    observed_model: SparseMdp,
    pair: int,
    outcome_count: int,
    concentration: float,
    sample: SparseMdp,
    row_start: int,
    key: RandomBits,
) -> int:
    """Write an unnormalized Dirichlet sample to `sample` from `row_start` on, and return the row's length.

    Each outcome's weight is Gamma(`concentration` + its count).
    """
    for outcome in range(outcome_count):
        sample.successors[row_start + outcome], sample.weights[row_start + outcome] = outcome, concentration
    observed_start = observed_model.row_starts[pair]
    for entry in range(observed_start, observed_start + observed_model.row_lengths[pair]):
        sample.weights[row_start + observed_model.successors[entry]] += observed_model.weights[entry]
    for outcome in range(outcome_count):
        sample.weights[row_start + outcome] = sample_gamma(
            draw_bits(key, outcome), sample.weights[row_start + outcome]
        )
    return outcome_count


@jit_inline(native_only=True)
def _sample_sparse_row(
    observed_model: SparseMdp,
    pair: int,
    outcome_count: int,
    concentration: float,
    sample: SparseMdp,
    row_start: int,
    key: RandomBits,
) -> int:
    """Do what `_sample_dense_row` does, by Sethuraman's stick-breaking construction.

    Each observed successor gets a weight of Gamma(its count). The prior gets one weight of Gamma(M), where
    M = `concentration` × `outcome_count`. That is split into atoms on uniformly random outcomes, each of which
    takes a Beta(1, M) fraction of the remainder. The last atom takes the entire remainder, so truncation leaves
    every mean exact. The cost depends on M and not on the number of states, and no weight underflows.
    """
    row_length, prior_mass = observed_model.row_lengths[pair], concentration * outcome_count
    observed_weight = 0.0
    for offset in range(row_length):
        entry = observed_model.row_starts[pair] + offset
        weight = sample_gamma_above_one(draw_bits(key, offset + 2), observed_model.weights[entry])
        sample.successors[row_start + offset] = observed_model.successors[entry]
        sample.weights[row_start + offset] = weight
        observed_weight += weight
    stick_length = sample_gamma(draw_bits(key, 0), prior_mass) if row_length else 1.0
    atom_key = draw_bits(key, 1)
    min_stick_length = _STICK_TRUNCATION * (observed_weight + stick_length)
    max_atom_count = _count_max_atoms(outcome_count, concentration)
    for atom in range(max_atom_count):
        remainder = 0.0
        if stick_length > min_stick_length and atom < max_atom_count - 1:
            uniform_sample = sample_uniform(draw_bits(atom_key, 2 * atom))
            remainder = stick_length * (
                uniform_sample if abs(prior_mass - 1) < 1e-12 else uniform_sample ** (1 / prior_mass)
            )
        sample.successors[row_start + row_length] = sample_integer(
            draw_bits(atom_key, 2 * atom + 1), outcome_count
        )
        sample.weights[row_start + row_length] = stick_length - remainder
        stick_length, row_length = remainder, row_length + 1
        if not stick_length:
            break
    return row_length


@jit_inline(native_only=True)
def _sample_mean_reward(counts: TransitionCounts, pair: int, prior: MdpPrior, key: RandomBits) -> float:
    """Sample the mean reward of `pair` from N(μ₀ + (r̄ − μ₀) n / κ, σ² / κ), where κ = κ₀ + n.

    The pair has n rewards, with mean r̄ and sum of squared deviations SS. If the noise is known, σ = σ₀.
    Otherwise σ² is sampled first, from InverseGamma(1 + n / 2, σ₀² + (SS + (r̄ − μ₀)² κ₀ n / κ) / 2).
    """
    visit_count = counts.model.weight_sums[pair]
    mean_difference = counts.model.mean_rewards[pair] - prior.reward_mean
    posterior_count, variance = prior.prior_count + visit_count, prior.noise_std**2
    if not prior.is_noise_known:
        sum_squares = (
            counts.sum_squared_deviations[pair]
            + mean_difference * mean_difference * prior.prior_count * visit_count / posterior_count
        )
        gamma_sample = sample_gamma_above_one(draw_bits(key, 0), 1 + visit_count / 2)
        variance = (variance + sum_squares / 2) / gamma_sample
    return (
        prior.reward_mean
        + mean_difference * visit_count / posterior_count
        + math.sqrt(variance / posterior_count) * sample_normal(draw_bits(key, 1))
    )


@jit_inline(native_only=True)
def _sample_concentration(observed_model: SparseMdp, prior: MdpPrior, random_bits: RandomBits) -> float:
    """Sample the per-outcome concentration of all pairs, capped at `prior.concentration`.

    After n visits, a pair's next successor is new with a probability of about α / n, where α is the total
    concentration. With an Exponential(1) prior, the posterior of α is then approximately a Gamma distribution
    of shape 1 + Σ (distinct successors − 1) and rate 1 + Σ ln n, summed over the pairs.
    """
    shape, rate = 1.0, 1.0
    for pair in range(len(observed_model.weight_sums)):
        if observed_model.weight_sums[pair] > 1:
            shape += observed_model.row_lengths[pair] - 1
            rate += log(observed_model.weight_sums[pair])  # ln n ≈ Σ 1 / (i + α) over 0 < i < n, for α ≈ 1/2.
    return min(prior.concentration, sample_gamma_above_one(random_bits, shape) / rate / prior.outcome_count)


@jit_entry
def sample_model(counts: TransitionCounts, prior: MdpPrior, sample: SparseMdp, key: RandomBits) -> None:
    """Fill `sample` with one MDP from the posterior. A row may list an outcome more than once."""
    model, pair_count = counts.model, len(counts.sum_squared_deviations)
    row_start, concentration = 0, prior.concentration
    if not prior.is_concentration_known:
        concentration = _sample_concentration(model, prior, draw_bits(key, 2 * pair_count))
    for pair in range(pair_count):
        row_key = draw_bits(key, 2 * pair)
        if concentration >= _MIN_DENSE_CONCENTRATION:
            row_length = _sample_dense_row(
                model, pair, prior.outcome_count, concentration, sample, row_start, row_key
            )
        else:
            row_length = _sample_sparse_row(
                model, pair, prior.outcome_count, concentration, sample, row_start, row_key
            )
        weight_sum = 0.0
        for entry in range(row_start, row_start + row_length):
            weight_sum += sample.weights[entry]
        sample.row_starts[pair], sample.row_lengths[pair] = row_start, row_length
        sample.weight_sums[pair] = weight_sum
        sample.mean_rewards[pair] = _sample_mean_reward(counts, pair, prior, draw_bits(key, 2 * pair + 1))
        row_start += row_length
