"""What a test does with Cluster API, whichever core controller runs."""

import contextlib
import itertools

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.kube import errors, quantity
from elbowroom.kube.objects.cluster import NAMESPACES
from elbowroom.kube.objects.secret import SECRETS
from tests.support.cluster_api import kinds, loop
from tests.support.cluster_api.infrastructure import Infrastructure
from tests.support.cluster_api.kinds import (
    CLUSTER,
    CLUSTERS,
    DEPLOYMENTS,
    MACHINES,
    NAMESPACE,
    VM_TEMPLATES,
)
from tests.support.waiting import eventually

MD = "md-0"
KUBECONFIG_SECRET = "management"
_serials = itertools.count(1)


def serve_only_v1beta1(proxy):
    """Make the API server behind the proxy look like one with a release before 1.11."""
    proxy.answer(".*", f"^/apis/{kinds.GROUP}/v1beta2", 404, times=float("inf"))


def secret(name, namespace, kubeconfig, **metadata):
    names = {"name": name, "namespace": namespace, **metadata}
    return {"metadata": names, "stringData": {"value": kubeconfig.read_text()}}


class ClusterApi:
    """`plane` and `client` reach the management cluster, and `workload` is the test's cluster."""

    def __init__(self, workload, plane, client, real):
        self.workload, self.plane, self.client, self.real = workload, plane, client, real
        self.infrastructure = Infrastructure(client, workload.client)
        self.seconds = 60

    async def create_cluster(self):
        """It stays for the module's later tests."""
        await self.client.apply(NAMESPACES, {"metadata": {"name": NAMESPACE}})
        await self.give_kubeconfig(CLUSTER)
        for resource in (kinds.INFRASTRUCTURES, kinds.CONTROL_PLANES):
            await self.client.apply(resource, kinds.manifest(CLUSTER, {}))
        spec = {
            "infrastructureRef": kinds.reference(kinds.INFRASTRUCTURES, CLUSTER),
            "controlPlaneRef": kinds.reference(kinds.CONTROL_PLANES, CLUSTER),
            "controlPlaneEndpoint": {"host": "127.0.0.1", "port": self.workload.plane.port},
        }
        await self.client.apply(CLUSTERS, kinds.manifest(CLUSTER, spec | {"paused": False}))

    async def give_kubeconfig(self, cluster):
        labels = {kinds.CLUSTER_LABEL: cluster}
        body = secret(f"{cluster}-kubeconfig", NAMESPACE, self.workload.plane.kubeconfig)
        body["metadata"]["labels"] = labels
        await self.client.apply(SECRETS, body)

    async def add(
        self, name=MD, replicas=0, *, annotations=None, rolling=None, cluster=CLUSTER, **fields
    ):
        """Create a MachineDeployment. `fields` go to `template`, or else into its spec."""
        of_template = {"cpu", "memory", "pods", "disks", "labels", "taints", "capacity"}
        machine = {key: fields.pop(key) for key in of_template & fields.keys()}
        labels = {kinds.CLUSTER_LABEL: cluster, kinds.DEPLOYMENT_LABEL: name}
        limits = {"maxSurge": 1, "maxUnavailable": 0} | (rolling or {})
        spec = {
            "clusterName": cluster,
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "clusterName": cluster,
                    "bootstrap": {"dataSecretName": "none"},
                    "infrastructureRef": await self.template(**machine),
                },
            },
        }
        metadata = {"labels": {kinds.CLUSTER_LABEL: cluster}, "annotations": annotations or {}}
        return await self.client.create(
            DEPLOYMENTS, kinds.manifest(name, spec | fields, **metadata)
        )

    async def template(
        self, cpu="4", memory="16Gi", pods=110, disks=None, labels=None, taints=(), capacity=True
    ):
        """Create an infrastructure template, and return a reference to it."""
        groups = {name: int(quantity.parse(size)) for name, size in (disks or {}).items()}
        spec = {"cpu": cpu, "memory": memory, "pods": pods, "volumeGroups": groups}
        spec |= {"labels": labels or {}, "taints": list(taints)}
        return await self._create_template(spec, capacity)

    async def _create_template(self, spec, capacity):
        body = kinds.manifest(f"size-{next(_serials)}", {"template": {"spec": spec}})
        made = await self.client.create(VM_TEMPLATES, body)
        if capacity:
            size = {"cpu": spec["cpu"], "memory": spec["memory"]}
            await loop.set_status(self.client, VM_TEMPLATES, made, capacity=size)
        return kinds.reference(VM_TEMPLATES, made.name)

    def reference(self, name=MD):
        """A NodeGroup's `spec.clusterAPI`."""
        remote = self.plane is not self.workload.plane
        reference = {"machineDeployment": name, "namespace": NAMESPACE}
        return reference | ({"kubeconfigSecret": KUBECONFIG_SECRET} if remote else {})

    async def group(self, name="w", deployment=MD, **spec):
        body = {"metadata": {"name": name}, "spec": {"clusterAPI": self.reference(deployment)}}
        body["spec"] |= spec
        return await self.workload.client.create(NODE_GROUPS, body)

    async def deployment(self, name=MD):
        return await self.client.get(DEPLOYMENTS, name, NAMESPACE)

    async def change(self, name, patch):
        return await self.client.patch(DEPLOYMENTS, await self.deployment(name), patch)

    async def scale(self, replicas, name=MD):
        patch = {"spec": {"replicas": replicas}}
        deployment = await self.deployment(name)
        await self.client.patch(DEPLOYMENTS, deployment, patch, subresource="scale")

    async def roll(self, name=MD, **changes):
        """Point the MachineDeployment at a changed copy of its infrastructure template."""
        source = (await self.deployment(name)).spec["template"]["spec"]["infrastructureRef"]
        old = await self.client.get(VM_TEMPLATES, source["name"], NAMESPACE)
        new = await self._create_template(old.spec["template"]["spec"] | changes, old.status)
        return await self.change(name, {"spec": {"template": {"spec": {"infrastructureRef": new}}}})

    async def pause_cluster(self, paused=True):
        cluster = await self.client.get(CLUSTERS, CLUSTER, NAMESPACE)
        await self.client.patch(CLUSTERS, cluster, {"spec": {"paused": paused}})

    async def health_check(self, name=MD, startup_seconds=0):
        """Have a Machine replaced at once if its Node falls silent, or on `remediate-machine`."""
        silent = {"type": "Ready", "status": "Unknown", "timeoutSeconds": 0}
        checks = {"nodeStartupTimeoutSeconds": startup_seconds, "unhealthyNodeConditions": [silent]}
        selector = {"matchLabels": {kinds.DEPLOYMENT_LABEL: name}}
        spec = {"clusterName": CLUSTER, "selector": selector, "checks": checks}
        await self.client.create(kinds.HEALTH_CHECKS, kinds.manifest(name, spec))

    async def annotate(self, machine, annotations):
        patch = {"metadata": {"annotations": annotations}}
        return await self.client.patch(MACHINES, machine, patch)

    async def machines(self, name=MD):
        found = await loop.listed(self.client, MACHINES)
        return [x for x in found if x.metadata.labels.get(kinds.DEPLOYMENT_LABEL) == name]

    async def machine_of(self, node):
        [found] = [x for x in await loop.listed(self.client, MACHINES) if x.node_name == node]
        return found

    async def until(self, resource, name, holds):
        """Wait until the object exists and `holds` accepts it, and return it."""

        async def accepted():
            found = await self.client.find(resource, name, NAMESPACE)
            return found if found and holds(found) else None

        return await eventually(accepted, f"{resource.kind} {name}", self.seconds)

    async def running(self, count, name=MD, without=()):
        """Wait for so many Machines, all available and none on a Node in `without`.

        Return them by the names of their Nodes.
        """

        async def settled():
            machines = await self.machines(name)
            good = {
                each.node_name: each
                for each in machines
                if each.condition("Available")[0] == "True"
                and each.status.get("phase") == "Running"
                and not (each.terminating or each.node_name in without)
            }
            return [good] if len(machines) == len(good) == count else None

        [found] = await eventually(settled, f"{count} running Machines of {name}", self.seconds)
        return found

    async def clear(self):
        """The real controller goes on meanwhile, so this repeats until nothing is left."""
        owners_first = (kinds.HEALTH_CHECKS, DEPLOYMENTS, kinds.SETS, MACHINES, kinds.VMS)

        async def none_left():
            left = 0
            for resource in (*owners_first, VM_TEMPLATES):
                for each in await loop.listed(self.client, resource):
                    left += 1
                    await self.client.delete(resource, each)
                    with contextlib.suppress(errors.NotFound, errors.Conflict):
                        await self.client.patch(resource, each, {"metadata": {"finalizers": None}})
            return not left

        await eventually(none_left)

    async def describe(self):
        lines = []
        for resource in (DEPLOYMENTS, kinds.SETS, MACHINES):
            for each in await loop.listed(self.client, resource):
                state = each.spec.get("replicas", each.status.get("phase")), each.node_name
                true = [x["reason"] for x in each.status.get("conditions", ())]
                lines.append(f"{each.name} {state} {each.metadata.annotations} {true}")
        return "\n".join(lines)
