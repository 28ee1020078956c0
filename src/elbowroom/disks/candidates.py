"""The nodes that a pod's volumes may go to, when the choice is ours and not the scheduler's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from elbowroom.disks.books import Books
from elbowroom.disks.inventory import Want, is_live, needs_of
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod, PodSpec, node_of
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.store import Index, Store
from elbowroom.model import placement
from elbowroom.model.disks import choice
from elbowroom.model.disks.needs import volume_name

# Adding up a node's pods is slow, and the scheduler has the last word anyway.
_MOST_EXAMINED = 50


class Candidates:
    def __init__(self, books: Books, scoring: choice.Scoring) -> None:
        self._books = books
        self._scoring = scoring
        self._pods_on, self._unscheduled, self._in_namespace = index_pods(books.inventory.pods)

    def allowed(self, pod: Pod | None) -> Iterator[str]:
        """By the pod's own rules, and by where its other volumes are."""
        inventory, nodes = self._books.inventory, self._books.ledger.nodes
        if pod is None:
            # Any pod can follow a volume to an untainted node, so those go first.
            takes = _takes_any_pod if any(map(_takes_any_pod, nodes())) else _is_open
            return (node.name for node in nodes() if takes(node))
        if pod.spec.node_name:
            return iter([pod.spec.node_name])
        claims = inventory.claims_of(pod)
        volumes = (inventory.persistent_volumes.get(claim.spec.volume_name) for claim in claims)
        affinities = (each.spec.node_affinity for each in volumes if each)
        pins = [each.required for each in affinities if each and each.required]
        wants = inventory.wants(claims, self._books.ledger)
        placed = {want.record.spec.node for want in wants if want.record}
        return (
            node.name
            for node in nodes()
            if placed <= {node.name}
            and placement.may_run_on(pod.spec, node)
            and all(pin.matches(node.name, node.metadata.labels) for pin in pins)
        )

    def any_has_room(self, pod: Pod | None, wants: Sequence[Want]) -> bool:
        needs = needs_of(wants)
        return any(self._books.ledger.fits(node, needs) for node in self.allowed(pod))

    def with_room(self, pod: Pod | None, wants: Sequence[Want]) -> list[str]:
        return choice.best_first(
            self._books.ledger, self.allowed(pod), needs_of(wants), self._scoring
        )

    def first_that_can_run(self, pod: Pod, names: Sequence[str], passed: set[str]) -> str | None:
        """By requests and anti-affinity. Adds the nodes that cannot to `passed`."""
        requests = effective_requests(pod) | {"pods": 1}
        coming = self._coming(pod)
        shunned = self._shunned_domains(pod, coming)
        for name in [each for each in names if each not in passed][:_MOST_EXAMINED]:
            node = self._books.inventory.nodes.get(name)
            # A pod of lower priority can be preempted.
            rivals = [
                other
                for other in (*self._pods_on[name], *coming.get(name, ()))
                if not other.status.finished and other.spec.priority >= pod.spec.priority
            ]
            if (
                node
                and shunned.isdisjoint(node.metadata.labels.items())
                and _has_compute(node, requests, rivals)
            ):
                return name
            passed.add(name)
        return None

    def why_no_room(self, pod: Pod | None, wants: Sequence[Want]) -> str:
        return choice.why_no_room(self._books.ledger, list(self.allowed(pod)), needs_of(wants))

    def _coming(self, pod: Pod) -> dict[str, list[Pod]]:
        """By node: the other pods that are not scheduled yet, and that a volume ties to it."""
        inventory, coming = self._books.inventory, defaultdict(list)
        for other in self._unscheduled[True]:
            for claim in inventory.claims_of(other) if other.uid != pod.uid else ():
                record = inventory.records.get(claim.spec.volume_name or volume_name(claim))
                if (
                    node := record.spec.node
                    if record
                    else self._books.ledger.held_on(volume_name(claim))
                ):
                    coming[node].append(other)
                    break
        return coming

    def _shunned_domains(self, pod: Pod, coming: dict[str, list[Pod]]) -> set[tuple[str, str]]:
        """The node labels that the pod's required anti-affinity rules out, in its own namespace."""
        anti = pod.spec.affinity and pod.spec.affinity.pod_anti_affinity
        if not anti or not anti.required:
            return set()
        placed = [
            (other.spec.node_name, other) for other in self._in_namespace[pod.metadata.namespace]
        ]
        placed += [(name, other) for name, others in coming.items() for other in others]
        return {
            (term.topology_key, node.metadata.labels.get(term.topology_key, ""))
            for name, other in placed
            if other.metadata.namespace == pod.metadata.namespace and not other.status.finished
            for term in anti.required
            if term.label_selector and term.label_selector.matches(other.metadata.labels)
            if (node := self._books.inventory.nodes.get(name))
        }


def _is_open(node: Node) -> bool:
    return node.ready and not node.spec.unschedulable


def _takes_any_pod(node: Node) -> bool:
    return _is_open(node) and placement.may_run_on(PodSpec(), node)


def index_pods(pods: Store[Pod]) -> list[Index[Pod]]:
    """Best called before the pods are loaded: later it blocks for a pass over them all."""
    return [pods.index(each) for each in (node_of, _awaits_a_node_with_claims, _namespace_of)]


def _awaits_a_node_with_claims(pod: Pod) -> list[bool]:
    return [True] if pod.spec.volumes and not pod.spec.node_name and is_live(pod) else []


def _namespace_of(pod: Pod) -> list[str]:
    return [pod.metadata.namespace]


def _has_compute(node: Node, requests: dict[str, int], rivals: Sequence[Pod]) -> bool:
    used = Counter(requests)
    for other in rivals:
        used.update(effective_requests(other) | {"pods": 1})
    allocatable = node.status.allocatable
    return all(
        used[name] <= quantity.for_scheduler(name, allocatable.get(name, 0))
        for name, amount in requests.items()
        if amount
    )
