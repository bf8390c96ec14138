"""Validation of scalar arguments."""

import math
import operator
import os
from typing import Any

import numpy as np

from regretless.core.errors import InputError
from regretless.core.types import Array


def validate_integer(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int, or raise `InputError` unless it is an integer in [`low`, `high`]."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        number = None
    if number is None or not low <= number <= high:
        raise InputError(f"{name} must be an integer from {low:,} to {high:,}, not {value!r}")
    return number


def validate_number(name: str, value: Any, low: float, high: float) -> float:
    """Return `value` as a float, or raise `InputError` unless it is a number in [`low`, `high`]."""
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if not low <= number <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.80}")
    return number


def validate_probability(name: str, value: Any) -> float:
    """Return `value` as a float, or raise `InputError` unless it is a number in [0, 1]."""
    return validate_number(name, value, 0, 1)


def resolve_thread_count(threads: int | None = None) -> int:
    """Return `threads` validated or, if it is None, the number of CPUs that this process may use."""
    return (os.process_cpu_count() or 1) if threads is None else validate_integer("threads", threads, 1, 1024)


def to_array(value: Any) -> Array:
    """Return `value` as an array. A ragged sequence gets the dtype object, which fails any later numeric check."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.fromiter(value, object)


def validate_boolean(name: str, value: Any) -> bool:
    """Return `value` as a bool, or raise `InputError` unless it is a Python or NumPy boolean, 0 or 1."""
    if value is False or value is True:
        return value
    if np.isscalar(value) and value in (0, 1):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {value!r:.60}")
