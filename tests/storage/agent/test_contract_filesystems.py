"""Making, checking and mounting file systems, on the simulated machine and on real LVM."""

import pytest
from grpc import StatusCode

from elbowroom.storage.agent.filesystems import Filesystems
from elbowroom.storage.model.volume_requests import MINIMUM_SIZES
from tests.support import agent_rig
from tests.support.agent_rig import MIB, SECRET, refused

rig = agent_rig.rig


@pytest.mark.parametrize(
    ("options", "features"), [("", []), ("-m bigtime=1,reflink=0", ["bigtime"])]
)
async def test_xfs_suits_linux_5_4_unless_the_class_asks_for_more(rig, options, features):
    volume = await rig.create("a", MINIMUM_SIZES["xfs"])
    await rig.stage("a", "xfs", mkfsOptions=options)
    assert rig.machine.newer_xfs_features(volume.path) == features


async def test_the_root_mode_is_set_once_and_a_crash_does_not_lose_it(rig):
    host, staged = rig.machine.host, rig.folder / "a staged"
    volume = await rig.create("a", 32 * MIB)
    for bad in ("rwx", "--reference=/", "888"):
        await refused(StatusCode.INVALID_ARGUMENT, rig.stage("a", "ext4", rootMode=bad))
    # What an agent leaves that is killed between the mount and the chmod.
    await Filesystems(host).make(volume.path, "ext4", ())
    await Filesystems(host).mount(volume.path, staged, "ext4", ())
    assert rig.machine.root_mode(staged) == 0o755

    await rig.stage("a", "ext4", rootMode="2777")
    assert rig.machine.root_mode(staged) == 0o2777
    await host.run("chmod", "00700", str(staged))
    await rig.unmount("a")
    await rig.stage("a", "ext4", rootMode="2777")
    assert rig.machine.root_mode(staged) == 0o700


async def test_ext4_is_repaired_before_a_mount_or_else_is_not_mounted(rig):
    volume = await rig.create("a", 32 * MIB)
    rig.machine.write(await rig.use("a", "ext4"), SECRET)
    await rig.unmount("a")

    rig.machine.damage(volume.path, repairable=True)
    await rig.stage("a", "ext4", ["ro"])
    await rig.unmount("a")
    assert rig.machine.has_errors(volume.path)
    assert rig.machine.read(await rig.use("a", "ext4")) == SECRET
    await rig.unmount("a")
    assert not rig.machine.has_errors(volume.path)

    rig.machine.damage(volume.path, repairable=False)
    assert "run `e2fsck -f /dev/vg/a`" in await refused(StatusCode.INTERNAL, rig.stage("a", "ext4"))
    assert rig.machine.host.mount_at(rig.folder / "a staged") is None


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_publish_keeps_the_mount_options_and_a_different_repeat_is_refused(rig, read_only):
    flags = ("nosuid", "nodev", "noexec", "noatime")
    await rig.create("a", 32 * MIB)
    await rig.stage("a", "ext4", flags)
    for _ in range(2):
        target = await rig.publish("a", "ext4", read_only)
    for repeat in (
        lambda: rig.publish("a", "ext4", not read_only),
        lambda: rig.publish("a", None, read_only),
        lambda: rig.stage("a", "xfs"),
        lambda: rig.stage("a", None),
    ):
        await refused(StatusCode.ALREADY_EXISTS, repeat())
    mount = rig.machine.host.mount_at(target)
    assert (mount.read_only, mount.flags) == (read_only, flags)
