"""K-armed problems. The other families are in `problems.contextual` and `problems.mdp`."""

from regretless.problems.k_armed.ab_test_counts import Counts
from regretless.problems.k_armed.nonstationary import RandomWalk, Switching
from regretless.problems.k_armed.stationary import Bernoulli, Gaussian, Testbed

__all__ = ["Bernoulli", "Gaussian", "Testbed", "RandomWalk", "Switching", "Counts"]  # noqa: RUF022
