"""Checks with `lsblk` and `wipefs` that a disk is empty."""

import msgspec

from elbowroom.kube.errors import Failure
from elbowroom.storage.agent.host import Host

# Not a partition, a loop device or a logical volume: one without a signature may still be in use.
_WHOLE_DISKS = ("disk", "mpath")
# lsblk calls these disks too. They are in memory, or are volumes of Ceph, DRBD or ZFS.
_NOT_DISKS = ("zram", "ram", "nbd", "rbd", "drbd", "zd")
_MIN_BYTES = 16 * 2**20
_COLUMNS = "NAME,TYPE,SIZE,RO,MOUNTPOINT,MODEL,SERIAL,TRAN,SUBSYSTEMS"


class BlockDevice(msgspec.Struct):
    name: str
    type: str
    size: int
    ro: bool
    path: str = ""
    mountpoint: str | None = None
    model: str | None = None
    serial: str | None = None
    tran: str | None = None
    # Such as block:nvme:pci.
    subsystems: str | None = None
    children: list["BlockDevice"] = []

    @property
    def is_on_a_network(self) -> bool:
        return self.type == "mpath" or self.tran in ("iscsi", "fc", "fcoe")

    @property
    def is_on_a_local_bus(self) -> bool:
        """Whether the disk is directly attached. NVMe-oF and software devices have no bus."""
        buses = set((self.subsystems or "block").split(":")) - {"block", "nvme", "nvme-subsystem"}
        return bool(buses) and not self.is_on_a_network


class _LsblkOutput(msgspec.Struct):
    blockdevices: list[BlockDevice]


async def empty_disk(host: Host, device: str) -> BlockDevice:
    """Describe the device. Raise unless it is a whole disk, and empty."""
    output = await host.run("lsblk", "--json", "--bytes", "--output", _COLUMNS, device)
    try:
        disk = msgspec.json.decode(output, type=_LsblkOutput, strict=False).blockdevices[0]
    except (msgspec.DecodeError, IndexError) as error:
        raise Failure(f"cannot read the output of lsblk: {error!r}") from None
    if disk.type not in _WHOLE_DISKS or disk.name.startswith(_NOT_DISKS):
        raise Failure(f"it is not a whole local disk (lsblk: {disk.type} {disk.name})")
    if disk.mountpoint:
        raise Failure(f"it is mounted at {disk.mountpoint}")
    if holders := host.holders(device):
        raise Failure(f"it is held by another device ({', '.join(holders)})")
    if disk.children:
        raise Failure(f"it has partition {disk.children[0].name}")
    if disk.ro:
        raise Failure("it is read-only")
    if disk.size < _MIN_BYTES:
        raise Failure(f"it has {disk.size} bytes, and needs at least {_MIN_BYTES}")
    found = await host.run("wipefs", "--no-act", "--noheadings", "-O", "TYPE", device)
    if signatures := sorted(set(found.split())):
        advice = "if its data is not needed, clear it with `wipefs --all`"
        if "LVM2_member" in signatures:
            advice = f"it may hold volumes that LVM's filter or devices file hides. Only {advice}"
        raise Failure(f"it has a signature ({', '.join(signatures)}): {advice}")
    # Without udev's database, lsblk has no serial number for a virtio or SCSI disk.
    return msgspec.structs.replace(disk, path=device, serial=disk.serial or host.serial(device))
