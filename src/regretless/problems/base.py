"""The base class of all problems."""

from collections.abc import Callable
from typing import ClassVar

from regretless.core.config import Settings


class Problem(Settings, frozen=True):
    """A problem of any family. A problem that is built from a table has a setting `data`, annotated `Any`."""

    base_run_count: ClassVar[int] = 2000

    @property
    def default_horizon(self) -> int:
        return 1000

    @property
    def default_runs(self) -> int:
        return self.base_run_count

    def precompute_optimum(self, horizon: int, report_progress: Callable[[float], None]) -> None:
        """Compute the optimal return that regret is measured against, reporting the fraction completed."""
