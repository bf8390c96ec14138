"""The estimate for one target policy, and the difference between two."""

from dataclasses import dataclass

LOGGING_POLICY_NAME = "logging policy"


@dataclass(frozen=True)
class Estimate:
    """One estimator's estimate of one target policy's mean reward.

    Attributes:
        target: The target's name. A repeated name gets a suffix, such as " #2".
        estimator: "ips", "snips", "dm", "dr" or "replay"; "mean" for the logging policy.
        value: The estimated mean reward per decision. None if `refusal` is set.
        low: The lower bound of the confidence interval. None if `value` is.
        high: The upper bound of the confidence interval. None if `value` is.
        recommended: Whether this is the target's recommended estimator.
        rows: The number of logged decisions used.
        effective_sample_size: (Σw)² / Σw² of the importance weights w, before clipping.
        largest_weight: The largest importance weight, before clipping.
        steps: For a replayed policy, the number of decisions in the run that `value` describes. Otherwise None.
        refusal: Why the log cannot support an estimate, or None if it can.
        logged: The logging policy's mean reward on the same rows. None if `refusal` is set.
        contextual: Whether the target is a policy or bandit that used the contexts. Pass it as `contextual` to
            `Bandit` or to the service to deploy the same policy.
    """

    target: str
    estimator: str
    value: float | None
    low: float | None
    high: float | None
    recommended: bool
    rows: int
    effective_sample_size: float
    largest_weight: float
    steps: int | None = None
    refusal: str | None = None
    logged: float | None = None
    contextual: bool = False


@dataclass(frozen=True)
class Difference:
    """The paired difference between two policies' mean rewards, estimated on the rows that both use.

    Attributes:
        target: The name of the first policy.
        versus: The name of the second policy: another target, or "logging policy".
        value: The mean reward of `target` minus that of `versus`.
        low: The lower bound of the confidence interval.
        high: The upper bound of the confidence interval.
    """

    target: str
    versus: str
    value: float
    low: float
    high: float

    @property
    def finding(self) -> str:
        """The conclusion: "better" or "worse" if the confidence interval excludes 0, and else "unclear".

        It is "same" if the two policies make identical choices.
        """
        if self.low == self.high == 0:
            return "same"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"
