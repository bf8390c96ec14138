"""`regretless evaluate`."""

from typing import Annotated

from typer import Option

from regretless.cli import log_options
from regretless.cli.options import CsvOption, JsonOption, PlotOption, ReportOption, SeedOption
from regretless.cli.output import validate_output_paths
lazy from regretless.cli.progress import show_progress
lazy from regretless.evaluation.off_policy.evaluate import evaluate

_TARGET_HELP = (
    "uniform, arm:NAME, column:NAME (its probability of the logged arm), a saved bandit, or a policy to "
    "replay. Repeat it to compare several.  [default: uniform]"
)


def command(
    log: log_options.LogArgument,
    target: Annotated[list[str] | None, Option(metavar="T", help=_TARGET_HELP)] = None,
    estimators: Annotated[
        list[str] | None,
        Option(
            "--estimators",
            "--estimator",
            metavar="NAMES",
            help="Among ips, snips, dm, dr and replay.  [default: all]",
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="module.Class", help="A scikit-learn regressor to predict the rewards.")
    ] = None,
    clip: Annotated[
        float | None, Option(metavar="WEIGHT", help="Cap the importance weights: lower variance, but biased.")
    ] = None,
    alpha: log_options.AlphaOption = 0.05,
    seed: SeedOption = 0,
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
    """Estimate another policy's mean reward from a log.

    If the log cannot support an estimate, the output gives the reason instead.
    """
    validate_output_paths(plot=plot, report=report, tables=[csv], inputs=[log, *(target or ())])
    with show_progress():
        evaluation = evaluate(
            log,
            target or "uniform",
            estimators=estimators,
            model=model,
            clip=clip,
            alpha=alpha,
            seed=seed,
            arm=arm,
            reward=reward,
            propensity=propensity,
            context=context,
            rewards=log_options.parse_reward_range(rewards),
            assume_uniform=assume_uniform,
            estimate_propensities=estimate_propensities,
        )
    log_options.output_result(evaluation, plot, report, csv, as_json)
