"""A DiskVolume that a newer release wrote, with a spec.removal that this one does not know."""

import json

import pytest

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.meta import Object
from tests.storage.controllers.test_safety import used_volume
from tests.support.disks import add_machine, node_running, submit
from tests.support.waiting import eventually

REMOVALS = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/removal/enum"


async def write_unknown_removal(cluster, name):
    change = json.dumps([{"op": "add", "path": f"{REMOVALS}/-", "value": "Later"}])
    crd = "diskvolumes.elbowroom.dev"
    done = await cluster.kubectl("patch", "crd", crd, "--type=json", "-p", change)
    assert done.code == 0, done

    async def accepted():
        patch = json.dumps({"spec": {"removal": "Later"}})
        return (await cluster.kubectl("patch", crd, name, "--type=merge", "-p", patch)).code == 0

    await eventually(accepted)


@pytest.mark.e2e
async def test_it_is_named_once_and_its_volume_is_neither_free_nor_an_orphan(
    cluster, operator, own
):
    name = await used_volume(cluster, own)
    await own.kill()
    await operator.stop()
    await write_unknown_removal(cluster, name)
    # So that the next report is from an agent that has never read the DiskVolume.
    await cluster.client.delete(NODE_STORAGES, await cluster.client.get(NODE_STORAGES, own.name))
    own.start()
    operator = await cluster.start_operator("--parts=disks").until_leading()

    storage = await cluster.until(NODE_STORAGES, own.name, lambda x: x.status.volume_groups)
    assert not (storage.status.orphans or storage.status.unmanaged)
    other = await add_machine(cluster, ssd=10)
    await submit(cluster, "new", "1Gi")
    assert await node_running(cluster, "new") == other
    assert await operator.metric("kube_unreadable_objects", query=str(ALL_DISK_VOLUMES)) == 1
    assert [each["key"] for each in operator.logged("cannot read an object")] == [name]
    doctor = await cluster.elbowroom("doctor", "-o", "json")
    found = {(each["id"], each["object"]) for each in json.loads(doctor.out)["findings"]}
    assert (doctor.code, ("object-unreadable", f"DiskVolume/{name}") in found) == (1, True)
    refused = await cluster.elbowroom("disks", "adopt", "--from=orphans", "--yes")
    assert (refused.code, f"cannot read {name}: spec.removal" in refused.err) == (2, True)

    disk_volume = await cluster.client.get(DISK_VOLUMES.viewed_as(Object), name)
    await cluster.client.patch(DISK_VOLUMES, disk_volume, {"spec": {"removal": None}})
    await submit(cluster, "later", "1Gi", nodeName=own.name)
    await cluster.until(NODE_STORAGES, own.name, lambda _: len(own.volumes) == 2)
    assert await operator.metric("kube_unreadable_objects", query=str(ALL_DISK_VOLUMES)) == 0
    assert own.volumes[name].content == "precious"
