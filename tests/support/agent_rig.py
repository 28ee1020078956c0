"""The agent's code on a simulated machine, or on real LVM in the guest of tests/lab/lvm-vm.

Either has the group `vg` on its first disk, and three empty disks.
"""

import hashlib
import os
import stat
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from elbowroom.api.diskvolume import LINEAR
from elbowroom.rpc import csi_pb2, services
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.disks.state import SimulatedDisk
from elbowroom.storage.agent.host import LinuxHost
from elbowroom.storage.agent.node_service import NodeService
from elbowroom.storage.agent.volume_groups import VolumeGroupManager
from elbowroom.storage.agent.volumes import LogicalVolumeManager

MIB = 2**20
GROUP_SIZE = 1020 * MIB
DISKS = A, B, C, D = [f"/dev/vd{letter}" for letter in "abcd"]
REAL = "ELBOWROOM_TEST_DISK" in os.environ
SECRET = hashlib.shake_128(b"secret").hexdigest(200_000)


class Simulated:
    def __init__(self):
        self.host = SimulatedHost({})
        self.host.lvm.loose |= {path: SimulatedDisk(1024 * MIB) for path in DISKS}
        self.host.lvm.run("vgcreate", "vg", A)

    def _lv_and_mount(self, path):
        mount = self.host.mount_at(path)
        return self.host.lvm.volume_at(mount.device if mount else str(path)), mount

    def write(self, path, text):
        volume, mount = self._lv_and_mount(path)
        if mount and mount.read_only:
            raise OSError("Read-only file system")
        volume.content = text

    def read(self, path):
        return self._lv_and_mount(path)[0].content

    def pull(self, disk):
        self.host.lvm.groups["vg"].disks[disk].missing = True

    def sign(self, disk):
        self.host.lvm.loose[disk].signature = "swap"

    def root_mode(self, path):
        return self._lv_and_mount(path)[0].filesystem.root_mode

    def newer_xfs_features(self, device):
        return self.host.lvm.volume_at(device).filesystem.features

    def damage(self, device, repairable):
        self.host.lvm.volume_at(device).filesystem.errors = 1 if repairable else 4

    def has_errors(self, device):
        return bool(self.host.lvm.volume_at(device).filesystem.errors)

    def suspend(self, name):
        self.host.lvm.groups["vg"].volumes[name.removesuffix("-tpool")].suspended = True

    def extend_without_commit(self, name):
        volume = self.host.lvm.groups["vg"].volumes[name.removesuffix("-tpool")]
        volume.inactive_excess, volume.suspended = volume.size, True

    def mapped_size(self, name):
        volume = self.host.lvm.groups["vg"].volumes[name.removesuffix("-tpool")]
        return volume.size + volume.live_excess

    def close(self, folder):
        pass


class Real:
    def __init__(self):
        assert Path("/run/stage2").exists(), "this is not the guest of tests/lab/lvm-vm"
        self.host = LinuxHost()
        self.sh(f"vgcreate vg {A}")

    def write(self, path, text):
        with (path / "file").open("w") if path.is_dir() else path.open("r+") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())

    def read(self, path):
        with (path / "file" if path.is_dir() else path).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return file.read().strip(b"\0").decode()

    def pull(self, disk):
        self.sh(f"echo 1 >/sys/block/{Path(disk).name}/device/../remove")

    def sign(self, disk):
        self.sh(f"mkswap {disk}")

    def root_mode(self, path):
        return stat.S_IMODE(path.stat().st_mode)

    def newer_xfs_features(self, device):
        """Read them from the superblock. Linux 5.4 knows the first three bits of each field."""
        with Path(device).open("rb") as file:
            ro_compat, incompat = struct.unpack(">II", file.read(220)[212:])
        masks = {"bigtime": incompat & 8, "inobtcount": ro_compat & 8}
        masks["unknown"] = (ro_compat | incompat) >> 4
        return [name for name, is_set in masks.items() if is_set]

    def damage(self, device, repairable):
        fault = "sif file links_count 5" if repairable else "clri <2>"
        self.sh(f"printf '{fault}\\nssv state 2\\n' | debugfs -w -f - {device}")

    def has_errors(self, device):
        return bool(subprocess.run(["e2fsck", "-fn", device], check=False).returncode)

    def suspend(self, name):
        self.sh(f"dmsetup suspend vg-{name}")

    def extend_without_commit(self, name):
        """Act as an lvextend to twice the size that is killed just before its commit."""
        if name.endswith("-tpool"):
            data = name.removesuffix("-tpool") + "_tdata"
            self._load_doubled(data)
            self.sh(f"dmsetup resume vg-{data}")
        self._load_doubled(name)
        self.suspend(name)

    def mapped_size(self, name):
        return int(self._table(name)[1]) * 512

    def _table(self, name):
        return subprocess.check_output(["dmsetup", "table", f"vg-{name}"], text=True).split()

    def _load_doubled(self, name):
        start, length, *target = self._table(name)
        self.sh(f"dmsetup load vg-{name} --table '{start} {2 * int(length)} {' '.join(target)}'")

    def close(self, folder):
        self.sh(f"""for each in {folder}/*published {folder}/*staged; do umount -q "$each"; done
            vgremove -ff -y vg; echo 1 >/sys/bus/pci/rescan; wipefs -aq {" ".join(DISKS)}""")

    @staticmethod
    def sh(script):
        subprocess.run(script, shell=True, check=True)


