"""The feature map, which transforms a row of raw columns into the features φ of a ridge model.

1. A *row* holds the context's columns and then the arm's, with NaN for a missing value.
2. *Inputs* are scaled columns. Input 0 is the constant 1; arrays with an `input` axis omit it.
3. *Terms* are products of two inputs: (0, 0) is the intercept, (i, 0) is linear, and any other is an interaction.
4. *Nyström components* are linear combinations of the kernel values between the inputs and a set of landmarks.

φ holds the terms, then the components, then zeros up to a multiple of `BAND_SIZE`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regretless.core.types import FloatArray, IntArray
from regretless.jit.decorators import jit_entry, jit_function, jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    get_entry_point,
    offset_pointer,
)
from regretless.jit.simd import create_zero_vector, load_vector, store_vector
from regretless.numerics.inverse_cholesky import (
    BAND_SIZE,
    ONE,
    TILE_SIZE,
    ZERO,
    add_band_product,
    add_scaled_vector,
    round_up_to_band,
)

MAX_TERMS = (
    2048  # Beyond this many terms, no more interactions of a context column and an arm column are added.
)
# The indices of an input's scaling parameters. `_transform_terms` gives the formula.
CENTER, SCALE, LOG_THRESHOLD, GAIN, OFFSET, MISSING_VALUE = range(6)
_IDENTITY_SCALING = (0.0, 1.0, 1e300, 1.0, 0.0, 0.0)  # A value is unchanged, and a missing value becomes 0.
LANDMARK_BLOCK_SIZE = 16  # The landmark count is a multiple of this, and the component count of `BAND_SIZE`.


class FeatureMap(NamedTuple):
    """The parameters of a feature map. The order of the fields is that of `FEATURE_MAP_KEYS`."""

    source_columns: IntArray  # [input] c for context column c, or -1 - c for arm column c.
    scaling_parameters: FloatArray  # [input, 6] From `CENTER` to `MISSING_VALUE`.
    term_inputs: IntArray  # [term, 2] The two inputs to multiply, where 0 is the constant.
    landmarks: FloatArray  # [input, landmark]
    nystroem_components: FloatArray  # [landmark, component] The weight of each kernel value.

    @property
    def feature_count(self) -> int:
        """The length of φ, without padding."""
        return len(self.term_inputs) + self.nystroem_components.shape[1]

    def truncate_inputs(self, input_count: int) -> FeatureMap:
        """Keep only the first `input_count` inputs. The others must have one term each, and no components."""
        term_count = len(self.term_inputs) - len(self.source_columns) + input_count
        return FeatureMap(
            self.source_columns[:input_count],
            self.scaling_parameters[:input_count],
            self.term_inputs[:term_count],
            self.landmarks[:input_count],
            self.nystroem_components,
        )


def create_linear_feature_map(
    source_columns: Sequence[int] | IntArray, scaling_parameters: ArrayLike, term_inputs: ArrayLike
) -> FeatureMap:
    """Return a feature map without Nyström components, from copies of the arguments."""
    return FeatureMap(
        np.array(source_columns, np.int64),
        np.array(scaling_parameters, np.float64).reshape(-1, len(_IDENTITY_SCALING)),
        np.array(term_inputs, np.int64).reshape(-1, 2),
        np.empty((len(source_columns), 0)),
        np.empty((0, 0)),
    )


def extend_feature_map(
    feature_map: FeatureMap, column_count: int, arm_column_count: int, has_interactions: bool
) -> FeatureMap:
    """Return an unscaled `feature_map` with an input and a linear term appended for each new column.

    With `has_interactions`, each new context input is also multiplied by every earlier arm input, and vice versa,
    up to `MAX_TERMS` terms. The existing features keep their indices.
    """
    old_input_count = len(feature_map.source_columns)
    old_column_count = int(np.sum(feature_map.source_columns >= 0))
    new_columns = np.arange(old_column_count, column_count)
    new_arm_columns = np.arange(old_input_count - old_column_count, arm_column_count)
    sources = np.concatenate([feature_map.source_columns, new_columns, -1 - new_arm_columns])
    new_terms = list[tuple[int, int]]()
    for input_index in range(old_input_count + 1, len(sources) + 1):
        new_terms.append((input_index, 0))
        if has_interactions and (free_count := MAX_TERMS - len(feature_map.term_inputs) - len(new_terms)) > 0:
            is_other_kind = (sources[:input_index] < 0) != (sources[input_index - 1] < 0)
            other_inputs = np.flatnonzero(is_other_kind)[:free_count] + 1
            new_terms += [(input_index, other_input) for other_input in other_inputs.tolist()]
    return create_linear_feature_map(
        sources, np.tile(_IDENTITY_SCALING, len(sources)), np.append(feature_map.term_inputs, new_terms)
    )


class FeatureTransformer(NativeStruct):
    """A `FeatureMap` in the layout that kernels read, with work buffers."""

    column_count: FixedInt  # The length of a row: context columns and arm columns.
    input_count: FixedInt  # Without the constant.
    term_count: FixedInt
    landmark_count: FixedInt
    component_count: FixedInt
    padded_feature_count: FixedInt  # The length of φ, a multiple of `BAND_SIZE`.
    is_identity: FixedInt  # Whether φ is 1 followed by the unscaled columns.
    source_columns: IntArray  # [input] The index in a row.
    scaling_parameters: FloatArray  # [input, 6]
    term_inputs: IntArray  # [term, 2]
    landmarks: FloatArray  # [block, input, LANDMARK_BLOCK_SIZE], so that one SIMD load reads a block.
    nystroem_components: FloatArray  # [landmark, component]
    inputs: FloatArray  # [1 + input] Of the row that is being transformed, starting with the constant.
    kernel_values: FloatArray  # [TILE_SIZE, landmark]
    rows: ExternalArray  # [row, column] The argument of `transform_rows`.
    out: ExternalArray  # [row, padded_feature_count] The result of `transform_rows`.


def create_transformer(
    feature_map: FeatureMap, column_count: int, arm_column_count: int
) -> FeatureTransformer:
    """Return a transformer for rows of `column_count` context columns and `arm_column_count` arm columns."""
    sources, input_count = feature_map.source_columns, len(feature_map.source_columns)
    landmark_count, component_count = feature_map.nystroem_components.shape
    blocked_shape = input_count, landmark_count // LANDMARK_BLOCK_SIZE, LANDMARK_BLOCK_SIZE
    arrays = {
        "source_columns": np.where(sources < 0, column_count - 1 - sources, sources),
        "scaling_parameters": feature_map.scaling_parameters,
        "term_inputs": feature_map.term_inputs,
        "landmarks": feature_map.landmarks.reshape(blocked_shape).swapaxes(0, 1),
        "nystroem_components": feature_map.nystroem_components,
    }
    lengths = {name: array.size for name, array in arrays.items()}
    transformer = FeatureTransformer(
        inputs=input_count + 1, kernel_values=TILE_SIZE * landmark_count, **lengths
    )
    for name, array in arrays.items():
        setattr(transformer, name, array.ravel())
    transformer.column_count = column_count + arm_column_count
    transformer.input_count, transformer.term_count = input_count, len(feature_map.term_inputs)
    transformer.landmark_count, transformer.component_count = landmark_count, component_count
    transformer.padded_feature_count = round_up_to_band(feature_map.feature_count)
    transformer.is_identity = (
        feature_map.feature_count == input_count + 1
        and np.array_equal(feature_map.term_inputs[:, 0], np.arange(input_count + 1))
        and np.array_equal(arrays["source_columns"], np.arange(input_count))
        and bool(np.all(feature_map.scaling_parameters == _IDENTITY_SCALING))
    )
    return transformer


@jit_function(fastmath="contract")
def _compute_kernel_values(transformer: FeatureTransformer, out: FloatArray) -> None:
    """Write 1 / (1 + |x - z|²)² to `out` [landmark], for x = `transformer.inputs` and each landmark z.

    This is the rational quadratic kernel, a mixture of Gaussian kernels of many length scales.
    """
    zero = create_zero_vector(LANDMARK_BLOCK_SIZE)
    for block_start in range(0, transformer.landmark_count, LANDMARK_BLOCK_SIZE):
        total = zero + 1.0
        for i in range(transformer.input_count):
            offset = block_start * transformer.input_count + i * LANDMARK_BLOCK_SIZE
            difference = load_vector(transformer.landmarks, offset, zero) - transformer.inputs[i + 1]
            total += difference * difference
        store_vector(out, block_start, 1.0 / (total * total))


@jit_function
def _transform_terms(
    transformer: FeatureTransformer, row: FloatArray, out: FloatArray, row_index: int
) -> None:
    """Compute the inputs of `row`. Write its terms to `out`, and its kernel values to `kernel_values[row_index]`.

    For a column value x, let u = (x - CENTER) × SCALE and t = LOG_THRESHOLD. If |u| > t, u is replaced by
    sign(u) × t × (1 + log(|u| / t)), which compresses outliers. The input is OFFSET + GAIN × u, or MISSING_VALUE if
    x is NaN.
    """
    inputs = transformer.inputs
    inputs[0] = 1.0
    for i in range(transformer.input_count):
        x, scaling = row[transformer.source_columns[i]], offset_pointer(transformer.scaling_parameters, 6 * i)
        u, threshold = (x - scaling[CENTER]) * scaling[SCALE], scaling[LOG_THRESHOLD]
        if abs(u) > threshold:
            u = math.copysign(threshold * (1 + math.log(abs(u) / threshold)), u)
        inputs[i + 1] = scaling[OFFSET] + scaling[GAIN] * u if x == x else scaling[MISSING_VALUE]
    for term in range(transformer.term_count):
        out[term] = inputs[transformer.term_inputs[2 * term]] * inputs[transformer.term_inputs[2 * term + 1]]
    kernel_values = offset_pointer(transformer.kernel_values, row_index * transformer.landmark_count)
    _compute_kernel_values(transformer, kernel_values)


@jit_inline
def compute_term_features(
    transformer: FeatureTransformer, row: FloatArray, features: FloatArray, row_index: int
) -> None:
    """Write the terms and the padding of `row` to row `row_index` of `features` [TILE_SIZE, padded_feature_count].

    `compute_nystroem_features` must follow, to fill in the components.
    """
    out = offset_pointer(features, row_index * transformer.padded_feature_count)
    for padding in range(transformer.padded_feature_count - BAND_SIZE, transformer.padded_feature_count):
        out[padding] = 0.0
    if transformer.is_identity:
        out[0] = 1.0
        for i in range(transformer.input_count):
            out[i + 1] = row[i] if row[i] == row[i] else 0.0
    else:
        _transform_terms(transformer, row, out, row_index)


@jit_function(fastmath="contract")
def _project_kernel_values(transformer: FeatureTransformer, features: FloatArray, row_count: int) -> None:
    """Write `kernel_values[:row_count]` × `nystroem_components` to the columns of `features` after the terms.

    Each complete band of 4 rows takes one matrix product, and any other row a vector-matrix product. The loop runs
    backward, so that all rows of a band are zeroed before the product is added at its first row.
    """
    size, components = transformer.padded_feature_count, transformer.nystroem_components
    landmark_count, component_count = transformer.landmark_count, transformer.component_count
    banded_row_count = row_count // BAND_SIZE * BAND_SIZE
    for row_index in range(row_count - 1, -1, -1):
        out = offset_pointer(features, row_index * size + transformer.term_count)
        kernel_values = offset_pointer(transformer.kernel_values, row_index * landmark_count)
        for component in range(component_count):
            out[component] = 0.0
        if row_index >= banded_row_count:
            for landmark in range(landmark_count):
                weights = offset_pointer(components, landmark * component_count)
                add_scaled_vector(out, kernel_values[landmark], weights, component_count)
        elif row_index % BAND_SIZE == 0:
            add_band_product(
                out,
                size,
                kernel_values,
                landmark_count,
                ONE,
                components,
                component_count,
                landmark_count,
                component_count,
            )


@jit_inline
def compute_nystroem_features(transformer: FeatureTransformer, features: FloatArray, row_count: int) -> None:
    """Complete the first `row_count` rows of `features`. Several rows at once are faster, with equal results."""
    if transformer.component_count:
        _project_kernel_values(transformer, features, row_count)


@jit_inline
def transform_tile(
    transformer: FeatureTransformer, rows: FloatArray, row_stride: int, row_count: int, out: FloatArray
) -> None:
    """Write φ for at most `TILE_SIZE` `rows` [row_count, row_stride] to `out` [row, padded_feature_count]."""
    for row_index in range(row_count):
        compute_term_features(transformer, offset_pointer(rows, row_index * row_stride), out, row_index)
    compute_nystroem_features(transformer, out, row_count)


@jit_inline
def transform_row(transformer: FeatureTransformer, row: FloatArray, out: FloatArray) -> None:
    """Write φ for `row` to `out` [padded_feature_count]."""
    compute_term_features(transformer, row, out, ZERO)
    compute_nystroem_features(transformer, out, ONE)


@jit_entry
def _transform_attached_rows(transformer: FeatureTransformer, row_count: int) -> None:
    """Write φ for the first `row_count` of `transformer.rows` to `transformer.out`, a tile at a time."""
    for start in range(0, row_count, TILE_SIZE):
        rows = offset_pointer(transformer.rows, start * transformer.column_count)
        out = offset_pointer(transformer.out, start * transformer.padded_feature_count)
        transform_tile(transformer, rows, transformer.column_count, min(TILE_SIZE, row_count - start), out)


def transform_rows(transformer: FeatureTransformer, rows: FloatArray) -> FloatArray:
    """Return φ [row, padded_feature_count] for `rows` [row, column]."""
    out = transformer.out = np.empty((len(rows), transformer.padded_feature_count))
    transformer.rows = rows
    get_entry_point(_transform_attached_rows)(transformer.address, len(rows))
    transformer.references.clear()
    return out
