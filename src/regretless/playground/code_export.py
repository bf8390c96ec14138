"""Exports the page's simulation as a shell command and as Python code."""

import json
import shlex

from regretless.problems.base import Problem
from regretless.simulation.engines.base import AnyPolicy, Conditions


def export_code(
    problem: Problem, policies: list[AnyPolicy], conditions: Conditions, step: int
) -> dict[str, str]:
    """Return code that reproduces the page's results at `step`, with a note if `step` is not the horizon."""
    specs = [policy.spec for policy in policies]
    horizon, runs, seed = conditions.horizon, conditions.runs, conditions.seed
    options = f"--horizon {step} --runs {runs} --seed {seed}"
    python_lines = [
        "import regretless as rl",
        "",
        "result = rl.simulate(",
        f"    {json.dumps(problem.spec)},",
        f"    {json.dumps(specs)},",
        f"    horizon={min(step, horizon)}, runs={runs}, seed={seed},",
        f").extend({step - horizon})" if step > horizon else ")",
        "print(result)",
    ]
    subject = "The command uses" if step > horizon else "The command and the Python code use"
    note = (
        f"On this page the horizon is {horizon:,}. {subject} a horizon of {step:,}, which changes the results "
        "of policies that depend on the horizon. Set the horizon equal to the step to get the same results."
    )
    return {
        "command": f"regretless compare {shlex.join([problem.spec, *specs])} {options}",
        "python": "\n".join(python_lines),
        "note": "" if step == horizon else note,
    }
