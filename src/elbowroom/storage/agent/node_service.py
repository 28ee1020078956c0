"""The CSI Node service. It reads only LVM, so it works while the API server is away."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Any

from grpc import StatusCode

from elbowroom.api.diskpool import TOPOLOGY_LABEL, topology_value
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json
from elbowroom.rpc import services
from elbowroom.rpc.services import RpcError
from elbowroom.storage.agent import health
from elbowroom.storage.agent.filesystems import Filesystems
from elbowroom.storage.agent.host import Host, Mount
from elbowroom.storage.agent.report import LogicalVolume
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from elbowroom.storage.csi import wire
from elbowroom.storage.csi.capability import fs_type_of
from elbowroom.storage.csi.identity import constant, rpc_capabilities
from elbowroom.storage.model import tags, volume_requests


def _path(text: str) -> Path:
    if not text.startswith("/"):
        raise BadInput(f"{text!r} is not an absolute path")
    return Path(text)


def _is_copy(volume: LogicalVolume) -> bool:
    return bool(tags.value(volume.tags, tags.COPY_OF))


def _suits(volume: LogicalVolume, capability: Any, fs_type: str) -> bool:
    """A copy has its source's file system, whatever its class says."""
    wanted = _is_copy(volume) or capability.mount.fs_type in ("", fs_type)
    return wanted and fs_type in volume_requests.FS_TYPES


