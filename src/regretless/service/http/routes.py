"""The API's operations. Routing, request validation and the OpenAPI document derive from these declarations."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST

from regretless.service import schemas
from regretless.service.bandit_config import resolve_bandit_config, run_warm_start
from regretless.service.errors import ServiceUnavailableError
from regretless.service.handlers import admin, decisions, status
from regretless.service.http.auth import Role
from regretless.service.http.rsgi import RawResponse, spool_response
from regretless.service.runtime.group_commit import GroupCommitter
from regretless.service.runtime.transaction_runner import TransactionJob
from regretless.storage.sql.log_export import LogExport

_LOG_MEDIA_TYPE = "application/x-ndjson"
BANDIT_PATH = "/v1/bandits/{name}"


class RequestParameter(NamedTuple):
    location: str  # "query" or "header"
    value_type: Any
    description: str


class RequestContext(NamedTuple):
    """An authorized and validated request, with methods that submit its work."""

    committer: GroupCommitter
    bandit_name: str
    body: Any
    body_size: int
    parameters: Mapping[str, Any]
    supports_chunking: bool  # False for HTTP/1.0.

    def submit_job(self, job: TransactionJob) -> Awaitable[Any]:
        job.weight += self.body_size // 1000
        return self.committer.submit_job(job)

    def submit_read_job(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        """Run `function(transaction, *arguments)` as a job, which may share its transaction."""
        return self.submit_job(
            TransactionJob(lambda transaction: function(transaction, *arguments), weight=100)
        )

    def submit_admin_job(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        """Run `function(transaction, bandit_name, *arguments)` in its own transaction."""
        return self.submit_job(
            TransactionJob(
                lambda transaction: function(transaction, self.bandit_name, *arguments),
                weight=100,
                is_exclusive=True,
            )
        )

    async def run_in_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a `function` that reads the database in another thread, outside the write transaction."""
        with self.translate_database_errors():
            return await asyncio.to_thread(function, *arguments)

    @contextlib.contextmanager
    def translate_database_errors(self) -> Iterator[None]:
        database = self.committer.runner.database
        try:
            yield
        except Exception as error:
            if not database.is_database_error(error):
                raise
            raise ServiceUnavailableError(
                f"the database failed ({database.describe_error(error)}); retry later"
            ) from None


class CreatedResponse(NamedTuple):
    """A response with status 201."""

    body: Any


class Operation(NamedTuple):
    id: str  # Public: the OpenAPI `operationId`, the Prometheus `operation` label and the log event.
    method: str
    path: str
    role: Role
    handler: Callable[[RequestContext], Awaitable[Any]]  # Its docstring is the OpenAPI `summary`.
    body_type: Any
    response_type: Any  # A schema type, or a media type as a string.
    parameters: Mapping[str, RequestParameter]
    body_example: Any


OPERATIONS: list[Operation] = []


def _register_operation(
    operation_id: str,
    route: str,
    role: Role,
    response_type: object,
    body_type: object = None,
    body_example: object = None,
    parameters: Mapping[str, RequestParameter] = frozendict(),
) -> Callable[[Callable[[RequestContext], Awaitable[object]]], None]:
    """Return a decorator that adds a handler to `OPERATIONS`. `route` is "METHOD PATH"."""
    method, path = route.split()
    return lambda handler: OPERATIONS.append(
        Operation(
            operation_id,
            method,
            path,
            role,
            handler,
            body_type,
            response_type,
            dict(parameters),
            body_example,
        )
    )


_IDEMPOTENCY_KEY_HEADER = {
    "Idempotency-Key": RequestParameter(
        "header", schemas.BoundedText, "Equivalent to idempotency_key in the body."
    )
}
_BATCH_IDEMPOTENCY_KEY_HEADER = {
    "Idempotency-Key": RequestParameter(
        "header", schemas.BoundedText, "Derives an idempotency key for each row that has none."
    )
}
_IF_NONE_MATCH_HEADER = {
    "If-None-Match": RequestParameter(
        "header", Literal["*"], "Create only: respond with 412 if the bandit exists."
    )
}
_GENERATION_PARAMETER = {
    "generation": RequestParameter(
        "query", int, "Selects among the bandits that have had this name, from 1. Defaults to the latest."
    )
}
_BEFORE_PARAMETER = {
    "before": RequestParameter(
        "query", schemas.FiniteNumber, "Only decisions made before this Unix time, in seconds."
    )
}
_CONTROL_PARAMETER = {
    "control": RequestParameter(
        "query",
        schemas.BoundedText,
        "The baseline arm for lifts. Defaults to control, or else the first active arm.",
    )
}
_EXAMPLE_REWARD = {"id": "3f2a9c1e5b7d4086-17", "reward": 1}


