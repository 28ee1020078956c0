"""Wording that plans share: what does not fit, what could not be read, and what is not modelled."""

import re
from collections.abc import Iterable

from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker, Wall
from elbowroom.ipam.model.pod_ipam import reading
from elbowroom.kube.manifests import Manifest
from elbowroom.reports.plan import plan_report, queries
from elbowroom.reports.plan.new_range import Remedy
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.scheduling import filters
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.pods import is_placeholder
from elbowroom.scheduling.refusal import Refusal

_ONLY_WHERE_NEEDED = {*queries.ONLY_WHERE_NAMED, *reading.ONLY_WHERE_NEEDED}
EVICTING = "evicting pods of lower priority, other than placeholders"

_BETWEEN_CLAUSES = re.compile(r"; (?!did you mean)|(?<=\?) Also, ")
_SHORTAGES: dict[Wall, str] = {
    "addresses": "there are not enough IP addresses",
    "disk": "there is not enough free disk space",
    "cpu": "there is not enough free CPU",
    "memory": "there is not enough free memory",
    "pods": "there are not enough free pod slots",
    "nodes": "there are not enough nodes",
}


def unread(snapshot: Snapshot) -> list[str]:
    unknown = (x for x in snapshot.unknown.items() if x[0] not in _ONLY_WHERE_NEEDED)
    found = (f"{query}: {why}" for query, why in unknown)
    return list(dict.fromkeys(found))


def cannot_tell(what: str, wanted: int, why: str, snapshot: Snapshot | None = None) -> PlanReport:
    summary = f"Cannot tell whether there is capacity for {what}."
    plan = PlanReport(summary=summary, fits=None, wanted=wanted, count=None, reason=why)
    plan.unknown = unread(snapshot) if snapshot else []
    return plan


def fitting(count: int, what: str) -> str:
    return f"{what} {'fits' if count == 1 else 'fit'}"


def shortfall(count: int, wanted: int, what: str) -> str:
    """Say that only `count` of `what` fit. `what` names all that are wanted: "3 more nodes"."""
    if count:
        return fitting(count, f"Only {count:,} of {what}")
    return f"{what} does not fit" if wanted == 1 else f"None of the {what} fit"


def cause(blocker: Blocker) -> str:
    """Return the clause that ends a summary. A limit's remedy is left to the plan's `reason`."""
    if blocker.wall == "addresses":
        return _SHORTAGES["addresses"]
    return blocker.reason.partition(": ")[0] if blocker.wall == "nodes" else blocker.reason


def refuse(plan: PlanReport, outcome: str, refusal: Refusal) -> None:
    """Make the plan a no. Its summary is the outcome and one clause, and `reason` has the rest."""
    plan.summary = wording.sentence(f"{outcome}: {_in_one_clause(refusal)}")
    plan.fits, plan.wall, plan.reason = False, refusal.wall, refusal.reason
    plan.fix, plan.changes = refusal.fix or None, list(refusal.changes)


def _in_one_clause(refusal: Refusal) -> str:
    if refusal.wall == "quota":
        return refusal.reason
    first, *rest = _BETWEEN_CLAUSES.split(refusal.reason)
    return _SHORTAGES.get(refusal.wall, first) if rest else first


def add_remedy(plan: PlanReport, remedy: Remedy) -> None:
    plan.fix, plan.steps, plan.changes = remedy.fix, remedy.steps, list(remedy.changes)


def unplanned(manifest: Manifest, namespace: str, does: str) -> PlanReport:
    """Return the unknown answer for an object that needs capacity, but has no pods to plan."""
    plan = PlanReport(summary="", fits=None, wanted=0, count=None, reason=f"{manifest} {does}")
    plan.summary = f"{plan.reason}, so whether it fits is unknown."
    plan.not_modelled = [f"{manifest} ({manifest.api_version}), which {does}"]
    return plan_report.about(plan, manifest.kind, namespace, manifest.name)


def would_evict(pending_pods: Iterable[PendingPod], scheduler: ClusterScheduler) -> bool:
    """Whether kube-scheduler could place a pod by preempting pods other than placeholders."""
    lowest = {}
    for node_info in scheduler.node_infos.values():
        others = (each for each in node_info.pods if not is_placeholder(each.pod, node_info.trust))
        if pod_info := min(others, key=lambda each: each.pod.spec.priority, default=None):
            lowest[node_info] = pod_info
    return any(
        pending.pod_info.preempts(pod_info.pod)
        and not filters.filter_constraints(pending.pod, node_info)
        for pending in {each.equivalence_key: each for each in pending_pods}.values()
        for node_info, pod_info in lowest.items()
    )
