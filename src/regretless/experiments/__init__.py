"""Reproductions of published results. Each module of this package lists its experiments in `EXPERIMENTS`."""

from regretless.experiments.base import (
    Experiment,
    ExperimentResult,
    ExperimentRunner,
    ReferenceCheck,
    list_experiments,
    reproduce,
)

__all__ = [
    "Experiment",
    "ExperimentResult",
    "ExperimentRunner",
    "ReferenceCheck",
    "list_experiments",
    "reproduce",
]
