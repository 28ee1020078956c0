"""Publishes the node's VGs and LVs in the status of its NodeStorage."""

import time
from collections import Counter
from collections.abc import Callable

import msgspec

from elbowroom.api.diskvolume import LINEAR, DiskVolume
from elbowroom.api.nodestorage import (
    NODE_STORAGES,
    GroupReport,
    NodeStorage,
    NodeStorageStatus,
    UnmanagedVolume,
    VolumePlacement,
)
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache, Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Condition
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.resource import Query
from elbowroom.kube.status import patch_status
from elbowroom.storage.agent import health
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.report import LogicalVolume, LvmReport
from elbowroom.storage.agent.volume_group_reconciler import VolumeGroupReconciler
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model import tags

_DELAY_SECONDS = 0.2


def group_report(report: LvmReport, name: str, ours: list[LogicalVolume]) -> GroupReport:
    group, in_group = report.groups[name], [volume for volume in ours if volume.group == name]
    # A scratch LV counts as free: its extents are already reserved for the LV that expands.
    scratch: Counter[str] = Counter()
    for volume in report.volumes.values():
        if volume.group == name and tags.SCRATCH in volume.tags:
            for disk, _, span in (each.rpartition(":") for each in volume.extents):
                first, _, last = span.partition("-")
                scratch[disk] += (int(last) - int(first) + 1) * group.extent
    disks = [msgspec.structs.replace(x, free=x.free + scratch[x.name]) for x in group.disks]
    not_linear = (x for x in in_group if x.layout != LINEAR)
    return GroupReport(
        name=name,
        size=group.size,
        free=sum(disk.free for disk in disks),
        extent_size=group.extent,
        volumes={volume.handle: volume.size for volume in in_group},
        placements={x.handle: VolumePlacement(x.layout, list(x.legs)) for x in not_linear},
        disks=disks,
        thin_pools=list(group.thin_pools.values()),
    )


class NodeStorageReporter:
    def __init__(
        self,
        client: Client,
        caches: Caches,
        node: str,
        disk_volumes: Cache[DiskVolume],
        host: Host,
        volumes: LogicalVolumeManager,
        vg_reconciler: VolumeGroupReconciler,
        rescan_seconds: float,
        moves_enabled: bool,
    ) -> None:
        self._moves_enabled = moves_enabled
        self.on_rescan: Callable[[], None] = lambda: None
        self._client = client
        self._node = node
        self._nodes = caches.of(Query(NODES, name=node))
        self._storages = caches.of(Query(NODE_STORAGES, name=node))
        self._disk_volumes = disk_volumes
        self._host = host
        self._volumes = volumes
        self._vg_reconciler = vg_reconciler
        self._rescan_seconds = rescan_seconds
        self._next_rescan = 0.0
        self._controller = Controller("node-storage", self._reconcile)

    async def run(self) -> None:
        self._volumes.lvm.on_change = self._vg_reconciler.on_change = self._enqueue
        self._controller.queue.add(self._node)
        with (
            self._nodes.subscribed(self._enqueue),
            self._storages.subscribed(self._enqueue),
            self._disk_volumes.subscribed(self._enqueue),
        ):
            await self._controller.run()

    def _enqueue(self, *_: object) -> None:
        self._controller.queue.add_after(self._node, _DELAY_SECONDS)

    async def _reconcile(self, name: str) -> float:
        # Only a rescan shows what an administrator has done with LVM.
        rescan = time.monotonic() >= self._next_rescan
        if hang := self._volumes.lvm.hang:
            # Publish now, because the next read may take as long to fail.
            await self._publish_failure(hang)
        try:
            report = await self._volumes.lvm.report(fresh=rescan)
        except errors.Failure as error:
            await self._publish_failure(str(error))
            return self._rescan_seconds
        if rescan:
            self._next_rescan = time.monotonic() + self._rescan_seconds
            self.on_rescan()
            self._vg_reconciler.enqueue()
        await self._publish(*self._status_from(report))
        return max(0, self._next_rescan - time.monotonic())

    def _status_from(self, report: LvmReport) -> tuple[NodeStorageStatus, list[Condition]]:
        ours = [each for each in self._volumes.ours(report) if not each.move_snapshot_of]
        managed = {volume.id for volume in ours if self._disk_volumes.exists(volume.handle)}
        orphans = sorted(volume.id for volume in ours if volume.id not in managed)
        found = NodeStorageStatus(
            volume_groups=[group_report(report, name, ours) for name in sorted(report.groups)],
            orphans=orphans,
            skipped_disks=self._vg_reconciler.skipped,
            unmanaged=[
                UnmanagedVolume(x.group, x.name, x.size, x.layout.thin_pool, tags.ours(x.tags))
                for x in report.volumes.values()
                if x.id not in managed and tags.SCRATCH not in x.tags and not x.move_snapshot_of
            ],
        )
        notes = [f"LVM has {wording.counted(len(report.groups), 'volume group')}"]
        if orphans:
            notes.append(f"kept without a DiskVolume: {wording.listed(orphans, most=3)}")
        if found.skipped_disks:
            notes.append(f"{wording.counted(len(found.skipped_disks), 'disk')} skipped")
        if unlisted := self._volumes.lvm.unlisted:
            notes.append(unlisted)
        reason = "HasOrphans" if orphans else "Reporting"
        ready = Condition.of("Ready", True, reason, "; ".join(notes + self._vg_reconciler.problems))
        lost = sorted(each.name for each in self._disk_volumes if each.reason == "Lost")
        return found, [ready, health.of_node(report, ours, lost, self._host.overdue())]

    async def _publish_failure(self, message: str) -> None:
        """Report no VG, so that the node gets no new volume."""
        failed = Condition.of("Ready", False, "LvmFailed", message)
        await self._publish(NodeStorageStatus(), [failed])

    async def _publish(self, found: NodeStorageStatus, desired: list[Condition]) -> None:
        storage = await self._ensure_storage()
        if storage is None:
            return
        current, generation = storage.status, storage.metadata.generation
        conditions = meta.stamp_conditions(desired, current.conditions, generation, meta.utc_now())
        fields = {
            "observedGeneration": (generation, current.observed_generation),
            "conditions": (conditions, current.conditions),
            "volumeGroups": (found.volume_groups, current.volume_groups),
            "orphans": (found.orphans, current.orphans),
            "skippedDisks": (found.skipped_disks, current.skipped_disks),
            "unmanaged": (found.unmanaged, current.unmanaged),
            "movesEnabled": (self._moves_enabled, current.moves_enabled),
        }
        if any(new != old for new, old in fields.values()):
            status = {name: new for name, (new, _) in fields.items()}
            await patch_status(self._client, self._storages, storage, status)

    async def _ensure_storage(self) -> NodeStorage | None:
        """Return the NodeStorage, creating it if needed. It goes with its Node; the LVs stay."""
        node, storage = self._nodes.get(self._node), self._storages.get(self._node)
        if node is None:
            return None
        owner = NODES.owner(node)
        if storage is None or storage.controller != owner:
            names = {"name": self._node, "ownerReferences": [owner]}
            storage = await self._client.apply(NODE_STORAGES, {"metadata": names})
            self._storages.assume(storage)
        return storage
