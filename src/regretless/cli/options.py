"""Options that several commands share."""

import contextlib
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

lazy from regretless.core.spec_parser import parse_spec


def parse_integer(text: str) -> int:
    """Parse an integer, which may be written like 1e6 or 1_000_000."""
    with contextlib.suppress(ValueError):
        return int(text)  # A float would round a long seed.
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number.is_integer():
        raise BadParameter(
            f"{text!r} is not an integer such as 5000 or 1e6" + ", without commas" * ("," in text)
        )
    return int(number)


def list_input_paths(problem: str, data: Path | None) -> list[Path | str | None]:
    """Return the tables that a command may read: `--data`, and any that the problem's spec names."""
    spec_paths = parse_spec(problem)[1].get("data")
    return [data, spec_paths, *(spec_paths.split(",") if spec_paths else ())]  # A sweep may list several.


JsonOption = Annotated[bool, Option("--json", help="Write only JSON to standard output.")]
PlotOption = Annotated[Path | None, Option(metavar="FILE", help="Save the plot as .png, .svg or .pdf.")]
ReportOption = Annotated[Path | None, Option(metavar="FILE.html", help="Save a self-contained HTML report.")]
CsvOption = Annotated[Path | None, Option(metavar="FILE.csv", help="Save the table as CSV.")]

HorizonOption = Annotated[
    int | None,
    Option(metavar="N", parser=parse_integer, help="Steps in each run.  [default: set by the problem]"),
]
RunsOption = Annotated[
    int | None,
    Option(metavar="N", parser=parse_integer, help="Independent runs.  [default: set by the problem]"),
]
SeedOption = Annotated[
    int, Option(metavar="N", parser=parse_integer, help="The same seed gives the same results.")
]
ThreadsOption = Annotated[
    int | None,
    Option(
        metavar="N",
        parser=parse_integer,
        help="Worker threads; results do not depend on them.  [default: one per core]",
    ),
]
DaskOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]
CheckpointOption = Annotated[
    Path | None, Option(metavar="DIRECTORY", help="Save finished shards here, and resume from them.")
]
DataOption = Annotated[
    Path | None, Option(metavar="FILE", help="The table, for a problem that is built from one.")
]
DelayOption = Annotated[
    int, Option(metavar="N", parser=parse_integer, help="Rewards arrive this many steps late.")
]
BatchOption = Annotated[
    int, Option(metavar="N", parser=parse_integer, help="Rewards arrive only after every N-th step.")
]
FloorOption = Annotated[
    float, Option(metavar="FRACTION", help="The fraction of choices that are uniform over the arms.")
]

ProblemArgument = Annotated[str, Argument(metavar="PROBLEM", help="A spec, such as bernoulli:arms=10.")]
PoliciesArgument = Annotated[
    list[str] | None,
    Argument(
        metavar="POLICY", help="Specs, such as ucb:c=2, or module.Class for a custom policy.  [default: auto]"
    ),
]
