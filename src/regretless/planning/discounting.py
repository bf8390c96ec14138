"""Validation of a solver's objective: a discount factor, a number of steps, or both."""

import math

from regretless.core.errors import InputError, format_option
from regretless.core.validation import validate_integer, validate_number

MAX_DISCOUNT = 0.999999  # Closer to 1, rounding error would dominate the values.


def validate_horizon_and_discount(
    discount: float | None, steps: int | None, steps_name: str = "horizon", max_steps: int = 10**9
) -> tuple[float, float]:
    """Return (steps, discount), where None becomes infinite steps or a discount of 1.

    Raises `InputError` if both are None or either is out of range. Messages refer to `steps` as `steps_name`.
    """
    if steps is not None:
        step_count = validate_integer(steps_name, steps, 1, max_steps)
        return float(step_count), 1.0 if discount is None else validate_number("discount", discount, 0, 1)
    if discount is None:
        raise InputError(
            f"set {format_option('discount')}, {format_option(steps_name)} or both; "
            "with neither, the total reward is infinite"
        )
    return math.inf, validate_number(f"without {steps_name}, discount", discount, 0, MAX_DISCOUNT)
