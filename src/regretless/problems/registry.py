"""Lookup of problem classes by spec name, and construction of a problem from a spec."""

from types import ModuleType
from typing import Any

from regretless import problems
from regretless.core.config import Family, build_settings, list_settings_classes
from regretless.core.errors import InputError, create_unknown_name_error, format_option
from regretless.core.spec_parser import parse_spec
from regretless.problems.base import Problem
lazy from regretless.problems import contextual, mdp


def _get_family_package(family: Family) -> ModuleType:
    """Return the package that exports the problems of `family`. A dict would resolve both lazy imports."""
    match family:
        case Family.K_ARMED:
            return problems
        case Family.CONTEXTUAL:
            return contextual
        case Family.MDP:
            return mdp


def list_problems(*families: Family) -> dict[str, type[Problem]]:
    """Return the problem classes of `families`, or of all families, by spec name."""
    catalogs = (list_settings_classes(_get_family_package(family), family) for family in families or Family)
    return {name: cls for catalog in catalogs for name, cls in catalog.items()}


def find_problem_class(name: str) -> type[Problem]:
    """Return the problem class with the spec name `name`. Families are imported only until it is found."""
    for family in Family:
        if cls := list_problems(family).get(name.lower()):
            return cls
    raise create_unknown_name_error("problem", name, list_problems())


def resolve_problem(problem: object, data: object = None) -> Problem:
    """Return `problem`, a spec or a `Problem`, as a `Problem`. `data` is the table for one that reads a table."""
    if not isinstance(problem, str | Problem):
        raise InputError(
            "`problem` must be a spec such as 'bernoulli:arms=10' or a problem object such as Gym(env=…), "
            f"not {problem!r:.80}"
        )
    settings: dict[str, Any] = {}
    if isinstance(problem, str):
        name, settings = parse_spec(problem)
        cls = find_problem_class(name)
    else:
        cls = type(problem)
    if data is not None:
        if "data" not in cls.__struct_fields__:
            table_problems = [
                name for name, other in list_problems().items() if "data" in other.__struct_fields__
            ]
            raise InputError(
                f"{cls.get_spec_name()} takes no data; omit {format_option('data')}, "
                f"or use {' or '.join(table_problems)}"
            )
        settings["data"] = data
    if isinstance(problem, str):
        return build_settings(cls, settings)
    return problem.replace(**settings) if settings else problem
