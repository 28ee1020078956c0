from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import field

from elbowroom.api.common import (
    GROUP,
    IMMUTABLE,
    BaseStatus,
    Column,
    CrdDefinition,
    ReadyReporting,
    doc,
    our_resource,
    rule,
)
from elbowroom.kube.meta import Struct
from elbowroom.kube.resource import Query

# `IfUnused` rolls back an unfinished provisioning, and keeps an LV that was ever used.
Removal = Literal["Always", "IfUnused"]
Phase = Literal["Pending", "Ready", "Failed", "Lost", "Removing", "Removed"]
TransferRole = Literal["Source", "Target"]
# Waiting: for the peer. Copying: while the pod runs. Synced: the final pass may be asked for.
# Sealed: the source is still mounted or open. Finishing: the final pass. Failed is final.
TransferPhase = Literal["Waiting", "Copying", "Synced", "Sealed", "Finishing", "Done", "Failed"]

# Reasons of the Ready condition on which the operator acts.
GROWTH_FAILED = "GrowthFailed"
HOLDS_DATA = "HoldsData"
CREATE_FAILED = "CreateFailed"
ADOPTION_FAILED = "AdoptionFailed"
DISOWNED = "Disowned"
# A condition of a volume with IO limits: whether its node enforces them.
IO_LIMITED = "IOLimited"

# An annotation: the SpecChange, as JSON, that the operator's next write to the DiskVolume makes.
PENDING_CHANGE = f"{GROUP}/pending-change"

_SET_ONCE = rule("oldSelf == '' || self == oldSelf", "cannot be changed")


class ClaimName(Struct):
    namespace: Annotated[str, doc("The claim's namespace.")]
    name: Annotated[str, doc("The claim's name.")]
    uid: Annotated[str, doc("The claim's UID.")] = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Layout(Struct, frozen=True):  # type: ignore[misc]
    thin_pool: Annotated[str, doc("The thin pool, for a thin volume.")] = ""
    stripes: Annotated[int, doc("The disks that it is spread over.", minimum=1)] = 1
    stripe_size: Annotated[int, doc("The bytes that go to one disk in turn.")] = 0
    copies: Annotated[int, doc("More than one for RAID1.", minimum=1)] = 1

    @property
    def legs(self) -> int:
        """The number of stripes times copies. If there are several, each needs its own disk."""
        return self.stripes * self.copies


LINEAR = Layout()


class IoLimits(Struct, frozen=True):  # type: ignore[misc]
    read_iops: Annotated[int, doc("Reads per second. 0 is no limit.", minimum=0)] = 0
    write_iops: Annotated[int, doc("Writes per second. 0 is no limit.", minimum=0)] = 0
    read_bytes_per_second: Annotated[int, doc("Bytes read. 0 is no limit.", minimum=0)] = 0
    write_bytes_per_second: Annotated[int, doc("Bytes written. 0 is no limit.", minimum=0)] = 0


class Adoption(Struct):
    logical_volume: Annotated[str, doc("Its name in LVM, which stays.", maxLength=127)]
    volume_mode: Annotated[str, doc("Filesystem or Block.")] = "Filesystem"
    undo: Annotated[bool, doc("The order to take our tags off it again.")] = False


class Transfer(Struct):
    """One end of the copy that a VolumeMove makes."""

    move: Annotated[str, doc("The VolumeMove's UID.", maxLength=63)]
    role: Annotated[TransferRole, doc("Whether this volume is read or written.")]
    peer: Annotated[str, doc("The DiskVolume at the other end.", maxLength=253)]
    peer_certificate: Annotated[
        str, doc("The only certificate that is accepted, from the peer's status.", maxLength=4096)
    ] = ""
    peer_address: Annotated[
        str, doc("For a source: the address in the target's status.", maxLength=64)
    ] = ""
    final: Annotated[
        bool,
        doc(
            "For a source: refuse new mounts, and send the last changes once it is closed."
            " Only removing the transfer undoes this."
        ),
    ] = False
    max_bytes_per_second: Annotated[
        int, doc("For a source: the most that it sends. 0 is no limit.", minimum=0)
    ] = 0


class TransferStatus(Struct):
    move: Annotated[str, doc("The VolumeMove's UID.")]
    phase: Annotated[TransferPhase, doc("Where the agent has got to.")] = "Waiting"
    message: Annotated[str, doc("Why it waits, or why it failed.")] = ""
    stalled_since: Annotated[
        datetime | None, doc("Set while the source retries after an error.")
    ] = None
    certificate: Annotated[
        str, doc("For this transfer alone. Its key is only in the agent's memory.")
    ] = ""
    address: Annotated[str, doc("For a target: the IP address and port of its agent.")] = ""
    copied_bytes: Annotated[int, doc("For a source: the bytes that have been copied.")] = 0
    total_bytes: Annotated[int, doc("The same, with those that are known to remain.")] = 0
    bytes_per_second: Annotated[int, doc("For a source: the speed of its first pass.")] = 0
    stop_seconds: Annotated[
        int | None, doc("For a source that is Synced: an estimate of the final pass.")
    ] = None
    seal: Annotated[
        str,
        doc(
            "A source gets a random value when it begins to refuse mounts. A target shows the same"
            " value once it is a verified copy of the closed source."
        ),
    ] = ""


