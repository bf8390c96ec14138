"""The state schema of a bandit policy: the statistics that all models share, and each model's additional fields."""

from types import SimpleNamespace

import numpy as np

from regretless.core.stored_values import MAX_EXACT_INTEGER
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_state import PolicyState
from regretless.engine.state_schema import ARM, PER_ARM, SCALAR, StateField, StateSchema

# Each field's name is an attribute of `PolicyState`.
COUNTER_SCHEMA = StateSchema(
    [
        StateField("step", SCALAR, key="step", dtype=np.int64, low=0),
        StateField("update_count", SCALAR, key="updates", dtype=np.int64, low=0),
        StateField("discounted_update_count", SCALAR, key="weight", low=0),
    ],
    {},
)
_SHARED_FIELDS = (
    StateField("reward_count", PER_ARM, key="count", low=0),
    StateField("reward_sum", PER_ARM, key="total"),
    StateField("sum_squared_deviations", PER_ARM, key="scatter"),
    StateField("pending_count", PER_ARM, key="pending", low=0, high=MAX_EXACT_INTEGER),
)


def get_per_arm_fields(model: ModelKernels) -> list[StateField]:
    """Return the model's `PER_ARM` fields, which are the rows of `PolicyState.arm_fields`."""
    return [field for field in model.fields if field.scope == PER_ARM]


def build_arm_schema(model: ModelKernels, arm_count: int) -> StateSchema:
    """Return the schema of all per-arm fields of one run."""
    return StateSchema([*_SHARED_FIELDS, *get_per_arm_fields(model)], {ARM: arm_count})


def get_arm_arrays(model: ModelKernels, state: PolicyState) -> SimpleNamespace:
    """Return a view of each field of `build_arm_schema`, by name, for a `state` with one lane."""
    rows = zip(get_per_arm_fields(model), state.arm_fields.reshape(-1, state.arm_count), strict=True)
    shared_arrays = {field.name: getattr(state, field.name) for field in _SHARED_FIELDS}
    return SimpleNamespace(shared_arrays | {field.name: row for field, row in rows})
