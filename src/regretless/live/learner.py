"""The numerical state of a live bandit, which runs the simulator's kernels on a single lane.

`Bandit` owns the labels, the ids, the lock and the log, and validates and scales rewards. A learner works
with arm indices and scaled rewards. A call that raises must leave the learner unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.arm_selection import compute_probabilities, learn_outcome, sample_arm
from regretless.engine.bandit_statistics import COUNTER_SCHEMA, build_arm_schema, get_arm_arrays
from regretless.engine.initialization import (
    compute_array_lengths,
    create_policy_state,
    refresh_policy_state,
    seed_policy_state,
)
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import ExternalArray, NativeStruct, get_entry_point, offset_pointer
from regretless.live.argument_types import Context, ConvertedContexts, FeaturesByIndex
from regretless.live.arms import EligibleSet
from regretless.policies.base import Policy, Task
from regretless.policies.plain import PlainPolicy
from regretless.storage.log_format import MAX_LOGGED_PROBABILITIES


class Statistics(NamedTuple):
    """A learner's state by stored key. It is saved, so the meaning of a key must never change."""

    values: dict[str, Any]  # JSON-compatible values.
    per_arm: dict[str, Array]  # The first axis is the arm index.
    shared: dict[str, Array]  # The arrays of a contextual policy's reward model.


class Setup(NamedTuple):
    """A bandit's validated configuration. Pickles name this class and depend on the order of its fields."""

    policy: Policy
    task: Task
    floor: float
    seed: int


class BatchBuffers(NativeStruct):
    """The state of the probability cache, and the input and output arrays of the batch kernels."""

    probabilities_cacheable: int  # Whether the policy's probabilities are constant between updates.
    probabilities_valid: int  # Whether `state.scores` holds the current probabilities.
    eligibility_masks: ExternalArray  # [1 or row, arm]: 1 if the arm is eligible, else 0.
    arm_indices: ExternalArray  # [row]: the chosen arm, as a float.
    rewards: ExternalArray  # [row]: the scaled reward.
    probabilities: ExternalArray  # [row]: the probability of the chosen arm.
    # [row, arm] if `state.is_read_only`. Otherwise the rows of `_write_logged_probabilities`, or empty.
    probability_vectors: ExternalArray


@jit_inline
def _refresh_probabilities(state: PolicyState, buffers: BatchBuffers) -> None:
    """Compute the arm probabilities into `state.scores` [arm], unless the cached ones are valid."""
    if not buffers.probabilities_valid:
        compute_probabilities(state)
        buffers.probabilities_valid = buffers.probabilities_cacheable


@jit_inline
def sample_pending_arm(state: PolicyState) -> int:
    """Draw an arm from `state.scores` [arm], increment its pending count, and return its index."""
    sample_arm(state)
    state.pending_count[state.chosen_index[0]] += 1
    return state.chosen_index[0]


@jit_entry(nogil=False)
def _choose_arm(state: PolicyState, buffers: BatchBuffers) -> tuple[int, float]:
    """Make one decision, and return the arm index and its probability."""
    _refresh_probabilities(state, buffers)
    return sample_pending_arm(state), state.probability[0]


@jit_entry(nogil=False)
def _update_arm(
    state: PolicyState, buffers: BatchBuffers, arm_index: int, reward: float, probability: float
) -> None:
    """Learn one pending outcome, and invalidate the cached probabilities."""
    learn_outcome(state, arm_index, reward, probability, 1)
    buffers.probabilities_valid = 0


@jit_entry(nogil=False)
def _count_eligible_arms(state: PolicyState, buffers: BatchBuffers) -> None:
    """Recount `state.eligible` [arm] after it has changed, and invalidate the cached probabilities."""
    eligible_count = 0
    for arm_index in range(state.arm_count):
        eligible_count += state.eligible[arm_index] > 0
    state.eligible_count[0], state.is_masked = eligible_count, eligible_count < state.arm_count
    buffers.probabilities_valid = 0


