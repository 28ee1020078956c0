"""The host's side of tests/lab/agents.py: two nodes on real LVM, with the pools `thick` and `thin`.

The caller stands in for their kubelets.
"""

import asyncio
import contextlib
import sys

from elbowroom.api.diskpool import DISK_POOLS, DRIVER, TOPOLOGY_LABEL
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube import tasks
from elbowroom.kube.meta import utc_now
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import (
    CLAIMS,
    PERSISTENT_VOLUMES,
    SELECTED_NODE,
    STORAGE_CLASSES,
)
from elbowroom.rpc import csi_pb2
from tests.lab.vm_node import slowly
from tests.support import disks
from tests.support.guest import LAB, Guest

DISKS = {"n1": {"thick": "a", "thin": "b"}, "n2": {"thick": "c", "thin": "d"}}


class TwoAgents:
    def __init__(self, cluster, guest):
        self.cluster, self.guest = cluster, guest

    async def start(self):
        cluster, folder = self.cluster, self.guest.folder
        for node in DISKS:
            names = {"name": node, "labels": {TOPOLOGY_LABEL: node}}
            status = {"conditions": [{"type": "Ready", "status": "True"}]}
            made = await cluster.create(NODES, {"metadata": names, "status": status})
            await cluster.client.patch(NODES, made, {"spec": {"taints": None}})
        for pool, spec in (("thick", {}), ("thin", {"thin": {"pool": "tp", "overcommit": 10}})):
            # The two nodes share a kernel, so their groups need different names.
            groups = [
                {
                    "name": f"{pool}-{node}",
                    "nodeSelector": {"matchLabels": {TOPOLOGY_LABEL: node}},
                    "devices": {"paths": [f"/dev/vd{letters[pool]}"]},
                }
                for node, letters in DISKS.items()
            ]
            await cluster.create(DISK_POOLS, disks.pool(pool, "", volumeGroups=groups, **spec))
        await self.guest.sh(f"""touch /run/n1.kills /run/n2.kills
            {sys.executable} -P {LAB}/agents.py {folder} >{folder}/agents.log 2>&1 &""")

        def is_built(storage):
            groups = storage.status.volume_groups
            return len(groups) == 2 and any(each.thin_pools for each in groups)

        for node in DISKS:
            await cluster.until(NODE_STORAGES, node, is_built)

    async def keep_ready(self):
        while True:
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": utc_now()}
            for node in await self.cluster.all(NODES):
                patch = {"status": {"conditions": [ready]}}
                await self.cluster.client.patch(NODES, node, patch, subresource="status")
            await asyncio.sleep(10)

    async def claim(self, pool, fs_type, size):
        """Provision a claim on n1, and return its name. With no `fs_type`, it is a raw volume."""
        name, mode = f"{pool}-{fs_type or 'block'}", "Filesystem" if fs_type else "Block"
        await self.cluster.create(STORAGE_CLASSES, disks.storage_class(name, pool, fs_type))
        claim = disks.claim(name, size, name, volumeMode=mode)
        claim["metadata"]["annotations"] = {SELECTED_NODE: "n1"}
        await self.cluster.create(CLAIMS, claim)
        return name

    async def volume(self, claim):
        name = await disks.bound(self.cluster, claim)
        return (await self.cluster.client.get(PERSISTENT_VOLUMES, name)).spec.csi

    async def mount(self, claim):
        """Mount it where its PV says, and return the file or device that a pod would write."""
        csi = await self.volume(claim)
        access = {"mount": {"fs_type": csi.fs_type}} if csi.fs_type else {"block": {}}
        fields = {
            "volume_capability": access | {"access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}
        }
        fields["staging_target_path"] = f"/run/staged/{claim}"
        await self._call(csi, "NodeStageVolume", **fields)
        await self._call(csi, "NodePublishVolume", target_path=f"/run/pod/{claim}", **fields)
        return f"/run/pod/{claim}" + ("/file" if csi.fs_type else "")

    async def unmount(self, claim):
        csi = await self.volume(claim)
        await self._call(csi, "NodeUnpublishVolume", target_path=f"/run/pod/{claim}")
        await self._call(csi, "NodeUnstageVolume", staging_target_path=f"/run/staged/{claim}")

    async def _call(self, csi, method, **fields):
        socket = f"/run/{csi.volume_attributes['node']}/plugins/{DRIVER}/csi.sock"

        async def answered():
            try:
                await self.guest.call(method, socket, volume_id=csi.volume_handle, **fields)
            except AssertionError as error:
                # A test may have just killed the agent. A kubelet, too, would call again.
                if "failed to connect" not in str(error) and "Socket closed" not in str(error):
                    raise
                return False
            return True

        await slowly(answered, method)


@contextlib.asynccontextmanager
async def running(cluster, folder):
    async with Guest(cluster, folder).running(with_agent=False) as guest:
        try:
            agents = TwoAgents(cluster, guest)
            async with tasks.background(agents.keep_ready()):
                await agents.start()
                yield agents
        finally:
            print((folder / "agents.log").read_text()[-8000:])
