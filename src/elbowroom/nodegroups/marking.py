"""The work behind `elbowroom nodes mark`: what would be lost, when, and the annotations."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.nodegroup import CONSENTED_VOLUMES, DESTROY_LOCAL_VOLUMES, SCALE_DOWN, NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta
from elbowroom.kube.client import Client
from elbowroom.kube.errors import NotFound
from elbowroom.kube.objects.node import ALL_NODES, NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import ALL_CLAIMS, ALL_PERSISTENT_VOLUMES
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import scale_down, template
from elbowroom.nodegroups.model.local_volumes import LocalVolume
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.nodegroups.snapshot_state import cluster_state_of

_QUERIES: tuple[Query[Any], ...] = (
    ALL_PERSISTENT_VOLUMES,
    ALL_CLAIMS,
    ALL_PODS,
    ALL_NODE_STORAGES,
    ALL_DISK_VOLUMES,
)
_NOUNS = {
    "Claim": "claim",
    "Provisioning": "claim",
    "PersistentVolume": "PersistentVolume",
    "LogicalVolume": "logical volume",
    "Snapshot": "snapshot",
}


@dataclass(frozen=True)
class Loss:
    """Each volume that is destroyed with a node, and the pods that use it."""

    volumes: dict[LocalVolume, list[Pod]]

    @property
    def summary(self) -> str:
        total = wording.size(sum(volume.size for volume in self.volumes))
        return f"{wording.counted(len(self.volumes), 'local volume')} ({total})"

    def lines(self, node: str) -> Iterator[str]:
        yield f"{node} has {self.summary}{', which would be lost:' if self.volumes else ''}"
        for volume, pods in self.volumes.items():
            users = f", used by pod {', '.join(pod.key for pod in pods)}" if pods else ""
            noun = _NOUNS.get(volume.kind, "volume")
            yield f"  {noun} {volume.name} ({wording.size(volume.size)}){users}"
        if any(volume.kind == "Claim" for volume in self.volumes):
            yield (
                "Once the node is gone, these claims are deleted. A StatefulSet then starts its"
                " pods on other nodes, with new and empty claims."
            )
        owners = {pod.key: pod.controller for each in self.volumes.values() for pod in each}
        if others := [key for key, x in owners.items() if not (x and x.kind == "StatefulSet")]:
            names = wording.listed(others)
            yield f"No StatefulSet makes the claims of pod {names}: create them again yourself."


async def loss_of(client: Client, node: Node) -> Loss:
    snapshot = Snapshot(meta.utc_now())
    snapshot[ALL_NODES] = [node]
    for query in _QUERIES:
        # Elbowroom's storage kinds need not be installed.
        with contextlib.suppress(NotFound):
            snapshot[query] = (await client.list(query)).items
    local = cluster_state_of(snapshot).local
    users = {x: local.lookups.pods_using(x.name) for x in local.on(node.name)}
    return Loss({x: [pod for pod in pods if not pod.status.finished] for x, pods in users.items()})


def when(group: NodeGroup, member: Member, node: Node) -> str:
    """Say when the node goes once it is marked, unless its local volumes keep it."""
    spec, revision, who = group.spec, template.revision(group), f"NodeGroup {group.name}"
    replicas = [each for each in group.status.members if each.is_replica]
    wanted = 0 if group.terminating else spec.replicas
    if not member.is_replica:
        return f"{who} is removing it already, so it goes at once"
    if wanted is None:
        return f"{who} removes no node until it has spec.replicas"
    if len(replicas) > wanted:
        return f"{who} has more nodes than replicas, so it goes at once"
    soon = "at once" if spec.rollout.max_unavailable else "as soon as a new node is Ready"
    if revision and not spec.rollout.paused and any(x.revision != revision for x in replicas):
        if member.revision != revision:
            return f"{who} is replacing its outdated nodes, so it goes {soon}"
        if not group.moves_volumes:
            return f"{who} is replacing its outdated nodes, and it goes with the next of them"
    if not node.ready and traits_of(group).creates_vms and spec.repair.after_seconds:
        return f"it is not Ready, so {who} may replace it at once"
    if group.moves_volumes and traits_of(group).creates_vms and not spec.rollout.paused:
        seconds = scale_down.MARK_GRACE.seconds
        unless = "unless you lower replicas first, which removes it at once"
        return f"{who} replaces it in {seconds} s, {unless}"
    by_itself = ", which its autoscaler may do at any time" if spec.scaling else ""
    rolls = "rolls its nodes or " if revision else ""
    return f"{who} removes it first when it next {rolls}scales down{by_itself}"


async def mark(client: Client, node: Node, loss: Loss | None) -> None:
    """With `loss`, give up those volumes, and none that the node has gained since."""
    annotations = {SCALE_DOWN: "true"}
    if loss is not None:
        ids = ",".join(sorted(volume.id for volume in loss.volumes))
        annotations |= {DESTROY_LOCAL_VOLUMES: "true", CONSENTED_VOLUMES: ids}
    await client.patch(NODES, node, {"metadata": {"annotations": annotations}})
