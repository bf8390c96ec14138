import json

import polars as pl
import pytest

from regretless.cli import main


@pytest.mark.parametrize(
    ("options", "index"),
    [
        ("--discount 0.9 --alpha 2 --beta 1", 0.8001),
        ("--discount 0.99 --alpha 1 --beta 2", 0.70054),
        ("--alpha 1e6 --beta 3e6", 0.25),
        ("--horizon 2 --alpha 1 --beta 1", 5 / 9),
        ("--discount 0.95 --normal --observations 2", 0.6343),
    ],
)
def test_gittins_single_state_prints_index(options, index, capsys):
    assert main(["gittins", *options.split(), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["index"] == pytest.approx(index, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "expected_text", "rows"),
    [("--discount 0.9", "0.8452", 9), ("--normal --discount 0.95", "0.47806", 3)],
)
def test_gittins_table_is_printed_plotted_and_saved(options, expected_text, rows, tmp_path, capsys):
    files = ["--plot", str(tmp_path / "a.svg"), "--csv", str(tmp_path / "a.csv")]
    assert main(["gittins", *options.split(), "--size", "3", *files]) == 0
    assert expected_text in capsys.readouterr().out
    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert len(pl.read_csv(tmp_path / "a.csv")) == rows


@pytest.mark.parametrize(
    "options",
    ["--discount 1", "--alpha 1", "--alpha -1 --beta 1", "--observations 3", "--normal --beta 1", "--size 0"],
)
def test_gittins_invalid_input_fails_in_one_line(options, capsys):
    assert main(["gittins", *options.split()]) != 0
    printed = capsys.readouterr()
    assert printed.out == ""
    assert len(printed.err.splitlines()) == 1
