"""The host's side of tests/lab/guest.py: the agent on real LVM, with the test as its kubelet."""

import contextlib
import itertools
import json
import signal
import sys
from pathlib import Path

import yaml

from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, STORAGE_CLASSES
from elbowroom.rpc import csi_pb2
from elbowroom.sandbox.processes import Process
from tests.support import disks
from tests.support.waiting import eventually

LAB = Path(__file__).parents[1] / "lab"
SLOWLY = 900


async def slowly(probe, what, seconds=0):
    """Poll slowly: the guest is emulated, and eager polling would only take its processor."""
    return await eventually(probe, what, max(seconds, SLOWLY), every=0.3)


class Guest:
    def __init__(self, cluster, folder, seconds=1800, port=None):
        """`port` is all that the guest can reach, and must lead to the API server."""
        self.cluster, self.folder, self._numbers = cluster, folder, itertools.count()
        port = port or cluster.plane.port
        config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= {
            "server": f"https://10.0.2.100:{port}",
            "tls-server-name": "127.0.0.1",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        env = {"LVM_VM_SHARE": str(folder), "LVM_VM_PORT": str(port)}
        env["LVM_VM_TIMEOUT"] = str(seconds)
        command = [LAB / "lvm-vm", sys.executable, "-P", LAB / "guest.py", folder]
        self.process = Process("guest", command, folder, env)

    @contextlib.asynccontextmanager
    async def running(self, with_agent=True):
        if with_agent:
            self.start_agent(rescan_seconds=10)
        self.process.start()
        try:
            yield self
        finally:
            self.process.signal(signal.SIGTERM)
            await eventually(lambda: self.process.exit_code is not None)
            print(self.process.log.read_text()[-6000:])

    def start_agent(self, rescan_seconds):
        """Start the agent. Each rescan takes seconds of the guest's one processor."""
        self._write("agent", {"rescan_seconds": rescan_seconds})

    def _write(self, name, content):
        (self.folder / "request").write_text(json.dumps(content))
        (self.folder / "request").rename(self.folder / name)

    async def _request(self, **request):
        number = next(self._numbers)
        self._write(f"{number}.ask", request)
        answer = self.folder / f"{number}.answer"
        await slowly(lambda: self.process.check() or answer.exists(), str(request))
        reply = json.loads(answer.read_text())
        print(request, reply)
        assert "error" not in reply, reply["error"]
        return reply["out"].strip()

    async def sh(self, script):
        return await self._request(script=script)

    async def call(self, method, socket=None, **fields):
        """Call a CSI Node service: the agent's, unless another socket is named."""
        return await self._request(method=method, socket=socket, fields=fields)

    async def csi(self, method, volume, **fields):
        names = {"volume_id": volume, "staging_target_path": f"/run/{volume}"}
        if method == "NodeGetVolumeStats":
            names.pop("staging_target_path")
        return await self.call(method, **names | fields)

    async def stage(self, volume):
        capability = {"mount": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}
        await self.csi("NodeStageVolume", volume, volume_capability=capability)

    async def mounted(self, claim, size, storage_class, **spec):
        await self.cluster.create(CLAIMS, disks.claim(claim, size, storage_class, **spec))
        await self.cluster.create(PODS, disks.pod(claim, claim, nodeName="guest"))
        volume = await disks.bound(self.cluster, claim)
        await self.stage(volume)
        return volume

    async def fill(self, folder, mebibytes=4):
        await self.sh(
            f"dd if=/dev/urandom of=/run/{folder}/data bs=1M count={mebibytes} conv=fsync"
        )
        return await self.checksum(folder)

    async def checksum(self, folder):
        """Return the SHA-256 of the data on disk, bypassing the page cache."""
        summed = await self.sh(
            f"dd if=/run/{folder}/data of=/run/read bs=1M iflag=direct; sha256sum /run/read"
        )
        return summed.split()[0]

    async def pool(self, name, paths, **spec):
        entry = {"name": name, "nodeSelector": {}, "devices": {"paths": [paths]}}
        await self.cluster.create(DISK_POOLS, disks.pool(name, "", volumeGroups=[entry], **spec))
        await self.cluster.create(STORAGE_CLASSES, disks.storage_class(name, name))

    async def succeeds(self, *arguments):
        result = await self.cluster.elbowroom("disks", *arguments, "--yes")
        print(result.out, result.err)
        assert result.code == 0
