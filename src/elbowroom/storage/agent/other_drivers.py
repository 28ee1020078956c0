"""Keeps the agent off an empty disk that belongs to another storage driver."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import (
    ALL_VOLUME_ATTACHMENTS,
    PERSISTENT_VOLUMES,
    CsiSource,
    VolumeNodeAffinity,
)
from elbowroom.kube.resource import Query
from elbowroom.storage.agent.block_devices import BlockDevice
from elbowroom.storage.agent.host import Host

_BY_ID = "/dev/disk/by-id/"
# Models that clouds, hypervisors and software targets give to every volume alike.
_VIRTUAL_MODEL = re.compile(
    "virt|vdisk|vbox|qemu|vmware|xen|msft|cloud|elasticblock|persistentdisk|cardpd|volume"
    "|blockstor|linux|spdk|lun"
)
_SHORTEST_SERIAL = 8
# How long cached lists may keep a disk skipped. This saves two list calls at each rescan.
_CACHE_SECONDS = 300


class _LocalSource(Struct):
    path: str = ""


class _PvSourceSpec(Struct):
    csi: CsiSource | None = None
    local: _LocalSource | None = None
    node_affinity: VolumeNodeAffinity | None = None


class _PvSource(Object):
    spec: _PvSourceSpec = msgspec.field(default_factory=_PvSourceSpec)


@dataclass(frozen=True)
class OtherVolume:
    # Such as "PersistentVolume pvc-1 of ebs.csi.aws.com".
    name: str
    handle: str = ""
    # For a local PersistentVolume.
    path: str = ""


@dataclass(frozen=True)
class OtherVolumes:
    """The volumes of other drivers that may be a disk of this node."""

    found: list[OtherVolume] = field(default_factory=list)
    # Why the volumes could not be listed.
    unknown: str = ""


def _normalized(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


def _is_specific(pattern: str, disk: BlockDevice) -> bool:
    """Whether the pattern names this very disk, or a model that only a physical disk has."""
    if not pattern.startswith(_BY_ID):
        return False
    if not re.search(r"[*?[]", pattern):
        return True
    model = _normalized(disk.model or "")
    is_physical = model and not _VIRTUAL_MODEL.search(model) and not disk.is_on_a_network
    return bool(is_physical) and model in _normalized(pattern)


def skip_reason(disk: BlockDevice, pattern: str | None, others: OtherVolumes, host: Host) -> str:
    """Return why the disk must be skipped, or "". `pattern` is None if a user named the disk."""
    serial = _normalized(disk.serial or "")
    risks = [others.unknown] if others.unknown else []
    for other in others.found:
        # A cloud gives a volume's ID, or the start of it, as the disk's serial number.
        handle = _normalized(other.handle)
        short, long = sorted((serial, handle), key=len)
        devices = host.devices(other.path).values() if other.path.startswith("/dev/") else None
        if (len(short) >= _SHORTEST_SERIAL and short in long) or disk.path in (devices or ()):
            return f"it is {other.name}"
        if devices is None:
            risks.append(f"this node has {other.name}")
    if not disk.is_on_a_local_bus:
        risks.insert(0, "it is not on a local bus")
    if risks and pattern and not _is_specific(pattern, disk):
        return (
            f"it may belong to another storage driver, since {risks[0]}, and {pattern} could"
            f" match such a disk: give its path in {_BY_ID}, or a pattern there with its model"
        )
    return ""


class OtherDrivers:
    def __init__(
        self,
        client: Client,
        host: Host,
        node: Callable[[], Node | None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._host = host
        self._node = node
        self._clock = clock
        self._last = OtherVolumes()
        self._expires = 0.0

    async def check(self, disk: BlockDevice, pattern: str | None) -> None:
        """Raise unless the disk may be taken.

        A VolumeAttachment is created before its disk appears, and is deleted after the disk has
        gone. So a list that starts after the disk was seen includes the attachment.
        """
        reason = skip_reason(disk, pattern, self._last, self._host)
        if not reason or self._clock() > self._expires:
            self._last = await self._list()
            self._expires = 0 if self._last.unknown else self._clock() + _CACHE_SECONDS
            reason = skip_reason(disk, pattern, self._last, self._host)
        if reason:
            raise errors.Failure(reason)

    async def _list(self) -> OtherVolumes:
        if (node := self._node()) is None:
            return OtherVolumes(unknown="the agent's Node is gone")
        try:
            attachments = (await self._client.list(ALL_VOLUME_ATTACHMENTS)).complete()
            listing = await self._client.list(Query(PERSISTENT_VOLUMES.viewed_as(_PvSource)))
        except errors.Failure as error:
            return OtherVolumes(unknown=f"the cluster's volumes cannot be listed ({error})")
        handles = {x.name: x.spec.csi.volume_handle for x in listing.items if x.spec.csi}
        found = []
        for spec in (each.spec for each in attachments if each.spec.node_name == node.name):
            name = spec.source.persistent_volume_name
            what = f"PersistentVolume {name}" if name else "a volume"
            found.append(OtherVolume(f"{what} of {spec.attacher}", handles.get(name, "")))
        for volume in listing.items:
            affinity = volume.spec.node_affinity and volume.spec.node_affinity.required
            if volume.spec.local and affinity and affinity.matches(node.name, node.metadata.labels):
                name = f"the local PersistentVolume {volume.name}"
                found.append(OtherVolume(name, path=volume.spec.local.path))
        return OtherVolumes(found)
