"""The types that `simulate` and `sweep` accept for a policy."""

from regretless.core.policy_protocol import SupportsChooseUpdate
from regretless.simulation.engines.base import AnyPolicy

type PolicyLike = str | AnyPolicy | SupportsChooseUpdate | type  # A spec, an instance or a class.
