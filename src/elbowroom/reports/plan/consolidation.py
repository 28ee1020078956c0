"""`plan --consolidate`: which nodes could go, and what keeps each of the others."""

from collections.abc import Iterator
from typing import Any

from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.consolidation.candidates import Candidate
from elbowroom.autoscaling.model.consolidation.planner import Planner, Proposal, why_unknown
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_PERSISTENT_VOLUMES
from elbowroom.kube.resource import Query
from elbowroom.reports.plan import caveats
from elbowroom.reports.plan.consolidation_results import (
    ConsolidationReport,
    KeptNode,
    PodMove,
    Removal,
    ReplacementReport,
    SavingReport,
)
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.pods import leaves_on_drain

_NEEDED: dict[Query[Any], str] = {BUDGETS: "A budget", ALL_PERSISTENT_VOLUMES: "A local volume"}


def plan_consolidation(snapshot: Snapshot) -> PlanReport:
    if why := why_unknown(snapshot):
        plan = caveats.cannot_tell("", 0, why, snapshot)
        plan.summary, plan.removable, plan.consolidation = (
            "Cannot tell which nodes could go.",
            [],
            None,
        )
        return plan
    planner = Planner(snapshot)
    proposal = planner.consolidate_all()
    removals = _removals(snapshot, planner, proposal)
    leaving = {each.name for each in removals}
    keeps = ((name, planner.why_kept(name)) for name in planner.candidates if name not in leaving)
    pods = sum(len(each.pods) for each in removals)
    plan = PlanReport(
        summary=_summary(proposal, len(planner.candidates)), fits=True, wanted=pods, count=pods
    )
    plan.removable = sorted(leaving)
    plan.consolidation = ConsolidationReport(
        SavingReport.of(proposal.saving),
        removals,
        [
            ReplacementReport([x.name for x in each.nodes], each.group.name, len(each.added))
            for each in proposal.replacements
        ],
        [KeptNode(name, keep.code, keep.reason, keep.fix or None) for name, keep in keeps],
    )
    plan.notes, plan.unknown = list(_notes(snapshot, proposal)), caveats.unread(snapshot)
    for query, what in _NEEDED.items() if leaving else ():
        if why := snapshot.why_unknown(query):
            plan.not_modelled.append(f"{what} could keep any of these nodes: {why}.")
    return plan


def is_automatic(candidate: Candidate) -> bool:
    return bool(candidate.group and settings.consolidation_of(candidate.group))


def _summary(proposal: Proposal, nodes: int) -> str:
    if not proposal.leaving:
        return "No node could go."
    added = sum(len(each.added) for each in proposal.replacements)
    instead = f", with {wording.counted(added, 'new node')} in their place" if added else ""
    saved = proposal.saving.text(with_nodes=bool(added))
    evicted = sum(each.pods for each in proposal.leaving)
    return (
        f"{len(proposal.leaving):,} of {wording.counted(nodes, 'node')} could go{instead}."
        f" That saves {saved}, and evicts {wording.counted(evicted, 'pod')}."
    )


def _removals(snapshot: Snapshot, planner: Planner, proposal: Proposal) -> list[Removal]:
    found = {
        x.name: Removal(x.name, x.group.name if x.group else None, is_automatic(x), [], x.bytes)
        for x in proposal.leaving
    }
    targets = {
        each.pod.key: node_info.name
        for node_info in planner.scheduler.node_infos.values()
        for each in node_info.pods
        if not each.pod.spec.node_name
    }
    leaving = (pod for pod in snapshot[ALL_PODS] if pod.spec.node_name in found)
    for pod in sorted(leaving, key=lambda pod: pod.key):
        if leaves_on_drain(pod) and not pod.terminating:
            found[pod.spec.node_name].pods.append(PodMove(pod.key, targets.get(pod.key)))
    return list(found.values())


def _notes(snapshot: Snapshot, proposal: Proposal) -> Iterator[str]:
    for each in proposal.replacements:
        old = wording.listed([x.name for x in each.nodes])
        new = wording.counted(len(each.added), "node")
        yield f"NodeGroup {each.group.name} would add {new} in place of {old}."
    for name, group in {x.group.name: x.group for x in proposal.leaving if x.group}.items():
        if why := settings.why_paused(group, snapshot.time):
            yield f"The operator evicts no pod for this, because {why}."
        else:
            wait = f"once that has held for {settings.settle_seconds(group):,} s"
            yield f"The operator removes the nodes of NodeGroup {name} {wait}."
    if own := [each.name for each in proposal.leaving if not each.group]:
        yield f"In no NodeGroup, and so yours to drain and remove: {wording.listed(sorted(own))}."
