"""Taking, losing and replacing disks, on the simulated machine and on real LVM."""

from pathlib import Path

import pytest

from elbowroom.api.diskvolume import Layout
from elbowroom.api.nodestorage import Replacement
from elbowroom.kube.errors import Failure
from elbowroom.storage.agent import health
from elbowroom.storage.agent.replacement import DiskReplacer
from elbowroom.storage.agent.report import VolumeHealth
from tests.support import agent_rig
from tests.support.agent_rig import MIB, REAL, SECRET, A, B, C, D
from tests.support.waiting import eventually

rig = agent_rig.rig


async def replacer(rig, old):
    """Return a function that replaces the disk `old` with the one that it is given."""
    [uuid] = [each.uuid for each in (await rig.group()).disks if each.name == old]

    async def say(message):
        print(message)

    def replace(new):
        order = Replacement("1", "vg", uuid, new)
        return DiskReplacer(rig.machine.host, rig.volumes.lvm, rig.groups, order, say).run()

    return replace


async def disks_of(rig):
    return sorted(each.name for each in (await rig.group()).disks)


async def mirror(rig):
    await rig.groups.join("vg", B)
    await rig.create("a", 32 * MIB, Layout(copies=2))
    target = await rig.use("a", "ext4")
    rig.machine.write(target, SECRET)

    async def in_sync():
        lvs = ("lvm", "lvs", "--noheadings", "-o", "sync_percent", "vg/a")
        return not REAL or "100.00" in await rig.machine.host.run(*lvs)

    await eventually(in_sync)
    return target


async def test_only_empty_disks_are_taken(rig):
    rig.machine.sign(C)
    skipped = await rig.groups.build("other", ["/dev/vd[a-c]", "/dev/nothing*"])
    reasons = {each.path: each.reason for each in skipped}
    assert list(reasons) == [A, C]
    assert ("in volume group vg" in reasons[A], "signature (swap)" in reasons[C]) == (True, True)
    assert await rig.groups.build("other", [B, D]) == []
    other = (await rig.volumes.lvm.report()).groups["other"]
    assert [each.name for each in other.disks] == [B, D]


@pytest.mark.skipif(not REAL, reason="the simulated machine has no partitions or holders")
async def test_a_disk_in_use_is_never_taken_even_without_a_signature(rig):
    await rig.create("a", 32 * MIB)
    rig.machine.sh(f"""set -e; addpart {B} 1 2048 65536; blockdev --setro {D}
        dmsetup create held --noudevsync --table '0 2048 linear {C} 0'""")
    try:
        skipped = await rig.groups.build("vg", ["/dev/vd*", "/dev/vg/*"])
    finally:
        rig.machine.sh(f"delpart {B} 1; blockdev --setrw {D}; dmsetup remove --noudevsync held")
    assert {each.path: each.reason.partition(" (")[0] for each in skipped} == {
        B: "it has partition vdb1",
        f"{B}1": "it is not a whole local disk",
        C: "it is held by another device",
        D: "it is read-only",
        "/dev/vg/a": "it is not a whole local disk",
    }
    # As the kubelet holds another driver's raw volume.
    rig.machine.sh(
        f"set -e; touch /run/bound; mount --bind {B} /run/bound; modprobe loop; losetup -f {C}"
    )
    try:
        skipped = await rig.groups.build("vg", [B, C])
    finally:
        rig.machine.sh("umount /run/bound; losetup -D")
    assert [each.reason.partition(" (")[2] for each in skipped] == ["/run/bound)", "loop0)"]
    assert await disks_of(rig) == [A]


async def test_a_mirror_survives_a_pulled_disk_and_is_rebuilt_and_nothing_is_forced(rig):
    target = await mirror(rig)
    await rig.volumes.lvm.create("vg", "single", 8 * MIB, [], disks=[B])
    replace = await replacer(rig, B)
    assert not (await rig.stats("a")).volume_condition.abnormal
    rig.machine.pull(B)
    assert rig.machine.read(target) == SECRET
    rig.machine.write(target, SECRET[::-1])
    volume, report = await rig.find("a"), await rig.volumes.lvm.report()
    assert (volume.health, report.volumes["vg/single"].health) == (
        VolumeHealth.DEGRADED,
        VolumeHealth.BROKEN,
    )
    assert health.of_node(report, [volume], []).reason == "DiskMissing"
    assert "lacks one of its copies" in (await rig.stats("a")).volume_condition.message
    assert "disks replace" in (await rig.groups.build("vg", [C]))[0].reason

    # As after a reboot.
    await rig.unmount("a")
    await rig.lvm("lvchange -a n vg/a")
    await rig.use("a", "ext4")
    with pytest.raises(Failure, match="vg/single had data only on a missing disk"):
        await replace(C)
    await rig.volumes.remove((await rig.volumes.lvm.report()).volumes["vg/single"])
    await replace(C)
    assert (await disks_of(rig), (await rig.find("a")).health) == ([A, C], VolumeHealth.WHOLE)
    rig.machine.pull(A)
    assert rig.machine.read(target) == SECRET[::-1]


async def test_a_working_disk_is_emptied_under_its_volumes(rig):
    target = await mirror(rig)
    await rig.volumes.lvm.create("vg", "single", 8 * MIB, [], disks=[A])
    rig.machine.write(Path("/dev/vg/single"), SECRET)
    replace = await replacer(rig, A)
    rig.machine.sign(D)
    for new, refusal in ((D, "signature"), (A, "is to leave"), ("/dev/vdz", "not a block device")):
        with pytest.raises(Failure, match=refusal):
            await replace(new)
    for _ in range(2):
        await replace(C)
    assert (await disks_of(rig), sorted((await rig.find("a")).legs)) == ([B, C], [B, C])
    assert rig.machine.read(target) == rig.machine.read(Path("/dev/vg/single")) == SECRET
    [skipped] = await rig.groups.build("vg", [A])
    assert "signature (LVM2_member): it may hold volumes that" in skipped.reason


@pytest.mark.skipif(not REAL, reason="the simulated machine has no device files")
async def test_device_files_that_udev_has_removed_are_made_again(rig):
    await rig.create("a", 32 * MIB)
    await rig.use("a", "ext4")
    rig.machine.sh("rm -r /dev/vg /dev/mapper/vg-a")
    assert await rig.total_bytes("a") > 16 * MIB
    assert Path("/dev/vg/a").is_block_device()
