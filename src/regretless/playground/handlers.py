"""The worker process's request loop, which reads requests from a pipe and dispatches them one at a time."""

import contextlib
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import msgspec

from regretless.core.errors import InputError
from regretless.jit.compile_events import on_compile, on_compiler_lock
from regretless.playground.catalog import build_catalog
from regretless.playground.comparison import compare_policies
from regretless.playground.manual_play import replay_game
from regretless.playground.requests import GameRequest, SimulationRequest
from regretless.playground.step_trace import trace_step
from regretless.playground.time_limit import TimeBudget, TimeLimitError
from regretless.playground.worker_protocol import WorkerStatus, encode_error_response

_HANDLERS: dict[str, tuple[Any, Callable[[Any, TimeBudget], Any]]] = {
    "catalog": (dict, lambda request, budget: build_catalog()),
    "race": (SimulationRequest, compare_policies),
    "inside": (SimulationRequest, trace_step),
    "game": (GameRequest, replay_game),
}
_encode_json = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def handle_request(endpoint: str, body: bytes, budget: TimeBudget) -> bytes:
    """Return the JSON response to a request for `endpoint`. Invalid input gives an error response."""
    if endpoint not in _HANDLERS:
        return encode_error_response(f"unknown endpoint; use one of: {', '.join(_HANDLERS)}")
    request_type, handler = _HANDLERS[endpoint]
    try:
        request = msgspec.json.decode(body, type=request_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return encode_error_response(f"invalid request ({error}); reload the page")
    try:
        return _encode_json(handler(request, budget))
    except TimeLimitError as error:
        return encode_error_response(str(error), share=error.feasible_fraction)
    except InputError as error:
        return encode_error_response(str(error))


def serve_requests(pipe: Connection) -> None:
    """Handle requests until the server closes `pipe`, sending `WorkerStatus` heartbeats during each."""
    with (
        contextlib.suppress(EOFError, ConnectionError),
        on_compile(lambda: pipe.send(WorkerStatus.COMPILING)),
    ):
        while True:
            endpoint, body = pipe.recv()
            pipe.send(WorkerStatus.WORKING)
            budget = TimeBudget(
                lambda is_paused: pipe.send(WorkerStatus.LOADING if is_paused else WorkerStatus.WORKING)
            )
            with on_compiler_lock(budget.pause_clock, budget.resume_clock):
                response = handle_request(endpoint, body, budget)
            pipe.send(response)
