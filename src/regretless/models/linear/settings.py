"""The settings of a ridge model, and its memory estimate."""

from typing import NamedTuple

from regretless.models.linear.feature_map import MAX_TERMS
from regretless.models.linear.feature_map_fitting import MAX_INPUTS, get_max_component_count

RESERVOIR_CAPACITY = 4096  # The number of rows that an adaptive regression stores.


class RidgeSettings(NamedTuple):
    """The settings that a policy gives its ridge model."""

    penalty: float = 1.0  # The prior precision of each coefficient, unless `adaptive`.
    intercept_prior_mean: float = 0.0
    has_intercept: bool = True
    shared: bool | None = False  # Whether all arms share one model. None: if the first row has arm features.
    noise_std: float | None = 1.0  # The σ that scales `posterior_std`. None: estimate it.
    computes_std: bool = True  # Whether the policy reads `posterior_std`.
    adaptive: bool = False  # Whether the feature map and the prior are fitted too.
    has_bounded_rewards: bool = True
    samples_jointly: bool = False  # Whether the policy calls `sample_shared_scores`.
    diagonal: bool = False  # Whether the posterior covariance is approximated by its diagonal.

    @property
    def stored_kind(self) -> list[bool]:
        """The settings that determine the meaning of a regression's statistics, in their stored order."""
        return [self.adaptive, self.has_intercept, self.diagonal]

    def estimate_bytes(self, arm_count: int, column_count: int, arm_column_count: int) -> int:
        """Return the approximate peak memory of the model, which it reaches during a resize."""
        input_count = column_count + arm_column_count
        shared = bool(self.shared or (self.shared is None and arm_column_count))
        feature_count = 4 + input_count + min(column_count * arm_column_count, MAX_TERMS) * shared
        if self.adaptive:
            feature_count += 2 * get_max_component_count(arm_count) * bool(input_count)
            feature_count = min(feature_count, 2 * MAX_INPUTS)
        model_length = feature_count * (3 if self.diagonal else feature_count)
        return 32 * (
            (1 if shared else arm_count) * model_length + RESERVOIR_CAPACITY * input_count * self.adaptive
        )
