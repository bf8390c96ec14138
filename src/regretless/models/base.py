"""The interface between a contextual policy's reward model and the code that runs it.

A reward model has three parts: a `RewardModelConfig`, which a policy returns; `predict` and `learn` kernels,
which read their input from the `ModelHeader`; and a `RewardModel`, which does what needs Python. The simulator,
`Bandit` and replay use a model only through `models.driver`. `models.linear` is the built-in implementation.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, Protocol

from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.arm_selection import learn_outcome
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    create_struct_cast,
    get_entry_point,
    offset_pointer,
)

_MAX_BATCH_ROWS = 4096  # Per kernel call, which cannot be interrupted.


class ModelHeader(NativeStruct):
    """The model-independent state that kernels share. Missing inputs are NaN.

    `PolicyState.model_address` is its address.
    """

    # Written by the driver.
    column_count: FixedInt  # The number of context columns.
    arm_column_count: FixedInt  # The number of arm feature columns.
    row: ExternalArray  # [column_count + arm_column_count] The context, then the chosen arm's features.
    arm_rows: ExternalArray  # [arm, arm_column_count] The features of each eligible arm, for `predict`.
    required_column_count: int  # The column counts that the next resize must reach.
    required_arm_column_count: int
    batch_contexts: ExternalArray  # [batch_size, column_count] The contexts of a batch of decisions.
    batch_size: FixedInt
    batch_index: int  # The index in `batch_contexts` of the context to predict for.

    # Written by the model.
    model_address: FixedInt  # Of the struct that holds the model's parameters.
    next_refit: FixedInt  # The `PolicyState.update_count` at which `RewardModel.refit` is due; 0 for never.
    reads_batch: FixedInt  # Whether `predict` reads `batch_contexts`, so that a batch need not set `row`.


class OutcomeBatch(NativeStruct):
    """Encoded outcomes to learn. The arrays may have more columns than the model has so far."""

    is_pending: FixedInt  # 1 if each outcome reduces its arm's pending count, and otherwise 0.
    column_count: FixedInt
    arm_column_count: FixedInt
    contexts: ExternalArray  # [row, column_count]
    features: ExternalArray  # [row, arm_column_count]
    arm_indices: ExternalArray  # [row]
    rewards: ExternalArray  # [row]


_cast_to_header = create_struct_cast(ModelHeader)


@jit_inline
def get_header(state: PolicyState) -> ModelHeader:
    """Return the header of the reward model that is attached to `state`."""
    header: ModelHeader = _cast_to_header(state.model_address)
    return header


@jit_inline
def set_context(state: PolicyState, context: FloatArray) -> None:
    """Copy the columns of `context` that the model has into the input row."""
    header = get_header(state)
    for column in range(header.column_count):
        header.row[column] = context[column]


@jit_inline
def get_arm_features(state: PolicyState, arm_index: int) -> FloatArray:
    """Return a pointer to the features of an arm in `ModelHeader.arm_rows`."""
    header = get_header(state)
    return offset_pointer(header.arm_rows, arm_index * header.arm_column_count)


@jit_inline
def set_arm_features(state: PolicyState, arm_index: int, features: FloatArray) -> None:
    """Set the features of an eligible arm for the next prediction."""
    arm_row = get_arm_features(state, arm_index)
    for column in range(get_header(state).arm_column_count):
        arm_row[column] = features[column]


@jit_inline
def set_all_arm_features(state: PolicyState, features: FloatArray) -> None:
    """Set the features [arm, arm_column_count] of all arms for the next prediction."""
    header = get_header(state)
    for index in range(state.arm_count * header.arm_column_count):
        header.arm_rows[index] = features[index]


@jit_inline
def set_outcome_row(state: PolicyState, context: FloatArray, features: FloatArray) -> None:
    """Set the input row for the next update from a `context` and the chosen arm's `features`."""
    set_context(state, context)
    header = get_header(state)
    for column in range(header.arm_column_count):
        header.row[header.column_count + column] = features[column]


@jit_inline
def load_outcome_row(state: PolicyState, batch: OutcomeBatch, index: int) -> None:
    """Set the input row for the next update from row `index` of `batch`."""
    context = offset_pointer(batch.contexts, index * batch.column_count)
    set_outcome_row(state, context, offset_pointer(batch.features, index * batch.arm_column_count))


