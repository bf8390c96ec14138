"""The base class of contextual policies."""

from typing import ClassVar

from regretless.core.config import Family
from regretless.models.base import RewardModelConfig
from regretless.policies.base import Policy, Task


class ContextualPolicy(Policy, frozen=True):
    """A selection rule over a reward model, whose kernels come from the result of `get_model_config`."""

    family: ClassVar[Family] = Family.CONTEXTUAL

    def get_model_config(self, task: Task) -> RewardModelConfig:
        """Return the configuration of the policy's reward model for `task`."""
        raise NotImplementedError


def find_model_config(policy: Policy, task: Task) -> RewardModelConfig | None:
    """Return the configuration of the reward model of `policy`, or None for a k-armed policy."""
    return policy.get_model_config(task) if isinstance(policy, ContextualPolicy) else None
