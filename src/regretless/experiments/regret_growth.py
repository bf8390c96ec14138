"""Linear and logarithmic regret: no exploration and constant exploration, against decreasing exploration."""

from functools import partial

lazy from matplotlib.figure import Figure

from regretless.experiments.base import Experiment, ExperimentResult, ExperimentRunner, ReferenceCheck
lazy from regretless.simulation.result import Result
lazy from regretless.simulation.result_data import PolicyResult
lazy from regretless.simulation.statistics import compute_mean_and_standard_error

_PROBLEM = "bernoulli:means=0.1,0.3,0.5,0.7"
_HORIZON = 100_000
_LINEAR_POLICIES = ("greedy", "epsilon-greedy")
_LOGARITHMIC_POLICIES = ("decaying-epsilon:c=1:gap=0.2", "ucb1", "thompson")


def _compute_growth_ratio(policy: PolicyResult) -> float:
    """Return (R(T) − R(T/2)) / (R(T/2) − R(T/4)), where R is the mean regret and T the horizon."""
    indices = policy.steps.searchsorted([_HORIZON // 4, _HORIZON // 2, _HORIZON])
    quarter_regret, half_regret, final_regret = policy.curve("regret")[0][indices].tolist()
    return (
        (final_regret - half_regret) / (half_regret - quarter_regret)
        if half_regret > quarter_regret
        else float("nan")
    )


def _run_regret_growth(runner: ExperimentRunner) -> ExperimentResult:
    result = runner.simulate(
        _PROBLEM, [*_LINEAR_POLICIES, *_LOGARITHMIC_POLICIES], runs=256, horizon=_HORIZON
    )
    checks = [
        ReferenceCheck(
            f"{spec}: growth",
            _compute_growth_ratio(policy),
            *((2, 0.05) if spec in _LINEAR_POLICIES else (1, 0.3)),
        )
        for spec, policy in zip((*_LINEAR_POLICIES, *_LOGARITHMIC_POLICIES), result, strict=True)
    ]
    bounds = {name: float(values[-1]) for name, values in result.bounds().items()}
    regret = {policy.label: compute_mean_and_standard_error(policy.regret) for policy in result}
    mean, standard_error = regret[
        "epsilon-greedy"
    ]  # It is barely above its bound, so the check needs a tolerance.
    checks.append(
        ReferenceCheck(
            "epsilon-greedy: regret",
            mean,
            bounds["epsilon-greedy at least"],
            3 * standard_error,
            standard_error,
            "at least",
        )
    )
    checks += [
        ReferenceCheck(
            "ucb1: regret", regret["ucb1"][0], bounds["ucb1 at most"], 0, regret["ucb1"][1], "at most"
        ),
        ReferenceCheck("thompson: regret", regret["thompson"][0], standard_error=regret["thompson"][1]),
        ReferenceCheck("Lai–Robbins lower bound (asymptotic)", bounds["Lai–Robbins"]),
    ]
    return ExperimentResult(checks, partial(_plot_regret, result))


def _plot_regret(result: Result) -> Figure:
    figure = result.plot(["regret", "growth"])
    figure.axes[0].set(xlim=(0, 20_000), ylim=(0, 650))  # The region in which the curves diverge.
    return figure


EXPERIMENTS = [
    Experiment(
        "regret-growth",
        "Linear against logarithmic regret",
        _run_regret_growth,
        "Growth is the regret added by doubling the steps, divided by that added by the previous doubling: "
        "2 if regret is linear, 1 if it is logarithmic. The other references are the theorems' bounds.",
    )
]
