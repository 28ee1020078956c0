"""The same burst of pods on a full cluster, without headroom and with it."""

import asyncio
import time

from elbowroom.api.headroom import HEADROOMS, Headroom
from elbowroom.api.podrange import POD_RANGES
from elbowroom.cluster.trust import DEFAULT_TRUST
from elbowroom.kube import meta, tasks
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import ALL_PODS, PODS, Pod
from elbowroom.kube.resource import Query
from elbowroom.sandbox.demo.objects import manifest, nodes_of
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.machines.registration import Machine, add_nodes
from elbowroom.scheduling.pods import is_placeholder

_BOOT_SECONDS = 10
_BURST = 4
_MACHINE = Machine(cpu="8")
_REQUESTS = {"cpu": "2", "memory": "2Gi"}


async def play(stage: Stage) -> None:
    await _fill(stage)
    without = await _burst_waits(stage)
    await _add_headroom(stage)
    await _burst_preempts(stage, without)
    await _one_for_each_node(stage)


async def _fill(stage: Stage) -> None:
    stage.step("A full cluster: two nodes of 8 CPU, and eight pods of 2")
    pod_range = {"metadata": {"name": "pods"}, "spec": {"ipv4": {"cidr": "10.1.0.0/16"}}}
    await stage.client.apply(POD_RANGES, pod_range)
    await _add(stage, 2)
    await _start(stage, "base", 2 * _BURST)
    await _running(stage, "base", 2 * _BURST)
    await stage.elbowroom("status")


async def _burst_waits(stage: Stage) -> float:
    stage.step(
        f"Without headroom, {_BURST} more pods wait for a node."
        f" The demo plays the autoscaler, with a boot time of {_BOOT_SECONDS} s"
    )
    began = await _start(stage, "first", _BURST)

    async def all_refused() -> bool:
        return all(pod.unschedulable for pod in await _pods(stage, "first"))

    stage.check(await stage.until("the scheduler", all_refused), "the scheduler finds no free CPU")
    node = await _boot(stage)
    pods = await _running(stage, "first", _BURST)
    waited = time.monotonic() - began
    stage.check(nodes_of(pods) == {node.name}, f"they waited {waited:.2f} s, for {node.name}")
    return waited


async def _add_headroom(stage: Stage) -> None:
    stage.step("A Headroom triggers the next scale-up before the pods arrive")
    await stage.apply(_headroom({"replicas": _BURST}))
    pending = await _counted(stage, held=0, pending=_BURST)
    ready = meta.find_condition(pending.status.conditions, "Ready")
    stage.check(ready and ready.status == "True", "its placeholders are pending, and it is Ready")
    await _boot(stage)
    await _counted(stage, held=_BURST, pending=0)
    await stage.kubectl("get", "headrooms", "-o", "wide")


async def _burst_preempts(stage: Stage, without: float) -> None:
    stage.step("With headroom, the same burst preempts the placeholders")
    held_on = nodes_of(await _placeholders(stage))
    began = await _start(stage, "second", _BURST)
    pods = await _running(stage, "second", _BURST)
    waited = time.monotonic() - began
    stage.check(nodes_of(pods) == held_on, f"they run where the placeholders were: {min(held_on)}")
    stage.check(
        waited < without / 2, f"they waited {waited:.2f} s, against {without:.2f} s without"
    )

    stage.step("The placeholders go pending, and come back on the new node")
    await _counted(stage, held=0, pending=_BURST)
    await stage.kubectl("get", "headrooms")
    node = await _boot(stage)
    await _counted(stage, held=_BURST, pending=0)
    back = nodes_of(await _placeholders(stage)) == {node.name}
    stage.check(back, f"{_BURST} placeholders hold {node.name}")
    await stage.elbowroom("status")


async def _one_for_each_node(stage: Stage) -> None:
    stage.step("Headroom that grows with the cluster: one placeholder for each node")
    await stage.apply(_headroom({"linear": {"nodesPerReplica": 1}}))
    await _counted(stage, held=_BURST, pending=1)
    await _add(stage, 10)
    await _counted(stage, held=15, pending=0)
    stage.check(len(await _placeholders(stage)) == 15, "15 nodes give 15 placeholders")
    await stage.kubectl("delete", "headroom", "spare")

    async def gone() -> bool:
        return not await _placeholders(stage)

    stage.check(await stage.until("the placeholders to go", gone), "they went with their Headroom")


def _headroom(size: Json) -> Json:
    return manifest(HEADROOMS, "spare", {"placeholder": {"requests": _REQUESTS}, "size": size})


async def _add(stage: Stage, how_many: int) -> list[Node]:
    stage.echo("elbowroom", "sandbox", "add-nodes", str(how_many), f"--cpu={_MACHINE.cpu}")
    return await add_nodes(stage.client, how_many, _MACHINE)


async def _boot(stage: Stage) -> Node:
    """Wait for the boot time and add a node, as an autoscaler would."""
    stage.echo("sleep", str(_BOOT_SECONDS))
    await asyncio.sleep(_BOOT_SECONDS)
    [node] = await _add(stage, 1)
    return node


async def _start(stage: Stage, name: str, how_many: int) -> float:
    container = {"name": "app", "image": "example.test/app", "resources": {"requests": _REQUESTS}}

    async def create(number: int) -> None:
        metadata = {"name": f"{name}-{number}", "namespace": "default"}
        await stage.client.create(PODS, {"metadata": metadata, "spec": {"containers": [container]}})

    began = time.monotonic()
    await tasks.for_each(range(how_many), create, at_once=how_many)
    return began


async def _pods(stage: Stage, name: str) -> list[Pod]:
    pods = (await stage.client.list(Query(PODS, "default"))).items
    return [pod for pod in pods if pod.name.startswith(name)]


async def _running(stage: Stage, name: str, how_many: int) -> list[Pod]:
    async def running() -> list[Pod] | None:
        pods = [pod for pod in await _pods(stage, name) if pod.status.phase == "Running"]
        return pods if len(pods) == how_many else None

    return await stage.until(f"{how_many} pods to run", running, every=0.02)


async def _placeholders(stage: Stage) -> list[Pod]:
    pods = (await stage.client.list(ALL_PODS)).items
    return [pod for pod in pods if is_placeholder(pod, DEFAULT_TRUST)]


async def _counted(stage: Stage, held: int, pending: int) -> Headroom:
    what = f"have {held} placeholders held and {pending} pending"
    return await stage.wait_for(
        HEADROOMS, "spare", what, lambda x: (x.status.held, x.status.pending) == (held, pending)
    )
