"""Solvers for Gittins indices, and exact solvers for Bayes-adaptive problems."""

from regretless.planning.bayes_adaptive_bandit import BayesAdaptiveBandit
from regretless.planning.bayes_adaptive_mdp import bayes_adaptive_values
from regretless.planning.gittins import gittins_index, normal_gittins_index

__all__ = ["BayesAdaptiveBandit", "bayes_adaptive_values", "gittins_index", "normal_gittins_index"]
