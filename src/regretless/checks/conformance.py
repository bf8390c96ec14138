"""`check_policy`: checks that a k-armed policy meets the contract that the simulator and `Bandit` rely on."""

import copy
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS
from regretless.live.bandit import Bandit
from regretless.policies.base import Task
from regretless.policies.plain import PlainPolicy
from regretless.policies.registry import resolve_policy
from regretless.simulation.result import Result
from regretless.simulation.simulate import simulate

_ARMS, _MEANS = ("a", "b", "c"), {"a": 0.3, "b": 0.6, "c": 0.45, "new": 0.9}
_HORIZON = 40  # Short enough for policies that plan exactly.
_MAX_STANDARD_ERRORS = 5  # The tolerance of the statistical checks.


class ConformanceError(AssertionError):
    """A policy failed one or more checks. The message has a line for each."""


def _require_condition(condition: object, message: str) -> None:
    if not condition:
        raise ConformanceError(message)


class _PolicyUnderTest:
    """A policy and the rewards to check it with: "binary" if it supports them, else "real"."""

    def __init__(self, policy: Any) -> None:
        self.policy, self.is_plain, self.rewards = policy, isinstance(policy, PlainPolicy), "binary"
        try:
            policy.build_kernels(Task(len(_ARMS), BINARY_REWARDS, _HORIZON))
        except InputError:
            policy.build_kernels(Task(len(_ARMS), REAL_REWARDS, _HORIZON))
            self.rewards = "real"

    def create_bandit(self, steps: int = 0, **options: Any) -> Bandit:
        defaults: dict[str, Any] = {"rewards": self.rewards, "horizon": _HORIZON, "floor": 0.0, "seed": 1}
        bandit = Bandit(_ARMS, self.policy, **defaults | options)
        _run_steps(bandit, steps)
        return bandit

    def run_simulation(self, runs: int, horizon: int = _HORIZON, **options: Any) -> Result:
        distribution = "bernoulli" if self.rewards == "binary" else "gaussian"
        return simulate(
            f"{distribution}:means=0.3,0.6,0.45", [self.policy], horizon=horizon, runs=runs, **options
        )


def _run_steps(bandit: Bandit, steps: int, low: float = 0.0, high: float = 1.0) -> list[Any]:
    """Choose and update `steps` times, with seeded rewards of `low` or `high`, and return the chosen arms."""
    chosen_arms = []
    for uniform_sample in np.random.default_rng(0).random(steps):
        decision = bandit.choose()
        bandit.update(decision, high if uniform_sample < _MEANS[decision.arm] else low)
        chosen_arms.append(decision.arm)
    return chosen_arms


def _check_probabilities(subject: _PolicyUnderTest) -> None:
    for steps, floor in (0, 0.0), (5, 0.1), (30, 0.0), (3 * _HORIZON, 0.01):
        bandit = subject.create_bandit(steps, floor=floor)
        for eligible in _ARMS, ("a", "c"), ("b",):
            probabilities = bandit.probabilities(eligible=eligible)
            min_probability = floor / len(eligible) * (1 - 1e-9)
            is_valid = all(
                min_probability <= probability <= 1 if arm in eligible else probability == 0
                for arm, probability in probabilities.items()
            )
            _require_condition(
                is_valid and math.isclose(sum(probabilities.values()), 1),
                f"invalid probabilities {probabilities} for eligible={eligible}",
            )
            decision = bandit.choose(eligible=eligible)
            _require_condition(
                decision.probability == probabilities[decision.arm] > 0,
                f"{decision} does not match {probabilities}",
            )


def _check_sampling_frequencies(subject: _PolicyUnderTest) -> None:
    bandit = subject.create_bandit(12, floor=0.1)
    count_errors = np.zeros(len(_ARMS))
    variance = np.zeros(len(_ARMS))
    for _ in range(300):
        probabilities = np.array([*bandit.probabilities().values()])
        count_errors += np.equal(_ARMS, bandit.choose().arm) - probabilities
        variance += probabilities * (1 - probabilities)
    _require_condition(
        np.all(count_errors**2 <= _MAX_STANDARD_ERRORS**2 * variance + 1),
        f"choice counts differ from their expected values by {count_errors.round()}",
    )


def _check_initial_symmetry(subject: _PolicyUnderTest) -> None:
    runs = 300
    pulls = subject.run_simulation(runs, horizon=1)[0].details["pulls"]
    standard_error = math.sqrt(2 / 9 / runs)
    _require_condition(
        np.all(abs(pulls - 1 / 3) < _MAX_STANDARD_ERRORS * standard_error),
        f"the first choices have the frequencies {pulls}; break ties at random",
    )


