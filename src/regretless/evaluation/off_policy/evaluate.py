"""The entry point of off-policy evaluation."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from regretless.core.errors import InputError, create_unknown_name_error, format_option
from regretless.core.types import FloatArray
from regretless.core.validation import validate_integer
from regretless.evaluation.data.log_loader import LogSource, load_dataset
from regretless.evaluation.data.logged_dataset import LoggedDataset
from regretless.evaluation.data.table_loader import TableOptions
from regretless.evaluation.off_policy.estimate import LOGGING_POLICY_NAME, Difference, Estimate
from regretless.evaluation.off_policy.estimators import (
    compute_effective_sample_size,
    estimate_direct,
    estimate_doubly_robust,
    estimate_ips,
    estimate_snips,
)
from regretless.evaluation.off_policy.importance_weights import WeightedTarget
from regretless.evaluation.off_policy.intervals import (
    MIN_EFFECTIVE_SAMPLE_SIZE,
    ComparisonTerms,
    ConfidenceInterval,
    TargetEstimator,
    estimate_difference,
    estimate_mean_reward,
    select_masked_rows,
)
from regretless.evaluation.off_policy.result import Evaluation
from regretless.evaluation.off_policy.reward_model import SklearnEstimator, cross_fit_rewards, resolve_model
from regretless.evaluation.off_policy.target_policies import TargetLike, parse_column_target, resolve_target
from regretless.evaluation.sequential.tracker import validate_alpha
from regretless.numerics.counter_rng import MAX_SEED

ESTIMATORS = ("ips", "snips", "dm", "dr", "replay")
_MAX_PAIRWISE_TARGETS = 8  # With more targets, each is compared only with the best and the logging policy.


def evaluate(
    log: LogSource,
    target: TargetLike | Sequence[TargetLike] = "uniform",
    *,
    estimators: str | Sequence[str] | None = None,
    model: SklearnEstimator | type[SklearnEstimator] | str | None = None,
    clip: float | None = None,
    alpha: float = 0.05,
    seed: int = 0,
    arm: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: str | Sequence[str] | None = None,
    rewards: str | tuple[float, float] | None = None,
    assume_uniform: bool = False,
    estimate_propensities: bool = False,
) -> Evaluation:
    """Estimate the mean reward that one or more target policies would have earned on logged traffic.

    >>> log = {"arm": ["a", "b"] * 100, "reward": [0, 1, 0, 0] * 50, "probability": [0.5] * 200}
    >>> evaluate(log, "arm:b").estimate().value
    0.5

    Args:
        log: A decision log (its path, or the result of `read_log`), a service database (`DATABASE#BANDIT`), or
            a table with one row per decision in chronological order: a file, a data frame or a dict of columns.
        target: One target policy, or a list of them. Each is `"uniform"`; `"arm:NAME"`, which always chooses
            that arm; `"column:NAME"`, a table column of the target's probabilities of the logged arms; a
            `Bandit`, a `Ledger` or the path of a saved one, which is evaluated without further learning; or a
            policy or its spec, which learns as it is replayed over the log.
        estimators: Any of `"ips"` (inverse propensity scoring), `"snips"` (self-normalised IPS), `"dm"` (direct
            method), `"dr"` (doubly robust) and `"replay"`, as a list or separated by commas. By default, all
            that apply to the target.
        model: The reward model of `"dm"` and `"dr"`: a scikit-learn regressor, a classifier if the rewards are 0
            or 1, or its class or `"module.Class"`. Clones of it are cross-fitted. By default, ridge regression.
        clip: The maximum importance weight in the point estimates, at least 1. By default, no clipping.
        alpha: One minus the confidence level, from 1e-9 to 0.5.
        seed: The random seed of replay.
        arm: The table's column of chosen arms. By default, `arm`.
        reward: The table's column of rewards. By default, `reward`.
        propensity: The table's column of the logging policy's probabilities of the chosen arms. By default,
            `probability` or `propensity`.
        context: The table's context columns, as a list or separated by commas. `PREFIX*` selects by prefix.
        rewards: The reward range: `"binary"`, `"real"` or `(low, high)`. By default, a decision log's declared
            range, or else [0, 1] if that contains every reward, or else the observed range.
        assume_uniform: Assume that all arms had equal probability, for a table without propensities.
        estimate_propensities: Estimate a table's propensities from the `context` columns and the row order.

    Returns:
        The estimates with their confidence intervals, and the differences between the policies. If the log cannot
        support an estimate for a target, `Estimate.refusal` gives the reason.

    Raises:
        InputError: If an argument is invalid, or `log` is malformed or lacks a required column.
        OSError: If a file cannot be opened.
    """
    raw_targets = list(target) if isinstance(target, list | tuple) else [cast("TargetLike", target)]
    if not raw_targets:
        raise InputError("there is no target to evaluate; pass at least one, such as uniform or arm:NAME")
    requested_estimators, reward_model = _parse_estimators(estimators), resolve_model(model)
    alpha, seed = validate_alpha(alpha), validate_integer("seed", seed, 0, MAX_SEED)
    if clip is not None and not (isinstance(clip, int | float) and clip >= 1):
        raise InputError(f"clip is the maximum importance weight, and must be at least 1, not {clip!r}")
    options = TableOptions.from_arguments(
        arm=arm,
        reward=reward,
        propensity=propensity,
        context=context,
        rewards=rewards,
        assume_uniform=assume_uniform,
        estimate_propensities=estimate_propensities,
    )
    dataset = load_dataset(
        log, options, [column for column in map(parse_column_target, raw_targets) if column is not None]
    )
    targets = [resolve_target(raw_target, dataset, seed) for raw_target in raw_targets]
    for index, resolved in enumerate(targets):
        if repeat_count := sum(other.name.partition(" #")[0] == resolved.name for other in targets[:index]):
            resolved.name += f" #{repeat_count + 1}"
        if not len(dataset):
            resolved.unavailable_reason = (
                "no reward is final yet; wait for a reward window to close, or report some outcomes"
            )
    return _EvaluationBuilder(
        dataset, targets, requested_estimators, reward_model, clip, alpha
    ).build_result()


def _parse_estimators(estimators: str | Sequence[str] | None) -> list[str] | None:
    entries = [estimators] if isinstance(estimators, str) else estimators or ()
    names = [name.strip().lower() for entry in entries for name in str(entry).split(",")]
    for name in names:
        if name not in ESTIMATORS:
            raise create_unknown_name_error("estimator", name, ESTIMATORS)
    return names or None


def _select_estimators(target: WeightedTarget, requested: list[str] | None) -> list[str]:
    applicable = ["replay"] if target.steps is not None else ["ips", "snips", "dm", "dr"]
    if parse_column_target(target.name) is not None:
        applicable = ["ips", "snips"]
    names = [name for name in applicable if requested is None or name in requested]
    if not names:
        raise InputError(
            f"{target.name} can be evaluated only by {', '.join(applicable)}; "
            f"include one of those in {format_option('estimators')}"
        )
    return names


class _EvaluationBuilder:
    """The intermediate results of one call of `evaluate`. Its dicts are keyed by target name."""

    def __init__(
        self,
        dataset: LoggedDataset,
        targets: list[WeightedTarget],
        requested_estimators: list[str] | None,
        model: SklearnEstimator | None,
        clip: float | None,
        alpha: float,
    ) -> None:
        self.dataset, self.model, self.clip, self.alpha = dataset, model, clip, alpha
        self.estimator_names = {
            target.name: _select_estimators(target, requested_estimators) for target in targets
        }
        self.estimators = [
            TargetEstimator(target, dataset.reward, dataset.reward_range, alpha) for target in targets
        ]
        self.available = [estimator for estimator in self.estimators if not estimator.unavailable_reason]
        self.predicted_rewards = np.zeros(0)  # [row], the model's prediction for the logged arm.
        self.expected_rewards: dict[str, FloatArray] = {}  # [row], its mean under the target's probabilities.
        self.recommended_intervals: dict[str, ConfidenceInterval] = {}

    def build_result(self) -> Evaluation:
        dataset = self.dataset
        self._predict_rewards()
        results = [estimate for estimator in self.estimators for estimate in self._build_estimates(estimator)]
        # A target that uses every row has already binned the rewards.
        unmasked = next(
            (estimator for estimator in self.available if estimator.target.row_mask is None), None
        )
        mean = low = high = None
        if len(dataset):
            mean, low, high = (
                unmasked.estimate_logging_value()
                if unmasked
                else estimate_mean_reward(dataset.reward, dataset.reward_range, self.alpha)
            )
        logging = Estimate(
            LOGGING_POLICY_NAME, "mean", mean, low, high, False, len(dataset), len(dataset), 1.0
        )
        warnings = [
            warning
            for estimator in self.estimators
            for warning in [*estimator.target.warnings, estimator.warning]
        ]
        return Evaluation(
            results,
            logging,
            list(self._build_differences()),
            self.alpha,
            [*dataset.warnings, *filter(None, warnings)],
            {estimator.target.name: _subsample_weights(estimator.weights) for estimator in self.estimators},
        )

    def _predict_rewards(self) -> None:
        targets = [
            estimator.target
            for estimator in self.available
            if {"dm", "dr"} & set(self.estimator_names[estimator.target.name])
        ]
        if targets:
            self.predicted_rewards, *expected = cross_fit_rewards(self.dataset, targets, self.model)
            self.expected_rewards = {
                target.name: values for target, values in zip(targets, expected, strict=True)
            }

    def _get_recommended_name(self, target: WeightedTarget) -> str:
        """Prefer "dr" to "snips" only with contexts or a custom model. The rewards never affect the choice."""
        prefers_model = self.dataset.build_context_frame is not None or self.model is not None
        preference = ["replay", *(["dr", "snips"] if prefers_model else ["snips", "dr"]), "ips", "dm"]
        return next(name for name in preference if name in self.estimator_names[target.name])

    def _compute_intervals(self, estimator: TargetEstimator) -> dict[str, ConfidenceInterval]:
        """Return an available target's estimates, by estimator name.

        "dm" shares the interval of "dr", and the others share that of "snips", extended to contain their values.
        """
        target, reward, intervals = estimator.target, estimator.reward, {}
        weights = estimator.weights if self.clip is None else np.minimum(estimator.weights, self.clip)
        if target.name in self.expected_rewards:
            predicted, expected = (
                select_masked_rows(values, target.row_mask)
                for values in (self.predicted_rewards, self.expected_rewards[target.name])
            )
            dr_interval = estimator.estimate_doubly_robust(predicted, expected)
            intervals["dm"] = dr_interval.extend_to_value(
                float(np.clip(estimate_direct(expected), *estimator.reward_range))
            )
            intervals["dr"] = dr_interval.extend_to_value(
                estimate_doubly_robust(weights, reward, predicted, expected)
            )
        for name in self.estimator_names[target.name]:
            if name not in intervals:
                intervals[name] = estimator.snips_interval.extend_to_value(
                    (estimate_ips if name == "ips" else estimate_snips)(weights, reward)
                )
        return intervals

    def _build_estimates(self, estimator: TargetEstimator) -> Iterator[Estimate]:
        target, reason = estimator.target, estimator.unavailable_reason
        intervals = {} if reason else self._compute_intervals(estimator)
        if intervals:
            self.recommended_intervals[target.name] = intervals[self._get_recommended_name(target)]
        logged_mean = float(estimator.reward.mean()) if intervals else None
        for name in self.estimator_names[target.name]:
            value, low, high = intervals.get(name) or (None, None, None)
            yield Estimate(
                target.name,
                name,
                value,
                low,
                high,
                recommended=name == self._get_recommended_name(target),
                rows=len(estimator.reward),
                effective_sample_size=estimator.effective_sample_size,
                largest_weight=estimator.largest_weight,
                steps=target.steps,
                refusal=f"cannot be estimated from this log: {reason}" if reason else None,
                logged=logged_mean,
                contextual=target.contextual,
            )

    def _build_differences(self) -> Iterator[Difference]:
        for estimator in self.available:
            if estimator.weight_bound <= 1 + 1e-9 and estimator.weights.min() >= 1 - 1e-9:
                # The target is the logging policy, so an estimated difference would be noise or rounding error.
                yield Difference(estimator.target.name, LOGGING_POLICY_NAME, 0.0, 0.0, 0.0)
                continue
            is_dr = self._get_recommended_name(estimator.target) == "dr"
            interval = self._compare_targets(estimator) if is_dr else estimator.estimate_gain_over_logging()
            if interval:
                yield Difference(
                    estimator.target.name, LOGGING_POLICY_NAME, *interval.add_margin(estimator.replay_margin)
                )
        intervals = self.recommended_intervals
        ranked = sorted(self.available, key=lambda estimator: -intervals[estimator.target.name].value)
        pairs = list(itertools.combinations(ranked, 2))
        for first, second in pairs if len(ranked) <= _MAX_PAIRWISE_TARGETS else pairs[: len(ranked) - 1]:
            if interval := self._compare_targets(first, second):
                value, low, high = interval.add_margin(math.hypot(first.replay_margin, second.replay_margin))
                if first.target.row_mask is None and second.target.row_mask is None:
                    # If both weight bounds are very large, the unpaired intervals are tighter than the paired one.
                    first_interval, second_interval = (
                        intervals[first.target.name],
                        intervals[second.target.name],
                    )
                    low = max(low, first_interval.low - second_interval.high)
                    high = min(high, first_interval.high - second_interval.low)
                yield Difference(
                    first.target.name,
                    second.target.name,
                    *ConfidenceInterval(value, low, high).extend_to_value(value),
                )

    def _compare_targets(self, *estimators: TargetEstimator) -> ConfidenceInterval | None:
        """Return one target's difference from the logging policy, or the difference between two targets.

        The result is None if the effective sample size on their common rows is too small.
        """
        masks = [
            estimator.target.row_mask for estimator in estimators if estimator.target.row_mask is not None
        ]
        common_rows = np.logical_and.reduce(masks) if masks else None
        is_dr = all(self._get_recommended_name(estimator.target) == "dr" for estimator in estimators)
        terms = []
        for estimator in estimators:
            expected = (
                select_masked_rows(self.expected_rewards[estimator.target.name], common_rows)
                if is_dr
                else np.zeros(0)
            )
            weights = select_masked_rows(estimator.target.weights, common_rows)
            terms.append(ComparisonTerms(weights, estimator.weight_bound, expected))
            if masks and compute_effective_sample_size(weights) < MIN_EFFECTIVE_SAMPLE_SIZE:
                return None
        second = terms[1] if len(terms) > 1 else None
        reward = select_masked_rows(self.dataset.reward, common_rows)
        predicted = select_masked_rows(self.predicted_rewards, common_rows) if is_dr else None
        return estimate_difference(terms[0], second, reward, predicted, self.dataset.reward_range, self.alpha)


def _subsample_weights(weights: FloatArray) -> FloatArray:
    """Return a sample of `weights` for the plot, which always includes the maximum."""
    if len(weights) <= 20_000:
        return weights
    return np.append(np.random.default_rng(0).choice(weights, 20_000), weights.max())
