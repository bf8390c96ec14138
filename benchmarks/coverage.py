"""The coverage of `evaluate`'s intervals and the error rates of `analyze`, on simulated logs.

Run `python -m benchmarks.coverage [LOG_COUNT]`. Nothing is timed. The default of 1,000 logs for each scenario
takes about ten minutes.
"""

import math
import sys
from functools import partial

import numpy as np

import regretless as rl
from benchmarks.logs import (
    SimulatedLog,
    simulate_bandit_log,
    simulate_softmax_log,
    simulate_split_log,
    simulate_thompson_log,
)
from benchmarks.markdown import print_header, print_row

# Each of these binds the options of a scenario, and returns a function from a seed to a log.
_softmax, _thompson = partial(partial, simulate_softmax_log), partial(partial, simulate_thompson_log)
_split, _bandit = partial(partial, simulate_split_log), partial(partial, simulate_bandit_log)

INTERVAL_SCENARIOS = {
    "easy: 10,000 rows, even weights": _softmax(row_count=10_000),
    "easy: 10,000 rows, mild weights": _softmax(row_count=10_000, skew=0.5),
    "easy: 10,000 rows, one arm of 5": _softmax(row_count=10_000, target="arm:0"),
    "1% clicks, 5,000 rows": _softmax(row_count=5000, rate=0.01, skew=0.5),
    "1% clicks, 5,000 rows, one arm of 5": _softmax(row_count=5000, rate=0.01, target="arm:0"),
    "heavy weights, 5,000 rows": _softmax(row_count=5000, skew=2),
    "heavy weights, 1% clicks, 20,000 rows": _softmax(row_count=20_000, rate=0.01, skew=2),
    "200 rows": _softmax(row_count=200, skew=0.5),
    "200 rows, one arm of 5": _softmax(row_count=200, target="arm:0"),
    "200 rows, heavy weights": _softmax(row_count=200, skew=2),
    "200 rows, heavy weights, 1% clicks": _softmax(row_count=200, rate=0.01, skew=2),
    "1% floor, 3,000 rows, two rewards expected from it": _split(
        row_count=3000, means=(0.12, *[0.085] * 9), probabilities=(0.991, *[0.001] * 9)
    ),
    "lognormal rewards, 2,000 rows": _softmax(row_count=2000, rate=20, skew=0.5, lognormal_sigma=1),
    "Thompson, equal arms, 1,000 rows": _thompson(row_count=1000, means=(0.5, 0.5), target="arm:0"),
    "Thompson, no floor, 2,000 rows": _thompson(row_count=2000, means=(0.3, 0.35)),
    "Thompson, 10% floor, drift, the worse arm": _thompson(
        row_count=5000, means=(0.2, 0.3), floor=0.1, drift=0.1, target="arm:0"
    ),
    "Thompson, 1% floor, 20,000 rows": _thompson(row_count=20_000, means=(0.1, 0.12), floor=0.01),
    "default `Bandit`, 3 arms, 5,000 rows": _bandit(row_count=5000, means=(0.1, 0.2, 0.3)),
}

EQUAL, UNEQUAL = (0.1, 0.1), (0.1, 0.12)
# Each scenario has the fraction of LOG_COUNT that it runs on, because long experiments are slow.
SEQUENTIAL_SCENARIOS = {
    "equal, even split": (1, _thompson(row_count=30_000, means=EQUAL, floor=1)),
    "equal, Thompson, no floor": (1, _thompson(row_count=30_000, means=EQUAL)),
    "equal, Thompson, 1% floor, drift": (1, _thompson(row_count=30_000, means=EQUAL, floor=0.01, drift=0.07)),
    "two equal and three worse, even split": (0.5, _split(row_count=30_000, means=(*EQUAL, *[0.05] * 3))),
    "equal, lognormal rewards": (0.5, _split(row_count=10_000, means=(20, 20), lognormal_sigma=1.5)),
    "10% and 12%, even split": (1, _thompson(row_count=15_000, means=UNEQUAL, floor=1)),
    "10% and 12%, Thompson, 10% floor": (1, _thompson(row_count=60_000, means=UNEQUAL, floor=0.1)),
    "10% and 12%, Thompson, 1% floor": (0.1, _thompson(row_count=600_000, means=UNEQUAL, floor=0.01)),
    "10% and 12%, default `Bandit`": (0.04, _bandit(row_count=600_000, means=UNEQUAL)),
    "10% and 12%, `Bandit(floor=0.1)`": (0.1, _bandit(row_count=60_000, means=UNEQUAL, floor=0.1)),
}


