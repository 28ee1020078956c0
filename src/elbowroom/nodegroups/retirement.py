"""Deletes the PVCs that were given up with a node, so that their pods start on another.

It runs only once the VM and its Node are gone. Until then the user can withdraw the consent.
"""

import asyncio
import contextlib

from elbowroom.api.diskpool import is_ours
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodegroup_status import GivenUp
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube import errors, pv_deletion
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, PersistentVolume
from elbowroom.nodegroups.node_volumes import NodeVolumes, catch_up
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.pods import is_pending

# A pod that fits on no new node, or a PVC that nothing creates again, must not keep nodes cordoned.
_NEW_CLAIM_SECONDS = 60


def is_only_on(pv: PersistentVolume, node: str) -> bool:
    """Whether no other node has the PV's data, as one may if its driver keeps replicas."""
    terms = volume_affinity.local_labels(pv)
    names = [volume_affinity.names_a_node(key) and x == node for term in terms for key, x in term]
    return bool(names) and all(terms) and all(names)


async def retire(client: Client, local: NodeVolumes, given_up: GivenUp, wait: bool) -> None:
    """Delete the PVCs, then their pods, then the PVs, from which an interrupted run resumes.

    With `wait`, give the PVCs' successors a while to be bound, before the PVs are deleted.
    """
    node, ids = given_up.node, set(given_up.volumes)
    if await client.find(NODES, node):
        raise ConditionError(f"the claims of {node} are deleted once its Node is gone", "Draining")
    await catch_up(local.persistent_volumes, local.claims)
    pvs = [pv for pv in local.pinned[node] if _id_of(pv) in ids and is_only_on(pv, node)]
    owners = [pv.spec.claim_ref for pv in pvs if pv.spec.claim_ref]
    for pv in filter(is_ours, pvs):
        # Without Retain, an agent would wipe the LV if the VM were recovered.
        with contextlib.suppress(errors.NotFound):
            await client.patch(PERSISTENT_VOLUMES, pv, pv_deletion.RETAIN)
    for owner in owners:
        if (claim := local.claims.get(owner.key)) and claim.uid == owner.uid:
            await client.delete(CLAIMS, claim)
    await local.claims.catch_up()
    # A StatefulSet makes new PVCs with a new pod. A pod that has its new PVC already stays.
    lost = (owner.key for owner in owners if not local.claims.get(owner.key))
    for pod in {x.key: x for key in lost for x in local.lookups.pods_using(key)}.values():
        if is_pending(pod) and pod.controller:
            await client.evict(pod)
    for owner in owners:
        if (claim := local.claims.get(owner.key)) and claim.uid == owner.uid:
            message = f"claim {owner.key} of {node} is being deleted: see its pods and finalizers"
            raise ConditionError(message, "Draining")
    if wait:
        await _wait_until_bound(local, [owner.key for owner in owners])
    await _delete_records(client, local, node, ids, list(filter(is_ours, pvs)))


async def _wait_until_bound(local: NodeVolumes, keys: list[str]) -> None:
    changed = asyncio.Event()
    with (
        local.claims.subscribed(lambda *_: changed.set(), replay=False),
        contextlib.suppress(TimeoutError),
    ):
        async with asyncio.timeout(_NEW_CLAIM_SECONDS):
            while not all(x and x.spec.volume_name for x in map(local.claims.get, keys)):
                changed.clear()
                await changed.wait()


async def _delete_records(
    client: Client, local: NodeVolumes, node: str, ids: set[str], pvs: list[PersistentVolume]
) -> None:
    if storage := local.storages.get(node):
        # Otherwise the operator would recreate the snapshots' DiskVolumes from it.
        await client.delete(NODE_STORAGES, storage)
    for pv in pvs:
        await pv_deletion.delete_pv(client, pv)
    await catch_up(local.persistent_volumes, local.disk_volumes)
    for volume in [each for each in local.disk_volumes if each.spec.node == node]:
        consented = volume.name in ids or (volume.spec.claim and volume.spec.claim.uid in ids)
        if consented and not local.by_handle[volume.name]:
            await client.delete(DISK_VOLUMES, volume)


def _id_of(pv: PersistentVolume) -> str:
    return (pv.spec.claim_ref and pv.spec.claim_ref.uid) or pv.uid
