"""Nodes that do not exist yet: what a group's next VM will be like, and what runs on it at once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from elbowroom.api.diskpool import TOPOLOGY_LABEL, topology_value
from elbowroom.api.nodegroup import GROUP_LABEL, POOL_LABEL_PREFIX, NodeGroup
from elbowroom.kube import quantity
from elbowroom.kube.meta import BuiltInCondition, ObjectMeta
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
    """A kind of node, of which any number can be made."""

    node: Node
    # The bytes of each empty disk, by pool.
    disks: Mapping[str, int] = field(default_factory=dict)

    def named(self, name: str) -> Node:
        """A Ready node of this kind, without a block or an address."""
        like = self.node
        # Whatever label held the model's own name, such as a CSI driver's, holds the new one's.
        labels = {key: name if x == like.name else x for key, x in like.metadata.labels.items()}
        labels[HOSTNAME_LABEL] = name
        if self.disks:
            labels[TOPOLOGY_LABEL] = topology_value(name)
        return Node(
            ObjectMeta(name, uid=f"planned/{name}", labels=labels),
            NodeSpec(taints=tuple(x for x in like.spec.taints if not is_transient_taint(x.key))),
            NodeStatus(like.status.capacity, like.status.allocatable, conditions=_READY),
        )

    def finished(self, node: Node) -> Node:
        """A node of this kind that has registered, as it will be once it works."""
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
    """Until `status.newNode` is filled, such a node offers nothing but pod slots."""
    template, seen = group.spec.node_template, group.status.new_node
    labels = (seen.labels if seen else {}) | labels_of(group)
    allocatable = {"pods": DEFAULT_MAX_PODS} | (seen.allocatable if seen else {})
    if template.max_pods:
        allocatable["pods"] = template.max_pods
    node = Node(
        ObjectMeta(f"{group.name} (new)", labels=labels),
        NodeSpec(taints=tuple(template.taints)),
        NodeStatus(allocatable, allocatable),
    )
    disks = {each.pool: quantity.whole_gib(each.size) * quantity.GIB for each in template.disks}
    return TemplateNode(node, disks)


def most_common_node(nodes: Iterable[Node]) -> Node | None:
    """The newest of the commonest size of worker: the likeliest kind to be added."""
    nodes = list(nodes)
    workers = [each for each in nodes if CONTROL_PLANE_LABEL not in each.metadata.labels] or nodes

    def size(node: Node) -> tuple[object, ...]:
        return node.status.allocatable.get("cpu"), node.pod_capacity

    counts = Counter(map(size, workers))
    return max(
        workers,
        key=lambda x: (
            counts[size(x)],
            str(x.metadata.creation_timestamp or ""),
            len(x.name),
            x.name,
        ),
        default=None,
    )
