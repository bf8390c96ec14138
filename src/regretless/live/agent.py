"""`Agent`: an MDP policy that the caller's loop steps, on the same kernels as the simulator."""

import copy
import secrets
import threading
from typing import Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike
lazy import gymnasium

from regretless.core.config import Family, build_settings
from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.limits import MAX_HORIZON, MAX_MAGNITUDE
from regretless.core.memory_limits import require_memory
from regretless.core.rewards import REAL_REWARDS, Rewards
from regretless.core.stored_values import (
    MAX_EXACT_INTEGER,
    require_keys,
    require_valid_state,
    validate_stored_array,
    validate_stored_integer,
)
from regretless.core.types import Array, FloatArray, IntArray
from regretless.core.validation import to_array, validate_boolean, validate_integer
from regretless.engine.mdp_types import MAX_EPISODE_LENGTH, MAX_PAIRS, MdpSpec, validate_mdp_size
from regretless.jit.native_struct import specialize_kernel
from regretless.numerics.counter_rng import MAX_SEED, POLICY_STREAM, derive_run_keys, draw_bits
from regretless.policies.mdp.base import MdpPolicy
from regretless.policies.registry import get_policy_classes, resolve_policy
from regretless.problems.mdp import Gym, MdpProblem
from regretless.problems.registry import resolve_problem
from regretless.storage.state_archive import StateArchive
lazy from regretless.live import snapshots

type _Environment = gymnasium.Env[Any, Any]  # An alias is evaluated lazily, and Gymnasium is optional.

_ARCHIVE_KIND, _FORMAT_VERSION = "agent", 1
_PROCESS_ATTRIBUTES = "_act_kernel", "_learn_kernel", "_draw_bits", "_lock"


class _StoredArguments(msgspec.Struct):
    """The arguments of `Agent`, other than `policy` and `mean_rewards`."""

    states: int = msgspec.field(name="states")
    actions: int = msgspec.field(name="actions")
    rewards: tuple[float, float] | Literal["real"] = msgspec.field(name="rewards")
    noisy: bool = msgspec.field(name="noisy")
    episode_length: int | None = msgspec.field(name="episode_length")
    terminates: bool = msgspec.field(name="terminates")
    horizon: int | None = msgspec.field(name="horizon")
    seed: int = msgspec.field(name="seed")


class _StoredAgent(msgspec.Struct):
    """The values of format 1. The archive also holds the arrays of `Agent._export_arrays`."""

    policy: str = msgspec.field(name="policy")
    settings: dict[str, Any] = msgspec.field(name="settings")
    arguments: _StoredArguments = msgspec.field(name="told")
    steps: int = msgspec.field(name="steps")
    steps_in_episode: int = msgspec.field(name="steps_in_episode")


