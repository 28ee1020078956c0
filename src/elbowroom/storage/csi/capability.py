from typing import Any

from elbowroom.kube.errors import BadInput
from elbowroom.storage.csi import wire
from elbowroom.storage.model.volume_requests import checked_fs_type


def fs_type_of(capability: Any) -> str | None:
    """None for raw block. Raises for what a local volume cannot do."""
    if capability.access_mode.mode not in wire.ONE_NODE_MODES:
        raise BadInput("a local volume is on one node, so only SINGLE_NODE access modes work")
    if capability.HasField("block"):
        return None
    if not capability.HasField("mount"):
        raise BadInput("a volume capability needs block or mount")
    return checked_fs_type(capability.mount.fs_type)
