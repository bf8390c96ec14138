"""The simulator for tabular MDPs. Each run has a separate agent state, and a batch executes its runs in sequence."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
lazy import gymnasium

from regretless.core.errors import InputError, format_option
from regretless.core.memory_limits import require_memory
from regretless.core.types import FloatArray, IntArray
from regretless.jit.decorators import jit_entry
from regretless.numerics.counter_rng import INSTANCE_STREAM, POLICY_STREAM, REWARD_STREAM, derive_run_keys
from regretless.planning.optimal_return import OptimalReturnSolver
from regretless.policies.mdp.base import MdpPolicy
from regretless.problems.mdp.base import MdpProblem
from regretless.problems.mdp.dynamics import TransitionTable
from regretless.simulation.engines.base import Conditions
from regretless.simulation.engines.mdp_loop import MdpRunState, build_compiled_loop, build_gymnasium_loop
from regretless.simulation.metrics import METRIC_COUNT, OPTIMAL, REGRET, REWARD, record_curve_point
lazy from regretless.problems.mdp.gymnasium_adapter import Gym

type _Environment = TransitionTable | gymnasium.Env[Any, Any]

_MAX_RUNS_PER_BATCH = 16
_MAX_BATCH_BYTES = 4e6


@jit_entry(allocates=True)
def _record_curves(
    traces: FloatArray, totals: FloatArray, previous_totals: FloatArray, curves: FloatArray
) -> None:
    """Fill `curves` [point, metric, moment] from the per-run cumulative sums in `traces` [run, point, metric].

    The `REGRET` entry of `traces` holds the optimal expected return, so regret is that entry minus the reward.
    `totals` and `previous_totals` [metric, run] are the working arrays of `record_curve_point`.
    """
    for point in range(len(curves)):
        for run in range(len(traces)):
            for metric in range(METRIC_COUNT):
                totals[metric, run] = traces[run, point, metric]
            totals[REGRET, run] -= totals[REWARD, run]
        record_curve_point(totals, previous_totals, curves[point])


@dataclass
class _MdpRun:
    agent_state: Any  # Its type is defined by the policy.
    environment: _Environment
    run_state: MdpRunState
    solver: OptimalReturnSolver | None  # None without a transition table; regret is then unknown.


class MdpEngine:
    """The `SimulationEngine` for MDPs."""

    def __init__(self, problem: MdpProblem, policy: MdpPolicy, conditions: Conditions) -> None:
        for name, default in (("delay", 0), ("batch", 1), ("floor", 0)):
            if getattr(conditions, name) != default:
                raise InputError(
                    f"{name} is for bandit problems, but {problem.get_spec_name()} is an MDP; "
                    f"remove {format_option(name, getattr(conditions, name))}"
                )
        if not isinstance(policy, MdpPolicy):
            raise InputError(
                f"{policy.get_spec_name()} is not an MdpPolicy; subclass MdpPolicy, or run it in a custom loop"
            )
        self.problem, self.policy, self._conditions = problem, policy, conditions
        self.mdp_spec = problem.build_mdp_spec(conditions.horizon)
        dynamics_bytes = 160 * len(problem.dynamics.pair_index) if problem.varies_by_run else 0
        self.bytes_per_run = (
            int(policy.estimate_state_bytes(self.mdp_spec))
            + 8 * self.mdp_spec.pair_count
            + dynamics_bytes
            + 4000
        )
        require_memory(
            self.bytes_per_run, f"the state of {policy.spec}", "use a smaller problem or shorter episodes"
        )
        policy.create_state(self.mdp_spec)  # Raises if the policy does not support this MDP.
        self.runs_per_batch = int(
            max(1, min(_MAX_RUNS_PER_BATCH, conditions.runs // 8, _MAX_BATCH_BYTES // self.bytes_per_run))
        )
        self._optimal_action_mask = np.zeros((1, 0), bool)

    def prepare_kernels(self) -> None:
        if hasattr(self, "loop"):
            return
        if self.problem.has_transition_table:
            if not self.problem.varies_by_run:
                solver = self.problem.dynamics.optimal_return_solver
                self._optimal_action_mask = solver.compute_optimal_action_mask(self._conditions.horizon)
            self.loop = build_compiled_loop(*self.policy.kernels)
        else:
            self.loop = build_gymnasium_loop(self.policy, cast("Gym", self.problem))
        run_batch = self.create_run_batch(0, 1)
        with run_batch.environments:
            run_batch.advance_to(1, np.ones(1, np.int64), np.empty((1, METRIC_COUNT, 2)))

    def create_run_batch(self, first_run: int, run_count: int) -> MdpRunBatch:
        keys = (
            derive_run_keys(self._conditions.seed, first_run, run_count, stream)
            for stream in (INSTANCE_STREAM, REWARD_STREAM, POLICY_STREAM)
        )
        with ExitStack() as environments:
            runs = [self._create_run(environments, *run_keys) for run_keys in zip(*keys, strict=True)]
            batch_class = MdpRunBatch if self.problem.has_transition_table else GymnasiumRunBatch
            return batch_class(self, runs, environments.pop_all())

    def _create_run(
        self,
        environments: ExitStack,
        instance_key: np.uint64,
        environment_key: np.uint64,
        policy_key: np.uint64,
    ) -> _MdpRun:
        """Create one run. A Gymnasium environment is registered with `environments`, which closes it."""
        problem, mdp_spec = self.problem, self.mdp_spec
        run_state = MdpRunState(
            np.zeros(3, np.int64),
            np.zeros(METRIC_COUNT),
            np.zeros(mdp_spec.pair_count),
            self._optimal_action_mask,
            environment_key,
            policy_key,
        )
        if not problem.has_transition_table:
            run_state.totals[OPTIMAL] = np.nan
            return _MdpRun(
                self.policy.create_state(mdp_spec),
                environments.enter_context(problem.environment()),
                run_state,
                None,
            )
        dynamics = problem.build_dynamics(int(instance_key)) if problem.varies_by_run else problem.dynamics
        if problem.varies_by_run:
            mask = dynamics.optimal_return_solver.compute_optimal_action_mask(mdp_spec.horizon)
            run_state = run_state._replace(optimal_action_mask=mask)
        if self.policy.uses_mean_rewards:
            mdp_spec = mdp_spec._replace(mean_rewards=dynamics.planning_model.mean_rewards)
        return _MdpRun(
            self.policy.create_state(mdp_spec),
            dynamics.transition_table,
            run_state,
            dynamics.optimal_return_solver,
        )


class MdpRunBatch:
    """A `RunBatch` of MDP runs."""

    def __init__(self, engine: MdpEngine, runs: list[_MdpRun], environments: ExitStack) -> None:
        self._engine, self._runs, self.environments = engine, runs, environments
        self.totals, self._previous_totals = np.zeros((2, METRIC_COUNT, len(runs)))

    def advance_to(self, stop: int, steps: IntArray, curves: FloatArray) -> None:
        engine, trace_steps = self._engine, np.append(steps, stop)
        traces = np.full((len(self._runs), len(trace_steps), METRIC_COUNT), np.nan)
        last_solver, optimal_returns = None, np.full(len(trace_steps), np.nan)
        for run, trace in zip(self._runs, traces, strict=True):
            while engine.loop(run.agent_state, run.environment, run.run_state, stop, steps, trace):
                run.agent_state = engine.policy.grow_state(run.agent_state)
            # Runs on the same MDP share a solver, so its returns are computed once.
            if run.solver is not None and run.solver is not last_solver:
                last_solver, optimal_returns = run.solver, run.solver.compute_returns(trace_steps)
            trace[-1] = run.run_state.totals
            trace[:, REGRET] = optimal_returns
        _record_curves(traces, self.totals, self._previous_totals, curves)
        self.totals[:] = traces[:, -1].T
        self.totals[REGRET] -= self.totals[REWARD]

    def compute_details(self) -> dict[str, FloatArray]:
        """Return the visit counts [state, action], summed over the runs."""
        visits = np.sum([run.run_state.visits for run in self._runs], axis=0)
        return {"visits": visits.reshape(self._engine.mdp_spec.state_count, -1)}


class GymnasiumRunBatch(MdpRunBatch):
    """A batch of runs on Gymnasium environments, which are closed on exit."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.environments.close()
