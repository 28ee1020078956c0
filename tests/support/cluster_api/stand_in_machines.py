"""A stand-in for Cluster API's Machine and MachineHealthCheck controllers."""

import contextlib
import re

from elbowroom.kube import errors, meta
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from tests.support.cluster_api import kinds, loop
from tests.support.cluster_api.kinds import GROUP, MACHINES, VMS

FINALIZER = f"machine.{GROUP}"
_WHOLE_NODES = NODES.viewed_as(kinds.Whole)
_COPIED_LABEL = re.compile(
    r"(node-role\.kubernetes\.io|(.*\.)?(node-restriction\.kubernetes|node\.cluster\.x-k8s)\.io)/.*"
)


def is_paused(cluster, item):
    return bool(cluster.spec.get("paused")) or kinds.PAUSED in item.metadata.annotations


class MachineController:
    def __init__(self, management, workload):
        self._client, self._workload = management, workload

    async def reconcile(self, clusters, machines, outdated):
        if not machines:
            return
        vms = {each.name: each for each in await loop.listed(self._client, VMS)}
        nodes = await loop.listed(self._workload, _WHOLE_NODES)
        nodes = {x.spec["providerID"]: x for x in nodes if "providerID" in x.spec}
        checks = await loop.listed(self._client, kinds.HEALTH_CHECKS)
        for machine in machines:
            cluster, vm = clusters.get(machine.spec["clusterName"]), vms.get(machine.name)
            if not cluster or is_paused(cluster, machine):
                continue
            node = nodes.get(machine.spec.get("providerID"))
            if vm and "providerID" in vm.spec and "providerID" not in machine.spec:
                patch = {"spec": {"providerID": vm.spec["providerID"]}}
                await self._client.patch(MACHINES, machine, patch)
                continue
            deleting = None
            if node:
                await self._label(machine, node, machine.name in outdated)
            if machine.terminating and not (deleting := await self._delete(machine, vm, node)):
                await loop.set_finalizer(self._client, MACHINES, machine, FINALIZER, False)
                continue
            conditions = _conditions(machine, vm, node, deleting, machine.name in outdated)
            conditions |= _health(machine, node, checks)
            fields = {"phase": _phase(machine, node)}
            fields |= {"nodeRef": {"name": node.name}} if node else {}
            await loop.set_status(self._client, MACHINES, machine, conditions, **fields)

    async def _label(self, machine, node, outdated):
        annotations = {
            f"{GROUP}/machine": machine.name,
            f"{GROUP}/cluster-name": machine.spec["clusterName"],
            f"{GROUP}/cluster-namespace": machine.metadata.namespace,
            f"{GROUP}/owner-kind": machine.controller.kind,
            f"{GROUP}/owner-name": machine.controller.name,
        }
        labels = {k: v for k, v in machine.metadata.labels.items() if _COPIED_LABEL.fullmatch(k)}
        before = node.spec.get("taints", [])
        taints = [each for each in before if each["key"] != kinds.OUTDATED_TAINT]
        taints += [{"key": kinds.OUTDATED_TAINT, "effect": "PreferNoSchedule"}] * outdated
        if (
            len(taints) != len(before)
            or annotations.items() - node.metadata.annotations.items()
            or labels.items() - node.metadata.labels.items()
        ):
            patch = {"metadata": {"annotations": annotations, "labels": labels}}
            patch["spec"] = {"taints": taints}
            await self._workload.patch(NODES, node, patch, if_unchanged=True)

    async def _delete(self, machine, vm, node):
        """Take the next step. Return the reason and message of what is awaited, if anything."""
        drains = machine.node_name and await self._has_control_plane(machine)
        if drains and (hooks := _hooks(machine, kinds.PRE_DRAIN)):
            return "WaitingForPreDrainHook", hooks
        if drains and node and await self._drain(node):
            return "DrainingNode", "Drain not completed yet"
        if hooks := _hooks(machine, kinds.PRE_TERMINATE):
            return "WaitingForPreTerminateHook", hooks
        if vm:
            await self._client.delete(VMS, vm)
            return "WaitingForInfrastructureDeletion", ""
        if drains and node:
            await self._workload.delete(NODES, node)
        return None

    async def _has_control_plane(self, machine):
        namespace = machine.metadata.namespace
        cluster = await self._client.get(kinds.CLUSTERS, machine.spec["clusterName"], namespace)
        name = cluster.spec["controlPlaneRef"]["name"]
        plane = await self._client.find(kinds.CONTROL_PLANES, name, namespace)
        return plane and plane.status.get("externalManagedControlPlane")

    async def _drain(self, node):
        """Return the pods that are left. Those of a silent Node are not waited for."""
        if not node.spec.get("unschedulable"):
            await self._workload.patch(NODES, node, {"spec": {"unschedulable": True}})
        silent = node.condition("Ready")[0] == "Unknown"
        pods = [
            each
            for each in await loop.listed(self._workload, PODS)
            if each.spec.node_name == node.name
            and not (each.controller and each.controller.kind == "DaemonSet")
            and not (silent and each.terminating)
        ]
        for pod in pods:
            if not pod.terminating:
                with contextlib.suppress(errors.TooManyRequests):
                    await self._workload.evict(pod)
        return pods


def _hooks(machine, prefix):
    names = sorted(key for key in machine.metadata.annotations if key.startswith(prefix))
    return names and f"Waiting for hooks: {','.join(names)}"


def _phase(machine, node):
    if machine.terminating:
        return "Deleting"
    if node or machine.node_name:
        return "Running"
    return "Provisioned" if "providerID" in machine.spec else "Pending"


def _conditions(machine, vm, node, deleting, outdated):
    status, reason, message = vm.condition("Ready") if vm else ("", "", "")
    healthy = {"True": True, "False": False}.get(node.condition("Ready")[0]) if node else None
    ready = healthy and not deleting
    return {
        "Ready": (ready, "Ready" if ready else "NotReady"),
        "Available": (bool(ready), "Available" if ready else "NotAvailable"),
        "UpToDate": (not outdated, "NotUpToDate" if outdated else "UpToDate"),
        "BootstrapConfigReady": (True, "DataSecretProvided"),
        "InfrastructureReady": (status == "True", reason or "NotReady", message),
        "NodeHealthy": (healthy, "NodeHealthy" if healthy else "NodeNotHealthy"),
        "Deleting": (True, *deleting) if deleting else (False, "NotDeleting"),
    }


def _health(machine, node, checks):
    """Judged with no delay, as `ClusterApi.health_check` asks of the real controller."""
    labels = machine.metadata.labels.items()
    for check in checks:
        if check.spec["selector"]["matchLabels"].items() <= labels:
            silent = node and node.condition("Ready")[0] == "Unknown"
            limit = check.spec["checks"]["nodeStartupTimeoutSeconds"]
            age = (meta.utc_now() - machine.metadata.creation_timestamp).total_seconds()
            late = not machine.node_name and 0 < limit < age
            asked = kinds.REMEDIATE_MACHINE in machine.metadata.annotations
            failed = silent or late or asked
            return {"HealthCheckSucceeded": (not failed, "Unhealthy" if failed else "Succeeded")}
    return {}
