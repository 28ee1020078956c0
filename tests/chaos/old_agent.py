"""Runs the old release's `tests.chaos.agent`, whose folder is on PYTHONPATH, on today's machines.

The machines send their results and errors under today's class names.
"""

import runpy
import sys

from elbowroom.disks.agent import host

host.FilesystemUsage = host.Usage
for module in ("host", "commands"):
    sys.modules[f"elbowroom.storage.agent.{module}"] = host
runpy.run_module("tests.chaos.agent", run_name="__main__")
