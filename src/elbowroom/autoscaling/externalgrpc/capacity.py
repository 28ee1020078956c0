"""Publishes a CSIStorageCapacity for each NodeGroup's template node.

Without one, the cluster-autoscaler adds no node for a pending PVC.
"""

import contextlib
import functools
import hashlib

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.externalgrpc import views
from elbowroom.autoscaling.model.groups import scaling_of
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES, STORAGE_CAPACITIES, StorageCapacity
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template_node
from elbowroom.storage.controllers import storage_capacities
from elbowroom.storage.model.volume_binding import VolumeBinding

# A label of its own: the publishers for real nodes delete unknown objects that have their labels.
_TEMPLATE_OF = f"{GROUP}/template-of"


def _is_template(capacity: StorageCapacity) -> bool:
    return _TEMPLATE_OF in capacity.metadata.labels


def _group_of(capacity: StorageCapacity) -> list[str]:
    return [capacity.metadata.labels[_TEMPLATE_OF]]


class TemplateCapacity:
    def __init__(self, caches: Caches, namespace: str) -> None:
        self._namespace = namespace
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._sources = (ALL_STORAGE_CLASSES, ALL_DISK_POOLS)
        self._snapshots = SnapshotSource(caches, self._sources)
        self._caches = caches
        ours = Query(STORAGE_CAPACITIES, namespace, keep=_is_template)
        self._published = caches.of(ours, optional=True)

    async def publish(self, client: Client) -> None:
        controller = Controller("template-capacity", functools.partial(self._reconcile, client))

        def on_group(old: NodeGroup | None, new: NodeGroup | None) -> None:
            for group in filter(None, (old, new)):
                if scaling_of(group, "ClusterAutoscaler"):
                    controller.queue.add(group.name)

        def on_capacity(old: StorageCapacity | None, new: StorageCapacity | None) -> None:
            if capacity := new or old:
                controller.queue.add(*_group_of(capacity))

        def on_source(*_: object) -> None:
            for group in self._groups:
                on_group(None, group)

        with contextlib.ExitStack() as stack:
            stack.enter_context(self._groups.subscribed(on_group))
            stack.enter_context(self._published.subscribed(on_capacity))
            for cache in (self._caches.of(query, optional=True) for query in self._sources):
                stack.enter_context(cache.subscribed(on_source, replay=False))
            await controller.run()

    async def _reconcile(self, client: Client, name: str) -> None:
        group, desired = self._groups.get(name), []
        if group and scaling_of(group, "ClusterAutoscaler"):
            snapshot, node = self._snapshots.snapshot(), views.template(group)
            volumes, classes = VolumeBinding(snapshot), snapshot[ALL_STORAGE_CLASSES]
            volumes.add_empty_disks(node, template_node.template_of(group).disks)
            sizes = storage_capacities.largest_volumes(volumes.capacity, node.name, classes)
            desired = [self._manifest(group, *each) for each in sizes]
        existing = self._published.index(_group_of)[name]
        await storage_capacities.sync(client, self._published, existing, desired)

    def _manifest(self, group: NodeGroup, class_name: str, size: int) -> Json:
        digest = hashlib.sha256(f"{group.uid}/{class_name}".encode()).hexdigest()
        metadata = {
            "name": f"elbowroom-template-{digest[:20]}",
            "namespace": self._namespace,
            "labels": {_TEMPLATE_OF: group.name},
            "ownerReferences": [NODE_GROUPS.owner(group)],
        }
        labels = {views.TEMPLATE_LABEL: "true", GROUP_LABEL: group.name}
        return storage_capacities.manifest(metadata, class_name, labels, size)
