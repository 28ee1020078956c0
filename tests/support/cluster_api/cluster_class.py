"""A MachineDeployment that a ClusterClass generates, in a Cluster of its own."""

import contextlib

from elbowroom.kube import errors
from tests.support.cluster_api import kinds
from tests.support.cluster_api.kinds import CLUSTERS, DEPLOYMENTS, GROUP, NAMESPACE
from tests.support.cluster_api.rig import MD

CLUSTER = "generated"
LABELS = {f"topology.{GROUP}/owned": "", f"topology.{GROUP}/deployment-name": MD}
# The copy that Cluster API makes of an infrastructure template has no status.
_CAPACITY = {
    "capacity.cluster-autoscaler.kubernetes.io/cpu": "4",
    "capacity.cluster-autoscaler.kubernetes.io/memory": "16Gi",
}


@contextlib.asynccontextmanager
async def generating(capi, replicas):
    """Generate `MD`. With `replicas` None, the Cluster leaves the number to others."""
    client = capi.client
    await capi.give_kubeconfig(CLUSTER)
    spec = {"topology": _topology(replicas)}
    if capi.real:
        await _create_class(capi)
    else:
        spec["controlPlaneRef"] = kinds.reference(kinds.CONTROL_PLANES, kinds.CLUSTER)
        made = await capi.add(annotations=_CAPACITY, cluster=CLUSTER)
        await client.patch(DEPLOYMENTS, made, {"metadata": {"labels": LABELS}})
    cluster = await client.create(CLUSTERS, kinds.manifest(CLUSTER, spec))
    try:
        yield await capi.until(DEPLOYMENTS, MD, lambda x: x.status.get("observedGeneration"))
    finally:
        await client.delete(CLUSTERS, cluster)
        with contextlib.suppress(errors.NotFound):
            await client.patch(CLUSTERS, cluster, {"metadata": {"finalizers": None}})


async def set_replicas(capi, replicas):
    cluster = await capi.client.get(CLUSTERS, CLUSTER, NAMESPACE)
    await capi.client.patch(CLUSTERS, cluster, {"spec": {"topology": _topology(replicas)}})


def _topology(replicas):
    entry = {"class": "worker", "name": MD, "metadata": {"annotations": _CAPACITY}}
    entry |= {} if replicas is None else {"replicas": replicas}
    workers = {"machineDeployments": [entry]}
    return {"classRef": {"name": CLUSTER}, "version": kinds.KUBERNETES, "workers": workers}


async def _create_class(capi):
    def pointing_at(resource, name):
        return {"templateRef": resource.type_meta | {"name": name}}

    async def empty_template(resource):
        template = kinds.template_of(resource)
        await capi.client.apply(template, kinds.manifest(CLUSTER, {"template": {"spec": {}}}))
        return pointing_at(template, CLUSTER)

    worker = {
        "class": "worker",
        "naming": {"template": "{{ .machineDeployment.topologyName }}"},
        "bootstrap": await empty_template(kinds.BOOTSTRAP_CONFIGS),
        "infrastructure": pointing_at(kinds.VM_TEMPLATES, (await capi.template())["name"]),
    }
    spec = {
        "infrastructure": await empty_template(kinds.INFRASTRUCTURES),
        "controlPlane": await empty_template(kinds.CONTROL_PLANES),
        "workers": {"machineDeployments": [worker]},
    }
    await capi.client.apply(kinds.CLUSTER_CLASSES, kinds.manifest(CLUSTER, spec))
    await capi.until(
        kinds.CLUSTER_CLASSES,
        CLUSTER,
        lambda x: x.status.get("observedGeneration") == x.metadata.generation,
    )
