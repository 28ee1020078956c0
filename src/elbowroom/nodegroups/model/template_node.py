"""Describes the node that a group would add, for simulations of the scheduler."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from elbowroom.api.diskpool import TOPOLOGY_LABEL, topology_value
from elbowroom.api.nodegroup import GROUP_LABEL, POOL_LABEL_PREFIX, NodeGroup
from elbowroom.kube import quantity
from elbowroom.kube.meta import PLANNED, BuiltInCondition, ObjectMeta
from elbowroom.kube.objects.node import (
    CONTROL_PLANE_LABEL,
    DEFAULT_MAX_PODS,
    HOSTNAME_LABEL,
    Node,
    NodeSpec,
    NodeStatus,
)
from elbowroom.kube.objects.templates import ALL_DAEMON_SETS
from elbowroom.kube.resource import Query
from elbowroom.scheduling import admission
from elbowroom.scheduling.placement import is_transient_taint

QUERIES: tuple[Query[Any], ...] = (ALL_DAEMON_SETS, *admission.QUERIES)

_READY = (BuiltInCondition("Ready", "True"),)


@dataclass(frozen=True)
class TemplateNode:
    """A pattern from which any number of simulated Nodes can be made."""

    node: Node
    # The bytes of each empty disk, by pool.
    disks: Mapping[str, int] = field(default_factory=dict)

    def named(self, name: str) -> Node:
        """Return a Ready Node with this name, and with no podCIDR or IP address."""
        like = self.node
        # A label that held the template's name, such as a CSI driver's, gets the new name.
        labels = {key: name if x == like.name else x for key, x in like.metadata.labels.items()}
        labels[HOSTNAME_LABEL] = name
        if self.disks:
            labels[TOPOLOGY_LABEL] = topology_value(name)
        return Node(
            ObjectMeta(name, uid=f"{PLANNED}{name}", labels=labels),
            NodeSpec(taints=tuple(x for x in like.spec.taints if not is_transient_taint(x.key))),
            NodeStatus(like.status.capacity, like.status.allocatable, conditions=_READY),
        )

    def once_ready(self, node: Node) -> Node:
        """Return a Node that has just registered, as it will be once it is Ready."""
        done = self.named(node.name)
        done.metadata.uid = node.uid
        done.metadata.labels |= node.metadata.labels
        if node.status.allocatable:
            done.status = msgspec.structs.replace(node.status, conditions=_READY)
        return done


def labels_of(group: NodeGroup) -> dict[str, str]:
    template = group.spec.node_template
    pools = {POOL_LABEL_PREFIX + disk.pool: "true" for disk in template.disks}
    return template.labels | pools | {GROUP_LABEL: group.name}


def template_of(group: NodeGroup) -> TemplateNode:
    """Return the group's next node. It has only pod slots until `status.newNode` is filled."""
    template, seen = group.spec.node_template, group.status.new_node
    labels = (seen.labels if seen else {}) | labels_of(group)
    allocatable = {"pods": DEFAULT_MAX_PODS} | (seen.allocatable if seen else {})
    if template.max_pods:
        allocatable["pods"] = template.max_pods
    taints = {(x.key, x.effect): x for x in (*(seen.taints if seen else ()), *template.taints)}
    node = Node(
        ObjectMeta(f"{group.name} (new)", labels=labels),
        NodeSpec(taints=tuple(taints.values())),
        NodeStatus(allocatable, allocatable),
    )
    disks = {each.pool: quantity.whole_gib(each.size) * quantity.GIB for each in template.disks}
    return TemplateNode(node, disks)


def most_common_node(nodes: Iterable[Node]) -> Node | None:
    """Return the newest worker of the most common size, which is the likeliest to be added."""
    nodes = list(nodes)
    workers = [each for each in nodes if CONTROL_PLANE_LABEL not in each.metadata.labels] or nodes

    def size(node: Node) -> tuple[object, ...]:
        return node.status.allocatable.get("cpu"), node.pod_capacity

    counts = Counter(map(size, workers))

    def rank(node: Node) -> tuple[int, str, int, str]:
        created = str(node.metadata.creation_timestamp or "")
        return counts[size(node)], created, len(node.name), node.name

    return max(workers, key=rank, default=None)
