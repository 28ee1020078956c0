"""Converts TopoLVM's lvmd.yaml and StorageClasses to DiskPools and StorageClasses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from elbowroom.api import diskpool
from elbowroom.importers import lvmd
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.kube import documents, manifests, meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects.cluster import ConfigMap
from elbowroom.kube.objects.pod import Present
from elbowroom.kube.objects.storage import DEFAULT_CLASS, STORAGE_CLASSES, StorageClass
from elbowroom.kube.selectors import LabelSelector
from elbowroom.storage.model import volume_requests
from elbowroom.storage.model.pools import pool_of

_KEY = "lvmd.yaml"


class _LvmdVolume(Struct):
    config_map: ObjectMeta | None = None


class _LvmdAffinity(Struct):
    node_affinity: Present | None = None


class _LvmdPodSpec(Struct):
    node_selector: dict[str, str] = {}
    affinity: _LvmdAffinity = msgspec.field(default_factory=_LvmdAffinity)
    volumes: tuple[_LvmdVolume, ...] = ()


class _LvmdPodTemplate(Struct):
    spec: _LvmdPodSpec = msgspec.field(default_factory=_LvmdPodSpec)


class _LvmdDaemonSpec(Struct):
    template: _LvmdPodTemplate = msgspec.field(default_factory=_LvmdPodTemplate)


class _LvmdDaemonSet(Object):
    spec: _LvmdDaemonSpec = msgspec.field(default_factory=_LvmdDaemonSpec)


@dataclass
class TopolvmObjects:
    # Each with the name of its ConfigMap, if it came in one.
    configs: list[tuple[str, lvmd.LvmdConfig]] = field(default_factory=list)
    classes: list[StorageClass] = field(default_factory=list)
    # By ConfigMap: the nodes of the DaemonSet that mounts it.
    selectors: dict[str, dict[str, str]] = field(default_factory=dict)
    # The ConfigMaps whose DaemonSet also has a node affinity.
    with_affinity: set[str] = field(default_factory=set)


def from_files(paths: Sequence[Path]) -> TopolvmObjects:
    found = TopolvmObjects()
    for path in paths:
        with documents.naming_file(path):
            others = []
            for each in documents.parse(documents.read_bytes(path)):
                if isinstance(each, dict) and "device-classes" in each:
                    found.configs.append(("", _config(each)))
                else:
                    others.append(msgspec.json.encode(each))
            for manifest in manifests.parse(b"\n".join(others)) if others else ():
                _collect(found, manifest)
    return found


def _collect(found: TopolvmObjects, manifest: manifests.Manifest) -> None:
    if manifest.kind == "ConfigMap" and _KEY in (data := manifest.decode(ConfigMap).data):
        for each in documents.parse(data[_KEY].encode()):
            found.configs.append((manifest.name, _config(each)))
    elif manifest.kind == STORAGE_CLASSES.kind:
        if (storage_class := manifest.decode(StorageClass)).provisioner in diskpool.TOPOLVM_DRIVERS:
            found.classes.append(storage_class)
    elif manifest.kind == "DaemonSet":
        pod = manifest.decode(_LvmdDaemonSet).spec.template.spec
        mounted = [each.config_map.name for each in pod.volumes if each.config_map]
        found.selectors |= dict.fromkeys(mounted, pod.node_selector)
        if pod.affinity.node_affinity:
            found.with_affinity.update(mounted)


def _config(document: object) -> lvmd.LvmdConfig:
    try:
        return meta.convert(document, lvmd.LvmdConfig)
    except msgspec.ValidationError as error:
        raise BadInput(f"{_KEY}: {manifests.field_error(error)}") from None


def convert(found: TopolvmObjects) -> ImportResult:
    devices = [device for _, config in found.configs for device in config.device_classes]
    if not devices:
        raise BadInput(f"found no device class: give {_KEY}, or the ConfigMap that holds it")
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
    for config_map, config in found.configs:
        for device in (each for each in config.device_classes if each.name == name):
            options = {each.name: each.options for each in config.lvcreate_option_classes}
            options[""] = device.lvcreate_options
            if option_class not in options:
                raise BadInput(f"{_KEY} has no lvcreate option class {option_class}")
            specs.append(lvmd.pool_spec(device, options[option_class], notes))
            if labels := found.selectors.get(config_map):
                specs[-1].volume_groups[0].node_selector = LabelSelector(labels)
            if config_map in found.with_affinity:
                notes.append("lvmd's node affinity is left out: put it in the nodeSelector")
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
