"""The Python side of a ridge model: it allocates, resizes, saves and restores the `RidgeState`."""

import bisect
import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regretless.core.errors import InputError
from regretless.core.types import Array, FloatArray, IntArray
from regretless.engine.policy_state import PolicyKernel, PolicyState
from regretless.jit.native_struct import get_entry_point, get_kernel_address
from regretless.models.base import ModelHeader, OutcomeBatch, RewardModel
from regretless.models.linear.batch_predict import open_tiled_batch
from regretless.models.linear.batch_update import accumulate_rows, should_accumulate
from regretless.models.linear.feature_map import (
    FeatureMap,
    create_linear_feature_map,
    create_transformer,
    extend_feature_map,
)
from regretless.models.linear.predict_kernels import predict_rewards, predict_with_arm_features
from regretless.models.linear.ridge_state import RidgeState
from regretless.models.linear.settings import RidgeSettings
from regretless.models.linear.state_validation import FEATURE_MAP_KEYS, MODEL_ARRAY_KEYS
from regretless.models.linear.update_kernels import estimate_noise_variance, solve_posteriors, sum_variances
from regretless.numerics.inverse_cholesky import (
    TILE_SIZE,
    get_diagonal_indices,
    get_factorization_scratch_length,
    get_lower_triangle_indices,
    get_packed_length,
    round_up_to_band,
)

# The per-model fields of `RidgeState`, with the number of feature axes of each: 2 for a packed matrix.
_FEATURE_AXIS_COUNTS = {
    "gram": 2,
    "moment": 1,
    "sum_squared_rewards": 0,
    "observation_count": 0,
    "inverse_factor": 2,
    "coefficients": 1,
    "residual_sum_squares": 0,
}
_STORED_KEYS = dict(zip(_FEATURE_AXIS_COUNTS, MODEL_ARRAY_KEYS, strict=True))
_MIN_EXTRA_CAPACITY = 256  # The minimum spare features that a reallocation adds, summed over all models.
_DISCOUNT_STEP = (
    0.02  # Each discount needs a solve, so forgetting is deferred until it amounts to this fraction.
)


