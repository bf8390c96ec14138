"""The base class of bandit policies, and the setting types that several policies share."""

from typing import Annotated, ClassVar, NamedTuple

from msgspec import Meta

from regretless.core.config import Principle, Probability, Settings, describe_setting
from regretless.core.errors import InputError
from regretless.core.rewards import Rewards
from regretless.engine.policy_kernels import PolicyKernels

_Fraction = Annotated[float, Meta(gt=0, le=1)]
Epsilon = Annotated[Probability, describe_setting("probability of choosing uniformly at random")]
InitialEstimate = Annotated[float, describe_setting("an arm's estimate before its first reward")]
StepSize = Annotated[
    _Fraction | None, describe_setting("constant step size of the estimates; none for sample averages")
]
Forgetting = Annotated[
    _Fraction,
    describe_setting("factor that discounts all past rewards at each update; 1 disables forgetting"),
]


class Task(NamedTuple):
    """The properties of a bandit problem that a policy knows in advance.

    Attributes:
        arms: The number of arms.
        rewards: The range of the rewards.
        horizon: The total number of choices, or None if it is unknown.
    """

    arms: int
    rewards: Rewards
    horizon: int | None = None


class Policy(Settings, frozen=True):
    """The immutable settings of a k-armed or contextual policy. Learned state lives in a `PolicyState`."""

    principle: ClassVar[Principle]

    def build_kernels(self, task: Task) -> PolicyKernels:
        """Return the kernels and hyperparameters for `task`, or raise `InputError` if `task` is unsupported."""
        raise NotImplementedError

    def require_bounded_rewards(self, task: Task, alternative: str) -> None:
        """Raise an `InputError` that suggests the policy `alternative` if `task` has unbounded rewards."""
        if not task.rewards.is_bounded:
            raise InputError(
                f"{self.spec} requires rewards in a known range, but the rewards are unbounded; "
                f"use {alternative} instead"
            )
