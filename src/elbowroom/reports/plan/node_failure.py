"""`plan --lose-nodes`: whether the other nodes can take the pods of the busiest ones."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from elbowroom.autoscaling.model import explanation, scale_up
from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import walls, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.taints import Taint
from elbowroom.reports.plan import caveats, remedies
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.reports.plan.replicas import unbound_copy
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import PodRole, role
from elbowroom.storage.model.volume_binding import claims_of

_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoSchedule")
_WEIGHED = ("cpu", "memory", "pods")


def lose_nodes(snapshot: Snapshot, how_many: int) -> PlanReport:
    no_pods = None if snapshot.is_complete(ALL_PODS) else "the file has no Pods"
    if why := caveats.why_unreadable(snapshot) or no_pods:
        what = f"the pods of {wording.counted(how_many, 'node')}"
        return caveats.cannot_tell(what, 0, why, snapshot)
    simulator = ScaleUpSimulator(snapshot, growing=(), count_launching=False)
    scheduler = simulator.scheduler
    lost = _busiest(scheduler)[:how_many]
    pods = [pod for node_info in lost for pod in _workloads(node_info)]
    for node_info in lost:
        scheduler.remove_node(node_info)
        node = node_info.node
        spec = msgspec.structs.replace(node.spec, taints=(*node.spec.taints, _UNREACHABLE))
        scheduler.add_node(msgspec.structs.replace(node, spec=spec)).lost = True
    before = {name: set(node_info.pods) for name, node_info in scheduler.node_infos.items()}
    pending_pods = scale_up.in_packing_order(
        scheduler.pending_pod(*_replacement(pod, scheduler)) for pod in pods
    )
    left = explanation.explain_each(simulator, simulator.place_all(pending_pods))
    what = f"{wording.counted(len(pods), 'pod')} from {wording.listed([x.name for x in lost], 5)}"
    plan = PlanReport(
        summary=f"The other nodes can take the {what}." if lost else "No node is lost.",
        fits=not left,
        wanted=len(pods),
        count=len(pods) - len(left),
        nodes=[
            NodePlacement(name, gained)
            for name, node_info in scheduler.node_infos.items()
            if (gained := len(node_info.pods.keys() - before[name]))
        ],
        lost_nodes=[each.name for each in lost],
        not_modelled=_not_modelled(pending_pods),
        unknown=caveats.unread(snapshot),
        notes=list(_notes(pods, left, scheduler)),
    )
    if left:
        [(wall, _)] = Counter(each.wall for each in left.values()).most_common(1)
        stuck = [pending for pending, blocker in left.items() if blocker.wall == wall]
        plan.wall = wall
        plan.reason = f"Pod {stuck[0].pod.key} does not fit: {left[stuck[0]].reason}"
        plan.summary = f"{caveats.shortfall(plan.count or 0, len(pods), what)} on the other nodes."
        if caveats.would_evict(left, scheduler):
            plan.not_modelled.append(caveats.EVICTING)
        movable = [
            pending
            for pending in left
            if not any(each.node_affinity for each in claims_of(pending))
        ]
        if movable:
            remedy = remedies.remedy(snapshot, simulator, iter(movable), len(movable))
            plan.fix, plan.steps = remedy.fix, remedy.steps
        else:
            plan.fix = "Run a replica on another node: these pods cannot leave their local PVs."
    return plan


def _workloads(node_info: NodeInfo) -> list[Pod]:
    pods = (each.pod for each in node_info.pods)
    return [x for x in pods if role(x, node_info.trust) is PodRole.WORKLOAD and not x.terminating]


def _busiest(scheduler: ClusterScheduler) -> list[NodeInfo]:
    """Sort the nodes by their workloads' largest share of the cluster's CPU, memory or pods."""
    node_infos = scheduler.node_infos.values()
    totals = {x: sum(each.allocatable.get(x, 0) for each in node_infos) or 1 for x in _WEIGHED}

    def load(node_info: NodeInfo) -> float:
        used = node_info.requested_by(PodRole.WORKLOAD)
        return max(used[name] / totals[name] for name in _WEIGHED)

    return sorted(node_infos, key=lambda node_info: -load(node_info))


def _replacement(
    pod: Pod, scheduler: ClusterScheduler
) -> tuple[Pod, dict[str, PersistentVolumeClaim]]:
    """Return the pod that the controller would recreate, with its new ephemeral PVCs."""
    spec = msgspec.structs.replace(pod.spec, node_name="")
    namespace, claims = pod.metadata.namespace, {}
    for volume in (each for each in spec.volumes if each.ephemeral):
        if old := scheduler.volumes.claims.get(f"{namespace}/{pod.claim_name(volume)}"):
            claims[old.key] = unbound_copy(old, namespace, old.name)
    return Pod(pod.metadata, spec), claims


def _not_modelled(pending_pods: list[PendingPod]) -> list[str]:
    claims = (claim for pending in pending_pods for claim in claims_of(pending))
    assumed = (f"{x.assumption}: it is assumed to fit" for x in claims if x.assumption)
    order = "the order in which pods return: the largest are placed first"
    mixed = len({pending.equivalence_key for pending in pending_pods}) > 1
    return [*([order] if mixed else []), *dict.fromkeys(assumed)][:10]


def _notes(
    pods: list[Pod], left: dict[PendingPod, Explanation], scheduler: ClusterScheduler
) -> Iterator[str]:
    for wall in dict.fromkeys(each.wall for each in left.values()):
        keys = sorted(pending.pod.key for pending, blocker in left.items() if blocker.wall == wall)
        yield f"Blocked by {walls.NAMES[wall]}: {wording.listed(keys, 5)}."
    if bare := sorted(pod.key for pod in pods if not pod.controller):
        yield f"No controller would recreate these pods: {wording.listed(bare, 5)}."
    if scheduler.preempted:
        yield f"{wording.counted(scheduler.preempted, 'placeholder')} would be preempted."
