"""The sufficient statistics of the sequential test, and the kernels that update and test them."""

import math
from typing import NamedTuple

import numpy as np

from regretless.core.types import Array, FloatArray
from regretless.evaluation.data.logged_dataset import EligibleSets
from regretless.jit.decorators import jit_entry, jit_inline
from regretless.numerics.confidence_sequences import add_to_power_sums, compute_e_value

_AVERAGING_WINDOW = 1000  # The time constant of the baseline and the variance, in decisions.
_MIN_PROPENSITY = 1e-12  # Smaller propensities are raised to this in `correction_sums`.


class PairwiseStatistics(NamedTuple):
    """Running sums for each arm a and each pair of arms (a, b), over the rows in which they were eligible.

    In a row, r is the reward, p is the propensity, 1[a] indicates that a was chosen, q_a is the propensity bound
    of a, and c = min(q_a, q_b) is the pair's weight. Since c ≤ p if a or b was chosen, the contrast terms are
    bounded by the reward range. The baseline and each arm's running mean m_a use only earlier rows.

    A last axis of length 4 holds the power sums of the term.

    Attributes:
        pulls: [a], Σ 1[a].
        reward_sum: [a], Σ 1[a] r.
        eligible_count: [a], the number of rows.
        last_eligible_row: [a], the decision count at the last row.
        min_bound: [a], the minimum of q_a.
        prediction_sum: [a], Σ m_a, where m_a = (`reward_sum` + baseline) / (`pulls` + 1).
        correction_sums: [a, 4], of 1[a] (r - m_a) / p.
        baseline_sum: [a], Σ baseline.
        residual_sums: [a, 4], of r - baseline, whichever arm was chosen.
        bound_sum: [a], Σ q_a.
        propensity_error_sums: [a, 4], of q_a (1[a] / p - 1), which has mean 0 if the propensities are correct.
        pair_bound_sum: [a, b] for a < b, Σ c.
        contrast_sums: [a, b, 4] for a < b, of c (1[a] - 1[b]) (r - baseline) / p.
        weight_sum: [a, b], Σ c 1[a] / p.
        weighted_reward_sum: [a, b], Σ c 1[a] r / p.
        pair_pulls: [a, b], Σ 1[a].
        elimination_row: [a, b], the decision count at which a was found to be better than b, or 0.
    """

    pulls: FloatArray
    reward_sum: FloatArray
    eligible_count: FloatArray
    last_eligible_row: FloatArray
    min_bound: FloatArray
    prediction_sum: FloatArray
    correction_sums: FloatArray
    baseline_sum: FloatArray
    residual_sums: FloatArray
    bound_sum: FloatArray
    propensity_error_sums: FloatArray
    pair_bound_sum: FloatArray
    contrast_sums: FloatArray
    weight_sum: FloatArray
    weighted_reward_sum: FloatArray
    pair_pulls: FloatArray
    elimination_row: FloatArray

    @classmethod
    def create_empty(cls, arm_count: int) -> PairwiseStatistics:
        stats = cls(
            *(
                np.zeros((arm_count,) * _count_arm_axes(name) + (4,) * (name in _POWER_SUM_FIELDS))
                for name in cls._fields
            )
        )
        stats.min_bound[:] = 1
        return stats

    def view_first_arms(self, arm_count: int) -> PairwiseStatistics:
        """Return views of the sums of the first `arm_count` arms."""
        return PairwiseStatistics(
            *(sums[(slice(arm_count),) * _count_arm_axes(name)] for name, sums in self._asdict().items())
        )

    def select_arms(self, arms: Array, capacity: int) -> PairwiseStatistics:
        """Return a copy of the sums of `arms`, which must be ascending, in arrays sized for `capacity` arms."""
        selected = PairwiseStatistics.create_empty(capacity)
        for name, old, new in zip(self._fields, self, selected, strict=True):
            new[(slice(len(arms)),) * _count_arm_axes(name)] = old[np.ix_(*[arms] * _count_arm_axes(name))]
        return selected