class Agent:
    """A learning agent for an MDP whose states and actions are numbered from 0.

    Call `act` and then `observe` at each step. An agent is thread-safe, and can be pickled and copied.

    >>> agent = Agent(1, 2, seed=0)
    >>> for _ in range(20):
    ...     action = agent.act(0)
    ...     agent.observe(0, action, reward=action, next_state=0)
    >>> agent.policy().tolist()
    [1]

    Args:
        states: The number of states.
        actions: The number of actions.
        policy: The spec of an MDP policy, such as `"psrl"`, or a policy instance.
        rewards: The reward range: a `(low, high)` pair, `"binary"` or `"real"`. Most policies other than
            `auto` require a bounded range.
        noisy: Whether `rewards` bounds only the mean rewards, so that an observed reward may be outside it.
        episode_length: The number of steps after which an episode is truncated, or None for no limit.
        terminates: Whether an episode can reach a terminal state.
        horizon: The total number of steps, if it is known.
        mean_rewards: The known mean rewards [state, action], for a policy that uses them (`bamcp`).
        seed: The seed of the random stream, or None for a random seed.

    Attributes:
        settings: The policy, with all its settings.

    Raises:
        InputError: If an argument is invalid, the policy does not support this MDP, or the agent would not
            fit in memory.
    """

    def __init__(
        self,
        states: int,
        actions: int,
        policy: str | MdpPolicy = "auto",
        *,
        rewards: Literal["binary", "real"] | tuple[float, float] = "real",
        noisy: bool = False,
        episode_length: int | None = None,
        terminates: bool = True,
        horizon: int | None = None,
        mean_rewards: ArrayLike | None = None,
        seed: int | None = None,
    ) -> None:
        shape = (
            validate_integer("states", states, 1, MAX_PAIRS),
            validate_integer("actions", actions, 1, MAX_PAIRS),
        )
        validate_mdp_size(*shape)
        self.settings = resolve_policy(policy, Family.MDP, allow_import=True)
        self._reward_range, self._is_noisy = Rewards.from_value(rewards), validate_boolean("noisy", noisy)
        self._mdp_spec = MdpSpec(
            *shape,
            *self._reward_range,
            _validate_optional_count("episode_length", episode_length, MAX_EPISODE_LENGTH),
            validate_boolean("terminates", terminates),
            _validate_optional_count("horizon", horizon, MAX_HORIZON),
            self._validate_mean_rewards(mean_rewards, shape),
        )
        require_memory(
            self.settings.estimate_state_bytes(self._mdp_spec), "this agent", "use fewer states or actions"
        )
        self._seed = secrets.randbits(63) if seed is None else validate_integer("seed", seed, 0, MAX_SEED)
        self._rng_key = derive_run_keys(self._seed, 0, 1, POLICY_STREAM)[0]
        self._agent_state = self.settings.create_state(self._mdp_spec)
        self._visit_counts, self._step, self._episode_step = np.zeros(shape, np.int64), 0, 0
        self._create_process_attributes()

    def _create_process_attributes(self) -> None:
        """Create the kernels and the lock, which cannot be pickled or shared with a copy."""
        self._act_kernel, self._learn_kernel = self.settings.specialize_kernels(self._agent_state)
        self._draw_bits = specialize_kernel(draw_bits, self._rng_key, 0)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            return copy.deepcopy(
                {name: value for name, value in vars(self).items() if name not in _PROCESS_ATTRIBUTES}
            )

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes)
        self._create_process_attributes()

    def _validate_mean_rewards(
        self, mean_rewards: ArrayLike | None, shape: tuple[int, int]
    ) -> FloatArray | None:
        """Return `mean_rewards` as a flat array [state * action], or None for None."""
        if mean_rewards is None:
            return None
        if not self.settings.uses_mean_rewards:
            raise InputError(f"{self.settings.spec} learns the mean rewards; omit mean_rewards")
        means = to_array(mean_rewards)
        if (
            means.shape != shape
            or means.dtype.kind not in "biuf"
            or not (np.abs(means) <= MAX_MAGNITUDE).all()
        ):
            raise InputError(f"mean_rewards must be finite numbers in an array of shape {shape}")
        return means.astype(float).ravel()

    @classmethod
    def for_problem(
        cls,
        problem: str | MdpProblem | _Environment,
        policy: str | MdpPolicy = "auto",
        *,
        horizon: int | None = None,
        seed: int | None = None,
    ) -> Self:
        """Create an agent with the same information about a problem that `simulate` gives its policies.

        Args:
            problem: The spec of an MDP problem, a problem instance, or a Gymnasium environment.
            policy: The spec of an MDP policy, or a policy instance.
            horizon: The total number of steps, if it is known.
            seed: The seed of the random stream, or None for a random seed.

        Returns:
            An untrained agent with the problem's sizes, reward range and episode structure.

        Raises:
            InputError: If `problem` is not a supported MDP, or the constructor rejects an argument.
        """
        mdp = Gym(env=problem) if hasattr(problem, "observation_space") else resolve_problem(problem)
        if not isinstance(mdp, MdpProblem):
            raise InputError(f"{mdp.get_spec_name()} is not an MDP; use a Bandit for it")
        spec, settings = mdp.build_mdp_spec(), resolve_policy(policy, Family.MDP, allow_import=True)
        mean_rewards = None
        if settings.uses_mean_rewards and mdp.has_transition_table:
            mean_rewards = mdp.dynamics.planning_model.mean_rewards.reshape(spec.state_count, -1)
        return cls(
            spec.state_count,
            spec.action_count,
            settings,
            rewards=Rewards(spec.min_reward, spec.max_reward),
            noisy=mdp.has_transition_table and mdp.dynamics.noise_std > 0,
            episode_length=spec.episode_length or None,
            terminates=spec.can_terminate,
            horizon=horizon,
            mean_rewards=mean_rewards,
            seed=seed,
        )

    def act(self, state: int) -> int:
        """Choose an action by the policy, including its exploration.

        Args:
            state: The current state, from 0 to `states - 1`.

        Returns:
            The action to take, from 0 to `actions - 1`.

        Raises:
            InputError: If `state` is not an integer in that range.
        """
        state = validate_integer("state", state, 0, self._mdp_spec.state_count - 1)
        with self._lock:
            random_bits = self._draw_bits(self._rng_key, self._step)
            return self._act_kernel(self._agent_state, state, self._episode_step, self._step, random_bits)

    def observe(
        self,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Learn from one transition.

        Args:
            state: The state in which the action was taken.
            action: The action that was taken.
            reward: The observed reward, which must be within `rewards` unless the agent is `noisy`.
            next_state: The resulting state.
            terminated: Whether `next_state` is terminal, so that no reward follows it.
            truncated: Whether the episode ended at a time limit. Reaching `episode_length` implies it.

        Raises:
            InputError: If an argument is out of range, or `terminated` is true for an agent with
                `terminates=False`.
        """
        spec, reward_range = self._mdp_spec, REAL_REWARDS if self._is_noisy else self._reward_range
        state = validate_integer("state", state, 0, spec.state_count - 1)
        action = validate_integer("action", action, 0, spec.action_count - 1)
        next_state = validate_integer("next_state", next_state, 0, spec.state_count - 1)
        reward = reward_range.validate_reward(reward)
        terminated = validate_boolean("terminated", terminated)
        truncated = validate_boolean("truncated", truncated)
        if terminated and not spec.can_terminate:
            raise InputError(
                "terminated is True but this agent has terminates=False; create it with terminates=True"
            )
        with self._lock:
            truncated = truncated or self._episode_step + 1 == spec.episode_length
            transition = state, action, reward, next_state, terminated, truncated
            random_bits = self._draw_bits(self._rng_key, self._step)
            # The kernel returns true when the state needs more capacity.
            if self._learn_kernel(self._agent_state, transition, self._episode_step, random_bits):
                self._agent_state = self.settings.grow_state(self._agent_state)
            self._visit_counts[state, action] += 1
            self._step += 1
            self._episode_step = 0 if terminated or truncated else self._episode_step + 1

    @property
    def steps(self) -> int:
        """The number of transitions observed so far."""
        return self._step

    def visits(self) -> IntArray:
        """Count the observed transitions.

        Returns:
            The number of times that each action was taken in each state, as a new array [state, action].
        """
        with self._lock:
            return self._visit_counts.copy()

    def q_values(self, discount: float | None = None, *, steps: int | None = None) -> FloatArray:
        """Compute the learned action values, without any exploration bonus.

        A model-based agent solves its estimated model, and gives an untried action the worst possible value.
        If both arguments are None, it uses the policy's own discount, or else 0.99.

        Args:
            discount: The discount factor for which to solve the model.
            steps: The number of remaining steps for which to solve the model.

        Returns:
            The action values [state, action].

        Raises:
            InputError: If `discount` or `steps` is invalid, or the policy cannot compute values for it.
        """
        with self._lock:
            return self.settings.estimate_q_values(self._agent_state, self._mdp_spec, discount, steps)

    def policy(self, discount: float | None = None, *, steps: int | None = None) -> IntArray:
        """Compute the greedy policy for `q_values`, which is the one to deploy after exploration.

        Args:
            discount: The discount factor, as for `q_values`.
            steps: The number of remaining steps, as for `q_values`.

        Returns:
            The action with the highest value in each state, as an array [state].

        Raises:
            InputError: If `q_values` rejects the arguments.
        """
        return self.q_values(discount, steps=steps).argmax(axis=1)

    def exploring_values(self) -> FloatArray:
        """Get the values on which `act` is based.

        Returns:
            The optimistic or sampled action values [state, action] from the most recent planning step.
        """
        with self._lock:
            return self.settings.get_exploration_values(self._agent_state, self._mdp_spec, self._step)

    def save(self, path: PathLike) -> None:
        """Write the complete state to one file, atomically.

        Args:
            path: The file to create or replace.

        Raises:
            InputError: If `path` cannot be written or holds a decision log, or the policy is not built in.
            OSError: If writing fails. An existing file is then unchanged.
        """
        snapshots.save_archive(self._build_archive, path)

    def _build_archive(self) -> StateArchive:
        spec, policy = self._mdp_spec, self.settings
        if get_policy_classes(Family.MDP).get(policy.name) is not type(policy):
            raise InputError(f"only built-in policies can be saved, and {policy.get_spec_name()} is not one")
        arguments = _StoredArguments(
            states=spec.state_count,
            actions=spec.action_count,
            rewards=(spec.min_reward, spec.max_reward) if self._reward_range.is_bounded else "real",
            noisy=self._is_noisy,
            episode_length=spec.episode_length or None,
            terminates=spec.can_terminate,
            horizon=spec.horizon or None,
            seed=self._seed,
        )
        with self._lock:
            stored = _StoredAgent(
                policy.name, msgspec.structs.asdict(policy), arguments, self._step, self._episode_step
            )
            arrays = self._export_arrays()
        return StateArchive(_ARCHIVE_KIND, _FORMAT_VERSION, snapshots.to_stored_values(stored), arrays)

    def _export_arrays(self) -> dict[str, Array]:
        """Return a copy of the arrays that are saved, by stored key."""
        spec = self._mdp_spec
        arrays = self.settings.export_state(spec, self._agent_state) | {"visits": self._visit_counts.copy()}
        if spec.mean_rewards is not None:
            arrays["mean_rewards"] = spec.mean_rewards.reshape(self._visit_counts.shape).copy()
        return arrays

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Load an agent that `save` wrote.

        Args:
            path: The saved file.

        Returns:
            An agent that continues exactly as the saved one would have.

        Raises:
            InputError: If the file is unreadable, damaged, of another kind or from a newer format.
        """
        _, _, values, arrays = StateArchive.read(path, _ARCHIVE_KIND, _FORMAT_VERSION)
        with snapshots.translate_load_errors(str(path), _ARCHIVE_KIND):
            stored = msgspec.convert(values, _StoredAgent)
            policy_class = get_policy_classes(Family.MDP)[stored.policy]
            require_keys(stored.settings, policy_class.__struct_fields__)
            try:
                policy = build_settings(policy_class, stored.settings)
                arguments = msgspec.structs.asdict(stored.arguments)
                agent = cls(policy=policy, mean_rewards=arrays.get("mean_rewards"), **arguments)
            except InputError as error:
                raise InputError(f"cannot load {path}: {error}") from error
            require_keys(arrays, agent._export_arrays(), exact=True)
            agent._step = validate_stored_integer("steps", stored.steps)
            max_episode_step = min(agent._step, (agent._mdp_spec.episode_length or MAX_EXACT_INTEGER) - 1)
            agent._episode_step = validate_stored_integer(
                "steps_in_episode", stored.steps_in_episode, 0, max_episode_step
            )
            validate_stored_array("visits", arrays["visits"], agent._visit_counts.shape, np.int64, low=0)
            require_valid_state(arrays["visits"].sum() == agent._step, "visits does not sum to steps")
            agent._visit_counts[:] = arrays["visits"]
            agent._agent_state = policy.restore_state(agent._mdp_spec, arrays)
        return agent

    def __repr__(self) -> str:
        spec = self._mdp_spec
        return f"Agent({spec.state_count}, {spec.action_count}, {self.settings.spec!r}; {self._step:,} steps)"


def _validate_optional_count(name: str, value: int | None, max_value: int) -> int:
    """Return `value` if it is from 1 to `max_value`. For None return 0, which `MdpSpec` reads as unset."""
    return 0 if value is None else validate_integer(name, value, 1, max_value)
