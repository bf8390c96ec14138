"""The k-armed simulator: one compiled loop that calls the kernels of any policy and problem by address.

A batch of runs advances in lockstep, one run per SIMD lane. Arrays of shape [arm, lane] are flattened, and
indexed by `arm * lane_count + lane`.
"""

import math

import numba
import numpy as np

from regretless.core.memory_limits import require_memory
from regretless.core.types import FloatArray, IntArray
from regretless.engine.arm_selection import compute_probabilities, sample_arm, select_arm
from regretless.engine.initialization import compute_array_lengths, create_policy_state, seed_policy_state
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.loop_hints import run_simd_loop
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    call_kernel,
    get_entry_point,
    get_kernel_address,
    offset_pointer,
)
from regretless.jit.simd import (
    VECTOR_WIDTH,
    SimdVector,
    find_max_over_arms,
    store_vector,
    vectorize_over_lanes,
)
from regretless.numerics.counter_rng import draw_bits
from regretless.policies.base import Policy, Task
from regretless.problems.k_armed.base import EnvironmentState, KArmedProblem
from regretless.simulation.engines.base import Conditions
from regretless.simulation.engines.feedback_queue import (
    FeedbackQueue,
    create_feedback_queue,
    deliver_feedback,
    estimate_queue_bytes,
)
from regretless.simulation.engines.reward_sampling import encode_noise, sample_reward
from regretless.simulation.metrics import METRIC_COUNT, accumulate_totals, record_curve_point

_MAX_LANE_COUNT = 128
_CACHE_FLAT_SIZE = 800  # The largest arms × lanes whose state fits in the L1 cache.
_MIN_BATCH_WORK = 500_000  # Arms × lanes × steps. Below this, setup is a large part of a batch's cost.
_MAX_FLAT_SIZE, _MIN_BATCH_COUNT = 8000, 64  # Bounds on widening a batch to amortise its setup.
_MAX_BATCH_BYTES = 32e6
_DETAIL_NAMES = ("pulls", "regret", "present")


class KArmedRunMetrics(NativeStruct):
    """The simulator's parameters and accumulators for one batch of runs."""

    noise: float  # Standard deviation of Normal rewards; negative for Bernoulli rewards.
    drift_kernel: FixedInt  # Address of the problem's kernel that updates the means, or 0.
    selection_kernel: FixedInt  # Address of the kernel that selects an arm in each lane.
    totals: FloatArray  # [metric, lane] cumulative sums.
    previous_totals: FloatArray  # [metric, lane] state of `record_curve_point`.
    # Whether `pulls` and `regret` are accumulated. With stationary means and no forgetting, both are
    # derived from the policy's counts instead.
    tracks_arm_totals: FixedInt
    pulls: FloatArray  # [arm, lane] pull counts.
    regret: FloatArray  # [arm, lane] cumulative regret.
    initial_means: FloatArray  # [arm, lane] means at step 0; -inf where a run lacks the arm.
    rank_order: IntArray  # [arm] scratch space for sorting one lane's arms.
    arm_totals: FloatArray  # [detail, arm] output of `_sum_by_arm`, in the order of `_DETAIL_NAMES`.
    recording_steps: ExternalArray  # [point] steps to record during the current call.
    curves: ExternalArray  # [point, metric, moment] output of the current call.


@vectorize_over_lanes
def _update_best_means(environment_state: EnvironmentState, lane: int, zero: SimdVector) -> None:
    """Set `best_means` [lane] to the maximum of `means` [arm, lane], for one SIMD vector of lanes."""
    store_vector(
        environment_state.best_means,
        lane,
        find_max_over_arms(environment_state.means, environment_state, lane, zero),
    )


