import pytest

from elbowroom.kube import meta
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS, Pod
from elbowroom.kube.pod_requests import effective_requests


def container(name, cpu, sidecar=False):
    made = {"name": name, "image": "example.test/x:1", "resources": {"requests": {"cpu": cpu}}}
    return made | ({"restartPolicy": "Always"} if sidecar else {})


SPECS = {
    "sum": ({"containers": [container("a", "100m"), container("b", "0.25")]}, 350),
    "init-peak": (
        {"initContainers": [container("i", "2")], "containers": [container("a", "1")]},
        2000,
    ),
    "sidecar-before": (
        {
            "initContainers": [container("s", "500m", sidecar=True), container("i", "2")],
            "containers": [container("a", "1")],
        },
        2500,
    ),
    "sidecar-after": (
        {
            "initContainers": [container("i", "2"), container("s", "1500m", sidecar=True)],
            "containers": [container("a", "1")],
        },
        2500,
    ),
    "pod-level": (
        {"resources": {"requests": {"cpu": "3"}}, "containers": [container("a", "1")]},
        3000,
    ),
}


@pytest.mark.parametrize("name", SPECS)
async def test_the_scheduler_needs_exactly_what_we_compute(whole_plane, cluster, name):
    spec, millicores = SPECS[name]
    assert effective_requests(meta.convert({"spec": spec}, Pod)) == {"cpu": millicores}

    def allocatable(cpu):
        return {"allocatable": {"cpu": f"{cpu}m", "pods": "9"}}

    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    node = await cluster.create(
        NODES, {"metadata": {"name": name}, "status": allocatable(millicores - 1) | ready}
    )
    spec = spec | {"tolerations": [{"operator": "Exists"}]}
    await cluster.create(PODS, {"metadata": {"name": name, "namespace": "default"}, "spec": spec})
    await cluster.event(name, "FailedScheduling", "Insufficient cpu")
    await cluster.client.patch(
        NODES, node, {"status": allocatable(millicores)}, subresource="status"
    )
    await cluster.until(PODS, name, lambda pod: pod.spec.node_name, "default")


def test_overhead_is_added_and_memory_is_in_bytes():
    spec = {"containers": [container("a", "1")], "overhead": {"cpu": "250m", "memory": "1Ki"}}
    assert effective_requests(meta.convert({"spec": spec}, Pod)) == {"cpu": 1250, "memory": 1024}


@pytest.mark.parametrize(
    ("wanted", "reason", "counted"),
    [("1", "", 2000), ("4", "Deferred", 4000), ("4", "Infeasible", 2000)],
)
def test_a_resize_counts_the_larger_side_unless_it_is_infeasible(wanted, reason, counted):
    held = {
        "name": "a",
        "allocatedResources": {"cpu": "2"},
        "resources": {"requests": {"cpu": "2"}},
    }
    pending = [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []
    pod = {
        "spec": {"containers": [container("a", wanted)]},
        "status": {"containerStatuses": [held], "conditions": pending},
    }
    assert effective_requests(meta.convert(pod, Pod)) == {"cpu": counted}
