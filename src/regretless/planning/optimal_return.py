"""The optimal expected undiscounted return over a number of steps, which is the baseline for regret.

A new episode starts as soon as one terminates or is truncated. Backward induction runs until the values grow
by the same amount in every state over some period; later returns are extrapolated.
"""

import math
import threading
from collections.abc import Callable

import numpy as np

from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.mdp_types import SparseMdp
from regretless.jit.decorators import jit_entry
from regretless.planning.dynamic_programming import run_backward_induction
from regretless.planning.finite_horizon_values import (
    BackwardInduction,
    compute_action_values,
    create_backward_induction,
    extend_horizon,
)

_RELATIVE_TOLERANCE = 1e-10  # Per step, relative to the largest absolute reward.
_BACKUPS_PER_CALL = 3 * 10**7  # Limits the length of a kernel call, so that Python can handle Ctrl-C.


@jit_entry
def _mark_reachable(model: SparseMdp, reachable: Array, is_truncated: bool, stack: IntArray) -> None:
    """Mark in `reachable` [episode step, state] all that is reachable from its first row, by depth-first search.

    Unless `is_truncated`, `reachable` has one row for all steps. `stack` is scratch of length
    `reachable.size`.
    """
    state_count, stack_size = reachable.shape[1], 0
    for state in range(state_count):
        if reachable[0, state]:
            stack[stack_size] = state
            stack_size += 1
    while stack_size:
        stack_size -= 1
        next_step, state = stack[stack_size] // state_count + is_truncated, stack[stack_size] % state_count
        if next_step == len(reachable):
            continue
        for pair in range(state * model.action_count, (state + 1) * model.action_count):
            for entry in range(model.row_starts[pair], model.row_starts[pair] + model.row_lengths[pair]):
                successor = model.successors[entry]
                if successor < state_count and not reachable[next_step, successor]:
                    reachable[next_step, successor], stack[stack_size] = (
                        True,
                        next_step * state_count + successor,
                    )
                    stack_size += 1


def _find_reachable(
    model: SparseMdp, start_distribution: FloatArray, step_count: int, is_truncated: bool
) -> Array:
    reachable = np.zeros((step_count, len(start_distribution)), bool)
    reachable[0] = start_distribution > 0
    _mark_reachable(model, reachable, is_truncated, np.empty(reachable.size, np.int64))
    return reachable


class OptimalReturnSolver:
    """The optimal returns of one MDP, computed on demand and cached.

    It is thread-safe, and no result depends on earlier calls.
    """

    def __init__(self, model: SparseMdp, start_distribution: FloatArray, episode_length: int) -> None:
        self._model, self._start_distribution, self._episode_length, self._lock = (
            model,
            start_distribution,
            episode_length,
            threading.Lock(),
        )
        self._tolerance = _RELATIVE_TOLERANCE * float(np.abs(model.mean_rewards).max())
        self._returns = np.zeros(1)  # [number of steps]
        self._period = 0  # The period of the returns' increments, or 0 until it is known.
        self._action_masks: dict[int, Array] = {}  # The optimal actions, by horizon.
        self._induction: BackwardInduction | None = None
        if episode_length and not (model.successors == len(start_distribution)).any():
            self._solve_fixed_length_episodes()

    def compute_returns(
        self, steps: IntArray, report_progress: Callable[[float], None] = lambda fraction: None
    ) -> FloatArray:
        """Return the optimal expected return for each horizon in `steps`.

        A slow computation calls `report_progress` with a lower bound on the fraction completed.
        """
        with self._lock:
            self._extend_returns(int(steps.max(initial=0)), report_progress)
            returns, period = self._returns, self._period
        if not period:
            return returns[steps]
        period_counts = np.maximum(-((len(returns) - 1 - steps) // period), 0)
        return returns[steps - period_counts * period] + period_counts * (returns[-1] - returns[-1 - period])

    def compute_optimal_action_mask(self, horizon: int) -> Array:
        """Return [episode step, pair]: whether the pair is optimal far from the end of `horizon`.

        There is one row if the episode step does not matter.
        """
        with self._lock:
            self._extend_returns(horizon, lambda fraction: None)
            if self._induction is None:
                return self._action_masks[self._episode_length]
            steps = min(horizon, self._induction.remaining_steps)
            if steps not in self._action_masks:
                if steps < self._induction.remaining_steps:
                    return OptimalReturnSolver(
                        self._model, self._start_distribution, self._episode_length
                    ).compute_optimal_action_mask(horizon)
                self._action_masks = {
                    steps: self._mark_optimal_actions(compute_action_values(self._induction))
                }
            return self._action_masks[steps]

    def _mark_optimal_actions(self, q_values: FloatArray) -> Array:
        by_state = q_values.reshape(len(q_values), -1, self._model.action_count)
        margin = (100 + self._period) * self._tolerance + 1e-13 * np.abs(q_values).max()
        return (by_state >= by_state.max(axis=2, keepdims=True) - margin).reshape(q_values.shape)

    def _require_memory(self, episode_length: int) -> None:
        required_bytes = episode_length * (
            18 * len(self._model.row_starts) + 56 * len(self._start_distribution)
        )
        require_memory(required_bytes, "this problem's optimal returns", "use shorter episodes")

    def _solve_fixed_length_episodes(self) -> None:
        """Solve an MDP that never terminates early. Its returns have the period `episode_length`."""
        episode_length = self._episode_length
        self._require_memory(episode_length)
        q_values = np.empty((episode_length, len(self._model.row_starts)))
        run_backward_induction(
            self._model,
            q_values,
            np.empty((2, len(self._start_distribution) + 1)),
            np.full(episode_length, math.inf),
        )
        values = q_values.reshape(episode_length, -1, self._model.action_count).max(axis=2)
        self._returns = np.concatenate([[0.0], values[::-1] @ self._start_distribution])
        self._action_masks[episode_length] = self._mark_optimal_actions(q_values)
        self._period = episode_length

    def _extend_returns(self, horizon: int, report_progress: Callable[[float], None]) -> None:
        """Extend `_returns` to `horizon` steps, or until its period is known."""
        if self._period or horizon < len(self._returns):
            return
        model = self._model
        start_distribution = self._start_distribution
        episode_length = self._episode_length
        if self._induction is None:
            self._require_memory(episode_length)
            truncation_step = (
                episode_length
                if episode_length
                and _find_reachable(model, start_distribution, episode_length + 1, True)[-1].any()
                else 0
            )
            reachable = _find_reachable(model, start_distribution, truncation_step or 1, truncation_step > 0)
            self._induction = create_backward_induction(
                model, start_distribution, reachable, truncation_step, self._tolerance
            )
        induction, initial_steps = self._induction, self._induction.remaining_steps
        steps_per_call = min(1 + _BACKUPS_PER_CALL // (induction.column_count * len(model.weights)), 100_000)
        while induction.remaining_steps < horizon and not induction.period:
            if (completed_steps := induction.remaining_steps - initial_steps) > 0:
                report_progress(
                    0.0 if completed_steps == steps_per_call else completed_steps / (horizon - initial_steps)
                )  # A fraction of 0 starts a progress task.
            extend_horizon(induction, min(horizon, induction.remaining_steps + steps_per_call))
        self._returns, self._period = (
            induction.optimal_returns[: induction.remaining_steps + 1],
            induction.period,
        )
