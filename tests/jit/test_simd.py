"""SIMD vectors and `run_simd_loop`, compared with NumPy at lane counts around each vector width."""

import numpy as np
import pytest

from regretless.core.types import FloatArray, IntArray
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.native_struct import FixedInt, NativeStruct, get_entry_point
from regretless.jit.simd import (
    find_max_over_arms,
    find_negative_indices,
    get_lane_offsets,
    load_vector,
    store_vector,
    vectorize_over_lanes,
)

ARM_COUNT = 3


class SimdTestState(NativeStruct):
    arm_count: FixedInt
    lane_count: FixedInt
    negative_count: int
    values: FloatArray
    maxima: FloatArray
    scattered: FloatArray
    checksums: IntArray
    permutation: IntArray
    negative_indices: IntArray


@vectorize_over_lanes
def compute_maxima_and_checksums(state, lane, zero):
    """A lane's checksum is 1999 - lane - 1000 × tie_count, which is negative if its maximum is tied."""
    maxima, checksums = find_max_over_arms(state.values, state, lane, zero), get_lane_offsets(zero) + lane
    for arm in range(state.arm_count):
        checksums += (load_vector(state.values, arm * state.lane_count + lane, zero) >= maxima) * 1000
    store_vector(state.maxima, lane, maxima)
    store_vector(state.checksums, lane, 1999 - checksums)


@jit_inline
def scatter_scaled_maximum(state, factor, lane):
    state.scattered[state.permutation[lane]] += factor * state.maxima[lane]


@jit_entry
def run_kernels(state: SimdTestState) -> None:
    compute_maxima_and_checksums(state)
    run_simd_loop(state.lane_count, 16, scatter_scaled_maximum, state, 2.0)
    state.negative_count = find_negative_indices(state.checksums, state.lane_count, state.negative_indices)


@pytest.mark.parametrize("lane_count", [1, 7, 16, 17, 63, 64, 65, 150])
def test_simd_kernels_any_lane_count_match_numpy(lane_count):
    rng = np.random.default_rng(lane_count)
    values, permutation = rng.integers(-2, 3, (ARM_COUNT, lane_count)), rng.permutation(lane_count)
    state = SimdTestState(
        values=values.size,
        **dict.fromkeys(("maxima", "scattered", "checksums", "permutation", "negative_indices"), lane_count),
    )
    state.arm_count, state.lane_count, state.values, state.permutation = (
        ARM_COUNT,
        lane_count,
        values.ravel(),
        permutation,
    )
    get_entry_point(run_kernels)(state.address)
    tie_counts = np.sum(values == values.max(0), axis=0)
    assert state.scattered[permutation].tolist() == (2 * values.max(0)).tolist()
    assert state.checksums.tolist() == (1999 - np.arange(lane_count) - 1000 * tie_counts).tolist()
    assert state.negative_indices[: state.negative_count].tolist() == np.flatnonzero(tie_counts > 1).tolist()
