"""The learner of a contextual bandit: encodes contexts and arm features, and runs the simulator's kernels."""

import contextlib
import typing
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from regretless.core.errors import InputError
from regretless.core.stored_values import require_keys
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.arm_selection import compute_probabilities, learn_outcome
from regretless.engine.policy_state import PolicyState
from regretless.features.flattening import (
    MAX_FEATURE_MAGNITUDE,
    NAMED_FORM,
    ContextBatch,
    flatten_context,
    flatten_contexts,
    get_form,
)
from regretless.features.row_encoder import create_row_encoder, try_encode_rows
from regretless.features.vocabulary import ESTABLISHED_FORM_ROW_COUNT, Vocabulary
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import get_entry_point
from regretless.live.argument_types import Context, ConvertedContexts, FeaturesByIndex
from regretless.live.arms import EligibleSet
from regretless.live.learner import (
    BatchBuffers,
    Learner,
    Setup,
    Statistics,
    sample_pending_arm,
    select_batch_row,
)
from regretless.models.base import RewardModel, RewardModelConfig, get_header
from regretless.models.driver import ModelDriver, is_refit_due, load_batch_context
from regretless.models.memory_budget import (
    grow_vocabularies_for_batch,
    grow_vocabularies_for_row,
    limit_vocabularies,
)
from regretless.policies.contextual.base import ContextualPolicy

_VALUE_TOO_LARGE, _REFIT_DUE = -1, 1  # Status codes of the kernels.
_CHUNK_VALUE_COUNT = 1_000_000  # A batch is encoded in chunks of about this many values.


@jit_inline
def _has_oversized_value(values: FloatArray, count: int) -> bool:
    """Return whether any of the first `count` values exceeds `MAX_FEATURE_MAGNITUDE` in magnitude."""
    found = False
    for i in range(count):
        found |= abs(values[i]) > MAX_FEATURE_MAGNITUDE
    return found


@jit_entry(nogil=False)
def _choose_arm(state: PolicyState) -> tuple[int, float]:
    """Choose for the model's input buffers. Return the arm index and its probability, or `_VALUE_TOO_LARGE`."""
    header = get_header(state)
    arm_value_count = state.arm_count * header.arm_column_count
    if _has_oversized_value(header.row, header.column_count) or _has_oversized_value(
        header.arm_rows, arm_value_count
    ):
        return _VALUE_TOO_LARGE, 0.0
    compute_probabilities(state)
    return sample_pending_arm(state), state.probability[0]


@jit_entry(nogil=False)
def _has_oversized_row(state: PolicyState) -> bool:
    """Return whether the row to be learned (the context, then the arm's features) has an oversized value."""
    header = get_header(state)
    return _has_oversized_value(header.row, header.column_count + header.arm_column_count)


@jit_entry(nogil=False)
def _update_arm(state: PolicyState, arm_index: int, reward: float) -> int:
    """Learn the row in the model's input buffer. Return `_VALUE_TOO_LARGE`, `_REFIT_DUE` or 0."""
    if _has_oversized_row(state):
        return _VALUE_TOO_LARGE
    learn_outcome(state, arm_index, reward, 1.0, 1)
    return _REFIT_DUE if is_refit_due(state) else 0


@jit_entry
def _select_arms(
    state: PolicyState,
    buffers: BatchBuffers,
    offset: int,
    row_count: int,
    mask_count: int,
    return_vectors: int,
) -> None:
    """Make the decisions for the model's current chunk of `row_count` rows, which starts at row `offset`."""
    for index in range(row_count):
        load_batch_context(state, index)
        select_batch_row(state, buffers, offset + index, mask_count, return_vectors)


def _has_arm_features(row_count: int, features: list[Context | None] | None) -> bool:
    """Return whether any row has arm features. An empty batch counts as having them."""
    return not row_count or any(row is not None for row in features or ())


def _count_forms(contexts: ConvertedContexts | None) -> Counter[int]:
    """Count the rows of each form in `contexts`, excluding rows that are None."""
    if contexts is None or isinstance(contexts, list):
        return Counter(get_form(context) for context in contexts or () if context is not None)
    return +Counter({contexts.shape[1] if isinstance(contexts, np.ndarray) else NAMED_FORM: len(contexts)})


def _get_model_config(setup: Setup) -> RewardModelConfig:
    return typing.cast(ContextualPolicy, setup.policy).get_model_config(setup.task)


