"""Finds the new nodes that must take no pod until a node in another zone has registered.

kube-scheduler spreads pods only over the zones that have a Node. It would give all replicas to the
node that boots first, and the nodes that were added for them in other zones would stay empty.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from msgspec.structs import replace

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling import pod_topology, volume_affinity
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.placement import AWAITING_ZONES
from elbowroom.scheduling.pod_topology import SpreadScope
from elbowroom.scheduling.pods import leaves_on_drain

# From a node's registration. After that, running in one zone is better than not running.
LONGEST = timedelta(minutes=5)


def waiting_nodes(
    snapshot: Snapshot, simulator: ScaleUpSimulator, queue: Iterable[PendingPod]
) -> set[str]:
    """Return the nodes to taint, registered or not. The simulator must have placed the `queue`."""
    samples: dict[bytes, Pod] = {}
    targets = defaultdict[bytes, list[NodeInfo]](list)
    for pending in queue:
        node_info = simulator.placed_on.get(pending.pod.key)
        if node_info and pending.pod.spec.topology_spread_constraints:
            samples[pending.equivalence_key] = pending.pod
            targets[pending.equivalence_key].append(node_info)
    if not samples:
        return set()
    nodes = list(map(_without_the_taint, snapshot[ALL_NODES]))
    group_of = {x.name: group.name for group in simulator.growing for x in group.status.members}
    early = {
        node_info.added_by or group_of.get(node_info.name)
        for key, pod in samples.items()
        for node_info in _ahead_of_a_zone(pod, targets[key], nodes)
    }
    groups = (group for group in simulator.growing if group.name in early)
    return {name for group in groups for name in _unused_new_nodes(snapshot, simulator, group)}


def _ahead_of_a_zone(
    pod: Pod, targets: Sequence[NodeInfo], nodes: Sequence[Node]
) -> Iterator[NodeInfo]:
    """Yield each target if another is in a domain that kube-scheduler does not count yet."""
    for constraint in pod_topology.spread_constraints(pod):
        key, scope = constraint.topology_key, SpreadScope.of(constraint, pod)
        if volume_affinity.names_a_node(key) or len(targets) <= constraint.max_skew:
            continue
        unseen = {each.node.metadata.labels.get(key) for each in targets}
        for node in nodes:
            if (value := node.metadata.labels.get(key)) in unseen and scope.includes(node):
                unseen.remove(value)
        yield from (x for x in targets if unseen - {x.node.metadata.labels.get(key)})


def _unused_new_nodes(
    snapshot: Snapshot, simulator: ScaleUpSimulator, group: NodeGroup
) -> Iterator[str]:
    # Once the join timeout has passed, a scale-up no longer counts on a node with a start-up taint.
    since = snapshot.time - min(LONGEST, traits_of(group).join_timeout / 2)
    old = {x.name for x in snapshot[ALL_NODES] if (x.metadata.creation_timestamp or since) <= since}
    for member in group.status.members:
        if member.is_replica and (node_info := simulator.scheduler.node_infos.get(member.name)):
            pods = (each.pod for each in node_info.pods)
            in_use = any(pod.spec.node_name and leaves_on_drain(pod) for pod in pods)
            if not in_use and member.name not in old:
                yield member.name


def _without_the_taint(node: Node) -> Node:
    """With `nodeTaintsPolicy: Honor`, tainted nodes would otherwise wait for each other."""
    taints = tuple(each for each in node.spec.taints if each.key != AWAITING_ZONES)
    return (
        node
        if taints == node.spec.taints
        else replace(node, spec=replace(node.spec, taints=taints))
    )
