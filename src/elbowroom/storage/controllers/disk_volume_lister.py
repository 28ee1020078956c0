"""Lists the DiskVolumes that have a node. The controllers see no others."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube.cache import Cache
from elbowroom.kube.store import Handler


class DiskVolumeLister:
    """A view of the cache, in which a DiskVolume appears when its create is confirmed."""

    def __init__(self, cache: Cache[DiskVolume]) -> None:
        self.cache = cache

    def __iter__(self) -> Iterator[DiskVolume]:
        return filter(_with_node, self.cache)

    @property
    def installed(self) -> bool:
        return self.cache.installed

    def get(self, name: str) -> DiskVolume | None:
        return _with_node(self.cache.get(name))

    def subscribed(
        self, handler: Handler[DiskVolume], *, replay: bool = True
    ) -> AbstractContextManager[None]:
        return self.cache.subscribed(_filtered(handler), replay=replay)

    def subscribed_async(self, handler: Handler[DiskVolume]) -> AbstractAsyncContextManager[None]:
        return self.cache.subscribed_async(_filtered(handler))


def _with_node(volume: DiskVolume | None) -> DiskVolume | None:
    return volume if volume and volume.spec.node else None


def _filtered(handler: Handler[DiskVolume]) -> Handler[DiskVolume]:
    def on_change(old: DiskVolume | None, new: DiskVolume | None) -> None:
        old, new = _with_node(old), _with_node(new)
        if old or new:
            handler(old, new)

    return on_change
