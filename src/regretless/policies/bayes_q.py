"""Q-learning over information states, one arm at a time (after Duff).

An arm's Gittins index is (1 - γ) times the value of its *restart problem*: in each later state, either pull
again or return to the current state. That is a small MDP, which Q-learning solves from simulated rewards.
"""

import math
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from regretless.core.config import describe_setting
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_function
from regretless.jit.native_struct import offset_pointer
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.numerics.counter_rng import draw_bits, sample_uniform
from regretless.policies.base import Task
from regretless.policies.greedy import score_by_mean
from regretless.policies.lookahead_base import BetaPlanner

_DISCOUNT, _EPISODES, _DEPTH = range(3)  # Slots of `hyperparameters`.
_EXPLORATION_RATE = 0.3  # The probability of continuing where restarting has the higher value.


@jit_function
def _learn_index(state: PolicyState, alpha: float, beta: float) -> float:
    """Estimate the Gittins index of Beta(alpha, beta) by Q-learning on the restart problem.

    A node is a number of further pulls and successes, at the index pulls (pulls + 1) / 2 + successes. Its
    Q-value for continuing is scaled by 1 - γ and stored as the excess E over the node's posterior mean. That
    mean is also the expected next mean, so the rewards cancel out of the targets, and most of the noise with
    them. Each episode simulates pulls ε-greedily, to at most `_DEPTH`, and then updates its path backwards:

        E(node) += visits^-¾ × (γ max(E(next), mean(root) + E(root) - mean(next)) - E(node))

    The index is mean(root) + E(root). `scratch` holds E [node], the visit counts [node], and the successes
    along the path [depth + 1].
    """
    discount, depth = state.hyperparameters[_DISCOUNT], int(state.hyperparameters[_DEPTH])
    node_count = (depth + 1) * (depth + 2) // 2
    excess_values = state.scratch
    visit_counts = offset_pointer(state.scratch, node_count)
    path_successes = offset_pointer(state.scratch, 2 * node_count)
    for entry in range(2 * node_count):
        excess_values[entry] = 0.0
    # The key depends only on the posterior, so arms with equal posteriors tie exactly.
    rng_key = draw_bits(draw_bits(np.float64(alpha).view(np.uint64), 0) ^ np.float64(beta).view(np.uint64), 0)
    mean = alpha / (alpha + beta)
    for episode in range(int(state.hyperparameters[_EPISODES])):
        episode_key, pulls, successes = draw_bits(rng_key, episode), 0, 0
        path_successes[0] = 0.0
        while pulls < depth:
            successes += (
                sample_uniform(draw_bits(episode_key, 2 * pulls)) * (alpha + beta + pulls) < alpha + successes
            )
            pulls += 1
            path_successes[pulls] = successes
            continue_value = (alpha + successes) / (alpha + beta + pulls) + excess_values[
                pulls * (pulls + 1) // 2 + successes
            ]
            if (
                continue_value < mean + excess_values[0]
                and sample_uniform(draw_bits(episode_key, 2 * pulls - 1)) > _EXPLORATION_RATE
            ):
                break
        for level in range(pulls - 1, -1, -1):
            node = level * (level + 1) // 2 + int(path_successes[level])
            next_node = (level + 1) * (level + 2) // 2 + int(path_successes[level + 1])
            restart_excess = (
                mean + excess_values[0] - (alpha + path_successes[level + 1]) / (alpha + beta + level + 1)
            )
            visit_counts[node] += 1
            sqrt_visits = math.sqrt(visit_counts[node])
            step_size = 1 / (sqrt_visits * math.sqrt(sqrt_visits))  # visits^-¾
            excess_values[node] += step_size * (
                discount * max(excess_values[next_node], restart_excess) - excess_values[node]
            )
    return mean + excess_values[0]


@jit_entry
def _refresh_indices(state: PolicyState) -> None:
    """Store in `posterior_mean` the index of each lane's chosen arm, or of all arms on a full refresh.

    A full refresh reuses the previous entry's index if the posterior is the same.
    """
    for position in range(state.flat_size if state.needs_full_refresh else state.lane_count):
        flat_index = position if state.needs_full_refresh else state.chosen_index[position]
        if (
            state.needs_full_refresh
            and flat_index
            and get_beta_parameters(state, flat_index) == get_beta_parameters(state, flat_index - 1)
        ):
            state.posterior_mean[flat_index] = state.posterior_mean[flat_index - 1]
        else:
            state.posterior_mean[flat_index] = _learn_index(state, *get_beta_parameters(state, flat_index))


class BayesQ(BetaPlanner, frozen=True):
    """Learn each arm's Gittins index by Q-learning over its information states.

    After each reward, that arm's index is learned again from `episodes` simulated episodes. As `episodes`
    grows, the choices approach those of `gittins`, which is much faster; this policy shows that the index can
    be learned model-free.
    """

    name: ClassVar[str] = "bayes-q"
    discount: Annotated[float, Meta(gt=0, le=0.99), describe_setting("discount factor per step")] = 0.95
    episodes: Annotated[int, Meta(ge=1, le=10**6), describe_setting("simulated episodes per index")] = 100

    def build_kernels(self, task: Task) -> PolicyKernels:
        self.require_bounded_rewards(task, "gittins")
        # More episodes resolve smaller effects: stop where γ^depth = 0.5 / √episodes.
        depth = math.ceil(math.log(0.5 / math.sqrt(self.episodes)) / math.log(self.discount))
        return PolicyKernels(
            ModelKernels(_refresh_indices, parameters=(self.alpha, self.beta)),
            score_by_mean,
            hyperparameters=(self.discount, self.episodes, depth),
            probabilities_cacheable=True,
            get_scratch_length=lambda arm_count, lane_count: (depth + 1) * (depth + 3),
            max_lane_count=max(1, min(16, 1600 // self.episodes)),
        )
