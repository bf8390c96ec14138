"""ε-greedy, UCB and Thompson sampling over ridge regression on untransformed features."""

from typing import Annotated, ClassVar

from msgspec import Meta

from regretless.core.config import NonNegative, Principle, describe_setting
from regretless.core.errors import InputError
from regretless.engine.model_kernels import ModelKernels
from regretless.engine.policy_kernels import PolicyKernels
from regretless.models.k_armed.normal_posterior import sample_normal_scores
from regretless.models.k_armed.probability_of_best_normal import (
    compute_normal_weights_trapezoid,
    get_trapezoid_scratch_length,
)
from regretless.models.linear import LinearModelConfig, sample_shared_scores
from regretless.policies.base import Epsilon, Forgetting, Task
from regretless.policies.contextual.base import ContextualPolicy
from regretless.policies.greedy import score_by_mean
from regretless.policies.thompson import build_thompson_kernels
from regretless.policies.ucb import score_by_fixed_bound

_Scale = Annotated[float, Meta(ge=1e-12, le=1e12)]
_SHARED_SAMPLE_COUNT = 128


class LinearPolicy(ContextualPolicy, frozen=True):
    """The settings of a ridge regression. Features are neither scaled nor centred, and a missing value is 0."""

    uses_std: ClassVar[bool] = True  # Whether the rule reads the predictions' standard deviations.
    ridge: Annotated[_Scale, describe_setting("penalty λ on the squared coefficients")] = 1.0
    shared: Annotated[
        bool, describe_setting("one model for all arms, over their features, instead of one per arm")
    ] = False
    intercept: Annotated[bool, describe_setting("add a constant feature")] = True
    diagonal: Annotated[
        bool,
        describe_setting("ignore the coefficients' correlations, so the cost is linear in the feature count"),
    ] = False
    initial: Annotated[
        float, describe_setting("the prediction before any reward; a high value is optimistic")
    ] = 0.0
    forgetting: Forgetting = 1.0

    def validate_settings(self) -> None:
        if self.initial and not self.intercept:
            raise InputError(
                f"{self.name}: initial={self.initial:g} is the intercept's prior mean; "
                "set intercept=true or omit initial"
            )

    def get_model_config(self, task: Task) -> LinearModelConfig:
        return LinearModelConfig(
            penalty=self.ridge,
            intercept_prior_mean=self.initial,
            has_intercept=self.intercept,
            shared=self.shared,
            computes_std=self.uses_std,
            has_bounded_rewards=task.rewards.is_bounded,
            diagonal=self.diagonal,
        )

    def build_model_kernels(self, task: Task) -> ModelKernels:
        """Return the kernels of the model that `get_model_config` describes."""
        return self.get_model_config(task).build_kernels(self.forgetting)


class LinearEpsilon(LinearPolicy, frozen=True):
    """Choose at random with probability ε, and otherwise the highest prediction.

    It never stops exploring, so regret is linear.
    """

    name: ClassVar[str] = "linear-epsilon"
    principle: ClassVar[Principle] = Principle.NAIVE
    uses_std: ClassVar[bool] = False
    epsilon: Epsilon = 0.05

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(self.build_model_kernels(task), score_by_mean, epsilon=self.epsilon)


class LinUCB(LinearPolicy, frozen=True):
    """Choose the highest φᵀθ + α√(φᵀA⁻¹φ), for the features φ, the ridge coefficients θ and A = λI + Σ φφᵀ.

    This is Li, Chu, Langford and Schapire's algorithm. Its guarantee requires rewards that are linear in the
    features, and its defaults suit features and noise with a scale of about 1.
    """

    name: ClassVar[str] = "linucb"
    principle: ClassVar[Principle] = Principle.OPTIMISM
    alpha: Annotated[NonNegative, describe_setting("scale of the bonus")] = 1.0

    def build_kernels(self, task: Task) -> PolicyKernels:
        return PolicyKernels(
            self.build_model_kernels(task), score_by_fixed_bound, hyperparameters=(self.alpha,)
        )


class LinearThompson(LinearPolicy, frozen=True):
    """Sample coefficients from N(θ, σ²A⁻¹), and choose the highest prediction.

    With one model per arm, the choice probabilities come from quadrature. A shared model is sampled once for
    all arms, and an arm's probability is the fraction of 128 such samples in which it is best.
    """

    name: ClassVar[str] = "linear-thompson"
    principle: ClassVar[Principle] = Principle.MATCHING
    noise: Annotated[
        _Scale | None, describe_setting("standard deviation σ of the rewards; none to estimate it")
    ] = None

    def get_model_config(self, task: Task) -> LinearModelConfig:
        return super().get_model_config(task)._replace(noise_std=self.noise, samples_jointly=self.shared)

    def build_kernels(self, task: Task) -> PolicyKernels:
        model = self.build_model_kernels(task)
        if self.shared:
            return PolicyKernels(model, sample_shared_scores, draw_count=_SHARED_SAMPLE_COUNT)
        return build_thompson_kernels(
            model, sample_normal_scores, compute_normal_weights_trapezoid, get_trapezoid_scratch_length
        )
