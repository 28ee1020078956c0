"""Creates and changes DiskVolumes, and holds the space of each write until it is counted."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence

from elbowroom.api import diskvolume
from elbowroom.api.diskvolume import (
    ClaimName,
    DiskVolume,
    DiskVolumeSpec,
    IoLimits,
    Removal,
    SpecChange,
)
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, ObjectMeta
from elbowroom.kube.status import replacing
from elbowroom.storage.controllers.disk_volume_lister import DiskVolumeLister
from elbowroom.storage.controllers.fence import FencedWrites
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.volume_requests import SNAPSHOT_PREFIX, VolumeRequest


class VolumeWriter:
    def __init__(
        self,
        client: Client,
        volumes: DiskVolumeLister,
        fenced: FencedWrites,
        capacity: ClusterCapacity,
        release: Callable[[Sequence[str]], None],
    ) -> None:
        """`release` gives up the space that is held for these volumes."""
        self._client, self._volumes, self._fenced = client, volumes, fenced
        self._capacity, self._release = capacity, release

    def spec_for(
        self, node: str, request: VolumeRequest, claim: ClaimName | None
    ) -> DiskVolumeSpec:
        pool = self._capacity.node_pools(node)[request.pool]
        place, size = (node, request.pool, pool.group), pool.rounded(request.size)
        return DiskVolumeSpec(
            *place,
            size,
            claim,
            layout=pool.layout,
            source=request.source,
            io_limits=request.io_limits,
        )

    async def create_volume(self, name: str, spec: DiskVolumeSpec) -> DiskVolume:
        """Create a DiskVolume, and hold its space meanwhile. Check for space just before."""
        with self._holding(DiskVolume(ObjectMeta(name), spec=spec), spec.size):
            return await self._fenced.create(name, spec)

    async def recover(
        self, name: str, snapshot_removal: Removal | None = None
    ) -> DiskVolume | None:
        """Return the DiskVolume. If it is gone and a node reports its LV, create it again."""
        self._fenced.require_settled(name)
        volume = self._volumes.get(name)
        if volume is None and (place := self._capacity.locate(name)):
            (node, group, size), snapshot = place, name.startswith(SNAPSHOT_PREFIX)
            spec = DiskVolumeSpec(node, "", group, size, provisioned=True, snapshot=snapshot)
            spec.removal = snapshot_removal if snapshot else None
            volume = await self._fenced.create(name, spec)
        return volume

    async def wait_for(
        self, name: str, holds: Callable[[DiskVolume | None], bool]
    ) -> DiskVolume | None:
        """Wait for a state of the DiskVolume. Cancelling does not stop the agent's work."""
        changed, volumes = asyncio.Event(), self._volumes
        with volumes.subscribed(lambda *_: changed.set(), replay=False):
            while not holds(volumes.get(name)):
                changed.clear()
                await changed.wait()
        return volumes.get(name)

    async def patch_spec(self, volume: DiskVolume, **spec: object) -> DiskVolume:
        """Patch the spec without a fence. The change must take no space: it may land late."""
        patch: Json = {"spec": spec}
        stored = await self._client.patch(diskvolume.DISK_VOLUMES, volume, patch, if_unchanged=True)
        self._volumes.cache.assume(stored)
        return stored

    async def set_io_limits(self, volume: DiskVolume, limits: IoLimits) -> DiskVolume:
        if volume.spec.io_limits == limits:
            return volume
        return await self.patch_spec(volume, ioLimits=replacing(IoLimits(), limits))

    async def set_removal(self, volume: DiskVolume, removal: Removal) -> None:
        if volume.spec.removal == removal:
            return
        if removal == "IfUnused":
            # If this landed late, it could remove a volume that is just getting its PV.
            await self._fenced.change(volume, SpecChange(removal=removal))
        else:
            await self.patch_spec(volume, removal=removal)

    async def resize(self, volume: DiskVolume, size: int) -> None:
        """Raise the size, and hold the space meanwhile. Check for space just before."""
        with self._holding(volume, size):
            await self._fenced.change(volume, SpecChange(size=size))

    @contextlib.contextmanager
    def _holding(self, volume: DiskVolume, size: int) -> Iterator[None]:
        """Hold space during a write. After that, its pending change or its spec reserves it."""
        self._fenced.require_settled(volume.name)
        self._capacity.hold_volume(volume, size)
        try:
            yield
        finally:
            self._release([volume.name])