@jit_inline
def _write_logged_probabilities(state: PolicyState, output: FloatArray) -> None:
    """Copy the probabilities of the eligible arms from `state.scores` [arm] to the start of `output`.

    If there are more than `MAX_LOGGED_PROBABILITIES`, only `output[0]` is meaningful: it is their minimum.
    """
    count, min_probability = 0, 1.0
    for arm_index in range(state.arm_count):
        if state.eligible[arm_index]:
            output[min(count, MAX_LOGGED_PROBABILITIES - 1)] = state.scores[arm_index]
            count, min_probability = count + 1, min(min_probability, state.scores[arm_index])
    if count > MAX_LOGGED_PROBABILITIES:
        output[0] = min_probability


@jit_inline
def select_batch_row(
    state: PolicyState, buffers: BatchBuffers, row: int, mask_count: int, return_vectors: int
) -> None:
    """Make the decision for one `row` of a batch, and write its arm and probability to `buffers`.

    `mask_count` is 1 if all rows share an eligibility mask, which row 0 then loads. If `state.is_read_only`,
    no arm is drawn, and only the row's probability vector is written.
    """
    arm_count = state.arm_count
    if row < mask_count:
        eligible_count = 0.0
        for arm_index in range(arm_count):
            eligible = buffers.eligibility_masks[row * arm_count + arm_index]
            buffers.probabilities_valid &= state.eligible[arm_index] == eligible
            state.eligible[arm_index] = eligible
            eligible_count += eligible
        state.eligible_count[0], state.is_masked = eligible_count, eligible_count < arm_count
    _refresh_probabilities(state, buffers)
    if state.is_read_only:
        for arm_index in range(arm_count):
            buffers.probability_vectors[row * arm_count + arm_index] = state.scores[arm_index]
    else:
        if return_vectors:
            _write_logged_probabilities(
                state,
                offset_pointer(buffers.probability_vectors, row * min(arm_count, MAX_LOGGED_PROBABILITIES)),
            )
        buffers.arm_indices[row] = sample_pending_arm(state)
        buffers.probabilities[row] = state.probability[0]


@jit_entry
def _choose_rows(
    state: PolicyState, buffers: BatchBuffers, row_count: int, mask_count: int, return_vectors: int
) -> None:
    for row in range(row_count):
        select_batch_row(state, buffers, row, mask_count, return_vectors)


@jit_entry
def _update_rows(state: PolicyState, buffers: BatchBuffers, row_count: int, were_pending: int) -> None:
    """Learn the outcomes in `buffers` in order. If `were_pending`, each decrements a pending count."""
    for row in range(row_count):
        learn_outcome(
            state,
            int(buffers.arm_indices[row]),
            buffers.rewards[row],
            buffers.probabilities[row],
            were_pending,
        )
    buffers.probabilities_valid = 0


