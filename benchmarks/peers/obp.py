"""Imports Open Bandit Pipeline without its plotting and deep-learning dependencies, which are not used here."""

import importlib
import sys
from types import ModuleType
from unittest import mock

_UNUSED_MODULES = (
    "torch",
    "seaborn",
    "obp.dataset",
    "obp.simulator",
    "obp.policy.offline",
    "obp.policy.offline_continuous",
)


def import_obp(submodule: str) -> ModuleType:
    """Return a submodule of obp, such as "ope"."""
    for name in _UNUSED_MODULES:
        sys.modules.setdefault(name, mock.MagicMock(Tensor=type("Tensor", (), {})))
    return importlib.import_module(f"obp.{submodule}")
