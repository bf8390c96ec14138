"""`regretless analyze`."""

from typing import Annotated

from typer import Option

from regretless.cli import log_options
from regretless.cli.options import CsvOption, JsonOption, PlotOption, ReportOption
from regretless.cli.output import validate_output_paths
lazy from regretless.cli.progress import show_progress
lazy from regretless.evaluation.sequential.analyze import analyze


def command(
    log: log_options.LogArgument,
    control: Annotated[
        str | None,
        Option(metavar="ARM", help="The baseline arm for lifts.  [default: control, or the first]"),
    ] = None,
    alpha: log_options.AlphaOption = 0.05,
    arm: log_options.ArmOption = None,
    reward: log_options.RewardOption = None,
    propensity: log_options.PropensityOption = None,
    context: log_options.ContextOption = None,
    rewards: log_options.RewardRangeOption = None,
    assume_uniform: log_options.AssumeUniformOption = False,
    estimate_propensities: log_options.EstimatePropensitiesOption = False,
    plot: PlotOption = None,
    report: ReportOption = None,
    csv: CsvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report the best arm of a log, and whether the experiment can stop.

    The result stays valid under repeated analysis, adaptive traffic and a drifting base rate.
    """
    validate_output_paths(plot=plot, report=report, tables=[csv], inputs=[log])
    with show_progress():
        analysis = analyze(
            log,
            control=control,
            alpha=alpha,
            arm=arm,
            reward=reward,
            propensity=propensity,
            context=context,
            rewards=log_options.parse_reward_range(rewards),
            assume_uniform=assume_uniform,
            estimate_propensities=estimate_propensities,
        )
    log_options.output_result(analysis, plot, report, csv, as_json)
