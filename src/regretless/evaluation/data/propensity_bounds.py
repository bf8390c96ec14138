"""Lower bounds on the probability with which a bandit could have chosen each eligible arm.

Sequential tests and replay weight a decision by these bounds. A logged probability vector is its own bound.
A decision without one has a single bound for all its arms: see `compute_shared_bounds`.

If probabilities depend on the context, the bounds must not, or some contexts would get more weight than others.
Here `analyze` and `Tracker` differ by design. `Tracker` cannot see later decisions, so it uses the bound that is
known in advance: the floor divided by the number of eligible arms. `analyze` has the whole log, and raises that
bound to the smallest probability in it. The two agree if no decision's floor per arm is below that probability.
Otherwise `Tracker` has wider confidence intervals, and with a floor of 0 it cannot compare the arms.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from regretless.core.types import FloatArray, IntArray
from regretless.evaluation.data.logged_dataset import EligibleSets


def compute_shared_bounds(
    floor_per_arm: FloatArray, min_probability: FloatArray | float, propensity: FloatArray
) -> FloatArray:
    """Return, for each decision, one lower bound on the probabilities of all its eligible arms.

    Args:
        floor_per_arm: The bandit's floor divided by the number of eligible arms.
        min_probability: The smallest probability of an eligible arm, or NaN where it is unknown or must not be used.
        propensity: The chosen arm's probability, which the other two may exceed through rounding.
    """
    return np.minimum(np.fmax(min_probability, floor_per_arm), propensity)


def compute_log_bounds(
    frame: pl.DataFrame, eligible_sets: Sequence[Sequence[int]], probabilities: FloatArray
) -> tuple[EligibleSets, FloatArray]:
    """Return each decision's bounds, and a bound for each decision that holds in every context.

    Args:
        frame: Rows of `DecisionLog.frame`.
        eligible_sets: `DecisionLog.eligible_sets`.
        probabilities: `DecisionLog.probabilities`.
    """
    set_indices = frame["eligible"].to_numpy()
    floor_per_arm = frame["floor"].to_numpy() / np.array([*map(len, eligible_sets)], np.int64)[set_indices]
    offsets: IntArray = frame["vector"].fill_null(-1).to_numpy()
    bounds, lacks_vector = probabilities, offsets < 0
    if lacks_vector.any():
        # Shared bounds follow the vectors, and are addressed by the complement of their index.
        shared_bounds = compute_shared_bounds(
            floor_per_arm, frame["smallest"].to_numpy(), frame["probability"].to_numpy()
        )
        offsets = np.where(lacks_vector, ~(len(probabilities) - 1 + np.cumsum(lacks_vector)), offsets)
        bounds = np.append(probabilities, shared_bounds[lacks_vector])
    return EligibleSets.from_sets(eligible_sets, set_indices, offsets, bounds), np.maximum(
        floor_per_arm, bounds.min(initial=1)
    )
