"""`Bandit`: chooses arms for live traffic, and learns from rewards that arrive late and in any order."""

import numbers
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike
lazy import polars as pl

from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.core.files import PathLike
from regretless.core.labels import Label
from regretless.core.memory_limits import require_memory
from regretless.core.rewards import Rewards
from regretless.core.types import Array, FloatArray, IntArray
from regretless.core.validation import validate_integer
from regretless.features.input_conversion import convert_context, convert_contexts
from regretless.live import outcome_validation, snapshots, warm_start
from regretless.live.argument_types import (
    ArmFeatures,
    BatchEligibility,
    Context,
    Contexts,
    ConvertedContexts,
    FeaturesByIndex,
    PolicyLike,
)
from regretless.live.arms import Arm, ArmRegistry, validate_labels
from regretless.live.bandit_setup import create_learner, create_setup, reconfigure_setup, resolve_seed
from regretless.live.decision import Decision, DecisionLike, Decisions
from regretless.live.decision_logger import DecisionLogger
from regretless.live.duplicates import (
    DuplicateFilter,
    PageMask,
    create_id_prefix,
    list_closed_ids,
    locate_id_range,
)
from regretless.live.learner import Setup, Statistics
from regretless.live.outcome_validation import MIN_PROBABILITY
from regretless.live.selection import Selection
from regretless.live.snapshots import Snapshot, Training
from regretless.policies.base import Policy, Task
from regretless.policies.plain import PlainPolicy
from regretless.storage.log_format import OutcomeRecord
from regretless.storage.state_archive import StateArchive
lazy from regretless.storage.decision_loader import load_decisions
lazy from regretless.storage.log_reader import DecisionLog

_UNCHANGED: Any = sentinel("unchanged")
_MAX_BATCH_ROWS = 10**9
_LOG_RECORD_BYTES = 1600  # The approximate memory of one decision while its batch is being logged.


