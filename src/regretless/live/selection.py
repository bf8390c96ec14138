"""An arm selection before it has an id and a time, and the log record that is built from it."""

import msgspec

from regretless.core.labels import Label
from regretless.core.types import FloatArray
from regretless.live.argument_types import Context, FeaturesByIndex
from regretless.live.arms import Arm, EligibleSet
from regretless.live.decision import Decision
from regretless.storage.log_format import MAX_LOGGED_PROBABILITIES, DecisionRecord


class Selection(msgspec.Struct, gc=False):
    """The result of `Bandit.select_arm`. It is valid only until the bandit's next call."""

    arm_index: int
    arm: Arm
    probability: float
    probabilities: FloatArray  # [arm index]: a view of the vector from which the arm was drawn.
    eligible_set: EligibleSet
    context: Context | None
    features: FeaturesByIndex | None  # Of each eligible arm, by arm index.
    floor: float

    def build_record(self, decision: Decision, unit: str | None, deadline: float | None) -> DecisionRecord:
        """Return the log record of `decision`, which the caller has built from this selection."""
        eligible_set, vector = self.eligible_set, self.probabilities
        if (eligible_count := len(eligible_set.identities)) < len(vector):
            vector = vector[eligible_set.mask]
        logged_vector = (
            vector.tolist() if eligible_count <= MAX_LOGGED_PROBABILITIES else [float(vector.min())]
        )
        record = build_record(decision, eligible_set, logged_vector, self.context, self.features, self.floor)
        record.unit, record.deadline = unit, deadline
        return record


def build_record(
    decision: Decision,
    eligible_set: EligibleSet,
    probabilities: list[float],
    context: Context | None,
    features: FeaturesByIndex | None,
    floor: float,
) -> DecisionRecord:
    """Return the log record of `decision`.

    `probabilities` has a value for each eligible arm. With more than `MAX_LOGGED_PROBABILITIES` eligible
    arms, only its first element is read, which must be their minimum.
    """
    label = decision.arm
    record = DecisionRecord(
        decision.id,
        decision.time,
        decision.arm_id,
        label if type(label) is str else to_log_label(label),
        eligible_set.identities,
        decision.probability,
        floor,
    )
    if len(eligible_set.identities) <= MAX_LOGGED_PROBABILITIES:
        record.probabilities = tuple(probabilities)
    else:
        record.eligible, record.min_probability = eligible_set.identity_runs, probabilities[0]
    record.context = context
    if features:
        record.features = [features[index] for index in eligible_set.arm_indices]
    return record


def to_log_label(label: Label) -> int | str:
    """Return `label` as the log stores it: an `int` unchanged, and any other type as a string."""
    return label if type(label) is int else str(label)
