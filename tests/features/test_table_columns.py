import polars as pl
import pytest

from regretless import InputError
from regretless.core.tables import Table
from regretless.features.table_columns import read_context_column


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1.5", "NA", "2"], pl.Float64, [1.5, None, 2]),
        ([" red", "", "NA"], pl.String, ["red", None, "NA"]),
        (["007", "", "12"], pl.String, ["007", None, "12"]),
    ],
)
def test_read_context_column_infers_type(cells, dtype, expected, strict):
    column = read_context_column(Table({"id": [1, 2, 3], "x": cells}), "x", strict=strict)
    assert (column.name, column.dtype, column.to_list()) == ("x", dtype, expected)


@pytest.mark.parametrize("last_cell", ["12kg", "1e60"])
def test_read_context_column_invalid_cell_raises_only_if_strict(last_cell):
    table = Table({"x": [*map(str, range(1, 40)), last_cell]})
    assert read_context_column(table, "x").count() == 40
    with pytest.raises(InputError, match="row 40"):
        read_context_column(table, "x", strict=True)
