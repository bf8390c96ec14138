"""The input options and the result output that `evaluate` and `analyze` share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from regretless.cli.output import (
    print_json,
    print_line,
    print_notice,
    print_table,
    save_csv,
    save_plot,
    save_report,
)
lazy from regretless.evaluation.result_base import ResultBase

_HELP_PANEL = "Reading a table"


def _create_table_option(*flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel=_HELP_PANEL, **settings)


LogArgument = Annotated[
    str, Argument(metavar="LOG", help="A decision log, the service's database, or a table of decisions.")
]
AlphaOption = Annotated[
    float, Option(metavar="LEVEL", help="The significance level; 0.05 gives 95% confidence intervals.")
]
ArmOption = Annotated[
    str | None, _create_table_option(metavar="COLUMN", help="The chosen arm.  [default: arm]")
]
RewardOption = Annotated[
    str | None, _create_table_option(metavar="COLUMN", help="The observed reward.  [default: reward]")
]
PropensityOption = Annotated[
    str | None,
    _create_table_option(metavar="COLUMN", help="The probability of the chosen arm.  [default: probability]"),
]
ContextOption = Annotated[
    list[str] | None,
    _create_table_option(metavar="COLUMNS", help="Context features, such as age,country or 'user_*'."),
]
RewardRangeOption = Annotated[
    str | None,
    _create_table_option(
        metavar="LOW,HIGH", help="The reward range.  [default: 0,1 if that fits, else the observed range]"
    ),
]
AssumeUniformOption = Annotated[
    bool,
    _create_table_option(
        "--assume-uniform", help="Without propensities: assume that all arms were equally likely."
    ),
]
EstimatePropensitiesOption = Annotated[
    bool,
    _create_table_option("--estimate-propensities", help="Without propensities: estimate them from the log."),
]


def parse_reward_range(text: str | None) -> Any:
    """Convert `--rewards` to the `rewards=` argument: a name, or the bounds as text."""
    return text.split(",") if text and "," in text else text


def output_result(
    result: ResultBase, plot: Path | None, report: Path | None, csv: Path | None, as_json: bool
) -> None:
    """Print `result`, and save the requested files."""
    try:
        if as_json:
            print_json(result.to_dict())
        else:
            for headline in result.headlines():
                print_line(headline)
            for table in result.build_tables():
                print_line()
                print_table(table)
    finally:  # The files are saved even if standard output is a closed pipe.
        for warning in result.warnings:
            print_notice(f"Warning: {warning}")
        save_csv(csv, result.summary)
        save_plot(plot, result.plot)
        save_report(report, result.report)
