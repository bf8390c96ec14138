"""CSV export that is safe against formula injection in spreadsheets."""

import os

import polars as pl

from regretless.core.files import open_atomic
from regretless.core.fork_guard import require_polars_threads

_FORMULA_PREFIX = r"^(\s*[=+\-@]|[\t\r])"


def write_csv(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a frame as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Args:
        frame: The frame to write, such as the result of a `summary` method.
        path: The output file, which is replaced atomically if it exists.

    Raises:
        InputError: If `path` is not writable, or this process was forked after Polars started its threads.
    """
    require_polars_threads("writing a CSV file")
    text_columns = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
    escaped = frame.with_columns(text_columns.str.replace(_FORMULA_PREFIX, "'$1"))
    escaped.columns = pl.Series(frame.columns).str.replace(_FORMULA_PREFIX, "'$1").to_list()
    with open_atomic(path) as file:
        escaped.write_csv(file)
