"""MDP agents through Python: `simulate` and `Agent`."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import polars as pl

import regretless as rl
from benchmarks.peers.mdp import MDP_PEERS
from benchmarks.scaling.cases import (
    FixedCase,
    ScalingCase,
    Workload,
    build_peer_baselines,
    build_peer_workloads,
    get_policy_classes,
)
from benchmarks.scaling.inputs import SEED, create_rng, create_simulation_job
from benchmarks.timing import Cost, measure_python_process
from regretless.problems.mdp import EpisodicRiverSwim, Grid, Mdp, RiverSwim
lazy from regretless.experiments.mdp import count_episodes_to_solve

_STATE_COUNT, _ACTION_COUNT, _SUCCESSOR_COUNT, _EPISODE_LENGTH = 37, 3, 4, 20
# rlberry's UCBVI takes minutes for one episode of the largest MDP, so its Q-learning is the baseline there.
_LARGE_MDP_PEERS = {policy: peers for policy, peers in MDP_PEERS.items() if policy != "ucbvi"}
_BAMCP_SIMULATIONS, _DEEP_SEA_SIZE = 1000, 50
# The horizons on RiverSwim and on grids of 100 and 10,000 states.
_PLANNING_HORIZONS = dict.fromkeys(["q-learning", "q-ucb", "rmax", "mbie-eb", "auto"], (5000, 5000, 5000)) | {
    "ucbvi:c=0.01": (5000, 5000, 2000),
    "ucrl2:width=0.02": (5000, 5000, 2000),
    "psrl": (5000, 5000, 200),
    "bamcp": (50, 50, 50),
}
_LARGE_SIMULATION = 'import regretless as rl; rl.simulate("grid:size=100", "auto", horizon=20_000, runs=1)'


def _sample_dynamics(state_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return equally likely next states, by [state, action, successor], and rewards, by [state, action]."""
    rng = create_rng()
    next_states = rng.integers(state_count, size=(state_count, _ACTION_COUNT, _SUCCESSOR_COUNT))
    return next_states, rng.random((state_count, _ACTION_COUNT)) ** 4


@cache
def _build_sparse_mdp(state_count: int) -> Mdp:
    next_states, rewards = _sample_dynamics(state_count)
    states, actions, _ = np.indices(next_states.shape).reshape(3, -1)
    columns = {
        "state": states,
        "action": actions,
        "next_state": next_states.ravel(),
        "reward": rewards.repeat(_SUCCESSOR_COUNT),
        "probability": 1 / _SUCCESSOR_COUNT,
    }
    return Mdp(data=pl.DataFrame(columns), episode_length=_EPISODE_LENGTH)


# In the next three factories, `agent` is a policy spec or a peer's adapter.
def _create_states_job(agent, state_count, step_count):
    if isinstance(agent, str):
        return create_simulation_job(_build_sparse_mdp(state_count), agent, 1, step_count)
    return partial(agent(_build_sparse_mdp(state_count)), step_count)


def _create_steps_job(agent, step_count):
    return _create_states_job(agent, _STATE_COUNT, step_count)


def _create_runs_job(agent, run_count):
    problem = _build_sparse_mdp(_STATE_COUNT)
    if isinstance(agent, str):
        return create_simulation_job(problem, agent, run_count, _EPISODE_LENGTH)
    return lambda: [agent(problem)(_EPISODE_LENGTH) for _ in range(run_count)]


def _create_agent_job(policy, state_count, step_count):
    """Return steps of an `Agent` on transitions that were sampled in advance."""
    agent = rl.Agent.for_problem(_build_sparse_mdp(state_count), policy, seed=SEED)
    next_states, rewards = (array.tolist() for array in _sample_dynamics(state_count))
    successors = create_rng().integers(_SUCCESSOR_COUNT, size=step_count).tolist()

    def run():
        state = 0
        for step, successor in enumerate(successors, 1):
            action, truncated = agent.act(state), step % _EPISODE_LENGTH == 0
            next_state = next_states[state][action][successor]
            agent.observe(state, action, rewards[state][action], next_state, truncated=truncated)
            state = 0 if truncated else next_state

    return run


def list_scaling_cases() -> Iterator[ScalingCase]:
    build_case = partial(ScalingCase, "Python", "MDP")
    for policy in get_policy_classes("MDP"):
        for axis, sizes, create_job in (
            ("runs", (1, 3000, 30_000), _create_runs_job),
            ("steps", (_EPISODE_LENGTH, 60_000, 600_000), _create_steps_job),
        ):
            baselines = build_peer_baselines(create_job, MDP_PEERS, "MDP", policy, "q-learning")
            yield build_case("simulate", policy, axis, sizes, partial(create_job, policy), baselines)
        baselines = build_peer_baselines(_create_states_job, _LARGE_MDP_PEERS, "MDP", policy, "q-learning")
        for operation, create_job in ("simulate", _create_states_job), ("Agent", _create_agent_job):
            factory, counts = partial(create_job, policy), {"max_count": 20_000, "min_count": _EPISODE_LENGTH}
            yield build_case(operation, policy, "states", (3, 200, 2000), factory, baselines, **counts)


