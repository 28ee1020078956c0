"""PVCs are placed on the nodes with free space, and are expanded while in use."""

from collections.abc import Sequence

from elbowroom.api.diskpool import DISK_POOLS, FREE_ANNOTATION_PREFIX
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import HOSTNAME_LABEL, NODES
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.sandbox.demo.objects import claim_spec, manifest
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.disks import pools
from elbowroom.sandbox.disks.state import EXTENT
from elbowroom.sandbox.machines.registration import Machine, add_nodes

_GIB = 2**30
# An 18 GiB disk, less what LVM keeps for its metadata.
_GROUP = 18 * _GIB - EXTENT


async def play(stage: Stage) -> None:
    await _two_nodes(stage)
    await _first_claim(stage)
    await _fill_the_second_node(stage)
    await _five_more(stage)
    await _expand(stage)
    await _too_large(stage)


async def _two_nodes(stage: Stage) -> None:
    stage.step("Two nodes have just under 18 GiB each, in volume groups of different names")
    addresses = {"ipv4": {"cidr": "10.1.0.0/20"}}
    await stage.client.create(POD_RANGES, {"metadata": {"name": "pods"}, "spec": addresses})
    groups = {"n1": "myvg1", "n2": "myvg2"}
    for group in groups.values():
        await add_nodes(stage.client, 1, Machine(volume_groups={group: _GROUP}))
    entries = [
        {"name": x, "nodeSelector": {"matchLabels": {HOSTNAME_LABEL: n}}} for n, x in groups.items()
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
    volume = await stage.client.get(DISK_VOLUMES, claim.spec.volume_name)
    await stage.kubectl("get", "diskvolumes")
    made = (pod.spec.node_name, volume.spec.volume_group, volume.status.size)
    stage.check(made == ("n1", "myvg1", _GIB), "web-1 runs on n1, with 1 GiB of myvg1")
    await _shows_free(stage, "n1", _GROUP - _GIB)


async def _fill_the_second_node(stage: Stage) -> None:
    stage.step("17 GiB is pinned to the second node")
    await stage.apply(*_workload("web-2", "17Gi", "n2"), show=False)
    [pod] = await _running(stage, ["web-2"])
    stage.check(pod.spec.node_name == "n2", "web-2 runs on n2")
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
    stage.check({pod.spec.node_name for pod in pods} == {"n1"}, "all five run on n1")
    await _shows_free(stage, "n1", _GROUP - 6 * _GIB)


async def _expand(stage: Stage) -> None:
    stage.step("The first claim grows to 2 GiB while its pod runs")
    [before] = await _running(stage, ["web-1"])
    await stage.kubectl(
        "patch", "pvc", "web-1", '-p={"spec":{"resources":{"requests":{"storage":"2Gi"}}}}'
    )
    claim = await stage.wait_for(CLAIMS, "web-1", "be expanded", lambda x: x.capacity > _GIB)
    volume = await stage.client.get(DISK_VOLUMES, claim.spec.volume_name)
    [after] = await _running(stage, ["web-1"])
    stage.check(claim.capacity == volume.status.size == 2 * _GIB, "claim and volume have 2 GiB")
    stage.check(after.uid == before.uid, "the same pod still runs")
    await _shows_free(stage, "n1", _GROUP - 7 * _GIB)


async def _too_large(stage: Stage) -> None:
    stage.step("A claim that fits nowhere says why")
    await stage.apply(*_workload("large", "12Gi", None), show=False)
    event = await stage.event("an Event on the claim", "ProvisioningFailed", "large")
    await stage.kubectl("events", "--for=pvc/large", "--types=Warning")
    stage.check("12Gi" in event.message and "10.99Gi" in event.message, "its Event has the figures")
    await stage.elbowroom("status")


def _workload(name: str, size: str, node: str | None) -> list[Json]:
    mounts = [{"name": "data", "mountPath": "/data"}]
    pod: Json = {
        "containers": [{"name": "web", "image": "nginx", "volumeMounts": mounts}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    }
    if node:
        pod["nodeSelector"] = {HOSTNAME_LABEL: node}
    return [
        manifest(CLAIMS, name, claim_spec(size), namespace="default"),
        manifest(PODS, name, pod, namespace="default"),
    ]


async def _running(stage: Stage, names: Sequence[str]) -> list[Pod]:
    def is_running(pod: Pod) -> bool:
        return pod.status.phase == "Running"

    return [await stage.wait_for(PODS, name, "run", is_running) for name in names]


async def _shows_free(stage: Stage, name: str, free: int) -> None:
    key = f"{FREE_ANNOTATION_PREFIX}ssd"
    what = f"the annotation {key}: {free}"
    node = await stage.wait_for(
        NODES, name, f"get {what}", lambda x: x.metadata.annotations.get(key) == str(free)
    )
    stage.check(node, f"{name} has {what}")
