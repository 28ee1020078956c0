"""A new pod starts first beside the real HorizontalPodAutoscaler controller.

The metrics API is the test's own. It shares one load among the Ready pods, as a Service would.
"""

import contextlib

import pytest
from aiohttp import web

from elbowroom.kube import meta
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.resource import Resource
from elbowroom.scheduling import surge
from elbowroom.scheduling.eviction import is_healthy
from tests.nodegroups.test_surge import drain, serving_on_loopback
from tests.support.snapshots import thing
from tests.support.waiting import eventually

__all__ = ["drain"]
pytestmark = pytest.mark.e2e

METRICS = "metrics.k8s.io/v1beta1"


class _Autoscaler(meta.Object):
    status: meta.Json = {}


HPAS = Resource(
    "autoscaling/v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers", _Autoscaler, True
)


@pytest.fixture(scope="module")
def whole_plane(whole_plane):
    whole_plane.start_controller_manager("--horizontal-pod-autoscaler-sync-period=200ms")
    return whole_plane


@contextlib.asynccontextmanager
async def metrics_api(drain, millicores):
    async def resources(_):
        pods = {"name": "pods", "kind": "PodMetrics", "namespaced": True, "verbs": ["list"]}
        body = {"kind": "APIResourceList", "groupVersion": METRICS, "resources": [pods]}
        return web.json_response(body)

    async def usage(_):
        ready = list(filter(is_healthy, drain.pods))
        items = [
            {
                "metadata": {"name": pod.name, "namespace": drain.name},
                "timestamp": meta.timestamp(meta.utc_now()),
                "window": "0s",
                "containers": [{"name": "app", "usage": {"cpu": f"{millicores() // len(ready)}m"}}],
            }
            for pod in ready
        ]
        return web.json_response({"apiVersion": METRICS, "kind": "PodMetricsList", "items": items})

    of_pods = web.get(f"/apis/{METRICS}/namespaces/{drain.name}/pods", usage)
    async with serving_on_loopback(drain, web.get(f"/apis/{METRICS}", resources), of_pods) as port:
        local = {"type": "ExternalName", "externalName": "localhost"}
        await drain.apply(thing("v1", "Service", f"{drain.name}/metrics", spec=local))
        spec = {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "service": {"namespace": drain.name, "name": "metrics", "port": port},
            "insecureSkipTLSVerify": True,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        }
        name = "v1beta1.metrics.k8s.io"
        await drain.apply(thing("apiregistration.k8s.io/v1", "APIService", name, spec=spec))
        yield
        await drain.cluster.kubectl("delete", "apiservice", name)


async def test_an_hpa_ignores_the_extra_pod_and_scales_during_the_drain(drain):
    async def measures(percent, replicas):
        def holds(hpa):
            found = hpa.status.get("currentCPUUtilizationPercentage"), hpa.status["desiredReplicas"]
            return found == (percent, replicas)

        await drain.cluster.until(HPAS, "web", holds, drain.name)
        return await drain.client.get(DEPLOYMENTS, "web", drain.name)

    await drain.start()
    load, target = 70, {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    async with metrics_api(drain, lambda: load):
        spec = {"scaleTargetRef": target, "maxReplicas": 9, "targetCPUUtilizationPercentage": 80}
        await drain.apply(thing(HPAS.api_version, HPAS.kind, drain.key, spec=spec))
        # Both pods then stay Ready for as long as the test needs.
        await drain.change(minReadySeconds=500)
        before = await measures(70, 1)
        await drain.release()
        await drain.cluster.kubectl("uncordon", drain.other)
        assert (await measures(35, 1)).metadata.generation == before.metadata.generation

        load = 228
        # Three pods of the ReplicaSet share it with the released one.
        scaled = await measures(57, 3)
        assert [pod.uid for pod in drain.pods if surge.is_released(pod)] == [drain.old[0].uid]
        await drain.change(minReadySeconds=0)
        await drain.old_is_gone()
        after = await measures(76, 3)
        await eventually(lambda: [x.spec.node_name for x in drain.pods] == [drain.other] * 3)
    assert (scaled.spec["replicas"], after.spec["replicas"], drain.fewest_ready) == (3, 3, 1)
    assert after.metadata.generation == scaled.metadata.generation + 1
