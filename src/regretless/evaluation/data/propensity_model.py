"""Estimates the propensities of a table that has none, by multinomial logistic regression."""

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import log_softmax

from regretless.core.types import Array, FloatArray
from regretless.evaluation.data.design_matrix import DesignMatrix

_MAX_BLOCK_ELEMENTS = 2_000_000  # Rows × arms, in the training sample and in each block of predictions.
_MAX_PERIODS = 20


def estimate_logging_propensities(chosen_arms: Array, arm_count: int, contexts: pl.DataFrame) -> FloatArray:
    """Return each row's estimated probability of its chosen arm, given its context and its time period.

    The rows are split into consecutive periods, since the logging policy may have changed. Without context
    columns, the estimate is the arm's frequency in the period. With them, an L2-regularized model of the
    context features and a one-hot period is fitted to a random sample of about one block of rows.
    """
    row_count = len(chosen_arms)
    period_count = int(np.clip(row_count // (50 * arm_count), 1, _MAX_PERIODS))
    periods = np.arange(row_count) * period_count // row_count
    if not contexts.width:
        flat_counts = np.bincount(periods * arm_count + chosen_arms, minlength=period_count * arm_count)
        counts = flat_counts.reshape(period_count, arm_count)
        return counts[periods, chosen_arms] / counts.sum(axis=1)[periods]

    design_matrix, block_size = DesignMatrix(contexts), min(50_000, _MAX_BLOCK_ELEMENTS // arm_count)

    def build_features(start: int) -> FloatArray:
        stop = min(start + block_size, row_count)
        return np.hstack(
            [design_matrix.get_rows(start, stop), np.eye(period_count, dtype=np.float32)[periods[start:stop]]]
        )

    block_starts = range(0, row_count, block_size)
    is_training_row = np.random.default_rng(0).random(row_count) < block_size / row_count
    x = np.vstack(
        [build_features(start)[is_training_row[start : start + block_size]] for start in block_starts]
    )
    y = chosen_arms[is_training_row]

    def compute_loss_and_gradient(coefficients: FloatArray) -> tuple[float, FloatArray]:
        log_probabilities = log_softmax(x @ coefficients.reshape(-1, arm_count).astype(np.float32), axis=1)
        residuals = np.exp(log_probabilities)
        residuals[np.arange(len(y)), y] -= 1
        loss = coefficients @ coefficients / 2 - log_probabilities[np.arange(len(y)), y].sum(dtype=float)
        return loss, (residuals.T @ x).T.ravel() + coefficients

    solution = minimize(
        compute_loss_and_gradient,
        np.zeros(x.shape[1] * arm_count),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 200, "ftol": 1e-7},
    )
    propensity = np.empty(row_count)
    for start in block_starts:
        log_probabilities = log_softmax(build_features(start) @ solution.x.reshape(-1, arm_count), axis=1)
        propensity[start : start + block_size] = np.exp(
            log_probabilities[np.arange(len(log_probabilities)), chosen_arms[start : start + block_size]]
        )
    return np.maximum(propensity, 1e-12)
