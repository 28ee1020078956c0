"""The line of `status` about the nodes that could go."""

import msgspec

from elbowroom.autoscaling.model.consolidation import planner
from elbowroom.autoscaling.model.consolidation.planner import Planner
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.reports.plan.consolidation_results import SavingReport
from elbowroom.scheduling.budgets import BUDGETS

QUERIES = planner.QUERIES
# Less than the operator spends, so that this line adds little to the time of `status`.
_EFFORT = planner.BOUNDED_EFFORT // 2


class Waste(msgspec.Struct, rename="camel"):
    # Empty if no node could go.
    summary: str
    removable_nodes: int
    saving: SavingReport
    # True in a cluster so large that the search stopped early.
    at_least: bool


def report(snapshot: Snapshot) -> Waste | None:
    if planner.why_unknown(snapshot) or BUDGETS in snapshot.unknown:
        return None
    try:
        proposal = Planner(snapshot, _EFFORT).consolidate_all()
    except BadInput:
        # Only a file can hold such an object, and `plan --consolidate` names it.
        return None
    count, summary = len(proposal.leaving), ""
    if count:
        nodes = f"{'' if proposal.complete else 'At least '}{wording.counted(count, 'node')}"
        go = "go or be replaced" if proposal.replacements else "go"
        saved = proposal.saving.text(with_nodes=bool(proposal.replacements))
        summary = f"{nodes} could {go}, saving {saved}: elbowroom plan --consolidate"
    return Waste(summary, count, SavingReport.of(proposal.saving), not proposal.complete)
