"""The agent-environment loop of one MDP run: compiled for a transition table, and in Python for Gymnasium."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regretless.core.errors import InputError
from regretless.core.rewards import REAL_REWARDS
from regretless.core.types import Array, FloatArray, IntArray
from regretless.core.validation import validate_boolean
from regretless.engine.mdp_types import Transition
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import specialize_kernel
from regretless.numerics.counter_rng import RandomBits, draw_bits
from regretless.policies.mdp.base import MdpPolicy
from regretless.problems.mdp.dynamics import TransitionTable, sample_start, sample_step
from regretless.simulation.metrics import OPTIMAL, REWARD
lazy from regretless.problems.mdp.gymnasium_adapter import Gym

STEP, STATE, EPISODE_STEP = range(3)  # Indices into `MdpRunState.position`.
_STEP_FIELDS = "observation, reward, terminated, truncated, info"


class MdpRunState(NamedTuple):
    """The position and the accumulators of one run."""

    position: IntArray  # [3] the step, the current state, and the step within the episode.
    totals: FloatArray  # [metric] cumulative sums.
    visits: FloatArray  # [state-action pair] visit counts.
    optimal_action_mask: Array  # [episode step or 1, state-action pair] whether the action is optimal.
    environment_key: RandomBits  # Key of the stream for start states, transitions and rewards.
    policy_key: RandomBits  # Key of the agent's stream.


@functools.cache
def build_compiled_loop(act: Callable[..., int], learn: Callable[..., bool]) -> Callable[..., bool]:
    """Return the compiled loop for an agent's `act` and `learn` kernels. One loop serves every transition table.

    The loop advances `run_state` until step `stop`. After each of `steps` [point], it writes the cumulative
    reward and the number of optimal actions to `trace` [point, metric]. It returns True early if `learn` reports
    that `agent_state` is full; the caller must then resize the state and call it again.
    """

    @jit_entry
    def run_steps(
        agent_state: Any,
        table: TransitionTable,
        run_state: MdpRunState,
        stop: int,
        steps: IntArray,
        trace: FloatArray,
    ) -> bool:
        step, state = run_state.position[STEP], run_state.position[STATE]
        episode_step = run_state.position[EPISODE_STEP]
        total_reward, optimal_count = run_state.totals[REWARD], run_state.totals[OPTIMAL]
        point, needs_resize = 0, False
        while point < len(steps) and steps[point] <= step:
            point += 1
        while step < stop and not needs_resize:
            random_bits = draw_bits(run_state.policy_key, step)
            environment_bits = draw_bits(run_state.environment_key, step)
            if episode_step == 0:
                state = sample_start(table, draw_bits(environment_bits, 1))
            action = act(agent_state, state, episode_step, step, random_bits)
            pair = state * table.action_count + action
            next_state, reward, terminated = sample_step(table, pair, environment_bits)
            truncated = episode_step + 1 == table.episode_length
            needs_resize = learn(
                agent_state,
                Transition(state, action, reward, next_state, terminated, truncated),
                episode_step,
                random_bits,
            )
            total_reward += reward
            optimal_count += run_state.optimal_action_mask[
                np.uint64(min(episode_step, len(run_state.optimal_action_mask) - 1)), np.uint64(pair)
            ]
            run_state.visits[np.uint64(pair)] += 1
            step, state = step + 1, next_state
            episode_step = 0 if terminated or truncated else episode_step + 1
            if point < len(steps) and steps[point] == step:
                trace[point, REWARD], trace[point, OPTIMAL] = total_reward, optimal_count
                point += 1
        run_state.position[STEP], run_state.position[STATE] = step, state
        run_state.position[EPISODE_STEP] = episode_step
        run_state.totals[REWARD], run_state.totals[OPTIMAL] = total_reward, optimal_count
        return needs_resize

    return run_steps


def _validate_returned_tuple(returned: object, method: str, field_names: str) -> Sequence[Any]:
    """Return `returned` if it has one item per name in `field_names`. The older Gym API fails this check."""
    if not isinstance(returned, tuple | list) or len(returned) != field_names.count(",") + 1:
        raise InputError(f"gym: {method} must return ({field_names}), but returned {returned!r:.60}")
    return returned


def build_gymnasium_loop(policy: MdpPolicy, problem: Gym) -> Callable[..., bool]:
    """Return the equivalent of `build_compiled_loop` for an environment that has only `reset` and `step`."""
    state_encoder, action_encoder, mdp_spec = problem.observations, problem.actions, problem.build_mdp_spec()
    act, learn = policy.specialize_kernels(policy.create_state(mdp_spec))
    draw_random_bits = specialize_kernel(draw_bits, np.uint64(0), 0)

    def run_steps(
        agent_state: Any,
        environment: Any,
        run_state: MdpRunState,
        stop: int,
        steps: IntArray,
        trace: FloatArray,
    ) -> bool:
        step, state, episode_step = run_state.position.tolist()
        point_by_step = {recording_step: point for point, recording_step in enumerate(steps.tolist())}
        total_reward, needs_resize = float(run_state.totals[REWARD]), False
        while step < stop and not needs_resize:
            if episode_step == 0:
                # Only the first reset is seeded, with 31 bits: many environments reject larger seeds.
                seed = None if step else int(run_state.environment_key) >> 33
                state = state_encoder.number(
                    _validate_returned_tuple(environment.reset(seed=seed), "reset", "observation, info")[0]
                )
            random_bits = draw_random_bits(run_state.policy_key, step)
            action = act(agent_state, state, episode_step, step, random_bits)
            step_result = _validate_returned_tuple(
                environment.step(action_encoder.member(action)), "step", _STEP_FIELDS
            )
            observation, reward, terminated, truncated, _ = step_result
            reward = REAL_REWARDS.validate_reward(reward)
            terminated = validate_boolean("gym: terminated", terminated)
            truncated = (
                validate_boolean("gym: truncated", truncated) or episode_step + 1 == mdp_spec.episode_length
            )
            if not mdp_spec.min_reward <= reward <= mdp_spec.max_reward:
                raise InputError(
                    f"{problem.spec} returned reward {reward:g}, which is out of range; widen its reward_range"
                )
            transition = Transition(
                state, action, reward, state_encoder.number(observation), terminated, truncated
            )
            needs_resize = learn(agent_state, transition, episode_step, random_bits)
            total_reward += reward
            run_state.visits[state * mdp_spec.action_count + action] += 1
            step, state = step + 1, transition.next_state
            episode_step = 0 if terminated or truncated else episode_step + 1
            if step in point_by_step:
                trace[point_by_step[step], REWARD] = total_reward
        run_state.position[:], run_state.totals[REWARD] = (step, state, episode_step), total_reward
        return needs_resize

    return run_steps
