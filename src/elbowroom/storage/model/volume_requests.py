"""Validates a StorageClass's parameters and a PVC's spec, and turns them into a VolumeRequest."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import POOL_PARAMETER
from elbowroom.api.diskvolume import IoLimits
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.snapshots import SNAPSHOT_GROUP
from elbowroom.kube.objects.storage import PersistentVolumeClaim, StorageClass
from elbowroom.storage.model import io_limits
from elbowroom.storage.model.parameters import refuse_unknown

FS_TYPE_PARAMETER = "csi.storage.k8s.io/fstype"
MKFS_PARAMETER = f"{GROUP}/mkfs-options"
ROOT_MODE_PARAMETER = f"{GROUP}/root-mode"
# TopoLVM lets any user write to a volume's root folder.
TOPOLVM_ROOT_MODE = "2777"
# These carry those two parameters from the class to the node, in the PersistentVolume.
MKFS_ATTRIBUTE, ROOT_MODE_ATTRIBUTE = "mkfsOptions", "rootMode"
DEFAULT_FS_TYPE = "ext4"
# Begins the name of a snapshot's LV and DiskVolume.
SNAPSHOT_PREFIX = "snap-"

_MIB = 2**20
# Below these mkfs refuses, or leaves no room for data. None stands for raw block.
MINIMUM_SIZES = {None: 8 * _MIB, "ext4": 32 * _MIB, "btrfs": 200 * _MIB, "xfs": 300 * _MIB}
FS_TYPES = ("ext4", "xfs", "btrfs")

_PARAMETERS = (POOL_PARAMETER, FS_TYPE_PARAMETER, MKFS_PARAMETER, ROOT_MODE_PARAMETER)
_ONE_NODE_MODES = ("ReadWriteOnce", "ReadWriteOncePod")
_COPIES = (("", "PersistentVolumeClaim"), (SNAPSHOT_GROUP, "VolumeSnapshot"))


@dataclass(frozen=True)
class ClassParameters:
    pool: str
    fs_type: str
    mkfs_options: str
    root_mode: str
    # The parameters that a VolumeAttributesClass may override.
    default_limits: Mapping[str, str]

    @property
    def volume_attributes(self) -> dict[str, str]:
        """The PV's attributes for making the file system, and its default IO limits."""
        both = {MKFS_ATTRIBUTE: self.mkfs_options, ROOT_MODE_ATTRIBUTE: self.root_mode}
        return {key: value for key, value in both.items() if value} | dict(self.default_limits)


@dataclass(frozen=True, slots=True)
class VolumeRequest:
    """The space for one volume, before it is rounded up to a volume group's extents."""

    volume: str
    pool: str
    size: int
    # Set when the class allows only some nodes.
    storage_class: StorageClass | None = None
    # For a copy: the volume that it is made from, and that volume's node.
    source: str = ""
    node: str = ""
    io_limits: IoLimits | None = None

    def may_be_on(self, node: Node) -> bool:
        allowed = not self.storage_class or self.storage_class.allows(node.metadata.labels)
        return allowed and self.node in ("", node.name)


def volume_name(claim: PersistentVolumeClaim) -> str:
    """Return the name of the PVC's PV, and of its LV and DiskVolume until it is moved."""
    return f"pvc-{claim.uid}"


def volume_size(requested: int, fs_type: str | None) -> int:
    return max(requested, MINIMUM_SIZES[fs_type])


def in_extents(size: int, extent: int) -> int:
    return -(-size // extent) * extent


def checked_fs_type(fs_type: str) -> str:
    if fs_type and fs_type not in FS_TYPES:
        raise BadInput(f"file system {fs_type!r} is not one of {', '.join(FS_TYPES)}")
    return fs_type or DEFAULT_FS_TYPE


def mkfs_arguments(options: str) -> list[str]:
    """Split the options as a shell would, though no shell ever sees them."""
    try:
        return shlex.split(options)
    except ValueError as error:
        raise BadInput(f"parameter {MKFS_PARAMETER}: {error}") from None


def checked_root_mode(mode: str) -> str:
    if mode and not re.fullmatch("0?[0-7]{3,4}", mode):
        why = f'{mode!r} is not an octal mode such as "2777"'
        raise BadInput(f"parameter {ROOT_MODE_PARAMETER}: {why}")
    return mode


def parameters_of(given: Mapping[str, str]) -> ClassParameters:
    refuse_unknown(given, (*_PARAMETERS, *io_limits.PARAMETERS))
    if not given.get(POOL_PARAMETER):
        raise BadInput(f"parameter {POOL_PARAMETER} must name a DiskPool")
    mkfs_options = given.get(MKFS_PARAMETER, "")
    mkfs_arguments(mkfs_options)
    fs_type = checked_fs_type(given.get(FS_TYPE_PARAMETER, ""))
    root_mode = checked_root_mode(given.get(ROOT_MODE_PARAMETER, ""))
    limits = io_limits.checked_mutable({x: given[x] for x in io_limits.PARAMETERS if x in given})
    return ClassParameters(given[POOL_PARAMETER], fs_type, mkfs_options, root_mode, limits)


def awaits_populator(claim: PersistentVolumeClaim) -> bool:
    """Whether a volume populator fills the PVC. It does so through a plain PVC of its own."""
    source = claim.spec.data_source_ref
    return source is not None and (source.api_group, source.kind) not in _COPIES


def request_of(claim: PersistentVolumeClaim, storage_class: StorageClass) -> VolumeRequest:
    try:
        parameters = parameters_of(storage_class.parameters)
    except BadInput as error:
        raise BadInput(f"StorageClass {storage_class.name}: {error}") from None
    for mode in claim.spec.access_modes:
        if mode not in _ONE_NODE_MODES:
            raise BadInput(
                f"access mode {mode} needs shared storage, and a local volume is on one node:"
                f" use {' or '.join(_ONE_NODE_MODES)}"
            )
    if claim.spec.selector:
        raise BadInput("a claim with spec.selector can only bind a volume that exists already")
    fs_type = None if claim.spec.volume_mode == "Block" else parameters.fs_type
    size = volume_size(claim.requested, fs_type)
    restricting = storage_class if storage_class.allowed_topologies else None
    return VolumeRequest(volume_name(claim), parameters.pool, size, restricting)
