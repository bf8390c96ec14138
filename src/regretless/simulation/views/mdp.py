"""Notes, tables and plots of MDP results: which agents know the rewards, and how often each state was visited."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LogNorm
lazy from matplotlib.ticker import MaxNLocator, PercentFormatter

from regretless.core.types import FloatArray
from regretless.reporting.tables import DisplayTable
from regretless.simulation.result_data import PolicyResult, ResultData
lazy from regretless.policies.mdp.base import MdpPolicy
lazy from regretless.problems.mdp.base import MdpProblem
lazy from regretless.reporting.figures import format_plot_label, get_line_style

_MAX_HEATMAPS = 14
_MAX_NAMED_STATES = 12


def _get_problem(result: ResultData) -> MdpProblem:
    return cast("MdpProblem", result.problem)


def build_notes(result: ResultData) -> list[str]:
    if not _get_problem(result).has_transition_table:
        return ["This environment has no transition table, so its regret is unknown."]
    labels = [policy.label for policy in result if cast("MdpPolicy", policy.policy).uses_mean_rewards]
    return [f"{label} is given the true mean rewards, and learns only the transitions." for label in labels]


def _compute_visit_fractions(policy: PolicyResult) -> FloatArray:
    """Return the fraction of steps spent in each state."""
    visits = policy.details["visits"].sum(axis=1)
    return visits / visits.sum()


def build_tables(result: ResultData) -> list[DisplayTable]:
    fractions = np.array([_compute_visit_fractions(policy) for policy in result])
    problem = _get_problem(result)
    names = problem.dynamics.state_names if problem.has_transition_table else range(fractions.shape[1])
    top_states = np.sort(np.argsort(-fractions.max(axis=0), kind="stable")[:_MAX_NAMED_STATES])
    rows = [
        [str(names[state]), *(f"{fraction:.1%}" for fraction in fractions[:, state])] for state in top_states
    ]
    note = (
        f"The {len(top_states)} most visited of {len(names):,} states."
        if len(top_states) < len(names)
        else ""
    )
    return [
        DisplayTable(
            ["state", *(policy.label for policy in result)],
            rows,
            title="Fraction of steps by state",
            note=note,
        )
    ]


def build_panels(result: ResultData) -> list[Callable[[Axes], None]]:
    grid_shape = _get_problem(result).grid_shape
    if grid_shape is None or grid_shape[0] == 1:
        return (
            [partial(_draw_visit_fractions, result)]
            if len(_compute_visit_fractions(result[0])) <= 100
            else []
        )
    return [
        partial(_draw_visit_heatmap, result, policy, grid_shape) for policy in result.policies[:_MAX_HEATMAPS]
    ]


def _draw_visit_fractions(result: ResultData, axes: Axes) -> None:
    for index, policy in enumerate(result):
        axes.plot(
            _compute_visit_fractions(policy),
            marker="o",
            markersize=3,
            label=format_plot_label(policy.label),
            **get_line_style(index),
        )
    problem = _get_problem(result)
    names = problem.dynamics.state_names if problem.has_transition_table else ()
    if 0 < len(names) <= _MAX_NAMED_STATES:
        rotation = 30 if sum(len(str(name)) for name in names) > 40 else 0
        axes.set_xticks(range(len(names)), [format_plot_label(name, 14) for name in names], rotation=rotation)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="State", ylabel="Fraction of steps", ylim=(0, None))


def _draw_visit_heatmap(
    result: ResultData, policy: PolicyResult, grid_shape: tuple[int, int], axes: Axes
) -> None:
    """Colour each cell by its visits, on one logarithmic scale for all agents. Unvisited cells are grey."""
    visits = {other.label: other.details["visits"].sum(axis=1) for other in result}
    positive_counts = np.concatenate([counts[counts > 0] for counts in visits.values()])
    norm = LogNorm(min(positive_counts.min(), positive_counts.max() / 10), positive_counts.max())
    colormap = colormaps["viridis"].with_extremes(bad="#EEEEEE")
    image = axes.imshow(visits[policy.label].reshape(grid_shape), colormap, norm)
    axes.set(xticks=[], yticks=[], xlabel=f"Visits of {format_plot_label(policy.label, 40)}")
    axes.grid(False)
    axes.spines[:].set_visible(False)
    colorbar = axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.04, 1)))
    colorbar.set_label("Visits per run", fontsize=9.5)
    colorbar.ax.tick_params(which="both", labelsize=8.5)
