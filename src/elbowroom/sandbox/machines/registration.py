"""Registers simulated machines as a kubelet would."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from elbowroom.kube import errors, meta, quantity, tasks
from elbowroom.kube.cidr import Block
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, NODES, Node
from elbowroom.kube.selectors import label_problem

# Only Nodes with this annotation get a simulated kubelet.
SIMULATED = "sandbox.elbowroom.dev/simulated"
# JSON: `Machine.volume_groups`. A Node that has it gets an agent over a simulated LVM.
VOLUME_GROUPS = "sandbox.elbowroom.dev/volume-groups"

# Loopback, so that `kubectl logs` makes the API server dial nothing outside this host.
_MACHINE_NETWORK = Block.parse("127.64.0.0/10")
_SMALLEST_DISK = 32 * 2**20
_NO_NETWORK = "container runtime network not ready: the node has no podCIDR"
_NUMBERED = re.compile(r"n([0-9]{1,6})")


@dataclass(frozen=True)
class Machine:
    cpu: str = "4"
    memory: str = "16Gi"
    pods: int = 110
    labels: Mapping[str, str] = field(default_factory=dict)
    # The size in bytes of each simulated LVM volume group.
    volume_groups: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, amount in self.allocatable.items():
            try:
                if quantity.parse(amount) <= 0:
                    raise errors.BadInput(f"{amount} is not above zero")
            except errors.BadInput as error:
                raise errors.BadInput(f"{name}: {error}") from None
        for name, size in self.volume_groups.items():
            if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?", name):
                raise errors.BadInput(f"{name!r} is not a valid name for a pool")
            if size < _SMALLEST_DISK:
                raise errors.BadInput(f"disk {name} must have at least 32Mi, not {size} bytes")
        for key, value in self.labels.items():
            if problem := label_problem(key, value):
                raise errors.BadInput(problem)

    @property
    def allocatable(self) -> dict[str, str]:
        return {"cpu": self.cpu, "memory": self.memory, "pods": str(self.pods)}


def ready_condition(has_pod_cidr: bool) -> Json:
    now = meta.timestamp(meta.utc_now())
    return {
        "type": "Ready",
        "status": str(has_pod_cidr),
        "reason": "KubeletReady" if has_pod_cidr else "KubeletNotReady",
        "message": "the simulated kubelet is ready" if has_pod_cidr else _NO_NETWORK,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }


def node_manifest(number: int, machine: Machine) -> Json:
    name = f"n{number}"
    resources = machine.allocatable | {"ephemeral-storage": "100Gi"}
    annotations = {SIMULATED: "true"}
    if machine.volume_groups:
        annotations[VOLUME_GROUPS] = json.dumps(dict(machine.volume_groups))
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        **machine.labels,
    }
    return {
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [
                {"type": "InternalIP", "address": _MACHINE_NETWORK.address(number)},
                {"type": "Hostname", "address": name},
            ],
            "conditions": [ready_condition(False)],
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux"},
        },
    }


async def add_nodes(client: Client, how_many: int, machine: Machine) -> list[Node]:
    """Create Nodes named n1, n2 and so on, after the highest number in use."""
    existing = (_NUMBERED.fullmatch(node.name) for node in (await client.list(ALL_NODES)).items)
    numbers: Iterator[int] = count(1 + max((int(each[1]) for each in existing if each), default=0))
    added: dict[int, Node] = {}

    async def register(_: int) -> None:
        for number in numbers:
            try:
                added[number] = await client.create(NODES, node_manifest(number, machine))
                return
            except errors.Conflict:
                continue

    # A few go one by one, so that their podCIDRs come in the order of their names.
    await tasks.for_each(range(how_many), register, at_once=1 if how_many <= 100 else 16)
    return [added[number] for number in sorted(added)]


async def set_power(client: Client, node: Node, running: bool) -> None:
    """Start or stop the Node's simulated kubelet, which runs only with the annotation."""
    annotations = {SIMULATED: "true" if running else None}
    await client.patch(NODES, node, {"metadata": {"annotations": annotations}})
    if not running:
        silent: Json = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
        patch = {"status": {"conditions": [silent]}}
        await client.patch(NODES, node, patch, subresource="status", strategic=True)
