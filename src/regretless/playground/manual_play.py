"""The handler for the game in which the user pulls the arms: rewards, information values and final regret."""

import functools
import math
from typing import Any, ClassVar, cast

import numpy as np

from regretless.core.errors import InputError
from regretless.core.rewards import BINARY_REWARDS
from regretless.core.types import IntArray
from regretless.core.validation import validate_integer
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.planning import BayesAdaptiveBandit
from regretless.planning.whittle_integral import approximate_information_values
from regretless.playground.code_export import export_code
from regretless.playground.comparison import serialize_result
from regretless.playground.requests import MAX_POLICIES, GameRequest, SimulationRequest
from regretless.playground.time_limit import TimeBudget
from regretless.policies.base import Policy, Task
from regretless.problems.k_armed.base import KArmedProblem
from regretless.simulation.engines.base import AnyPolicy
from regretless.simulation.result import Result
from regretless.simulation.simulate import Simulation

MAX_ARMS, MAX_PULLS = 10, 200
_MAX_EXACT_STATES = 6_000_000  # About the number of information states that can be solved interactively.

OutcomeCounts = tuple[tuple[int, int], ...]  # Each arm's successes and failures.


@jit_entry
def _score_by_script(state: PolicyState) -> None:
    """Score 1 for the arm that `lookup_table` lists for the current step, and 0 for the others. One lane only."""
    for arm in range(state.arm_count):
        state.scores[arm] = arm == state.lookup_table[state.step]


class _ScriptedPolicy(Policy, frozen=True):
    """Replays the user's pulls as a policy, so that they get the same reward stream as every other policy."""

    name: ClassVar[str] = "you"
    pulls: Any

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(ModelKernels(), _score_by_script, lookup_table=np.array(self.pulls, np.float64))


def replay_game(game: GameRequest, budget: TimeBudget) -> dict[str, Any]:
    """Return the state of the game. The true means, and regret, which reveals them, are sent only at the end."""
    arm_count = validate_integer("arms", game.arms, 2, MAX_ARMS)
    horizon = validate_integer("pulls", game.horizon, 1, MAX_PULLS)
    if len(game.pulls) > horizon or not all(type(arm) is int and 0 <= arm < arm_count for arm in game.pulls):
        raise InputError(f"this game allows {horizon} pulls of arms 0 to {arm_count - 1}; start a new game")
    request = SimulationRequest(
        f"bernoulli:arms={arm_count}", game.policies, horizon, horizon, seed=game.seed
    )
    problem, policies, conditions = request.resolve_specs()
    # A policy that does not support this game is reported immediately, and excluded from the results.
    policy_errors = [_find_policy_error(policy, arm_count, horizon) for policy in policies]

    def simulate_policy(policy: AnyPolicy, steps: int) -> Result:
        return Simulation(problem, [policy], conditions, 1).run_until(None, steps, budget.report_progress)

    user_result = simulate_policy(_ScriptedPolicy(game.pulls), len(game.pulls)) if game.pulls else None
    rewards = user_result[0].curve("reward")[0] if user_result else np.empty(0)
    outcome_counts, history = np.zeros((arm_count, 2), int), []
    for step, (arm, reward) in enumerate(zip(game.pulls, rewards, strict=True)):
        # Send a heartbeat, so that replaying a long game does not time out.
        budget.report_progress(_ScriptedPolicy.name, 0)
        history.append(
            {"arm": arm, "reward": reward} | _evaluate_arms(_to_hashable(outcome_counts), horizon - step)
        )
        outcome_counts[arm, 0 if reward else 1] += 1
    remaining_pulls = horizon - len(history)
    response: dict[str, Any] = {
        "exact": _is_solvable(arm_count, horizon),
        "exact_pulls": sum(_is_solvable(arm_count, pull_count + 1) for pull_count in range(horizon)),
        "left": remaining_pulls,
        "record": outcome_counts,
        "history": history,
    }
    if remaining_pulls or user_result is None:
        response["next"] = _evaluate_arms(_to_hashable(outcome_counts), remaining_pulls)
    else:
        means = cast("KArmedProblem", problem).sample_initial_means(conditions.seed, 0, 1)[:, 0]
        response |= {"means": means, "you": serialize_result(user_result, horizon), "policies": []}
        for index, policy in enumerate(policies):
            try:
                if not policy_errors[index]:
                    response["policies"].append(
                        serialize_result(simulate_policy(policy, horizon), horizon) | {"index": index}
                    )
            except InputError as error:
                policy_errors[index] = str(error)
    errors_by_policy = list(zip(policies, policy_errors, strict=True))
    valid_policies = [policy for policy, reason in errors_by_policy if not reason]
    return response | {
        "excluded": [
            {"label": policy.spec, "reason": reason} for policy, reason in errors_by_policy if reason
        ],
        "code": export_code(problem, valid_policies, conditions, horizon) if valid_policies else None,
    }


@functools.lru_cache(maxsize=2 * MAX_POLICIES)
def _find_policy_error(policy: Policy, arm_count: int, horizon: int) -> str | None:
    """Return the reason why `policy` does not support a game of this size, or None if it does."""
    try:
        policy.build_kernels(Task(arm_count, BINARY_REWARDS, horizon))
    except InputError as error:
        return str(error)
    return None


def _is_solvable(arm_count: int, remaining_pulls: int) -> bool:
    """Return whether the information states are few enough for exact dynamic programming."""
    return math.comb(remaining_pulls + 2 * arm_count, 2 * arm_count) <= _MAX_EXACT_STATES


def _to_hashable(outcome_counts: IntArray) -> OutcomeCounts:
    return tuple(map(tuple, outcome_counts.tolist()))


@functools.lru_cache(maxsize=4 * MAX_PULLS)
def _evaluate_arms(outcome_counts: OutcomeCounts, remaining_pulls: int) -> dict[str, Any]:
    """Return each arm's posterior mean and value of information, and the arms that maximise their sum."""
    posteriors = [(1 + successes, 1 + failures) for successes, failures in outcome_counts]
    posterior_means = np.array([alpha / (alpha + beta) for alpha, beta in posteriors])
    if _is_solvable(len(outcome_counts), remaining_pulls):
        information_values = BayesAdaptiveBandit(
            posteriors, horizon=remaining_pulls, threads=1
        ).information_values
    else:
        information_values = approximate_information_values(posteriors, remaining_pulls)
    action_values = posterior_means + information_values
    return {
        "expected": posterior_means,
        "information": information_values,
        "best": np.flatnonzero(action_values > action_values.max() - 1e-9),
    }
