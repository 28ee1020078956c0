"""Runs in the guest of lvm-vm: the real agent, and whatever the test on the host asks for.

Each request is a file N.ask in the shared folder, and is answered by N.answer.
"""

import asyncio
import itertools
import json
import subprocess
import sys
from pathlib import Path

from elbowroom.disks.agent import main as agent
from elbowroom.disks.agent.host import LinuxHost
from elbowroom.disks.csi import rpc, wire
from elbowroom.kube import errors, logs, tasks
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials

SETTINGS = agent.AgentSettings("guest", Path("/run/kubelet"), register=False, rescan_seconds=10)


async def answer(request):
    if script := request.get("script"):
        shell = await asyncio.create_subprocess_exec(
            "sh", "-ec", script, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        out, err = await shell.communicate()
        return {"error": err.decode() or "failed"} if shell.returncode else {"out": out.decode()}
    try:
        async with rpc.calling(request["socket"] or SETTINGS.socket, wire.CSI, "Node") as call:
            return {"out": str(await call(request["method"], **request["fields"]))}
    except errors.Failure as error:
        return {"error": str(error)}


async def serve(folder):
    for number in itertools.count():
        while not (folder / f"{number}.ask").exists():
            await asyncio.sleep(0.2)
        reply = await answer(json.loads((folder / f"{number}.ask").read_text()))
        (folder / "reply").write_text(json.dumps(reply))
        (folder / "reply").rename(folder / f"{number}.answer")


async def main(folder):
    logs.configure("info", "json")
    async with connect(Credentials(folder / "kubeconfig"), "elbowroom-agent") as client:
        await tasks.first(agent.run(client, LinuxHost(), SETTINGS), serve(folder))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
