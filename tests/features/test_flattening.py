"""Each fast path gives the values of `flatten_context`, which defines the flattening rules."""

import json
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from regretless import InputError
from regretless.features.column_flattening import flatten_json_contexts
from regretless.features.flattening import MAX_CONTEXT_DEPTH, count_values, flatten_context, flatten_contexts
from regretless.features.input_conversion import convert_context
from regretless.features.logged_contexts import decode_json_column, nullify_invalid_contexts
from regretless.features.row_encoder import create_row_encoder
from regretless.features.vocabulary import Vocabulary

KEYS = st.sampled_from(["a", "b", "0"])
SCALARS = st.sampled_from([None, True, 0, -2, 0.5, "", "x", "y"])
VALUES = st.recursive(
    SCALARS, lambda items: st.lists(items, max_size=3) | st.dictionaries(KEYS, items), max_leaves=6
)
CONTEXTS = st.none() | st.lists(VALUES, max_size=3) | st.dictionaries(KEYS, VALUES)
BATCHES = st.lists(CONTEXTS, min_size=1, max_size=20)
DETERMINISTIC = settings(derandomize=True, deadline=None, database=None)


def create_nested_context(depth, leaf=1):
    for _ in range(depth + 1):
        leaf = {"a": leaf}
    return leaf


def encode_contexts(contexts):
    return pl.Series("context", [json.dumps(context) for context in contexts])


@DETERMINISTIC
@given(BATCHES)
def test_batch_flattening_matches_single_context(contexts):
    batch = flatten_contexts(contexts)
    name_indices = (
        np.broadcast_to(range(len(batch.names)), batch.values.shape)
        if batch.name_indices is None
        else batch.name_indices
    )
    for context, row_indices, values in zip(contexts, name_indices, batch.values, strict=True):
        pairs = [
            (batch.names[name_index], value)
            for name_index, value in zip(row_indices, values, strict=True)
            if value == value
        ]
        assert pairs == flatten_context(context)[0]


@DETERMINISTIC
@given(BATCHES)
def test_row_encoder_matches_batch_encoding(contexts):
    vocabulary, batch = Vocabulary(), flatten_contexts(contexts)
    vocabulary.add_batch(batch)
    write_row = create_row_encoder(vocabulary)
    for context, expected in zip(contexts, vocabulary.encode_batch(batch), strict=True):
        row = np.empty(len(vocabulary))
        write_row(context, row.data)
        np.testing.assert_array_equal(row, expected)


@DETERMINISTIC
@given(BATCHES)
@example([create_nested_context(MAX_CONTEXT_DEPTH), ["x", "x"], {"0": "y", "a": ["x", "", 2]}])
def test_column_flattening_matches_single_context(contexts):
    # Columns are anonymous, so compare the values in each row. Text and tags are the number 1.
    expected = defaultdict(lambda: [None] * len(contexts))
    for row, context in enumerate(contexts):
        for (key, text), value in flatten_context(context)[0]:
            expected[key, text][row] = value
    actual = []
    for column in flatten_json_contexts(encode_contexts(contexts), 1000):
        if column.dtype == pl.String:
            actual += [
                [1.0 if value == text else None for value in column] for text in set(column.drop_nulls())
            ]
        else:
            actual.append(column.to_list())

    def count_entries(columns):
        return Counter(
            (row, value) for column in columns for row, value in enumerate(column) if value is not None
        )

    assert count_entries(actual) == count_entries(expected.values())


def test_column_flattening_mixed_forms_gives_one_column_per_path_and_type():
    contexts = [
        {"n": 1, "in": {"t": "a"}, "tags": ["x", "y"]},
        {"n": "text", "tags": ["y"]},
        [7, True],
        {"0": 8},
    ]
    frame = flatten_json_contexts(encode_contexts(contexts), 10)
    assert Counter(tuple(column) for column in frame) == Counter(
        [
            (1, None, None, None),
            (None, "text", None, None),
            ("a", None, None, None),
            (1, None, None, None),
            (1, 1, None, None),
            (None, None, 7, 8),
            (None, None, 1, None),
        ]
    )


def test_column_flattening_max_columns_keeps_most_frequent():
    frame = flatten_json_contexts(encode_contexts([{"rare": 1, "common": 2}, {"common": 3}]), 1)
    assert frame.rows() == [(2,), (3,)]


@DETERMINISTIC
@given(CONTEXTS)
def test_count_values_bounds_pair_count(context):
    assert count_values(context) >= len(flatten_context(context)[0])


def test_max_depth_applies_to_flattening_copying_and_logs():
    valid, invalid = create_nested_context(MAX_CONTEXT_DEPTH), create_nested_context(MAX_CONTEXT_DEPTH + 1)
    assert len(flatten_context(valid)[0]) == 1
    with pytest.raises(InputError, match=f"more than {MAX_CONTEXT_DEPTH} levels"):
        flatten_context(invalid)
    assert convert_context(create_nested_context(MAX_CONTEXT_DEPTH, pd.NA)) == create_nested_context(
        MAX_CONTEXT_DEPTH, None
    )
    texts, warnings = nullify_invalid_contexts(encode_contexts([valid, invalid]))
    assert decode_json_column(texts) == [valid, None] and len(warnings) == 1


def test_decode_invalid_json_names_the_value():
    with pytest.raises(InputError, match=r"context is not valid JSON.*'1,2'"):
        decode_json_column(pl.Series("context", ["{}", None, "1,2"]))
