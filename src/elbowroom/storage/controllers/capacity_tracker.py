"""One term's ledger, kept equal to the caches, with the writes that change a promise."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from datetime import datetime

from elbowroom.api.diskpool import DiskPool
from elbowroom.api.diskvolume import (
    DISK_VOLUMES,
    ClaimName,
    DiskVolume,
    DiskVolumeSpec,
    Removal,
    SpecChange,
)
from elbowroom.api.nodestorage import NodeStorage
from elbowroom.kube import meta
from elbowroom.kube.client import Client
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Json, ObjectMeta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.unreadable import Unreadable
from elbowroom.storage.controllers.fence import FencedWrites
from elbowroom.storage.controllers.listers import Listers
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pools import pool_of
from elbowroom.storage.model.volume_requests import SNAPSHOT_PREFIX, VolumeRequest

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
        self.writes = FencedWrites(client, listers.records.cache)
        # Told the name of each node whose room may have changed.
        self.listeners: list[Callable[[str], None]] = []
        self.clock, self.monotonic = clock, monotonic
        self._suspended_until: dict[str, float] = {}
        # By the UID of a DiskVolume: since when its agent has owed an answer, and given none.
        self._unanswered_since: dict[str, float] = {}

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        listers = self.listers
        async with (
            listers.pools.subscribed_async(self._on_pool),
            listers.records.cache.subscribed_async(self._on_record),
            listers.nodes.subscribed_async(self._on_node),
            listers.storages.subscribed_async(self._on_storage),
            listers.records.cache.unreadable.subscribed_async(self._on_unreadable_record),
        ):
            try:
                yield
            finally:
                self.listeners.clear()

    def announce(self) -> None:
        for node in self.capacity.take_changed_nodes():
            for listener in self.listeners:
                listener(node)

    def hold(self, node: str, needs: Sequence[VolumeRequest]) -> None:
        self.capacity.hold(node, needs)
        self.announce()

    def release(self, volumes: Sequence[str]) -> None:
        self.capacity.release(volumes)
        self.announce()

    def suspend(self, node: str) -> None:
        """After a failed create, so that the next try goes elsewhere. Each one extends it."""
        has_timer = node in self._suspended_until
        self._suspended_until[node] = self.monotonic() + _SUSPEND_SECONDS
        if not has_timer:
            self.review_suspension(node)

    def review_suspension(self, node: str) -> None:
        """Ends the suspension if it is over, and otherwise sets a timer for its end."""
        left = self._suspended_until.get(node, -math.inf) - self.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left, self.review_suspension, node)
        else:
            self._suspended_until.pop(node, None)
        self.capacity.suspend(node, "a failed create", left > 0)
        self.announce()

    def seconds_unanswered(self, record: DiskVolume) -> float:
        """How long this leader has waited for the agent to answer the DiskVolume's spec."""
        now = self.monotonic()
        return now - self._unanswered_since.get(record.uid, now)

    def spec_for(self, node: str, need: VolumeRequest, claim: ClaimName | None) -> DiskVolumeSpec:
        site = self.capacity.node_pools(node)[need.pool]
        size = site.rounded(need.size)
        return DiskVolumeSpec(
            node, need.pool, site.group, size, claim, layout=site.layout, source=need.source
        )

    async def record(self, name: str, spec: DiskVolumeSpec) -> DiskVolume:
        """Stores the intent. If an earlier try got there first, that one stands."""
        return await self.writes.create(name, spec)

    async def promise(self, name: str, spec: DiskVolumeSpec) -> DiskVolume:
        """The caller has just checked for room, which is held until the record has it."""
        with self._holding(DiskVolume(ObjectMeta(name), spec=spec), spec.size):
            return await self.record(name, spec)

    async def recover(
        self, name: str, snapshot_removal: Removal | None = None
    ) -> DiskVolume | None:
        """The record, made anew if it is gone and a node reports the volume."""
        self.writes.require_settled(name)
        record = self.listers.records.get(name)
        if record is None and (place := self.capacity.whereabouts(name)):
            (node, group, size), snapshot = place, name.startswith(SNAPSHOT_PREFIX)
            spec = DiskVolumeSpec(node, "", group, size, provisioned=True, snapshot=snapshot)
            spec.removal = snapshot_removal if snapshot else None
            record = await self.record(name, spec)
        return record

    async def until(
        self, name: str, holds: Callable[[DiskVolume | None], bool]
    ) -> DiskVolume | None:
        """Waits for the agent. Cancelling ends the wait, and not the work."""
        changed, records = asyncio.Event(), self.listers.records
        with records.subscribed(lambda *_: changed.set(), replay=False):
            while not holds(records.get(name)):
                changed.clear()
                await changed.wait()
        return records.get(name)

    async def amend(self, record: DiskVolume, **spec: object) -> DiskVolume:
        """For a change that takes no space, and so may land late."""
        patch: Json = {"spec": spec}
        amended = await self.client.patch(DISK_VOLUMES, record, patch, if_unchanged=True)
        self.listers.records.cache.assume(amended)
        return amended

    async def order_removal(self, record: DiskVolume, removal: Removal) -> None:
        if record.spec.removal == removal:
            return
        if removal == "IfUnused":
            # If this landed late, it could remove a volume that is being handed over.
            await self.writes.change(record, SpecChange(removal=removal))
        else:
            await self.amend(record, removal=removal)

    async def resize(self, record: DiskVolume, size: int) -> None:
        """The caller has just checked for room, which is held until the record has it."""
        with self._holding(record, size):
            await self.writes.change(record, SpecChange(size=size))

    @contextlib.contextmanager
    def _holding(self, record: DiskVolume, size: int) -> Iterator[None]:
        """If the write may still land afterwards, its pending change keeps the space reserved."""
        self.writes.require_settled(record.name)
        self.capacity.hold_growth(record, size)
        try:
            yield
        finally:
            self.release([record.name])

    def _on_pool(self, old: DiskPool | None, new: DiskPool | None) -> None:
        if pool := new or old:
            self.capacity.set_pool(pool.name, pool_of(new) if new else None)
            self.announce()

    def _time_answer(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        """A further order does not restart the wait. Any answer does, even to an earlier spec."""
        if old and not (new and new.status.observed_generation == old.status.observed_generation):
            self._unanswered_since.pop(old.uid, None)
        if new and new.spec.node and not new.answered:
            self._unanswered_since.setdefault(new.uid, self.monotonic())

    def _on_record(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        self._time_answer(old, new)
        self.capacity.set_volume(old, new)
        if new and new.spec.node and not (old and old.spec.node):
            self.capacity.release([new.name])
        self.announce()

    def _on_unreadable_record(self, old: Unreadable | None, new: Unreadable | None) -> None:
        """It may promise any of its node's room."""
        for item, suspended in ((old, False), (new, True)):
            if item and item.node:
                self.capacity.suspend(item.node, f"unreadable DiskVolume {item.name}", suspended)
        self.announce()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self.capacity.set_node(node.name, new)
            self.announce()

    def _on_storage(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if storage := new or old:
            self.capacity.set_reports(storage.name, new.status.volume_groups if new else ())
            self.announce()
