"""The kubelet's side of CSI on one node: registration, mounts and file system expansion."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.storage import CSI_NODES, PersistentVolume
from elbowroom.rpc import csi_pb2, registration_pb2, services
from elbowroom.storage.agent.registration import registration_socket


class Mounter:
    def __init__(self, call: services.Caller, folder: Path) -> None:
        self._call = call
        self._folder = folder
        # By volume handle: the UIDs of the pods that have it mounted.
        self._users: dict[str, set[str]] = {}
        # The same for the pods that want it, which keep it staged even if publishing has failed.
        self._wanted: dict[str, set[str]] = {}
        self._lock = asyncio.Lock()

    def is_mounted(self, volume: PersistentVolume) -> bool:
        return volume.spec.csi is not None and volume.spec.csi.volume_handle in self._users

    async def mount(self, pod: str, volumes: Sequence[tuple[PersistentVolume, bool]]) -> None:
        """Stage and publish each PV for the pod. Each comes with whether it is read-only."""
        async with self._lock:
            for volume, readonly in volumes:
                assert volume.spec.csi
                handle = volume.spec.csi.volume_handle
                if pod in self._users.get(handle, ()):
                    continue
                fields = self._names(handle) | {"volume_capability": _capability(volume)}
                context = volume.spec.csi.volume_attributes
                self._wanted.setdefault(handle, set()).add(pod)
                await self._call("NodeStageVolume", volume_context=context, **fields)
                path = self._target(pod, handle)
                await self._call("NodePublishVolume", target_path=path, readonly=readonly, **fields)
                self._users.setdefault(handle, set()).add(pod)

    async def unmount(self, pod: str) -> None:
        async with self._lock:
            for handle in [each for each, pods in self._wanted.items() if pod in pods]:
                target = self._target(pod, handle)
                await self._call("NodeUnpublishVolume", volume_id=handle, target_path=target)
                if self._wanted[handle] == {pod}:
                    await self._call("NodeUnstageVolume", **self._names(handle))
                for pods_by_handle in (self._users, self._wanted):
                    if rest := pods_by_handle.pop(handle, set()) - {pod}:
                        pods_by_handle[handle] = rest

    async def expand(self, volume: PersistentVolume) -> None:
        assert volume.spec.csi
        handle = volume.spec.csi.volume_handle
        await self._call(
            "NodeExpandVolume",
            volume_path=self._target(min(self._users[handle]), handle),
            capacity_range={"required_bytes": volume.capacity},
            **self._names(handle),
        )

    def _names(self, handle: str) -> Json:
        return {"volume_id": handle, "staging_target_path": str(self._folder / "staging" / handle)}

    def _target(self, pod: str, handle: str) -> str:
        return str(self._folder / "pods" / f"{pod}-{handle}")


def _capability(volume: PersistentVolume) -> Json:
    assert volume.spec.csi
    mount = {"fs_type": volume.spec.csi.fs_type, "mount_flags": volume.spec.mount_options}
    access: Json = {"block": {}} if volume.spec.volume_mode == "Block" else {"mount": mount}
    return access | {"access_mode": {"mode": csi_pb2.SINGLE_NODE_MULTI_WRITER}}


@contextlib.asynccontextmanager
async def registered(client: Client, node: Node, folder: Path) -> AsyncIterator[Mounter]:
    """Wait for the plugin's socket, and write the CSINode and labels as a kubelet does."""
    socket = registration_socket(folder)
    while not socket.exists():
        await asyncio.sleep(0.02)
    async with services.calling(socket, registration_pb2, "Registration") as registration:
        plugin = await registration("GetInfo")
        async with services.calling(plugin.endpoint, csi_pb2, "Node") as call:
            info = await call("NodeGetInfo")
            labels = dict(info.accessible_topology.segments)
            driver = {"name": plugin.name, "nodeID": info.node_id, "topologyKeys": list(labels)}
            names = {"name": node.name, "ownerReferences": [NODES.owner(node)]}
            await client.apply(CSI_NODES, {"metadata": names, "spec": {"drivers": [driver]}})
            await client.patch(NODES, node, {"metadata": {"labels": labels}})
            await registration("NotifyRegistrationStatus", plugin_registered=True)
            yield Mounter(call, folder)
