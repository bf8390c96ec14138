"""Tabular MDP problems."""

from regretless.problems.mdp.base import MdpProblem
from regretless.problems.mdp.classic import Chain, DoubleLoop, EpisodicRiverSwim, RiverSwim, SixArms
from regretless.problems.mdp.custom import Mdp
from regretless.problems.mdp.gridworlds import DeepSea, Grid
from regretless.problems.mdp.gymnasium_adapter import Gym
from regretless.problems.mdp.random_mdp import RandomMdp

__all__ = [
    "Chain",
    "DeepSea",
    "DoubleLoop",
    "EpisodicRiverSwim",
    "Grid",
    "Gym",
    "Mdp",
    "MdpProblem",
    "RandomMdp",
    "RiverSwim",
    "SixArms",
]
