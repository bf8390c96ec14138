"""Importance weights: the target policy's probability of each logged arm, divided by its propensity."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from regretless.core.types import Array, FloatArray, IntArray
from regretless.evaluation.data.logged_dataset import EligibleSets, LoggedDataset
from regretless.jit.decorators import jit_entry, jit_inline

UNBOUNDED_WEIGHT = 1e12  # The weight bound of a target that may choose an arm with zero propensity.


class TargetProbabilities(NamedTuple):
    """A target policy's probability vector for each row, in the order of the row's eligible arms.

    Attributes:
        row_offsets: [row], where the row's vector starts in `values`. Empty if there is one vector per eligible
            set, in which case `values` is aligned with `EligibleSets.arm_indices`.
        values: The vectors, concatenated.
    """

    row_offsets: IntArray
    values: FloatArray

    @classmethod
    def from_eligible_sets(cls, values: FloatArray) -> TargetProbabilities:
        """Wrap the `values` of a target that depends only on the eligible set."""
        return cls(np.zeros(0, np.int64), values)


@dataclass
class WeightedTarget:
    """A target policy's importance weights on a dataset, or the reason why it has none.

    Attributes:
        name: The target's name in the results.
        weights: [row], the importance weights.
        weight_bound: The largest weight that could have occurred.
        probabilities: None if only the probability of the logged arm is known.
        row_mask: [row], the rows to use. None for all rows.
        unsupported_fraction: The target's mean probability of arms whose propensity is known to be 0.
        steps: For a replayed policy, the number of accepted rows in a run.
        replay_variation: For a replayed policy, the standard deviation of the value between runs, and its degrees
            of freedom.
        contextual: Whether the target is a policy or bandit that uses the contexts.
        unavailable_reason: Why the target cannot be evaluated. Empty if it can.
        warnings: Messages for the user about this target.
    """

    name: str
    weights: FloatArray = field(default_factory=lambda: np.zeros(0))
    weight_bound: float = 1.0
    probabilities: TargetProbabilities | None = None
    row_mask: Array | None = None
    unsupported_fraction: float = 0.0
    steps: int | None = None
    replay_variation: tuple[float, int] | None = None
    contextual: bool = False
    unavailable_reason: str = ""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_probabilities(
        cls,
        name: str,
        dataset: LoggedDataset,
        probabilities: TargetProbabilities,
        row_mask: Array | None = None,
    ) -> WeightedTarget:
        """Compute the weights and their bound from a target's `probabilities`."""
        weights, is_used = (
            np.empty(len(dataset)),
            np.ones(len(dataset), bool) if row_mask is None else row_mask,
        )
        weight_bound, supported_mass = _compute_weights(
            dataset.eligible_sets,
            probabilities,
            dataset.chosen_arms,
            dataset.propensity,
            is_used,
            len(dataset.labels),
            weights,
        )
        unsupported_fraction = 1 - supported_mass / max(int(np.count_nonzero(is_used)), 1)
        if unsupported_fraction > 1e-6:
            weight_bound = UNBOUNDED_WEIGHT
        elif dataset.has_estimated_bounds:
            weight_bound = max(weight_bound, float(probabilities.values.max() / dataset.propensity.min()))
        return cls(
            name, weights, min(weight_bound, UNBOUNDED_WEIGHT), probabilities, row_mask, unsupported_fraction
        )

    def compute_expected_rewards(
        self, eligible_sets: EligibleSets, start: int, matrix: Array, coefficients: FloatArray | None = None
    ) -> FloatArray:
        """Return a reward model's mean prediction under the target's probabilities, for one block of rows.

        Args:
            eligible_sets: Those of the entire dataset.
            start: The block's first row.
            matrix: The block's predictions [row, arm], or its features [row, feature] if `coefficients` is set.
            coefficients: [arm, feature], of a linear model.
        """
        assert self.probabilities is not None
        expected = np.zeros(len(matrix))
        rows = (
            np.arange(len(expected))
            if self.row_mask is None
            else np.flatnonzero(self.row_mask[start : start + len(expected)])
        )
        if coefficients is None:
            _average_predictions(eligible_sets, self.probabilities, start, rows, matrix, expected)
        else:
            _average_linear_predictions(
                eligible_sets, self.probabilities, start, rows, matrix, coefficients, expected
            )
        return expected


