"""Interpolation tables that give the policies the index of any state in a few nanoseconds.

A table stores the *bonus ratio*: (index - mean) / (posterior standard deviation × horizon coordinate). The
ratio is smooth and converges as an arm's counts grow, so a small table covers every state: fractional counts,
a billion pulls, and any number of remaining pulls. Beta arms are measured in log odds.

A table is one flat array: a header, followed by the ratios [row, column, layer]. Rows are for α or a Normal
arm's count, columns for β, and layers for the horizon coordinate. A discounted table has two identical
layers, and a Normal table two identical columns.
"""

import contextlib
import functools
import hashlib
import math
from collections.abc import Iterable

import numpy as np

from regretless.core.errors import InputError
from regretless.core.files import open_atomic
from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_inline
from regretless.jit.kernel_cache import compute_source_digest, get_cache_directory
from regretless.numerics.elementary_functions import log
from regretless.planning.gittins_calibration import compute_beta_index, compute_normal_bonus

_KNEE, _INVERSE_STEP, _ROW_COUNT, _COLUMN_COUNT, _LAYER_COUNT, _HEADER_LENGTH = range(
    6
)  # Offsets in the header.
_SOURCE_DIGEST = compute_source_digest(__name__)
_LAYER_SPACING = 0.2
_MAX_HORIZON_COORDINATE = 4.4  # 250 million times an arm's pulls. Beyond it, ratios are extrapolated.


@jit_inline
def compute_horizon_coordinate(count: float, remaining_pulls: float) -> float:
    """Return √ln(1 + remaining_pulls / count), in which the index is nearly linear. The pulls may be discounted."""
    return math.sqrt(log(1 + remaining_pulls / count))


@jit_inline
def compute_count_coordinate(table: FloatArray, count: float) -> float:
    """Return the fractional row or column of `count`: ln(1 + knee / √count) / step.

    The axis is logarithmic for counts below knee², and maps an infinite count to 0.
    """
    return log(1 + table[_KNEE] / math.sqrt(count)) * table[_INVERSE_STEP]


@jit_inline
def _split_coordinate(coordinate: float, axis_length: float) -> tuple[int, float]:
    """Return the lower grid index and the offset from it, which exceeds 1 beyond the end of the axis."""
    lower_index = min(int(coordinate), int(axis_length) - 2)
    return lower_index, coordinate - lower_index


@jit_inline
def _interpolate_adjacent(table: FloatArray, index: int, fraction: float) -> float:
    low = table[np.uint64(index)]
    return low + fraction * (table[np.uint64(index + 1)] - low)


@jit_inline
def interpolate_standardized_bonus(
    table: FloatArray, row_coordinate: float, column_coordinate: float, horizon_coordinate: float
) -> float:
    """Return index - mean in posterior standard deviations, by trilinear interpolation of the bonus ratio.

    The row and column are the count coordinates of α and β, or of a Normal arm's count and 0.
    """
    row, row_fraction = _split_coordinate(row_coordinate, table[_ROW_COUNT])
    column, column_fraction = _split_coordinate(column_coordinate, table[_COLUMN_COUNT])
    layer, layer_fraction = _split_coordinate(horizon_coordinate * (1 / _LAYER_SPACING), table[_LAYER_COUNT])
    column_count, layer_count = int(table[_COLUMN_COUNT]), int(table[_LAYER_COUNT])
    offset = _HEADER_LENGTH + (row * column_count + column) * layer_count + layer
    next_row_offset = offset + column_count * layer_count
    row_ratio = (1 - column_fraction) * _interpolate_adjacent(
        table, offset, layer_fraction
    ) + column_fraction * _interpolate_adjacent(table, offset + layer_count, layer_fraction)
    next_row_ratio = (1 - column_fraction) * _interpolate_adjacent(
        table, next_row_offset, layer_fraction
    ) + column_fraction * _interpolate_adjacent(table, next_row_offset + layer_count, layer_fraction)
    return (row_ratio + row_fraction * (next_row_ratio - row_ratio)) * horizon_coordinate


@jit_inline
def compute_index_log_odds(alpha: float, beta: float, standardized_bonus: float) -> float:
    """Return the log odds of a Beta arm's index: ln(α / β) + standardized_bonus × √(1/α + 1/β)."""
    return log(alpha / beta) + standardized_bonus * math.sqrt((alpha + beta) / (alpha * beta))


