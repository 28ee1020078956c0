"""Finds the NodeGroups at zero whose zone a topology spread would use.

kube-scheduler knows only the zones that have a node. Without these, all replicas would fit into
the zone of the first node that is added.
"""

import dataclasses
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling import pod_topology, volume_affinity
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.pod_topology import SpreadScope

_MORE_THAN_EXIST = 2**31 - 1


def opening_a_domain(
    pod: Pod, templates: Iterable[tuple[NodeGroup, Node]], nodes: Callable[[], Iterable[Node]]
) -> tuple[list[NodeGroup], set[str]]:
    """Return the groups whose template has a domain that no node has, and the topology keys."""
    groups, keys = dict[str, NodeGroup](), set[str]()
    constraints = pod_topology.spread_constraints(pod)
    templates = list(templates) if constraints else []
    for constraint in constraints if templates else ():
        key, scope = constraint.topology_key, SpreadScope.of(constraint, pod)
        for group, node in () if volume_affinity.names_a_node(key) else templates:
            value = node.metadata.labels.get(key)
            alike = (each for each in nodes() if each.metadata.labels.get(key) == value)
            if scope.includes(node) and not any(map(scope.includes, alike)):
                groups[group.name] = group
                keys.add(key)
    return list(groups.values()), keys


def with_empty_domain(pending: PendingPod, keys: set[str]) -> PendingPod:
    """Return the pod as it would be filtered if each key had a domain with none of its pods."""
    pod = pending.pod
    constraints = tuple(
        replace(each, min_domains=_MORE_THAN_EXIST) if each.topology_key in keys else each
        for each in pod.spec.topology_spread_constraints
    )
    stricter = Pod(pod.metadata, replace(pod.spec, topology_spread_constraints=constraints))
    return dataclasses.replace(
        pending,
        pod_info=replace(pending.pod_info, pod=stricter),
        equivalence_key=pending.equivalence_key + f" with an empty {sorted(keys)}".encode(),
    )