class DiskVolumeSpec(Struct):
    node: Annotated[
        str,
        doc(
            "The node that has the logical volume. Empty until the operator confirms the create.",
            _SET_ONCE,
            maxLength=253,
        ),
    ]
    pool: Annotated[str, doc("The DiskPool that it came from.")]
    volume_group: Annotated[str, doc("The LVM volume group.", IMMUTABLE, maxLength=127)]
    size: Annotated[int, doc("The bytes that are promised to it.", minimum=0)]
    claim: Annotated[ClaimName | None, doc("The claim that it was made for.")] = None
    provisioned: Annotated[
        bool, doc("It has been handed to its user, so if it goes missing it is not made again.")
    ] = False
    removal: Annotated[
        Removal | None, doc("The operator's order to wipe and remove the logical volume.")
    ] = None
    leftover: Annotated[
        str,
        doc(
            "The name of a volume that a silent agent may have made before its claim went"
            " elsewhere. The node takes no new volume until the agent has cleared it away.",
            IMMUTABLE,
            maxLength=127,
        ),
    ] = ""
    layout: Annotated[Layout, doc("How to make it. If absent, thick and linear.")] = LINEAR
    source: Annotated[str, doc("The volume that it is a copy of.", maxLength=253)] = ""
    snapshot: Annotated[bool, doc("It is a read-only copy, and is never mounted.")] = False
    adopt: Annotated[Adoption | None, doc("It existed before, and is taken over.")] = None
    watched_size: Annotated[
        int, doc("Set while its claim grows by itself: the size that the claim has reached.")
    ] = 0
    transfer: Annotated[Transfer | None, doc("Set while a VolumeMove copies it.")] = None
    persistent_volume: Annotated[
        str, doc("Its PersistentVolume, if that has another name, as after a move.", maxLength=253)
    ] = ""

    io_limits: Annotated[
        IoLimits | None,
        doc("From its StorageClass and VolumeAttributesClass. If absent, the LV keeps its own."),
    ] = None


class SpecChange(Struct):
    """A merge patch of a DiskVolumeSpec."""

    node: str = ""
    size: int = 0
    removal: Removal | None = None


class DiskVolumeStatus(BaseStatus):
    phase: Annotated[Phase, doc("Where the agent has got to.")] = "Pending"
    size: Annotated[int, doc("The logical volume's size in bytes.")] = 0
    capacity: Annotated[str, doc("The same, rounded for reading.")] = ""
    used_percent: Annotated[
        int | None, doc("How full its file system is, if spec.watchedSize asks.")
    ] = None
    made: Annotated[datetime | None, doc("When a snapshot was taken.")] = None
    transfer: Annotated[TransferStatus | None, doc("The answer to spec.transfer.")] = None


class DiskVolume(ReadyReporting, kw_only=True):
    spec: Annotated[DiskVolumeSpec, doc("What the operator asks of the node's agent.")]
    status: Annotated[DiskVolumeStatus, doc("What the agent found.")] = field(
        default_factory=DiskVolumeStatus
    )

    @property
    def status_is_current(self) -> bool:
        """Whether the agent has observed the current generation."""
        return self.status.observed_generation == self.metadata.generation

    @property
    def pending_change(self) -> SpecChange | None:
        """The SpecChange in the annotation. An unreadable one is not the operator's, so is None."""
        text = self.metadata.annotations.get(PENDING_CHANGE)
        try:
            return msgspec.json.decode(text, type=SpecChange) if text else None
        except (msgspec.DecodeError, RecursionError):
            return None

    @property
    def intended_node(self) -> str:
        """spec.node, or the node that a write in flight would set. Empty if that was cancelled."""
        return self.spec.node or (self.pending_change or SpecChange()).node

    @property
    def transfer_status(self) -> TransferStatus | None:
        """status.transfer, unless it is left from another move."""
        asked, found = self.spec.transfer, self.status.transfer
        return found if asked and found and asked.move == found.move else None

    def is_verified_copy_of(self, source: "DiskVolume") -> bool:
        """Whether this target equals the source, which has refused mounts ever since."""
        ours, theirs = self.transfer_status, source.transfer_status
        if ours is None or theirs is None or ours.move != theirs.move:
            return False
        return ours.phase == "Done" and ours.seal == theirs.seal != ""


def copied_from(volume: DiskVolume) -> list[str]:
    """Return the source of a snapshot or a clone, as an index key."""
    return [volume.spec.source] if volume.spec.source else []


DISK_VOLUMES = our_resource(DiskVolume, "diskvolumes")
ALL_DISK_VOLUMES = Query(DISK_VOLUMES)
KIND = CrdDefinition(
    DISK_VOLUMES,
    "The record of one logical volume, written by Elbowroom. Deleting it deletes no data.",
    (
        Column("Node", ".spec.node"),
        Column("Pool", ".spec.pool"),
        Column("Size", ".status.capacity"),
        Column("Namespace", ".spec.claim.namespace"),
        Column("Claim", ".spec.claim.name"),
        Column("Group", ".spec.volumeGroup", wide=True),
    ),
    selectable=(".spec.node",),
)