def _check_read_only_queries(subject: _PolicyUnderTest) -> None:
    queried, control = subject.create_bandit(10), subject.create_bandit(10)
    for eligible in None, ("a", "b"):
        queried.probabilities(eligible=eligible)
    queried.explain()
    _require_condition(
        _run_steps(queried, 30) == _run_steps(control, 30),
        "choices differ with the same seed; use only the rng argument",
    )


def _check_delayed_rewards(subject: _PolicyUnderTest) -> None:
    bandit = subject.create_bandit(floor=0.1)
    decisions = [bandit.choose() for _ in range(20)]
    for index, decision in enumerate(reversed(decisions)):
        bandit.update(decision, index % 3 / 2)
    _require_condition(
        math.isclose(sum(bandit.probabilities().values()), 1),
        f"the probabilities do not sum to 1: {bandit.probabilities()}",
    )
    _require_condition(
        np.isfinite(subject.run_simulation(2, delay=5, batch=4)[0].regret).all(),
        "the regret is not finite with delayed rewards",
    )


def _check_added_arm(subject: _PolicyUnderTest) -> None:
    bandit = subject.create_bandit(25, floor=0.2)
    before = bandit.snapshot().statistics
    bandit.add_arms(["new"])
    after = bandit.snapshot().statistics
    if before and after:
        for name, values in before.per_arm.items():
            is_unchanged = np.array_equal(values, after.per_arm[name][:-1])
            _require_condition(is_unchanged, f"the existing arms' {name} changed")
    _require_condition("new" in _run_steps(bandit, 200), "the new arm was never chosen")


def _check_scale_invariance(subject: _PolicyUnderTest) -> None:
    if subject.rewards == "binary":
        scaled = _run_steps(subject.create_bandit(rewards=(5, 105)), _HORIZON, 5, 105)
        _require_condition(
            scaled == _run_steps(subject.create_bandit(), _HORIZON),
            "choices differ when rewards become 100r + 5",
        )


def _check_resumption(subject: _PolicyUnderTest) -> None:
    bandit = subject.create_bandit(15)
    copies = [copy.deepcopy(bandit)]
    if not subject.is_plain:
        with tempfile.TemporaryDirectory() as directory:
            bandit.save(Path(directory, "bandit"))
            copies.append(Bandit.load(Path(directory, "bandit"), policy=subject.policy))
    expected = _run_steps(bandit, 30)
    _require_condition(
        all(_run_steps(bandit_copy, 30) == expected for bandit_copy in copies),
        "a copy or a saved state chose differently",
    )


def _check_reproducibility(subject: _PolicyUnderTest) -> None:
    few_runs, many_runs = subject.run_simulation(3, threads=1), subject.run_simulation(19, threads=2)
    _require_condition(
        np.array_equal(few_runs[0].regret, many_runs[0].regret[:3]),
        "a run's result depends on the number of runs or threads",
    )
    extended_twice, extended_once = few_runs.extend(7).extend(13), subject.run_simulation(3).extend(20)
    _require_condition(
        np.array_equal(extended_twice[0].regret, extended_once[0].regret),
        "a run's result depends on the steps at which it was extended",
    )


# The keys are public: `check_policy` returns them.
CHECKS: dict[str, Callable[[_PolicyUnderTest], None]] = {
    "gives valid probabilities": _check_probabilities,
    "draws as it says": _check_sampling_frequencies,
    "favours no fresh arm": _check_initial_symmetry,
    "is unchanged by reading": _check_read_only_queries,
    "takes rewards late and in any order": _check_delayed_rewards,
    "grows by an arm": _check_added_arm,
    "ignores the unit of rewards": _check_scale_invariance,
    "resumes exactly": _check_resumption,
    "simulates reproducibly": _check_reproducibility,
}


def check_policy(policy: object) -> list[str]:
    """Run the conformance suite on a k-armed policy.

    Args:
        policy: A spec, a policy object such as an `IndexPolicy`, or a plain object with `choose` and `update`.

    Returns:
        The names of the checks, all of which passed.

    Raises:
        AssertionError: If any check fails. The message gives the name and the cause of each failure.
        InputError: If `policy` is not a valid k-armed policy.

    >>> check_policy("ucb1")[0]
    'gives valid probabilities'
    """
    subject = _PolicyUnderTest(resolve_policy(policy, Family.K_ARMED, allow_import=True))
    failures = []
    for name, check in CHECKS.items():
        try:
            check(subject)
        except Exception as error:  # A user's policy may raise anything, and the other checks still run.
            cause = str(error) if isinstance(error, ConformanceError) else f"{type(error).__name__}: {error}"
            failures.append(f"{name}: {cause}")
    if failures:
        raise ConformanceError("\n  ".join([f"{subject.policy.spec} failed these checks:", *failures]))
    return list(CHECKS)
