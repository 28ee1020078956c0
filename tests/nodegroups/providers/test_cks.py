"""A `spec.cks` group and the `cks` commands, on a real control plane and the simulated cloud."""

import json
import math
from pathlib import Path

import pytest

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.cloudstack.errors import CloudError
from elbowroom.kube import documents
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from tests.support import commands
from tests.support.cks import SERVER
from tests.support.cloud import OFFICE
from tests.support.commands import assert_could_not_run
from tests.support.groups import force_reconcile
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

EXAMPLE = Path(__file__).parents[3] / "examples" / "node-group-cks.yaml"
ADDRESS = "203.0.113.10"


@pytest.fixture
def prod(cloud):
    cloud.set(cks_scan_seconds=math.inf)
    return cloud.state.named("kubernetescluster", "prod")


async def register(cluster, *names):
    """Ready nodes, as the VMs of a CKS cluster become."""
    for number, name in enumerate(names, len(await cluster.all(NODES)) + 1):
        node = node_manifest(number, Machine(labels={"kubernetes.io/hostname": name}))
        node["metadata"]["name"] = name
        await cluster.create(NODES, node)
    for name in names:
        await cluster.until(NODES, name, lambda node: node.ready)


async def two_workers(cluster, groups):
    assert (await cluster.kubectl("apply", "-f", EXAMPLE)).code == 0
    return await groups.ready("prod")


async def test_a_cks_group_scales_drains_and_repairs(cluster, cloud, groups, operator, prod):
    first, second = await two_workers(cluster, groups)
    status = (await cluster.client.get(NODE_GROUPS, "prod")).status
    assert (status.new_node.allocatable["cpu"], status.free_addresses) == ("4", 248)
    assert [name for _, name in cloud.forwards(ADDRESS)][1:] == [first, second, "prod-gpu"]
    await register(cluster, first, second)
    await groups.run_pod("evicted", first)
    await groups.pin_volume("data", second)
    assert await groups.scale(1, "prod") == [second]
    assert await cluster.all(PODS) == []
    right = cloud.forwards(ADDRESS)
    assert right[1:] == [(2223, second), (2224, "prod-gpu")]
    cloud.state.tables["portforwardingrule"].clear()
    await force_reconcile(groups, "prod")
    await eventually(lambda: cloud.forwards(ADDRESS) == right)

    cloud.fault("scaleKubernetesCluster", "fail-midway")
    await groups.change("prod", replicas=2)
    await groups.says("CloudError", "rules are restored", "not tried again", name="prod")
    assert (len(cloud.ssh_targets(OFFICE, ADDRESS)), prod["state"]) == (4, "Running")


async def test_a_cks_group_refuses_a_scale_that_would_fail(cluster, cloud, groups, operator, prod):
    first, second = await two_workers(cluster, groups)
    await register(cluster, *prod["_nodes"])
    await groups.run_pod("kept", second)
    await groups.annotate(second, "scale-down")
    cloud.simulator.writes.clear()
    await groups.change("prod", replicas=1, cks={"sourceCIDRs": [OFFICE]})
    await groups.says("ManagementServerUnknown", "spec.cks.managementCIDRs", name="prod")
    assert len(await cluster.all(PODS)) == 1
    assert not (await cluster.client.get(NODES, second)).spec.unschedulable

    metal = await cluster.create(NODES, {"metadata": {"name": "metal"}})
    await cluster.client.delete(NODES, await cluster.client.get(NODES, "prod-gpu"))
    await groups.change("prod", replicas=3)
    await groups.says("NodeCountMismatch", "not Ready: metal", "node: prod-gpu", name="prod")
    assert "scaleKubernetesCluster" not in cloud.simulator.writes

    await cluster.client.delete(NODES, metal)
    await register(cluster, "prod-gpu")
    cloud.set(cks_max_size=4)
    await groups.change("prod", replicas=4)
    await groups.says("QuotaExceeded", "Maximum cluster size", name="prod")
    cloud.set(cks_max_size=10, cks_hosts_full=True)
    await groups.change("prod", replicas=3)
    await groups.says("NoCapacity", "insufficient capacity", name="prod")

    await groups.change("prod", replicas=1, cks={"managementCIDRs": [SERVER]})
    assert await groups.ready("prod") == [first]
    assert cloud.ssh_targets(SERVER, ADDRESS) == {}


async def test_a_cks_group_leaves_alert_and_never_chooses_a_stray_vm(
    cluster, cloud, groups, operator, prod
):
    first, second = await two_workers(cluster, groups)
    await register(cluster, *prod["_nodes"])
    with pytest.raises(CloudError, match="unable to update network rules"):
        await cloud.raw("scaleKubernetesCluster", id=prod["id"], size=4)
    await groups.change("prod", replicas=1)
    await eventually(lambda: (prod["state"], prod["size"]) == ("Running", 2))
    assert cloud.vm_names() & {first, second} == {first}
    await groups.says("CksMiscounts", "cks audit prod", name="prod", type="Warning")


async def test_the_commands_read_the_nodes_with_the_kubeconfig_of_cks(
    cluster, cloud, operator, prod
):
    def cks(*words):
        return commands.elbowroom("cks", *words, env=cloud.env)

    [config] = documents.parse(cluster.plane.write_kubeconfig(cluster.folder / "cks").read_bytes())
    prod["endpoint"] = config["clusters"][0]["cluster"]["server"] + "/"
    # Whoever controls a control node controls this file.
    ran = cluster.folder / "ran"
    plug_in = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch"}
    config["users"][0]["user"]["exec"] = plug_in | {"args": [str(ran)]}
    config["clusters"][0]["cluster"]["server"] = cloud.url
    prod["_kubeconfig"] = json.dumps(config)
    *deployed, external = before = list(prod["_nodes"])
    await register(cluster, *deployed)
    refused = await cks("scale", "prod", "--workers", "2")
    assert_could_not_run(refused, "wait an hour", f"without a node: {external}")

    await register(cluster, external)
    with pytest.raises(CloudError, match="unable to update network rules"):
        await cloud.raw("scaleKubernetesCluster", id=prod["id"], size=3)
    [stray] = cloud.vm_names("prod-node-") - set(before)
    cloud.simulator.writes.clear()
    planned = await cks("repair", "prod", "--remove-strays", "--dry-run")
    assert [line.split()[0] for line in planned.out.splitlines()][-6:] == [
        "startKubernetesCluster",
        "createTags",
        "scaleKubernetesCluster",
        "scaleKubernetesCluster",
        "removeNodesFromKubernetesCluster",
        "destroyVirtualMachine",
    ]
    assert_could_not_run(await cks("repair", "prod", "--remove-strays"), f"destroy {stray}")
    assert not cloud.simulator.writes
    assert (await cks("repair", "prod", "--remove-strays", "--yes")).code == 0
    assert [name for _, name in cloud.forwards(ADDRESS)] == before
    assert (prod["state"], prod["size"], cloud.vm(stray)["state"]) == ("Running", 2, "Destroyed")
    assert not ran.exists()
