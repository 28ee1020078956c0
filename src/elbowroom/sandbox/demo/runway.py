"""A cluster scales up with its load, hits a wall, applies the fix from `plan`, and goes on."""

import json
from collections.abc import Callable

from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import GROUP_LABEL, NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW
from elbowroom.api.podrange import POD_RANGES
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import Vm
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.kube import meta, yamltext
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.sandbox.cloud.launch import GROUP_SETTINGS
from elbowroom.sandbox.demo import shrinking
from elbowroom.sandbox.demo.objects import claim_spec, manifest, nodes_of
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.disks.pools import storage_class
from elbowroom.scheduling.pods import is_placeholder

_REQUESTS = {"cpu": "2", "memory": "4Gi"}
_SPARE = 2


async def play(stage: Stage) -> None:
    async with stage.cloud() as cloud:
        await _begin(stage)
        await _load_rises(stage)
        await _addresses_run_out(stage, cloud)
        await _fix_is_applied(stage, cloud)
        await _large_claims(stage, cloud)
    await shrinking.play(stage)


async def _begin(stage: Stage) -> None:
    stage.step("A range with four blocks, a group that scales, and headroom for two more pods")
    spare = {"placeholder": {"requests": _REQUESTS}, "size": {"replicas": _SPARE}}
    await stage.apply(
        manifest(POD_RANGES, "pods", {"ipv4": {"cidr": "10.64.0.0/22", "nodeMaskSize": 24}}),
        _group("workers", {"min": 2, "max": 20}, "50Gi"),
        storage_class("ssd", "ssd"),
    )
    await _has_nodes(stage, "workers", 2)
    stage.save("web.yaml", _workload("Deployment", "web", 2, _REQUESTS))
    await stage.kubectl("apply", "-f", "web.yaml")
    await _running(stage, _in_app("web"), 2)
    await stage.apply(manifest(HEADROOMS, "spare", spare))
    await _running(stage, _is_placeholder, _SPARE)
    stage.check(
        await _has_nodes(stage, "workers", 2), "two nodes hold two pods and two placeholders"
    )
    shown = await stage.elbowroom("status")
    stage.check("2 more nodes fit" in shown, "status says how far the addresses go")


async def _load_rises(stage: Stage) -> None:
    stage.step("Load rises, the placeholders are preempted, and the group scales up")
    old = {node.name for node in (await stage.client.list(ALL_NODES)).items}
    await stage.kubectl("scale", "deployment", "web", "--replicas=4")
    pods = await _running(stage, _in_app("web"), 4)
    stage.check(nodes_of(pods) == old, "the new pods start where the placeholders were")
    new = nodes_of(await _running(stage, _is_placeholder, _SPARE))
    await _has_nodes(stage, "workers", 3)
    stage.check(
        len(new) == 1 and not new & old, f"a scale-up added {min(new)} for the placeholders"
    )


async def _addresses_run_out(stage: Stage, cloud: CloudStackClient) -> None:
    stage.step("Load rises further, and pod addresses run out")
    await stage.kubectl("scale", "deployment", "web", "--replicas=10")
    await _running(stage, _in_app("web"), 8)

    async def at_the_wall() -> meta.Condition | None:
        group = await stage.client.get(NODE_GROUPS, "workers")
        found = meta.find_condition(group.status.conditions, CAN_GROW)
        counted = found and found.reason == "OutOfAddresses" and "4 waiting" in found.message
        return found if counted else None

    wall = await stage.until("the group to name its wall", at_the_wall)
    stage.check("add a PodRange" in wall.message, f"the group says: {wall.message}")
    event = await stage.event("an Event on a pod", "GrowthBlocked")
    stage.check("pod addresses" in event.message, f"a pod says: {event.message}")
    await _none_is_wasted(stage, cloud, 4)
    shown = await stage.elbowroom("status")
    stage.check("pod addresses have run out" in shown, "status names the wall")


