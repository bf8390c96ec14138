"""Ridge regression with a diagonal covariance, by assumed-density filtering.

Each update computes the exact posterior from the current one, and keeps only its marginal means and variances.
The cost is linear in the number of nonzero features. `RidgeState.gram` and `inverse_factor` hold one element per
feature, and the posterior of coefficient i has precision Λ[i] + G[i] = 1 / W[i]². `ridge_state` defines the symbols.
"""

import math

from regretless.core.types import FloatArray
from regretless.jit.decorators import jit_function
from regretless.jit.native_struct import offset_pointer
from regretless.jit.simd import create_zero_vector, load_vector, sum_vector
from regretless.models.linear.ridge_state import (
    RidgeState,
    get_coefficients,
    get_gram_matrix,
    get_inverse_factor,
)
from regretless.numerics.inverse_cholesky import BAND_SIZE

# Above this innovation variance, subtracting its dominant term suffers catastrophic cancellation.
_CANCELLATION_THRESHOLD = 1e6


@jit_function(fastmath="contract")
def compute_diagonal_variance(
    model: RidgeState, model_index: int, features: FloatArray, band_count: int
) -> float:
    """Return |Wφ|² = Σ (W[i] φ[i])², over the first `band_count` bands in `model.nonzero_indices`."""
    inverse_factor, total = get_inverse_factor(model, model_index), create_zero_vector(BAND_SIZE)
    for band in range(band_count):
        start = model.nonzero_indices[band]
        whitened = load_vector(inverse_factor, start, total) * load_vector(features, start, total)
        total += whitened * whitened
    return sum_vector(total)


@jit_function(fastmath="contract")
def _sum_minor_terms(inverse_factor: FloatArray, features: FloatArray, size: int, threshold: float) -> float:
    """Return the sum of the terms of |Wφ|² that are at most `threshold`."""
    total = 0.0
    for i in range(size):
        term = (inverse_factor[i] * features[i]) ** 2
        total += term if term <= threshold else 0.0
    return total


@jit_function(fastmath="contract")
def update_diagonal_posterior(
    model: RidgeState, model_index: int, features: FloatArray, band_count: int, innovation: float
) -> float:
    """Update one model with φ = `features` and `innovation` = y - θ · φ. Return y - θ · φ for the new θ.

    Let s = 1 + |Wφ|² be the variance of the innovation, in units of σ². For coefficient i, the uncertainty of the
    other coefficients is additional noise. It observes φ[i] θ[i] with noise variance v = s - (W[i] φ[i])², so

        G[i] += φ[i]² / v,  b[i] += φ[i] / v × (innovation + θ[i] φ[i]).

    The first `band_count` entries of `model.nonzero_indices` are the nonzero bands of `features`.
    """
    inverse_factor, coefficients = (
        get_inverse_factor(model, model_index),
        get_coefficients(model, model_index),
    )
    gram = get_gram_matrix(model, model_index)
    moment = offset_pointer(model.moment, model_index * model.feature_capacity)
    innovation_variance = 1 + compute_diagonal_variance(model, model_index, features, band_count)
    # At most one term exceeds `threshold`. Its v is summed from the other terms instead of subtracted from s.
    threshold, dominant_noise = math.inf, 1.0
    if innovation_variance > _CANCELLATION_THRESHOLD:
        threshold = 0.75 * innovation_variance
        dominant_noise += _sum_minor_terms(inverse_factor, features, model.padded_feature_count, threshold)
    for band in range(band_count):
        for i in range(model.nonzero_indices[band], model.nonzero_indices[band] + BAND_SIZE):
            if features[i]:
                term = (inverse_factor[i] * features[i]) ** 2
                noise = dominant_noise if term > threshold else max(innovation_variance - term, 1.0)
                gram[i] += features[i] * features[i] / noise
                moment[i] += features[i] / noise * (innovation + coefficients[i] * features[i])
                _solve_coefficient(model, model_index, i)
    return innovation / innovation_variance


@jit_function(fastmath="contract")
def _solve_coefficient(model: RidgeState, model_index: int, i: int) -> None:
    """Set W[i] = 1 / √(Λ[i] + G[i]) and θ[i] = (b[i] + Λ[i] θ₀[i]) / (Λ[i] + G[i])."""
    precision = model.prior_precisions[i] + get_gram_matrix(model, model_index)[i]
    prior_moment = 0.0 if i else model.prior_precisions[0] * model.intercept_prior_mean
    get_inverse_factor(model, model_index)[i] = 1 / math.sqrt(precision)
    get_coefficients(model, model_index)[i] = (
        model.moment[model_index * model.feature_capacity + i] + prior_moment
    ) / precision


@jit_function(fastmath="contract")
def solve_diagonal_posterior(model: RidgeState, model_index: int) -> None:
    """Recompute one model's W and θ from G, b and the prior."""
    for i in range(model.padded_feature_count):
        _solve_coefficient(model, model_index, i)
