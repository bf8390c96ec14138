import csv
import gzip
import io
import json
import tracemalloc
import zipfile
from codecs import BOM_UTF8

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from regretless.core.errors import InputError
from regretless.core.tables import Table, compression
from regretless.core.tables.json_depth import MAX_JSON_DEPTH
from regretless.core.tables.readers import BufferedFile


def read_arms(source):
    return Table(source).labels("arm").to_list()


def add_sheet(workbook, arm):
    sheet = workbook.add_worksheet(arm)
    sheet.write_row(0, 0, ["arm", "reward"])
    sheet.write_row(1, 0, [arm, 1])
    return sheet


def write_ods(path, sheets):
    """`sheets` maps a sheet's name to its style, "shown" or "hidden", and to XML that follows its table."""
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text", "style")
    )
    styles = "".join(
        f'<style:style style:name="{style}" style:family="table">'
        f'<style:table-properties table:display="{display}"/></style:style>'
        for style, display in [("shown", "true"), ("hidden", "false")]
    )
    tables = "".join(
        f'<table:table table:name="{name}" table:style-name="{style}">'
        f"{format_ods_row('arm', 'reward')}{format_ods_row(name, '1')}{suffix}</table:table>"
        for name, (style, suffix) in sheets.items()
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:automatic-styles>{styles}</office:automatic-styles>"
            f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def format_ods_row(*texts, prefix=""):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    return f"<table:table-row>{prefix}{''.join(map(cell.format, texts))}</table:table-row>"


def test_xlsx_hidden_first_sheet_reads_visible_sheet(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "data.xlsx") as workbook:
        hidden, very_hidden = add_sheet(workbook, "old"), add_sheet(workbook, "older")
        add_sheet(workbook, "current").activate()
        hidden.hide()
        very_hidden.very_hidden()
        hidden.write("XFD1048576", "note")
    assert read_arms(path) == ["current"]


def test_ods_hidden_first_sheet_reads_visible_sheet(tmp_path):
    path = write_ods(tmp_path / "data.ods", {"old": ("hidden", ""), "current": ("shown", "")})
    assert read_arms(path) == ["current"]


def test_xlsx_value_in_last_cell_raises(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "data.xlsx") as workbook:
        add_sheet(workbook, "a").write("XFD1048576", "note")
    with pytest.raises(InputError, match="sheet 'a': its 5 values reach row 1,048,576 and column 16,384"):
        Table(path)


def test_xlsx_format_or_comment_in_last_cell_is_ignored(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "data.xlsx") as workbook:
        sheet = add_sheet(workbook, "a")
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))
        sheet.write_comment("XFD1048576", "note")
    assert read_arms(path) == ["a"]


def test_ods_value_in_last_cell_raises(tmp_path):
    empty_rows = '<table:table-row table:number-rows-repeated="1048573"><table:table-cell/></table:table-row>'
    last_row = format_ods_row("note", prefix='<table:table-cell table:number-columns-repeated="16383"/>')
    assert read_arms(write_ods(tmp_path / "data.ods", {"a": ("shown", empty_rows)})) == ["a"]
    with pytest.raises(InputError, match="reach row 1,048,576 and column 16,384"):
        Table(write_ods(tmp_path / "data.ods", {"a": ("shown", empty_rows + last_row)}))


def test_xlsx_extreme_compression_ratio_raises(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(201 * 10**6))
    with pytest.raises(InputError, match=r"decompresses to 0\.201 GB"):
        Table(path)


def test_gzip_extreme_compression_ratio_raises_in_bounded_memory(tmp_path):
    (path := tmp_path / "data.csv.gz").write_bytes(gzip.compress(b"a,1\n" * 10**6) * 300)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="decompresses to more than 1 GB"):
            Table(path)
        assert tracemalloc.get_traced_memory()[1] < 3e8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [99, 100, 101, 10**5])
