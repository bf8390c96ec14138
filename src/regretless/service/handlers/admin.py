"""Operations that create, change, delete and prune bandits. Each needs its own transaction."""

from collections.abc import Sequence

import msgspec

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.core.labels import JsonLabel
from regretless.service import limits
from regretless.service.bandit_config import build_policy
from regretless.service.errors import AlreadyExistsError, ConflictError, NotFoundError
from regretless.service.handlers.status import get_summary
from regretless.service.runtime.replica import Replica
from regretless.service.runtime.transaction import Transaction
from regretless.service.schemas import BanditSummary
from regretless.storage.log_format import decode_decision
from regretless.storage.sql.bandit_lookup import find_bandit
from regretless.storage.sql.records import BanditConfig, ConfigChange

_PRUNE_BATCH_SIZE = 10_000


def has_bandit(transaction: Transaction, name: str) -> bool:
    return name in transaction.replicas.by_name or name in transaction.replicas.broken_bandits


def put_bandit(
    transaction: Transaction,
    name: str,
    config: BanditConfig,
    model: bytes | None = None,
    create_only: bool = False,
) -> tuple[bool, BanditSummary]:
    """Create or update a bandit. Return whether the name was new, and the bandit's summary.

    `model` is the result of `run_warm_start`. With `create_only`, an existing name raises
    `AlreadyExistsError`. Changing an immutable field recreates a bandit that has no data, and raises
    `ConflictError` otherwise.
    """
    if not has_bandit(transaction, name):
        if config.warm_start and not model:
            raise ConflictError(f"bandit {name} was deleted during this request; retry to create it")
        return True, _create_bandit(transaction, name, config, model)
    if create_only:
        raise AlreadyExistsError(f"there is already a bandit named {name}; choose another name")
    replica = transaction.get_replica(name)
    state, immutable_fields = replica.state, ["rewards", "contextual"]
    if config.warm_start not in (None, state.config.warm_start):
        raise ConflictError(
            f"warm_start applies only to a new bandit; use another name, or delete {name} first"
        )
    config = msgspec.structs.replace(config, paused=state.config.paused, warm_start=state.config.warm_start)
    if state.closed_cursor[1] or replica.next_deadline is not None:  # It has had a reward window.
        immutable_fields.append("default_reward")
    for field in immutable_fields:
        if getattr(config, field) == getattr(state.config, field):
            continue
        if state.counts.decision_count or config.warm_start:
            raise ConflictError(
                f"changing {field} would discard the model of {name}; send the current value, or "
                f'create a bandit under another name with "warm_start": "{name}"'
            )
        delete_bandit(transaction, name)
        return False, _create_bandit(transaction, name, config)
    return False, _update_bandit(transaction, name, config)


def set_paused(transaction: Transaction, name: str, paused: bool) -> BanditSummary:
    return _update_bandit(
        transaction, name, msgspec.structs.replace(transaction.get_replica(name).state.config, paused=paused)
    )


def remove_arms(transaction: Transaction, name: str, labels: Sequence[JsonLabel]) -> BanditSummary:
    replica, removed = transaction.get_replica(name), set(labels)
    known_labels = dict.fromkeys(arm.label for arm in replica.bandit.records)
    for label in labels:
        if label not in known_labels:
            raise NotFoundError(str(create_unknown_name_error("arm", label, map(str, known_labels))))
    arms = tuple(arm for arm in replica.state.config.arms if arm not in removed)
    return _update_bandit(
        transaction, name, msgspec.structs.replace(replica.state.config, arms=arms), tuple(labels)
    )


def _create_bandit(
    transaction: Transaction, name: str, config: BanditConfig, model: bytes | None = None
) -> BanditSummary:
    if len(transaction.replicas.by_name) >= limits.MAX_BANDITS:
        raise ConflictError(f"a service has at most {limits.MAX_BANDITS:,} bandits; delete one first")
    added, spec = tuple(enumerate(config.arms)), build_policy(config).spec
    change = ConfigChange(
        transaction.wall_time,
        config,
        added=added,
        spec=spec,
        seed=transaction.replicas.draw_seed(),
        model=model,
    )
    replica = Replica.from_change(0, change, transaction.replicas.draw_seed)
    replica.id = transaction.queries.add_bandit(name)
    transaction.replicas.by_name[name] = replica
    transaction.get_store(name).append_change(change)
    return get_summary(transaction, name)


def _update_bandit(
    transaction: Transaction, name: str, config: BanditConfig, removed: tuple[JsonLabel, ...] = ()
) -> BanditSummary:
    store = transaction.get_store(name)
    replica, known_labels = store.replica, {arm.label for arm in store.replica.bandit.records}
    if removed or config != replica.state.config:
        if len(known_labels | set(config.arms)) > limits.MAX_ARMS:
            raise ConflictError(
                f"a bandit has at most {limits.MAX_ARMS:,} arms, including retired ones; "
                "remove some with POST remove-arms first"
            )
        change = ConfigChange(transaction.wall_time, config, removed, spec=build_policy(config).spec)
        try:
            replica.apply_change(change)
        except InputError as error:
            raise ConflictError(str(error)) from None
        change.added = tuple(
            (arm.identity, arm.label) for arm in replica.bandit.records if arm.label not in known_labels
        )
        store.append_change(change)
    return get_summary(transaction, name)


def delete_bandit(transaction: Transaction, name: str) -> None:
    """Stop serving a bandit, even one that cannot be loaded, and free its name. Its log is kept."""
    if transaction.replicas.broken_bandits.pop(name, None) is None:
        transaction.get_store(name, needs_model=False)  # Raises for an unknown name.
        del transaction.stores[name], transaction.replicas.by_name[name]
    bandit_id = transaction.queries.list_generations(name)[-1].id
    transaction.queries.update_bandit(bandit_id, deleted=transaction.clock, turn=transaction.commit_version)
    transaction.queries.delete_snapshot(bandit_id)  # It may contain contexts, which pruning would not delete.
    transaction.has_writes = True


def prune_log(transaction: Transaction, name: str, generation: int | None, before: float) -> int:
    """Delete one batch of the oldest decisions, and return their count.

    Stop at the first decision that was made at or after the Unix time `before`, or whose window is open.
    """
    row = find_bandit(transaction.queries, name, generation)
    store = transaction.get_store(name) if row.deleted is None else None
    pruned_count = last_sequence = 0
    while pruned_count < _PRUNE_BATCH_SIZE and (
        rows := transaction.queries.list_decisions_after(row.id, last_sequence, row.head)
    ):
        for sequence, due, record, *_ in rows:
            is_open = store and due is not None and (due, sequence) > store.replica.state.closed_cursor
            if is_open or decode_decision(record).time >= before:
                break
            pruned_count, last_sequence = pruned_count + 1, sequence
        if last_sequence != rows[-1].sequence:
            break
    if pruned_count:
        transaction.queries.prune_log(row.id, last_sequence)
        if store:
            store.is_revised = True
    return pruned_count
