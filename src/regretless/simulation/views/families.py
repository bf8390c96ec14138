"""The notes, tables and plot panels that each problem family adds to a result."""

from collections.abc import Callable
from typing import NamedTuple

lazy from matplotlib.axes import Axes

from regretless.core.config import Family
from regretless.reporting.tables import DisplayTable
from regretless.simulation.result_data import ResultData
from regretless.simulation.views import k_armed, mdp

type Panel = Callable[[Axes], None]  # Draws one panel of a figure.


class FamilyViews(NamedTuple):
    """The functions that build a family's additions from a result. By default there are none."""

    build_notes: Callable[[ResultData], list[str]] = lambda result: []
    build_tables: Callable[[ResultData], list[DisplayTable]] = lambda result: []
    build_panels: Callable[[ResultData], list[Panel]] = lambda result: []


FAMILY_VIEWS = {
    Family.K_ARMED: FamilyViews(k_armed.build_notes),
    Family.CONTEXTUAL: FamilyViews(),
    Family.MDP: FamilyViews(mdp.build_notes, mdp.build_tables, mdp.build_panels),
}
