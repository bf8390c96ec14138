"""Builds an `Analysis` from sufficient statistics: estimates, confidence sequences, the verdict and advice."""

import math

import numpy as np

from regretless.core.formatting import format_number
from regretless.core.labels import Label
from regretless.core.types import Array, FloatArray
from regretless.evaluation.sequential.arm_result import ArmResult
from regretless.evaluation.sequential.result import Analysis
from regretless.evaluation.sequential.sufficient_statistics import (
    DECISION_COUNT,
    OBSERVED_ARM_COUNT,
    RECENT_FLOOR,
    REWARD_HIGH,
    REWARD_LOW,
    VARIANCE,
    PairwiseStatistics,
    run_interim_test,
)
from regretless.numerics.confidence_sequences import compute_confidence_sequence

_PROPENSITY_TEST_ALPHA = 0.01  # The probability that correct propensities ever cause a warning.
_TOP_ARM_COUNT = 16  # `_estimate_arm_values` skips pairs with neither arm among this many most pulled.
_SUGGESTED_FLOORS = (0.1, 0.3)
_FORECAST_PULL_COUNTS = np.geomspace(1, 1e9, 96)


def build_analysis(
    stats: PairwiseStatistics,
    totals: FloatArray,
    labels: list[Label],
    control: int,
    is_active: Array | None,
    alpha: float,
    contextual: bool,
) -> Analysis:
    """Run one more interim test, without recording it in `stats`, and return the analysis.

    Args:
        stats: The sums of exactly the arms in `labels`.
        totals: The scalars that `STORED_TOTAL_KEYS` lists.
        labels: The arms' labels.
        control: The index of the control arm.
        is_active: [arm], a mask of the arms that can win. None for those that were eligible recently.
        alpha: The error probability.
        contextual: Whether the propensities may depend on the context.
    """
    decision_count, arm_count = int(totals[DECISION_COUNT]), len(labels)
    if not (decision_count and arm_count):
        return Analysis(None, "No verdict: no reward is final yet.", None, [], decision_count, None, alpha)
    stats = stats._replace(elimination_row=stats.elimination_row.copy())
    run_interim_test(
        np.ascontiguousarray(stats.contrast_sums),
        stats.elimination_row,
        np.arange(arm_count, dtype=np.int32),
        totals,
        alpha,
    )
    if is_active is None:
        is_active = (stats.eligible_count > 0) & (
            stats.last_eligible_row > decision_count - max(100, decision_count / 20)
        )
    is_candidate = is_active if is_active.sum() > 1 else stats.eligible_count > 0
    # [arm], the decision count at which a candidate first eliminated it, or infinity.
    eliminated_at = stats.elimination_row.min(
        axis=0, initial=np.inf, where=(stats.elimination_row > 0) & is_candidate[:, None]
    )
    survivors = np.flatnonzero(is_candidate & np.isinf(eliminated_at))

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        reward_span = (totals[REWARD_HIGH] - totals[REWARD_LOW]) or 1.0
        estimate, low, high = _estimate_arm_values(stats, totals, reward_span, alpha, contextual)
        lift_low, lift_high = _compute_lift_intervals(
            stats, np.arange(arm_count), np.full(arm_count, control), reward_span, alpha
        )
        lift = np.clip(_estimate_lift(stats, np.arange(arm_count), control), lift_low, lift_high)
        sample_mean = stats.reward_sum / stats.pulls
    values = np.stack([sample_mean, estimate, low, high, lift, lift_low, lift_high], axis=1)
    values[stats.pulls == 0, :4] = values[np.isnan(lift), 4:] = np.nan
    results = [
        _build_arm_result(
            labels[arm],
            int(stats.pulls[arm]),
            values[arm],
            math.isfinite(eliminated_at[arm]),
            not is_active[arm],
        )
        for arm in range(arm_count)
    ]
    winner, settled_at, advice = None, None, ""
    if is_candidate.sum() < 2:
        verdict = "No verdict: there is only one arm, and nothing to compare it with."
    elif len(survivors) == 1:
        winner = labels[survivors[0]]
        settled_at = int(eliminated_at[is_candidate & np.isfinite(eliminated_at)].max())
        verdict = f"Arm {winner} is the best, and you can stop: every other was ruled out by decision {settled_at:,}."
    else:
        eliminated_count = int(is_candidate.sum()) - len(survivors)
        names = ", ".join(str(labels[arm]) for arm in survivors)
        remainder = f"the best is among {names}" if 0 < len(survivors) <= 6 else f"{len(survivors)} remain"
        progress = (
            f"{eliminated_count} of the arms can be ruled out, and {remainder}"
            if eliminated_count
            else "no arm is ruled out"
        )
        verdict = f"No winner yet after {decision_count:,} decisions: {progress}."
        leaders = survivors[np.argsort(-stats.pulls[survivors], kind="stable")[:2]]
        advice = _build_advice(stats, totals, int(is_candidate.sum()), leaders, labels, alpha)
    warnings = _check_propensities(stats, labels)
    return Analysis(
        winner, verdict, settled_at, results, decision_count, labels[control], alpha, advice, warnings
    )


