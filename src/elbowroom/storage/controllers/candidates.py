"""Finds the nodes that a pod's volumes may go to, when the operator chooses the node."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from msgspec.structs import replace

from elbowroom.cluster import movable
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod, PodAffinityTerm, PodSpec, node_of
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.selectors import Labels
from elbowroom.kube.store import Index, Store
from elbowroom.kube.taints import Toleration
from elbowroom.scheduling import framework, placement, pod_topology, volume_affinity
from elbowroom.scheduling.extender_resources import ExtenderResources, is_extended
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pod_topology import PodTopology
from elbowroom.scheduling.pods import is_pending
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import node_scoring
from elbowroom.storage.model.pending_claims import PendingClaim, requests_of
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.volume_requests import volume_name

# Adding up a node's pods is slow, and the scheduler has the last word anyway.
_MAX_NODES_FILTERED = 50
# In an index by namespace, for the terms with a namespaceSelector. No namespace has this name.
_BY_SELECTOR = "*"


class CandidateNodes:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self._listers = tracker.listers
        self._capacity = tracker.capacity
        self._scoring = scoring
        indexes = index_pods(tracker.listers.pods)
        self._pods_on, self._unscheduled, self._anti_affine = indexes
        # Pods whose move is planned but not yet created, each with its target.
        self.planned_moves: list[tuple[Pod, str]] = []

    def allowed(self, pod: Pod | None) -> Iterator[str]:
        """Yield the nodes that the pod's selectors, tolerations and other volumes allow."""
        listers, nodes = self._listers, self._capacity.nodes
        if pod is None:
            # Any pod can follow a volume to an untainted node, so those go first.
            takes = _takes_any_pod if any(map(_takes_any_pod, nodes())) else _is_schedulable
            return (node.name for node in nodes() if takes(node))
        if pod.spec.node_name:
            return iter([pod.spec.node_name])
        claims = listers.claims_of(pod)
        pending = listers.pending_claims(claims, self._capacity)
        placed = {each.disk_volume.spec.node for each in pending if each.disk_volume}
        may_run_on = self._placement(pod, claims)
        return (node.name for node in nodes() if placed <= {node.name} and may_run_on(node))

    def allowed_for_unused(self, source: str, names: Iterable[str]) -> list[str]:
        """Return the nodes whose taints stop no pod that could use the volumes on `source`."""
        home = self._listers.nodes.get(source)
        taints = (
            x for x in (home.spec.taints if home else ()) if not placement.is_transient_taint(x.key)
        )
        pod = PodSpec(tolerations=tuple(Toleration(x.key, value=x.value) for x in taints))
        nodes = filter(None, map(self._listers.nodes.get, names))
        return [node.name for node in nodes if placement.tolerates(pod, node)]

    def allowed_for_move(self, pods: Sequence[Pod], source: str, names: Iterable[str]) -> list[str]:
        """Return the nodes that the pods allow, once our volumes on `source` have gone there."""
        listers, checks = self._listers, []

        def stays(claim: PersistentVolumeClaim) -> bool:
            volume = listers.disk_volume_of(claim)
            return volume is None or volume.spec.node != source

        for pod in pods:
            claims = (x for x in listers.claims_of(pod) if not movable.is_ephemeral(x))
            checks.append(self._placement(pod, filter(stays, claims)))
        nodes = filter(None, map(listers.nodes.get, names))
        return [node.name for node in nodes if all(check(node) for check in checks)]

    def _placement(
        self, pod: Pod, claims: Iterable[PersistentVolumeClaim]
    ) -> Callable[[Node], bool]:
        """Return a check of the pod's selectors and tolerations, and of these PVCs' affinity."""
        pvs = (self._listers.persistent_volumes.get(claim.spec.volume_name) for claim in claims)
        selectors = [x for pv in pvs if pv and (x := volume_affinity.required(pv))]
        return lambda node: (
            placement.may_run_on(pod.spec, node)
            and all(selector.matches(node.name, node.metadata.labels) for selector in selectors)
        )

    def any_fits(self, pod: Pod | None, pending: Sequence[PendingClaim]) -> bool:
        requests = requests_of(pending)
        return any(self._capacity.fits(node, requests) for node in self.allowed(pod))

    def fitting_nodes(self, pod: Pod | None, pending: Sequence[PendingClaim]) -> list[str]:
        requests = requests_of(pending)
        return node_scoring.best_first(self._capacity, self.allowed(pod), requests, self._scoring)

    def first_that_can_run(self, pod: Pod, names: Sequence[str], rejected: set[str]) -> str | None:
        """Return the first node that passes the scheduler's filters. Add others to `rejected`."""
        pending, expected = self._pending_pod(pod), self._expected_pods({pod.uid})
        topology, counted = self._topology(pod, expected, {pod.uid})
        for name in [each for each in names if each not in rejected][:_MAX_NODES_FILTERED]:
            node = self._listers.nodes.get(name)
            if node and self._can_run(pending, node, expected.get(name, ()), topology, counted):
                return name
            rejected.add(name)
        return None

    def can_all_run(self, pods: Sequence[Pod]) -> Callable[[str], bool]:
        """Return a check of whether the pods' replacements would fit on a node together."""
        uids = {pod.uid for pod in pods}
        expected = self._expected_pods(uids)
        unbound = [replace(pod, spec=replace(pod.spec, node_name="")) for pod in pods]
        filters = [(x, self._pending_pod(x), *self._topology(x, expected, uids)) for x in unbound]

        def check(name: str) -> bool:
            node = self._listers.nodes.get(name)
            for pod, pending, topology, counted in filters if node else ():
                assert node
                others = [each for each in unbound if each is not pod]
                for other in others:
                    topology.count_pod(other, node, 1)
                fits = self._can_run(pending, node, [*expected[name], *others], topology, counted)
                for other in others:
                    topology.count_pod(other, node, -1)
                if not fits:
                    return False
            return node is not None

        return check

    def _pending_pod(self, pod: Pod) -> PendingPod:
        """Leave out the requests that kube-scheduler leaves to an extender."""
        pod_info = PodInfo.of(pod)
        if not any(map(is_extended, pod_info.requests)):
            return PendingPod(pod_info)
        # Only the pods of these namespaces can show that an extender handles a resource.
        snapshot = Snapshot.of([self._listers.nodes])
        namespaces = {pod.metadata.namespace, *snapshot.trust.namespaces}
        snapshot[ALL_PODS] = [
            each for name in namespaces for each in self._listers.pods.in_namespace(name)
        ]
        return framework.pre_filter(pod_info, {}, (), ExtenderResources(snapshot).ignored(pod_info))

    def _can_run(
        self,
        pending: PendingPod,
        node: Node,
        expected: Sequence[Pod],
        topology: PodTopology,
        counted: Container[str],
    ) -> bool:
        # kube-scheduler preempts pods of lower priority, so those take no capacity.
        bound, preempts = self._pods_on[node.name], pending.pod_info.preempts
        staying = (x for x in (*bound, *expected) if not preempts(x))
        node_info = NodeInfo.of(node, staying, uses_pod_cidr=False)
        if not framework.first_failure(pending, node_info, topology):
            return True
        if not (victims := [x for x in bound if x.key in counted and preempts(x)]):
            return False
        with topology.without(victims, node):
            return not framework.first_failure(pending, node_info, topology)

    def why_no_space(self, pod: Pod | None, pending: Sequence[PendingClaim]) -> str:
        nodes = list(self.allowed(pod))
        return node_scoring.why_no_space(self._capacity, nodes, requests_of(pending))

    def _moving_pods(self) -> list[tuple[Pod, str]]:
        """Return the pods whose volumes are on their way to another node, each with that node."""
        listers, moving = self._listers, list(self.planned_moves)
        for move in listers.unfinished_moves[True]:
            if move.status.stage in ("Reserving", "Copying", "Stopping", "Switching"):
                users = {x.uid: x for key in move.claim_keys for x in listers.pods_by_claim[key]}
                live = [pod for pod in users.values() if not pod.status.finished]
                moving += [(pod, move.status.to_node) for pod in live]
        return moving

    def _expected_pods(self, placing: Container[str]) -> dict[str, list[Pod]]:
        """Return, by node, the pods that a volume will bring there, but for these UIDs."""
        listers, capacity, expected = self._listers, self._capacity, defaultdict(list)
        moving = {pod.uid: (pod, node) for pod, node in self._moving_pods()}
        for other, target in moving.values():
            if other.uid not in placing:
                expected[target].append(other)
        for other in self._unscheduled[True]:
            known = other.uid in placing or other.uid in moving
            for claim in () if known else listers.claims_of(other):
                pv = listers.persistent_volumes.get(claim.spec.volume_name)
                [name] = (pv and handle_of(pv)) or [volume_name(claim)]
                volume = listers.disk_volumes.get(name)
                if node := volume.spec.node if volume else capacity.held_on(name):
                    expected[node].append(other)
                    break
        return expected

    def _topology(
        self, pod: Pod, expected: dict[str, list[Pod]], placing: Container[str]
    ) -> tuple[PodTopology, Container[str]]:
        """Count the pods that match this pod's rules, or the reverse. Also return their keys."""
        listers, namespace = self._listers, pod.metadata.namespace
        topology = PodTopology(pod, self._namespace_labels)
        others = [*self._anti_affine[namespace], *self._anti_affine[_BY_SELECTOR]]
        for term in (*pod_topology.affinity_terms(pod), *pod_topology.anti_affinity_terms(pod)):
            others += self._in_scope_of(term, pod)
        if topology.spread_keys:
            others += self._listers.pods.in_namespace(namespace)
            for each in listers.nodes:
                topology.count_node(each, 1)
        counted = {x.key: x for x in others if not x.status.finished and x.uid not in placing}
        for other in counted.values():
            if node := listers.nodes.get(other.spec.node_name):
                topology.count_pod(other, node, 1)
        # A pod that moves counts on both of its nodes, since its move may be rolled back.
        for other, target in self._moving_pods():
            if other.uid not in placing and (node := listers.nodes.get(target)):
                topology.count_pod(other, node, 1)
        # An expected pod may never run, so it must not rule out the other nodes.
        for node in filter(None, map(listers.nodes.get, expected)):
            for other in expected[node.name]:
                topology.count_anti_affinity(other, node, 1)
        return topology, counted

    def _in_scope_of(self, term: PodAffinityTerm, holder: Pod) -> Iterable[Pod]:
        listers, names = self._listers, set(_named_namespaces(term, holder))
        if (selector := term.namespace_selector) is not None:
            if listers.namespaces.forbidden:
                return listers.pods
            names.update(x.name for x in listers.namespaces if selector.matches(x.metadata.labels))
        return (pod for name in names for pod in self._listers.pods.in_namespace(name))

    def _namespace_labels(self, name: str) -> Labels:
        found = self._listers.namespaces.get(name)
        return found.metadata.labels if found else pod_topology.implied_namespace_labels(name)


def _is_schedulable(node: Node) -> bool:
    return node.is_schedulable


def _takes_any_pod(node: Node) -> bool:
    return _is_schedulable(node) and placement.may_run_on(PodSpec(), node)


def index_pods(pods: Store[Pod]) -> list[Index[Pod]]:
    """Add the indexes. Call this before the pods are loaded, or it blocks for a pass over all."""
    keys = (node_of, _awaits_a_node_with_claims, _namespaces_avoided)
    return [pods.index(each) for each in keys]


def _awaits_a_node_with_claims(pod: Pod) -> list[bool]:
    return [True] if pod.spec.volumes and is_pending(pod) else []


def _named_namespaces(term: PodAffinityTerm, holder: Pod) -> Sequence[str]:
    if term.namespaces or term.namespace_selector is not None:
        return term.namespaces
    return [holder.metadata.namespace]


def _namespaces_avoided(pod: Pod) -> list[str]:
    """Return the namespaces in which a scheduled pod's anti-affinity can match pods."""
    names: list[str] = []
    for term in pod_topology.anti_affinity_terms(pod) if pod.spec.node_name else ():
        names += _named_namespaces(term, pod)
        names += [_BY_SELECTOR] if term.namespace_selector is not None else []
    return names
