"""Bandits and exploration: study policies, decide on live traffic and evaluate logs."""

from regretless.core import fork_guard as _fork_guard  # noqa: F401 (its hooks must precede any fork)

# Lazy, so that `regretless --help` imports neither Numba nor Polars.
lazy from regretless import experiments, planning, policies, problems
lazy from regretless.checks.conformance import check_policy
lazy from regretless.core.errors import InputError
lazy from regretless.evaluation.off_policy.evaluate import evaluate
lazy from regretless.evaluation.off_policy.result import Evaluation
lazy from regretless.evaluation.sequential.analyze import analyze
lazy from regretless.evaluation.sequential.result import Analysis
lazy from regretless.evaluation.sequential.tracker import Tracker
lazy from regretless.live.agent import Agent
lazy from regretless.live.bandit import Bandit
lazy from regretless.live.decision import Decision, Decisions
lazy from regretless.live.ledger import Ledger
lazy from regretless.policies.index_policy import IndexPolicy
lazy from regretless.simulation.result import Result
lazy from regretless.simulation.simulate import simulate
lazy from regretless.simulation.sweep import Sweep, sweep

__all__ = [
    "Agent",
    "Analysis",
    "Bandit",
    "Decision",
    "Decisions",
    "Evaluation",
    "IndexPolicy",
    "InputError",
    "Ledger",
    "Result",
    "Sweep",
    "Tracker",
    "analyze",
    "check_policy",
    "evaluate",
    "experiments",
    "planning",
    "policies",
    "problems",
    "simulate",
    "sweep",
]
