"""Thick volumes, alike on the simulated machine and on real LVM."""

from pathlib import Path

import pytest
from grpc import StatusCode

from elbowroom.rpc import csi_pb2
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.model.tags import BLANK
from elbowroom.storage.model.volume_requests import MINIMUM_SIZES
from tests.support import agent_rig
from tests.support.agent_rig import GROUP_SIZE, MIB, REAL, SECRET, refused

rig = agent_rig.rig


async def test_volumes_are_whole_extents_tagged_and_bounded_by_the_group(rig):
    volume = await rig.create("a", 10 * MIB)
    assert (volume.size, volume.path, volume.active) == (12 * MIB, "/dev/vg/a", True)
    assert volume.tags == {
        "elbowroom.dev/cluster=this-cluster",
        "elbowroom.dev/claim=default/data",
        BLANK,
    }
    group = (await rig.volumes.lvm.report()).groups["vg"]
    assert (group.size, group.free, group.extent) == (GROUP_SIZE, GROUP_SIZE - 12 * MIB, 4 * MIB)
    with pytest.raises(CommandFailed, match="already exists"):
        await rig.create("a", 12 * MIB)
    with pytest.raises(CommandFailed, match="insufficient free space"):
        await rig.create("b", GROUP_SIZE)
    with pytest.raises(CommandFailed, match="Insufficient free space"):
        await rig.volumes.lvm.extend(volume, GROUP_SIZE + MIB)
    with pytest.raises(CommandFailed, match="multiple of 512"):
        await rig.create("b", MIB + 1)


@pytest.mark.parametrize("fs_type", ["ext4", "xfs", "btrfs", None])
async def test_data_survives_online_expansion_and_a_remount(rig, fs_type):
    volume = await rig.create("a", MINIMUM_SIZES[fs_type])
    target = await rig.use("a", fs_type)
    rig.machine.write(target, SECRET)
    await rig.use("a", fs_type)
    before = await rig.total_bytes("a")

    await rig.volumes.expand(await rig.find("a"), 2 * volume.size)
    await rig.call("NodeExpandVolume", volume_id="a", volume_path=str(target))
    assert await rig.total_bytes("a") > before + 0.8 * volume.size
    assert rig.machine.read(target) == SECRET

    await rig.unmount("a")
    await rig.unmount("a")
    assert not target.exists()
    await rig.machine.host.run("lvm", "lvchange", "-a", "n", "vg/a")
    target = await rig.use("a", fs_type, read_only=fs_type is not None)
    assert rig.machine.read(target) == SECRET
    if fs_type:
        with pytest.raises(OSError, match="Read-only"):
            rig.machine.write(target, "x")


@pytest.mark.parametrize("removed_by", ["us", "someone else"])
async def test_a_new_volume_never_shows_an_old_ones_bytes(rig, removed_by):
    await rig.create("old", 8 * MIB)
    rig.machine.write(await rig.use("old", None), " " * 8192 + SECRET)
    await rig.unmount("old")
    old = await rig.volumes.find("old")
    await (rig.volumes.remove(old) if removed_by == "us" else rig.volumes.lvm.remove(old))
    new = await rig.create("new", 8 * MIB)
    # This shows that the extents are reused, and who wiped them.
    assert (SECRET in rig.machine.read(Path(new.path))) == (removed_by != "us")
    assert rig.machine.read(await rig.use("new", None)) == ""


async def test_a_volume_that_was_ever_used_is_never_formatted(rig):
    await rig.create("a", 32 * MIB)
    rig.machine.write(await rig.use("a", None), SECRET)
    await rig.unmount("a")
    assert "not formatted again" in await refused(
        StatusCode.FAILED_PRECONDITION, rig.stage("a", "ext4")
    )
    assert rig.machine.read(await rig.use("a", None)) == SECRET


async def test_options_reach_mkfs_and_mount_and_another_file_system_is_refused(rig):
    await rig.create("a", 32 * MIB)
    await rig.stage("a", "ext4", ["ro"], mkfsOptions="-L 'a; b'")
    assert rig.machine.host.mount_at(rig.folder / "a staged").read_only
    if REAL:
        assert (
            await rig.machine.host.run("blkid", "-p", "-s", "LABEL", "-o", "value", "/dev/vg/a")
            == "a; b\n"
        )
    with pytest.raises(CommandFailed, match="in use"):
        await rig.volumes.lvm.remove(await rig.volumes.find("a"))
    assert (await rig.volumes.find("a")).in_use
    await rig.unmount("a")
    assert "holds ext4" in await refused(StatusCode.FAILED_PRECONDITION, rig.stage("a", "xfs"))


async def test_only_our_own_staged_volumes_are_served(rig):
    await rig.volumes.lvm.create("vg", "theirs", 32 * MIB, ["elbowroom.dev/cluster=another", BLANK])
    await refused(StatusCode.NOT_FOUND, rig.stage("theirs", "ext4"))
    await rig.create("a", 32 * MIB)
    for fs_type in ("ext4", None):
        await refused(StatusCode.FAILED_PRECONDITION, rig.publish("a", fs_type))
    await refused(StatusCode.INVALID_ARGUMENT, rig.stage("a", "ext4; reboot"))


async def test_a_volume_for_one_pod_is_not_published_to_a_second(rig):
    await rig.create("a", 8 * MIB)
    await rig.use("a", None)
    second = rig.call(
        "NodePublishVolume",
        volume_id="a",
        staging_target_path=str(rig.folder / "a staged"),
        target_path=str(rig.folder / "second"),
        volume_capability={"block": {}, "access_mode": {"mode": csi_pb2.SINGLE_NODE_SINGLE_WRITER}},
    )
    await refused(StatusCode.FAILED_PRECONDITION, second)
