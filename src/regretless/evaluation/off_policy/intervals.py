"""Confidence intervals for target policies and their differences, and the checks that withhold an estimate."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from regretless.core.rewards import Rewards
from regretless.core.types import Array, FloatArray
from regretless.evaluation.off_policy import estimators
from regretless.evaluation.off_policy.empirical_likelihood import BinnedSample
from regretless.evaluation.off_policy.importance_weights import UNBOUNDED_WEIGHT, WeightedTarget

MIN_EFFECTIVE_SAMPLE_SIZE = 10
_MAX_MASS_ERROR = 0.1  # The limit on both |mean weight - 1| and the target's unsupported fraction.
_MAX_INTERVAL_WIDTH = 1.5  # In standard deviations of the reward.
_CRITICAL_LOG_RATIO = 7.6  # Half the 99.99% quantile of χ²(1), for the test that the mean weight is 1.


class ConfidenceInterval(NamedTuple):
    """A point estimate and its confidence interval."""

    value: float
    low: float
    high: float

    def extend_to_value(self, value: float) -> ConfidenceInterval:
        """Replace the point estimate by `value`, and widen the interval if necessary to contain it."""
        return ConfidenceInterval(value, min(self.low, value), max(self.high, value))

    def add_margin(self, margin: float) -> ConfidenceInterval:
        """Widen each side by an independent error's `margin`, added in quadrature."""
        below, above = math.hypot(self.value - self.low, margin), math.hypot(self.high - self.value, margin)
        return ConfidenceInterval(self.value, self.value - below, self.value + above) if margin else self


class TargetEstimator:
    """Computes one target's confidence intervals from the rows in its `row_mask`.

    Attributes:
        weights: [used row], the importance weights.
        reward: [used row].
        weight_bound: The largest weight that could have occurred, at least 1.
        replay_margin: The margin of error for the variation between a replayed policy's runs, or 0.
        warning: A message for the user, or empty.
        unavailable_reason: Why there is no estimate. If it is not empty, no `estimate_*` method may be called.
        snips_interval: The self-normalised estimate. Defined only if `unavailable_reason` is empty.
    """

    def __init__(
        self, target: WeightedTarget, reward: FloatArray, reward_range: Rewards, alpha: float
    ) -> None:
        self.target, self.reward_range, self.alpha = target, reward_range, alpha
        self.weights = select_masked_rows(target.weights, target.row_mask)
        self.reward = select_masked_rows(reward, target.row_mask)
        self.effective_sample_size = estimators.compute_effective_sample_size(self.weights)
        self.largest_weight = float(self.weights.max(initial=0))
        self.weight_bound = max(target.weight_bound, self.largest_weight, 1.0)
        self.replay_margin = 0.0
        if target.replay_variation:
            std, degrees_of_freedom = target.replay_variation
            self.replay_margin = std * float(stdtrit(degrees_of_freedom, 1 - alpha / 2))
        self.warning = ""
        self.unavailable_reason = target.unavailable_reason or self._compute_snips_interval()

    def _compute_snips_interval(self) -> str:
        """Set `snips_interval` and return "", or return the reason why the log cannot support an estimate."""
        if self.target.unsupported_fraction > _MAX_MASS_ERROR and len(self.reward):
            return (
                f"{self.target.unsupported_fraction:.0%} of the target's choices had zero probability "
                "under the logging policy"
            )
        if self.effective_sample_size < MIN_EFFECTIVE_SAMPLE_SIZE * (1 - 1e-9):
            return (
                f"its effective sample size is {self.effective_sample_size:.3g} and at least "
                f"{MIN_EFFECTIVE_SAMPLE_SIZE} is needed; log more decisions, or explore more"
            )
        weights, reward = self.weights, self.reward
        value = estimators.estimate_snips(weights, reward)
        bins = self._bins = BinnedSample.from_terms(
            len(weights), lambda rows: (weights[rows] - 1, reward[rows] - value)
        )
        sample = bins._replace(y=bins.y + bins.uy)  # y = weight × (reward - value)
        mean_weight = 1 + np.average(bins.u, weights=bins.counts)
        if sample.compute_log_likelihood_ratio(-1, self.weight_bound - 1) > _CRITICAL_LOG_RATIO:
            reason = (
                f"the importance weights average {mean_weight:.3g} instead of 1, so the propensities are wrong, "
                "rows are missing, or the target chooses arms that the logging policy could not"
            )
            if abs(mean_weight - 1) > _MAX_MASS_ERROR:
                return reason
            if abs(mean_weight - 1) > _MAX_MASS_ERROR / 10:
                self.warning = f"For {self.target.name}, {reason}."
            if mean_weight < 1:
                self.weight_bound = UNBOUNDED_WEIGHT  # The missing probability mass may have any reward.
        self.snips_interval = self._compute_interval(sample, value, value)
        reward_span = self.reward_range.high - self.reward_range.low
        width = self.snips_interval.high - self.snips_interval.low
        if width > reward_span / 10 and width > _MAX_INTERVAL_WIDTH * reward.std():
            return (
                "its confidence interval is too wide to be informative; log more decisions, or explore more"
            )
        _, low, high = self.snips_interval.add_margin(self.replay_margin)
        self.snips_interval = ConfidenceInterval(
            value, max(low, self.reward_range.low), min(high, self.reward_range.high)
        ).extend_to_value(value)
        return ""

    def estimate_doubly_robust(self, predicted: FloatArray, expected: FloatArray) -> ConfidenceInterval:
        """Return the doubly robust estimate.

        Args:
            predicted: [used row], the reward model's prediction for the logged arm.
            expected: [used row], its mean prediction under the target's probabilities.
        """
        weights, reward = self.weights, self.reward
        value = estimators.estimate_doubly_robust(weights, reward, predicted, expected)
        sample = BinnedSample.from_terms(
            len(weights),
            lambda rows: (
                weights[rows] - 1,
                expected[rows] - value + weights[rows] * (reward[rows] - predicted[rows]),
            ),
        )
        return self._compute_interval(sample, value, estimators.estimate_snips(weights, predicted))

    def estimate_logging_value(self) -> ConfidenceInterval:
        """Return the logging policy's mean reward on the used rows, from the existing bins."""
        return _compute_mean_interval(self._bins, self.snips_interval.value, self.reward_range, self.alpha)

    def estimate_gain_over_logging(self) -> ConfidenceInterval:
        """Return the self-normalised estimate minus the logging policy's mean reward, from the existing bins."""
        gain = -float(np.average(self._bins.y, weights=self._bins.counts))
        sample = self._bins._replace(y=self._bins.uy)
        return _compute_difference_interval(
            sample,
            gain,
            (-1, self.weight_bound - 1),
            self.snips_interval.value,
            self.reward_range,
            self.alpha,
        )

    def _compute_interval(self, sample: BinnedSample, value: float, baseline: float) -> ConfidenceInterval:
        """Return the interval for `value` + E[y]. Extreme points have y = weight × (reward - `baseline`)."""
        extreme_points = [
            (weight - 1, weight * (reward - baseline))
            for weight in (0, self.weight_bound)
            for reward in self.reward_range
        ]
        low, high = np.clip(
            value + np.array(sample.compute_interval(np.array(extreme_points), self.alpha)),
            *self.reward_range,
        )
        return ConfidenceInterval(value, float(low), float(high)).extend_to_value(value)


