"""Cluster API's kinds and those of the tests' infrastructure provider, with minimal CRDs."""

import dataclasses

from elbowroom.kube.meta import Json, Object
from elbowroom.kube.resource import Resource

GROUP = "cluster.x-k8s.io"
NAMESPACE, CLUSTER = "prod", "main"
KUBERNETES = "v1.34.1"

CLUSTER_LABEL = f"{GROUP}/cluster-name"
DEPLOYMENT_LABEL = f"{GROUP}/deployment-name"
SET_LABEL = f"{GROUP}/set-name"
PAUSED = f"{GROUP}/paused"
DELETE_MACHINE = f"{GROUP}/delete-machine"
REMEDIATE_MACHINE = f"{GROUP}/remediate-machine"
PRE_DRAIN = f"pre-drain.delete.hook.machine.{GROUP}"
PRE_TERMINATE = f"pre-terminate.delete.hook.machine.{GROUP}"
BOUNDS = {
    f"{GROUP}/cluster-api-autoscaler-node-group-min-size": "0",
    f"{GROUP}/cluster-api-autoscaler-node-group-max-size": "9",
}
OUTDATED_TAINT = f"node.{GROUP}/outdated-revision"


class Whole(Object):
    """An object with all of its spec and status, so that no struct of the product hides a field."""

    spec: Json = {}
    status: Json = {}

    @property
    def node_name(self):
        return self.status.get("nodeRef", {}).get("name", "")

    def condition(self, type):
        """The condition's status, reason and message, which are empty if it is absent."""
        found = next((x for x in self.status.get("conditions", ()) if x["type"] == type), {})
        return tuple(found.get(key, "") for key in ("status", "reason", "message"))


def _kind(api_version, kind):
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return Resource(api_version, kind, plural, Whole, namespaced=True)


CLUSTERS = _kind(f"{GROUP}/v1beta2", "Cluster")
CLUSTER_CLASSES = _kind(f"{GROUP}/v1beta2", "ClusterClass")
DEPLOYMENTS = _kind(f"{GROUP}/v1beta2", "MachineDeployment")
SETS = _kind(f"{GROUP}/v1beta2", "MachineSet")
MACHINES = _kind(f"{GROUP}/v1beta2", "Machine")
HEALTH_CHECKS = _kind(f"{GROUP}/v1beta2", "MachineHealthCheck")
CORE = (CLUSTERS, DEPLOYMENTS, SETS, MACHINES, HEALTH_CHECKS)

# As with most providers, the version is not that of the contract.
VMS = _kind(f"infrastructure.{GROUP}/v1alpha1", "SandboxMachine")
INFRASTRUCTURES = _kind(f"infrastructure.{GROUP}/v1alpha1", "SandboxCluster")
CONTROL_PLANES = _kind(f"controlplane.{GROUP}/v1alpha1", "SandboxControlPlane")
BOOTSTRAP_CONFIGS = _kind(f"bootstrap.{GROUP}/v1alpha1", "SandboxConfig")
PROVIDED = (VMS, INFRASTRUCTURES, CONTROL_PLANES, BOOTSTRAP_CONFIGS)


def template_of(resource):
    return _kind(resource.api_version, f"{resource.kind}Template")


VM_TEMPLATES = template_of(VMS)


def v1beta1(resource):
    return dataclasses.replace(resource, api_version=f"{GROUP}/v1beta1")


def reference(resource, name):
    return {"apiGroup": resource.group, "kind": resource.kind, "name": name}


def manifest(name, spec, **metadata):
    return {"metadata": {"name": name, "namespace": NAMESPACE, **metadata}, "spec": spec}


def provider_crds():
    contract = {f"{GROUP}/v1beta2": "v1alpha1"}
    return [_crd(x, ["v1alpha1"], contract) for x in (*PROVIDED, *map(template_of, PROVIDED))]


def core_crds():
    return [_crd(each, ["v1beta2", "v1beta1"], {}) for each in CORE]


def _crd(resource, versions, labels):
    subresources = {"status": {}}
    anything = spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    if resource in (DEPLOYMENTS, SETS):
        spec = anything | {"properties": {"replicas": {"type": "integer", "default": 1}}}
        paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
        subresources["scale"] = paths
    schema = {"type": "object", "properties": {"spec": spec, "status": anything}}
    common = {"served": True, "subresources": subresources, "schema": {"openAPIV3Schema": schema}}
    return {
        "metadata": {"name": f"{resource.plural}.{resource.group}", "labels": labels},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{"name": x, "storage": x == versions[0], **common} for x in versions],
        },
    }
