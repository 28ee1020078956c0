"""A pod with its requests, and a node with the sum of its pods."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.kube import intern, quantity
from elbowroom.kube.cidr import IPV4, parse_valid
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod, Port
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.scheduling.pods import PodRole, is_placeholder, role

_ANY_ADDRESS = ("", "0.0.0.0")


@intern.cleared_after_large_values
@functools.lru_cache(maxsize=16384)
def _with_a_slot(requests: tuple[tuple[str, int], ...]) -> Mapping[str, int]:
    """Add one pod slot to the requests. Pods with equal requests share the mapping."""
    return {name: min(x, quantity.MAX) for name, x in requests if x} | {"pods": 1}


class PodInfo(msgspec.Struct, frozen=True, eq=False, gc=False):
    pod: Pod
    # Includes one of `pods`.
    requests: Mapping[str, int]
    ports: tuple[Port, ...]

    @classmethod
    def of(cls, pod: Pod) -> "PodInfo":
        try:
            requests = _with_a_slot(tuple(effective_requests(pod).items()))
        except BadInput:
            with naming_object(pod):
                raise
        ports: tuple[Port, ...] = ()
        for each in pod.spec.containers:
            ports += each.ports
        for each in pod.spec.init_containers:
            ports += each.ports if each.restart_policy == "Always" else ()
        return cls(pod, requests, ports)

    def preempts(self, other: Pod) -> bool:
        spec = self.pod.spec
        return spec.preemption_policy != "Never" and other.spec.priority < spec.priority


@dataclass(eq=False)
class NodeInfo:
    node: Node
    # The group that would add the node, if it does not exist yet.
    added_by: str | None = None
    # False where the CNI does not use the node's podCIDR.
    uses_pod_cidr: bool = True
    # A node that has failed stays in the API, and its zone counts in a spread.
    lost: bool = False
    trust: Trust = DEFAULT_TRUST
    pods: dict[PodInfo, None] = field(default_factory=dict)
    placeholders: list[PodInfo] = field(default_factory=list)
    # The node's number in the scheduler's NodeIndex.
    slot: int = -1

    def __post_init__(self) -> None:
        with naming_object(self.node):
            self.allocatable = {
                name: quantity.for_scheduler(name, amount)
                for name, amount in self.node.status.allocatable.items()
            }
        self.free = Counter(self.allocatable)
        # The network's address and the gateway are lost, and in IPv4 the broadcast address.
        sizes = [x.size - 2 - (x.width == IPV4) for x in parse_valid(self.node.pod_cidrs)]
        self.addresses = min(sizes) if sizes and self.uses_pod_cidr else None
        self.addresses_used = 0
        # By number and protocol: how many pods take the port on each address.
        self._ports: dict[tuple[int, str], Counter[str]] = {}

    @property
    def name(self) -> str:
        return self.node.name

    def capped(self, pod_info: PodInfo) -> PodInfo:
        """Limit the requests to the node's allocatable. A pod that sets nodeName can exceed it."""
        most = self.allocatable
        for name, amount in pod_info.requests.items():
            if amount > most.get(name, amount):
                requests = {key: min(x, most.get(key, x)) for key, x in pod_info.requests.items()}
                return PodInfo(pod_info.pod, requests, pod_info.ports)
        return pod_info

    def add(self, pod_info: PodInfo) -> None:
        self.pods[pod_info] = None
        for port in pod_info.ports:
            self._ports.setdefault((port.host_port, port.protocol), Counter())[port.host_ip] += 1
        for name, amount in pod_info.requests.items():
            self.free[name] -= amount
        self.addresses_used += not pod_info.pod.spec.host_network
        if is_placeholder(pod_info.pod, self.trust):
            self.placeholders.append(pod_info)

    def remove(self, pod_info: PodInfo) -> None:
        del self.pods[pod_info]
        for name, amount in pod_info.requests.items():
            self.free[name] += amount
        self.addresses_used -= not pod_info.pod.spec.host_network
        for port in pod_info.ports:
            taken = self._ports[port.host_port, port.protocol]
            taken[port.host_ip] -= 1
            if not taken[port.host_ip]:
                del taken[port.host_ip]
        if pod_info in self.placeholders:
            self.placeholders.remove(pod_info)

    def is_in_use(self, port: Port) -> bool:
        """Whether a pod on the node has a host port that conflicts with this one."""
        taken = self._ports.get((port.host_port, port.protocol), ())
        if port.host_ip in _ANY_ADDRESS:
            return bool(taken)
        return any(each in taken for each in (port.host_ip, *_ANY_ADDRESS))

    def victims(self, pod_info: PodInfo) -> list[PodInfo]:
        """Return the placeholders to preempt for the pod, or all that it may if it still fails."""
        victims = [each for each in self.placeholders if pod_info.preempts(each.pod)]
        for each in sorted(victims, key=lambda each: -each.pod.spec.priority):
            rest = [other for other in victims if other is not each]
            if not any(self.lacking(pod_info, rest)):
                victims = rest
        return victims

    def lacking(self, pod_info: PodInfo, victims: list[PodInfo]) -> Iterator[str]:
        """Yield each resource of which too little is free for the pod once the victims are gone."""
        for name, amount in pod_info.requests.items():
            if amount > self.free[name] and amount > self.free_without(name, victims):
                yield name

    def free_without(self, resource: str, victims: list[PodInfo]) -> int:
        return self.free[resource] + sum(each.requests.get(resource, 0) for each in victims)

    def requested_by(self, *roles: PodRole) -> Counter[str]:
        """Sum the requests of the pods with these roles."""
        total: Counter[str] = Counter()
        for each in self.pods:
            if role(each.pod, self.trust) in roles:
                total.update(each.requests)
        return total

    @classmethod
    def of(cls, node: Node, pods: Iterable[Pod], *, uses_pod_cidr: bool = True) -> "NodeInfo":
        """Return the node with those of the pods that have not finished."""
        node_info = cls(node, uses_pod_cidr=uses_pod_cidr)
        for pod in pods:
            if not pod.status.finished:
                node_info.add(node_info.capped(PodInfo.of(pod)))
        return node_info
