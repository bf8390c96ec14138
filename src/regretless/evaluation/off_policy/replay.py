"""Evaluates a learning policy by replaying it over a log with rejection sampling.

For each row, the policy gives its probabilities π. The row, with logged arm a and propensity p(a), is accepted
with probability c π(a) / p(a), where c is the largest constant that keeps this at most 1 for every arm. Accepted
rows are then distributed as the policy's own choices would be, and only they update it. On a uniform log this is
the method of Li, Chu, Langford and Wang (arXiv:1003.5956). The estimate weights every row by its acceptance
probability, whether or not it was accepted.
"""

import numpy as np

from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.core.rewards import REAL_REWARDS
from regretless.engine.policy_kernels import PolicyKernels
from regretless.evaluation.data.logged_dataset import LoggedDataset
from regretless.evaluation.off_policy.estimators import estimate_snips
from regretless.evaluation.off_policy.importance_weights import WeightedTarget
from regretless.evaluation.off_policy.replay_kernel import ReplayRunner
from regretless.models.base import RewardModelConfig
from regretless.policies.base import Policy, Task
from regretless.policies.contextual.base import find_model_config

_MIN_STEPS = 20
_PROPENSITY_QUANTILE = 0.05  # The fraction of (row, arm) pairs whose acceptance rate may be too low.
_MAX_AVERAGED_RUNS = 8
_MAX_VARIATION_RUNS = 16
_AVERAGING_BUDGET, _VARIATION_BUDGET = 10**5, 10**6  # In policy calls, so that long runs are repeated less.


def replay_policy(name: str, policy: Policy, dataset: LoggedDataset, seed: int) -> WeightedTarget:
    """Replay `policy` with a floor of 0, and return its normalised acceptance probabilities as weights."""
    row_count, contextual = len(dataset), policy.family == Family.CONTEXTUAL
    if not row_count:
        return WeightedTarget(name, steps=0)
    if contextual:
        dataset.require_context(name)
    # The minimum propensity would limit the acceptance rate of all rows, so a low quantile replaces it.
    weights = 1 / dataset.propensity
    min_propensity = float(
        np.quantile(dataset.propensity, _PROPENSITY_QUANTILE, weights=weights, method="inverted_cdf")
    )
    runner = ReplayRunner(dataset, *_prepare_policy(policy, dataset, min_propensity), min_propensity, seed)
    call_cost = 1 + len(dataset.labels) // 50  # Relative to a policy call with few arms.
    (used_row_count, calls_per_run), buffers = _accumulate_runs(runner, call_cost), runner.buffers
    scale = used_row_count / (buffers.expected_steps or 1)  # Gives the weights an expected value of 1.
    row_mask = None if used_row_count == row_count else np.arange(row_count) < used_row_count
    target = WeightedTarget(
        name,
        buffers.acceptance_probabilities * scale,
        buffers.max_acceptance_probability * scale,
        row_mask=row_mask,
        steps=buffers.max_steps,
    )
    target.contextual = contextual
    if buffers.max_steps >= _MIN_STEPS:
        run_count = min(
            _VARIATION_BUDGET // calls_per_run,
            max(_VARIATION_BUDGET // (calls_per_run * call_cost), 4),
            _MAX_VARIATION_RUNS,
        )
        target.replay_variation = _estimate_run_variation(runner, dataset, run_count)
    else:
        target.unavailable_reason = (
            f"replay accepted only {buffers.max_steps} of its decisions and at least {_MIN_STEPS} are needed; "
            "use a longer log, or one with more uniform propensities"
        )
    return target


def _prepare_policy(
    policy: Policy, dataset: LoggedDataset, min_propensity: float
) -> tuple[PolicyKernels, Task, RewardModelConfig | None]:
    task = Task(len(dataset.labels), dataset.reward_range if dataset.is_reward_range_known else REAL_REWARDS)
    try:
        kernels = policy.build_kernels(task)
    except InputError:
        # A policy that requires a horizon gets the expected number of accepted rows.
        task = task._replace(horizon=max(1, int(len(dataset) * min_propensity)))
        kernels = policy.build_kernels(task)
    model_config = find_model_config(policy, task)
    if model_config and model_config.requires_arm_features and dataset.arm_features is None:
        raise InputError(
            f"{policy.spec} requires arm features, and the log has none; remove the setting shared"
        )
    return kernels, task, model_config


def _accumulate_runs(runner: ReplayRunner, call_cost: int) -> tuple[int, int]:
    """Sum several runs in `runner.buffers`, to average out the randomness of the policy and of acceptance.

    All runs are truncated to the step count of the shortest. Otherwise the runs that agree with the logging
    policy, and so accept more rows, would be over-weighted.

    Returns:
        The number of rows used, and the cost of one run in policy calls.
    """
    buffers = runner.buffers
    buffers.max_steps, used_row_count = runner.run_replay(0)
    calls_per_run = max(buffers.policy_call_count, len(buffers.chosen_arms) // 100, 1)
    run_count = min(_AVERAGING_BUDGET // (calls_per_run * call_cost), _MAX_AVERAGED_RUNS)
    if run_count < 2 or not buffers.max_steps:
        return used_row_count, calls_per_run
    for run_index in range(1, run_count):
        buffers.max_steps = runner.run_replay(run_index)[0]
    buffers.acceptance_probabilities[:], buffers.expected_steps, buffers.max_acceptance_probability = 0, 0, 0
    used_row_count = max(runner.run_replay(run_index)[1] for run_index in range(run_count))
    buffers.max_acceptance_probability *= run_count
    return used_row_count, calls_per_run


def _estimate_run_variation(
    runner: ReplayRunner, dataset: LoggedDataset, run_count: int
) -> tuple[float, int] | None:
    """Measure how much a run's value depends on its first rewards, from runs that start at different rows.

    Returns:
        The standard deviation of the values and its degrees of freedom, or None with fewer than 4 values.
    """
    values, acceptance_probabilities = [], runner.buffers.acceptance_probabilities
    for index in range(run_count if run_count > 3 else 0):
        acceptance_probabilities[:] = 0
        runner.run_replay(_MAX_AVERAGED_RUNS + index, len(dataset) * index // run_count)
        if acceptance_probabilities.any():
            values.append(estimate_snips(acceptance_probabilities, dataset.reward))
    return (float(np.std(values, ddof=1)), len(values) - 1) if len(values) > 3 else None
