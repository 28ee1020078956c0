"""A group grows from 0 to many nodes beside one that grows to 1, on the simulated cloud."""

import time

from benchmarks import harness
from benchmarks.table import SIMULATED, Row
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import meta, tasks
from elbowroom.sandbox import polling
from elbowroom.sandbox.cloud import launch, seed, server
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.launch import GROUP_SETTINGS
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.processes import free_port

GROUP = GROUP_SETTINGS | {"ssh": {"sourceCIDRs": ["198.51.100.0/24"]}}


async def scale(client, simulator, replicas):
    """The seconds until every node is Ready with its port open, and the cloud's writes."""
    simulator.writes.clear()
    spec = {"replicas": replicas, "cloudstack": GROUP}
    began = time.monotonic()
    await client.apply(NODE_GROUPS, {"metadata": {"name": "w"}, "spec": spec})

    async def settled():
        group = await client.get(NODE_GROUPS, "w")
        ready = meta.find_condition(group.status.conditions, "Ready")
        current = group.status.observed_generation == group.metadata.generation
        return current and ready.status == "True" and group.status.ready_replicas == replicas

    await polling.until(f"{replicas} nodes", settled, seconds=900, every=0.1)
    seconds, writes = time.monotonic() - began, simulator.writes.total()
    assert len(simulator.state.where("portforwardingrule", ipaddress="203.0.113.7")) == replicas
    return seconds, writes


async def rows(nodes=100, api_limit=0):
    simulator = Simulator("key", "secret")
    seed.populate(simulator.state)
    simulator.state.settings.deploy_seconds = 10
    simulator.state.settings.api_limit = api_limit
    async with (
        harness.fresh_api_server() as (plane, client),
        server.serving(simulator, free_port()) as url,
    ):
        await launch.prepare(plane, client, url, "key", "secret")
        spec = {"ipv4": {"cidr": "10.128.0.0/9", "nodeMaskSize": 24}}
        await client.create(POD_RANGES, {"metadata": {"name": "all"}, "spec": spec})
        plane.start_machines()
        booter = Booter(simulator.state, client, plane.port, plane.authority.pair.certificate)
        async with (
            harness.operator(plane, "--parts=addresses,nodes") as operator,
            tasks.background(booter.run()),
        ):
            await operator.until_settled()
            one, first_writes = await scale(client, simulator, 1)
            await scale(client, simulator, 0)
            many, _ = await scale(client, simulator, nodes)
            _, last_writes = await scale(client, simulator, nodes + 1)
    cells = f"{many:.1f} s", f"{one:.1f} s from 0 to 1", many / one, "under 10", many < 10 * one
    limit = f", {api_limit} cloud calls a second" if api_limit else ""
    yield Row(f"A group from 0 to {nodes} nodes{limit}", SIMULATED, *cells)
    cells = str(last_writes), f"{first_writes} for node 1", None, "the same"
    yield Row(f"Cloud writes for node {nodes + 1}", SIMULATED, *cells, first_writes == last_writes)
