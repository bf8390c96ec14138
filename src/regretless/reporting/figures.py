"""The plot style, applied to each figure and never through pyplot or global settings."""

import io
import textwrap
import warnings
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from regretless.core.files import PathLike, open_atomic, validate_output_path
from regretless.core.formatting import escape_control_characters
from regretless.reporting.tables import FIGURE_SUFFIXES

# Okabe and Ito's palette, which colour-blind readers can tell apart, without its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
GREY = "#666666"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", dpi=110)


def create_figure(
    panels: int = 1, columns: int = 2, *, title: str = "", panel_size: tuple[float, float] = (4.2, 3.1)
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its styled panels, row by row. `panel_size` is in inches."""
    columns = min(columns, panels)
    rows = -(-panels // columns)
    figure = NotebookFigure(figsize=(panel_size[0] * columns, panel_size[1] * rows + 0.5), facecolor="white")
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    if title:
        figure.suptitle(
            format_plot_label(title, 110 * columns, wrap=round(11 * panel_size[0] * columns)), fontsize=11
        )
    return figure, [_apply_style(figure.add_subplot(rows, columns, panel + 1)) for panel in range(panels)]


def _apply_style(axes: Axes) -> Axes:
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.grid(color="#E6E6E6", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", labelsize=8.5, color=GREY)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(9.5)
        axis.set_major_formatter(_create_tick_formatter())
    return axes


def _create_tick_formatter() -> FuncFormatter:
    """Return a formatter that writes 20,000 and 3 M, without an offset or a multiplier."""

    def format_tick(value: float, _: Any) -> str:
        value = round(value, 12) + 0.0 if abs(value) < 1e-15 else value  # Rounding error around zero.
        is_millions = 1e6 <= abs(value) < 1e12
        return (f"{value / 1e6:,.10g} M" if is_millions else f"{value:,.10g}").replace("-", "−")

    return FuncFormatter(format_tick)


def set_log_scale(axes: Axes, name: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, once its data is drawn. Values of zero or less are left out."""
    getattr(axes, f"set_{name}scale")("log", nonpositive="mask")
    axis = axes.xaxis if name == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(_create_tick_formatter())
    axis.set_minor_formatter(NullFormatter())


def get_line_style(series_index: int) -> dict[str, Any]:
    """Return the colour and dashes of a series. The first 28 combinations are distinct."""
    cycle, colour_index = divmod(series_index, len(COLOURS))
    return {"color": COLOURS[colour_index], "linestyle": _DASHES[cycle % len(_DASHES)], "linewidth": 1.4}


def format_plot_label(text: object, max_length: int = 60, *, wrap: int | None = None) -> str:
    """Shorten `text` to `max_length`, and escape it so that Matplotlib never parses it as mathematics."""
    label = escape_control_characters(text)
    if len(label) > max_length:
        # Similar specs often differ only at the end.
        label = f"{label[: max_length // 2]}…{label[-(max_length // 2 - 1) :]}"
    return (textwrap.fill(label, wrap) if wrap else label).replace("$", r"\$")


def add_legend(figure: Figure) -> None:
    """Put one legend under the panels, with each label of their lines once."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    labels = [label for label in lines if not label.startswith("_child")]
    if labels:
        max_columns = int(figure.get_figwidth() / (0.6 + 0.065 * max(map(len, labels))))
        rows = -(-len(labels) // max(1, max_columns))
        figure.set_figheight(figure.get_figheight() + 0.2 * (rows - 1))
        handles = [lines[label] for label in labels]
        columns = -(-len(labels) // rows)
        legend = figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )
        for line in legend.get_lines():
            line.set_linewidth(1.6)


def render_figure(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    """Return a figure as the content of a png, svg or pdf file."""
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The placeholder box shows it.
        figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save as PNG, SVG or PDF, by the path's extension."""
    content = render_figure(figure, validate_output_path(path, FIGURE_SUFFIXES).suffix[1:].lower())
    with open_atomic(path) as file:
        file.write(content)