@jit_inline
def _sample_lane_reward(
    state: PolicyState,
    environment_state: EnvironmentState,
    metrics: KArmedRunMetrics,
    noise: float,
    step: int,
    lane: int,
) -> None:
    """Sample `state.reward[lane]` for the chosen arm, and add the step to `metrics.totals`."""
    mean = environment_state.means[state.chosen_index[lane]]
    reward = sample_reward(mean, noise, draw_bits(environment_state.reward_keys[lane], step))
    gap = environment_state.best_means[lane] - mean
    state.reward[lane] = reward
    accumulate_totals(metrics.totals, state.lane_count, lane, gap, reward)


@jit_inline
def _sample_rewards(
    state: PolicyState, environment_state: EnvironmentState, metrics: KArmedRunMetrics
) -> None:
    """Sample the reward of each lane's chosen arm, and accumulate reward and regret in `metrics`."""
    noise = metrics.noise
    # The branches are identical, but each compiles to a loop for one distribution only.
    if noise < 0:
        run_simd_loop(
            state.lane_count,
            16,
            _sample_lane_reward,
            state,
            environment_state,
            metrics,
            noise,
            environment_state.step,
        )
    else:
        run_simd_loop(
            state.lane_count,
            16,
            _sample_lane_reward,
            state,
            environment_state,
            metrics,
            noise,
            environment_state.step,
        )
    if metrics.tracks_arm_totals:
        for lane in range(state.lane_count):
            flat_index = state.chosen_index[lane]
            metrics.pulls[flat_index] += 1
            metrics.regret[flat_index] += (
                environment_state.best_means[lane] - environment_state.means[flat_index]
            )


@jit_entry
def _select_by_score(state: PolicyState) -> None:
    """Select each lane's arm by the highest score."""
    # The branches are identical, but in the first the compiler eliminates every loop over lanes.
    if state.lane_count == 1:
        select_arm(state)
    else:
        select_arm(state)


@jit_entry
def _select_by_weight(state: PolicyState) -> None:
    """Sample each lane's arm from the policy's probabilities."""
    compute_probabilities(state)
    sample_arm(state)


@jit_entry(allocates=True)
def _run_steps(
    state: PolicyState,
    environment_state: EnvironmentState,
    metrics: KArmedRunMetrics,
    queue: FeedbackQueue,
    stop: int,
    point_count: int,
) -> None:
    """Simulate all lanes until `environment_state.step` reaches `stop`.

    Each step selects an arm, samples its reward, delivers the feedback that is due, and lets the means drift.
    After each of the `point_count` steps in `metrics.recording_steps`, it fills a point of `metrics.curves`.
    """
    totals = numba.carray(metrics.totals, (METRIC_COUNT, state.lane_count))
    previous_totals = numba.carray(metrics.previous_totals, (METRIC_COUNT, state.lane_count))
    recorded_count = 0
    environment_state.means_changed = 1
    while environment_state.step < stop:
        if environment_state.means_changed:
            _update_best_means(environment_state)
            environment_state.means_changed = 0
        call_kernel(metrics.selection_kernel, state)
        if state.lane_count == 1:  # Compiles a version without loops over lanes.
            _sample_rewards(state, environment_state, metrics)
        else:
            _sample_rewards(state, environment_state, metrics)
        deliver_feedback(state, queue)
        environment_state.step += 1
        if metrics.drift_kernel:
            call_kernel(metrics.drift_kernel, environment_state)
        if recorded_count < point_count and environment_state.step == metrics.recording_steps[recorded_count]:
            record_curve_point(
                totals,
                previous_totals,
                numba.carray(
                    offset_pointer(metrics.curves, recorded_count * METRIC_COUNT * 2), (METRIC_COUNT, 2)
                ),
            )
            recorded_count += 1


