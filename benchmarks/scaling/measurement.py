"""Measures a case and its baselines, by CPU time unless a job measures itself."""

import ctypes
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from numba.core import event

from benchmarks.scaling.cases import Baseline, BaselineKind, FixedCase, JobFactory, Note, ScalingCase
from benchmarks.timing import Cost, track_peak_memory

_REPEAT_BUDGET = 0.15  # A scaling job is called up to three times, until this many seconds are spent.
_MAX_PEER_SECONDS = 0.5
_COST_CACHE: dict[tuple[JobFactory, tuple[int, ...]], list[Cost]] = defaultdict(list)
_LIBC = ctypes.CDLL(None)


class FixedResult(NamedTuple):
    case: FixedCase
    cost: Cost
    baseline_costs: list[Cost]  # In the order of `case.baselines`.


class Point(NamedTuple):
    """One size of a scaling case, with the fastest baseline at that size."""

    size: int
    count: int
    cost: Cost
    baseline: Baseline
    baseline_seconds: float

    @property
    def slowdown(self) -> float:
        return self.cost.seconds / self.baseline_seconds


@dataclass(frozen=True)
class ScalingResult:
    case: ScalingCase
    points: list[Point]
    growth: float  # The time ratio of the two largest sizes, divided by their ratio of `case.complexity`.

    @property
    def worst_point(self) -> Point:
        """The point with the largest slowdown, apart from one that measures only fixed overhead."""
        points = self.points[-2:] if self.case.first_size_is_overhead else self.points
        return max(points, key=lambda point: point.slowdown)

    @property
    def megabytes(self) -> float:
        return max(point.cost.megabytes for point in self.points)


def _measure_call(create_job: JobFactory, *arguments: int, retry: bool = True) -> Cost:
    """Measure one call. If it compiled or loaded a kernel, measure a second call instead."""
    job = create_job(*arguments)
    _LIBC.malloc_trim(0)  # Otherwise this job could reuse resident memory that an earlier job freed.
    with event.install_recorder("numba:compiler_lock") as compilations:
        read_memory_increase, start = track_peak_memory(), time.process_time()
        result = job()
        seconds = time.process_time() - start
    if compilations.buffer and retry:
        return _measure_call(create_job, *arguments, retry=False)
    if isinstance(result, Cost):
        return result
    return Cost(seconds, read_memory_increase(), result.text if isinstance(result, Note) else "")


def _select_fastest(costs: list[Cost]) -> Cost:
    """Return the first cost with the minimum time, since later calls may reuse memory."""
    return costs[0]._replace(seconds=min(cost.seconds for cost in costs))


def measure_fixed_case(case: FixedCase) -> FixedResult:
    """Return the fastest of `case.repeats` calls. The job and its baselines alternate, so load affects all alike."""
    costs = [(workload, []) for workload in (case, *case.baselines)]
    for _ in range(case.repeats):
        for workload, samples in costs:
            samples.append(_measure_call(workload.create_job, workload.count))
    cost, *baseline_costs = (_select_fastest(samples) for _, samples in costs)
    return FixedResult(case, cost, baseline_costs)


def measure_job(create_job: JobFactory, *arguments: int, resample: bool = False) -> Cost:
    """Return the fastest of up to three calls. The result is cached; `resample` adds one call to it."""
    costs, start = _COST_CACHE[create_job, arguments], time.process_time()
    for _ in range(int(resample) if costs else 3):
        costs.append(_measure_call(create_job, *arguments))
        if max(time.process_time() - start, sum(cost.seconds for cost in costs)) > _REPEAT_BUDGET:
            break
    return _select_fastest(costs)


@cache
def _warm_up(create_job: JobFactory, *arguments: int) -> None:
    """Run the job once, so that it imports modules, compiles kernels and builds tables."""
    create_job(*arguments)()


