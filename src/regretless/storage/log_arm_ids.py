"""Resolves the arm ids in a log to arm indices.

One bandit never reuses an arm id. But a new bandit that appends to the same log numbers its arms from 0 again, and
both may write concurrently, as in a rolling deployment. A writer is identified by the prefix of its decision ids,
up to the last dash.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from regretless.core.types import Array
from regretless.storage.log_columns import ArmChoice
from regretless.storage.log_format import EncodedArmIds, LoggedLabel, LogHeader, expand_arm_ids

LoggedArm = tuple[int, LoggedLabel]  # An arm id and its label.


class ResolvedArms(NamedTuple):
    """A log's distinct arms and eligible sets, and each decision's index into both."""

    arms: list[LoggedArm]
    eligible_sets: list[tuple[int, ...]]  # Indices into `arms`.
    chosen_indices: Array  # int32 [row], into `arms`.
    set_indices: Array  # int32 [row], into `eligible_sets`.


def resolve_arms(
    headers: list[tuple[int, LogHeader]], decision_ids: pl.Series, codes: Array, choices: list[ArmChoice]
) -> ResolvedArms:
    """Resolve the arms of all decisions.

    Args:
        headers: Each header, with the number of decisions that precede it.
        decision_ids: [row].
        codes: [row], an index into `choices`.
        choices: The distinct combinations of arm id, label and eligible arm ids.
    """
    chosen_arms = [(arm_id, label) for arm_id, label, _ in choices]
    distinct_arms, arm_indices = _index_arms(
        [*(header.arms for _, header in headers), *([arm] for arm in dict.fromkeys(chosen_arms))]
    )
    writer_labels, distinct_codes = [dict(arm_indices.keys())], np.arange(len(choices))
    if len(writer_labels[0]) < len(arm_indices):  # An id has several labels, so there are several writers.
        writers, writer_labels = _identify_writers(headers, decision_ids, codes, chosen_arms)
        distinct_codes, codes = np.unique(writers * len(choices) + codes, return_inverse=True)
    writer_indices = [{arm[0]: arm_indices[arm] for arm in labels.items()} for labels in writer_labels]
    sets: dict[tuple[int, ...], int] = {}

    def register_unlabelled_arm(arm_id: int) -> int:
        if (arm := (arm_id, f"#{arm_id}")) not in arm_indices:
            arm_indices[arm] = len(distinct_arms)
            distinct_arms.append(arm)
        return arm_indices[arm]

    @functools.cache
    def get_set_index(writer: int, eligible: EncodedArmIds) -> int:
        indices, arm_ids = writer_indices[writer], expand_arm_ids(eligible)
        try:
            members = tuple(map(indices.__getitem__, arm_ids))
        except KeyError:  # Log rotation removed the header with these arms' labels.
            members = tuple(
                indices[arm_id] if arm_id in indices else register_unlabelled_arm(arm_id)
                for arm_id in arm_ids
            )
        return sets.setdefault(members, len(sets))

    pairs = [divmod(code, len(choices)) for code in distinct_codes.tolist()]
    chosen_indices = np.array([arm_indices[chosen_arms[choice]] for _, choice in pairs], np.int32)
    set_indices = np.array([get_set_index(writer, choices[choice][2]) for writer, choice in pairs], np.int32)
    return ResolvedArms(distinct_arms, [*sets], chosen_indices[codes], set_indices[codes])


def _index_arms(arm_lists: Iterable[list[LoggedArm]]) -> tuple[list[LoggedArm], dict[LoggedArm, int]]:
    """Return the distinct arms, and the index of each (id, label).

    A list that reuses an id is from a new bandit. Its arms are merged with the latest arms that have their labels.
    """
    distinct_arms: list[LoggedArm] = []
    arm_indices: dict[LoggedArm, int] = {}
    latest_indices: dict[LoggedLabel, int] = {}
    used_ids: set[int] = set()
    for arms in arm_lists:
        new_arms = [arm for arm in dict.fromkeys(arms) if arm not in arm_indices]
        is_renumbered = any(arm_id in used_ids for arm_id, _ in new_arms)
        for arm_id, label in new_arms:
            if not (is_renumbered and label in latest_indices):
                latest_indices[label] = len(distinct_arms)
                distinct_arms.append((arm_id, label))
            arm_indices[arm_id, label] = latest_indices[label]
            used_ids.add(arm_id)
    return distinct_arms, arm_indices


def _identify_writers(
    headers: list[tuple[int, LogHeader]], decision_ids: pl.Series, codes: Array, chosen_arms: list[LoggedArm]
) -> tuple[Array, list[dict[int, LoggedLabel]]]:
    """Return each row's writer, and each writer's label for each arm id.

    A writer's decisions give the labels of the arms that it chose. Headers consistent with them give the others.
    """
    writers = decision_ids.str.replace(r"-[^-]*$", "").rank("dense").to_numpy().astype(np.int64) - 1
    frame = pl.DataFrame({"writer": writers, "arm": codes}).with_row_index()
    chosen_labels: defaultdict[int, dict[int, LoggedLabel]] = defaultdict(dict)
    first_rows: dict[int, int] = {}
    for row, writer, arm in frame.unique(["writer", "arm"], keep="first", maintain_order=True).rows():
        chosen_labels[writer].update([chosen_arms[arm]])
        first_rows.setdefault(writer, row)
    writer_labels = []
    for writer, labels in sorted(chosen_labels.items()):
        # Later updates take precedence. The writer's own header is most likely the last one before its first
        # decision, and next most likely the first one after it.
        later_headers = [header for row, header in reversed(headers) if row > first_rows[writer]]
        earlier_headers = [header for row, header in headers if row <= first_rows[writer]]
        header_labels: dict[int, LoggedLabel] = {}
        for header in [*earlier_headers[:-1], *later_headers, *earlier_headers[-1:]]:
            if all(labels.get(arm_id, label) == label for arm_id, label in header.arms):
                header_labels.update(header.arms)
        writer_labels.append(header_labels | labels)
    return writers, writer_labels