def _solve_beta_ratio(
    alpha: float, beta: float, remaining_pulls: float, discount: float, initial_ratio: float
) -> float:
    bonus_unit = math.sqrt(math.log1p(remaining_pulls / (alpha + beta)) * (1 / alpha + 1 / beta))
    initial_rate = 1 / (1 + beta / alpha * math.exp(-initial_ratio * bonus_unit))
    horizon, coarseness = (remaining_pulls + 1, 1 / 32) if discount == 1 else (math.inf, 1 / 96)
    index = min(compute_beta_index(alpha, beta, horizon, discount, coarseness, 1e-3, initial_rate), 1 - 1e-15)
    return math.log(index / (1 - index) * beta / alpha) / bonus_unit


def _solve_normal_ratio(count: float, remaining_pulls: float, discount: float) -> float:
    horizon, coarseness = (remaining_pulls + 1, 1 / 8) if discount == 1 else (math.inf, 1 / 32)
    bonus = compute_normal_bonus(count, horizon, discount, coarseness, 1e-5)
    return bonus / math.sqrt(math.log1p(remaining_pulls / count) / count)


def _build_count_axis(min_count: float, discount: float) -> tuple[float, float, list[float]]:
    """Return the knee, the step, and the count at each row or column; see `compute_count_coordinate`."""
    knee, step = (4.0, 0.08) if discount == 1 else (4 / math.sqrt(1 - discount), 0.06)
    node_count = min(
        math.ceil(math.log1p(knee / math.sqrt(min_count)) / step) + 1, 32 if discount == 1 else 80
    )
    step = math.log1p(knee / math.sqrt(min_count)) / (node_count - 1)
    return knee, step, [(knee / math.expm1(max(node, 0.05) * step)) ** 2 for node in range(node_count)]


def _solve_layer(normal: bool, min_count: float, discount: float, layer: int) -> FloatArray:
    """Return one layer's bonus ratios [row, column]. Each solution starts from the neighbouring ratio."""
    counts = _build_count_axis(min_count, discount)[2]
    ratios = np.empty((len(counts), 1 if normal else len(counts)))
    for row, column in np.ndindex(ratios.shape):
        alpha, beta = counts[row], 0.0 if normal else counts[column]
        remaining_pulls = (alpha + beta) * math.expm1((max(layer, 0.3) * _LAYER_SPACING) ** 2)
        remaining_pulls = max(remaining_pulls, 1.0) if discount == 1 else discount / (1 - discount)
        initial_ratio = ratios[row, column - 1] if column else ratios[row - 1, 0] if row else 0.3
        ratios[row, column] = (
            _solve_normal_ratio(alpha, remaining_pulls, discount)
            if normal
            else _solve_beta_ratio(alpha, beta, remaining_pulls, discount, initial_ratio)
        )
    return ratios.repeat(2 if normal else 1, axis=1)


@functools.lru_cache(maxsize=256)
def _load_layer(normal: bool, min_count: float, discount: float, layer: int) -> FloatArray:
    """Return one layer, which all horizons share, from the kernel cache directory. Solve and store it if absent."""
    arguments = normal, min_count, discount, layer
    name = hashlib.sha256(repr((_SOURCE_DIGEST, arguments)).encode()).hexdigest()[:32]
    path = get_cache_directory() / f"indices-{name}.npz"
    # A missing or corrupt file only costs the time to solve the layer again.
    with contextlib.suppress(Exception), path.open("rb") as file:
        return np.load(file)["ratios"]
    ratios = _solve_layer(*arguments)
    with contextlib.suppress(OSError, InputError), open_atomic(path) as file:
        np.savez(file, ratios=ratios)
    return ratios


def _assemble_table(normal: bool, min_count: float, discount: float, layers: Iterable[int]) -> FloatArray:
    knee, step, _ = _build_count_axis(min_count, discount)
    ratios = np.stack(
        [_load_layer(normal, float(min_count), float(discount), layer) for layer in layers], axis=2
    )
    return np.concatenate([[knee, 1 / step, *ratios.shape], ratios.ravel()])


def build_discounted_table(min_count: float, discount: float, *, normal: bool) -> FloatArray:
    """Return the table of Gittins indices for Beta or `normal` states whose counts are at least `min_count`."""
    return _assemble_table(normal, min_count, discount, [0, 0])


def build_finite_horizon_table(min_count: float, horizon: int, *, normal: bool) -> FloatArray:
    """Return the table of finite-horizon indices for counts from `min_count`, and up to `horizon` remaining pulls."""
    max_coordinate = min(math.sqrt(math.log1p(horizon / min_count)), _MAX_HORIZON_COORDINATE)
    return _assemble_table(normal, min_count, 1.0, range(math.ceil(max_coordinate / _LAYER_SPACING) + 1))
