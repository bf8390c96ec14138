"""Jobs that make decisions and record rewards. A batch is applied atomically."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from regretless.core.errors import InputError
from regretless.core.labels import map_keys_to_labels
from regretless.features.flattening import count_values
from regretless.live.decision import Decision
from regretless.service import limits
from regretless.service.errors import ConflictError, RequestTooLargeError
from regretless.service.runtime.sql_store import SqlDecisionStore
from regretless.service.runtime.transaction import Transaction
from regretless.service.runtime.transaction_runner import PartialWriteError, TransactionJob
from regretless.service.schemas import DecisionReply, DecisionRequest, RewardReply, RewardRequest

type _RowFunction[Request, Result] = Callable[[SqlDecisionStore, Request], Result]

_VALIDATION_BATCH_SIZE = 32
_PLACEHOLDER_DECISION = Decision("", None, 1.0, -1, 0.0)


def create_decision_job(name: str, requests: Sequence[DecisionRequest]) -> TransactionJob:
    """Return the job whose result is a `DecisionReply` for each request."""

    def run_job(transaction: Transaction) -> list[DecisionReply]:
        store = transaction.get_store(name)
        if store.replica.state.config.paused and not all(
            store.get_idempotent_decision(request.idempotency_key) for request in requests
        ):
            raise ConflictError(f"bandit {name} is paused; use a fallback arm, or resume it")
        return _apply_atomically(_validate_decision_batch, _make_decision, store, requests)

    assignment_keys = [("unit", str(request.unit)) for request in requests if request.unit is not None]
    assignment_keys += [("key", request.idempotency_key) for request in requests if request.idempotency_key]
    return TransactionJob(run_job, name, assignment_keys=assignment_keys, weight=len(requests) or 1)


def create_reward_job(name: str, requests: Sequence[RewardRequest]) -> TransactionJob:
    """Return the job whose result is a `RewardReply` for each request."""

    def run_job(transaction: Transaction) -> list[RewardReply]:
        # Wait for the model only if the backlog is full, since the reward's window could close meanwhile.
        store = transaction.get_store(
            name,
            needs_model=len(transaction.get_replica(name, needs_model=False).backlog) > limits.MAX_BACKLOG,
        )
        return _apply_atomically(partial(_map_rows, _validate_reward), _record_reward, store, requests)

    return TransactionJob(
        run_job, name, decision_ids=[request.id for request in requests], weight=len(requests) or 1
    )


def _apply_atomically[Request, Result](
    validate_batch: Callable[[SqlDecisionStore, Sequence[Request], float], object],
    apply_row: _RowFunction[Request, Result],
    store: SqlDecisionStore,
    requests: Sequence[Request],
) -> list[Result]:
    """Return `apply_row` of each request, or raise and leave nothing to commit.

    `validate_batch` raises the errors that `apply_row` would, without writing, so that an invalid batch
    rarely forces a rollback.
    """
    if len(requests) == 1:
        return [apply_row(store, requests[0])]
    deadline = time.thread_time() + limits.MAX_BATCH_CPU_SECONDS
    validate_batch(store, requests, deadline)
    try:
        return _map_rows(apply_row, store, requests, deadline)
    except InputError as error:
        raise PartialWriteError from error


def _map_rows[Request, Result](
    row_function: _RowFunction[Request, Result],
    store: SqlDecisionStore,
    requests: Sequence[Request],
    deadline: float,
) -> list[Result]:
    """Call `row_function` on each request, within the CPU time `deadline`. Errors name the row index."""
    results = []
    for row_index, request in enumerate(requests):
        if row_index % 16 == 15 and time.thread_time() > deadline:
            raise RequestTooLargeError(
                f"this batch needs over {limits.MAX_BATCH_CPU_SECONDS:g} seconds of CPU time; split it"
            )
        try:
            results.append(row_function(store, request))
        except InputError as error:
            raise type(error)(f"row {row_index}: {error}") from None
    return results


def _validate_reward(store: SqlDecisionStore, request: RewardRequest) -> float:
    return store.joiner.bandit.rewards.validate_reward(request.reward)


def _record_reward(store: SqlDecisionStore, request: RewardRequest) -> RewardReply:
    return RewardReply(store.joiner.report_reward(store.clock, request.id, _validate_reward(store, request)))


def _validate_decision_batch(
    store: SqlDecisionStore, requests: Sequence[DecisionRequest], deadline: float
) -> None:
    _map_rows(_validate_request, store, requests, deadline)
    for start in range(0, len(requests), _VALIDATION_BATCH_SIZE):
        if time.thread_time() > deadline or not _has_valid_contexts(
            store, requests[start : start + _VALIDATION_BATCH_SIZE]
        ):
            _map_rows(_validate_against_model, store, requests, deadline)
            return


def _has_valid_contexts(store: SqlDecisionStore, requests: Sequence[DecisionRequest]) -> bool:
    """Return whether one batch call proves these contexts valid, which avoids a call per row."""
    if any(request.features is not None for request in requests):
        return False
    try:
        if store.replica.state.config.contextual:
            store.joiner.bandit.probabilities_batch([request.context for request in requests])
    except InputError:
        return False
    return True


def _validate_request(store: SqlDecisionStore, request: DecisionRequest) -> None:
    if not store.get_idempotent_decision(request.idempotency_key):
        store.joiner.window_config.validate_unit(None if request.unit is None else str(request.unit))
        _validate_size(store, request)
        if request.eligible:
            store.joiner.bandit.offers(_PLACEHOLDER_DECISION, request.eligible)


def _validate_against_model(store: SqlDecisionStore, request: DecisionRequest) -> None:
    if not store.get_idempotent_decision(request.idempotency_key):
        store.joiner.bandit.probabilities(
            request.context, request.eligible, features=_get_arm_features(store, request)
        )


def _validate_size(store: SqlDecisionStore, request: DecisionRequest) -> None:
    if not (request.context or request.features):
        return
    if len(msgspec.json.encode((request.context, request.features))) > limits.MAX_DECISION_BYTES:
        raise RequestTooLargeError(
            f"context and features exceed {limits.MAX_DECISION_BYTES:,} bytes together; send fewer or shorter values"
        )
    feature_counts = (
        count_values(request.context),
        max(map(count_values, (request.features or {}).values()), default=0),
    )
    if max(feature_counts) > limits.MAX_FEATURES:
        raise InputError(
            f"a context or an arm has at most {limits.MAX_FEATURES:,} features, counting each entry of a list; "
            "send fewer"
        )
    if model_config := store.replica.model_config:
        arm_count = len(store.replica.state.config.arms)
        if model_config.estimate_bytes(arm_count, *feature_counts) > limits.MAX_MODEL_BYTES:
            raise RequestTooLargeError(
                f"{arm_count:,} arms with this many features need over {limits.MAX_MODEL_BYTES / 1e6:.0f} MB "
                "of memory; use fewer of either, or one shared model"
            )


def _get_arm_features(store: SqlDecisionStore, request: DecisionRequest) -> dict[Any, Any] | None:
    """Return `request.features` keyed by arm label. JSON keys are strings, even for numeric labels."""
    if (raw_features := request.features) is None:
        return None
    return map_keys_to_labels(raw_features, store.replica.state.config.arms)


def _make_decision(store: SqlDecisionStore, request: DecisionRequest) -> DecisionReply:
    if (decision := store.get_idempotent_decision(request.idempotency_key)) is None:
        _validate_size(store, request)
        unit = None if request.unit is None else str(request.unit)
        decision = store.joiner.choose(
            store.clock, request.context, request.eligible, unit, _get_arm_features(store, request)
        )
        if request.idempotency_key:
            store.assign_idempotency_key(request.idempotency_key, decision)
    return DecisionReply(decision.id, decision.arm, decision.probability)
