"""Predictive means and variances for several feature vectors at once, with one vector per SIMD lane.

A *tile* is laid out as [feature, vector]. It holds `TILE_SIZE` vectors in float64 or, in the same bytes, twice as
many in float32. `size` is the number of features, a multiple of `BAND_SIZE`. `inverse_cholesky` defines the
inverse factor W and its packed layout.
"""

from regretless.core.types import Array, FloatArray, IntArray
from regretless.jit.decorators import jit_function, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.jit.simd import create_zero_vector, load_vector, multiply_add, store_vector, sum_vector
from regretless.numerics.inverse_cholesky import BAND_SIZE, TILE_SIZE, get_packed_row


@jit_inline
def transpose_into_tile(rows: FloatArray, size: int, row_count: int, tile: Array, tile_width: int) -> None:
    """Copy `rows` [row_count, size] to the first `row_count` vectors of `tile` [size, tile_width]."""
    for row_index in range(row_count):
        row, out = offset_pointer(rows, row_index * size), offset_pointer(tile, row_index)
        for i in range(0, size, BAND_SIZE):
            out[i * tile_width], out[(i + 1) * tile_width] = row[i], row[i + 1]
            out[(i + 2) * tile_width], out[(i + 3) * tile_width] = row[i + 2], row[i + 3]


@jit_function(fastmath="contract")
def find_nonzero_features(
    first_tile: FloatArray, second_tile: FloatArray, size: int, feature_indices: IntArray
) -> None:
    """Write the features that are nonzero anywhere in two float64 tiles to `feature_indices` [size + 1].

    The list is ascending and ends with the sentinel `size`.
    """
    nonzero_count, zero = 0, create_zero_vector(TILE_SIZE)
    for i in range(size):
        feature_indices[nonzero_count] = i  # Branch-free: the next feature overwrites it if this one is 0.
        first = load_vector(first_tile, i * TILE_SIZE, zero)
        second = load_vector(second_tile, i * TILE_SIZE, zero)
        nonzero_count += sum_vector(first * first + second * second) != 0
    feature_indices[nonzero_count] = size


@jit_inline(fastmath="contract")
def compute_tile_means(coefficients: FloatArray, size: int, tile: FloatArray, out: FloatArray) -> None:
    """Write `coefficients` · φ for each vector φ of a float64 `tile` to `out` [TILE_SIZE]."""
    sum0 = sum1 = sum2 = sum3 = create_zero_vector(TILE_SIZE)  # Independent sums hide the adder's latency.
    for i in range(0, size, BAND_SIZE):
        sum0 += coefficients[i] * load_vector(tile, i * TILE_SIZE, sum0)
        sum1 += coefficients[i + 1] * load_vector(tile, (i + 1) * TILE_SIZE, sum0)
        sum2 += coefficients[i + 2] * load_vector(tile, (i + 2) * TILE_SIZE, sum0)
        sum3 += coefficients[i + 3] * load_vector(tile, (i + 3) * TILE_SIZE, sum0)
    store_vector(out, 0, (sum0 + sum1) + (sum2 + sum3))


@jit_function(fastmath="contract")
def compute_tile_variances(
    factor: Array, size: int, tile: FloatArray, feature_indices: IntArray, out: FloatArray
) -> None:
    """Write |Wφ|² for each vector φ of `tile` to `out`, computing 4 elements of Wφ at a time.

    `factor` is the packed W. Its dtype, float64 or float32, determines how the bytes of `tile` and `out` are
    interpreted. `feature_indices` is the result of `find_nonzero_features`.
    """
    zero, nonzero_count = create_zero_vector(TILE_SIZE), 0
    total = zero
    for first_row in range(0, size, BAND_SIZE):
        row0, row_length = get_packed_row(factor, first_row)
        row1 = offset_pointer(row0, row_length)
        row2 = offset_pointer(row0, 2 * row_length)
        row3 = offset_pointer(row0, 3 * row_length)
        while (
            feature_indices[nonzero_count] < row_length
        ):  # Counts the nonzero features that these rows span.
            nonzero_count += 1
        p0, p1, p2, p3 = zero, zero, zero, zero
        for position in range(nonzero_count):
            i = feature_indices[position]
            values = load_vector(tile, i * TILE_SIZE, zero)
            p0, p1 = multiply_add(factor, p0, row0[i], values), multiply_add(factor, p1, row1[i], values)
            p2, p3 = multiply_add(factor, p2, row2[i], values), multiply_add(factor, p3, row3[i], values)
        total = multiply_add(factor, multiply_add(factor, total, p0, p0), p1, p1)
        total = multiply_add(factor, multiply_add(factor, total, p2, p2), p3, p3)
    store_vector(out, 0, total)