class Learner:
    """Runs a k-armed policy, which ignores contexts and arm features.

    It starts from `statistics` unless that is None. `source_indices` then holds each arm's index in
    `statistics`, or -1 for a new arm. Loading, changing arms and changing settings all use this constructor.
    """

    def __init__(
        self, setup: Setup, statistics: Statistics | None = None, source_indices: Sequence[int] = ()
    ) -> None:
        self._setup, self._policy_kernels = setup, setup.policy.build_kernels(setup.task)
        required_bytes = 8 * sum(compute_array_lengths(self._policy_kernels, setup.task.arms, 1).values())
        require_memory(required_bytes, "this bandit", "use fewer arms")
        self._state = create_policy_state(self._policy_kernels, setup.task, 1, setup.floor)
        self._state.tracks_variance = True
        self._buffers = BatchBuffers()
        self._buffers.probabilities_cacheable = self._policy_kernels.probabilities_cacheable
        seed_policy_state(self._state, setup.seed, 0)
        self._arm_schema = build_arm_schema(self._policy_kernels.model, setup.task.arms)
        self._arm_arrays = get_arm_arrays(self._policy_kernels.model, self._state)
        if statistics:
            self._restore_statistics(statistics, np.array(source_indices, np.int64))
        self._eligible_set: EligibleSet | None = None
        self._state_address, self._buffers_address = self._state.address, self._buffers.address
        self._choose_kernel, self._update_kernel, self._count_eligible_kernel = map(
            get_entry_point, (*self._get_entry_kernels(), _count_eligible_arms)
        )
        self._eligible_mask, self._pending_counts = self._state.eligible, self._state.pending_count
        # A view of the probabilities [arm index] from which `choose` has just drawn.
        self.last_probabilities: FloatArray = self._state.scores

    def _get_entry_kernels(self) -> tuple[Callable[..., object], Callable[..., object]]:
        return _choose_arm, _update_arm

    @property
    def policy(self) -> Policy:
        """The policy. A plain policy holds its own statistics, so the result is a copy of its current state."""
        policy = self._setup.policy
        return policy.copy_from_state(self._state) if isinstance(policy, PlainPolicy) else policy

    def export_statistics(self) -> Statistics:
        per_arm = self._arm_schema.export_state(self._arm_arrays)
        return Statistics(COUNTER_SCHEMA.export_state(self._state), per_arm, {})

    def export_statistics_for(self, setup: Setup) -> Statistics:
        """Return the statistics for a new learner with `setup`, without discardable keys that it lacks."""
        statistics = self.export_statistics()
        discardable_keys = {
            key for key, field in self._arm_schema.stored_fields.items() if field.is_discardable
        }
        if discardable_keys and setup.policy is not self._setup.policy:
            new_schema = build_arm_schema(setup.policy.build_kernels(setup.task).model, setup.task.arms)
            for key in discardable_keys - new_schema.stored_fields.keys():
                del statistics.per_arm[key]
        return statistics

    def _restore_statistics(self, statistics: Statistics, source_indices: IntArray) -> None:
        COUNTER_SCHEMA.restore_state(self._state, statistics.values)
        fields = self._arm_schema.stored_fields
        unmatched_keys = fields.keys() ^ statistics.per_arm.keys()
        if self._state.update_count and not all(
            key in fields and fields[key].is_optional for key in unmatched_keys
        ):
            raise InputError(
                f"{self._setup.policy.spec} uses different statistics than this bandit has, so the learned "
                "ones would be lost; create a new bandit, and pass this one's log to its warm_start"
            )
        self._arm_schema.restore_state(self._arm_arrays, statistics.per_arm, source_indices)
        refresh_policy_state(self._state)

    def choose(
        self, eligible_set: EligibleSet, context: Context | None, features: FeaturesByIndex | None
    ) -> tuple[int, float]:
        """Draw an arm, count it as pending, and return its index and its probability."""
        if eligible_set is not self._eligible_set:
            self._set_eligible_arms(eligible_set)
        return self._choose_kernel(self._state_address, self._buffers_address)

    def release_pending(self, arm_indices: IntArray | int, count: int = 1) -> None:
        """Subtract `count`, which may be negative, from the pending count of each of `arm_indices`."""
        np.subtract.at(self._pending_counts, arm_indices, count)
        np.maximum(self._pending_counts, 0, out=self._pending_counts)

    def count_choices(self, arm_indices: Sequence[int]) -> None:
        """Count choices that a copy of this learner made, as steps with pending rewards."""
        self.release_pending(np.array(arm_indices, np.int64), -1)
        self._state.step += len(arm_indices)

    def postpone_form_validation(self) -> None:
        """Uncount the last update if it established a context form, so that other forms are still accepted."""

    def validate_inputs(
        self, contexts: ConvertedContexts | None, features: list[Context | None] | None
    ) -> None:
        """Raise the `InputError` that `update_batch` would, so that a rejected outcome is never logged."""

    def update(
        self,
        active_set: EligibleSet,
        arm_index: int,
        reward: float,
        probability: float,
        context: Context | None,
        features: Context | None,
    ) -> None:
        """Learn one outcome. `features` are those of the arm at `arm_index`."""
        if active_set is not self._eligible_set:
            self._set_eligible_arms(active_set)
        self._update_kernel(self._state_address, self._buffers_address, arm_index, reward, probability)

    def _set_eligible_arms(self, eligible_set: EligibleSet) -> None:
        """Set the eligibility mask. Updates set the active arms, to be independent of the last decision."""
        self._eligible_mask[:], self._eligible_set = eligible_set.mask, eligible_set
        self._count_eligible_kernel(self._state_address, self._buffers_address)

    def choose_batch(
        self,
        row_count: int,
        masks: Array,
        contexts: ConvertedContexts | None,
        features: FeaturesByIndex | None,
        *,
        return_vectors: bool,
        read_only: bool,
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Make `row_count` decisions, and return their arm indices, probabilities and probability vectors.

        `masks` is booleans [1 or row, arm index]. The vectors are empty unless `return_vectors` is set, and
        are then in the form of `_write_logged_probabilities`. With `read_only`, no arm is drawn, the state is
        unchanged, and the vectors are complete: [row, arm index].
        """
        state, buffers = self._state, self._buffers
        column_count = masks.shape[1] if read_only else min(masks.shape[1], MAX_LOGGED_PROBABILITIES)
        buffers.eligibility_masks = masks
        buffers.probability_vectors = np.empty((row_count * return_vectors, column_count))
        buffers.arm_indices, buffers.probabilities = np.zeros(row_count), np.zeros(row_count)
        self._eligible_set, state.is_read_only = None, read_only
        try:
            self._select_batch_rows(row_count, len(masks), return_vectors, contexts, features)
            return buffers.arm_indices.astype(np.int64), buffers.probabilities, buffers.probability_vectors
        finally:
            state.is_read_only = False
            buffers.references.clear()

    def _select_batch_rows(
        self,
        row_count: int,
        mask_count: int,
        return_vectors: bool,
        contexts: ConvertedContexts | None,
        features: FeaturesByIndex | None,
    ) -> None:
        get_entry_point(_choose_rows)(
            self._state_address, self._buffers_address, row_count, mask_count, return_vectors
        )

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
        """Learn outcomes in order. `features` has one entry per row. `were_pending` is false in a warm start."""
        self._set_eligible_arms(active_set)
        buffers = self._buffers
        buffers.arm_indices = arm_indices.astype(float)
        buffers.rewards, buffers.probabilities = rewards, probabilities
        get_entry_point(_update_rows)(self._state.address, buffers.address, len(arm_indices), were_pending)
        buffers.references.clear()

    def compute_estimates(
        self, context: Context | None, features: FeaturesByIndex | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return each arm's estimated scaled reward and its standard error. Both are NaN without data."""
        state, estimate_field = self._state, self._policy_kernels.model.estimate_field
        count = np.where(state.reward_count > 0, state.reward_count, np.nan)
        mean = state.reward_sum / count
        # Add one pseudo-observation's variance, so that a few equal rewards do not give a zero error. It is
        # the maximum variance on [0, 1] or, for real rewards, the variance of all arms' rewards together.
        prior_variance = 0.25
        if not self._setup.task.rewards.is_bounded:
            total_count = max(state.reward_count.sum(), 1e-300)
            prior_variance = (
                np.nansum(
                    state.sum_squared_deviations + count * (mean - state.reward_sum.sum() / total_count) ** 2
                )
                / total_count
            )
        standard_error = np.sqrt(state.sum_squared_deviations + prior_variance) / count
        estimate = mean if estimate_field is None else getattr(self._arm_arrays, estimate_field)
        return np.where(count > 0, estimate, np.nan), standard_error