# Stored key to field name. Keys belong to format 1 of `Tracker.state`, and must not change.
STORED_SUM_KEYS = {
    "pulls": "pulls",
    "total": "reward_sum",
    "offered": "eligible_count",
    "last_offered": "last_eligible_row",
    "rarest": "min_bound",
    "predicted": "prediction_sum",
    "correction": "correction_sums",
    "baseline": "baseline_sum",
    "surprise": "residual_sums",
    "expected": "bound_sum",
    "excess": "propensity_error_sums",
    "overlap": "pair_bound_sum",
    "contrast": "contrast_sums",
    "weight": "weight_sum",
    "weighted_total": "weighted_reward_sum",
    "chosen_over": "pair_pulls",
    "beat_at": "elimination_row",
}
_POWER_SUM_FIELDS = ("correction_sums", "residual_sums", "propensity_error_sums", "contrast_sums")
_PAIR_FIELDS = PairwiseStatistics._fields[PairwiseStatistics._fields.index("pair_bound_sum") :]


def _count_arm_axes(field_name: str) -> int:
    return 2 if field_name in _PAIR_FIELDS else 1


# The stored keys, which must not change either, and the indices of the array `totals`: scalars over all arms.
STORED_TOTAL_KEYS = (
    "decisions",
    "next_look",
    "baseline",
    "variance",
    "recent_floor",
    "low",
    "high",
    "arms_seen",
)
(
    DECISION_COUNT,  # The number of rows added.
    NEXT_INTERIM_TEST,  # The decision count at which the next test is due.
    BASELINE,  # The moving average of the reward, a control variate.
    VARIANCE,  # The moving average of (reward - baseline)².
    RECENT_FLOOR,  # The moving average of the smallest propensity bound × the number of eligible arms.
    REWARD_LOW,  # The declared reward range, or the observed range of unbounded rewards.
    REWARD_HIGH,
    OBSERVED_ARM_COUNT,  # The number of arms that have ever been eligible.
) = range(len(STORED_TOTAL_KEYS))


# The columns of `arm_sums` [arm, column], which holds each arm's sums over the current segment. s is `row_bound`.
_CONTRAST = 0  # 4 power sums of 1[a] s (r - baseline) / p.
_PULLS = 4  # Σ 1[a].
_WEIGHT = 5  # Σ 1[a] s / p.
_WEIGHTED_REWARD = 6  # Σ 1[a] s r / p.
_FLUSHED_ROW_COUNT, _FLUSHED_BASELINE_SUM = 7, 8  # From `segment_sums`, at the last `_flush_predictions`.
_ARM_BOUND = 9  # Not a sum: the arm's factor of its propensity bound.

# The indices of `segment_sums`, which holds sums over all rows of the current segment.
_RESIDUAL = 0  # 4 power sums of r - baseline.
_NEGATED_ROW_BOUND = 4  # 4 power sums of -s.
_ROW_COUNT, _BASELINE_SUM, _MIN_ROW_BOUND = 8, 9, 10


