"""What users get, with a stock scheduler."""

import json

import pytest

from elbowroom.api.diskpool import DISK_POOLS, PROBE_ANNOTATION
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES
from tests.support import disks
from tests.support.disks import GIB, add_machine, bound, node_running, submit, volumes_on

pytestmark = pytest.mark.usefixtures("operator")


async def test_a_volume_is_made_shown_and_removed(cluster, operator):
    node = await add_machine(cluster, ssd=10)
    await submit(cluster, "web", "1G")
    assert await node_running(cluster, "web") == node
    [(name, volume)] = volumes_on(cluster, node).items()
    assert (name, volume.size, volume.filesystem.type) == (
        await bound(cluster, "web-0"),
        956 << 20,
        "ext4",
    )

    free = 10 * GIB - volume.size
    await cluster.until(
        NODES, node, lambda x: x.metadata.annotations["capacity.elbowroom.dev/ssd"] == str(free)
    )
    await cluster.until(
        DISK_POOLS, "ssd", lambda x: (x.status.size, x.status.free) == ("10Gi", "9.06Gi")
    )
    await cluster.until(NODE_STORAGES, node, lambda x: x.status.pools[0].free == free)
    assert await operator.metric("elbowroom_disk_free_bytes", pool="ssd", node=node) == free
    live = json.loads((await cluster.elbowroom("status", "-o", "json")).out)["disks"]
    assert {"name": "ssd", "size": 10 * GIB, "free": free, "largestFree": free}.items() <= live[
        0
    ].items()
    dump = (await cluster.kubectl("get", "nodes,elbowroom", "-o", "yaml")).out
    assert (
        json.loads((await cluster.elbowroom("status", "--from=-", "-o", "json", stdin=dump)).out)[
            "disks"
        ]
        == live
    )

    await cluster.kubectl("delete", "pod/web", "pvc/web-0")
    await cluster.until_gone(PERSISTENT_VOLUMES, name)
    await disks.no_disk_volumes(cluster)
    assert volumes_on(cluster, node) == {}


async def test_one_pod_uses_several_pools_file_systems_and_kinds_of_volume(cluster):
    await add_machine(cluster, ssd=10)
    node = await add_machine(cluster, ssd=2, hdd=2)
    await cluster.create(DISK_POOLS, disks.pool("hdd", "hdd"))
    await cluster.create(
        STORAGE_CLASSES, disks.storage_class("xfs", "hdd", "xfs", mountOptions=["noatime"])
    )
    await cluster.create(STORAGE_CLASSES, disks.storage_class("btrfs", "ssd", "btrfs"))
    await cluster.create(CLAIMS, disks.claim("xfs", "1Mi", "xfs"))
    await cluster.create(
        CLAIMS, disks.claim("raw", "1Mi", volumeMode="Block", accessModes=["ReadWriteOncePod"])
    )
    pod = disks.pod("all", "xfs", "raw")
    template = {"spec": disks.claim("", "1Mi", "btrfs")["spec"]}
    pod["spec"]["volumes"].append(
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}
    )
    await cluster.create(PODS, pod)
    assert await node_running(cluster, "all") == node
    found = {
        (x.filesystem and x.filesystem.type, x.size >> 20)
        for x in volumes_on(cluster, node).values()
    }
    assert found == {("xfs", 300), ("btrfs", 200), (None, 8)}
    scratch = await bound(cluster, "all-scratch")
    await cluster.kubectl("delete", "pod", "all")
    await cluster.until_gone(DISK_VOLUMES, scratch)


async def test_immediate_claims_go_where_their_pod_can_run(cluster):
    await add_machine(cluster, ssd=100)
    wanted = await add_machine(cluster, labels={"tier": "db"}, ssd=10)
    await cluster.create(
        STORAGE_CLASSES, disks.storage_class("eager", volumeBindingMode="Immediate")
    )
    await cluster.create(PODS, disks.pod("db", "a", "b", "c", nodeSelector={"tier": "db"}))
    for name, storage_class in (("a", "eager"), ("b", "eager"), ("c", "ssd")):
        await cluster.create(CLAIMS, disks.claim(name, "3Gi", storage_class))
    assert await node_running(cluster, "db") == wanted


async def test_a_claim_without_a_pod_binds_within_its_classs_topology(cluster):
    await add_machine(cluster, ssd=100)
    wanted = await add_machine(cluster, labels={"zone": "b"}, ssd=10)
    zone = [{"matchLabelExpressions": [{"key": "zone", "values": ["b"]}]}]
    await cluster.create(CLAIMS, disks.claim("early", "1Gi", "eager"))
    await cluster.create(
        STORAGE_CLASSES,
        disks.storage_class("eager", volumeBindingMode="Immediate", allowedTopologies=zone),
    )
    assert [await bound(cluster, "early")] == list(volumes_on(cluster, wanted))


async def test_a_pod_that_names_its_node_gets_its_volumes_there_once_there_is_space(cluster):
    await add_machine(cluster, ssd=100)
    node = await add_machine(cluster, ssd=4)
    await submit(cluster, "first", "3Gi", nodeName=node)
    await node_running(cluster, "first")
    await submit(cluster, "second", "1Gi", "1Gi", nodeName=node)
    await cluster.event(
        "second-1",
        "ProvisioningFailed",
        f"need 2Gi in pool ssd on one node, and node {node} has 1Gi",
    )
    assert len(volumes_on(cluster, node)) == 1
    await cluster.kubectl("delete", "pod/first", "pvc/first-0")
    assert await node_running(cluster, "second") == node


