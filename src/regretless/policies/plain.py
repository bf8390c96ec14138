"""`PlainPolicy`: an adapter for a user's Python object. Its kernels call back into Python, which is slow."""

import copy
import inspect
import weakref
from typing import Any, ClassVar

import numba
import numpy as np

from regretless.core.config import Principle
from regretless.core.errors import InputError
from regretless.core.spec_parser import parse_value
from regretless.engine.model_kernels import ModelKernels, accumulate_rewards
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function
from regretless.policies.base import Policy, Task

_REQUIRED_METHODS = "choose(self, arms, rng) and update(self, arm, reward)"


class _LaneInstances:
    """One deep copy of the user's object for each lane of a `PolicyState`."""

    def __init__(self, policy: PlainPolicy, state: PolicyState) -> None:
        self.spec, self.policy_state = policy.spec, weakref.proxy(state)
        self.instances = [copy.deepcopy(policy.prototype) for _ in range(state.lane_count)]
        self.generator = np.random.Generator(np.random.Philox(0))
        self.generator_state = self.generator.bit_generator.state

    def choose(self, is_read_only: int) -> None:
        """Give the arm that each lane's object chooses the score 1. A read-only call runs on temporary copies."""
        state = self.policy_state
        scores, eligible = (
            array.reshape(-1, len(self.instances)) for array in (state.scores, state.eligible)
        )
        scores[:] = 0
        for lane, instance in enumerate(copy.deepcopy(self.instances) if is_read_only else self.instances):
            # Philox is keyed by run and step, so a choice does not depend on earlier use of the generator.
            self.generator_state["state"]["key"][:] = state.arm_rng_keys[lane], state.step
            self.generator.bit_generator.state = self.generator_state
            eligible_arms = np.flatnonzero(eligible[:, lane]).tolist()
            arm = instance.choose(eligible_arms.copy(), self.generator)
            if not isinstance(arm, int | np.integer) or arm not in eligible_arms:
                raise InputError(
                    f"{self.spec}: choose must return an element of its `arms` argument, not {arm!r:.80}"
                )
            scores[arm, lane] = 1

    def update(self) -> None:
        outcomes = zip(
            self.instances,
            self.policy_state.chosen_index.tolist(),
            self.policy_state.reward.tolist(),
            strict=True,
        )
        for instance, flat_index, reward in outcomes:
            instance.update(flat_index // len(self.instances), reward)


# Kernels cannot hold Python objects, so they look theirs up by the id in `lookup_table[0]`.
_INSTANCES_BY_ID: weakref.WeakValueDictionary[int, _LaneInstances] = weakref.WeakValueDictionary()


def _choose_in_python(instances_id: int, is_read_only: int) -> None:
    _INSTANCES_BY_ID[instances_id].choose(is_read_only)


def _update_in_python(instances_id: int) -> None:
    _INSTANCES_BY_ID[instances_id].update()


@jit_function(allocates=True, nogil=False)
def _score_by_callback(state: PolicyState) -> None:
    instances_id, is_read_only = int(state.lookup_table[0]), state.is_read_only
    with numba.objmode():
        _choose_in_python(instances_id, is_read_only)


@jit_function(allocates=True, nogil=False)
def _call_update(instances_id: int) -> None:
    with numba.objmode():
        _update_in_python(instances_id)


@jit_function(allocates=True, nogil=False)
def _learn_by_callback(state: PolicyState) -> None:
    _call_update(int(state.lookup_table[0]))
    accumulate_rewards(state)


class PlainPolicy(Policy, frozen=True):
    """Wraps an object that has `choose(arms, rng)` and `update(arm, reward)`. Each run gets its own copy.

    `arms` lists the indices of the eligible arms, and `rng` is a NumPy generator seeded for that run and
    step.
    """

    principle: ClassVar[Principle] = Principle.NAIVE
    prototype: Any
    label: Any = None

    @classmethod
    def from_object(cls, source: Any, raw_settings: dict[str, str] | None = None) -> PlainPolicy:
        """Wrap the object `source` or, if it is a class, an instance built from the unparsed `raw_settings`."""
        source_class: Any = source if isinstance(source, type) else type(source)
        name, raw_settings = f"{source_class.__module__}.{source_class.__name__}", raw_settings or {}
        try:
            for method in (source_class.choose, source_class.update):
                inspect.signature(method).bind(source, None, None)
        except AttributeError, TypeError:
            raise InputError(
                f"{source!r:.80} is not a policy; pass a spec such as 'thompson', a policy object, "
                f"or an object with {_REQUIRED_METHODS}"
            ) from None
        if source is source_class:
            try:
                source = source_class(**{key: parse_value(value) for key, value in raw_settings.items()})
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"cannot build {name}: {error}; pass its settings as {name}:key=value"
                ) from error
        return cls(source, ":".join([name, *(f"{key}={value}" for key, value in raw_settings.items())]))

    @property
    def spec(self) -> str:
        return str(self.label)

    def copy_from_state(self, state: PolicyState) -> PlainPolicy:
        """Return a policy whose prototype is a copy of the object in the first lane of `state`."""
        return self.replace(prototype=copy.deepcopy(state.references["lane_instances"].instances[0]))

    def _create_instances(self, state: PolicyState) -> None:
        lane_instances = state.references["lane_instances"] = _LaneInstances(self, state)
        _INSTANCES_BY_ID[id(lane_instances)] = lane_instances
        state.lookup_table = np.array([id(lane_instances)], float)

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(
            ModelKernels(learn=_learn_by_callback),
            _score_by_callback,
            max_lane_count=16,
            initialize_state=self._create_instances,
        )
