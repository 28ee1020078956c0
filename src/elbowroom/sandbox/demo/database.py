"""A NodeGroup is rolled under a database, whose volumes move to the new nodes."""

from elbowroom.api.nodegroup import NODE_GROUPS, NodeGroup
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.kube import meta
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS
from elbowroom.kube.objects.templates import ALL_STATEFUL_SETS
from elbowroom.sandbox.cloud.launch import GROUP_SETTINGS
from elbowroom.sandbox.demo.objects import claim_spec, manifest, nodes_of
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.disks import pools
from elbowroom.scheduling.eviction import is_healthy

_REPLICAS = 2
_TEMPLATE = {
    "labels": {"role": "db"},
    "disks": [{"pool": "ssd", "size": "10Gi", "diskOffering": "local-ssd"}],
}
_SPEC = {"replicas": _REPLICAS, "localVolumes": "Move", "nodeTemplate": _TEMPLATE}
_GROUP = manifest(NODE_GROUPS, "db", _SPEC | {"cloudstack": GROUP_SETTINGS})


async def play(stage: Stage) -> None:
    stage.step("A group is rolled under a database, and its volumes move to the new nodes")
    await stage.apply(_GROUP)
    await stage.apply(pools.storage_class("ssd", "ssd"), _database(), show=False)
    old, claims = await _running(stage), await _claim_uids(stage)
    change = '{"spec":{"cloudstack":{"serviceOffering":"large"}}}'
    await stage.kubectl("patch", "nodegroup", "db", "--type=merge", "-p", change)
    await stage.wait_for(NODE_GROUPS, "db", "replace its nodes", _has_rolled)
    await stage.kubectl("get", "volumemoves")
    stage.check(not old & await _running(stage), "every replica runs on a new node")
    stage.check(await _claim_uids(stage) == claims, "the claims are the same objects")
    phases = [move.status.phase for move in (await stage.client.list(ALL_VOLUME_MOVES)).items]
    stage.check(phases == ["Succeeded"] * _REPLICAS, "each volume moved once")


def _database() -> Json:
    labels = {"app": "pg"}
    pod = {
        "nodeSelector": _TEMPLATE["labels"],
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "pg", "image": "postgres"}],
    }
    spec = {
        "replicas": _REPLICAS,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        # Too large for two to share a node.
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec("6Gi")}],
    }
    return manifest(ALL_STATEFUL_SETS.resource, "pg", spec, namespace="default")


async def _running(stage: Stage) -> set[str]:
    async def nodes() -> set[str] | None:
        pods = list(filter(is_healthy, (await stage.client.list(ALL_PODS)).items))
        return nodes_of(pods) if len(pods) == _REPLICAS else None

    return await stage.until("the database to be Ready", nodes)


async def _claim_uids(stage: Stage) -> set[str]:
    return {claim.uid for claim in (await stage.client.list(ALL_CLAIMS)).items}


def _has_rolled(group: NodeGroup) -> bool:
    ready = meta.find_condition(group.status.conditions, "Ready")
    current = group.status.observed_generation == group.metadata.generation
    return current and ready is not None and ready.status == "True"