def test_decompress_gzip_around_single_pass_size_returns_all_content(monkeypatch, size):
    monkeypatch.setattr(compression, "_SINGLE_PASS_BYTES", 100)
    assert compression.decompress_gzip("data.gz", gzip.compress(b"x" * size)) == b"x" * size


def test_csv_one_padded_quote_after_sample_reads_same_label(tmp_path):
    (path := tmp_path / "data.csv").write_text("n,arm\n" + '1,"a"\n' * 200_000 + '1, "a"\n1,"a" ')
    assert set(read_arms(path)) == {"a"}


@given(
    st.lists(st.tuples(st.text('a ,"\n', max_size=6), st.integers(0, 2), st.integers(0, 2)), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_csv_spaces_around_quoted_fields_do_not_change_values(fields, separator):
    rows = [f"n{separator}arm{separator}reward"] + [f"1{separator}a{separator}0"] * 50
    for text, left, right in fields:
        quoted = io.StringIO()
        csv.writer(quoted, quoting=csv.QUOTE_ALL, lineterminator="").writerow([text])
        rows.append(separator.join([" " * left + quoted.getvalue() + " " * right] * 2 + ["1"]))
    frame = Table(BufferedFile("data.csv", "\n".join(rows).encode())).frame[50:].fill_null("")
    assert frame.rows() == [(text, text, "1") for text, _, _ in fields]


@pytest.mark.parametrize("name", ["data.jsonl", "data.jsonl.gz"])
def test_json_lines_byte_order_mark_is_ignored(tmp_path, name):
    content = BOM_UTF8 + b'{"arm": "a"}\r\n{"arm": "b"}\r\n'
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read_arms(tmp_path / name) == ["a", "b"]


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH, 100_000])
@pytest.mark.parametrize("template", ['{"arm": "a"}\n{"x": %s}\n', '[\n{"x": %s}]'])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"x":', "}")])
def test_json_nested_too_deeply_raises(template, depth, opening, closing):
    content = template % (opening * depth + "1" + closing * depth)
    with pytest.raises(InputError, match="line 2: JSON is nested more than 100 levels"):
        Table(BufferedFile("data.json", content.encode()))


def test_json_brackets_in_strings_are_not_nesting():
    arms = ["\\", "[" * 200, '"' + "{" * 200]
    content = "\n".join(json.dumps({"arm": arm}) for arm in arms)
    assert read_arms(BufferedFile("data.jsonl", content.encode())) == arms


@pytest.mark.parametrize(
    "typo",
    [
        "CONTROL",
        "Control",
        "control.",
        "ｃｏｎｔｒｏｌ",
        "control\0",
        "\u200bcontrol",
        "\x1b[32mcontrol\x1b[0m",
    ],
)
def test_read_categories_rare_spelling_becomes_dominant(typo):
    (labels,) = Table({"arm": [typo] + ["control", "b"] * 10}).read_categories("arm")
    assert labels.to_list() == ["control"] + ["control", "b"] * 10


def test_read_categories_two_frequent_spellings_raises():
    table = Table({"state": ["start", "start", "end"], "next": ["start", "Start", "end"]})
    with pytest.raises(
        InputError, match=r"row 2, column 'next': 'Start' \(1 of the cells\) looks like 'start' \(3\)"
    ):
        table.read_categories("state", "next")


def test_read_categories_enum_keeps_declared_labels():
    arms = pl.Series("arm", ["a"] * 20 + ["A"], pl.Enum(["a", "A"]))
    assert Table(arms.to_frame()).read_categories("arm")[0].to_list() == arms.to_list()


def test_read_categories_rare_arm_of_bandit_is_not_merged():
    table = Table({"arm": ["BUY NOW"] * 6000 + ["Buy now"] * 20})
    with pytest.raises(InputError, match=r"'Buy now' \(20 of the cells\) looks like 'BUY NOW'"):
        table.read_categories("arm")
