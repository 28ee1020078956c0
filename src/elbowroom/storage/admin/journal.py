"""Stores what an adoption needs to resume or undo: one ConfigMap for each PV and StorageClass."""

import hashlib
from typing import Literal

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.api.diskvolume import DiskVolumeSpec
from elbowroom.kube.client import Client
from elbowroom.kube.errors import Failure
from elbowroom.kube.meta import Json, Object, Struct
from elbowroom.kube.resource import Query, Resource

# This namespace exists in every cluster, and outlasts an uninstall.
NAMESPACE = "kube-system"
LABEL = f"{GROUP}/adoption"

Phase = Literal["Adopting", "Adopted", "Undoing"]


class VolumeEntry(Struct, tag="PersistentVolume"):
    name: str
    driver: str
    class_name: str
    # The name of TopoLVM's LogicalVolume.
    their_record: str
    spec: DiskVolumeSpec
    phase: Phase = "Adopting"
    # The PersistentVolume as TopoLVM had it.
    original: Json | None = None
    # The PV's last state, from just before it is deleted until its successor exists.
    in_transit: Json | None = None


class ClassEntry(Struct, tag="StorageClass"):
    name: str
    original: Json
    adopted: Json
    phase: Phase = "Adopting"


Entry = VolumeEntry | ClassEntry


class _JournalConfigMap(Object):
    data: dict[str, str] = {}


_CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", _JournalConfigMap, namespaced=True)


def _name(entry: Entry) -> str:
    """Return the name of the entry's ConfigMap. Released journals use it, so it cannot change."""
    prefix = "VolumeEntry" if isinstance(entry, VolumeEntry) else "ClassEntry"
    digest = hashlib.sha256(f"{prefix}/{entry.name}".encode()).hexdigest()
    return f"elbowroom-adoption-{digest[:20]}"


async def read(client: Client) -> list[Entry]:
    entries = []
    for each in (await client.list(Query(_CONFIG_MAPS, NAMESPACE))).complete():
        if LABEL in each.metadata.labels:
            try:
                entries.append(msgspec.json.decode(each.data.get("entry", ""), type=Entry))
            except msgspec.DecodeError as error:
                raise Failure(f"ConfigMap {each.key} is damaged: {error}") from None
    return entries


async def write(client: Client, entry: Entry) -> None:
    names = {"name": _name(entry), "namespace": NAMESPACE, "labels": {LABEL: "topolvm"}}
    data = {"entry": msgspec.json.encode(entry).decode()}
    await client.apply(_CONFIG_MAPS, {"metadata": names, "data": data})


async def drop(client: Client, entry: Entry) -> None:
    if found := await client.find(_CONFIG_MAPS, _name(entry), NAMESPACE):
        await client.delete(_CONFIG_MAPS, found)
