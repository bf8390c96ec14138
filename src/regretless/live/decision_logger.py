"""Builds the headers and batch records of a bandit's decision log."""

import itertools
import os

from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.types import Array, FloatArray
from regretless.live.arms import ArmRegistry, EligibleSet
from regretless.live.decision import Decisions
from regretless.live.learner import Setup
from regretless.live.selection import build_record, to_log_label
from regretless.storage.log_format import LogHeader
from regretless.storage.log_writer import LogWriter


class DecisionLogger:
    """Writes a bandit's headers and records to its log file."""

    def __init__(self, path: PathLike, setup: Setup, registry: ArmRegistry) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"log must be a path, such as 'decisions.jsonl', not {path!r:.80}")
        self._setup, self._registry, self._default_reward = setup, registry, 0.0
        self._writer = LogWriter(path, self._build_header(setup, registry))
        self.path, self.write_records = self._writer.path, self._writer.write
        # Arms with this identity or a higher one are not in any header yet.
        self._first_unlogged_identity = int(registry.identities.max()) + 1

    def _build_header(self, setup: Setup, registry: ArmRegistry | None, first_identity: int = 0) -> LogHeader:
        arms = [arm for arm in registry.arms if arm.identity >= first_identity] if registry else []
        rewards = setup.task.rewards
        return LogHeader(
            arms=[(arm.identity, to_log_label(arm.label)) for arm in arms],
            rewards=(rewards.low, rewards.high) if rewards.is_bounded else None,
            default_reward=self._default_reward,
            policy=setup.policy.spec,
            contextual=setup.policy.family == Family.CONTEXTUAL,
        )

    def log_setup_change(self, setup: Setup, registry: ArmRegistry) -> None:
        """Write a header if `registry` has new arms or `setup` has a new policy."""
        header = self._build_header(setup, registry, self._first_unlogged_identity)
        if header.arms or header.policy != self._setup.policy.spec:
            self.write_records(header)
        self._setup, self._registry = setup, registry
        self._first_unlogged_identity = max(self._first_unlogged_identity, int(registry.identities.max()) + 1)
        self._update_rotation_header()

    def log_default_reward(
        self, default_reward: float, time: float | None = None, downtime: float = 0.0
    ) -> None:
        """Write a header with the `default_reward` that applies from now on.

        After a restart or a clock step at `time`, `downtime` is the shift of the open deadlines, in seconds.
        """
        self._default_reward, header = default_reward, self._build_header(self._setup, None)
        header.default_reward, header.time, header.downtime = default_reward, time, downtime
        self.write_records(header)
        self._update_rotation_header()

    def _update_rotation_header(self) -> None:
        """Set the complete header with which the log starts again after a rotation."""
        self._writer.header = self._build_header(self._setup, self._registry)

    def log_decision_batch(self, decisions: Decisions, masks: Array, vectors: FloatArray) -> None:
        """Write a record for each decision. `masks` and `vectors` are as in `Learner.choose_batch`."""
        eligible_sets = (EligibleSet(mask, decisions.identities) for mask in masks)
        rows = zip(
            decisions,
            eligible_sets if len(masks) > 1 else itertools.cycle(eligible_sets),
            vectors,
            strict=False,
        )
        features, floor = decisions.features, self._setup.floor
        self.write_records(
            *(
                build_record(
                    decision,
                    eligible_set,
                    vector[: len(eligible_set.identities)].tolist(),
                    decision.context,
                    features,
                    floor,
                )
                for decision, eligible_set, vector in rows
            )
        )
