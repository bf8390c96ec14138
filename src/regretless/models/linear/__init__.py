"""Bayesian ridge regression, the built-in `RewardModel`. Code outside `models` imports only these names."""

from regretless.models.linear.config import LinearModelConfig
from regretless.models.linear.predict_kernels import get_noise_variance, get_prior_count, sample_shared_scores

__all__ = ["LinearModelConfig", "get_noise_variance", "get_prior_count", "sample_shared_scores"]
