"""The `RewardModelConfig` of the ridge model."""

from collections.abc import Mapping
from typing import Any

from regretless.core.types import Array
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_state import PolicyState
from regretless.engine.state_schema import PER_ARM, StateField
from regretless.models.base import ModelHeader, RewardModel
from regretless.models.linear.adaptive_regression import AdaptiveRidgeRegression
from regretless.models.linear.predict_kernels import predict_rewards
from regretless.models.linear.ridge_regression import RidgeRegression
from regretless.models.linear.settings import RidgeSettings
from regretless.models.linear.state_validation import validate_ridge_state
from regretless.models.linear.update_kernels import update_posterior


class LinearModelConfig(RidgeSettings):
    """The settings of a ridge model, with the members that `RewardModelConfig` describes."""

    @property
    def requires_arm_features(self) -> bool:
        return bool(self.shared)

    @property
    def has_refits(self) -> bool:
        return self.adaptive

    def build_kernels(self, forgetting: float) -> ModelKernels:
        fields = (StateField("residual", PER_ARM, "residual"),) if self.adaptive else ()
        return ModelKernels(
            predict=predict_rewards, learn=update_posterior, forgetting=forgetting, fields=fields
        )

    def create_model(self, state: PolicyState, header: ModelHeader) -> RewardModel:
        return (AdaptiveRidgeRegression if self.adaptive else RidgeRegression)(state, header, self)

    def validate_state(
        self, values: Mapping[str, Any], arrays: Mapping[str, Array], arm_count: int, update_count: int
    ) -> None:
        validate_ridge_state(self, values, arrays, arm_count, update_count)
