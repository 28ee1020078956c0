"""Which groups add how many nodes for the pods that wait, and which wall stops the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.model import cluster_scheduler, scale_up_limits
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.daemon_sets import DaemonSets
from elbowroom.autoscaling.model.purchases import Key, Purchases
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker, FailureRank
from elbowroom.kube import meta, quantity
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER, Pod
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling import filters, fit_error, placement
from elbowroom.scheduling.failures import FilterFailure
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.nominations import Nominations
from elbowroom.scheduling.placement import is_startup_taint
from elbowroom.scheduling.pods import PodRole, is_pending, role
from elbowroom.storage.model.volume_binding import claims_of

QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*cluster_scheduler.QUERIES, *scale_up_limits.QUERIES, *template_node.QUERIES))
)

# How far down the queue a trial looks for other pods that would share a new node.
LOOKAHEAD = 500


def waiting_pods(snapshot: Snapshot) -> list[Pod]:
    """Those that the stock scheduler has yet to place. One that has preempted has its place."""
    nominations = Nominations(snapshot)
    return [
        pod
        for pod in snapshot[ALL_PODS]
        if is_pending(pod)
        and not (nominations.node_of(pod) or pod.spec.scheduling_gates)
        and pod.spec.scheduler_name == DEFAULT_SCHEDULER
    ]


def in_packing_order(pending_pods: Iterable[PendingPod]) -> list[PendingPod]:
    """By priority, as the scheduler takes them, and then the largest first."""

    def rank(pending: PendingPod) -> tuple[object, ...]:
        requests = pending.pod_info.requests
        disk = sum(each.need.size if each.need else each.size for each in claims_of(pending))
        sizes = (requests.get("cpu", 0), requests.get("memory", 0), disk)
        return (
            -pending.pod.spec.priority,
            *(-size for size in sizes),
            pending.equivalence_key,
            pending.pod.key,
        )

    return sorted(pending_pods, key=rank)


class ScaleUpSimulator:
    """The cluster as it will be once the nodes on their way work, and what is added to that."""

    def __init__(
        self, snapshot: Snapshot, growing: Iterable[NodeGroup], *, foresee: bool = True
    ) -> None:
        """Only the `growing` groups add nodes. Only with `foresee` do nodes on their way count."""
        self.scheduler = ClusterScheduler(snapshot)
        self.limits = ScaleUpLimits(snapshot)
        self.daemon_sets = DaemonSets(snapshot, self.scheduler.node_infos.values())
        self.purchases = Purchases(snapshot)
        # By group and shape, a pod that is placed on one of the nodes that the group adds.
        self.added_for: dict[str, dict[bytes, Pod]] = defaultdict(dict)
        # By group, how many nodes it adds beyond its `replicas`.
        self.added: Counter[str] = Counter()
        # The nodes whose example has kept a group from adding another like them.
        self.unhelpful_nodes: set[str] = set()
        self._snapshot = snapshot
        self._new_nodes: set[str] = set()
        # By group, its nodes and those on their way.
        self._nodes_of = {
            name: {x.name for x in group.status.members if not x.external}
            | {node.name for node in self.limits.coming[name]}
            for name, group in self.limits.groups.items()
        }
        self._running: dict[tuple[str, str], set[Key]] = {}
        self._unserved = {node.name for node in self.limits.unserved}
        self._growing = sorted((x for x in growing if not x.terminating), key=lambda x: x.name)
        for name, group in self.limits.groups.items() if foresee else ():
            for member in group.status.members:
                self._foresee(group, member)
            # Where VMs fail, those on their way are no reason for another group to hold back.
            for node in () if group.status.setback else self.limits.coming[name]:
                self._install(group, node)
        self._newest = {name: self._as_it_came(x) for name, x in self.limits.groups.items()}

    def place_all(self, pending_pods: Sequence[PendingPod]) -> dict[PendingPod, Blocker]:
        """Returns the pods that are left over, each with the wall that stops it."""
        left: dict[PendingPod, Blocker] = {}
        walls: dict[bytes, Blocker] = {}
        for index, pending in enumerate(pending_pods):
            if pending.equivalence_key in walls or not self.place(
                pending, pending_pods[index + 1 : index + LOOKAHEAD]
            ):
                if pending.equivalence_key not in walls:
                    walls[pending.equivalence_key] = self.wall(pending)
                left[pending] = walls[pending.equivalence_key]
        return left

    def place(self, pending: PendingPod, following: Iterable[PendingPod] = ()) -> NodeInfo | None:
        """On a node that is there or on its way; else on a new one that wastes least."""
        refusing = (x for x in self._growing if self.purchases.refusal(x.name, pending.pod))
        avoid = {name for group in refusing for name in self._nodes_of[group.name]}
        node_info = self.scheduler.schedule(pending, avoid) or self._place_on_new_node(
            pending, following
        )
        if node_info and node_info.added_by and node_info.name in self._new_nodes:
            self.added_for[node_info.added_by].setdefault(pending.equivalence_key, pending.pod)
        return node_info

    def _place_on_new_node(
        self, pending: PendingPod, following: Iterable[PendingPod]
    ) -> NodeInfo | None:
        able = [
            group
            for group in (() if pending.problem else self._growing)
            if not self.obstacle(group) and not self.unsuited(group, pending)
        ]
        if not able:
            return None
        best = able[0]
        if len(able) > 1:
            queue = [pending, *following]
            best = min(able, key=lambda group: (self._waste(group, queue), self._bulk(group)))
        self.added[best.name] += 1
        node_info = self._install(best, self.limits.add(best))
        self._new_nodes.add(node_info.name)
        self._nodes_of[best.name].add(node_info.name)
        self.scheduler.assume(pending, node_info)
        return node_info

    def wall(self, pending: PendingPod, *, figures: bool = False) -> Blocker:
        """What stops a pod that found no place."""
        if pending.problem:
            return Blocker("disk", pending.problem)
        for group in self.stopped_groups(pending):
            if obstacle := self.obstacle(group):
                return obstacle
        for group in self._growing:
            if refusal := self.purchases.refusal(group.name, pending.pod):
                return Blocker(refusal.wall, would_not_help(group.name, refusal))
        failures = (self.scheduler.filter(pending, x) for x in self.scheduler.node_infos.values())
        today = fit_error.summarize(failures, figures=figures)
        unsuited = [
            (x, group.name) for group in self._growing if (x := self.unsuited(group, pending))
        ]
        if unsuited:
            refusal, name = max(unsuited, key=lambda pair: pair[0].rank)
            if refusal.rank > FailureRank.UNWANTED or not self.scheduler.node_infos:
                return Blocker(refusal.wall, f"{today.reason}; {would_not_help(name, refusal)}")
        return today

    def stopped_groups(self, pending: PendingPod) -> list[NodeGroup]:
        """Those whose next node would take the pod, if they could add one."""
        return [x for x in self._growing if self.obstacle(x) and not self.unsuited(x, pending)]

    def obstacle(self, group: NodeGroup) -> Blocker | None:
        """Why the group adds no node, for any pod."""
        if setback := group.status.setback:
            return Blocker("nodes", f"NodeGroup {group.name} fails to add nodes: {setback.message}")
        return self.limits.obstacle(group) or self.one_at_a_time(group)

    def one_at_a_time(self, group: NodeGroup) -> Blocker | None:
        """Without this, a group that has given up its failing VMs would order all of them again."""
        failed, scaling = group.status.last_failure, group.spec.scaling
        if not (failed and scaling and scaling.by == "Elbowroom"):
            return None
        if not (self.limits.coming[group.name] or self.added[group.name]):
            return None
        reason = f"a VM failed at {meta.timestamp(failed)}, and none has joined since"
        return Blocker("nodes", f"NodeGroup {group.name} tries one VM first: {reason}")

    def unsuited(self, group: NodeGroup, pending: PendingPod) -> Blocker | None:
        """Why the group's next node would not take the pod."""
        if group.status.new_node is None:
            return Blocker("nodes", "has a size that the operator has not looked up yet")
        if any(
            each.need and each.claim.spec.data_source_ref and each.assumption
            for each in claims_of(pending)
        ):
            return Blocker("disk", "lacks the volume that the pod's claim copies")
        with self.scheduler.trial():
            node_info = self._install(group, self.limits.next_node(group))
            failure = self.scheduler.filter(pending, node_info)
        return (
            (failure.blocker if failure else None)
            or self.purchases.refusal(group.name, pending.pod)
            or self._seen_to_refuse(group, pending)
            or self._on_trial(group, pending.pod)
        )

    def waits_for_block(self, refusal: FilterFailure) -> bool:
        """A lack of blocks that we can see is the group's obstacle, and no fault of the node."""
        return refusal.rank is FailureRank.WAITING and not self.limits.ipam.unknown

    def install(self, model: TemplateNode, node: Node, added_by: str = "") -> NodeInfo:
        """Adds the node to the floor, with its empty disks and its DaemonSets' pods."""
        node_info = self.scheduler.add_node(node, added_by)
        self.scheduler.volumes.add_empty_disks(node, model.disks)
        for pod_info in self.daemon_sets.missing_from(node_info):
            self.scheduler.add_pod(pod_info, node_info)
        return node_info

    def _on_trial(self, group: NodeGroup, pod: Pod) -> Blocker | None:
        """After a node that did not help such a pod, a group adds one node until one does."""
        purchases = self.purchases
        if not purchases.has_failed(pod):
            return None
        own, key = purchases.find(group.name, pod), purchases.key_of(pod)
        if not (own and own.backoff_seconds) and key in self._running_on(group, key[0]):
            return None
        alike = (
            purchases.find(group.name, other) is own if own else purchases.key_of(other) == key
            for other in self.added_for[group.name].values()
        )
        if (own and own.retry_at is None) or any(alike):
            reason = "may be like an earlier one that took no such pod, so one node is tried first"
            return Blocker("placement", reason, FailureRank.BARRED)
        return None

    def _running_on(self, group: NodeGroup, namespace: str) -> set[Key]:
        if (group.name, namespace) not in self._running:
            node_infos = filter(
                None, map(self.scheduler.node_infos.get, self._nodes_of[group.name])
            )
            pods = (
                x.pod for node_info in node_infos for x in node_info.pods if x.pod.spec.node_name
            )
            self._running[group.name, namespace] = {
                self.purchases.key_of(pod) for pod in pods if pod.metadata.namespace == namespace
            }
        return self._running[group.name, namespace]

    def _as_it_came(self, group: NodeGroup) -> tuple[NodeInfo, bool] | None:
        """The group's newest node with only its own overhead, and whether it is still empty."""
        members = [each for each in group.status.members if each.counted]
        node_info = self.scheduler.node_infos.get(members[-1].name) if members else None
        if not node_info or node_info.added_by or node_info.node.spec.unschedulable:
            return None
        if group.status.updated_replicas == 0:
            return None
        return self.daemon_sets.as_it_came(node_info), is_empty(node_info)

    def _seen_to_refuse(self, group: NodeGroup, pending: PendingPod) -> Blocker | None:
        """A real node can get more than its template shows. Then the next would be no better."""
        if (newest := self._newest.get(group.name)) is None:
            return None
        node_info, empty = newest
        refusal = filters.filter_capacity(pending.pod_info, node_info)
        if empty and not refusal and placement.selects(pending.pod.spec, node_info.node):
            refusal = filters.filter_constraints(pending.pod, node_info) or filters.filter_ready(
                pending.pod, node_info
            )
        if refusal is None or self.waits_for_block(refusal):
            return None
        self.unhelpful_nodes.add(node_info.name)
        reason = f"would be like {node_info.name}, which {refusal.reason}"
        return Blocker(refusal.wall, reason, max(refusal.rank, FailureRank.UNFIT))

    def _waste(self, group: NodeGroup, pending_pods: Sequence[PendingPod]) -> float:
        """The unused shares of a new node's resources, summed, once it is filled from the queue."""
        scheduler = self.scheduler
        with scheduler.trial():
            new = self._install(group, self.limits.next_node(group))
            for each in pending_pods:
                if each.equivalence_key == pending_pods[0].equivalence_key:
                    if not scheduler.filter(each, new):
                        scheduler.assume(each, new)
                # The topology filters would cost a pass over the cluster for each kind of pod.
                elif not (
                    filters.filter_constraints(each.pod, new)
                    or filters.filter_capacity(each.pod_info, new)
                ):
                    scheduler.add_pod(msgspec.structs.replace(each.pod_info), new)
            disks = (x.free / max(x.size, 1) for x in scheduler.volumes.capacity.spaces(new.name))
            return round(_unused(new.free, new.allocatable) + sum(disks), 6)

    def _bulk(self, group: NodeGroup) -> tuple[int, int]:
        """Of two nodes that waste like shares, the smaller costs less."""
        model = self.limits.templates[group.name]
        cores = quantity.milli(model.node.status.allocatable.get("cpu", 0))
        return sum(model.disks.values()), cores

    def _install(self, group: NodeGroup, node: Node) -> NodeInfo:
        return self.install(self.limits.templates[group.name], node, group.name)

    def _foresee(self, group: NodeGroup, member: Member) -> None:
        """A node that has just registered counts as it will be once it works."""
        node_info = self.scheduler.node_infos.get(member.name)
        if node_info is None or not member.counted or not self._is_young(group, member):
            return
        node, model = node_info.node, self.limits.templates[group.name]
        node_pools = self.scheduler.volumes.capacity.node_pools(node.name)
        # Many drivers and CNIs keep a taint of their own on a node until they run there.
        empty = is_empty(node_info)
        extra = [each for each in node.spec.taints if each not in model.node.spec.taints]
        starting = not node.ready or any(empty or is_startup_taint(each.key) for each in extra)
        if node.spec.unschedulable or not (starting or model.disks.keys() - node_pools.keys()):
            return
        if node.name in self._unserved:
            return
        finished = model.finished(node)
        finished.spec.pod_cidrs = node.pod_cidrs or self.limits.granted.get(node.name, ())
        pods = list(node_info.pods)
        for pod_info in pods:
            self.scheduler.remove_pod(pod_info, node_info)
        node_info = self.scheduler.add_node(finished)
        if not node_pools:
            self.scheduler.volumes.add_empty_disks(finished, model.disks)
        for pod_info in pods:
            self.scheduler.add_pod(pod_info, node_info)
        for pod_info in self.daemon_sets.missing_from(node_info):
            self.scheduler.add_pod(pod_info, node_info)

    def _is_young(self, group: NodeGroup, member: Member) -> bool:
        registered = self.scheduler.node_infos[member.name].node.metadata.creation_timestamp
        return (
            registered is None or self._snapshot.time - registered < traits_of(group).join_timeout
        )


def would_not_help(group: str, refusal: Blocker) -> str:
    return f"a new node of NodeGroup {group} would not help: it {refusal.reason}"


def is_empty(node_info: NodeInfo) -> bool:
    return all(role(each.pod) is PodRole.OVERHEAD for each in node_info.pods)


def _unused(free: Mapping[str, int], allocatable: Mapping[str, int]) -> float:
    paid_for = (name for name in allocatable if name in ("cpu", "memory") or "/" in name)
    return sum(free[name] / allocatable[name] for name in paid_for if allocatable[name])
