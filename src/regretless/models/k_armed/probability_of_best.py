"""Each arm's posterior probability of having the highest mean, by Gauss-Legendre quadrature.

P(i is best) = ∫ fᵢ(y) Π_{j≠i} Fⱼ(y) dy, for the densities f and the CDFs F. The integral runs downwards from
the highest upper bound, in panels of `NODE_COUNT` nodes. The narrowest posterior that overlaps a panel sets
its width. Integration stops once the maximum is almost surely above the last panel. The CDFs come from
integrating the same densities, so no special function is needed.

Arms with identical posteriors share one record (see `log_densities`). A record is *active*, and costs time,
only from the first panel that its upper tail overlaps.

`lookup_table` must be `QUADRATURE_TABLE`. `scratch` holds one lane at a time, in this order:

    records          float64 [arm_count, RECORD_LENGTH]
    record order     int32 [arm_count], see `get_record_order`
    record indices   int32 [arm_count], see `get_record_indices`
    panels           from `get_first_panel` on
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from regretless.core.types import FloatArray, IntArray
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import cast_pointer, offset_pointer
from regretless.jit.simd import SimdVector, create_zero_vector, load_vector, store_vector, sum_vector, where
from regretless.models.k_armed.log_densities import (
    BEST_PROBABILITY,
    BETA_DENSITY,
    CENTRE,
    FIRST_PARAMETER,
    FLAT_INDEX,
    LOG_NORMALIZER,
    LOWER_BOUND,
    NODE_COUNT,
    NORMAL_DENSITY,
    RECORD_LENGTH,
    SCALE,
    SECOND_PARAMETER,
    STUDENT_DENSITY,
    TAIL_MASS,
    THIRD_PARAMETER,
    TIE_COUNT,
    UPPER_BOUND,
    DensityFamily,
    get_record,
)
from regretless.numerics import elementary_functions

# The offsets of a panel's fields. The CDF products [node] are Π F / node weight, over all active arms. The
# ratios [active record, node] are node weight × f / F.
PANEL_CDF_PRODUCTS = 0
PANEL_WIDTH = NODE_COUNT
PANEL_ACTIVE_COUNT = NODE_COUNT + 1
PANEL_RATIOS = 2 * NODE_COUNT

_HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def _build_quadrature_table() -> FloatArray:
    """Return [2 + NODE_COUNT, NODE_COUNT], flattened, for a panel of width 1.

    Row 0 holds the nodes' distances below the panel's top, and row 1 their weights. Row 2 + i holds the
    integral of node i's Lagrange polynomial from the top to each node.
    """
    nodes, weights = legendre.leggauss(NODE_COUNT)
    basis = np.linalg.inv(legendre.legvander(nodes, NODE_COUNT - 1))
    integrals = legendre.legval(nodes, legendre.legint(basis, lbnd=-1))  # [basis node, upper limit node]
    return np.concatenate([(nodes + 1) / 2, weights / 2, integrals.ravel() / 2])


QUADRATURE_TABLE = _build_quadrature_table()


def get_quadrature_scratch_length(arm_count: int, lane_count: int) -> int:
    """Return the length of `scratch` that the quadrature needs, including one panel."""
    return (RECORD_LENGTH + 1 + NODE_COUNT) * arm_count + NODE_COUNT + PANEL_RATIOS


@jit_inline
def get_record_order(state: PolicyState) -> IntArray:
    """Return the record indices in order of activation, so the active records come first."""
    return cast_pointer(get_record(state.scratch, state.arm_count), np.int32)


@jit_inline
def get_record_indices(state: PolicyState) -> IntArray:
    """Return [arm]: the index of each eligible arm's record."""
    return offset_pointer(get_record_order(state), state.arm_count)


@jit_inline
def get_first_panel(state: PolicyState) -> FloatArray:
    """Return the start of the panel region of `scratch`, at a multiple of `NODE_COUNT`."""
    return offset_pointer(
        state.scratch, ((RECORD_LENGTH + 1) * state.arm_count + NODE_COUNT - 1) // NODE_COUNT * NODE_COUNT
    )


