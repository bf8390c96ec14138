import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from regretless import InputError
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS


@pytest.mark.parametrize(
    "reward",
    [1, 1.0, True, np.True_, np.float32(1), np.longdouble(1), np.array([[1]]), Decimal(1), Fraction(1)],
)
def test_validate_reward_real_number_returns_float(reward):
    value = BINARY_REWARDS.validate_reward(reward)
    assert type(value) is float and value == 1


@pytest.mark.parametrize(
    "reward",
    [
        None,
        "1",
        np.str_("1"),
        [1],
        1j,
        np.ones(2),
        np.ma.masked,
        math.nan,
        math.inf,
        10**400,
        Decimal("sNaN"),
    ],
    ids=lambda reward: f"{reward!r:.20}",
)
def test_validate_reward_non_number_raises(reward):
    with pytest.raises(InputError, match="finite number"):
        REAL_REWARDS.validate_reward(reward)


@pytest.mark.parametrize("reward", [-1, 1.5, Decimal(2)])
def test_validate_reward_out_of_range_raises(reward):
    with pytest.raises(InputError, match=r"outside \[0, 1\]"):
        BINARY_REWARDS.validate_reward(reward)
