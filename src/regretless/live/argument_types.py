"""Type aliases for the arguments of the live classes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike
lazy import polars as pl

from regretless.core.labels import Label
from regretless.core.policy_protocol import SupportsChooseUpdate
from regretless.core.types import Array
from regretless.policies.base import Policy

# A spec, or an instance or a class of a policy.
type PolicyLike = str | Policy | SupportsChooseUpdate | type[Policy | SupportsChooseUpdate]
# One row: a dict, a list, a named tuple, an array, or one row of a Polars or pandas frame.
type Context = Mapping[Any, object] | Sequence[object] | ArrayLike
# Many rows: a list of contexts, a 2-D array or a frame.
type Contexts = Sequence[Context | None] | ArrayLike
type ArmFeatures = Mapping[Label, Context | None]
# One set of labels for all rows, or booleans [row, active arm].
type BatchEligibility = Iterable[Label] | Sequence[Sequence[bool]] | Array

# The results of `convert_contexts` and `ArmRegistry.index_arm_features`.
type ConvertedContexts = list[Any] | Array | pl.DataFrame
type FeaturesByIndex = dict[int, Context]
