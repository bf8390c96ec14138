"""Command output. Results go to standard output, and everything else to standard error."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from regretless.core.files import validate_output_path
from regretless.core.formatting import escape_control_characters
from regretless.reporting.tables import FIGURE_SUFFIXES, DisplayTable, to_json
lazy from regretless.core.tables import write_csv
lazy from regretless.reporting.figures import save_figure

_MIN_TEXT_COLUMN_WIDTH = 16  # In a narrow terminal, only longer text wraps.


def validate_output_paths(
    *,
    plot: Path | None = None,
    report: Path | None = None,
    tables: Iterable[Path | None] = (),
    inputs: Iterable[Path | str | None] = (),
) -> None:
    """Raise `InputError` if an output path is unwritable, or equals an input or another output."""
    used_paths = list(inputs)
    outputs = [
        (plot, FIGURE_SUFFIXES),
        (report, (".html", ".htm")),
        *((table, (".csv",)) for table in tables),
    ]
    for path, suffixes in outputs:
        if path is not None:
            used_paths.append(validate_output_path(path, suffixes, protected_paths=used_paths))


def save_plot(path: Path | None, draw: Callable[[], Any]) -> None:
    """Draw and save a figure, unless `path` is None."""
    if path:
        save_figure(draw(), path)
        print_notice(f"Saved {path}")


def save_report(path: Path | None, write: Callable[[Path], None]) -> None:
    """Write a report, unless `path` is None."""
    if path:
        write(path)
        print_notice(f"Saved {path}")


def save_csv(path: Path | None, build_frame: Callable[[], Any]) -> None:
    """Build and save a frame, unless `path` is None."""
    if path:
        write_csv(build_frame(), path)
        print_notice(f"Saved {path}")


def print_json(value: Any) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    print(to_json(value))


def print_line(text: object = "") -> None:
    """Print one line of a result."""
    print(escape_control_characters(text))


def print_notice(text: object) -> None:
    """Print one line to standard error."""
    print(escape_control_characters(text), file=sys.stderr)


def print_table(display_table: DisplayTable) -> None:
    """Print a table, with its title above and its note below. Cells are never parsed as markup or truncated."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # A file or a pipe gets one line per row.
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    rows = [[Text(cell) for cell in row] for row in display_table.format_cells()]
    for column_index, heading in enumerate(map(escape_control_characters, display_table.headings)):
        max_width = max(
            [*(row[column_index].cell_len for row in rows), *map(len, heading.split())], default=1
        )
        if column_index < display_table.text_columns:
            table.add_column(Text(heading), overflow="fold", min_width=min(max_width, _MIN_TEXT_COLUMN_WIDTH))
        else:
            table.add_column(Text(heading), justify="right", overflow="fold", min_width=max_width)
    for row in rows:
        table.add_row(*row)
    if display_table.title:
        console.print(Text(escape_control_characters(display_table.title), "bold"))
    console.print(table, crop=False)
    if display_table.note:
        console.print(Text(escape_control_characters(display_table.note), "dim"))
