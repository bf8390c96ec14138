"""Tabular MDP policies."""

from regretless.policies.mdp.auto import Auto
from regretless.policies.mdp.bamcp import Bamcp
from regretless.policies.mdp.base import MdpPolicy
from regretless.policies.mdp.model_free import MonteCarlo, QLearning, QUcb, Sarsa
from regretless.policies.mdp.optimistic_planning import MbieEb, RMax, Ucbvi
from regretless.policies.mdp.psrl import Psrl
from regretless.policies.mdp.ucrl2 import Ucrl2

__all__ = [
    "Auto",
    "Bamcp",
    "MbieEb",
    "MdpPolicy",
    "MonteCarlo",
    "Psrl",
    "QLearning",
    "QUcb",
    "RMax",
    "Sarsa",
    "Ucbvi",
    "Ucrl2",
]
