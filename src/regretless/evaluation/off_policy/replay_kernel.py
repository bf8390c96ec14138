"""The rejection sampling loop of `replay`. It calls the same policy kernels as the simulator and `Bandit`."""

import numpy as np

from regretless.core.types import Array, FloatArray
from regretless.engine.arm_selection import compute_probabilities, learn_outcome
from regretless.engine.initialization import create_policy_state, seed_policy_state
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.evaluation.data.logged_dataset import LoggedDataset, get_propensity_bound
from regretless.evaluation.off_policy.importance_weights import UNBOUNDED_WEIGHT
from regretless.features.flattening import flatten_contexts
from regretless.features.logged_contexts import decode_json_column
from regretless.features.vocabulary import Vocabulary
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    get_entry_point,
    offset_pointer,
)
from regretless.models.base import (
    RewardModel,
    RewardModelConfig,
    get_arm_features,
    set_arm_features,
    set_context,
    set_outcome_row,
)
from regretless.models.driver import ModelDriver, is_refit_due, request_columns
from regretless.models.memory_budget import grow_vocabularies_for_batch
from regretless.numerics.counter_rng import REWARD_STREAM, derive_run_key, draw_bits, sample_uniform
from regretless.policies.base import Task

_CHUNK_ROW_COUNT = 10_000  # Rows per encoded chunk and per kernel call. Ctrl-C is handled between calls.
_MAX_CACHED_ELEMENTS = 2**24  # Of the encoded chunks that are cached for later runs.

# The `contexts`, `known_column_counts`, `features` and `feature_offsets` of `ReplayBuffers`.
_EncodedChunk = tuple[FloatArray, Array, FloatArray, Array]


class ReplayBuffers(NativeStruct):
    """The inputs and accumulators of the replay kernel. Arrays of indices may be stored as floats."""

    # From `LoggedDataset` and its context-free `EligibleSets`, with the same shapes.
    chosen_arms: ExternalArray
    rewards: ExternalArray  # Scaled to [0, 1] if the task's rewards are bounded.
    propensities: ExternalArray
    set_indices: ExternalArray
    set_offsets: ExternalArray
    arm_indices: ExternalArray
    bound_offsets: ExternalArray
    bounds: ExternalArray
    min_propensity: float  # Lower propensity bounds are raised to this.
    max_steps: FixedInt  # A run stops after accepting this many rows.

    # The current chunk of rows, encoded for a contextual policy.
    chunk_start: FixedInt  # Its first row.
    column_count: FixedInt  # The width of `contexts`.
    arm_column_count: FixedInt  # The width of `features`.
    contexts: ExternalArray  # [chunk row, column]
    known_column_counts: ExternalArray  # [chunk row], the context columns that have occurred up to this row.
    features: ExternalArray  # [feature row, arm column], one row per eligible arm.
    feature_offsets: ExternalArray  # [chunk row], the row of `features` for its first eligible arm.

    # Accumulated over runs.
    acceptance_probabilities: ExternalArray  # [row], summed.
    max_acceptance_probability: float  # Over all eligible arms. Above 1 if an arm's bound was raised.
    expected_steps: float  # The sum of the acceptance rates c.
    policy_call_count: int  # Calls of `compute_probabilities`.


@jit_inline
def _get_eligible_arm(buffers: ReplayBuffers, row: int, position: int) -> int:
    return int(buffers.arm_indices[int(buffers.set_offsets[int(buffers.set_indices[row])]) + position])


@jit_inline
def _get_context(buffers: ReplayBuffers, row: int) -> FloatArray:
    return offset_pointer(buffers.contexts, (row - buffers.chunk_start) * buffers.column_count)


@jit_inline
def _get_logged_features(buffers: ReplayBuffers, row: int, position: int) -> FloatArray:
    return offset_pointer(
        buffers.features,
        (int(buffers.feature_offsets[row - buffers.chunk_start]) + position) * buffers.arm_column_count,
    )


@jit_inline
def _query_policy(state: PolicyState, buffers: ReplayBuffers, row: int, set_size: int) -> None:
    """Load a row's eligible arms, context and features, and compute the probabilities into `state.scores`."""
    for arm in range(state.arm_count):
        state.eligible[arm] = 0.0
    for position in range(set_size):
        state.eligible[_get_eligible_arm(buffers, row, position)] = 1.0
    state.eligible_count[0], state.is_masked = set_size, set_size < state.arm_count
    if state.model_address:
        set_context(state, _get_context(buffers, row))
        for position in range(set_size):
            set_arm_features(
                state, _get_eligible_arm(buffers, row, position), _get_logged_features(buffers, row, position)
            )
    compute_probabilities(state)
    buffers.policy_call_count += 1


