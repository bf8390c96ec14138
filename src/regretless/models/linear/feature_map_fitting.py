"""Fits a feature map to a sample of rows: robust scaling, input selection, interactions and Nyström components.

`feature_map` defines rows, inputs, terms and components.
"""

from collections.abc import Mapping

import numpy as np

from regretless.core.types import FloatArray, IntArray
from regretless.models.linear.feature_map import (
    CENTER,
    GAIN,
    LANDMARK_BLOCK_SIZE,
    LOG_THRESHOLD,
    MISSING_VALUE,
    OFFSET,
    SCALE,
    FeatureMap,
    create_linear_feature_map,
    create_transformer,
    transform_rows,
)
from regretless.numerics.inverse_cholesky import BAND_SIZE

# Identifies an input across refits: its source column, and True for its value or False for its presence indicator.
type InputKey = tuple[int, bool]

MAX_INPUTS = 192
_MAX_INTERACTIONS = 128
_MAX_LANDMARKS = 192
_MAX_COMPONENTS = 96
TOTAL_INPUT_VARIANCE = 0.25  # The sum of the inputs' variances, which sets the kernel's length scale.
_RELEVANCE_PRIOR_ROWS = 100  # At this many rows per model, estimated relevances are shrunk halfway to 1.
_MIN_SHRINKAGE = (
    0.03  # The minimum squared weight of an input, so that a later refit can still find it relevant.
)
_DEFAULT_LOG_THRESHOLD = 2.0  # In standard deviations.


def get_max_component_count(arm_count: int) -> int:
    """Return the maximum number of Nyström components. It falls with `arm_count` to bound a decision's cost."""
    return int(min(_MAX_COMPONENTS, max(16, 500 / arm_count**0.5)))


def _get_input_keys(feature_map: FeatureMap) -> list[InputKey]:
    is_value = feature_map.scaling_parameters[:, SCALE] != 0
    return list(zip(feature_map.source_columns.tolist(), is_value.tolist(), strict=True))


def compute_scaled_inputs(feature_map: FeatureMap, rows: FloatArray, column_count: int) -> FloatArray:
    """Return the inputs [row, input] of `rows`, whose first `column_count` columns are the context."""
    input_count = len(feature_map.source_columns)
    linear_terms = [(index + 1, 0) for index in range(input_count)]
    input_map = create_linear_feature_map(
        feature_map.source_columns, feature_map.scaling_parameters, linear_terms
    )
    transformer = create_transformer(input_map, column_count, rows.shape[1] - column_count)
    return transform_rows(transformer, rows)[:, :input_count]


def _fit_scaling(rows: FloatArray, column_count: int) -> tuple[FeatureMap, FloatArray]:
    """Return a feature map of standardized inputs, without terms, and the inputs [row, input] of `rows`.

    A column has one input for its value if that varies, and one for its presence if it is sometimes missing. Every
    input has mean 0. Scales come from quantiles, so outliers do not affect them. An indicator of a rare event is not
    inflated to variance 1: its two values always differ by 2, as those of a standardized fair coin do.
    """
    counts = np.sum(~np.isnan(rows), axis=0)
    sorted_rows = np.sort(rows, axis=0)  # NaN sorts last.
    ranks = np.round(np.outer([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1], np.maximum(counts - 1, 0))).astype(int)
    minimum, q05, q25, median, q75, q95, maximum = np.take_along_axis(sorted_rows, ranks, axis=0)
    (value_columns,) = np.nonzero(maximum - minimum > 1e-14 * np.abs(median) + 1e-200)
    (presence_columns,) = np.nonzero((counts > 0) & (counts < len(rows)))
    q05, median, q95 = q05[value_columns], median[value_columns], q95[value_columns]
    iqr, value_count = (q75 - q25)[value_columns], len(value_columns)

    # For a normal distribution, q95 - q05 is 3.3 standard deviations and `iqr` is 1.35, so their ratio is 2.4.
    deviations = np.nan_to_num(rows[:, value_columns] - median)
    winsorized_std = np.sqrt(
        np.sum(np.clip(deviations, q05 - median, q95 - median) ** 2, axis=0) / counts[value_columns]
    )
    std = np.maximum((q95 - q05) / 3.3, np.minimum(winsorized_std, (q95 - q05) / 2))
    # A column that is constant between those quantiles is scaled by half of its mean nonzero deviation.
    std = np.where(std > 0, std, np.abs(deviations).sum(axis=0) / np.count_nonzero(deviations, axis=0) / 2)
    is_heavy_tailed = (q95 - q05 > 5 * iqr) & (iqr > 0)

    scaling = np.zeros((value_count + len(presence_columns), 6))
    scaling[:, LOG_THRESHOLD], value_scaling = 1, scaling[:value_count]
    value_scaling[:, CENTER], value_scaling[:, GAIN] = median, 1
    value_scaling[:, SCALE] = 1 / np.maximum(np.where(is_heavy_tailed, iqr / 1.35, std), 1e-200)
    value_scaling[:, LOG_THRESHOLD] = np.where(is_heavy_tailed, 1, _DEFAULT_LOG_THRESHOLD)
    scaling[value_count:, OFFSET] = 2  # A presence indicator is 2 if present and 0 if missing.
    sources = np.concatenate([value_columns, presence_columns])
    feature_map = create_linear_feature_map(
        np.where(sources < column_count, sources, column_count - 1 - sources), scaling, []
    )

    # Center every input, and give the heavy-tailed ones variance 1 after their logarithmic compression.
    inputs = compute_scaled_inputs(feature_map, rows, column_count)
    means, gains = inputs.mean(axis=0), np.ones(len(sources))
    gains[:value_count][is_heavy_tailed] = 1 / inputs[:, :value_count][:, is_heavy_tailed].std(axis=0)
    feature_map.scaling_parameters[:, [OFFSET, MISSING_VALUE]] -= means[:, None]
    return _rescale_inputs(feature_map, np.arange(len(sources)), gains), (inputs - means) * gains


