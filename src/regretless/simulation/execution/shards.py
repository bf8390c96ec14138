"""Partitions one policy's runs, and merges the partial results.

Runs are grouped into batches, and batches into at most 256 *shards*, which are the unit of distribution and of
checkpointing. The partition depends only on the settings, and results are merged in index order, so the result
is bit-identical for any assignment of shards to threads or workers.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from regretless.core.config import Family
from regretless.core.types import FloatArray, IntArray
from regretless.problems.base import Problem
from regretless.simulation.engines.base import AnyPolicy, Conditions, SimulationEngine
from regretless.simulation.metrics import merge_curves
lazy from regretless.simulation.engines.contextual import ContextualEngine
lazy from regretless.simulation.engines.k_armed import KArmedEngine
lazy from regretless.simulation.engines.mdp import MdpEngine

_MAX_SHARD_COUNT = 256


def _get_engine_class(family: Family) -> Callable[[Any, Any, Conditions], SimulationEngine]:
    """Return the engine of `family`. A dict would resolve the lazy imports of all three."""
    match family:
        case Family.K_ARMED:
            return KArmedEngine
        case Family.CONTEXTUAL:
            return ContextualEngine
        case Family.MDP:
            return MdpEngine


class ShardPlan:
    """The partition of one policy's runs into batches and shards. Its engine validates the policy and problem."""

    def __init__(self, problem: Problem, policy: AnyPolicy, conditions: Conditions) -> None:
        self.arguments, self._run_count = (problem, policy, conditions), conditions.runs
        self.engine = _get_engine_class(problem.family)(problem, policy, conditions)
        self._batch_count = -(-self._run_count // self.engine.runs_per_batch)
        self._batches_per_shard = -(-self._batch_count // _MAX_SHARD_COUNT)
        self.shard_count = -(-self._batch_count // self._batches_per_shard)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardPlan, self.arguments

    def get_batch_indices(self, shard: int) -> range:
        return range(
            shard * self._batches_per_shard, min((shard + 1) * self._batches_per_shard, self._batch_count)
        )

    def get_run_indices(self, batch_index: int) -> range:
        return range(
            batch_index * self.engine.runs_per_batch,
            min((batch_index + 1) * self.engine.runs_per_batch, self._run_count),
        )


@dataclass
class PartialResult:
    """The result of a range of consecutive runs."""

    totals: FloatArray  # [metric, run]
    curves: FloatArray  # [recording step, metric, moment]
    details: dict[str, FloatArray]  # Summed over the runs.
    seconds: float  # Summed over threads and workers.


class ResultMerger:
    """Merges indexed results in index order. They may arrive in any order, and from any thread."""

    def __init__(self, indices: range) -> None:
        self._indices, self._lock = indices, threading.Lock()
        self._unmerged: dict[int, PartialResult] = {}
        self._totals: list[FloatArray] = []
        self._run_count = 0

    def add_result(self, index: int, result: PartialResult) -> PartialResult | None:
        """Take ownership of `result`. Return the merged result if all have arrived, and otherwise None."""
        if len(self._indices) == 1:
            return result
        with self._lock:
            self._unmerged[index] = result
            while (
                next_result := self._unmerged.pop(self._indices.start + len(self._totals), None)
            ) is not None:
                if self._totals:
                    merged = self._merged
                    merge_curves(
                        merged.curves, self._run_count, next_result.curves, next_result.totals.shape[1]
                    )
                    merged.details = {
                        name: total + next_result.details[name] for name, total in merged.details.items()
                    }
                    merged.seconds += next_result.seconds
                else:
                    self._merged: PartialResult = next_result
                self._totals.append(next_result.totals)
                self._run_count += next_result.totals.shape[1]
            if len(self._totals) < len(self._indices):
                return None
            self._merged.totals = np.concatenate(self._totals, axis=1)
            self._totals.clear()
            return self._merged


class SimulationJob:
    """A plan's runs from step `start` through the recording steps `steps`. `result` is set on completion."""

    def __init__(self, plan: ShardPlan, steps: IntArray, start: int = 0) -> None:
        self.plan, self.steps, self.start_step = plan, steps, start
        self.pending_shards = set(range(plan.shard_count))
        self.on_shard_complete: Callable[[int, PartialResult], None] | None = None
        self._merger = ResultMerger(range(plan.shard_count))

    def add_shard_result(self, shard: int, result: PartialResult) -> None:
        if self.on_shard_complete:
            self.on_shard_complete(shard, result)
        if merged := self._merger.add_result(shard, result):
            self.result = merged
        self.pending_shards.discard(shard)
