"""The service process: opens the database, listens, and shuts down gracefully on SIGTERM or SIGINT."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable

import msgspec
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels
from granian.server.embed.asyncio import Server
lazy import uvloop

from regretless.core import memory_limits
from regretless.core.errors import InputError, format_option
from regretless.evaluation.sequential.tracker import Tracker
from regretless.service import limits
from regretless.service.http.application import Application
from regretless.service.http.auth import AccessControl
from regretless.service.runtime.group_commit import GroupCommitter
from regretless.service.runtime.replica_cache import logger
from regretless.service.runtime.transaction import Transaction
from regretless.service.runtime.transaction_runner import TransactionJob, TransactionRunner
from regretless.storage.sql.connection import Database

_SHUTDOWN_TIMEOUT_SECONDS = 10.0  # How long shutdown waits for in-flight requests.


class _JsonLinesFormatter(logging.Formatter):
    """Formats a record as one JSON line. An exception's message is omitted, since it may contain a secret."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created)),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            line |= {"error": record.exc_info[0].__name__, "where": traceback.format_tb(record.exc_info[2])}
        return msgspec.json.encode(line).decode()


def serve(database_url: str, host: str, port: int, seed: int | None = None) -> None:
    """Serve until SIGTERM or SIGINT. With `port` 0 the OS selects a port, which the "listening" event reports.

    `seed` is for tests: processes with the same seed draw the same random numbers.
    """
    access = AccessControl.from_environment(host, os.environ)
    address, port = _resolve_listen_address(host, port)
    memory_limits.memory_limit = limits.MAX_MODEL_BYTES
    with (
        Database(database_url, writable=True) as database,
        contextlib.closing(TransactionRunner(database, seed)) as runner,
    ):
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonLinesFormatter())
        logging.basicConfig(handlers=[handler], force=True)
        logging.captureWarnings(True)
        logger.setLevel(logging.INFO)
        with database.translate_errors():
            runner.load_replicas()
        _compile_analysis_kernels()
        gc.freeze()
        with asyncio.Runner(loop_factory=get_loop_factory()) as loop_runner:
            loop_runner.run(_run_server(runner, access, address, port))
        runner.run_jobs([TransactionJob(_save_all_snapshots)])
    logger.info("stopped")


def get_loop_factory() -> Callable[[], asyncio.AbstractEventLoop] | None:
    if sys.platform == "win32":
        return None
    return uvloop.new_event_loop


def create_http_server(app: object, address: str, port: int) -> Server:
    """Return a server that runs in this process, so that killing the process leaves no worker behind."""
    return Server(
        app,
        address,
        port,
        interface=Interfaces.RSGI,
        http=HTTPModes.http1,
        websockets=False,
        backlog=1024,
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {}},
    )


def _resolve_listen_address(host: str, port: int) -> tuple[str, int]:
    """Return a free (address, port). Bind to test it, since Granian would silently share another Granian's port."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server(address, family=family) as probe:
            return probe.getsockname()[:2]
    except socket.gaierror as error:
        cause = error.strerror
    except OSError as error:
        cause = os.strerror(error.errno or 0)  # `create_server` appends the address to `strerror`.
    except UnicodeError as error:
        cause = str(error)
    raise InputError(
        f"cannot listen on {host}, port {port}: {cause}; change {format_option('host')} or {format_option('port')}"
    )


def _compile_analysis_kernels() -> None:
    tracker = Tracker()
    tracker.observe(0, 1.0, {0: 0.5, 1: 0.5})
    tracker.analysis()


def _save_all_snapshots(transaction: Transaction) -> None:
    for name, replica in transaction.replicas.by_name.items():
        if replica.unsaved_count:
            transaction.save_snapshot(name)


async def _run_server(runner: TransactionRunner, access: AccessControl, address: str, port: int) -> None:
    committer, stop_event, loop = GroupCommitter(runner), asyncio.Event(), asyncio.get_running_loop()
    server = create_http_server(Application(committer, access), address, port)
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_event.set))
    committer_task, server_task = asyncio.create_task(committer.run()), asyncio.create_task(server.serve())
    for task in committer_task, server_task:
        task.add_done_callback(lambda _: stop_event.set())
    while not stop_event.is_set() and not _is_accepting_connections(address, port):
        await asyncio.sleep(0.01)
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    fields = {"url": url, "database": runner.database.name, "bandits": len(runner.replicas.by_name)}
    logger.info("listening", extra={"fields": fields | {"tokens": bool(access.tokens)}})
    await stop_event.wait()
    logger.info("stopping")
    server.stop()
    await asyncio.wait([server_task], timeout=_SHUTDOWN_TIMEOUT_SECONDS)
    committer.stop()
    await committer_task
    if server_task.done():
        server_task.result()


def _is_accepting_connections(address: str, port: int) -> bool:
    local_address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    with contextlib.suppress(OSError), socket.create_connection((local_address, port), timeout=0.1):
        return True
    return False
