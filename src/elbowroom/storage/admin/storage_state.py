"""Lists, once, every object that the `disks` commands plan from."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DiskVolume
from elbowroom.api.nodestorage import ALL_NODE_STORAGES, NodeStorage, UnmanagedVolume
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Object
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from elbowroom.kube.resource import Query
from elbowroom.storage.admin import shared_steps
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.pools import pool_of

T = TypeVar("T", bound=Object)


async def _list_by_key(client: Client, query: Query[T]) -> dict[str, T]:
    try:
        return {item.key: item for item in (await client.list(query)).complete()}
    except errors.NotFound:
        crd = f"{query.resource.plural}.{query.resource.group}"
        raise errors.Failure(f"the cluster lacks the CRD {crd}") from None


@dataclass(frozen=True)
class StorageState:
    nodes: dict[str, Node]
    pods: dict[str, Pod]
    claims: dict[str, PersistentVolumeClaim]
    volumes: dict[str, PersistentVolume]
    classes: dict[str, StorageClass]
    disk_volumes: dict[str, DiskVolume]
    storages: dict[str, NodeStorage]
    capacity: ClusterCapacity

    @classmethod
    async def load(cls, client: Client) -> "StorageState":
        state = cls(
            await _list_by_key(client, ALL_NODES),
            await _list_by_key(client, ALL_PODS),
            await _list_by_key(client, storage.ALL_CLAIMS),
            await _list_by_key(client, storage.ALL_PERSISTENT_VOLUMES),
            await _list_by_key(client, storage.ALL_STORAGE_CLASSES),
            await _list_by_key(client, ALL_DISK_VOLUMES),
            await _list_by_key(client, ALL_NODE_STORAGES),
            ClusterCapacity(),
        )
        for pool in (await _list_by_key(client, ALL_DISK_POOLS)).values():
            state.capacity.set_pool(pool.name, pool_of(pool))
        for name, node in state.nodes.items():
            state.capacity.set_node(name, node)
        for name, found in state.storages.items():
            state.capacity.set_reports(name, found.status.volume_groups)
        return state

    def pods_on(self, node: str) -> list[Pod]:
        return self._pods_by_node.get(node, [])

    def in_use(self, claim_key: str) -> str | None:
        """Return a message if a pod uses the PVC."""
        return shared_steps.in_use(self._pods_by_claim.get(claim_key, ()), claim_key)

    def storage_of(self, node: str) -> NodeStorage:
        if node in self.storages:
            return self.storages[node]
        if node in self.nodes:
            raise errors.BadInput(f"node {node} has no NodeStorage: run the agent there")
        raise errors.BadInput(f"node {node} does not exist")

    def pv_of(self, handle: str) -> PersistentVolume | None:
        """Return the PV that names this LV. After a move, the two have different names."""
        return self._pvs_by_handle.get(handle)

    def claim_on(self, volume: PersistentVolume) -> PersistentVolumeClaim | None:
        """Return the PV's PVC, but not a later PVC with the same name."""
        owner = volume.spec.claim_ref
        claim = self.claims.get(owner.key) if owner else None
        return claim if claim and owner and claim.uid == owner.uid else None

    def pools_for(self, node: str, volume: UnmanagedVolume) -> list[str]:
        """Return the DiskPools that use the LV's VG and thin pool on this node."""
        place = volume.volume_group, volume.thin_pool
        node_pools = sorted(self.capacity.node_pools(node).items())
        pools = [pool for pool, x in node_pools if (x.group, x.layout.thin_pool) == place]
        if not pools:
            raise errors.BadInput(
                f"no DiskPool uses {'/'.join(filter(None, place))} on node {node}:"
                " apply one, and see that the agent has registered there"
            )
        return pools

    @cached_property
    def _pvs_by_handle(self) -> dict[str, PersistentVolume]:
        return {handle: pv for pv in self.volumes.values() for handle in handle_of(pv)}

    @cached_property
    def _pods_by_node(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.pods.values():
            found[pod.spec.node_name].append(pod)
        return found

    @cached_property
    def _pods_by_claim(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.pods.values():
            for key in pod.claim_keys:
                found[key].append(pod)
        return found