def validate_model_statistics(setup: Setup, statistics: Statistics) -> None:
    """Raise `InvalidStateError` unless `statistics` holds a valid state of the policy's reward model."""
    values, _, arrays = statistics
    require_keys(values, ("model", "contexts", "features"))
    _get_model_config(setup).validate_state(values["model"], arrays, setup.task.arms, values["updates"])


def _restore_vocabularies(model: RewardModel, statistics: Statistics) -> list[Vocabulary]:
    """Return the vocabularies of contexts and of arm features that belong to a restored model."""
    values = statistics.values
    return [
        Vocabulary.from_stored(values["contexts"], model.column_count, model.policy_state.update_count),
        Vocabulary.from_stored(values["features"], model.arm_column_count, model.estimate_featured_rows()),
    ]


class ContextualLearner(Learner):
    """Runs a contextual policy. Only updates add columns, so choosing and reading change no statistics."""

    def __init__(
        self, setup: Setup, statistics: Statistics | None = None, source_indices: Sequence[int] = ()
    ) -> None:
        super().__init__(setup, statistics, source_indices)
        self._buffers.probabilities_cacheable = False
        config = _get_model_config(setup)
        self._driver = ModelDriver(self._state, config)
        self._always_requires_features = config.requires_arm_features
        self._model = self._driver.model
        self._vocabularies = [Vocabulary(), Vocabulary()]  # For contexts, then for arm features.
        if statistics and self._state.update_count:
            values = statistics.values
            self._driver.set_state(values["model"], statistics.shared, np.array(source_indices, np.int64))
            self._vocabularies = _restore_vocabularies(self._model, statistics)
            limit_vocabularies(self._model, self._vocabularies)  # There may be more arms now, or less memory.
        self._is_shared = self._model.shared
        self._bind_model_buffers()

    def _get_entry_kernels(self) -> tuple[Callable[..., object], Callable[..., object]]:
        return _choose_arm, _update_arm

    def _bind_model_buffers(self) -> None:
        """Rebuild the encoders and the views of the model's input buffers, which move when the model grows."""
        if self._is_shared != self._model.shared:  # The memory per column has changed.
            self._is_shared = self._model.shared
            with contextlib.suppress(InputError):  # The columns that exist are allocated already.
                limit_vocabularies(self._model, self._vocabularies)
        header = self._driver.header
        row = header.row.data
        self._context_buffer, self._feature_buffer = row[: header.column_count], row[header.column_count :]
        self._arm_rows = header.arm_rows.ravel()
        self._encode_context, self._encode_features = map(create_row_encoder, self._vocabularies)
        self._context_counts, self._feature_counts = (
            vocabulary.form_counts for vocabulary in self._vocabularies
        )
        self._uses_features = bool(len(self._feature_buffer) or self._always_requires_features)

    def export_statistics(self) -> Statistics:
        values, per_arm, _ = super().export_statistics()
        model, arrays = self._model.get_state()
        contexts, features = (vocabulary.to_stored() for vocabulary in self._vocabularies)
        return Statistics(
            values | {"model": model, "contexts": contexts, "features": features}, per_arm, arrays
        )

    def _require_features(self, has_features: bool) -> None:
        if self._always_requires_features and not has_features:
            raise InputError(
                f"{self._setup.policy.spec} distinguishes arms only by their features; pass them with features="
            )

    def requires_features(self) -> bool:
        """Return whether a request without arm features is rejected.

        It is if the policy requires them, or if the learned rows with features outnumber the others by a
        factor of `ESTABLISHED_FORM_ROW_COUNT`.
        """
        feature_row_count = self._feature_counts.total()
        is_dominant = feature_row_count >= ESTABLISHED_FORM_ROW_COUNT * max(
            self._state.update_count - feature_row_count, 1
        )
        return bool(self._always_requires_features or (is_dominant and len(self._feature_buffer)))

    def postpone_form_validation(self) -> None:
        for vocabulary in self._vocabularies:
            for form, row_count in vocabulary.form_counts.items():
                if row_count == ESTABLISHED_FORM_ROW_COUNT:
                    vocabulary.form_counts[form] -= 1

    def find_accepted_rows(self, contexts: list[Any], features: list[Context | None] | None) -> Array:
        """Return booleans [row]: whether `choose` accepts the context with the eligible arms' `features`."""
        forms = np.array([*map(get_form, contexts)], np.int64)
        if features is None:
            features_accepted = not self.requires_features()
        else:
            features_accepted = all(map(self._vocabularies[1].accepts_form, map(get_form, features)))
        accepted_forms = [*filter(self.context_vocabulary.accepts_form, np.unique(forms).tolist())]
        return np.isin(forms, accepted_forms) & features_accepted

    @property
    def context_vocabulary(self) -> Vocabulary:
        return self._vocabularies[0]

    def _encode_arm_features(self, features: FeaturesByIndex | None) -> None:
        """Validate the eligible arms' `features`, and encode them into the model's input buffer."""
        self._require_features(features is not None)
        if features is None and self.requires_features():
            raise InputError(
                f"this bandit learned {self._feature_counts.total():,} of its {self._state.update_count:,} rewards "
                "with arm features and this request has none; pass them with features="
            )
        self._arm_rows.fill(np.nan)
        buffer, column_count, encode = self._arm_rows.data, len(self._feature_buffer), self._encode_features
        has_mixed_forms = len(self._feature_counts) > 1
        for arm_index, arm_features in (features or {}).items():
            start = arm_index * column_count
            if not encode(arm_features, buffer[start : start + column_count]) or has_mixed_forms:
                self._vocabularies[1].validate_form(get_form(arm_features))

    def _validate_values(self, *contexts: Context | None) -> None:
        """Raise `InputError` for the first invalid value in `contexts`. The kernels only report a status."""
        for context in contexts:
            flatten_context(context)

    def choose(
        self, eligible_set: EligibleSet, context: Context | None, features: FeaturesByIndex | None
    ) -> tuple[int, float]:
        if not self._encode_context(context, self._context_buffer) or len(self._context_counts) > 1:
            self._vocabularies[0].validate_form(get_form(context))
        if features is not None or self._uses_features:
            self._encode_arm_features(features)
        if eligible_set is not self._eligible_set:
            self._set_eligible_arms(eligible_set)
        choice: tuple[int, float] = self._choose_kernel(self._state_address)
        if choice[0] == _VALUE_TOO_LARGE:
            self._validate_values(context, *(features or {}).values())
        return choice

    def update(
        self,
        active_set: EligibleSet,
        arm_index: int,
        reward: float,
        probability: float,
        context: Context | None,
        features: Context | None,
    ) -> None:
        if features is None and not self._uses_features:  # Saves a call in the common case.
            is_complete = self._encode_context(context, self._context_buffer)
        else:
            is_complete = self._encode_row(context, features)
        form = get_form(context)
        # The second row of a form may extend the limit on columns.
        row_count = 0 if context is None else self._context_counts[form]
        is_second_row = row_count == 1 or (
            features is not None and self._feature_counts[get_form(features)] == 1
        )
        if is_second_row or not is_complete:
            try:
                if is_second_row or features is not None or not self._vocabularies[0].try_add_names(context):
                    self._vocabularies = grow_vocabularies_for_row(
                        self._model, self._vocabularies, context, features
                    )
            finally:  # The model must match the vocabularies, even after a KeyboardInterrupt.
                self._resize_model()
            self._encode_row(context, features)
        if (status := self._update_kernel(self._state_address, arm_index, reward)) == _VALUE_TOO_LARGE:
            self._validate_values(context, features)
        if context is not None:
            self._context_counts[form] = row_count + 1
        if features is not None:
            self._feature_counts[get_form(features)] += 1
        if status == _REFIT_DUE:
            try:
                self._driver.run_maintenance()
            finally:
                self._bind_model_buffers()

    def _encode_row(self, context: Context | None, features: Context | None) -> bool:
        """Encode the row to be learned, and return whether the model has a column for each of its values."""
        is_complete = self._encode_context(context, self._context_buffer)
        if features is not None or self._uses_features:
            self._require_features(features is not None)
            is_complete &= self._encode_features(features, self._feature_buffer)
        return is_complete

    def _resize_model(self) -> None:
        self._driver.resize(*map(len, self._vocabularies))
        self._bind_model_buffers()

    def validate_inputs(
        self, contexts: ConvertedContexts | None, features: list[Context | None] | None
    ) -> None:
        if not (isinstance(contexts, list) and len(contexts) == 1 and features):
            row_count = len(features or () if contexts is None else contexts)
            self._require_features(_has_arm_features(row_count, features))
            grow_vocabularies_for_batch(
                self._model,
                self._vocabularies,
                [flatten_contexts(contexts, row_count), flatten_contexts(features, row_count)],
            )
        elif not self._encode_row(contexts[0], features[0]) or get_entry_point(_has_oversized_row)(
            self._state_address
        ):
            grow_vocabularies_for_row(self._model, self._vocabularies, contexts[0], features[0])

    def _encode_chunks(self, vocabulary: Vocabulary, batch: ContextBatch) -> Iterator[FloatArray]:
        chunk_size = _CHUNK_VALUE_COUNT // (1 + sum(map(len, self._vocabularies)))
        for start in range(0, len(batch.values), chunk_size):
            yield vocabulary.encode_batch(batch.select_rows(slice(start, start + chunk_size)))

    def update_batch(
        self,
        active_set: EligibleSet,
        arm_indices: IntArray,
        rewards: FloatArray,
        probabilities: FloatArray,
        contexts: ConvertedContexts | None,
        features: list[Context | None] | None,
        *,
        were_pending: bool,
    ) -> None:
        row_count, model = len(arm_indices), self._model
        self._require_features(_has_arm_features(row_count, features))
        form_counts = [_count_forms(contexts), _count_forms(features)]
        has_fixed_columns = True  # Whether each form has had the two rows that set its columns.
        for vocabulary, counts in zip(self._vocabularies, form_counts, strict=True):
            has_fixed_columns &= all(vocabulary.form_counts[form] > 1 for form in counts)
            # A warm start is validated like a request. A pending decision's form was already accepted.
            if counts and not were_pending:
                vocabulary.validate_form(counts.most_common(1)[0][0])
        column_counts = model.column_count, model.arm_column_count
        encoders = self._encode_context, self._encode_features
        encoded_rows = [
            try_encode_rows(*arguments, row_count, require_known_names=True)
            for arguments in zip(encoders, column_counts, (contexts, features), strict=True)
        ]
        chunks: Iterable[Any]
        if has_fixed_columns and all(rows is not None for rows in encoded_rows):
            chunks, row_column_counts = [encoded_rows], [np.full(row_count, count) for count in column_counts]
            for vocabulary, counts in zip(self._vocabularies, form_counts, strict=True):
                vocabulary.form_counts.update(counts)
        else:
            batches = [flatten_contexts(contexts, row_count), flatten_contexts(features, row_count)]
            self._vocabularies, row_column_counts = grow_vocabularies_for_batch(
                model, self._vocabularies, batches
            )
            chunks = zip(*map(self._encode_chunks, self._vocabularies, batches, strict=False), strict=True)
        try:
            self._driver.update_batch(chunks, row_column_counts, arm_indices, rewards, were_pending)
        finally:  # The model must match the vocabularies, even after a KeyboardInterrupt.
            self._resize_model()

    def _select_batch_rows(
        self,
        row_count: int,
        mask_count: int,
        return_vectors: bool,
        contexts: ConvertedContexts | None,
        features: FeaturesByIndex | None,
    ) -> None:
        vocabulary = self._vocabularies[0]
        encoded_rows = try_encode_rows(
            self._encode_context, len(vocabulary), contexts, row_count, require_known_names=False
        )
        if encoded_rows is not None:
            chunks: Iterable[FloatArray] = [encoded_rows]
        else:
            chunks = self._encode_chunks(vocabulary, flatten_contexts(contexts, row_count))
        for form in _count_forms(contexts):
            vocabulary.validate_form(form)
        self._encode_arm_features(features)
        if np.any(np.abs(self._arm_rows) > MAX_FEATURE_MAGNITUDE):
            self._validate_values(*(features or {}).values())

        def select_arms(offset: int, chunk_size: int) -> None:
            get_entry_point(_select_arms)(
                self._state_address, self._buffers_address, offset, chunk_size, mask_count, return_vectors
            )

        self._driver.predict_batch(chunks, row_count, select_arms)

    def compute_estimates(
        self, context: Context | None, features: FeaturesByIndex | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return each arm's predicted scaled reward in `context`, and its posterior standard deviation."""
        self._validate_values(context, *(features or {}).values())
        self._vocabularies[0].validate_form(get_form(context))
        self._encode_context(context, self._context_buffer)
        self._encode_arm_features(features)
        self._state.eligible[:], self._eligible_set = 1, None
        return self._model.predict()
