"""Tables and JSON for the terminal and the HTML report. `--help` imports this, so it imports no large library."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regretless.core.formatting import escape_control_characters, format_number

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class DisplayTable:
    """A table for display. The first `text_columns` are aligned left, and the rest right."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    note: str = ""
    text_columns: int = 1

    def format_cells(self) -> list[list[str]]:
        """Return the rows as text without control characters. Floats are rounded, and None is a dash."""
        return [[_format_cell(value) for value in row] for row in self.rows]


def _format_cell(value: Any) -> str:
    if value is None or isinstance(value, float):
        return format_number(value)
    return f"{value:,}" if type(value) is int else escape_control_characters(value)


def to_json(value: Any) -> str:
    """Return strict JSON. NumPy values are converted, and a number that is not finite becomes null."""
    return json.dumps(to_json_types(value), indent=2, allow_nan=False)


def to_json_types(value: Any) -> Any:
    """Convert `value` recursively to the types that `json` encodes."""
    if type(value) in (str, int):  # The common case, checked before the slower ones.
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_types(item) for item in value]
    return to_json_types(value.tolist()) if hasattr(value, "tolist") else value
