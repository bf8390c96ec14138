"""Delayed and batched feedback: outcomes are held in a ring buffer until they are due."""

from regretless.core.types import FloatArray, IntArray
from regretless.engine.arm_selection import update_model
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_inline
from regretless.jit.native_struct import FixedInt, NativeStruct


class FeedbackQueue(NativeStruct):
    """A ring buffer of undelivered outcomes. Step t is stored at position t mod `capacity`."""

    delay: FixedInt  # Steps by which each reward is delayed.
    batch: FixedInt  # Steps between deliveries.
    capacity: FixedInt  # `delay + batch`; 1 means immediate feedback.
    enqueued_count: int  # Steps added so far.
    delivered_count: int  # Steps delivered to the policy so far.
    chosen_index: IntArray  # [position, lane] flat index of the chosen arm.
    reward: FloatArray  # [position, lane]
    probability: FloatArray  # [position, lane] propensity of the choice.


def create_feedback_queue(delay: int, batch: int, lane_count: int) -> FeedbackQueue:
    capacity = delay + batch
    queue = FeedbackQueue(
        chosen_index=capacity * lane_count, reward=capacity * lane_count, probability=capacity * lane_count
    )
    queue.delay, queue.batch, queue.capacity = delay, batch, capacity
    return queue


def estimate_queue_bytes(delay: int, batch: int) -> int:
    """Return the size of the queue per lane."""
    return 3 * 8 * (delay + batch)


@jit_inline
def count_due_outcomes(step_count: int, delay: int, batch: int) -> int:
    """Return how many outcomes the policy must have received after `step_count` steps; it may be negative."""
    return step_count // batch * batch - delay


@jit_inline
def deliver_feedback(state: PolicyState, queue: FeedbackQueue) -> None:
    """Enqueue each lane's latest outcome, then update the policy with every outcome that is due, oldest first.

    `update_model` reads its outcome from `chosen_index`, `reward` and `probability` [lane] of `state`, so these
    are overwritten. `state.pending_count` [arm, lane] counts the outcomes that are still in the queue.
    """
    if queue.capacity == 1:
        update_model(state)
        return
    offset = queue.enqueued_count % queue.capacity * state.lane_count
    for lane in range(state.lane_count):
        state.pending_count[state.chosen_index[lane]] += 1
        queue.chosen_index[offset + lane] = state.chosen_index[lane]
        queue.reward[offset + lane] = state.reward[lane]
        queue.probability[offset + lane] = state.probability[lane]
    queue.enqueued_count += 1
    due_count = count_due_outcomes(queue.enqueued_count, queue.delay, queue.batch)
    while queue.delivered_count < due_count:
        offset = queue.delivered_count % queue.capacity * state.lane_count
        for lane in range(state.lane_count):
            state.pending_count[queue.chosen_index[offset + lane]] -= 1
            state.chosen_index[lane] = queue.chosen_index[offset + lane]
            state.reward[lane] = queue.reward[offset + lane]
            state.probability[lane] = queue.probability[offset + lane]
        queue.delivered_count += 1
        update_model(state)
