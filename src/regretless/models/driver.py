"""The driver through which the simulator, `Bandit` and replay run any `RewardModel`.

Kernels cannot resize or refit a model. A compiled loop calls `request_columns` before each update and
`is_refit_due` after it. If either is true, it returns to Python, calls `ModelDriver.run_maintenance` and resumes.
"""

import bisect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.models.base import ModelHeader, OutcomeBatch, RewardModelConfig, get_header, set_context


@jit_inline
def request_columns(state: PolicyState, column_count: int, arm_column_count: int) -> bool:
    """Record the column counts of the next row to learn, and return whether the model must be resized first."""
    header = get_header(state)
    header.required_column_count, header.required_arm_column_count = column_count, arm_column_count
    return bool(column_count > header.column_count or arm_column_count > header.arm_column_count)


@jit_inline
def is_refit_due(state: PolicyState) -> bool:
    """Return whether the model must be refitted before its next prediction or update."""
    return bool(0 < get_header(state).next_refit <= state.update_count)


@jit_inline
def load_batch_context(state: PolicyState, index: int) -> None:
    """Make context `index` of the current `ModelDriver.predict_batch` call the input of the next prediction."""
    header = get_header(state)
    header.batch_index = index
    if not header.reads_batch:
        set_context(state, offset_pointer(header.batch_contexts, index * header.column_count))


class ModelDriver:
    """Creates a reward model, attaches it to a single-lane policy state, and schedules resizes and refits.

    Attributes:
        header: The model's input buffers. They are reallocated whenever a column count changes.
        model: The reward model. Only the driver may call the methods that change its column counts.
    """

    def __init__(self, state: PolicyState, config: RewardModelConfig) -> None:
        self._state, self.header = state, ModelHeader()
        state.model_address = self.header.address
        self.model = config.create_model(state, self.header)
        self._allocate_inputs()

    def _allocate_inputs(self) -> None:
        header, model = self.header, self.model
        header.row = np.zeros(model.column_count + model.arm_column_count)
        header.arm_rows = np.zeros((self._state.arm_count, model.arm_column_count))
        header.column_count, header.arm_column_count = model.column_count, model.arm_column_count

    def resize(self, column_count: int, arm_column_count: int) -> None:
        """Grow the model and its input buffers to at least these column counts."""
        header = self.header
        if column_count > header.column_count or arm_column_count > header.arm_column_count:
            try:
                self.model.resize(
                    max(column_count, header.column_count), max(arm_column_count, header.arm_column_count)
                )
            finally:
                self._allocate_inputs()

    def run_maintenance(self) -> None:
        """Refit the model if that is due, and then resize it to the counts that `request_columns` recorded."""
        header = self.header
        if 0 < header.next_refit <= self._state.update_count:
            self.model.flush_updates()
            self.model.refit()
        self.resize(header.required_column_count, header.required_arm_column_count)

    def set_state(self, values: Mapping[str, Any], arrays: Mapping[str, Array], origins: IntArray) -> None:
        """Call `RewardModel.set_state`, and size the input buffers to the restored columns."""
        self.model.set_state(values, arrays, origins)
        self._allocate_inputs()

    def predict_batch(
        self, chunks: Iterable[FloatArray], row_count: int, select_arms: Callable[[int, int], None]
    ) -> None:
        """Run a selection kernel over a batch of contexts.

        Args:
            chunks: Consecutive arrays [row, column] of encoded contexts.
            row_count: The total number of rows in `chunks`.
            select_arms: Called with the overall index of a first row and a number of rows. For each index
                below that number, in order, it calls `load_batch_context` and runs the `predict` kernel once.
        """
        header, offset = self.header, 0
        try:
            with self.model.open_prediction_batch(row_count) as max_batch_size:
                for chunk in chunks:
                    for start in range(0, len(chunk), max_batch_size):
                        header.batch_contexts = chunk[start : start + max_batch_size]
                        header.batch_size = len(header.batch_contexts)
                        select_arms(offset + start, header.batch_size)
                    offset += len(chunk)
        finally:
            header.references.pop("batch_contexts", None)

    def update_batch(
        self,
        chunks: Iterable[tuple[FloatArray, ...]],
        column_counts: list[IntArray],
        arm_indices: IntArray,
        rewards: FloatArray,
        were_pending: bool,
    ) -> None:
        """Learn outcomes in order, with the resizes and refits that single updates would have.

        Args:
            chunks: Consecutive pairs of arrays [row, column]: encoded contexts and arm features.
            column_counts: The numbers of context columns and of arm feature columns after each row.
            arm_indices: The chosen arm of each row.
            rewards: The scaled reward of each row.
            were_pending: Whether the outcomes belong to pending decisions.
        """
        batch, offset = OutcomeBatch(), 0
        batch.is_pending = were_pending
        try:
            if len(arm_indices):
                try:
                    self.model.reserve_columns(column_counts)
                finally:
                    self._allocate_inputs()
            for batch.contexts, batch.features in chunks:
                batch.column_count, batch.arm_column_count = batch.contexts.shape[1], batch.features.shape[1]
                rows = slice(offset, offset + len(batch.contexts))
                batch.arm_indices, batch.rewards = arm_indices[rows].astype(np.float64), rewards[rows]
                self._update_chunk(batch, *(counts[rows] for counts in column_counts))
                offset = rows.stop
        finally:  # Even after KeyboardInterrupt, the predictions must follow from the rows that were learned.
            self.model.flush_updates()

    def _update_chunk(
        self, batch: OutcomeBatch, column_counts: IntArray, arm_column_counts: IntArray
    ) -> None:
        """Learn `batch` in segments, each of which ends where a resize or a refit is due."""
        header, start = self.header, 0
        while start < len(column_counts):
            self.resize(int(column_counts[start]), int(arm_column_counts[start]))
            stop = min(
                bisect.bisect_right(column_counts, header.column_count),
                bisect.bisect_right(arm_column_counts, header.arm_column_count),
            )
            if header.next_refit:
                stop = min(stop, start + max(header.next_refit - self._state.update_count, 1))
            self.model.update_batch(batch, start, stop)
            self.run_maintenance()
            start = stop
