"""A QEMU guest as one more node of the lab: Debian with systemd, udev, LVM and cgroup v2."""

import json
import shutil
from pathlib import Path

from tests.lab import debian
from tests.lab.lab import HERE, HUB, address_of
from tests.support import commands
from tests.support.waiting import eventually

NAME = "guest"
ADDRESS = address_of(100)
POD_CIDR = "10.10.100.0/24"
# For any one wait. Emulation is about 15 times slower than the machine.
PATIENCE = 900
_PACKAGES = (
    *("busybox-static", "containerd", "dbus", "kmod", "lvm2", "systemd-sysv"),
    *("thin-provisioning-tools", "udev"),
)
_UNWANTED = ("timers.target", "getty.target", "e2scrub_reap.service")
# Unpacking takes minutes in the guest, so its own containerd does that before the first boot.
_IMPORT = """
mount -t proc proc /proc
mount -t tmpfs run /run
containerd --config /dev/null >/run/containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do kill -0 $! || { cat /run/containerd.log; exit 1; }; done
for archive in /images/*; do ctr -n k8s.io images import "$archive"; done
kill $! && wait
rm -r /images
"""


async def slowly(probe, what=None):
    """Eager polling would only take the guest's processor."""
    return await eventually(probe, what, PATIENCE, every=2)


class VmNode:
    def __init__(self, lab):
        self.lab, self._boot = lab, None

    async def attempt(self, script, seconds=PATIENCE):
        """The output, whose last line is the exit status. Empty while the guest is down."""
        request = f"(set -e\n{script}\n) </dev/null 2>&1; printf '\\n%s\\n' $?; exit\n"
        connect = ("timeout", seconds, "busybox", "nc", "-w", "5", ADDRESS, "23")
        return (await self.lab.attempt("exec", "--", *connect, stdin=request)).out

    async def sh(self, script):
        """As root on the guest's host side."""
        out, _, status = (await self.attempt(script)).rstrip().rpartition("\n")
        assert status == "0", f"{script}\n{out}\nexit status: {status}"
        return out.strip()

    async def _until_booted(self):
        async def has_a_new_boot_id():
            for process in self.lab.processes:
                process.check()
            answer = await self.attempt("cat /proc/sys/kernel/random/boot_id", seconds=30)
            return answer.endswith("\n0\n") and answer != self._boot and answer

        self._boot = await slowly(has_a_new_boot_id)

    async def reset(self):
        """As by a power cut: nothing is stopped or unmounted, and only the root disk is flushed."""
        await self.sh("{ sleep 1; sync -f /; echo b >/proc/sysrq-trigger; } >/dev/null 2>&1 &")
        await self._until_booted()

    async def start(self, *images):
        disk = await self._root_disk(images)
        await commands.output(HERE / "lvm-vm", "--fetch")
        await self.lab.outside("ip", "tuntap", "add", NAME, "mode", "tap")
        await self.lab.outside("ip", "link", "set", NAME, "master", "hub", "up")
        await self.lab.apply(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}}
            | {"spec": {"podCIDR": POD_CIDR}}
        )
        settings = {"ROOT": disk, "TAP": NAME, "DIR": self.lab.folder, "MEM": 3072}
        settings["TIMEOUT"] = self.lab.env["LAB_TTL"]
        variables = (f"LVM_VM_{name}={value}" for name, value in settings.items())
        self.lab.start(NAME, "env", *variables, HERE / "lvm-vm", "/sbin/init")
        await self._until_booted()

    async def _root_disk(self, images):
        root, disk = self.lab.folder / "root", self.lab.folder / "root.ext4"
        root.mkdir()
        system = await debian.archive("debian-node", *_PACKAGES)
        await commands.output("tar", "--numeric-owner", "-C", root, "-xf", system)
        shutil.copytree(HERE / "vm-node/etc", root / "etc", dirs_exist_ok=True)
        (root / "etc/hostname").write_text(f"{NAME}\n")
        (root / "etc/default/lab").write_text(f"ADDRESS={ADDRESS}\nHUB={HUB}\n")
        (root / "etc/resolv.conf").write_text("")
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        shutil.copy(Path(self.lab.env["LAB_BIN"], "kubelet"), root / "usr/bin")
        self._add_pod_network(root)
        await self._add_credentials(root / "etc/kubernetes")

        units = sorted(each.name for each in (HERE / "vm-node/etc/systemd/system").iterdir())
        await commands.output("chroot", root, "systemctl", "enable", *units)
        await commands.output("chroot", root, "systemctl", "mask", *_UNWANTED)
        (root / "images").mkdir()
        for archive in (*images, self.lab.state / "pause.tar", self.lab.state / "busybox.tar"):
            (root / "images" / archive.name).hardlink_to(archive)
        private = ("unshare", "--mount", "--net", "--pid", "--kill-child", f"--root={root}")
        await commands.output(*private, "sh", "-ec", _IMPORT)
        await commands.output("mkfs.ext4", "-q", "-d", root, disk, "8G")
        shutil.rmtree(root)
        return disk

    def _add_pod_network(self, root):
        for folder in ("opt/cni/bin", "etc/cni/net.d"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for plugin in ("ptp", "host-local", "loopback"):
            shutil.copy(Path(self.lab.env["LAB_CNI"], plugin), root / "opt/cni/bin")
        ipam = {"type": "host-local", "subnet": POD_CIDR, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": ipam}]}
        (root / "etc/cni/net.d/lab.conflist").write_text(json.dumps(network))

    async def _add_credentials(self, folder):
        pki = self.lab.state / "pki"
        shutil.copy(pki / "ca.crt", folder)
        await commands.output(
            *("openssl", "req", "-x509", "-nodes", "-newkey", "ec"),
            *("-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "basicConstraints=CA:FALSE"),
            *("-subj", f"/O=system:nodes/CN=system:node:{NAME}"),
            *("-CA", pki / "ca.crt", "-CAkey", pki / "ca.key"),
            *("-keyout", folder / "node.key", "-out", folder / "node.crt"),
        )
        cluster = {"server": f"https://{HUB}:6443", "certificate-authority": "ca.crt"}
        user = {"client-certificate": "node.crt", "client-key": "node.key"}
        config = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))

    async def report(self):
        """pytest shows this only for a test that failed."""
        print(await self.attempt("journalctl --no-pager -n 60; dmsetup info -c; lvs -a", 60))
