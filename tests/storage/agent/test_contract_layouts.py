"""Thin, striped and mirrored volumes and their copies, on the simulated machine and real LVM."""

import pytest
from grpc import StatusCode

from elbowroom.api.diskpool import Thin, VolumeGroup
from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent import reporter
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.model import thin
from elbowroom.storage.model.pools import Pool, empty_report
from elbowroom.storage.model.volume_group_space import NodePool, VolumeGroupSpace
from elbowroom.storage.model.volume_requests import MINIMUM_SIZES
from tests.support import agent_rig
from tests.support.agent_rig import MIB, SECRET, A, B, refused

rig = agent_rig.rig

THIN = Layout(thin_pool="tp")
THICK = {
    "linear": LINEAR,
    "striped": Layout(stripes=2, stripe_size=2**17),
    "mirrored": Layout(copies=2),
}


async def reported(rig):
    report = await rig.volumes.lvm.report(fresh=True)
    return reporter.group_report(report, "vg", rig.volumes.ours(report))


@pytest.mark.parametrize("kind", THICK)
async def test_an_lv_takes_the_predicted_space_and_expands_without_stale_data(rig, kind):
    layout = THICK[kind]
    if layout.legs > 1:
        await rig.groups.join("vg", B)
    expected = VolumeGroupSpace.of(await reported(rig))
    volume = await rig.create("a", 8 * MIB, layout)
    expected.take(layout, 8 * MIB)
    assert (volume.layout, VolumeGroupSpace.of(await reported(rig))) == (layout, expected)

    target = await rig.use("a", None)
    rig.machine.write(target, "mine")
    for disk in volume.legs or [A]:
        await rig.leave_stale_data(disk)
    await rig.volumes.expand(await rig.find("a"), 16 * MIB)
    assert (await rig.total_bytes("a"), rig.machine.read(target)) == (16 * MIB, "mine")
    expected.take(layout, 8 * MIB, volume.legs)
    report = await reported(rig)
    assert (VolumeGroupSpace.of(report), (await rig.find("a")).legs) == (expected, volume.legs)

    largest = expected.largest(NodePool.of(report, layout, 0, 1))
    with pytest.raises(CommandFailed, match="nsufficient"):
        await rig.create("b", largest + MIB, layout)
    assert (await rig.create("b", largest, layout)).size == largest


async def test_an_interrupted_expansion_holds_no_space_and_is_finished_later(rig, monkeypatch):
    async def cut_off(volume):
        raise Failure("killed")

    await rig.create("a", 8 * MIB)
    target = await rig.use("a", None)
    rig.machine.write(target, "mine")
    await rig.leave_stale_data(A)
    before = await reported(rig)
    with monkeypatch.context() as patch, pytest.raises(Failure, match="killed"):
        patch.setattr(rig.volumes, "zero", cut_off)
        await rig.volumes.expand(await rig.find("a"), 16 * MIB)
    assert await reported(rig) == before
    await rig.volumes.expand(await rig.find("a"), 16 * MIB)
    assert (await rig.total_bytes("a"), rig.machine.read(target)) == (16 * MIB, "mine")
    assert list((await rig.volumes.lvm.report()).volumes) == ["vg/a"]


@pytest.mark.parametrize("fs_type", ["ext4", "xfs", "btrfs", None])
async def test_a_restored_snapshot_has_the_earlier_data_and_outlives_its_source(rig, fs_type):
    await rig.groups.ensure_thin_pool("vg", Thin("tp"))
    size = MINIMUM_SIZES[fs_type]
    await rig.create("a", size, THIN)
    source = await rig.use("a", fs_type)
    rig.machine.write(source, SECRET)
    await rig.volumes.copy("a", "vg", "snap", size, None, snapshot=True)
    rig.machine.write(source, SECRET[::-1])
    await rig.volumes.copy("snap", "vg", "restored", size, "default/restored", snapshot=False)
    await rig.volumes.expand(await rig.find("restored"), 2 * size)

    # Its class asks for another file system, and it is still not formatted.
    restored = await rig.use("restored", fs_type and "ext4")
    assert (rig.machine.read(restored), rig.machine.read(source)) == (SECRET, SECRET[::-1])
    assert await rig.total_bytes("restored") > await rig.total_bytes("a") + 0.8 * size
    assert (await rig.group()).thin_pools["tp"].virtual_size == 4 * size
    if fs_type is None:
        assert "snapshot" in await refused(StatusCode.INTERNAL, rig.stage("snap", None))
        await rig.unmount("a")
        for name in ("a", "snap"):
            await rig.volumes.remove(await rig.find(name))
        assert rig.machine.read(restored) == SECRET


async def test_a_thin_pool_is_made_as_planned_fills_up_and_grows_with_its_group(rig):
    wanted = Thin("tp", size_percent=3)
    await rig.volumes.lvm.create("vg", "theirs", 8 * MIB, [])
    await rig.groups.ensure_thin_pool("vg", wanted)
    assert not (await rig.group()).thin_pools
    await rig.lvm("lvremove -f vg/theirs")
    await rig.groups.ensure_thin_pool("vg", wanted)
    planned = empty_report(Pool("p", (VolumeGroup("vg"),), thin=wanted), "vg", 1024 * MIB)
    group = await rig.group()
    assert (group.size, group.free) == (planned.size, planned.free)
    assert group.thin_pools["tp"].size == planned.thin_pools[0].size == 12 * MIB

    await rig.create("a", 32 * MIB, THIN)
    target = await rig.use("a", None)
    assert thin.near_full((await rig.group()).thin_pools["tp"]) is None
    rig.machine.write(target, "x" * 11 * MIB)
    assert "91% of its data" in thin.near_full((await rig.group()).thin_pools["tp"])

    await rig.groups.join("vg", B)
    await rig.groups.ensure_thin_pool("vg", wanted)
    pool = (await rig.group()).thin_pools["tp"]
    assert (pool.size, thin.near_full(pool), pool.fault) == (44 * MIB, None, "")
    assert rig.machine.read(target) == "x" * 11 * MIB
    await rig.unmount("a")
    await rig.lvm("lvchange -a n vg/a")
    await rig.lvm("lvchange -Z n vg/tp")
    assert "old data" in (await rig.group()).thin_pools["tp"].fault
