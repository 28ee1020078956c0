"""Kubernetes 1.31 drops a claim's resize state and allocation, and refuses a lower request."""

import json

import pytest

from elbowroom.kube import errors
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.kube.objects.templates import RESOURCE_QUOTAS
from tests.storage.controllers.test_resizing import grown
from tests.support import disks, versions
from tests.support.disks import (
    GIB,
    add_machine,
    bound,
    node_running,
    resize_claim,
    submit,
    volumes_on,
)
from tests.support.waiting import eventually

pytestmark = [*versions.on(versions.Version("1.31")), pytest.mark.usefixtures("operator")]


async def test_a_refused_growth_names_only_what_works_and_a_new_claim_takes_it_back(cluster):
    node = await add_machine(cluster, ssd=10)
    await submit(cluster, "p", "1Gi")
    await node_running(cluster, "p")
    await resize_claim(cluster, "p-0", "11Gi")
    event = await cluster.event("p-0", "VolumeResizeFailed", "needs 10Gi more")
    assert event.message.endswith("group (a request cannot be lowered before Kubernetes 1.32)")
    with pytest.raises(errors.Invalid, match="less than previous value"):
        await resize_claim(cluster, "p-0", "2Gi")

    async def reported():
        findings = json.loads((await cluster.elbowroom("doctor", "-o", "json")).out)["findings"]
        return [each for each in findings if "cannot grow" in each["message"]]

    [finding] = await eventually(reported)
    assert "cannot be lowered" in finding["fix"]

    # The steps of docs/how-to/expand-a-pvc.md.
    name = await bound(cluster, "p-0")
    volume = await cluster.client.get(PERSISTENT_VOLUMES, name)
    retain = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
    await cluster.client.patch(PERSISTENT_VOLUMES, volume, retain)
    await cluster.kubectl("delete", "pod/p", "pvc/p-0")
    await cluster.client.patch(PERSISTENT_VOLUMES, volume, {"spec": {"claimRef": None}})
    await cluster.create(CLAIMS, disks.claim("p-0", "1Gi", volumeName=name))
    await cluster.create(PODS, disks.pod("again", "p-0"))
    await node_running(cluster, "again")
    await resize_claim(cluster, "p-0", "2Gi")
    await grown(cluster, "p-0", 2 * GIB)
    assert {x: lv.filesystem.size for x, lv in volumes_on(cluster, node).items()} == {name: 2 * GIB}


@pytest.mark.parametrize("prefix", ["", "ssd.storageclass.storage.k8s.io/"], ids=["all", "class"])
async def test_automatic_growth_keeps_to_a_quota(cluster, own, prefix):
    names = [await own.used_volume(each) for each in "ab"]
    hard = {f"{prefix}requests.storage": "3Gi"}
    body = {"metadata": {"name": "disks", "namespace": "default"}, "spec": {"hard": hard}}
    quota = await cluster.create(RESOURCE_QUOTAS, body)
    for name in names:
        own.volumes[name].filesystem.filler = int(0.9 * GIB)
    policy = ("elbowroom.dev/grow-by=1Gi", "elbowroom.dev/grow-limit=2Gi")
    await cluster.kubectl("annotate", "pvc", "a-0", *policy)
    await eventually(lambda: own.volumes[names[0]].size == 2 * GIB)
    await cluster.kubectl("annotate", "pvc", "b-0", *policy)
    await cluster.event("b-0", "AutoGrowthFailed", f"quota disks: {prefix}requests.storage would")
    assert own.volumes[names[1]].size == GIB
    await cluster.client.delete(RESOURCE_QUOTAS, quota)
    await cluster.kubectl("annotate", "pvc", "b-0", "example.test/try=again")
    await eventually(lambda: own.volumes[names[1]].size == 2 * GIB)
