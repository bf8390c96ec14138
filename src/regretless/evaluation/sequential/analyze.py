"""The entry point of sequential testing on a stored log."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from regretless.core.labels import Label
from regretless.evaluation.data.log_loader import LogSource, load_dataset
from regretless.evaluation.data.table_loader import TableOptions
from regretless.evaluation.sequential.result import Analysis
from regretless.evaluation.sequential.tracker import Tracker, validate_alpha

_MAX_INTERIM_ANALYSES = 40  # The number of points on each curve of the plot.


def analyze(
    log: LogSource,
    *,
    control: Label | None = None,
    alpha: float = 0.05,
    arm: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: str | Sequence[str] | None = None,
    rewards: str | tuple[float, float] | None = None,
    assume_uniform: bool = False,
    estimate_propensities: bool = False,
) -> Analysis:
    """Find the best arm in a log with an anytime-valid test, which may be repeated as often as the log grows.

    >>> analyze({"arm": ["a", "b"] * 50, "reward": [0, 1] * 50}, assume_uniform=True).winner
    'b'

    Args:
        log: A decision log (its path, or the result of `read_log`), a service database (`DATABASE#BANDIT`), or
            a table with one row per decision in chronological order: a file, a data frame or a dict of columns.
        control: The arm that lifts are relative to. By default, the arm labelled "control", or else the first.
        alpha: The error probability, from 1e-9 to 0.5. If the arms are equal, the probability that any analysis
            of the growing log ever names a winner is at most `alpha`. The confidence level is 1 - `alpha`.
        arm: The table's column of chosen arms. By default, `arm`.
        reward: The table's column of rewards. By default, `reward`.
        propensity: The table's column of the logging policy's probabilities of the chosen arms. By default,
            `probability` or `propensity`.
        context: The table's columns that the propensities depend on, as a list or separated by commas.
            `PREFIX*` selects by prefix.
        rewards: The reward range: `"binary"`, `"real"` or `(low, high)`. By default, a decision log's declared
            range, or else [0, 1] if that contains every reward, or else the observed range.
        assume_uniform: Assume that all arms had equal probability, for a table without propensities.
        estimate_propensities: Estimate a table's propensities from the `context` columns and the row order.

    Returns:
        The verdict, and each arm's estimate and lift with their confidence intervals.

    Raises:
        InputError: If an argument is invalid, or `log` is malformed or lacks a required column.
        OSError: If a file cannot be opened.
    """
    validate_alpha(alpha)
    options = TableOptions.from_arguments(
        arm=arm,
        reward=reward,
        propensity=propensity,
        context=context,
        rewards=rewards,
        assume_uniform=assume_uniform,
        estimate_propensities=estimate_propensities,
    )
    dataset = load_dataset(log, options)
    eligible_sets = dataset.build_context_free_sets()
    tracker = Tracker(dataset.reward_range, alpha=alpha, contextual=dataset.is_context_dependent())
    tracker.register_arms(dataset.labels)
    if control is None:
        control = next((label for label in dataset.labels if str(label).lower() == "control"), None)
    interim_analyses = [tracker.analysis(control)]
    # The cost of an analysis grows with the number of pairs of arms.
    analysis_count = int(np.clip(40_000 // max(len(dataset.labels), 1) ** 2, 1, _MAX_INTERIM_ANALYSES))
    for start, stop in pairwise(np.unique(np.linspace(0, len(dataset), analysis_count + 1).astype(int))):
        rows = slice(start, stop)
        batch_sets = eligible_sets._replace(
            set_indices=eligible_sets.set_indices[rows], bound_offsets=eligible_sets.bound_offsets[rows]
        )
        tracker.observe_arrays(
            dataset.chosen_arms[rows], dataset.reward[rows], dataset.propensity[rows], batch_sets
        )
        interim_analyses.append(tracker.analysis(control))
    return replace(
        interim_analyses[-1],
        warnings=[*interim_analyses[-1].warnings, *dataset.warnings],
        looks=interim_analyses[1:],
    )
