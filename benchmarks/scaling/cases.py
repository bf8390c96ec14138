"""The definitions of what is measured: a job, its input sizes and its baselines."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

from benchmarks.peers import select_installed
from benchmarks.timing import Job

# Does the untimed setup and returns the job. A job that measures itself returns a `Cost`. A job may also return a
# `Note`. Any other return value is ignored.
type JobFactory = Callable[..., Job]

_POLICY_PACKAGES = {
    "k-armed": "regretless.policies",
    "contextual": "regretless.policies.contextual",
    "MDP": "regretless.policies.mdp",
}


class Note(NamedTuple):
    """A remark on a job's result, such as its mistake rate, for the report."""

    text: str


class BaselineKind(enum.StrEnum):
    PEER = "peer"  # Another library's implementation of the same policy or estimator.
    NEAREST_PEER = "nearest peer"  # A peer's most similar algorithm, where no peer has the same one.
    REFERENCE = "reference"  # A minimal implementation of the same work.
    INTERFACE = "interface"  # The same job through Python, plus the interface's fixed overhead.


@dataclass(frozen=True)
class Baseline:
    """What a scaling case is compared with. Its time is multiplied by `multiplier`."""

    name: str
    kind: BaselineKind
    create_job: JobFactory
    multiplier: int = 1


@dataclass(frozen=True)
class ScalingCase:
    """One operation at several `sizes` along one `axis`.

    Without `max_count`, a size is a number of repetitions, such as runs. The factories take `(size)`, and the sizes
    shrink by powers of ten for a slow subject. With `max_count`, a size is a dimension, such as the number of arms.
    The factories then take `(size, count)`, where `count` is at most `max_count` steps or rows.
    """

    interface: str
    family: str
    operation: str
    subject: str
    axis: str
    sizes: tuple[int, ...]
    create_job: JobFactory
    baselines: Sequence[Baseline]  # The fastest at each size is reported.
    max_count: int | None = None
    min_count: int = 1
    complexity: Callable[[int], float] = float  # The expected work at a size, in any unit.
    time_budget: float = (
        0.3  # The approximate limit on the seconds of one call, above which the job is shortened.
    )
    create_pilot_job: JobFactory | None = None  # A cheaper job for finding the count that fits `time_budget`.

    @property
    def first_size_is_overhead(self) -> bool:
        """Whether the smallest size measures only the fixed overhead of a call."""
        return self.max_count in (None, 1)

    @property
    def name(self) -> str:
        return (
            f"{self.interface}, {self.family}: {self.operation} {self.subject}".rstrip() + f", by {self.axis}"
        )


class Workload(NamedTuple):
    """What a fixed-size case is compared with. `create_job(count)` returns a job of `count` units."""

    name: str
    create_job: JobFactory
    count: int


@dataclass(frozen=True)
class FixedCase:
    """One job of `count` units, such as steps. It is compared with each baseline by the time per unit."""

    name: str
    create_job: JobFactory  # Takes `count`.
    count: int = 1
    unit: str = "call"
    baselines: Sequence[Workload] = ()
    repeats: int = 5


def compute_square(size: int) -> float:
    return size**2


def get_policy_classes(family: str) -> dict[str, type]:
    """Return the policy classes that `family` exports, by spec name."""
    package = import_module(_POLICY_PACKAGES[family])
    exports = (getattr(package, name) for name in package.__all__)
    return {cls.name: cls for cls in exports if cls.name}  # Base classes have no spec name.


@cache  # Timings are cached by factory, so a peer is timed once for all the policies that it is compared with.
def _bind_adapter(create_job: JobFactory, adapter: Callable) -> JobFactory:
    return partial(create_job, adapter)


def build_peer_baselines(
    create_job: JobFactory, peers: dict[str, dict[str, Callable]], family: str, policy: str, nearest: str
) -> list[Baseline]:
    """Return the installed `peers` that implement `policy`, or the policy `nearest` if no peer implements it.

    `create_job` takes a peer's adapter as its first argument. A policy that runs N simulations for each decision is
    compared with N steps of the peer.
    """
    if policy in peers:
        return [
            Baseline(name, BaselineKind.PEER, _bind_adapter(create_job, adapter))
            for name, adapter in select_installed(peers[policy]).items()
        ]
    defaults = get_policy_classes(family)[policy]()
    multiplier = getattr(defaults, "simulations", None) or getattr(defaults, "episodes", 1)
    prefix = f"{multiplier:,} × " if multiplier > 1 else ""
    return [
        Baseline(
            f"{prefix}{name} {nearest}",
            BaselineKind.NEAREST_PEER,
            _bind_adapter(create_job, adapter),
            multiplier,
        )
        for name, adapter in select_installed(peers[nearest]).items()
    ]


def build_peer_workloads(create_job: JobFactory, adapters: dict[str, Callable], count: int) -> list[Workload]:
    """Return a workload for each installed peer in `adapters`. `create_job` takes an adapter and `count`."""
    return [
        Workload(name, partial(create_job, adapter), count)
        for name, adapter in select_installed(adapters).items()
    ]
