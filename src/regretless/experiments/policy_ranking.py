"""Every k-armed policy on the two Bayesian benchmarks: ten arms drawn from the prior, for 1,000 steps."""

from functools import partial
from typing import NamedTuple

lazy import numpy as np
lazy from matplotlib.figure import Figure

from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.experiments.base import Experiment, ExperimentResult, ExperimentRunner, ReferenceCheck
from regretless.reporting.tables import DisplayTable
lazy from regretless.core.config import Principle
lazy from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS
lazy from regretless.policies.base import Task
lazy from regretless.policies.registry import get_policy_classes
lazy from regretless.policies.thompson import BayesianPolicy
lazy from regretless.reporting.figures import COLOURS, add_legend, create_figure, set_log_scale
lazy from regretless.simulation.statistics import compute_mean_and_standard_error

_ARM_COUNT, _HORIZON, _RUN_COUNT = 10, 1000, 2000
_SLOW_POLICY_RUN_COUNTS = {"probability-matching": 500, "ids": 500, "bayes-q": 200, "bayes-search": 50}
_TRUE_PRIOR_SETTINGS = ":noise=1:prior_deviation=1"
# The regrets measured with independent implementations. Those of auto are upper limits.
_REFERENCES = {
    "bernoulli": {"ucb1": 130.3, "kl-ucb": 33.5, "thompson": 28.2, "finite-gittins": 15.2, "auto": 16.0},
    "gaussian": {f"thompson{_TRUE_PRIOR_SETTINGS}": 68.4, "auto": 55.0},
}


class _RankingEntry(NamedTuple):
    mean_regret: float  # First, so that entries sort by it.
    standard_error: float
    regret_95th_percentile: float
    run_count: int
    spec: str
    principle: str


def _rank_policies(runner: ExperimentRunner, problem_name: str) -> tuple[list[_RankingEntry], list[str]]:
    """Return the policies in order of increasing regret, and the names of those that reject the problem."""
    entries, unsupported_names = [], []
    for name, cls in get_policy_classes(Family.K_ARMED).items():
        try:
            cls().build_kernels(
                Task(_ARM_COUNT, BINARY_REWARDS if problem_name == "bernoulli" else REAL_REWARDS, _HORIZON)
            )
        except InputError:
            unsupported_names.append(name)
            continue
        has_true_prior = problem_name == "gaussian" and issubclass(cls, BayesianPolicy)
        specs = [name + _TRUE_PRIOR_SETTINGS if has_true_prior else name]
        if name == "auto":
            specs.append("auto:anytime=true")
        if name == "thompson" and has_true_prior:
            specs.append("thompson")
        run_count = _SLOW_POLICY_RUN_COUNTS.get(name, _RUN_COUNT)
        for result in runner.simulate(
            f"{problem_name}:arms={_ARM_COUNT}", specs, runs=run_count, horizon=_HORIZON
        ):
            regret = result.regret
            entries.append(
                _RankingEntry(
                    *compute_mean_and_standard_error(regret),
                    float(np.quantile(regret, 0.95)),
                    len(regret),
                    result.label,
                    str(cls.principle),
                )
            )
    return sorted(entries), unsupported_names


def _run_ranking(runner: ExperimentRunner) -> ExperimentResult:
    checks, tables, rankings = [], [], {}
    for problem_name, references in _REFERENCES.items():
        rankings[problem_name], unsupported_names = _rank_policies(runner, problem_name)
        rows = [
            [
                entry.spec,
                entry.principle,
                entry.mean_regret,
                entry.standard_error,
                entry.regret_95th_percentile,
                entry.run_count,
            ]
            for entry in rankings[problem_name]
        ]
        headings = ["policy", "principle", "regret", "standard error", "95th percentile", "runs"]
        title = f"{problem_name}:arms={_ARM_COUNT}, {_HORIZON:,} steps"
        note = f"Not applicable to this problem: {', '.join(unsupported_names)}."
        tables.append(DisplayTable(headings, rows, title, note, text_columns=2))
        for entry in (entry for entry in rankings[problem_name] if entry.spec in references):
            comparison = f"{problem_name}: {entry.spec}", entry.mean_regret, references[entry.spec]
            if entry.spec == "auto":
                checks.append(
                    ReferenceCheck(*comparison, 2 * entry.standard_error, entry.standard_error, "at most")
                )
            else:
                checks.append(ReferenceCheck(*comparison, 4 * entry.standard_error, entry.standard_error))
    return ExperimentResult(checks, partial(_plot_rankings, rankings), tables)


def _plot_rankings(rankings: dict[str, list[_RankingEntry]]) -> Figure:
    figure, panels = create_figure(
        2, title=f"Regret after {_HORIZON:,} steps on {_ARM_COUNT} arms", panel_size=(4.8, 5.6)
    )
    for axes, (problem_name, entries) in zip(panels, rankings.items(), strict=True):
        for principle, colour in zip(Principle, COLOURS, strict=False):
            ranks = [rank for rank, entry in enumerate(entries) if entry.principle == principle]
            regrets = [entries[rank].mean_regret for rank in ranks]
            axes.plot(regrets, ranks, "o", color=colour, markersize=4.5, label=str(principle))
            axes.errorbar(
                regrets,
                ranks,
                xerr=[2 * entries[rank].standard_error for rank in ranks],
                fmt="none",
                color=colour,
            )
        axes.set_yticks(
            range(len(entries)),
            [entry.spec.replace(_TRUE_PRIOR_SETTINGS, ", true prior") for entry in entries],
        )
        axes.set(title=problem_name, xlabel="regret, ± 2 standard errors", ylim=(len(entries), -1))
        set_log_scale(axes, "x")
    add_legend(figure)
    return figure


EXPERIMENTS = [
    Experiment(
        "league",
        "Every policy on the two Bayesian benchmarks",
        _run_ranking,
        "Policies have their default settings, except that Bayesian ones are given the true prior; auto never is. "
        "The references were measured with independent implementations; auto's are upper limits.",
    )
]
