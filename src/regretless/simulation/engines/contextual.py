"""The contextual simulator. Each run has a single-lane policy state, which is updated as a live bandit's is.

The compiled loop processes one chunk of steps at a time. It returns to Python for the next chunk, and when
the reward model must be resized or refitted.
"""

import math

import numba
import numpy as np

from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory
from regretless.core.types import FloatArray, IntArray
from regretless.engine.arm_selection import compute_probabilities, learn_outcome, sample_arm, select_arm
from regretless.engine.initialization import create_policy_state, reset_arm, seed_policy_state
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.features.vocabulary import Vocabulary
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    UIntArray,
    get_entry_point,
    offset_pointer,
)
from regretless.models.base import set_all_arm_features, set_context, set_outcome_row
from regretless.models.driver import ModelDriver, is_refit_due, request_columns
from regretless.numerics.counter_rng import REWARD_STREAM, derive_run_keys, draw_bits
from regretless.policies.base import Policy, Task
from regretless.policies.contextual.base import find_model_config
from regretless.problems.contextual.base import ContextualProblem
from regretless.simulation.engines.base import Conditions
from regretless.simulation.engines.feedback_queue import count_due_outcomes
from regretless.simulation.engines.reward_sampling import encode_noise, sample_reward
from regretless.simulation.metrics import METRIC_COUNT, accumulate_totals, record_curve_point

_DONE, _NEXT_CHUNK, _MAINTAIN_MODEL = range(3)  # Return codes of `_run_steps`.
# The fields of an outcome row. `_COLUMN_COUNT` is the number of context columns known at that step, and the
# chosen arm's features start at `_FEATURES`.
_ARM, _REWARD, _PROBABILITY, _COLUMN_COUNT, _FEATURES = range(5)
_REPLACED_ARM = -1  # The `_ARM` of an outcome whose arm was replaced before delivery.
# The configurations whose kernels are compiled. A warm-up run can cost as much as a real run.
_PREPARED_CONFIGURATIONS: set[object] = set()


class ContextualRunMetrics(NativeStruct):
    """One run's environment data and accumulators. Steps are buffered from the oldest undelivered one."""

    noise: float  # Standard deviation of Normal rewards; negative for Bernoulli rewards.
    delay: FixedInt  # Steps by which each reward is delayed.
    batch: FixedInt  # Steps between deliveries.
    reward_rng_key: UIntArray  # [1] key of the reward stream.
    delivered_count: int  # Outcomes delivered to the policy so far.
    first_buffered_step: FixedInt  # The step in row 0 of `contexts` and `outcomes`.
    chunk_start: FixedInt  # The current chunk covers the steps in [chunk_start, chunk_end).
    chunk_end: FixedInt
    column_count: FixedInt  # Columns of `contexts`.
    arm_column_count: FixedInt  # Columns of `arm_features`.
    contexts: ExternalArray  # [buffered step, column] encoded contexts.
    outcomes: ExternalArray  # [buffered step, field]; the fields are `_ARM` to `_FEATURES`.
    means: ExternalArray  # [step in the chunk, arm] true mean rewards.
    arm_features: ExternalArray  # [arm, arm column]
    totals: FloatArray  # [metric] cumulative sums.
    previous_totals: FloatArray  # [metric] state of `record_curve_point`.
    pulls: FloatArray  # [arm] pull counts.
    regret: FloatArray  # [arm] cumulative regret.
    recorded_count: int  # Points of `curves` filled so far.
    recording_steps: ExternalArray  # [point] steps to record during the current `advance_to`.
    curves: ExternalArray  # [point, metric, moment] output of the current `advance_to`.


@jit_inline
def _get_step_rows(metrics: ContextualRunMetrics, step: int) -> tuple[FloatArray, FloatArray]:
    """Return pointers to the rows of `metrics.contexts` and `metrics.outcomes` for `step`."""
    row = step - metrics.first_buffered_step
    return offset_pointer(metrics.contexts, row * metrics.column_count), offset_pointer(
        metrics.outcomes, row * (_FEATURES + metrics.arm_column_count)
    )


