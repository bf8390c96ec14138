"""The interface that each problem family implements, so that all families share one `simulate`."""

from dataclasses import dataclass
from typing import Protocol

from regretless.core.types import FloatArray, IntArray
from regretless.policies.base import Policy
lazy from regretless.policies.mdp.base import MdpPolicy

type AnyPolicy = Policy | MdpPolicy


@dataclass(frozen=True)
class Conditions:
    """The options that apply to every policy in a simulation.

    Attributes:
        horizon: The number of steps that policies plan for. An extended simulation runs past it.
        runs: The number of independent runs of each policy.
        seed: The seed from which all random numbers are derived.
        delay: The number of steps by which each reward is delayed.
        batch: The number of steps between deliveries of rewards.
        floor: The fraction of choices that are made uniformly at random.
    """

    horizon: int
    runs: int
    seed: int
    delay: int = 0
    batch: int = 1
    floor: float = 0.0


class RunBatch(Protocol):
    """Consecutive runs of one policy, which advance together and can be resumed.

    A batch that holds external resources is a context manager. It is closed after its runs, and never cached.
    """

    totals: FloatArray  # [metric, run] cumulative sums.

    def advance_to(self, stop: int, steps: IntArray, curves: FloatArray) -> None:
        """Simulate until `stop` steps are complete. Results do not depend on where earlier calls stopped.

        `steps` holds only the recording steps that this call reaches. After `steps[i]`, the implementation must
        fill `curves[i]` [metric, moment] with `record_curve_point`.
        """

    def compute_details(self) -> dict[str, FloatArray]:
        """Return family-specific statistics, such as pulls or visits, each summed over the batch's runs."""


class SimulationEngine(Protocol):
    """Simulates one policy on one problem. The constructor validates the pair, and must be fast."""

    runs_per_batch: int  # Must not depend on the thread count, or results would.
    bytes_per_run: int  # The size of one run's state.

    def prepare_kernels(self) -> None:
        """Compile kernels and build lookup tables, so that the measured run time excludes both."""

    def create_run_batch(self, first_run: int, run_count: int) -> RunBatch:
        """Create `run_count` runs, numbered from `first_run`. Worker threads call this concurrently."""
