"""A kubepods cgroup in the guest of tests/lab/lvm-vm, which boots with cgroup v1."""

import subprocess
from pathlib import Path

from elbowroom.api.diskvolume import IoLimits

ROOT = Path("/run/cgroup2")
KUBEPODS = ROOT / "kubepods.slice"
POD = KUBEPODS / "kubepods-burstable.slice" / "pod.slice"


def use_v2():
    """Mount cgroup v2 as systemd does. The kernel frees a v1 controller a moment after umount."""
    assert Path("/run/stage2").exists(), "this is not the guest of tests/lab/lvm-vm"
    script = f"""umount /sys/fs/cgroup/blkio /sys/fs/cgroup/memory
        mkdir {ROOT}; mount -t cgroup2 -o nsdelegate cgroup2 {ROOT}; mkdir -p {POD}
        until echo +io +memory >{ROOT}/cgroup.subtree_control; do sleep 0.1; done 2>/dev/null
        for each in {KUBEPODS} {POD.parent}; do echo +io +memory >$each/cgroup.subtree_control; done
    """
    if not ROOT.exists():
        subprocess.run(["sh", "-ec", script], check=True, timeout=60)


def in_pod(script):
    command = ["sh", "-ec", f"echo $$ >{POD}/cgroup.procs; {script}"]
    return subprocess.check_output(command, text=True)


def counters(file, device):
    """Return the device's line in kubepods' io.max or io.stat. `max` is 0."""
    for line in (KUBEPODS / file).read_text().replace("=max", "=0").splitlines():
        number, *fields = line.split()
        if number == device:
            return {key: int(value) for key, value in (each.split("=") for each in fields)}
    return {}


def limits(device):
    found = counters("io.max", device)
    return IoLimits(*(found.get(key, 0) for key in ("riops", "wiops", "rbps", "wbps")))
