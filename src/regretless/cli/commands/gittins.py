"""`regretless gittins`: the index of one state, or a table of them."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option
lazy import numpy as np
lazy import polars as pl
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import MaxNLocator

from regretless.cli.options import CsvOption, JsonOption, PlotOption, parse_integer
from regretless.cli.output import (
    print_json,
    print_line,
    print_table,
    save_csv,
    save_plot,
    validate_output_paths,
)
from regretless.cli.progress import show_progress
from regretless.core.errors import InputError
from regretless.reporting.tables import DisplayTable
lazy from regretless.core.validation import validate_integer
lazy from regretless.planning.gittins import gittins_index, normal_gittins_index
lazy from regretless.reporting.figures import create_figure

ArmState = dict[str, float]


def command(
    discount: Annotated[
        float | None, Option(metavar="G", help="The discount factor.  [default: 0.9, or 1 with --horizon]")
    ] = None,
    horizon: Annotated[
        int | None,
        Option(metavar="N", parser=parse_integer, help="Remaining pulls, for finite-horizon indices."),
    ] = None,
    alpha: Annotated[float | None, Option(metavar="A", help="One Beta arm: prior plus successes.")] = None,
    beta: Annotated[float | None, Option(metavar="B", help="One Beta arm: prior plus failures.")] = None,
    normal: Annotated[bool, Option("--normal", help="Normal arms instead of Beta ones.")] = False,
    observations: Annotated[
        float | None, Option(metavar="N", help="One Normal arm: its number of observations.")
    ] = None,
    mean: Annotated[float, Option(metavar="M", help="A Normal arm's posterior mean.")] = 0.0,
    noise: Annotated[
        float, Option(metavar="S", help="The standard deviation of a Normal arm's rewards.")
    ] = 1.0,
    size: Annotated[int, Option(metavar="N", parser=parse_integer, help="The table's largest count.")] = 8,
    as_json: JsonOption = False,
    plot: PlotOption = None,
    csv: CsvOption = None,
) -> None:
    """Print a table of Gittins indices, or the index of one state."""
    if normal and (alpha, beta) != (None, None):
        raise InputError("--alpha and --beta describe a Beta arm; with --normal, give --observations")
    if not normal and (observations, mean, noise) != (None, 0, 1):
        raise InputError("--observations, --mean and --noise describe a Normal arm; add --normal")
    if (alpha is None) != (beta is None):
        raise InputError("give both --alpha and --beta for one state, or neither for a table")
    is_single_state = alpha is not None or observations is not None
    if is_single_state and plot:
        raise InputError("--plot requires a table of states; omit --plot, or the single state")
    validate_output_paths(plot=plot, tables=[csv])

    discount = 0.9 if discount is None and horizon is None else discount
    discounting: dict[str, Any] = {"discount": discount, "horizon": horizon}
    counts = range(1, validate_integer("--size", size, 1, 100) + 1)
    solve: Callable[..., float] = gittins_index
    states: list[Any] = [{"alpha": a, "beta": b} for a in counts for b in counts]
    if normal:
        solve = functools.partial(normal_gittins_index, mean=mean, noise=noise)
        states = [{"observations": n} for n in ([observations] if is_single_state else counts)]
    elif is_single_state:
        states = [{"alpha": alpha, "beta": beta}]
    with show_progress() as progress:
        for solved_count, state in enumerate(states):
            progress("solving", solved_count / len(states))
            state["index"] = solve(**state, **discounting)

    discounting_text = ", ".join(
        f"{name} {value:,}" for name, value in discounting.items() if value is not None
    )
    arm_description = f"Normal arms with mean {mean:g} and noise {noise:g}" if normal else "Beta(α, β) arms"
    title = f"{'Finite-horizon' if horizon else 'Gittins'} indices of {arm_description}; {discounting_text}"
    if as_json:
        print_json(discounting | (states[0] if is_single_state else {"indices": states}))
    elif is_single_state:
        print_line(f"{states[0]['index']:.6g}")
    else:
        print_table(_build_table(states, title))
    save_plot(plot, lambda: _plot_indices(states, title))
    save_csv(csv, lambda: pl.DataFrame(states))


def _group_by_alpha(states: list[ArmState]) -> dict[float, list[float]]:
    rows: dict[float, list[float]] = {}
    for state in states:
        rows.setdefault(state["alpha"], []).append(state["index"])
    return rows


def _build_table(states: list[ArmState], title: str) -> DisplayTable:
    if "observations" in states[0]:
        return DisplayTable(
            ["observations", "index"], [[s["observations"], f"{s['index']:.5g}"] for s in states], title
        )
    rows = _group_by_alpha(states)
    cells = [[f"α = {alpha}", *(f"{index:.4f}" for index in row)] for alpha, row in rows.items()]
    return DisplayTable(["", *(f"β = {beta}" for beta in rows)], cells, title)


def _plot_indices(states: list[ArmState], title: str) -> Figure:
    if "observations" in states[0]:
        figure, panels = create_figure(title=title, panel_size=(5.5, 3.4))
        panels[0].plot([s["observations"] for s in states], [s["index"] for s in states], marker=".")
        panels[0].set(xlabel="observations", ylabel="index")
    else:
        figure, panels = create_figure(2, title=title, panel_size=(4.2, 3.4))
        indices = np.array(list(_group_by_alpha(states).values()))  # [alpha, beta]
        counts = np.arange(1, len(indices) + 1)
        bonuses = indices - counts[:, None] / (counts[:, None] + counts)
        for axes, values, label in zip(panels, (indices, bonuses), ("index", "index − mean"), strict=True):
            figure.colorbar(axes.pcolormesh(counts, counts, values), ax=axes, label=label)
            axes.set(xlabel="β: prior + failures", ylabel="α: prior + successes")
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in panels:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