def _iterate_counts(min_count: int, max_count: int) -> Iterator[int]:
    """Yield `max_count` divided by powers of ten, in increasing order and not below `min_count`."""
    max_power = int(math.log10(max(max_count // min_count, 1)))
    return (max_count // 10**power for power in range(max_power, -1, -1))


def _find_count_within_budget(
    create_job: JobFactory, shape: tuple[int, ...], min_count: int, max_count: int, time_budget: float
) -> tuple[int, float]:
    """Multiply the count by ten while the predicted time fits. Return it, and the marginal seconds per unit."""
    previous_count, previous_seconds = 0, 0.0
    for count in _iterate_counts(min_count, max_count):
        seconds = measure_job(create_job, *shape, count).seconds
        if previous_count and seconds > 30 * previous_seconds:  # The call may have built a cached table.
            seconds = measure_job(create_job, *shape, count, resample=True).seconds
        slope = max(seconds - previous_seconds, 0) / (count - previous_count)
        if not previous_count and count < max_count and time_budget / 10 < seconds < time_budget:
            # One measurement cannot separate fixed overhead from the cost per unit.
            slope = max(measure_job(create_job, *shape, 2 * count).seconds - seconds, 0) / count
        if 9 * count * slope > max(time_budget, seconds):
            break
        previous_count, previous_seconds = count, seconds
    return count, slope


def _measure_baseline(
    baseline: Baseline, shape: tuple[int, ...], min_count: int, count: int, time_budget: float
) -> float:
    """Return the seconds of `baseline`. A slow peer runs a smaller count, and is extrapolated linearly."""
    if baseline.kind in (BaselineKind.INTERFACE, BaselineKind.REFERENCE):
        return measure_job(baseline.create_job, *shape, count).seconds
    measured_count, slope = _find_count_within_budget(
        baseline.create_job, shape, min_count, count, time_budget
    )
    seconds = measure_job(baseline.create_job, *shape, measured_count).seconds
    return baseline.multiplier * (seconds + slope * (count - measured_count))


def _choose_inputs(case: ScalingCase, min_count: int) -> list[tuple[tuple[int, ...], int]]:
    """Return the shape, which is `(size,)` or empty, and the count of each point."""

    def find_count(shape: tuple[int, ...], max_count: int) -> int:
        if case.time_budget == math.inf:
            return max_count
        create_job = case.create_pilot_job or case.create_job
        return _find_count_within_budget(create_job, shape, min_count, max_count, case.time_budget)[0]

    if case.max_count:
        return [((size,), find_count((size,), case.max_count)) for size in case.sizes]
    largest = find_count((), case.sizes[-1])
    if largest == case.sizes[-1]:
        return [((), size) for size in case.sizes]
    return [((), size) for size in sorted({min_count, max(largest // 10, min_count), largest})]


def measure_scaling_case(case: ScalingCase) -> ScalingResult:
    """Measure `case` at each size that fits its time budget. It must have at least one baseline."""
    min_count = case.min_count if case.max_count else case.sizes[0]
    smallest_input = (case.sizes[0], min_count) if case.max_count else (min_count,)
    _warm_up(case.create_pilot_job or case.create_job, *smallest_input)
    for baseline in case.baselines:
        if baseline.kind != BaselineKind.INTERFACE:
            _warm_up(baseline.create_job, *smallest_input)

    points, peer_budget = [], min(case.time_budget, _MAX_PEER_SECONDS)
    for shape, count in _choose_inputs(case, min_count):
        cost = measure_job(case.create_job, *shape, count)
        baseline_seconds = {
            baseline: _measure_baseline(baseline, shape, min_count, count, peer_budget)
            for baseline in case.baselines
        }
        fastest = min(baseline_seconds, key=baseline_seconds.__getitem__)
        size, unit_count = (shape[0], count) if shape else (count, 1)
        points.append(Point(size, unit_count, cost, fastest, baseline_seconds[fastest]))

    medium, large = points[-2:] if len(points) > 1 else points * 2
    # Sizes are compared at the same count, because the first steps of a run may be the slowest.
    medium_cost = measure_job(case.create_job, medium.size, large.count) if case.max_count else medium.cost
    complexity_ratio = case.complexity(large.size) / case.complexity(medium.size)
    return ScalingResult(case, points, large.cost.seconds / medium_cost.seconds / complexity_ratio)
