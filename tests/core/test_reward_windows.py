import numpy as np
import polars as pl
import pytest

from regretless.core.reward_windows import is_expired, resolve_outcome, shift_deadline

DEFAULT_REWARD = -1.0
OUTCOME_CASES = [
    # reward, status, expired, expected
    (None, "pending", False, (None, "pending")),
    (None, "pending", True, (DEFAULT_REWARD, "defaulted")),
    (0.0, "reported", False, (0.0, "reported")),
    (0.0, "reported", True, (0.0, "reported")),
    (1.0, "late", True, (DEFAULT_REWARD, "defaulted")),
    (0.5, "defaulted", True, (0.5, "defaulted")),
]


def test_is_expired_at_deadline_is_true():
    deadlines, expected = [9.0, 10.0, np.nextafter(10.0, 11.0), np.nan], [True, True, False, False]
    assert [is_expired(deadline, 10.0) for deadline in deadlines] == expected
    assert is_expired(np.array(deadlines), 10.0).tolist() == expected


@pytest.mark.parametrize(("reward", "status", "expired", "expected"), OUTCOME_CASES)
def test_resolve_outcome_for_scalars_defaults_only_unrewarded_expired(reward, status, expired, expected):
    assert resolve_outcome(reward, status, expired, DEFAULT_REWARD) == expected


def test_resolve_outcome_for_columns_matches_scalars():
    names = ["reward", "status", "expired"]
    frame = pl.DataFrame([case[:3] for case in OUTCOME_CASES], schema=names, orient="row")
    reward, status = resolve_outcome(
        *map(pl.col, names),
        DEFAULT_REWARD,
        where=lambda condition, if_true, if_false: (
            pl.when(condition).then(pl.lit(if_true)).otherwise(if_false)
        ),
    )
    assert frame.select(reward=reward, status=status).rows() == [case[3] for case in OUTCOME_CASES]


@pytest.mark.parametrize(
    ("downtime", "expected"), [(5.0, [8, 10, 17]), (0.0, [8, 10, 12]), (-7.0, [1, 3, 5])]
)
def test_shift_deadline_after_clock_jump_preserves_expiry(downtime, expected):
    deadlines = np.array([8.0, 10.0, 12.0])
    shifted = shift_deadline(deadlines, 10.0, downtime)
    assert (
        shifted.tolist()
        == [shift_deadline(deadline, 10.0, downtime) for deadline in deadlines.tolist()]
        == expected
    )
    assert is_expired(shifted, 10.0 + downtime).tolist() == is_expired(deadlines, 10.0).tolist()
