"""Importing this module registers the built-in MDPs with Gymnasium, as `regretless/NAME-v0`."""

import gymnasium

from regretless.core.config import Family, build_settings, list_settings_classes
from regretless.problems import mdp
from regretless.problems.mdp.tabular_environment import TabularEnvironment

_PROBLEM_CLASSES = list_settings_classes(mdp, Family.MDP)


def create_environment(problem: str, render_mode: None = None, **settings: object) -> TabularEnvironment:
    """Return the environment of the problem named `problem`. `gymnasium.make` passes its keywords here."""
    return TabularEnvironment(build_settings(_PROBLEM_CLASSES[problem], settings))


for _name in sorted(_PROBLEM_CLASSES.keys() - {"gym"}):
    gymnasium.register(f"regretless/{_name}-v0", f"{__name__}:create_environment", kwargs={"problem": _name})
