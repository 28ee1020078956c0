"""The real agent, as a process that can be killed: `python -m tests.chaos.agent NODE KUBECONFIG`.

Its machine lives in the harness, and so outlasts it.
"""

import asyncio
import inspect
import pickle
import socket
import sys
from pathlib import Path

from elbowroom.kube import logs
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.sandbox.disks.machines import machine_folder
from elbowroom.storage.agent import main
from elbowroom.storage.agent.host import Host
from elbowroom.storage.agent.io_limits_cgroup import IoController

HOST_SOCKET = "host.sock"


def folder_of(node):
    """Through the working directory, because a socket's path may have only 107 bytes."""
    return machine_folder(Path("/proc/self/cwd"), node)


class RemoteHost:
    def __init__(self, path, interface=Host, prefix=""):
        self._path, self._interface, self._prefix = str(path), interface, prefix

    @property
    def io_controller(self):
        return RemoteHost(self._path, IoController, "io_controller.")

    def __getattr__(self, method):
        def call(*arguments):
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(self._path)
                line.sendall(pickle.dumps((self._prefix + method, arguments)))
                line.shutdown(socket.SHUT_WR)
                result, failure = pickle.load(line.makefile("rb"))
            if failure:
                kind, error_arguments, fields = failure
                error = kind.__new__(kind, *error_arguments)
                vars(error).update(fields)
                raise error
            return result

        if inspect.iscoroutinefunction(getattr(self._interface, method)):
            return lambda *arguments: asyncio.to_thread(call, *arguments)
        return call


async def _main(node, kubeconfig):
    folder = folder_of(node)
    settings = main.AgentSettings(node, folder, move_address="127.0.0.1")
    async with connect(Credentials(Path(kubeconfig)), "elbowroom-agent") as client:
        await main.run(client, RemoteHost(folder / HOST_SOCKET), settings)


if __name__ == "__main__":
    logs.configure()
    asyncio.run(_main(*sys.argv[1:]))
