"""Ridge regression that periodically refits its feature map and, by empirical Bayes, its prior.

The feature map is fitted to a reservoir sample of the rows, at geometrically growing intervals. The sufficient
statistics of the rows in the reservoir are then recomputed exactly. Those of the other rows are carried over by the
least-squares linear map from the old features to the new ones. `ridge_state` defines the symbols.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regretless.core.errors import InputError
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.policy_state import PolicyState
from regretless.models.base import ModelHeader
from regretless.models.linear.feature_map import FeatureMap, create_transformer, transform_rows
from regretless.models.linear.feature_map_fitting import (
    compute_input_relevances,
    compute_scaled_inputs,
    fit_feature_map,
)
from regretless.models.linear.hyperpriors import (
    ARM_OFFSET_GROUP,
    CONTEXT_GROUPS,
    DEFAULT_VARIANCES,
    INTERCEPT_GROUP,
    compute_log_hyperprior,
    get_feature_groups,
    update_group_variances,
)
from regretless.models.linear.ridge_regression import RidgeRegression
from regretless.models.linear.settings import RESERVOIR_CAPACITY, RidgeSettings
from regretless.numerics.blas_threads import limit_blas_threads

_ARM_COLUMN = 0  # Of `reservoir_outcomes`.
_PRIOR_ITERATION_COUNT = 3  # Fixed-point steps per refit.
_CONTEXT_PRIOR_LOG_ODDS = 1.0  # That the reward depends on the context.
_REFIT_GROWTH = 1.3  # The maximum ratio of the update counts at two consecutive refits.
_MIN_FEATURE_MAP_ROWS = 8  # Before this many updates, a refit changes only the prior.
_MAX_COLUMN_DELAY = 100  # A new column enters the feature map within this many updates.
_RELEVANCE_SAMPLE_SIZE = 400  # The maximum number of rows from which input relevances are computed.
_OUTLIER_FRACTION = 0.25  # The first row is an outlier if at most this fraction of the rows are like it.


def _compute_sufficient_statistics(
    features: FloatArray, model_starts: IntArray, rewards: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted G [model, feature, feature] and b [model, feature] of rows that are sorted by model.

    Model i has the rows from `model_starts[i]` to `model_starts[i + 1]`.
    """
    model_count, feature_count = len(model_starts) - 1, features.shape[1]
    gram, moment = (
        np.zeros((model_count, feature_count, feature_count)),
        np.zeros((model_count, feature_count)),
    )
    if np.any(weights != 1):
        features, rewards = features * np.sqrt(weights)[:, None], rewards * np.sqrt(weights)
    for index in np.flatnonzero(np.diff(model_starts)):
        rows = slice(model_starts[index], model_starts[index + 1])
        gram[index], moment[index] = features[rows].T @ features[rows], rewards[rows] @ features[rows]
    return gram, moment


def _get_symmetric_indices(size: int) -> IntArray:
    """Return the index [size, size] of each element of a symmetric matrix in its row-major lower triangle."""
    indices = np.arange(size)
    row, column = np.maximum.outer(indices, indices), np.minimum.outer(indices, indices)
    return row * (row + 1) // 2 + column


