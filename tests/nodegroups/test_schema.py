import json

import pytest

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NODE_GROUPS
from elbowroom.kube import errors
from tests.support.commands import assert_could_not_run, elbowroom
from tests.support.fleet import manifest

CKS = {"cluster": "prod", "credentialsSecret": "cloudstack"}
CLUSTER_API = {"cloudstack": None, "clusterAPI": {"machineDeployment": "md", "namespace": "prod"}}
OFFERED = {"disks": [{"pool": "a", "size": "1Gi", "diskOffering": "o"}]}
BAD = [
    ({"spec": CLUSTER_API | {"nodeTemplate": OFFERED}}, "diskOffering does not go with"),
    ({"spec": CLUSTER_API | {"cks": CKS}}, "exactly one of"),
    ({"spec": CLUSTER_API | {"rollout": {"paused": True}}}, "not go with clusterAPI"),
    ({"spec": CLUSTER_API | {"repair": {"afterSeconds": 1}}}, "not go with clusterAPI"),
    ({"spec": CLUSTER_API | {"deletionPolicy": "Delete"}}, "must be Retain with clusterAPI"),
    ({"spec": {"nodeTemplate": {"disks": [{"pool": "a", "size": "1Gi"}]}}}, "needs a diskOffering"),
    ({"ssh": {"firstPort": 2222}}, "sourceCIDRs"),
    ({"ssh": {"sourceCIDRs": []}}, "sourceCIDRs"),
    ({"ssh": {"sourceCIDRs": ["10.0.0.1/8"]}}, "host bits"),
    ({"ssh": {"sourceCIDRs": ["fd00::/8"]}}, "IPv4"),
    ({"spec": {"rollout": {"maxSurge": 0}}}, "must be above 0 if maxSurge is 0"),
    ({"spec": {"cloudstack": None, "cks": CKS, "rollout": {"paused": True}}}, "not go with"),
    ({"spec": {"cloudstack": None, "cks": CKS, "localVolumes": "Move"}}, "must be Keep with cks"),
    ({"replicas": -1}, "spec.replicas"),
    ({"spec": {"cks": CKS}}, "exactly one of cloudstack, cks and clusterAPI"),
    ({"spec": {"cloudstack": None}}, "exactly one of cloudstack, cks and clusterAPI"),
    ({"spec": {"cloudstack": None, "cks": CKS, "deletionPolicy": "Delete"}}, "must be Retain"),
    ({"spec": {"cloudstack": None, "cks": CKS, "nodeTemplate": {"maxPods": 1}}}, "not go with"),
    (
        {"spec": {"nodeTemplate": {"disks": [{"pool": "a", "size": "0", "diskOffering": "o"}]}}},
        "200Gi",
    ),
]


@pytest.mark.parametrize(("options", "cause"), BAD)
async def test_the_server_and_status_refuse_a_bad_spec_alike(cluster, options, cause):
    with pytest.raises(errors.Invalid, match=cause):
        await cluster.create(NODE_GROUPS, manifest(**options))
    typed = {"apiVersion": NODE_GROUPS.api_version, "kind": "NodeGroup"} | manifest(**options)
    assert_could_not_run(await elbowroom("status", "--from", "-", stdin=json.dumps(typed)), cause)


@pytest.mark.parametrize("field", ["zone", "network", "project"])
async def test_a_group_cannot_move(cluster, field):
    group = await cluster.create(NODE_GROUPS, manifest())
    with pytest.raises(errors.Invalid, match=f"{field}.*cannot be changed"):
        await cluster.client.patch(NODE_GROUPS, group, {"spec": {"cloudstack": {field: "other"}}})


@pytest.mark.parametrize("field", ["machineDeployment", "namespace"])
async def test_a_group_keeps_its_machine_deployment(cluster, field):
    group = await cluster.create(NODE_GROUPS, manifest(spec=CLUSTER_API))
    with pytest.raises(errors.Invalid, match=f"{field}.*cannot be changed"):
        await cluster.client.patch(NODE_GROUPS, group, {"spec": {"clusterAPI": {field: "other"}}})


async def test_a_group_without_replicas_can_be_scaled(cluster):
    await cluster.create(NODE_GROUPS, manifest(replicas=None))
    assert (await cluster.kubectl("scale", "nodegroup", "w", "--replicas=2")).code == 0
    assert [x.spec.replicas for x in (await cluster.client.list(ALL_NODE_GROUPS)).items] == [2]
    [report] = json.loads((await cluster.elbowroom("status", "-o", "json")).out)["nodeGroups"]
    assert (report["wanted"], report["replicas"], report["state"]) == (2, None, "Unknown")
