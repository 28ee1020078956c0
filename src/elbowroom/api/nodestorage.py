from typing import Annotated, Literal

from msgspec import field

from elbowroom.api.common import BaseStatus, Column, CrdDefinition, doc, our_resource
from elbowroom.api.diskvolume import Layout
from elbowroom.kube.meta import Condition, Object, Struct, find_condition
from elbowroom.kube.resource import Query

# A condition of NodeStorage, DiskVolume and DiskPool: a disk is missing, or a mirror is not whole.
DEGRADED = "Degraded"


class DiskReport(Struct):
    name: Annotated[str, doc("The device, or for a missing disk its UUID.")]
    size: Annotated[int, doc("The bytes that it adds to the group.")]
    free: Annotated[int, doc("The bytes that a new volume may take.")]
    uuid: Annotated[str, doc("LVM's name for it.")] = ""
    missing: Annotated[bool, doc("LVM cannot find it, or has marked it as lost.")] = False


class ThinPoolReport(Struct):
    name: Annotated[str, doc("The thin pool's name.")]
    size: Annotated[int, doc("The bytes that it has for data.")]
    virtual_size: Annotated[int, doc("The sizes of all its volumes and snapshots together.")] = 0
    data_used: Annotated[int | None, doc("Written bytes. Absent while it is inactive.")] = None
    metadata_size: Annotated[int, doc("The bytes that it has for metadata.")] = 0
    metadata_used: Annotated[int | None, doc("The used ones of those.")] = None
    fault: Annotated[str, doc("Why it cannot be used, other than being full.")] = ""


class VolumePlacement(Struct):
    layout: Annotated[Layout, doc("How it was made.")]
    disks: Annotated[list[str], doc("Where each stripe or copy ends, and would grow.")] = []


class GroupReport(Struct):
    name: Annotated[str, doc("The volume group's name.")]
    size: Annotated[int, doc("Its size in bytes.")]
    free: Annotated[int, doc("The bytes that no logical volume has.")]
    extent_size: Annotated[int, doc("Volumes are multiples of this many bytes.", minimum=1)]
    # Reported together with `free`, so that the operator counts each LV exactly once.
    volumes: Annotated[dict[str, int], doc("The size of each of our logical volumes.")] = {}
    placements: Annotated[
        dict[str, VolumePlacement], doc("Those of them that are thin, striped or mirrored.")
    ] = {}
    disks: Annotated[list[DiskReport], doc("Its physical volumes.")] = []
    thin_pools: Annotated[list[ThinPoolReport], doc("Its thin pools.")] = []


class SkippedDisk(Struct):
    path: Annotated[str, doc("What a DiskPool's devices.paths matched.")]
    volume_group: Annotated[str, doc("The group that it would have joined.")]
    reason: Annotated[str, doc("Why it was not taken.")]


class UnmanagedVolume(Struct):
    volume_group: Annotated[str, doc("Its group.")]
    name: Annotated[str, doc("Its name in LVM.")]
    size: Annotated[int, doc("Its size in bytes.")]
    thin_pool: Annotated[str, doc("Its thin pool, if it is thin.")] = ""
    tags: Annotated[list[str], doc("Those of its tags that Elbowroom set.")] = []


class Replacement(Struct):
    id: Annotated[str, doc("New for each request.", maxLength=64)]
    volume_group: Annotated[str, doc("The group.", maxLength=127)]
    old: Annotated[str, doc("The UUID of the disk that leaves.", maxLength=64)]
    new: Annotated[str, doc("The device that takes its place.", pattern="^/dev/.", maxLength=256)]


class ReplacementStatus(Struct):
    id: Annotated[str, doc("The request that this answers.")]
    phase: Annotated[Literal["Working", "Done", "Failed"], doc("Where the agent has got to.")]
    message: Annotated[str, doc("The step, or the cause and what to do.")]


class NodeStorageSpec(Struct):
    replace: Annotated[Replacement | None, doc("Set by `elbowroom disks replace`.")] = None


class PoolSpace(Struct):
    name: Annotated[str, doc("The DiskPool.")]
    volume_group: Annotated[str, doc("The volume group that it uses on this node.")]
    size: Annotated[int, doc("The bytes that its volumes could add up to.")]
    free: Annotated[int, doc("The bytes that are neither used, promised nor reserved.")]
    obstacle: Annotated[str, doc("Why it takes no new volume here.")] = ""


class NodeStorageStatus(BaseStatus):
    volume_groups: Annotated[list[GroupReport], doc("What the agent finds in LVM.")] = []
    orphans: Annotated[
        list[str], doc("Our logical volumes that have no DiskVolume. They are kept.")
    ] = []
    pools: Annotated[list[PoolSpace], doc("The node's pools, as the operator counts them.")] = []
    size: Annotated[str, doc("All the node's pools together, rounded for reading.")] = ""
    free: Annotated[str, doc("What is free in them, rounded down.")] = ""
    skipped_disks: Annotated[list[SkippedDisk], doc("Disks that `devices` did not take.")] = []
    unmanaged: Annotated[
        list[UnmanagedVolume], doc("Logical volumes without a DiskVolume, which can be adopted.")
    ] = []
    replacement: Annotated[ReplacementStatus | None, doc("The last replacement of a disk.")] = None
    moves_enabled: Annotated[bool, doc("The agent sends and receives moved volumes.")] = False


class NodeStorage(Object):
    status: Annotated[NodeStorageStatus, doc("The node's disks.")] = field(
        default_factory=NodeStorageStatus
    )
    spec: Annotated[NodeStorageSpec, doc("What the agent is asked to do.")] = field(
        default_factory=NodeStorageSpec
    )

    @property
    def pending_replacement(self) -> Replacement | None:
        """The requested disk replacement, until it is done or has failed."""
        spec, last = self.spec.replace, self.status.replacement
        return None if spec and last and last.id == spec.id and last.phase != "Working" else spec

    @property
    def degraded(self) -> Condition | None:
        """The Degraded condition, if it is True."""
        found = find_condition(self.status.conditions, DEGRADED)
        return found if found and found.status == "True" else None


NODE_STORAGES = our_resource(NodeStorage, "nodestorages")
ALL_NODE_STORAGES = Query(NODE_STORAGES)
KIND = CrdDefinition(
    NODE_STORAGES,
    "One node's volume groups and pools, written by Elbowroom. It has the node's name.",
    (
        Column("Size", ".status.size"),
        Column("Free", ".status.free"),
        Column("Degraded", '.status.conditions[?(@.type=="Degraded")].status'),
    ),
)
