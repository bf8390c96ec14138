"""Lazy sampling of an MDP's transitions from their posterior, for the simulations of a tree search.

Sampling a pair's probabilities from a Dirichlet distribution, and then successors from those, is equal in
distribution to sampling from a Pólya urn, in which each sampled outcome gains a count of 1. A simulation
therefore stores only the outcomes that it has sampled, and a pair that it never visits costs nothing.

The sparse prior (Friedman and Singer) first samples the size k of a pair's support, with P(k) ∝ k⁻², and then
the support uniformly. The urn is restricted to that support.
"""

import math
from typing import NamedTuple

import numpy as np

from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import SparseMdp
from regretless.jit.decorators import jit_function, jit_inline
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_integer, sample_uniform

_MAX_UNOBSERVED_OUTCOMES = 128  # In one pair's support, under the sparse prior.
# The columns of `PolyaUrns.headers`: the simulation for which the row is valid, the lengths in use of the
# pair's `drawn_outcomes` and `new_outcomes`, and its sampled support size.
_SIMULATION_ID, _DRAW_COUNT, _SUPPORT_SIZE, _NEW_OUTCOME_COUNT = range(4)


class PolyaUrns(NamedTuple):
    """One urn for each pair. It is not saved, since it can be rebuilt from the transition counts."""

    simulation_id: IntArray  # [1]: the current simulation; incrementing it resets every urn
    headers: IntArray  # [pair, 4]
    drawn_outcomes: Array  # [pair, depth]: the outcomes sampled in this simulation
    new_outcomes: Array  # [pair, j]: the unobserved outcomes assigned to the support in this simulation
    support_size_cdf: FloatArray  # [pair, j]: P(the support has at most j unobserved outcomes | counts)
    cdf_visit_counts: FloatArray  # [pair]: the visit count for which `support_size_cdf` was computed
    outcome_count: int  # The states, plus 1 if episodes can terminate.
    concentration: float  # α, the Dirichlet parameter of each outcome in the support.
    is_sparse: bool  # If False, the support is all outcomes.


def estimate_urn_bytes(pair_count: int, depth: int) -> float:
    """Return an approximate upper bound on the memory that `create_urns` allocates."""
    return pair_count * (4.0 * depth + 12 * _MAX_UNOBSERVED_OUTCOMES + 40)


def create_urns(
    pair_count: int, outcome_count: int, concentration: float, is_sparse: bool, depth: int
) -> PolyaUrns:
    """Return urns for simulations of at most `depth` steps."""
    cdf_length = min(outcome_count, _MAX_UNOBSERVED_OUTCOMES) + 1 if is_sparse else 0
    return PolyaUrns(
        simulation_id=np.zeros(1, np.int64),
        headers=np.zeros((pair_count, 4), np.int64),
        drawn_outcomes=np.zeros((pair_count, depth), np.int32),
        new_outcomes=np.zeros((pair_count, cdf_length), np.int32),
        support_size_cdf=np.zeros((pair_count, cdf_length)),
        cdf_visit_counts=np.full(pair_count, -1.0),
        outcome_count=outcome_count,
        concentration=concentration,
        is_sparse=is_sparse,
    )


@jit_function(cache=True, native_only=True)
def update_support_posteriors(urns: PolyaUrns, observed_model: SparseMdp) -> None:
    """Recompute `support_size_cdf` for each pair whose visit count has changed.

    After n visits with m distinct outcomes, the support size k has P(k) ∝ k⁻² k! / (k − m)! · Γ(kα) / Γ(kα + n).
    """
    for pair in range(len(urns.cdf_visit_counts) if urns.is_sparse else 0):
        visit_count, observed_count = observed_model.weight_sums[pair], observed_model.row_lengths[pair]
        cdf = urns.support_size_cdf[pair]
        if urns.cdf_visit_counts[pair] == visit_count:
            continue
        urns.cdf_visit_counts[pair] = visit_count
        if pair and not visit_count and not observed_model.weight_sums[pair - 1]:
            for j in range(len(cdf)):  # All untried pairs have the same distribution.
                cdf[j] = urns.support_size_cdf[pair - 1, j]
            continue
        max_log_weight, weight_sum = -math.inf, 0.0
        for j in range(len(cdf)):  # `cdf` holds log weights until the next loop.
            k, cdf[j] = observed_count + j, -math.inf
            if 1 <= k <= urns.outcome_count:
                prior_mass = k * urns.concentration
                log_permutation_count = math.lgamma(k + 1.0) - math.lgamma(j + 1.0)
                cdf[j] = (
                    log_permutation_count
                    - 2 * math.log(k)
                    + math.lgamma(prior_mass)
                    - math.lgamma(prior_mass + visit_count)
                )
            max_log_weight = max(max_log_weight, cdf[j])
        for j in range(len(cdf)):
            weight_sum += math.exp(cdf[j] - max_log_weight)
            cdf[j] = weight_sum
        for j in range(len(cdf)):
            cdf[j] /= weight_sum


