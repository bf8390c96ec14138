"""A histogram of each arm's decisions over time, with a bounded number of bins."""

from collections import Counter
from collections.abc import Mapping

import msgspec

from regretless.core.labels import JsonLabel
from regretless.service.schemas import Traffic

_MAX_BINS = 120
_MAX_REPORTED_ARMS = 20


class TrafficHistogram(msgspec.Struct):
    """Decision counts as `counts[bin index][arm id]`. `bin_seconds` doubles when they span over `_MAX_BINS`."""

    bin_seconds: int = msgspec.field(default=1, name="seconds")
    counts: dict[int, dict[int, int]] = msgspec.field(default_factory=dict, name="counts")

    def add_decision(self, time: float, arm_id: int) -> None:
        bin_index = int(time // self.bin_seconds)
        if (counts := self.counts.get(bin_index)) is not None:
            counts[arm_id] = counts.get(arm_id, 0) + 1
            return
        self.counts[bin_index] = {arm_id: 1}
        while max(self.counts) - min(self.counts) >= _MAX_BINS:
            merged: dict[int, Counter[int]] = {}
            for bin_index, counts in self.counts.items():
                merged.setdefault(bin_index // 2, Counter()).update(counts)
            self.bin_seconds *= 2
            self.counts = {bin_index: dict(sums) for bin_index, sums in merged.items()}

    def merge_removed_arms(self, arm_ids: set[int]) -> None:
        """Move the counts of `arm_ids` to arm id -1, so that they remain in the totals."""
        for counts in self.counts.values():
            for arm_id in arm_ids & counts.keys():
                counts[-1] = counts.pop(arm_id) + counts.get(-1, 0)

    def build_response(self, labels: Mapping[int, JsonLabel]) -> Traffic:
        """Return the totals, and the counts of the most chosen arms in `labels`, which is keyed by arm id."""
        bin_indices, arm_totals = sorted(self.counts), Counter[int]()
        for counts in self.counts.values():
            arm_totals.update(counts)
        reported_arm_ids = sorted(sorted(labels, key=lambda arm_id: -arm_totals[arm_id])[:_MAX_REPORTED_ARMS])
        return Traffic(
            seconds=self.bin_seconds,
            times=[bin_index * self.bin_seconds for bin_index in bin_indices],
            totals=[sum(self.counts[bin_index].values()) for bin_index in bin_indices],
            arms=[labels[arm_id] for arm_id in reported_arm_ids],
            counts=[
                [self.counts[bin_index].get(arm_id, 0) for bin_index in bin_indices]
                for arm_id in reported_arm_ids
            ],
        )
