"""The keys of `Tracker.state` are a stored format."""

from regretless.evaluation.sequential.sufficient_statistics import STORED_SUM_KEYS, PairwiseStatistics
from regretless.evaluation.sequential.tracker import Tracker


def test_tracker_state_format_1_has_pinned_keys():
    state = Tracker().state()
    assert " ".join(state) == "format rewards alpha contextual arms totals sums"
    assert (
        " ".join(state["totals"]) == "decisions next_look baseline variance recent_floor low high arms_seen"
    )
    assert " ".join(state["sums"]) == (
        "pulls total offered last_offered rarest predicted correction baseline surprise expected excess "
        "overlap contrast weight weighted_total chosen_over beat_at"
    )


def test_stored_sum_keys_cover_every_field():
    assert sorted(STORED_SUM_KEYS.values()) == sorted(PairwiseStatistics._fields)
