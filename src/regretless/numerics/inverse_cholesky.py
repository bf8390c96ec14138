"""Kernels for the inverse Cholesky factor of a ridge regression's posterior precision matrix.

Let φ be a feature vector, G = Σ φφᵀ the Gram matrix and Λ the diagonal prior precision. If Λ + G = LLᵀ, the
inverse factor is the lower triangular W = L⁻¹. The posterior covariance, in units of the noise variance, is
WᵀW = (Λ + G)⁻¹, and the variance of a prediction is |Wφ|². Compared with storing the covariance, this halves the
work and keeps every variance positive, however badly the features are scaled.

Packed layout. W and G have `size` rows, a multiple of `BAND_SIZE` = 4. A *band* is 4 consecutive rows, or 4
consecutive elements of a vector. The rows are concatenated, and each is as long as the last row of its band:

    rows 0 to 3:    4 elements each, from offset 0
    rows 4 to 7:    8 elements each, from offset 16
    rows 8 to 11:  12 elements each, from offset 48

So every row is a whole number of SIMD vectors, and appending a feature moves no existing element. The elements
of W that are stored above the diagonal are 0. Those of G do not affect any result.
"""

import functools
import math
from typing import cast

import numpy as np

from regretless.core.types import Array, FloatArray, IntArray
from regretless.jit.decorators import jit_function, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.jit.simd import (
    HAS_AVX512,
    SimdVector,
    create_zero_vector,
    load_vector,
    store_vector,
    sum_vector,
)

BAND_SIZE = 4
TILE_SIZE = 8  # The number of vectors in a tile, which is laid out as [feature, vector].
# Numba compiles a function again for each integer literal that it is passed. These are not typed as literals.
ZERO, ONE = cast(tuple[int, int], (np.int64(0), np.int64(1)))
# The number of columns at which the accumulators of `_add_register_block` fill the vector registers.
_MAX_BLOCK_WIDTH = 32 if HAS_AVX512 else TILE_SIZE
RELATIVE_TOLERANCE = 1e-12  # The assumed relative rounding error of a sum of squares.


