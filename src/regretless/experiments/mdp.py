"""Experiments on the standard MDP exploration benchmarks, compared with published results."""

import math
from functools import partial

lazy import numpy as np

from regretless.experiments.base import Experiment, ExperimentResult, ExperimentRunner, ReferenceCheck
from regretless.reporting.tables import DisplayTable
lazy from regretless.core.validation import validate_integer
lazy from regretless.live.agent import Agent
lazy from regretless.problems.mdp import Gym
lazy from regretless.problems.mdp.base import require_gymnasium
lazy from regretless.simulation.result_data import PolicyResult
lazy from regretless.simulation.statistics import compute_mean_and_standard_error

_TRUE_PRIOR_PSRL = "psrl:concentration=1:prior_mean=1:prior_deviation=1:noise=1"
_DEEP_SEA_EPISODES = 5000
_HELD_OUT_HORIZONS = {  # The horizon of each problem. No default setting was tuned on these.
    "riverswim:states=10": 20_000,
    "riverswim:states=4": 300,
    "riverswim-episodic:states=9:episode_length=25": 10_000,
    "sixarms": 30_000,
    "chain:states=8:slip=0.1": 10_000,
    "grid:size=7:slip=0.4": 10_000,
    "grid:size=6:episode_length=20": 10_000,
    "deep-sea:size=15": 6000,
    "random-mdp:states=20:successors=2:episode_length=none": 5000,
    "random-mdp:noise=3:episode_length=30": 5000,
}
_GYMNASIUM_HORIZONS = {"FrozenLake": 20_000, "CliffWalking": 2000, "Taxi": 20_000}


def _check_total_reward(
    description: str, policy: PolicyResult, min_reward: float | None, allowed_standard_errors: float = 0
) -> ReferenceCheck:
    """Return the check that the mean total reward is at least `min_reward`, within `allowed_standard_errors`."""
    mean, standard_error = compute_mean_and_standard_error(policy.reward)
    tolerance = (
        allowed_standard_errors * standard_error if allowed_standard_errors else 0.0
    )  # `error` may be NaN.
    return ReferenceCheck(description, mean, min_reward, tolerance, standard_error, "at least")


def _run_total_rewards(
    problem: str, horizon: int, references: dict[str, float | None], runner: ExperimentRunner
) -> ExperimentResult:
    result = runner.simulate(problem, list(references), runs=2000, horizon=horizon)
    checks = [
        _check_total_reward(
            f"{spec}: reward", policy, min_reward, allowed_standard_errors=2 * (spec == _TRUE_PRIOR_PSRL)
        )
        for (spec, min_reward), policy in zip(references.items(), result, strict=True)
    ]
    return ExperimentResult(checks, result.plot)


def count_episodes_to_solve(policy: PolicyResult, size: int) -> float:
    """Return the first episode count at which over 10% of deep-sea's episodes were rewarded, or infinity.

    Rewarded episodes are counted from the total reward. That is net of move costs, so the result is an upper bound.
    """
    cumulative_rewards = np.cumsum(policy.curve("reward")[0] * np.diff(policy.steps, prepend=0))
    episodes = np.ceil(policy.steps / size)
    return float(episodes[cumulative_rewards > 0.1 * episodes].min(initial=math.inf))


def _run_deep_sea(runner: ExperimentRunner) -> ExperimentResult:
    sizes, policies, episodes_to_solve = range(10, 51, 2), ("auto", "q-learning"), []
    for size in sizes:
        result = runner.simulate(f"deep-sea:size={size}", policies, runs=1, horizon=_DEEP_SEA_EPISODES * size)
        episodes_to_solve.append([count_episodes_to_solve(policy, size) for policy in result])
    solved_counts = [
        sum(episodes <= _DEEP_SEA_EPISODES for episodes in column)
        for column in zip(*episodes_to_solve, strict=True)
    ]
    rows = [
        [size, *(int(episodes) if episodes <= _DEEP_SEA_EPISODES else None for episodes in row)]
        for size, row in zip(sizes, episodes_to_solve, strict=True)
    ]
    checks = [
        ReferenceCheck("auto: sizes solved", solved_counts[0], len(sizes), relation="at least"),
        ReferenceCheck("q-learning (ε-greedy): sizes solved", solved_counts[1], 3, relation="at most"),
    ]
    return ExperimentResult(
        checks, result.plot, [DisplayTable(["size", *policies], rows, title="Episodes to solve")]
    )


def _run_bamcp(
    simulations: int, runs: int, references: tuple[float, float], runner: ExperimentRunner
) -> ExperimentResult:
    checks = []
    for problem, min_reward in zip(("double-loop", "grid"), references, strict=True):
        result = runner.simulate(problem, f"bamcp:simulations={simulations}", runs=runs, horizon=1000)
        checks.append(_check_total_reward(f"{problem}: reward, given the rewards", result[0], min_reward))
    return ExperimentResult(checks, result.plot)


