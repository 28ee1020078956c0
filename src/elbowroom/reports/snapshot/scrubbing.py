"""Reduces an object to the fields that may be written to a snapshot file.

A view declares only the fields that Elbowroom reads, so it is the first allow-list. For fields with
free text, such as annotations, the lists here say which keys are kept.
"""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect

from elbowroom.api.clustercidr import CLUSTER_CIDRS
from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import DRIVER
from elbowroom.autoscaling.model.annotations import KEYS as SCALE_DOWN_ANNOTATIONS
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.ipam.model.cilium import pools as cilium
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.cluster import ConfigMap
from elbowroom.kube.objects.pod import POOL_ANNOTATIONS
from elbowroom.kube.objects.storage import DEFAULT_CLASS, SELECTED_NODE
from elbowroom.kube.resource import Resource
from elbowroom.nodegroups.providers.clusterapi import objects as cluster_api
from elbowroom.reports.plan.assumptions import INJECTORS, NAMESPACE_SELECTORS
from elbowroom.reports.snapshot import config_maps, programs
from elbowroom.storage.model.volume_requests import FS_TYPE_PARAMETER

# Annotations and StorageClass parameters, by key and by the domain before the slash.
_KEYS = (
    SELECTED_NODE,
    DEFAULT_CLASS,
    *SCALE_DOWN_ANNOTATIONS,
    FS_TYPE_PARAMETER,
    *INJECTORS,
    *NAMESPACE_SELECTORS,
    *POOL_ANNOTATIONS,
    *calico.WIREGUARD_ANNOTATIONS.values(),
    *cilium.ANNOTATIONS,
    cluster_api.HOOK,
    cluster_api.NODE_CLUSTER_NAME,
    "kubernetes.io/config.mirror",
    "volume.beta.kubernetes.io/storage-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "topolvm.io/device-class",
    "topolvm.cybozu.com/device-class",
)
_DOMAINS = (GROUP, f"capacity.{GROUP}", "capacity.topolvm.io", "capacity.topolvm.cybozu.com")
# Maps of text that are kept whole. Any other is left out.
_OPEN_MAPS = ("labels", "matchLabels", "nodeSelector", "allocatedResourceStatuses")
# Fields of shared views that only the operator reads.
_UNREAD = ("userData", "mountOptions")
_CONTAINER_TEXT = {"command", "args", "env"}

_Scrub = Callable[[Any], None]


def fields_of(item: Object, resource: Resource[Any]) -> Json:
    fields: Json = msgspec.to_builtins(item)
    view: type = resource.type
    if scrub := _scrubber(view, ours=resource.group == GROUP):
        scrub(fields)
    if isinstance(item, ConfigMap):
        fields["data"] = config_maps.kept_data(item)
    elif resource.kind == CLUSTER_CIDRS.kind:
        fields["spec"] = _cluster_cidr_spec(getattr(item, "spec", None))
    elif DRIVER in (fields.get("provisioner"), fields.get("driverName")):
        # A misspelt parameter is a finding, and its name is enough for that.
        names = dict.fromkeys(getattr(item, "parameters", ()), "")
        fields["parameters"] = names | fields.get("parameters", {})
    return fields


def _cluster_cidr_spec(spec: object) -> Json | None:
    keys = ("perNodeHostBits", "ipv4", "ipv6", "nodeSelector")
    return {key: spec[key] for key in keys if key in spec} if isinstance(spec, dict) else None


@functools.cache
def _scrubber(view: type, *, ours: bool) -> _Scrub | None:
    return _for_type(inspect.type_info(view), ours)


def _for_type(type: inspect.Type, ours: bool) -> _Scrub | None:
    """Return a function that scrubs a value in place, or None if the type has no free text."""
    type = _unwrapped(type)
    if isinstance(type, inspect.StructType):
        return _for_struct(type, ours)
    if isinstance(type, inspect.CollectionType) and (inner := _for_type(type.item_type, ours)):
        return functools.partial(_each, inner)
    return None


def _each(scrub: _Scrub, values: list[Any]) -> None:
    for value in values:
        scrub(value)


def _for_struct(type: inspect.StructType, ours: bool) -> _Scrub | None:
    types = {field.encode_name: field.type for field in type.fields}
    filtered = types.keys() & {"annotations", "parameters"}
    dropped = [
        x for x in types.keys() - filtered if x in _UNREAD or _is_free_text(x, types[x], ours)
    ]
    inner = {name: scrub for name, each in types.items() if (scrub := _for_type(each, ours))}
    is_container = bool(types.keys() & _CONTAINER_TEXT)
    # Other programs' messages may quote anything. Keep only PodScheduled's, which `status` reads.
    has_message = "message" in types and not ours

    def scrub_struct(fields: Json | None) -> None:
        if not fields:
            return
        for name in dropped:
            fields.pop(name, None)
        for name in filtered & fields.keys():
            fields[name] = {key: text for key, text in fields[name].items() if _is_read(key)}
        for name in inner.keys() & fields.keys():
            inner[name](fields[name])
        if is_container:
            programs.scrub_container(fields)
        if has_message and fields.get("type") != "PodScheduled":
            fields.pop("message", None)

    return scrub_struct if filtered or dropped or inner or is_container or has_message else None


def _is_free_text(name: str, type: inspect.Type, ours: bool) -> bool:
    """Whether the field may hold arbitrary text. A map of quantities or numbers cannot."""
    type = _unwrapped(type)
    if isinstance(type, inspect.CollectionType):
        return _is_free_text(name, type.item_type, ours)
    if isinstance(type, inspect.DictType) and not ours and name not in _OPEN_MAPS:
        return not isinstance(type.value_type, inspect.UnionType | inspect.IntType)
    return isinstance(type, inspect.AnyType | inspect.RawType)


def _unwrapped(type: inspect.Type) -> inspect.Type:
    if isinstance(type, inspect.Metadata):
        return _unwrapped(type.type)
    if isinstance(type, inspect.UnionType):
        given = [each for each in type.types if not isinstance(each, inspect.NoneType)]
        return _unwrapped(given[0]) if len(given) == 1 else type
    return type


def _is_read(key: str) -> bool:
    return key in _KEYS or ("/" in key and key.partition("/")[0] in _DOMAINS)
