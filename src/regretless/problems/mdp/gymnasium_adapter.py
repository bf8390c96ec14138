"""An adapter from a Gymnasium environment with discrete spaces to an MDP problem."""

import copy
import math
import operator
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from regretless.core.config import describe_setting
from regretless.core.errors import InputError
from regretless.core.spec_parser import parse_value
from regretless.core.validation import validate_integer
from regretless.engine.mdp_types import MdpSpec, validate_mdp_size
from regretless.problems.mdp.base import MdpProblem, OptionalEpisodeLength, require_gymnasium
from regretless.problems.mdp.dynamics import TabularDynamics

# Any other wrapper may change the transitions or rewards, which would invalidate the environment's table.
_TRANSPARENT_WRAPPERS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics")


class Gym(MdpProblem, frozen=True):
    """A Gymnasium environment with discrete spaces, such as `gym:id=FrozenLake-v1`.

    An environment with a transition table is simulated in compiled code, with exact regret. Any other is
    simulated through its `step` method, and its regret is unknown.
    """

    name = "gym"
    base_run_count = 20
    base_horizon = 20_000
    id: Annotated[str | None, describe_setting("the environment's registered name")] = None
    options: Annotated[
        tuple[str, ...],
        describe_setting("the environment's arguments, such as is_slippery=false,map_name=8x8"),
    ] = ()
    episode_length: OptionalEpisodeLength = None
    env: Annotated[Any, describe_setting("from Python: an environment, or a function that returns one")] = (
        None
    )

    def validate_settings(self) -> None:
        super().validate_settings()
        if (self.id is None) == (self.env is None):
            raise InputError(
                "gym requires exactly one of `id`, as in gym:id=FrozenLake-v1, and `env` (from Python)"
            )
        if self.id and ":" in self.id:
            raise InputError(
                f"gym: `id` must not name a module, as {self.id!r} does; import the module, and pass only the id"
            )
        if self.options and not (self.id and all("=" in option for option in self.options)):
            raise InputError("gym: `options` requires `id`, and must have the form key=value,other=value")
        outermost_layer = self._layers[0]
        try:
            self.build_mdp_spec()
        finally:
            if outermost_layer is not self.env:
                outermost_layer.close()

    def environment(self) -> Any:
        """Create the Gymnasium environment. If `episode_length` is set, it replaces the environment's time limit.

        Returns:
            A new environment, which the caller must close.

        Raises:
            InputError: The environment cannot be created.
        """
        environment = self._create_environment()
        if not self.episode_length:
            return environment
        for layer in _list_layers(environment):
            if "_max_episode_steps" in vars(layer):
                layer._max_episode_steps = self.episode_length
        if self.id:
            return environment
        return require_gymnasium().wrappers.TimeLimit(environment, self.episode_length)

    def _create_environment(self) -> Any:
        gymnasium = require_gymnasium()
        options = {
            key.strip(): parse_value(text)
            for key, _, text in (option.partition("=") for option in self.options)
        }
        try:
            if self.id:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)  # The error below repeats it.
                    return gymnasium.make(self.id, **{"max_episode_steps": self.episode_length} | options)
            environment = self.env() if callable(self.env) else copy.deepcopy(self.env)
        except (gymnasium.error.Error, ImportError, TypeError, KeyError, ValueError) as error:
            raise InputError(
                f"gym: cannot create {self.id or 'the environment'}: {' '.join(str(error).split()):.300}"
            ) from error
        if not isinstance(environment, gymnasium.Env):
            raise InputError(
                f"gym: `env` must be a Gymnasium environment or a function that returns one, not {environment!r:.60}"
            )
        return environment

    @cached_property
    def _layers(self) -> list[Any]:
        """The layers of an environment for inspection only: `env` itself, or one that `validate_settings` closes."""
        is_instance = isinstance(self.env, require_gymnasium().Env)
        return _list_layers(self.env if is_instance else self._create_environment())

    @cached_property
    def observations(self) -> SpaceEncoder:
        """The mapping between the environment's observations and state indices."""
        return SpaceEncoder(self._layers[0].observation_space, "states")

    @cached_property
    def actions(self) -> SpaceEncoder:
        """The mapping between the environment's actions and action indices."""
        return SpaceEncoder(self._layers[0].action_space, "actions")

    @property
    def _time_limit(self) -> int:
        """`episode_length`, or else the lowest time limit of any layer, or else 0."""
        time_limits = (vars(layer).get("_max_episode_steps") for layer in self._layers)
        return self.episode_length or min(filter(None, time_limits), default=0)

    @cached_property
    def has_transition_table(self) -> bool:
        *wrappers, unwrapped = self._layers
        return (
            all(type(wrapper).__name__ in _TRANSPARENT_WRAPPERS for wrapper in wrappers)
            and isinstance(getattr(unwrapped, "P", None), dict)
            and all(isinstance(outcomes, dict) for outcomes in unwrapped.P.values())
            and not _has_overridden_dynamics(unwrapped)
            and hasattr(unwrapped, "initial_state_distrib")
            and self.observations.is_identity
            and self.actions.is_identity
            and not getattr(unwrapped, "fickle_passenger", False)  # Taxi's table omits this option.
        )

    @property
    def grid_shape(self) -> tuple[int, int] | None:
        unwrapped = self._layers[-1]
        shape = getattr(unwrapped, "shape", None) or (
            getattr(unwrapped, "nrow", 0),
            getattr(unwrapped, "ncol", 0),
        )
        is_grid = isinstance(shape, tuple) and len(shape) == 2 and math.prod(shape) == self.observations.count
        return (int(shape[0]), int(shape[1])) if is_grid else None

    def build_mdp_spec(self, horizon: int = 0) -> MdpSpec:
        validate_mdp_size(self.observations.count, self.actions.count)
        if self.has_transition_table:
            return super().build_mdp_spec(horizon)
        low, high = self.reward_range or (-math.inf, math.inf)
        return MdpSpec(
            self.observations.count, self.actions.count, low, high, self._time_limit, True, horizon
        )

    def build_dynamics(self, key: int) -> TabularDynamics:
        if not self.has_transition_table:
            raise InputError(f"{self.spec} has no transition table, so it has no exact solution; simulate it")
        unwrapped = self._layers[-1]
        state_count, action_count = self.observations.count, self.actions.count
        try:
            rows = [
                (state, action, operator.index(next_state), probability, reward, terminated)
                for state in range(state_count)
                for action in range(action_count)
                for probability, next_state, reward, terminated in unwrapped.P.get(state, {}).get(action, ())
            ]
            columns = np.array(rows, float).reshape(-1, 6).T
        except (TypeError, ValueError) as error:
            raise InputError(
                f"gym: cannot read the table `P` ({error}); P[state][action] must be a list of "
                "(probability, next state index, reward, terminated)"
            ) from error
        start, noise_std = unwrapped.initial_state_distrib, getattr(unwrapped, "reward_noise", 0.0)
        return TabularDynamics(
            state_count, action_count, columns, start, episode_length=self._time_limit, noise_std=noise_std
        )