def compute_relative_suboptimality(environment_id: str, steps: int, seed: int) -> float:
    """Return (V* − V) / |V*| at γ = 0.99, where V is the value of `auto`'s greedy policy after `steps` steps."""
    problem = Gym(id=environment_id)
    agent = Agent.for_problem(problem, seed=seed)
    with problem.environment() as environment:
        state = environment.reset(seed=seed)[0]
        for _ in range(steps):
            action = agent.act(state)
            next_state, reward, terminated, truncated, _ = environment.step(action)
            agent.observe(state, action, reward, next_state, terminated, truncated)
            state = environment.reset()[0] if terminated or truncated else next_state
    return (problem.value() - problem.value(agent.policy())) / abs(problem.value())


def _run_gymnasium(runner: ExperimentRunner) -> ExperimentResult:
    registry, checks = require_gymnasium().registry.values(), []
    runs = validate_integer("runs", 3 if runner.runs is None else runner.runs, 1, 10**6)
    for name, steps in _GYMNASIUM_HORIZONS.items():
        latest_spec = max(
            (spec for spec in registry if spec.id.startswith(f"{name}-v")), key=lambda spec: spec.version
        )
        max_suboptimality = max(
            compute_relative_suboptimality(latest_spec.id, steps, runner.seed + run) for run in range(runs)
        )
        checks.append(
            ReferenceCheck(
                f"{latest_spec.id}, {steps:,} steps: maximum suboptimality, %",
                round(100 * max_suboptimality, 6) + 0.0,
                2,
                relation="at most",
            )
        )
    return ExperimentResult(checks)


def _run_held_out_problems(runner: ExperimentRunner) -> ExperimentResult:
    policies = ["auto", "mbie-eb", "ucbvi", "ucbvi:c=0.01", "ucrl2", "ucrl2:width=0.02", "psrl", "rmax"]
    results = [
        runner.simulate(spec, policies, runs=30, horizon=horizon)
        for spec, horizon in _HELD_OUT_HORIZONS.items()
    ]
    regrets = np.array([[policy.regret.mean() for policy in result] for result in results])
    ratios = np.maximum(regrets, 1) / np.maximum(regrets, 1).min(axis=1, keepdims=True)
    checks = [
        ReferenceCheck(
            f"{policy}: ratio to the lowest regret, geometric mean", float(np.exp(np.log(column).mean()))
        )
        for policy, column in zip(policies, ratios.T, strict=True)
    ]
    rows = [[*case, *row.tolist()] for case, row in zip(_HELD_OUT_HORIZONS.items(), regrets, strict=True)]
    return ExperimentResult(
        checks, tables=[DisplayTable(["problem", "steps", *policies], rows, title="Regret")]
    )


_BAMCP_NOTE = "As in its paper, BAMCP is given the rewards and learns the transitions."
EXPERIMENTS = [
    Experiment(
        "riverswim",
        "RiverSwim: total reward in 5,000 steps",
        partial(
            _run_total_rewards,
            "riverswim",
            5000,
            {"auto": 3.2e6, "mbie-eb": 3.15e6, "rmax": 2.95e6, "psrl": None, "q-learning": None},
        ),
        "The references are this project's targets. The optimal total is 3,336,494.",
    ),
    Experiment(
        "sixarms",
        "SixArms: total reward in 5,000 steps",
        partial(_run_total_rewards, "sixarms", 5000, {"auto": 10e6, "mbie-eb": None, "rmax": None}),
        "The reference is this project's target. The optimal total is 29,400,000.",
    ),
    Experiment(
        "random-mdp",
        "Random MDPs: total reward in 100 episodes",
        partial(
            _run_total_rewards,
            "random-mdp",
            1000,
            {"auto": 1990, _TRUE_PRIOR_PSRL: 1940, "q-learning:epsilon=1": None},
        ),
        "PSRL has the true prior, and its reference is Duan and others' (RL²); that of auto is this project's target.",
    ),
    Experiment(
        "deep-sea",
        "Deep sea: sizes 10 to 50 within 5,000 episodes",
        _run_deep_sea,
        "As in bsuite, a size is solved once over a tenth of the episodes so far have reached the reward.",
    ),
    Experiment(
        "bamcp",
        "BAMCP with 1,000 simulations a step",
        partial(_run_bamcp, 1000, 20, (380, 66)),
        f"{_BAMCP_NOTE} The references are the total rewards of its authors' code in 1,000 steps.",
    ),
    Experiment(
        "bamcp-long",
        "BAMCP with 5,000 simulations a step (minutes)",
        partial(_run_bamcp, 5000, 8, (387, 72)),
        f"{_BAMCP_NOTE} The references are this project's targets.",
    ),
    Experiment(
        "mdp-untuned",
        "Model-based agents, with default and tuned settings, on ten other MDPs and horizons",
        _run_held_out_problems,
        "A ratio of 1 would mean the lowest regret on every problem.",
    ),
    Experiment(
        "gymnasium",
        "Gymnasium: the suboptimality of auto's learned policy",
        _run_gymnasium,
        "The optimal value comes from each environment's own transition table.",
    ),
]
