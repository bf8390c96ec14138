import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from regretless.core.errors import InputError
from regretless.core.tables import Table
from regretless.core.tables.pandas_frames import convert_pandas_frame

NOON = datetime.datetime(2026, 1, 2, 12)
COLUMNS = [
    (["a", None], "string[python]", pl.String),
    (["a", None], "string[pyarrow]", pl.String),
    (["a", None], "str", pl.String),
    (["a", None], object, pl.String),
    ([None, "a"], "category", pl.String),
    ([7, None, 3], "category", pl.Int64),
    ([2**62 + 1, None], "Int64", pl.Int64),
    ([2**62 + 1, None], "int64[pyarrow]", pl.Int64),
    ([2**62 + 1, None], object, pl.Int64),
    ([0.5, None], "Float64", pl.Float64),
    ([0.5, None], "float32", pl.Float32),
    ([0.5, None], "Sparse[float]", pl.Float64),
    ([1, 0.5, None], object, pl.Float64),
    ([np.int32(1), np.int64(2), None], object, pl.Int64),
    ([True, None], "boolean", pl.Boolean),
    ([True, None], object, pl.Boolean),
    ([decimal.Decimal("1.5"), None], object, pl.Decimal),
    ([NOON, None], "datetime64[s]", pl.Datetime),
    ([NOON.replace(tzinfo=datetime.UTC), None], "datetime64[ns, Asia/Tokyo]", pl.Datetime),
    ([NOON.date(), None], object, pl.Date),
    ([datetime.timedelta(1), None], "timedelta64[s]", pl.Duration),
    ([1, "a", None], object, pl.Object),
    ([1, "a", None], "category", pl.Object),
    ([10**40, None], object, pl.Object),
    ([["a"], ["b"]], object, pl.Object),
    ([{"a": 1}, {"b": 2}, None], object, pl.Object),
]


@pytest.mark.parametrize(("values", "pandas_dtype", "expected_dtype"), COLUMNS)
def test_convert_pandas_frame_any_dtype_keeps_values(values, pandas_dtype, expected_dtype):
    converted = convert_pandas_frame(pd.DataFrame({0: pd.Series(values, dtype=pandas_dtype)}))["0"]
    assert converted.to_list() == values
    assert converted.dtype == expected_dtype


def test_convert_pandas_frame_missing_markers_become_null():
    frame = pd.DataFrame({"x": pd.Series(["a", pd.NA, np.nan, pd.NaT, None], dtype=object), "y": pd.NA})
    assert convert_pandas_frame(frame).rows() == [("a", None)] + [(None, None)] * 4


def test_convert_pandas_frame_source_mutated_result_unchanged():
    frame = pd.DataFrame({"x": [1.0], "count": pd.array([2], "Int64"), "tags": [["a"]]})
    converted = convert_pandas_frame(frame)
    frame.iloc[0, 0] = frame.iloc[0, 1] = 9
    frame.iloc[0, 2].append("b")
    assert converted.rows() == [(1.0, 2, ["a"])]


def test_convert_pandas_frame_duplicate_names_raises():
    with pytest.raises(InputError, match="two columns named '1'"):
        convert_pandas_frame(pd.DataFrame({1: [0], "1": [0]}))


def test_table_mixed_types_read_as_text():
    frame = pd.DataFrame({"arm": [1, None, "a"], "reward": [0.5, None, "1"], "note": [[1], None, "x"]})
    table = Table(frame)
    assert table.labels("arm").to_list() == ["1", "a"]
    assert table.numbers("reward").tolist() == [0.5, 1]
    with pytest.raises(InputError, match="column 'note' has the dtype Object"):
        table.labels("note")


def test_table_without_pyarrow_reads_pandas_frame():
    program = """
import sys
sys.modules["pyarrow"] = None
import pandas as pd
from regretless.core.tables import Table
columns = {"arm": ["a", "b"], "group": pd.Categorical(["x", None]), "reward": pd.array([1, None], "Int64")}
table = Table(pd.DataFrame(columns | {"note": [1, "a"]})).only(columns)
print(table.frame.rows())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[('a', 'x', 1), ('b', None, None)]\n", result.stderr


def test_table_interval_and_period_columns_read_as_text():
    months = pd.PeriodIndex(["2026-01", None, "2026-02"], freq="M")
    table = Table(pd.DataFrame({"age": pd.cut([20, 70, 200], [0, 40, 100]), "month": months, "x": 1}))
    assert table.labels("age", optional=True).to_list() == ["(0, 40]", "(40, 100]", None]
    assert table.labels("month", optional=True).to_list() == ["2026-01", None, "2026-02"]
