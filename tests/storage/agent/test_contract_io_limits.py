"""What the agent writes to the kubepods cgroup's io.max, and when."""

import subprocess
from pathlib import Path

import pytest

from elbowroom.api.diskpool import Thin
from elbowroom.api.diskvolume import LINEAR, IoLimits, Layout
from elbowroom.storage.agent.io_limits import IoLimiter
from elbowroom.storage.agent.io_limits_cgroup import CannotLimit, CgroupIoController
from tests.support import agent_rig, cgroups
from tests.support.agent_rig import MIB, REAL

rig = agent_rig.rig
real_only = pytest.mark.skipif(not REAL, reason="the simulated machine has no kernel")
NONE, SLOW = IoLimits(), IoLimits(read_iops=500, write_bytes_per_second=50 * MIB)
# The least and the most that a class may ask for.
EXTREME = IoLimits(2, 2**32 - 2, 4096, 2**63 - 2)


@pytest.fixture(autouse=True)
def v2(rig):
    if REAL:
        cgroups.use_v2()
        rig.machine.host.io_controller = CgroupIoController(cgroups.ROOT)


def in_force(rig, name):
    host, path = rig.machine.host, f"/dev/vg/{name}"
    return cgroups.limits(host.device_number(path)) if REAL else host.lvm.volume_at(path).io_max


async def limit(rig, name, limits):
    return await rig.volumes.io_limits.reconcile(await rig.volumes.find(name), limits)


async def test_a_limit_holds_while_the_volume_is_in_use_and_returns_after_a_reboot(rig):
    await rig.create("a", 32 * MIB)
    assert (await limit(rig, "a", SLOW)).status == "True"
    assert in_force(rig, "a") == NONE
    await rig.use("a", "ext4")
    assert in_force(rig, "a") == SLOW
    for limits in (EXTREME, NONE, SLOW):
        await limit(rig, "a", limits)
        assert in_force(rig, "a") == limits
    await rig.unmount("a")
    assert in_force(rig, "a") == NONE

    # Another LV takes the device number, and a new agent has heard nothing from the API server.
    await rig.lvm("lvchange -a n vg/a")
    await rig.create("b", 8 * MIB)
    rig.volumes.io_limits = IoLimiter(rig.machine.host, rig.volumes.lvm)
    await rig.use("a", "ext4")
    assert (in_force(rig, "a"), in_force(rig, "b")) == (SLOW, NONE)
    assert (await limit(rig, "a", None)).status == "True"
    assert in_force(rig, "a") == SLOW


async def test_a_raw_thin_volume_stays_limited_as_it_grows_and_its_clone_is_not(rig):
    await rig.groups.ensure_thin_pool("vg", Thin("pool", size_percent=20))
    await rig.create("a", 8 * MIB, Layout(thin_pool="pool"))
    await limit(rig, "a", SLOW)
    await rig.use("a", None)
    await rig.volumes.expand(await rig.volumes.find("a"), 16 * MIB)
    await rig.volumes.copy("a", "vg", "b", 16 * MIB, None, snapshot=False)
    await rig.use("b", None)
    assert (in_force(rig, "a"), in_force(rig, "b")) == (SLOW, NONE)


async def test_a_wipe_is_not_limited_and_the_next_volume_inherits_nothing(rig, monkeypatch):
    host, wiped_under = rig.machine.host, []
    await rig.create("a", 8 * MIB)
    await limit(rig, "a", SLOW)
    await rig.use("a", None)
    # As if the agent had been killed in NodeUnstageVolume.
    rig.volumes.io_limits = IoLimiter(host, rig.volumes.lvm)
    await rig.unmount("a")
    assert in_force(rig, "a") == SLOW

    async def zero(lv):
        wiped_under.append(in_force(rig, lv.name))

    monkeypatch.setattr(rig.volumes, "zero", zero)
    await rig.volumes.remove(await rig.find("a"))
    await rig.create("b", 8 * MIB)
    assert (wiped_under, in_force(rig, "b")) == ([NONE], NONE)


@real_only
async def test_the_kernel_forgets_the_limit_of_a_device_that_is_removed_by_hand(rig):
    host = rig.machine.host
    number = host.device_number((await rig.create("a", 8 * MIB)).path)
    await host.io_controller.limit(number, SLOW)
    await rig.lvm("lvremove -f vg/a")
    assert host.device_number((await rig.create("b", 8 * MIB)).path) == number
    assert in_force(rig, "b") == NONE


@real_only
@pytest.mark.parametrize("layout", [LINEAR, Layout(thin_pool="pool")], ids=["thick", "thin"])
async def test_direct_and_buffered_writes_of_a_pod_count_for_the_limited_device(rig, layout):
    if layout.thin_pool:
        await rig.groups.ensure_thin_pool("vg", Thin("pool", size_percent=20))
    device = rig.machine.host.device_number((await rig.create("a", 32 * MIB, layout)).path)
    await limit(rig, "a", SLOW)
    folder = await rig.use("a", "ext4")
    for count, flags in enumerate(("oflag=direct", ""), 1):
        cgroups.in_pod(f"dd if=/dev/zero of='{folder}/{count}' bs=1M count=4 status=none {flags}")
        # From outside the pod, as the kernel's own writeback is.
        subprocess.run(["sync", "--file-system", folder], check=True)
        assert cgroups.counters("io.stat", device)["wbytes"] >= count * 4 * MIB


@real_only
async def test_the_hosts_tree_can_be_written_from_a_cgroup_namespace(rig):
    device = rig.machine.host.device_number((await rig.create("a", 8 * MIB)).path)
    cgroups.in_pod(f"unshare --cgroup sh -c 'echo {device} riops=7 >{cgroups.KUBEPODS}/io.max'")
    assert in_force(rig, "a") == IoLimits(read_iops=7)


@real_only
def test_a_containers_own_tree_and_cgroup_v1_are_told_apart():
    for root, reason in ((cgroups.POD, "NoKubepodsCgroup"), (Path("/sys/fs/cgroup"), "CgroupV1")):
        with pytest.raises(CannotLimit) as refusal:
            CgroupIoController(root).check()
        assert refusal.value.reason == reason