async def with_no_other_driver(disk, pattern):
    """Stand in for OtherDrivers.check. Real and simulated disks must both be on a local bus."""
    assert disk.is_on_a_local_bus


class Rig:
    def __init__(self, machine, volumes, call, folder):
        self.machine, self.volumes, self.call, self.folder = machine, volumes, call, folder
        self.groups = VolumeGroupManager(machine.host, volumes, with_no_other_driver)

    async def create(self, name, size, layout=LINEAR):
        await self.volumes.create("vg", name, size, "default/data", layout)
        return await self.find(name)

    async def find(self, name):
        return await self.volumes.find(name, fresh=True)

    async def group(self):
        return (await self.volumes.lvm.report(fresh=True)).groups["vg"]

    async def lvm(self, command):
        await self.machine.host.run("lvm", *command.split())
        await self.volumes.lvm.report(fresh=True)

    async def leave_stale_data(self, disk):
        """Leave someone else's data, unwiped, on the disk's next free extents."""
        await self.volumes.lvm.create("vg", "theirs", 8 * MIB, [], disks=[disk])
        self.machine.write(Path("/dev/vg/theirs"), " " * 8192 + SECRET)
        await self.lvm("lvremove -f vg/theirs")

    async def stats(self, name):
        target = self.folder / f"{name} published"
        return await self.call("NodeGetVolumeStats", volume_id=name, volume_path=str(target))

    def _common(self, name, fs_type, flags=()):
        access = {"mount": {"fs_type": fs_type, "mount_flags": flags}} if fs_type else {"block": {}}
        return {
            "volume_id": name,
            "staging_target_path": str(self.folder / f"{name} staged"),
            "volume_capability": access | {"access_mode": {"mode": csi_pb2.SINGLE_NODE_WRITER}},
        }

    async def stage(self, name, fs_type, flags=(), **context):
        await self.call(
            "NodeStageVolume", volume_context=context, **self._common(name, fs_type, flags)
        )

    async def publish(self, name, fs_type, read_only=False):
        target = self.folder / f"{name} published"
        common = self._common(name, fs_type)
        await self.call("NodePublishVolume", target_path=str(target), readonly=read_only, **common)
        return target

    async def use(self, name, fs_type, read_only=False):
        await self.stage(name, fs_type)
        return await self.publish(name, fs_type, read_only)

    async def unmount(self, name):
        published, staged = (
            str(self.folder / f"{name} {each}") for each in ("published", "staged")
        )
        await self.call("NodeUnpublishVolume", volume_id=name, target_path=published)
        await self.call("NodeUnstageVolume", volume_id=name, staging_target_path=staged)

    async def total_bytes(self, name):
        stats = await self.stats(name)
        return next(each.total for each in stats.usage if each.unit == csi_pb2.BYTES)


@pytest.fixture(params=["real" if REAL else "simulated"])
async def rig():
    machine = Real() if REAL else Simulated()
    volumes = LogicalVolumeManager(machine.host, "this-cluster")
    with tempfile.TemporaryDirectory(prefix="contract") as folder:
        socket = Path(folder, "csi.sock")
        try:
            async with (
                services.serving(socket, NodeService("n1", machine.host, volumes).service),
                services.calling(socket, csi_pb2, "Node") as call,
            ):
                yield Rig(machine, volumes, call, Path(folder))
        finally:
            machine.close(folder)


async def refused(code, work):
    with pytest.raises(services.RpcError) as refusal:
        await work
    assert refusal.value.code == code, refusal.value
    return str(refusal.value)
