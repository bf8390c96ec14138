"""Exports a bandit's log from the database in the log file format."""

import math
from collections.abc import Iterator

import msgspec

from regretless.core.reward_windows import is_expired, resolve_outcome, shift_deadline
from regretless.storage.log_format import (
    LogHeader,
    OutcomeRecord,
    RawDecisionRecord,
    RawLogRecord,
    decode_outcome,
    encode_records,
)
from regretless.storage.sql.bandit_lookup import find_bandit
from regretless.storage.sql.connection import Database
from regretless.storage.sql.queries import Queries, Rows

_decode_raw_decision = msgspec.json.Decoder(RawDecisionRecord).decode


class LogExport:
    """The decisions logged before this object was created, each followed by its outcomes.

    `name` and `generation` select the bandit, as in `find_bandit`. With `before`, a Unix time, the export
    stops at the first decision made at or after it.
    """

    def __init__(
        self, database: Database, name: str | None, generation: int | None = None, before: float | None = None
    ) -> None:
        self._database, self._before = database, before
        with database.open_read_connection() as connection:
            queries = Queries(database, connection)
            self._bandit_row, service_row = find_bandit(queries, name, generation), queries.get_service_row()
            arms: list[tuple[int, int | str]] = []
            for change in queries.read_config_changes(self._bandit_row.id):
                arms += (
                    (arm_id, str(label) if isinstance(label, float) else label)
                    for arm_id, label in change.added
                )
        # A deleted bandit accepts no rewards, so its windows do not expire after the deletion.
        self._clock = service_row.clock if self._bandit_row.deleted is None else self._bandit_row.deleted
        self._downtime, config = service_row.downtime, change.config
        self._header = LogHeader(
            arms=arms,
            rewards=config.rewards,
            default_reward=config.default_reward,
            policy=change.spec,
            contextual=config.contextual,
            time=self._clock + self._downtime,
            export="start",
        )

    def encode_chunks(self) -> Iterator[bytes]:
        """Yield the export as JSON Lines. The last line is an end marker, so that truncation is detectable."""
        yield from map(encode_records, self.read_chunks())
        yield encode_records([msgspec.structs.replace(self._header, arms=[], export="end")])

    def read_chunks(self) -> Iterator[list[RawLogRecord]]:
        """Yield the header, then chunks of records, one transaction each, so a slow consumer holds none open."""
        yield [self._header]
        after_sequence = 0
        while rows := self._read_decision_rows(after_sequence):
            records: list[RawLogRecord] = []
            for _, due, record, reward, reward_sequence in rows:
                decision = _decode_raw_decision(record)
                if self._before is not None and decision.time >= self._before:
                    yield records
                    return
                # Omit a reward that arrived during the export, since it is later than the header's `time`.
                has_reward = reward and reward_sequence <= self._bandit_row.head
                records += self._build_records(decision, due, decode_outcome(reward) if has_reward else None)
            yield records
            after_sequence = rows[-1].sequence

    def _read_decision_rows(self, after_sequence: int) -> Rows:
        with self._database.open_read_connection() as connection:
            queries = Queries(self._database, connection)
            return queries.list_decisions_after(self._bandit_row.id, after_sequence, self._bandit_row.head)

    def _build_records(
        self, decision: RawDecisionRecord, due: float | None, outcome: OutcomeRecord | None
    ) -> list[RawLogRecord]:
        """Return `decision` and its outcome records.

        `due` is the window's deadline on the service clock. `decision.deadline` is adjusted in place, so that
        comparing it with the header's `time` gives the same expiry result as the service.
        """
        records: list[RawLogRecord] = [decision]
        if due is not None:
            now, has_expired = self._clock + self._downtime, is_expired(due, self._clock)
            logged_deadline = decision.deadline or now
            if has_expired:  # The wall clock may have stepped back.
                decision.deadline = min(logged_deadline, now)
            else:  # Rounding must not make the shifted deadline equal to `now`.
                shifted_deadline = shift_deadline(due, self._clock, self._downtime)
                decision.deadline = max(logged_deadline, shifted_deadline, math.nextafter(now, math.inf))
            reward, status = resolve_outcome(
                outcome.reward if outcome else math.nan,
                outcome.status if outcome else "pending",
                has_expired,
                self._header.default_reward,
            )
            if status == "defaulted":
                records.append(OutcomeRecord(decision.id, decision.deadline, reward, "defaulted"))
        return [*records, outcome] if outcome else records
