"""Thompson sampling and probability matching, and the prior settings that the Bayesian policies share."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from regretless.core.config import Principle, describe_setting
from regretless.core.errors import InputError
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyKernel
from regretless.models.k_armed.beta_posterior import build_beta_sampler
from regretless.models.k_armed.normal_posterior import (
    build_normal_model,
    build_student_model,
    sample_normal_scores,
    sample_student_scores,
)
from regretless.models.k_armed.normal_variates import get_variate_scratch_length
from regretless.models.k_armed.probability_of_best import (
    QUADRATURE_TABLE,
    compute_beta_weights,
    compute_normal_weights,
    compute_student_weights,
    get_quadrature_scratch_length,
)
from regretless.policies.base import Forgetting, Policy, Task

PriorCount = Annotated[float, Meta(ge=1e-3, le=1e9)]
_StandardDeviation = Annotated[float, Meta(ge=1e-50, le=1e50)]


class BayesianPolicy(Policy, frozen=True):
    """A policy with a Beta posterior for bounded rewards, and a Normal or Student's t posterior otherwise."""

    alpha: Annotated[PriorCount, describe_setting("Beta prior: pseudo-count of successes")] = 1.0
    beta: Annotated[PriorCount, describe_setting("Beta prior: pseudo-count of failures")] = 1.0
    noise: Annotated[
        _StandardDeviation | None,
        describe_setting("Normal model: standard deviation of the rewards; none to estimate it"),
    ] = None
    prior_mean: Annotated[float, describe_setting("Normal prior: mean")] = 0.0
    prior_deviation: Annotated[
        _StandardDeviation | None, describe_setting("Normal prior: standard deviation; none for a flat prior")
    ] = None
    prior_noise: Annotated[
        _StandardDeviation | None,
        describe_setting(
            "prior estimate of an unknown noise; none for the standard deviation of all rewards"
        ),
    ] = None
    posterior: Annotated[
        Literal["auto", "beta", "normal"],
        describe_setting("auto is Beta if rewards have a range and no Normal setting is set"),
    ] = "auto"
    forgetting: Forgetting = 1.0

    def validate_settings(self) -> None:
        if self._has_beta_settings() and self._has_normal_settings():
            raise InputError(
                f"{self.name}: settings of the Beta model (alpha, beta) cannot be combined with those of the "
                "Normal model (such as noise and prior_deviation); remove one group"
            )
        if self.noise and self.prior_noise:
            raise InputError(
                f"{self.name}: prior_noise={self.prior_noise:g} applies only when noise is estimated, "
                f"but noise={self.noise:g} is set; set only one of them"
            )
        if self.prior_mean and not self.prior_deviation:
            raise InputError(
                f"{self.name}: prior_mean={self.prior_mean:g} has no effect on a flat prior; set prior_deviation too"
            )

    def _has_beta_settings(self) -> bool:
        return self.posterior == "beta" or (self.alpha, self.beta) != (1, 1)

    def _has_normal_settings(self) -> bool:
        return self.posterior == "normal" or any([self.noise, self.prior_deviation, self.prior_noise])

    def uses_beta(self, task: Task) -> bool:
        """Return whether the Beta model applies. Raises `InputError` for Beta settings with unbounded rewards."""
        if self._has_beta_settings():
            self.require_bounded_rewards(task, f"{self.name} without Beta settings")
        return task.rewards.is_bounded and not self._has_normal_settings()

    def build_normal_posterior(self) -> ModelKernels:
        """Return the Normal model if `noise` is set, and otherwise the Student's t model."""
        if self.noise:
            return build_normal_model(self.noise, self.prior_mean, self.prior_deviation, self.forgetting)
        return build_student_model(self.prior_noise, self.prior_mean, self.prior_deviation, self.forgetting)


# Panel width factors for `probability_of_best`, which keep its error below 1e-4 and 1e-6.
_DEFAULT_WIDTH_FACTOR, _PRECISE_WIDTH_FACTOR = 2.0, 1.25


def build_thompson_kernels(
    model: ModelKernels,
    sample_scores: PolicyKernel,
    compute_weights: PolicyKernel,
    get_weight_scratch_length: Callable[[int, int], int] = get_quadrature_scratch_length,
) -> PolicyKernels:
    """Return kernels that choose by `sample_scores`, and compute probabilities by the quadrature `compute_weights`."""

    def get_scratch_length(arm_count: int, lane_count: int) -> int:
        return max(
            get_variate_scratch_length(arm_count * lane_count),
            get_weight_scratch_length(arm_count, lane_count),
        )

    return PolicyKernels(
        model,
        sample_scores,
        compute_weights,
        hyperparameters=(_DEFAULT_WIDTH_FACTOR,),
        probabilities_cacheable=True,
        lookup_table=QUADRATURE_TABLE,
        get_scratch_length=get_scratch_length,
    )


class Thompson(BayesianPolicy, frozen=True):
    """Sample a mean for each arm from its posterior, and choose the highest sample.

    On Bernoulli arms it attains the Lai-Robbins bound. It ignores the horizon, so over short horizons it
    explores more than necessary.
    """

    name: ClassVar[str] = "thompson"
    principle: ClassVar[Principle] = Principle.MATCHING

    def build_kernels(self, task: Task) -> PolicyKernels:
        if self.uses_beta(task):
            return build_thompson_kernels(
                *build_beta_sampler(self.alpha, self.beta, self.forgetting), compute_beta_weights
            )
        if self.noise:
            return build_thompson_kernels(
                self.build_normal_posterior(), sample_normal_scores, compute_normal_weights
            )
        return build_thompson_kernels(
            self.build_normal_posterior(), sample_student_scores, compute_student_weights
        )


class ProbabilityMatching(Thompson, frozen=True):
    """Compute each arm's probability of being the best by quadrature, and sample an arm with that probability.

    Its choice probabilities equal those of Thompson sampling to within 1e-6, at many times the cost.
    """

    name: ClassVar[str] = "probability-matching"

    def build_kernels(self, task: Task) -> PolicyKernels:
        return (
            super()
            .build_kernels(task)
            ._replace(compute_scores=None, hyperparameters=(_PRECISE_WIDTH_FACTOR,))
        )
