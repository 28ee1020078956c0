"""The CSI Node service. It reads only LVM, so it works while the API server is down."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from grpc import StatusCode

from elbowroom.api.diskpool import TOPOLOGY_LABEL, topology_value
from elbowroom.kube.errors import BadInput
from elbowroom.rpc import csi_pb2 as pb
from elbowroom.rpc import services
from elbowroom.rpc.services import RpcError
from elbowroom.storage.agent import health
from elbowroom.storage.agent.filesystems import Filesystems
from elbowroom.storage.agent.host import Host, Mount
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.csi.capability import fs_type_of
from elbowroom.storage.csi.identity import rpc_capabilities
from elbowroom.storage.model import tags, volume_requests

_MountedRequest = pb.NodeExpandVolumeRequest | pb.NodeGetVolumeStatsRequest
_CAPABILITIES = rpc_capabilities(
    pb.STAGE_UNSTAGE, pb.VOLUME_STATS, pb.NODE_EXPAND, pb.VOLUME_CONDITION, pb.NODE_MULTI_WRITER
)


def _path(text: str) -> Path:
    if not text.startswith("/"):
        raise BadInput(f"{text!r} is not an absolute path")
    return Path(text)


def _is_clone(lv: LogicalVolume) -> bool:
    return bool(tags.value(lv.tags, tags.COPY_OF))


def _accepts_fs(lv: LogicalVolume, capability: pb.Capability, fs_type: str) -> bool:
    """Whether the file system is acceptable. A clone has its source's, whatever was requested."""
    matches = _is_clone(lv) or capability.mount.fs_type in ("", fs_type)
    return matches and fs_type in volume_requests.FS_TYPES


def _sealed(lv: LogicalVolume) -> RpcError:
    message = f"{lv.id} is being moved to another node: see `kubectl get volumemoves`"
    return RpcError(StatusCode.FAILED_PRECONDITION, message)


