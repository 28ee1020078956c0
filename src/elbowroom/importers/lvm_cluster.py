"""Reads an OpenShift LVMCluster as the lvmd configuration and StorageClasses that it stands for."""

import msgspec

from elbowroom.api.diskpool import TOPOLVM_DRIVERS
from elbowroom.importers import lvmd
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects.storage import DEFAULT_CLASS, StorageClass
from elbowroom.kube.resource import Resource
from elbowroom.kube.selectors import LabelSelector, NodeSelector
from elbowroom.storage.model.volume_requests import FS_TYPE_PARAMETER


class _ThinPoolConfig(Struct):
    name: str
    overprovision_ratio: float | None = None
    size_percent: int = 90


class _RaidConfig(Struct):
    type: str
    mirrors: int = 1


class _ClassOptions(Struct):
    reclaim_policy: str = "Delete"
    volume_binding_mode: str = "WaitForFirstConsumer"
    additional_parameters: dict[str, str] = {}


class _DeviceClass(Struct):
    name: str
    default: bool = False
    fstype: str = "xfs"
    node_selector: NodeSelector | None = None
    thin_pool_config: _ThinPoolConfig | None = None
    raid_config: _RaidConfig | None = None
    storage_class_options: _ClassOptions = msgspec.field(default_factory=_ClassOptions)


class _Storage(Struct):
    device_classes: list[_DeviceClass] = []


class _Spec(Struct):
    storage: _Storage = msgspec.field(default_factory=_Storage)


class LvmCluster(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


LVM_CLUSTERS = Resource(
    "lvm.topolvm.io/v1alpha1", "LVMCluster", "lvmclusters", LvmCluster, namespaced=True
)


def add(cluster: LvmCluster, found: lvmd.TopolvmObjects) -> None:
    for each in cluster.spec.storage.device_classes:
        device = lvmd.DeviceClass(each.name, each.name, each.default, spare_gb=0)
        if thin := each.thin_pool_config:
            device.type = "thin"
            device.thin_pool = lvmd.ThinPool(thin.name, thin.overprovision_ratio, thin.size_percent)
        if raid := each.raid_config:
            device.lvcreate_options = [f"--type={raid.type}", f"--mirrors={raid.mirrors}"]
        notes = ["the choice of disks is left out: set devices, or new nodes get no volume group"]
        found.configs.append(lvmd.PlacedConfig(lvmd.LvmdConfig([device]), _nodes(each), notes))
        found.classes.append(_storage_class(each))


def _nodes(device: _DeviceClass) -> list[LabelSelector]:
    terms = device.node_selector.node_selector_terms if device.node_selector else []
    for term in terms:
        if term.match_fields or any(x.operator in ("Gt", "Lt") for x in term.match_expressions):
            raise BadInput(f"device class {device.name}: select its nodes by label values")
    return [LabelSelector(match_expressions=term.match_expressions) for term in terms]


def _storage_class(device: _DeviceClass) -> StorageClass:
    driver, options = TOPOLVM_DRIVERS[0], device.storage_class_options
    parameters = {f"{driver}/device-class": device.name, FS_TYPE_PARAMETER: device.fstype}
    return StorageClass(
        ObjectMeta(
            f"lvms-{device.name}", annotations={DEFAULT_CLASS: "true"} if device.default else {}
        ),
        provisioner=driver,
        parameters=options.additional_parameters | parameters,
        reclaim_policy=options.reclaim_policy,
        volume_binding_mode=options.volume_binding_mode,
        allow_volume_expansion=True,
    )
