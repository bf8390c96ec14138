import json
import subprocess
import sys

import numpy as np
import pytest

from regretless.core.errors import InputError
from regretless.core.files import open_atomic, validate_output_path
from regretless.core.formatting import format_number
from regretless.reporting.figures import add_legend, create_figure, format_plot_label, save_figure
from regretless.reporting.report import HtmlReport
from regretless.reporting.tables import DisplayTable, to_json

SPECIAL_LABELS = [
    "<script>alert(1)</script>",
    '" onload="x',
    r"$\frac{a$ and $5",
    "_hidden",
    "\x1b[31m\0",
    "泪介 👩‍🔧",
]


def create_special_label_figure():
    figure, (axes,) = create_figure(title=SPECIAL_LABELS[2])
    for text in SPECIAL_LABELS:
        axes.plot([0, 1], label=format_plot_label(text))
    add_legend(figure)
    return figure


@pytest.mark.parametrize(("suffix", "magic"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_save_figure_special_labels_renders_each_format(tmp_path, suffix, magic):
    figure = create_special_label_figure()
    save_figure(figure, tmp_path / f"plot.{suffix}")
    assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(magic)
    assert len(figure.legends[0].get_texts()) == len(SPECIAL_LABELS)


def test_render_figure_keeps_matplotlib_settings():
    code = """
import sys, matplotlib
before = matplotlib.rcParams.copy()
from regretless.reporting.figures import create_figure
assert create_figure(3)[0]._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
assert dict.__eq__(before, matplotlib.rcParams)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_report_escapes_text_and_fetches_nothing():
    page = HtmlReport(SPECIAL_LABELS[0], SPECIAL_LABELS[0])
    for text in SPECIAL_LABELS:
        page.add_heading(text).add_paragraph(text).add_verdict(text).add_warning(text).add_table(
            DisplayTable([text], [[text]], text, text)
        )
    html = page.add_figure(create_special_label_figure(), SPECIAL_LABELS[1]).render_html()
    assert "&lt;script&gt;alert(1)" in html
    assert html.count('src="data:image/svg+xml;base64,') == html.count("src=") == 1
    for forbidden in ("<script", 'onload="', "\x1b", "\0", "http:", "https:"):
        assert forbidden not in html


def test_json_is_strict():
    value = {"a": np.array([1.5, np.nan]), "b": (np.int64(2), float("inf"))}
    assert json.loads(to_json(value)) == {"a": [1.5, None], "b": [2, None]}


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (3336494.2, 12345.0, "3,336,494 ± 12,345"),
        (0.0151234, 0.00021, "0.01512 ± 0.00021"),
        (-1e-5, 0.5, "0.00 ± 0.50"),
        (30.0, 1e-15, "30"),
        (12.5, float("nan"), "12.5"),
        (1e100, 1e98, "1e+100 ± 1e+98"),
    ],
)
def test_format_number_rounds_to_error(value, error, text):
    assert format_number(value, error) == text


def test_open_atomic_failure_keeps_old_file(tmp_path):
    (tmp_path / "old").write_text("kept")
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "old") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "kept")]


def test_validate_output_path_detects_aliased_input(tmp_path):
    (tmp_path / "data.csv").write_text("x")
    (tmp_path / "link.csv").symlink_to(tmp_path / "data.csv")
    with pytest.raises(InputError, match="already read or written"):
        validate_output_path(tmp_path / "link.csv", protected_paths=[tmp_path / "data.csv"])