class NodeService:
    def __init__(self, node: str, host: Host, volumes: LogicalVolumeManager) -> None:
        self._host = host
        self._volumes = volumes
        self._filesystems = Filesystems(host)
        self._running: set[asyncio.Task[Message | None]] = set()
        # Where each volume is published, with the access mode and whether read-only. A restart
        # forgets this, which is safe because the kubelet enforces access modes too.
        self._targets: dict[str, dict[Path, tuple[int, bool]]] = {}
        topology = pb.Topology(segments={TOPOLOGY_LABEL: topology_value(node)})
        info = pb.NodeGetInfoResponse(node_id=node, accessible_topology=topology)
        capabilities = pb.NodeGetCapabilitiesResponse(capabilities=_CAPABILITIES)
        methods = {
            "NodeGetInfo": services.constant(info),
            "NodeGetCapabilities": services.constant(capabilities),
            "NodeStageVolume": self._exclusive(self._stage),
            "NodeUnstageVolume": self._exclusive(self._unstage),
            "NodePublishVolume": self._exclusive(self._publish),
            "NodeUnpublishVolume": self._exclusive(self._unpublish),
            "NodeExpandVolume": self._exclusive(self._expand),
            "NodeGetVolumeStats": self._stats,
        }
        self.service = services.GrpcService(pb, "Node", methods)

    def _exclusive(self, method: services.Method) -> services.Method:
        """Serialize a handler's calls by volume. Each runs to its end, even if the caller quits."""

        async def locked(request: Message, volume_id: str) -> Message | None:
            async with self._volumes.lock(volume_id):
                return await method(request)

        async def call(request: Any) -> Message | None:
            services.require(request, "volume_id")
            task = asyncio.create_task(locked(request, request.volume_id))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            return await asyncio.shield(task)

        return call

    async def _stage(self, request: pb.NodeStageVolumeRequest) -> None:
        services.require(request, "staging_target_path", "volume_capability")
        path, capability = _path(request.staging_target_path), request.volume_capability
        fs_type, context = fs_type_of(capability), request.volume_context
        options = volume_requests.mkfs_arguments(context.get(volume_requests.MKFS_ATTRIBUTE, ""))
        root_mode = context.get(volume_requests.ROOT_MODE_ATTRIBUTE, "")
        root_mode = volume_requests.checked_root_mode(root_mode)
        # Read LVM again, because the blank tag decides whether to format.
        lv = await self._get_lv(request.volume_id, fresh=True)
        is_blank = tags.BLANK in lv.tags
        if tags.value(lv.tags, tags.SEALED):
            # A kubelet that restarts repeats its calls for the pods that are running.
            if self._volumes.is_prepared(lv) and (
                self._host.mount_of(lv.path) if fs_type else self._host.holders(lv.path)
            ):
                return
            raise _sealed(lv)
        if lv.active and (mount := self._mount_of(lv, path)):
            if is_blank:
                # An agent was killed while it set the root's mode.
                await self._filesystems.unmount(path)
            elif fs_type is None or not _accepts_fs(lv, capability, mount.fs_type):
                message = f"{lv.id} is staged as {mount.fs_type}"
                raise RpcError(StatusCode.ALREADY_EXISTS, message)

        async def first_use() -> None:
            if not is_blank:
                if fs_type:
                    await self._filesystems.renew_uuid(lv.path)
            elif fs_type:
                await self._filesystems.make(lv.path, fs_type, options)
                if root_mode:
                    await self._filesystems.set_root_mode(lv.path, fs_type, root_mode, path)
            else:
                # A raw device shows every byte, and someone else's old volume may have been there.
                await self._volumes.zero(lv)

        await self._volumes.prepare(lv, tags.FILESYSTEM if fs_type else tags.BLOCK, first_use)
        if fs_type is None:
            return
        if not self._mount_of(lv, path):
            found = await self._filesystems.probe_type(lv.path)
            if found is None or not _accepts_fs(lv, capability, found):
                raise RpcError(
                    StatusCode.FAILED_PRECONDITION,
                    f"{lv.id} holds {found or 'no known file system'}, not {fs_type}."
                    " It has been used before, so it is not formatted again",
                )
            flags = capability.mount.mount_flags
            if not (is_blank or lv.in_use or "ro" in ",".join(flags).split(",")):
                await self._filesystems.check(lv.path, found)
            await self._filesystems.mount(lv.path, path, found, flags)
        if _is_clone(lv) and (mount := self._mount_of(lv, path)) and not mount.read_only:
            # A clone may be larger than its source.
            await self._filesystems.expand(lv.path, path, mount.fs_type)

    async def _unstage(self, request: pb.NodeUnstageVolumeRequest) -> None:
        services.require(request, "staging_target_path")
        await self._filesystems.unmount(_path(request.staging_target_path))
        self._targets.pop(request.volume_id, None)
        await self._volumes.io_limits.release(request.volume_id)

    async def _publish(self, request: pb.NodePublishVolumeRequest) -> None:
        services.require(request, "target_path", "volume_capability", "staging_target_path")
        path, capability = _path(request.target_path), request.volume_capability
        block = fs_type_of(capability) is None
        staging = _path(request.staging_target_path)
        lv = await self._get_lv(request.volume_id)
        prepared = self._volumes.is_prepared(lv)
        sealed, published = tags.value(lv.tags, tags.SEALED), lv.active and self._mount_of(lv, path)
        if sealed and not published:
            # The kubelet would keep it staged for this pod, and so the move could not end.
            # The pods that run have mounts of their own.
            if lv.active and not block and self._mount_of(lv, staging):
                await self._filesystems.unmount(staging)
            raise _sealed(lv)
        if prepared and staging.is_dir() and not (block or sealed or self._mount_of(lv, staging)):
            # That move was rolled back, and the kubelet does not know that it must stage again.
            again = pb.NodeStageVolumeRequest(volume_id=lv.handle, staging_target_path=str(staging))
            again.volume_capability.CopyFrom(capability)
            await self._stage(again)
        staged = self._mount_of(lv, staging) if prepared else None
        if not prepared or not (block or staged or published):
            # Binding the bare folder would let the pod write to the node's own disk.
            raise RpcError(StatusCode.FAILED_PRECONDITION, f"{lv.id} is not staged")
        mode = capability.access_mode.mode
        read_only = request.readonly or mode == pb.SINGLE_NODE_READER_ONLY
        targets = self._targets.setdefault(lv.handle, {})
        if mount := self._mount_of(lv, path):
            # After a restart the first call is forgotten, but the mount shows most of it.
            was_read_only = mount.read_only and not (staged and staged.read_only)
            if (
                targets.get(path, (mode, read_only)) != (mode, read_only)
                or (was_read_only and not read_only)
                or block == (mount.fs_type in volume_requests.FS_TYPES)
            ):
                message = f"{lv.id} is published at {path} with another access or mode"
                raise RpcError(StatusCode.ALREADY_EXISTS, message)
        elif mode == pb.SINGLE_NODE_SINGLE_WRITER and any(map(self._host.mount_at, targets)):
            message = f"{lv.id} is ReadWriteOncePod, and is published for another pod"
            raise RpcError(StatusCode.FAILED_PRECONDITION, message)
        targets[path] = (mode, read_only)
        if mount is None:
            (path.parent if block else path).mkdir(parents=True, exist_ok=True)
            if block:
                path.touch()
            await self._filesystems.bind(lv.path if block else str(staging), path)
        # A read-only bind takes two system calls, and a crash can fall between them.
        if read_only and (mount := self._mount_of(lv, path)) and not mount.read_only:
            await self._filesystems.make_read_only(path, mount.flags)
        await self._volumes.io_limits.apply_stored(lv)

    async def _unpublish(self, request: pb.NodeUnpublishVolumeRequest) -> None:
        services.require(request, "target_path")
        path = _path(request.target_path)
        await self._filesystems.unmount(path)
        self._targets.get(request.volume_id, {}).pop(path, None)
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)

    async def _expand(self, request: pb.NodeExpandVolumeRequest) -> pb.NodeExpandVolumeResponse:
        lv, path, mount = await self._published(request, fresh=True)
        if lv.size < request.capacity_range.required_bytes:
            raise RpcError(StatusCode.OUT_OF_RANGE, f"{lv.id} has only {lv.size} bytes")
        if mount.fs_type in volume_requests.FS_TYPES:
            # The pod's own mount may be read-only.
            staging = _path(request.staging_target_path) if request.staging_target_path else path
            writable = staging if self._mount_of(lv, staging) else path
            await self._filesystems.expand(lv.path, writable, mount.fs_type)
        return pb.NodeExpandVolumeResponse(capacity_bytes=lv.size)

    async def _stats(self, request: pb.NodeGetVolumeStatsRequest) -> pb.NodeGetVolumeStatsResponse:
        lv, path, mount = await self._published(request, fresh=False)
        fault = health.of_volume(lv)
        condition = pb.Condition(abnormal=bool(fault), message=fault.message if fault else "whole")
        usage = [pb.Usage(total=lv.size, unit=pb.BYTES)]
        if mount.fs_type in volume_requests.FS_TYPES:
            try:
                both = zip(await self._host.usage(path), (pb.BYTES, pb.INODES), strict=True)
                usage = [pb.Usage(**dataclasses.asdict(each), unit=unit) for each, unit in both]
            except OSError as error:
                condition = pb.Condition(abnormal=True, message=f"{lv.id}: {error.strerror}")
        return pb.NodeGetVolumeStatsResponse(usage=usage, volume_condition=condition)

    async def _published(
        self, request: _MountedRequest, fresh: bool
    ) -> tuple[LogicalVolume, Path, Mount]:
        services.require(request, "volume_id", "volume_path")
        lv, path = await self._get_lv(request.volume_id, fresh), Path(request.volume_path)
        mount = self._mount_of(lv, path) if path.is_absolute() else None
        if mount is None:
            raise RpcError(StatusCode.NOT_FOUND, f"{lv.id} is not mounted at {path}")
        return lv, path, mount

    async def _get_lv(self, volume_id: str, fresh: bool = False) -> LogicalVolume:
        lv = await self._volumes.find(volume_id, fresh=fresh)
        if lv is None:
            message = f"this node has no logical volume {volume_id} with this cluster's tag"
            raise RpcError(StatusCode.NOT_FOUND, message)
        return lv

    def _mount_of(self, lv: LogicalVolume, path: Path) -> Mount | None:
        mount = self._host.mount_at(path)
        if mount and mount.device != self._host.device_number(lv.path):
            raise RpcError(StatusCode.ALREADY_EXISTS, f"something else is mounted at {path}")
        return mount
