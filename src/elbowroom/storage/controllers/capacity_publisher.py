"""Tells the scheduler, through CSIStorageCapacity, the largest claim that each node can take."""

import hashlib
from collections.abc import Iterator

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL
from elbowroom.api.nodestorage import NODE_STORAGES, NodeStorage
from elbowroom.kube import errors, quantity
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import STORAGE_CAPACITIES, StorageCapacity, StorageClass
from elbowroom.storage.controllers.capacity_tracker import Books
from elbowroom.storage.controllers.listers import CAPACITY_LABELS
from elbowroom.storage.model import volume_requests

_NODE = f"{DRIVER}/node"
# Long enough to merge the steps of one admission, and far shorter than the scheduler's retry.
_DELAY_SECONDS = 0.1


def _node_of(capacity: StorageCapacity) -> list[str]:
    return [capacity.metadata.annotations.get(_NODE, "")]


class CapacityPublisher:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._inventory = books.inventory
        self._published = books.inventory.capacities.index(_node_of)
        self._controller = Controller("disk-capacity", self._reconcile, workers=8)

    async def run(self) -> None:
        self._books.listeners.append(self._wake)
        async with (
            self._inventory.classes.followed(self._on_class),
            self._inventory.capacities.followed(self._on_capacity),
        ):
            await self._controller.run()

    def _wake(self, node: str) -> None:
        self._controller.queue.add_after(node, _DELAY_SECONDS)

    def _on_class(self, old: StorageClass | None, new: StorageClass | None) -> None:
        storage_class = new or old
        if storage_class and storage_class.provisioner == DRIVER:
            for node in self._books.ledger.nodes():
                self._wake(node.name)

    def _on_capacity(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if capacity := new or old:
            self._wake(_node_of(capacity)[0])

    async def _reconcile(self, node: str) -> None:
        client, cache = self._books.client, self._inventory.capacities
        wanted = self._wanted(node)
        for old in self._published[node]:
            if old.name not in wanted:
                await client.delete(STORAGE_CAPACITIES, old)
        for name, manifest in wanted.items():
            current = cache.get(f"{self._inventory.namespace}/{name}")
            sizes = (current.capacity, current.maximum_volume_size) if current else (None, None)
            if any(
                x is None or quantity.value(x) != quantity.value(manifest["capacity"])
                for x in sizes
            ):
                cache.remember(await client.apply(STORAGE_CAPACITIES, manifest))

    def _wanted(self, node: str) -> dict[str, Json]:
        storage = self._inventory.storages.get(node)
        if storage is None:
            return {}
        manifests = (self._manifest(storage, *offer) for offer in self._offers(node))
        return {manifest["metadata"]["name"]: manifest for manifest in manifests}

    def _offers(self, node: str) -> Iterator[tuple[str, int]]:
        ledger = self._books.ledger
        for storage_class in self._inventory.classes:
            if storage_class.provisioner != DRIVER or not storage_class.waits_for_pod:
                continue
            try:
                parameters = volume_requests.parameters_of(storage_class.parameters)
            except errors.BadInput:
                continue
            if parameters.pool in ledger.sites(node):
                room = ledger.offer(node, parameters.pool)
                usable = room >= volume_requests.MINIMUM_SIZES[parameters.fs_type]
                yield storage_class.name, room if usable else 0

    def _manifest(self, storage: NodeStorage, class_name: str, room: int) -> Json:
        digest = hashlib.sha256(f"{storage.name}/{class_name}".encode()).hexdigest()
        return {
            "metadata": {
                "name": f"elbowroom-{digest[:20]}",
                "namespace": self._inventory.namespace,
                "labels": CAPACITY_LABELS,
                "annotations": {_NODE: storage.name},
                "ownerReferences": [NODE_STORAGES.owner(storage)],
            },
            "storageClassName": class_name,
            "nodeTopology": {
                "matchLabels": {TOPOLOGY_LABEL: volume_requests.topology_value(storage.name)}
            },
            "capacity": quantity.binary(room),
            "maximumVolumeSize": quantity.binary(room),
        }