@jit_inline
def _compute_acceptance_rate(state: PolicyState, buffers: ReplayBuffers, row: int, set_size: int) -> float:
    """Return c = 1 / max_a π(a) / max(bound(a), `min_propensity`), and update `max_acceptance_probability`.

    A contextual policy uses 1 in place of π(a). If c depended on the context, some contexts would be accepted
    more often than others.
    """
    max_clipped_ratio = max_ratio = 0.0
    for position in range(set_size):
        probability = 1.0 if state.model_address else state.scores[_get_eligible_arm(buffers, row, position)]
        bound = get_propensity_bound(buffers.bounds, int(buffers.bound_offsets[row]), position)
        max_clipped_ratio = max(max_clipped_ratio, probability / max(bound, buffers.min_propensity))
        max_ratio = max(max_ratio, probability / max(bound, 1 / UNBOUNDED_WEIGHT))
    buffers.max_acceptance_probability = max(
        buffers.max_acceptance_probability, max_ratio / max_clipped_ratio
    )
    return 1 / max_clipped_ratio


@jit_entry
def _replay_rows(
    state: PolicyState, buffers: ReplayBuffers, seed: int, run_index: int, start: int, stop: int
) -> int:
    """Accept each row from `start` to `stop` with probability c π(a) / p(a), and update the policy if accepted.

    Every row adds to `buffers.acceptance_probabilities` and `buffers.expected_steps`.

    Returns:
        The next row to process. It is less than `stop` if the run has reached `max_steps`, or if the caller must
        first refit or resize the reward model. The random draw depends only on the row, so a retry repeats it.
    """
    key, acceptance_rate, are_scores_current = derive_run_key(seed, run_index, REWARD_STREAM), 0.0, False
    for row in range(start, stop):
        if state.step >= buffers.max_steps or (state.model_address and is_refit_due(state)):
            return row
        set_index = int(buffers.set_indices[row])
        set_size = int(buffers.set_offsets[set_index + 1] - buffers.set_offsets[set_index])
        # A non-contextual policy's probabilities change only after an update or with the eligible set.
        are_scores_current = (
            are_scores_current and not state.model_address and set_index == buffers.set_indices[row - 1]
        )
        if not are_scores_current:
            _query_policy(state, buffers, row, set_size)
        if not are_scores_current or buffers.bound_offsets[row] != buffers.bound_offsets[row - 1]:
            acceptance_rate = _compute_acceptance_rate(state, buffers, row, set_size)
        arm = int(buffers.chosen_arms[row])
        acceptance_probability = acceptance_rate * state.scores[arm] / buffers.propensities[row]
        is_accepted = sample_uniform(draw_bits(key, row)) < acceptance_probability
        if is_accepted and state.model_address:
            if request_columns(
                state, int(buffers.known_column_counts[row - buffers.chunk_start]), buffers.arm_column_count
            ):
                return row
            set_outcome_row(state, _get_context(buffers, row), get_arm_features(state, arm))
        buffers.acceptance_probabilities[row] += acceptance_probability
        buffers.expected_steps += acceptance_rate
        if is_accepted:
            state.step += 1
            learn_outcome(state, arm, buffers.rewards[row], state.scores[arm], 0)
        are_scores_current = not is_accepted
    return stop


