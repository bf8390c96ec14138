"""The queue of model updates that are in a bandit's log but not yet applied to its replica."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

_MIN_WAIT_SECONDS = 0.01  # For a worker that starts at or after the deadline.
_worker_pool = ThreadPoolExecutor(thread_name_prefix="learner")


class UpdateBacklog:
    """Applies updates in order and in time slices, so that one bandit cannot delay a transaction for long.

    The model depends only on that order, not on when or in which thread an update runs. Methods must be
    called from the writer thread, which may use the model only while the backlog is empty.
    """

    def __init__(self) -> None:
        self._updates: deque[Callable[[], None]] = deque()
        self._task: Future[None] | None = None
        self.append = self._updates.append

    def __len__(self) -> int:
        return len(self._updates) + (self._task is not None)

    def apply_updates(self, deadline: float, *, in_worker: bool) -> bool:
        """Apply at least one update, and more until `deadline`. Return whether the backlog is empty.

        With `in_worker`, an update that outlasts the deadline continues in another thread, and a later call
        raises any exception from it.
        """
        if self._collect_task() and self._updates:
            if in_worker:
                self._task = _worker_pool.submit(self._apply_until, deadline)
                wait([self._task], max(deadline - time.monotonic(), 0) + _MIN_WAIT_SECONDS)
                self._collect_task()
            else:
                self._apply_until(deadline)
        return not self

    def apply_all_updates(self) -> None:
        if self._task:
            wait([self._task])
        self.apply_updates(float("inf"), in_worker=False)

    def _collect_task(self) -> bool:
        """Raise the exception of a finished task, if it has one. Return whether no task is running."""
        if self._task and self._task.done():
            task, self._task = self._task, None
            task.result()
        return self._task is None

    def _apply_until(self, deadline: float) -> None:
        while self._updates:
            self._updates.popleft()()
            if time.monotonic() > deadline:
                return