@jit_inline
def _simulate_step(state: PolicyState, metrics: ContextualRunMetrics) -> None:
    """Select an arm for the current context, sample its reward, and accumulate reward and regret in `metrics`.

    The outcome is written to the step's row of `metrics.outcomes`; the policy is updated only on delivery.
    """
    step = state.step
    context, outcome = _get_step_rows(metrics, step)
    if state.model_address:
        set_context(state, context)
        set_all_arm_features(state, metrics.arm_features)
    if state.score_address:
        select_arm(state)
    else:
        compute_probabilities(state)
        sample_arm(state)
    arm = state.chosen_index[0]
    means = offset_pointer(metrics.means, (step - metrics.chunk_start) * state.arm_count)
    best_mean = -math.inf
    for other_arm in range(state.arm_count):
        best_mean = max(best_mean, means[other_arm])
    reward = sample_reward(means[arm], metrics.noise, draw_bits(metrics.reward_rng_key[0], step))
    accumulate_totals(metrics.totals, 1, 0, best_mean - means[arm], reward)
    metrics.pulls[arm] += 1
    metrics.regret[arm] += best_mean - means[arm]
    state.pending_count[arm] += 1
    outcome[_ARM], outcome[_REWARD], outcome[_PROBABILITY] = arm, reward, state.probability[0]
    for column in range(metrics.arm_column_count):
        outcome[_FEATURES + column] = metrics.arm_features[arm * metrics.arm_column_count + column]


@jit_entry(allocates=True)
def _run_steps(state: PolicyState, metrics: ContextualRunMetrics, stop: int, point_count: int) -> int:
    """Alternate between delivering due outcomes and simulating a step, until `state.step` reaches `stop`.

    After each of the `point_count` steps in `metrics.recording_steps`, it fills a point of `metrics.curves`.
    All progress is stored in `state` and `metrics`, so the caller can handle a return code and call again.

    Returns:
        `_DONE` at `stop`, `_NEXT_CHUNK` at the end of the chunk, or `_MAINTAIN_MODEL` if the reward model needs
        more columns or a refit.
    """
    totals, previous_totals = (
        numba.carray(metrics.totals, (METRIC_COUNT, 1)),
        numba.carray(metrics.previous_totals, (METRIC_COUNT, 1)),
    )
    while True:
        while metrics.delivered_count < count_due_outcomes(state.step, metrics.delay, metrics.batch):
            context, outcome = _get_step_rows(metrics, metrics.delivered_count)
            if state.model_address and request_columns(
                state, int(outcome[_COLUMN_COUNT]), metrics.arm_column_count
            ):
                return _MAINTAIN_MODEL
            metrics.delivered_count += 1
            if outcome[_ARM] == _REPLACED_ARM:
                continue
            if state.model_address:
                set_outcome_row(state, context, offset_pointer(outcome, _FEATURES))
            learn_outcome(state, int(outcome[_ARM]), outcome[_REWARD], outcome[_PROBABILITY], 1)
            if state.model_address and is_refit_due(state):
                return _MAINTAIN_MODEL
        if state.step == stop:
            return _DONE
        if state.step == metrics.chunk_end:
            return _NEXT_CHUNK
        _simulate_step(state, metrics)
        if (
            metrics.recorded_count < point_count
            and state.step == metrics.recording_steps[metrics.recorded_count]
        ):
            record_curve_point(
                totals,
                previous_totals,
                numba.carray(
                    offset_pointer(metrics.curves, metrics.recorded_count * METRIC_COUNT * 2),
                    (METRIC_COUNT, 2),
                ),
            )
            metrics.recorded_count += 1


class ContextualEngine:
    """The `SimulationEngine` for contextual problems. The policy may be contextual or k-armed."""

    runs_per_batch = 1

    def __init__(self, problem: ContextualProblem, policy: Policy, conditions: Conditions) -> None:
        self.problem, self.conditions = problem, conditions
        self.task = Task(problem.arm_count, problem.rewards, conditions.horizon)
        self.kernels: PolicyKernels = policy.build_kernels(self.task)
        config = self.model_config = find_model_config(policy, self.task)
        column_count, arm_column_count = problem.max_column_counts
        if config and config.requires_arm_features and not arm_column_count:
            raise InputError(
                f"{policy.spec} requires arm features, but the arms of {problem.get_spec_name()} have none; "
                "remove the `shared` setting"
            )
        buffer_length = (
            2
            * (conditions.delay + conditions.batch + problem.chunk_steps)
            * (column_count + arm_column_count + _FEATURES)
        )
        require_memory(8 * buffer_length, "the queue of delayed feedback", "use a smaller delay or batch")
        self.bytes_per_run = 8 * (buffer_length + (problem.chunk_steps + 32) * problem.arm_count)
        self.bytes_per_run += (
            config.estimate_bytes(problem.arm_count, column_count, arm_column_count) if config else 0
        )

    def prepare_kernels(self) -> None:
        config, steps = self.model_config, np.empty(0, np.int64)
        configuration = config, self.kernels.compute_scores, self.kernels.compute_weights, type(self.problem)
        if configuration in _PREPARED_CONFIGURATIONS:
            return
        # 16 steps reach the model's first refit, which compiles the refit's kernels too.
        run_batch = ContextualRunBatch(self, Conditions(self.conditions.horizon, 1, self.conditions.seed), 0)
        run_batch.advance_to(16 if config else 0, steps, np.empty(0))
        if config:
            _PREPARED_CONFIGURATIONS.add(configuration)

    def create_run_batch(self, first_run: int, run_count: int) -> ContextualRunBatch:
        return ContextualRunBatch(self, self.conditions, first_run)


