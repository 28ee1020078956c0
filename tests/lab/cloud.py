"""The simulated cloud, in the lab. It boots nothing, and writes the group's VMs to a folder."""

import asyncio
import json
import sys
from pathlib import Path

from elbowroom.sandbox.cloud import seed, server
from elbowroom.sandbox.cloud.simulator import Simulator

PORT, KEY, SECRET = 8080, "lab-key", "lab-secret"


async def main(host, folder):
    simulator = Simulator(KEY, SECRET)
    seed.populate(simulator.state)
    async with server.serving(simulator, PORT, host=host):
        while True:
            for vm in simulator.state.tables["virtualmachine"].values():
                if vm["name"].startswith("workers-") and vm["state"] == "Running":
                    told = {"id": vm["id"], "name": vm["name"], "userData": vm["_userdata"]}
                    (folder / "next").write_text(json.dumps(told))
                    (folder / "next").replace(folder / f"vm-{vm['id']}.json")
            await asyncio.sleep(0.2)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
