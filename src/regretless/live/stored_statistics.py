"""Validation of a learner's `Statistics`, as they come from a file, a database or a pickle."""

from regretless.core.config import Family
from regretless.core.stored_values import require_keys, validate_stored_array, validate_stored_number
from regretless.engine.bandit_statistics import COUNTER_SCHEMA, build_arm_schema
from regretless.live.learner import Setup, Statistics
lazy from regretless.live.contextual_learner import validate_model_statistics

_ROUNDING_TOLERANCE = (
    1e-6  # The relative error that is tolerated between sums that were accumulated separately.
)


def validate_statistics(setup: Setup, statistics: Statistics) -> None:
    """Raise `InvalidStateError` unless a learner with this `setup` could have returned `statistics`."""
    (values, per_arm, shared), task = statistics, setup.task
    model = setup.policy.build_kernels(task).model
    COUNTER_SCHEMA.validate_stored(values)
    arm_schema, shape = build_arm_schema(model, task.arms), (task.arms,)
    require_keys(per_arm, arm_schema.stored_fields, exact=True)
    arm_schema.validate_stored(per_arm)
    # The remaining checks relate one field to another.
    update_count = values["updates"]
    max_weight = update_count * (1 + _ROUNDING_TOLERANCE)
    validate_stored_number("weight", values["weight"], 0, max_weight)
    validate_stored_array("count", per_arm["count"], shape, high=max_weight)
    validate_stored_array(
        "scatter",
        per_arm["scatter"],
        shape,
        low=-_ROUNDING_TOLERANCE * (1 + per_arm["total"].clip(-1e150, 1e150) ** 2),
    )
    if task.rewards.is_bounded:  # Some policies index tables by the numbers of successes and failures.
        validate_stored_array(
            "total",
            per_arm["total"],
            shape,
            low=0,
            high=per_arm["count"] * (1 + _ROUNDING_TOLERANCE) + _ROUNDING_TOLERANCE,
        )
    if setup.policy.family == Family.CONTEXTUAL:
        validate_model_statistics(setup, statistics)
    else:
        require_keys(shared, (), exact=True)
