"""Monte Carlo tree search from the current information state, with root sampling (after Guez, Silver and Dayan)."""

from typing import Annotated, ClassVar

from msgspec import Meta

from regretless.core.config import NonNegative, describe_setting
from regretless.core.memory_limits import require_memory
from regretless.core.types import FloatArray
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.native_struct import offset_pointer
from regretless.models.k_armed.beta_posterior import get_beta_parameters
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.numerics.samplers import sample_beta
from regretless.planning.mcts import build_tree_search, create_tree, estimate_tree_bytes, select_best_action
from regretless.policies.base import Task
from regretless.policies.lookahead_base import BetaPlanner, get_remaining_steps, split_weight_among_ties

_SIMULATIONS, _DEPTH, _EXPLORATION = range(3)  # Slots of `hyperparameters`.

# The records [action, field] and the number of actions, one per eligible arm. The search state is the last
# reward.
_SearchModel = tuple[FloatArray, int]
# A record holds the arm's index and posterior parameters at the root; the simulation's sampled mean and its
# gap to the highest; and the posterior's α, α + β and mean as the simulation proceeds.
_ARM, _ALPHA, _BETA, _SAMPLED_MEAN, _GAP, _SUCCESSES, _PULLS, _ESTIMATE, _RECORD_LENGTH = range(9)


@jit_inline
def _sample_means(model: _SearchModel, random_bits: RandomBits) -> None:
    """Start a simulation: sample every arm's mean from its root posterior, and reset its simulated posterior."""
    records, action_count = model
    best_mean = 0.0
    for action in range(action_count):
        record = offset_pointer(records, action * _RECORD_LENGTH)
        record[_SAMPLED_MEAN] = sample_beta(draw_bits(random_bits, action), record[_ALPHA], record[_BETA])
        record[_SUCCESSES], record[_PULLS] = record[_ALPHA], record[_ALPHA] + record[_BETA]
        record[_ESTIMATE], best_mean = (
            record[_SUCCESSES] / record[_PULLS],
            max(best_mean, record[_SAMPLED_MEAN]),
        )
    for action in range(action_count):
        records[action * _RECORD_LENGTH + _GAP] = best_mean - records[action * _RECORD_LENGTH + _SAMPLED_MEAN]


@jit_inline
def _simulate_pull(
    model: _SearchModel, last_reward: int, action: int, random_bits: RandomBits
) -> tuple[int, float]:
    """Return the sampled reward as the next state, and minus the arm's gap as the search's reward.

    The gap ranks actions as the reward does, with much less variance.
    """
    record = offset_pointer(model[0], action * _RECORD_LENGTH)
    is_success = sample_uniform(random_bits) < record[_SAMPLED_MEAN]
    record[_SUCCESSES] += is_success
    record[_PULLS] += 1
    record[_ESTIMATE] = record[_SUCCESSES] / record[_PULLS]
    return int(is_success), -record[_GAP]


@jit_inline
def _select_greedy_action(model: _SearchModel, last_reward: int, random_bits: RandomBits) -> int:
    """The rollout policy: return the action with the highest simulated posterior mean."""
    records, action_count = model
    best_action, best_estimate = 0, -1.0
    for action in range(action_count):
        if records[action * _RECORD_LENGTH + _ESTIMATE] > best_estimate:
            best_action, best_estimate = action, records[action * _RECORD_LENGTH + _ESTIMATE]
    return best_action


_run_search = build_tree_search(_sample_means, _simulate_pull, _select_greedy_action)


@jit_entry(allocates=True)
def _compute_search_weights(state: PolicyState) -> None:
    """Run one undiscounted search per lane, and split a weight of 1 among the arms that tie with its best action.

    Reads the hyperparameters `_SIMULATIONS`, `_DEPTH` and `_EXPLORATION`. `scratch` holds one lane's records.
    """
    records, simulations = state.scratch, int(state.hyperparameters[_SIMULATIONS])
    depth = int(min(get_remaining_steps(state) + 1, state.hyperparameters[_DEPTH]))
    tree = create_tree(simulations, state.arm_count, depth)
    for lane in range(state.lane_count):
        action_count = 0
        for arm in range(state.arm_count):
            flat_index = arm * state.lane_count + lane
            record = offset_pointer(records, action_count * _RECORD_LENGTH)
            state.scores[flat_index] = 0.0
            if state.eligible[flat_index]:
                record[_ARM], (record[_ALPHA], record[_BETA]) = arm, get_beta_parameters(state, flat_index)
                action_count += 1
        rng_key = draw_bits(state.arm_rng_keys[lane], state.step)
        _run_search(
            (records, action_count),
            tree,
            0,
            action_count,
            simulations,
            depth,
            1.0,
            state.hyperparameters[_EXPLORATION],
            rng_key,
        )
        action = select_best_action(tree, action_count, draw_bits(rng_key, simulations))
        split_weight_among_ties(state, lane, int(records[action * _RECORD_LENGTH + _ARM]), 1.0)


class BayesSearch(BetaPlanner, frozen=True):
    """Run Monte Carlo tree search from the current information state.

    Each simulation samples all means from the posterior, descends the tree by upper confidence bounds, and
    ends with a greedy rollout. As `simulations` grows, with a `depth` that covers the horizon, the choices
    approach those of `bayes-optimal`. Every choice runs a new search, so it is slow. The reported probability
    of a choice is conditional on that search.
    """

    name: ClassVar[str] = "bayes-search"
    simulations: Annotated[int, Meta(ge=1, le=10**7), describe_setting("simulations per choice")] = 300
    depth: Annotated[
        int, Meta(ge=1, le=10**4), describe_setting("maximum number of steps in a simulation")
    ] = 20
    exploration: Annotated[NonNegative, describe_setting("scale of the exploration bonus in the tree")] = 2.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        self.require_bounded_rewards(task, "finite-gittins")
        require_memory(
            estimate_tree_bytes(self.simulations, task.arms),
            f"a search tree for simulations={self.simulations}",
            "use fewer simulations",
        )
        return PolicyKernels(
            ModelKernels(parameters=(self.alpha, self.beta)),
            compute_weights=_compute_search_weights,
            hyperparameters=(self.simulations, self.depth, self.exploration),
            get_scratch_length=lambda arm_count, lane_count: _RECORD_LENGTH * arm_count,
            max_lane_count=max(1, min(16, 5000 // self.simulations)),
        )
