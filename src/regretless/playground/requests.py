"""The page's request types and their validation. Specs cannot import code or read files, and sizes are limited."""

from typing import Any

import msgspec

from regretless.core.config import Family, Settings, build_settings, resolve_class
from regretless.core.errors import InputError
from regretless.core.spec_parser import parse_spec
from regretless.core.validation import validate_integer
from regretless.policies.registry import resolve_policy
from regretless.problems.base import Problem
from regretless.problems.k_armed.base import KArmedProblem
from regretless.problems.mdp.base import MdpProblem
from regretless.problems.registry import list_problems
from regretless.simulation.engines.base import AnyPolicy, Conditions
from regretless.simulation.simulate import validate_conditions

type PlaygroundProblem = KArmedProblem | MdpProblem

FAMILIES = (Family.K_ARMED, Family.MDP)
MAX_POLICIES, MAX_RUNS, MAX_STEPS = 8, 2000, 1_000_000
MAX_SEED = 2**53 - 1  # The largest integer that JavaScript represents exactly.
NO_LIMIT_HINT = "regretless compare has no such limit"

# Upper limits on the settings that determine a problem's size or the cost of one choice.
_MAX_SETTING_VALUES = {
    "arms": 50,
    "means": 50,
    "states": 100,
    "actions": 20,
    "size": 30,
    "episode_length": 1000,
    "simulations": 10_000,
    "episodes": 10_000,
    "depth": 1000,
}


class SimulationRequest(msgspec.Struct, forbid_unknown_fields=True):
    """A request to simulate `policies` up to `step`. The policies plan for `horizon`, which `step` may exceed."""

    problem: str
    policies: list[str]
    # The page sends an input's raw text if it is not an integer; `resolve_specs` reports it by name.
    step: Any
    horizon: Any
    runs: Any = 1
    seed: Any = 0
    same: bool = False  # Whether every run uses the first run's means.
    logarithmic: bool = False  # Whether the time axis is logarithmic.
    family: Family | None = None  # The problem family that the view requires, if any.

    def resolve_specs(self) -> tuple[PlaygroundProblem, list[AnyPolicy], Conditions]:
        """Validate the request, and return its problem, policies and conditions. Numeric fields become ints."""
        name, values = parse_spec(self.problem)
        problem = _validate_setting_limits(
            build_settings(resolve_class(name, "problem", list_supported_problems(*FAMILIES)), values)
        )
        if self.family and problem.family != self.family:
            raise InputError(
                f"{problem.name} is one of the {problem.family} problems, and this view takes {self.family} "
                f"problems; choose from: {', '.join(list_supported_problems(self.family))}"
            )
        if not 1 <= len(self.policies) <= MAX_POLICIES:
            raise InputError(f"the playground takes 1 to {MAX_POLICIES} policies at a time; {NO_LIMIT_HINT}")
        policies = [
            _validate_setting_limits(resolve_policy(spec, problem.family, allow_import=False))
            for spec in self.policies
        ]
        # The horizon input also sets the step, so an invalid horizon is reported first.
        for field_name, maximum in ("runs", MAX_RUNS), ("horizon", MAX_STEPS), ("step", MAX_STEPS):
            if isinstance(value := getattr(self, field_name), int):
                _validate_limit(field_name, value, maximum)
            setattr(self, field_name, validate_integer(field_name, value, 1, maximum))
        self.seed = validate_integer("seed", self.seed, 0, MAX_SEED)
        conditions = validate_conditions(problem, horizon=self.horizon, runs=self.runs, seed=self.seed)
        return _fix_means(problem, self.seed) if self.same else problem, policies, conditions


class GameRequest(msgspec.Struct, forbid_unknown_fields=True):
    """The user's pulls so far on Bernoulli arms, and the policies to compare them with at the end."""

    # As in `SimulationRequest`, invalid numbers are reported by name after decoding.
    arms: Any
    horizon: Any
    seed: Any
    pulls: list[Any]
    policies: list[str]


def list_supported_problems(*families: Family) -> dict[str, type[Problem]]:
    """Return the problems that a spec fully defines, which excludes those with a table or an environment."""
    return {
        name: cls
        for name, cls in list_problems(*families).items()
        if all(setting.annotation is not Any for setting in cls.describe_settings())
    }


def _validate_limit(name: str, size: int, maximum: int) -> None:
    if size > maximum:
        raise InputError(
            f"limit exceeded: {name} must be at most {maximum:,} in the playground, not {size:,}; {NO_LIMIT_HINT}"
        )


def _validate_setting_limits[T: Settings](settings: T) -> T:
    for name, maximum in _MAX_SETTING_VALUES.items():
        value = getattr(settings, name, None) or 0
        _validate_limit(name, len(value) if isinstance(value, tuple) else value, maximum)
    return settings


def _fix_means(problem: Any, seed: int) -> Any:
    """Return `problem` with the first run's means in every run. Stationary means are rounded for a short spec."""
    if problem.family != Family.K_ARMED:
        return problem
    if not problem.is_stationary:
        return problem.replace(means_seed=seed) if problem.means_seed is None else problem
    if problem.arm_names:
        return problem
    sampled_means = problem.sample_initial_means(seed, 0, 1)[:, 0]
    # A mean that rounds to 0 or 1 would leave no Lai–Robbins bound.
    means = (sampled_means.clip(0.001, 0.999) if problem.rewards.is_bounded else sampled_means).tolist()
    mean_range = max(means) - min(means) or 1.0
    decimals = 2 - int(f"{mean_range:e}".partition("e")[2])  # Three significant figures of the range.
    noise_setting = {} if problem.noise_std is None else {"noise": problem.noise_std}
    return type(problem)(means=tuple(round(mean, decimals) for mean in means), **noise_setting)