@jit_inline
def _hash_parameters(first: float, second: float, slot_count: int) -> int:
    """Return a multiply-xorshift hash of two floats, in `range(slot_count)`."""
    hash_bits = np.float64(first + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    hash_bits = (hash_bits ^ (hash_bits >> np.uint64(32))) * _HASH_MULTIPLIERS[0] ^ np.float64(second).view(
        np.uint64
    )
    hash_bits = (hash_bits ^ (hash_bits >> np.uint64(32))) * _HASH_MULTIPLIERS[1]
    return int(np.int64(hash_bits >> np.uint64(32)) * slot_count >> 32)


@jit_function
def _find_integration_limits(
    records: FloatArray, order: IntArray, record_count: int, width_factor: float
) -> tuple[float, float, int, float]:
    """List in `order` the candidates: the records whose upper bound exceeds every lower bound.

    Returns the upper and lower limits of the integral, the number of candidates, and `width_factor`, reduced
    for more than 10 candidate arms because the product of their CDFs is steeper.
    """
    upper_limit, lower_limit, candidate_count, candidate_arm_count = -math.inf, -math.inf, 0, 0.0
    for record_index in range(record_count):
        upper_limit = max(upper_limit, get_record(records, record_index)[UPPER_BOUND])
        lower_limit = max(lower_limit, get_record(records, record_index)[LOWER_BOUND])
    for record_index in range(record_count):
        is_candidate = get_record(records, record_index)[UPPER_BOUND] > lower_limit
        order[candidate_count] = record_index
        candidate_count = candidate_count + is_candidate
        candidate_arm_count = (
            candidate_arm_count + is_candidate * get_record(records, record_index)[TIE_COUNT]
        )
    return (
        upper_limit,
        lower_limit,
        candidate_count,
        width_factor / (1 + max(0.0, elementary_functions.log(max(candidate_arm_count, 1.0) / 10)) / 3),
    )


@jit_function
def _plan_next_panel(
    records: FloatArray,
    order: IntArray,
    candidate_count: int,
    active_count: int,
    panel_top: float,
    width_factor: float,
) -> tuple[float, int]:
    """Return the width of the panel below `panel_top` and the new active count, and update `order` to match.

    Each candidate allows `width_factor` × (its scale + ¼ of the distance from its centre), or the gap down to
    its upper bound if that is larger. The candidates that overlap the panel move to the front of `order`.
    """
    width = math.inf
    for k in range(candidate_count):
        record = get_record(records, order[k])
        overlap_top = min(panel_top, record[UPPER_BOUND])
        max_width = max(
            panel_top - overlap_top, width_factor * (record[SCALE] + 0.25 * abs(overlap_top - record[CENTRE]))
        )
        width = max_width if max_width < width else width
    for k in range(active_count, candidate_count):
        record_index = order[k]
        order[k], order[active_count] = order[active_count], record_index
        active_count += panel_top - get_record(records, record_index)[UPPER_BOUND] < width
    return width, active_count


@jit_inline
def _raise_to_power(base: SimdVector, exponent: int) -> SimdVector:
    """Return `base` ** `exponent` by repeated squaring, for `exponent` ≥ 1."""
    result, remaining_exponent = base, exponent - 1
    while remaining_exponent:
        if remaining_exponent & 1:
            result = result * base
        base, remaining_exponent = (
            where(base > 1e-100, base * base, 0.0),
            remaining_exponent >> 1,
        )  # Subnormal numbers are slow.
    return result


@jit_function(fastmath="contract")
def _integrate_panel(state: PolicyState, active_count: int, width: float, panel: FloatArray) -> float:
    """Add one panel's contribution to each active record's `BEST_PROBABILITY` and `TAIL_MASS`.

    On entry the panel's ratios hold log densities; on return all its fields are set. At each node, F = 1 -
    `TAIL_MASS` - the integral of f from the panel's top, and the contribution is weight × f / F × Π F.
    Returns the probability that every active arm's mean lies below the panel.
    """
    order = get_record_order(state)
    density = offset_pointer(panel, PANEL_RATIOS)
    table = state.lookup_table
    zero = create_zero_vector(NODE_COUNT)
    for i in range(active_count * NODE_COUNT):
        density[i] = width * elementary_functions.exp(density[i])
    weights, cdf_product, remaining_probability = load_vector(table, NODE_COUNT, zero), zero + 1.0, 1.0
    for k in range(active_count):
        record = get_record(state.scratch, order[k])
        cdf = zero + (1 - record[TAIL_MASS])
        for node in range(NODE_COUNT):
            cdf = cdf - density[k * NODE_COUNT + node] * load_vector(table, (2 + node) * NODE_COUNT, zero)
        cdf = where(cdf > 1e-12, cdf, 1e-12)
        mass = load_vector(density, k * NODE_COUNT, zero) * weights
        store_vector(density, k * NODE_COUNT, mass / cdf)
        record[TAIL_MASS] += sum_vector(mass)
        bottom_cdf = max(1 - record[TAIL_MASS], 0.0)
        if record[TIE_COUNT] > 1:
            cdf = _raise_to_power(cdf, int(record[TIE_COUNT]))
            bottom_cdf = _raise_to_power(bottom_cdf, int(record[TIE_COUNT]))
        cdf_product, remaining_probability = cdf_product * cdf, remaining_probability * bottom_cdf
    for k in range(active_count):
        get_record(state.scratch, order[k])[BEST_PROBABILITY] += sum_vector(
            load_vector(density, k * NODE_COUNT, zero) * cdf_product
        )
    store_vector(panel, PANEL_CDF_PRODUCTS, cdf_product / (width * weights))
    panel[PANEL_WIDTH], panel[PANEL_ACTIVE_COUNT] = width, active_count
    return remaining_probability


def build_integrator(
    density: DensityFamily,
) -> Callable[[PolicyState, int, float, int], tuple[int, int, int]]:
    """Return the kernel `integrate(state, lane, width_factor, panel_capacity)` for the family `density`.

    It sets each record's `BEST_PROBABILITY`, zeroes the lane's `scores`, and returns (record count, active
    count, panel count). With a `panel_capacity` of 0, each panel overwrites the last. Otherwise panels are
    stored consecutively in that many extra `scratch` slots, and the panel count is -1 if they do not fit.

    If any eligible arm's posterior is improper, those arms get the score 1 and the record count is 0.
    """
    get_parameters, compute_extent, compute_log_normalizer, compute_log_densities = density

    @jit_function
    def create_records(state: PolicyState, lane: int) -> int:
        """Create one record per distinct posterior, by hashing with linear probing, and return their number."""
        records = state.scratch
        record_indices = get_record_indices(state)
        record_count = 0
        has_improper = False
        # The hash table of record indices borrows the panel region, which is not yet in use.
        hash_table = cast_pointer(get_first_panel(state), np.int32)
        slot_count = 4 * state.arm_count
        for slot in range(slot_count):
            hash_table[slot] = -1
        for arm in range(state.arm_count):
            flat_index = arm * state.lane_count + lane
            is_improper = state.eligible[flat_index] > 0 and state.posterior_std[flat_index] == math.inf
            state.scores[flat_index], has_improper = is_improper, has_improper | is_improper
            if has_improper or not state.eligible[flat_index]:
                continue
            first, second, third = get_parameters(state, flat_index)
            slot = _hash_parameters(first, second + third, slot_count)
            while hash_table[slot] >= 0:
                record = get_record(records, hash_table[slot])
                if (
                    (record[FIRST_PARAMETER] == first)
                    & (record[SECOND_PARAMETER] == second)
                    & (record[THIRD_PARAMETER] == third)
                ):
                    break
                slot = slot + 1 if slot + 1 < slot_count else 0
            else:
                record, hash_table[slot], record_count = (
                    get_record(records, record_count),
                    record_count,
                    record_count + 1,
                )
                record[FIRST_PARAMETER] = first
                record[SECOND_PARAMETER] = second
                record[THIRD_PARAMETER] = third
                record[TIE_COUNT] = 0.0
                record[FLAT_INDEX] = flat_index
            record[TIE_COUNT] += 1
            record_indices[arm] = hash_table[slot]
        return 0 if has_improper else record_count

    @jit_function
    def integrate_lane(
        state: PolicyState, lane: int, width_factor: float, panel_capacity: int
    ) -> tuple[int, int, int]:
        records, order, record_count = state.scratch, get_record_order(state), create_records(state, lane)
        for record_index in range(record_count):
            record = get_record(records, record_index)
            record[CENTRE], record[SCALE], record[UPPER_BOUND], record[LOWER_BOUND] = compute_extent(record)
            record[TAIL_MASS] = record[BEST_PROBABILITY] = 0.0
        panel_top, lower_limit, candidate_count, width_factor = _find_integration_limits(
            records, order, record_count, width_factor
        )
        active_count, remaining_probability, panel_count, panel_offset = 0, 1.0, 0, 0
        while panel_top > lower_limit and remaining_probability > 1e-8:
            if panel_offset > panel_capacity:
                return record_count, active_count, -1
            panel, previous_active_count = offset_pointer(get_first_panel(state), panel_offset), active_count
            width, active_count = _plan_next_panel(
                records, order, candidate_count, active_count, panel_top, width_factor
            )
            for k in range(previous_active_count, active_count):
                get_record(records, order[k])[LOG_NORMALIZER] = compute_log_normalizer(
                    get_record(records, order[k])
                )
            width = max(width, 1e-15 * abs(panel_top))
            store_vector(
                panel,
                0,
                panel_top - width * load_vector(state.lookup_table, 0, create_zero_vector(NODE_COUNT)),
            )
            compute_log_densities(records, order, active_count, panel, offset_pointer(panel, PANEL_RATIOS))
            remaining_probability = _integrate_panel(state, active_count, width, panel)
            panel_top = panel_top - width
            panel_count = panel_count + 1
            panel_offset = panel_offset + PANEL_RATIOS + active_count * NODE_COUNT if panel_capacity else 0
        return record_count, active_count, panel_count

    return integrate_lane


def _build_weight_kernel(density: DensityFamily) -> PolicyKernel:
    """Return a kernel that writes each eligible arm's probability of being best to `scores`."""
    integrate = build_integrator(density)

    @jit_entry
    def compute_weights(state: PolicyState) -> None:
        for lane in range(state.lane_count):
            if integrate(state, lane, state.hyperparameters[0], 0)[0]:
                for arm in range(state.arm_count):
                    flat_index = arm * state.lane_count + lane
                    if state.eligible[flat_index]:
                        state.scores[flat_index] = get_record(state.scratch, get_record_indices(state)[arm])[
                            BEST_PROBABILITY
                        ]

    return compute_weights


# Each reads `width_factor` from `hyperparameters[0]`: 2 keeps the error below 1e-4, and 1.25 below 1e-6.
compute_beta_weights = _build_weight_kernel(BETA_DENSITY)
compute_normal_weights = _build_weight_kernel(NORMAL_DENSITY)
compute_student_weights = _build_weight_kernel(STUDENT_DENSITY)