async def test_a_claim_that_its_classs_quota_does_not_count_gets_no_volume(cluster):
    """An empty beta annotation overrides storageClassName."""
    node = await add_machine(cluster, ssd=10)
    claim = disks.claim("classless", "5Gi")
    claim["metadata"]["annotations"] = {"volume.beta.kubernetes.io/storage-class": ""}
    await cluster.create(CLAIMS, claim)
    await cluster.create(PODS, disks.pod("classless", "classless", nodeName=node))
    await submit(cluster, "later", "1Gi", nodeName=node)
    await node_running(cluster, "later")
    assert list(volumes_on(cluster, node)) == [await bound(cluster, "later-0")]


async def test_pools_on_one_group_share_it_and_the_reserve_is_kept(cluster):
    node = await add_machine(cluster, ssd=10)
    await cluster.create(DISK_POOLS, disks.pool("careful", "ssd", reserve="4Gi"))
    await cluster.create(STORAGE_CLASSES, disks.storage_class("careful", "careful"))
    await submit(cluster, "first", "5Gi")
    await node_running(cluster, "first")
    await submit(cluster, "second", "2Gi", storage_class="careful")
    await cluster.event("second-0", "ProvisioningFailed", f"{node} has 1Gi free")


async def test_each_bad_claim_names_its_cause_and_stops_no_other(cluster):
    node = await add_machine(cluster, ssd=10)
    pool = {"elbowroom.dev/pool": "ssd"}
    faults = {
        "huge": (
            {},
            disks.request("11Gi")["spec"],
            f"needs 11Gi in pool ssd, and node {node} has 10Gi",
        ),
        "pool": (
            {"parameters": {"elbowroom.dev/pool": "sdd"}},
            {},
            "'sdd', which does not exist (there are: ssd)",
        ),
        "shared": ({}, {"accessModes": ["ReadWriteMany"]}, "access mode ReadWriteMany"),
        "tuned": ({}, {"volumeAttributesClassName": "gold"}, "Class gold does not exist"),
        "misspelt": (
            {"parameters": pool | {"fsType": "xfs"}},
            {},
            "did you mean csi.storage.k8s.io/fstype",
        ),
        "nameless": ({"parameters": {}}, {}, "must name a DiskPool"),
        "zfs": ({"fs_type": "zfs"}, {}, "'zfs' is not one of"),
        "quotes": (
            {"parameters": pool | {"elbowroom.dev/mkfs-options": "-L 'a"}},
            {},
            "No closing quotation",
        ),
        "clone": (
            {},
            {"dataSource": {"kind": "PersistentVolumeClaim", "name": "x"}},
            "PersistentVolumeClaim x, does not exist",
        ),
    }
    for name, (fields, spec, _) in faults.items():
        await cluster.create(STORAGE_CLASSES, disks.storage_class(name, **fields))
        await cluster.create(CLAIMS, disks.claim(name, "1Gi", name, **spec))
    await cluster.create(CLAIMS, disks.claim("fine", "1Gi"))
    await cluster.create(PODS, disks.pod("mixed", "fine", "shared"))
    for name, (_, _, cause) in faults.items():
        await cluster.event(name, "ProvisioningFailed", cause)
    await cluster.event("fine", "ProvisioningFailed", "the pod's other claim, shared")
    await submit(cluster, "good", "1Gi")
    await node_running(cluster, "good")
    assert len(volumes_on(cluster, node)) == 1


async def test_a_probe_is_never_provisioned(cluster):
    node = await add_machine(cluster, ssd=10)
    probe = disks.claim("probe", "1Gi")
    probe["metadata"]["annotations"] = {PROBE_ANNOTATION: "true"}
    await cluster.create(CLAIMS, probe)
    await cluster.create(PODS, disks.pod("probe", "probe"))
    await cluster.until(CLAIMS, "probe", lambda x: x.selected_node, "default")
    await submit(cluster, "real", "1Gi")
    await node_running(cluster, "real")
    assert len(volumes_on(cluster, node)) == 1


async def test_a_pool_says_why_it_has_no_space(cluster):
    await cluster.create(DISK_POOLS, disks.pool("absent", "nowhere"))
    bad = disks.pool("bad", "ssd")
    bad["spec"]["volumeGroups"][0]["nodeSelector"] = {"matchLabels": {"a b": "c"}}
    await cluster.create(DISK_POOLS, bad)
    for name, cause in (
        ("absent", "volume group nowhere"),
        ("bad", "spec.volumeGroups[0].nodeSelector"),
    ):
        found = await cluster.until(DISK_POOLS, name, lambda x: x.status.conditions)
        assert (found.status.conditions[0].status, cause in found.status.conditions[0].message) == (
            "False",
            True,
        )
    for spec, field in (({"reserve": "ten"}, "spec.reserve"), ({"reserve": -1}, "spec.reserve")):
        assert (
            field
            in (await cluster.kubectl("apply", "-f", "-", stdin=disks.pool("x", "ssd", **spec))).err
        )
    assert (
        "volumeGroups[0].name"
        in (await cluster.kubectl("apply", "-f", "-", stdin=disks.pool("x", "--all"))).err
    )
