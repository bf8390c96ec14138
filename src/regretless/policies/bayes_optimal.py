"""The Bayes-optimal policy: a look-up in the exact solution of the Bayes-adaptive MDP."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import describe_setting
from regretless.core.errors import InputError, format_option
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import cast_pointer
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.planning.bayes_adaptive_bandit import MAX_TABLE_ARMS, build_best_arm_table, get_best_arm_mask
from regretless.policies.base import Task
from regretless.policies.lookahead_base import BetaPlanner


@jit_entry
def _score_by_table(state: PolicyState) -> None:
    """Give the optimal arms of each lane's information state the score 2, and the others their posterior mean.

    The means, which are below 1, decide only if no optimal arm is eligible or the horizon has passed.
    `lookup_table` comes from `build_best_arm_table`, and `scratch` holds one lane's rounded outcome counts.
    """
    outcome_counts = cast_pointer(state.scratch, np.int64)  # [arm, 2]: successes, failures
    for lane in range(state.lane_count):
        for arm in range(state.arm_count):
            flat_index = arm * state.lane_count + lane
            pull_count = int(state.reward_count[flat_index] + 0.5)  # Forgetting may have left fractions.
            outcome_counts[2 * arm] = min(int(state.reward_sum[flat_index] + 0.5), pull_count)
            outcome_counts[2 * arm + 1] = pull_count - outcome_counts[2 * arm]
        best_arm_mask = (
            get_best_arm_mask(state.lookup_table, outcome_counts, state.arm_count, int(state.horizon))
            if state.arm_count > 1
            else 1
        )
        for arm in range(state.arm_count):
            alpha, beta = get_beta_parameters(state, arm * state.lane_count + lane)
            state.scores[arm * state.lane_count + lane] = (
                2.0 if (best_arm_mask >> arm) & 1 else alpha / (alpha + beta)
            )


class BayesOptimal(BetaPlanner, frozen=True):
    """Follow the exact solution of the Bayes-adaptive MDP; for small problems only.

    No policy has a higher expected reward under the same prior. It requires the horizon, and one byte per
    information state: 2 arms over 300 steps, 3 over 75 or 4 over 40 take about 350 MB. Fractional successes
    are rounded to the nearest integer. Past the horizon, or if no optimal arm is eligible, it is greedy.
    """

    name: ClassVar[str] = "bayes-optimal"
    discount: Annotated[float, Meta(ge=0, le=1), describe_setting("discount factor per step")] = 1.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        self.require_bounded_rewards(task, "finite-gittins")
        if task.horizon is None:
            raise InputError(
                f"bayes-optimal needs the horizon; set {format_option('horizon')}, or use gittins, "
                "which is optimal without one"
            )
        if task.arms > MAX_TABLE_ARMS:
            raise InputError(
                f"bayes-optimal supports at most {MAX_TABLE_ARMS} arms, not {task.arms:,}; use finite-gittins"
            )
        prior = self.alpha, self.beta
        table = build_best_arm_table(task.arms, prior, task.horizon, self.discount) if task.arms > 1 else None
        return PolicyKernels(
            ModelKernels(parameters=prior),
            _score_by_table,
            probabilities_cacheable=True,
            lookup_table=table,
            get_scratch_length=lambda arm_count, lane_count: 2 * arm_count,
        )
