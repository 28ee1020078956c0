"""Keeps running totals of the pods' requests on each node, at O(1) for each change."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from elbowroom.api.headroom import DOMAIN_LABEL, OWNER_LABEL
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.scheduling import pods
from elbowroom.scheduling.pods import PodRole


@dataclass(slots=True)
class NodeUsage:
    """What the pods on one node request, by role. `pods` counts them."""

    workloads: Counter[str] = field(default_factory=Counter)
    overhead: Counter[str] = field(default_factory=Counter)
    placeholders: Counter[str] = field(default_factory=Counter)
    # The part of `workloads` that has started to run. `auto` learns only from this.
    started: Counter[str] = field(default_factory=Counter)

    def of(self, role: PodRole) -> Counter[str]:
        if role is PodRole.WORKLOAD:
            return self.workloads
        return self.overhead if role is PodRole.OVERHEAD else self.placeholders

    @property
    def empty(self) -> bool:
        return not (self.workloads["pods"] or self.overhead["pods"] or self.placeholders["pods"])

    def capped(self, allocatable: Mapping[str, int]) -> "NodeUsage":
        """Cap each total at the node's allocatable: a pod that sets nodeName can exceed it."""
        totals = self.workloads, self.overhead, self.placeholders, self.started
        if not any(_exceeds(each, allocatable) for each in totals[:3]):
            return self
        return NodeUsage(*(_capped(each, allocatable) for each in totals))


def _exceeds(requests: Mapping[str, int], allocatable: Mapping[str, int]) -> bool:
    for name, amount in requests.items():
        if amount > allocatable.get(name, 0) and name != "pods":
            return True
    return False


def _capped(totals: Counter[str], allocatable: Mapping[str, int]) -> Counter[str]:
    amounts = {name: min(amount, allocatable.get(name, 0)) for name, amount in totals.items()}
    return Counter(amounts | {"pods": totals["pods"]})


class PodPlacement(NamedTuple):
    """How a pod that has just started to run got its node."""

    role: PodRole
    # When the scheduler first marked the pod unschedulable, if it ever did.
    waiting_since: float | None
    bound: float


class UsageObserver(Protocol):
    def node_changed(self, name: str, node: Node | None, load: NodeUsage) -> None: ...

    def load_changed(
        self, node: Node, load: NodeUsage, now: float, placed: PodPlacement | None
    ) -> None: ...


class _PodUsage(NamedTuple):
    node: str
    role: PodRole
    requests: dict[str, int]
    waiting_since: float | None
    # For a live placeholder of ours: its Headroom's label, and its domain.
    owner: tuple[str, str] | None
    started: bool = False


