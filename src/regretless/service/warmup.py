"""Compiles or loads a bandit's kernels ahead of time, so that this never happens under the database lock."""

import contextlib
import functools
from collections.abc import Mapping

from regretless.core.errors import InputError
from regretless.core.labels import Label
from regretless.live.bandit import Bandit

type _Context = Mapping[str, float | str] | None
type _ArmFeatures = Mapping[Label, _Context] | None

_REFIT_ROWS = 20  # Enough outcomes for the contextual `auto` to change its feature map.


def compile_kernels(bandit: Bandit) -> None:
    """Run every kernel that serving `bandit` can call. `bandit` must be new, and is modified."""
    if bandit.contextual:
        _compile_contextual_kernels()
    for context, features in get_sample_requests(bandit):
        with contextlib.suppress(InputError):
            _run_request(bandit, context, features)
    Bandit.restore(bandit.snapshot())


def get_sample_requests(bandit: Bandit) -> list[tuple[_Context, _ArmFeatures]]:
    """Return two (context, features) pairs, without and with arm features. A policy may reject one."""
    context: _Context = {"x": 1.0} if bandit.contextual else None
    return [(context, None), (context, dict.fromkeys(bandit.arms, context))]


def _run_request(bandit: Bandit, context: _Context, features: _ArmFeatures) -> None:
    bandit.probabilities(context, features=features)
    bandit.update(bandit.choose(context, features=features), max(bandit.rewards.low, -1e9))


@functools.cache
def _compile_contextual_kernels() -> None:
    """Run the kernels that depend on the data and not on the policy: refits, new columns, arm features."""
    bandit = Bandit(2, "auto", contextual=True, seed=0)
    for row in range(_REFIT_ROWS):
        context: _Context = {"x": float(row), "tag": str(row)}
        bandit.probabilities_batch([context, {"y": 1.0}], features={0: context, 1: context})
        _run_request(bandit, context, {0: context, 1: {"x": 0.0}})
    Bandit(2, "auto", contextual=True, seed=0).probabilities_batch([[0.0, 1.0]] * _REFIT_ROWS)
