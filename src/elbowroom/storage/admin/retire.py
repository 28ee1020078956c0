"""Gives up a dead node's volumes. It deletes objects only: the data stays on the node's disks."""

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.cluster import wording
from elbowroom.kube import errors, pv_deletion
from elbowroom.kube.client import Client
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.storage.admin.plan import CommandPlan
from elbowroom.storage.admin.storage_state import StorageState
from elbowroom.storage.model import move_state, persistent_volume
from elbowroom.storage.model.persistent_volume import handle_of

_BEING_COPIED = "snapshot.storage.kubernetes.io/pvc-as-source-protection"


def plan(client: Client, state: StorageState, node: str) -> CommandPlan:
    _refuse_if_ready(state.nodes.get(node))
    pvs = [each for each in state.volumes.values() if _node_of(state, each) == node]
    # The operator moves a volume that is still being provisioned. A snapshot cannot move.
    on_node = (each for each in state.disk_volumes.values() if each.spec.node == node)
    disk_volumes = [x for x in on_node if x.spec.provisioned or x.spec.removal or x.spec.snapshot]
    if not (pvs or disk_volumes or node in state.nodes):
        raise errors.BadInput(f"there is no Node called {node}, and no volume on one")
    for each in state.disk_volumes.values():
        move = move_state.recorded_move(each)
        if move and move.status.stage == "Switching" and move.status.from_node == node:
            raise errors.Failure(
                f"VolumeMove {move.name} is switching from node {node}: wait for it"
            )
    pairs = [(claim, pv) for pv in pvs if (claim := state.claim_on(pv))]
    keys = {claim.key for claim, _ in pairs}
    pods = [pod for pod in state.pods.values() if not keys.isdisjoint(pod.claim_keys)]
    claims = wording.counted(len(pairs), "claim")
    result = CommandPlan(f"give up the data of {claims} on node {node}")
    for claim, pv in pairs:
        text = f"delete claim {claim.key} ({wording.size(pv.capacity)}, {pv.name})"
        result.add(text, _delete_claim, client, node, claim, pv)
    # Pods go after all PVCs, so that no replacement pod finds an old PVC.
    for pod in pods:
        result.add(f"delete pod {pod.key}", _delete_pod, client, pod)
    if (pvs or disk_volumes) and (storage := state.storages.get(node)):
        # Otherwise the operator would count the node's space, and recreate snapshots' DiskVolumes.
        result.add(f"delete NodeStorage {node}", client.delete, NODE_STORAGES, storage)
    # PVs and DiskVolumes go last, because an interrupted run resumes from them.
    for pv in pvs:
        text = f"delete PersistentVolume {pv.name}"
        result.add(text, pv_deletion.delete_pv, client, pv)
    for each in disk_volumes:
        text = f"delete DiskVolume {each.name}{' (a snapshot)' if each.spec.snapshot else ''}"
        result.add(text, client.delete, DISK_VOLUMES, each)
    if held := [claim.key for claim, _ in pairs if _BEING_COPIED in claim.metadata.finalizers]:
        result.notes.append(
            f"A snapshot that was never taken keeps {wording.listed(held)} from going:"
            " afterwards, delete the VolumeSnapshots that are not ready."
        )
    if result.steps:
        result.notes.append(
            "No disk is wiped. If the node comes back with its disks,"
            " `elbowroom disks adopt --from orphans` lists its volumes."
        )
    return result


def _refuse_if_ready(node: Node | None) -> None:
    if node and node.ready:
        message = f"node {node.name} is Ready: to give up a volume there, delete its claim"
        raise errors.Failure(message)


def _node_of(state: StorageState, pv: PersistentVolume) -> str | None:
    for handle in handle_of(pv):
        found = state.disk_volumes.get(handle)
        if spec := found.spec if found else persistent_volume.recorded_in(pv):
            return spec.node
    return None


async def _delete_claim(
    client: Client, node: str, claim: PersistentVolumeClaim, pv: PersistentVolume
) -> None:
    # The node may have come back while the user was asked for consent.
    _refuse_if_ready(await client.find(NODES, node))
    # Without Retain, the node's agent would wipe the LV if it came back.
    await client.patch(PERSISTENT_VOLUMES, pv, pv_deletion.RETAIN)
    await client.delete(CLAIMS, claim)


async def _delete_pod(client: Client, pod: Pod) -> None:
    """Delete the pod without a grace period, since no kubelet is there to confirm it."""
    await client.delete(PODS, pod, grace_seconds=0)
