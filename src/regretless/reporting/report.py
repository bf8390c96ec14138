"""One self-contained HTML page of paragraphs, tables and plots."""

import base64
from dataclasses import replace
from typing import Any, Self

import jinja2
lazy from matplotlib.figure import Figure

from regretless.core.files import PathLike, open_atomic
from regretless.core.formatting import escape_control_characters
from regretless.reporting.figures import render_figure
from regretless.reporting.tables import DisplayTable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    finalize=escape_control_characters,
    trim_blocks=True,
    lstrip_blocks=True,
)


class HtmlReport:
    """A page, built from top to bottom. All text is escaped, and the page runs and fetches nothing.

    >>> page = HtmlReport("Who is winning?").add_paragraph("B & C <tie>.")
    >>> page = page.add_table(DisplayTable(["arm", "rate"], [["B", 0.12]]))
    >>> "B &amp; C &lt;tie&gt;." in page.render_html()
    True
    """

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._blocks: list[tuple[str, Any]] = []

    def add_heading(self, text: str) -> Self:
        """Start a section."""
        return self._add("heading", text)

    def add_paragraph(self, text: str) -> Self:
        """Add a paragraph."""
        return self._add("text", text)

    def add_verdict(self, text: str) -> Self:
        """Add a highlighted conclusion."""
        return self._add("verdict", text)

    def add_warning(self, text: str) -> Self:
        """Add a highlighted warning."""
        return self._add("warning", text)

    def add_table(self, table: DisplayTable) -> Self:
        """Add a table, under its title."""
        return self._add("table", replace(table, rows=table.format_cells()))

    def add_figure(self, figure: Figure, caption: str = "") -> Self:
        """Render `figure` and add it."""
        return self._add("figure", (base64.b64encode(render_figure(figure, "svg")).decode(), caption))

    def render_html(self) -> str:
        """Return the page as HTML."""
        template = _TEMPLATES.get_template("report.html")
        return template.render(title=self._title, subtitle=self._subtitle, blocks=self._blocks)

    def save(self, path: PathLike) -> None:
        """Write the page to `path`, atomically."""
        with open_atomic(path) as file:
            file.write(self.render_html().encode())

    def _add(self, kind: str, content: Any) -> Self:
        self._blocks.append((kind, content))
        return self