@jit_entry(nogil=False)
def _initialize_arms(
    state: PolicyState, environment_state: EnvironmentState, metrics: KArmedRunMetrics
) -> None:
    """Copy the means to `metrics.initial_means`, and mark as ineligible the arms that a run lacks (NaN mean)."""
    for arm in range(state.arm_count):
        for lane in range(state.lane_count):
            flat_index = arm * state.lane_count + lane
            metrics.initial_means[flat_index] = environment_state.means[flat_index]
            if math.isnan(environment_state.means[flat_index]):
                metrics.initial_means[flat_index], state.eligible[flat_index], state.is_masked = (
                    -math.inf,
                    0,
                    1,
                )
                state.eligible_count[lane] -= 1


@jit_entry(nogil=False)
def _sum_by_arm(
    state: PolicyState, environment_state: EnvironmentState, metrics: KArmedRunMetrics, by_rank: int
) -> None:
    """Sum pulls, regret and the number of runs that have the arm over all lanes, into `metrics.arm_totals`.

    If `by_rank` is set, each lane's arms are first sorted by descending initial mean, so that column i holds the
    totals of every run's i-th best arm.
    """
    arm_count, order, initial_means = environment_state.arm_count, metrics.rank_order, metrics.initial_means
    for rank in range(len(_DETAIL_NAMES) * arm_count):
        metrics.arm_totals[rank] = 0
    for lane in range(environment_state.lane_count):
        for arm in range(arm_count):
            order[arm] = arm * environment_state.lane_count + lane
        stride = arm_count if by_rank else 0
        while stride > 1:  # Shellsort: the overhead of calling NumPy's sort would exceed a short run's time.
            stride = stride * 5 // 11 if stride > 12 else 1
            for rank in range(stride, arm_count):
                flat_index = order[rank]
                while rank >= stride and initial_means[order[rank - stride]] < initial_means[flat_index]:
                    order[rank] = order[rank - stride]
                    rank -= stride
                order[rank] = flat_index
        for rank in range(arm_count):
            flat_index = order[rank]
            if initial_means[flat_index] > -math.inf:
                gap = environment_state.best_means[lane] - initial_means[flat_index]
                pulls = (
                    metrics.pulls[flat_index]
                    if metrics.tracks_arm_totals
                    else state.reward_count[flat_index] + state.pending_count[flat_index]
                )
                metrics.arm_totals[rank] += pulls
                metrics.arm_totals[arm_count + rank] += (
                    metrics.regret[flat_index] if metrics.tracks_arm_totals else gap * pulls
                )
                metrics.arm_totals[2 * arm_count + rank] += 1


