"""`move_agent DEVICE FLAG...` runs `elbowroom agent` on simulated LVM whose LVs are all DEVICE."""

import runpy
import sys

from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.storage.agent import host
from elbowroom.storage.model import tags


class OneDevice(SimulatedHost):
    def __init__(self, device):
        super().__init__({"vg": 2**50})
        self._real_device = device

    async def run(self, *command):
        # The device holds data already, and nothing of a blank LV would be copied.
        return await super().run(*(tags.BLOCK if x == tags.BLANK else x for x in command))

    def device_file(self, device, writable=False):
        return self._real_device


if __name__ == "__main__":
    machine = OneDevice(sys.argv[1])
    host.LinuxHost = lambda *_: machine
    sys.argv[1] = "agent"
    runpy.run_module("elbowroom", run_name="__main__")