def _build_arm_result(
    label: Label, pulls: int, values: FloatArray, ruled_out: bool, retired: bool
) -> ArmResult:
    mean, estimate, low, high, lift, lift_low, lift_high = (
        value if math.isfinite(value) else None for value in values.tolist()
    )
    return ArmResult(label, pulls, mean, estimate, low, high, lift, lift_low, lift_high, ruled_out, retired)


def _estimate_lift(stats: PairwiseStatistics, arms: Array | int, reference_arm: int) -> FloatArray:
    """Return the self-normalised mean of each of `arms` minus that of `reference_arm`; NaN without data."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return (
            stats.weighted_reward_sum[arms, reference_arm] / stats.weight_sum[arms, reference_arm]
            - stats.weighted_reward_sum[reference_arm, arms] / stats.weight_sum[reference_arm, arms]
        )


def _compute_lift_intervals(
    stats: PairwiseStatistics, arms: Array, reference_arms: Array, reward_span: float, alpha: float
) -> FloatArray:
    """Return [(low, high), i] for the mean of `arms[i]` minus that of `reference_arms[i]`."""
    first, second = np.minimum(arms, reference_arms), np.maximum(arms, reference_arms)
    intervals = (
        compute_confidence_sequence(stats.contrast_sums[first, second], reward_span, reward_span, alpha)
        / stats.pair_bound_sum[first, second]
    )
    return np.clip(np.where(arms < reference_arms, intervals, -intervals[::-1]), -reward_span, reward_span)


def _estimate_arm_values(
    stats: PairwiseStatistics, totals: FloatArray, reward_span: float, alpha: float, contextual: bool
) -> tuple[FloatArray, ...]:
    """Return (estimate, low, high) for each arm's mean reward over the rows in which it was eligible.

    The estimate is augmented inverse propensity weighting, with the arm's running mean as the prediction.
    """
    arm_count = len(stats.pulls)
    direct_alpha = alpha if contextual else 0.8 * alpha
    correction_intervals = compute_confidence_sequence(
        stats.correction_sums,
        reward_span * totals[OBSERVED_ARM_COUNT],
        reward_span / stats.min_bound,
        direct_alpha,
    )
    low, high = np.clip(
        (stats.prediction_sum + correction_intervals) / stats.eligible_count,
        totals[REWARD_LOW],
        totals[REWARD_HIGH],
    )
    if not contextual:
        # One period of low propensity makes that interval wide. An arm's total is also the logged total plus its
        # lift over the chosen arm in each row where it was not chosen, which gives a narrow interval for an arm
        # with most of the traffic. The two intervals are intersected, and split `alpha` as 0.8 + 0.1 + 0.1.
        logged_totals = stats.baseline_sum + compute_confidence_sequence(
            stats.residual_sums, reward_span, reward_span, 0.1 * alpha
        )
        is_top_arm = np.isin(np.arange(arm_count), np.argsort(-stats.pulls, kind="stable")[:_TOP_ARM_COUNT])
        chosen, unchosen = np.nonzero((is_top_arm | is_top_arm[:, None]) & (stats.pair_pulls > 0))
        lift_intervals = _compute_lift_intervals(
            stats, unchosen, chosen, reward_span, 0.1 * alpha / max(arm_count - 1, 1)
        )
        pair_row_counts = stats.pair_pulls[chosen, unchosen]
        skipped_row_counts = (
            stats.eligible_count - stats.pulls - np.bincount(unchosen, pair_row_counts, arm_count)
        )
        lift_totals = [
            np.bincount(unchosen, bound * pair_row_counts, arm_count) + extreme_lift * skipped_row_counts
            for bound, extreme_lift in zip(lift_intervals, (-reward_span, reward_span), strict=True)
        ]
        indirect_low, indirect_high = (logged_totals + lift_totals) / stats.eligible_count
        overlaps = (indirect_low <= high) & (low <= indirect_high)
        low = np.where(overlaps, np.maximum(low, indirect_low), low)
        high = np.where(overlaps, np.minimum(high, indirect_high), high)
    estimate = (stats.prediction_sum + stats.correction_sums[:, 0]) / stats.eligible_count
    return np.clip(estimate, low, high), low, high


def _check_propensities(stats: PairwiseStatistics, labels: list[Label]) -> list[str]:
    """Return a warning if an arm's frequency differs significantly from its propensities (sample ratio mismatch)."""
    low, high = compute_confidence_sequence(
        stats.propensity_error_sums, 1.0, 1.0, _PROPENSITY_TEST_ALPHA / len(labels)
    )
    mismatched_arms = np.flatnonzero((low > 0) | (high < 0))
    if not len(mismatched_arms):
        return []
    ratios = 1 + stats.propensity_error_sums[mismatched_arms, 0] / stats.bound_sum[mismatched_arms]
    worst = int(np.argmax(abs(ratios - 1)))
    return [
        f"The arms' frequencies contradict the logged propensities: arm {labels[mismatched_arms[worst]]} appears "
        f"{ratios[worst]:.3g} times as often as they imply. If rows are missing or the propensities are wrong, "
        "this analysis is invalid."
    ]


