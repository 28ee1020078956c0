"""One node, and what the pods on it take."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.cluster.walls import Nearness, Refusal, Wall
from elbowroom.headroom.model.node_usage import blamed_on
from elbowroom.kube import intern, quantity, taints
from elbowroom.kube.cidr import IPV4, parse_valid
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod, Port
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.scheduling import placement
from elbowroom.scheduling.pods import is_placeholder

_ANY_ADDRESS = ("", "0.0.0.0")
_FIRST_BLAMED = ("cpu", "memory", "pods")


@intern.cleared_after_large_values
@functools.lru_cache(maxsize=16384)
def _with_a_slot(requests: tuple[tuple[str, int], ...]) -> Mapping[str, int]:
    """One mapping serves all the pods that ask alike."""
    return {name: min(x, quantity.MAX) for name, x in requests if x} | {"pods": 1}


class Tenant(msgspec.Struct, frozen=True, eq=False, gc=False):
    pod: Pod
    # Pod slots too.
    requests: Mapping[str, int]
    ports: tuple[Port, ...]

    @classmethod
    def of(cls, pod: Pod) -> "Tenant":
        try:
            requests = _with_a_slot(tuple(effective_requests(pod).items()))
        except BadInput:
            with blamed_on(pod):
                raise
        ports: tuple[Port, ...] = ()
        for each in pod.spec.containers:
            ports += each.ports
        for each in pod.spec.init_containers:
            ports += each.ports if each.restart_policy == "Always" else ()
        return cls(pod, requests, ports)

    def preempts(self, other: "Tenant") -> bool:
        spec = self.pod.spec
        return spec.preemption_policy != "Never" and other.pod.spec.priority < spec.priority


@dataclass(eq=False)
class Berth:
    node: Node
    # The group that would add the node, if it does not exist yet.
    added_by: str | None = None
    # False where the CNI pays no heed to the node's block.
    uses_block: bool = True
    # A node that has failed stays in the API, and its zone counts in a spread.
    lost: bool = False
    trust: Trust = DEFAULT_TRUST
    tenants: dict[Tenant, None] = field(default_factory=dict)
    placeholders: list[Tenant] = field(default_factory=list)

    def __post_init__(self) -> None:
        with blamed_on(self.node):
            self.allocatable = {
                name: quantity.for_scheduler(name, amount)
                for name, amount in self.node.status.allocatable.items()
            }
        self.free = Counter(self.allocatable)
        # The network's address and the gateway are lost, and in IPv4 the broadcast address.
        sizes = [x.size - 2 - (x.width == IPV4) for x in parse_valid(self.node.pod_cidrs)]
        self.addresses = min(sizes) if sizes and self.uses_block else None
        self._addresses_used = 0
        # By number and protocol: how many pods take the port on each address.
        self._ports: dict[tuple[int, str], Counter[str]] = {}

    @property
    def name(self) -> str:
        return self.node.name

    def capped(self, tenant: Tenant) -> Tenant:
        """A pod counts for at most its node, though one that names the node can request more."""
        most = self.allocatable
        for name, amount in tenant.requests.items():
            if amount > most.get(name, amount):
                requests = {key: min(x, most.get(key, x)) for key, x in tenant.requests.items()}
                return Tenant(tenant.pod, requests, tenant.ports)
        return tenant

    def add(self, tenant: Tenant) -> None:
        self.tenants[tenant] = None
        for port in tenant.ports:
            self._ports.setdefault((port.host_port, port.protocol), Counter())[port.host_ip] += 1
        for name, amount in tenant.requests.items():
            self.free[name] -= amount
        self._addresses_used += not tenant.pod.spec.host_network
        if is_placeholder(tenant.pod, self.trust):
            self.placeholders.append(tenant)

    def remove(self, tenant: Tenant) -> None:
        del self.tenants[tenant]
        self.free.update(tenant.requests)
        self._addresses_used -= not tenant.pod.spec.host_network
        for port in tenant.ports:
            taken = self._ports[port.host_port, port.protocol]
            taken[port.host_ip] -= 1
            if not taken[port.host_ip]:
                del taken[port.host_ip]
        if tenant in self.placeholders:
            self.placeholders.remove(tenant)

    def exclusion(self, pod: Pod) -> Refusal | None:
        """Why the pod does not go here, however empty the node is."""
        spec, node = pod.spec, self.node
        if self.lost:
            return Refusal("nodes", "is lost", Nearness.UNWANTED)
        if spec.node_name not in ("", node.name) or not placement.selects(spec, node):
            return Refusal("placement", "is not selected by the pod", Nearness.UNWANTED)
        for taint in self._barring(pod):
            if not is_startup_taint(taint.key):
                cordon = taint.key == placement.CORDON.key
                reason = "is cordoned" if cordon else f"has the taint {taint.key}:{taint.effect}"
                return Refusal("placement", reason, Nearness.UNWANTED)
        return None

    def unreadiness(self, pod: Pod) -> Refusal | None:
        """For a node that does not exclude the pod."""
        ready = find_condition(self.node.status.conditions, "Ready")
        down = ready and ready.status != "True" and not pod.spec.host_network
        if not down and not self._barring(pod):
            return None
        if (
            self.uses_block
            and not self.node.pod_cidrs
            and not (ready and ready.status == "Unknown")
        ):
            return Refusal("addresses", "has no pod block", Nearness.WAITING)
        return Refusal("nodes", "is not ready", Nearness.UNFIT)

    def shortage(self, tenant: Tenant, *, preempting: bool) -> Refusal | None:
        victims = self.victims(tenant) if preempting else []
        for name in sorted(self._lacking(tenant, victims), key=_blame_order):
            return _lack_of(name, self.allocatable.get(name, 0))
        for port in tenant.ports:
            if _clashes(port.host_ip, self._ports.get((port.host_port, port.protocol), ())):
                return Refusal(
                    "placement", f"has host port {port.host_port} in use", Nearness.BARRED
                )
        # The scheduler does not count addresses, so it preempts nobody for one.
        freed = sum(not each.pod.spec.host_network for each in victims)
        most = None if tenant.pod.spec.host_network else self.addresses
        if most is not None and self._addresses_used - freed >= most:
            reason = f"has a block with room for only {wording.counted(most, 'pod')}"
            return Refusal("addresses", reason, Nearness.BARRED)
        return None

    def victims(self, tenant: Tenant) -> list[Tenant]:
        """The placeholders that must go to make room; all that may go, if that is not enough."""
        victims = [each for each in self.placeholders if tenant.preempts(each)]
        for each in sorted(victims, key=lambda each: -each.pod.spec.priority):
            rest = [other for other in victims if other is not each]
            if not any(self._lacking(tenant, rest)):
                victims = rest
        return victims

    def _barring(self, pod: Pod) -> list[taints.Taint]:
        every = placement.taints_of(self.node)
        return [each for each in every if not taints.admits([each], pod.spec.tolerations)]

    def _lacking(self, tenant: Tenant, victims: list[Tenant]) -> Iterator[str]:
        for name, amount in tenant.requests.items():
            if amount > self.free[name] + sum(each.requests.get(name, 0) for each in victims):
                yield name


def is_startup_taint(key: str) -> bool:
    """Whether a new node loses the taint by itself once it works."""
    return key in (
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cilium.io/agent-not-ready",
    )


def _clashes(address: str, taken: Collection[str]) -> bool:
    if address in _ANY_ADDRESS:
        return bool(taken)
    return any(each in taken for each in (address, *_ANY_ADDRESS))


def _blame_order(resource: str) -> tuple[int, str]:
    return (_FIRST_BLAMED.index(resource) if resource in _FIRST_BLAMED else -1), resource


def _lack_of(resource: str, allocatable: int) -> Refusal:
    match resource:
        case "cpu":
            return Refusal("cpu", "has too little CPU")
        case "memory":
            return Refusal("memory", "has too little memory")
        case "pods":
            return Refusal("pods", "has no free pod slot")
        case "ephemeral-storage":
            return Refusal("disk", "has too little ephemeral storage")
    wall: Wall = "memory" if resource.startswith("hugepages-") else "placement"
    if not allocatable:
        return Refusal(wall, f"has no {resource}", Nearness.UNFIT)
    return Refusal(wall, f"has too little {resource}")