class ContextualRunBatch:
    """A `RunBatch` of a single run."""

    def __init__(self, engine: ContextualEngine, conditions: Conditions, run: int) -> None:
        problem, config, arm_count = engine.problem, engine.model_config, engine.task.arms
        self.policy_state = create_policy_state(
            engine.kernels, engine.task, 1, conditions.floor, needs_probabilities=False
        )
        seed_policy_state(self.policy_state, conditions.seed, run)
        self.driver = ModelDriver(self.policy_state, config) if config else None
        self._vocabulary, self._chunks = Vocabulary(), problem.generate_chunks(conditions.seed, run)
        self._has_named_arms = problem.arm_names is not None
        metrics = self._metrics = ContextualRunMetrics(
            reward_rng_key=1,
            totals=METRIC_COUNT,
            previous_totals=METRIC_COUNT,
            pulls=arm_count,
            regret=arm_count,
        )
        metrics.noise = encode_noise(problem.noise_std)
        metrics.delay, metrics.batch, metrics.reward_rng_key = (
            conditions.delay,
            conditions.batch,
            derive_run_keys(conditions.seed, run, 1, REWARD_STREAM),
        )
        metrics.arm_column_count = problem.max_column_counts[1] if config else 0
        metrics.contexts, metrics.outcomes = (
            np.empty((0, 0)),
            np.empty((0, _FEATURES + metrics.arm_column_count)),
        )
        self.totals = metrics.totals.reshape(METRIC_COUNT, 1)

    def advance_to(self, stop: int, steps: IntArray, curves: FloatArray) -> None:
        metrics, run_steps = self._metrics, get_entry_point(_run_steps)
        metrics.recording_steps, metrics.curves, metrics.recorded_count = steps.astype(np.float64), curves, 0
        while (
            return_code := run_steps(self.policy_state.address, metrics.address, stop, len(steps))
        ) != _DONE:
            if return_code == _NEXT_CHUNK:
                self._load_next_chunk()
            elif self.driver:
                self.driver.run_maintenance()
        del metrics.references["recording_steps"], metrics.references["curves"]

    def _load_next_chunk(self) -> None:
        """Load the problem's next chunk into the buffers, after the steps that are still undelivered."""
        metrics, chunk = self._metrics, next(self._chunks)
        pending_count, step_count = metrics.chunk_end - metrics.delivered_count, len(chunk.means)
        outcomes = np.zeros((pending_count + step_count, metrics.outcomes.shape[1]))
        outcomes[:pending_count] = metrics.outcomes[metrics.delivered_count - metrics.first_buffered_step :]
        if self.driver:
            # The whole chunk's columns are assigned now, but the model receives a column only when an
            # outcome that uses it is delivered.
            outcomes[pending_count:, _COLUMN_COUNT] = self._vocabulary.add_batch(chunk.contexts)
            contexts = np.full((pending_count + step_count, len(self._vocabulary)), np.nan)
            contexts[:pending_count, : metrics.column_count] = metrics.contexts[
                metrics.delivered_count - metrics.first_buffered_step :
            ]
            contexts[pending_count:] = self._vocabulary.encode_batch(chunk.contexts)
            metrics.contexts, metrics.column_count = contexts, contexts.shape[1]
        if chunk.replaced_arm is not None:
            outcomes[:pending_count][outcomes[:pending_count, _ARM] == chunk.replaced_arm, _ARM] = (
                _REPLACED_ARM
            )
            reset_arm(self.policy_state, chunk.replaced_arm)
            if self.driver:
                self.driver.model.clear_arm(chunk.replaced_arm)
        metrics.outcomes, metrics.means = outcomes, chunk.means
        metrics.arm_features = np.empty(0) if chunk.arm_features is None else chunk.arm_features
        metrics.first_buffered_step, metrics.chunk_start, metrics.chunk_end = (
            metrics.delivered_count,
            metrics.chunk_end,
            metrics.chunk_end + step_count,
        )

    def compute_details(self) -> dict[str, FloatArray]:
        """Return pulls and regret by arm, or an empty dict if runs have different arms."""
        return (
            {"pulls": self._metrics.pulls.copy(), "regret": self._metrics.regret.copy()}
            if self._has_named_arms
            else {}
        )
