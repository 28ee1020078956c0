"""Simulates a scale-up: which NodeGroups add nodes for pending pods, and what blocks the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.model import cluster_scheduler, empty_domains, scale_up_limits
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.daemon_sets import DaemonSets
from elbowroom.autoscaling.model.scale_up_history import EntryKey, ScaleUpHistory
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker, FailureRank
from elbowroom.kube import meta, quantity
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER, Pod
from elbowroom.kube.objects.storage import ALL_CLAIMS, ALL_STORAGE_CLASSES
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling import filters, placement
from elbowroom.scheduling.failures import Code, FilterFailure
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
LACKS_COPY_SOURCE = Blocker("disk", "lacks the volume that the pod's PVC is copied from")


def waiting_pods(snapshot: Snapshot) -> list[Pod]:
    """Return the pods that the default scheduler has yet to place, without nominated ones."""
    nominations = Nominations(snapshot)
    return [
        pod
        for pod in snapshot[ALL_PODS]
        if is_pending(pod)
        and not (nominations.node_of(pod) or pod.spec.scheduling_gates)
        and pod.spec.scheduler_name == DEFAULT_SCHEDULER
    ]


def in_packing_order(pending_pods: Iterable[PendingPod]) -> list[PendingPod]:
    """Sort the pods by priority, as the scheduler does, and then the largest first."""

    def rank(pending: PendingPod) -> tuple[object, ...]:
        requests = pending.pod_info.requests
        disk = sum(each.request.size if each.request else each.size for each in claims_of(pending))
        sizes = (requests.get("cpu", 0), requests.get("memory", 0), disk)
        pod = pending.pod
        return -pod.spec.priority, *(-size for size in sizes), pending.equivalence_key, pod.key

    return sorted(pending_pods, key=rank)


class ScaleUpSimulator:
    """Places pods on existing, launching and new nodes, and counts the new ones."""

    def __init__(
        self, snapshot: Snapshot, growing: Iterable[NodeGroup], *, count_launching: bool = True
    ) -> None:
        """Only the `growing` groups add nodes. `count_launching` adds the launching nodes."""
        self.scheduler = ClusterScheduler(snapshot)
        self.limits = ScaleUpLimits(snapshot)
        self.daemon_sets = DaemonSets(snapshot, self.scheduler.node_infos.values())
        self.history = ScaleUpHistory(snapshot)
        # By group and equivalence key, a pod that is placed on a node that the group adds.
        self.added_for: dict[str, dict[bytes, Pod]] = defaultdict(dict)
        # By group, how many nodes it adds beyond its `replicas`.
        self.added: Counter[str] = Counter()
        # The real nodes that have shown that another like them would not take a pod.
        self.unhelpful_nodes: set[str] = set()
        # By key, the node that `place_all` gave each pod.
        self.placed_on: dict[str, NodeInfo] = {}
        # The nodes that have just registered, and are simulated as they will be once started.
        self.starting: set[str] = set()
        self.class_names = [each.name for each in snapshot[ALL_STORAGE_CLASSES]]
        self.claim_names: dict[str, list[str]] = defaultdict(list)
        for claim in snapshot[ALL_CLAIMS]:
            self.claim_names[claim.metadata.namespace].append(claim.name)
        self._now = snapshot.time
        self._new_nodes: set[str] = set()
        # By group, its existing and launching nodes.
        self._nodes_of = {
            name: {x.name for x in group.status.members if not x.external}
            | {node.name for node in self.limits.launching[name]}
            for name, group in self.limits.groups.items()
        }
        self._running: dict[tuple[str, str], set[EntryKey]] = {}
        self._without_pod_cidr = {node.name for node in self.limits.without_pod_cidr}
        self.growing = sorted((x for x in growing if not x.terminating), key=lambda x: x.name)
        for name, group in self.limits.groups.items() if count_launching else ():
            for member in group.status.members:
                self._assume_started(group, member)
            # A failing group's launching nodes must not keep another group from scaling up.
            for node in () if group.status.setback else self.limits.launching[name]:
                self._install(group, node)
        self._newest = {name: self._newest_node(x) for name, x in self.limits.groups.items()}

    def place_all(self, pending_pods: Sequence[PendingPod]) -> list[PendingPod]:
        """Place the pods in order, and return those that are left over."""
        left: list[PendingPod] = []
        first_left: dict[bytes, PendingPod] = {}
        for index, pending in enumerate(pending_pods):
            if pending.equivalence_key in first_left:
                left.append(pending)
            elif node := self.place(pending, pending_pods[index + 1 : index + LOOKAHEAD]):
                self.placed_on[pending.pod.key] = node
            else:
                first_left[pending.equivalence_key] = pending
                left.append(pending)
        # The pods placed since may have changed what rejects these.
        for pending in first_left.values():
            self._record_unhelpful(self.growing, pending)
        return left

    def is_new(self, node: NodeInfo) -> bool:
        """Whether this simulation added the node, which no group is launching yet."""
        return node.name in self._new_nodes

    def place(self, pending: PendingPod, following: Iterable[PendingPod] = ()) -> NodeInfo | None:
        """Place the pod on an existing or launching node, or else on the least wasteful new one."""
        refusing = (x for x in self.growing if self.history.blocker(x.name, pending.pod))
        avoid = {name for group in refusing for name in self._nodes_of[group.name]}
        node = (
            self._place_across_zones(pending, following, avoid)
            or self.scheduler.schedule(pending, avoid)
            or self._scale_up_for(pending, following, self.growing)
        )
        if node and node.added_by and node.name in self._new_nodes:
            self.added_for[node.added_by].setdefault(pending.equivalence_key, pending.pod)
        return node

    def _place_across_zones(
        self, pending: PendingPod, rest: Iterable[PendingPod], avoid: set[str]
    ) -> NodeInfo | None:
        """Place a pod with a topology spread as if the zones of the groups at zero existed."""
        if pending.problem or not pending.pod.spec.topology_spread_constraints:
            return None
        scheduler, templates = self.scheduler, self.limits.templates
        at_zero = (x for x in self.growing if not (self._nodes_of[x.name] or self.group_blocker(x)))
        groups, keys = empty_domains.opening_a_domain(
            pending.pod,
            ((group, templates[group.name].node) for group in at_zero),
            lambda: (each.node for each in scheduler.node_infos.values()),
        )
        if not (able := [group for group in groups if not self.pod_blocker(group, pending)]):
            return None
        # kube-scheduler will not wait for a new zone if a node takes the pod today.
        coming = {name for name, each in scheduler.node_infos.items() if each.added_by}
        return (
            scheduler.schedule(pending, avoid | coming)
            or scheduler.schedule(empty_domains.with_empty_domain(pending, keys), avoid)
            or self._scale_up_for(pending, rest, able)
        )

    def _scale_up_for(
        self, pending: PendingPod, rest: Iterable[PendingPod], groups: Sequence[NodeGroup]
    ) -> NodeInfo | None:
        if pending.problem:
            return None
        unblocked = [group for group in groups if not self.group_blocker(group)]
        able = [group for group in unblocked if not self.pod_blocker(group, pending)]
        self._record_unhelpful(unblocked if able else groups, pending)
        if not able:
            return None
        best = able[0]
        if len(able) > 1:
            queue = [pending, *rest]
            best = min(able, key=lambda x: (self._waste(x, queue), self._node_size(x)))
        self.added[best.name] += 1
        node_info = self._install(best, self.limits.add(best))
        self._new_nodes.add(node_info.name)
        self._nodes_of[best.name].add(node_info.name)
        self.scheduler.assume(pending, node_info)
        return node_info

    def _record_unhelpful(self, groups: Iterable[NodeGroup], pending: PendingPod) -> None:
        """Record each group's newest node, if only that node shows that the pod would not fit."""
        for group in () if pending.problem else groups:
            newest = self._newest_node_blocker(group, pending) and self._newest[group.name]
            if newest and not self._template_blocker(group, pending):
                self.unhelpful_nodes.add(newest[0].name)

    def group_blocker(self, group: NodeGroup) -> Blocker | None:
        """Return why the group can add no node, for any pod."""
        if setback := group.status.setback:
            return Blocker("nodes", f"NodeGroup {group.name} fails to add nodes: {setback.message}")
        return self.limits.blocker(group) or self.single_vm_blocker(group)

    def single_vm_blocker(self, group: NodeGroup) -> Blocker | None:
        """Allow one VM at a time after a failure, or a group would order all failed VMs again."""
        failed, scaling = group.status.last_failure, group.spec.scaling
        if not (failed and scaling and scaling.by == "Elbowroom"):
            return None
        if not (self.limits.launching[group.name] or self.added[group.name]):
            return None
        reason = f"a VM failed at {meta.timestamp(failed)}, and none has joined since"
        return Blocker("nodes", f"NodeGroup {group.name} tries one VM first: {reason}")

    def pod_blocker(self, group: NodeGroup, pending: PendingPod) -> Blocker | None:
        """Return why the group's next node would not take the pod."""
        return (
            self._template_blocker(group, pending)
            or self._newest_node_blocker(group, pending)
            or self._single_node_blocker(group, pending.pod)
        )

    def _template_blocker(self, group: NodeGroup, pending: PendingPod) -> Blocker | None:
        """Check the pod against the group's template node, and then against its back-off."""
        if group.status.new_node is None:
            if refusal := self._refusal_by_template(group, pending.pod):
                return refusal.blocker
            return Blocker("nodes", traits_of(group).why_size_unknown)
        claims = claims_of(pending)
        if any(x.request and x.claim.spec.data_source_ref and x.assumption for x in claims):
            return LACKS_COPY_SOURCE
        with self.scheduler.trial():
            node_info = self._install(group, self.limits.next_node(group))
            failure = self.scheduler.filter(pending, node_info)
        # If the group's next node gets no addresses at all, `group_blocker` says so.
        if failure and failure.code is Code.NoAddress and self.limits.blocker(group):
            failure = None
        if failure and failure.code is Code.NoDiskInPool and traits_of(group).machine_deployment:
            # Its template is written by hand, and can lack a disk that the machines have.
            reason = f"{failure.reason} (list the machines' disks in spec.nodeTemplate.disks)"
            return failure.blocker._replace(reason=reason)
        return failure.blocker if failure else self.history.blocker(group.name, pending.pod)

    def _refusal_by_template(self, group: NodeGroup, pod: Pod) -> FilterFailure | None:
        """Check the labels and taints that are known before the size of the group's nodes is."""
        node = self.limits.templates[group.name].node
        with self.scheduler.trial():
            failures = list(filters.constraint_failures(pod, self.scheduler.add_node(node)))
        # A MachineDeployment's own labels are stored together with the size.
        has_more = bool(traits_of(group).machine_deployment)
        for each in failures:
            # The kubelet and the cloud add labels such as the zone, and affinity may name them.
            key = str(each.details.get("key", ""))
            may_come = (has_more or "kubernetes.io/" in key) and key not in node.metadata.labels
            if each.code is Code.UntoleratedTaint or (key and not may_come):
                return each
        return None

    def waits_for_pod_cidr(self, failure: FilterFailure) -> bool:
        """Whether the node only lacks a podCIDR, which `group_blocker` reports when it can tell."""
        return failure.rank is FailureRank.WAITING and not self.limits.ipam.unknown

    def install(self, template: TemplateNode, node: Node, added_by: str = "") -> NodeInfo:
        """Add the node to the scheduler, with its empty disks and its DaemonSet pods."""
        node_info = self.scheduler.add_node(node, added_by)
        self.scheduler.volumes.add_empty_disks(node, template.disks)
        for pod_info in self.daemon_sets.missing_from(node_info):
            self.scheduler.add_pod(pod_info, node_info)
        return node_info

    def _single_node_blocker(self, group: NodeGroup, pod: Pod) -> Blocker | None:
        """Allow one node at a time after a node did not help such a pod, until one does."""
        history = self.history
        if not history.has_failed(pod):
            return None
        own, key = history.find(group.name, pod), history.key_of(pod)
        if not (own and own.backoff_seconds) and key in self._running_on(group, key[0]):
            return None
        alike = (
            history.find(group.name, other) is own if own else history.key_of(other) == key
            for other in self.added_for[group.name].values()
        )
        if (own and own.retry_at is None) or any(alike):
            reason = "may be like an earlier one that took no such pod, so one node is tried first"
            return Blocker("placement", reason, FailureRank.BARRED)
        return None

    def _running_on(self, group: NodeGroup, namespace: str) -> set[EntryKey]:
        if (group.name, namespace) not in self._running:
            nodes = filter(None, map(self.scheduler.node_infos.get, self._nodes_of[group.name]))
            pods = (x.pod for node in nodes for x in node.pods if x.pod.spec.node_name)
            self._running[group.name, namespace] = {
                self.history.key_of(pod) for pod in pods if pod.metadata.namespace == namespace
            }
        return self._running[group.name, namespace]

    def _newest_node(self, group: NodeGroup) -> tuple[NodeInfo, bool] | None:
        """Return the group's newest node with only its overhead pods, and whether it is empty."""
        members = [each for each in group.status.members if each.is_replica]
        node_info = self.scheduler.node_infos.get(members[-1].name) if members else None
        if not node_info or node_info.added_by or node_info.node.spec.unschedulable:
            return None
        if group.status.updated_replicas == 0:
            return None
        return self.daemon_sets.overhead_only(node_info), is_empty(node_info)

    def _newest_node_blocker(self, group: NodeGroup, pending: PendingPod) -> Blocker | None:
        """Check the pod against the newest real node, which may differ from the template."""
        if (newest := self._newest.get(group.name)) is None:
            return None
        (node, empty), pod = newest, pending.pod
        failure = filters.filter_capacity(pending.pod_info, node)
        if empty and not failure and placement.selects(pod.spec, node.node):
            failure = filters.filter_constraints(pod, node) or filters.filter_ready(pod, node)
        if failure is None or self.waits_for_pod_cidr(failure):
            return None
        reason = f"would be like {node.name}, which {failure.reason}"
        return Blocker(failure.wall, reason, max(failure.rank, FailureRank.UNFIT))

    def _waste(self, group: NodeGroup, pending_pods: Sequence[PendingPod]) -> float:
        """Fill a new node from the queue, and return the sum of its resources' unused shares."""
        scheduler = self.scheduler
        with scheduler.trial():
            new = self._install(group, self.limits.next_node(group))
            # The node only fills up, so a kind of pod that it has refused needs no second try.
            refused: set[bytes] = set()
            for each in pending_pods:
                if each.equivalence_key in refused:
                    continue
                if each.equivalence_key == pending_pods[0].equivalence_key:
                    if not scheduler.filter(each, new):
                        scheduler.assume(each, new)
                # The topology filters would cost a pass over the cluster for each kind of pod.
                elif filters.filter_constraints(each.pod, new) or filters.filter_capacity(
                    each.pod_info, new
                ):
                    refused.add(each.equivalence_key)
                else:
                    scheduler.add_pod(msgspec.structs.replace(each.pod_info), new)
            disks = (x.free / max(x.size, 1) for x in scheduler.volumes.capacity.spaces(new.name))
            return round(_unused(new.free, new.allocatable) + sum(disks), 6)

    def _node_size(self, group: NodeGroup) -> tuple[int, int]:
        """Return the tie-breaker for equal waste: the smaller node costs less."""
        template = self.limits.templates[group.name]
        cores = quantity.milli(template.node.status.allocatable.get("cpu", 0))
        return sum(template.disks.values()), cores

    def _install(self, group: NodeGroup, node: Node) -> NodeInfo:
        return self.install(self.limits.templates[group.name], node, group.name)

    def _assume_started(self, group: NodeGroup, member: Member) -> None:
        """Replace a node that has just registered by what it will be once it has started."""
        node_info = self.scheduler.node_infos.get(member.name)
        if node_info is None or not member.is_replica or not self._is_young(group, member):
            return
        node, template = node_info.node, self.limits.templates[group.name]
        node_pools = self.scheduler.volumes.capacity.node_pools(node.name)
        # Many drivers and CNIs keep a taint of their own on a node until they run there.
        empty = is_empty(node_info)
        extra = [each for each in node.spec.taints if each not in template.node.spec.taints]
        starting = not node.ready or any(empty or is_startup_taint(each.key) for each in extra)
        if node.spec.unschedulable or not (starting or template.disks.keys() - node_pools.keys()):
            return
        if node.name in self._without_pod_cidr:
            return
        self.starting.add(node.name)
        finished = template.once_ready(node)
        finished.spec.pod_cidrs = node.pod_cidrs or self.limits.allocated.get(node.name, ())
        pods = list(node_info.pods)
        for pod_info in pods:
            self.scheduler.remove_pod(pod_info, node_info)
        node_info = self.scheduler.add_node(finished)
        if not node_pools:
            self.scheduler.volumes.add_empty_disks(finished, template.disks)
        for pod_info in pods:
            self.scheduler.add_pod(pod_info, node_info)
        for pod_info in self.daemon_sets.missing_from(node_info):
            self.scheduler.add_pod(pod_info, node_info)

    def _is_young(self, group: NodeGroup, member: Member) -> bool:
        registered = self.scheduler.node_infos[member.name].node.metadata.creation_timestamp
        return registered is None or self._now - registered < traits_of(group).join_timeout


def is_empty(node_info: NodeInfo) -> bool:
    return all(role(each.pod) is PodRole.OVERHEAD for each in node_info.pods)


def _unused(free: Mapping[str, int], allocatable: Mapping[str, int]) -> float:
    costly = (name for name in allocatable if name in ("cpu", "memory") or "/" in name)
    return sum(free[name] / allocatable[name] for name in costly if allocatable[name])