@jit_entry(allocates=True)
def _compute_weights(
    eligible_sets: EligibleSets,
    probabilities: TargetProbabilities,
    chosen_arms: Array,
    propensity: FloatArray,
    row_mask: Array,
    arm_count: int,
    weights: FloatArray,
) -> tuple[float, float]:
    """Write π(chosen arm) / propensity to `weights` [row], where π is the target, and 0 outside `row_mask`.

    Returns:
        The maximum of π(a) / bound(a) over the rows and their eligible arms a, and the sum over the rows of
        the probability that π gives to arms whose propensity may be positive.
    """
    arm_probabilities = np.zeros(arm_count)
    weight_bound = supported_mass = row_supported_mass = row_max_ratio = 0.0
    (set_indices, set_offsets, arm_indices, bound_offsets, bounds), (row_offsets, values) = (
        eligible_sets,
        probabilities,
    )
    set_index = bound_offset = -1
    for row in range(len(chosen_arms)):
        if not row_mask[row]:
            weights[row] = 0
            continue
        # Reuse the previous row's results if it had the same eligible set, bounds and target probabilities.
        if set_indices[row] != set_index or max(bound_offsets[row], -1) != bound_offset or len(row_offsets):
            set_index, bound_offset = set_indices[row], max(bound_offsets[row], -1)
            row_supported_mass, row_max_ratio = 0.0, 0.0
            value_offset = row_offsets[row] if len(row_offsets) else set_offsets[set_index]
            for position in range(set_offsets[set_index + 1] - set_offsets[set_index]):
                probability = values[value_offset + position]
                # A shared bound is applied after this loop. Even if it is 0, it marks no arm as unsupported.
                bound = bounds[bound_offset + position] if bound_offset >= 0 else 1.0
                arm_probabilities[arm_indices[set_offsets[set_index] + position]] = probability
                if probability > 0:
                    row_max_ratio = max(row_max_ratio, probability / bound)
                row_supported_mass += probability if bound > 0 else 0.0
        if row_max_ratio > 0:
            weight_bound = max(
                weight_bound,
                row_max_ratio if bound_offset >= 0 else row_max_ratio / bounds[~bound_offsets[row]],
            )
        supported_mass += row_supported_mass
        weights[row] = arm_probabilities[chosen_arms[row]] / propensity[row]
    return weight_bound, supported_mass


@jit_inline
def _locate_row_probabilities(
    eligible_sets: EligibleSets, probabilities: TargetProbabilities, row: int
) -> tuple[int, int, int, float]:
    """Return a row's offsets into `arm_indices` and `values`, its eligible count, and its missing mass per arm.

    A bandit may give probability to arms that are absent from the log. Dividing that mass equally among the
    eligible arms imputes their mean prediction for the absent arms.
    """
    arm_offset = eligible_sets.set_offsets[eligible_sets.set_indices[row]]
    set_size = eligible_sets.set_offsets[eligible_sets.set_indices[row] + 1] - arm_offset
    value_offset = probabilities.row_offsets[row] if len(probabilities.row_offsets) else arm_offset
    missing_mass = 1.0
    for position in range(set_size):
        missing_mass -= probabilities.values[value_offset + position]
    return arm_offset, value_offset, set_size, missing_mass / set_size


@jit_entry(allocates=True)
def _average_predictions(
    eligible_sets: EligibleSets,
    probabilities: TargetProbabilities,
    start: int,
    rows: IntArray,
    predictions: FloatArray,
    expected: FloatArray,
) -> None:
    """Add Σ_a π(a) `predictions[row, a]` to `expected[row]`, for `rows` of the block that begins at `start`."""
    for row in rows:
        arm_offset, value_offset, set_size, extra_mass = _locate_row_probabilities(
            eligible_sets, probabilities, start + row
        )
        for position in range(set_size):
            probability = probabilities.values[value_offset + position] + extra_mass
            expected[row] += probability * predictions[row, eligible_sets.arm_indices[arm_offset + position]]


@jit_entry(allocates=True)
def _average_linear_predictions(
    eligible_sets: EligibleSets,
    probabilities: TargetProbabilities,
    start: int,
    rows: IntArray,
    features: Array,
    coefficients: FloatArray,
    expected: FloatArray,
) -> None:
    """Set `expected[row]` to `features[row]` · Σ_a π(a) `coefficients[a]`, for `rows` of the block at `start`.

    The averaged coefficients are reused while consecutive rows have the same probability vector.
    """
    mean_coefficients, set_index = np.zeros(features.shape[1]), -1
    for row in rows:
        if eligible_sets.set_indices[start + row] != set_index or len(probabilities.row_offsets):
            set_index, mean_coefficients[:] = eligible_sets.set_indices[start + row], 0
            arm_offset, value_offset, set_size, extra_mass = _locate_row_probabilities(
                eligible_sets, probabilities, start + row
            )
            for position in range(set_size):
                probability = probabilities.values[value_offset + position] + extra_mass
                arm = eligible_sets.arm_indices[arm_offset + position]
                for column in range(len(mean_coefficients)):
                    mean_coefficients[column] += probability * coefficients[arm, column]
        prediction = 0.0
        for column in range(len(mean_coefficients)):
            prediction += mean_coefficients[column] * features[row, column]
        expected[row] = prediction