@jit_entry
def _learn_outcomes(state: PolicyState, batch: OutcomeBatch, start: int, stop: int) -> None:
    """Run the policy's `learn` kernel once for each of the rows `start` to `stop` of `batch`."""
    for index in range(start, stop):
        load_outcome_row(state, batch, index)
        learn_outcome(state, int(batch.arm_indices[index]), batch.rewards[index], 1.0, batch.is_pending)


class RewardModel(Protocol):
    """The Python side of a reward model. Subclass it to inherit the methods that have a default.

    Attributes:
        policy_state: The single-lane policy state that the model is attached to.
        column_count: The number of context columns. It starts at 0.
        arm_column_count: The number of arm feature columns. It starts at 0.
        shared: Whether all arms share one set of parameters. A resize or a refit may change it.
    """

    policy_state: PolicyState
    column_count: int
    arm_column_count: int
    shared: bool

    def predict(self) -> tuple[FloatArray, FloatArray]:
        """Return each arm's predicted reward for the header's input, and the standard deviation of each."""

    def resize(self, column_count: int, arm_column_count: int) -> None:
        """Grow to these column counts. The new columns were missing in all rows that were learned so far."""

    def clear_arm(self, arm_index: int) -> None:
        """Reset the parameters of one arm to the prior."""

    def estimate_bytes(self, column_count: int, arm_column_count: int, *, keep_sharing: bool = False) -> int:
        """Return the peak memory at these column counts.

        `keep_sharing` assumes that `shared` keeps its value, as it does if the first row has no arm features.
        """

    def get_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return copies of the JSON values and of the arrays that `set_state` needs, by stored key."""

    def set_state(self, values: Mapping[str, Any], arrays: Mapping[str, Array], origins: IntArray) -> None:
        """Restore a `get_state` result. `origins` holds each arm's index in it, or -1 for a new arm.

        Raises:
            InputError: The state belongs to an incompatible model.
        """

    def refit(self) -> None:
        """Do the work that is due at `ModelHeader.next_refit`, and advance or clear that field."""
        return

    def open_prediction_batch(self, row_count: int) -> contextlib.AbstractContextManager[int]:
        """Prepare for `row_count` consecutive predictions, and yield the maximum `ModelHeader.batch_size`.

        Within the context, a model may replace its `predict` kernel and set `ModelHeader.reads_batch`.
        """
        return contextlib.nullcontext(_MAX_BATCH_ROWS)

    def reserve_columns(self, column_counts: list[IntArray]) -> None:
        """Optionally resize ahead of a batch update, given the two column counts after each of its rows."""
        return

    def update_batch(self, batch: OutcomeBatch, start: int, stop: int) -> None:
        """Learn rows `start` to `stop`, which need no resize or refit. Work may be left to `flush_updates`."""
        get_entry_point(_learn_outcomes)(self.policy_state.address, batch.address, start, stop)

    def flush_updates(self) -> None:
        """Complete the work that `update_batch` deferred. It is called before any prediction or refit."""
        return

    def estimate_featured_rows(self) -> int:
        """Estimate how many learned rows had arm features, for a saved bandit that lacks that count."""
        return self.policy_state.update_count if self.arm_column_count else 0

    def validate_memory(
        self, column_count: int, arm_column_count: int, *, keep_sharing: bool = False
    ) -> None:
        """Raise `InputError` if `estimate_bytes` exceeds the available memory."""
        required_bytes = self.estimate_bytes(column_count, arm_column_count, keep_sharing=keep_sharing)
        require_memory(required_bytes, "this model", "use fewer arms or features, or one shared model")


class RewardModelConfig(Protocol):
    """The immutable, hashable settings of a reward model, and its factory."""

    @property
    def requires_arm_features(self) -> bool:
        """Whether the model distinguishes arms only by their features."""

    @property
    def has_refits(self) -> bool:
        """Whether an update can trigger `RewardModel.refit`, and so take much longer than usual."""

    def build_kernels(self, forgetting: float) -> ModelKernels:
        """Return the kernels: `learn`, and `predict`, which sets `posterior_mean` and `posterior_std`."""

    def create_model(self, state: PolicyState, header: ModelHeader) -> RewardModel:
        """Return a model without columns or data, having set the fields of `header` that a model writes."""

    def estimate_bytes(self, arm_count: int, column_count: int, arm_column_count: int) -> int:
        """Return the peak memory of a model of these dimensions."""

    def validate_state(
        self, values: Mapping[str, Any], arrays: Mapping[str, Array], arm_count: int, update_count: int
    ) -> None:
        """Raise `InvalidStateError` unless `RewardModel.get_state` could have returned `values` and `arrays`."""
