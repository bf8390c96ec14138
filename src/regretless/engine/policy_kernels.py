"""The kernels and constants by which a bandit policy selects an arm."""

from collections.abc import Callable
from typing import NamedTuple

from regretless.core.types import FloatArray
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.decorators import jit_entry


class PolicyKernels(NamedTuple):
    """A bandit policy in compiled form. `arm_selection` adds eligibility, tie-breaking and the floor.

    A policy has `compute_scores`, `compute_weights` or both. With both, the scores are used where no
    probabilities are needed, as in most simulations, and the weights elsewhere.

    Attributes:
        model: The reward model that the kernels read.
        compute_scores: Fills `state.scores` with indices or posterior samples. The eligible arm with the
            highest is selected.
        compute_weights: Fills `state.scores` with weights, which are not 0 for all eligible arms. An arm is
            sampled in proportion to its weight.
        hyperparameters: The value of `state.hyperparameters`.
        epsilon: The initial `state.exploration_rate`, which the kernels may overwrite.
        draw_count: For random scores without `compute_weights`, the number of draws whose win fractions
            estimate the probabilities.
        probabilities_cacheable: Whether the probabilities depend on neither `pending_count` nor `step`, so
            that they stay valid until the next update.
        lookup_table: The value of `state.lookup_table`, such as precomputed Gittins indices.
        get_scratch_length: Returns the length of `state.scratch` for an arm count and a lane count.
        max_lane_count: A limit on the lanes of one state, for a policy that is slow or needs much memory.
        initialize_state: A Python function that is called on each new state, after it is seeded.
    """

    model: ModelKernels
    compute_scores: PolicyKernel | None = None
    compute_weights: PolicyKernel | None = None
    hyperparameters: tuple[float, ...] = ()
    epsilon: float = 0.0
    draw_count: int = 1
    probabilities_cacheable: bool = False
    lookup_table: FloatArray | None = None
    get_scratch_length: Callable[[int, int], int] = lambda arm_count, lane_count: 0
    max_lane_count: int | None = None
    initialize_state: Callable[[PolicyState], None] | None = None


def build_score_kernel(
    compute_index: Callable[[PolicyState, int, float], float],
    compute_shared_term: Callable[[PolicyState], float],
) -> PolicyKernel:
    """Return the `compute_scores` kernel of an index policy, from two `jit_inline` functions.

    Args:
        compute_index: `(state, flat_index, shared_term)` returns one arm's score.
        compute_shared_term: Returns the term that is common to all arms at this step, such as ln t.
    """

    @jit_entry
    def compute_scores(state: PolicyState) -> None:
        shared_term = compute_shared_term(state)
        for flat_index in range(state.flat_size):
            state.scores[flat_index] = compute_index(state, flat_index, shared_term)

    return compute_scores
