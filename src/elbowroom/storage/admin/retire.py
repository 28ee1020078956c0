"""Gives up a dead node's volumes. It deletes objects only: the data stays on the node's disks."""

from functools import partial

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.cluster import wording
from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.storage.admin import shared_steps
from elbowroom.storage.admin.plan import CommandPlan, CommandStep
from elbowroom.storage.admin.storage_state import StorageState
from elbowroom.storage.controllers.listers import handle_of
from elbowroom.storage.model import persistent_volume

_BEING_COPIED = "snapshot.storage.kubernetes.io/pvc-as-source-protection"


def plan(client: Client, survey: StorageState, node: str) -> CommandPlan:
    _refuse_if_ready(survey.nodes.get(node))
    volumes = [each for each in survey.volumes.values() if _node_of(survey, each) == node]
    # A volume that is still being made is the operator's to move. A snapshot cannot move.
    records = [
        record
        for record in survey.records.values()
        if record.spec.node == node
        and (record.spec.provisioned or record.spec.removal or record.spec.snapshot)
    ]
    if not (volumes or records or node in survey.nodes):
        raise errors.BadInput(f"there is no Node called {node}, and no volume on one")
    pairs = [(claim, volume) for volume in volumes if (claim := survey.claim_on(volume))]
    keys = {claim.key for claim, _ in pairs}
    pods = [pod for pod in survey.pods.values() if not keys.isdisjoint(pod.claim_keys)]
    result = CommandPlan(
        f"give up the data of {wording.counted(len(pairs), 'claim')} on node {node}"
    )
    for claim, volume in pairs:
        text = f"delete claim {claim.key} ({wording.size(volume.capacity)}, {volume.name})"
        result.steps.append(CommandStep(text, partial(_release, client, node, claim, volume)))
    # After every claim, so that no pod that takes its place finds one of the old ones alive.
    result.steps += [
        CommandStep(f"delete pod {x.key}", partial(_delete_pod, client, x)) for x in pods
    ]
    if (volumes or records) and (storage := survey.storages.get(node)):
        # Or the operator would go on counting its space, and make its snapshots' records again.
        forget = partial(client.delete, NODE_STORAGES, storage)
        result.steps.append(CommandStep(f"delete NodeStorage {node}", forget))
    # Last, because a run that is cut off finds its way back from these.
    for volume in volumes:
        text = f"delete PersistentVolume {volume.name}"
        result.steps.append(CommandStep(text, partial(shared_steps.forget_volume, client, volume)))
    for record in records:
        text = (
            f"delete the record of {'snapshot' if record.spec.snapshot else 'volume'} {record.name}"
        )
        result.steps.append(CommandStep(text, partial(client.delete, DISK_VOLUMES, record)))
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
        raise errors.Failure(
            f"node {node.name} is Ready: to give up a volume there, delete its claim"
        )


def _node_of(survey: StorageState, volume: PersistentVolume) -> str | None:
    for handle in handle_of(volume):
        record = survey.records.get(handle)
        if spec := record.spec if record else persistent_volume.recorded_in(volume):
            return spec.node
    return None


async def _release(
    client: Client, node: str, claim: PersistentVolumeClaim, volume: PersistentVolume
) -> None:
    # It may have come back while the question was open.
    _refuse_if_ready(await client.find(NODES, node))
    # Or its agent would wipe the volume on its return.
    await client.patch(PERSISTENT_VOLUMES, volume, shared_steps.RETAIN)
    await client.delete(CLAIMS, claim)


async def _delete_pod(client: Client, pod: Pod) -> None:
    """At once, since no kubelet is there to confirm it."""
    await client.delete(PODS, pod, grace_seconds=0)
