"""Chapter 2 of Sutton & Barto's Reinforcement Learning: An Introduction (2nd edition)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

lazy import numpy as np
lazy from matplotlib.figure import Figure

from regretless.core.validation import validate_integer
from regretless.experiments.base import Experiment, ExperimentResult, ExperimentRunner, ReferenceCheck
lazy from regretless.core.types import FloatArray
lazy from regretless.numerics.counter_rng import MAX_SEED
lazy from regretless.problems.registry import resolve_problem
lazy from regretless.reporting.figures import COLOURS, GREY, add_legend, create_figure
lazy from regretless.simulation.result import Result
lazy from regretless.simulation.result_data import MetricName, PolicyResult
lazy from regretless.simulation.statistics import compute_critical_value, compute_mean_and_standard_error
lazy from regretless.simulation.views.plots import draw_curves
lazy from regretless.simulation.views.sweep import draw_sweep_series
lazy from regretless.simulation.views.tables import format_title

_RUN_COUNT = 2000
# Runs × horizon for one curve. With the book's 2,000 runs, sampling error would be a third of a tolerance.
_CURVE_STEPS = 20_000_000
_SOURCE = "The references were read from the plots of Shangtong Zhang's public reproduction of the book."
_TOLERANCES = {"reward": 0.04, "optimal_share": 0.03}
_METRIC_LABELS = {"reward": "final reward", "optimal_share": "final optimal share"}

type _References = Mapping[MetricName, tuple[float | None, ...]]  # Each metric's final value for each policy.


def _compute_final_value(policy: PolicyResult, metric: MetricName) -> float:
    """Return the mean of the last 2% of a curve, which corresponds to reading its end from a plot."""
    return float(policy.curve(metric)[0][policy.steps > 0.98 * policy.steps[-1]].mean())


def _simulate_curves(
    runner: ExperimentRunner,
    problem: str,
    policies: Mapping[str, str],
    references: _References,
    horizon: int = 1000,
) -> tuple[Result, list[ReferenceCheck], Callable[[], Figure]]:
    """Simulate `policies`, which maps labels to specs, and check each curve's final value against `references`."""
    result = runner.simulate(problem, list(policies.values()), runs=_CURVE_STEPS // horizon, horizon=horizon)
    checks = [
        ReferenceCheck(
            f"{label}: {_METRIC_LABELS[metric]}",
            _compute_final_value(policy, metric),
            reference,
            _TOLERANCES[metric],
        )
        for metric, values in references.items()
        for label, policy, reference in zip(policies, result, values, strict=True)
    ]

    def draw_figure() -> Figure:
        figure, panels = create_figure(len(references), 1, title=format_title(result), panel_size=(6.5, 3.2))
        for metric, axes in zip(references, panels, strict=True):
            draw_curves(result, metric, axes, list(policies), smooth=False)
        add_legend(figure)
        return figure

    return result, checks, draw_figure


def _check_early_spike(label: str, policy: PolicyResult, metric: MetricName) -> ReferenceCheck:
    return ReferenceCheck(
        f"{label}: step of the early spike", float(policy.curve(metric)[0][:15].argmax() + 1), 11
    )


def _run_testbed(runner: ExperimentRunner) -> ExperimentResult:
    problem: Any = resolve_problem("testbed")
    runs = validate_integer("runs", _RUN_COUNT if runner.runs is None else runner.runs, 1, 10**6)
    means = problem.sample_initial_means(validate_integer("seed", runner.seed, 0, MAX_SEED), 0, runs)
    best_mean, standard_error = compute_mean_and_standard_error(means.max(axis=0))
    checks = [
        ReferenceCheck("mean of the true values", float(means.mean()), 0, 0.04),
        ReferenceCheck("standard deviation of the true values", float(means.std()), 1, 0.04),
        ReferenceCheck("value of the best arm", best_mean, 1.539, 0.04, standard_error),
    ]
    return ExperimentResult(checks, partial(_plot_testbed, means[:, 0], problem.noise_std))


def _plot_testbed(means: FloatArray, noise_std: float) -> Figure:
    figure, (axes,) = create_figure(title="One problem of the 10-armed testbed", panel_size=(6.5, 3.6))
    z_scores = np.linspace(-3.2, 3.2, 121)
    half_widths = 0.4 * np.exp(-(z_scores**2) / 2)
    axes.axhline(0, color=GREY, linestyle="--", linewidth=0.8)
    for arm, mean in enumerate(means, 1):
        axes.fill_betweenx(
            mean + noise_std * z_scores, arm - half_widths, arm + half_widths, color=COLOURS[5], linewidth=0
        )
        axes.hlines(mean, arm - 0.4, arm + 0.4, color="black", linewidth=1.2)
    axes.set(xlabel="Arm", ylabel="Distribution of rewards", xticks=range(1, len(means) + 1))
    return figure


def _run_epsilon_greedy(runner: ExperimentRunner) -> ExperimentResult:
    policies = {f"ε = {epsilon}": f"epsilon-greedy:epsilon={epsilon}" for epsilon in (0, 0.01, 0.1)}
    references: _References = {"reward": (1.04, 1.31, 1.38), "optimal_share": (0.37, 0.60, 0.80)}
    return ExperimentResult(*_simulate_curves(runner, "testbed", policies, references)[1:])


def _run_optimistic_values(runner: ExperimentRunner) -> ExperimentResult:
    policies = {
        "greedy from Q = 5": "optimistic:initial=5:step_size=0.1:epsilon=0",
        "ε = 0.1 from Q = 0": "epsilon-greedy:epsilon=0.1:step_size=0.1",
    }
    result, checks, plot = _simulate_curves(runner, "testbed", policies, {"optimal_share": (0.85, 0.75)})
    return ExperimentResult(
        [*checks, _check_early_spike("greedy from Q = 5", result[0], "optimal_share")], plot
    )


def _run_ucb(runner: ExperimentRunner) -> ExperimentResult:
    policies = {"UCB, c = 2": "ucb:c=2", "ε = 0.1": "epsilon-greedy:epsilon=0.1"}
    result, checks, plot = _simulate_curves(runner, "testbed", policies, {"reward": (1.49, 1.38)})
    reward, standard_error = result[0].curve("reward")
    spike_height_check = ReferenceCheck(
        "UCB, c = 2: reward at step 11", reward[10], 1.11, _TOLERANCES["reward"], standard_error[10]
    )
    return ExperimentResult(
        [*checks, _check_early_spike("UCB, c = 2", result[0], "reward"), spike_height_check], plot
    )


def _run_gradient_bandit(runner: ExperimentRunner) -> ExperimentResult:
    policies = {
        f"α = {step_size}, {preposition} baseline": f"gradient:step_size={step_size}:baseline={preposition == 'with'}"
        for step_size in (0.1, 0.4)
        for preposition in ("with", "without")
    }
    return ExperimentResult(
        *_simulate_curves(runner, "testbed:offset=4", policies, {"optimal_share": (0.85, 0.48, 0.73, 0.27)})[
            1:
        ]
    )


def _run_nonstationary_tracking(runner: ExperimentRunner) -> ExperimentResult:
    policies = {
        "sample averages": "epsilon-greedy:epsilon=0.1",
        "step size 0.1": "epsilon-greedy:epsilon=0.1:step_size=0.1",
    }
    references: _References = {"reward": (None, None), "optimal_share": (0.45, 0.77)}
    return ExperimentResult(
        *_simulate_curves(runner, "random-walk:arms=10:drift=0.01", policies, references, 10_000)[1:]
    )


# Each method's spec template, and the base-2 exponents of its parameter values.
_STATIONARY_SWEEPS = {
    "ε-greedy (ε)": ("epsilon-greedy:epsilon={}", range(-7, -1)),
    "gradient (α)": ("gradient:step_size={}", range(-5, 3)),
    "UCB (c)": ("ucb:c={}", range(-4, 3)),
    "optimistic greedy, α = 0.1 (Q₀)": ("optimistic:step_size=0.1:epsilon=0:initial={}", range(-2, 3)),
}
_NONSTATIONARY_SWEEPS = {
    "ε-greedy (ε)": ("epsilon-greedy:epsilon={}", range(-7, -1)),
    "gradient (α)": ("gradient:step_size={}", range(-9, 2, 2)),
    "UCB (c)": ("ucb:c={}", range(-2, 9, 2)),
    "optimistic greedy, α = 0.1 (Q₀)": ("optimistic:step_size=0.1:epsilon=0:initial={}", range(-2, 3, 2)),
    "ε-greedy, α = 0.1 (ε)": ("epsilon-greedy:step_size=0.1:epsilon={}", range(-9, -1)),
}


def _run_sweeps(
    methods: Mapping[str, tuple[str, range]], simulate_rewards: Callable[[str], FloatArray], y_label: str
) -> tuple[dict[str, tuple[float, float]], Callable[[], Figure]]:
    """Return each method's highest mean reward with its standard error, and a function that plots the sweeps."""
    series: dict[str, list[tuple[float, float, float]]] = {label: [] for label in methods}
    best_rewards = {}
    for label, (spec, exponents) in methods.items():
        samples = {2.0**exponent: simulate_rewards(spec.format(2.0**exponent)) for exponent in exponents}
        for value, sample in samples.items():
            mean, standard_error = compute_mean_and_standard_error(sample)
            series[label].append((value, mean, compute_critical_value(len(sample)) * standard_error))
        best_rewards[label] = max(map(compute_mean_and_standard_error, samples.values()))

    def draw_figure() -> Figure:
        figure, (axes,) = create_figure(panel_size=(6.5, 4))
        draw_sweep_series(series, axes)
        axes.set(xlabel="ε, α, c or Q₀", ylabel=y_label)
        add_legend(figure)
        return figure

    return best_rewards, draw_figure


def _run_parameter_study(runner: ExperimentRunner) -> ExperimentResult:
    def simulate_rewards(spec: str) -> FloatArray:
        return runner.simulate("testbed", spec, runs=_RUN_COUNT, horizon=1000)[0].reward / 1000

    best_rewards, plot = _run_sweeps(
        _STATIONARY_SWEEPS, simulate_rewards, "Mean reward over the first 1,000 steps"
    )
    checks = [
        ReferenceCheck(f"{label}: best mean reward", mean, reference, 0.04, standard_error)
        for (label, (mean, standard_error)), reference in zip(
            best_rewards.items(), (1.31, 1.40, 1.50, 1.45), strict=True
        )
    ]
    return ExperimentResult(checks, plot)


def run_nonstationary_study(runner: ExperimentRunner, half_horizon: int = 100_000) -> ExperimentResult:
    """Run exercise 2.11: a parameter study on drifting means, scored on the second `half_horizon` steps."""

    def simulate_rewards(spec: str) -> FloatArray:
        first_half = runner.simulate("random-walk:arms=10:drift=0.01", spec, runs=128, horizon=half_horizon)
        return (
            first_half.extend(half_horizon, runner.progress)[0].reward - first_half[0].reward
        ) / half_horizon

    best_rewards, plot = _run_sweeps(
        _NONSTATIONARY_SWEEPS,
        simulate_rewards,
        f"Mean reward over the last {half_horizon:,} of {2 * half_horizon:,} steps",
    )
    checks = [
        ReferenceCheck(f"{label}: best mean reward", mean, standard_error=standard_error)
        for label, (mean, standard_error) in best_rewards.items()
    ]
    *other_rewards, constant_step_reward = (mean for mean, _ in best_rewards.values())
    advantage_check = ReferenceCheck(
        "advantage of ε-greedy with α = 0.1 over the other methods",
        constant_step_reward - max(other_rewards),
        0,
        relation="at least",
    )
    return ExperimentResult([*checks, advantage_check], plot)


_TESTBED_SOURCE = "The largest of ten standard Normal values averages 1.539."
_EXERCISE_SOURCE = "The book gives no reference values; a constant step size should track the drift best."
EXPERIMENTS = [
    Experiment("figure-2.1", "Sutton & Barto: the 10-armed testbed", _run_testbed, _TESTBED_SOURCE),
    Experiment("figure-2.2", "Sutton & Barto: greedy and ε-greedy", _run_epsilon_greedy, _SOURCE),
    Experiment("figure-2.3", "Sutton & Barto: optimistic initial values", _run_optimistic_values, _SOURCE),
    Experiment("figure-2.4", "Sutton & Barto: upper confidence bounds", _run_ucb, _SOURCE),
    Experiment("figure-2.5", "Sutton & Barto: the gradient bandit's baseline", _run_gradient_bandit, _SOURCE),
    Experiment("figure-2.6", "Sutton & Barto: a parameter study", _run_parameter_study, _SOURCE),
    Experiment(
        "exercise-2.5", "Sutton & Barto: tracking means that drift", _run_nonstationary_tracking, _SOURCE
    ),
    Experiment(
        "exercise-2.11",
        "Sutton & Barto: a parameter study under drift",
        run_nonstationary_study,
        _EXERCISE_SOURCE,
    ),
]
