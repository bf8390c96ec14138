"""Box-Muller sampling of two standard normals for each arm of each lane, for the posterior samplers.

Each step of the transform has its own loop, which is short enough to keep its constants in registers.
"""

import numpy as np

from regretless.core.types import Array
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.native_struct import UIntArray, cast_pointer, offset_pointer
from regretless.numerics.counter_rng import draw_bits
from regretless.numerics.samplers import rotate_radius, sample_radius

_LOOP_WIDTH = 32  # Loops are padded to a multiple of this, so that none has a scalar remainder.


def get_variate_scratch_length(flat_size: int) -> int:
    """Return the length of `state.scratch` that `sample_normal_variates` needs."""
    return 3 * (flat_size + _LOOP_WIDTH)


@jit_inline
def get_variate_buffers(state: PolicyState) -> tuple[UIntArray, Array, Array, Array]:
    """Return the outputs of `sample_normal_variates`, each indexed by flat index.

    `scratch` has three rows of `flat_size + _LOOP_WIDTH` float64 slots. Row 0 holds the 64 random bits
    (uint64), row 1 their low half (int32), and row 2 the x normals followed by the y normals (float32).
    """
    row_length = state.flat_size + _LOOP_WIDTH
    x_normals = cast_pointer(offset_pointer(state.scratch, 2 * row_length), np.float32)
    low_bits = cast_pointer(offset_pointer(state.scratch, row_length), np.int32)
    return cast_pointer(state.scratch, np.uint64), low_bits, x_normals, offset_pointer(x_normals, row_length)


@jit_inline
def _fill_random_bits(rng_keys: UIntArray, step: int, random_bits: UIntArray, flat_index: int) -> None:
    random_bits[flat_index] = draw_bits(rng_keys[flat_index], step)


@jit_inline
def _fill_radius(random_bits: UIntArray, low_bits: Array, radii: Array, flat_index: int) -> None:
    radii[flat_index], low_bits[flat_index] = sample_radius(random_bits[flat_index]), random_bits[flat_index]


@jit_inline
def _rotate_to_normals(low_bits: Array, x_normals: Array, y_normals: Array, flat_index: int) -> None:
    """Replace the radius r in `x_normals` by the two coordinates of a point at distance r and a random angle."""
    x_normals[flat_index], y_normals[flat_index] = rotate_radius(x_normals[flat_index], low_bits[flat_index])


@jit_function
def sample_normal_variates(state: PolicyState) -> None:
    """Fill the buffers of `get_variate_buffers` from `arm_rng_keys` and the counter `step`."""
    random_bits, low_bits, x_normals, y_normals = get_variate_buffers(state)
    padded_size = (state.flat_size + _LOOP_WIDTH - 1) // _LOOP_WIDTH * _LOOP_WIDTH
    run_simd_loop(state.flat_size, 16, _fill_random_bits, state.arm_rng_keys, state.step, random_bits)
    run_simd_loop(padded_size, _LOOP_WIDTH, _fill_radius, random_bits, low_bits, x_normals)
    run_simd_loop(padded_size, _LOOP_WIDTH, _rotate_to_normals, low_bits, x_normals, y_normals)
