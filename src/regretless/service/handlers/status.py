"""Read-only operations that report on bandits."""

from typing import cast

from regretless.core.labels import JsonLabel, Label
from regretless.evaluation.sequential.arm_result import ArmResult
from regretless.evaluation.sequential.result import Analysis
from regretless.live.arms import Arm
from regretless.service import limits
from regretless.service.bandit_config import build_settings_response
from regretless.service.runtime.replica import Replica
from regretless.service.runtime.transaction import Transaction
from regretless.service.schemas import ArmStatus, BanditList, BanditStatus, BanditSummary, Traffic

_ANALYSIS_FIELDS = ("estimate", "low", "high", "lift", "lift_low", "lift_high", "ruled_out")
_TOO_MANY_ARMS_VERDICT = (
    f"No live verdict: the service analyzes at most {limits.MAX_ANALYZED_ARMS} active arms. "
    "Run `regretless analyze` on the log instead."
)


def get_summary(transaction: Transaction, name: str) -> BanditSummary:
    replica = transaction.get_replica(name, needs_model=False)
    state, counts = replica.state, replica.state.counts
    return BanditSummary(
        name=name,
        paused=state.config.paused,
        settings=build_settings_response(state.config, replica.policy_spec),
        created=state.created_at,
        decisions=counts.decision_count,
        rewards=counts.accepted_count,
        late=counts.late_count,
        pending=counts.decision_count - counts.outcome_count,
        warnings=counts.list_warnings(replica.window_config),
    )


def list_bandits(transaction: Transaction) -> BanditList:
    broken = {name: cause for name, (_, cause) in transaction.replicas.broken_bandits.items()}
    return BanditList(
        [get_summary(transaction, name) for name in sorted(transaction.replicas.by_name)], broken
    )


def get_traffic(transaction: Transaction, name: str) -> Traffic:
    replica = transaction.get_replica(name)
    return replica.state.traffic_histogram.build_response(
        {arm.identity: arm.label for arm in replica.bandit.records}
    )


def get_status(transaction: Transaction, name: str, control: str | None) -> BanditStatus:
    replica, summary = transaction.get_replica(name), get_summary(transaction, name)
    bandit, records = replica.bandit, replica.bandit.records
    probabilities = None if bandit.contextual else bandit.probabilities()
    arms = [
        ArmStatus(
            arm=arm.label,
            active=arm.active,
            decisions=arm.pulls,
            share=arm.pulls / max(summary.decisions, 1),
            probability=None if probabilities is None else probabilities.get(arm.label, 0.0),
            outcomes=arm.rewards,
            mean=arm.total / arm.rewards if arm.rewards else None,
        )
        for arm in records
    ]
    analysis = _compute_analysis(replica, records, control)
    results: dict[object, ArmResult] = {result.arm: result for result in analysis.arms}
    for arm in arms:
        for field in _ANALYSIS_FIELDS if arm.arm in results else ():
            setattr(arm, field, getattr(results[arm.arm], field))
    summary.warnings += analysis.warnings
    return BanditStatus(
        **{field: getattr(summary, field) for field in summary.__struct_fields__},
        arms=arms,
        winner=cast(JsonLabel | None, analysis.winner),
        verdict=analysis.verdict,
        advice=analysis.advice,
        control=cast(JsonLabel | None, analysis.control),
        sequence=replica.state.sequence,
        model=replica.compute_model_digest(),
    )


def _compute_analysis(replica: Replica, records: list[Arm], control: Label | None) -> Analysis:
    """Analyze the tracked arms. `control` defaults to the arm labelled "control", else the first active arm."""
    if replica.tracker is None:
        return Analysis(None, _TOO_MANY_ARMS_VERDICT, None, [], 0, None, 0.05)
    analyzed_arm_ids = replica.state.analyzed_arm_ids
    existing_labels: dict[Label, Label] = {
        arm.identity: arm.label for arm in records if arm.identity in analyzed_arm_ids
    }
    if control is None:
        control_labels = (label for label in existing_labels.values() if str(label).lower() == "control")
        control = next(control_labels, next(arm.label for arm in records if arm.active))
    labels: dict[Label, Label] = {arm_id: f"(removed arm {arm_id})" for arm_id in analyzed_arm_ids}
    labels.update(existing_labels)
    active_arm_ids = {arm.identity for arm in records if arm.active}
    return replica.tracker.analysis(control, current=active_arm_ids, labels=labels)
