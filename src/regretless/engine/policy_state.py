"""`PolicyState`: the inputs, statistics and outputs of a bandit policy, for several independent runs at once.

A *lane* is one run. The name comes from SIMD, because each run occupies one element of a vector register. A
simulation has many lanes, all at the same step, and a live bandit has one.

A per-arm array has the logical shape [arm, lane], and is stored flat in row-major order. A *flat index*
identifies one arm in one lane:

    flat_index = arm * lane_count + lane

So one loop over `range(flat_size)` covers all arms of all runs, and vectorises for any lane count. With one
lane, the flat index equals the arm index.
"""

from collections.abc import Callable

from regretless.core.types import FloatArray, IntArray
from regretless.jit.decorators import jit_inline
from regretless.jit.native_struct import (
    ConstantTuple,
    ExternalArray,
    FixedInt,
    NativeStruct,
    UIntArray,
    offset_pointer,
)


class PolicyState(NativeStruct):
    """The only argument of every policy and model kernel. `initialization.create_policy_state` allocates it.

    It is a native struct (see `jit.native_struct`), so in compiled code each array is a pointer without bounds
    checks. An array's comment starts with its shape; all other fields are common to the lanes.
    """

    arm_count: FixedInt  # The number of arms, eligible or not.
    lane_count: FixedInt  # The number of runs.
    flat_size: FixedInt  # arm_count × lane_count, the length of an [arm, lane] array.

    # Progress, and the constraints on the next selection.
    step: int  # The number of selections so far, which is also the counter of the random number generator.
    update_count: int  # The number of rewards learned so far, in each lane.
    horizon: float  # The planned number of selections, or 0 if it is unknown.
    floor: float  # The minimum probability of selecting uniformly among the eligible arms.
    is_read_only: int  # 1 while probabilities are computed for a query, which must not change the policy.
    is_masked: int  # 1 if `eligible` contains a 0.
    eligible: FloatArray  # [arm, lane] 1 if the arm may be selected, else 0.
    eligible_count: FloatArray  # [lane] The number of eligible arms.
    pending_count: FloatArray  # [arm, lane] The number of selections whose rewards have not arrived.
    arm_rng_keys: UIntArray  # [arm, lane] Keys of the policy's random streams, as for posterior samples.
    selection_rng_keys: UIntArray  # [lane] Keys of the streams of `uniform_sample` and `tie_break_bits`.

    # The reward model. Rewards with a declared range arrive scaled to [0, 1].
    model_parameters: ConstantTuple  # `ModelKernels.parameters`, such as those of a prior.
    forgetting: float  # The discount factor that each update applies to the statistics; 1 for none.
    tracks_variance: int  # 1 if updates maintain `sum_squared_deviations`.
    needs_full_refresh: (
        int  # 1 if the derived values of all arms are stale, not only those at `chosen_index`.
    )
    discounted_update_count: float  # `update_count`, discounted by `forgetting`.
    reward_count: FloatArray  # [arm, lane] The discounted number of rewards.
    reward_sum: FloatArray  # [arm, lane] The discounted sum of rewards.
    sum_squared_deviations: FloatArray  # [arm, lane] The discounted sum of (reward - sample mean)².
    posterior_mean: FloatArray  # [arm, lane] The model's estimate of the mean reward.
    posterior_std: FloatArray  # [arm, lane] The uncertainty of that estimate, as the model defines it.
    arm_fields: FloatArray  # [field, arm, lane] The model's `PER_ARM` fields; see `get_arm_field`.
    run_fields: FloatArray  # [field, lane] The model's `PER_RUN` fields.
    model_address: int  # The address of a contextual model's `ModelHeader`, or 0 for a k-armed model.

    # The exploration strategy.
    hyperparameters: ConstantTuple  # `PolicyKernels.hyperparameters`.
    lookup_table: ExternalArray  # `PolicyKernels.lookup_table`, in a layout that the policy defines.
    draw_count: FixedInt  # The number of Monte Carlo draws that estimate the probabilities of random scores.
    exploration_rate: FloatArray  # [lane] The policy's ε: its probability of selecting uniformly.
    scores: (
        FloatArray  # [arm, lane] A kernel's scores or weights; after `compute_probabilities`, probabilities.
    )
    scratch: FloatArray  # [PolicyKernels.get_scratch_length] Temporary storage within one kernel call.

    # The addresses of the compiled kernels, for `call_kernel`. Each is 0 if the kernel is absent.
    predict_address: FixedInt  # `ModelKernels.predict`.
    score_address: FixedInt  # `PolicyKernels.compute_scores`.
    weights_address: FixedInt  # `PolicyKernels.compute_weights`.
    learn_address: FixedInt  # `ModelKernels.learn`.
    refresh_address: FixedInt  # `ModelKernels.refresh`.

    # The current selection, or the outcome to learn.
    uniform_sample: FloatArray  # [lane] Uniform in (0, 1). Decides whether to explore, or samples an arm.
    tie_break_bits: IntArray  # [lane] A uniform integer in [0, 2³²), which selects among tied arms.
    chosen_index: IntArray  # [lane] The flat index of the selected arm.
    probability: FloatArray  # [lane] The probability with which that arm was selected (its propensity).
    reward: FloatArray  # [lane] The reward of that arm.
    win_counts: FloatArray  # [arm, lane] Wins in `draw_count` draws. Also `arm_selection`'s scratch buffer.


PolicyKernel = Callable[[PolicyState], None]


@jit_inline
def get_arm_field(state: PolicyState, field_index: int) -> FloatArray:
    """Return the [arm, lane] array of the model's `PER_ARM` field number `field_index`."""
    return offset_pointer(state.arm_fields, field_index * state.flat_size)
