"""The interface of a plain Python policy, which `simulate` and `Bandit` both accept."""

from typing import Any, Protocol

import numpy as np


class SupportsChooseUpdate(Protocol):
    """A bandit policy that is written as a plain Python object."""

    def choose(self, arms: Any, rng: np.random.Generator, /) -> int:
        """Return one of the eligible `arms`."""

    def update(self, arm: int, reward: float, /) -> object:
        """Update the policy with a `reward` from `arm`."""
