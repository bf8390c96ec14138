"""Simulations that advance in time slices, so that the page can draw a slow policy's partial results."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from regretless.playground.time_limit import TimeBudget, enforce_time_limit
from regretless.problems.base import Problem
from regretless.problems.k_armed.base import KArmedProblem
from regretless.simulation.engines.base import AnyPolicy, Conditions
from regretless.simulation.result import Result
from regretless.simulation.simulate import Simulation

_TOTAL_TIME_LIMIT_SECONDS = 180.0  # The time limit for one policy to reach the target step.
_GRACE_SECONDS = 0.02  # The permitted overrun of a slice that would reach the target step.
# The minimum measurement from which the remaining time is extrapolated.
_MIN_MEASURED_SECONDS, _MIN_MEASURED_SLICES = 0.5, 5


@dataclass
class _SpeedEstimate:
    seconds_per_step: float = math.inf
    min_seconds: float = math.inf  # Approximates the fixed overhead of resuming every run.


@functools.lru_cache(maxsize=256)
def _get_speed_estimate(*workload_key: Hashable) -> _SpeedEstimate:
    """Return the shared estimate for `workload_key`, so that a new seed need not start with a one-step slice."""
    return _SpeedEstimate()


class IncrementalSimulation:
    """One policy's runs, which resume from the step at which they last stopped."""

    latest_result: Result

    def __init__(self, problem: Problem, policy: AnyPolicy, conditions: Conditions) -> None:
        self._simulation = Simulation(problem, [policy], conditions, None)
        self.step, self._target_step = 0, 0
        problem_key = (
            (problem.name, problem.arm_count) if isinstance(problem, KArmedProblem) else problem.spec
        )
        self._speed = _get_speed_estimate(problem_key, policy, conditions.runs)
        self._slice_timings: list[tuple[float, float]] = []  # (seconds, seconds per step) for this target.

    def set_target_step(self, target_step: int) -> None:
        """Set the step to reach. If it is before the current step, the runs restart from step 0."""
        if target_step != self._target_step:
            self.step = self.step if self.step <= target_step else 0
            self._target_step, self._slice_timings = target_step, []

    @property
    def is_finished(self) -> bool:
        return self.step == self._target_step

    @property
    def min_slice_seconds(self) -> float:
        """The duration below which a slice would be mostly overhead."""
        return min(4 * self._speed.min_seconds, 1.0)

    def run_slice(self, seconds: float, budget: TimeBudget) -> None:
        """Simulate for about `seconds`. If the state is too large to cache, simulate up to the target step."""
        start, remaining_steps, speed = self.step, self._target_step - self.step, self._speed
        efficient_seconds = max(seconds, self.min_slice_seconds)
        seconds = efficient_seconds if self._slice_timings else seconds  # The first slice favours latency.
        runs_to_target = (
            remaining_steps * speed.seconds_per_step <= seconds + _GRACE_SECONDS
            or not self._simulation.keeps_state
        )
        stop = self._target_step if runs_to_target else start + max(1, int(seconds / speed.seconds_per_step))
        [(label, job)] = (jobs := self._simulation.create_jobs(start, self._target_step)).items()
        # Stopping at a recording step makes the curves independent of the slice boundaries.
        job.steps = job.steps[job.steps <= stop] if job.steps[0] <= stop else np.array([stop])
        step_count, start_time = int(job.steps[-1]) - start, budget.get_elapsed_seconds()
        self._simulation.run_jobs(
            jobs, functools.partial(budget.report_progress, task_fraction=step_count / remaining_steps)
        )
        self.latest_result = self._simulation.build_result(jobs, self.latest_result if start else None)
        self.step, elapsed = start + step_count, max(budget.get_elapsed_seconds() - start_time, 1e-6)
        speed.min_seconds = min(speed.min_seconds, elapsed)
        # Ignore a slow rate from a short slice, which is dominated by overhead.
        if elapsed / step_count < speed.seconds_per_step or elapsed > efficient_seconds:
            speed.seconds_per_step = elapsed / step_count
        self._slice_timings.append((elapsed, elapsed / step_count))
        durations, step_durations = zip(*self._slice_timings, strict=True)
        if len(durations) >= _MIN_MEASURED_SLICES and sum(durations[1:]) >= _MIN_MEASURED_SECONDS:
            enforce_time_limit(
                _TOTAL_TIME_LIMIT_SECONDS, label, (remaining_steps - step_count) * min(step_durations)
            )


def advance_simulations(
    seconds: float, simulations: list[IncrementalSimulation], target_step: int, budget: TimeBudget
) -> None:
    """Divide about `seconds` among `simulations`. Each unfinished one advances by at least one step."""
    deadline = budget.get_elapsed_seconds() + seconds
    for simulation in simulations:
        simulation.set_target_step(target_step)
    unfinished = [simulation for simulation in dict.fromkeys(simulations) if not simulation.is_finished]
    while unfinished:
        for index, simulation in enumerate(unfinished):
            simulation.run_slice(
                (deadline - budget.get_elapsed_seconds()) / (len(unfinished) - index), budget
            )
        unfinished = [
            simulation
            for simulation in unfinished
            if not simulation.is_finished
            and simulation.min_slice_seconds < deadline - budget.get_elapsed_seconds()
        ]
