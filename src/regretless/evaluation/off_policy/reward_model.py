"""Cross-fitted reward predictions: each row is predicted by a model that was trained on the other folds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
lazy from sklearn.base import clone, is_classifier

from regretless.core.config import resolve_class
from regretless.core.errors import InputError, format_option
from regretless.core.memory_limits import require_memory
from regretless.core.types import Array, FloatArray
from regretless.evaluation.data.design_matrix import MAX_DESIGN_COLUMNS, DesignMatrix
from regretless.evaluation.data.logged_dataset import LoggedDataset
from regretless.evaluation.off_policy.importance_weights import WeightedTarget
from regretless.jit.decorators import jit_entry

_FOLD_COUNT = 3
_MIN_BLAS_FEATURES = 80  # With this many non-zero features, BLAS is faster than the row-wise kernel.
_PENALTIES = (1.0, 10.0, 100.0, 1e3, 1e4, 1e6)

_Block = tuple[int, int, int]  # Start row, stop row and fold.
# Maps a block and its features to the predictions for its logged arms, then to each target's expected rewards.
_BlockPredictor = Callable[[_Block, Array], Iterable[FloatArray]]


class SklearnEstimator(Protocol):
    """A regressor or classifier with scikit-learn's interface."""

    def fit(self, features: Array, rewards: FloatArray, /) -> object: ...

    def predict(self, features: Array, /) -> Array: ...


