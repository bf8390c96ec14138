"""Saves completed shards to a directory, so that a simulation can resume after a crash."""

import contextlib
from pathlib import Path

from regretless.core.errors import InputError
from regretless.core.files import PathLike, open_atomic
from regretless.simulation.execution.fingerprint import compute_digest
from regretless.simulation.execution.shards import PartialResult, SimulationJob
from regretless.storage.state_archive import StateArchive

_ARCHIVE_KIND, _ARCHIVE_VERSION = "piece", 1
_DETAIL_PREFIX = "detail."


def attach_checkpoint(job: SimulationJob, checkpoint: PathLike) -> None:
    """Load the shards of `job` that are saved under `checkpoint`, and make `job` save each new one there.

    Each job has a subdirectory that is named by a digest of its settings, data and code.
    """
    digest = compute_digest(job.plan.arguments, job.steps, job.start_step)
    job_directory = Path(checkpoint).expanduser() / digest[:24]
    try:
        job_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create a checkpoint in {checkpoint}: {error.strerror}; use a writable directory"
        ) from error

    for shard in range(job.plan.shard_count):
        with contextlib.suppress(FileNotFoundError, InputError):  # A corrupt shard is recomputed.
            _, _, values, arrays = StateArchive.read(
                job_directory / f"{shard}.piece", _ARCHIVE_KIND, _ARCHIVE_VERSION
            )
            if (values["key"], values["piece"]) == (digest, shard):
                details = {
                    name.removeprefix(_DETAIL_PREFIX): arrays[name]
                    for name in arrays
                    if name.startswith(_DETAIL_PREFIX)
                }
                job.add_shard_result(
                    shard, PartialResult(arrays["totals"], arrays["curves"], details, values["seconds"])
                )

    def save_shard(shard: int, result: PartialResult) -> None:
        arrays = {_DETAIL_PREFIX + name: total for name, total in result.details.items()}
        arrays |= {"totals": result.totals, "curves": result.curves}
        values = {"key": digest, "piece": shard, "seconds": result.seconds}
        with open_atomic(job_directory / f"{shard}.piece") as file:
            file.write(StateArchive(_ARCHIVE_KIND, _ARCHIVE_VERSION, values, arrays).to_bytes())

    job.on_shard_complete = save_shard
