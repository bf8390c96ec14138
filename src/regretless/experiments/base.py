"""The definition, lookup and execution of experiments, which compare measured values with references."""

import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

lazy from matplotlib.figure import Figure

from regretless.core.errors import create_unknown_name_error
from regretless.reporting.tables import DisplayTable
lazy from regretless.simulation.result import Result
lazy from regretless.simulation.simulate import simulate

type Plot = Callable[[], Figure]  # A dataclass evaluates its annotations, which would import Matplotlib.


@dataclass(frozen=True)
class ReferenceCheck:
    """A measured value and the reference that it is compared with.

    Attributes:
        description: What was measured.
        value: The measured value.
        reference: The expected value, or None if none is published.
        tolerance: How far `value` may violate `relation`.
        standard_error: The standard error of `value`, if it is known.
        relation: The required relation of `value` to `reference`.
    """

    description: str
    value: float
    reference: float | None = None
    tolerance: float = 0.0
    standard_error: float | None = None
    relation: Literal["about", "at least", "at most"] = "about"

    @property
    def agrees(self) -> bool | None:
        """Whether `value` satisfies `relation` within `tolerance`, or None if there is no `reference`."""
        if self.reference is None:
            return None
        low = -math.inf if self.relation == "at most" else self.reference - self.tolerance
        high = math.inf if self.relation == "at least" else self.reference + self.tolerance
        return bool(low <= self.value <= high)


@dataclass(frozen=True)
class ExperimentResult:
    """The output of an experiment.

    Attributes:
        checks: The measured values, with their references.
        plot: A function that draws the experiment's figure, or None if it has no figure.
        tables: Further results.
    """

    checks: Sequence[ReferenceCheck]
    plot: Plot | None = None
    tables: Sequence[DisplayTable] = ()


@dataclass(frozen=True)
class ExperimentRunner:
    """The user's options for an experiment's simulations. If `runs` is set, it overrides each run count."""

    runs: int | None = None
    seed: int = 0
    threads: int | None = None
    progress: Callable[[str, float], None] | None = None

    def simulate(self, problem: str, policies: str | Sequence[str], *, runs: int, **options: Any) -> Result:
        options |= vars(self) | {"runs": runs if self.runs is None else self.runs}
        return simulate(problem, policies, **options)


@dataclass(frozen=True)
class Experiment:
    """An experiment, whose `run` is called by `regretless reproduce NAME`. `source` describes its references."""

    name: str
    title: str
    run: Callable[[ExperimentRunner], ExperimentResult]
    source: str = ""


def list_experiments() -> dict[str, Experiment]:
    """Return every experiment, by name."""
    package = import_module("regretless.experiments")
    modules = (
        import_module(f"{package.__name__}.{info.name}") for info in pkgutil.iter_modules(package.__path__)
    )
    return {
        experiment.name: experiment for module in modules for experiment in getattr(module, "EXPERIMENTS", ())
    }


def find_experiment(name: str) -> Experiment:
    """Return the experiment named `name`, ignoring case, or raise `InputError`."""
    experiments = list_experiments()
    if name.lower() not in experiments:
        raise create_unknown_name_error("experiment", name, experiments)
    return experiments[name.lower()]


def reproduce(
    name: str, *, runs: int | None = None, seed: int = 0, threads: int | None = None
) -> ExperimentResult:
    """Run one experiment.

    Args:
        name: The experiment's name, as listed by `regretless reproduce`.
        runs: The number of runs of each simulation. The tolerances assume the default, which is the
            experiment's own run count.
        seed: The random seed.
        threads: The number of threads, as for `simulate`.

    Returns:
        The experiment's `checks` against its reference values, its `tables`, and its `plot` function.

    Raises:
        InputError: `name` is unknown, or another argument is out of range.
    """
    return find_experiment(name).run(ExperimentRunner(runs, seed, threads))
