"""Runs in the guest of lvm-vm: the real agent, and whatever the test on the host asks for.

Each request is a file N.ask in the shared folder, and is answered by N.answer. The agent starts
once the file `agent` holds its settings.
"""

import asyncio
import dataclasses
import itertools
import json
import subprocess
import sys
from pathlib import Path

from grpc import StatusCode

from elbowroom.kube import logs, tasks
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.rpc import csi_pb2, services
from elbowroom.storage.agent import main as agent
from elbowroom.storage.agent.host import LinuxHost

SETTINGS = agent.AgentSettings("guest", Path("/run/kubelet"), register=False)


async def answer(request):
    if script := request.get("script"):
        shell = await asyncio.create_subprocess_exec(
            "sh", "-ec", script, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        out, err = await shell.communicate()
        return {"error": err.decode() or "failed"} if shell.returncode else {"out": out.decode()}
    try:
        async with services.calling(request["socket"] or SETTINGS.socket, csi_pb2, "Node") as call:
            return {"out": str(await call(request["method"], **request["fields"]))}
    except services.RpcError as error:
        # As the kubelet does.
        again = error.code == StatusCode.DEADLINE_EXCEEDED
        return await answer(request) if again else {"error": str(error)}


async def written(path):
    while not path.exists():
        await asyncio.sleep(0.2)
    return json.loads(path.read_text())


async def run_agent(client, folder):
    settings = dataclasses.replace(SETTINGS, **await written(folder / "agent"))
    await agent.run(client, LinuxHost(), settings)


async def serve(folder):
    for number in itertools.count():
        reply = await answer(await written(folder / f"{number}.ask"))
        (folder / "reply").write_text(json.dumps(reply))
        (folder / "reply").rename(folder / f"{number}.answer")


async def main(folder):
    logs.configure("info", "json")
    async with connect(Credentials(folder / "kubeconfig"), "elbowroom-agent") as client:
        await tasks.first(run_agent(client, folder), serve(folder))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