@jit_entry(allocates=True)
def accumulate_statistics(
    stats: PairwiseStatistics,
    totals: FloatArray,
    chosen_arms: Array,
    reward: FloatArray,
    propensity: FloatArray,
    eligible_sets: EligibleSets,
    alpha: float,
) -> None:
    """Add rows to `stats` and `totals`, and run the interim tests that become due.

    Rows are processed in segments: consecutive rows with the same eligible set, in which every propensity bound
    factors as q_a = `row_bound` × `arm_bound`. Either the rows have the same vector of bounds and `row_bound` is
    1, or each row has one shared bound and `arm_bound` is 1. A row then updates only the chosen arm's sums, in
    constant time, and `_flush_segment` distributes them over the pairs. r, p and q are as in `PairwiseStatistics`.
    """
    arm_sums, segment_sums = np.zeros((len(stats.pulls), _ARM_BOUND + 1)), np.zeros(_MIN_ROW_BOUND + 1)
    set_indices, set_offsets, arm_indices, bound_offsets, bounds = eligible_sets
    reward_sum, pulls, prediction_sum, correction_sums, propensity_error_sums = (
        stats.reward_sum,
        stats.pulls,
        stats.prediction_sum,
        stats.correction_sums,
        stats.propensity_error_sums,
    )
    row = 0
    while row < len(chosen_arms):
        set_index, bound_offset = set_indices[row], bound_offsets[row]
        arms = arm_indices[set_offsets[set_index] : set_offsets[set_index + 1]]
        min_arm_bound, segment_sums[:] = 1.0, 0
        segment_sums[_MIN_ROW_BOUND] = 1
        for position in range(len(arms)):
            arm_sums[arms[position], _ARM_BOUND] = arm_bound = (
                bounds[bound_offset + position] if bound_offset >= 0 else 1.0
            )
            min_arm_bound = min(min_arm_bound, arm_bound)
        is_test_due = False
        while (
            not is_test_due
            and row < len(chosen_arms)
            and set_indices[row] == set_index
            and max(bound_offsets[row], -1) == max(bound_offset, -1)
        ):
            arm, r, p = chosen_arms[row], reward[row], propensity[row]
            row_bound = 1.0 if bound_offset >= 0 else bounds[~bound_offsets[row]]
            if totals[REWARD_LOW] > totals[REWARD_HIGH]:
                totals[BASELINE] = r  # The first unbounded reward: there is no midpoint to start from.
            baseline, q = totals[BASELINE], row_bound * arm_sums[arm, _ARM_BOUND]
            add_to_power_sums(segment_sums[_RESIDUAL:], r - baseline)
            add_to_power_sums(segment_sums[_NEGATED_ROW_BOUND:], -row_bound)
            segment_sums[_ROW_COUNT] += 1
            segment_sums[_BASELINE_SUM] += baseline
            segment_sums[_MIN_ROW_BOUND] = min(segment_sums[_MIN_ROW_BOUND], row_bound)
            add_to_power_sums(arm_sums[arm], row_bound / p * (r - baseline))  # The `_CONTRAST` columns.
            arm_sums[arm, _PULLS] += 1
            arm_sums[arm, _WEIGHT] += row_bound / p
            arm_sums[arm, _WEIGHTED_REWARD] += row_bound / p * r
            add_to_power_sums(propensity_error_sums[arm], q / p - q)
            # `_flush_segment` adds the term -q for every eligible arm, so cancel it for the chosen arm.
            add_to_power_sums(propensity_error_sums[arm], -q, -1.0)
            add_to_power_sums(
                correction_sums[arm],
                (r - (reward_sum[arm] + baseline) / (pulls[arm] + 1)) / max(p, _MIN_PROPENSITY),
            )
            prediction_sum[arm] += _flush_predictions(
                arm_sums, segment_sums, arm, reward_sum[arm], pulls[arm]
            )
            pulls[arm] += 1
            reward_sum[arm] += r
            _update_totals(totals, r, min(p, row_bound * min_arm_bound) * len(arms))
            is_test_due, row = totals[DECISION_COUNT] >= totals[NEXT_INTERIM_TEST], row + 1
        _flush_segment(stats, totals, arms, arm_sums, segment_sums)
        if is_test_due:
            # A test's cost is proportional to the number of pairs, so tests are less frequent with more arms.
            test_interval = max(totals[DECISION_COUNT] // 500, len(arms) // 2, len(arms) ** 2 // 50)
            totals[NEXT_INTERIM_TEST] = totals[DECISION_COUNT] + test_interval
            run_interim_test(stats.contrast_sums, stats.elimination_row, arms, totals, alpha)


@jit_inline
def _flush_predictions(
    arm_sums: FloatArray, segment_sums: FloatArray, arm: int, reward_sum: float, pulls: float
) -> float:
    """Return the sum of the running mean of `arm` over the segment's rows since the last call for it.

    `reward_sum` and `pulls` must have been constant over those rows.
    """
    row_count = segment_sums[_ROW_COUNT] - arm_sums[arm, _FLUSHED_ROW_COUNT]
    baseline_sum = segment_sums[_BASELINE_SUM] - arm_sums[arm, _FLUSHED_BASELINE_SUM]
    arm_sums[arm, _FLUSHED_ROW_COUNT] = segment_sums[_ROW_COUNT]
    arm_sums[arm, _FLUSHED_BASELINE_SUM] = segment_sums[_BASELINE_SUM]
    return (row_count * reward_sum + baseline_sum) / (pulls + 1)


@jit_inline
def _update_totals(totals: FloatArray, reward: float, floor: float) -> None:
    """Count one decision, and update the reward range and the moving averages."""
    totals[REWARD_LOW] = min(totals[REWARD_LOW], reward)
    totals[REWARD_HIGH] = max(totals[REWARD_HIGH], reward)
    totals[DECISION_COUNT] += 1
    residual = reward - totals[BASELINE]
    totals[VARIANCE] += (residual**2 - totals[VARIANCE]) / min(totals[DECISION_COUNT], _AVERAGING_WINDOW)
    totals[RECENT_FLOOR] += (floor - totals[RECENT_FLOOR]) / min(
        totals[DECISION_COUNT], _AVERAGING_WINDOW / 10
    )
    totals[BASELINE] += residual / min(totals[DECISION_COUNT] + 1, _AVERAGING_WINDOW)


@jit_inline
def _flush_segment(
    stats: PairwiseStatistics, totals: FloatArray, arms: Array, arm_sums: FloatArray, segment_sums: FloatArray
) -> None:
    """Add a segment's sums to the `stats` of its eligible `arms` and their pairs, and reset `arm_sums`.

    Multiplying a term by an arm's or a pair's bound multiplies its k-th power sum by the bound's k-th power.
    """
    row_bound_sum = -segment_sums[_NEGATED_ROW_BOUND]
    for i in range(len(arms)):
        a, arm_bound = arms[i], arm_sums[arms[i], _ARM_BOUND]
        totals[OBSERVED_ARM_COUNT] += stats.eligible_count[a] == 0
        stats.eligible_count[a] += segment_sums[_ROW_COUNT]
        stats.last_eligible_row[a] = totals[DECISION_COUNT]
        stats.min_bound[a] = min(stats.min_bound[a], arm_bound * segment_sums[_MIN_ROW_BOUND])
        stats.prediction_sum[a] += _flush_predictions(
            arm_sums, segment_sums, a, stats.reward_sum[a], stats.pulls[a]
        )
        stats.baseline_sum[a] += segment_sums[_BASELINE_SUM]
        stats.bound_sum[a] += arm_bound * row_bound_sum
        factor = 1.0
        for power in range(4):
            factor *= arm_bound
            stats.residual_sums[a, power] += segment_sums[_RESIDUAL + power]
            stats.propensity_error_sums[a, power] += factor * segment_sums[_NEGATED_ROW_BOUND + power]
        for j in range(i + 1, len(arms)):
            stats.pair_bound_sum[min(a, arms[j]), max(a, arms[j])] += row_bound_sum * min(
                arm_bound, arm_sums[arms[j], _ARM_BOUND]
            )
        for j in range(len(arms) if arm_sums[a, _PULLS] else 0):
            b, pair_bound = arms[j], min(arm_bound, arm_sums[arms[j], _ARM_BOUND])
            if a != b:
                stats.weight_sum[a, b] += pair_bound * arm_sums[a, _WEIGHT]
                stats.weighted_reward_sum[a, b] += pair_bound * arm_sums[a, _WEIGHTED_REWARD]
                stats.pair_pulls[a, b] += arm_sums[a, _PULLS]
                factor = 1.0
                for power in range(4):
                    factor *= pair_bound if a < b else -pair_bound
                    stats.contrast_sums[min(a, b), max(a, b), power] += (
                        factor * arm_sums[a, _CONTRAST + power]
                    )
        for column in range(_ARM_BOUND):
            arm_sums[a, column] = 0


@jit_entry(allocates=True)
def run_interim_test(
    contrast_sums: FloatArray, elimination_row: FloatArray, arms: Array, totals: FloatArray, alpha: float
) -> None:
    """Test each pair of `arms`, and record in `elimination_row` those whose e-value reaches K / `alpha`.

    K is the number of observed arms: a Bonferroni correction over the best arm's rivals. An elimination is
    withdrawn when the pair's summed contrast changes sign. The arrays are the fields of `PairwiseStatistics`.
    """
    threshold = totals[OBSERVED_ARM_COUNT] / alpha
    # With z² = (ΣZ)² / ΣZ², the e-value is at most about exp(z² / 2), so most pairs need no evaluation.
    min_squared_z = 2 * math.log(threshold)
    for i in range(len(arms)):
        for j in range(i):
            a, b = min(arms[i], arms[j]), max(arms[i], arms[j])
            power_sums = contrast_sums[a, b]
            better, worse = (a, b) if power_sums[0] > 0 else (b, a)
            elimination_row[worse, better] = 0
            if elimination_row[better, worse] == 0 and power_sums[0] ** 2 > min_squared_z * power_sums[1]:
                e_value = compute_e_value(
                    power_sums, math.copysign(totals[REWARD_HIGH] - totals[REWARD_LOW], power_sums[0])
                )
                elimination_row[better, worse] = totals[DECISION_COUNT] if e_value >= threshold else 0