def estimate_mean_reward(reward: FloatArray, reward_range: Rewards, alpha: float) -> ConfidenceInterval:
    """Return the logging policy's mean reward."""
    mean = float(reward.mean())
    sample = BinnedSample.from_terms(len(reward), lambda rows: (0 * reward[rows], reward[rows] - mean))
    return _compute_mean_interval(sample, mean, reward_range, alpha)


def _compute_mean_interval(
    sample: BinnedSample, baseline: float, reward_range: Rewards, alpha: float
) -> ConfidenceInterval:
    """Return the unweighted mean reward, from a `sample` with y = reward - `baseline`. Its u is ignored."""
    extreme_points = np.array([(0, reward - baseline) for reward in reward_range])
    low, high = sample._replace(u=0 * sample.u).compute_interval(extreme_points, alpha)
    mean = baseline + float(np.average(sample.y, weights=sample.counts))
    return ConfidenceInterval(
        mean, max(baseline + low, reward_range.low), min(baseline + high, reward_range.high)
    ).extend_to_value(mean)


class ComparisonTerms(NamedTuple):
    """One target of a comparison, restricted to the rows that both targets use."""

    weights: FloatArray
    weight_bound: float
    expected_rewards: FloatArray  # Empty unless the comparison is doubly robust.


def estimate_difference(
    first: ComparisonTerms,
    second: ComparisonTerms | None,
    reward: FloatArray,
    predicted: FloatArray | None,
    reward_range: Rewards,
    alpha: float,
) -> ConfidenceInterval:
    """Return the value of `first` minus that of `second`, or of the logging policy if `second` is None.

    The comparison is paired by row, so noise that is common to both cancels. Both values are doubly robust if
    `predicted` holds a reward model's predictions for the logged arms, and self-normalised if it is None.
    """

    def estimate_value(target: ComparisonTerms) -> float:
        if predicted is None:
            return estimators.estimate_snips(target.weights, reward)
        return estimators.estimate_doubly_robust(target.weights, reward, predicted, target.expected_rewards)

    first_value, second_value = (
        estimate_value(first),
        estimate_value(second) if second else float(reward.mean()),
    )
    baseline = (first_value + second_value) / 2

    def compute_terms(rows: slice) -> tuple[FloatArray, FloatArray]:
        u = first.weights[rows] - (second.weights[rows] if second else 1)
        if predicted is None:
            return u, u * (reward[rows] - baseline)
        # For the logging policy, the prediction for the logged arm serves as the expected reward.
        model_difference = (
            first.expected_rewards[rows] - (second.expected_rewards if second else predicted)[rows]
        )
        return u, model_difference + u * (reward[rows] - predicted[rows])

    u_range = (-second.weight_bound, first.weight_bound) if second else (-1, first.weight_bound - 1)
    sample = BinnedSample.from_terms(len(reward), compute_terms)
    return _compute_difference_interval(
        sample, first_value - second_value, u_range, baseline, reward_range, alpha
    )


def _compute_difference_interval(
    sample: BinnedSample,
    value: float,
    u_range: tuple[float, float],
    baseline: float,
    reward_range: Rewards,
    alpha: float,
) -> ConfidenceInterval:
    """Return the interval for E[y], where u is a difference of weights and y ≈ u × (reward - `baseline`)."""
    extreme_points = np.array([(u, u * (reward - baseline)) for u in u_range for reward in reward_range])
    reward_span = reward_range.high - reward_range.low
    low, high = np.clip(sample.compute_interval(extreme_points, alpha), -reward_span, reward_span)
    return ConfidenceInterval(value, float(low), float(high)).extend_to_value(value)


def select_masked_rows(values: FloatArray, row_mask: Array | None) -> FloatArray:
    """Return `values[row_mask]`, or all `values` if `row_mask` is None."""
    return values if row_mask is None else values[row_mask]
