"""Wording that plans share: what does not fit, what could not be read, and what is not modelled."""

from collections.abc import Iterable, Iterator

from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER
from elbowroom.kube.objects.templates import ALL_LIMIT_RANGES, ALL_RESOURCE_QUOTAS
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.scheduling import filters, pod_topology
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.pods import is_placeholder
from elbowroom.storage.model.volume_binding import claims_of

EVICTING = "evicting pods of lower priority, other than placeholders"


def unread(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(f"{query}: {why}" for query, why in snapshot.unknown.items()))


def why_unreadable(snapshot: Snapshot) -> str | None:
    return snapshot.unknown.get(ALL_NODES) or snapshot.unknown.get(ALL_PODS)


def cannot_tell(what: str, wanted: int, why: str, snapshot: Snapshot) -> PlanReport:
    summary = f"Cannot tell whether there is capacity for {what}."
    return PlanReport(
        summary=summary, fits=None, wanted=wanted, count=None, reason=why, unknown=unread(snapshot)
    )


def shortfall(count: int, wanted: int, what: str) -> str:
    """Say that only `count` of `what` fit. `what` names all that are wanted: "3 more nodes"."""
    if count:
        return f"Only {count:,} of {what} {'fits' if count == 1 else 'fit'}"
    return f"{what} does not fit" if wanted == 1 else f"None of the {what} fit"


def cause(blocker: Blocker) -> str:
    """Return the clause that ends a summary. A limit's remedy is left to the plan's `reason`."""
    if blocker.wall == "addresses":
        return "there are not enough IP addresses"
    return blocker.reason.partition(": ")[0] if blocker.wall == "nodes" else blocker.reason


def not_modelled(
    pending: PendingPod, scheduler: ClusterScheduler, snapshot: Snapshot
) -> Iterator[str]:
    pod, spec = pending.pod, pending.pod.spec
    if spec.scheduler_name != DEFAULT_SCHEDULER:
        yield f"the rules of scheduler {spec.scheduler_name}: the default scheduler's are assumed"
    if spec.scheduling_gates:
        yield "scheduling gates: they are assumed to be removed"
    if spec.resource_claims:
        yield "resourceClaims: the devices are assumed to be free"
    for quota in snapshot[ALL_RESOURCE_QUOTAS]:
        if quota.metadata.namespace == pod.metadata.namespace:
            yield f"ResourceQuota {quota.key}"
    for bounds in snapshot[ALL_LIMIT_RANGES]:
        here = bounds.metadata.namespace == pod.metadata.namespace
        if here and any(each.min or each.max for each in bounds.spec.limits):
            yield f"the min and max of LimitRange {bounds.key}"
    if len({each.topology_key for each in pod_topology.spread_constraints(pod)}) > 1:
        yield "the order of scheduling, on which a spread over several keys can depend"
    if scheduler.depends_on_first_choice(pending):
        yield "the node chosen for the first replica, which the others follow by pod affinity"
    for claim in claims_of(pending):
        if claim.assumption:
            yield f"{claim.assumption}: it is assumed to fit"
        if (each := claim.storage_class) and not each.waits_for_pod:
            yield f"StorageClass {each.name} binds immediately, maybe where the pod cannot run"
        if claim.storage_class and not claim.request:
            yield "limits on how many volumes a node can attach"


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