def _list_layers(environment: Any) -> list[Any]:
    """Return an environment's wrappers from the outside in, and then the unwrapped environment."""
    layers = [environment]
    while layers[-1] is not layers[-1].unwrapped:
        layers.append(layers[-1].env)
    return layers


def _has_overridden_dynamics(environment: Any) -> bool:
    """Return whether the class overrides another environment's `step` or `reset`, which may invalidate `P`."""
    classes = [cls for cls in type(environment).__mro__ if cls is not require_gymnasium().Env]
    return any(sum(method in vars(cls) for cls in classes) > 1 for method in ("step", "reset"))


class SpaceEncoder:
    """A bijection between the members of a discrete Gymnasium space and the integers from 0.

    A member of a tuple, dictionary or vector space is encoded as a mixed-radix number, first component first.

    Args:
        space: The Gymnasium space.
        description: What its members are, for error messages: "states" or "actions".

    Raises:
        InputError: `space` is not discrete.
    """

    def __init__(self, space: Any, description: str) -> None:
        spaces = require_gymnasium().spaces
        # Whether every member is its own index.
        self.is_identity = isinstance(space, spaces.Discrete) and space.start == 0
        self._components: dict[Any, SpaceEncoder] = {}
        self._space, self._start = space, 0
        self._assemble_member: Callable[[dict[Any, Any]], Any] | None = None
        if isinstance(space, spaces.Discrete):
            self.count, self._start = int(space.n), int(space.start)
            return
        if isinstance(space, spaces.Dict):
            subspaces, self._assemble_member = dict(space.spaces), dict
        elif isinstance(space, spaces.Tuple):
            subspaces, self._assemble_member = dict(enumerate(space)), lambda members: tuple(members.values())
        elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            sizes = getattr(space, "nvec", np.full(space.shape, 2))
            starts = getattr(space, "start", np.zeros(space.shape, int))
            subspaces = {
                index: spaces.Discrete(sizes[index], start=starts[index]) for index in np.ndindex(space.shape)
            }
            self._assemble_member = lambda members: np.array(list(members.values()), space.dtype).reshape(
                space.shape
            )
        else:
            raise InputError(
                f"gym: this environment's {description} are a {type(space).__name__} space, which is not discrete; "
                "discretize them with a wrapper, or use another environment"
            )
        self._components = {key: SpaceEncoder(component, description) for key, component in subspaces.items()}
        self.count = math.prod(component.count for component in self._components.values())

    def number(self, member: object) -> int:
        """Return the index of a member of the space.

        Args:
            member: An observation or action of the environment.

        Returns:
            Its index, counted from 0.

        Raises:
            InputError: `member` is outside the space.
        """
        try:
            return self._encode_member(member)
        except TypeError, ValueError, LookupError, OverflowError:
            raise InputError(
                f"gym: {member!r:.60} is outside the space {self._space!s:.80}; correct it"
            ) from None

    def _encode_member(self, member: Any) -> int:
        if self._assemble_member is None:
            index = int(member) - self._start
            if index + self._start != member or not 0 <= index < self.count:
                raise ValueError(member)
            return index
        if getattr(member, "size", len(member)) != len(self._components):
            raise ValueError(member)
        index = 0
        for key, component in self._components.items():
            index = index * component.count + component._encode_member(member[key])
        return index

    def member(self, number: int) -> Any:
        """Return the member of the space that has an index. This is the inverse of `number`.

        Args:
            number: The index, counted from 0.

        Returns:
            The observation or action, in the environment's format.

        Raises:
            InputError: `number` is out of range.
        """
        number = validate_integer("gym: `number`", number, 0, self.count - 1)
        if self._assemble_member is None:
            return number + self._start
        members = {}
        for key, component in reversed(self._components.items()):
            number, digit = divmod(number, component.count)
            members[key] = component.member(digit)
        return self._assemble_member(dict(reversed(members.items())))