def _create_many_runs_job(problem, policy, run_count, step_count):
    return create_simulation_job(problem, policy, run_count, step_count // run_count)


def _create_planning_job(problem, policy, run_count, step_count):
    """Return a simulation whose time excludes the computation of the optimal return."""
    simulate = _create_many_runs_job(problem, policy, run_count, step_count)
    return lambda: Cost(simulate()[0].seconds)


def _create_environment_job(step_count):
    """Return steps of a Q-learning `Agent` on RiverSwim's Gymnasium environment."""
    environment, agent = RiverSwim().environment(), rl.Agent.for_problem("riverswim", "q-learning", seed=SEED)

    def run():
        state, _ = environment.reset(seed=SEED)
        for _ in range(step_count):
            action = agent.act(state)
            next_state, reward, *_ = environment.step(action)
            agent.observe(state, action, reward, next_state)
            state = next_state

    return run


def _create_bamcp_job(problem, simulation_count):
    policy = f"bamcp:simulations={_BAMCP_SIMULATIONS}"
    return create_simulation_job(problem, policy, 1, simulation_count // _BAMCP_SIMULATIONS)


def _create_deep_sea_job(policy, episode_count):
    simulate = create_simulation_job(
        f"deep-sea:size={_DEEP_SEA_SIZE}", policy, 1, episode_count * _DEEP_SEA_SIZE
    )

    def run():
        result = simulate()[0]
        return Cost(
            result.seconds, note=f"solved by episode {count_episodes_to_solve(result, _DEEP_SEA_SIZE):,.0f}"
        )

    return run


def _build_rlberry_workloads(policy: str, problem: object, step_count: int) -> list[Workload]:
    return build_peer_workloads(
        lambda adapter, count: partial(adapter(problem), count), MDP_PEERS[policy], step_count
    )


def _build_q_learning_case(name: str, create_job, step_count: int) -> FixedCase:
    baselines = _build_rlberry_workloads("q-learning", RiverSwim(), 20_000)
    return FixedCase(name, create_job, step_count, "step", baselines, repeats=3)


def build_q_learning_case() -> FixedCase:
    """Return 2,000 runs of 5,000 steps on RiverSwim, against rlberry."""
    create_job = partial(_create_many_runs_job, "riverswim", "q-learning", 2000)
    return _build_q_learning_case("simulate `q-learning`, RiverSwim", create_job, 10**7)


def list_fixed_cases() -> Iterator[FixedCase]:
    create_job = partial(_create_many_runs_job, "riverswim-episodic", "ucbvi:c=0.01", 400)
    baselines = _build_rlberry_workloads("ucbvi", EpisodicRiverSwim(), 10_000)
    yield FixedCase(
        "simulate `ucbvi:c=0.01`, episodic RiverSwim", create_job, 4 * 10**6, "step", baselines, 3
    )
    yield build_q_learning_case()
    create_job = partial(_create_many_runs_job, "riverswim", "q-learning", 1)
    yield _build_q_learning_case("simulate `q-learning`, one run", create_job, 10**7)
    yield _build_q_learning_case("Agent `q-learning`, RiverSwim", _create_environment_job, 20_000)
    for problem in "double-loop", "grid":
        create_job = partial(_create_bamcp_job, problem)
        yield FixedCase(f"simulate `bamcp`, {problem}", create_job, 10**6, "simulation", repeats=1)
    for policy in "auto", "psrl":
        name = f"simulate `{policy}`, 5,000 episodes of deep-sea {_DEEP_SEA_SIZE}"
        yield FixedCase(name, partial(_create_deep_sea_job, policy), 5000, "episode", repeats=1)
    job = partial(measure_python_process, "-c", _LARGE_SIMULATION)
    yield FixedCase("`auto`, 10,000-state grid, new process", lambda _: job, repeats=2)
    name = "`best_total`, 10,000-state grid, 400,000 steps"
    yield FixedCase(
        name, lambda horizon: partial(Grid(size=100).best_total, horizon), 400_000, "step", repeats=1
    )
    problems = {
        "RiverSwim": RiverSwim(),
        "100-state grid": Grid(size=10),
        "10,000-state grid": Grid(size=100),
    }
    for policy, horizons in _PLANNING_HORIZONS.items():
        run_counts = (1, 1, 1) if policy == "bamcp" else (16, 2, 1)
        for (name, problem), horizon, run_count in zip(problems.items(), horizons, run_counts, strict=True):
            create_job = partial(_create_planning_job, problem, policy, run_count)
            yield FixedCase(
                f"first steps of `{policy}`, {name}", create_job, run_count * horizon, "step", repeats=1
            )
