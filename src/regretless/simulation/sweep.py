"""`sweep`: a parameter sweep, in which every combination of settings is simulated with the same seed."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import polars as pl
lazy from distributed import Client
lazy from matplotlib.figure import Figure

from regretless.core.config import Family, Settings, resolve_class
from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.spec_parser import parse_spec
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.problems.base import Problem
from regretless.problems.registry import find_problem_class
from regretless.reporting.tables import to_json_types
from regretless.simulation import statistics
from regretless.simulation.argument_types import PolicyLike
from regretless.simulation.result import ProgressCallback
from regretless.simulation.result_data import SweepPoint
from regretless.simulation.simulate import (
    Simulation,
    resolve_problem_argument,
    run_simulations,
    to_policy_list,
    validate_conditions,
)
from regretless.simulation.views.tables import describe_simulation
lazy from regretless.core.tables.source_types import TableLike
lazy from regretless.simulation.views.sweep import build_sweep_report, plot_sweep

MAX_POINTS = 10_000


@dataclass(frozen=True, repr=False)
class Sweep:
    """The results of a parameter sweep.

    Attributes:
        problem: The problem's spec, without the settings that vary.
        conditions: Those of `horizon`, `runs`, `seed`, `delay`, `batch` and `floor` that do not vary, by name.
        points: One opaque entry per combination, in the order of the rows of `summary`.
    """

    problem: str
    conditions: dict[str, int | float]
    points: tuple[SweepPoint, ...]

    @property
    def title(self) -> str:
        """A one-line description of the problem and the fixed conditions."""
        return describe_simulation(self.problem, self.conditions)

    def __repr__(self) -> str:
        return f"{self.title}\n{self.summary()}"

    def summary(self) -> pl.DataFrame:
        """Summarize each combination.

        Returns:
            One row per combination: the settings that vary, the columns of `Result.summary`, and `problem`,
            `horizon` and `runs`. A setting is null in the rows of a policy that does not vary it.
        """
        return statistics.to_frame(self._build_rows())

    def _build_rows(self) -> list[statistics.Row]:
        """Return the rows of `summary` as dicts."""
        settings = dict.fromkeys(key for point in self.points for key in point.get_varied_settings())
        return [
            {"policy": None} | settings | point.get_varied_settings() | point.summary_row
            for point in self.points
        ]

    def to_dict(self) -> dict[str, Any]:
        """Convert the sweep to JSON types.

        Returns:
            The object that `regretless sweep --json` prints. Unknown values are None.
        """
        return to_json_types({"problem": self.problem, **self.conditions, "results": self._build_rows()})

    def plot(self, measure: str | None = None) -> Figure:
        """Plot a metric against the first setting that varies, with 95% confidence intervals.

        Args:
            measure: "regret", "reward" or "optimal_share". By default regret, or reward if regret is unknown.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: `measure` is unknown.
        """
        return plot_sweep(self.points, self.title, measure)

    def report(self, path: PathLike, measure: str | None = None) -> None:
        """Save the table and the plot as one self-contained HTML page.

        Args:
            path: The file to write. An existing file is replaced.
            measure: The metric to plot, as in `plot`.

        Raises:
            InputError: `measure` is unknown, or the file cannot be written.
        """
        build_sweep_report(self.points, self.title, measure).save(path)


def sweep(
    problem: str | Problem,
    policies: PolicyLike | Iterable[PolicyLike] = "auto",
    *,
    horizon: int | Sequence[int] | None = None,
    runs: int | None = None,
    seed: int = 0,
    delay: int | Sequence[int] = 0,
    batch: int | Sequence[int] = 1,
    floor: float | Sequence[float] = 0.0,
    data: TableLike | None = None,
    threads: int | None = None,
    executor: Executor | Client | None = None,
    checkpoint: PathLike | None = None,
    progress: ProgressCallback | None = None,
) -> Sweep:
    """Run `simulate` for every combination of the listed values, with the same seed.

    In a spec, any scalar setting may list several values: `ucb:c=0.5,1,2` or `bernoulli:arms=2,10`. A setting
    whose value is a sequence, such as `means`, is not swept. All combinations are validated before any runs.

    >>> study = sweep("bernoulli:means=0.2,0.8", "epsilon-greedy:epsilon=0.2,1", horizon=100, runs=500)
    >>> study.summary().sort("regret")["epsilon"].to_list()
    [0.2, 1.0]

    Args:
        problem: A spec, which may list values, or a problem object.
        policies: One policy or an iterable of them, as in `simulate`. Specs may list values.
        horizon: The number of steps in each run, or a sequence of such numbers. The default depends on the problem.
        runs: The number of independent runs of each combination. The default depends on the problem.
        seed: A non-negative integer from which all random numbers are derived.
        delay: The number of steps by which each reward is delayed, or a sequence of such numbers.
        batch: The number of steps between deliveries of rewards, or a sequence of such numbers.
        floor: The fraction of choices that are made uniformly at random, or a sequence of such fractions.
        data: The file path or data frame for a problem that is built from a table.
        threads: The number of threads. By default, one per available CPU.
        executor: A `concurrent.futures` executor or a Dask client on which all combinations run concurrently.
        checkpoint: A directory in which completed shards of runs are saved, and from which a later call loads them.
        progress: Called about ten times a second with a policy's label and the completed fraction of its work.

    Returns:
        The summary statistics of each combination.

    Raises:
        InputError: The number of combinations is not from 1 to 10,000, or `simulate` would raise for one of them.
    """
    base_problem_spec, variants = _expand_spec(problem, find_problem_class)
    problems = [
        _pair_with_parsed_values(resolve_problem_argument(spec, data), varied) for spec, varied in variants
    ]
    family = problems[0][0].family
    policy_classes = get_policy_classes(Family.K_ARMED) | get_policy_classes(family)
    policy_variants = []
    for policy_argument in to_policy_list(policies):
        base_spec, policy_specs = _expand_spec(
            policy_argument, lambda name: resolve_class(name, "policy", policy_classes, allow_import=True)
        )
        for policy_spec, varied in policy_specs:
            policy, policy_settings = _pair_with_parsed_values(
                resolve_policy(policy_spec, family, allow_import=True), varied
            )
            policy_variants.append((base_spec or policy.spec, policy, policy_settings))
    options: dict[str, Any] = {"horizon": horizon, "delay": delay, "batch": batch, "floor": floor}
    swept_options = {key: np.asarray(value).tolist() for key, value in options.items() if np.ndim(value)}
    _validate_point_count(len(problems) * len(_list_combinations(swept_options)) * len(policy_variants))
    # Validate every combination before the first long simulation starts.
    scenarios = [
        (
            problem_variant,
            varied | option_values,
            validate_conditions(problem_variant, runs=runs, seed=seed, **options | option_values),
        )
        for (problem_variant, varied), option_values in itertools.product(
            problems, _list_combinations(swept_options)
        )
    ]

    resolved_policies = [policy for _, policy, _ in policy_variants]
    for problem_variant, _, conditions in scenarios:
        # The constructor raises if a policy does not support this problem.
        Simulation(problem_variant, resolved_policies, conditions, threads)

    points = []
    simulations = (
        Simulation(variant, resolved_policies, conditions, threads) for variant, _, conditions in scenarios
    )
    results = run_simulations(simulations, progress, executor, checkpoint)
    for (problem_variant, shared_settings, conditions), result in zip(scenarios, results, strict=True):
        rows = statistics.build_summary_rows(result)
        common_columns = {
            "problem": problem_variant.spec,
            "horizon": conditions.horizon,
            "runs": conditions.runs,
        }
        for (base_spec, _, policy_settings), row in zip(policy_variants, rows, strict=True):
            points.append(SweepPoint(base_spec, shared_settings, policy_settings, row | common_columns))
    fixed_conditions = {
        key: value
        for key, value in vars(conditions).items()
        if all(getattr(other, key) == value for _, _, other in scenarios)
    }
    return Sweep(base_problem_spec or problem_variant.spec, fixed_conditions, tuple(points))


def _expand_spec[T](
    spec: T, find_class: Callable[[str], Any]
) -> tuple[str, list[tuple[T | str, dict[str, str]]]]:
    """Return the fixed part of `spec`, and each spec that it expands to, paired with its varying settings."""
    if not isinstance(spec, str):
        return "", [(spec, {})]
    name, values = parse_spec(spec)
    swept_values = {key: value.split(",") for key, value in values.items() if "," in value}
    with contextlib.suppress(InputError, AttributeError):  # Resolving the spec reports the error later.
        for setting in find_class(name).describe_settings():
            if setting.is_sequence:
                swept_values.pop(setting.name, None)

    def format_spec(settings: Mapping[str, str]) -> str:
        return ":".join([name, *(f"{key}={value}" for key, value in settings.items())])

    base_spec = format_spec({key: value for key, value in values.items() if key not in swept_values})
    return base_spec, [(format_spec(values | varied), varied) for varied in _list_combinations(swept_values)]


def _pair_with_parsed_values[T: Settings](settings: T, varied: Mapping[str, str]) -> tuple[T, dict[str, Any]]:
    """Pair `settings` with the parsed value of each setting in `varied`."""
    return settings, {key: getattr(settings, key, text) for key, text in varied.items()}


def _list_combinations(values_by_name: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    _validate_point_count(math.prod(map(len, values_by_name.values())))
    return [
        dict(zip(values_by_name, values, strict=True))
        for values in itertools.product(*values_by_name.values())
    ]


def _validate_point_count(point_count: int) -> None:
    if not 1 <= point_count <= MAX_POINTS:
        raise InputError(
            f"this sweep has {point_count:,} combinations; list values that give 1 to {MAX_POINTS:,}"
        )
