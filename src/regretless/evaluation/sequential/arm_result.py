"""The result of a sequential analysis for one arm."""

from dataclasses import dataclass

from regretless.core.labels import Label


@dataclass(frozen=True)
class ArmResult:
    """One arm's results. A value is None if the log has no data for it.

    The confidence intervals are anytime-valid: each holds at all analyses simultaneously.

    Attributes:
        arm: The arm's label.
        pulls: The number of decisions that chose the arm and have a final reward.
        mean: The sample mean of its rewards, which is biased by adaptive allocation and by drift.
        estimate: Its propensity-weighted mean reward over all decisions in which it was eligible.
        low: The lower bound of the confidence interval of `estimate`.
        high: The upper bound of the confidence interval of `estimate`.
        lift: Its mean reward minus the control's, over the decisions in which both were eligible. None for the
            control.
        lift_low: The lower bound of the confidence interval of `lift`.
        lift_high: The upper bound of the confidence interval of `lift`.
        ruled_out: Whether another arm is significantly better.
        retired: Whether the arm is no longer eligible.
    """

    arm: Label
    pulls: int
    mean: float | None
    estimate: float | None
    low: float | None
    high: float | None
    lift: float | None
    lift_low: float | None
    lift_high: float | None
    ruled_out: bool
    retired: bool
