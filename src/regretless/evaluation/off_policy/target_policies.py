"""Resolves the `target` argument of `evaluate` to importance weights."""

import re

import numpy as np

from regretless.core.errors import InputError, create_unknown_name_error, format_option, is_command_line
from regretless.core.files import PathLike
from regretless.evaluation.data.logged_dataset import LoggedDataset
from regretless.evaluation.off_policy.importance_weights import (
    UNBOUNDED_WEIGHT,
    TargetProbabilities,
    WeightedTarget,
)
from regretless.storage.database_url import is_database, redact_source
lazy from regretless.evaluation.off_policy.frozen_policy import build_frozen_target, resolve_bandit
lazy from regretless.evaluation.off_policy.replay import replay_policy
lazy from regretless.live.argument_types import PolicyLike
lazy from regretless.live.bandit import Bandit
lazy from regretless.live.ledger import Ledger
lazy from regretless.policies.registry import resolve_live_policy

_TARGET_FORMS = "a target is uniform, arm:NAME, column:NAME, a saved bandit's file or a policy"

type TargetLike = PathLike | Bandit | Ledger | PolicyLike


def parse_column_target(target: object) -> str | None:
    """Return NAME if `target` is "column:NAME", and else None."""
    return (
        target.removeprefix("column:") if isinstance(target, str) and target.startswith("column:") else None
    )


def resolve_target(target: TargetLike, dataset: LoggedDataset, seed: int) -> WeightedTarget:
    """Compute the importance weights of `target` on `dataset`. `seed` is used only to replay a policy."""
    if isinstance(target, str):
        if target == "uniform":
            set_sizes = np.diff(dataset.eligible_sets.set_offsets)
            return WeightedTarget.from_probabilities(
                target, dataset, TargetProbabilities.from_eligible_sets(1 / np.repeat(set_sizes, set_sizes))
            )
        if target.startswith("arm:"):
            return _build_single_arm_target(target, dataset)
        if (column := parse_column_target(target)) is not None:
            probabilities = dataset.target_columns[column]
            min_propensity = (
                dataset.propensity.min()
                if dataset.has_estimated_bounds
                else dataset.eligible_sets.bounds.min()
            )
            weight_bound = probabilities.max() / max(min_propensity, 1 / UNBOUNDED_WEIGHT)
            return WeightedTarget(target, probabilities / dataset.propensity, weight_bound)
    if is_database(target):
        raise InputError(
            f"{redact_source(target)} is a database, and {_TARGET_FORMS}; "
            "to evaluate a served bandit's policy, pass that policy's spec"
        )
    if named_bandit := resolve_bandit(target):
        return build_frozen_target(*named_bandit, dataset)
    try:
        policy = resolve_live_policy(target, dataset.has_context)
    except InputError as error:
        raise InputError(_suggest_correction(target, dataset) or f"{_TARGET_FORMS}; {error}") from error
    return replay_policy(target if isinstance(target, str) else policy.spec, policy, dataset, seed)


def _suggest_correction(target: object, dataset: LoggedDataset) -> str | None:
    """Return a specific error message if an invalid `target` looks like an arm, a list or a path."""
    if not isinstance(target, str):
        return None
    if dataset.find_arm_index(target) is not None:
        return f"{target!r} is an arm, and {_TARGET_FORMS}; write arm:{target}"
    if re.match(r"[\w-]+,", target):
        fix = "repeat" if is_command_line.get() else "pass a list as"
        return f"{target!r} names several targets; {fix} {format_option('target')}"
    if re.fullmatch(r"[^:]*(/[^:]*|\.[a-z]+)", target):  # Unlike an extension, a class name has a capital.
        return f"there is no file {target}, and {_TARGET_FORMS}; check the path"
    return None


def _build_single_arm_target(name: str, dataset: LoggedDataset) -> WeightedTarget:
    """Return the target "arm:LABEL", restricted to the rows in which that arm was eligible."""
    label, eligible_sets = name.removeprefix("arm:"), dataset.eligible_sets
    arm = dataset.find_arm_index(label)
    if arm is None:
        error = create_unknown_name_error("arm", label, map(str, dataset.labels))
        return WeightedTarget(name, unavailable_reason=f"it does not contain that arm ({error})")
    set_has_arm = np.logical_or.reduceat(eligible_sets.arm_indices == arm, eligible_sets.set_offsets[:-1])
    row_mask = None if set_has_arm.all() else set_has_arm[eligible_sets.set_indices]
    probabilities = TargetProbabilities.from_eligible_sets((eligible_sets.arm_indices == arm) * 1.0)
    target = WeightedTarget.from_probabilities(name, dataset, probabilities, row_mask)
    if row_mask is not None and not row_mask.all():
        target.warnings.append(
            f"{name} is evaluated on the {row_mask.sum():,} decisions in which that arm was eligible."
        )
    return target
