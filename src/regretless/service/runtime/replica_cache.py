"""The cache of replicas that a process keeps between transactions."""

import contextlib
import logging
import random
from collections.abc import Iterator

from regretless.core.errors import InputError
from regretless.numerics.counter_rng import MAX_SEED
from regretless.service.bandit_config import create_bandit
from regretless.service.runtime.replica import Replica
from regretless.service.warmup import compile_kernels
from regretless.storage.sql.queries import Queries, Row, Rows

SNAPSHOT_INTERVAL = 20_000  # In records and outcomes. It bounds the replay after a restart.

logger = logging.getLogger("regretless.service")


class BrokenBanditError(Exception):
    """One bandit's records cannot be applied or saved. `args` is (bandit id, name, reason)."""


@contextlib.contextmanager
def attribute_errors(bandit_id: int, name: str) -> Iterator[None]:
    """Re-raise a data error as `BrokenBanditError` for this bandit, so that the others are still served."""
    try:
        yield
    except InputError as error:
        raise BrokenBanditError(bandit_id, name, str(error)) from error
    except (ValueError, ArithmeticError, LookupError) as error:
        raise BrokenBanditError(
            bandit_id, name, "its log is corrupt; restore a backup, or delete the bandit"
        ) from error


def _has_skipped_most_contexts(replica: Replica) -> bool:
    """Return whether over half of the outcomes were skipped, in which case the log should be replayed.

    Release 0.1 took the context format from the first context and skipped all outcomes with another format.
    """
    counts = replica.state.counts
    return 2 * counts.skipped_count > counts.outcome_count


class ReplicaCache:
    """The replicas of all bandits that are not deleted, as of the database's `commit_version`."""

    def __init__(self, seed: int | None = None) -> None:
        """`seed` makes decisions reproducible, for tests: instances that share it draw the same streams."""
        self._seed_generator = random.SystemRandom() if seed is None else random.Random(seed)
        self.by_name: dict[str, Replica] = {}
        self.broken_bandits: dict[str, tuple[int, str]] = {}  # By name: (bandit id, reason).
        self.commit_version = -1
        self._compiled_configs: set[tuple[object, ...]] = set()

    def draw_seed(self) -> int:
        return self._seed_generator.randrange(MAX_SEED)

    def evict_replicas(self, names: list[str]) -> None:
        """Discard replicas that may have uncommitted changes. The next transaction reloads them."""
        for name in names:
            self.by_name.pop(name, None)
        self.commit_version = -1

    def mark_broken(self, error: BrokenBanditError) -> None:
        """Stop serving the bandit that `error` identifies, and log the reason."""
        bandit_id, name, cause = error.args
        self.by_name.pop(name, None)
        self.broken_bandits[name] = bandit_id, cause
        fields = {"bandit": name, "cause": cause}
        logger.error("cannot serve a bandit", extra={"fields": fields}, exc_info=error.__cause__)

    def _is_broken(self, row: Row) -> bool:
        return row.name in self.broken_bandits and self.broken_bandits[row.name][0] == row.id

    def needs_load(self, row: Row) -> bool:
        """Return whether the bandit in `row` must be loaded from its snapshot instead of replayed incrementally."""
        if row.deleted is not None or self._is_broken(row):
            return False
        replica = self.by_name.get(row.name)
        return (
            replica is None
            or replica.id != row.id
            or not max(row.revision, row.head - SNAPSHOT_INTERVAL) <= replica.state.sequence <= row.head
        )

    def sync_replicas(self, queries: Queries, changed_rows: Rows, commit_version: int) -> None:
        """Update the replicas of `changed_rows`, from `Queries.list_changed_bandits`, to `commit_version`."""
        for row in sorted(changed_rows, key=lambda row: row.id):
            if row.deleted is None and not self._is_broken(row):
                try:
                    with attribute_errors(row.id, row.name):
                        if self.needs_load(row):
                            self.by_name[row.name] = self._load_replica(queries, row.id, row.name, row.head)
                        else:
                            self.by_name[row.name].replay_log(queries, row.head)
                except BrokenBanditError as error:
                    self.mark_broken(error)
            elif row.deleted is not None and self._is_broken(row):
                del self.broken_bandits[row.name]
            elif row.name in self.by_name and self.by_name[row.name].id == row.id:
                del self.by_name[row.name]
        self.commit_version = commit_version

    def _load_replica(self, queries: Queries, bandit_id: int, name: str, head: int) -> Replica:
        """Load the snapshot, or rebuild from the log if the snapshot is unreadable, and replay up to `head`."""
        try:
            replica = Replica.from_bytes(bandit_id, queries.get_snapshot(bandit_id) or b"", self.draw_seed)
        except InputError as error:
            logger.warning("rebuilding from the log", extra={"fields": {"bandit": name, "cause": str(error)}})
            replica = Replica.from_log(queries, bandit_id, self.draw_seed)
        self._compile_kernels(replica)
        if _has_skipped_most_contexts(replica):
            with contextlib.suppress(InputError):  # The log was pruned, so keep the snapshot's state.
                rebuilt = Replica.from_log(queries, bandit_id, self.draw_seed)
                rebuilt.replay_log(queries, head)
                replica = rebuilt
        replica.replay_log(queries, head)
        self._compile_kernels(replica)  # The log may have changed the policy.
        return replica

    def _compile_kernels(self, replica: Replica) -> None:
        config = replica.state.config
        if (
            key := (replica.policy_spec, config.contextual, config.rewards, config.horizon, len(config.arms))
        ) not in self._compiled_configs:
            compile_kernels(create_bandit(config, 0))
            self._compiled_configs.add(key)
