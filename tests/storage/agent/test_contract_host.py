"""What a killed command, a reboot and the host's own LVM configuration do to the agent."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from elbowroom.api.diskpool import Thin
from elbowroom.api.diskvolume import LINEAR, Layout
from elbowroom.kube.errors import Failure
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.storage.agent import health, suspended
from elbowroom.storage.agent.commands import CommandFailed
from elbowroom.storage.agent.host_config import HostConfig
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.volume_groups import VolumeGroupManager
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from tests.support import agent_rig
from tests.support.agent_rig import MIB, REAL, SECRET, A, B, C, D, with_no_other_driver

rig = agent_rig.rig
real_only = pytest.mark.skipif(not REAL, reason="the simulated LVM has no configuration")
THIN = Layout(thin_pool="pool")
# As a newer LVM lists a disk. The image's does not know this kind of ID.
NEWER_ENTRY = "IDTYPE=nvme_eui64 IDNAME=eui.0123 DEVNAME={} PVID={}"


async def test_our_suspended_volumes_are_resumed_and_no_others(rig):
    await rig.groups.ensure_thin_pool("vg", Thin("pool", size_percent=20))
    await rig.volumes.lvm.create("vg", "theirs", 8 * MIB, [])
    for name, layout, device in (("a", LINEAR, "a"), ("b", THIN, "b"), ("c", THIN, "pool-tpool")):
        await rig.create(name, 32 * MIB, layout)
        target = await rig.use(name, "ext4")
        rig.machine.suspend(device)
        volume = await rig.find(name)
        assert health.of_node(await rig.volumes.lvm.report(), [volume], []).reason == "Suspended"
        await suspended.resume(rig.volumes)
        assert not (await rig.find(name)).suspended
        rig.machine.write(target, SECRET)
    rig.machine.suspend("theirs")
    await suspended.resume(rig.volumes)
    assert (await rig.volumes.lvm.report(fresh=True)).volumes["vg/theirs"].suspended
    await rig.lvm("lvchange --refresh vg/theirs")


@pytest.mark.parametrize(("layout", "device"), [(LINEAR, "a"), (THIN, "pool-tpool")])
async def test_an_lvextend_that_was_never_committed_is_not_resumed(rig, layout, device):
    await rig.groups.ensure_thin_pool("vg", Thin("pool", size_percent=20))
    await rig.create("a", 32 * MIB, layout)
    target = await rig.use("a", "ext4")
    committed = rig.machine.mapped_size(device)
    rig.machine.extend_without_commit(device)
    await suspended.resume(rig.volumes)
    assert rig.machine.mapped_size(device) == committed
    rig.machine.write(target, SECRET)


async def test_a_second_umount_fails(rig):
    """The first can be that of an agent which was killed, and whose command ran on."""
    await rig.create("a", 32 * MIB)
    target = str(await rig.use("a", "ext4"))
    await rig.machine.host.run("umount", target)
    with pytest.raises(CommandFailed, match="not mounted"):
        await rig.machine.host.run("umount", target)


async def test_the_tables_of_a_move_are_dropped_before_any_volume_is_resumed():
    """At its end pvmove loads a table for pvmove0 that fails all I/O."""
    commands = []

    class Moving(SimulatedHost):
        async def run(self, *command):
            output = await super().run(*command) if command[0] == "lvm" else ""
            if command[1] != "fullreport":
                commands.append(" ".join(command))
                return output
            report = json.loads(output)
            rows = report["report"][0]["lv"]
            rows.append(rows[0] | {"lv_name": "[pvmove0]", "lv_attr": "p-C-som---"})
            return json.dumps(report)

    host = Moving({"my-vg": 100 * MIB})
    volumes = LogicalVolumeManager(host, "it")
    for name in ("pvc-a", "pvc-b"):
        await volumes.create("my-vg", name, 8 * MIB, None)
        host.lvm.groups["my-vg"].volumes[name].suspended = True
    commands.clear()
    await suspended.resume(volumes)
    *clears, first, second = commands
    assert set(clears) == {f"dmsetup clear my--vg-{x}" for x in ("pvc--a", "pvc--b", "pvmove0")}
    assert [first, second] == [f"lvm lvchange --refresh my-vg/pvc-{x}" for x in "ab"]


async def test_no_change_runs_before_the_volumes_are_resumed(rig):
    for name in "acd":
        await rig.create(name, 32 * MIB)
        rig.machine.suspend(name)
    resuming = asyncio.create_task(suspended.resume(rig.volumes))
    await asyncio.create_task(rig.volumes.lvm.create("vg", "b", 8 * MIB, []))
    assert resuming.done()
    await resuming


async def test_a_mirror_that_lacks_a_disk_is_resumed(rig):
    await rig.groups.join("vg", B)
    await rig.create("a", 32 * MIB, Layout(copies=2))
    rig.machine.pull(B)
    rig.machine.suspend("a")
    await suspended.resume(rig.volumes)
    assert not (await rig.find("a")).suspended


async def test_an_inactive_thin_pool_takes_no_volume_until_it_is_activated(rig):
    await rig.groups.ensure_thin_pool("vg", Thin("pool", size_percent=20))
    await rig.lvm("lvchange -a n vg/pool")
    assert "is not active" in (await rig.group()).thin_pools["pool"].fault
    await rig.groups.activate_thin_pool("vg", "pool")
    pool = (await rig.group()).thin_pools["pool"]
    assert (pool.fault, pool.data_used) == ("", 0)


class Node:
    """The host's LVM has its configuration in `folder`, and the agent's in /etc/lvm."""

    def __init__(self, rig, settings):
        self.host, self.folder = rig.machine.host, rig.folder / "lvm"
        self.devices_file = self.folder / "devices/system.devices"
        self.devices_file.parent.mkdir(parents=True)
        shutil.copy("/etc/lvm/lvm.conf", self.folder)
        (self.folder / "lvmlocal.conf").write_text(f"devices {{ {settings} }}")
        shutil.rmtree("/etc/lvm/backup", ignore_errors=True)
        self.start_agent()

    def start_agent(self, *patterns):
        self.lvm = Lvm(self.host, config=HostConfig(self.host, self.folder, patterns))
        self.groups = VolumeGroupManager(
            self.host, LogicalVolumeManager(self.host, "it", self.lvm), with_no_other_driver
        )

    def run(self, command):
        script = f"LVM_SYSTEM_DIR={self.folder} lvm {command}"
        return subprocess.check_output(script, shell=True, text=True).split()

    async def agent_sees(self):
        groups = (await self.lvm.report(fresh=True)).groups
        return {name: [each.name for each in group.disks] for name, group in groups.items()}


@real_only
async def test_the_hosts_filters_and_the_charts_hide_disks(rig):
    node = Node(rig, f'global_filter = "r|{A}|" filter = ["r|{B}$|", "a|.*|"]')
    node.start_agent(f"r|{C}|")
    skipped = await node.groups.build("new", [B, C, D])
    assert {each.path: "filter" in each.reason for each in skipped} == {B: True, C: True}
    assert await node.agent_sees() == {"new": [D]}

    # A group that the agent has changed stays in its sight.
    (node.folder / "lvmlocal.conf").write_text(f'devices {{ filter = ["a|{A}|", "r|.*|"] }}')
    assert await node.agent_sees() == {"new": [D], "vg": [A]}
    (node.folder / "lvmlocal.conf").write_text("devices { filter = [")
    with pytest.raises(Failure, match=r"cannot read the host's lvm\.conf.*Parse error"):
        await node.agent_sees()


@real_only
async def test_the_devices_file_hides_disks_and_gains_those_that_the_agent_takes(rig):
    node = Node(rig, "use_devicesfile = 1")
    node.devices_file.write_text("VERSION=1.1.7\n")
    assert await node.agent_sees() == {}
    [uuid] = node.run("pvs --devicesfile '' --noheadings -o pv_uuid")
    before = f"VERSION=1.1.7\n{NEWER_ENTRY.format(A, uuid.replace('-', ''))}"
    node.devices_file.write_text(before)
    assert await node.agent_sees() == {"vg": [A]}

    # As release 0.1.0 built a group.
    await rig.groups.join("old", D)
    assert await node.groups.build("new", [B, C]) == []
    await node.agent_sees()
    # From now on only the devices file knows them.
    shutil.rmtree("/etc/lvm/backup")
    node.start_agent()
    assert await node.agent_sees() == {"vg": [A], "new": [B, C], "old": [D]}
    assert node.devices_file.read_text().startswith(f"{before}\nIDTYPE=")
    assert node.run("vgs --noheadings -o name,pv_count,vg_missing_pv_count new old") == [
        *("new", "2", "0"),
        *("old", "1", "0"),
    ]
    assert not Path("/etc/lvm/devices").exists()