async def _fix_is_applied(stage: Stage, cloud: CloudStackClient) -> None:
    stage.step("The fix that plan prints is applied, and the scale-up resumes")
    question = ("plan", "-f", "web.yaml", "--replicas", "10")
    shown = await stage.elbowroom(*question, exits=1)
    answer = json.loads(await stage.elbowroom(*question, "-o", "json", exits=1, quiet=True))
    stage.check((answer["count"], answer["wall"]) == (8, "addresses"), "8 fit, and 8 run")
    [fix] = yamltext.load_all(answer["fix"])
    stage.check(fix["spec"]["ipv4"]["cidr"] in shown, "the fix is a PodRange")
    stage.save("fix.yaml", fix)
    await stage.kubectl("apply", "-f", "fix.yaml")
    stage.check(await _running(stage, _in_app("web"), 10), "all ten pods run")
    stage.check(await _running(stage, _is_placeholder, _SPARE), "the headroom is back")
    await _none_is_wasted(stage, cloud, 6)


async def _large_claims(stage: Stage, cloud: CloudStackClient) -> None:
    stage.step("A StatefulSet too large for the existing disks gets a node that fits")
    await stage.apply(_group("storage", {"max": 3}, "500Gi"))
    await _has_nodes(stage, "storage", 0)
    database = _workload("StatefulSet", "db", 1, {})
    database["spec"]["volumeClaimTemplates"] = [_claim("data", "40Gi"), _claim("log", "40Gi")]
    stage.save("db.yaml", database)
    shown = await stage.elbowroom("plan", "-f", "db.yaml")
    failures = shown.count("has no room for 80Gi")
    stage.check(failures == 6, "its two claims of 40Gi fit no disk of 50Gi together")
    await stage.kubectl("apply", "-f", "db.yaml")
    [pod] = await _running(stage, _in_app("db"), 1)
    node = await stage.client.get(NODES, pod.spec.node_name)
    stage.check(node.metadata.labels[GROUP_LABEL] == "storage", f"db-0 runs on {node.name}")
    await _has_nodes(stage, "workers", 6)
    await _has_nodes(stage, "storage", 1)
    await _none_is_wasted(stage, cloud, 7)
    await stage.elbowroom("status")


async def _none_is_wasted(stage: Stage, cloud: CloudStackClient, how_many: int) -> None:
    vms = {x.name for x in await cloud.all(Vm) if x.name.startswith(("workers-", "storage-"))}
    served = {node.name for node in (await stage.client.list(ALL_NODES)).items if node.pod_cidrs}
    used = nodes_of((await stage.client.list(ALL_PODS)).items) - {""}
    text = f"no VM is wasted: the cloud has {how_many}, each with a podCIDR and with pods"
    stage.check(len(vms) == how_many and vms == served == used, text)


async def _has_nodes(stage: Stage, name: str, replicas: int) -> NodeGroup:
    def settled(x: NodeGroup) -> bool:
        return {x.spec.replicas, x.status.replicas, x.status.ready_replicas} == {replicas}

    return await stage.wait_for(NODE_GROUPS, name, f"have {replicas} Ready nodes", settled)


def _is_placeholder(pod: Pod) -> bool:
    return is_placeholder(pod, DEFAULT_TRUST)


async def _running(stage: Stage, which: Callable[[Pod], bool], how_many: int) -> list[Pod]:
    async def enough() -> list[Pod] | None:
        pods = filter(which, (await stage.client.list(ALL_PODS)).items)
        running = [x for x in pods if x.status.phase == "Running" and not x.terminating]
        return running if len(running) == how_many else None

    return await stage.until(f"{how_many} pods to run", enough, every=0.1)


def _in_app(app: str) -> Callable[[Pod], bool]:
    return lambda pod: pod.metadata.labels.get("app") == app


def _group(name: str, scaling: Json, disk: str) -> Json:
    spec = {
        "scaling": scaling,
        "nodeTemplate": {"disks": [{"pool": "ssd", "size": disk, "diskOffering": "local-ssd"}]},
        "cloudstack": GROUP_SETTINGS,
    }
    return manifest(NODE_GROUPS, name, spec)


def _workload(kind: str, name: str, replicas: int, requests: Json) -> Json:
    labels = {"app": name}
    container = {"name": name, "image": f"example.test/{name}", "resources": {"requests": requests}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _claim(name: str, size: str) -> Json:
    return {"metadata": {"name": name}, "spec": claim_spec(size)}
