"""Validation of stored keys, numbers and arrays. Kernels check no bounds, so it precedes their use."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from regretless.core.types import Array

MAX_EXACT_INTEGER = 2**53  # The largest count up to which float64 is exact.
MAX_FLOAT = sys.float_info.max


class InvalidStateError(ValueError):
    """Stored state is inconsistent. The message names the key."""


def require_valid_state(condition: object, message: str) -> None:
    if not condition:
        raise InvalidStateError(message)


def require_keys(stored: Mapping[str, Any], expected: Collection[str], *, exact: bool = False) -> None:
    """Require the `expected` keys in `stored` and, if `exact`, no others."""
    for key in expected:
        require_valid_state(key in stored, f"{key} is missing")
    for key in stored if exact else ():
        require_valid_state(key in expected, f"{key!r:.40} is an unknown key")


def validate_stored_integer(name: str, value: Any, low: int = 0, high: int = MAX_EXACT_INTEGER) -> int:
    require_valid_state(
        type(value) is int and low <= value <= high, f"{name} is not an integer from {low} to {high}"
    )
    return int(value)


def validate_stored_number(name: str, value: Any, low: float = -MAX_FLOAT, high: float = MAX_FLOAT) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    require_valid_state(
        is_number and low <= value <= high, f"{name} is not a number from {low:g} to {high:g}"
    )


def validate_stored_array(
    name: str,
    array: Any,
    shape: tuple[int | None, ...],
    dtype: DTypeLike = np.float64,
    *,
    low: float | Array = -MAX_FLOAT,
    high: float | Array = MAX_FLOAT,
    allow_nan: bool = False,
) -> None:
    """Require `shape`, in which None matches any length, `dtype`, and values from `low` to `high`."""
    require_valid_state(
        isinstance(array, np.ndarray) and array.dtype == dtype, f"{name} is not an array of {np.dtype(dtype)}"
    )
    require_valid_state(
        array.ndim == len(shape)
        and all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)),
        f"{name} has shape {array.shape}, not {shape}",
    )
    valid = (array >= low) & (array <= high)
    require_valid_state(
        np.all(valid | np.isnan(array) if allow_nan else valid), f"{name} has a value out of range"
    )
