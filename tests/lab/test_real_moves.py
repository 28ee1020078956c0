"""The operator moves volumes between two agents on real LVM, under a writer of synced records."""

import sys

import pytest

from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.volumemove import VOLUME_MOVES
from tests.support import cluster as cluster_kit
from tests.support import two_agents
from tests.support.guest import LAB, SLOWLY, slowly

pytestmark = pytest.mark.timeout(1800)

RECORDS = f"{sys.executable} -IS {LAB}/records.py"
SIZES = {"ext4": "32Mi", "xfs": "300Mi", None: "16Mi"}
# The steps of the source and of the target, after each of which its agent is killed.
THIN_SOURCE = [
    "lvcreate .* -s -n move-",
    "reserve_metadata_snap",
    "read .*/move-",
    "--addtag elbowroom.dev/sealed=",
    "read .*/pvc-",
    "lvremove .*/move-",
]
THICK_SOURCE = ["read .* 4194304", "--addtag elbowroom.dev/sealed=", "blkdiscard"]
TARGET = [
    "lvcreate .*incoming=",
    "write ",
    "--addtag elbowroom.dev/verified=",
    "--deltag elbowroom.dev/incoming=",
]


@pytest.fixture
async def agents(api_server, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_kit, "eventually", slowly)
    (tmp_path / "share").mkdir()
    api_server.start_controller_manager()
    cluster.start_operator(
        "--parts=disks", "--no-leader-elect", f"--agent-timeout-seconds={SLOWLY}"
    )
    async with two_agents.running(cluster, tmp_path / "share") as agents:
        yield agents


async def move_under_a_writer(agents, paths, source, target, kills=((), ())):
    """`paths` has each claim's file. The claims are mounted before and after."""
    cluster, sh, files = agents.cluster, agents.guest.sh, " ".join(paths.values())
    for node, steps in zip((source, target), kills, strict=True):
        await sh(f"printf %s '{chr(10).join(steps)}' >/run/{node}.kills")
    await sh(f"{RECORDS} write {files} >/run/writer.log 2>&1 & echo $! >/run/writer.pid")
    more = (
        'n=$(cat /run/records || true); while [ "$n" = "$(cat /run/records)" ]; do sleep 0.3; done'
    )
    await sh(more)
    spec = {"namespace": "default", "claims": list(paths), "toNode": target}
    move = await cluster.create(VOLUME_MOVES, {"metadata": {"generateName": "m-"}, "spec": spec})
    waiting = await cluster.until(
        VOLUME_MOVES, move.name, lambda it: it.finished or it.reason == "Unmounting"
    )
    assert not waiting.finished, waiting.message

    for each in waiting.status.volumes:
        await cluster.until(DISK_VOLUMES, each.source, lambda it: it.status.transfer.stop_seconds)
    # The sources are sealed, and these records can arrive only with the final pass.
    await sh(f"""{more}; {more}; pid=$(cat /run/writer.pid); kill $pid
        while [ -e /proc/$pid/fd/0 ]; do sleep 0.1; done; test ! -s /run/writer.log""")
    for claim in paths:
        await agents.unmount(claim)
    moved = await cluster.until(VOLUME_MOVES, move.name, lambda it: it.finished)
    assert moved.status.phase == "Succeeded", moved.message
    assert await sh("cat /run/n1.kills /run/n2.kills") == ""
    for claim in paths:
        assert (await agents.volume(claim)).volume_attributes["node"] == target
        await agents.mount(claim)
    assert int(await sh(f"{RECORDS} check {files}")) >= 3

    expected = {f"{x.spec.volume_group}/{x.name}" for x in await cluster.all(DISK_VOLUMES)}
    found = (await sh("lvs --noheadings -o lv_full_name -S lv_name!=tp")).split()
    assert set(found) == expected
    for line in (await sh("dmsetup status --target thin-pool")).splitlines():
        assert " - rw " in line, "a metadata snapshot is held"


@pytest.mark.root
async def test_every_acknowledged_record_arrives(agents):
    pools = ("thick", "thin")
    claims = [await agents.claim(pool, *each) for pool in pools for each in SIZES.items()]
    paths = {claim: await agents.mount(claim) for claim in claims}
    await move_under_a_writer(agents, paths, "n1", "n2")
    # The thin volumes add up to more than a third of the pool, and must have stayed sparse.
    assert float(await agents.guest.sh("lvs --noheadings -o data_percent thin-n2/tp")) < 5


@pytest.mark.node
async def test_every_acknowledged_record_arrives_with_a_kill_at_each_step(agents):
    for pool, steps in (("thin", THIN_SOURCE), ("thick", THICK_SOURCE)):
        claims = [await agents.claim(pool, *each) for each in SIZES.items()]
        await agents.guest.sh("rm -f /run/records")
        paths = {claim: await agents.mount(claim) for claim in claims}
        await move_under_a_writer(agents, paths, "n1", "n2", (steps, TARGET))