class NodeService:
    def __init__(self, node: str, host: Host, volumes: LogicalVolumeManager) -> None:
        self._host = host
        self._volumes = volumes
        self._filesystems = Filesystems(host)
        self._running: set[asyncio.Task[Json | None]] = set()
        # Where each volume is published, with the access mode and whether read-only. A restart
        # forgets it: the kubelet is the first guard.
        self._targets: dict[str, dict[Path, tuple[int, bool]]] = {}
        topology = {"segments": {TOPOLOGY_LABEL: topology_value(node)}}
        methods = {
            "NodeGetInfo": constant(node_id=node, accessible_topology=topology),
            "NodeGetCapabilities": rpc_capabilities(
                wire.STAGE_UNSTAGE,
                wire.VOLUME_STATS,
                wire.NODE_EXPAND,
                wire.VOLUME_CONDITION,
                wire.NODE_MULTI_WRITER,
            ),
            "NodeStageVolume": self._exclusive(self._stage),
            "NodeUnstageVolume": self._exclusive(self._unstage),
            "NodePublishVolume": self._exclusive(self._publish),
            "NodeUnpublishVolume": self._exclusive(self._unpublish),
            "NodeExpandVolume": self._exclusive(self._expand),
            "NodeGetVolumeStats": self._stats,
        }
        self.service = services.GrpcService(wire.CSI, "Node", methods)

    def _exclusive(self, method: services.Method) -> services.Method:
        """One call for a volume at a time. Each runs to its end, even if its caller gives up."""

        async def locked(request: Any) -> Json | None:
            async with self._volumes.lock(request.volume_id):
                return await method(request)

        async def call(request: Any) -> Json | None:
            services.require(request, "volume_id")
            task = asyncio.create_task(locked(request))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            return await asyncio.shield(task)

        return call

    async def _stage(self, request: Any) -> None:
        services.require(request, "staging_target_path", "volume_capability")
        path, capability = _path(request.staging_target_path), request.volume_capability
        fs_type, context = fs_type_of(capability), request.volume_context
        options = volume_requests.mkfs_arguments(context.get(volume_requests.MKFS_ATTRIBUTE, ""))
        root_mode = volume_requests.checked_root_mode(
            context.get(volume_requests.ROOT_MODE_ATTRIBUTE, "")
        )
        # Fresh, because the tag decides whether to format.
        volume = await self._volume(request, fresh=True)
        is_blank = tags.BLANK in volume.tags
        if volume.active and (mount := self._mount_of(volume, path)):
            if is_blank:
                # An agent was killed while it set the root's mode.
                await self._filesystems.unmount(path)
            elif fs_type is None or not _suits(volume, capability, mount.fs_type):
                raise RpcError(
                    StatusCode.ALREADY_EXISTS, f"{volume.id} is staged as {mount.fs_type}"
                )

        async def first_use() -> None:
            if not is_blank:
                if fs_type:
                    await self._filesystems.set_apart(volume.path)
            elif fs_type:
                await self._filesystems.make(volume.path, fs_type, options)
                if root_mode:
                    await self._filesystems.set_root_mode(volume.path, fs_type, root_mode, path)
            else:
                # A raw device shows every byte, and someone else's old volume may have been there.
                await self._volumes.zero(volume)

        await self._volumes.prepare(volume, tags.FILESYSTEM if fs_type else tags.BLOCK, first_use)
        if fs_type is None:
            return
        if not self._mount_of(volume, path):
            found = await self._filesystems.type_on(volume.path)
            if found is None or not _suits(volume, capability, found):
                raise RpcError(
                    StatusCode.FAILED_PRECONDITION,
                    f"{volume.id} holds {found or 'no known file system'}, not {fs_type}."
                    " It has been used before, so it is not formatted again",
                )
            flags = capability.mount.mount_flags
            if not (is_blank or volume.in_use or "ro" in ",".join(flags).split(",")):
                await self._filesystems.check(volume.path, found)
            await self._filesystems.mount(volume.path, path, found, flags)
        if _is_copy(volume) and (mount := self._mount_of(volume, path)) and not mount.read_only:
            # It may be larger than its source.
            await self._filesystems.grow(volume.path, path, mount.fs_type)

    async def _unstage(self, request: Any) -> None:
        services.require(request, "staging_target_path")
        await self._filesystems.unmount(_path(request.staging_target_path))
        self._targets.pop(request.volume_id, None)

    async def _publish(self, request: Any) -> None:
        services.require(request, "target_path", "volume_capability", "staging_target_path")
        path, capability = _path(request.target_path), request.volume_capability
        block = fs_type_of(capability) is None
        staging = _path(request.staging_target_path)
        volume = await self._volume(request)
        prepared = self._volumes.is_prepared(volume)
        staged = self._mount_of(volume, staging) if prepared else None
        if not prepared or not (block or staged):
            # Binding the bare folder would let the pod write to the node's own disk.
            raise RpcError(StatusCode.FAILED_PRECONDITION, f"{volume.id} is not staged")
        mode = capability.access_mode.mode
        read_only = request.readonly or mode == wire.SINGLE_NODE_READER_ONLY
        targets = self._targets.setdefault(volume.handle, {})
        if mount := self._mount_of(volume, path):
            # Without a memory of the first call, the mount itself tells most of it.
            was_read_only = mount.read_only and not (staged and staged.read_only)
            if (
                targets.get(path, (mode, read_only)) != (mode, read_only)
                or (was_read_only and not read_only)
                or block == (mount.fs_type in volume_requests.FS_TYPES)
            ):
                message = f"{volume.id} is published at {path} with another access or mode"
                raise RpcError(StatusCode.ALREADY_EXISTS, message)
        elif mode == wire.SINGLE_NODE_SINGLE_WRITER and any(map(self._host.mount_at, targets)):
            raise RpcError(StatusCode.FAILED_PRECONDITION, f"{volume.id} has its one user already")
        targets[path] = (mode, read_only)
        if mount is None:
            (path.parent if block else path).mkdir(parents=True, exist_ok=True)
            if block:
                path.touch()
            await self._filesystems.bind(volume.path if block else str(staging), path)
        # A read-only bind takes two system calls, and a crash can fall between them.
        if read_only and (mount := self._mount_of(volume, path)) and not mount.read_only:
            await self._filesystems.make_read_only(path, mount.flags)

    async def _unpublish(self, request: Any) -> None:
        services.require(request, "target_path")
        path = _path(request.target_path)
        await self._filesystems.unmount(path)
        self._targets.get(request.volume_id, {}).pop(path, None)
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)

    async def _expand(self, request: Any) -> Json:
        volume, path, mount = await self._published(request, fresh=True)
        if volume.size < request.capacity_range.required_bytes:
            raise RpcError(StatusCode.OUT_OF_RANGE, f"{volume.id} has only {volume.size} bytes")
        if mount.fs_type in volume_requests.FS_TYPES:
            # The pod's own mount may be read-only.
            writable = _path(request.staging_target_path) if request.staging_target_path else path
            await self._filesystems.grow(volume.path, writable, mount.fs_type)
        return {"capacity_bytes": volume.size}

    async def _stats(self, request: Any) -> Json:
        volume, path, mount = await self._published(request, fresh=False)
        trouble = health.of_volume(volume)
        condition = {"abnormal": bool(trouble), "message": trouble.message if trouble else "whole"}
        usage: list[Json] = [{"total": volume.size, "unit": wire.BYTES}]
        if mount.fs_type in volume_requests.FS_TYPES:
            try:
                both = zip(await self._host.usage(path), (wire.BYTES, wire.INODES), strict=True)
                usage = [dataclasses.asdict(each) | {"unit": unit} for each, unit in both]
            except OSError as error:
                condition = {"abnormal": True, "message": f"{volume.id}: {error.strerror}"}
        return {"usage": usage, "volume_condition": condition}

    async def _published(self, request: Any, fresh: bool) -> tuple[LogicalVolume, Path, Mount]:
        services.require(request, "volume_id", "volume_path")
        volume, path = await self._volume(request, fresh), Path(request.volume_path)
        mount = self._mount_of(volume, path) if path.is_absolute() else None
        if mount is None:
            raise RpcError(StatusCode.NOT_FOUND, f"{volume.id} is not mounted at {path}")
        return volume, path, mount

    async def _volume(self, request: Any, fresh: bool = False) -> LogicalVolume:
        volume = await self._volumes.find(request.volume_id, fresh=fresh)
        if volume is None:
            message = f"this node has no logical volume {request.volume_id} with this cluster's tag"
            raise RpcError(StatusCode.NOT_FOUND, message)
        return volume

    def _mount_of(self, volume: LogicalVolume, path: Path) -> Mount | None:
        mount = self._host.mount_at(path)
        if mount and mount.device != self._host.device_number(volume.path):
            raise RpcError(StatusCode.ALREADY_EXISTS, f"something else is mounted at {path}")
        return mount
