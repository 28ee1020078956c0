"""Writes DiskVolumes so that a request that arrives late cannot take space that is given away.

A change takes two writes. The first announces it in an annotation: no agent acts on that, and
every leader counts it. The second makes the change and removes the annotation, and carries the
resourceVersion that the first returned. So while the second can still land, its space is reserved,
in this term or a later one. Removing the annotation makes the second fail, and frees the space.

A create has no resourceVersion to carry. So a DiskVolume is created without a node, where no agent
sees it, and its node is the change.
"""

import contextlib
from collections.abc import Iterator

import msgspec
import structlog

from elbowroom.api import diskvolume
from elbowroom.api.diskvolume import DISK_VOLUMES, DiskVolume, DiskVolumeSpec, SpecChange
from elbowroom.kube import errors
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Json

log = structlog.get_logger()


def _annotated(change: SpecChange | None) -> Json:
    text = msgspec.json.encode(change).decode() if change else None
    return {"annotations": {diskvolume.PENDING_CHANGE: text}}


def _is_unfinished(volume: DiskVolume) -> bool:
    return not volume.spec.node or diskvolume.PENDING_CHANGE in volume.metadata.annotations


class FencedWrites:
    def __init__(self, client: Client, cache: Cache[DiskVolume]) -> None:
        self._client = client
        self._cache = cache
        self._controller = Controller("disk-fence", self._reconcile, workers=8)
        self._writing: set[str] = set()

    async def run(self) -> None:
        """Cancel each change that was announced, and that no task of this term is making."""
        async with self._cache.subscribed_async(lambda _, new: self._enqueue(new)):
            await self._controller.run()

    def require_settled(self, name: str) -> None:
        """Raise Conflict while a change to that DiskVolume may still land."""
        volume = self._cache.get(name)
        if name in self._writing or (volume and _is_unfinished(volume)):
            raise errors.Conflict(409, f"DiskVolume {name} has a pending change")

    async def create(self, name: str, spec: DiskVolumeSpec) -> DiskVolume:
        """Create the DiskVolume. If an earlier try has given it a node, return that one."""
        change = SpecChange(node=spec.node)
        body = {
            "metadata": {"name": name} | _annotated(change),
            "spec": msgspec.structs.replace(spec, node=""),
        }
        with self._exclusive(name):
            try:
                created = await self._client.create(DISK_VOLUMES, body)
            except errors.Conflict:
                if existing := await self._client.find(DISK_VOLUMES, name):
                    self._cache.assume(existing)
                    if existing.spec.node:
                        return existing
                raise
            self._cache.assume(created)
            try:
                return await self._confirm(created, change)
            except errors.NotFound as error:
                raise errors.Conflict(409, f"DiskVolume {name} was deleted meanwhile") from error
            except errors.Invalid as error:
                hint = "check that the CRDs are those of this release"
                raise errors.Failure(f"{error}: {hint}") from error

    async def change(self, volume: DiskVolume, change: SpecChange) -> None:
        with self._exclusive(volume.name):
            announced = await self._patch(volume, {"metadata": _annotated(change)})
            await self._confirm(announced, change)

    async def _confirm(self, announced: DiskVolume, change: SpecChange) -> DiskVolume:
        return await self._patch(announced, {"metadata": _annotated(None), "spec": change})

    async def _patch(self, volume: DiskVolume, patch: Json) -> DiskVolume:
        patched = await self._client.patch(DISK_VOLUMES, volume, patch, if_unchanged=True)
        self._cache.assume(patched)
        return patched

    @contextlib.contextmanager
    def _exclusive(self, name: str) -> Iterator[None]:
        self.require_settled(name)
        self._writing.add(name)
        try:
            yield
        finally:
            self._writing.remove(name)
            self._enqueue(self._cache.get(name))

    def _enqueue(self, volume: DiskVolume | None) -> None:
        if volume and _is_unfinished(volume) and volume.name not in self._writing:
            self._controller.queue.add(volume.name)

    async def _reconcile(self, name: str) -> None:
        """Cancel the pending change. Raise Conflict if the change has landed first."""
        volume = self._cache.get(name)
        if not volume or not _is_unfinished(volume) or name in self._writing:
            return
        with contextlib.suppress(errors.NotFound):
            if (change := volume.metadata.annotations.get(diskvolume.PENDING_CHANGE)) is not None:
                await self._patch(volume, {"metadata": _annotated(None)})
                log.info("cancelled a pending change", change=change)
            # The delete carries no resourceVersion, so it is safe only once the annotation is gone.
            if not volume.spec.node:
                await self._client.delete(DISK_VOLUMES, volume)
