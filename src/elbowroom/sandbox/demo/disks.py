"""Volumes go where there is room, and grow while they are in use."""

from collections.abc import Sequence

from elbowroom.api.diskpool import DISK_POOLS, FREE_ANNOTATION_PREFIX
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.objects.storage import CLAIMS, PersistentVolumeClaim
from elbowroom.sandbox.demo.objects import claim_spec, manifest
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.disks.state import EXTENT
from elbowroom.sandbox.machines.registration import Machine, add_nodes

_GIB = 2**30
# An 18 GiB disk, less what LVM keeps for its metadata.
_GROUP = 18 * _GIB - EXTENT
_HOSTNAME = "kubernetes.io/hostname"


async def play(stage: Stage) -> None:
    await _two_nodes(stage)
    await _first_claim(stage)
    await _fill_the_second_node(stage)
    await _five_more(stage)
    await _grow(stage)
    await _too_large(stage)


async def _two_nodes(stage: Stage) -> None:
    stage.step("Two nodes have just under 18 GiB each, in volume groups of different names")
    addresses = {"ipv4": {"cidr": "10.1.0.0/20"}}
    await stage.client.create(POD_RANGES, {"metadata": {"name": "pods"}, "spec": addresses})
    groups = {"n1": "myvg1", "n2": "myvg2"}
    for group in groups.values():
        await add_nodes(stage.client, 1, Machine(volume_groups={group: _GROUP}))
    entries = [
        {"name": x, "nodeSelector": {"matchLabels": {_HOSTNAME: n}}} for n, x in groups.items()
    ]
    pool = manifest(DISK_POOLS, "ssd", {"volumeGroups": entries})
    await stage.apply(pool, pools.storage_class("ssd", "ssd"))
    for node in groups:
        await _shows_free(stage, node, _GROUP)
    await stage.kubectl("get", "nodestorages")


async def _first_claim(stage: Stage) -> None:
    stage.step("A 1 GiB claim is provisioned")
    await stage.apply(*_workload("web-1", "1Gi", "n1"))
    [pod] = await _running(stage, ["web-1"])
    claim = await stage.client.get(CLAIMS, "web-1", "default")
    record = await stage.client.get(DISK_VOLUMES, claim.spec.volume_name)
    await stage.kubectl("get", "diskvolumes")
    made = (pod.spec.node_name, record.spec.volume_group, record.status.size)
    stage.claim(made == ("n1", "myvg1", _GIB), "web-1 runs on n1, with 1 GiB of myvg1")
    await _shows_free(stage, "n1", _GROUP - _GIB)


async def _fill_the_second_node(stage: Stage) -> None:
    stage.step("17 GiB is pinned to the second node")
    await stage.apply(*_workload("web-2", "17Gi", "n2"), show=False)
    [pod] = await _running(stage, ["web-2"])
    stage.claim(pod.spec.node_name == "n2", "web-2 runs on n2")
    await _shows_free(stage, "n2", _GROUP - 17 * _GIB)


async def _five_more(stage: Stage) -> None:
    stage.step("Five more pods with 1 GiB each all land on the first node")
    names = [f"web-{number}" for number in range(3, 8)]
    await stage.apply(
        *[each for name in names for each in _workload(name, "1Gi", None)], show=False
    )
    pods = await _running(stage, names)
    await stage.kubectl(
        "get", "pods", "-o", "custom-columns=NAME:.metadata.name,NODE:.spec.nodeName"
    )
    stage.claim({pod.spec.node_name for pod in pods} == {"n1"}, "all five run on n1")
    await _shows_free(stage, "n1", _GROUP - 6 * _GIB)


async def _grow(stage: Stage) -> None:
    stage.step("The first claim grows to 2 GiB while its pod runs")
    [before] = await _running(stage, ["web-1"])
    await stage.kubectl(
        "patch", "pvc", "web-1", '-p={"spec":{"resources":{"requests":{"storage":"2Gi"}}}}'
    )

    async def grown() -> PersistentVolumeClaim | None:
        claim = await stage.client.get(CLAIMS, "web-1", "default")
        return claim if claim.capacity > _GIB else None

    claim = await stage.until("web-1 to grow", grown)
    record = await stage.client.get(DISK_VOLUMES, claim.spec.volume_name)
    [after] = await _running(stage, ["web-1"])
    stage.claim(claim.capacity == record.status.size == 2 * _GIB, "claim and volume have 2 GiB")
    stage.claim(after.uid == before.uid, "the same pod still runs")
    await _shows_free(stage, "n1", _GROUP - 7 * _GIB)


async def _too_large(stage: Stage) -> None:
    stage.step("A claim that fits nowhere says why")
    await stage.apply(*_workload("large", "12Gi", None), show=False)
    event = await stage.event("an Event on the claim", "ProvisioningFailed", "large")
    await stage.kubectl("events", "--for=pvc/large", "--types=Warning")
    stage.claim("12Gi" in event.message and "10.99Gi" in event.message, "its Event has the figures")
    await stage.elbowroom("status")


def _workload(name: str, size: str, node: str | None) -> list[Json]:
    mounts = [{"name": "data", "mountPath": "/data"}]
    pod: Json = {
        "containers": [{"name": "web", "image": "nginx", "volumeMounts": mounts}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    }
    if node:
        pod["nodeSelector"] = {_HOSTNAME: node}
    return [
        manifest(CLAIMS, name, claim_spec(size), namespace="default"),
        manifest(PODS, name, pod, namespace="default"),
    ]


async def _running(stage: Stage, names: Sequence[str]) -> list[Pod]:
    async def running() -> list[Pod] | None:
        pods = [await stage.client.get(PODS, name, "default") for name in names]
        return pods if all(pod.status.phase == "Running" for pod in pods) else None

    return await stage.until(f"{', '.join(names)} to run", running)


async def _shows_free(stage: Stage, name: str, free: int) -> None:
    annotation = f"{FREE_ANNOTATION_PREFIX}ssd"

    async def shown() -> bool:
        node = await stage.client.get(NODES, name)
        return node.metadata.annotations.get(annotation) == str(free)

    text = f"{name} has the annotation {annotation}: {free}"
    stage.claim(await stage.until(text, shown), text)