def _build_advice(
    stats: PairwiseStatistics,
    totals: FloatArray,
    arm_count: int,
    leaders: Array,
    labels: list[Label],
    alpha: float,
) -> str:
    """Describe how much sooner a higher floor would separate `leaders`, the two most pulled surviving arms."""

    def compute_precision(floor: float) -> float:
        """Return the precision that one decision adds to the lift between the best arm and one at the floor."""
        return 1 / (arm_count / floor + 1 / (1 - floor + floor / arm_count))

    current_floor = totals[RECENT_FLOOR]
    suggested_floor = next((floor for floor in _SUGGESTED_FLOORS if floor > 2 * current_floor), 1.0)
    if (
        current_floor > 0.6
        or len(leaders) < 2
        or (
            current_floor > 1e-6
            and compute_precision(suggested_floor) < 1.5 * compute_precision(current_floor)
        )
    ):
        return "The traffic is split about evenly, so only more decisions can help."
    suggestion = "An even split" if suggested_floor == 1 else f"A floor of {suggested_floor:.0%}"
    if current_floor < 1e-6:
        return f"Some arms have almost zero probability, so a verdict may never come. {suggestion} would fix that."
    speedup = compute_precision(suggested_floor) / compute_precision(current_floor)
    advice = (
        f"The rarest arm gets {100 * current_floor / arm_count:.2g}% of the traffic. {suggestion} would gather "
        f"evidence up to {speedup:,.0f} times as fast, by sending more traffic to arms that appear worse."
    )
    first, second = sorted(leaders)
    lift = float(_estimate_lift(stats, first, second))
    if abs(lift) > 0 and (
        pulls := _forecast_remaining_pulls(stats.contrast_sums[first, second], lift, totals, alpha)
    ):
        current_count, suggested_count = (
            float(f"{pulls / compute_precision(floor):.1g}") for floor in (current_floor, suggested_floor)
        )
        advice += (
            f" If the difference of {format_number(float(f'{abs(lift):.2g}'))} between arms {labels[first]} and "
            f"{labels[second]} is real, detecting it takes roughly {math.ceil(current_count):,} more decisions "
            f"at the current split, and {math.ceil(suggested_count):,} with that change."
        )
    return advice


def _forecast_remaining_pulls(
    contrast_sums: FloatArray, lift: float, totals: FloatArray, alpha: float
) -> float | None:
    """Return how many more pulls of its rarer arm a pair's test needs if `lift` is the true lift, or None.

    This runs the test on projected power sums. A normal approximation would be too optimistic for rewards with
    low variance, since one bet can multiply the wealth only by a bounded factor.
    """
    reward_span = totals[REWARD_HIGH] - totals[REWARD_LOW]
    mean, variance = lift / reward_span, totals[VARIANCE] / reward_span**2
    normal_moments = [
        mean,
        mean**2 + variance,
        mean**3 + 3 * mean * variance,
        mean**4 + 6 * mean**2 * variance + 3 * variance**2,
    ]
    projected_sums = contrast_sums / reward_span ** np.arange(1, 5) + np.outer(
        _FORECAST_PULL_COUNTS, normal_moments
    )
    low, high = compute_confidence_sequence(projected_sums, 1.0, 1.0, 2 * alpha / totals[OBSERVED_ARM_COUNT])
    sufficient_counts = _FORECAST_PULL_COUNTS[low > 0 if lift > 0 else high < 0]
    return float(sufficient_counts[0]) if len(sufficient_counts) else None
