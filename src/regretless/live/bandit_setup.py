"""Validates a live bandit's arguments into a `Setup`, and creates the learner for one."""

import secrets
from collections.abc import Iterable, Mapping

from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.core.limits import MAX_HORIZON
from regretless.core.rewards import Rewards
from regretless.core.validation import validate_integer, validate_probability
from regretless.live.learner import Learner, Setup, Statistics
from regretless.numerics.counter_rng import MAX_SEED
from regretless.policies.base import Policy, Task
from regretless.policies.registry import get_policy_classes, resolve_live_policy
lazy from regretless.live.contextual_learner import ContextualLearner


def create_setup(
    arm_count: int,
    policy: object,
    rewards: object,
    floor: float,
    horizon: int | None,
    contextual: bool,
    seed: int | None,
) -> Setup:
    """Validate the arguments of `Bandit`, and raise `InputError` for the first invalid one."""
    task = Task(arm_count, Rewards.from_value(rewards), _validate_horizon(horizon))
    resolved_policy = resolve_live_policy(policy, contextual)
    validate_contextual(resolved_policy, contextual)
    return Setup(resolved_policy, task, validate_probability("floor", floor), resolve_seed(seed))


def reconfigure_setup(
    setup: Setup, policy: object, floor: float | None, horizon: int | None, settings: Mapping[str, object]
) -> Setup:
    """Apply the arguments of `Bandit.configure` to `setup`. A `policy` or `floor` of None is unchanged."""
    family = setup.policy.family
    new_policy = setup.policy if policy is None else resolve_live_policy(policy, family == Family.CONTEXTUAL)
    if new_policy.family != family:
        raise InputError(
            f"this bandit is {family} and {new_policy.spec} is {new_policy.family}, so the learned "
            "statistics would be lost; create a new bandit, and pass this one's log to its warm_start"
        )
    task = setup.task._replace(horizon=_validate_horizon(horizon))
    floor = setup.floor if floor is None else validate_probability("floor", floor)
    return Setup(new_policy.replace(**settings), task, floor, setup.seed)


def validate_contextual(policy: Policy, contextual: bool) -> None:
    """Raise `InputError` if `contextual` is set and `policy` ignores contexts."""
    if contextual and policy.family != Family.CONTEXTUAL:
        names = ", ".join(get_policy_classes(Family.CONTEXTUAL))
        raise InputError(
            f"{policy.get_spec_name()} ignores contexts; omit contextual, or choose from: {names}"
        )


def resolve_seed(seed: int | None) -> int:
    """Return `seed` after validating it, or a random seed for None."""
    return secrets.randbelow(MAX_SEED) if seed is None else validate_integer("seed", seed, 0, MAX_SEED)


def _validate_horizon(horizon: int | None) -> int | None:
    return None if horizon is None else validate_integer("horizon", horizon, 1, MAX_HORIZON)


def create_learner(setup: Setup, statistics: Statistics | None, source_indices: Iterable[int]) -> Learner:
    """Return the learner for the policy's family. The arguments are those of `Learner`."""
    learner_class = Learner if setup.policy.family == Family.K_ARMED else ContextualLearner
    return learner_class(setup, statistics, list(source_indices))
