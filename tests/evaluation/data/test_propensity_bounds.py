"""`Tracker` against `analyze` on the same decisions."""

import numpy as np
import pytest

from regretless.evaluation.sequential.analyze import analyze
from regretless.evaluation.sequential.tracker import Tracker
from regretless.storage.log_format import DecisionRecord, LogHeader, OutcomeRecord, encode_records

ROW_COUNT = 4000
MIN_PROBABILITY = 0.3
MEANS = [[0.7, 0.3], [0.1, 0.9]]  # [context, arm]
TRUE_LIFT = 0.2


def write_log(path, floor, *, contextual=True, has_vectors=True):
    """Log two equally likely contexts, in which arm 0 has probability 0.7 and 0.5."""
    rng, decisions, rewards = np.random.default_rng(0), [], []
    for row in range(ROW_COUNT):
        context = int(rng.integers(2))
        vector = [(0.7, MIN_PROBABILITY), (0.5, 0.5)][context]
        arm = int(rng.random() < vector[1])
        fields = {"probabilities": vector if has_vectors else None, "context": [context]}
        min_probability = None if has_vectors else min(vector)
        decisions.append(
            DecisionRecord(
                f"x-{row}",
                row,
                arm,
                arm,
                (0, 1),
                vector[arm],
                floor,
                min_probability=min_probability,
                **fields,
            )
        )
        rewards.append(float(rng.random() < MEANS[context][arm]))
    header = LogHeader(arms=[(0, 0), (1, 1)], rewards=(0, 1), contextual=contextual)
    outcomes = [
        OutcomeRecord(decision.id, decision.time, reward)
        for decision, reward in zip(decisions, rewards, strict=True)
    ]
    path.write_bytes(encode_records([header, *decisions, *outcomes]))
    return decisions, rewards


def compare_analyses(tmp_path, floor, *, contextual=True, has_vectors=True):
    """Return the results for arm 1 from `Tracker` and from `analyze`."""
    path = tmp_path / "log.jsonl"
    tracker = Tracker(contextual=contextual)
    tracker.observe_records(*write_log(path, floor, contextual=contextual, has_vectors=has_vectors))
    return tracker.analysis().arms[1], analyze(path).arms[1]


@pytest.mark.parametrize("has_vectors", [True, False])
@pytest.mark.parametrize(("contextual", "floor"), [(False, 0.02), (True, 2 * MIN_PROBABILITY)])
def test_tracker_without_context_or_at_floor_matches_analyze(tmp_path, contextual, floor, has_vectors):
    tracked, analyzed = compare_analyses(tmp_path, floor, contextual=contextual, has_vectors=has_vectors)
    assert vars(tracked) == pytest.approx(vars(analyzed))


def test_tracker_contextual_above_floor_has_same_lift_and_wider_interval(tmp_path):
    tracked, analyzed = compare_analyses(tmp_path, floor=0.02)
    assert (tracked.estimate, tracked.lift) == pytest.approx((analyzed.estimate, analyzed.lift))
    for result in tracked, analyzed:
        assert result.lift_low < TRUE_LIFT < result.lift_high
    assert tracked.lift_low < analyzed.lift_low < analyzed.lift_high < tracked.lift_high


def test_tracker_contextual_with_zero_floor_has_no_lift(tmp_path):
    tracked, analyzed = compare_analyses(tmp_path, floor=0.0)
    assert tracked.lift is None
    assert 0 < analyzed.lift_low < TRUE_LIFT < analyzed.lift_high
