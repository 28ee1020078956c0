"""TopoLVM's objects, and whether it runs on a node."""

from collections.abc import Iterable

import msgspec

from elbowroom.api.diskpool import (
    DRIVER,
    POOL_PARAMETER,
    TOPOLOGY_LABEL,
    TOPOLVM_DRIVERS,
    topology_value,
    topolvm_pool,
)
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object, Struct
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import CSI_NODES, StorageClass
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Resource
from elbowroom.storage.model import volume_requests
from elbowroom.storage.pv_replacement import manifest_of

# A prefix for a LogicalVolume's nodeName that hides it from TopoLVM. No Node has such a name.
PARKED = "adopted-by-elbowroom:"


class _TopolvmLvSpec(Struct):
    node_name: str = ""
    device_class: str = ""
    lvcreate_option_class: str = ""
    size: Quantity = 0


class _TopolvmLvStatus(Struct):
    volume_id: str = msgspec.field(name="volumeID", default="")


class TopolvmLogicalVolume(Object):
    spec: _TopolvmLvSpec = msgspec.field(default_factory=_TopolvmLvSpec)
    status: _TopolvmLvStatus = msgspec.field(default_factory=_TopolvmLvStatus)

    @property
    def node(self) -> str:
        return self.spec.node_name.removeprefix(PARKED)


def logical_volumes(driver: str) -> Resource[TopolvmLogicalVolume]:
    return Resource(f"{driver}/v1", "LogicalVolume", "logicalvolumes", TopolvmLogicalVolume)


async def running(client: Client, node: str, pods: Iterable[Pod]) -> str | None:
    """Return a message if TopoLVM's node plugin seems to run on the node."""
    signs = [f"pod {x.key}" for x in pods if x.spec.node_name == node and _is_node_plugin(x)]
    registered = await client.find(CSI_NODES, node)
    drivers = (registered.spec.drivers if registered else None) or ()
    signs += [f"CSINode {node} lists {x.name}" for x in drivers if x.name in TOPOLVM_DRIVERS]
    if not signs:
        return None
    return f"TopoLVM runs on node {node} ({signs[0]}), and could delete a volume: stop it there"


def _is_node_plugin(pod: Pod) -> bool:
    labels = pod.metadata.labels
    is_topolvm = "topolvm" in labels.get("app.kubernetes.io/name", "")
    labelled = is_topolvm and labels.get("app.kubernetes.io/component") == "node"
    names = (pod.name, *(container.name for container in pod.spec.containers))
    return not pod.status.finished and (labelled or any("topolvm-node" in x for x in names))


def node_cleanup_patch(node: Node) -> Json | None:
    """Return a strategic patch that removes the node plugin's finalizer and annotations, if any.

    With the finalizer, deleting the Node deletes its PVCs, and hangs once TopoLVM is gone. With the
    annotations, its extender still chooses the node. The plugin restores both when it starts.
    """
    finalizers = [f"{x}/node" for x in TOPOLVM_DRIVERS if f"{x}/node" in node.metadata.finalizers]
    capacities = tuple(f"capacity.{each}/" for each in TOPOLVM_DRIVERS)
    annotations = {key: None for key in node.metadata.annotations if key.startswith(capacities)}
    parts = {"$deleteFromPrimitiveList/finalizers": finalizers, "annotations": annotations}
    metadata = {key: part for key, part in parts.items() if part}
    return {"metadata": metadata} if metadata else None


def pool_names(device_classes: Iterable[str | None], option_class: str) -> list[str]:
    """Return the likely DiskPool names for these device classes, the best first."""
    return [
        name
        for each in filter(None, device_classes)
        for name in (topolvm_pool(each, option_class), each, topolvm_pool(each, ""))
    ]


def adopted_class(theirs: StorageClass, pool: str) -> Json:
    """Return the StorageClass for our driver. The DiskPool replaces `lvcreate-option-class`."""
    fs_type = theirs.parameters.get(volume_requests.FS_TYPE_PARAMETER)
    parameters = {
        POOL_PARAMETER: pool,
        volume_requests.ROOT_MODE_PARAMETER: volume_requests.TOPOLVM_ROOT_MODE,
    }
    parameters |= {volume_requests.FS_TYPE_PARAMETER: fs_type} if fs_type else {}
    try:
        volume_requests.parameters_of(parameters)
    except BadInput as error:
        raise BadInput(f"StorageClass {theirs.name}: {error}") from None
    body: Json = manifest_of(theirs) | {"provisioner": DRIVER, "parameters": parameters}
    for term in body.get("allowedTopologies", ()):
        for each in term.get("matchLabelExpressions", ()):
            if each["key"] == f"topology.{theirs.provisioner}/node":
                each |= {"key": TOPOLOGY_LABEL, "values": [*map(topology_value, each["values"])]}
    return body
