"""Simulated machines whose disks live in the harness, and whose agents are processes."""

import asyncio
import contextlib
import inspect
import json
import operator
import pickle
import random

import grpc

from elbowroom.kube import errors
from elbowroom.rpc.services import RpcError
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.disks.machines import DiskMachines
from elbowroom.sandbox.disks.mounter import registered
from elbowroom.sandbox.machines.kubelets import Kubelets
from elbowroom.sandbox.machines.registration import VOLUME_GROUPS
from elbowroom.sandbox.processes import Process
from tests.chaos.agent import HOST_SOCKET, folder_of

_READS = {"fullreport", "lvs", "blkid"}
# A real command takes a while, which gives a kill the chance to land inside it.
_COMMAND_SECONDS = 0.08
_RETRY_SECONDS = 0.3


class Machine:
    def __init__(self, name, groups, kubeconfig, logs, release):
        self.name = name
        self.host = SimulatedHost(groups)
        self.refusals = []
        # Set when a command that changes the machine begins.
        self.busy = asyncio.Event()
        self.powered = False
        self._kubeconfig, self._logs = kubeconfig, logs
        self.install(release)

    def install(self, release):
        """Replace the agent with that release's."""
        if self.powered:
            self.agent.kill()
        command = *release.agent, self.name, self._kubeconfig
        self.agent = Process(f"agent-{self.name}", command, self._logs, release.environment)
        if self.powered:
            self.agent.start()

    @contextlib.asynccontextmanager
    async def running(self):
        folder = folder_of(self.name)
        folder.mkdir(parents=True, exist_ok=True)
        server = await asyncio.start_unix_server(self._answer, folder / HOST_SOCKET)
        self.agent.start()
        self.powered = True
        try:
            yield folder
        finally:
            self.powered = False
            self.agent.kill()
            server.close()
            for path in list(self.host.mounts):
                await self.host.run("umount", path)

    def mounted(self, handle):
        """The volume as a pod has it."""
        for target, mount in self.host.mounts.items():
            if "/pods/" in target and target.endswith(handle):
                return self.host.lvm.volume_at(mount.device)
        return None

    def published(self):
        """The node, group and name of each volume that a pod has."""
        devices = {x.device for target, x in self.host.mounts.items() if "/pods/" in target}
        volumes = filter(None, map(self.host.lvm.volume_at, devices))
        return {(self.name, *volume.path.split("/")[-2:]) for volume in volumes}

    async def _answer(self, reader, writer):
        """A command runs to its end even if the agent that began it has been killed."""
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            method, arguments = pickle.loads(await reader.read())
            if method == "run" and _READS.isdisjoint(arguments[:2]):
                self.busy.set()
                await asyncio.sleep(random.uniform(0, _COMMAND_SECONDS))
            try:
                result = operator.attrgetter(method)(self.host)(*arguments)
                reply = await result if inspect.isawaitable(result) else result, None
            except (errors.Failure, OSError) as error:
                if "insufficient" in str(error).lower():
                    self.refusals.append(f"{self.name}: {' '.join(arguments)}")
                reply = None, (type(error), error.args, vars(error))
            writer.write(pickle.dumps(reply))


class _Disks(DiskMachines):
    def __init__(self, new_machine, *arguments):
        super().__init__(*arguments)
        self._new_machine = new_machine

    async def _keep_running(self, node, earlier):
        groups = json.loads(node.metadata.annotations[VOLUME_GROUPS])
        if (machine := self._new_machine(node.name, groups)) is None:
            return
        async with machine.running() as folder:
            while True:
                with contextlib.suppress(errors.Failure):
                    await self._serve(node, folder)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _serve(self, node, folder):
        async with registered(self._client, node, folder) as mounter:
            mounter._call = _insisting(mounter._call)
            self._mounters[node.name] = mounter
            try:
                self._on_ready(node.name)
                await asyncio.Event().wait()
            finally:
                del self._mounters[node.name]


def _insisting(call):
    """A kubelet never forgets a call whose outcome it does not know."""

    async def insist(method, **fields):
        while True:
            try:
                return await call(method, **fields)
            except RpcError as error:
                if error.code != grpc.StatusCode.UNAVAILABLE:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    return insist


class KubeletsOfMachines(Kubelets):
    def __init__(self, client, caches, new_machine):
        super().__init__(client, caches)
        self._disks = _Disks(new_machine, client, caches, self._events, self._remount)
