"""`why` against a real scheduler and real controllers."""

import json
import shlex

import pytest

from elbowroom.kube import yamltext
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.templates import RESOURCE_QUOTAS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.machines.registration import Machine, node_manifest
from tests.reports.why.asking import refused
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.snapshots import thing
from tests.support.waiting import eventually
from tests.support.workloads import node, pod_spec, workload

pytestmark = pytest.mark.api


async def test_the_text_has_the_sentence_the_nodes_and_the_fix():
    nodes = [node(f"n{number}", labels={"role": "web"}) for number in range(5)]
    pod = refused("typo", "0/5 nodes are available.", nodeSelector={"role": "wbe"})
    dump = yamltext.dump_all([*nodes, pod])
    result = await elbowroom("why", "typo", "--from", "-", stdin=dump)
    assert (result.code, result.err) == (1, "")
    assert [" ".join(line.split()) for line in result.out.splitlines() if line] == [
        "Pod default/typo waits (placement rules): no node has role=wbe; did you mean web?",
        "COUNT NODES WHY NOT THERE",
        "5 n0, n1, n2 and 2 more lacks the label role=wbe",
        "kube-scheduler last said:",
        "0/5 nodes are available.",
        "Fix:",
        "In the pod's nodeSelector, change role=wbe to role=web.",
    ]
    missing = await elbowroom("why", "pod", "tpyo", "--from", "-", stdin=dump)
    assert_could_not_run(missing, "did you mean typo?")


async def test_each_printed_fix_takes_a_deployment_one_wall_further(whole_plane, cluster):
    await cluster.create(NAMESPACES, thing("v1", "Namespace", "shop"))
    spec = {"podCIDR": "10.1.0.0/24", "unschedulable": True}
    await cluster.create(NODES, node_manifest(1, Machine()) | {"spec": spec})
    quota = thing("v1", "ResourceQuota", "shop/q", spec={"hard": {"cpu": "500m"}})
    await cluster.create(RESOURCE_QUOTAS, quota)
    # A quota refuses nothing until its controller has written its status.
    counted = "wait", "-n=shop", "quota/q", "--for=jsonpath={.status.hard.cpu}=500m"
    assert (await cluster.kubectl(*counted)).code == 0
    await cluster.create(DEPLOYMENTS, workload("Deployment", "shop/web", 2, pod_spec()))
    cluster.wipe_afterwards(Query(PODS, "shop"))
    config = cluster.folder / "config"
    config.write_bytes(cluster.plane.kubeconfig.read_bytes())
    selecting = "config", "set-context", "--current", "--namespace=shop", f"--kubeconfig={config}"
    assert (await cluster.kubectl(*selecting)).code == 0

    async def answer(code, **fields):
        async def reached():
            result = await elbowroom("why", "deploy", "web", "-o", "json", "--kubeconfig", config)
            found = json.loads(result.out)
            return result.code == code and fields.items() <= found.items() and found

        return await eventually(reached, f"why to answer {fields}")

    for wall in ("quota", "placement"):
        found = await answer(1, object="Deployment/shop/web", waiting=True, wall=wall)
        program, *words = shlex.split(found["fix"], comments=True)
        assert (program, (await cluster.kubectl(*words)).code) == ("kubectl", 0)
    assert found["nodes"][0]["failures"][0]["code"] == "Unschedulable"
    await answer(0, waiting=False, reason="it has 2 pods, and none is Pending")
