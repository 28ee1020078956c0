"""Finds the groups that the autoscaler would scale up for a PVC that a starting node will take.

The autoscaler stops waiting for a node once it is Ready. The node's CSIStorageCapacity appears only
after its agent has started, and until then the PVC seems to need another node.
"""

from collections.abc import Iterable, Iterator

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES, PersistentVolumeClaim
from elbowroom.storage.model.capacity_segments import ALL_CAPACITIES


def affected_groups(
    snapshot: Snapshot, claims: Iterable[PersistentVolumeClaim], groups: Iterable[NodeGroup]
) -> Iterator[NodeGroup]:
    """Yield every group with disks, if a pending pod's PVC is unbound while a node starts."""
    ours = {each.name for each in snapshot[ALL_STORAGE_CLASSES] if each.provisioner == DRIVER}
    unbound = any(x.class_name in ours and not x.spec.volume_name for x in claims)
    if unbound and _lacks_capacity(snapshot):
        yield from (group for group in groups if group.spec.node_template.disks)


def _lacks_capacity(snapshot: Snapshot) -> bool:
    """Whether some member has no CSIStorageCapacity. Its Node may not be in our cache yet."""
    selectors = filter(None, (each.node_topology for each in snapshot[ALL_CAPACITIES]))
    published = {each.match_labels.get(TOPOLOGY_LABEL) for each in selectors} - {None}
    nodes = snapshot[ALL_NODES]
    served = {x.name for x in nodes if x.metadata.labels.get(TOPOLOGY_LABEL) in published}
    return any(
        member.is_replica and member.name not in served
        for group in snapshot[ALL_NODE_GROUPS]
        if group.spec.node_template.disks
        for member in group.status.members
    )
