"""The empirical-Bayes prior of an adaptive regression: one prior variance for each group of coefficients.

Variances are in units of the noise variance.
"""

import numpy as np

from regretless.core.types import FloatArray, IntArray
from regretless.models.linear.feature_map import FeatureMap
from regretless.models.linear.feature_map_fitting import TOTAL_INPUT_VARIANCE

# `ARM_OFFSET_GROUP` holds the random intercepts that arms add to a shared model.
INTERCEPT_GROUP, LINEAR_GROUP, PRODUCT_GROUP, NYSTROEM_GROUP, ARM_OFFSET_GROUP = range(5)
CONTEXT_GROUPS = LINEAR_GROUP, PRODUCT_GROUP, NYSTROEM_GROUP
# [group] The mode of the hyperprior.
DEFAULT_VARIANCES = np.array([0.3, 2 / TOTAL_INPUT_VARIANCE, 1 / TOTAL_INPUT_VARIANCE**2, 8, 0.1])
_IS_INTERCEPT_GROUP = np.isin(np.arange(len(DEFAULT_VARIANCES)), (INTERCEPT_GROUP, ARM_OFFSET_GROUP))


def get_feature_groups(feature_map: FeatureMap) -> IntArray:
    """Return each feature's group. The group of a term is its degree: 0, 1 or 2."""
    return np.concatenate(
        [
            np.count_nonzero(feature_map.term_inputs, axis=1),
            np.full(feature_map.nystroem_components.shape[1], NYSTROEM_GROUP),
        ]
    )


def compute_log_hyperprior(variances: FloatArray, modes: FloatArray) -> float:
    """Return the log density of the hyperprior, relative to its maximum.

    Each d = log(variance / mode) has a Student's t density with 3 degrees of freedom, ∝ (1 + d² / 2)⁻².
    """
    return float(-2 * np.sum(np.log1p(np.log(variances / modes) ** 2 / 2)))


def update_group_variances(
    variances: FloatArray, modes: FloatArray, sum_squares: FloatArray, effective_counts: FloatArray
) -> FloatArray:
    """Return the variances after one step of MacKay's fixed-point iteration toward their posterior mode.

    The log evidence plus the log hyperprior is stationary where `sum_squares` / variance = `effective_counts` + g,
    and g = 4d / (1 + d² / 2) is -2 times the derivative of the log hyperprior. The step multiplies each variance by
    the ratio of the two sides, with g on whichever side keeps it positive, and with 0.5 added to both as damping.

    Args:
        variances: The current variances [group].
        modes: The modes of the hyperprior [group].
        sum_squares: Each group's sum of squared coefficients, in units of the noise variance.
        effective_counts: Each group's effective number of parameters, those that the data determine.
    """
    log_ratio = np.log(variances / modes)
    # The intercepts' hyperprior has a light, Gaussian lower tail. If their variance collapsed, arms that appear
    # equal by chance would never be distinguished.
    gradient = 4 * log_ratio / (1 + np.where(_IS_INTERCEPT_GROUP & (log_ratio < 0), 0, log_ratio**2 / 2))
    step = (sum_squares / variances + np.maximum(-gradient, 0) + 0.5) / (
        effective_counts + np.maximum(gradient, 0) + 0.5
    )
    return np.minimum(variances * np.clip(step, 0.05, 20), 1e6)