class Bandit:
    """Chooses among labelled arms, each with a known probability, and learns from the rewards.

    Rewards may arrive late and in any order. A bandit is thread-safe, and can be pickled and copied.

    >>> bandit = Bandit(["a", "b", "c"], policy="thompson", seed=0)
    >>> decision = bandit.choose()
    >>> round(decision.probability, 3)
    0.333
    >>> bandit.update(decision, 1.0)

    Args:
        arms: The arms' labels, which are distinct strings or finite numbers. An integer `n` means the
            labels 0 to `n - 1`.
        policy: A spec such as `"thompson"`, a policy instance, or a plain Python policy: an object or class
            with the methods `choose(arms, rng)` and `update(arm, reward)`.
        rewards: The reward range: `"binary"` (any value in [0, 1]), a `(low, high)` pair, or `"real"`.
        floor: The fraction of traffic, from 0 to 1, that is spread uniformly over the eligible arms
            regardless of the policy.
        horizon: The total number of decisions, if it is known. Some policies require it.
        contextual: Whether to learn from contexts. Naming a contextual policy implies it.
        seed: The seed of the random stream. With None it is random, and each forked process is reseeded.
        log: The path of a file to which decisions and outcomes are appended.

    Raises:
        InputError: If an argument is invalid, the policy does not support `rewards` or `contextual`, or
            `log` cannot be written.
    """

    def __init__(
        self,
        arms: Iterable[Label] | int,
        policy: PolicyLike = "auto",
        *,
        rewards: Literal["binary", "real"] | tuple[float, float] = "binary",
        floor: float = 0.01,
        horizon: int | None = None,
        contextual: bool = False,
        seed: int | None = None,
        log: PathLike | None = None,
    ) -> None:
        labels = validate_labels(range(arms) if isinstance(arms, numbers.Integral) else arms)
        setup = create_setup(len(labels), policy, rewards, floor, horizon, contextual, seed)
        records = [Arm(identity, label) for identity, label in enumerate(labels)]
        self._initialize_state(
            Snapshot(setup, records, len(records), seed is not None, Training(), None), log
        )

    def _initialize_state(self, snapshot: Snapshot, log: PathLike | None) -> None:
        self.decision_logger: DecisionLogger | None = None
        self._install_learner(snapshot.setup, snapshot.arms, snapshot.statistics, range(len(snapshot.arms)))
        self.next_arm_id = snapshot.identity_count  # The identities of removed arms are never reused.
        self._is_seeded, self._training = snapshot.is_seeded, snapshot.training
        self._learned_ids = DuplicateFilter(snapshot.learned_ids)
        rewards = snapshot.setup.task.rewards
        self._min_reward, self._max_reward = rewards.finite_bounds
        # The learner receives (reward - offset) / scale, which maps a bounded range to [0, 1].
        self._reward_offset, self._reward_scale = (
            (rewards.low, rewards.high - rewards.low) if rewards.is_bounded else (0.0, 1.0)
        )
        if log is not None:
            self.decision_logger = DecisionLogger(log, self._setup, self._registry)
        self._reset_process_state()
        _INSTANCES.add(self)

    def _reset_process_state(self) -> None:
        """Create a lock and an id prefix that no copy of this bandit shares."""
        # Reentrant, because a `DecisionStore` may call the bandit while it adds a decision.
        self.lock = threading.RLock()
        self._id_prefix, self._issued_count = create_id_prefix(), 0

    def _install_learner(
        self, setup: Setup, arms: list[Arm], statistics: Statistics | None, source_indices: Iterable[int]
    ) -> None:
        """Replace the setup, the arms and the learner. All are built first, so an error changes nothing."""
        registry = ArmRegistry(arms)
        setup = setup._replace(task=setup.task._replace(arms=len(arms)))
        learner = create_learner(setup, statistics, source_indices)
        if self.decision_logger:
            self.decision_logger.log_setup_change(setup, registry)
        self._setup, self._registry, self._learner = setup, registry, learner

    def __repr__(self) -> str:
        return f"<Bandit of {len(self.arms)} arms, {self.policy.spec}, {self.decisions:,} decisions>"

    @property
    def arms(self) -> list[Label]:
        """The labels of the active arms."""
        return self._registry.active_labels.copy()

    @property
    def records(self) -> list[Arm]:
        """A copy of each arm's identity and lifetime counts, including those of retired arms."""
        with self.lock:
            return [msgspec.structs.replace(arm) for arm in self._registry.arms]

    @property
    def policy(self) -> Policy:
        """The policy, with all its settings."""
        return self._setup.policy

    @property
    def task(self) -> Task:
        """Internal: the arm count, the reward range and the horizon, as the policy receives them."""
        return self._setup.task

    @property
    def rewards(self) -> Rewards:
        """The declared reward range. Its `low` and `high` are infinite for real rewards."""
        return self._setup.task.rewards

    @property
    def floor(self) -> float:
        """The fraction of traffic that is spread uniformly over the eligible arms."""
        return self._setup.floor

    @property
    def horizon(self) -> int | None:
        """The total number of decisions that the policy plans for, or None if it is unknown."""
        return self._setup.task.horizon

    @property
    def contextual(self) -> bool:
        """Whether the policy learns from contexts."""
        return self.policy.family == Family.CONTEXTUAL

    @property
    def decisions(self) -> int:
        """The number of decisions made for the active and retired arms."""
        return sum(arm.pulls for arm in self._registry.arms)

    @property
    def training_summary(self) -> Training:
        """Internal: identifies the training data, so that `evaluate` can detect an overlap with it."""
        return self._training

    def choose(
        self,
        context: Context | None = None,
        eligible: Iterable[Label] | None = None,
        *,
        features: ArmFeatures | None = None,
    ) -> Decision:
        """Choose an arm, and log the decision.

        A k-armed policy ignores `context` and `features`, and only logs them.

        Args:
            context: What is known about this request: a dict, a list, an array or one row of a frame.
            eligible: The labels of the arms that may be chosen, or one boolean for each active arm. None
                means all active arms. Retired arms are never chosen.
            features: Maps the label of each eligible arm to its features, which have the form of a context.

        Returns:
            The decision. Pass it to `update` with its reward.

        Raises:
            InputError: If no active arm is eligible, a label is unknown, or `context` or `features` is
                invalid or incompatible with what the bandit has learned.
            OSError: If the log cannot be written. The decision is then not counted.
        """
        with self.lock:
            return self.issue_decision(self.select_arm(context, eligible, features), time.time(), None, None)

    def select_arm(
        self, context: Context | None, eligible: Iterable[Label] | None, features: ArmFeatures | None
    ) -> Selection:
        """Internal: draw an arm as `choose` does, and count it as pulled and pending. Nothing is logged.

        If threads share the bandit, the caller holds `lock` until it has finished with the result.
        """
        registry, learner = self._registry, self._learner
        if context is not None:
            context = convert_context(context)
            if eligible is None and isinstance(context, list | tuple) and not self.contextual:
                registry.reject_labels_as_context(context)
        eligible_set = registry.active_set if eligible is None else registry.get_eligible_set(eligible)
        features_by_index = (
            None if features is None else registry.index_arm_features(features, eligible_set.arm_indices)
        )
        arm_index, probability = learner.choose(eligible_set, context, features_by_index)
        arm = registry.arms[arm_index]
        arm.pulls += 1
        vector, floor = learner.last_probabilities, self._setup.floor
        return Selection(arm_index, arm, probability, vector, eligible_set, context, features_by_index, floor)

    def issue_decision(
        self, selection: Selection, now: float, unit: str | None, deadline: float | None
    ) -> Decision:
        """Internal: give `selection` this bandit's next id and the time `now`, and log it.

        `unit` and the reward window's `deadline` are only logged. If logging fails, the pull is undone.
        """
        arm, features = selection.arm, selection.features
        self._issued_count += 1
        decision = Decision(
            f"{self._id_prefix}{self._issued_count}",
            arm.label,
            selection.probability,
            arm.identity,
            now,
            selection.context,
            features and features[selection.arm_index],
        )
        if self.decision_logger:
            try:
                self.decision_logger.write_records(selection.build_record(decision, unit, deadline))
            except BaseException:
                self._learner.release_pending(selection.arm_index)
                arm.pulls -= 1
                raise
        return decision

    def update(
        self, decision: DecisionLike, reward: float, *, log: bool = True, deduplicate: bool = True
    ) -> None:
        """Learn the reward of a decision. Report failures as well as successes, or use a `Ledger`.

        The reward for an arm that has since been removed is only logged.

        Args:
            decision: The result of `choose`, or its `to_dict` or `to_json`. It may come from a copy of this
                bandit in another process.
            reward: The observed reward, within `rewards`.
            log: Whether to append the outcome to the bandit's log, if it has one.
            deduplicate: Whether to ignore a decision whose id is among the most recently learned ones (up to
                about 16 million). With False, the id is neither checked nor recorded.

        Raises:
            InputError: If `reward` is out of range, or `decision` is malformed or names an arm that this
                bandit never had.
            OSError: If the log cannot be written. Nothing is then learned, and the call can be retried.
        """
        if type(decision) is not Decision:
            decision = Decision.of(decision)
        if type(reward) is not float or not self._min_reward <= reward <= self._max_reward:
            reward = self.rewards.validate_reward(reward)
        with self.lock:
            registry = self._registry
            arm_index = registry.index_by_identity.get(decision.arm_id)
            if (
                arm_index is None
                or registry.labels[arm_index] != decision.arm
                or not MIN_PROBABILITY <= decision.probability <= 1.0
            ):
                outcome_validation.validate_decision(decision, registry, self.next_arm_id)
            if deduplicate and not self._learned_ids.add_id(decision.id):
                return
            try:
                if log and self.decision_logger:
                    self._learner.validate_inputs([decision.context], [decision.features])
                    self.decision_logger.write_records(OutcomeRecord(decision.id, time.time(), reward))
                if arm_index is None:
                    return
                self._learner.update(
                    registry.active_set,
                    arm_index,
                    (reward - self._reward_offset) / self._reward_scale,
                    decision.probability,
                    decision.context,
                    decision.features,
                )
            except BaseException:
                if deduplicate:  # The caller may retry.
                    self._learned_ids.remove_id(decision.id)
                raise
            arm, training = registry.arms[arm_index], self._training
            arm.rewards += 1
            arm.total += reward
            if decision.time > training.latest_time:
                training.latest_time = decision.time
            if decision.time < training.earliest_time:
                training.earliest_time = decision.time

    def postpone_form_validation(self) -> None:
        """Internal: keep the last update from establishing the form that later requests must have."""
        with self.lock:
            self._learner.postpone_form_validation()

    def probabilities(
        self,
        context: Context | None = None,
        eligible: Iterable[Label] | None = None,
        *,
        features: ArmFeatures | None = None,
    ) -> dict[Label, float]:
        """Compute the distribution from which `choose` would draw, without changing the bandit.

        Args:
            context: The context, as for `choose`.
            eligible: The arms that may be chosen, as for `choose`.
            features: The features of each eligible arm, by label.

        Returns:
            The probability of each active arm, by label. It is 0 for an arm that is not eligible.

        Raises:
            InputError: If `choose` would reject the arguments.
        """
        if eligible is None and isinstance(context, list | tuple) and not self.contextual:
            self._registry.reject_labels_as_context(context)
        with self.lock:
            registry = self._registry
            vector = self._compute_probabilities(1 if context is None else [context], eligible, features)[0]
            return dict(zip(registry.active_labels, vector[registry.active_set.mask].tolist(), strict=True))

    def probabilities_batch(
        self,
        contexts: Contexts | int,
        eligible: BatchEligibility | None = None,
        *,
        features: ArmFeatures | None = None,
    ) -> FloatArray:
        """Compute `probabilities` for many rows, without changing the bandit.

        Args:
            contexts: The contexts or the number of rows, as for `choose_batch`.
            eligible: The arms that may be chosen, as for `choose_batch`.
            features: The features of each eligible arm, by label. They apply to every row.

        Returns:
            The probabilities [row, active arm], with the columns in the order of `arms`.

        Raises:
            InputError: If an argument is invalid, or the result would not fit in memory.
        """
        with self.lock:
            vectors = self._compute_probabilities(contexts, eligible, features)
            return vectors[:, self._registry.active_set.mask]

    def _compute_probabilities(
        self, contexts: Contexts | int, eligible: BatchEligibility | None, features: ArmFeatures | None
    ) -> FloatArray:
        """Return the probabilities [row, arm index], including the zeros of retired arms."""
        batch = self._validate_batch(contexts, eligible, features, 8 * len(self._registry.arms))
        return self._learner.choose_batch(*batch, return_vectors=True, read_only=True)[2]

    def _validate_batch(
        self,
        contexts: Contexts | int,
        eligible: BatchEligibility | None,
        features: ArmFeatures | None,
        extra_bytes_per_row: int,
    ) -> tuple[int, Array, ConvertedContexts | None, FeaturesByIndex | None]:
        """Return the positional arguments of `Learner.choose_batch`, if the batch fits in memory."""
        if isinstance(contexts, int | np.integer):
            row_count = validate_integer("the number of decisions", contexts, 0, _MAX_BATCH_ROWS)
            converted_contexts = None
        else:
            converted_contexts = convert_contexts(contexts)
            row_count = len(converted_contexts)
        require_memory(row_count * (32 + extra_bytes_per_row), "this batch", "split it")
        masks = self._registry.build_eligibility_masks(eligible, row_count)
        features_by_index = (
            None
            if features is None
            else self._registry.index_arm_features(features, np.flatnonzero(masks.any(axis=0)).tolist())
        )
        return row_count, masks, converted_contexts, features_by_index

    def choose_batch(
        self,
        contexts: Contexts | int,
        eligible: BatchEligibility | None = None,
        *,
        features: ArmFeatures | None = None,
    ) -> Decisions:
        """Choose an arm for each of many rows, as consecutive calls of `choose` would.

        Args:
            contexts: A 2-D array, a frame or a list, with one context in each row. An integer is the number
                of decisions to make without a context.
            eligible: One collection of labels for all rows, or booleans [row, active arm]. None means all
                active arms.
            features: The features of each eligible arm, by label. They apply to every row.

        Returns:
            The decisions, in row order. Pass them to `update_batch` with their rewards.

        Raises:
            InputError: If an argument is invalid, a row has no eligible arm, or the batch would not fit in
                memory.
            OSError: If the log cannot be written. No decision is then counted.
        """
        with self.lock:
            registry, logger = self._registry, self.decision_logger
            row_count, masks, converted_contexts, features_by_index = self._validate_batch(
                contexts, eligible, features, _LOG_RECORD_BYTES if logger else 0
            )
            arm_indices, probabilities, vectors = self._learner.choose_batch(
                row_count,
                masks,
                converted_contexts,
                features_by_index,
                return_vectors=bool(logger),
                read_only=False,
            )
            first_id_number, self._issued_count = self._issued_count + 1, self._issued_count + row_count
            decisions = Decisions(
                probabilities,
                time.time(),
                converted_contexts,
                features_by_index,
                arm_indices,
                registry.labels,
                registry.identities,
                self._id_prefix,
                first_id_number,
            )
            if logger:
                try:
                    logger.log_decision_batch(decisions, masks, vectors)
                except BaseException:
                    self._learner.release_pending(arm_indices)
                    raise
            for arm, pulls in zip(registry.arms, np.bincount(arm_indices).tolist(), strict=False):
                arm.pulls += pulls
        return decisions

    def update_batch(self, decisions: Iterable[DecisionLike] | pl.DataFrame, rewards: ArrayLike) -> None:
        """Learn the rewards of many decisions, in order. A repeated decision is ignored, as by `update`.

        Args:
            decisions: The result of `choose_batch`, a list of decisions in any form that `update` accepts,
                or a Polars or pandas frame of rows from `Decisions.to_frame`.
            rewards: One reward for each decision.

        Raises:
            InputError: If the lengths differ or any row is invalid. Nothing is then learned.
            OSError: If the log cannot be written. Nothing is then learned.
        """
        with self.lock:
            outcomes, get_ids, decision_times = outcome_validation.validate_outcomes(
                decisions, rewards, self.rewards, self._registry, self.next_arm_id
            )
            new_rows, page_masks = self._find_new_rows(decisions, get_ids)
            if new_rows is not None:
                if not len(new_rows):
                    return
                outcomes = outcomes.select_rows(new_rows)
            if self.decision_logger:
                self._learner.validate_inputs(outcomes.contexts, outcomes.features)
                now, new_rewards = time.time(), outcomes.rewards.tolist()
                new_ids = get_ids() if new_rows is None else map(get_ids().__getitem__, new_rows.tolist())
                self.decision_logger.write_records(
                    *(OutcomeRecord(id, now, reward) for id, reward in zip(new_ids, new_rewards, strict=True))
                )
            self._learn_outcomes(outcomes.drop_removed_arms(), were_pending=True)
            self._training.record_decision_times(decision_times)
            self._learned_ids.add_pages(page_masks)

    def _find_new_rows(
        self, decisions: object, get_ids: Callable[[], list[str]]
    ) -> tuple[IntArray | None, list[PageMask]]:
        """Return the indices of the rows to learn, or None for all rows, and the bits of their ids."""
        if isinstance(decisions, Decisions):  # Its ids are consecutive, so they need not be built.
            page_masks = locate_id_range(
                decisions.id_prefix, decisions.first_id_number, decisions.first_id_number + len(decisions)
            )
            if not any(self._learned_ids.contains_any(*page_mask) for page_mask in page_masks):
                return None, page_masks
        decision_ids = get_ids()
        rows, page_masks = self._learned_ids.find_new_rows(decision_ids)
        return None if len(rows) == len(decision_ids) else rows, page_masks

    def warm_start(
        self,
        data: PathLike | pl.DataFrame | DecisionLog | None = None,
        *,
        arm: str | ArrayLike = "arm",
        reward: str | ArrayLike = "reward",
        context: str | Sequence[str] | Contexts | None = None,
        probability: str | ArrayLike | None = None,
        features: ArmFeatures | None = None,
    ) -> None:
        """Learn from past outcomes, in order, without logging them.

        If `data` is a table, `arm`, `reward`, `context` and `probability` name its columns. Without `data`,
        they are arrays with one element for each outcome. A decision log needs none of them.

        Args:
            data: A decision log, the service's database, a Polars or pandas frame, or the path of a table.
                From a log, only the closed decisions for this bandit's arms are learned.
            arm: The label of the chosen arm.
            reward: The observed reward.
            context: The context. For a contextual bandit and a table, the default is all other columns.
            probability: The probability with which the arm was chosen, which `exp3` and `gradient` use. The
                default is the table's propensity column, or else the fraction of rows that have that arm.
            features: The features of each arm that occurs, by label. They apply to every row.

        Raises:
            InputError: If `data` cannot be read, a column is missing, or any row is invalid. Nothing is then
                learned.
        """
        source = None if data is None else load_decisions(data)
        log = source if source is not None and isinstance(source, DecisionLog) else None
        with self.lock:
            registry = self._registry
            outcomes, decision_times = warm_start.load_past_outcomes(
                source, arm, reward, context, probability, self.rewards, registry, self.contextual
            )
            if features is not None:
                arm_indices = outcomes.arm_indices
                features_by_index = registry.index_arm_features(features, np.unique(arm_indices).tolist())
                outcomes = outcomes._replace(
                    features=[features_by_index[arm_index] for arm_index in arm_indices.tolist()]
                )
            page_masks = self._learned_ids.find_new_rows(list_closed_ids(log))[1] if log else []
            self._learn_outcomes(outcomes, were_pending=False)
            self._learned_ids.add_pages(page_masks)
            self._training.record_decision_times(decision_times)
            self._training.record_warm_start(registry.labels, outcomes.arm_indices, outcomes.rewards)

    def _learn_outcomes(self, outcomes: outcome_validation.ValidatedOutcomes, *, were_pending: bool) -> None:
        arm_indices = outcomes.arm_indices
        self._learner.update_batch(
            self._registry.active_set,
            arm_indices,
            (outcomes.rewards - self._reward_offset) / self._reward_scale,
            outcomes.probabilities,
            outcomes.contexts,
            outcomes.features,
            were_pending=were_pending,
        )
        reward_counts = np.bincount(arm_indices).tolist()
        reward_sums = np.bincount(arm_indices, outcomes.rewards).tolist()
        for arm, count, total in zip(self._registry.arms, reward_counts, reward_sums, strict=False):
            arm.rewards += count
            arm.total += total

    def count_choices(self, identities: Iterable[int]) -> None:
        """Count choices that a copy of this bandit made, as pulls whose rewards are pending.

        Args:
            identities: The `arm_id` of each of those decisions.

        Raises:
            KeyError: If no arm has one of the identities. Nothing is then counted.
        """
        with self.lock:
            arm_indices = [self._registry.index_by_identity[identity] for identity in identities]
            self._learner.count_choices(arm_indices)
            for arm_index in arm_indices:
                self._registry.arms[arm_index].pulls += 1

    def offers(self, decision: Decision, eligible: Iterable[Label] | None = None) -> bool:
        """Check whether the arm of an earlier decision could be chosen now.

        Args:
            decision: The earlier decision.
            eligible: The arms that may be chosen, as for `choose`.

        Returns:
            Whether that arm is still active and is eligible.

        Raises:
            InputError: If `eligible` has an unknown label or no active arm.
        """
        with self.lock:
            mask = self._registry.get_eligible_set(eligible).mask
            arm_index = self._registry.index_by_identity.get(decision.arm_id)
            return arm_index is not None and bool(mask[arm_index])

    def release(self, decision: Decision) -> None:
        """Stop counting a decision as pending, without learning from it.

        Args:
            decision: A decision whose reward will never arrive.
        """
        with self.lock:
            if (arm_index := self._registry.index_by_identity.get(decision.arm_id)) is not None:
                self._learner.release_pending(arm_index)

    def explain(self, context: Context | None = None, *, features: ArmFeatures | None = None) -> pl.DataFrame:
        """Tabulate the estimates on which the policy acts. To test which arm is best, use `analyze`.

        Args:
            context: The context for which to predict, as for `choose`.
            features: The features of each active arm, by label.

        Returns:
            One row for each active or retired arm, with the columns `arm`, `estimate` (of the mean reward),
            `uncertainty` (its standard error), `pulls`, `outcomes` (the number of rewards learned),
            `probability` (of being chosen next) and `active`.

        Raises:
            InputError: If `choose` would reject `context` or `features`.
        """
        with self.lock:
            registry = self._registry
            context = None if context is None else convert_context(context)
            features_by_index = (
                None
                if features is None
                else registry.index_arm_features(features, registry.active_set.arm_indices)
            )
            estimates, standard_errors = self._learner.compute_estimates(context, features_by_index)
            vector = self._compute_probabilities(1 if context is None else [context], None, features)[0]
            columns = {
                "arm": pl.Series(registry.labels, strict=False),
                "estimate": self._reward_offset + self._reward_scale * estimates,
                "uncertainty": self._reward_scale * standard_errors,
                "pulls": [arm.pulls for arm in registry.arms],
                "outcomes": [arm.rewards for arm in registry.arms],
                "probability": vector,
                "active": registry.active_set.mask,
            }
        return pl.DataFrame(columns, nan_to_null=True)

    def add_arms(self, labels: Iterable[Label]) -> None:
        """Add arms. A retired arm is reactivated with its statistics.

        Args:
            labels: The labels of the arms to add.

        Raises:
            InputError: If a label is invalid or already active, or the limit on arms would be exceeded.
        """
        labels = validate_labels(labels)
        with self.lock:
            arms, index_by_label = self._registry.arms, self._registry.index_by_label
            restored = {
                label
                for label in labels
                if label in index_by_label and not arms[index_by_label[label]].active
            }
            self._change_arms(restored=restored, added=[label for label in labels if label not in restored])

    def retire_arms(self, labels: Iterable[Label]) -> None:
        """Stop choosing these arms. They keep their statistics, and still learn from pending rewards.

        Args:
            labels: The labels of the arms to retire.

        Raises:
            InputError: If a label is unknown, or no arm would remain active.
        """
        with self.lock:
            self._change_arms(retired=self._resolve_labels(labels))

    def remove_arms(self, labels: Iterable[Label]) -> None:
        """Delete these arms and their statistics. An arm added later with the same label is a new arm.

        Args:
            labels: The labels of the arms to remove.

        Raises:
            InputError: If a label is unknown, no arm would remain active, or the policy is a plain Python
                policy, whose arm indices must not change.
        """
        with self.lock:
            self._change_arms(removed=self._resolve_labels(labels))

    def set_arms(self, labels: Iterable[Label]) -> None:
        """Make exactly these arms active, atomically: add or reactivate them, and retire all others.

        Args:
            labels: The labels of the arms that are to be active.

        Raises:
            InputError: If `labels` is empty or has an invalid label, or the limit on arms would be exceeded.
        """
        labels = validate_labels(labels)
        with self.lock:
            index_by_label = self._registry.index_by_label
            requested, active = set(labels), set(self._registry.active_labels)
            if requested != active:
                self._change_arms(
                    restored=(requested - active) & index_by_label.keys(),
                    retired=active - requested,
                    added=[label for label in labels if label not in index_by_label],
                )

    def _resolve_labels(self, labels: Iterable[Label]) -> set[Label]:
        """Return the registry's labels that match `labels`, or raise `InputError` for an unknown one."""
        return {self._registry.labels[self._registry.get_index(label)] for label in validate_labels(labels)}

    def _change_arms(
        self,
        *,
        restored: Collection[Label] = (),
        retired: Collection[Label] = (),
        removed: Collection[Label] = (),
        added: Sequence[Label] = (),
    ) -> None:
        if removed and isinstance(self.policy, PlainPolicy):
            raise InputError(
                f"{self.policy.spec} identifies arms by index, and remove_arms would shift the indices; "
                "use retire_arms"
            )
        arms, source_indices = self._registry.apply_changes(restored, retired, removed)
        if not (removed or added):  # The learner receives the active set in each call, so it is unchanged.
            self._registry = ArmRegistry(arms)
            return
        new_arms = [Arm(self.next_arm_id + offset, label) for offset, label in enumerate(added)]
        self._rebuild_learner(self._export_setup(), arms + new_arms, source_indices + [-1] * len(new_arms))
        self.next_arm_id += len(new_arms)

    def _export_setup(self) -> Setup:
        """Return the setup. A plain policy in it is a copy of the object in its current state."""
        return self._setup._replace(policy=self._learner.policy)

    def _rebuild_learner(
        self, setup: Setup, arms: list[Arm] | None = None, source_indices: Iterable[int] | None = None
    ) -> None:
        """Install a learner with the current statistics. By default, the arms are unchanged."""
        arms = self._registry.arms if arms is None else arms
        self._install_learner(
            setup,
            arms,
            self._learner.export_statistics_for(setup),
            range(len(arms)) if source_indices is None else source_indices,
        )

    def configure(
        self,
        policy: PolicyLike | None = None,
        *,
        floor: float | None = None,
        horizon: int | None = _UNCHANGED,
        **settings: object,
    ) -> None:
        """Change the policy, its settings, the floor or the horizon, and keep the learned statistics.

        Args:
            policy: The new policy, in any form that the constructor accepts. None keeps the current one.
            floor: The new floor. None keeps the current one.
            horizon: The new horizon, or None for an unknown horizon. If omitted, it is unchanged.
            **settings: New values for settings of the policy, by name.

        Raises:
            InputError: If an argument is invalid, or the change would lose learned statistics. The bandit is
                then unchanged.
        """
        with self.lock:
            horizon = self.horizon if horizon is _UNCHANGED else horizon
            self._rebuild_learner(reconfigure_setup(self._export_setup(), policy, floor, horizon, settings))

    def reseed(self, seed: int | None = None) -> None:
        """Switch to another random stream. Copies that choose concurrently should each have their own.

        Args:
            seed: The new seed, or None for a random one.

        Raises:
            InputError: If `seed` is not an integer in the valid range.
        """
        with self.lock:
            self.set_seed(resolve_seed(seed))
            self._is_seeded = seed is not None

    def set_seed(self, seed: int) -> None:
        """Internal: switch to the stream of `seed`, without recording that the user chose it."""
        with self.lock:
            self._rebuild_learner(self._export_setup()._replace(seed=seed))

    def snapshot(self) -> Snapshot:
        """Copy the complete state, atomically.

        Returns:
            An opaque value for `restore`.
        """
        with self.lock:
            arms = [msgspec.structs.replace(arm) for arm in self._registry.arms]
            training = msgspec.structs.replace(self._training)
            statistics, learned_ids = self._learner.export_statistics(), self._learned_ids.export_pages()
            return Snapshot(
                self._export_setup(),
                arms,
                self.next_arm_id,
                self._is_seeded,
                training,
                statistics,
                learned_ids,
            )

    @classmethod
    def restore(cls, snapshot: Snapshot, log: PathLike | None = None, name: str = "the snapshot") -> Self:
        """Create a bandit from a snapshot.

        Args:
            snapshot: A result of `snapshot`. The new bandit takes ownership of it, so do not use it again.
            log: The path of a file to which decisions and outcomes are appended.
            name: What error messages call the snapshot.

        Returns:
            A bandit in the state that the snapshot holds.

        Raises:
            InputError: If the snapshot is inconsistent, or `log` cannot be written.
        """
        bandit = cls.__new__(cls)
        with snapshots.translate_load_errors(name):
            snapshots.validate_snapshot(snapshot)
            bandit._initialize_state(snapshot, log)
        return bandit

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        return type(self).restore, (self.snapshot(), self.decision_logger and self.decision_logger.path)

    def save(self, path: PathLike) -> None:
        """Write the complete state to one file, atomically.

        Args:
            path: The file to create or replace.

        Raises:
            InputError: If `path` cannot be written or holds a decision log, or the policy is a plain Python
                policy, which requires pickling the bandit instead.
            OSError: If writing fails. An existing file is then unchanged.
        """
        snapshots.save_archive(lambda: snapshots.to_archive(self.snapshot()), path)

    @classmethod
    def load(cls, path: PathLike, *, policy: PolicyLike | None = None, log: PathLike | None = None) -> Self:
        """Load a bandit that `save` wrote.

        Args:
            path: The saved file.
            policy: The policy's class, if it is user-defined. Loading never imports code that a file names.
            log: The path of a file to which decisions and outcomes are appended.

        Returns:
            A bandit that continues exactly as the saved one would have.

        Raises:
            InputError: If the file is unreadable, damaged, of another kind or from a newer format, or
                `policy` is missing or is not the saved policy.
        """
        return cls.from_archive(
            StateArchive.read(path, snapshots.ARCHIVE_KIND, snapshots.FORMAT_VERSION), str(path), policy, log
        )

    @classmethod
    def from_archive(
        cls, archive: StateArchive, name: str, policy: PolicyLike | None = None, log: PathLike | None = None
    ) -> Self:
        """Internal: `load` from an archive that is already read. Error messages call it `name`."""
        with snapshots.translate_load_errors(name):
            return cls.restore(snapshots.from_archive(archive, name, policy), log, name)


_INSTANCES: weakref.WeakSet[Bandit] = weakref.WeakSet()


def _reset_bandits_after_fork() -> None:
    """Keep forked workers from repeating each other's ids and, unless a seed was passed, choices."""
    for bandit in list(_INSTANCES):
        bandit._reset_process_state()
        if not bandit._is_seeded:
            bandit.reseed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_bandits_after_fork)
