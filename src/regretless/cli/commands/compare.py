"""`regretless compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from regretless.cli import options
from regretless.cli.dask_client import connect_dask_client
from regretless.cli.output import (
    print_json,
    print_line,
    print_table,
    save_csv,
    save_plot,
    save_report,
    validate_output_paths,
)
from regretless.cli.progress import show_progress
from regretless.core.errors import InputError, create_unknown_name_error
lazy from regretless.simulation.simulate import simulate
lazy from regretless.simulation.views import PANEL_NAMES, tables


def command(
    problem: options.ProblemArgument,
    policies: options.PoliciesArgument = None,
    horizon: options.HorizonOption = None,
    runs: options.RunsOption = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    dask: options.DaskOption = None,
    checkpoint: options.CheckpointOption = None,
    data: options.DataOption = None,
    delay: options.DelayOption = 0,
    batch: options.BatchOption = 1,
    floor: options.FloorOption = 0.0,
    details: Annotated[
        bool, Option("--details", help="Also show quantiles, paired differences, gap × pulls and bounds.")
    ] = False,
    plot: options.PlotOption = None,
    panels: Annotated[
        str | None,
        Option(
            metavar="A,B", help="Plot only these: regret, reward, optimal, spread, arms, growth, details."
        ),
    ] = None,
    report: options.ReportOption = None,
    csv: options.CsvOption = None,
    curves: Annotated[Path | None, Option(metavar="FILE.csv", help="Save the curves as CSV.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run policies on a problem and compare their regret.

    All policies run on the same problem instances. `regretless list` shows the policies and problems.

    \b
      regretless compare bernoulli:arms=10 epsilon-greedy ucb1 thompson --plot regret.png
      regretless compare counts thompson random --data tests.csv --horizon 20000
    """
    validate_output_paths(
        plot=plot, report=report, tables=[csv, curves], inputs=options.list_input_paths(problem, data)
    )
    panel_names = [name.strip() for name in panels.split(",")] if panels else []
    for name in panel_names:
        if name not in PANEL_NAMES:
            raise create_unknown_name_error("panel", name, PANEL_NAMES)
    if panel_names and not plot:
        raise InputError("--panels requires a plot; add --plot FILE")
    with connect_dask_client(dask) as executor, show_progress() as progress:
        result = simulate(
            problem,
            policies or "auto",
            horizon=horizon,
            runs=runs,
            seed=seed,
            delay=delay,
            batch=batch,
            floor=floor,
            data=data,
            threads=threads,
            executor=executor,
            checkpoint=checkpoint,
            progress=progress,
        )
    try:
        if as_json:
            print_json(result.to_dict())
        else:
            print_table(tables.build_summary_table(result))
            for line in tables.build_notes(result):
                print_line(line)
            for table in tables.build_detail_tables(result) if details else ():
                print_line()
                print_table(table)
    finally:
        # The files are saved even if standard output is a closed pipe.
        save_csv(csv, result.summary)
        save_csv(curves, result.curves)
        save_report(report, result.report)
        save_plot(plot, lambda: result.plot(panel_names))
