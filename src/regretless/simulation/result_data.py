"""The data of a finished simulation or sweep, from which statistics, tables and plots are computed."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.core.types import FloatArray, IntArray
from regretless.policies.registry import resolve_policy
from regretless.problems.base import Problem
from regretless.simulation.engines.base import AnyPolicy, Conditions
from regretless.simulation.metrics import MEAN, OPTIMAL, REGRET, REWARD, SUM_SQUARED_DEVIATIONS

MetricName = Literal["regret", "reward", "optimal_share"]
_METRIC_INDICES = {"regret": REGRET, "reward": REWARD, "optimal_share": OPTIMAL}


@dataclass(frozen=True, eq=False)
class PolicyResult:
    """The results of all runs of one policy.

    Attributes:
        label: The policy's spec. A repeated spec gets a number, as in "ucb1 (2)".
        policy: The policy's settings object.
        steps: The steps after which curves were recorded. The last is the horizon.
        details: Family-specific statistics, averaged over runs: "pulls" and "regret" by arm for a bandit
            problem, or "visits" by state and action for an MDP.
        seconds: The run time, excluding compilation. With an executor or a resumed checkpoint, it is summed
            over threads and workers.
    """

    label: str
    policy: AnyPolicy
    steps: IntArray = field(repr=False)
    totals: FloatArray = field(repr=False)  # [metric, run]
    moments: FloatArray = field(repr=False)  # [recording step, metric, moment]
    details: dict[str, FloatArray] = field(repr=False)
    seconds: float

    @property
    def regret(self) -> FloatArray:
        """The total regret of each run, or NaN if the problem's optimum is unknown."""
        return self.totals[REGRET]

    @property
    def reward(self) -> FloatArray:
        """The total reward of each run."""
        return self.totals[REWARD]

    @property
    def optimal_share(self) -> FloatArray:
        """The fraction of each run's choices that were optimal, or NaN if the optimum is unknown."""
        return self.totals[OPTIMAL] / self.steps[-1]

    def curve(self, measure: MetricName) -> tuple[FloatArray, FloatArray]:
        """Return the learning curve of one metric.

        Args:
            measure: "regret", which is cumulative, or "reward" or "optimal_share", which are per step, averaged
                over the steps since the previous point.

        Returns:
            The mean over runs at each of `steps`, and its standard error, which is NaN for a single run.

        Raises:
            InputError: `measure` is unknown.
        """
        if measure not in _METRIC_INDICES:
            raise create_unknown_name_error("measure", measure, _METRIC_INDICES)
        run_count = self.totals.shape[1]
        moments = self.moments[:, _METRIC_INDICES[measure]]
        interval_lengths = 1 if measure == "regret" else np.diff(self.steps, prepend=0)
        variance = np.maximum(moments[:, SUM_SQUARED_DEVIATIONS], 0) / (
            run_count - 1 if run_count > 1 else np.nan
        )
        return moments[:, MEAN] / interval_lengths, np.sqrt(variance / run_count) / interval_lengths


@dataclass(frozen=True, eq=False)
class ResultData:
    """The results of several policies on one problem, indexed by spec, label or position."""

    problem: Problem
    conditions: Conditions
    policies: tuple[PolicyResult, ...]

    @property
    def steps(self) -> IntArray:
        """The steps after which curves were recorded."""
        return self.policies[0].steps

    @property
    def horizon(self) -> int:
        """The number of steps simulated so far."""
        return int(self.steps[-1])

    def __len__(self) -> int:
        return len(self.policies)

    def __iter__(self) -> Iterator[PolicyResult]:
        return iter(self.policies)

    def __getitem__(self, key: int | str) -> PolicyResult:
        if not isinstance(key, str):
            return self.policies[key]
        by_label = {policy.label: policy for policy in self.policies}
        if key in by_label:
            return by_label[key]
        # A label omits settings that have default values, so it can differ from the caller's spec.
        with contextlib.suppress(InputError, KeyError):
            return by_label[resolve_policy(key, self.problem.family).spec]
        raise create_unknown_name_error("policy", key, by_label)


@dataclass(frozen=True)
class SweepPoint:
    """One combination of the swept values."""

    base_spec: str  # The policy's spec without the varying settings.
    shared_settings: dict[str, Any]  # The varying settings of the problem and the conditions.
    policy_settings: dict[str, Any]  # The varying settings of the policy.
    summary_row: dict[str, Any]  # A row of `Result.summary`, with the problem, horizon and runs.

    def get_varied_settings(self) -> dict[str, Any]:
        """Return all varying settings. A policy setting whose name collides gets the prefix `policy_`."""
        reserved_names = self.shared_settings.keys() | self.summary_row.keys()
        renamed = {
            f"policy_{key}" if key in reserved_names else key: value
            for key, value in self.policy_settings.items()
        }
        return self.shared_settings | renamed
