"""A priority queue of deadlines that are usually added in ascending order."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable

from regretless.core.reward_windows import is_expired


class DeadlineQueue:
    """Orders keys by deadline, then by insertion. A deadline that is added in order costs O(1)."""

    def __init__(self) -> None:
        self._ascending: deque[tuple[float, str]] = deque()
        # Each of these is earlier than the last deadline in `_ascending`, which is therefore removed last.
        self._heap: list[tuple[float, int, str]] = []
        self._sequence = itertools.count()
        self.first_deadline = math.inf  # Infinite while the queue is empty.

    def add_key(self, key: str, deadline: float) -> None:
        if self._ascending and deadline < self._ascending[-1][0]:
            heapq.heappush(self._heap, (deadline, next(self._sequence), key))
        else:
            self._ascending.append((deadline, key))
        if deadline < self.first_deadline:
            self.first_deadline = deadline

    def process_expired(self, now: float, process_key: Callable[[str], None]) -> None:
        """Call `process_key` for each expired key, in order, and remove the key unless the call raises."""
        ascending, heap = self._ascending, self._heap
        while is_expired(self.first_deadline, now):
            if heap and heap[0][0] < ascending[0][0]:
                process_key(heap[0][2])
                heapq.heappop(heap)
            else:
                process_key(ascending[0][1])
                ascending.popleft()
            deadline = ascending[0][0] if ascending else math.inf
            self.first_deadline = min(deadline, heap[0][0]) if heap else deadline
