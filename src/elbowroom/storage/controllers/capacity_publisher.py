"""Publishes, as CSIStorageCapacity, the largest volume that each node can take."""

import hashlib

from elbowroom.api.diskpool import DRIVER, TOPOLOGY_LABEL, topology_value
from elbowroom.api.nodestorage import NODE_STORAGES, NodeStorage
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import StorageCapacity, StorageClass
from elbowroom.storage.controllers import storage_capacities
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import CAPACITY_LABELS

_NODE = f"{DRIVER}/node"
# Long enough to merge the steps of one provisioning, and far shorter than the scheduler's retry.
_DELAY_SECONDS = 0.1


def _node_of(capacity: StorageCapacity) -> list[str]:
    return [capacity.metadata.annotations.get(_NODE, "")]


class CapacityPublisher:
    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._published = tracker.listers.capacities.index(_node_of)
        self._controller = Controller("disk-capacity", self._reconcile, workers=8)

    async def run(self) -> None:
        self._tracker.listeners.append(self._enqueue)
        async with (
            self._listers.classes.subscribed_async(self._on_class),
            self._listers.capacities.subscribed_async(self._on_capacity),
        ):
            await self._controller.run()

    def _enqueue(self, node: str) -> None:
        self._controller.queue.add_after(node, _DELAY_SECONDS)

    def _on_class(self, old: StorageClass | None, new: StorageClass | None) -> None:
        if (storage_class := new or old) and storage_class.provisioner == DRIVER:
            for node in self._tracker.capacity.nodes():
                self._enqueue(node.name)

    def _on_capacity(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if capacity := new or old:
            self._enqueue(_node_of(capacity)[0])

    async def _reconcile(self, node: str) -> None:
        listers, capacity, wanted = self._listers, self._tracker.capacity, []
        if storage := listers.storages.get(node):
            sizes = storage_capacities.largest_volumes(capacity, node, listers.classes)
            wanted = [self._manifest(storage, *each) for each in sizes]
        client = self._tracker.client
        await storage_capacities.sync(client, listers.capacities, self._published[node], wanted)

    def _manifest(self, storage: NodeStorage, class_name: str, size: int) -> Json:
        digest = hashlib.sha256(f"{storage.name}/{class_name}".encode()).hexdigest()
        metadata = {
            "name": f"elbowroom-{digest[:20]}",
            "namespace": self._listers.namespace,
            "labels": CAPACITY_LABELS,
            "annotations": {_NODE: storage.name},
            "ownerReferences": [NODE_STORAGES.owner(storage)],
        }
        labels = {TOPOLOGY_LABEL: topology_value(storage.name)}
        return storage_capacities.manifest(metadata, class_name, labels, size)