@_register_operation(
    "decide",
    f"POST {BANDIT_PATH}/decisions",
    Role.DECIDE,
    schemas.DecisionReply,
    schemas.DecisionRequest,
    {"unit": "user-17"},
    _IDEMPOTENCY_KEY_HEADER,
)
async def make_decision(request: RequestContext) -> schemas.DecisionReply:
    """Choose an arm. The body may be empty."""
    request.body.idempotency_key = request.body.idempotency_key or request.parameters.get("Idempotency-Key")
    return (await request.submit_job(decisions.create_decision_job(request.bandit_name, [request.body])))[0]


@_register_operation(
    "reward",
    f"POST {BANDIT_PATH}/rewards",
    Role.DECIDE,
    schemas.RewardReply,
    schemas.RewardRequest,
    _EXAMPLE_REWARD,
)
async def report_reward(request: RequestContext) -> schemas.RewardReply:
    """Report a decision's reward. Only the first reward of a decision counts, so retries are safe."""
    return (await _submit_rewards(request, [request.body]))[0]


@_register_operation(
    "decide_batch",
    f"POST {BANDIT_PATH}/decisions/batch",
    Role.DECIDE,
    list[schemas.DecisionReply],
    schemas.DecisionBatch,
    [{}, {}],
    _BATCH_IDEMPOTENCY_KEY_HEADER,
)
async def make_decision_batch(request: RequestContext) -> list[schemas.DecisionReply]:
    """Make a batch of decisions, in order. If any row is invalid, no decision is made."""
    if key := request.parameters.get("Idempotency-Key"):
        for row_index, row in enumerate(request.body):
            row.idempotency_key = row.idempotency_key or f"{key}\n{row_index}"
    return await request.submit_job(decisions.create_decision_job(request.bandit_name, request.body))


@_register_operation(
    "reward_batch",
    f"POST {BANDIT_PATH}/rewards/batch",
    Role.DECIDE,
    list[schemas.RewardReply],
    schemas.RewardBatch,
    [_EXAMPLE_REWARD],
)
async def report_reward_batch(request: RequestContext) -> list[schemas.RewardReply]:
    """Report a batch of rewards, in order. If any row is invalid, no reward is recorded."""
    return await _submit_rewards(request, request.body)


async def _submit_rewards(
    request: RequestContext, requests: list[schemas.RewardRequest]
) -> list[schemas.RewardReply]:
    replies = await request.submit_job(decisions.create_reward_job(request.bandit_name, requests))
    for reward_status, count in Counter(reply.status for reply in replies).items():
        request.committer.metrics.reward_replies.labels(reward_status).inc(count)
    return replies


@_register_operation(
    "put_bandit",
    f"PUT {BANDIT_PATH}",
    Role.ADMIN,
    schemas.BanditSummary,
    schemas.BanditRequest,
    {"arms": ["a", "b"], "reward_window": 3600},
    _IF_NONE_MATCH_HEADER,
)
async def put_bandit(request: RequestContext) -> CreatedResponse | schemas.BanditSummary:
    """Create (201) or update (200) a bandit. Idempotent; a change that would discard the model is rejected."""
    config, model = await request.committer.run_in_background(resolve_bandit_config, request.body), None
    if config.warm_start and not await request.submit_read_job(admin.has_bandit, request.bandit_name):
        steps = run_warm_start(config, request.committer.runner.database)
        while not (model := await request.run_in_thread(next, steps)):
            pass
    is_created, summary = await request.submit_admin_job(
        admin.put_bandit, config, model, "If-None-Match" in request.parameters
    )
    return CreatedResponse(summary) if is_created else summary


@_register_operation("list_bandits", "GET /v1/bandits", Role.ADMIN, schemas.BanditList)
async def list_bandits(request: RequestContext) -> schemas.BanditList:
    """List the bandits."""
    return await request.submit_read_job(status.list_bandits)


@_register_operation(
    "get_bandit", f"GET {BANDIT_PATH}", Role.ADMIN, schemas.BanditStatus, parameters=_CONTROL_PARAMETER
)
async def get_bandit(request: RequestContext) -> schemas.BanditStatus:
    """Get the counts, each arm's traffic and estimate, the verdict and any health warnings."""
    return await request.submit_read_job(
        status.get_status, request.bandit_name, request.parameters.get("control")
    )


