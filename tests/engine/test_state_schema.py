"""Allocation, export, validation and restoration of state from its schema."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from regretless.core.stored_values import InvalidStateError
from regretless.engine.state_schema import ARM, PER_ARM, PER_RUN, RUN, SCALAR, StateField, StateSchema

SCHEMA = StateSchema(
    [
        StateField("ranks", PER_ARM, key="rank", is_relative=True),
        StateField("means", PER_ARM, key="mean", initial=0.5, low=0, high=1),
        StateField("buffer", (2, ARM), dtype=np.int32),
        StateField("max_reward", PER_RUN, key="best", initial=-math.inf, allows_infinity=True),
    ],
    {ARM: 3, RUN: 1},
)


def create_state():
    return SimpleNamespace(**SCHEMA.allocate_arrays())


def test_count_bytes_equals_size_of_allocated_arrays():
    assert SCHEMA.count_bytes() == sum(array.nbytes for array in SCHEMA.allocate_arrays().values()) == 80


def test_export_state_copies_only_saved_fields_by_key():
    state = create_state()
    stored = SCHEMA.export_state(state)
    state.means[:] = state.scalars["max_reward"] = 1
    actual = {key: array.tolist() for key, array in stored.items()}
    assert actual == {"rank": [0, 0, 0], "mean": [0.5, 0.5, 0.5], "best": [-math.inf]}


def test_restore_state_with_changed_arms_initialises_new_arm():
    stored = {"rank": np.array([-3.0, 9, -2]), "mean": np.array([0.1, 0.2, 0.3]), "best": np.array([4.0])}
    SCHEMA.restore_state(state := create_state(), stored, np.array([2, -1, 0]))
    assert state.ranks.tolist() == [-2, -2, -3]
    assert state.means.tolist() == [0.3, 0.5, 0.1]
    assert state.scalars["max_reward"].tolist() == [4]


@pytest.mark.parametrize(
    ("key", "array", "message"),
    [
        ("mean", np.full(3, 1.5), "mean has a value out of range"),
        ("rank", np.full(3, math.inf), "rank has a value out of range"),
        ("best", np.array([math.nan]), "best has a value out of range"),
        ("rank", np.zeros(4), "rank has shape"),
        ("rank", np.zeros(3, np.int64), "rank is not an array of float64"),
    ],
)
def test_validate_stored_with_invalid_array_names_key(key, array, message):
    SCHEMA.validate_stored(stored := SCHEMA.export_state(create_state()))
    with pytest.raises(InvalidStateError, match=message):
        SCHEMA.validate_stored(stored | {key: array})


def test_validate_stored_with_free_axis_requires_equal_lengths():
    schema = StateSchema([StateField(name, ("row",), name) for name in "xy"], {})
    schema.validate_stored({"x": np.zeros(5), "y": np.zeros(5)})
    with pytest.raises(InvalidStateError, match="y has shape"):
        schema.validate_stored({"x": np.zeros(5), "y": np.zeros(4)})


@pytest.mark.parametrize("value", [-1, 1.0, True, "1"])
def test_validate_stored_with_invalid_integer_scalar_raises(value):
    schema = StateSchema([StateField("step_count", SCALAR, key="steps", dtype=np.int64, low=0)], {})
    schema.validate_stored({"steps": 1})
    with pytest.raises(InvalidStateError, match="steps is not an integer"):
        schema.validate_stored({"steps": value})
