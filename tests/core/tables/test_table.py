import csv
import os
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from regretless.core.errors import InputError
from regretless.core.tables import Table, write_csv

EXPECTED = (["007", "NA", "é"], [1200.0, 35.0, 2500000.0], [0.5, 0.125, 1.0])
COLUMNS = dict(zip(["arm", "trials", "click rate"], EXPECTED, strict=True))
ROWS = "007,1200,0.5\nNA,35,0.125\né,2500000,1\n"
CLEAN_CSV = "arm,trials,click rate\n" + ROWS


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


def read_columns(source):
    table = Table(source)
    trials = table.numbers("trials", whole=True)
    return table.labels("arm").to_list(), trials.tolist(), table.numbers("click_rate").tolist()


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "mark and quotes": '\ufeff"arm","trials","click rate"\n' + ROWS,
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "header case": " ARM ,Trials,Click-Rate\n" + ROWS,
    "empty rows": "\n\n" + CLEAN_CSV.replace("NA", "\n  \n,,\nNA") + ",,\n\n",
    "title": 'The 5" test, 2024\n\n' + CLEAN_CSV,
    "padded title": "Results,,\nExported by,me,\n,,\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "separator after the header": CLEAN_CSV.replace("\n", ",\n", 1).rstrip(),
    "index column": ",arm,trials,click rate\n0,007,1200,0.5\n1,NA,35,0.125\n2,é,2500000,1\n",
    "decomposed accent": CLEAN_CSV.replace("é", "e\u0301"),
    "decimal commas": "arm;trials;click rate\n007;1.200;0,5\nNA;35;0,125\né;2.500.000;1\n",
    "thousands commas": 'arm,trials,click rate\n007,"1,200",.5\nNA,35.0,0.125\né,"2,500,000",1\n',
    "thousands spaces": "arm;trials;click rate\n007;1\u00a0200;50 %\nNA;35;12,5%\né;2,5E6;TRUE\n",
    "pattern as a name": "*,arm,trials,click rate\n,007,1200,0.5\n,NA,35,0.125\nx,é,2500000,1\n",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_table_csv_variant_equals_clean_file(write_file, variant):
    assert read_columns(write_file(CSV_VARIANTS[variant], "my [1] data.CSV")) == EXPECTED


