"""The nodes that a pod's volumes may go to, when the choice is ours and not the scheduler's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod, PodAffinityTerm, PodSpec, node_of
from elbowroom.kube.selectors import Labels
from elbowroom.kube.store import Index, Store
from elbowroom.scheduling import framework, placement, pod_topology, volume_affinity
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pod_topology import PodTopology
from elbowroom.scheduling.pods import is_pending
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import node_scoring
from elbowroom.storage.model.pending_claims import PendingClaim, requests_of
from elbowroom.storage.model.volume_requests import volume_name

# Adding up a node's pods is slow, and the scheduler has the last word anyway.
_MOST_EXAMINED = 50
# In an index by namespace, for the terms with a namespaceSelector. No namespace has this name.
_BY_SELECTOR = "*"


class CandidateNodes:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self._tracker = tracker
        self._scoring = scoring
        indexes = index_pods(tracker.listers.pods)
        self._pods_on, self._unscheduled, self._in_namespace, self._avoiding = indexes

    def allowed(self, pod: Pod | None) -> Iterator[str]:
        """By the pod's own rules, and by where its other volumes are."""
        listers, nodes = self._tracker.listers, self._tracker.capacity.nodes
        if pod is None:
            # Any pod can follow a volume to an untainted node, so those go first.
            takes = _takes_any_pod if any(map(_takes_any_pod, nodes())) else _is_open
            return (node.name for node in nodes() if takes(node))
        if pod.spec.node_name:
            return iter([pod.spec.node_name])
        claims = listers.claims_of(pod)
        volumes = (listers.persistent_volumes.get(claim.spec.volume_name) for claim in claims)
        pins = [pin for each in volumes if each and (pin := volume_affinity.required(each))]
        wants = listers.wants(claims, self._tracker.capacity)
        placed = {want.record.spec.node for want in wants if want.record}
        return (
            node.name
            for node in nodes()
            if placed <= {node.name}
            and placement.may_run_on(pod.spec, node)
            and all(pin.matches(node.name, node.metadata.labels) for pin in pins)
        )

    def any_has_room(self, pod: Pod | None, wants: Sequence[PendingClaim]) -> bool:
        needs = requests_of(wants)
        return any(self._tracker.capacity.fits(node, needs) for node in self.allowed(pod))

    def with_room(self, pod: Pod | None, wants: Sequence[PendingClaim]) -> list[str]:
        return node_scoring.best_first(
            self._tracker.capacity, self.allowed(pod), requests_of(wants), self._scoring
        )

    def first_that_can_run(self, pod: Pod, names: Sequence[str], passed: set[str]) -> str | None:
        """Return the first node that passes the scheduler's filters. Add the others to `passed`."""
        pending, coming = PendingPod(PodInfo.of(pod)), self._coming(pod)
        topology = self._topology(pod, coming)
        for name in [each for each in names if each not in passed][:_MOST_EXAMINED]:
            if node := self._tracker.listers.nodes.get(name):
                # kube-scheduler preempts pods of lower priority, so those take no capacity.
                others = (*self._pods_on[name], *coming.get(name, ()))
                staying = (x for x in others if not pending.pod_info.preempts(x))
                node_info = NodeInfo.of(node, staying, uses_pod_cidr=False)
                if not framework.first_failure(pending, node_info, topology):
                    return name
            passed.add(name)
        return None

    def why_no_room(self, pod: Pod | None, wants: Sequence[PendingClaim]) -> str:
        return node_scoring.why_no_room(
            self._tracker.capacity, list(self.allowed(pod)), requests_of(wants)
        )

    def _coming(self, pod: Pod) -> dict[str, list[Pod]]:
        """By node: the other pods that are not scheduled yet, and that a volume ties to it."""
        listers, coming = self._tracker.listers, defaultdict(list)
        for other in self._unscheduled[True]:
            for claim in listers.claims_of(other) if other.uid != pod.uid else ():
                record = listers.records.get(claim.spec.volume_name or volume_name(claim))
                if (
                    node := record.spec.node
                    if record
                    else self._tracker.capacity.held_on(volume_name(claim))
                ):
                    coming[node].append(other)
                    break
        return coming

    def _topology(self, pod: Pod, coming: dict[str, list[Pod]]) -> PodTopology:
        """Count only the pods that this pod's rules can match, or whose rules can match it."""
        listers, namespace = self._tracker.listers, pod.metadata.namespace
        topology = PodTopology(pod, self._namespace_labels)
        others = [*self._avoiding[namespace], *self._avoiding[_BY_SELECTOR]]
        for term in (*pod_topology.affinity_terms(pod), *pod_topology.anti_affinity_terms(pod)):
            others += self._in_scope_of(term, pod)
        if topology.spread_keys:
            others += self._in_namespace[namespace]
            for each in listers.nodes:
                topology.count_node(each, 1)
        placed = [(x.spec.node_name, x) for x in {other.key: other for other in others}.values()]
        placed += [(name, other) for name, waiting in coming.items() for other in waiting]
        for name, other in placed:
            if (node := listers.nodes.get(name)) and not other.status.finished:
                topology.count_pod(other, node, 1)
        return topology

    def _in_scope_of(self, term: PodAffinityTerm, holder: Pod) -> Iterable[Pod]:
        listers, names = self._tracker.listers, set(_named_namespaces(term, holder))
        if (selector := term.namespace_selector) is not None:
            if listers.namespaces.forbidden:
                return listers.pods
            names.update(x.name for x in listers.namespaces if selector.matches(x.metadata.labels))
        return (pod for name in names for pod in self._in_namespace[name])

    def _namespace_labels(self, name: str) -> Labels:
        found = self._tracker.listers.namespaces.get(name)
        return found.metadata.labels if found else pod_topology.implied_namespace_labels(name)


def _is_open(node: Node) -> bool:
    return node.ready and not node.spec.unschedulable


def _takes_any_pod(node: Node) -> bool:
    return _is_open(node) and placement.may_run_on(PodSpec(), node)


def index_pods(pods: Store[Pod]) -> list[Index[Pod]]:
    """Best called before the pods are loaded: later it blocks for a pass over them all."""
    keys = (node_of, _awaits_a_node_with_claims, _namespace_of, _namespaces_avoided)
    return [pods.index(each) for each in keys]


def _awaits_a_node_with_claims(pod: Pod) -> list[bool]:
    return [True] if pod.spec.volumes and is_pending(pod) else []


def _namespace_of(pod: Pod) -> list[str]:
    return [pod.metadata.namespace]


def _named_namespaces(term: PodAffinityTerm, holder: Pod) -> Sequence[str]:
    if term.namespaces or term.namespace_selector is not None:
        return term.namespaces
    return [holder.metadata.namespace]


def _namespaces_avoided(pod: Pod) -> list[str]:
    """For a pod that has a node: the namespaces in which its anti-affinity can match pods."""
    names: list[str] = []
    for term in pod_topology.anti_affinity_terms(pod) if pod.spec.node_name else ():
        names += _named_namespaces(term, pod)
        names += [_BY_SELECTOR] if term.namespace_selector is not None else []
    return names
