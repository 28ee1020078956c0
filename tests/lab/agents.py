"""Runs in the guest of lvm-vm: `agents.py FOLDER` keeps two real agents running, on two disks each.

Each is a fork of this process, since an emulated Python takes long to import the agent. The file
/run/NODE.kills has a pattern on each line. When the agent has made a step that matches the first,
it removes that line and is killed with its commands, as a container is.
"""

import asyncio
import os
import re
import signal
import sys
from pathlib import Path

from elbowroom.kube import authority, logs  # noqa: F401 - imported once, for every fork
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.storage.agent import main as agent
from elbowroom.storage.agent.host import LinuxHost
from elbowroom.storage.agent.host_config import HostConfig
from elbowroom.storage.agent.lvm import Lvm
from elbowroom.storage.agent.transfer.device import Device

DISKS = {"n1": "ab", "n2": "cd"}


class KillableHost(LinuxHost):
    def __init__(self, kills):
        super().__init__()
        self._kills = kills

    async def run(self, *command):
        output = await super().run(*command)
        self.made_step(" ".join(command))
        return output

    def made_step(self, step):
        first, _, rest = self._kills.read_text().partition("\n")
        if first and re.search(first, step):
            self._kills.write_text(rest)
            print(f"killed after {first}", flush=True)
            os.killpg(0, signal.SIGKILL)


def report_steps(host, method):
    original = getattr(Device, method)

    def reporting(device, offset, *arguments):
        result = original(device, offset, *arguments)
        host.made_step(f"{method} {device._path} {offset}")
        return result

    setattr(Device, method, reporting)


async def run_agent(folder, node):
    host = KillableHost(Path(f"/run/{node}.kills"))
    report_steps(host, "read")
    report_steps(host, "write")
    only_its_disks = HostConfig(host, None, [f"a|^/dev/vd[{DISKS[node]}]$|", "r|.*|"])
    settings = agent.AgentSettings(
        node, Path("/run", node), register=False, rescan_seconds=60, move_address="127.0.0.1"
    )
    async with connect(Credentials(folder / "kubeconfig"), "elbowroom-agent") as client:
        await agent.run(client, host, settings, Lvm(host, 600, config=only_its_disks))


def start(folder, node):
    if pid := os.fork():
        Path(f"/run/{node}.pid").write_text(str(pid))
        return pid
    os.setsid()
    asyncio.run(run_agent(folder, node))
    sys.exit(1)


if __name__ == "__main__":
    logs.configure("info", "json")
    folder = Path(sys.argv[1])
    nodes = {start(folder, node): node for node in DISKS}
    while True:
        pid, status = os.wait()
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL, "an agent has crashed"
        node = nodes.pop(pid)
        nodes[start(folder, node)] = node
