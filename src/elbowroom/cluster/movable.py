"""Decides which PVCs must move together, and why they cannot be moved."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from elbowroom.api.diskpool import DRIVER, is_ours
from elbowroom.api.diskvolume import DiskVolume
from elbowroom.api.nodestorage import NodeStorage
from elbowroom.api.volumemove import MAX_CLAIMS, USED_WITH, VolumeMove
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim

EPHEMERAL = "EphemeralVolume"


class CannotMove(ConditionError):
    """A move is refused."""


class CannotMoveYet(CannotMove):
    """A move must wait, for something that usually passes by itself."""


@dataclass(frozen=True)
class StorageLookups:
    """Finds objects by key or name, in caches or in lists."""

    claim: Callable[[str], PersistentVolumeClaim | None]
    persistent_volume: Callable[[str], PersistentVolume | None]
    disk_volume: Callable[[str], DiskVolume | None]
    node: Callable[[str], Node | None]
    storage: Callable[[str], NodeStorage | None]
    # Both by a PVC's key.
    pods_using: Callable[[str], Iterable[Pod]]
    moves_of: Callable[[str], Iterable[VolumeMove]]
    # The snapshots and clones of a DiskVolume, by its name.
    copies_of: Callable[[str], Iterable[DiskVolume]]
    # Whether another driver's PV is tied to one node.
    is_local: Callable[[PersistentVolume], bool]


@dataclass(frozen=True)
class BoundVolume:
    claim: PersistentVolumeClaim
    pv: PersistentVolume
    disk_volume: DiskVolume


@dataclass(frozen=True)
class VolumeSet:
    """Volumes on one node that can be moved together, and the pods that use them."""

    node: str
    volumes: list[BoundVolume]
    pods: list[Pod]


def recorded_with(find: StorageLookups, key: str) -> list[str]:
    """Return the PVCs that this one names in its annotation `used-with`."""
    if (claim := find.claim(key)) is None:
        return []
    names = claim.metadata.annotations.get(USED_WITH, "").split(",")[:MAX_CLAIMS]
    return [f"{claim.metadata.namespace}/{name}" for name in names if name]


def used_with(find: StorageLookups, key: str) -> list[str]:
    """Return the other PVCs that a pod uses with this one, or that the last pod did.

    A pod's ephemeral volumes are left out: its replacement gets new ones. The record of an earlier
    pod counts if each PVC names the other, until both have pods again.
    """
    pods = _pods_using(find, key)
    found = {
        f"{pod.metadata.namespace}/{name}"
        for pod in pods
        for source in pod.spec.volumes
        if not source.ephemeral and (name := pod.claim_name(source))
    }
    for other in recorded_with(find, key):
        if key in recorded_with(find, other) and not (pods and _pods_using(find, other)):
            found.add(other)
    return sorted(found - {key})


def together(find: StorageLookups, keys: Iterable[str]) -> tuple[list[str], list[Pod]]:
    """Return these PVCs with the other local ones that are used with them, and their pods.

    A PVC of ours that is on another node is left out, so that these can be moved to that node.
    """
    claims = list(dict.fromkeys(keys))
    nodes = {_node_of(find, key) or "" for key in claims}
    seen = set(claims)
    for key in claims:
        for other in set(used_with(find, key)) - seen:
            seen.add(other)
            node = _node_of(find, other)
            if node is not None and (node in nodes or "" in (node, *nodes)):
                claims.append(other)
    pods = {pod.uid: pod for key in claims for pod in _pods_using(find, key)}
    return sorted(claims), sorted(pods.values(), key=lambda pod: pod.name)


def volume_set(
    find: StorageLookups, keys: Iterable[str], move: VolumeMove | None = None
) -> VolumeSet:
    """Return what moves with these PVCs, or raise CannotMove. `move` is the one that asks."""
    claims, pods = together(find, keys)
    for key in claims:
        for other in find.moves_of(key):
            if not other.finished and (move is None or _goes_before(other, move)):
                message = f"claim {key} is being moved by VolumeMove {other.name}: wait for that"
                raise CannotMove(message, "OverlappingMove")
    volumes = [_bound_volume(find, key) for key in claims]
    nodes = sorted({each.disk_volume.spec.node for each in volumes})
    if nodes[1:]:
        message = f"the claims are on different nodes, {wording.listed(nodes)}: use separate moves"
        raise CannotMove(message, "DifferentNodes")
    for pod in pods:
        if pod.spec.node_name and not pod.terminating and pod.controller is None:
            raise CannotMove(
                f"pod {pod.key} has no controller, so nothing would start it again:"
                " delete it, move its claims, and create it again",
                "BarePod",
            )
    for each in volumes:
        _check_volume(find, each)
    check_node(find, nodes[0])
    for each in volumes:
        _check_settled(find, each)
    return VolumeSet(nodes[0], volumes, pods)


def volume_sets(find: StorageLookups, keys: Iterable[str]) -> list[VolumeSet | CannotMove]:
    """Split PVCs, such as all of a node's, into the sets that move together, or their refusals."""
    results: list[VolumeSet | CannotMove] = []
    seen: set[str] = set()
    for key in sorted(keys):
        if key not in seen:
            seen.update(together(find, [key])[0])
            try:
                results.append(volume_set(find, [key]))
            except CannotMove as refusal:
                results.append(refusal)
    return results