def round_up_to_band(size: int) -> int:
    """Return the smallest positive multiple of `BAND_SIZE` that is at least `size`."""
    return max(BAND_SIZE, -(-size // BAND_SIZE) * BAND_SIZE)


def get_packed_length(size: int) -> int:
    """Return the number of elements in the first `size` packed rows. `size` is a multiple of `BAND_SIZE`."""
    return size * (size + BAND_SIZE) // 2


get_packed_length_jit = jit_inline(get_packed_length)


def _get_row_offsets(size: int) -> IntArray:
    rows = np.arange(size)
    return (rows + BAND_SIZE - rows % BAND_SIZE) * (rows + rows % BAND_SIZE) // 2


def get_diagonal_indices(size: int) -> IntArray:
    """Return the packed indices of the first `size` diagonal elements."""
    return _get_row_offsets(size) + np.arange(size)


@functools.lru_cache(maxsize=4)
def get_lower_triangle_indices(size: int) -> Array:
    """Return the packed indices of the lower triangle of the first `size` rows, in row-major order."""
    rows, columns = np.tril_indices(size)
    return _get_row_offsets(size)[rows] + columns


@jit_inline
def get_packed_row(packed: FloatArray, row_index: int) -> tuple[FloatArray, int]:
    """Return a pointer to a row of a packed matrix, and the row's stored length."""
    band_start = row_index // BAND_SIZE * BAND_SIZE
    row_length = band_start + BAND_SIZE
    offset = get_packed_length_jit(band_start) + (row_index - band_start) * row_length
    return offset_pointer(packed, offset), row_length


@jit_inline(fastmath="contract")
def compute_dot_product(left: FloatArray, right: FloatArray, size: int) -> float:
    """Return the dot product of the first `size` elements. `size` is a multiple of `BAND_SIZE`."""
    total = create_zero_vector(BAND_SIZE)
    for i in range(0, size, BAND_SIZE):
        total += load_vector(left, i, total) * load_vector(right, i, total)
    return sum_vector(total)


@jit_inline(fastmath="contract")
def compute_sparse_dot_product(
    left: FloatArray, right: FloatArray, band_starts: IntArray, band_count: int
) -> float:
    """Return the dot product over the bands that `find_nonzero_bands` listed for `left` or for `right`."""
    total = create_zero_vector(BAND_SIZE)
    for band in range(band_count):
        total += load_vector(left, band_starts[band], total) * load_vector(right, band_starts[band], total)
    return sum_vector(total)


@jit_inline(fastmath="contract")
def add_scaled_vector(target: FloatArray, scale: float, source: FloatArray, size: int) -> None:
    """Compute `target[:size] += scale * source[:size]` (axpy). `size` is a multiple of `BAND_SIZE`."""
    zero = create_zero_vector(BAND_SIZE)
    for i in range(0, size, BAND_SIZE):
        store_vector(target, i, load_vector(target, i, zero) + scale * load_vector(source, i, zero))


@jit_function(fastmath="contract")
def find_nonzero_bands(vector: FloatArray, size: int, band_starts: IntArray) -> int:
    """Write the start of each nonzero band of `vector` [size] to `band_starts`, and return their number.

    The list is ascending and ends with the sentinel `size`. It lets kernels skip most of a one-hot vector.
    """
    band_count = 0
    for i in range(0, size, BAND_SIZE):
        band_starts[band_count] = i  # Branch-free: the next band overwrites this entry if this band is 0.
        band_count += (vector[i] != 0) | (vector[i + 1] != 0) | (vector[i + 2] != 0) | (vector[i + 3] != 0)
    band_starts[band_count] = size
    return band_count


@jit_function(fastmath="contract")
def whiten_vector(
    inverse_factor: FloatArray, size: int, vector: FloatArray, band_starts: IntArray, out: FloatArray
) -> None:
    """Write the triangular matrix-vector product W × `vector` to `out` [size], 4 rows at a time.

    `band_starts` is the result of `find_nonzero_bands` for `vector`.
    """
    zero, band_count = create_zero_vector(BAND_SIZE), 0
    for first_row in range(0, size, BAND_SIZE):
        rows = offset_pointer(inverse_factor, get_packed_length_jit(first_row))
        row_length = first_row + BAND_SIZE
        band_count += band_starts[band_count] == first_row  # Counts the nonzero bands up to the diagonal.
        sum0, sum1, sum2, sum3 = zero, zero, zero, zero
        for band in range(band_count):
            i = band_starts[band]
            elements = load_vector(vector, i, zero)
            sum0 += load_vector(rows, i, zero) * elements
            sum1 += load_vector(rows, row_length + i, zero) * elements
            sum2 += load_vector(rows, 2 * row_length + i, zero) * elements
            sum3 += load_vector(rows, 3 * row_length + i, zero) * elements
        out[first_row], out[first_row + 1] = sum_vector(sum0), sum_vector(sum1)
        out[first_row + 2], out[first_row + 3] = sum_vector(sum2), sum_vector(sum3)


@jit_inline(fastmath="contract")
def _add_register_block(
    out: FloatArray,
    out_stride: int,
    left: FloatArray,
    left_row_stride: int,
    left_column_stride: int,
    right: FloatArray,
    right_stride: int,
    inner_size: int,
    zero: SimdVector,
) -> None:
    """The micro-kernel of `add_band_product`: as many columns as `zero` has elements, summed in registers."""
    sum0, sum1, sum2, sum3 = zero, zero, zero, zero
    for k in range(inner_size):
        right_row = load_vector(right, k * right_stride, zero)
        left_column = offset_pointer(left, k * left_column_stride)
        sum0 += left_column[0] * right_row
        sum1 += left_column[left_row_stride] * right_row
        sum2 += left_column[2 * left_row_stride] * right_row
        sum3 += left_column[3 * left_row_stride] * right_row
    store_vector(out, 0, load_vector(out, 0, zero) + sum0)
    store_vector(out, out_stride, load_vector(out, out_stride, zero) + sum1)
    store_vector(out, 2 * out_stride, load_vector(out, 2 * out_stride, zero) + sum2)
    store_vector(out, 3 * out_stride, load_vector(out, 3 * out_stride, zero) + sum3)


@jit_function(fastmath="contract")
def add_band_product(
    out: FloatArray,
    out_stride: int,
    left: FloatArray,
    left_row_stride: int,
    left_column_stride: int,
    right: FloatArray,
    right_stride: int,
    inner_size: int,
    column_count: int,
) -> None:
    """Add the matrix product of `left` [4, inner_size] and `right` [inner_size, column_count] to `out` (gemm).

        out[i × out_stride + j] += Σₖ left[i × left_row_stride + k × left_column_stride] × right[k × right_stride + j]

    `column_count` is a multiple of `BAND_SIZE`. The columns are covered by the widest register blocks that fit.
    """
    wide_stop = column_count // _MAX_BLOCK_WIDTH * _MAX_BLOCK_WIDTH
    tile_stop = column_count // TILE_SIZE * TILE_SIZE
    for column in range(0, wide_stop, _MAX_BLOCK_WIDTH):
        _add_register_block(
            offset_pointer(out, column),
            out_stride,
            left,
            left_row_stride,
            left_column_stride,
            offset_pointer(right, column),
            right_stride,
            inner_size,
            create_zero_vector(_MAX_BLOCK_WIDTH),
        )
    for column in range(wide_stop, tile_stop, TILE_SIZE):
        _add_register_block(
            offset_pointer(out, column),
            out_stride,
            left,
            left_row_stride,
            left_column_stride,
            offset_pointer(right, column),
            right_stride,
            inner_size,
            create_zero_vector(TILE_SIZE),
        )
    if tile_stop < column_count:
        _add_register_block(
            offset_pointer(out, tile_stop),
            out_stride,
            left,
            left_row_stride,
            left_column_stride,
            offset_pointer(right, tile_stop),
            right_stride,
            inner_size,
            create_zero_vector(BAND_SIZE),
        )


@jit_function(fastmath="contract")
def add_outer_product(
    gram: FloatArray, weight: float, vector: FloatArray, band_starts: IntArray, band_count: int
) -> None:
    """Add `weight` × φφᵀ to the packed `gram` (syr), over the bands that `find_nonzero_bands` listed for φ."""
    zero = create_zero_vector(BAND_SIZE)
    for row_band in range(band_count):
        for row_index in range(band_starts[row_band], band_starts[row_band] + BAND_SIZE):
            if vector[row_index]:
                row, scale = get_packed_row(gram, row_index)[0], weight * vector[row_index]
                for column_band in range(row_band + 1):
                    i = band_starts[column_band]
                    store_vector(row, i, load_vector(row, i, zero) + scale * load_vector(vector, i, zero))


@jit_function(fastmath="contract")
def add_outer_products(gram: FloatArray, size: int, vectors: FloatArray, vector_count: int) -> None:
    """Add XᵀX to the packed `gram` (syrk), where X is `vectors` [vector_count, size]."""
    for first_row in range(0, size, BAND_SIZE):
        rows, row_length = get_packed_row(gram, first_row)
        columns = offset_pointer(vectors, first_row)  # 4 columns of X, which the strides make 4 rows of Xᵀ.
        add_band_product(rows, row_length, columns, ONE, size, vectors, size, vector_count, row_length)


@jit_function(fastmath="contract")
def update_inverse_factor(
    inverse_factor: FloatArray, size: int, whitened: FloatArray, gain: FloatArray
) -> float:
    """Apply the rank-one update G += φφᵀ to W in place, in O(size²), given p = Wφ in `whitened` [size].

    The new covariance is Wᵀ(I + ppᵀ)⁻¹W, so W is multiplied by the inverse Cholesky factor of I + ppᵀ, which has
    a closed form. With tᵢ = 1 + p₀² + … + pᵢ² and t₋₁ = 1, row i of W becomes

        √(tᵢ₋₁ / tᵢ) × (Wᵢ - (pᵢ / tᵢ₋₁) × gᵢ),  where gᵢ = Σ pⱼWⱼ over the old rows j < i.

    `gain` [size] accumulates g, and ends as WᵀWφ: the old covariance times φ. The result is the last t, 1 + |p|².
    The Kalman gain of recursive least squares is `gain` divided by the result.
    """
    zero, previous_sum = create_zero_vector(BAND_SIZE), 1.0
    for i in range(size):
        gain[i] = 0.0
    for row_index in range(size):
        row, row_length = get_packed_row(inverse_factor, row_index)
        p = whitened[row_index]
        if not p:
            continue
        current_sum = previous_sum + p * p
        row_scale, gain_scale = math.sqrt(previous_sum / current_sum), p / previous_sum
        for i in range(0, row_length, BAND_SIZE):
            old_row, partial_gain = load_vector(row, i, zero), load_vector(gain, i, zero)
            store_vector(row, i, row_scale * (old_row - gain_scale * partial_gain))
            store_vector(gain, i, partial_gain + p * old_row)
        previous_sum = current_sum
    return previous_sum


@jit_function(fastmath="contract")
def add_transposed_product(
    inverse_factor: FloatArray, size: int, whitened: FloatArray, out: FloatArray
) -> None:
    """Add Wᵀ × `whitened` to `out` [size]."""
    for row_index in range(size):
        row, row_length = get_packed_row(inverse_factor, row_index)
        add_scaled_vector(out, whitened[row_index], row, row_length)


@jit_function(fastmath="contract")
def _multiply_by_covariance(
    inverse_factor: FloatArray, size: int, tile: FloatArray, out: FloatArray, squared_norms: FloatArray
) -> None:
    """For each vector v of `tile` [size, TILE_SIZE], write WᵀWv to `out` and |Wv|² to `squared_norms`.

    Only the first `size` rows of W are used. `out` is laid out like `tile`. The BAND_SIZE × TILE_SIZE elements
    after `squared_norms` [TILE_SIZE] are scratch space for one band of W × `tile`.
    """
    zero, whitened = create_zero_vector(TILE_SIZE), offset_pointer(squared_norms, TILE_SIZE)
    total = zero
    for first_row in range(0, size, BAND_SIZE):
        rows, length = get_packed_row(inverse_factor, first_row)
        for i in range(BAND_SIZE):
            store_vector(whitened, i * TILE_SIZE, zero)
            store_vector(out, (first_row + i) * TILE_SIZE, zero)
        _add_register_block(whitened, TILE_SIZE, rows, length, 1, tile, TILE_SIZE, length, zero)
        p0, p1 = load_vector(whitened, 0, zero), load_vector(whitened, TILE_SIZE, zero)
        p2, p3 = load_vector(whitened, 2 * TILE_SIZE, zero), load_vector(whitened, 3 * TILE_SIZE, zero)
        total += (p0 * p0 + p1 * p1) + (p2 * p2 + p3 * p3)
        for i in range(length):  # out += this band's rows, transposed, times p0 to p3.
            partial = load_vector(out, i * TILE_SIZE, zero) + rows[i] * p0 + rows[length + i] * p1
            store_vector(out, i * TILE_SIZE, partial + rows[2 * length + i] * p2 + rows[3 * length + i] * p3)
    store_vector(squared_norms, 0, total)


def get_factorization_scratch_length(size: int) -> int:
    """Return the length of `scratch` that `compute_inverse_factor` needs."""
    return (2 * size + 1 + BAND_SIZE) * TILE_SIZE


@jit_function(fastmath="contract")
def compute_inverse_factor(
    inverse_factor: FloatArray,
    size: int,
    gram: FloatArray,
    prior_precisions: FloatArray,
    scratch: FloatArray,
    jitter: float,
) -> None:
    """Compute W from the packed `gram` G and `prior_precisions` Λ [size] by the bordering method, in O(size³).

    Let V be the first n rows of W, and g = G[n, :n]. Row n of W is (-VᵀVg, 1) / d, where the squared pivot is

        d² = Λ[n] + jitter × G[n, n] + max(G[n, n] - |Vg|², 0).

    The relative `jitter` must exceed the rounding error of that difference. The rows are processed in blocks of
    `TILE_SIZE`: the contribution of all earlier blocks to VᵀVg and |Vg|² is computed for a whole block at once,
    and that of the earlier rows of the same block is then added row by row.
    """
    tile = scratch  # [column, row in the block] g
    products = offset_pointer(scratch, size * TILE_SIZE)  # [column, row in the block] VᵀVg
    squared_norms = offset_pointer(scratch, 2 * size * TILE_SIZE)  # [row in the block] |Vg|²
    for first_row in range(0, size, TILE_SIZE):
        stop_row = min(first_row + TILE_SIZE, size)
        for tile_index in range(TILE_SIZE):
            gram_row = get_packed_row(gram, min(first_row + tile_index, size - 1))[0]
            for i in range(first_row):
                tile[i * TILE_SIZE + tile_index] = gram_row[i]
        _multiply_by_covariance(inverse_factor, first_row, tile, products, squared_norms)
        for n in range(first_row, stop_row):
            (row, row_length), gram_row = get_packed_row(inverse_factor, n), get_packed_row(gram, n)[0]
            schur_complement = gram_row[n] - squared_norms[n - first_row]
            for i in range(row_length):
                row[i] = products[i * TILE_SIZE + n - first_row] if i < first_row else 0.0
            for earlier_index in range(first_row, n):
                earlier_row, earlier_length = get_packed_row(inverse_factor, earlier_index)
                projection = compute_dot_product(earlier_row, gram_row, earlier_length)
                add_scaled_vector(row, projection, earlier_row, earlier_length)
                schur_complement -= projection * projection
            inverse_pivot = 1 / math.sqrt(
                prior_precisions[n] + jitter * gram_row[n] + max(schur_complement, 0.0)
            )
            for i in range(n):
                row[i] *= -inverse_pivot
            row[n] = inverse_pivot


@jit_function(fastmath="contract")
def add_covariance_diagonal(inverse_factor: FloatArray, size: int, out: FloatArray) -> None:
    """Add the diagonal of WᵀW, the squared norms of the columns of W, to `out` [size]."""
    for row_index in range(size):
        row, row_length = get_packed_row(inverse_factor, row_index)
        for i in range(row_length):
            out[i] += row[i] * row[i]
