"""Places pods on the nodes of a snapshot, as kube-scheduler would."""

import contextlib
import functools
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.node import ALL_NODES, HOSTNAME_LABEL, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.kube.selectors import Labels
from elbowroom.scheduling import filters, framework, pod_topology
from elbowroom.scheduling.failures import FilterFailure
from elbowroom.scheduling.framework import FilterPlugin, PendingPod, Undo
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.nominations import Nominations
from elbowroom.scheduling.pod_topology import PodTopology

ALL_NAMESPACES = Query(NAMESPACES)
QUERIES: tuple[Query[Any], ...] = (ALL_NODES, ALL_PODS, ALL_NAMESPACES)


class _Search:
    """The nodes that pods with one equivalence key may still go to, in round-robin order."""

    def __init__(self, key: bytes, topology: PodTopology, nodes: Iterable[NodeInfo]) -> None:
        self.equivalence_key = key
        self.topology = topology
        self.feasible = deque(_interleaved(nodes, topology.spread_keys))
        self.feasible_by_preemption: deque[NodeInfo] = deque()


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
        self._labels_of = functools.partial(_labels_of, namespaces)
        self._with_anti_affinity: dict[PodInfo, NodeInfo] = {}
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
        for queue in () if pending.problem else (search.feasible, search.feasible_by_preemption):
            for _ in range(len(queue)):
                node = queue.popleft()
                if self.node_infos.get(node.name) is not node or node.name in avoid:
                    continue
                if any(framework.lasting_failures(pending, node, search.topology, self._plugins)):
                    continue
                if queue is search.feasible and filters.filter_capacity(pending.pod_info, node):
                    search.feasible_by_preemption.append(node)
                    continue
                queue.append(node)
                if not search.topology.filter_affinity_and_spread(node.node):
                    self.assume(pending, node)
                    return node
        return None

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
        self._insert(node_info)
        return node_info

    def remove_node(self, node_info: NodeInfo) -> None:
        """Remove a node and its pods."""
        for pod_info in list(node_info.pods):
            self._remove_pod(pod_info, node_info)
        del self.node_infos[node_info.name]
        restore = [plugin.remove_node(node_info.node) for plugin in self._plugins]
        if self._search:
            self._search.topology.count_node(node_info.node, -1)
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

    def depends_on_first_choice(self, pending: PendingPod) -> bool:
        """Whether pod affinity makes all replicas follow the first one."""
        return self._search_for(pending).topology.is_first_of_its_group

    def _insert(self, node_info: NodeInfo) -> None:
        self.node_infos[node_info.name] = node_info
        if self._search:
            self._search.topology.count_node(node_info.node, 1)
            self._search.feasible.appendleft(node_info)

    def _add_pod(self, pod_info: PodInfo, node_info: NodeInfo, pending: PendingPod | None) -> None:
        if pending:
            self._assumed[pod_info] = pending
            for plugin in self._plugins:
                plugin.reserve(pending, node_info)
        node_info.add(pod_info)
        self._count(pod_info.pod, node_info, 1)
        if pod_topology.anti_affinity_terms(pod_info.pod):
            self._with_anti_affinity[pod_info] = node_info
        if self._trial:
            self._trial.undo.append(functools.partial(self._remove_pod, pod_info, node_info))
            self._trial.stale_search |= node_info not in self._trial.new_nodes

    def _remove_pod(self, pod_info: PodInfo, node_info: NodeInfo) -> None:
        node_info.remove(pod_info)
        self._count(pod_info.pod, node_info, -1)
        self._with_anti_affinity.pop(pod_info, None)
        if pending := self._assumed.pop(pod_info, None):
            for plugin in self._plugins:
                plugin.unreserve(pending, node_info)
        if self._trial:
            self._trial.undo.append(functools.partial(self._add_pod, pod_info, node_info, pending))

    def _count(self, pod: Pod, node_info: NodeInfo, step: int) -> None:
        for plugin in self._plugins:
            plugin.count_pod(pod, node_info, step)
        if self._search:
            self._search.topology.count_pod(pod, node_info.node, step)

    def _search_for(self, pending: PendingPod) -> _Search:
        if self._search is None or self._search.equivalence_key != pending.equivalence_key:
            topology, nodes = PodTopology(pending.pod, self._labels_of), self.node_infos.values()
            others: Iterable[tuple[PodInfo, NodeInfo]] = self._with_anti_affinity.items()
            if topology.has_rules:
                others = ((pod_info, each) for each in nodes for pod_info in each.pods)
                for each in nodes:
                    topology.count_node(each.node, 1)
            for pod_info, each in others:
                topology.count_pod(pod_info.pod, each.node, 1)
            self._search = _Search(pending.equivalence_key, topology, nodes)
        return self._search


def _labels_of(namespaces: Mapping[str, Labels], namespace: str) -> Labels:
    return namespaces.get(namespace) or pod_topology.implied_namespace_labels(namespace)


def _interleaved(nodes: Iterable[NodeInfo], keys: list[str]) -> Iterator[NodeInfo]:
    """Take one node of each topology domain in turn, so that a spread rarely has to skip one."""
    keys = [key for key in keys if key != HOSTNAME_LABEL]
    if not keys:
        return iter(nodes)
    seen: Counter[tuple[str | None, ...]] = Counter()
    rounds = defaultdict(list)
    for each in nodes:
        domain = tuple(map(each.node.metadata.labels.get, keys))
        rounds[seen[domain]].append(each)
        seen[domain] += 1
    return chain.from_iterable(rounds.values())
