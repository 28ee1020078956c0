"""Checks a CSI volume capability."""

from elbowroom.kube.errors import BadInput
from elbowroom.rpc import csi_pb2 as pb
from elbowroom.storage.model.volume_requests import checked_fs_type

_WRITERS = (pb.SINGLE_NODE_WRITER, pb.SINGLE_NODE_SINGLE_WRITER, pb.SINGLE_NODE_MULTI_WRITER)


def fs_type_of(capability: pb.Capability) -> str | None:
    """Return the file system type, or None for raw block. Raise if no local volume can serve."""
    if capability.access_mode.mode not in (*_WRITERS, pb.SINGLE_NODE_READER_ONLY):
        raise BadInput("a local volume is on one node, so only SINGLE_NODE access modes work")
    if capability.HasField("block"):
        return None
    if not capability.HasField("mount"):
        raise BadInput("a volume capability needs block or mount")
    return checked_fs_type(capability.mount.fs_type)