class RidgeRegression(RewardModel):
    """Ridge regression on the unscaled columns. `RewardModel` documents the methods that it implements.

    Attributes:
        ridge_state: The native state, which `allocate_state` replaces.
        feature_map: The feature map of the current columns.
        transformer: The native form of the feature map.
    """

    reservoir_capacity = 0
    # The scalar fields of `RidgeState` that must survive a reallocation.
    scalar_fields: tuple[str, ...] = ("reward_offset", "intercept_prior_mean")

    def __init__(self, state: PolicyState, header: ModelHeader, settings: RidgeSettings) -> None:
        self.policy_state, self.header, self.settings = state, header, settings
        self._is_solve_deferred = False
        self.column_count, self.arm_column_count, self.shared = 0, 0, bool(settings.shared)
        max_axis_count = 1 if settings.diagonal else 2
        self._axis_counts = {name: min(count, max_axis_count) for name, count in _FEATURE_AXIS_COUNTS.items()}
        self.validate_memory(0, 0)
        self.allocate_state(
            create_linear_feature_map([], [], [(0, 0)] * settings.has_intercept),
            {"intercept_prior_mean": settings.intercept_prior_mean},
        )
        self.solve_posterior()

    @property
    def model_count(self) -> int:
        return 1 if self.shared else self.policy_state.arm_count

    def compute_prior_precisions(self, feature_map: FeatureMap) -> FloatArray:
        """Return the ridge penalty of each feature of `feature_map`."""
        return np.full(feature_map.feature_count, self.settings.penalty)

    def allocate_state(
        self, feature_map: FeatureMap, scalars: Mapping[str, float], extra_capacity: int = 0
    ) -> None:
        """Attach a new `RidgeState` without data, with the fields in `scalars` and `extra_capacity` spare features."""
        state, settings, model_count = self.policy_state, self.settings, self.model_count
        capacity = round_up_to_band(feature_map.feature_count + extra_capacity)
        matrix_length = capacity if settings.diagonal else get_packed_length(capacity)
        model = RidgeState(
            **dict.fromkeys(("prior_precisions", "gain"), capacity),
            **dict.fromkeys(
                ("sum_squared_rewards", "residual_sum_squares", "observation_count"), model_count
            ),
            **dict.fromkeys(("moment", "coefficients"), model_count * capacity),
            **dict.fromkeys(("gram", "inverse_factor"), model_count * matrix_length),
            features=TILE_SIZE * capacity,
            nonzero_indices=capacity + 1,
            whitened=capacity * (state.arm_count if settings.samples_jointly else 1),
            scratch=get_factorization_scratch_length(capacity),
        )
        model.feature_capacity, model.model_count, model.is_shared = capacity, model_count, self.shared
        model.matrix_length, model.is_diagonal = matrix_length, settings.diagonal
        model.computes_std, model.samples_jointly = settings.computes_std, settings.samples_jointly
        model.solve_address = get_kernel_address(solve_posteriors)
        if state.forgetting < 1:
            model.discount_interval = max(1, int(math.log1p(-_DISCOUNT_STEP) / math.log(state.forgetting)))
        model.known_noise_variance = -1 if settings.noise_std is None else settings.noise_std**2
        # 0.25 is the maximum variance on [0, 1]. An adaptive model assumes no scale for unbounded rewards.
        model.prior_noise_variance = (
            0.25 if settings.has_bounded_rewards else 1e-200 if settings.adaptive else 1.0
        )
        model.reservoir_capacity, model.prior_precisions[:] = self.reservoir_capacity, 1
        model.centers_rewards = settings.adaptive and not settings.has_bounded_rewards
        for name, value in scalars.items():
            setattr(model, name, value)
        self.ridge_state, self.header.model_address = model, model.address
        self._attach_feature_map(feature_map, 0)

    def _attach_feature_map(self, feature_map: FeatureMap, first_new_feature: int) -> None:
        """Use `feature_map` with the current column counts. Features from `first_new_feature` start at the prior."""
        model = self.ridge_state
        transformer = create_transformer(feature_map, self.column_count, self.arm_column_count)
        size = transformer.padded_feature_count
        self.feature_map = self._full_feature_map = feature_map
        self.transformer, model.transformer_address, model.padded_feature_count = (
            transformer,
            transformer.address,
            size,
        )
        self.policy_state.predict_address = get_kernel_address(self._get_predict_kernel())
        if first_new_feature < size:
            model.prior_precisions[: feature_map.feature_count] = self.compute_prior_precisions(feature_map)
            new_features = slice(first_new_feature, size)
            diagonal = self._get_diagonal_indices(size)[new_features]
            self._get_view("inverse_factor")[:, diagonal] = model.prior_precisions[new_features] ** -0.5

    def _get_diagonal_indices(self, size: int) -> IntArray:
        return np.arange(size) if self.settings.diagonal else get_diagonal_indices(size)

    def _get_predict_kernel(self) -> PolicyKernel:
        return predict_with_arm_features if self.arm_column_count else predict_rewards

    def predict(self) -> tuple[FloatArray, FloatArray]:
        state, model = self.policy_state, self.ridge_state
        model.computes_std = True
        get_entry_point(self._get_predict_kernel())(state.address)
        model.computes_std = self.settings.computes_std
        # Report the uncertainty for the estimated noise variance, even if the policy uses a fixed one.
        noise_variance = (model.prior_noise_variance + model.residual_sum_squares.sum()) / (
            1 + model.observation_count.sum()
        )
        return state.posterior_mean.copy(), state.posterior_std * math.sqrt(
            noise_variance / model.noise_variance
        )

    def _get_view(self, name: str) -> FloatArray:
        """Return a writable view [model, element] of a per-model field, including its spare capacity."""
        return getattr(self.ridge_state, name).reshape(self.ridge_state.model_count, -1)

    def read_statistic(self, name: str) -> FloatArray:
        """Return a copy [model, …] of a per-model field. A matrix is its lower triangle in row-major order."""
        view, feature_count = self._get_view(name), self.feature_map.feature_count
        if self._axis_counts[name] == 2:
            return view.take(get_lower_triangle_indices(feature_count), axis=1)
        return view[:, slice(feature_count) if self._axis_counts[name] else 0].copy()

    def write_statistic(self, name: str, values: FloatArray, models: Array | slice = slice(None)) -> None:
        """Set a per-model field from `values` in the layout of `read_statistic`, for the `models` selected."""
        view, feature_count = self._get_view(name), self.feature_map.feature_count
        if self._axis_counts[name] == 2:
            indices = get_lower_triangle_indices(feature_count)
            for model_index, triangle in zip(np.arange(len(view))[models], values, strict=True):
                view[model_index][indices] = triangle
        else:
            view[models, slice(feature_count) if self._axis_counts[name] else 0] = values

    def get_diagonals(self, name: str) -> FloatArray:
        """Return the diagonals [model, feature] of "gram" or "inverse_factor"."""
        return self._get_view(name)[:, self._get_diagonal_indices(self.feature_map.feature_count)]

    def sum_coefficient_variances(self, start: int, stop: int) -> FloatArray:
        """Return each coefficient's posterior variance divided by σ², summed over models `start` to `stop`."""
        get_entry_point(sum_variances)(self.ridge_state.address, start, stop)
        return self.ridge_state.gain[: self.feature_map.feature_count].copy()

    def get_scalar_values(self) -> dict[str, float]:
        return {name: getattr(self.ridge_state, name) for name in self.scalar_fields}

    def estimate_bytes(self, column_count: int, arm_column_count: int, *, keep_sharing: bool = False) -> int:
        # The first row decides whether a model with `shared=None` is shared.
        settings = (
            self.settings._replace(shared=self.shared)
            if keep_sharing or self.policy_state.update_count
            else self.settings
        )
        return settings.estimate_bytes(self.policy_state.arm_count, column_count, arm_column_count)

    def resize(self, column_count: int, arm_column_count: int) -> None:
        if (column_count, arm_column_count) != (self.column_count, self.arm_column_count):
            self._add_columns(column_count, arm_column_count)

    def _add_columns(self, column_count: int, arm_column_count: int) -> None:
        """Grow to these column counts.

        Without arm features, `_full_feature_map` and the transformer are built for the whole capacity and then
        truncated, so a column that fits changes only a few counts.
        """
        if arm_column_count or column_count > len(self._full_feature_map.source_columns):
            self._extend_features(column_count, arm_column_count)
        if not arm_column_count:
            model, transformer = self.ridge_state, self.transformer
            self.feature_map = self._full_feature_map.truncate_inputs(column_count)
            self.column_count = transformer.column_count = transformer.input_count = column_count
            transformer.term_count = term_count = len(self.feature_map.term_inputs)
            model.padded_feature_count = transformer.padded_feature_count = round_up_to_band(term_count)

    def _extend_features(self, column_count: int, arm_column_count: int) -> None:
        """Attach an extended feature map, reallocating the state if it exceeds the capacity."""
        old_feature_count = self.feature_map.feature_count
        feature_map = extend_feature_map(self.feature_map, column_count, arm_column_count, self.shared)
        self.column_count, self.arm_column_count = column_count, arm_column_count
        if feature_map.feature_count > self.ridge_state.feature_capacity:
            old_arrays = {name: self._get_view(name) for name in _FEATURE_AXIS_COUNTS}
            scalars = self.get_scalar_values() | {"noise_variance": self.ridge_state.noise_variance}
            # If columns appear after the first row, more usually follow, so the capacity then grows geometrically.
            extra_capacity = max(old_feature_count // 2, _MIN_EXTRA_CAPACITY // self.model_count)
            self.allocate_state(feature_map, scalars, extra_capacity if old_feature_count > 1 else 0)
            for name, array in old_arrays.items():  # A packed matrix is a prefix of any larger one.
                self._get_view(name)[:, : array.shape[1]] = array
        if not arm_column_count:
            self.column_count += self.ridge_state.feature_capacity - feature_map.feature_count
            feature_map = extend_feature_map(feature_map, self.column_count, 0, False)
        self._attach_feature_map(feature_map, old_feature_count)

    def open_prediction_batch(self, row_count: int) -> contextlib.AbstractContextManager[int]:
        return open_tiled_batch(
            self.policy_state, self.header, self.ridge_state, row_count, self._compute_precisions
        )

    def _compute_precisions(self) -> FloatArray:
        return (
            self.get_diagonals("gram") + self.ridge_state.prior_precisions[: self.feature_map.feature_count]
        )

    def reserve_columns(self, column_counts: list[IntArray]) -> None:
        """Add all columns now, since an unscaled feature map treats a missing column as 0.

        Arm feature columns are added in order of appearance, which decides the interactions of a shared model.
        """
        while self.arm_column_count < column_counts[1][-1]:
            row = bisect.bisect_right(column_counts[1], self.arm_column_count)
            self.resize(*(int(counts[row]) for counts in column_counts))
        self.resize(*(int(counts[-1]) for counts in column_counts))

    def update_batch(self, batch: OutcomeBatch, start: int, stop: int) -> None:
        if self._is_solve_deferred or should_accumulate(self.ridge_state, stop - start):
            self._is_solve_deferred = True
            accumulate_rows(self.policy_state, self.ridge_state, batch, start, stop)
        else:
            super().update_batch(batch, start, stop)

    def flush_updates(self) -> None:
        if self._is_solve_deferred:
            self.solve_posterior()
            self._is_solve_deferred = False

    def estimate_featured_rows(self) -> int:
        if self.shared or not self.arm_column_count:
            return super().estimate_featured_rows()
        # A single row with arm features affects one arm's model, so two affected models indicate regular use.
        is_arm_term = np.isin(
            self.feature_map.term_inputs[:, 0], 1 + np.flatnonzero(self.feature_map.source_columns < 0)
        )
        has_arm_features = self.get_diagonals("gram")[:, is_arm_term].any(axis=1)
        return self.policy_state.update_count if has_arm_features.sum() > 1 else 1

    def solve_posterior(self) -> None:
        get_entry_point(solve_posteriors)(self.ridge_state.address)

    def clear_arm(self, arm_index: int) -> None:
        if not self.shared:
            for name in _FEATURE_AXIS_COUNTS:
                self._get_view(name)[arm_index] = 0
            model = self.ridge_state
            diagonal = self._get_diagonal_indices(model.feature_capacity)
            self._get_view("inverse_factor")[arm_index, diagonal] = model.prior_precisions**-0.5
            self._get_view("coefficients")[arm_index, 0] = model.intercept_prior_mean
            get_entry_point(estimate_noise_variance)(model.address)

    def get_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {key: self.read_statistic(name) for name, key in _STORED_KEYS.items()}
        arrays |= dict(zip(FEATURE_MAP_KEYS, list[Array](self.feature_map), strict=True))
        arrays["ridge"] = self.ridge_state.prior_precisions[: self.feature_map.feature_count].copy()
        values = {
            "columns": self.column_count,
            "arm_columns": self.arm_column_count,
            "shared": self.shared,
            "origin": self.ridge_state.reward_offset,
            "centre": self.ridge_state.intercept_prior_mean,
            "kind": self.settings.stored_kind,
        }
        return values, arrays

    def set_state(self, values: Mapping[str, Any], arrays: Mapping[str, Array], origins: IntArray) -> None:
        is_compatible = values["kind"] == self.settings.stored_kind
        if not is_compatible or self.settings.shared not in (None, values["shared"]):
            raise InputError(
                "the new policy's model differs from this bandit's in `shared`, `intercept`, `diagonal` or its use "
                "of `auto`, so the learned statistics would be lost; create a new bandit and warm-start it from the log"
            )
        self.column_count, self.arm_column_count = values["columns"], values["arm_columns"]
        self.shared = values["shared"]
        self.validate_memory(self.column_count, self.arm_column_count)
        feature_map = FeatureMap(*(arrays[key] for key in FEATURE_MAP_KEYS))
        self.allocate_state(feature_map, {})
        self.ridge_state.reward_offset = values["origin"]
        self.ridge_state.intercept_prior_mean = values["centre"]
        origins = np.zeros(1, np.int64) if self.shared else origins
        self._get_view("coefficients")[:, 0] = values["centre"]  # The prior mean, which new arms keep.
        for name, key in _STORED_KEYS.items():
            self.write_statistic(name, arrays[key][origins[origins >= 0]], origins >= 0)
        get_entry_point(estimate_noise_variance)(self.ridge_state.address)
        is_same_prior = (
            np.array_equal(arrays["ridge"], self.compute_prior_precisions(feature_map))
            and values["centre"] == self.settings.intercept_prior_mean
        )
        if not (is_same_prior or self.settings.adaptive):
            self.ridge_state.intercept_prior_mean = self.settings.intercept_prior_mean
            self.solve_posterior()
