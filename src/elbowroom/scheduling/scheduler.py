"""Places pods on the nodes of a snapshot, as kube-scheduler would."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod, PodSpec
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import Labels
from elbowroom.scheduling import framework, pod_topology
from elbowroom.scheduling.failures import FilterFailure
from elbowroom.scheduling.framework import FilterPlugin, PendingPod, Undo, VolumeAffinity
from elbowroom.scheduling.node_index import NodeIndex, NodeSet, without
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.nominations import Nominations
from elbowroom.scheduling.topology_index import IndexedTopology, TopologyIndex

ALL_NAMESPACES = Query(NAMESPACES)
QUERIES: tuple[Query[Any], ...] = (ALL_NODES, ALL_PODS, ALL_NAMESPACES)


@dataclass
class _Search:
    """What is known so far about the nodes for the pods with one equivalence key."""

    equivalence_key: bytes
    topology: IndexedTopology
    # The nodes with a failure that holds until a pod is removed.
    rejected: NodeSet = 0
    # The nodes that have had their turn in this round of the round robin.
    served: NodeSet = 0


@dataclass
class Trial:
    """The changes made inside `Scheduler.trial`. They are undone unless `commit` is called."""

    undo: list[Undo] = field(default_factory=list)
    new_nodes: set[NodeInfo] = field(default_factory=set)
    # Whether the search may have dropped a node that is feasible again after the rollback.
    stale_search: bool = False
    committed: bool = False

    def commit(self) -> None:
        self.committed = True


class Scheduler:
    def __init__(
        self,
        snapshot: Snapshot,
        plugins: Sequence[FilterPlugin] = (),
        *,
        uses_pod_cidrs: bool = True,
    ) -> None:
        """`uses_pod_cidrs` is False if the CNI has an IPAM of its own."""
        self.node_infos: dict[str, NodeInfo] = {}
        # How many placeholders have been preempted.
        self.preempted = 0
        self._plugins = plugins
        self._trust = snapshot.trust
        self._uses_pod_cidrs = uses_pod_cidrs
        namespaces = {each.name: each.metadata.labels for each in snapshot[ALL_NAMESPACES]}
        # Not a method: that reference cycle would keep the scheduler until a full collection.
        self.namespace_labels = functools.partial(_labels_of, namespaces)
        self._nodes = NodeIndex()
        # Built for the first pod that is filtered.
        self._topology: TopologyIndex | None = None
        # By equivalence key.
        self._topologies: dict[bytes, IndexedTopology] = {}
        self._assumed: dict[PodInfo, PendingPod] = {}
        self._search: _Search | None = None
        self._trial: Trial | None = None
        for node in sorted(snapshot[ALL_NODES], key=lambda node: node.name):
            self.add_node(node)
        nominations = Nominations(snapshot)
        for pod in snapshot[ALL_PODS]:
            node_info = self.node_infos.get(pod.spec.node_name or nominations.node_of(pod))
            if node_info and not pod.status.finished:
                self.add_pod(node_info.capped(PodInfo.of(pod)), node_info)

    def pending_pod(
        self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim] | None = None
    ) -> PendingPod:
        """Prepare a pod for filtering. `planned` has the PVCs that would be made for it, by key."""
        return framework.pre_filter(PodInfo.of(pod), planned or {}, self._plugins)

    def filter(self, pending: PendingPod, node_info: NodeInfo) -> FilterFailure | None:
        """Return why the node does not take the pod, even if its placeholders are preempted."""
        topology = self._search_for(pending).topology
        return framework.first_failure(pending, node_info, topology, self._plugins)

    def failures(self, pending: PendingPod, node_info: NodeInfo) -> list[FilterFailure]:
        """Return every reason why the node does not take the pod. The first is that of `filter`."""
        topology = self._search_for(pending).topology
        return list(framework.all_failures(pending, node_info, topology, self._plugins))

    def schedule(self, pending: PendingPod, avoid: Collection[str] = ()) -> NodeInfo | None:
        """Find a node for the pod and assume it there. Preempt placeholders as a last resort."""
        search = self._search_for(pending)
        if self._trial:
            self._trial.stale_search = True
        if pending.cause:
            return None
        untried = without(self.admitting(pending), search.rejected)
        for with_room in self._with_room(pending, untried):
            if not (candidates := with_room and search.topology.allowed(with_room)):
                continue
            for nodes in (without(candidates, search.served), candidates & search.served):
                for node_info in self._nodes.each(without(nodes, search.rejected)):
                    if node_info.name in avoid:
                        continue
                    if framework.first_failure(pending, node_info, search.topology, self._plugins):
                        search.rejected |= 1 << node_info.slot
                        continue
                    search.served |= 1 << node_info.slot
                    self.assume(pending, node_info)
                    return node_info
                search.served &= ~candidates
        return None

    def admitting(self, pending: PendingPod) -> NodeSet:
        """Return the nodes that the pod's selectors, tolerations and volumes allow."""
        return self._reaching_volumes(pending, self._nodes.admitting(pending.pod.spec))

    def with_free_room(self, pending: PendingPod) -> NodeSet:
        """Return the nodes that may take the pod with no preemption. `filter` has the last word."""
        nodes = 0 if pending.cause else next(self._with_room(pending, self.admitting(pending)))
        return nodes and self._search_for(pending).topology.allowed(nodes)

    def nodes_in(self, nodes: NodeSet) -> Iterator[NodeInfo]:
        return self._nodes.each(nodes & self._nodes.all)

    def nearest_failure(self, pending: PendingPod) -> tuple[NodeInfo, FilterFailure] | None:
        """Return a node that passes the most filters, and its failure. It tries only one node."""
        admitting = self.admitting(pending)
        with_cpu = {"cpu": pending.pod_info.requests.get("cpu", 0)}
        nodes = (
            self._nodes.with_room(pending.pod_info.requests, admitting)
            or self._nodes.with_room(with_cpu, admitting)
            or admitting
            or self._reaching_volumes(pending, self._nodes.all)
            or self._nodes.admitting(PodSpec())
            or self._nodes.all
        )
        node_info = next(self._nodes.each(nodes), None)
        failure = node_info and self.filter(pending, node_info)
        return (node_info, failure) if node_info and failure else None

    def sure_nodes(self, pending: PendingPod) -> int:
        """Return how many nodes take the pod for sure, even after the cluster's pods have moved.

        Each pod that moves, and each node that goes, lowers the true number by one at most. So a
        pod with more sure nodes than that needs no trial. Zero if it depends on more than that.
        """
        if pending.cause or pending.pod.spec.volumes or pending.pod_info.ports:
            return 0
        nodes = next(self._with_room(pending, self.admitting(pending)))
        return self._search_for(pending).topology.always_allowed(nodes)

    def nodes_reaching(self, volume: VolumeAffinity) -> Iterator[NodeInfo]:
        """Yield the nodes that can use a volume, other than the lost ones."""
        return self._nodes.each(self._nodes.matching(volume.nodes) & ~self._nodes.lost)

    def count_reaching(self, volume: VolumeAffinity) -> int:
        """Count the nodes that can use a volume, with the lost ones."""
        return self._nodes.matching(volume.nodes).bit_count()

    def assume(self, pending: PendingPod, node_info: NodeInfo) -> None:
        """Add the pod to a node that passed `filter`, and reserve what it takes there."""
        for victim in node_info.victims(pending.pod_info):
            self._remove_pod(victim, node_info)
            self.preempted += 1
        # A copy, because one PendingPod can stand for many replicas.
        self._add_pod(msgspec.structs.replace(pending.pod_info), node_info, pending)

    def add_pod(self, pod_info: PodInfo, node_info: NodeInfo) -> None:
        """Add a pod that is bound to the node already. No filter runs."""
        self._add_pod(pod_info, node_info, None)

    def remove_pod(self, pod_info: PodInfo, node_info: NodeInfo) -> None:
        self._remove_pod(pod_info, node_info)
        self._search = None

    def add_node(self, node: Node, added_by: str | None = None) -> NodeInfo:
        """Add an empty node. Outside a trial, it can replace an empty node of the same name."""
        node_info = NodeInfo(node, added_by, self._uses_pod_cidrs, trust=self._trust)
        if self._trial:
            assert node.name not in self.node_infos
            self._trial.new_nodes.add(node_info)
            self._trial.undo.append(functools.partial(self.remove_node, node_info))
        elif replaced := self.node_infos.get(node.name):
            self._nodes.remove(replaced)
        self._insert(node_info)
        return node_info

    def replace_node(self, old: NodeInfo, node: Node, *, lost: bool = False) -> NodeInfo:
        """Put a changed copy of a node in its place, with none of its pods but with its disks."""
        new = NodeInfo(node, old.added_by, self._uses_pod_cidrs, lost, self._trust)
        self._swap(old, new)
        return new

    def remove_node(self, node_info: NodeInfo) -> None:
        """Remove a node and its pods."""
        for pod_info in list(node_info.pods):
            self._remove_pod(pod_info, node_info)
        del self.node_infos[node_info.name]
        restore = [plugin.remove_node(node_info.node) for plugin in self._plugins]
        self._nodes.remove(node_info)
        if self._trial:
            self._trial.undo += [*restore, functools.partial(self._insert, node_info)]
            self._trial.stale_search = True

    @contextlib.contextmanager
    def trial(self) -> Iterator[Trial]:
        """Undo all changes to nodes and pods at the end of the block, unless it commits them."""
        outer, preempted = self._trial, self.preempted
        trial = self._trial = Trial()
        try:
            yield trial
        finally:
            self._trial = None
            if not trial.committed:
                while trial.undo:
                    trial.undo.pop()()
                self.preempted = preempted
                if trial.stale_search:
                    self._search = None
            elif outer:
                outer.undo += trial.undo
                outer.stale_search = True
            self._trial = outer

    def has_rule_about(self, pending: PendingPod, other: Pod) -> bool:
        """Whether the pod's affinity, anti-affinity or spread matches the other pod."""
        return self._search_for(pending).topology.matches(other)

    def depends_on_first_choice(self, pending: PendingPod) -> bool:
        """Whether pod affinity makes all replicas follow the first one."""
        return self._search_for(pending).topology.is_first_of_its_group

    def _insert(self, node_info: NodeInfo) -> None:
        self.node_infos[node_info.name] = node_info
        self._nodes.add(node_info)
        if self._search:
            self._search.rejected &= ~(1 << node_info.slot)
            self._search.served &= ~(1 << node_info.slot)

    def _swap(self, old: NodeInfo, new: NodeInfo) -> None:
        """Exchange two NodeInfos of one name. Each keeps its pods, so that undoing it is cheap."""
        for each in old.pods:
            self._count(each, old, -1)
        self._nodes.remove(old)
        self._insert(new)
        for each in new.pods:
            self._count(each, new, 1)
        self._search = None
        if self._trial:
            self._trial.undo.append(functools.partial(self._swap, new, old))

    def _add_pod(self, pod_info: PodInfo, node_info: NodeInfo, pending: PendingPod | None) -> None:
        if pending:
            self._assumed[pod_info] = pending
        self._count(pod_info, node_info, 1)
        node_info.add(pod_info)
        self._nodes.note_change(node_info)
        if self._trial:
            self._trial.undo.append(functools.partial(self._remove_pod, pod_info, node_info))
            self._trial.stale_search |= node_info not in self._trial.new_nodes

    def _remove_pod(self, pod_info: PodInfo, node_info: NodeInfo) -> None:
        node_info.remove(pod_info)
        self._nodes.note_change(node_info)
        self._count(pod_info, node_info, -1)
        pending = self._assumed.pop(pod_info, None)
        if self._trial:
            self._trial.undo.append(functools.partial(self._add_pod, pod_info, node_info, pending))

    def _count(self, pod_info: PodInfo, node_info: NodeInfo, step: int) -> None:
        """Tell the plug-ins and the topology index of a pod that comes (1) or goes (-1)."""
        pending = self._assumed.get(pod_info)
        for plugin in self._plugins:
            if pending and step > 0:
                plugin.reserve(pending, node_info)
            plugin.count_pod(pod_info.pod, node_info, step)
            if pending and step < 0:
                plugin.unreserve(pending, node_info)
        if self._topology:
            self._topology.count_pod(pod_info.pod, node_info, step)

    def _reaching_volumes(self, pending: PendingPod, nodes: NodeSet) -> NodeSet:
        for each in pending.volume_affinities:
            nodes &= self._nodes.matching(each.nodes)
        return nodes

    def _with_room(self, pending: PendingPod, nodes: NodeSet) -> Iterator[NodeSet]:
        """Yield the nodes that have room for the pod, and then those that preemption may free."""
        requests = pending.pod_info.requests
        free = self._nodes.with_room(requests, nodes)
        yield free if pending.pod.spec.host_network else self._nodes.with_address(free)
        yield self._nodes.with_room(requests, nodes, preempting=True)

    def _search_for(self, pending: PendingPod) -> _Search:
        search, key = self._search, pending.equivalence_key
        if search is None or search.equivalence_key != key:
            if key not in self._topologies:
                self._topology = self._topology or TopologyIndex(
                    self.node_infos, self.namespace_labels
                )
                self._topologies[key] = IndexedTopology(pending.pod, self._topology, self._nodes)
            search = self._search = _Search(key, self._topologies[key])
        search.topology.refresh()
        return search


def _labels_of(namespaces: Mapping[str, Labels], namespace: str) -> Labels:
    return namespaces.get(namespace) or pod_topology.implied_namespace_labels(namespace)
