"""The Dask client behind `--dask ADDRESS`."""

import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from regretless.cli.output import print_notice
from regretless.core.errors import InputError, create_missing_extra_error

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_TIMEOUT_SECONDS = 5


@contextlib.contextmanager
def connect_dask_client(address: str | None) -> Iterator[Client | None]:
    """Yield a client of the Dask scheduler at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise create_missing_extra_error("distributed", "dask") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address} ({error}); check the address"
        ) from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # Dask logs a traceback if it cannot reconnect.
        if not client.nthreads():
            print_notice(f"Waiting for a worker to join {address}")
        try:
            yield client
        except KilledWorker as error:
            raise InputError(
                "several Dask workers died on the same shard; check their logs and memory limits"
            ) from error
