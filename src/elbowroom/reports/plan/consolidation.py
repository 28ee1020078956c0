"""`plan --consolidate`: which nodes could go, and what keeps each of the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL
from elbowroom.autoscaling.model.consolidation import settings
from elbowroom.autoscaling.model.consolidation.candidates import Candidate, hourly_cost
from elbowroom.autoscaling.model.consolidation.changes import nodes_in_plans
from elbowroom.autoscaling.model.consolidation.planner import Planner, Proposal, why_unknown
from elbowroom.autoscaling.model.groups import scaling_of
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
    needed = _NEEDED if leaving else {}
    if any(_has_unread_group(snapshot, each) for each in proposal.leaving):
        needed = needed | {ALL_NODE_GROUPS: "A NodeGroup's scaling.min"}
    for query, what in needed.items():
        if why := snapshot.why_unknown(query):
            plan.not_modelled.append(f"{what} could keep any of these nodes: {why}.")
    return plan


def fates(snapshot: Snapshot, leaving: Iterable[Candidate]) -> Iterator[str]:
    """Say what the operator does with these nodes that could go, in one sentence for each case."""
    names = defaultdict(list)
    for each in leaving:
        names[_fate(snapshot, each)].append(each.name)
    for (before, after), alike in names.items():
        yield f"{before} {wording.listed(sorted(alike))}{after}."


def _fate(snapshot: Snapshot, candidate: Candidate) -> tuple[str, str]:
    """Return the words before and after the node's name."""
    group = candidate.group
    if _has_unread_group(snapshot, candidate):
        why = snapshot.why_unknown(ALL_NODE_GROUPS)
        return "Cannot tell whether the operator removes", f": {why}"
    if group is None:
        return "In no NodeGroup, and so yours to drain and remove:", ""
    if not _goes_as_empty(candidate) and (why := settings.why_paused(group, snapshot.time)):
        return "The operator keeps", f", because {why}"
    wait = wording.counted(settings.settle_seconds(group), "second")
    return "The operator removes", f" once this has been true for {wait}"


def _goes_as_empty(candidate: Candidate) -> bool:
    """Whether the autoscaler removes the node even without `consolidation`."""
    is_scaled = candidate.group and scaling_of(candidate.group, "Elbowroom")
    return bool(is_scaled) and not (candidate.pods or candidate.placeholders)


def _is_automatic(candidate: Candidate) -> bool:
    group = candidate.group
    return group is not None and (_goes_as_empty(candidate) or not settings.why_off(group))


def _has_unread_group(snapshot: Snapshot, candidate: Candidate) -> bool:
    is_labelled = GROUP_LABEL in candidate.node_info.node.metadata.labels
    return is_labelled and not candidate.group and bool(snapshot.why_unknown(ALL_NODE_GROUPS))


def _summary(proposal: Proposal, nodes: int) -> str:
    if not proposal.leaving:
        return "No node could go."
    added = sum(len(each.added) for each in proposal.replacements)
    instead = f", with {wording.counted(added, 'new node')} in their place" if added else ""
    saved = proposal.saving.text(with_nodes=bool(added))
    evicted = wording.counted(sum(each.pods for each in proposal.leaving), "pod")
    if placeholders := sum(each.placeholders for each in proposal.leaving):
        evicted += f" and {wording.counted(placeholders, 'placeholder')}"
    return (
        f"{len(proposal.leaving):,} of {wording.counted(nodes, 'node')} could go{instead}."
        f" That saves {saved}, and evicts {evicted}."
    )


def _removals(snapshot: Snapshot, planner: Planner, proposal: Proposal) -> list[Removal]:
    found = {
        x.name: Removal(x.name, x.group.name if x.group else None, _is_automatic(x), [], x.bytes)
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
    yield from fates(snapshot, proposal.leaving)
    groups = [x.group for x in proposal.leaving if x.group]
    groups += [x.group for x in proposal.replacements]
    if (
        any(hourly_cost(each) is not None for each in groups)
        and proposal.saving.hourly_cost is None
    ):
        lacking = {f"NodeGroup {x.name}" for x in groups if hourly_cost(x) is None}
        lacking |= {f"node {x.name}" for x in proposal.leaving if not x.group}
        names = wording.listed(sorted(lacking))
        yield f"The saving in money is unknown, because there is no hourlyCost for {names}."
    if planned := sorted(nodes_in_plans(snapshot[ALL_NODE_GROUPS])):
        yield f"A consolidation is under way, and removes {wording.listed(planned)}."
