"""Finds a node's local volumes, and whether they can be moved, in the shared caches."""

import asyncio
from collections.abc import Iterator
from typing import Any

from elbowroom.api.diskpool import DRIVER, PROBE_ANNOTATION, TOPOLVM_DRIVERS
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DiskVolume, copied_from
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.api.volumemove import ALL_VOLUME_MOVES, VolumeMove
from elbowroom.cluster import movable
from elbowroom.cluster.movable import CannotMove, CannotMoveYet, StorageLookups, VolumeSet
from elbowroom.kube.cache import Cache, Caches
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import (
    ALL_CLAIMS,
    ALL_PERSISTENT_VOLUMES,
    STORAGE_PROVISIONER,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.nodegroups.model import move_records, move_turns
from elbowroom.nodegroups.model.local_volumes import Consent, Kind, LocalVolume
from elbowroom.nodegroups.model.state import MOVES_NOT_ENABLED
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.eviction import is_healthy

_LOCAL_DRIVERS = (DRIVER, *TOPOLVM_DRIVERS)
_WITHOUT_CLAIM: dict[Kind, str] = {
    "PersistentVolume": "PersistentVolume {} has no claim, and only claims can be moved",
    "LogicalVolume": "logical volume {} has no claim, and only claims can be moved",
    "Snapshot": "DiskVolume {} is a snapshot, which cannot be moved: delete its VolumeSnapshot",
    "Unreadable": "{} may be a volume of this node",
}


def node_keys_of(volume: PersistentVolume) -> Iterator[str]:
    """Yield the node names, and the labels as `key=value`, that tie a PV to a node."""
    for term in volume_affinity.local_labels(volume):
        for key, value in term:
            yield from [value] if volume_affinity.names_a_node(key) else []
            yield f"{key}={value}"


def _handle_of(volume: PersistentVolume) -> list[str]:
    return [volume.spec.csi.volume_handle] if volume.spec.csi else []


def _provisioning_on(claim: PersistentVolumeClaim) -> list[str]:
    """Return the node on which a local volume is being provisioned for the PVC, if any."""
    annotations = claim.metadata.annotations
    local = annotations.get(STORAGE_PROVISIONER) in _LOCAL_DRIVERS
    waits = not claim.spec.volume_name and PROBE_ANNOTATION not in annotations
    return [claim.selected_node] if local and waits and claim.selected_node else []


def _claim_keys(item: Pod | VolumeMove) -> list[str]:
    return list(item.claim_keys)


def _controller_if_unready(pod: Pod) -> list[tuple[str, str]]:
    owner, waits = pod.controller, pod.spec.volumes and not (is_healthy(pod) or pod.status.finished)
    return [(pod.metadata.namespace, owner.uid)] if owner and waits else []


async def catch_up(*caches: Cache[Any]) -> None:
    """Wait until the caches show every write so far. One that cannot be listed would only wait."""
    await asyncio.gather(*(x.catch_up() for x in caches if x.installed and not x.forbidden))


class NodeVolumes:
    def __init__(self, caches: Caches) -> None:
        self.nodes = caches.of(ALL_NODES)
        self.claims = caches.of(ALL_CLAIMS)
        self.persistent_volumes = caches.of(ALL_PERSISTENT_VOLUMES)
        self.storages = caches.of(ALL_NODE_STORAGES)
        self.disk_volumes = caches.of(ALL_DISK_VOLUMES, optional=True)
        self.moves = caches.of(ALL_VOLUME_MOVES, optional=True)
        # Index while the caches are empty: a later index is built in one pass that never yields.
        self.pinned = self.persistent_volumes.index(node_keys_of)
        self.by_handle = self.persistent_volumes.index(_handle_of)
        self._provisioning_on = self.claims.index(_provisioning_on)
        self._moves_holding = self.moves.index(move_records.nodes_held_by)
        self._unready = caches.of(ALL_PODS).index(_controller_if_unready)
        self.lookups = StorageLookups(
            claim=self.claims.get,
            persistent_volume=self.persistent_volumes.get,
            disk_volume=self.disk_volumes.get,
            node=self.nodes.get,
            storage=self.storages.get,
            pods_using=caches.of(ALL_PODS).index(_claim_keys).__getitem__,
            moves_of=self.moves.index(_claim_keys).__getitem__,
            copies_of=self.disk_volumes.index(copied_from).__getitem__,
            is_local=volume_affinity.is_local,
        )

    def on(self, name: str) -> list[LocalVolume]:
        """Return all that would be lost with the node, and the moves that need it."""
        node = self.nodes.get(name)
        labels = node.metadata.labels if node else {}
        pvs = (pv for pin in (name, *map("=".join, labels.items())) for pv in self.pinned[pin])
        found = set(filter(None, map(self._of_pv, pvs)))
        found.update(self._logical_volumes(name))
        for claim in self._provisioning_on[name]:
            found.add(LocalVolume(claim.key, "Provisioning", claim.uid, claim.requested))
        for move in self._moves_holding[name]:
            found.add(LocalVolume(f"VolumeMove {move.name}", "VolumeMove"))
        found.update(LocalVolume(f"unreadable {x}", "Unreadable") for x in self._unreadable(name))
        return sorted(found, key=lambda volume: (volume.kind != "Claim", volume))

    def kept_on(self, name: str) -> list[LocalVolume]:
        """As `on`, without the volumes that the user has given up."""
        consent = Consent.of(self.nodes.get(name))
        return [volume for volume in self.on(name) if not consent.covers(volume)]

    def sets_on(self, name: str) -> list[VolumeSet | CannotMove]:
        """Split the node's kept volumes into the sets that move together, and the refusals."""
        kept = self.kept_on(name)
        found = movable.volume_sets(self.lookups, (x.name for x in kept if x.kind == "Claim"))
        for volume in kept:
            if text := _WITHOUT_CLAIM.get(volume.kind):
                found.append(CannotMove(text.format(volume.name), "NoClaim"))
        return found

    def why_unmovable(self, name: str) -> CannotMove | None:
        """Return what keeps the node's volumes there, unless it usually passes by itself."""
        refusals = [x for x in self.sets_on(name) if isinstance(x, CannotMove) and _lasts(x)]
        if self.moves.forbidden or not self.moves.installed:
            refusals.append(CannotMove("the operator cannot list VolumeMoves", MOVES_NOT_ENABLED))
        # Enabling moves is the remedy only if nothing else is in the way.
        return min(refusals, key=lambda x: x.reason == MOVES_NOT_ENABLED, default=None)

    def has_failed_move(self, name: str) -> bool:
        """Whether a NodeGroup's move off the node has failed, or finds no target."""
        records = filter(None, map(move_records.MoveRecord.of, self.moves))
        moves = (record.move for record in records if record.node == name)
        return any(x.status.phase == "Failed" or move_turns.has_no_target(x) for x in moves)

    def unready_replicas(self, pod: Pod) -> list[Pod]:
        """Return the pods of the same controller that have a bound PVC, and are not Ready."""
        owner = pod.controller
        others = self._unready[pod.metadata.namespace, owner.uid] if owner else []
        claims = {x.key: filter(None, map(self.claims.get, x.claim_keys)) for x in others}
        return [x for x in others if any(claim.spec.volume_name for claim in claims[x.key])]

    def _of_pv(self, pv: PersistentVolume) -> LocalVolume | None:
        reference, deletes = pv.spec.claim_ref, pv.spec.persistent_volume_reclaim_policy == "Delete"
        claim = self.claims.get(reference.key) if reference else None
        if claim and deletes and movable.is_ephemeral(claim):
            return None
        if claim and reference and reference.uid in (claim.uid, ""):
            return LocalVolume(claim.key, "Claim", claim.uid, pv.capacity)
        # With the policy Delete, its driver is about to remove it, or its PVC is too new to see.
        kind: Kind = "Transient" if reference and deletes else "PersistentVolume"
        return LocalVolume(pv.name, kind, (reference and reference.uid) or pv.uid, pv.capacity)

    def _logical_volumes(self, node: str) -> Iterator[LocalVolume]:
        """Yield the LVs that no PV names: retained ones, snapshots, and the other end of a move."""
        storage = self.storages.get(node)
        for group in storage.status.volume_groups if storage else ():
            for name in (each for each in group.volumes if not self.by_handle[each]):
                assert storage
                volume = self.disk_volumes.get(name)
                kind: Kind = "Transient"
                if volume is None:
                    # The report can still list an LV whose removal has deleted its DiskVolume.
                    kind = "LogicalVolume" if storage.status.orphans else kind
                elif not (volume.spec.removal or volume.spec.transfer):
                    kept = "LogicalVolume" if self._has_lost_its_claim(volume) else kind
                    kind = "Snapshot" if volume.spec.snapshot else kept
                yield LocalVolume(name, kind, name, group.volumes[name])

    def _has_lost_its_claim(self, volume: DiskVolume) -> bool:
        """False while a move replaces its PV, and before its first PV is made."""
        moves = self._moves_holding[volume.spec.node]
        return volume.spec.provisioned and all(move.finished for move in moves)

    def _unreadable(self, name: str) -> Iterator[str]:
        """Yield the unreadable objects that may refer to a volume on the node."""
        yield from (f"PersistentVolume {x.name}" for x in self.persistent_volumes.unreadable)
        yield from (f"claim {each.key}" for each in self.claims.unreadable.on_node(name))
        for cache in (self.nodes, self.storages):
            if cache.unreadable.get(name):
                yield f"{cache.query.resource.kind} {name}"


def _lasts(refusal: CannotMove) -> bool:
    if isinstance(refusal, CannotMoveYet):
        return refusal.reason == "NodeNotReady"
    return refusal.reason != "OverlappingMove"