class NodeUsageIndex:
    def __init__(self, trust: Trust = DEFAULT_TRUST) -> None:
        self._trust = trust
        self.nodes: dict[str, Node] = {}
        # By Headroom's label: its placeholders by domain, and by whether they have a node.
        self._placeholders: dict[str, Counter[tuple[str, bool]]] = {}
        self._loads: dict[str, NodeUsage] = {}
        self._allocatable: dict[str, dict[str, int]] = {}
        # By key, the pods that have a node and do not count as started.
        self._unstarted: dict[str, PodPlacement] = {}
        self._observers: list[UsageObserver] = []

    @classmethod
    def of(cls, snapshot: Snapshot) -> "NodeUsageIndex":
        index = cls(snapshot.trust)
        for node in snapshot[ALL_NODES]:
            index.set_node(node.name, node)
        for pod in snapshot[ALL_PODS]:
            try:
                index._count(_entry(pod, snapshot.trust), 1)
            except BadInput:
                with naming_object(pod):
                    raise
        return index

    def load(self, node_name: str) -> NodeUsage:
        load = self._loads.get(node_name)
        return load.capped(self._allocatable.get(node_name, {})) if load else NodeUsage()

    def placeholders(self, headroom: str, domain: str | None = None) -> tuple[int, int]:
        """Count the Headroom's held and pending placeholders, in one domain or in all."""
        counts = self._placeholders.get(pods.owner_label(headroom), Counter())
        if domain is not None:
            return counts[domain, True], counts[domain, False]
        held = sum(number for (_, has_node), number in counts.items() if has_node)
        return held, counts.total() - held

    def attach(self, observer: UsageObserver) -> None:
        """Notify the observer of every node, and from then on of each change."""
        for _ in self.attaching(observer):
            pass

    def attaching(self, observer: UsageObserver) -> Iterator[None]:
        """Attach the observer one node at a time. The index may change between the steps."""
        self._observers.append(observer)
        for name in list(self.nodes):
            observer.node_changed(name, self.nodes.get(name), self.load(name))
            yield

    def detach(self, observer: UsageObserver) -> None:
        self._observers.remove(observer)

    def set_node(self, name: str, node: Node | None) -> None:
        if node:
            with naming_object(node):
                amounts = node.status.allocatable.items()
                self._allocatable[name] = {x: quantity.for_scheduler(x, y) for x, y in amounts}
            self.nodes[name] = node
        else:
            self.nodes.pop(name, None)
            self._allocatable.pop(name, None)
        for observer in self._observers:
            observer.node_changed(name, node, self.load(name))

    def change_pod(self, before: Pod | None, after: Pod | None, now: float = 0) -> None:
        """Recount a pod. `before` is the pod as last counted: a running pod is not stored."""
        old, new = _entry(before, self._trust), _entry(after, self._trust)
        if old == new:
            return
        was_on, is_on = old.node if old else "", new.node if new else ""
        placed = self._unstarted.pop(before.key, None) if before and self._unstarted else None
        if old and placed:
            old = old._replace(started=False)
        if new and is_on and was_on != is_on:
            placed = PodPlacement(new.role, old.waiting_since if old else None, now)
        if not is_on:
            placed = None
        elif after and new and placed and not (new.started and self._fits_its_node(new)):
            self._unstarted[after.key], new, placed = placed, new._replace(started=False), None
        self._count(old, -1)
        self._count(new, 1)
        if was_on and was_on != is_on:
            self._notify(was_on, now, None)
        self._notify(is_on, now, placed)

    def _fits_its_node(self, entry: _PodUsage) -> bool:
        """Whether the pod fits its node. If not, the kubelet rejects it, whatever its phase."""
        allocatable = self._allocatable.get(entry.node, {})
        return all(x <= allocatable.get(name, x) for name, x in entry.requests.items())

    def _notify(self, node_name: str, now: float, placed: PodPlacement | None) -> None:
        if self._observers and (node := self.nodes.get(node_name)):
            for observer in self._observers:
                observer.load_changed(node, self.load(node_name), now, placed)

    def _count(self, entry: _PodUsage | None, sign: int) -> None:
        if entry is None:
            return
        if entry.owner:
            label, domain = entry.owner
            counts = self._placeholders.setdefault(label, Counter())
            counts[domain, bool(entry.node)] += sign
            if not counts.total():
                del self._placeholders[label]
        if entry.node:
            if (load := self._loads.get(entry.node)) is None:
                load = self._loads[entry.node] = NodeUsage()
            totals = load.of(entry.role)
            totals["pods"] += sign
            for name, amount in entry.requests.items():
                totals[name] += sign * amount
            if entry.started and entry.role is PodRole.WORKLOAD:
                for name, amount in entry.requests.items():
                    load.started[name] += sign * amount
            if sign < 0 and load.empty:
                del self._loads[entry.node]


def _entry(pod: Pod | None, trust: Trust) -> _PodUsage | None:
    if pod is None or pod.status.finished:
        return None
    role, labels, node = pods.role(pod, trust), pod.metadata.labels, pod.spec.node_name
    ours = role is PodRole.PLACEHOLDER and OWNER_LABEL in labels and trust.covers(pod)
    counts = ours and not pod.terminating
    owner = (labels[OWNER_LABEL], labels.get(DOMAIN_LABEL, "")) if counts else None
    if node:
        started = pod.status.phase != "Pending"
        return _PodUsage(node, role, effective_requests(pod), None, owner, started)
    return _PodUsage("", role, {}, _waiting_since(pod), owner)


def _waiting_since(pod: Pod) -> float | None:
    refusal = pod.unschedulable_condition
    since = refusal and refusal.last_transition_time
    return since.timestamp() if since else None
