"""The time limit of one request. Compilation time is excluded."""

import time
from collections.abc import Callable

from regretless.core.errors import InputError
from regretless.playground.requests import NO_LIMIT_HINT

_REQUEST_TIME_LIMIT_SECONDS = 10.0
_MIN_MEASURED_SECONDS = 0.3  # The minimum measurement from which the total time is extrapolated.
_SUGGESTED_SECONDS = 2.0  # The duration of the smaller simulation that the page suggests.


class TimeLimitError(InputError):
    """The work would exceed a time limit. `feasible_fraction` of it would take `_SUGGESTED_SECONDS`."""

    def __init__(self, message: str, feasible_fraction: float) -> None:
        super().__init__(message)
        self.feasible_fraction = feasible_fraction


def enforce_time_limit(limit_seconds: float, label: str, estimated_seconds: float) -> None:
    """Raise `TimeLimitError` if `estimated_seconds` exceeds `limit_seconds`."""
    if estimated_seconds > limit_seconds:
        raise TimeLimitError(
            f"limit exceeded: {label} would take about {estimated_seconds:,.0f} s; "
            f"use fewer runs or steps ({NO_LIMIT_HINT})",
            _SUGGESTED_SECONDS / estimated_seconds,
        )


class TimeBudget:
    """Measures a request's computation time, and raises as soon as the extrapolated total exceeds the limit.

    It calls `send_heartbeat(is_paused)` on each progress report, and when the clock is paused or resumed.
    """

    def __init__(self, send_heartbeat: Callable[[bool], None] = lambda is_paused: None) -> None:
        self._send_heartbeat, self._pause_depth = send_heartbeat, 0
        self._wall_start, self._cpu_start = time.perf_counter(), time.process_time()
        self._paused_seconds = self._pause_start = self._task_start = 0.0

    def _read_clock(self) -> float:
        """Return the lesser of wall and CPU time, which excludes waiting and counts parallel work once."""
        return min(time.perf_counter() - self._wall_start, time.process_time() - self._cpu_start)

    def pause_clock(self) -> None:
        """Stop counting time until the matching `resume_clock`. Calls may nest."""
        self._pause_depth += 1
        if self._pause_depth == 1:
            self._pause_start = self._read_clock()
            self._send_heartbeat(True)

    def resume_clock(self) -> None:
        """Undo one `pause_clock`."""
        self._pause_depth -= 1
        if self._pause_depth == 0:
            self._paused_seconds += self._read_clock() - self._pause_start
            self._send_heartbeat(False)

    def get_elapsed_seconds(self) -> float:
        """Return the computation time so far, excluding pauses."""
        return self._read_clock() - self._paused_seconds

    def report_progress(self, label: str, fraction: float, task_fraction: float = 1.0) -> None:
        """Record that `fraction` of the current task is complete; 0 starts a task.

        The task is `task_fraction` of the policy's remaining work, which scales the time in the error message.
        """
        self._send_heartbeat(False)
        now = self.get_elapsed_seconds()
        if fraction == 0:
            self._task_start = now
        elif fraction < 1 and now - self._task_start > _MIN_MEASURED_SECONDS:
            enforce_time_limit(
                _REQUEST_TIME_LIMIT_SECONDS / task_fraction,
                label,
                (self._task_start + (now - self._task_start) / fraction) / task_fraction,
            )
