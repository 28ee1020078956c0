"""Finds the groups that the autoscaler would grow for a claim that a starting node will take.

It stops waiting for a node once that is Ready. The node's free space is published only after its
agent has started, and until then the claim seems to need another node.
"""

from collections.abc import Iterable, Iterator

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES, PersistentVolumeClaim
from elbowroom.storage.model.capacity_segments import ALL_CAPACITIES


def misled(
    snapshot: Snapshot, claims: Iterable[PersistentVolumeClaim], groups: Iterable[NodeGroup]
) -> Iterator[NodeGroup]:
    """`claims` are those of the pods that wait. The starting node may be of any group."""
    ours = {each.name for each in snapshot[ALL_STORAGE_CLASSES] if each.provisioner == DRIVER}
    unbound = any(x.class_name in ours and not x.spec.volume_name for x in claims)
    if unbound and _lacks_capacity(snapshot):
        yield from (group for group in groups if group.spec.node_template.disks)


def _lacks_capacity(snapshot: Snapshot) -> bool:
    """A member without a Node counts, since the autoscaler may see that sooner than we do."""
    selectors = filter(None, (each.node_topology for each in snapshot[ALL_CAPACITIES]))
    published = {each.match_labels.get(TOPOLOGY_LABEL) for each in selectors} - {None}
    served = {
        x.name for x in snapshot[ALL_NODES] if x.metadata.labels.get(TOPOLOGY_LABEL) in published
    }
    return any(
        member.counted and member.name not in served
        for group in snapshot[ALL_NODE_GROUPS]
        if group.spec.node_template.disks
        for member in group.status.members
    )