def check_node(find: StorageLookups, name: str) -> None:
    """Raise CannotMove unless the node can send and receive volumes."""
    node, storage = find.node(name), find.storage(name)
    if node is None:
        raise CannotMove(f"node {name} does not exist", "NodeNotFound")
    if storage is None or not storage.status.moves_enabled:
        raise CannotMove(
            f"moves are not enabled on the agent of node {name}:"
            " set disks.moves.enabled=true in the chart",
            "MovesNotEnabled",
        )
    if not node.ready:
        message = f"node {name} is not Ready, and a move needs its agent"
        raise CannotMoveYet(message, "NodeNotReady")


def is_ephemeral(claim: PersistentVolumeClaim) -> bool:
    return claim.controller is not None and claim.controller.kind == "Pod"


def _goes_before(other: VolumeMove, move: VolumeMove) -> bool:
    """Whether `other` keeps the PVC: a move that has started does, or else the older."""
    if other.uid == move.uid or move.status.stage:
        return False
    return bool(other.status.stage) or other.creation_order < move.creation_order


def _pods_using(find: StorageLookups, key: str) -> list[Pod]:
    return [pod for pod in find.pods_using(key) if not pod.status.finished]


def _node_of(find: StorageLookups, key: str) -> str | None:
    """Return the node of a PVC's volume: empty if it is not known, None if it is not local."""
    claim = find.claim(key)
    pv = find.persistent_volume(claim.spec.volume_name) if claim else None
    if pv is None or not (is_ours(pv) or find.is_local(pv)):
        return None
    volume = find.disk_volume(pv.spec.csi.volume_handle) if pv.spec.csi else None
    return volume.spec.node if volume else ""


def _bound_volume(find: StorageLookups, key: str) -> BoundVolume:
    claim = find.claim(key)
    if claim is None:
        raise CannotMove(f"claim {key} does not exist", "ClaimNotFound")
    pv = find.persistent_volume(claim.spec.volume_name)
    if claim.terminating or (pv and pv.terminating):
        raise CannotMove(f"claim {key}, or its PersistentVolume, is being deleted", "ClaimDeleted")
    if not (pv and pv.spec.claim_ref and pv.spec.claim_ref.uid == claim.uid):
        raise CannotMove(f"claim {key} is not bound, so it has no volume to move", "ClaimNotBound")
    if not (pv.spec.csi and is_ours(pv)):
        whose = f"driver {pv.spec.csi.driver}" if pv.spec.csi else "another kind of storage"
        message = f"claim {key} has a volume of {whose}, and only those of {DRIVER} can be moved"
        raise CannotMove(message, "OtherDriver")
    if is_ephemeral(claim):
        message = f"claim {key} is an ephemeral volume, which is deleted with its pod"
        raise CannotMove(message, EPHEMERAL)
    volume = find.disk_volume(pv.spec.csi.volume_handle)
    if volume is None or not volume.spec.node:
        raise CannotMoveYet(f"the DiskVolume of claim {key} is being rebuilt", "VolumeNotReady")
    return BoundVolume(claim, pv, volume)


def _check_volume(find: StorageLookups, bound: BoundVolume) -> None:
    key, volume = bound.claim.key, bound.disk_volume
    if volume.status.phase not in ("Pending", "Ready") or volume.spec.removal:
        raise CannotMove(f"claim {key} cannot be read: {volume.message}", "VolumeLost")
    copies = find.copies_of(volume.name)
    if snapshots := sorted({x.name for x in copies if x.spec.snapshot and not x.spec.removal}):
        raise CannotMove(
            f"claim {key} has {wording.counted(len(snapshots), 'snapshot')}, which cannot be"
            f" moved: delete its VolumeSnapshots ({_named(snapshots)})",
            "HasSnapshots",
        )


def _named(snapshots: Sequence[str]) -> str:
    return f"DiskVolume{'s' if snapshots[1:] else ''} {wording.listed(snapshots, 3)}"


def _check_settled(find: StorageLookups, bound: BoundVolume) -> None:
    key, volume = bound.claim.key, bound.disk_volume
    if volume.status.phase != "Ready" or not volume.spec.provisioned:
        message = f"the agent on node {volume.spec.node} has yet to report claim {key}"
        raise CannotMoveYet(message, "VolumeNotReady")
    if volume.pending_change or max(volume.spec.size, bound.pv.capacity) > volume.status.size:
        raise CannotMoveYet(f"claim {key} is being expanded", "Resizing")
    if any(x.status.phase == "Pending" and not x.spec.removal for x in find.copies_of(volume.name)):
        raise CannotMoveYet(f"claim {key} is being cloned", "Cloning")
