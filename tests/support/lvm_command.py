"""An `lvm` command for TopoLVM's lvmd, answered by the simulated LVM that our agents get."""

import asyncio
import contextlib
import json

from elbowroom.storage.agent.commands import CommandFailed

# Bash starts in a millisecond or two, and Python would take longer than the real command.
_CLIENT = """exec 3<>/dev/tcp/127.0.0.1/$0; echo "$*" >&3; read -r code <&3
[[ $code == 0 ]] && exec cat <&3; cat <&3 >&2; exit $code"""


class LvmCommand:
    def __init__(self, port, machines):
        self._port = port
        self._machines = machines

    def prefix(self, node, lvm):
        """Return the command prefix that sends `lvcreate` and the like to this node's LVM."""
        self._machines[node] = lvm
        return ["bash", "--norc", "-c", _CLIENT, str(self._port), node]


@contextlib.asynccontextmanager
async def serving():
    machines = {}

    async def answer(reader, writer):
        with contextlib.closing(writer):
            node, *words = (await reader.readline()).decode().split()
            try:
                writer.write(f"0\n{_run(machines[node], *words)}".encode())
            except CommandFailed as error:
                writer.write(f"{error.code}\n{error}".encode())

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield LvmCommand(server.sockets[0].getsockname()[1], machines)


def _run(lvm, command, *arguments):
    if command not in ("fullreport", "vgs", "lvs"):
        return lvm.run("lvextend" if command == "lvresize" else command, *arguments)
    only_group, _, only_volume = ("" if command == "fullreport" else arguments[0]).partition("/")
    sections = []
    for name, group in lvm.groups.items():
        if only_group not in ("", name):
            continue
        size = sum(disk.size for disk in group.disks.values())
        sizes = {"vg_name": name, "vg_size": str(size), "vg_free": str(group.free)}
        volumes = [
            {"vg_name": name, "lv_name": key, "lv_full_name": f"{name}/{key}"}
            | {"lv_path": each.path, "lv_size": str(each.size), "lv_attr": "-wi-a-----"}
            for key, each in group.volumes.items()
            if command != "vgs" and only_volume in ("", key)
        ]
        sections.append({"vg": [sizes], "lv": volumes})
    return json.dumps({"report": sections})
