"""The operator and the commands on the host, and the agent on real LVM in a guest.

The test stands in for the kubelet. Every step ends with the checksum that it began with.
"""

import pytest

from elbowroom.api.diskpool import DISK_POOLS, TOPOLOGY_LABEL
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from elbowroom.sandbox.processes import Process, python_module
from tests.support import cluster as cluster_kit
from tests.support import disks, foreign_kinds
from tests.support.guest import SLOWLY, Guest, slowly

pytestmark = [pytest.mark.root, pytest.mark.timeout(1800)]


@pytest.fixture
async def guest(api_server, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_kit, "eventually", slowly)
    (tmp_path / "share").mkdir()
    async with Guest(cluster, tmp_path / "share").running() as guest:
        api_server.start_controller_manager()
        await foreign_kinds.install(cluster)
        await cluster.create(
            NODES, {"metadata": {"name": "guest", "labels": {TOPOLOGY_LABEL: "guest"}}}
        )
        cluster.start_operator(
            "--parts=disks", "--no-leader-elect", f"--agent-timeout-seconds={SLOWLY}"
        )
        await api_server.until_controllers_run(cluster.client)
        yield guest


async def test_no_byte_changes(cluster, guest, proxy):
    await guest.pool("ssd", "/dev/vda", thin={"pool": "tp", "sizePercent": 50})
    await guest.pool("safe", "/dev/vd[bc]", raid1={})
    await cluster.until(DISK_POOLS, "ssd", lambda it: it.status.free.endswith("Mi"))
    await an_adoption_is_killed_resumed_and_undone(cluster, guest, proxy)
    await a_plain_volume_is_adopted_retired_and_found_as_an_orphan(cluster, guest)
    await a_snapshot_is_restored_and_a_claim_grows_by_itself(cluster, guest)
    await a_mirror_loses_a_disk_and_gets_another(cluster, guest)


async def an_adoption_is_killed_resumed_and_undone(cluster, guest, proxy):
    await cluster.create(STORAGE_CLASSES, foreign_kinds.topolvm_class("old"))
    name, lv = await foreign_kinds.topolvm_volume(cluster, "guest", "data", "32Mi", "old")
    await guest.sh(f"""lvcreate -n {lv} -V 32m -T ssd/tp; mkfs.ext4 -q /dev/ssd/{lv}
        mkdir /run/old; mount /dev/ssd/{lv} /run/old""")
    checksum = await guest.fill("old")
    await guest.sh("umount /run/old")
    await cluster.until(NODE_STORAGES, "guest", lambda it: it.status.unmanaged)
    before = await cluster.client.get(PERSISTENT_VOLUMES, name)

    # The worst moment: the old PersistentVolume is gone, and the new one is not there yet.
    creation = proxy.hold("POST", "/persistentvolumes")
    adopt = ("adopt", "--from=topolvm")
    doomed = python_module("elbowroom", "disks", *adopt, "-y", f"--kubeconfig={proxy.kubeconfig}")
    command = Process("adopt", doomed, guest.folder)
    command.start()
    try:
        await slowly(lambda: creation.hits or command.check(), "the adoption")
    finally:
        command.kill()
    await cluster.until(CLAIMS, "data", lambda it: it.status.phase == "Lost", "default")

    await guest.succeeds(*adopt)
    await guest.stage(await disks.bound(cluster, "data"))
    assert await guest.checksum(name) == checksum
    await guest.csi("NodeUnstageVolume", name)
    await guest.succeeds(*adopt, "--undo")
    assert await disks.bound(cluster, "data") == name
    assert (await cluster.client.get(PERSISTENT_VOLUMES, name)).spec == before.spec
    assert (
        await guest.sh(f"lvs --noheadings -o lv_tags ssd/{lv}; mount /dev/ssd/{lv} /run/old") == ""
    )
    assert await guest.checksum("old") == checksum


async def a_plain_volume_is_adopted_retired_and_found_as_an_orphan(cluster, guest):
    await guest.sh("""lvcreate -n plain -V 32m -T ssd/tp; mkfs.ext4 -q /dev/ssd/plain
        mkdir /run/plain; mount /dev/ssd/plain /run/plain""")
    checksum = await guest.fill("plain")
    await guest.sh("umount /run/plain")
    await cluster.until(
        NODE_STORAGES, "guest", lambda it: "plain" in [each.name for each in it.status.unmanaged]
    )
    await guest.succeeds("adopt", "--node=guest", "--lv=ssd/plain", "--claim=default/plain")
    name = await disks.bound(cluster, "plain")
    await guest.succeeds("retire", "guest")
    await cluster.until_gone(CLAIMS, "plain", "default")
    await cluster.until(NODE_STORAGES, "guest", lambda it: "ssd/plain" in it.status.orphans)
    await guest.succeeds("adopt", "--from=orphans")
    await cluster.create(CLAIMS, disks.claim("plain", "32Mi"))
    assert await disks.bound(cluster, "plain") == name
    await guest.stage(name)
    assert await guest.checksum(name) == checksum


async def a_snapshot_is_restored_and_a_claim_grows_by_itself(cluster, guest):
    source = await guest.mounted("source", "32Mi", "ssd")
    first = await guest.fill(source)
    await foreign_kinds.snapshot_of(cluster, "s", source)
    second = await guest.fill(source, 16)
    restored = await guest.mounted(
        "copy", "32Mi", "ssd", dataSource=foreign_kinds.from_snapshot("s")
    )
    assert await guest.checksum(restored) == first != second

    policy = (
        "elbowroom.dev/grow-at=50%",
        "elbowroom.dev/grow-by=32Mi",
        "elbowroom.dev/grow-limit=1Gi",
    )
    await cluster.kubectl("annotate", "pvc", "source", *policy)
    await cluster.until(PERSISTENT_VOLUMES, source, lambda it: it.capacity == 64 * 2**20)
    await guest.csi("NodeExpandVolume", source, volume_path=f"/run/{source}")
    assert int(await guest.sh(f"df -m --output=size /run/{source} | tail -1")) > 50
    assert await guest.checksum(source) == second


async def a_mirror_loses_a_disk_and_gets_another(cluster, guest):
    def pull(disk):
        return guest.sh(f"echo 1 >/sys/block/{disk}/device/../remove")

    mirror = await guest.mounted("mirror", "32Mi", "safe")
    checksum = await guest.fill(mirror)
    await guest.sh(f"until lvs -o sync_percent safe/{mirror} | grep -q 100.00; do :; done")
    await pull("vdb")
    await cluster.event("mirror", "VolumeDegraded", "lacks one of its copies")
    await cluster.until(NODE_STORAGES, "guest", lambda it: it.degraded)
    stats = await guest.csi("NodeGetVolumeStats", mirror, volume_path=f"/run/{mirror}")
    assert ("abnormal: true" in stats, await guest.checksum(mirror)) == (True, checksum)
    await guest.succeeds("replace", "guest", "/dev/vdb", "/dev/vdd")
    await cluster.until(NODE_STORAGES, "guest", lambda it: not it.degraded)
    # Only the new disk is left.
    await pull("vdc")
    assert await guest.checksum(mirror) == checksum
