"""What the operator knows of one VolumeMove, and the record that commits it to the switch.

A move is committed by one write: the annotation SWITCH on its first target. A roll-back begins with
a write to the same DiskVolume, and both carry a resourceVersion. So exactly one of the two lands,
whichever leader sent it and however late. The annotation holds all that the switch needs, so the
switch is completed even if the VolumeMove is deleted by force.
"""

from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from elbowroom.api.common import GROUP
from elbowroom.api.diskvolume import DiskVolume, TransferStatus
from elbowroom.api.volumemove import TAINT_PREFIX, MovedVolume, VolumeMove, VolumeMoveStatus
from elbowroom.cluster.movable import CannotMove
from elbowroom.kube.meta import ObjectMeta
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim
from elbowroom.storage.model.persistent_volume import handle_of

SWITCH = f"{GROUP}/switch"
# An annotation of a PV that has been moved: the volume handle that it had before.
MOVED_FROM = f"{GROUP}/moved-from"
# The stages in which the first target has that annotation.
RECORDED = ("Switching", "Releasing")
COMMITTED = (*RECORDED, "Cleaning")


@dataclass(frozen=True)
class VolumeState:
    entry: MovedVolume
    claim: PersistentVolumeClaim | None
    pv: PersistentVolume | None
    source: DiskVolume | None
    target: DiskVolume | None

    @property
    def sending(self) -> TransferStatus | None:
        return self.source.transfer_status if self.source else None

    @property
    def receiving(self) -> TransferStatus | None:
        return self.target.transfer_status if self.target else None

    @property
    def is_switched(self) -> bool:
        return self.pv is not None and handle_of(self.pv) == [self.entry.target]


@dataclass(frozen=True)
class MoveState:
    move: VolumeMove
    volumes: list[VolumeState]
    # The pods that use the PVCs, unless they have finished.
    pods: list[Pod]
    from_node: Node | None
    to_node: Node | None
    # Before the commit: why the move could not be started now.
    refusal: CannotMove | None = None
    # During the stop: another pod waits for the source node, because it has a volume there.
    source_is_needed: bool = False
    # The time since the stop began, in multiples of the operator's agent timeout.
    stopping_for: float = 0

    @property
    def pods_on_source(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.spec.node_name == self.move.status.from_node]

    @property
    def progress(self) -> VolumeMoveStatus:
        """The move's status, with the bytes that the agents have reported."""
        status = self.move.status
        # The final pass of a thick volume counts every byte a second time.
        if status.stage != "Copying":
            return status
        copied = total = 0
        for each in self.volumes:
            sent = each.sending
            copied += sent.copied_bytes if sent else 0
            counted = sent and sent.phase not in ("Waiting", "Failed")
            total += sent.total_bytes if sent and counted else each.entry.size
        return replace(status, copied_bytes=copied, total_bytes=total)

    @property
    def is_tainted(self) -> bool:
        return self.from_node is not None and self.move.uid in tainted_by(self.from_node)


def target_name(claim: PersistentVolumeClaim, move: VolumeMove) -> str:
    """Return a name that no earlier volume of this PVC has had, even on the same node."""
    return f"pvc-{claim.uid}-{move.uid[:8]}"


def moved_from(pv: PersistentVolume) -> list[str]:
    """Return the PV's volume handle before its last move, as an index key."""
    former = pv.metadata.annotations.get(MOVED_FROM)
    return [former] if former and handle_of(pv) else []


def tainted_by(node: Node) -> list[str]:
    """Return the UIDs of the moves whose taint the node has."""
    keys = (taint.key for taint in node.spec.taints)
    return [key.removeprefix(TAINT_PREFIX) for key in keys if key.startswith(TAINT_PREFIX)]


def switch_record(move: VolumeMove) -> str | None:
    """Return the annotation SWITCH that the move's first target should have."""
    if move.status.stage not in RECORDED:
        return None
    names = ObjectMeta(move.name, uid=move.uid)
    status = replace(move.status, conditions=[], observed_generation=0)
    spec = replace(move.spec, candidate_nodes=[])
    return msgspec.json.encode(VolumeMove(names, spec=spec, status=status)).decode()


def recorded_move(volume: DiskVolume) -> VolumeMove | None:
    """Return the move in the annotation. An unreadable one is not the operator's, so is None."""
    text = volume.metadata.annotations.get(SWITCH)
    try:
        return msgspec.json.decode(text, type=VolumeMove) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


def current_move(stored: VolumeMove | None, recorded: VolumeMove | None) -> VolumeMove | None:
    """Return the move as it really stands: a commit counts before the status shows it."""
    if stored is None or recorded is None:
        return stored or recorded
    if stored.finished or stored.status.stage in COMMITTED:
        return stored
    return replace(stored, status=replace(recorded.status, conditions=stored.status.conditions))


def moves_of(volume: DiskVolume) -> list[str]:
    """Return the UIDs of the moves that have marked the DiskVolume, as index keys."""
    transfer, recorded = volume.spec.transfer, recorded_move(volume)
    return ([transfer.move] if transfer else []) + ([recorded.uid] if recorded else [])


def switching_volumes(volume: DiskVolume) -> list[str]:
    """Return the sources and targets that the DiskVolume's annotation names, as index keys."""
    recorded = recorded_move(volume)
    entries = recorded.status.volumes if recorded else ()
    return [name for each in entries for name in (each.source, each.target)]
