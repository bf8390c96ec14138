"""Group commit: jobs are queued on the event loop, and one writer thread runs each group as a transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from regretless.service import limits
from regretless.service.errors import BanditBusyError, ServiceUnavailableError
from regretless.service.metrics import ServiceMetrics
from regretless.service.runtime.transaction_runner import (
    DEFERRED,
    HEARTBEAT_SECONDS,
    TransactionJob,
    TransactionRunner,
)

_MAX_GROUP_WEIGHT = 2000
_MIN_CONCURRENCY_FOR_DELAY = 16  # With fewer concurrent jobs, a group is committed without delay.
_MAX_COMMIT_DELAY_MILLISECONDS = 5
_MAX_BACKGROUND_CALLS = 100
_FAILURE_RETRY_SECONDS = 0.5
_BUSY_RETRY_SECONDS = 0.05
_OVERLOADED_MESSAGE = "too many requests are queued"


class _QueuedJob(NamedTuple):
    job: TransactionJob
    future: asyncio.Future[Any]
    enqueued_at: float  # On the monotonic clock.

    def resolve_future(self, result: object) -> None:
        if self.future.done():
            return
        if isinstance(result, Exception):
            self.future.set_exception(result)
        else:
            self.future.set_result(result)


class GroupCommitter:
    """Queues jobs and commits them in groups. Methods must be called from the event loop's thread.

    The queue is bounded by `limits.MAX_QUEUE_WEIGHT` and `limits.QUEUE_TIMEOUT_SECONDS`.
    """

    def __init__(self, runner: TransactionRunner) -> None:
        self.runner, self.metrics = runner, ServiceMetrics()
        self.metrics.queue_weight.set_function(lambda: self._queue_weight)
        self.metrics.ready.set_function(lambda: not self.unavailable_reason)
        self._concurrency = 0  # Jobs running or queued when the last transaction ended.
        self._wake_threshold = 1  # The queue length at which `submit_job` wakes `run`.
        self._queue: deque[_QueuedJob] = deque()
        self._busy_weight = 0  # Of the jobs outside the queue that await a retry after `BanditBusyError`.
        self._queue_weight = 0
        self._is_stalled = False
        self._is_stopping = False
        self._wake_event = asyncio.Event()
        self._background_lock = asyncio.Lock()
        self._background_call_count = 0

    @property
    def unavailable_reason(self) -> str | None:
        """The reason why jobs are being rejected, or None if they are accepted."""
        if self.runner.failure_reason:
            return f"the database failed ({self.runner.failure_reason})"
        if self._is_stalled:
            return "the database is not responding"
        return "stopping" if self._is_stopping else None

    def submit_job(self, job: TransactionJob) -> asyncio.Future[Any]:
        """Queue `job`, and return a future that resolves to its result after the commit."""
        if self._queue_weight + job.weight > limits.MAX_QUEUE_WEIGHT or self.unavailable_reason:
            raise _create_unavailable_error(self.unavailable_reason or _OVERLOADED_MESSAGE)
        future = asyncio.get_running_loop().create_future()
        self._queue.append(_QueuedJob(job, future, time.monotonic()))
        self._queue_weight += job.weight
        if len(self._queue) >= self._wake_threshold:
            self._wake_event.set()
        return future

    async def run_in_background[*Ts, T](self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Run a slow `function` that needs no transaction in another thread, one call at a time."""
        if self._background_call_count >= _MAX_BACKGROUND_CALLS:
            raise _create_unavailable_error("too many bandit configurations are queued")
        self._background_call_count += 1
        try:
            async with self._background_lock:
                return await asyncio.to_thread(function, *arguments)
        finally:
            self._background_call_count -= 1

    def stop(self) -> None:
        """Reject new jobs, and make `run` return once every accepted job has its result."""
        self._is_stopping = True
        self._wake_event.set()

    async def run(self) -> None:
        with ThreadPoolExecutor(1, "writer") as executor:
            while self._queue or self._busy_weight or not self._is_stopping:
                if not (self._queue or self.runner.has_pending_work):
                    await self._wait_for_jobs(1, HEARTBEAT_SECONDS)
                await self._delay_commit()
                await self._commit_group(executor, self._pop_group())
                if self.runner.failure_reason:
                    self._reject_queued_jobs()
                    await asyncio.sleep(_FAILURE_RETRY_SECONDS)

    async def _wait_for_jobs(self, job_count: int, timeout: float) -> None:
        """Wait until `job_count` jobs are queued, or for `timeout` seconds."""
        self._wake_threshold = job_count
        timer = asyncio.get_running_loop().call_later(timeout, self._wake_event.set)
        self._wake_event.clear()
        await self._wake_event.wait()
        timer.cancel()

    async def _delay_commit(self) -> None:
        """Under high concurrency, delay the commit while jobs keep arriving, to amortize its cost."""
        if self._concurrency < _MIN_CONCURRENCY_FOR_DELAY:
            return
        for _ in range(_MAX_COMMIT_DELAY_MILLISECONDS):
            if len(self._queue) >= self._concurrency or self._queue_weight >= _MAX_GROUP_WEIGHT:
                break
            previous_weight = self._queue_weight
            await self._wait_for_jobs(self._concurrency, 0.001)
            if self._queue_weight == previous_weight:
                break

    def _pop_group(self) -> list[_QueuedJob]:
        """Remove and return the jobs of the next transaction, and fail those that have timed out."""
        group: list[_QueuedJob] = []
        group_weight, expiry_cutoff = 0, time.monotonic() - limits.QUEUE_TIMEOUT_SECONDS
        while self._queue and group_weight < _MAX_GROUP_WEIGHT:
            if group and (group[0].job.is_exclusive or self._queue[0].job.is_exclusive):
                break
            queued = self._queue.popleft()
            self._queue_weight -= queued.job.weight
            if queued.enqueued_at < expiry_cutoff:
                queued.resolve_future(_create_unavailable_error(_OVERLOADED_MESSAGE))
            else:
                group.append(queued)
                group_weight += queued.job.weight
        return group

    async def _commit_group(self, executor: ThreadPoolExecutor, group: list[_QueuedJob]) -> None:
        start, loop = time.monotonic(), asyncio.get_running_loop()
        timer = loop.call_later(limits.QUEUE_TIMEOUT_SECONDS, self._handle_commit_timeout, group)
        await loop.run_in_executor(executor, self.runner.run_jobs, [queued.job for queued in group])
        timer.cancel()
        self._is_stalled = False
        self.metrics.commit_seconds.observe(time.monotonic() - start)
        self._concurrency = len(group) + len(self._queue)
        deferred = []
        for queued in group:
            if isinstance(queued.job.result, BanditBusyError) and self._can_retry(queued):
                self._busy_weight += queued.job.weight
                loop.call_later(_BUSY_RETRY_SECONDS, self._requeue_job, queued)
            elif queued.job.result is not DEFERRED:
                queued.resolve_future(queued.job.result)
            elif not queued.future.done():
                deferred.append(queued)
                self._queue_weight += queued.job.weight
        self._queue.extendleft(reversed(deferred))

    def _can_retry(self, queued: _QueuedJob) -> bool:
        """The retried jobs' total weight is bounded, so that one busy bandit cannot fill the shared queue."""
        has_time = (
            time.monotonic() + 2 * _BUSY_RETRY_SECONDS < queued.enqueued_at + limits.QUEUE_TIMEOUT_SECONDS
        )
        return has_time and self._busy_weight < _MAX_GROUP_WEIGHT and not queued.future.done()

    def _requeue_job(self, queued: _QueuedJob) -> None:
        self._busy_weight -= queued.job.weight
        self._queue_weight += queued.job.weight
        self._queue.append(queued)
        self._wake_event.set()

    def _handle_commit_timeout(self, group: list[_QueuedJob]) -> None:
        """Fail `group` and all queued jobs, because the commit has exceeded the queue timeout."""
        self._is_stalled = True
        self._queue.extend(group)
        self._reject_queued_jobs()

    def _reject_queued_jobs(self) -> None:
        while self._queue:
            self._queue.popleft().resolve_future(_create_unavailable_error(self.unavailable_reason))
        self._queue_weight = 0


def _create_unavailable_error(cause: str | None) -> ServiceUnavailableError:
    return ServiceUnavailableError(f"{cause}; retry later")