def compute_normal_interval(case: SimulatedLog) -> np.ndarray:
    """Return the IPS estimate ± 1.96 standard errors."""
    arms, rewards, propensities = (column.to_numpy() for column in case.log["arm", "reward", "probability"])
    if case.target == "uniform":
        target_probabilities = 1 / len(np.unique(arms))
    else:
        target_probabilities = arms == int(case.target.removeprefix("arm:"))
    terms = target_probabilities * rewards / propensities
    return terms.mean() + np.array([-1.96, 1.96]) * terms.std(ddof=1) / np.sqrt(len(terms))


def format_coverage(intervals: list) -> tuple[str, str]:
    """Return the coverage and the median width of `intervals`, which are relative to the true value."""
    if not intervals:
        return "–", "–"
    low, high = np.transpose(intervals)
    return f"{np.mean((low <= 0) & (high >= 0)):.1%}", f"{np.median(high - low):.3g}"


def print_interval_coverage(log_count: int) -> None:
    print_header(
        "logs", "no estimate", "coverage", "width", "with context (`dr`)", "normal: coverage", "width"
    )
    for name, simulate_log in INTERVAL_SCENARIOS.items():
        intervals = {"snips": [], "dr": [], "normal": []}
        for case in map(simulate_log, range(log_count)):
            context = "x*" if "x0" in case.log else None
            evaluation = rl.evaluate(case.log, case.target, estimators=["snips", "dr"], context=context)
            for estimate in evaluation.results:
                if estimate.value is not None:
                    interval = np.array([estimate.low, estimate.high])
                    intervals[estimate.estimator].append(interval - case.true_value)
            intervals["normal"].append(compute_normal_interval(case) - case.true_value)
        snips, doubly_robust, normal = map(format_coverage, intervals.values())
        missing_fraction = 1 - len(intervals["snips"]) / log_count
        print_row(
            name, f"{missing_fraction:.1%}", *snips, ", ".join(doubly_robust) if context else "", *normal
        )


def print_sequential_error_rates(log_count: int) -> None:
    print_header(
        "arms and traffic", "logs", "decisions", "winner declared", "median stopping time", "uniform coverage"
    )
    for name, (fraction, simulate_log) in SEQUENTIAL_SCENARIOS.items():
        stopping_times, covered, means = [], [], simulate_log.keywords["means"]
        for case in map(simulate_log, range(math.ceil(fraction * log_count))):
            looks = rl.analyze(case.log).looks
            stopping_times.append(min((look.settled_at for look in looks if look.settled_at), default=np.inf))
            second_arms = [look.arms[1] for look in looks if look.arms[1].lift is not None]
            covered.append(all(arm.lift_low <= means[1] - means[0] <= arm.lift_high for arm in second_arms))
        print_row(
            name,
            f"{len(covered):,}",
            f"{len(case.log):,}",
            f"{np.isfinite(stopping_times).mean():.1%}",
            f"{np.median(stopping_times):,.0f}".replace("inf", "–"),
            f"{np.mean(covered):.1%}",
        )


def main() -> None:
    log_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print_interval_coverage(log_count)
    print_sequential_error_rates(log_count)


if __name__ == "__main__":
    main()
