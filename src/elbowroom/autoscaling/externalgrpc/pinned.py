"""Finds the groups that the autoscaler would grow for a pod whose volume is on an existing node.

It pictures a group's next node as a copy of a real one, with only the hostname label changed. A
volume that names its node by a driver's label seems to be on the copy too.
"""

from collections.abc import Iterable, Iterator

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES, HOSTNAME_LABEL
from elbowroom.kube.objects.storage import (
    ALL_PERSISTENT_VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.scheduling import volume_affinity

_Label = tuple[str, str]


def misled(
    snapshot: Snapshot, claims: Iterable[PersistentVolumeClaim], groups: Iterable[NodeGroup]
) -> Iterator[NodeGroup]:
    """`claims` are those of the pods that wait."""
    names = {claim.spec.volume_name for claim in claims}
    volumes = (each for each in snapshot[ALL_PERSISTENT_VOLUMES] if each.name in names)
    if not (wanted := {label for volume in volumes for label in _copied_labels(volume)}):
        return
    found = {x.name: wanted.intersection(x.metadata.labels.items()) for x in snapshot[ALL_NODES]}
    # The autoscaler keeps its copy after the node has gone, and then nothing tells whose it was.
    orphaned = wanted.difference(*found.values())
    for group in groups:
        if orphaned or any(found.get(x.name) for x in group.status.members if not x.external):
            yield group


def _copied_labels(volume: PersistentVolume) -> Iterator[_Label]:
    for term in volume_affinity.local_labels(volume):
        for key, value in term:
            if volume_affinity.names_a_node(key) and key not in (HOSTNAME_LABEL, "metadata.name"):
                yield key, value
