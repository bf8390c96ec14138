"""Validation of the values and arrays that `RidgeRegression.get_state` returns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regretless.core.stored_values import (
    require_keys,
    require_valid_state,
    validate_stored_array,
    validate_stored_integer,
    validate_stored_number,
)
from regretless.core.types import Array
from regretless.features.flattening import MAX_FEATURE_MAGNITUDE
from regretless.models.linear.feature_map import LANDMARK_BLOCK_SIZE, MISSING_VALUE
from regretless.models.linear.hyperpriors import DEFAULT_VARIANCES
from regretless.models.linear.settings import RESERVOIR_CAPACITY, RidgeSettings
from regretless.numerics.inverse_cholesky import BAND_SIZE

_SMALLEST_POSITIVE = math.ulp(0)
_VALUE_KEYS = "columns", "arm_columns", "shared", "kind", "origin", "centre"
_ADAPTIVE_VALUE_KEYS = "kept", "due", "widened", "trust", "interval", "fitted"
# Stored keys are part of format 1, and never change. `get_state` and `set_state` show the field behind each.
# These two tuples are in the order of the fields of `FeatureMap` and of `_FEATURE_AXIS_COUNTS`.
FEATURE_MAP_KEYS = "sources", "shapes", "terms", "landmarks", "mixing"
MODEL_ARRAY_KEYS = "gram", "moment", "squares", "seen", "root", "coefficients", "misfit"
_ARRAY_KEYS = *FEATURE_MAP_KEYS, "ridge", *MODEL_ARRAY_KEYS
_ADAPTIVE_ARRAY_KEYS = "memory", "outcomes", "variances", "weights"


def validate_ridge_state(
    settings: RidgeSettings,
    values: Mapping[str, Any],
    arrays: Mapping[str, Array],
    arm_count: int,
    update_count: int,
) -> None:
    """Raise `InvalidStateError` unless `values` and `arrays` describe a regression with these `settings`."""
    require_keys(values, _VALUE_KEYS + _ADAPTIVE_VALUE_KEYS * settings.adaptive)
    require_keys(arrays, _ARRAY_KEYS + _ADAPTIVE_ARRAY_KEYS * settings.adaptive, exact=True)
    require_valid_state(values["kind"] == settings.stored_kind, "kind does not match the policy")
    shared = values["shared"]
    require_valid_state(
        type(shared) is bool and settings.shared in (None, shared), "shared does not match the policy"
    )
    for key in "columns", "arm_columns":
        validate_stored_integer(key, values[key])
    for key in "origin", "centre":
        validate_stored_number(key, values[key])
    feature_count = _validate_feature_map(settings, values, arrays)
    model_count = 1 if shared else arm_count
    matrix_length = feature_count if settings.diagonal else feature_count * (feature_count + 1) // 2
    validate_stored_array("ridge", arrays["ridge"], (feature_count,), low=_SMALLEST_POSITIVE)
    for key in "gram", "root":
        validate_stored_array(key, arrays[key], (model_count, matrix_length))
    for key in "moment", "coefficients":
        validate_stored_array(key, arrays[key], (model_count, feature_count))
    for key in "squares", "seen", "misfit":
        validate_stored_array(key, arrays[key], (model_count,), low=0)
    if settings.adaptive:
        _validate_adaptive_state(values, arrays, arm_count, update_count)


def _validate_feature_map(
    settings: RidgeSettings, values: Mapping[str, Any], arrays: Mapping[str, Array]
) -> int:
    """Validate the arrays of a `FeatureMap`, and return its number of features."""
    sources, scaling, terms, landmarks, components = (arrays[key] for key in FEATURE_MAP_KEYS)
    column_count, arm_column_count = values["columns"], values["arm_columns"]
    source_count = None if settings.adaptive else column_count + arm_column_count
    validate_stored_array(
        "sources", sources, (source_count,), np.int64, low=-arm_column_count, high=column_count - 1
    )
    input_count = len(sources)
    validate_stored_array("shapes", scaling, (input_count, MISSING_VALUE + 1))
    validate_stored_array("terms", terms, (None, 2), np.int64, low=0, high=input_count)
    validate_stored_array("mixing", components, (None, None) if settings.adaptive else (0, 0))
    landmark_count, component_count = components.shape
    require_valid_state(
        not (landmark_count % LANDMARK_BLOCK_SIZE or component_count % BAND_SIZE),
        f"mixing has shape {components.shape}",
    )
    validate_stored_array("landmarks", landmarks, (input_count, landmark_count))
    is_product = terms[:, 1] > 0
    require_valid_state(
        np.array_equal(terms[~is_product, 0], np.arange(not settings.has_intercept, input_count + 1)),
        "terms does not list each input once",
    )
    if settings.adaptive:
        require_valid_state(not is_product[: input_count + 1].any(), "terms has a product before an input")
    else:
        require_valid_state(len(np.unique(sources)) == input_count, "sources repeats a column")
        require_valid_state(
            arm_column_count or not is_product.any(), "terms has a product without an arm feature"
        )
    return len(terms) + int(component_count)


def _validate_adaptive_state(
    values: Mapping[str, Any], arrays: Mapping[str, Array], arm_count: int, update_count: int
) -> None:
    column_count, arm_column_count = values["columns"], values["arm_columns"]
    row_count = validate_stored_integer("kept", values["kept"], min(update_count, 1), RESERVOIR_CAPACITY)
    validate_stored_integer("due", values["due"], 1)
    validate_stored_integer("widened", values["widened"], 0, update_count)
    validate_stored_integer("interval", values["interval"], 1)
    validate_stored_number("trust", values["trust"], _SMALLEST_POSITIVE, 1)
    for fitted_count, max_count in zip(values["fitted"], (column_count, arm_column_count), strict=True):
        validate_stored_integer("fitted", fitted_count, 0, max_count)
    shape = row_count, column_count + arm_column_count
    validate_stored_array(
        "memory",
        arrays["memory"],
        shape,
        low=-MAX_FEATURE_MAGNITUDE,
        high=MAX_FEATURE_MAGNITUDE,
        allow_nan=True,
    )
    validate_stored_array("outcomes", arrays["outcomes"], (row_count, 3))
    arm_indices, _, weights = arrays["outcomes"].T
    require_valid_state(
        np.isin(arm_indices, np.arange(-1, arm_count)).all(), "outcomes has an arm index out of range"
    )
    require_valid_state(np.all(weights >= 0), "outcomes has a negative weight")
    validate_stored_array("variances", arrays["variances"], DEFAULT_VARIANCES.shape, low=_SMALLEST_POSITIVE)
    validate_stored_array("weights", arrays["weights"], arrays["sources"].shape, low=0)
