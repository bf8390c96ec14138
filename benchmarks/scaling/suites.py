"""The suites that the command runs. Each entry is a function that yields cases."""

from collections.abc import Iterator

from benchmarks import baseline
from benchmarks.scaling import (
    cli,
    contextual,
    evaluation,
    k_armed,
    mdp,
    playground,
    results,
    service,
    solvers,
)
from benchmarks.scaling.cases import FixedCase


def list_headline_cases() -> Iterator[FixedCase]:
    """Yield the timings that the README quotes."""
    yield from map(k_armed.build_simulation_case, baseline.POLICIES)
    yield from map(k_armed.build_live_case, baseline.POLICIES)
    yield mdp.build_q_learning_case()
    yield evaluation.build_ips_case()


FIXED_SUITES = {
    "headline": list_headline_cases,
    "simulation": k_armed.list_simulation_cases,
    "live": k_armed.list_live_cases,
    "contextual": contextual.list_fixed_cases,
    "mdp": mdp.list_fixed_cases,
    "evaluation": evaluation.list_fixed_cases,
    "solvers": solvers.list_fixed_cases,
    "cli": cli.list_fixed_cases,
}
SCALING_GROUPS = [
    module.list_scaling_cases
    for module in (k_armed, contextual, mdp, solvers, evaluation, results, cli, service, playground)
]
