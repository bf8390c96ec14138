"""Per-run totals and learning curves. Curves have a bounded length, so memory does not grow with runs × horizon."""

import numpy as np

from regretless.core.types import FloatArray, IntArray
from regretless.jit.decorators import jit_entry, jit_inline

# Indices on the metric axis of totals and curves.
REGRET, REWARD, OPTIMAL = range(3)
METRIC_COUNT = 3
# Indices on the moment axis of curves. Both moments are taken over runs.
MEAN, SUM_SQUARED_DEVIATIONS = range(2)

_LINEAR_POINT_COUNT = 1000
_LOG_SPACED_EXPONENTS = np.linspace(0, 1, 200)


def compute_recording_steps(start: int, stop: int) -> IntArray:
    """Return the steps in (`start`, `stop`] after which curves are recorded.

    If `stop` is at most 1,000, every step is recorded. Otherwise about 1,000 evenly spaced steps are, plus
    log-spaced early steps for plots with a logarithmic time axis.
    """
    if stop <= _LINEAR_POINT_COUNT:
        return np.arange(start + 1, stop + 1)
    stride = -(-stop // _LINEAR_POINT_COUNT)
    log_spaced_steps = (min(stop, 30 * stride) ** _LOG_SPACED_EXPONENTS).round().astype(np.int64)
    initial_steps = np.arange(1, min(stop, 30) + 1)
    steps = np.sort(
        np.concatenate([initial_steps, log_spaced_steps, np.arange(stride, stop, stride), [stop]])
    )
    return steps[steps > np.maximum(np.append(0, steps[:-1]), start)]


@jit_inline
def accumulate_totals(totals: FloatArray, run_count: int, run: int, gap: float, reward: float) -> None:
    """Add one step of `run` to the flattened `totals` [metric, run]. `gap` is the step's regret."""
    totals[REGRET * run_count + run] += gap
    totals[REWARD * run_count + run] += reward
    totals[OPTIMAL * run_count + run] += gap == 0


@jit_inline(fastmath="reassociate")
def record_curve_point(totals: FloatArray, previous_totals: FloatArray, point: FloatArray) -> None:
    """Compute one curve point: the mean and the sum of squared deviations of each metric over a batch of runs.

    A run's value x is its cumulative regret, or its increase in reward or in optimal choices since the previous
    point. The one-pass algorithm shifts the data by the first run's value K to avoid cancellation. With n runs
    and d = x − K, the mean is K + Σd / n and the sum of squared deviations is Σd² − (Σd)² / n.

    Args:
        totals: [metric, run] cumulative sums at this step. Read only.
        previous_totals: [metric, run] `totals` at the previous point, with 0 for regret. Updated in place.
        point: [metric, moment] output.
    """
    run_count = totals.shape[1]
    inverse_run_count = 1 / run_count
    for metric in range(METRIC_COUNT):
        shift = totals[metric, 0] - previous_totals[metric, 0]
        offset_sum, squared_offset_sum = 0.0, 0.0
        for run in range(run_count):
            total = totals[metric, run]
            offset = total - previous_totals[metric, run] - shift
            offset_sum += offset
            squared_offset_sum += offset * offset
            previous_totals[metric, run] = 0.0 if metric == REGRET else total
        point[metric, MEAN] = shift + offset_sum * inverse_run_count
        point[metric, SUM_SQUARED_DEVIATIONS] = (
            squared_offset_sum - offset_sum * offset_sum * inverse_run_count
        )


@jit_entry(allocates=True, nogil=False)
def merge_curves(curves: FloatArray, run_count: int, other_curves: FloatArray, other_run_count: int) -> None:
    """Merge `other_curves` into `curves` in place. Both are [point, metric, moment], from disjoint sets of runs.

    This is the pairwise update of a mean and a variance. With run counts n and m, and δ the difference of the
    means, the mean increases by δ·m / (n + m), and the sums of squared deviations add, plus δ²·n·m / (n + m).
    """
    other_fraction = other_run_count / (run_count + other_run_count)
    for point in range(len(curves)):
        for metric in range(METRIC_COUNT):
            mean_difference = other_curves[point, metric, MEAN] - curves[point, metric, MEAN]
            between_groups = mean_difference * mean_difference * (run_count * other_fraction)
            curves[point, metric, SUM_SQUARED_DEVIATIONS] += (
                other_curves[point, metric, SUM_SQUARED_DEVIATIONS] + between_groups
            )
            curves[point, metric, MEAN] += mean_difference * other_fraction
