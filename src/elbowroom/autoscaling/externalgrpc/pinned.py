"""Finds the groups that the autoscaler would scale up for a pod whose PV is on an existing node.

The autoscaler's template node is a copy of a real node, with only the hostname label changed. A PV
that selects its node by a CSI driver's label therefore matches the copy too.
"""

from collections.abc import Iterable, Iterator

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, HOSTNAME_LABEL
from elbowroom.scheduling import volume_affinity

_Label = tuple[str, str]


def affected_groups(
    snapshot: Snapshot, claims: Iterable[storage.PersistentVolumeClaim], groups: Iterable[NodeGroup]
) -> Iterator[NodeGroup]:
    """Yield the groups whose template node would match the PV of a pending pod's PVC."""
    names = {claim.spec.volume_name for claim in claims}
    volumes = (each for each in snapshot[storage.ALL_PERSISTENT_VOLUMES] if each.name in names)
    if not (labels := {label for volume in volumes for label in _copied_labels(volume)}):
        return
    found = {x.name: labels.intersection(x.metadata.labels.items()) for x in snapshot[ALL_NODES]}
    # The autoscaler keeps its copy after the node has gone, and then any group may own it.
    orphaned = labels.difference(*found.values())
    for group in groups:
        if orphaned or any(found.get(x.name) for x in group.status.members if not x.external):
            yield group


def _copied_labels(volume: storage.PersistentVolume) -> Iterator[_Label]:
    for term in volume_affinity.local_labels(volume):
        for key, value in term:
            if volume_affinity.names_a_node(key) and key not in (HOSTNAME_LABEL, "metadata.name"):
                yield key, value
