"""Computes shards on a `concurrent.futures` executor, such as a process pool or a Dask cluster."""

import collections
import functools
import io
import pickle
import sys
import threading
import types
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from typing import Any

import cloudpickle
import msgspec
lazy from distributed import Client

from regretless.core.config import Settings
from regretless.core.errors import InputError
from regretless.core.types import IntArray
from regretless.jit.function_snapshot import create_dispatcher, get_jit_arguments, is_dispatcher
from regretless.jit.lazy_imports import resolve_lazy_import
from regretless.simulation.execution.fingerprint import compute_package_digest, is_user_module
from regretless.simulation.execution.shards import PartialResult, ShardPlan, SimulationJob
from regretless.simulation.execution.thread_scheduler import ThreadScheduler, prepare_plan

_TASK_SECONDS = 0.5  # Target duration of a task, which makes the scheduler's overhead negligible.
_PROBE_TASK_COUNT = 4  # Single-shard tasks that are submitted first, to measure the time per shard.
_RETRY_HINT = "restart it and run again, with a checkpoint to save completed shards"
_PICKLE_LOCK = threading.Lock()


class _UserCodePickler(cloudpickle.Pickler):
    """Pickles user-defined code by value, since workers may not be able to import it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.LazyImportType):
            return resolve_lazy_import, (resolve_lazy_import(value),)
        module_name = (
            value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
        )
        if (
            (callable(value) or isinstance(value, types.ModuleType))
            and module_name in sys.modules
            and is_user_module(module_name)
        ):
            if module_name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[module_name])
            if is_dispatcher(value):
                # Numba's pickle would resolve to the worker's cached dispatcher, which has stale globals.
                return create_dispatcher, get_jit_arguments(value)
            if isinstance(value, type) and issubclass(value, Settings):
                # Cloudpickle creates an empty class and then sets its members, which msgspec forbids.
                fields = [(field.name, field.type, field.default) for field in msgspec.structs.fields(value)]
                members = {key: member for key, member in vars(value).items() if not key.startswith("__")}
                namespace = {
                    key: member for key, member in members.items() if key not in value.__struct_fields__
                }
                options: dict[str, Any] = {
                    "bases": value.__bases__,
                    "module": module_name,
                    "namespace": namespace,
                }
                return functools.partial(msgspec.defstruct, **options), (value.__name__, fields)
        return super().reducer_override(value)


def _serialize_job(job: SimulationJob) -> bytes:
    """Pickle what a worker needs to run `job`, leaving cloudpickle's global registry unchanged."""
    with _PICKLE_LOCK, io.BytesIO() as buffer:
        registered_modules = cloudpickle.list_registry_pickle_by_value()
        try:
            _UserCodePickler(buffer).dump((job.plan, job.steps, job.start_step))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"{job.plan.arguments[1].spec} cannot be pickled ({error}); run it without an executor"
            ) from error
        finally:
            for module_name in cloudpickle.list_registry_pickle_by_value() - registered_modules:
                cloudpickle.unregister_pickle_by_value(sys.modules[module_name])
        return buffer.getvalue()


@functools.lru_cache(maxsize=16)
def _deserialize_job(payload: bytes) -> tuple[ShardPlan, IntArray, int]:
    plan, steps, start = pickle.loads(payload)
    prepare_plan(plan)
    return plan, steps, start


def compute_shards(package_digest: str, payload: bytes, shards: list[int]) -> dict[int, PartialResult]:
    """Compute `shards` of a pickled job on a worker. `package_digest` identifies the client's source code."""
    if package_digest != compute_package_digest():
        raise InputError(
            "a worker has another version of regretless; install the client's version on every worker"
        )
    with _PICKLE_LOCK:
        scheduler = ThreadScheduler(*_deserialize_job(payload))
    results: dict[int, PartialResult] = {}
    scheduler.run_shards(shards, results.__setitem__)
    return results


def _require_connection(client: Client | None) -> None:
    if client and client.status != "running":
        raise InputError(f"the Dask client lost its connection to the scheduler; {_RETRY_HINT}")


def run_on_executor(
    labelled_jobs: Sequence[tuple[str, SimulationJob]],
    executor: Executor | Client,
    report_progress: Callable[[str, float], None],
) -> None:
    """Run all jobs concurrently, and report the progress of the first incomplete one."""
    client = executor if hasattr(executor, "get_executor") else None  # A Dask client.
    executor = client.get_executor(pure=False) if client else executor
    if not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r:.80}"
        )
    jobs = [job for _, job in labelled_jobs]
    payloads = [_serialize_job(job) if job.pending_shards else b"" for job in jobs]
    unsubmitted_shards = [collections.deque(sorted(job.pending_shards)) for job in jobs]
    job_index_by_future: dict[Future[dict[int, PartialResult]], int] = {}

    def submit_task(job_index: int, shard_count: int) -> None:
        shards = [
            unsubmitted_shards[job_index].popleft()
            for _ in range(min(shard_count, len(unsubmitted_shards[job_index])))
        ]
        if shards:
            future = executor.submit(compute_shards, compute_package_digest(), payloads[job_index], shards)
            job_index_by_future[future] = job_index

    try:
        _require_connection(client)
        for job_index in range(len(jobs)):
            for _ in range(max(1, _PROBE_TASK_COUNT // len(jobs))):
                submit_task(job_index, 1)
        first_incomplete = 0
        while job_index_by_future:
            _require_connection(client)  # After a disconnection, a result in transit would never arrive.
            for future in wait(job_index_by_future, 0.1, FIRST_COMPLETED).done:
                job_index, results = job_index_by_future.pop(future), future.result()
                seconds_per_shard = sum(result.seconds for result in results.values()) / len(results)
                for shard, result in results.items():
                    jobs[job_index].add_shard_result(shard, result)
                while unsubmitted_shards[job_index]:
                    submit_task(job_index, max(1, round(_TASK_SECONDS / max(seconds_per_shard, 1e-6))))
            while first_incomplete < len(jobs) - 1 and not jobs[first_incomplete].pending_shards:
                first_incomplete += 1
            report_progress(
                labelled_jobs[first_incomplete][0],
                1 - len(jobs[first_incomplete].pending_shards) / jobs[first_incomplete].plan.shard_count,
            )
    except CancelledError as error:
        _require_connection(client)
        raise InputError(
            f"the executor cancelled its tasks, as it does when it shuts down or loses its scheduler; {_RETRY_HINT}"
        ) from error
    except BrokenExecutor as error:
        raise InputError(f"a worker of the executor died ({error}); {_RETRY_HINT}") from error
    finally:
        for future in job_index_by_future:
            future.cancel()
