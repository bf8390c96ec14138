"""`IndexPolicy`: a user-defined index function, compiled into the same engine as the built-in policies."""

import collections
import functools
import math
import re
from typing import Any, ClassVar, NamedTuple

import numpy as np

from regretless.core.config import Principle
from regretless.core.errors import InputError
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.compile_events import COMPILE_ERRORS
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.jit.function_snapshot import FunctionSnapshot
from regretless.jit.native_struct import get_kernel_address
from regretless.jit.simd import tuple_setitem
from regretless.models.k_armed.sample_average import build_average_model
from regretless.policies.base import Policy, Task

_MIN_SCORE = -np.finfo(np.float64).max
# Compiled calls of `random` and `np.random` get their generator's state from these C functions.
_RANDOM_STATE_SYMBOL = re.compile(r"@numba_get_\w+_random_state\b")


class ArmStatistics(NamedTuple):
    """The `arm` argument of `IndexPolicy.index`. Rewards with a declared range are scaled to [0, 1].

    Attributes:
        mean: The mean of the arm's rewards, or 0 if it has none.
        pulls: The number of rewards that the arm has received.
        variance: The variance of those rewards.
        pending: The number of the arm's choices whose rewards have not arrived.
        arms: The number of eligible arms.
        horizon: The total number of choices, or 0 if it is unknown.
    """

    mean: float
    pulls: float
    variance: float
    pending: float
    arms: float
    horizon: float


class IndexPolicy(Policy, frozen=True):
    """The base class of custom index policies, which choose the arm with the highest index.

    Subclass it, declare numeric settings as fields, and define `index`.

    >>> class CountBonus(IndexPolicy):
    ...     c: float = 0.5
    ...     def index(self, arm, t):
    ...         return arm.mean + self.c / math.sqrt(arm.pulls)
    >>> CountBonus(c=1).c
    1.0

    Numba compiles `index`, so it may use arithmetic, `math`, its settings and other compiled functions. It
    must not generate random numbers. Globals are read when a simulation starts or a bandit is built. A
    setting named `forgetting` discounts the arms' statistics.

    Attributes:
        principle: The exploration principle under which the policy is listed.
        try_each_first: Whether arms without rewards are chosen first. If False, `index` also ranks those
            arms, whose `pulls` and `mean` are 0.
    """

    principle: ClassVar[Principle] = Principle.OPTIMISM
    try_each_first: ClassVar[bool] = True

    def index(self, arm: ArmStatistics, t: float) -> float:
        """Return the index of one arm.

        Args:
            arm: The arm's statistics.
            t: The number of rewards received by all arms, discounted by `forgetting`.

        Returns:
            The index. NaN makes the simulation or bandit raise `InputError`.
        """
        raise NotImplementedError

    def build_kernels(self, task: Task) -> PolicyKernels:
        setting_values = {name: getattr(self, name) for name in self.__struct_fields__}
        for name, value in setting_values.items():
            if not isinstance(value, int | float):
                raise InputError(
                    f"{self.get_spec_name()}: setting {name} must be a number to be compiled, not {value!r:.80}"
                )
        forgetting = setting_values.get("forgetting", 1.0)
        if not 0 < forgetting <= 1:
            raise InputError(
                f"{self.get_spec_name()}: forgetting must be above 0 and at most 1, not {forgetting}"
            )
        model = build_average_model(forgetting=forgetting, tracks_variance=True)
        cls: Any = type(self)
        if cls.index is IndexPolicy.index:
            raise InputError(f"{cls.get_spec_name()} has no index method; define index(self, arm, t)")
        compute_scores = _compile_score_kernel(cls, FunctionSnapshot(cls.index), cls.try_each_first)
        return PolicyKernels(
            model, compute_scores, lookup_table=np.array([*setting_values.values(), 0], float)
        )


@functools.cache
def _compile_score_kernel(
    cls: type[IndexPolicy], snapshot: FunctionSnapshot, try_each_first: bool
) -> PolicyKernel:
    """Compile a kernel that fills `scores` with `cls.index`, or raise `InputError` if that is not possible.

    The kernel reads the settings from `lookup_table`, in field order, and passes them as `self`. All
    instances of `cls` therefore share it, until `snapshot` changes.
    """
    # The padding field keeps the tuple non-empty for a policy without settings.
    settings_type = collections.namedtuple("Settings", [*cls.__struct_fields__, "padding_"], rename=True)  # type: ignore[misc]
    zero_values, compute_index = (0.0,) * len(settings_type._fields), jit_inline(snapshot.function)
    nan_message = (
        f"{cls.get_spec_name()}: its index was NaN; guard against 0/0, and roots or logs of negative numbers"
    )

    @jit_entry
    def compute_scores(state: PolicyState) -> None:
        setting_values = zero_values
        t = state.discounted_update_count
        lane_count = state.lane_count
        is_valid = True
        for slot in range(len(zero_values)):
            setting_values = tuple_setitem(setting_values, slot, state.lookup_table[slot])
        settings = settings_type(*setting_values)
        for arm_offset in range(0, state.flat_size, lane_count):
            for lane in range(lane_count):
                flat_index = arm_offset + lane
                pulls = state.reward_count[flat_index]
                variance = state.sum_squared_deviations[flat_index] / pulls if pulls > 0 else 0.0
                arm = ArmStatistics(
                    state.posterior_mean[flat_index],
                    pulls,
                    variance,
                    state.pending_count[flat_index],
                    state.eligible_count[lane],
                    state.horizon,
                )
                value = float(compute_index(settings, arm, t))
                value = math.inf if try_each_first and pulls == 0 else value
                is_valid &= value == value  # False for NaN.
                state.scores[flat_index] = max(value, _MIN_SCORE)
        if not is_valid:
            raise InputError(nan_message)

    try:
        snapshot.compile_helpers()
        get_kernel_address(compute_scores)
    except COMPILE_ERRORS as error:
        lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()
        cause = next((line for line in lines if line.strip() and not line.startswith("Failed in")), "")
        raise InputError(
            f"{cls.get_spec_name()}: index(self, arm, t) does not compile ({cause.strip():.200}); use only numbers, "
            f"math and arm.{', arm.'.join(ArmStatistics._fields)}, or write a plain class with choose and update"
        ) from error
    if any(map(_RANDOM_STATE_SYMBOL.search, compute_scores.inspect_llvm().values())):  # type: ignore[attr-defined]
        raise InputError(
            f"{cls.get_spec_name()}: index(self, arm, t) calls random or np.random, which would ignore the seed and "
            "log wrong probabilities; write a plain class, and sample from rng in choose(self, arms, rng)"
        )
    return compute_scores
