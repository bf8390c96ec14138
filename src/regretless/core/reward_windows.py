"""The rule for closing a reward window, shared by the ledger, the service, its export and the log reader.

A decision's window is the interval from its time up to, but not including, its deadline. A reward that is
reported within the window counts. When the window expires without one, the decision gets the default reward.

The functions use only operators, so they apply to scalars, NumPy arrays and Polars expressions alike.
"""

from collections.abc import Callable
from typing import Literal, overload

lazy import polars as pl

lazy from regretless.core.types import Array, FloatArray

# "reported": within the window. "late": after it. "defaulted": expired with no reward. "pending": no outcome yet.
OutcomeStatus = Literal["reported", "defaulted", "late", "pending"]


@overload
def is_expired(deadline: float, now: float) -> bool: ...
@overload
def is_expired(deadline: FloatArray, now: FloatArray | float) -> Array: ...
def is_expired(deadline: FloatArray | float, now: FloatArray | float) -> Array | bool:
    """Return whether the window that ends at `deadline` is closed at `now`. A NaN `deadline` never expires.

    >>> is_expired(10.0, now=9.5), is_expired(10.0, now=10.0)
    (False, True)
    """
    return deadline <= now


def _select_scalar[T](condition: bool, if_true: T, if_false: T) -> T:
    return if_true if condition else if_false


@overload
def resolve_outcome[Reward: float | None](
    reward: Reward, status: OutcomeStatus, expired: bool, default_reward: float
) -> tuple[Reward | float, OutcomeStatus]: ...
@overload
def resolve_outcome(
    reward: pl.Expr, status: pl.Expr, expired: pl.Expr, default_reward: pl.Expr, where: Callable[..., pl.Expr]
) -> tuple[pl.Expr, pl.Expr]: ...
def resolve_outcome(reward, status, expired, default_reward, where=_select_scalar):  # type: ignore[no-untyped-def]
    """Return a decision's effective reward and status.

    Args:
        reward: The reward of the decision's recorded outcome, or None if it has none.
        status: The status of that outcome, or "pending" if it has none.
        expired: Whether the decision's window is closed; see `is_expired`.
        default_reward: The reward of a window that expires without a reported one.
        where: For columns, the elementwise `where(condition, if_true, if_false)`.

    >>> resolve_outcome(1.0, "late", expired=True, default_reward=0.0)
    (0.0, 'defaulted')
    >>> resolve_outcome(None, "pending", expired=False, default_reward=0.0)
    (None, 'pending')
    """
    is_defaulted = expired & ((status == "pending") | (status == "late"))
    return where(is_defaulted, default_reward, reward), where(is_defaulted, "defaulted", status)


@overload
def shift_deadline(deadline: float, stopped_at: float, downtime: float) -> float: ...
@overload
def shift_deadline(deadline: FloatArray, stopped_at: float, downtime: float) -> FloatArray: ...
def shift_deadline(deadline: FloatArray | float, stopped_at: float, downtime: float) -> FloatArray | float:
    """Return `deadline` after the clock jumped by `downtime` seconds from `stopped_at`.

    An open window keeps its remaining duration, and an expired one stays expired. A negative `downtime` means
    that the clock stepped back, and moves expired deadlines too, which would otherwise reopen.

    >>> shift_deadline(12.0, stopped_at=10.0, downtime=5.0), shift_deadline(8.0, stopped_at=10.0, downtime=5.0)
    (17.0, 8.0)
    """
    return deadline + downtime * ((deadline > stopped_at) | (downtime < 0))
