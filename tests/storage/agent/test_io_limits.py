"""The agent on each kind of cgroup tree, here made of plain files."""

import pytest

from elbowroom.api.diskvolume import IoLimits
from elbowroom.storage.agent.io_limits_cgroup import CgroupIoController
from tests.support import agent_rig
from tests.support.agent_rig import MIB

rig = agent_rig.rig
V2 = "cgroup.controllers"


async def mounted_on(rig, root, files):
    """Mount a limited volume on a machine with these files, and return the volume's condition."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    rig.machine.host.io_controller = CgroupIoController(root)
    limits = IoLimits(write_iops=20, read_bytes_per_second=MIB)
    await rig.volumes.io_limits.reconcile(await rig.create("a", 32 * MIB), limits)
    rig.machine.write(await rig.use("a", "ext4"), "it works")
    return await rig.volumes.io_limits.reconcile(await rig.find("a"), limits)


@pytest.mark.parametrize(
    "groups",
    [
        ["kubepods.slice"],
        ["kubepods"],
        ["kubepods", "kubepods.slice"],
        ["kubelet.slice/kubelet-kubepods.slice"],
        ["kubelet/kubepods"],
    ],
)
async def test_the_limit_is_set_on_the_kubepods_cgroup_alone(rig, tmp_path, groups):
    others = ["system.slice/io.max", f"{groups[0]}/kubepods-burstable.slice/io.max"]
    condition = await mounted_on(rig, tmp_path, [V2, *others, *(f"{x}/io.max" for x in groups)])
    assert condition.status == "True"
    assert condition.message == "write-iops 20, read-bytes-per-second 1Mi"
    written = {x.parent: x.read_text() for x in tmp_path.rglob("io.max") if x.read_text()}
    line = "/dev/vg/a riops=max wiops=20 rbps=1048576 wbps=max"
    assert written == {tmp_path / each: line for each in groups}


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ([], "NoCgroups"),
        (["blkio/kubepods/tasks", f"unified/{V2}"], "CgroupV1"),
        ([V2, "io.max"], "NoKubepodsCgroup"),
        ([V2, "kubepods.slice/cpu.max"], "NoIoController"),
        ([V2, "kubepods.slice/io.max/in-a-folder"], "WriteFailed"),
    ],
)
async def test_a_limit_that_cannot_be_set_is_reported_and_fails_no_mount(
    rig, tmp_path, files, reason
):
    condition = await mounted_on(rig, tmp_path, files)
    assert (condition.status, condition.reason) == ("False", reason)
    await rig.unmount("a")
    assert await rig.volumes.io_limits.reconcile(await rig.find("a"), IoLimits()) is None
    await rig.volumes.remove(await rig.find("a"))
    assert await rig.find("a") is None
