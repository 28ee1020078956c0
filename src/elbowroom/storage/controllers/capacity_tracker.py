"""Keeps the ClusterCapacity in step with the caches for one term."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime

from elbowroom.api.diskpool import DiskPool
from elbowroom.api.diskvolume import (
    DiskVolume,
)
from elbowroom.api.nodestorage import NodeStorage
from elbowroom.kube import meta
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects.node import Node
from elbowroom.kube.unreadable import Unreadable
from elbowroom.storage.controllers.fence import FencedWrites
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.controllers.volume_writer import VolumeWriter
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pools import pool_of
from elbowroom.storage.model.volume_requests import VolumeRequest

_SUSPEND_SECONDS = 60


class CapacityTracker:
    def __init__(
        self,
        client: Client,
        events: Recorder,
        listers: Listers,
        clock: Callable[[], datetime] = meta.utc_now,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self.client = client
        self.events = events
        self.listers = listers
        self.capacity = ClusterCapacity()
        self.writes = FencedWrites(client, listers.disk_volumes.cache)
        self.volumes = VolumeWriter(
            client, listers.disk_volumes, self.writes, self.capacity, self.release
        )
        # Called with the name of each node whose free space may have changed.
        self.listeners: list[Callable[[str], None]] = []
        self.clock, self.monotonic = clock, monotonic
        self._suspended_until: dict[str, float] = {}
        # By the UID of a DiskVolume: since when its agent has owed an answer, and given none.
        self._unanswered_since: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def subscribed(self) -> AsyncIterator[None]:
        """Follow the caches while the context is open."""
        listers = self.listers
        async with (
            listers.pools.subscribed_async(self._on_pool),
            listers.disk_volumes.cache.subscribed_async(self._on_disk_volume),
            listers.nodes.subscribed_async(self._on_node),
            listers.storages.subscribed_async(self._on_storage),
            listers.disk_volumes.cache.unreadable.subscribed_async(self._on_unreadable_volume),
        ):
            try:
                yield
            finally:
                self.listeners.clear()

    def notify(self) -> None:
        for node in self.capacity.take_changed_nodes():
            for listener in self.listeners:
                listener(node)

    def hold(self, node: str, requests: Sequence[VolumeRequest]) -> None:
        self.capacity.hold(node, requests)
        self.notify()

    def release(self, volumes: Sequence[str]) -> None:
        self.capacity.release(volumes)
        self.notify()

    def suspend(self, node: str) -> None:
        """Give the node no new volume for a minute from now, so that a retry goes elsewhere."""
        has_timer = node in self._suspended_until
        self._suspended_until[node] = self.monotonic() + _SUSPEND_SECONDS
        if not has_timer:
            self.review_suspension(node)

    def review_suspension(self, node: str) -> None:
        """End the suspension if it is over, and otherwise set a timer for its end."""
        left = self._suspended_until.get(node, -math.inf) - self.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left, self.review_suspension, node)
        else:
            self._suspended_until.pop(node, None)
        self.capacity.suspend(node, "a failed create", left > 0)
        self.notify()

    def seconds_unanswered(self, volume: DiskVolume) -> float:
        """Return how long this leader has waited for the agent to observe the volume's spec."""
        now = self.monotonic()
        return now - self._unanswered_since.get(volume.uid, now)

    def _on_pool(self, old: DiskPool | None, new: DiskPool | None) -> None:
        if pool := new or old:
            self.capacity.set_pool(pool.name, pool_of(new) if new else None)
            self.notify()

    def _track_agent_wait(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        """Time the agent's answer. Any answer restarts the wait, and a newer spec does not."""
        if old and not (new and new.status.observed_generation == old.status.observed_generation):
            self._unanswered_since.pop(old.uid, None)
        if new and new.spec.node and not new.status_is_current:
            self._unanswered_since.setdefault(new.uid, self.monotonic())

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        self._track_agent_wait(old, new)
        self.capacity.set_volume(old, new)
        if new and new.spec.node and not (old and old.spec.node):
            self.capacity.release([new.name])
        self.notify()

    def _on_unreadable_volume(self, old: Unreadable | None, new: Unreadable | None) -> None:
        """Suspend the node of an unreadable DiskVolume, which may reserve any of its space."""
        for item, suspended in ((old, False), (new, True)):
            if item and item.node:
                self.capacity.suspend(item.node, f"unreadable DiskVolume {item.name}", suspended)
        self.notify()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self.capacity.set_node(node.name, new)
            self.notify()

    def _on_storage(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if storage := new or old:
            self.capacity.set_reports(storage.name, new.status.volume_groups if new else ())
            self.notify()
