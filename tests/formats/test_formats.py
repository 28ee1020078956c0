"""Today's code opens what each release has stored."""

import contextlib
import json
from datetime import date

import msgspec
import pytest

from elbowroom.api.crds import KINDS
from elbowroom.api.headroom import Headroom
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.recommender import Recommender
from elbowroom.reports import history
from tests.chaos.rig import api_of
from tests.formats import stored
from tests.support import commands

RELEASES = sorted(stored.RELEASES.iterdir())
# What follows from the clock, or is only wording.
_MAY_DIFFER = {"resourceVersion", "managedFields", "message", "hitRate", "learnt"}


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
    assert sum(x["free"] + x["unavailable"]["tainted"] for x in status["disks"]) == sum(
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
