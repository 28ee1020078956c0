"""Drives `real-nodes`."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from elbowroom.kube import yamltext
from elbowroom.sandbox.processes import Process
from tests.support import chart, commands, disks, programs

HERE = Path(__file__).parent
HUB = "10.77.0.1"
CGROUP_V1_FILE = Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def address_of(number):
    return f"10.77.0.{10 + number}"


class Lab:
    def __init__(self, folder, env):
        self.folder, self.env, self.processes = folder, env, []
        self.state = Path(env["LAB_DIR"])
        self.patience_seconds = 150

    async def attempt(self, *arguments, stdin=""):
        return await commands.run(HERE / "real-nodes", *arguments, stdin=stdin, env=self.env)

    async def script(self, *arguments, stdin=""):
        result = await self.attempt(*arguments, stdin=stdin)
        assert result.code == 0, f"{arguments}\n{result.out}\n{result.err}"
        return result.out.strip()

    async def outside(self, *command, stdin=""):
        """In the lab's network, but on no node."""
        return await self.script("exec", "--", *command, stdin=stdin)

    async def on_node(self, number, *command, stdin=""):
        return await self.script("node", number, "--", *command, stdin=stdin)

    async def kubectl(self, *arguments, stdin=""):
        return await self.outside("kubectl", *arguments, stdin=stdin)

    async def get(self, *arguments):
        return json.loads(await self.kubectl("get", *arguments, "-o=json"))

    async def wait(self, condition, *objects):
        timeout = f"--timeout={self.patience_seconds}s"
        await self.kubectl("wait", f"--for={condition}", *objects, timeout)

    async def helm(self, *arguments):
        return await self.outside(await chart.helm_program(), *arguments)

    async def apply(self, *manifests):
        await self.kubectl("apply", "-f", "-", stdin=yamltext.dump_all(manifests))

    async def sh(self, pod, script):
        return await self.kubectl("exec", pod, "--", "sh", "-ec", script)

    async def run_pod(
        self, name, node, claim=None, *, script="sleep 3600", block=False, read_only=False, **spec
    ):
        """The pod, once it is Ready. It is never restarted."""
        spec |= {"nodeSelector": {"kubernetes.io/hostname": node}, "restartPolicy": "Never"}
        pod = disks.pod(name, *filter(None, [claim]), **spec)
        pod["metadata"]["labels"] = {"app": name}
        container = pod["spec"]["containers"][0]
        container |= {"image": "lab/busybox:1", "command": ["sh", "-ec", script]}
        if block:
            container["volumeDevices"] = [{"name": "v0", "devicePath": "/dev/data"}]
        elif claim:
            container["volumeMounts"] = [{"name": "v0", "mountPath": "/data"}]
            pod["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = read_only
        await self.apply(pod)
        await self.wait("condition=Ready", f"pod/{name}")
        return await self.get("pod", name)

    def start(self, name, *command):
        """Runs in the lab's network until the lab ends."""
        command = [HERE / "real-nodes", "exec", "--", *command]
        self.processes.append(Process(name, command, self.folder, self.env))
        self.processes[-1].start()

    async def report(self):
        """pytest shows this only for a test that failed."""
        ours = ("-n", "kube-system", "-l", "app.kubernetes.io/name=elbowroom")
        for arguments in (
            ("get", "nodes,pods", "-A", "-o=wide"),
            ("get", "events", "-A", "--field-selector=type=Warning,reason!=MissingClusterDNS"),
            ("logs", *ours, "--prefix", "--tail=25"),
        ):
            print((await self.attempt("exec", "--", "kubectl", *arguments)).out)
        for process in self.processes:
            print(process.log.read_text()[-2000:])


@contextlib.asynccontextmanager
async def running(kube_bin, nodes, blank, seconds=1500, *, bare=False):
    """Skips the calling test on a host where the lab cannot run."""
    if not CGROUP_V1_FILE.exists():
        pytest.skip("tests/lab/real-nodes needs cgroup v1, which this host does not mount")
    runtime = await programs.installed("lab", "runc", "cni-plugins")
    folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
    env = {
        "LAB_BIN": str(kube_bin),
        "LAB_CNI": str(runtime / "lib/cni"),
        "LAB_DIR": str(folder / "lab"),
        "LAB_TTL": str(seconds),
        "LAB_WAIT": "180",
        "LAB_BARE": "1" * bare,
        "PATH": f"{runtime / 'bin'}:{os.environ['PATH']}",
    }
    lab = Lab(folder, env)
    try:
        await lab.script("up", nodes, blank)
        yield lab
    finally:
        await lab.report()
        stopped = await lab.attempt("down")
        for process in lab.processes:
            process.kill()
        assert stopped.code == 0, stopped
        shutil.rmtree(folder)
