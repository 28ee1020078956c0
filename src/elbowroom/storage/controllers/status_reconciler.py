"""Writes the free space to each Node, NodeStorage and DiskPool, and creates the CSIDriver."""

import contextlib
from datetime import datetime

from elbowroom.api.diskpool import DRIVER, FREE_ANNOTATION_PREFIX, DiskPool, DiskPoolStatus
from elbowroom.api.nodestorage import DEGRADED, NodeStorage
from elbowroom.cluster import wording
from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Condition, Object
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.storage import CSI_DRIVERS
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.model import node_scoring
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.pools import Pool

_DELAY_SECONDS = 0.5
_DRIVER_SPEC = {
    "attachRequired": False,
    "storageCapacity": True,
    "fsGroupPolicy": "File",
    "volumeLifecycleModes": ["Persistent"],
}


def _free_annotations(node: Node) -> dict[str, str]:
    annotations = node.metadata.annotations.items()
    return {key: text for key, text in annotations if key.startswith(FREE_ANNOTATION_PREFIX)}


class StatusReconciler:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._client = tracker.client
        self._tracker = tracker
        self._listers = tracker.listers
        self._nodes = Controller("disk-nodes", self._reconcile_node, workers=4)
        self._pools = Controller("disk-pools", self._reconcile_pool)

    async def run(self) -> None:
        self._tracker.listeners.append(self._on_capacity)
        async with (
            self._listers.nodes.subscribed_async(self._on_node),
            self._listers.storages.subscribed_async(self._on_storage),
            self._listers.pools.subscribed_async(self._on_pool),
            self._listers.drivers.subscribed_async(self._on_driver),
        ):
            await tasks.first(self._nodes.run(), self._pools.run())

    def _on_capacity(self, node: str) -> None:
        if self._tracker.capacity.pools or self._listers.storages.get(node):
            self._nodes.queue.add_after(node, _DELAY_SECONDS)
        for pool in self._tracker.capacity.pools:
            self._pools.queue.add_after(pool, _DELAY_SECONDS)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and _free_annotations(new) != (_free_annotations(old) if old else {}):
            self._nodes.queue.add_after(new.name, _DELAY_SECONDS)

    def _on_storage(self, old: NodeStorage | None, new: NodeStorage | None) -> None:
        if new:
            self._nodes.queue.add_after(new.name, _DELAY_SECONDS)
        if (old and old.degraded) != (new and new.degraded):
            for pool in self._tracker.capacity.pools:
                self._pools.queue.add_after(pool, _DELAY_SECONDS)

    def _on_pool(self, old: DiskPool | None, new: DiskPool | None) -> None:
        if new:
            self._pools.queue.add_after(new.name, _DELAY_SECONDS if old else 0)

    def _on_driver(self, old: Object | None, new: Object | None) -> None:
        for pool in self._tracker.capacity.pools if new is None else ():
            self._pools.queue.add(pool)

    async def _reconcile_node(self, name: str) -> None:
        spaces = self._tracker.capacity.reported_spaces(name)
        with contextlib.suppress(errors.NotFound):
            if node := self._listers.nodes.get(name):
                wanted = {FREE_ANNOTATION_PREFIX + x.name: str(x.free) for x in spaces}
                if (current := _free_annotations(node)) != wanted:
                    patch = {"metadata": {"annotations": dict.fromkeys(current) | wanted}}
                    self._listers.nodes.assume(await self._client.patch(NODES, node, patch))
            if storage := self._listers.storages.get(name):
                # Pools that share a volume group or a thin pool count once, by the most free space.
                pools, old = self._tracker.capacity.node_pools(name), storage.status
                groups = {
                    (x.volume_group, x.name in pools and pools[x.name].layout.thin_pool): x
                    for x in sorted(spaces, key=lambda x: x.free)
                }.values()
                size = wording.size(sum(x.size for x in groups))
                free = wording.size(sum(x.free for x in groups))
                if (spaces, size, free) != (old.pools, old.size, old.free):
                    status = {"pools": spaces, "size": size, "free": free}
                    await patch_status(self._client, self._listers.storages, storage, status)

    async def _reconcile_pool(self, name: str) -> None:
        source = self._listers.pools.get(name)
        if source is None:
            return
        capacity, namespace = self._tracker.capacity, self._tracker.listers.namespace
        degraded = self._degraded(capacity.pools[name])
        status = _status(source, capacity, degraded, namespace, self._tracker.clock())
        if not self._listers.drivers.get(DRIVER):
            driver = {"metadata": {"name": DRIVER}, "spec": _DRIVER_SPEC}
            self._listers.drivers.assume(await self._client.apply(CSI_DRIVERS, driver))
        if status != source.status:
            with contextlib.suppress(errors.NotFound):
                await patch_status(self._client, self._listers.pools, source, status)

    def _degraded(self, pool: Pool) -> Condition:
        nodes = (self._listers.nodes.get(x.name) for x in self._listers.storages if x.degraded)
        names = sorted(x.name for x in nodes if x and pool.group_for(x.metadata.labels))
        if not names:
            return Condition.of(DEGRADED, False, "Whole", "every disk and mirror is there")
        message = f"on {wording.listed(names)}: see `kubectl describe nodestorage {names[0]}`"
        return Condition.of(DEGRADED, True, "NodesDegraded", message)


def _status(
    source: DiskPool, capacity: ClusterCapacity, degraded: Condition, namespace: str, now: datetime
) -> DiskPoolStatus:
    pool, totals = capacity.pools[source.name], node_scoring.totals(capacity, source.name)
    by_node = ((x.name, capacity.node_pools(x.name).get(pool.name)) for x in capacity.nodes())
    blocked = sorted((name, x.obstacle) for name, x in by_node if x and x.obstacle)
    nodes = wording.counted(totals.nodes, "node")
    if pool.problem:
        ready = Condition.of("Ready", False, "InvalidSpec", pool.problem)
    elif blocked:
        message = f"no new volume on {len(blocked)} of {nodes}: on {blocked[0][0]}, {blocked[0][1]}"
        some_left = len(blocked) < totals.nodes
        reason = "PartlyBlocked" if some_left else "Blocked"
        ready = Condition.of("Ready", some_left, reason, message)
    elif totals.nodes:
        ready = Condition.of("Ready", True, "Available", f"on {nodes}")
    else:
        groups = " or ".join(dict.fromkeys(group.name for group in pool.groups))
        message = (
            f"no selected node reports volume group {groups}:"
            " make it with vgcreate or `devices`, and run the agent on that node"
        )
        ready = Condition.of("Ready", False, "NoNodes", message)
    generation, old = source.metadata.generation, source.status.conditions
    return DiskPoolStatus(
        observed_generation=generation,
        conditions=meta.stamp_conditions([ready, degraded], old, generation, now),
        nodes=totals.nodes,
        size=wording.size(totals.size),
        free=wording.size(totals.free),
        largest_free=wording.size(totals.largest_free),
        operator_namespace=namespace,
    )
