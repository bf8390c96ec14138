"""The incremental form of `analyze`, which is updated one outcome at a time."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regretless.core.arrays import to_read_only_array
from regretless.core.errors import InputError, create_unknown_name_error
from regretless.core.labels import Label, LabelIndex
from regretless.core.limits import MAX_MAGNITUDE
from regretless.core.rewards import Rewards
from regretless.evaluation.data.logged_dataset import EligibleSets
from regretless.evaluation.data.propensity_bounds import compute_shared_bounds
from regretless.evaluation.sequential.result import Analysis
from regretless.evaluation.sequential.stopping_rule import build_analysis
from regretless.evaluation.sequential.sufficient_statistics import (
    BASELINE,
    REWARD_HIGH,
    REWARD_LOW,
    STORED_SUM_KEYS,
    STORED_TOTAL_KEYS,
    PairwiseStatistics,
    accumulate_statistics,
)
from regretless.storage.log_format import DecisionRecord, expand_arm_ids

_STATE_FORMAT_VERSION = 1
MAX_ARMS = 5000  # Memory is quadratic in the arm count, and 1.8 GB at this limit.
_MAX_PROBABILITY = 1 + 1e-9  # The upper limit of a probability, with a tolerance for rounding.

# The chosen arm, the reward, the propensity, the eligible arms and a lower bound on the probability of each.
_Observation = tuple[Label, float, float, tuple[Label, ...], Sequence[float]]


class Tracker:
    """Runs the sequential test of `analyze` incrementally, as outcomes become final.

    Arms may be added and retired at any time. A tracker is not thread-safe.

    >>> tracker = Tracker()
    >>> for _ in range(50):
    ...     tracker.observe("a", 0, {"a": 0.5, "b": 0.5})
    ...     tracker.observe("b", 1, {"a": 0.5, "b": 0.5})
    >>> Tracker.from_state(tracker.state()).analysis().winner
    'b'

    Args:
        rewards: The reward range: `"binary"` for [0, 1], `"real"`, or `(low, high)`.
        alpha: The error probability, from 1e-9 to 0.5, as for `analyze`.
        contextual: Whether the arms' probabilities depend on the context.

    Raises:
        InputError: If `rewards` or `alpha` is invalid.
    """

    def __init__(
        self, rewards: str | tuple[float, float] = "binary", *, alpha: float = 0.05, contextual: bool = False
    ) -> None:
        self.rewards = Rewards.from_value(rewards)
        self.alpha, self.contextual = validate_alpha(alpha), contextual
        self._arm_indices: dict[Label, int] = {}
        self._stats = PairwiseStatistics.create_empty(0)
        self._totals = np.zeros(len(STORED_TOTAL_KEYS))
        if self.rewards.is_bounded:
            self._totals[[REWARD_LOW, REWARD_HIGH, BASELINE]] = *self.rewards, sum(self.rewards) / 2
        else:
            self._totals[REWARD_LOW], self._totals[REWARD_HIGH] = MAX_MAGNITUDE, -MAX_MAGNITUDE

    def observe(
        self,
        arm: Label,
        reward: float,
        probabilities: Mapping[Label, float],
        probability: float | None = None,
    ) -> None:
        """Add one decision and its final reward.

        The order of the calls must not depend on the rewards. The order in which reward windows close is valid.

        Args:
            arm: The chosen arm.
            reward: Its reward.
            probabilities: The probability of each eligible arm, or a lower bound on it. For a contextual policy,
                pass bounds that hold in every context, such as the floor divided by the number of eligible arms.
            probability: The exact probability of `arm`. Required if `probabilities` are lower bounds.

        Raises:
            InputError: If `reward` is out of range, `arm` is not in `probabilities`, the probabilities are
                invalid, or there would be more than 5,000 arms. The tracker is then unchanged.
        """
        propensity = probabilities.get(arm, 1) if probability is None else probability
        self._observe_rows([(arm, reward, propensity, tuple(probabilities), tuple(probabilities.values()))])

    def observe_records(self, decisions: Sequence[DecisionRecord], rewards: Sequence[float]) -> None:
        """Add logged decisions in order, with arms identified by id. If any is invalid, none is added."""
        eligible_ids = [expand_arm_ids(decision.eligible) for decision in decisions]
        shared_bounds = compute_shared_bounds(
            np.array([decision.floor for decision in decisions]) / np.array([*map(len, eligible_ids)]),
            np.nan
            if self.contextual
            else np.array([decision.min_probability for decision in decisions], np.float64),
            np.array([decision.probability for decision in decisions]),
        )
        rows: list[_Observation] = []
        for decision, reward, eligible, bound in zip(
            decisions, rewards, eligible_ids, shared_bounds.tolist(), strict=True
        ):
            vector = None if self.contextual else decision.probabilities
            rows.append(
                (decision.arm, reward, decision.probability, eligible, vector or (bound,) * len(eligible))
            )
        self._observe_rows(rows)

    def _observe_rows(self, rows: list[_Observation]) -> None:
        rewards = [self.rewards.validate_reward(row[1]) for row in rows]
        sets: dict[tuple[Label, ...], int] = {}
        set_indices, bound_offsets, bounds = list[int](), list[int](), list[float]()
        for arm, _, probability, eligible, vector in rows:
            if arm not in eligible or len(vector) != len(eligible):
                raise InputError(
                    f"probabilities must have one entry for each eligible arm, including the chosen arm {arm!r}"
                )
            if not (0 < probability <= _MAX_PROBABILITY and min(vector) >= 0 and sum(vector) <= 1.01):
                raise InputError(
                    "probabilities must be at least 0 and sum to at most 1, and the chosen arm's must be above 0; "
                    f"got {vector!r:.80}, and {probability!r} for arm {arm!r}"
                )
            if vector[eligible.index(arm)] > probability * _MAX_PROBABILITY:
                raise InputError(
                    f"the bound in probabilities for arm {arm!r} exceeds probability={probability!r}; lower it"
                )
            set_indices.append(sets.setdefault(eligible, len(sets)))
            bound_offsets.append(len(bounds))
            bounds.extend(vector)
        self.register_arms(arm for eligible in sets for arm in eligible)
        eligible_sets = EligibleSets.from_sets(
            [[self._arm_indices[arm] for arm in eligible] for eligible in sets],
            set_indices,
            bound_offsets,
            bounds,
        )
        chosen_arms = [self._arm_indices[row[0]] for row in rows]
        self.observe_arrays(chosen_arms, rewards, [row[2] for row in rows], eligible_sets)

    def analysis(
        self,
        control: Label | None = None,
        *,
        current: Collection[Label] | None = None,
        labels: Mapping[Label, Label] | None = None,
    ) -> Analysis:
        """Analyse the decisions observed so far, without changing the tracker.

        Args:
            control: The arm that lifts are relative to, named after `labels` is applied. By default, the first.
            current: The arms that can win, named as in `observe`. The others are marked as retired. By default,
                the arms that were eligible in the last 100 decisions or the last 5%, whichever is more.
            labels: New labels for the result, by the name used in `observe`, for a caller that observes ids.

        Returns:
            The verdict, and each arm's estimate and lift with their confidence intervals.

        Raises:
            InputError: If `control` is unknown.
        """
        names = [(labels or {}).get(arm, arm) for arm in self._arm_indices]
        control_index = 0 if control is None else LabelIndex(names).find_index(control)
        if control_index is None:
            raise create_unknown_name_error("control arm", control, map(str, names))
        is_active = None if current is None else np.array([arm in current for arm in self._arm_indices], bool)
        stats = self._stats.view_first_arms(len(names))
        return build_analysis(
            stats, self._totals, names, control_index, is_active, self.alpha, self.contextual
        )

    def forget(self, arms: Collection[Label]) -> None:
        """Delete the statistics of retired arms, to bound memory. Those of the other arms are unchanged.

        Args:
            arms: The arms to delete, named as in `observe`. Unknown arms are ignored.
        """
        remaining = {arm: index for arm, index in self._arm_indices.items() if arm not in arms}
        self._stats = self._stats.select_arms(np.array([*remaining.values()], np.int64), len(remaining))
        self._arm_indices = {arm: index for index, arm in enumerate(remaining)}

    def state(self) -> dict[str, Any]:
        """Return the tracker's complete state as a JSON-serialisable dict, for `from_state`."""
        stats = self._stats.view_first_arms(len(self._arm_indices))
        return {
            "format": _STATE_FORMAT_VERSION,
            "rewards": list(self.rewards) if self.rewards.is_bounded else "real",
            "alpha": self.alpha,
            "contextual": self.contextual,
            "arms": list(self._arm_indices),
            "totals": dict(zip(STORED_TOTAL_KEYS, self._totals.tolist(), strict=True)),
            "sums": {key: getattr(stats, field).tolist() for key, field in STORED_SUM_KEYS.items()},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Tracker:
        """Restore a tracker.

        Args:
            state: The result of `Tracker.state`.

        Returns:
            A tracker that continues from that state.

        Raises:
            InputError: If `state` is malformed, or has an unsupported format version.
        """
        if state.get("format") != _STATE_FORMAT_VERSION:
            raise InputError(
                f"the tracker state has format {state.get('format')!r}, and this release reads "
                f"{_STATE_FORMAT_VERSION}; upgrade regretless"
            )
        try:
            tracker = cls(state["rewards"], alpha=state["alpha"], contextual=state["contextual"])
            tracker.register_arms(state["arms"])
            tracker._totals[:] = [state["totals"][name] for name in STORED_TOTAL_KEYS]
            tracker._stats = PairwiseStatistics.create_empty(len(state["arms"]))
            for key, field in STORED_SUM_KEYS.items():
                sums = getattr(tracker._stats, field)
                sums[...] = np.array(state["sums"][key], float).reshape(sums.shape)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the tracker state is damaged ({error}); rebuild it from the log") from error
        return tracker

    def register_arms(self, arms: Iterable[Label]) -> None:
        """Allocate statistics for the new arms among `arms`. Arms are indexed in order of registration."""
        old_count = len(self._arm_indices)
        if new_arms := [arm for arm in dict.fromkeys(arms) if arm not in self._arm_indices]:
            if (new_count := old_count + len(new_arms)) > MAX_ARMS:
                raise InputError(
                    f"a sequential test supports at most {MAX_ARMS:,} arms, not {new_count:,}; remove some"
                )
            if new_count > len(self._stats.pulls):
                capacity = max(new_count, min(math.ceil(1.25 * old_count), MAX_ARMS))
                self._stats = self._stats.select_arms(np.arange(old_count), capacity)
            self._arm_indices.update(zip(new_arms, range(old_count, new_count), strict=True))

    def observe_arrays(
        self, chosen_arms: ArrayLike, reward: ArrayLike, propensity: ArrayLike, eligible_sets: EligibleSets
    ) -> None:
        """Add decisions without validation. Arms are the indices that `register_arms` assigned."""
        columns = (
            to_read_only_array(chosen_arms, np.int32),
            to_read_only_array(reward, np.float64),
            to_read_only_array(propensity, np.float64),
        )
        accumulate_statistics(self._stats, self._totals, *columns, eligible_sets, self.alpha)


def validate_alpha(alpha: object) -> float:
    """Return `alpha` as a float, or raise `InputError` if it is out of range."""
    if not (isinstance(alpha, int | float) and 1e-9 <= alpha <= 0.5):
        raise InputError(
            f"alpha must be from 1e-9 to 0.5, not {alpha!r}; 0.05 gives 95% confidence intervals"
        )
    return float(alpha)