@pytest.mark.parametrize("create_frame", [dict, pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_table_any_frame_type_reads_columns(create_frame):
    assert read_columns(create_frame(COLUMNS)) == EXPECTED


@pytest.mark.parametrize(("suffix", "writer"), [("parquet", "write_parquet"), ("jsonl", "write_ndjson")])
def test_table_parquet_or_jsonl_reads_columns(tmp_path, suffix, writer):
    path = tmp_path / f"data [1].{suffix}"
    getattr(pl.DataFrame(COLUMNS), writer)(path)
    assert read_columns(path) == EXPECTED


def test_table_workbook_preserves_labels_and_precision(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as workbook:
        workbook.add_worksheet("cover").write(0, 0, "Exported on Monday")
        sheet = workbook.add_worksheet()
        rows = [["Title"], [], ["Arm", "p"], ["007", 1 / 3], ["NA", 1e-12], [], [12, 1], ["1.50", "oops"]]
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index + 1, 1, row)
    table = Table(tmp_path / "data.xlsx")
    assert table.labels("arm").to_list() == ["007", "NA", "12", "1.50"]
    assert [float(cell) for cell in table.frame["p"][:3]] == [1 / 3, 1e-12, 1]
    with pytest.raises(InputError, match=r"row 9 .*column 'p'.*'oops'"):
        table.numbers("p")


def test_table_pipe_reads_columns(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CLEAN_CSV.encode()]).start()
    assert read_columns(tmp_path / "pipe") == EXPECTED


INVALID_FILES = {
    "": "is empty",
    "arm,trials,click rate\n": "no rows of data",
    "arm,visits\na,1\n": "no column 'trials', only 'arm', 'visits'",
    "arm,trials,trials\na,1,2\n": "2 columns named 'trials'",
    "T\n\n" + CLEAN_CSV.replace("NA,35", "\nNA,many"): r"row 6 \(data row 3\), column 'trials'.*found 'many'",
    CLEAN_CSV.replace("35", "35.5"): "row 3 .*an integer",
    CLEAN_CSV.replace("0.125", "NaN"): "row 3 .*'click rate'.*finite",
    CLEAN_CSV.replace("0.125", "1e999"): "row 3 .*'click rate'.*finite",
    CLEAN_CSV.replace("0.125", ""): "row 3 .*an empty cell",
    CLEAN_CSV.replace("NA", " "): "row 3 .*'arm'.*an empty cell",
    CLEAN_CSV.replace("1200", "1,200"): "row 2 .*more cells",
    CLEAN_CSV.replace("0.125", '"0,125"'): "'click rate'",
    CLEAN_CSV + "b,12": "row 5 .*'trials'.*cut off",
    CLEAN_CSV + "Total,2501235,1\n": "row 5 .*totals",
    CLEAN_CSV.replace("NA", '"NA'): "unmatched quote",
    'arm,trials,click rate\na,1,"1,234"\n': "could be 1234 or 1.234",
    "arm;trials;click rate\na;1.000;1\n": "could be 1 or 1000",
    CLEAN_CSV.encode("cp1252"): "not UTF-8",
    CLEAN_CSV.encode("utf-16"): "not UTF-8",
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.items())
def test_table_invalid_csv_raises_one_line(write_file, content, message):
    with pytest.raises(InputError, match=message) as error_info:
        read_columns(write_file(content))
    assert "data.csv" in str(error_info.value) and "\n" not in str(error_info.value)


@pytest.mark.parametrize("name", ["data.parquet", "data.xlsx"])
def test_table_corrupt_binary_file_raises(write_file, name):
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        read_columns(write_file(CLEAN_CSV, name))


def test_table_invalid_json_line_reports_line_number(write_file):
    with pytest.raises(InputError, match=r"data\.jsonl, line 3: .*truncated"):
        Table(write_file('{"arm": "a"}\n\n{"arm": "b', "data.jsonl"))


def test_table_unreadable_source_raises(tmp_path):
    for source in (tmp_path / "absent.csv", tmp_path, 7):
        with pytest.raises(InputError, match="cannot read"):
            Table(source)


def test_only_malformed_row_in_skipped_columns_raises(write_file):
    for content, message in [
        (CLEAN_CSV + "b,1", "cut off"),
        (CLEAN_CSV + "b,1,2,3\n", "more"),
        (CLEAN_CSV + ",1,\n", "empty"),
    ]:
        with pytest.raises(InputError, match=message):
            Table(write_file(content)).only(["arm"]).labels("arm")
    assert Table(write_file(CLEAN_CSV)).only(["TRIALS", None]).frame.columns == ["trials"]


def test_numbers_optional_allows_missing_and_checks_bounds():
    table = Table({"p": ["0.5", "n/a", None, "2"], "id": [1.0, 2.5, np.nan, 3.0], "x": [1, 2, 3, 4]})
    np.testing.assert_array_equal(table.numbers("p", optional=True), [0.5, np.nan, np.nan, 2])
    assert table.labels("id", optional=True).to_list() == ["1", "2.5", None, "3"]
    with pytest.raises(InputError, match=r"the table, row 4, column 'p'.*at most 1, found '2'"):
        table.numbers("p", high=1, optional=True)


def test_is_numeric_distinguishes_numbers_from_text(write_file):
    table = Table(write_file("zip;size;colour;flag\n007;1,5;red;NA\n123;?;NA;true\n"))
    assert [table.is_numeric(name) for name in table.columns] == [False, True, False, True]
    assert table.labels("colour").to_list() == ["red", "NA"]


def test_table_many_columns_preserves_shape():
    assert Table({f"x{column}": [column, 1] for column in range(1100)}).frame.shape == (2, 1100)


def test_write_csv_formula_text_is_escaped(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", " =d", "\te", "a=b", 'x,"y"']
    write_csv(pl.DataFrame({"=name": texts, "value": [-1.5] * 8}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        names, values = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", *("'" + text for text in texts[:6]), *texts[6:])
    assert set(values[1:]) == {"-1.5"}


def test_table_json_array_requires_objects(tmp_path):
    (path := tmp_path / "rows.json").write_text(
        '[{"arm": "a", "n": 1},\n {"arm": "b", "n": 2.5}]', "utf-8-sig"
    )
    assert Table(path).numbers("n").tolist() == [1, 2.5]
    for text, message in [("\n", "is empty"), ("[1, 2]", "rows.json"), ("[]", "rows.json")]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            Table(path).numbers("n")
