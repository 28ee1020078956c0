"""What the reports read of Cluster API's Machines, if they are in this cluster."""

from msgspec import field

from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.resource import Gate, Query
from elbowroom.nodegroups.providers.clusterapi.objects import VERSIONS, Reference, Resources


class _Status(Struct):
    node_ref: Reference = field(default_factory=Reference)


class MachineNode(Object):
    """A Machine's metadata, and the name of its Node."""

    status: _Status = field(default_factory=_Status)


_NEWER, _OLDER = (Resources.of(x).machines.viewed_as(MachineNode, "MachineNode") for x in VERSIONS)
# Where both versions are served, the older would need Cluster API's conversion webhook.
MACHINES = (Query(_NEWER), Query(_OLDER, gate=Gate(Query(_NEWER), inverted=True)))
