"""Executes run batches on threads, in time slices that are short enough for Ctrl-C and progress reports."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from regretless.core.types import IntArray
from regretless.simulation.engines.base import RunBatch
from regretless.simulation.execution.shards import PartialResult, ResultMerger, ShardPlan
from regretless.simulation.metrics import METRIC_COUNT, merge_curves

_SLICE_SECONDS = 0.1
_MIN_CACHED_BATCH_SECONDS = 0.02  # A faster batch is not cached: recomputing it for `extend` is cheaper.


def prepare_plan(plan: ShardPlan) -> None:
    """Compile every kernel that `plan` needs, so that the measured run time excludes compilation."""
    plan.engine.prepare_kernels()
    merge_curves(np.empty((0, METRIC_COUNT, 2)), 1, np.empty((0, METRIC_COUNT, 2)), 1)


class ThreadScheduler:
    """Computes shards of a plan, from step `start` through the recording steps `steps`.

    `cached_batches` maps batch indices to batches that are paused at `start`; any other batch is recomputed from
    step 0. Unless it is None, it is updated in place with the batches that would be expensive to recompute.
    """

    def __init__(
        self, plan: ShardPlan, steps: IntArray, start: int, cached_batches: dict[int, RunBatch] | None = None
    ) -> None:
        self._plan, self._steps, self._start, self._cached_batches = plan, steps, start, cached_batches
        self._slice_steps = 1  # Steps per `advance_to` call, adapted to take about `_SLICE_SECONDS`.
        self._lock, self._is_stopping = threading.Lock(), False
        self._completed_batches = 0.0  # Includes fractions of the batches in progress.

    def run_shards(
        self,
        shards: Sequence[int],
        on_shard_complete: Callable[[int, PartialResult], None],
        thread_count: int = 1,
        report_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        """Compute `shards`, and pass the index and result of each to `on_shard_complete`.

        The calling thread is one of the workers. It calls `report_progress` with the completed fraction about ten
        times a second.
        """
        batch_count = sum(len(self._plan.get_batch_indices(shard)) for shard in shards)
        last_report_time = time.perf_counter()
        tasks = self._iter_tasks(shards)

        def report_if_due() -> None:
            nonlocal last_report_time
            if time.perf_counter() - last_report_time >= _SLICE_SECONDS:
                report_progress(min(self._completed_batches / batch_count, 1.0))
                last_report_time = time.perf_counter()

        with ThreadPoolExecutor(thread_count, thread_name_prefix="regretless") as pool:
            try:
                futures = [
                    pool.submit(self._process_tasks, tasks, on_shard_complete, lambda: None)
                    for _ in range(min(thread_count, batch_count) - 1)
                ]
                self._process_tasks(tasks, on_shard_complete, report_if_due)
                while wait(futures, _SLICE_SECONDS).not_done:
                    report_if_due()
                for future in futures:
                    future.result()
            finally:
                self._is_stopping = True

    def _iter_tasks(self, shards: Sequence[int]) -> Iterator[tuple[int, int, ResultMerger]]:
        """Yield the shard index, the batch index and the shard's merger for each batch."""
        for shard in shards:
            batch_indices = self._plan.get_batch_indices(shard)
            merger = ResultMerger(batch_indices)
            for batch_index in batch_indices:
                yield shard, batch_index, merger

    def _process_tasks(
        self,
        tasks: Iterator[tuple[int, int, ResultMerger]],
        on_shard_complete: Callable[[int, PartialResult], None],
        report_if_due: Callable[[], None],
    ) -> None:
        """Process `tasks` until none remain. An exception in one thread stops all threads."""
        try:
            while not self._is_stopping:
                with self._lock:
                    task = next(tasks, None)
                if task is None:
                    return
                shard, batch_index, merger = task
                if (batch_result := self._run_batch(batch_index, report_if_due)) and (
                    shard_result := merger.add_result(batch_index, batch_result)
                ):
                    on_shard_complete(shard, shard_result)
        except BaseException:
            self._is_stopping = True
            raise

    def _run_batch(self, batch_index: int, report_if_due: Callable[[], None]) -> PartialResult | None:
        """Run one batch to the last recording step. Return None if the scheduler is stopped first."""
        run_indices = self._plan.get_run_indices(batch_index)
        steps, step = self._steps, self._start
        batch_start_time = time.perf_counter()
        run_batch = self._cached_batches.pop(batch_index, None) if self._cached_batches else None
        if run_batch is None:
            run_batch, step = self._plan.engine.create_run_batch(run_indices.start, len(run_indices)), 0
            # An extra point at `start`, dropped below, makes the next point's increments begin there.
            steps = np.insert(steps, 0, self._start) if self._start else steps
        curves, final_step, first_point = np.empty((len(steps), METRIC_COUNT, 2)), int(steps[-1]), 0
        step_count = final_step - step
        resources = run_batch if isinstance(run_batch, AbstractContextManager) else None
        with resources or nullcontext():
            while step < final_step:
                if self._is_stopping:
                    return None
                stop = min(final_step, step + self._slice_steps)
                end_point = len(steps) if stop == final_step else int(steps.searchsorted(stop, "right"))
                slice_start_time = time.perf_counter()
                run_batch.advance_to(stop, steps[first_point:end_point], curves[first_point:end_point])
                steps_per_slice = (
                    (stop - step) * _SLICE_SECONDS / max(time.perf_counter() - slice_start_time, 1e-9)
                )
                if stop - step >= self._slice_steps or steps_per_slice < stop - step:
                    self._slice_steps = max(1, int(min(steps_per_slice, 32 * self._slice_steps)))
                self._completed_batches += (stop - step) / step_count
                step, first_point = stop, end_point
                report_if_due()
        seconds = time.perf_counter() - batch_start_time
        if (
            self._cached_batches is not None
            and not resources
            and (self._start or seconds > _MIN_CACHED_BATCH_SECONDS)
        ):
            self._cached_batches[batch_index] = run_batch
        return PartialResult(
            run_batch.totals.copy(), curves[-len(self._steps) :], run_batch.compute_details(), seconds
        )
