from datetime import datetime

import msgspec

from elbowroom.kube import quantity
from elbowroom.kube.meta import BuiltInCondition, Object, Struct
from elbowroom.kube.objects.pod import Present, Resources
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import LabelSelector, NodeSelector

# On a PVC: the node that the scheduler has chosen for its pod.
SELECTED_NODE = "volume.kubernetes.io/selected-node"
# On a PVC: the driver that is to provision its PV.
STORAGE_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
# On a PV: the size of its file system, which a newly bound PVC starts with.
PRE_RESIZE_CAPACITY = "volume.alpha.kubernetes.io/pre-resize-capacity"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_BETA_DEFAULT_CLASS = "storageclass.beta.kubernetes.io/is-default-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


class DataSource(Struct):
    api_group: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""


class ClaimSpec(Struct):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    selector: LabelSelector | None = None
    data_source_ref: DataSource | None = None
    volume_attributes_class_name: str | None = None


class ModifyVolumeStatus(Struct):
    target_volume_attributes_class_name: str = ""
    status: str = ""


class ClaimStatus(Struct):
    phase: str = ""
    capacity: dict[str, Quantity] = {}
    allocated_resources: dict[str, Quantity] = {}
    allocated_resource_statuses: dict[str, str] = {}
    conditions: tuple[BuiltInCondition, ...] = ()
    current_volume_attributes_class_name: str | None = None
    modify_volume_status: ModifyVolumeStatus | None = None


class PersistentVolumeClaim(Object):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)

    @property
    def requested(self) -> int:
        return quantity.value(self.spec.resources.requests.get("storage", 0))

    @property
    def capacity(self) -> int:
        return quantity.value(self.status.capacity.get("storage", 0))

    @property
    def named_class(self) -> str | None:
        """The class, or None for the default. As for quotas, even an empty beta annotation wins."""
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def class_name(self) -> str:
        return self.named_class or ""

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(SELECTED_NODE, "")


class ClaimReference(Struct):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class CsiSource(Struct):
    driver: str = ""
    volume_handle: str = ""
    fs_type: str = ""
    read_only: bool = False
    volume_attributes: dict[str, str] = {}


class VolumeNodeAffinity(Struct):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Struct):
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    host_path: Present | None = None
    local: Present | None = None
    nfs: Present | None = None
    mount_options: tuple[str, ...] = ()
    node_affinity: VolumeNodeAffinity | None = None
    persistent_volume_reclaim_policy: str = ""
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class PersistentVolumeStatus(Struct):
    phase: str = ""
    last_phase_transition_time: datetime | None = None


class PersistentVolume(Object):
    spec: PersistentVolumeSpec = msgspec.field(default_factory=PersistentVolumeSpec)
    status: PersistentVolumeStatus = msgspec.field(default_factory=PersistentVolumeStatus)

    @property
    def capacity(self) -> int:
        return quantity.value(self.spec.capacity.get("storage", 0))

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def is_to_be_deleted(self) -> bool:
        state = self.status.phase, self.spec.persistent_volume_reclaim_policy
        return self.spec.claim_ref is not None and state == ("Released", "Delete")


class TopologyRequirement(Struct):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Struct):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object):
    provisioner: str = ""
    parameters: dict[str, str] = {}
    reclaim_policy: str = "Delete"
    mount_options: tuple[str, ...] = ()
    volume_binding_mode: str = "Immediate"
    allow_volume_expansion: bool = False
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner != _NO_PROVISIONER

    @property
    def is_default(self) -> bool:
        return "true" in map(self.metadata.annotations.get, (DEFAULT_CLASS, _BETA_DEFAULT_CLASS))

    def allows(self, labels: dict[str, str]) -> bool:
        return not self.allowed_topologies or any(
            all(labels.get(each.key) in each.values for each in term.match_label_expressions)
            for term in self.allowed_topologies
        )


class VolumeAttributesClass(Object):
    driver_name: str = ""
    parameters: dict[str, str] = {}


class StorageCapacity(Object):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class CsiDriverSpec(Struct):
    attach_required: bool = True
    storage_capacity: bool = False


class CsiDriver(Object):
    spec: CsiDriverSpec = msgspec.field(default_factory=CsiDriverSpec)


class VolumeNodeResources(Struct):
    count: int | None = None


class CsiNodeDriver(Struct):
    name: str = ""
    allocatable: VolumeNodeResources | None = None


class CsiNodeSpec(Struct):
    # The API server writes null for a node without drivers.
    drivers: tuple[CsiNodeDriver, ...] | None = None


class CsiNode(Object):
    spec: CsiNodeSpec = msgspec.field(default_factory=CsiNodeSpec)

    @property
    def limits(self) -> dict[str, int]:
        """By driver, how many volumes the node can attach."""
        counts = ((x.name, x.allocatable.count) for x in self.spec.drivers or () if x.allocatable)
        return {name: count for name, count in counts if count is not None}


class AttachmentSource(Struct):
    persistent_volume_name: str = ""


class AttachmentSpec(Struct):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = msgspec.field(default_factory=AttachmentSource)


class VolumeAttachment(Object):
    spec: AttachmentSpec = msgspec.field(default_factory=AttachmentSpec)


_STORAGE = "storage.k8s.io/v1"
CLAIMS = Resource(
    "v1", "PersistentVolumeClaim", "persistentvolumeclaims", Object, namespaced=True
).viewed_as(PersistentVolumeClaim, "Claim")
CSI_DRIVERS = Resource(_STORAGE, "CSIDriver", "csidrivers", CsiDriver, view="CsiDriver")
CSI_NODES = Resource(_STORAGE, "CSINode", "csinodes", CsiNode)
PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", PersistentVolume)
STORAGE_CAPACITIES = Resource(
    _STORAGE, "CSIStorageCapacity", "csistoragecapacities", Object, namespaced=True
).viewed_as(StorageCapacity, "StorageCapacity")
STORAGE_CLASSES = Resource(_STORAGE, "StorageClass", "storageclasses", StorageClass)
VOLUME_ATTACHMENTS = Resource(_STORAGE, "VolumeAttachment", "volumeattachments", VolumeAttachment)
# Served from Kubernetes 1.34 on.
ATTRIBUTES_CLASSES = Resource(
    _STORAGE, "VolumeAttributesClass", "volumeattributesclasses", VolumeAttributesClass
)
ALL_ATTRIBUTES_CLASSES = Query(ATTRIBUTES_CLASSES)
ALL_CLAIMS = Query(CLAIMS)
ALL_CSI_NODES = Query(CSI_NODES)
ALL_DRIVERS = Query(CSI_DRIVERS)
ALL_PERSISTENT_VOLUMES = Query(PERSISTENT_VOLUMES)
ALL_STORAGE_CLASSES = Query(STORAGE_CLASSES)
ALL_VOLUME_ATTACHMENTS = Query(VOLUME_ATTACHMENTS)
