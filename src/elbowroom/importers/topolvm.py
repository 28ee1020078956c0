"""Converts TopoLVM's configuration and StorageClasses to DiskPools and StorageClasses."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from elbowroom.api import diskpool
from elbowroom.importers import lvm_cluster, lvmd, topolvm_values
from elbowroom.importers.lvmd import TopolvmObjects
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.kube import documents, dumps, manifests, meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Json, Object, ObjectMeta, Struct
from elbowroom.kube.objects.cluster import CONFIG_MAPS, ConfigMap
from elbowroom.kube.objects.storage import DEFAULT_CLASS, STORAGE_CLASSES, StorageClass
from elbowroom.kube.resource import Resource
from elbowroom.storage.model import volume_requests
from elbowroom.storage.model.pools import pool_of

_KEY = "lvmd.yaml"


class _LvmdVolume(Struct):
    config_map: ObjectMeta | None = None


class _LvmdPodSpec(lvmd.Placement):
    volumes: tuple[_LvmdVolume, ...] = ()


class _LvmdPodTemplate(Struct):
    spec: _LvmdPodSpec = msgspec.field(default_factory=_LvmdPodSpec)


class _LvmdDaemonSpec(Struct):
    template: _LvmdPodTemplate = msgspec.field(default_factory=_LvmdPodTemplate)


class _LvmdDaemonSet(Object):
    spec: _LvmdDaemonSpec = msgspec.field(default_factory=_LvmdDaemonSpec)


_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", _LvmdDaemonSet, namespaced=True)
_KINDS = (CONFIG_MAPS, STORAGE_CLASSES, _DAEMON_SETS, lvm_cluster.LVM_CLUSTERS)


def from_files(paths: Sequence[Path]) -> TopolvmObjects:
    found, values, objects = TopolvmObjects(), list[Json](), list[tuple[Path, Manifest]]()
    for path in paths:
        with documents.naming_file(path):
            dump = dumps.read(path, _KINDS, lambda each: _take_settings(each, found, values))
            objects += [(path, each) for each in dump.manifests]
    if values:
        topolvm_values.add(values, found)
    # By ConfigMap: the pods of the DaemonSet that mounts it.
    placements: dict[str, lvmd.Placement] = {}
    for path, manifest in sorted(objects, key=lambda each: each[1].kind != "DaemonSet"):
        with documents.naming_file(path):
            _collect(found, manifest, placements)
    found.classes = list({each.name: each for each in found.classes}.values())
    return found


def _take_settings(document: object, found: TopolvmObjects, values: list[Json]) -> bool:
    """Take a document that is lvmd.yaml or the chart's values, and say whether it was."""
    if isinstance(document, dict) and "device-classes" in document:
        found.configs.append(lvmd.PlacedConfig(_config(document)))
        return True
    if given := topolvm_values.values_in(document):
        values.append(given)
    return bool(given)


def _collect(
    found: TopolvmObjects, manifest: Manifest, placements: dict[str, lvmd.Placement]
) -> None:
    if manifest.kind == CONFIG_MAPS.kind and _KEY in (data := manifest.decode(ConfigMap).data):
        where = placements.get(manifest.name, lvmd.Placement())
        for each in documents.parse(data[_KEY].encode()):
            found.configs.append(lvmd.PlacedConfig(_config(each), where.selectors, where.notes))
    elif manifest.kind == STORAGE_CLASSES.kind:
        if (storage_class := manifest.decode(StorageClass)).provisioner in diskpool.TOPOLVM_DRIVERS:
            found.classes.append(storage_class)
    elif manifest.kind == _DAEMON_SETS.kind:
        pod = manifest.decode(_LvmdDaemonSet).spec.template.spec
        placements |= {each.config_map.name: pod for each in pod.volumes if each.config_map}
    elif manifest.kind == lvm_cluster.LVM_CLUSTERS.kind:
        lvm_cluster.add(manifest.decode(lvm_cluster.LvmCluster), found)


def _config(document: object) -> lvmd.LvmdConfig:
    try:
        return meta.convert(document, lvmd.LvmdConfig)
    except msgspec.ValidationError as error:
        raise BadInput(f"{_KEY}: {manifests.field_error(error)}") from None


