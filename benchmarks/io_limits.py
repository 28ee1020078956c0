"""How closely an IO limit holds, by fio on real LVM in the QEMU guest. It needs root."""

import asyncio
import json
import sys
from pathlib import Path

from benchmarks.table import REAL, Row
from elbowroom.api.diskpool import Thin
from elbowroom.api.diskvolume import LINEAR, IoLimits, Layout
from elbowroom.storage.agent.filesystems import Filesystems
from elbowroom.storage.agent.host import LinuxHost
from elbowroom.storage.agent.volume_groups import VolumeGroupManager
from elbowroom.storage.agent.volumes import LogicalVolumeManager
from tests.support import agent_rig, cgroups

_MIB = 2**20
_LVM_VM = Path(__file__).parents[1] / "tests/lab/lvm-vm"
_DIRECT = "--direct=1 --time_based --runtime=6 --numjobs=2"
# For each: the limit's field and value, fio's options, and where fio reports the figure.
_LOADS = {
    "direct reads": ("read_iops", 100, f"{_DIRECT} --rw=randread --bs=4k", "read", "iops"),
    "direct writes": ("write_iops", 100, f"{_DIRECT} --rw=randwrite --bs=4k", "write", "iops"),
    "bytes read": ("read_bytes_per_second", 4 * _MIB, f"{_DIRECT} --rw=read", "read", "bw_bytes"),
    "bytes written": (
        *("write_bytes_per_second", 4 * _MIB),
        *(f"{_DIRECT} --rw=write", "write", "bw_bytes"),
    ),
    "buffered bytes written": (
        *("write_bytes_per_second", 2 * _MIB),
        *("--rw=write --end_fsync=1", "write", "bw_bytes"),
    ),
}


def _fio(file, options, direction, figure):
    common = f"--name=load --filename={file} --size=16m --bs=64k --group_reporting"
    output = cgroups.in_pod(f"fio {common} --output-format=json {options}")
    return json.loads(output)["jobs"][0][direction][figure]


async def _in_guest():
    cgroups.use_v2()
    agent_rig.Real()
    host = LinuxHost(cgroup_dir=cgroups.ROOT)
    volumes, filesystems = LogicalVolumeManager(host, "bench"), Filesystems(host)
    groups = VolumeGroupManager(host, volumes, agent_rig.with_no_other_driver)
    await groups.ensure_thin_pool("vg", Thin("pool", size_percent=30))
    for name, layout in (("thick", LINEAR), ("thin", Layout(thin_pool="pool"))):
        await volumes.create("vg", name, 128 * _MIB, None, layout)
        path, folder = f"/dev/vg/{name}", Path("/run", name)
        await filesystems.make(path, "ext4", [])
        await filesystems.mount(path, folder, "ext4", [])
        _fio(folder / "file", "--rw=write --direct=1", "write", "iops")
        free = {
            load: _fio(folder / "file", options.replace("runtime=6", "runtime=1"), *figure)
            for load, (_, _, options, *figure) in _LOADS.items()
        }
        for load, (field, limit, *job) in _LOADS.items():
            lv = await volumes.find(name)
            condition = await volumes.io_limits.reconcile(lv, IoLimits(**{field: limit}))
            assert condition.status == "True", condition
            print(json.dumps([name, load, _fio(folder / "file", *job), free[load]]), flush=True)


async def rows():
    command = _LVM_VM, sys.executable, "-m", "benchmarks.io_limits"
    guest = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    async for line in guest.stdout:
        if not line.startswith(b"["):
            continue
        name, load, measured, free = json.loads(line)
        field, limit, *_ = _LOADS[load]
        unit, scale = ("IOPS", 1) if field.endswith("iops") else ("MiB/s", _MIB)
        yield Row(
            f"IO limit on a {name} volume: {load}",
            REAL,
            f"{measured / scale:.4g} {unit}",
            f"limit: {limit / scale:g} {unit}; without it: {free / scale:.0f}",
            measured / limit,
            "0.9 to 1.1",
            # A disk that is no faster than the limit would prove nothing.
            0.9 <= measured / limit <= 1.1 and free > 1.5 * limit,
        )
    assert await guest.wait() == 0


if __name__ == "__main__":
    asyncio.run(_in_guest())