class KArmedEngine:
    """The `SimulationEngine` for k-armed problems. Batches are cloned from one template per lane count."""

    def __init__(self, problem: KArmedProblem, policy: Policy, conditions: Conditions) -> None:
        self.problem, self.conditions = problem, conditions
        arm_count = problem.arm_count
        self._task = Task(arm_count, problem.rewards, conditions.horizon)
        self._kernels = policy.build_kernels(self._task)
        queue_bytes = estimate_queue_bytes(conditions.delay, conditions.batch)
        require_memory(queue_bytes, "the queue of delayed feedback", "use a smaller delay or batch")
        policy_length = (
            sum(compute_array_lengths(self._kernels, arm_count, VECTOR_WIDTH).values()) // VECTOR_WIDTH
        )
        self.bytes_per_run = 8 * (policy_length + 6 * arm_count) + queue_bytes
        amortizing_lane_count = min(_MIN_BATCH_WORK // conditions.horizon, _MAX_FLAT_SIZE) // max(
            arm_count, 8
        )
        lane_count = max(
            VECTOR_WIDTH,
            min(_MAX_LANE_COUNT, _CACHE_FLAT_SIZE // arm_count),
            min(amortizing_lane_count, conditions.runs // _MIN_BATCH_COUNT),
        )
        lane_count = min(
            lane_count,
            int(_MAX_BATCH_BYTES // self.bytes_per_run),
            self._kernels.max_lane_count or lane_count,
        )
        self.runs_per_batch = lane_count // VECTOR_WIDTH * VECTOR_WIDTH or max(1, lane_count)
        self._templates: dict[int, tuple[PolicyState, EnvironmentState, KArmedRunMetrics, FeedbackQueue]] = {}

    def prepare_kernels(self) -> None:
        run_count = self.conditions.runs
        for lane_count in {min(run_count, self.runs_per_batch), run_count % self.runs_per_batch} - {
            0,
            *self._templates,
        }:
            self._templates[lane_count] = self._create_template(lane_count)
        get_entry_point(_run_steps)
        self.create_run_batch(0, min(self._templates)).compute_details()

    def _create_template(
        self, lane_count: int
    ) -> tuple[PolicyState, EnvironmentState, KArmedRunMetrics, FeedbackQueue]:
        conditions, flat_size = self.conditions, self._task.arms * lane_count
        state = create_policy_state(
            self._kernels, self._task, lane_count, conditions.floor, needs_probabilities=False
        )
        metrics = KArmedRunMetrics(
            **dict.fromkeys(("totals", "previous_totals"), METRIC_COUNT * lane_count),
            **dict.fromkeys(("pulls", "regret", "initial_means"), flat_size),
            rank_order=self._task.arms,
            arm_totals=len(_DETAIL_NAMES) * self._task.arms,
        )
        metrics.noise = encode_noise(self.problem.noise_std)
        metrics.drift_kernel = get_kernel_address(self.problem.drift_kernel)
        metrics.tracks_arm_totals = not self.problem.is_stationary or state.forgetting < 1
        metrics.selection_kernel = get_kernel_address(
            _select_by_score if state.score_address else _select_by_weight
        )
        return (
            state,
            self.problem.create_environment_state(lane_count),
            metrics,
            create_feedback_queue(conditions.delay, conditions.batch, lane_count),
        )

    def create_run_batch(self, first_run: int, run_count: int) -> KArmedRunBatch:
        state, environment_state, metrics, queue = self._templates[run_count]
        # With immediate feedback the queue is never written, so batches can share it.
        queue = queue.clone() if self.conditions.delay or self.conditions.batch > 1 else queue
        return KArmedRunBatch(
            self, first_run, state.clone(), environment_state.clone(), metrics.clone(), queue
        )


class KArmedRunBatch:
    """A `RunBatch` with one run per lane: policy state, environment state, metrics and feedback queue."""

    def __init__(
        self,
        engine: KArmedEngine,
        first_run: int,
        state: PolicyState,
        environment_state: EnvironmentState,
        metrics: KArmedRunMetrics,
        queue: FeedbackQueue,
    ) -> None:
        self.policy_state, self.environment_state, self.metrics, self._queue = (
            state,
            environment_state,
            metrics,
            queue,
        )
        self._by_rank = not engine.problem.arm_names
        engine.problem.initialize_environment_state(environment_state, engine.conditions.seed, first_run)
        get_entry_point(_initialize_arms)(state.address, environment_state.address, metrics.address)
        seed_policy_state(state, engine.conditions.seed, first_run)
        self.totals = metrics.totals.reshape(METRIC_COUNT, -1)

    def advance_to(self, stop: int, steps: IntArray, curves: FloatArray) -> None:
        self.metrics.recording_steps, self.metrics.curves = steps.astype(np.float64), curves
        get_entry_point(_run_steps)(
            self.policy_state.address,
            self.environment_state.address,
            self.metrics.address,
            self._queue.address,
            stop,
            len(steps),
        )
        self.metrics.references.clear()

    def compute_details(self) -> dict[str, FloatArray]:
        """Return pulls and regret by arm or, if runs have different arms, by the rank of the initial mean."""
        get_entry_point(_sum_by_arm)(
            self.policy_state.address, self.environment_state.address, self.metrics.address, self._by_rank
        )
        return dict(
            zip(_DETAIL_NAMES, self.metrics.arm_totals.reshape(len(_DETAIL_NAMES), -1).copy(), strict=True)
        )
