"""The native state of Bayesian ridge regression, which the kernels read and write.

The model is y = θ · φ + noise of variance σ², where φ is a feature vector and y is the reward minus
`reward_offset`. The prior is θ ~ Normal(θ₀, σ²Λ⁻¹), with Λ diagonal. θ₀ is 0 except for feature 0, the intercept.
The sufficient statistics G = Σ φφᵀ and b = Σ yφ give the posterior

    θ ~ Normal(WᵀW(b + Λθ₀), σ²WᵀW),  where WᵀW = (Λ + G)⁻¹.

`numerics.inverse_cholesky` describes the inverse Cholesky factor W and the packed layout of W and G. Either each
arm has a separate model or all arms share one. The kernels are in `predict_kernels` and `update_kernels`, and
`ridge_regression` allocates and resizes the state.
"""

from regretless.core.types import FloatArray, IntArray
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_inline
from regretless.jit.native_struct import (
    ExternalArray,
    FixedInt,
    NativeStruct,
    create_struct_cast,
    offset_pointer,
)
from regretless.models.base import get_header
from regretless.models.linear.feature_map import FeatureTransformer

RESIDUAL_FIELD = (
    0  # The index in `PolicyState.arm_fields` of each arm's sum of residuals from a shared model.
)


class RidgeState(NativeStruct):
    """The struct at `ModelHeader.model_address`. A `feature` axis has length `feature_capacity`."""

    transformer_address: FixedInt  # Of the `FeatureTransformer`.
    solve_address: FixedInt  # Of `solve_posteriors`, which is called by address so that it is compiled once.
    solve_model_number: int  # 1 + the index of the only model that `solve_posteriors` solves, or 0 for all.
    tile_buffers_address: FixedInt  # Of the `TileBuffers` of the batch that is being predicted.
    padded_feature_count: FixedInt  # The features in use, rounded up to a multiple of `BAND_SIZE`.
    feature_capacity: FixedInt  # The allocated features. The excess lets most resizes avoid a reallocation.
    matrix_length: FixedInt  # The length of one model's `gram` and `inverse_factor`.
    is_diagonal: FixedInt  # Whether those hold only their diagonals; see `diagonal_covariance`.
    model_count: FixedInt  # 1 if `is_shared`, and otherwise the number of arms.
    is_shared: FixedInt
    computes_std: FixedInt  # Whether predictions include the standard deviation.
    samples_jointly: FixedInt  # Whether predictions store each arm's Wφ for `sample_shared_scores`.
    centers_rewards: FixedInt  # Whether the first reward becomes `reward_offset`, for precision far from 0.
    discount_interval: FixedInt  # The number of updates between two discounts; 0 without forgetting.

    # The prior, the sufficient statistics and the posterior. Forgetting discounts every sum.
    reward_offset: float
    intercept_prior_mean: float  # θ₀[0]
    prior_precisions: FloatArray  # [feature] Λ
    gram: FloatArray  # [model, matrix_length] G
    moment: FloatArray  # [model, feature] b
    sum_squared_rewards: FloatArray  # [model] Σ y²
    inverse_factor: FloatArray  # [model, matrix_length] W
    coefficients: FloatArray  # [model, feature] The posterior mean θ.
    residual_sum_squares: FloatArray  # [model] Σ (y - θ · φ)² + (θ - θ₀)ᵀΛ(θ - θ₀)
    observation_count: FloatArray  # [model] Σ 1

    known_noise_variance: float  # σ², or negative if it is estimated.
    prior_noise_variance: float  # The estimate of σ² starts from one pseudo-observation of this value.
    noise_variance: float  # The current σ², known or estimated.
    # If nonzero, each arm adds a random intercept to the shared model, with this prior precision times 1 / σ².
    arm_offset_precision: float

    # A reservoir sample of the input rows, from which an adaptive model fits its feature map.
    reservoir_capacity: FixedInt  # The maximum number of rows; 0 if the model is not adaptive.
    reservoir_size: int
    last_resize_update: int  # `PolicyState.update_count` when a column was last added.
    reservoir_column_count: FixedInt  # The row stride of `reservoir_rows`, which includes spare columns.
    # [row, column] Context columns run from the start and arm columns backward from the end, so both can grow.
    reservoir_rows: ExternalArray
    reservoir_outcomes: ExternalArray  # [row, 3] The arm index (-1 if it was removed), y and the weight.

    # Work buffers.
    features: FloatArray  # [TILE_SIZE, padded_feature_count] φ for up to one tile of rows.
    nonzero_indices: IntArray  # [feature + 1] From `find_nonzero_bands` or `find_nonzero_features`.
    whitened: FloatArray  # Wφ: [arm, padded_feature_count] if `samples_jointly`, and otherwise [feature].
    gain: FloatArray  # [feature] WᵀWφ during an update, and a temporary vector in other kernels.
    scratch: FloatArray  # [get_factorization_scratch_length(feature_capacity)] Valid within one kernel call.


_cast_to_ridge, cast_to_transformer = create_struct_cast(RidgeState), create_struct_cast(FeatureTransformer)


@jit_inline
def get_ridge_state(state: PolicyState) -> RidgeState:
    """Return the ridge model that is attached to `state`."""
    model: RidgeState = _cast_to_ridge(get_header(state).model_address)
    return model


@jit_inline
def get_inverse_factor(model: RidgeState, model_index: int) -> FloatArray:
    return offset_pointer(model.inverse_factor, model_index * model.matrix_length)


@jit_inline
def get_gram_matrix(model: RidgeState, model_index: int) -> FloatArray:
    return offset_pointer(model.gram, model_index * model.matrix_length)


@jit_inline
def get_coefficients(model: RidgeState, model_index: int) -> FloatArray:
    return offset_pointer(model.coefficients, model_index * model.feature_capacity)
