"""Lets the sandbox stand in for the guests of a cloud that it sees only through the API."""

import asyncio
import base64

from elbowroom.kube import tasks
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.state import CloudTables


class Guests:
    """Copies the VMs whose names hold `keyword`, with their user data, to a `Booter`'s state."""

    def __init__(self, target, cluster, keyword):
        self._target, self._keyword = target, keyword
        self._state = CloudTables()
        # What each VM has beside the fields that CloudStack lists, by id.
        self._private = {}
        plane = cluster.plane
        authority = plane.authority.pair.certificate
        self._booter = Booter(self._state, cluster.client, plane.port, authority)

    async def run(self):
        await tasks.first(self._booter.run(), self._follow())

    def type(self, vm, line):
        """Runs a `kubeadm join` command on a VM that the group did not deploy."""
        self._private[vm.id] = {"_serial": self._state.serial(), "_typed": line}

    async def _follow(self):
        while True:
            found = await self._list("listVirtualMachines", "virtualmachine", keyword="elbowroom-")
            for vm in found:
                is_new = vm["id"] not in self._private and self._keyword in vm["name"]
                if is_new and vm["state"] == "Running":
                    await self._boot(vm["id"])
            self._state.tables["virtualmachine"] = {
                vm["id"]: vm | self._private[vm["id"]] for vm in found if vm["id"] in self._private
            }
            await asyncio.sleep(self._target.poll_seconds)

    async def _boot(self, id):
        reply = await self._target.cloud.read("getVirtualMachineUserData", virtualmachineid=id)
        user_data = base64.b64decode(reply["virtualmachineuserdata"]["userdata"]).decode()
        for volume in await self._list("listVolumes", "volume", virtualmachineid=id):
            self._state.tables["volume"][volume["id"]] = volume
        self._private[id] = {"_serial": self._state.serial(), "_userdata": user_data}

    async def _list(self, command, key, **filters):
        cloud = self._target.cloud
        return (await cloud.read(command, projectid=cloud.project_id, **filters)).get(key, [])
