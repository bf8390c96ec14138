"""`regretless sweep`."""

from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from regretless.cli import options
from regretless.cli.dask_client import connect_dask_client
from regretless.cli.output import (
    print_json,
    print_table,
    save_csv,
    save_plot,
    save_report,
    validate_output_paths,
)
from regretless.cli.progress import show_progress
from regretless.core.errors import InputError
lazy from regretless.simulation.sweep import sweep
lazy from regretless.simulation.views.sweep import build_sweep_table

ValuesOption = Annotated[str | None, Option(metavar="A,B", help="As in compare; one value or several.")]


def command(
    problem: options.ProblemArgument,
    policies: options.PoliciesArgument = None,
    horizon: ValuesOption = None,
    delay: ValuesOption = None,
    batch: ValuesOption = None,
    floor: ValuesOption = None,
    runs: options.RunsOption = None,
    seed: options.SeedOption = 0,
    threads: options.ThreadsOption = None,
    dask: options.DaskOption = None,
    checkpoint: options.CheckpointOption = None,
    data: options.DataOption = None,
    plot: options.PlotOption = None,
    measure: Annotated[
        Literal["regret", "reward", "optimal_share"] | None, Option(help="What to plot.  [default: regret]")
    ] = None,
    report: options.ReportOption = None,
    csv: options.CsvOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Study how results change with a setting.

    List several values for any setting of a policy or the problem. All combinations use the same seeds.

    \b
      regretless sweep testbed epsilon-greedy:epsilon=0.01,0.1,0.3 ucb:c=0.25,1,4 --plot study.png
      regretless sweep bernoulli:arms=2,10,50 ucb1 thompson
      regretless sweep bernoulli ucb1 thompson --delay 0,10,100
    """
    validate_output_paths(
        plot=plot, report=report, tables=[csv], inputs=options.list_input_paths(problem, data)
    )
    if measure and not (plot or report):
        raise InputError("--measure requires a plot; add --plot FILE")
    option_texts = {"horizon": horizon, "delay": delay, "batch": batch, "floor": floor}
    conditions = {name: _parse_numbers(name, text) for name, text in option_texts.items() if text is not None}
    with connect_dask_client(dask) as executor, show_progress() as progress:
        study = sweep(
            problem,
            policies or "auto",
            runs=runs,
            seed=seed,
            data=data,
            threads=threads,
            executor=executor,
            checkpoint=checkpoint,
            progress=progress,
            **conditions,
        )
    try:
        if as_json:
            print_json(study.to_dict())
        else:
            print_table(build_sweep_table(study.points, study.title))
    finally:
        save_csv(csv, study.summary)
        save_report(report, lambda path: study.report(path, measure))
        save_plot(plot, lambda: study.plot(measure))


def _parse_numbers(name: str, text: str) -> Any:
    parts = text.split(",")
    if any(part.strip().isdigit() and len(part) == 3 and part[0] == "0" for part in parts[1:]):
        raise InputError(f"--{name} {text} lists {len(parts)} values; write each without a thousands comma")
    try:
        values = [float(part) if name == "floor" else options.parse_integer(part) for part in parts]
    except ValueError, BadParameter:
        kind = "numbers, such as 0,0.1" if name == "floor" else "integers, such as 10,100"
        raise InputError(f"--{name} takes {kind}, not {text!r}") from None
    return values if len(values) > 1 else values[0]
