"""Builds the VGs that the DiskPools ask for, and replaces the disk that NodeStorage names."""

import contextlib
from collections.abc import Callable
from typing import Literal

from elbowroom.api.diskpool import ALL_DISK_POOLS, DiskPool
from elbowroom.api.nodestorage import NODE_STORAGES, NodeStorage, ReplacementStatus, SkippedDisk
from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.resource import Query
from elbowroom.kube.status import patch_status
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.other_drivers import OtherDrivers
from elbowroom.storage.agent.replacement import DiskReplacer
from elbowroom.storage.agent.volume_groups import VolumeGroupManager
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.model.pools import pool_of


class VolumeGroupReconciler:
    def __init__(
        self, client: Client, caches: Caches, node: str, host: Host, volumes: LogicalVolumeManager
    ) -> None:
        self.skipped: list[SkippedDisk] = []
        self.problems: list[str] = []
        self.on_change: Callable[[], None] = lambda: None
        self._client = client
        self._node = node
        self._host = host
        self._lvm = volumes.lvm
        self._nodes = caches.of(Query(NODES, name=node))
        others = OtherDrivers(client, host, lambda: self._nodes.get(node))
        self._groups = VolumeGroupManager(host, volumes, others.check)
        self._storages = caches.of(Query(NODE_STORAGES, name=node))
        # Optional, so that an agent whose older ClusterRole lacks DiskPools still serves volumes.
        self._pools = caches.of(ALL_DISK_POOLS, optional=True)
        self._building = Controller("volume-groups", self._build)
        self._replacing = Controller("disk-replacement", self._replace)

    async def run(self) -> None:
        with (
            self._pools.subscribed(self._on_pool),
            self._nodes.subscribed(self._on_node),
            self._storages.subscribed(self._on_storage),
        ):
            await tasks.first(self._building.run(), self._replacing.run())

    def enqueue(self) -> None:
        self._building.queue.add(self._node)

    def _on_pool(self, old: DiskPool | None, new: DiskPool | None) -> None:
        if (old and old.spec) != (new and new.spec):
            self.enqueue()

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if (old and old.metadata.labels) != (new and new.metadata.labels):
            self.enqueue()

    def _on_storage(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if new and new.spec.replace:
            self._replacing.queue.add(self._node)

    async def _build(self, name: str) -> None:
        node = self._nodes.get(name)
        pools = [pool_of(each) for each in sorted(self._pools, key=lambda pool: pool.name)]
        entries = [(x, vg) for x in pools if node and (vg := x.entry_for(node.metadata.labels))]
        skipped: dict[tuple[str, str], SkippedDisk] = {}
        forbidden = self._pools.forbidden
        problems = [f"may not read DiskPools: {forbidden}"] if forbidden else []
        for _, entry in entries:
            if entry.devices:
                found = await self._groups.build(entry.name, entry.devices.paths)
                skipped |= {(each.path, each.volume_group): each for each in found}
        # Thin pools come second, so that each is sized for all of its VG's disks.
        for pool, entry in entries:
            try:
                if pool.thin:
                    await self._groups.activate_thin_pool(entry.name, pool.thin.pool)
                # A thin pool cannot shrink, so it must not take the space that a pvmove needs.
                if pool.thin and not (
                    (storage := self._storages.get(name)) and storage.pending_replacement
                ):
                    await self._groups.ensure_thin_pool(entry.name, pool.thin)
            except errors.Failure as error:
                problems.append(f"thin pool {entry.name}/{pool.layout.thin_pool}: {error}")
        self.skipped, self.problems = list(skipped.values()), problems
        self.on_change()

    async def _replace(self, name: str) -> None:
        storage = self._storages.get(name)
        if storage is None or (request := storage.pending_replacement) is None:
            return

        async def report(phase: Literal["Working", "Done", "Failed"], message: str) -> None:
            status = {"replacement": ReplacementStatus(request.id, phase, message)}
            await patch_status(self._client, self._storages, storage, status)

        async def progress(message: str) -> None:
            # An API server outage must not stop a rebuild.
            with contextlib.suppress(errors.Failure):
                await report("Working", message)

        try:
            await progress("checking the disks")
            await DiskReplacer(self._host, self._lvm, self._groups, request, progress).run()
        except errors.Failure as error:
            await report("Failed", str(error))
        else:
            await report("Done", f"{request.new} has replaced the disk in {request.volume_group}")
