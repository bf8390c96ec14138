"""Posterior sampling for reinforcement learning: sample an MDP, and follow its optimal policy for an episode."""

import math
from typing import Annotated, NamedTuple

from regretless.core.config import Positive, Principle, describe_setting
from regretless.core.types import Array, FloatArray
from regretless.engine.mdp_types import MdpSpec, SparseMdp, Transition, select_argmax
from regretless.engine.state_schema import PAIR, PER_RUN, SUCCESSOR, StateField, StateSchema
from regretless.jit.decorators import jit_inline
from regretless.models.mdp.posterior_sampling import (
    MdpPrior,
    allocate_sample,
    count_sample_entries,
    sample_model,
)
from regretless.models.mdp.transition_counts import (
    TransitionCounts,
    count_transition,
    create_counts,
    estimate_counts_bytes,
    needs_resize,
)
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.planning.dynamic_programming import run_backward_induction, run_value_iteration
from regretless.policies.mdp.base import DiscountSetting, ModelBasedPolicy

_RELATIVE_TOLERANCE = 1e-4  # Of value iteration, as a fraction of a mean reward's prior standard deviation.
_MAX_SWEEPS = 100_000


class PsrlAgentState(NamedTuple):
    counts: TransitionCounts
    sampled_model: SparseMdp  # Scratch for the posterior sample.
    q: FloatArray  # [episode step, pair]: optimal in the latest sample; one row unless `is_episodic`
    values: FloatArray  # [2, S + 1]: the planners' state values
    max_values: FloatArray  # [row of q]: all infinite, so that backward induction caps no value
    scalars: Array  # [1]: a record with `needs_planning`, which is 1 when a new sample is due
    prior: MdpPrior
    is_episodic: bool  # Whether the episode length is limited.
    discount: float  # Unused if `is_episodic`.


@jit_inline(cache=True, allocates=False)
def select_action(
    agent_state: PsrlAgentState, state: int, episode_step: int, step: int, random_bits: RandomBits
) -> int:
    """Sample and solve a new MDP if that is due, and return an action that is optimal in the latest sample."""
    sample, prior = agent_state.sampled_model, agent_state.prior
    if agent_state.scalars[0].needs_planning:
        sample_model(agent_state.counts, prior, sample, draw_bits(random_bits, 0))
        if agent_state.is_episodic:
            run_backward_induction(sample, agent_state.q, agent_state.values, agent_state.max_values)
        else:
            tolerance = _RELATIVE_TOLERANCE * prior.noise_std / math.sqrt(prior.prior_count)
            can_terminate = prior.outcome_count > len(agent_state.counts.start_counts)
            q, values = agent_state.q[0], agent_state.values[0]
            run_value_iteration(
                sample, q, values, agent_state.discount, math.inf, can_terminate, tolerance, _MAX_SWEEPS
            )
        agent_state.scalars[0].needs_planning = 0.0
    return select_argmax(
        agent_state.q[episode_step if agent_state.is_episodic else 0],
        state * sample.action_count,
        sample.action_count,
        random_bits,
    )


@jit_inline(cache=True, allocates=False)
def observe_transition(
    agent_state: PsrlAgentState, transition: Transition, episode_step: int, random_bits: RandomBits
) -> bool:
    """Count `transition`. A sample is due after an episode, and with probability 1 − γ unless `is_episodic`."""
    count_transition(agent_state.counts, transition, episode_step)
    if (
        transition.terminated
        or transition.truncated
        or (not agent_state.is_episodic and sample_uniform(draw_bits(random_bits, 1)) > agent_state.discount)
    ):
        agent_state.scalars[0].needs_planning = 1.0
    return needs_resize(agent_state.counts)


class Psrl(ModelBasedPolicy, frozen=True):
    """For each episode, sample an MDP from the posterior and follow its optimal policy.

    If the episode length is unlimited, it plans with `discount`, and also resamples with probability 1 − γ at
    each step. Transitions have a Dirichlet prior. Rewards are Normal, with a Normal-Gamma prior unless `noise`
    is given.
    """

    name = "psrl"
    principle = Principle.MATCHING
    kernels = select_action, observe_transition
    concentration: Annotated[
        Positive | None,
        describe_setting("the Dirichlet parameter of each next state; by default learned, up to 1 / states"),
    ] = None
    prior_mean: Annotated[
        float | None,
        describe_setting("the prior mean of a mean reward; by default the middle of the reward range"),
    ] = None
    prior_deviation: Annotated[
        Positive | None,
        describe_setting("the prior standard deviation of a mean reward; by default half the range"),
    ] = None
    noise: Annotated[
        Positive | None, describe_setting("the standard deviation of rewards; by default learned")
    ] = None
    discount: DiscountSetting = 0.95

    def build_prior(self, mdp_spec: MdpSpec) -> MdpPrior:
        """Return the prior, with every default filled in."""
        prior_mean, prior_std = self.prior_mean, self.prior_deviation
        if prior_mean is None or prior_std is None:
            low, high = mdp_spec.get_reward_range(f"{self.name}, without prior_mean and prior_deviation,")
            prior_mean = (low + high) / 2 if prior_mean is None else prior_mean
            prior_std = prior_std or (high - low) / 2
        noise_std, outcome_count = self.noise or prior_std / 2, mdp_spec.state_count + mdp_spec.can_terminate
        return MdpPrior(
            outcome_count=outcome_count,
            concentration=self.concentration or 1 / outcome_count,
            is_concentration_known=self.concentration is not None,
            reward_mean=prior_mean,
            prior_count=(noise_std / prior_std) ** 2,
            noise_std=noise_std,
            is_noise_known=self.noise is not None,
        )

    def build_schema(self, mdp_spec: MdpSpec) -> StateSchema:
        row_count = max(1, mdp_spec.episode_length)
        fields = (
            StateField("q", (row_count, PAIR), key="q", allows_infinity=True),
            StateField("values", (2, SUCCESSOR), key="values", allows_infinity=True),
            StateField("max_values", (row_count,), initial=math.inf),
            StateField("needs_planning", PER_RUN, key="stale", initial=1),
        )
        return StateSchema(fields, mdp_spec.axis_lengths)

    def estimate_state_bytes(self, mdp_spec: MdpSpec) -> float:
        sample_bytes = estimate_counts_bytes(mdp_spec) + 16 * count_sample_entries(
            self.build_prior(mdp_spec), mdp_spec.pair_count
        )
        return super().estimate_state_bytes(mdp_spec) + sample_bytes

    def create_state(self, mdp_spec: MdpSpec) -> PsrlAgentState:
        counts, prior = create_counts(mdp_spec), self.build_prior(mdp_spec)
        return PsrlAgentState(
            counts=counts,
            sampled_model=allocate_sample(counts, prior),
            **self.build_schema(mdp_spec).allocate_arrays(),
            prior=prior,
            is_episodic=mdp_spec.episode_length > 0,
            discount=self.discount,
        )

    def replace_counts(self, agent_state: PsrlAgentState, counts: TransitionCounts) -> PsrlAgentState:
        return agent_state._replace(counts=counts, sampled_model=allocate_sample(counts, agent_state.prior))
