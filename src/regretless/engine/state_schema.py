"""The declaration of a policy's state, from which it is allocated, exported, validated and restored.

A field has a Python name and, if it is saved, a stored key. Keys are part of the file formats and never
change, so they are written out even where they equal the name.

>>> from types import SimpleNamespace
>>> schema = StateSchema([StateField("win_counts", PER_ARM, key="wins", low=0)], {ARM: 2})
>>> state = SimpleNamespace(**schema.allocate_arrays())
>>> schema.restore_state(state, {"wins": np.array([3.0, 1.0])})
>>> schema.export_state(state)
{'wins': array([3., 1.])}
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from regretless.core.stored_values import (
    MAX_EXACT_INTEGER,
    MAX_FLOAT,
    require_keys,
    validate_stored_array,
    validate_stored_integer,
    validate_stored_number,
)
from regretless.core.types import Array, IntArray

# A scope lists a field's axes. Each is a fixed length, or a name whose length the schema supplies.
type Scope = tuple[str | int, ...]

RUN, ARM, STATE, ACTION, PAIR = "run", "arm", "state", "action", "pair"
SUCCESSOR = "successor"  # The states, followed by the terminal state.

SCALAR: Scope = ()  # A Python number, which is stored as JSON.
PER_RUN: Scope = (RUN,)
PER_ARM: Scope = (ARM,)
PER_STATE: Scope = (STATE,)
PER_ACTION: Scope = (ACTION,)
PER_PAIR: Scope = (PAIR,)

_SCALARS_ATTRIBUTE = "scalars"


class StateField(NamedTuple):
    """One array or number of a policy's state.

    Attributes:
        name: The attribute that holds the field.
        scope: Its axes.
        key: The stored key, or None for a cache or scratch buffer, which is not saved.
        dtype: The NumPy type of its values.
        initial: Its value before any observation.
        low: The lowest valid stored value. Kernels check no bounds, so an index must declare its range.
        high: The highest valid stored value.
        allows_infinity: Whether any value but NaN is valid, regardless of `low` and `high`.
        is_relative: Whether the values only rank the arms, so that a new arm starts at the highest.
        is_discardable: Whether a bandit may switch to a policy that lacks the field.
        is_optional: Whether a bandit may switch from a policy that lacks the field.
    """

    name: str
    scope: Scope
    key: str | None = None
    dtype: type[np.generic] = np.float64
    initial: float = 0.0
    low: float = -MAX_FLOAT
    high: float = MAX_FLOAT
    allows_infinity: bool = False
    is_relative: bool = False
    is_discardable: bool = False
    is_optional: bool = False

    def get_new_arm_value(self, other_values: Array) -> float:
        """Return the value of an arm that joins arms with `other_values`."""
        return other_values.max() if self.is_relative and other_values.size else self.initial


class StateSchema(NamedTuple):
    """The fields of one state object, which holds each in the attribute of the field's name.

    The `PER_RUN` fields are the exception. They share one record array, because an immutable state cannot
    hold numbers that kernels change: `state.scalars[0].NAME`.

    Attributes:
        fields: The fields, in their stored order.
        axis_lengths: The length of each named axis. An axis that is left out may have any length in stored
            state, as long as all fields agree on it.
    """

    fields: Sequence[StateField]
    axis_lengths: Mapping[str, int]

    @property
    def stored_fields(self) -> dict[str, StateField]:
        """The fields that are saved, by stored key."""
        return {field.key: field for field in self.fields if field.key is not None}

    def _get_shape(self, field: StateField) -> list[int]:
        return [self.axis_lengths[axis] if isinstance(axis, str) else axis for axis in field.scope]

    def count_bytes(self) -> int:
        """Return the size in bytes of the result of `allocate_arrays`."""
        return sum(
            np.dtype(field.dtype).itemsize * math.prod(self._get_shape(field)) for field in self.fields
        )

    def allocate_arrays(self) -> dict[str, Any]:
        """Return the arrays of a new state, at their initial values, by attribute name."""
        arrays, run_fields = {}, []
        for field in self.fields:
            if field.scope == PER_RUN:
                run_fields.append(field)
            else:
                # The pages of `np.zeros` take no memory until they are written.
                arrays[field.name] = np.zeros(self._get_shape(field), field.dtype)
                if field.initial:
                    arrays[field.name].fill(field.initial)
        if run_fields:
            record = tuple(field.initial for field in run_fields)
            record_dtype = [(field.name, field.dtype) for field in run_fields]
            arrays[_SCALARS_ATTRIBUTE] = np.array([record] * self.axis_lengths[RUN], record_dtype)
        return arrays

    def export_state(self, state: object) -> dict[str, Any]:
        """Return a copy of each saved field of `state`, by stored key."""
        return {
            key: _get_array(state, field).copy() if field.scope else getattr(state, field.name)
            for key, field in self.stored_fields.items()
        }

    def validate_stored(self, stored: Mapping[str, Any]) -> None:
        """Check that `stored` has every saved field, in its shape, dtype and range. It may have other keys.

        Raises:
            InvalidStateError: A field is missing or invalid. The message names its key.
        """
        require_keys(stored, self.stored_fields)
        lengths = dict(self.axis_lengths)
        for key, field in self.stored_fields.items():
            low, high = (-math.inf, math.inf) if field.allows_infinity else (field.low, field.high)
            if field.scope:
                shape = tuple(lengths.get(axis) if isinstance(axis, str) else axis for axis in field.scope)
                validate_stored_array(key, stored[key], shape, field.dtype, low=low, high=high)
                axes = zip(field.scope, stored[key].shape, strict=True)
                lengths |= {axis: length for axis, length in axes if isinstance(axis, str)}
            elif issubclass(field.dtype, np.integer):
                validate_stored_integer(
                    key, stored[key], int(max(low, -MAX_EXACT_INTEGER)), int(min(high, MAX_EXACT_INTEGER))
                )
            else:
                validate_stored_number(key, stored[key], low, high)

    def restore_state(
        self, state: object, stored: Mapping[str, Any], source_indices: IntArray | None = None
    ) -> None:
        """Copy saved fields into `state`.

        Args:
            state: A state with this schema.
            stored: Values by stored key, from `export_state` or checked by `validate_stored`. A field
                that it lacks is left unchanged.
            source_indices: If the arms have changed, each arm's index in `stored`, or -1 for a new arm.
        """
        for key, field in self.stored_fields.items():
            if key not in stored:
                continue
            if field.scope == SCALAR:
                setattr(state, field.name, stored[key])
            elif field.scope == PER_ARM and source_indices is not None:
                array, is_retained = _get_array(state, field), source_indices >= 0
                array[is_retained] = stored[key][source_indices[is_retained]]
                array[~is_retained] = field.get_new_arm_value(array[is_retained])
            else:
                _get_array(state, field)[...] = stored[key]


def _get_array(state: object, field: StateField) -> Array:
    array: Array = (
        getattr(state, _SCALARS_ATTRIBUTE)[field.name]
        if field.scope == PER_RUN
        else getattr(state, field.name)
    )
    return array
