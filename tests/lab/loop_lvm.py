"""Stands in for `lvm` where a real kubelet runs and there is no device-mapper.

The bookkeeping is the simulator's. Each volume is a real loop device on a file in LOOP_LVM_DIR.
"""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import msgspec

from elbowroom.sandbox.disks.lvm import SimulatedLvm
from elbowroom.sandbox.disks.state import SimulatedGroup
from elbowroom.storage.agent.commands import CommandFailed


def losetup(*arguments):
    return subprocess.check_output(["losetup", *map(str, arguments)], text=True).strip()


def make_devices_match(folder, volumes):
    for link in (folder / "vg").iterdir():
        if link.name not in volumes:
            losetup("--detach", link.resolve())
            link.unlink()
            (folder / f"{link.name}.img").unlink()
    for name, volume in volumes.items():
        image, link = folder / f"{name}.img", Path(volume.path)
        image.touch()
        if image.stat().st_size != volume.size:
            os.truncate(image, volume.size)
            if link.exists():
                losetup("--set-capacity", link.resolve())
            else:
                link.symlink_to(losetup("--find", "--show", image))


def main():
    if sys.argv[1] == "lvmconfig":
        return
    folder = Path(os.environ["LOOP_LVM_DIR"])
    (folder / "vg").mkdir(parents=True, exist_ok=True)
    state = folder / "state.json"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lvm = SimulatedLvm({"vg": SimulatedGroup(2**31)}, str(folder))
        if state.exists():
            lvm = msgspec.json.decode(state.read_bytes(), type=SimulatedLvm)
        try:
            print(lvm.run(*sys.argv[1:]))
        except CommandFailed as error:
            print(error, file=sys.stderr)
            sys.exit(error.code)
        make_devices_match(folder, lvm.groups["vg"].volumes)
        state.write_bytes(msgspec.json.encode(lvm))


if __name__ == "__main__":
    main()
