"""The host's devices file, in a folder that stands for the machine."""

import fcntl
import re
import shutil

import pytest

from elbowroom.api.nodestorage import DiskReport
from elbowroom.kube.errors import BadInput
from elbowroom.storage.agent.host import LinuxHost
from elbowroom.storage.agent.host_config import HostConfig

BACKUP = """description = "Created *after* executing '{command} data'"
data {{
\tid = "the-group"
\tphysical_volumes {{
\t\tpv0 {{
\t\t\tid = "{uuid}"
\t\t\tdevice = "{name}"\t# Hint only
\t\t}}
\t}}
\ttags = [{tag}]
}}
"""


class Machine:
    def __init__(self, root):
        self.root = root
        self.file = self.write("host/devices/system.devices", "VERSION=1.1.3\n")
        self.lock = self.write("run/lock/lvm/D_system.devices", "")
        (root / "dev/disk/by-id").mkdir(parents=True)
        self.config = HostConfig(None, root / "host", root=root)

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        return self.root / path

    def plug(self, name, uuid):
        (self.root / f"dev/disk/by-id/lvm-pv-uuid-{uuid}").symlink_to(f"../../{name}")

    def back_up(self, name, uuid, command="lvcreate", tag=""):
        text = BACKUP.format(command=command, uuid=uuid, name=f"/dev/{name}", tag=tag)
        self.write(f"etc/lvm/backup/{name}", text)

    async def accepted(self):
        _, text = await self.config.options()
        return sorted(set(re.findall(r'"a\|\^/dev/(\w+)\$\|"', text)))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


async def test_a_listed_disk_is_found_after_a_reboot_has_renamed_it(machine):
    entry = "IDTYPE=wwid_naa IDNAME=naa.5 DEVNAME=/dev/{} PVID={}\r\n"
    machine.file.write_text(entry.format("sdb", "aabb") + "# " + entry.format("sdx", "ccdd"))
    machine.plug("sdc", "aa-bb")
    machine.plug("sdx", "cc-dd")
    assert await machine.accepted() == ["sdb", "sdc"]


async def test_only_groups_that_the_agent_has_changed_overrule_the_host(machine):
    machine.back_up("sda", "a-1")
    machine.back_up("sdb", "b-1", "fullreport", '"elbowroom.dev/blank"')
    machine.back_up("sdc", "c-1", "fullreport")
    machine.back_up("sdd", "wiped-since")
    for letter in "abc":
        machine.plug(f"sd{letter}", f"{letter}-1")
    assert await machine.accepted() == ["sda", "sdb"]


@pytest.mark.parametrize(
    ("path", "content", "identity"),
    [
        ("device/wwid", "naa.5000c500\n", "IDTYPE=sys_wwid IDNAME=naa.5000c500"),
        ("wwid", "eui.0025388\n", "IDTYPE=sys_wwid IDNAME=eui.0025388"),
        ("dm/uuid", "mpath-3600a\n", "IDTYPE=mpath_uuid IDNAME=mpath-3600a"),
        ("device/wwid", "t10.ATA   QEMU HARDDISK\n", "IDTYPE=devname IDNAME=/dev/sda"),
    ],
)
async def test_a_disk_is_appended_once_and_only_under_lvms_lock(machine, path, content, identity):
    machine.write(f"sys/class/block/sda/{path}", content)
    machine.back_up("sda", "a-1")
    machine.plug("sda", "a-1")
    disks = [DiskReport("/dev/sda", 1, 1, "a-1"), DiskReport("/dev/sdz", 1, 1, "not-ours")]
    with machine.lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        with pytest.raises(BlockingIOError):
            machine.config.list_in_devices_file(disks)
    for _ in range(2):
        machine.config.list_in_devices_file(disks)
    assert machine.file.read_text() == f"VERSION=1.1.3\n{identity} DEVNAME=/dev/sda PVID=a1\n"


async def sees(config, *names):
    """Whether LVM sees the disk: each filter accepts one of its names, or rejects none."""
    _, text = await config.options()
    for patterns in re.findall(r'filter=\[(.*?")\]', text):
        rules = re.findall(r'"([ar])\|(.*?)\|"', patterns)
        actions = {next((x for x, y in rules if re.search(y, name)), None) for name in names}
        if "r" in actions and "a" not in actions:
            return False
    return True


@pytest.mark.skipif(not shutil.which("lvm"), reason="lvm2 is not installed")
@pytest.mark.parametrize("second", ['["a|.*|"]', '["r|sdb|", "a|.*|"]'])
async def test_a_host_that_accepts_any_name_does_not_uncover_what_we_hide(machine, second):
    machine.file.unlink()
    both = f'global_filter = ["r|sdb|", "a|.*|"] filter = {second}'
    machine.write("host/lvm.conf", f"devices {{ {both} }}")
    config = HostConfig(LinuxHost(), machine.root / "host", ["r|^/dev/drbd|"], machine.root)
    assert await sees(config, "/dev/sda", "/dev/block/8:0")
    assert not await sees(config, "/dev/sdb")
    assert not await sees(config, "/dev/loop0", "/dev/block/7:0")
    assert not await sees(config, "/dev/drbd0", "/dev/block/147:0")


async def test_a_pattern_hides_a_listed_disk_by_any_of_its_names(machine):
    machine.file.write_text("IDTYPE=devname DEVNAME=/dev/sda\nIDTYPE=devname DEVNAME=/dev/sdb\n")
    config = HostConfig(None, machine.root / "host", ["r|iscsi|"], machine.root)
    assert await sees(config, "/dev/sda", "/dev/disk/by-path/pci-1")
    assert not await sees(config, "/dev/sdb", "/dev/disk/by-path/ip-1-iscsi-1")
    assert not await sees(config, "/dev/sdc")


async def test_a_pattern_stays_text_and_a_malformed_one_is_refused():
    _, text = await HostConfig(None, None, ['r|a"] b\\.|']).options()
    assert r'global_filter=["r|a\"] b\\.|","r|^/dev/loop|"]' in text
    for pattern in ("/dev/sdb", "r|/dev/sdb", "r||", "x|a|"):
        with pytest.raises(BadInput, match="is not a pattern of an LVM filter"):
            HostConfig(None, None, [pattern])
