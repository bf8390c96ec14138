"""The handler that traces one run of one policy step by step, and explains each choice."""

import functools
import math
import time
from collections import deque
from typing import Any, cast

import numpy as np

from regretless.core.errors import InputError
from regretless.core.types import FloatArray
from regretless.playground.code_export import export_code
from regretless.playground.policy_inspection import PolicyInspection, inspect_policy
from regretless.playground.requests import SimulationRequest
from regretless.playground.time_limit import TimeBudget
from regretless.policies.base import Policy, Task
from regretless.problems.k_armed.base import KArmedProblem
from regretless.simulation.engines.base import Conditions
from regretless.simulation.engines.k_armed import KArmedEngine
from regretless.simulation.metrics import METRIC_COUNT, REGRET

_RECENT_CHOICE_COUNT = 60
_SLICE_SECONDS = 0.05
_MAX_DECIMALS = 8  # The page shows no more than this in fixed notation.
_ROUNDING_TOLERANCE = 1e-12  # Relative.
_NO_STEPS, _NO_CURVES = np.empty(0, np.int64), np.empty((0, METRIC_COUNT, 2))


class _RunTrace:
    """Run 0 of a k-armed simulation, paused between steps."""

    def __init__(self, problem: KArmedProblem, policy: Policy, conditions: Conditions) -> None:
        self._label, self._engine = policy.spec, KArmedEngine(problem, policy, conditions)
        self._engine.prepare_kernels()
        self._restart()

    def _restart(self) -> None:
        self.run_batch = self._engine.create_run_batch(0, 1)
        self.run_batch.metrics.tracks_arm_totals = (
            True  # With forgetting, the policy's counts are discounted.
        )
        self.recent_choices: deque[dict[str, Any]] = deque(maxlen=_RECENT_CHOICE_COUNT)

    def seek_step(self, stop: int, budget: TimeBudget) -> None:
        """Simulate up to step `stop`, restarting if it is past. The last steps run singly, to record each choice."""
        if stop < self.run_batch.environment_state.step:
            self._restart()
        start, stride = self.run_batch.environment_state.step, 1
        while (step := self.run_batch.environment_state.step) < stop:
            if step < stop - _RECENT_CHOICE_COUNT or step == start:
                budget.report_progress(self._label, (step - start) / (stop - start))
            start_time = time.perf_counter()
            self.run_batch.advance_to(
                max(step + 1, min(step + stride, stop - _RECENT_CHOICE_COUNT)), _NO_STEPS, _NO_CURVES
            )
            stride *= 2 if time.perf_counter() - start_time < _SLICE_SECONDS else 1
            state = self.run_batch.policy_state
            self.recent_choices.append(
                {"step": state.step, "arm": int(state.chosen_index[0]), "reward": state.reward[0]}
            )


_get_trace = functools.lru_cache(maxsize=4)(_RunTrace)


def trace_step(request: SimulationRequest, budget: TimeBudget) -> dict[str, Any]:
    """Return the policy's statistics before choice number `request.step`, the choice, and its explanation."""
    problem, policies, conditions = request.resolve_specs()
    if not isinstance(problem, KArmedProblem) or len(policies) > 1 or conditions.runs > 1:
        raise InputError("this view requires one run of one policy on a k-armed problem")
    policy = cast("Policy", policies[0])
    trace = _get_trace(problem, policy, conditions)
    trace.seek_step(request.step - 1, budget)
    run_batch = trace.run_batch
    inspection = inspect_policy(
        policy, Task(problem.arm_count, problem.rewards, conditions.horizon), run_batch.policy_state
    )
    means, pulls = run_batch.environment_state.means.copy(), run_batch.metrics.pulls.copy()
    trace.seek_step(request.step, budget)
    choice = trace.recent_choices[-1]
    is_random = (
        run_batch.policy_state.score_address != 0
        and run_batch.policy_state.uniform_sample[0] < inspection.exploration_probability
    )
    decimals = _choose_decimals(inspection, means, choice["arm"])
    is_past_horizon = request.step > conditions.horizon
    return choice | {
        "label": policy.spec,
        "bounded": problem.rewards.is_bounded,
        "means": means,
        "pulls": pulls,
        "estimates": inspection.estimates,
        "posteriors": inspection.posteriors,
        "kind": inspection.score_kind,
        "scores": inspection.scores,  # Infinity is encoded as null.
        "probabilities": inspection.probabilities,
        "time": inspection.time_step,
        "counts": inspection.pull_counts,
        "decimals": decimals,
        "why": _explain_choice(policy.name, inspection, choice["arm"], is_random, is_past_horizon, decimals),
        "regret": run_batch.totals[REGRET, 0],
        "recent": list(trace.recent_choices),
        "code": export_code(problem, policies, conditions, request.step),
    }