@jit_inline(native_only=True)
def _sample_from_support(
    urns: PolyaUrns, observed_model: SparseMdp, pair: int, random_bits: RandomBits
) -> int:
    """Return a uniform sample from the support of `pair`.

    An unobserved member of the support is assigned when it is first sampled, by rejection sampling from the
    outcomes that are not yet members, and is appended to `new_outcomes`.
    """
    row_start, observed_count = observed_model.row_starts[pair], observed_model.row_lengths[pair]
    new_count = urns.headers[pair, _NEW_OUTCOME_COUNT]
    support_index = sample_integer(draw_bits(random_bits, 1), urns.headers[pair, _SUPPORT_SIZE])
    if not urns.is_sparse:
        return support_index
    if support_index < observed_count:
        return observed_model.successors[row_start + support_index]
    if support_index < observed_count + new_count:
        return urns.new_outcomes[pair, support_index - observed_count]
    draw_index, is_duplicate, outcome = 2, True, 0
    while is_duplicate:
        outcome = sample_integer(draw_bits(random_bits, draw_index), urns.outcome_count)
        is_duplicate, draw_index = False, draw_index + 1
        for entry in range(row_start, row_start + observed_count):
            is_duplicate |= observed_model.successors[entry] == outcome
        for new_index in range(new_count):
            is_duplicate |= urns.new_outcomes[pair, new_index] == outcome
    urns.new_outcomes[pair, new_count], urns.headers[pair, _NEW_OUTCOME_COUNT] = outcome, new_count + 1
    return outcome


@jit_inline(native_only=True)
def sample_outcome(
    urns: PolyaUrns, observed_model: SparseMdp, signed_pair: int, random_bits: RandomBits
) -> int:
    """Sample a pair's next outcome in the current simulation, and add it to the pair's urn.

    With n real visits, d samples in this simulation and a support of size k, the outcome is a real one, a
    sampled one or a uniform member of the support, in the proportions n : d : kα. A simulation's first call
    for a pair resets the urn and samples k.
    """
    pair = np.uint64(signed_pair)  # An unsigned index needs no check for negative values.
    if urns.headers[pair, _SIMULATION_ID] != urns.simulation_id[0]:
        support_size = urns.outcome_count
        if urns.is_sparse:
            uniform_sample, unobserved_count = sample_uniform(draw_bits(random_bits, 0)), 0
            while urns.support_size_cdf[pair, np.uint64(unobserved_count)] < uniform_sample:
                unobserved_count += 1
            support_size = observed_model.row_lengths[pair] + unobserved_count
        urns.headers[pair, _SIMULATION_ID] = urns.simulation_id[0]
        urns.headers[pair, _SUPPORT_SIZE] = support_size
        urns.headers[pair, _DRAW_COUNT] = urns.headers[pair, _NEW_OUTCOME_COUNT] = 0
    draw_count, visit_count = urns.headers[pair, _DRAW_COUNT], observed_model.weight_sums[pair]
    weight_offset = sample_uniform(random_bits) * (
        visit_count + draw_count + urns.headers[pair, _SUPPORT_SIZE] * urns.concentration
    )
    if weight_offset < visit_count:
        row_start = selected_entry = observed_model.row_starts[pair]
        for entry in range(row_start, row_start + observed_model.row_lengths[pair] - 1):
            weight_offset -= observed_model.weights[np.uint64(entry)]
            selected_entry += weight_offset >= 0
        outcome = observed_model.successors[np.uint64(selected_entry)]
    elif weight_offset < visit_count + draw_count:
        outcome = urns.drawn_outcomes[pair, np.uint64(weight_offset - visit_count)]
    else:
        outcome = _sample_from_support(urns, observed_model, signed_pair, random_bits)
    urns.drawn_outcomes[pair, np.uint64(draw_count)] = outcome
    urns.headers[pair, _DRAW_COUNT] = draw_count + 1
    return outcome
