"""Today's code opens what each release has stored."""

import asyncio
import contextlib
import copy
import json
import re
from datetime import date

import msgspec
import pytest

from elbowroom.api.crds import KINDS
from elbowroom.api.headroom import Headroom
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.recommender import Recommender
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.reports import history
from elbowroom.sandbox.cloud import launch, server
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.disks.lvm import SimulatedLvm
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.agent import main as agent
from tests.chaos import manifests
from tests.chaos.rig import SNAPSHOT_CRDS, api_of
from tests.formats import stored
from tests.support import commands
from tests.support.disks import FaultyHost
from tests.support.operator import Operator
from tests.support.waiting import eventually

RELEASES = sorted(stored.RELEASES.iterdir())
# What follows from the clock, or is only wording.
_MAY_DIFFER = {"resourceVersion", "managedFields", "message", "hitRate", "learnt"}
_CONTROLLERS = {
    "pod-ranges": "podranges",
    "disk-pools": "diskpools",
    "disk-nodes": "nodestorages",
    "disk-volumes": "diskvolumes",
    "headrooms": "headrooms",
    "proportional-scalers": "proportionalscalers",
    "node-groups": "nodegroups",
}


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
async def api(api_server):
    async with contextlib.aclosing(api_of(api_server)) as api:
        yield api


def differences(old, new, path=""):
    """What `new` has lost or changed. A later release may add."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - _MAY_DIFFER:
            yield from differences(old[key], new.get(key), f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from differences(*pair, f"{path}/{index}")
    elif old != new:
        yield f"{path}: {old!r} became {new!r}"


def by_uid(objects):
    return {
        f"{item['kind']} {item['metadata']['name']} {item['metadata']['uid']}": item
        for plural, items in objects.items()
        for item in items
        if plural not in ("leases", "configmaps")
    }


def test_every_kind_has_a_fixture_with_a_status():
    folders = [*RELEASES, stored.MOVES]
    objects = [x for each in folders for x in by_uid(stored.read(each, "objects")).values()]
    assert {x.resource.kind for x in KINDS} <= {x["kind"] for x in objects if x.get("status")}


def test_the_history_is_read(release):
    [config_map] = stored.read(release, "objects")["configmaps"]
    days = history.parse(config_map["data"], date.max).days
    written = {day: json.loads(x) for day, x in config_map["data"].items() if day != "version"}
    assert written
    assert json.loads(msgspec.json.encode(days)) == written


def test_what_a_headroom_has_learnt_is_read(release):
    headrooms = msgspec.convert(stored.read(release, "objects")["headrooms"], list[Headroom])
    memories = [
        (x.spec, each.learnt) for x in headrooms for each in x.status.domains if each.learnt
    ]
    assert memories
    for spec, learnt in memories:
        # One that could read nothing would pack nothing.
        assert Recommender(HeadroomPolicy.of(spec).unit, learnt).packed()


async def test_the_snapshot_is_read(release):
    objects = stored.read(release, "objects")
    result = await commands.elbowroom("status", "--from", release / "snapshot.json", "-o", "json")
    status = json.loads(result.out)
    assert status["nodes"] == len(objects["nodes"])
    assert {x["name"]: x["nodes"] for x in status["addresses"]["ranges"]} == {
        x["metadata"]["name"]: x["status"]["nodes"] for x in objects["podranges"]
    }
    assert sum(pool["free"] for pool in status["disks"]) == sum(
        int(free)
        for node in objects["nodes"]
        for key, free in node["metadata"]["annotations"].items()
        if key.startswith("capacity.elbowroom.dev/")
    )
    assert {x["name"]: x["readyReplicas"] for x in status["nodeGroups"]} == {
        x["metadata"]["name"]: x["status"]["readyReplicas"] for x in objects["nodegroups"]
    }


@pytest.mark.parametrize("release", [*RELEASES, stored.MOVES], ids=lambda path: path.name)
async def test_the_crds_accept_every_field(release, api):
    """As new objects, since an update is forgiven the invalid values that it leaves alone."""
    objects = stored.read(release, "objects")
    for plural, (path, _) in stored.OURS.items():
        for old in objects.get(plural, ()):
            namespace = old["metadata"].get("namespace")
            folder = path.replace(plural, f"namespaces/{namespace}/{plural}") if namespace else path
            # Another test may have restored the object itself to this API server.
            name = f"new-{old['metadata']['name']}"
            body = old | {"metadata": {"name": name}}
            code, made = await api.call("POST", f"{folder}?fieldValidation=Strict", body)
            assert code == 201, made
            itself = f"{folder}/{name}"
            body = made | {"status": old["status"]}
            code, made = await api.call("PUT", f"{itself}/status?fieldValidation=Strict", body)
            assert code == 200, made
            assert (made.get("spec"), made["status"]) == (old.get("spec"), old["status"])
            await api.call("DELETE", itself)


@contextlib.asynccontextmanager
async def taken_over(release, plane, folder):
    """The stored cluster, disks and cloud, under a new operator and new agents."""
    cloud = Simulator("key", "secret")
    cloud.state.tables.update(stored.read(release, "cloud"))
    hosts = {}
    for node, lvm in stored.read(release, "lvm").items():
        hosts[node] = FaultyHost({})
        hosts[node].lvm = msgspec.convert(lvm, SimulatedLvm)
    operator = Operator(plane.kubeconfig, folder)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(plane.connect())
        url = await stack.enter_async_context(server.serving(cloud, free_port()))
        await launch.prepare(plane, client, url, "key", "secret")
        await plane.install(client, SNAPSHOT_CRDS)
        await stored.restore(plane, stored.read(release, "objects"))
        for node, host in hosts.items():
            settings = agent.AgentSettings(node, folder / node, register=False)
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
        before, last = last, runs
        return before == runs and all(float(runs.get(x, 0)) >= n for x, n in least.items())

    await eventually(idle)


async def test_an_operator_and_agents_take_over(release, api_server, api, tmp_path_factory):
    objects = stored.read(release, "objects")
    before = by_uid(objects)
    folder = tmp_path_factory.mktemp("run")
    async with taken_over(release, api_server, folder) as (operator, client, hosts, cloud):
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

        async def block():
            return (await client.get(NODES, "n99")).pod_cidrs

        assert (await eventually(block))[0] not in {x["spec"]["podCIDR"] for x in objects["nodes"]}
        await eventually(lambda: any(host.ran("lvremove") for host in hosts.values()))
        await eventually(lambda: cloud.writes["deleteFirewallRule"] == len(group.status.members))
        for table in ("virtualmachine", "portforwardingrule"):
            assert cloud.state.tables[table] == tables[table]
    assert "Traceback" not in operator.log.read_text()