class ReplayRunner:
    """Replays one policy over one dataset any number of times, and accumulates the results in `buffers`."""

    def __init__(
        self,
        dataset: LoggedDataset,
        kernels: PolicyKernels,
        task: Task,
        model_config: RewardModelConfig | None,
        min_propensity: float,
        seed: int,
    ) -> None:
        self._dataset, self._kernels, self._task, self._seed = dataset, kernels, task, seed
        self._model_config = model_config
        self._vocabularies = [Vocabulary(), Vocabulary()]  # Of contexts, and of arm features.
        self._chunk_cache: dict[int, _EncodedChunk] = {}  # By first row.
        buffers = self.buffers = ReplayBuffers()
        eligible_sets = dataset.build_context_free_sets()
        buffers.set_indices, buffers.arm_indices = eligible_sets.set_indices, eligible_sets.arm_indices
        buffers.bounds = eligible_sets.bounds
        buffers.set_offsets = eligible_sets.set_offsets.astype(np.float64)
        buffers.bound_offsets = eligible_sets.bound_offsets.astype(np.float64)
        low, high = task.rewards if task.rewards.is_bounded else (0, 1)
        buffers.chosen_arms, buffers.propensities = dataset.chosen_arms, dataset.propensity
        buffers.min_propensity = min_propensity
        buffers.rewards = (dataset.reward - low) / (high - low)
        buffers.acceptance_probabilities = np.zeros(len(dataset))
        buffers.max_steps = task.horizon or len(dataset)

    def run_replay(self, run_index: int, start: int = 0) -> tuple[int, int]:
        """Replay a new policy state for at most one pass, from row `start` and wrapping around at the end.

        Returns:
            The number of rows accepted, and the number of rows processed.
        """
        state = create_policy_state(self._kernels, self._task, 1, 0.0)
        buffers, row_count, used_row_count = self.buffers, len(self._dataset), 0
        seed_policy_state(state, self._seed, run_index)
        driver = ModelDriver(state, self._model_config) if self._model_config else None
        replay_rows = get_entry_point(_replay_rows)
        while used_row_count < row_count and state.step < buffers.max_steps:
            row = (start + used_row_count) % row_count
            buffers.chunk_start = row - row % _CHUNK_ROW_COUNT
            if driver:
                buffers.contexts, buffers.known_column_counts, buffers.features, buffers.feature_offsets = (
                    self._get_chunk(driver.model, buffers.chunk_start)
                )
                buffers.column_count = buffers.contexts.shape[1]
                buffers.arm_column_count = buffers.features.shape[1]
                driver.run_maintenance()
                driver.resize(
                    int(buffers.known_column_counts[row - buffers.chunk_start]), buffers.arm_column_count
                )
            stop = min(buffers.chunk_start + _CHUNK_ROW_COUNT, row_count, row + row_count - used_row_count)
            used_row_count += (
                replay_rows(state.address, buffers.address, self._seed, run_index, row, stop) - row
            )
        return state.step, used_row_count

    def _get_chunk(self, model: RewardModel, chunk_start: int) -> _EncodedChunk:
        """Return a chunk, re-encoded if the vocabularies have grown: a run that wraps around reads all columns."""
        chunk = self._chunk_cache.get(chunk_start)
        if chunk is None or (chunk[0].shape[1], chunk[2].shape[1]) != tuple(map(len, self._vocabularies)):
            chunk = self._chunk_cache[chunk_start] = self._encode_chunk(model, chunk_start)
            if (
                sum(cached[0].size + cached[2].size for cached in self._chunk_cache.values())
                > _MAX_CACHED_ELEMENTS
            ):
                self._chunk_cache = {chunk_start: chunk}
        return chunk

    def _encode_chunk(self, model: RewardModel, chunk_start: int) -> _EncodedChunk:
        dataset = self._dataset
        rows = np.arange(chunk_start, min(chunk_start + _CHUNK_ROW_COUNT, len(dataset)))
        contexts = flatten_contexts(dataset.get_contexts(rows) if dataset.get_contexts else None, len(rows))
        feature_rows, feature_offsets = list[object](), np.zeros(len(rows), np.int64)
        if dataset.arm_features is not None:
            eligible_sets = dataset.eligible_sets
            set_sizes = np.diff(eligible_sets.set_offsets)[eligible_sets.set_indices[rows]].tolist()
            offsets: dict[tuple[str | None, int], int] = {}  # Rows with equal features share them.
            texts = dataset.arm_features[rows]
            for row, (text, set_size) in enumerate(zip(texts, set_sizes, strict=True)):
                if (text, set_size) not in offsets:
                    offsets[text, set_size] = len(feature_rows)
                    decoded = decode_json_column(texts[row : row + 1])[0] or []
                    # Pad or truncate, since the kernel reads one feature row per eligible arm.
                    feature_rows += (decoded + [None] * set_size)[:set_size]
                feature_offsets[row] = offsets[text, set_size]
        features = flatten_contexts(feature_rows)
        self._vocabularies, (known_column_counts, _) = grow_vocabularies_for_batch(
            model, self._vocabularies, [contexts, features]
        )
        context_vocabulary, feature_vocabulary = self._vocabularies
        return (
            context_vocabulary.encode_batch(contexts),
            known_column_counts,
            feature_vocabulary.encode_batch(features),
            feature_offsets,
        )
