"""`regretless list`."""

import inspect
import shutil
import textwrap
from typing import Annotated, Any

from typer import Argument
lazy import msgspec

from regretless.cli import options
from regretless.cli.output import print_json, print_line, print_table
from regretless.core.errors import create_unknown_name_error
from regretless.reporting.tables import DisplayTable
lazy from regretless.core.config import Family, Principle
lazy from regretless.core.spec_parser import format_value
lazy from regretless.policies.registry import get_policy_classes
lazy from regretless.problems.registry import list_problems

_KINDS = ("policies", "problems")


def command(
    name: Annotated[
        str | None,
        Argument(
            metavar="NAME",
            help="A policy or problem, for its settings; or policies, problems, k-armed, contextual or mdp.",
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show the policies, by principle, and the problems."""
    order = [*Principle, None]
    policies = [
        _describe_class(cls)
        for family in Family
        for cls in sorted(
            get_policy_classes(family).values(), key=lambda cls: order.index(_get_principle(cls))
        )
    ]
    entries = {"policies": policies, "problems": [_describe_class(cls) for cls in list_problems().values()]}
    groups = [*_KINDS, *(family.lower() for family in Family)]
    query = name and name.lower()
    matches = {
        kind: [
            entry for entry in kind_entries if query in (None, kind, entry["family"].lower(), entry["name"])
        ]
        for kind, kind_entries in entries.items()
    }
    if query not in (None, *groups) and not any(matches.values()):
        names = dict.fromkeys(entry["name"] for kind_entries in entries.values() for entry in kind_entries)
        raise create_unknown_name_error("name", name, [*groups, *names])
    if as_json:
        print_json(matches)
    elif query in (None, *groups):
        _print_overview(matches)
    else:
        for entry in matches["policies"] + matches["problems"]:
            _print_settings(entry)


def _get_principle(cls: Any) -> Any:
    return getattr(cls, "principle", None)


def _describe_class(cls: Any) -> dict[str, Any]:
    settings = [
        {
            "name": setting.name,
            "default": None if setting.default is msgspec.NODEFAULT else setting.default,
            "required": setting.default is msgspec.NODEFAULT,
            "allowed": setting.allowed_values,
            "description": setting.description,
        }
        for setting in cls.describe_settings()
        if setting.annotation is not Any
    ]
    docstring = inspect.getdoc(cls) or ""
    return {
        "name": cls.name,
        "family": cls.family,
        "principle": _get_principle(cls),
        "summary": " ".join(docstring.partition("\n\n")[0].split()),
        "description": docstring.partition(">>>")[0].strip(),
        "takes_data": "data" in cls.__struct_fields__,
        "settings": settings,
    }


def _print_overview(matches: dict[str, list[dict[str, Any]]]) -> None:
    width = shutil.get_terminal_size((1000, 0)).columns  # A pipe gets one line per name.
    for kind, entries in matches.items():
        for family in dict.fromkeys(entry["family"] for entry in entries):
            print_line(f"{family} {kind}")
            principle = None
            for entry in (entry for entry in entries if entry["family"] == family):
                if entry["principle"] != principle:
                    principle = entry["principle"]
                    print_line(f"  {principle or 'other'}")
                name = f"    {entry['name']:<21} "
                for line in textwrap.wrap(
                    entry["summary"], width, initial_indent=name, subsequent_indent=" " * 26
                ):
                    print_line(line)
            print_line()
    print_line("`regretless list NAME` shows the settings of one.")


def _print_settings(entry: dict[str, Any]) -> None:
    print_line(f"{entry['name']} ({', '.join(filter(None, [entry['family'], entry['principle']]))})")
    for line in entry["description"].splitlines():
        print_line(line)
    if entry["takes_data"]:
        print_line("Pass its table with --data FILE.")
    rows = [
        [
            setting["name"],
            "required" if setting["required"] else format_value(setting["default"]),
            setting["allowed"],
            setting["description"],
        ]
        for setting in entry["settings"]
    ]
    print_line()
    if rows:
        print_table(DisplayTable(["setting", "default", "allowed", "meaning"], rows, text_columns=4))
        print_line()