class AdaptiveRidgeRegression(RidgeRegression):
    """The reward model of the `auto` policy.

    Attributes:
        reservoir_rows: The array behind `RidgeState.reservoir_rows`, which survives a reallocation of the state.
        reservoir_outcomes: The array behind `RidgeState.reservoir_outcomes`.
        group_variances: The prior variance of each group of coefficients; see `hyperpriors`.
        context_probability: The posterior odds that the reward depends on the context, clipped to [1e-4, 1]. It
            multiplies the prior variance of every coefficient except the intercept.
        input_weights: The weight of each input in the feature map.
        refit_interval: The number of updates between two refits.
        fitted_column_counts: `column_count` and `arm_column_count` when the feature map was last fitted.
    """

    reservoir_capacity = RESERVOIR_CAPACITY
    scalar_fields = (*RidgeRegression.scalar_fields, "reservoir_size", "last_resize_update")

    def __init__(self, state: PolicyState, header: ModelHeader, settings: RidgeSettings) -> None:
        self.reservoir_rows = np.empty((self.reservoir_capacity, 0))
        self.reservoir_outcomes = np.empty((self.reservoir_capacity, 3))
        self.group_variances = DEFAULT_VARIANCES / 4
        self.context_probability = 1.0
        self.input_weights = np.empty(0)
        self.refit_interval, self.fitted_column_counts = 2, [0, 0]
        super().__init__(state, header, settings)
        header.next_refit = 1

    def compute_prior_precisions(self, feature_map: FeatureMap) -> FloatArray:
        groups = get_feature_groups(feature_map)
        return 1 / (
            self.group_variances[groups] * np.where(groups == INTERCEPT_GROUP, 1, self.context_probability)
        )

    def _attach_feature_map(self, feature_map: FeatureMap, first_new_feature: int) -> None:
        super()._attach_feature_map(feature_map, first_new_feature)
        model = self.ridge_state
        model.reservoir_rows, model.reservoir_column_count = self.reservoir_rows, self.reservoir_rows.shape[1]
        model.reservoir_outcomes = self.reservoir_outcomes
        model.arm_offset_precision = self.shared / self.group_variances[ARM_OFFSET_GROUP]

    def _read_reservoir(self, column_count: int, arm_column_count: int) -> FloatArray:
        """Return the reservoir in the layout of `ModelHeader.row`, with NaN beyond the given column counts."""
        stored_rows = self.reservoir_rows[: self.ridge_state.reservoir_size]
        rows = np.empty((self.ridge_state.reservoir_size, self.transformer.column_count))
        contexts, arm_features = rows[:, : self.column_count], rows[:, self.column_count :]
        contexts[:, :column_count] = stored_rows[:, :column_count]
        arm_features[:, :arm_column_count] = stored_rows[:, ::-1][:, :arm_column_count]
        contexts[:, column_count:] = arm_features[:, arm_column_count:] = np.nan
        return rows

    def _write_reservoir(self, rows: FloatArray, column_count: int, column_capacity: int) -> None:
        """Store `rows`, which start with `column_count` context columns, in a new array of `column_capacity`."""
        self.reservoir_rows = np.empty((self.reservoir_capacity, column_capacity))
        stored_rows = self.reservoir_rows[: len(rows)]
        stored_rows[:, :column_count] = rows[:, :column_count]
        stored_rows[:, ::-1][:, : rows.shape[1] - column_count] = rows[:, column_count:]

    def _find_featured_rows(self) -> Array:
        """Return whether each row of the reservoir has any arm feature."""
        arm_features = self._read_reservoir(self.column_count, self.arm_column_count)[:, self.column_count :]
        return np.any(~np.isnan(arm_features), axis=1)

    def _add_columns(self, column_count: int, arm_column_count: int) -> None:
        """Widen the reservoir and schedule a refit. The feature map ignores the new columns until then."""
        update_count, row_length = self.policy_state.update_count, column_count + arm_column_count
        if row_length > self.reservoir_rows.shape[1]:
            rows = self._read_reservoir(self.column_count, self.arm_column_count)
            self._write_reservoir(rows, self.column_count, row_length + self.transformer.column_count // 2)
        stored_rows = self.reservoir_rows[: self.ridge_state.reservoir_size]
        stored_rows[:, self.column_count : column_count] = np.nan
        stored_rows[:, ::-1][:, self.arm_column_count : arm_column_count] = np.nan
        self.column_count, self.arm_column_count = column_count, arm_column_count
        self.refit_interval = min(self.refit_interval, _MAX_COLUMN_DELAY)
        if self.settings.shared is None and arm_column_count and not update_count:
            self.shared = True
            self.allocate_state(self.feature_map, self.get_scalar_values())
            self.solve_posterior()
        self._attach_feature_map(self.feature_map, self.ridge_state.padded_feature_count)
        self.ridge_state.last_resize_update = update_count
        self.header.next_refit = min(self.header.next_refit, update_count + _MAX_COLUMN_DELAY)

    def reserve_columns(self, column_counts: list[IntArray]) -> None:
        """Do nothing: the refit schedule depends on the row at which each column appears."""

    def estimate_featured_rows(self) -> int:
        is_featured = self._find_featured_rows()
        return round(
            self.policy_state.update_count * np.count_nonzero(is_featured) / max(len(is_featured), 1)
        )

    def clear_arm(self, arm_index: int) -> None:
        super().clear_arm(arm_index)
        arm_indices = self.reservoir_outcomes[: self.ridge_state.reservoir_size, _ARM_COLUMN]
        arm_indices[arm_indices == arm_index] = -1

    @limit_blas_threads()
    def refit(self) -> None:
        update_count, old_attributes = self.policy_state.update_count, vars(self).copy()
        try:
            self.context_probability = 1.0
            if update_count >= _MIN_FEATURE_MAP_ROWS:
                self._revise_sharing()
                self._refit_feature_map()
            self._refit_prior()
        except (
            BaseException
        ):  # After KeyboardInterrupt the old model stays in use, and the refit is still due.
            vars(self).update(old_attributes)
            self.header.model_address = self.ridge_state.address
            raise
        self.refit_interval = min(2 * self.refit_interval, 1 + int((_REFIT_GROWTH - 1) * update_count))
        if self.policy_state.forgetting < 1:  # The scales may drift, so refit once per effective window.
            window_length = int(1 / (1 - self.policy_state.forgetting))
            self.refit_interval = min(self.refit_interval, max(5 * _MAX_COLUMN_DELAY, window_length))
        self.header.next_refit = update_count + self.refit_interval

    def _read_outcomes(self) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the model index (-1 for none), the reward and the weight of each row of the reservoir."""
        arm_indices, rewards, weights = self.reservoir_outcomes[: self.ridge_state.reservoir_size].T
        return (
            np.zeros(len(rewards), np.int64) if self.shared else arm_indices.astype(np.int64),
            rewards,
            weights,
        )

    def _revise_sharing(self) -> None:
        """Before the first feature map is fitted, reverse the choice of `shared` if an outlier row made it."""
        if (
            self.settings.shared is not None
            or self.fitted_column_counts != [0, 0]
            or self.ridge_state.reservoir_size != self.policy_state.update_count
        ):
            return
        if np.mean(self._find_featured_rows() == self.shared) > _OUTLIER_FRACTION:
            return
        self.shared = not self.shared
        try:
            self.validate_memory(self.column_count, self.arm_column_count)
        except InputError:
            self.shared = not self.shared
            return
        model_indices, rewards, weights = self._read_outcomes()
        has_model = model_indices >= 0
        self.allocate_state(
            self.feature_map, self.get_scalar_values()
        )  # `_refit_feature_map` computes G and b.
        for name, terms in ("sum_squared_rewards", weights * rewards**2), ("observation_count", weights):
            self.write_statistic(
                name, np.bincount(model_indices[has_model], terms[has_model], self.model_count)
            )

    def _refit_feature_map(self) -> None:
        """Fit a new feature map, convert the sufficient statistics to it, and solve the posterior.

        For the rows that are not in the reservoir, the new features are approximated by Mᵀφ, where M is the
        least-squares map from the old features to the new ones on the reservoir. So G becomes MᵀGM, and b becomes Mᵀb.
        """
        old_map, row_count = self.feature_map, self.ridge_state.reservoir_size
        rows = self._read_reservoir(self.column_count, self.arm_column_count)
        model_indices, rewards, weights = self._read_outcomes()
        relevances = {}
        if len(sample := np.flatnonzero(model_indices >= 0)[:: 1 + row_count // _RELEVANCE_SAMPLE_SIZE]):
            inputs = compute_scaled_inputs(old_map, rows[sample], self.column_count)
            coefficients = self.read_statistic("coefficients")[model_indices[sample]]
            relevances = compute_input_relevances(old_map, self.input_weights, inputs, coefficients)
        new_map, input_weights = fit_feature_map(
            rows,
            self.column_count,
            model_indices,
            rewards,
            relevances,
            self.policy_state.arm_count,
            self.shared,
        )

        order = np.argsort(model_indices, kind="stable")
        rows, transformer = rows[order], create_transformer(new_map, self.column_count, self.arm_column_count)
        model_starts = np.searchsorted(model_indices[order], range(self.model_count + 1))
        outcomes = model_starts, rewards[order], weights[order]
        new_features = transform_rows(transformer, rows)[:, : new_map.feature_count]
        gram, moment = _compute_sufficient_statistics(new_features, *outcomes)
        if self.policy_state.update_count > row_count:
            old_features = transform_rows(self.transformer, rows)[:, : old_map.feature_count]
            if self.fitted_column_counts != [self.column_count, self.arm_column_count]:
                # The earlier rows lacked the newer columns, so M is fitted with those columns missing.
                masked_rows = self._read_reservoir(*self.fitted_column_counts)[order]
                new_features = transform_rows(transformer, masked_rows)[:, : new_map.feature_count]
            normal_matrix = old_features.T @ old_features
            normal_matrix[np.diag_indices_from(normal_matrix)] *= 1 + 1e-8
            linear_map = np.linalg.solve(
                normal_matrix + 1e-8 * np.eye(len(normal_matrix)), old_features.T @ new_features
            )
            reservoir_gram, reservoir_moment = _compute_sufficient_statistics(old_features, *outcomes)
            old_gram = self.read_statistic("gram").take(_get_symmetric_indices(old_map.feature_count), axis=1)
            gram += linear_map.T @ (old_gram - reservoir_gram) @ linear_map
            moment += (self.read_statistic("moment") - reservoir_moment) @ linear_map

        lower_triangle = np.flatnonzero(np.tri(new_map.feature_count, dtype=bool))
        statistics = {
            "gram": gram.reshape(self.model_count, -1).take(lower_triangle, axis=1),
            "moment": moment,
        }
        statistics |= {
            name: self.read_statistic(name) for name in ("sum_squared_rewards", "observation_count")
        }
        self.fitted_column_counts = [self.column_count, self.arm_column_count]
        self.input_weights = input_weights
        self.allocate_state(new_map, self.get_scalar_values())
        for name, values in statistics.items():
            self.write_statistic(name, values)
        self.solve_posterior()

    def _refit_prior(self) -> None:
        """Move `group_variances` toward their posterior mode, and then set `context_probability`."""
        state, modes = self.policy_state, DEFAULT_VARIANCES
        if self.settings.has_bounded_rewards:  # Effects on a rare event's rate are small, even relative to σ.
            modes = modes * min(4 * (state.reward_sum.sum() + 0.5) / (state.reward_count.sum() + 1), 1.0) ** 2
        for _ in range(_PRIOR_ITERATION_COUNT):
            sum_squares, effective_counts = self._compute_group_statistics()
            self.group_variances = update_group_variances(
                self.group_variances, modes, sum_squares, effective_counts
            )
            self._apply_prior()
        groups = np.intersect1d(get_feature_groups(self.feature_map), CONTEXT_GROUPS)
        log_odds = (
            self._compute_log_bayes_factor()
            + compute_log_hyperprior(self.group_variances[groups], modes[groups])
            + _CONTEXT_PRIOR_LOG_ODDS
        )
        if log_odds < 0:
            self.context_probability = max(math.exp(log_odds), 1e-4)
            self._apply_prior()

    def _apply_prior(self) -> None:
        model, feature_map = self.ridge_state, self.feature_map
        model.prior_precisions[: feature_map.feature_count] = self.compute_prior_precisions(feature_map)
        model.arm_offset_precision = self.shared / self.group_variances[ARM_OFFSET_GROUP]
        self.solve_posterior()

    def _compute_group_statistics(self) -> tuple[FloatArray, FloatArray]:
        """Return each group's Σ θ² / σ² and effective number of parameters, and update `intercept_prior_mean`.

        A coefficient counts as 1 - posterior variance / prior variance parameters. The prior mean of the intercepts
        moves to its empirical-Bayes estimate, which costs their group one degree of freedom.
        """
        model, state = self.ridge_state, self.policy_state
        groups, feature_count = get_feature_groups(self.feature_map), self.feature_map.feature_count
        variance_sums = self.sum_coefficient_variances(0, self.model_count)
        effective_counts = np.maximum(
            self.model_count - variance_sums * model.prior_precisions[:feature_count], 0
        )
        coefficients = self.read_statistic("coefficients")[model.observation_count > 0]
        if len(coefficients) and effective_counts[0] > 1e-9:
            mean_intercept = coefficients[:, 0].mean()
            model.intercept_prior_mean += (
                (mean_intercept - model.intercept_prior_mean) * len(coefficients) / effective_counts[0]
            )
            coefficients[:, 0] -= mean_intercept
            effective_counts[0] *= 1 - 1 / len(coefficients)
        sum_squares = np.bincount(groups, np.sum(coefficients**2, axis=0), len(DEFAULT_VARIANCES))
        group_counts = np.bincount(groups, effective_counts, len(DEFAULT_VARIANCES))
        if self.shared:  # `set_arm_prediction` describes the arms' random intercepts.
            precisions = state.reward_count + model.arm_offset_precision
            sum_squares[ARM_OFFSET_GROUP] = np.sum((state.arm_fields[: state.arm_count] / precisions) ** 2)
            group_counts[ARM_OFFSET_GROUP] = np.sum(state.reward_count / precisions)
        sum_squares = np.minimum(sum_squares, 1e12 * model.noise_variance) / model.noise_variance
        return sum_squares, group_counts.astype(np.float64)

    def _compute_log_bayes_factor(self) -> float:
        """Return the log Bayes factor of the models against intercept-only models.

        It is half of the reduction in the residual sum of squares divided by σ², plus the log Occam factor: half
        of Σ log(W[i, i]² Λ[i]) over the features after the intercept.
        """
        model, feature_count = self.ridge_state, self.feature_map.feature_count
        diagonals = self.get_diagonals("inverse_factor")[:, 1:]
        prior_moment = model.prior_precisions[0] * model.intercept_prior_mean
        explained = (self.read_statistic("moment")[:, 0] + prior_moment) ** 2 / (
            model.observation_count + model.prior_precisions[0]
        )
        null_residual_sums = model.sum_squared_rewards + prior_moment * model.intercept_prior_mean - explained
        reduction = np.sum(null_residual_sums - model.residual_sum_squares) / model.noise_variance
        return float(reduction + np.sum(np.log(diagonals**2 * model.prior_precisions[1:feature_count]))) / 2

    def get_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        values, arrays = super().get_state()
        values |= {
            "kept": self.ridge_state.reservoir_size,
            "due": self.header.next_refit,
            "widened": self.ridge_state.last_resize_update,
            "trust": self.context_probability,
            "interval": self.refit_interval,
            "fitted": list(self.fitted_column_counts),
        }
        arrays |= {
            "memory": self._read_reservoir(self.column_count, self.arm_column_count),
            "outcomes": self.reservoir_outcomes[: self.ridge_state.reservoir_size].copy(),
            "variances": self.group_variances.copy(),
            "weights": self.input_weights.copy(),
        }
        return values, arrays

    def set_state(self, values: Mapping[str, Any], arrays: Mapping[str, Array], origins: IntArray) -> None:
        if "memory" in arrays:  # Otherwise the state is not adaptive, and the base class rejects it.
            row_count, row_length = values["kept"], values["columns"] + values["arm_columns"]
            self._write_reservoir(
                arrays["memory"].reshape(row_count, row_length), values["columns"], row_length
            )
            self.reservoir_outcomes[:row_count] = arrays["outcomes"]
            old_indices = self.reservoir_outcomes[:row_count, _ARM_COLUMN].astype(np.int64)
            # The extra last element maps -1, a removed arm, to itself.
            new_indices = np.full(max(old_indices.max(initial=0), origins.max()) + 2, -1)
            new_indices[origins[origins >= 0]] = np.flatnonzero(origins >= 0)
            self.reservoir_outcomes[:row_count, _ARM_COLUMN] = new_indices[old_indices]
            self.group_variances, self.input_weights = arrays["variances"], arrays["weights"]
            self.context_probability, self.refit_interval = values["trust"], values["interval"]
            self.fitted_column_counts = values["fitted"]
        super().set_state(values, arrays, origins)
        self.ridge_state.reservoir_size, self.ridge_state.last_resize_update = (
            values["kept"],
            values["widened"],
        )
        self.header.next_refit = values["due"]