def cross_fit_rewards(
    dataset: LoggedDataset, targets: Sequence[WeightedTarget], model: SklearnEstimator | None = None
) -> list[FloatArray]:
    """Return the predictions [row] for the logged arms, followed by the expected rewards [row] of each target.

    If `model` is None, ridge regression is used.
    """
    row_count, arm_count = len(dataset), len(dataset.labels)
    contexts = dataset.build_context_frame() if dataset.build_context_frame else pl.DataFrame()
    # Ridge regression stores one Gram matrix per arm and fold, so more arms allow fewer columns.
    design_matrix = DesignMatrix(contexts, int(np.clip((4e6 / arm_count) ** 0.5, 2, MAX_DESIGN_COLUMNS)))
    # Short blocks are assigned to folds round-robin, so that each fold covers every period of a drifting log.
    row_width = max(design_matrix.column_count, 32, 0 if model is None else arm_count)
    block_size = int(np.clip(row_count // (10 * _FOLD_COUNT), 1, 2**21 // row_width))
    blocks = [
        (start, min(start + block_size, row_count), index % _FOLD_COUNT)
        for index, start in enumerate(range(0, row_count, block_size))
    ]
    predict = (
        _fit_ridge_model(dataset, targets, design_matrix, blocks)
        if model is None
        else _fit_custom_model(model, dataset, targets, design_matrix, blocks)
    )
    results = [np.empty(row_count) for _ in range(1 + len(targets))]
    for start, stop, fold in blocks:
        predictions = predict((start, stop, fold), design_matrix.get_rows(start, stop))
        for result, values in zip(results, predictions, strict=True):
            result[start:stop] = values
    return results


def _fit_ridge_model(
    dataset: LoggedDataset,
    targets: Sequence[WeightedTarget],
    design_matrix: DesignMatrix,
    blocks: list[_Block],
) -> _BlockPredictor:
    """Fit a ridge model pooled over all arms, and then one per arm that is shrunk towards the pooled model."""
    arm_count, column_count = len(dataset.labels), design_matrix.column_count
    mean_reward = dataset.reward.mean()
    grams = np.zeros((_FOLD_COUNT, arm_count, column_count, column_count))
    moments = np.zeros((_FOLD_COUNT, arm_count, column_count))
    for start, stop, fold in blocks:
        chosen_arms, centred_reward = (
            dataset.chosen_arms[start:stop],
            dataset.reward[start:stop] - mean_reward,
        )
        features = design_matrix.get_rows(start, stop)
        accumulate = (
            _accumulate_normal_equations
            if np.count_nonzero(features[0]) < _MIN_BLAS_FEATURES
            else _accumulate_normal_equations_blas
        )
        accumulate(features, chosen_arms, centred_reward, grams[fold], moments[fold])
    pooled = _solve_cross_validated(
        grams.sum(axis=1, keepdims=True), moments.sum(axis=1, keepdims=True), None
    )
    coefficients = np.ascontiguousarray(_solve_cross_validated(grams, moments, pooled))
    coefficients[..., 0] += mean_reward

    def predict(block: _Block, features: Array) -> Iterator[FloatArray]:
        start, stop, fold = block
        yield np.einsum("ij,ij->i", features, coefficients[fold][dataset.chosen_arms[start:stop]])
        for target in targets:
            yield target.compute_expected_rewards(dataset.eligible_sets, start, features, coefficients[fold])

    return predict


def _solve_cross_validated(
    grams: FloatArray, moments: FloatArray, prior_mean: FloatArray | None
) -> FloatArray:
    """Return ridge coefficients [fold, arm, feature], each fitted to the other folds.

    The penalties are those of `_PENALTIES` with the lowest squared error on the held-out folds.

    Args:
        grams: XᵀX, as [fold, arm, feature, feature].
        moments: Xᵀy, as [fold, arm, feature].
        prior_mean: The coefficients to shrink towards, broadcast to the shape of `moments`. None for 0.
    """
    training_grams, training_moments = grams.sum(axis=0) - grams, moments.sum(axis=0) - moments
    prior_mean = np.zeros_like(moments) if prior_mean is None else prior_mean
    residual_moments = training_moments[..., None] - training_grams @ prior_mean[..., None]

    def fit(*penalties: float) -> tuple[float, FloatArray]:
        """Fit the first `len(penalties)` coefficients. Return the held-out error, up to a constant, and the fit."""
        free, coefficients = slice(len(penalties)), np.broadcast_to(prior_mean, moments.shape).copy()
        penalised = training_grams[..., free, free] + np.diag(penalties)
        coefficients[..., free] += np.linalg.solve(penalised, residual_moments[..., free, :])[..., 0]
        error = (coefficients * ((grams @ coefficients[..., None])[..., 0] - 2 * moments)).sum()
        return float(error), coefficients

    # The intercept and the slopes have separate penalties, since arms often differ only in their intercepts.
    intercept_penalty, slope_count = min(_PENALTIES, key=lambda penalty: fit(penalty)[0]), grams.shape[-1] - 1
    fits = (fit(intercept_penalty, *[penalty] * slope_count) for penalty in _PENALTIES)
    return min(fits, key=lambda result: result[0])[1]


def _accumulate_normal_equations_blas(
    features: Array, chosen_arms: Array, reward: FloatArray, grams: FloatArray, moments: FloatArray
) -> None:
    """Like `_accumulate_normal_equations`, with one matrix product per arm."""
    for arm in np.unique(chosen_arms):
        arm_rows = features[row_mask := chosen_arms == arm].astype(np.float64)
        grams[arm] += arm_rows.T @ arm_rows
        moments[arm] += reward[row_mask] @ arm_rows


@jit_entry(allocates=True, fastmath="contract")
def _accumulate_normal_equations(
    features: Array, chosen_arms: Array, reward: FloatArray, grams: FloatArray, moments: FloatArray
) -> None:
    """For each row x of `features`, add x xᵀ to `grams[arm]` and reward × x to `moments[arm]`, in float64."""
    x = np.empty(features.shape[1])
    for row in range(len(chosen_arms)):
        arm = chosen_arms[row]
        for i in range(len(x)):
            x[i] = features[row, i]
        for i in range(len(x)):
            value = x[i]
            if value != 0:
                moments[arm, i] += value * reward[row]
                for j in range(len(x)):
                    grams[arm, i, j] += value * x[j]


def resolve_model(model: SklearnEstimator | type[SklearnEstimator] | str | None) -> SklearnEstimator | None:
    """Return an estimator instance for `model`: an instance, a class or a "module.Class" string."""
    if isinstance(model, str) and "." not in model:
        raise InputError(f"unknown model {model!r}; use an import path, such as sklearn.linear_model.Ridge")
    resolved: Any = resolve_class(model, "model", {}, allow_import=True) if isinstance(model, str) else model
    if resolved is not None and not (hasattr(resolved, "fit") and hasattr(resolved, "predict")):
        raise InputError(
            f"model must have scikit-learn's fit and predict methods, and {resolved!r:.60} does not"
        )
    try:
        estimator: SklearnEstimator | None = resolved() if isinstance(resolved, type) else resolved
    except TypeError as error:
        raise InputError(
            f"{resolved.__name__} needs arguments; construct it in Python and pass it as model="
        ) from error
    return estimator


def _fit_custom_model(
    model: SklearnEstimator,
    dataset: LoggedDataset,
    targets: Sequence[WeightedTarget],
    design_matrix: DesignMatrix,
    blocks: list[_Block],
) -> _BlockPredictor:
    """Fit one clone of `model` per fold, to the context features and a one-hot arm. `model` is not modified."""
    arm_count = len(dataset.labels)
    uses_probabilities = hasattr(model, "__sklearn_tags__") and is_classifier(model)
    required_bytes = 8 * len(dataset) * (design_matrix.column_count + arm_count)
    require_memory(
        required_bytes,
        "the reward model's features",
        f"omit {format_option('model')} to use the built-in model, or use fewer rows",
    )
    if uses_probabilities and not (hasattr(model, "predict_proba") and np.isin(dataset.reward, (0, 1)).all()):
        raise InputError("a classifier needs predict_proba and rewards of 0 or 1; pass a regressor instead")

    def append_one_hot_arms(features: Array, arms: Array | int) -> Array:
        one_hot = np.zeros((len(features), arm_count), np.float32)
        one_hot[np.arange(len(features)), arms] = 1
        return np.hstack([features[:, 1:], one_hot])  # The one-hot columns replace the intercept.

    def fit_other_folds(fold: int) -> Callable[[Array], FloatArray]:
        row_ranges = [(start, stop) for start, stop, block_fold in blocks if block_fold != fold]
        x = np.vstack(
            [
                append_one_hot_arms(design_matrix.get_rows(start, stop), dataset.chosen_arms[start:stop])
                for start, stop in row_ranges
            ]
        )
        y = np.concatenate([dataset.reward[start:stop] for start, stop in row_ranges])
        if y.min() == y.max():  # A classifier cannot be fitted to one class.
            return lambda features: np.full(len(features), y[0])
        estimator = clone(model, safe=False)
        try:
            estimator.fit(x, y)
        except ValueError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the model could not be fitted: {cause}; choose another") from error
        return (
            (lambda features: estimator.predict_proba(features)[:, 1])
            if uses_probabilities
            else estimator.predict
        )

    fold_predictors = [fit_other_folds(fold) for fold in range(_FOLD_COUNT)]

    def predict(block: _Block, features: Array) -> Iterator[FloatArray]:
        start, stop, fold = block
        predictions = np.column_stack(
            [fold_predictors[fold](append_one_hot_arms(features, arm)) for arm in range(arm_count)]
        ).astype(float)
        if not np.isfinite(predictions).all():
            raise InputError("the model predicted a reward that is not a finite number; choose another")
        predictions = predictions.clip(*dataset.reward_range)
        yield predictions[np.arange(len(features)), dataset.chosen_arms[start:stop]]
        for target in targets:
            yield target.compute_expected_rewards(dataset.eligible_sets, start, predictions)

    return predict
