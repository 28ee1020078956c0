"""After a peak, the nodes that stay for one small pod each are given back."""

from elbowroom.api.nodegroup import NODE_GROUPS, NodeGroup
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.templates import ALL_DEPLOYMENTS
from elbowroom.sandbox.cloud.launch import GROUP_SETTINGS
from elbowroom.sandbox.demo.objects import manifest, nodes_of
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.scheduling.eviction import is_healthy

_NODES = 3
_LABELS = {"role": "api"}
_SPEC = {
    "scaling": {"max": 5, "settleSeconds": 2},
    "hourlyCost": "0.12",
    "nodeTemplate": {"labels": _LABELS, "taints": [{"key": "api", "effect": "NoSchedule"}]},
    "cloudstack": GROUP_SETTINGS,
}


async def play(stage: Stage) -> None:
    stage.step("A peak passes, and each node that it added stays for one small pod")
    await stage.apply(manifest(NODE_GROUPS, "api", _SPEC))
    await stage.apply(_deployment("peak", "3"), show=False)
    await _running(stage, "peak")
    await stage.apply(_deployment("api", "50m"), show=False)
    before = await _running(stage, "api")
    await stage.kubectl("delete", "deployment", "peak", "--cascade=foreground")
    shown = await stage.elbowroom("plan", "--consolidate")
    could_go = shown.partition("COULD GO")[2].partition("STAYS")[0].splitlines()
    named = sum(line.lstrip().startswith("api-") for line in could_go)
    stage.check(named == 2, "plan names two of the three, and where their pods would run")

    stage.step("Consolidation is turned on, and gives two of them back")
    change = '{"spec":{"scaling":{"consolidation":{}}}}'
    await stage.kubectl("patch", "nodegroup", "api", "--type=merge", "-p", change)
    await stage.wait_for(NODE_GROUPS, "api", "have one node", _has_one_node)
    after = await _running(stage, "api")
    moved = {pod.uid for pod in after} - {pod.uid for pod in before}
    stage.check(len(nodes_of(after)) == 1 and len(moved) == 2, "two pods moved to the third node")
    event = await stage.event("an Event for the removal", "Consolidated", "api")
    stage.check("0.12 an hour" in event.message, f"the group says: {event.message}")
    cordoned = [x for x in (await stage.client.list(ALL_NODES)).items if x.spec.unschedulable]
    stage.check(not cordoned, "no node is left cordoned")


def _deployment(name: str, cpu: str) -> Json:
    labels = {"app": name}
    container = {"name": name, "image": name, "resources": {"requests": {"cpu": cpu}}}
    pod = {
        "nodeSelector": _LABELS,
        "tolerations": [{"key": "api"}],
        "terminationGracePeriodSeconds": 0,
        "containers": [container],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": _NODES, "selector": {"matchLabels": labels}, "template": template}
    return manifest(ALL_DEPLOYMENTS.resource, name, spec, namespace="default")


async def _running(stage: Stage, app: str) -> list[Pod]:
    async def pods() -> list[Pod] | None:
        healthy = filter(is_healthy, (await stage.client.list(ALL_PODS)).items)
        found = [pod for pod in healthy if pod.metadata.labels.get("app") == app]
        return found if len(found) == _NODES else None

    return await stage.until(f"the pods of {app} to be Ready", pods)


def _has_one_node(group: NodeGroup) -> bool:
    return group.spec.replicas == group.status.replicas == 1
