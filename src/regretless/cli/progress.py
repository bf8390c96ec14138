"""The progress bar and the compilation notice, both on standard error."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from regretless.cli.output import print_notice
from regretless.core.formatting import escape_control_characters
lazy from regretless.jit.compile_events import on_compile


@contextlib.contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback `progress(label, fraction_done)`, which draws a bar if standard error is a terminal.

    Standard output is redirected to standard error meanwhile, so that a custom policy cannot corrupt `--json`.
    """
    _freeze_imported_objects()
    with (
        _open_progress_bar() as progress,
        on_compile(_print_compile_notice),
        contextlib.redirect_stdout(sys.stderr),
    ):
        yield progress


@functools.cache
def _freeze_imported_objects() -> None:
    """Exempt existing objects from garbage collection. Collecting Numba's at exit takes a fifth of a short command."""
    gc.freeze()


@functools.cache  # Print it only once.
def _print_compile_notice() -> None:
    print_notice("Compiling for this machine; built-in kernels are then cached...")


@contextlib.contextmanager
def _open_progress_bar() -> Iterator[Callable[[str, float], None]]:
    if not sys.stderr.isatty():
        yield lambda label, fraction: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("preparing", total=None)

        def update_progress(label: str, fraction: float) -> None:
            if fraction == 0:
                bar.reset(task)
            bar.update(task, description=escape_control_characters(label), total=1, completed=fraction)

        yield update_progress
