"""`regretless reproduce`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from regretless.cli import options
from regretless.cli.output import (
    print_json,
    print_line,
    print_notice,
    print_table,
    save_plot,
    save_report,
    validate_output_paths,
)
from regretless.cli.progress import show_progress
from regretless.core.errors import InputError
from regretless.core.formatting import format_number
from regretless.experiments.base import (
    Experiment,
    ExperimentResult,
    ExperimentRunner,
    ReferenceCheck,
    find_experiment,
    list_experiments,
)
from regretless.reporting.tables import DisplayTable
lazy from regretless.reporting.report import HtmlReport


def command(
    names: Annotated[
        list[str] | None,
        Argument(metavar="NAME", help="Experiments, or all. With none, they are listed."),
    ] = None,
    runs: Annotated[
        int | None,
        Option(
            metavar="N",
            parser=options.parse_integer,
            help="Independent runs.  [default: set by the experiment]",
        ),
    ] = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the plot as .png, .svg or .pdf; with several, as FILE-NAME."),
    ] = None,
    report: options.ReportOption = None,
    strict: Annotated[bool, Option("--strict", help="Exit with status 1 if any figure disagrees.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Rerun published experiments, beside their reference figures.

    \b
      regretless reproduce figure-2.2 --plot testbed.pdf
    """
    if not names:
        if plot or report:
            raise InputError(
                "--plot and --report require an experiment; name one, such as figure-2.2, or all"
            )
        return _print_experiments(as_json)
    experiments = (
        list(list_experiments().values())
        if "all" in map(str.lower, names)
        else list(map(find_experiment, names))
    )
    validate_output_paths(plot=plot, report=report)
    results = []
    for experiment in experiments:
        with show_progress() as progress:
            result = experiment.run(ExperimentRunner(runs, seed, threads, progress))
        results.append((experiment, result))
        for table in () if as_json else _build_tables(experiment, result):
            print_table(table)
            print_line()
        if plot and result.plot:
            has_several = len(experiments) > 1
            save_plot(plot.with_stem(f"{plot.stem}-{experiment.name}") if has_several else plot, result.plot)
        elif plot:
            print_notice(f"{experiment.name} has no plot.")
    if as_json:
        print_json(
            {
                "results": [
                    _describe_experiment(experiment) | _serialize_result(result)
                    for experiment, result in results
                ]
            }
        )
    save_report(report, partial(_save_report, results))
    if strict and any(check.agrees is False for _, result in results for check in result.checks):
        raise Exit(1)


def _print_experiments(as_json: bool) -> None:
    experiments = list_experiments().values()
    if as_json:
        print_json({"experiments": list(map(_describe_experiment, experiments))})
    else:
        rows = [[experiment.name, experiment.title] for experiment in experiments]
        print_table(
            DisplayTable(["experiment", ""], rows, note="Run one: regretless reproduce NAME", text_columns=2)
        )


def _describe_experiment(experiment: Experiment) -> dict[str, Any]:
    return {"experiment": experiment.name, "title": experiment.title, "source": experiment.source}


def _serialize_check(check: ReferenceCheck) -> dict[str, object]:
    return {
        "what": check.description,
        "ours": check.value,
        "reference": check.reference,
        "tolerance": check.tolerance,
        "error": check.standard_error,
        "relation": check.relation,
        "agrees": check.agrees,
    }


def _serialize_result(result: ExperimentResult) -> dict[str, Any]:
    checks = list(map(_serialize_check, result.checks))
    tables = [
        {"title": table.title, "headings": table.headings, "rows": table.rows} for table in result.tables
    ]
    return {"checks": checks, "tables": tables}


def _build_tables(experiment: Experiment, result: ExperimentResult) -> list[DisplayTable]:
    verdicts = {True: "yes", False: "NO", None: None}
    rows = [
        [
            check.description,
            format_number(check.value, check.standard_error),
            _format_reference(check),
            verdicts[check.agrees],
        ]
        for check in result.checks
    ]
    title = f"{experiment.name}: {experiment.title}"
    return [
        DisplayTable(["", "ours", "reference", "agrees"], rows, title, experiment.source),
        *result.tables,
    ]


def _format_reference(check: ReferenceCheck) -> str | None:
    if check.reference is None:
        return None
    sign = {"about": "", "at least": "≥ ", "at most": "≤ "}[check.relation]
    return (
        sign
        + format_number(check.reference)
        + f" within {format_number(check.tolerance)}" * (check.tolerance > 0)
    )


def _save_report(results: list[tuple[Experiment, ExperimentResult]], path: Path) -> None:
    page = HtmlReport("Published experiments, rerun")
    for experiment, result in results:
        for table in _build_tables(experiment, result):
            page.add_table(table)
        if result.plot:
            page.add_figure(result.plot(), experiment.title)
    page.save(path)