def convert(found: TopolvmObjects) -> ImportResult:
    devices = [device for each in found.configs for device in each.config.device_classes]
    if not devices:
        raise BadInput(
            f"found no device class: give {_KEY}, its ConfigMap, Helm values or an LVMCluster"
        )
    result = ImportResult()
    pools = dict.fromkeys((device.name, "") for device in devices)
    default = next((device.name for device in devices if device.default), "")
    classes = []
    for each in found.classes:
        device = each.parameters.get(f"{each.provisioner}/device-class") or default
        options = each.parameters.get(f"{each.provisioner}/lvcreate-option-class", "")
        if (device, "") not in pools:
            lack = f"device class {device}" if device else "default device class"
            result.notes.append(f"StorageClass {each.name} is left out: {_KEY} has no {lack}")
            continue
        pools[device, options] = None
        classes.append(_storage_class(each, diskpool.topolvm_pool(device, options), result.notes))
    if len({diskpool.topolvm_pool(*key) for key in pools}) < len(pools):
        raise BadInput("two device classes would get one DiskPool name: rename one in the input")
    for device, options in pools:
        notes: list[str] = []
        try:
            result.add(diskpool.DISK_POOLS, _pool(found, device, options, notes))
        except BadInput as error:
            raise BadInput(f"device class {device}: {error}") from None
        name = diskpool.topolvm_pool(device, options)
        result.notes += [f"DiskPool {name}: {note}" for note in dict.fromkeys(notes)]
    for each in classes:
        result.add(STORAGE_CLASSES, each)
    if classes:
        result.notes.append("StorageClasses are immutable: while TopoLVM's exist, apply only pools")
    else:
        result.notes.append("no StorageClass of TopoLVM was in the input")
    result.notes.append("`elbowroom disks adopt --from topolvm` takes over volumes and classes")
    return result


def _pool(
    found: TopolvmObjects, name: str, option_class: str, notes: list[str]
) -> diskpool.DiskPool:
    """Merge the configurations of one device class, each for other nodes, into a DiskPool."""
    specs = []
    for placed in found.configs:
        config = placed.config
        for device in (each for each in config.device_classes if each.name == name):
            options = {each.name: each.options for each in config.lvcreate_option_classes}
            options[""] = device.lvcreate_options
            if option_class not in options:
                raise BadInput(f"{_KEY} has no lvcreate option class {option_class}")
            specs.append(lvmd.pool_spec(device, options[option_class], notes))
            specs[-1].volume_groups = [
                diskpool.VolumeGroup(device.volume_group, each) for each in placed.selectors
            ] or specs[-1].volume_groups
            notes += placed.notes
    spec = specs[0]
    for other in specs[1:]:
        if msgspec.structs.replace(other, volume_groups=spec.volume_groups) != spec:
            notes.append("its configurations differ in reserve or layout: this follows the first")
        spec.volume_groups += [x for x in other.volume_groups if x not in spec.volume_groups]
    spec.volume_groups.sort(key=lambda group: group.node_selector is None)
    if sum(group.node_selector is None for group in spec.volume_groups) > 1:
        notes.append("give each of its volumeGroups a nodeSelector: a node uses the first match")
    pool = diskpool.DiskPool(
        ObjectMeta(checked_name(diskpool.topolvm_pool(name, option_class))), spec=spec
    )
    if problem := pool_of(pool).problem:
        raise BadInput(problem)
    for group in spec.volume_groups:
        if not re.fullmatch(diskpool.LVM_NAME, group.name):
            raise BadInput(f"volume-group: {group.name!r} is not a name that LVM allows")
    return pool


def _storage_class(source: StorageClass, pool: str, notes: list[str]) -> StorageClass:
    parameters = {
        diskpool.POOL_PARAMETER: pool,
        volume_requests.ROOT_MODE_PARAMETER: volume_requests.TOPOLVM_ROOT_MODE,
    }
    understood = [f"{source.provisioner}/{x}" for x in ("device-class", "lvcreate-option-class")]
    for key, value in source.parameters.items():
        if key == volume_requests.FS_TYPE_PARAMETER and value in volume_requests.FS_TYPES:
            parameters[key] = value
        elif key not in understood:
            notes.append(f"StorageClass {source.name}: the parameter {key} is left out")
    if not source.waits_for_pod:
        notes.append(f"StorageClass {source.name} was Immediate, and is now WaitForFirstConsumer")
    for term in source.allowed_topologies:
        for each in term.match_label_expressions:
            if each.key == f"topology.{source.provisioner}/node":
                each.key = diskpool.TOPOLOGY_LABEL
                each.values = tuple(map(diskpool.topology_value, each.values))
    annotations = {x: y for x, y in source.metadata.annotations.items() if x == DEFAULT_CLASS}
    if any(key.startswith("resize.topolvm.io/") for key in source.metadata.annotations):
        notes.append(f"StorageClass {source.name}: pvc-autoresizer's annotation is left out")
    return msgspec.structs.replace(
        source,
        metadata=ObjectMeta(checked_name(source.name), annotations=annotations),
        provisioner=diskpool.DRIVER,
        parameters=parameters,
        volume_binding_mode="WaitForFirstConsumer",
    )