def _choose_decimals(inspection: PolicyInspection, means: FloatArray, arm: int) -> int:
    """Return the number of decimals that distinguishes the score and estimate of `arm` from unequal values."""
    scores = np.full(len(means), np.nan) if inspection.scores is None else inspection.scores
    values = np.r_[means, inspection.estimates, scores]
    magnitude = np.abs(values[np.isfinite(values)]).max() or 1.0
    min_decimals = max(0, 2 - math.floor(math.log10(magnitude)))  # Three significant figures.
    # Only the highest estimate is compared with that of `arm` in the explanation.
    pairs = [(scores[arm], score) for score in scores]
    pairs += [(inspection.estimates[arm], np.fmax.reduce(inspection.estimates)), (means.min(), means.max())]
    unequal_pairs = [
        pair for pair in pairs if not math.isclose(*pair, abs_tol=_ROUNDING_TOLERANCE * magnitude, rel_tol=0)
    ]
    unequal_pairs = [pair for pair in unequal_pairs if np.isfinite(pair).all()]
    for decimals in range(min_decimals, _MAX_DECIMALS):
        if all(f"{first:z.{decimals}f}" != f"{second:z.{decimals}f}" for first, second in unequal_pairs):
            return decimals
    return max(min_decimals, _MAX_DECIMALS)


def _explain_choice(
    policy_name: str,
    inspection: PolicyInspection,
    arm: int,
    is_random: bool,
    is_past_horizon: bool,
    decimals: int,
) -> str:
    """Return the sentences that explain why `arm` was chosen."""
    probability, estimate = inspection.probabilities[arm], inspection.estimates[arm]
    if is_random:
        if inspection.exploration_probability == 1:
            return "It chose an arm uniformly at random, ignoring its estimates."
        return (
            f"It explored: with probability ε = {inspection.exploration_probability:.3g} it chooses an arm "
            "uniformly at random."
        )
    if inspection.scores is None:
        tie_note = (
            f" Several arms were tied, and this one had probability {probability:.0%}."
            if probability < 0.999
            else ""
        )
        if policy_name == "explore-then-commit":
            return (
                "It pulls each arm equally often, and then commits to the arm with the highest mean reward."
            )
        if policy_name == "bayes-optimal" and is_past_horizon:
            return f"The horizon has passed, so it chooses the arm with the highest estimate.{tie_note}"
        if policy_name in ("bayes-optimal", "bayes-search"):
            return f"In its lookahead, pulling this arm gave the highest expected total reward.{tie_note}"
        if policy_name == "probability-matching":
            return f"It chooses each arm with the posterior probability that it is the best: here {probability:.1%}."
        if policy_name == "ids":
            return (
                "It samples from the distribution that minimises squared expected regret divided by the "
                f"information gained about the best arm. This arm's probability was {probability:.1%}."
            )
        return f"It sampled an arm from its selection probabilities. This arm's probability was {probability:.1%}."
    score, kind = inspection.scores[arm], inspection.score_kind
    if score == math.inf:
        return "This arm had too few observations for a finite score. Such arms are pulled first."

    def format_value(value: float) -> str:
        return f"{value:z,.{decimals}f}".replace("-", "−")

    has_equal_score = np.isclose(inspection.scores, score, rtol=_ROUNDING_TOLERANCE, atol=0)
    # The policy compares scores exactly, so only the arms with the same probability were tied.
    *other_tied_arms, last_tied_arm = np.flatnonzero(
        has_equal_score & np.isclose(inspection.probabilities, probability)
    ).tolist()
    if other_tied_arms:
        tied_arms = (
            f"Arms {', '.join(map(str, other_tied_arms))} and {last_tied_arm}"
            if len(other_tied_arms) < 6
            else f"{len(other_tied_arms) + 1} arms"
        )
        return f"{tied_arms} tied for the highest {kind}, {format_value(score)}, and the tie was broken at random."
    explanation = f"This arm's {kind}, {format_value(score)}, was the highest"
    if sum(format_value(other) == format_value(score) for other in inspection.scores) > 1:
        explanation += " (by less than the displayed precision)"
    if kind == "draw":
        return (
            f"It drew one sample from each arm's posterior. {explanation}. "
            f"The probability that this arm is the best was {probability:.1%}."
        )
    if kind == "estimate":
        return f"It exploited. {explanation}."
    if math.isnan(estimate):
        return f"{explanation}, because the arm had no observations."
    bonus_name = "uncertainty" if kind == "upper bound" else "the value of information"
    greedy_arm = int(np.nanargmax(inspection.estimates))
    is_exploration = format_value(inspection.estimates[greedy_arm]) != format_value(estimate)
    conclusion = (
        f"Arm {greedy_arm} had a higher estimate, so this was exploration."
        if is_exploration
        else "This arm also had the highest estimate."
    )
    # Round before subtracting, so that the displayed terms add up.
    bonus = round(float(score), decimals) - round(float(estimate), decimals)
    return (
        f"{explanation}: an estimate of {format_value(estimate)} plus {format_value(bonus)} for {bonus_name}. "
        f"{conclusion}"
    )
