"""Runs the simulated cloud: `python -m elbowroom.sandbox.cloud CONFIG_FILE`."""

import asyncio
import sys
from pathlib import Path

import msgspec

from elbowroom.kube import logs
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.sandbox.cloud import seed, server
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.launch import LaunchConfig
from elbowroom.sandbox.cloud.simulator import Simulator


async def _main(config: LaunchConfig) -> None:
    simulator = Simulator(config.key, config.secret)
    simulator.state.settings.deploy_seconds = 0.5
    seed.populate(simulator.state)
    async with (
        server.serving(simulator, config.port),
        connect(Credentials(Path(config.kubeconfig)), "kubelet") as client,
    ):
        await Booter(simulator.state, client, config.api_server_port, Path(config.authority)).run()


logs.configure()
asyncio.run(_main(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=LaunchConfig)))
