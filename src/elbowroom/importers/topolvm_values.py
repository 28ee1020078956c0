"""Reads the values of TopoLVM's Helm chart as the chart's templates do."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from elbowroom.api.diskpool import TOPOLVM_DRIVERS
from elbowroom.importers import lvmd
from elbowroom.kube import manifests, meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, ObjectMeta, Struct
from elbowroom.kube.objects.storage import DEFAULT_CLASS, StorageClass
from elbowroom.storage.model.volume_requests import FS_TYPE_PARAMETER

_TOP_LEVEL_KEYS = {"lvmd", "storageClasses", "useLegacy", "node", "controller", "scheduler"}
_DEFAULT_CLASSES = [{"name": "ssd", "volume-group": "myvg1", "default": True}]
_DEFAULTS = {
    "lvmd": {"managed": True, "deviceClasses": _DEFAULT_CLASSES},
    "storageClasses": [
        {
            "name": "topolvm-provisioner",
            "storageClass": {
                "fsType": "xfs",
                "volumeBindingMode": "WaitForFirstConsumer",
                "allowVolumeExpansion": True,
            },
        }
    ],
}
_PLUGIN_NAME = re.compile(r'\{\{-? *(include|template) "topolvm\.pluginName" \. *-?\}\}')


class _Lvmd(lvmd.Placement):
    managed: bool = False
    device_classes: list[lvmd.DeviceClass] = []
    lvcreate_option_classes: list[lvmd.OptionClass] = []
    additional_configs: list["_Lvmd"] = []


class _Node(lvmd.Placement):
    lvmd_embedded: bool = False


class _ClassSettings(Struct):
    fs_type: str = ""
    is_default_class: bool = False
    annotations: dict[str, str] = {}
    additional_parameters: dict[str, str] = {}


class _Class(Struct):
    name: str
    storage_class: Json = {}


class _Values(Struct):
    use_legacy: bool = False
    lvmd: _Lvmd = msgspec.field(default_factory=_Lvmd)
    node: _Node = msgspec.field(default_factory=_Node)
    storage_classes: list[_Class] = []


def values_in(document: object) -> Json | None:
    """Return the chart's values, which a parent chart keeps under `topolvm`, or None."""
    if not isinstance(document, dict) or "kind" in document:
        return None
    return document if document.keys() & _TOP_LEVEL_KEYS else values_in(document.get("topolvm"))


def add(files: Sequence[Json], found: lvmd.TopolvmObjects) -> None:
    """Merge the files' values over the chart's defaults, as `helm -f A -f B` does."""
    merged: Json = _DEFAULTS
    for each in files:
        merged = _merged(merged, each)
    try:
        values = meta.convert(merged, _Values)
        found.classes += _classes(values)
    except msgspec.ValidationError as error:
        raise BadInput(f"the chart's values: {manifests.field_error(error)}") from None
    if values.lvmd.managed or values.node.lvmd_embedded:
        for each_lvmd in (values.lvmd, *values.lvmd.additional_configs):
            config = lvmd.LvmdConfig(each_lvmd.device_classes, each_lvmd.lvcreate_option_classes)
            placement = each_lvmd if values.lvmd.managed else values.node
            notes = placement.notes
            if each_lvmd is values.lvmd and merged["lvmd"].get("deviceClasses") is _DEFAULT_CLASSES:
                notes.append(
                    "the values have no lvmd.deviceClasses, so this is the chart's default"
                )
            found.configs.append(lvmd.PlacedConfig(config, placement.selectors, notes))


def _merged(base: Any, given: Any) -> Any:
    if isinstance(base, dict) and isinstance(given, dict):
        return base | {key: _merged(base.get(key), value) for key, value in given.items()}
    return given


def _classes(values: _Values) -> Iterator[StorageClass]:
    driver = TOPOLVM_DRIVERS[values.use_legacy]
    for each in filter(lambda each: each.storage_class, values.storage_classes):
        settings = meta.convert(each.storage_class, _ClassSettings)
        parameters = {FS_TYPE_PARAMETER: settings.fs_type} if settings.fs_type else {}
        for key, value in settings.additional_parameters.items():
            parameters[_PLUGIN_NAME.sub(driver, key)] = value
        if any("{{" in text for pair in parameters.items() for text in pair):
            raise BadInput(f"StorageClass {each.name} has a template: run `helm template` first")
        annotations = {DEFAULT_CLASS: "true"} if settings.is_default_class else {}
        # The other settings have the names of a StorageClass's fields.
        fields = {key: value for key, value in each.storage_class.items() if value}
        made = meta.convert(
            fields | {"provisioner": driver, "parameters": parameters}, StorageClass
        )
        made.metadata = ObjectMeta(each.name, annotations=annotations | settings.annotations)
        yield made
