import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from regretless import InputError
from regretless.features.flattening import flatten_context, flatten_contexts
from regretless.features.vocabulary import Vocabulary

NAN = np.nan


def encode_contexts(contexts):
    vocabulary, batch = Vocabulary(), flatten_contexts(contexts)
    column_counts = vocabulary.add_batch(batch)
    return vocabulary.encode_batch(batch), column_counts


def test_flatten_context_mixed_types_gives_named_values():
    context = {
        "n": 3,
        "yes": True,
        "t": "a",
        "tags": ["x", "y"],
        "v": np.array([5.0]),
        "in": {"k": np.int8(2)},
    }
    missing = {"a": None, "b": NAN, "c": "", "d": pd.NA}
    assert dict(flatten_context(context | missing)[0]) == {
        ("n", None): 3,
        ("yes", None): 1,
        ("t", "a"): 1,
        ("tags", "x"): 1,
        ("tags", "y"): 1,
        ("v.0", None): 5,
        ("in.k", None): 2,
    }


def test_encode_batch_frame_matches_single_rows():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "late": [None] * 40 + list(range(260)),
            "many": [f"v{value}" for value in rng.integers(200, size=300)],
            "few": rng.choice(["a", "b", ""], 300),
            "flag": rng.random(300) < 0.5,
        }
    )
    rows, column_counts = encode_contexts(frame)
    vocabulary = Vocabulary()
    for context, row, column_count in zip(frame.iter_rows(named=True), rows, column_counts, strict=True):
        vocabulary.add_batch(flatten_contexts([context]))
        single_row = np.full(len(vocabulary), NAN)
        is_known = vocabulary.encode_pairs(*flatten_context(context), single_row)
        assert is_known and len(single_row) == column_count and np.isnan(row[column_count:]).all()
        np.testing.assert_array_equal(single_row, row[:column_count])


def test_vocabulary_unbounded_keys_and_long_text_has_bounded_size():
    vocabulary = Vocabulary()
    vocabulary.add_batch(flatten_contexts([{f"key {i}": 1.0, "text": f"{i}" * 1000} for i in range(3000)]))
    assert len(vocabulary) <= 520 and len(str(vocabulary.to_stored())) < 30_000


def test_vocabulary_id_key_leaves_columns_for_later_key():
    rows, _ = encode_contexts([{"id": f"u{i}"} for i in range(3000)] + [{"age": 7}])
    assert rows.shape[1] == 129 and rows[-1, -1] == 7


def test_vocabulary_wide_table_keeps_every_category():
    table = pl.DataFrame({f"key {key}": [f"v{value}" for value in range(20)] for key in range(80)})
    assert encode_contexts(table)[0].shape == (20, 1600)


def test_vocabulary_wide_frame_keeps_every_column():
    values = np.arange(1600.0).reshape(2, 800)
    np.testing.assert_array_equal(encode_contexts(pl.DataFrame(values))[0], values)


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        ([{"a": 1}, {"a": np.inf}], "row 1: feature 'a' is inf"),
        (np.array([[1.0, 2.0], [3.0, 1e60]]), "row 1: feature '1' is 1e"),
        (pl.DataFrame({"a": [1.0, -np.inf]}), "row 1: feature 'a' is -inf"),
        ([{"a": 10**400}], "too large"),
        ([{"day": datetime.date(2020, 1, 1)}], "'day' is a date"),
        ([{"stay": np.timedelta64(1, "D")}], "'stay' is a timedelta64"),
        (np.array([["2020-01-01"]], "datetime64[ns]"), "'0' is a datetime64"),
        ([{"a": 1.0}] * 20 + [{"a": np.inf}], "row 20: feature 'a' is inf"),
        (np.zeros((1, 5000)), "the limit is 4,096"),
    ],
)
def test_flatten_contexts_invalid_value_names_row_and_feature(contexts, message):
    with pytest.raises(InputError, match=message):
        encode_contexts(contexts)
