"""Runs an agent on each simulated machine that has disks, and mounts its pods' volumes."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from elbowroom.api.diskpool import DRIVER
from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolume, PersistentVolumeClaim
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.disks.mounter import Mounter, registered
from elbowroom.sandbox.machines.registration import VOLUME_GROUPS
from elbowroom.storage.agent import main as agent
from elbowroom.storage.agent.registration import registration_socket
from elbowroom.storage.model import resizing

_RESTART_SECONDS = 1

log = structlog.get_logger()


class NotMountable(errors.Failure):
    pass


def machine_folder(state: Path, node: str) -> Path:
    """Return the node's state folder. It goes by name, so a recreated Node finds its disks."""
    name = node if len(node) < 24 else hashlib.sha256(node.encode()).hexdigest()[:20]
    return state / "nodes" / name


class DiskMachines:
    def __init__(
        self, client: Client, caches: Caches, events: Recorder, on_ready: Callable[[str], None]
    ) -> None:
        self._client = client
        self._events = events
        self._on_ready = on_ready
        self._claims = caches.of(storage.ALL_CLAIMS)
        self._volumes = caches.of(storage.ALL_PERSISTENT_VOLUMES)
        self._machines: dict[str, asyncio.Task[None]] = {}
        self._mounters: dict[str, Mounter] = {}
        self._expansion = Controller("simulated-growth", self._expand, workers=4)

    async def run(self) -> None:
        try:
            with self._claims.subscribed(self._on_claim):
                await self._expansion.run()
        finally:
            for machine in self._machines.values():
                machine.cancel()

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if old and not new and (machine := self._machines.get(old.name)):
            machine.cancel()
        if new and not old and VOLUME_GROUPS in new.metadata.annotations:
            earlier = self._machines.get(new.name)
            self._machines[new.name] = asyncio.create_task(self._keep_running(new, earlier))

    async def mount(self, pod: Pod) -> None:
        """Mount the pod's volumes, or raise. Other drivers' volumes count as mounted."""
        ours = []
        for source in pod.spec.volumes:
            name = pod.claim_name(source)
            volume = self._volume_of(self._claims.get(f"{pod.metadata.namespace}/{name}"))
            if volume is None:
                raise NotMountable(f"claim {name} is not bound")
            if volume.spec.csi and volume.spec.csi.driver == DRIVER:
                claim = source.persistent_volume_claim
                ours.append((volume, bool(claim and claim.read_only) or volume.spec.csi.read_only))
        if ours:
            if pod.spec.node_name not in self._mounters:
                raise NotMountable(f"driver {DRIVER} is not registered on the node")
            await self._mounters[pod.spec.node_name].mount(pod.uid, ours)
            for key in pod.claim_keys:
                self._on_claim(None, self._claims.get(key))

    async def unmount(self, node: str, pod_uid: str) -> None:
        if mounter := self._mounters.get(node):
            await mounter.unmount(pod_uid)

    def _volume_of(self, claim: PersistentVolumeClaim | None) -> PersistentVolume | None:
        bound = claim and claim.status.phase == "Bound"
        return self._volumes.get(claim.spec.volume_name) if claim and bound else None

    def _on_claim(self, _: object, new: PersistentVolumeClaim | None) -> None:
        if new and resizing.state_of(new) == resizing.NODE_PENDING:
            self._expansion.queue.add(new.key)

    async def _expand(self, key: str) -> float | None:
        claim = self._claims.get(key)
        volume = self._volume_of(claim)
        if not claim or not volume or resizing.state_of(claim) != resizing.NODE_PENDING:
            return None
        if volume.capacity <= claim.capacity:
            # The cache has yet to see the PersistentVolume grow.
            return 0.1
        for mounter in [each for each in self._mounters.values() if each.is_mounted(volume)]:
            await mounter.expand(volume)
            others = [x for x in claim.status.conditions if x.type not in resizing.ALL_CONDITIONS]
            status = {
                "capacity": volume.spec.capacity,
                "conditions": others,
                "allocatedResourceStatuses": None,
            }
            await self._client.patch(
                CLAIMS, claim, {"status": status}, subresource="status", if_unchanged=True
            )
            message = "the file system has grown"
            self._events.normal(CLAIMS, claim, "FileSystemResizeSuccessful", message)
        return None

    async def _keep_running(self, node: Node, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        structlog.contextvars.bind_contextvars(node=node.name)
        # Through the working directory, because a socket's path may have only 107 bytes.
        folder = machine_folder(Path("/proc/self/cwd"), node.name)
        folder.mkdir(parents=True, exist_ok=True)
        groups = msgspec.json.decode(node.metadata.annotations[VOLUME_GROUPS], type=dict[str, int])
        host = SimulatedHost(groups, folder / "disks.json")
        settings = agent.AgentSettings(node.name, folder, move_address="127.0.0.1")
        while True:
            registration_socket(folder).unlink(missing_ok=True)
            with contextlib.suppress(errors.Failure):
                running = agent.run(self._client, host, settings)
                await tasks.first(running, self._serve(node, folder))
            log.warning("starting the agent again")
            await asyncio.sleep(_RESTART_SECONDS)

    async def _serve(self, node: Node, folder: Path) -> None:
        async with registered(self._client, node, folder) as mounter:
            self._mounters[node.name] = mounter
            try:
                self._on_ready(node.name)
                await asyncio.Event().wait()
            finally:
                del self._mounters[node.name]
