"""Today's operator and agents take over the cluster that each release has left."""

import asyncio
import contextlib
import copy
import re
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.volumemove import VOLUME_MOVES
from elbowroom.kube import meta, tasks
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.sandbox.cloud import launch, server
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.disks.io_limits import SimulatedIoController
from elbowroom.sandbox.disks.lvm import SimulatedLvm
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.agent import main as agent
from tests.chaos import manifests
from tests.chaos.rig import SNAPSHOT_CRDS
from tests.formats import stored
from tests.formats.test_formats import api, by_uid, differences, release
from tests.support.disks import FaultyHost
from tests.support.operator import Operator
from tests.support.waiting import eventually

__all__ = ["api", "release"]

_SETTLED = "elbowroom.dev/settled"
_CONTROLLERS = {
    "pod-ranges": "podranges",
    "disk-pools": "diskpools",
    "disk-nodes": "nodestorages",
    "disk-volumes": "diskvolumes",
    "headrooms": "headrooms",
    "proportional-scalers": "proportionalscalers",
    "node-groups": "nodegroups",
}


@pytest.fixture(scope="module")
def kube_bin(release, kube_bin):
    """Through this, each release gets an API server of its own."""
    return kube_bin


def with_recent_moves(objects):
    """The operator deletes a node group's VolumeMove a day after it settled, so reset that time."""
    for move in objects.get("volumemoves", ()):
        annotations = move["metadata"].get("annotations", {})
        if _SETTLED in annotations:
            annotations[_SETTLED] = meta.timestamp(datetime.now(UTC))
    return objects


@contextlib.asynccontextmanager
async def taken_over(release, objects, plane, folder):
    """The stored cluster, disks and cloud, under a new operator and new agents."""
    cloud = Simulator("key", "secret")
    cloud.state.tables.update(stored.read(release, "cloud"))
    hosts = {}
    for node, lvm in stored.read(release, "lvm").items():
        hosts[node] = FaultyHost({})
        hosts[node].lvm = msgspec.convert(lvm, SimulatedLvm)
        hosts[node].io_controller = SimulatedIoController(hosts[node].lvm.volume_at, lambda: None)
    operator = Operator(plane.kubeconfig, folder)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(plane.connect())
        url = await stack.enter_async_context(server.serving(cloud, free_port()))
        await launch.prepare(plane, client, url, "key", "secret")
        await plane.install(client, SNAPSHOT_CRDS)
        await stored.restore(plane, objects)
        for node, host in hosts.items():
            settings = agent.AgentSettings(
                node, folder / node, register=False, move_address="127.0.0.1"
            )
            await stack.enter_async_context(tasks.background(agent.run(client, host, settings)))
        stack.callback(operator.kill)
        operator.start()
        yield await operator.until_leading(), client, hosts, cloud


async def until_idle(operator, objects):
    """Until each object has had its turn, and two scrapes in a row show no more work done."""
    least = {controller: len(objects[plural]) for controller, plural in _CONTROLLERS.items()}
    last = None

    async def idle():
        nonlocal last
        await asyncio.sleep(0.5)
        _, text = await operator.get("/metrics")
        runs = dict(re.findall(r'reconciles_total{controller="(.*?)",result="done"} (\S+)', text))
        # Other controllers run on a timer.
        before, last = last, {name: float(runs.get(name, 0)) for name in least}
        return before == last and all(last[name] >= count for name, count in least.items())

    await eventually(idle)


async def test_an_operator_and_agents_take_over(release, api_server, api, tmp_path_factory):
    objects = with_recent_moves(stored.read(release, "objects"))
    before = by_uid(objects)
    folder = tmp_path_factory.mktemp("run")
    async with taken_over(release, objects, api_server, folder) as (operator, client, hosts, cloud):
        tables = copy.deepcopy(cloud.state.tables)
        await until_idle(operator, objects)
        now = await stored.objects(api)
        assert by_uid(now).keys() == before.keys()
        assert list(differences(before, by_uid(now))) == []
        assert now["leases"][0]["metadata"]["uid"] == objects["leases"][0]["metadata"]["uid"]
        assert not cloud.writes
        assert [command for host in hosts.values() for command in host.commands] == []

        # Leaving all alone would also be the way of code that knows none of the marks.
        await client.create(NODES, manifests.node(99))
        [retained] = [x for x in objects["persistentvolumes"] if x["status"]["phase"] == "Released"]
        volume = await client.get(PERSISTENT_VOLUMES, retained["metadata"]["name"])
        await client.patch(
            PERSISTENT_VOLUMES, volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}
        )
        group = await client.get(NODE_GROUPS, "web")
        sources = {"ssh": {"sourceCIDRs": [manifests.SOURCES[1]]}}
        await client.patch(NODE_GROUPS, group, {"spec": {"cloudstack": sources}})
        long_ago = {_SETTLED: meta.timestamp(datetime.now(UTC) - timedelta(days=2))}
        for each in now["volumemoves"]:
            move = await client.get(VOLUME_MOVES, each["metadata"]["name"])
            await client.patch(VOLUME_MOVES, move, {"metadata": {"annotations": long_ago}})

        async def moves_are_deleted():
            return not (await stored.objects(api))["volumemoves"]

        async def block():
            return (await client.get(NODES, "n99")).pod_cidrs

        assert (await eventually(block))[0] not in {x["spec"]["podCIDR"] for x in objects["nodes"]}
        await eventually(lambda: any(host.ran("lvremove") for host in hosts.values()))
        await eventually(lambda: cloud.writes["deleteFirewallRule"] == len(group.status.members))
        await eventually(moves_are_deleted)
        for table in ("virtualmachine", "portforwardingrule"):
            assert cloud.state.tables[table] == tables[table]
    assert "Traceback" not in operator.log.read_text()
