"""Finds evidence in Nodes and pods that addresses are not allocated as the settings say.

Only the reports and the autoscaler read this. The allocator does not, so nothing here stops it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import controller_manager
from elbowroom.ipam.model.ranges import Range
from elbowroom.kube.cidr import parse_valid
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.resource import Query

# A DaemonSet can bring thousands of pods, which tell no more than a few.
_MOST_PODS = 200


class _AddressedPodSpec(Struct):
    node_name: str = ""
    host_network: bool = False


class _AddressedPodStatus(Struct):
    phase: str = ""
    pod_ip: str = msgspec.field(name="podIP", default="")


class AddressedPod(Object):
    spec: _AddressedPodSpec = msgspec.field(default_factory=_AddressedPodSpec)
    status: _AddressedPodStatus = msgspec.field(default_factory=_AddressedPodStatus)


def _runs_on_the_pod_network(pod: AddressedPod) -> bool:
    return pod.status.phase == "Running" and not pod.spec.host_network


# Only kube-system: a tenant's pod may ask for another network, as with Multus.
SYSTEM_PODS = Query(
    PODS.viewed_as(AddressedPod, "AddressedPod"),
    "kube-system",
    keep=_runs_on_the_pod_network,
    fields="spec.hostNetwork=false",
)


def from_pods(snapshot: Snapshot) -> str | None:
    """Say why the CNI plugin seems to ignore podCIDRs.

    At least half of the pods must show it: one may have started before the plugin was installed.
    """
    nodes = {node.name: node for node in snapshot[ALL_NODES]}
    outside, inside = [], 0
    for pod in sorted(snapshot[SYSTEM_PODS], key=lambda pod: pod.key)[:_MOST_PODS]:
        node, ips = nodes.get(pod.spec.node_name), parse_valid([pod.status.pod_ip])
        if node and not node.pod_cidrs:
            outside.append(_without_block(pod, node))
        elif node and ips and any(block.contains(ips[0]) for block in parse_valid(node.pod_cidrs)):
            inside += 1
        elif node and ips:
            where = f"outside the podCIDR {','.join(node.pod_cidrs)} of its node {node.name}"
            outside.append(f"pod {pod.key} has the IP {ips[0].address()}, {where}")
    if not (inside or outside or snapshot.live or snapshot.recorded):
        # The user chose this file's pods, and it has none of kube-system's that could tell.
        outside = list(_from_any_pods(snapshot, nodes))
    if outside and len(outside) >= inside:
        return f"the CNI plugin seems to ignore podCIDRs: {outside[0]}"
    return None


def _from_any_pods(snapshot: Snapshot, nodes: dict[str, Node]) -> Iterator[str]:
    running = Counter[str]()
    for pod in snapshot[ALL_PODS]:
        if pod.status.phase == "Running" and not pod.spec.host_network:
            running[pod.spec.node_name] += 1
            if (node := nodes.get(pod.spec.node_name)) and not node.pod_cidrs:
                yield _without_block(pod, node)
                return
    for name, count in running.items():
        for block in parse_valid(nodes[name].pod_cidrs) if name in nodes else ():
            if count > block.size:
                yield f"node {name} runs {count} pods, and its podCIDR {block} has fewer addresses"


def _without_block(pod: Object, node: Node) -> str:
    return f"pod {pod.key} runs on node {node.name}, which has no podCIDR"


def from_nodes(snapshot: Snapshot, ranges: Sequence[Range], allocator: str) -> str | None:
    """Name a podCIDR that another allocator's ranges cannot have given."""
    cidrs = [cidr for each in ranges for cidr in each.cidrs]
    for node in snapshot[ALL_NODES] if cidrs else ():
        for block in parse_valid(node.pod_cidrs):
            if not any(map(block.overlaps, cidrs)):
                return (
                    f"the podCIDR {block} of node {node.name} lies outside every range of"
                    f" {allocator}, so something else allocates, or the ranges have changed"
                )
    return None


def of_built_in(snapshot: Snapshot, range: Range) -> str | None:
    """Say why the settings that were read may not be those by which podCIDRs are allocated."""
    replicas = controller_manager.settings_of(snapshot)
    first, *others = (each for each in replicas if controller_manager.allocates(each.flags))
    for other in others:
        if flag := controller_manager.differing_flag(first.flags, other.flags):
            return f"{first.object} and {other.object} differ in --{flag}, and either may lead"
    if why := from_nodes(snapshot, [range], components.CONTROLLER_MANAGER):
        return why
    # A Node keeps its size when the flag changes, so only one that joined later contradicts a pod.
    joined = [node for node in snapshot[ALL_NODES] if node.pod_cidrs and first.applied_to(node)]
    for family in range.family_ranges:
        blocks = (x for node in joined for x in parse_valid(node.pod_cidrs))
        sizes = {block.prefix for block in blocks if block.width == family.cidr.width}
        if sizes and family.mask not in sizes:
            given = f"{first.object} would give /{family.mask}"
            return f"nodes have podCIDRs of /{min(sizes)}, but {given}"
    return None
