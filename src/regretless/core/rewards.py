"""The declared range of rewards, and the validation of a reward against it."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from regretless.core.errors import InputError
from regretless.core.limits import MAX_MAGNITUDE


class Rewards(NamedTuple):
    """The range of possible rewards.

    Attributes:
        low: The lowest reward, or -inf for unbounded (`"real"`) rewards.
        high: The highest reward, or inf for unbounded rewards.
    """

    low: float
    high: float

    @classmethod
    def from_value(cls, value: Any) -> Rewards:
        """Parse a `rewards` argument: "binary" (any value in [0, 1]), "real" or a (low, high) pair."""
        if isinstance(value, Rewards):
            return value
        if isinstance(value, str):
            if value in ("binary", "real"):
                return BINARY_REWARDS if value == "binary" else REAL_REWARDS
        else:
            try:
                low, high = map(float, value)
            except TypeError, ValueError, OverflowError:
                low = high = math.nan
            if -MAX_MAGNITUDE <= low < high <= MAX_MAGNITUDE:
                return cls(low, high)
        raise InputError(f'rewards must be "binary", "real" or a finite range (low, high), not {value!r}')

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.high)

    @property
    def finite_bounds(self) -> tuple[float, float]:
        """The lowest and highest valid reward. Unlike `low` and `high`, they are finite for real rewards."""
        return max(self.low, -MAX_MAGNITUDE), min(self.high, MAX_MAGNITUDE)

    def validate_reward(self, reward: object) -> float:
        """Return `reward` as a float.

        Args:
            reward: A real number of any type that defines `__float__`, or a NumPy array of one such element.

        Raises:
            InputError: If `reward` is not a number or is outside `finite_bounds`.
        """
        if type(reward) is not float and type(reward) is not int:
            reward = _to_builtin_number(reward)
        if not (isinstance(reward, (float, int)) and abs(reward) <= MAX_MAGNITUDE):
            raise InputError(
                f"a reward must be a finite number within ±{MAX_MAGNITUDE:g}, not {reward!r:.80}"
            )
        if not self.low <= reward <= self.high:
            raise InputError(
                f"reward {reward!r} is outside [{self.low:g}, {self.high:g}]; "
                'set rewards to its range, [low, high], or to "real"'
            )
        return float(reward)


def _to_builtin_number(value: object) -> object:
    """Return `value` as an `int` or a `float`, or as another type if it is not a real number."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, np.ndarray):
        # Unlike `item`, `tolist` gives None for a masked element.
        return _to_builtin_number(value.ravel().tolist()[0]) if value.size == 1 else value
    if not isinstance(value, (float, int)) and hasattr(value, "__float__"):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)
    return value


BINARY_REWARDS = Rewards(0.0, 1.0)
REAL_REWARDS = Rewards(-math.inf, math.inf)
