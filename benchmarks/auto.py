"""The regret of `auto`, with and without the horizon, against Thompson sampling.

Run `python -m benchmarks.auto [WORD...]`, which selects the problems whose names contain every WORD. Nothing is
timed, and a full run takes a few minutes. Set REGRETLESS_DATA to a directory with upworthy.csv to include it.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import sem

import regretless as rl
from benchmarks.markdown import print_header, print_row
from regretless.core.rewards import BINARY_REWARDS, REAL_REWARDS, Rewards
from regretless.engine.arm_selection import select_arm, update_model
from regretless.engine.initialization import create_policy_state, seed_policy_state
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import get_entry_point
from regretless.policies.base import Task
from regretless.policies.registry import resolve_policy

POLICIES = ("thompson", "auto", "auto:anytime=true")
SEED = 1


@jit_entry
def _choose_arms(state: PolicyState) -> None:
    select_arm(state)


@jit_entry
def _update_arms(state: PolicyState) -> None:
    update_model(state)


class BuiltInProblem(NamedTuple):
    """A problem spec and the arguments of `simulate`."""

    spec: str
    horizon: int
    run_count: int
    batch: int = 1
    delay: int = 0
    data: Path | None = None

    def simulate_regret(self, policy: str) -> np.ndarray:
        """Return the regret of each run."""
        options = {"batch": self.batch, "delay": self.delay, "data": self.data, "seed": SEED}
        return rl.simulate(self.spec, policy, horizon=self.horizon, runs=self.run_count, **options)[0].regret


class CustomProblem(NamedTuple):
    """A reward distribution that `simulate` does not provide, so the engine is stepped directly."""

    rewards: Rewards
    sample_means: Callable  # Maps (rng, shape) to the means, indexed by [arm, run].
    sample_rewards: Callable  # Maps (rng, mean, arm), with one mean and arm for each run, to the rewards.
    arm_count: int
    horizon: int
    run_count: int

    def simulate_regret(self, policy: str) -> np.ndarray:
        """Return the regret of each run."""
        rng, task = np.random.default_rng(SEED), Task(self.arm_count, self.rewards, self.horizon)
        shape = self.arm_count, self.run_count
        means = np.broadcast_to(self.sample_means(rng, shape), shape)
        kernels = resolve_policy(policy, "k-armed").build_kernels(task)
        state = create_policy_state(kernels, task, self.run_count, 0.0, needs_probabilities=False)
        seed_policy_state(state, SEED, 0)
        flat_means, chosen_indices, rewards = means.ravel(), state.chosen_index, state.reward
        choose_arms, update_arms = get_entry_point(_choose_arms), get_entry_point(_update_arms)
        for _ in range(self.horizon):
            choose_arms(state.address)
            rewards[:] = self.sample_rewards(
                rng, flat_means[chosen_indices], chosen_indices // self.run_count
            )
            update_arms(state.address)
        return ((means.max(axis=0) - means) * state.reward_count.reshape(shape)).sum(axis=0)


def create_beta_sampler(alpha: float, beta: float) -> Callable:
    return lambda rng, shape: rng.beta(alpha, beta, shape)


def create_uniform_sampler(low: float, high: float) -> Callable:
    return lambda rng, shape: rng.uniform(low, high, shape)


def sample_bernoulli(rng: np.random.Generator, mean: np.ndarray, arm: np.ndarray) -> np.ndarray:
    return rng.random(len(mean)) < mean


def format_means(*means: float) -> str:
    return ",".join(map(str, means))


CLOSE_ARMS = "bernoulli:means=0.5,0.55"

TUNING_PROBLEMS = {
    "10 arms, uniform means, 1,000 steps": BuiltInProblem("bernoulli:arms=10", 1000, 20_000),
    "10 Gaussian arms, 1,000 steps": BuiltInProblem("gaussian:arms=10", 1000, 20_000),
    "the same as 1000r + 500": BuiltInProblem("gaussian:noise=1000:spread=1000:offset=500", 1000, 20_000),
    "0.50 and 0.55, 100,000 steps": BuiltInProblem(CLOSE_ARMS, 100_000, 2000),
    "100 arms, 2,000 steps": BuiltInProblem("bernoulli:arms=100", 2000, 500),
    "0.1% and 0.2%, 100,000 steps": BuiltInProblem("bernoulli:means=0.001,0.002", 100_000, 500),
    "99% and 99.5%, 10,000 steps": BuiltInProblem("bernoulli:means=0.99,0.995", 10_000, 2000),
    "10 arms, batches of 100, 1,000 steps": BuiltInProblem("bernoulli:arms=10", 1000, 2000, batch=100),
    "10 arms, delay 1,000, 100,000 steps": BuiltInProblem("bernoulli:arms=10", 100_000, 64, delay=1000),
    "10 arms, delay 10,000, 100,000 steps": BuiltInProblem("bernoulli:arms=10", 100_000, 64, delay=10_000),
    "0.50 and 0.55, delay 1,000, 100,000 steps": BuiltInProblem(CLOSE_ARMS, 100_000, 256, delay=1000),
}
HELD_OUT_PROBLEMS = {
    "2 arms, 20 steps": BuiltInProblem("bernoulli:arms=2", 20, 20_000),
    "8 arms, 50 steps": BuiltInProblem("bernoulli:arms=8", 50, 10_000),
    "1,000 arms, 300 steps": BuiltInProblem("bernoulli:arms=1000", 300, 128),
    "1,000 arms, 10,000 steps": BuiltInProblem("bernoulli:arms=1000", 10_000, 16),
    "30 arms from Beta(1, 30), 20,000 steps": CustomProblem(
        BINARY_REWARDS, create_beta_sampler(1, 30), sample_bernoulli, 30, 20_000, 64
    ),
    "8 arms from Beta(8, 2), 5,000 steps": CustomProblem(
        BINARY_REWARDS, create_beta_sampler(8, 2), sample_bernoulli, 8, 5000, 512
    ),
    "25 arms from Beta(50, 50), 5,000 steps": CustomProblem(
        BINARY_REWARDS, create_beta_sampler(50, 50), sample_bernoulli, 25, 5000, 128
    ),
    "4 arms from 98% to 100%, 500 steps": CustomProblem(
        BINARY_REWARDS, create_uniform_sampler(0.98, 1), sample_bernoulli, 4, 500, 4096
    ),
    "0.2 among 99 arms of 0.1, 20,000 steps": BuiltInProblem(
        f"bernoulli:means={format_means(*[0.1] * 99, 0.2)}", 20_000, 32
    ),
    "3% among 9 arms of 2%, 100,000 steps": BuiltInProblem(
        f"bernoulli:means={format_means(*[0.02] * 9, 0.03)}", 100_000, 64
    ),
    "0.95 among 4 arms of 0.9, 3,000 steps": BuiltInProblem(
        f"bernoulli:means={format_means(*[0.9] * 4, 0.95)}", 3000, 1000
    ),
    "0.9 among 19 arms of 0.01, 500 steps": BuiltInProblem(
        f"bernoulli:means={format_means(*[0.01] * 19, 0.9)}", 500, 2000
    ),
    "2% and 2.5%, batches of 5,000, 50,000 steps": BuiltInProblem(
        "bernoulli:means=0.02,0.025", 50_000, 256, batch=5000
    ),
    "20 arms, delay 30, 500 steps": BuiltInProblem("bernoulli:arms=20", 500, 1000, delay=30),
    "5 arms of five-star ratings, 3,000 steps": CustomProblem(
        BINARY_REWARDS,
        create_uniform_sampler(0.6, 0.9),
        lambda rng, mean, arm: rng.binomial(4, mean) / 4,
        5,
        3000,
        512,
    ),
    "10 arms within 0.5 ± 0.05, noise 0.02, 3,000 steps": CustomProblem(
        BINARY_REWARDS,
        create_uniform_sampler(0.45, 0.55),
        lambda rng, mean, arm: rng.normal(mean, 0.02).clip(0, 1),
        10,
        3000,
        256,
    ),
    "constant 0.3 against Bernoulli 0.4, 5,000 steps": CustomProblem(
        BINARY_REWARDS,
        lambda rng, shape: np.array([[0.3], [0.4]]),
        lambda rng, mean, arm: np.where(arm, sample_bernoulli(rng, mean, arm), mean),
        2,
        5000,
        1024,
    ),
    "2 Gaussian arms, 20 steps": BuiltInProblem("gaussian:arms=2", 20, 20_000),
    "50 Gaussian arms, noise 0.001, 500 steps": BuiltInProblem("gaussian:arms=50:noise=0.001", 500, 256),
    "5 Gaussian arms, noise 30, 30,000 steps": BuiltInProblem("gaussian:arms=5:noise=30", 30_000, 256),
    "1,000 Gaussian arms, 3,000 steps": BuiltInProblem("gaussian:arms=1000", 3000, 32),
    "0.5 among 29 Gaussian arms of 0, 10,000 steps": BuiltInProblem(
        f"gaussian:means={format_means(*[0] * 29, 0.5)}", 10_000, 128
    ),
    # A few runs converge on the second-best arm, with 100 times the typical regret, so this needs many runs.
    "3 Gaussian arms 0.1 apart, 100,000 steps": BuiltInProblem("gaussian:means=0,0.1,0.2", 100_000, 4096),
    "5 Gaussian arms, delay 200, 3,000 steps": BuiltInProblem("gaussian:arms=5", 3000, 512, delay=200),
    "6 arms, noise from 0.03 to 10, 5,000 steps": CustomProblem(
        REAL_REWARDS,
        create_uniform_sampler(-1, 1),
        lambda rng, mean, arm: rng.normal(mean, 10 ** (arm / 2 - 1.5)),
        6,
        5000,
        512,
    ),
    "8 arms of exponential rewards, 3,000 steps": CustomProblem(
        REAL_REWARDS, create_uniform_sampler(1, 3), lambda rng, mean, arm: rng.exponential(mean), 8, 3000, 512
    ),
    "8 arms of exponential costs, 3,000 steps": CustomProblem(
        REAL_REWARDS,
        create_uniform_sampler(-3, -1),
        lambda rng, mean, arm: -rng.exponential(-mean),
        8,
        3000,
        512,
    ),
    "5 arms, Student's t noise (3), 5,000 steps": CustomProblem(
        REAL_REWARDS,
        create_uniform_sampler(0, 1),
        lambda rng, mean, arm: mean + rng.standard_t(3, len(mean)),
        5,
        5000,
        512,
    ),
    "3 arms of sales, 95% of them 0, 20,000 steps": CustomProblem(
        REAL_REWARDS,
        create_uniform_sampler(1, 2),
        lambda rng, mean, arm: (rng.random(len(mean)) < 0.05) * rng.exponential(20 * mean),
        3,
        20_000,
        256,
    ),
}


def print_regret_row(name: str, problem: BuiltInProblem | CustomProblem) -> None:
    regrets = [problem.simulate_regret(policy) for policy in POLICIES]
    thompson_mean = regrets[0].mean()
    decimals = 2 if thompson_mean < 10 else 1 if thompson_mean < 1000 else 0
    thompson, auto, anytime = (
        f"{regret.mean():,.{decimals}f} ± {sem(regret):,.{decimals}f}" for regret in regrets
    )
    auto_ratio, anytime_ratio = (f"{regret.mean() / thompson_mean:.2f}" for regret in regrets[1:])
    print_row(name, thompson, auto, auto_ratio, anytime, anytime_ratio)


def main() -> None:
    tuning_problems = dict(TUNING_PROBLEMS)
    path = Path(os.environ.get("REGRETLESS_DATA", ""), "upworthy.csv")
    if path.is_file():
        tuning_problems["Upworthy headline tests, 20,000 steps"] = BuiltInProblem(
            "counts", 20_000, 4000, data=path
        )
    else:
        print(
            "Skipping the Upworthy tests: set REGRETLESS_DATA to a directory with upworthy.csv",
            file=sys.stderr,
        )
    for heading, problems in ("problem", tuning_problems), ("held-out problem", HELD_OUT_PROBLEMS):
        print_header(heading, "`thompson`", "`auto`", "ratio", "no horizon", "ratio")
        for name, problem in problems.items():
            if all(word in name for word in sys.argv[1:]):
                print_regret_row(name, problem)


if __name__ == "__main__":
    main()