def _rescale_inputs(feature_map: FeatureMap, input_indices: IntArray, weights: FloatArray) -> FeatureMap:
    """Return a feature map, without terms, of the inputs at `input_indices` multiplied by `weights`."""
    scaling = feature_map.scaling_parameters[input_indices]
    scaling[:, [GAIN, OFFSET, MISSING_VALUE]] *= weights[:, None]
    return create_linear_feature_map(feature_map.source_columns[input_indices], scaling, [])


def _select_top_indices(scores: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` highest `scores`, in ascending order of index."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def _compute_explained_squares(
    inputs: FloatArray, model_indices: IntArray, rewards: FloatArray
) -> FloatArray:
    """Return the sum of squares that a univariate ridge regression on each input explains, summed over models."""
    explained = np.zeros(inputs.shape[1])
    for model_index in np.unique(model_indices):
        is_in_model = model_indices == model_index
        model_inputs = inputs[is_in_model]
        centered = model_inputs - model_inputs.mean(axis=0)
        explained += (rewards[is_in_model] @ centered) ** 2 / (np.sum(centered**2, axis=0) + 4)
    return explained


def _compute_similarities(inputs: FloatArray, landmarks: FloatArray) -> FloatArray:
    """Return 1 / (1 + |x - z|²) as [row, landmark]. Its square is the rational quadratic kernel."""
    squared_distances = (
        np.sum(inputs**2, axis=1)[:, None] + np.sum(landmarks**2, axis=0) - 2 * inputs @ landmarks
    )
    return 1 / (1 + np.maximum(squared_distances, 0))


def _fit_nystroem(inputs: FloatArray, max_component_count: int) -> tuple[FloatArray, FloatArray]:
    """Return `FeatureMap.landmarks` and `nystroem_components`, by the Nyström method.

    Ridge regression on the components, with equal penalties, approximates Gaussian process regression. The process
    is conditioned on having mean 0 over the landmarks, so that an arm's mean reward is left to its intercept. Let
    K be the landmarks' kernel matrix, s = K1, and k the kernel values of a row. Conditioning turns K into
    K - ssᵀ / Σs, and k into k - s × Σk / Σs. Each leading eigenpair (λ, u) of that matrix gives the component
    u · (k - s × Σk / Σs) / √λ, which is linear in k. The landmarks are evenly spaced rows of `inputs`.
    """
    max_landmark_count = min(_MAX_LANDMARKS, 2 * max_component_count, len(inputs))
    landmark_count = max_landmark_count // LANDMARK_BLOCK_SIZE * LANDMARK_BLOCK_SIZE
    if not (landmark_count and inputs.shape[1]):
        return np.empty((inputs.shape[1], 0)), np.empty((0, 0))
    landmarks = inputs[np.linspace(0, len(inputs) - 1, landmark_count).astype(int)]
    kernel = _compute_similarities(landmarks, landmarks.T) ** 2
    sums = kernel.sum(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(kernel - np.outer(sums, sums / sums.sum()))
    component_count = min(max_component_count, int(np.sum(eigenvalues > 1e-8))) // BAND_SIZE * BAND_SIZE
    if not component_count:
        return np.empty((inputs.shape[1], 0)), np.empty((0, 0))
    components = eigenvectors[:, -component_count:] / np.sqrt(eigenvalues[-component_count:])
    return landmarks.T.copy(), components - sums @ components / sums.sum()


def _select_interactions(
    feature_map: FeatureMap, inputs: FloatArray, rewards: FloatArray
) -> list[tuple[int, int]]:
    """Return the terms (context input, arm input) whose univariate ridge regressions explain the most."""
    context_indices = np.flatnonzero(feature_map.source_columns >= 0)
    arm_indices = np.flatnonzero(feature_map.source_columns < 0)
    centered_rewards = (rewards - rewards.mean())[:, None]
    context_inputs, arm_inputs = inputs[:, context_indices], inputs[:, arm_indices]
    explained = ((context_inputs * centered_rewards).T @ arm_inputs) ** 2 / (
        (context_inputs**2).T @ arm_inputs**2 + 1e-3 * TOTAL_INPUT_VARIANCE**2
    )
    rows, columns = np.unravel_index(
        _select_top_indices(explained.ravel(), _MAX_INTERACTIONS), explained.shape
    )
    return list(zip((context_indices[rows] + 1).tolist(), (arm_indices[columns] + 1).tolist(), strict=True))


def fit_feature_map(
    rows: FloatArray,
    column_count: int,
    model_indices: IntArray,
    rewards: FloatArray,
    relevances: Mapping[InputKey, float],
    arm_count: int,
    has_interactions: bool,
) -> tuple[FeatureMap, FloatArray]:
    """Fit a feature map, in which each standardized input is weighted by the square root of its relevance.

    Args:
        rows: The sample [row, column].
        column_count: The number of context columns. The other columns are arm features.
        model_indices: The model that each row belongs to.
        rewards: The reward of each row.
        relevances: The result of `compute_input_relevances` for the previous feature map. The default is 1.
        arm_count: The number of predictions per decision, which limits the number of components.
        has_interactions: Whether to add products of a context input and an arm input.

    Returns:
        The feature map, and the weights [input].
    """
    feature_map, inputs = _fit_scaling(rows, column_count)
    selected = np.arange(inputs.shape[1])
    if len(selected) > MAX_INPUTS:
        selected = _select_top_indices(_compute_explained_squares(inputs, model_indices, rewards), MAX_INPUTS)
    keys, variances = _get_input_keys(feature_map), inputs[:, selected].var(axis=0)
    selected_relevances = np.array([relevances.get(keys[index], 1.0) for index in selected.tolist()])
    rows_per_model = len(rows) / len(np.unique(model_indices))
    shrinkage = max(_MIN_SHRINKAGE, 1 / (1 + rows_per_model / _RELEVANCE_PRIOR_ROWS))
    weights = np.sqrt(shrinkage + (1 - shrinkage) * selected_relevances)
    weights *= np.sqrt(TOTAL_INPUT_VARIANCE / max(weights**2 @ variances, 0.25))
    feature_map, inputs = _rescale_inputs(feature_map, selected, weights), inputs[:, selected] * weights
    terms = [(index, 0) for index in range(len(selected) + 1)]
    if has_interactions:
        terms += _select_interactions(feature_map, inputs, rewards)
    landmarks, components = _fit_nystroem(inputs, get_max_component_count(arm_count))
    return FeatureMap(
        feature_map.source_columns, feature_map.scaling_parameters, np.array(terms), landmarks, components
    ), weights


def compute_input_relevances(
    feature_map: FeatureMap, weights: FloatArray, inputs: FloatArray, coefficients: FloatArray
) -> dict[InputKey, float]:
    """Return each input's relevance: the sensitivity of the predictions to it, normalized to a mean of 1.

    The sensitivity is the root mean square of the prediction's derivative with respect to the standardized input,
    raised to the power 1.5. The result is empty if all derivatives are 0.

    Args:
        feature_map: The current feature map.
        weights: The input weights that `fit_feature_map` returned with it.
        inputs: The points [row, input] at which to differentiate.
        coefficients: The coefficients [row, feature] of each row's model.
    """
    term_count = len(feature_map.term_inputs)
    all_inputs = np.column_stack([np.ones(len(inputs)), inputs])
    linear_count = all_inputs.shape[1]  # The intercept and the linear terms precede the interactions.
    gradients = coefficients[:, :linear_count].copy()
    for term, (first, second) in enumerate(feature_map.term_inputs[linear_count:].tolist(), linear_count):
        gradients[:, first] += coefficients[:, term] * all_inputs[:, second]
        gradients[:, second] += coefficients[:, term] * all_inputs[:, first]
    # With similarity s, the kernel value s² for landmark z has the gradient 4s³(z - x).
    similarities = _compute_similarities(inputs, feature_map.landmarks)
    kernel_weights = coefficients[:, term_count:] @ feature_map.nystroem_components.T
    factors = 4 * kernel_weights * (similarities * similarities * similarities)
    gradients = gradients[:, 1:] + factors @ feature_map.landmarks.T - factors.sum(axis=1)[:, None] * inputs
    sensitivities = (np.sqrt(np.mean(gradients**2, axis=0)) * weights) ** 1.5
    if not sensitivities.any():
        return {}
    return dict(
        zip(_get_input_keys(feature_map), (sensitivities / sensitivities.mean()).tolist(), strict=True)
    )