@_register_operation("get_traffic", f"GET {BANDIT_PATH}/traffic", Role.ADMIN, schemas.Traffic)
async def get_traffic(request: RequestContext) -> schemas.Traffic:
    """Get each arm's decision counts over time."""
    return await request.submit_read_job(status.get_traffic, request.bandit_name)


@_register_operation("pause", f"POST {BANDIT_PATH}/pause", Role.ADMIN, schemas.BanditSummary)
async def pause_bandit(request: RequestContext) -> schemas.BanditSummary:
    """Reject decision requests with 409. Rewards are still accepted, and reward windows still close."""
    return await request.submit_admin_job(admin.set_paused, True)


@_register_operation("resume", f"POST {BANDIT_PATH}/resume", Role.ADMIN, schemas.BanditSummary)
async def resume_bandit(request: RequestContext) -> schemas.BanditSummary:
    """Accept decision requests again after a pause."""
    return await request.submit_admin_job(admin.set_paused, False)


@_register_operation(
    "remove_arms",
    f"POST {BANDIT_PATH}/remove-arms",
    Role.ADMIN,
    schemas.BanditSummary,
    schemas.RemovalRequest,
    {"arms": ["b"]},
)
async def remove_arms(request: RequestContext) -> schemas.BanditSummary:
    """Remove arms permanently. To retire an arm and keep its data, omit it from a PUT instead."""
    return await request.submit_admin_job(admin.remove_arms, request.body.arms)


@_register_operation("delete_bandit", f"DELETE {BANDIT_PATH}", Role.ADMIN, schemas.Done)
async def delete_bandit(request: RequestContext) -> schemas.Done:
    """Delete a bandit, which frees its name. Its log is kept."""
    await request.submit_admin_job(admin.delete_bandit)
    return schemas.Done("deleted")


@_register_operation(
    "get_log",
    f"GET {BANDIT_PATH}/log",
    Role.ADMIN,
    _LOG_MEDIA_TYPE,
    parameters=_BEFORE_PARAMETER | _GENERATION_PARAMETER,
)
async def get_log(request: RequestContext) -> RawResponse:
    """Stream the decisions and their outcomes as a log file for `evaluate` and `analyze`."""
    generation, before = request.parameters.get("generation"), request.parameters.get("before")
    export = await request.run_in_thread(
        LogExport, request.committer.runner.database, request.bandit_name, generation, before
    )
    headers = [
        ("content-disposition", f'attachment; filename="{request.bandit_name}.jsonl"'),
        ("cache-control", "no-store"),
    ]
    if request.supports_chunking:
        return RawResponse(_LOG_MEDIA_TYPE, export.encode_chunks(), headers)
    # Without a Content-Length, an HTTP/1.0 client such as nginx treats a lost connection as the end of the
    # body.
    with request.translate_database_errors():
        return await spool_response(_LOG_MEDIA_TYPE, export.encode_chunks(), headers)


@_register_operation(
    "prune",
    f"POST {BANDIT_PATH}/prune",
    Role.ADMIN,
    schemas.Pruned,
    schemas.PruneRequest,
    {"before": 1.7e9},
    _GENERATION_PARAMETER,
)
async def prune_log(request: RequestContext) -> schemas.Pruned:
    """Permanently delete old decisions and their rewards from the log. Export them first."""
    total_count = 0
    while pruned_count := await request.submit_admin_job(
        admin.prune_log, request.parameters.get("generation"), request.body.before
    ):
        total_count += pruned_count
    return schemas.Pruned(total_count)


@_register_operation("health", "GET /healthz", Role.ANYONE, schemas.Done)
async def check_liveness(request: RequestContext) -> schemas.Done:
    """Liveness check: 200 while the process is running."""
    return schemas.Done("alive")


@_register_operation("readiness", "GET /readyz", Role.ANYONE, schemas.Done)
async def check_readiness(request: RequestContext) -> schemas.Done:
    """Readiness check: 200 if decisions can be made, and 503 otherwise."""
    if request.committer.unavailable_reason:
        raise ServiceUnavailableError("not ready; see the service's log for the cause")
    return schemas.Done("ready")


@_register_operation("metrics", "GET /metrics", Role.ADMIN, "text/plain")
async def get_metrics(request: RequestContext) -> RawResponse:
    """Get the metrics in the Prometheus text format."""
    bandit_list = schemas.BanditList([])
    # The process metrics must remain available during a database outage.
    with contextlib.suppress(ServiceUnavailableError):
        bandit_list = await request.submit_read_job(status.list_bandits)
    return RawResponse(CONTENT_TYPE_LATEST, request.committer.metrics.render_exposition(bandit_list))
