"""`kill -9` of either process at any step neither leaks nor loses a volume."""

import asyncio
from pathlib import Path

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CAPACITIES
from elbowroom.rpc import csi_pb2, services
from elbowroom.storage.model.tags import BLANK
from tests.support import disks
from tests.support.disks import GIB, bound, submit
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

EXAMPLES = Path(__file__).parents[3] / "examples"


async def run_volume_lifecycle(cluster, own):
    """Two claims of one pod are made, used, grown and deleted."""
    await submit(cluster, "p", "1Gi", "2Gi", nodeName=own.name)
    names = [await bound(cluster, each) for each in ("p-0", "p-1")]
    assert sorted(own.volumes) == sorted(names)
    staging = {
        "volume_id": names[0],
        "staging_target_path": str(own.settings.kubelet_dir / "staged"),
    }
    capability = {"mount": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}}

    async def kubelet(method, **fields):
        async def done():
            async with services.calling(own.settings.socket, csi_pb2, "Node") as call:
                try:
                    return [await call(method, **staging, **fields)]
                except services.RpcError:
                    return None

        await eventually(done)

    await kubelet("NodeStageVolume", volume_capability=capability)
    own.volumes[names[0]].content = "precious"
    await kubelet("NodeUnstageVolume")
    await kubelet("NodeStageVolume", volume_capability=capability)
    await cluster.client.patch(
        CLAIMS, await cluster.client.get(CLAIMS, "p-0", "default"), disks.request("3Gi")
    )
    await cluster.until(PERSISTENT_VOLUMES, names[0], lambda x: x.capacity == 3 * GIB)
    assert (own.volumes[names[0]].size, own.volumes[names[0]].content) == (3 * GIB, "precious")
    await kubelet("NodeUnstageVolume")

    await cluster.kubectl("delete", "pod", "p", "--force")
    await cluster.kubectl("delete", "pvc", "--all")
    for name in names:
        await cluster.until_gone(PERSISTENT_VOLUMES, name)
        await cluster.until_gone(DISK_VOLUMES, name)
    assert (own.volumes, own.host.lvm.groups["ssd"].residue) == ({}, "")
    assert len([x for x in own.host.ran("lvcreate") if BLANK in x]) == 2


async def test_the_agent_dies_before_and_after_every_command(cluster, operator, own, monkeypatch):
    monkeypatch.setattr(services, "_STOP_SECONDS", 0)
    deaths, restarts = set(), []

    async def restart():
        await own.kill()
        own.start()

    def dying(moment):
        async def once(command):
            if (moment, command) not in deaths:
                deaths.add((moment, command))
                if not restarts or restarts[-1].done():
                    restarts.append(asyncio.create_task(restart()))
                raise asyncio.CancelledError

        return once

    own.host.before, own.host.after = dying("before"), dying("after")
    await run_volume_lifecycle(cluster, own)
    await restarts[-1]
    programs = {command[1] if command[0] == "lvm" else command[0] for _, command in deaths}
    assert programs >= {
        "lvcreate",
        "mkfs.ext4",
        "lvchange",
        "mount",
        "lvextend",
        "blkdiscard",
        "lvremove",
    }


async def test_the_operator_dies_with_each_write_unanswered(cluster, own, proxy):
    """Each of its writes lands, and the process is killed before it learns so."""
    kills = []

    async def keep_killing():
        while True:
            write = proxy.swallow_reply("POST|PATCH|DELETE", "/(diskvolumes|persistentvolume)")
            operator = cluster.start_operator(
                "--parts=disks", "--no-leader-elect", kubeconfig=proxy.kubeconfig
            )
            await eventually(lambda write=write: write.statuses, seconds=200)
            operator.kill()
            kills.append(write.hits[0])

    killer = asyncio.create_task(keep_killing())
    try:
        await run_volume_lifecycle(cluster, own)
    finally:
        killer.cancel()
    assert len(kills) >= 8


async def test_the_example_roles_are_enough(cluster, ssd, short_folder):
    for name in ("operator-rbac.yaml", "disk-rbac.yaml"):
        assert (await cluster.kubectl("apply", "-f", EXAMPLES / name)).code == 0
    operator = cluster.start_operator(
        "--parts=disks", kubeconfig=await cluster.kubeconfig_of("elbowroom")
    )
    async with connect(
        Credentials(await cluster.kubeconfig_of("elbowroom-agent")), "agent"
    ) as client:
        own = disks.OwnAgent(cluster, short_folder, client=client)
        await own.register()
        own.start()
        try:
            await run_volume_lifecycle(cluster, own)
        finally:
            await own.kill()
    assert await cluster.all(STORAGE_CAPACITIES)
    assert "forbidden" not in operator.log.read_text()
