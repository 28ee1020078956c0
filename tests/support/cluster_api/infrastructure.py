"""An infrastructure provider whose machines are the sandbox's simulated nodes."""

import itertools

from elbowroom.kube.objects.node import NODES
from elbowroom.sandbox.machines import registration
from tests.support.cluster_api import kinds, loop
from tests.support.cluster_api.kinds import VMS

NO_CAPACITY = "the hypervisor has no capacity left"
_FINALIZER = f"{VMS.group}/sandbox"
_SCHEME = "sandbox:///"
# Never used twice, because a simulated machine finds its disks by its name.
_numbers = itertools.count(1)
# What the provider's other kinds report at once. The control plane is the test's own.
_PROVISIONED = {
    kinds.INFRASTRUCTURES: {"initialization": {"provisioned": True}},
    kinds.CONTROL_PLANES: {
        "initialization": {"controlPlaneInitialized": True},
        "externalManagedControlPlane": True,
        "version": kinds.KUBERNETES,
    },
    kinds.BOOTSTRAP_CONFIGS: {
        "initialization": {"dataSecretCreated": True},
        "dataSecretName": "none",
    },
}


class Infrastructure:
    def __init__(self, management, workload):
        # By MachineDeployment: "fail", "hang", or "no-node" for a VM that never joins. A machine
        # goes on when its fault is removed.
        self.faults = {}
        # For tests with no operator, whose Nodes would never become Ready.
        self.assigns_pod_cidrs = False
        # The names of the Nodes whose VMs were created, and destroyed, in that order.
        self.created, self.destroyed = [], []
        self._management, self._workload = management, workload

    async def run(self):
        await loop.on_each_change(self._reconcile, (self._management, kinds.PROVIDED))

    async def _reconcile(self):
        client = self._management
        for resource, status in _PROVISIONED.items():
            for each in await loop.listed(client, resource):
                if not each.status:
                    await loop.set_status(client, resource, each, **status)
        for vm in await loop.listed(client, VMS):
            if vm.terminating:
                await self._destroy(vm)
            elif _FINALIZER in vm.metadata.finalizers:
                await self._provision(vm)
            elif any(owner.kind == "Machine" for owner in vm.metadata.owner_references):
                await loop.set_finalizer(client, VMS, vm, _FINALIZER, True)

    async def _provision(self, vm):
        client = self._management
        fault = self.faults.get(vm.metadata.labels.get(kinds.DEPLOYMENT_LABEL))
        if "providerID" not in vm.spec:
            if fault == "fail":
                failed = {"Ready": (False, "CreateFailed", NO_CAPACITY)}
                await loop.set_status(client, VMS, vm, failed)
            if fault in ("fail", "hang"):
                return
            patch = {"spec": {"providerID": f"{_SCHEME}vm-{next(_numbers)}"}}
            vm = await client.patch(VMS, vm, patch)
        ready = {"Ready": (True, "Ready")}
        await loop.set_status(client, VMS, vm, ready, initialization={"provisioned": True})
        if fault != "no-node" and _node_name(vm) not in self.created:
            await self._workload.create(NODES, self._node(vm))
            self.created.append(_node_name(vm))

    def _node(self, vm):
        name, spec = _node_name(vm), vm.spec
        number = int(name.removeprefix("vm-"))
        labels = spec.get("labels", {}) | {"kubernetes.io/hostname": name}
        machine = registration.Machine(
            spec["cpu"], spec["memory"], spec["pods"], labels, spec.get("volumeGroups", {})
        )
        node = registration.node_manifest(number, machine)
        node["metadata"]["name"] = node["status"]["addresses"][1]["address"] = name
        node["spec"] = {"providerID": spec["providerID"], "taints": spec.get("taints")}
        if self.assigns_pod_cidrs:
            node["spec"]["podCIDR"] = f"10.{128 + number // 256}.{number % 256}.0/24"
            node["status"]["conditions"] = [registration.ready_condition(True)]
        # Without them, Cluster API does not count a Node as healthy.
        node["status"]["conditions"] += [
            {"type": f"{each}Pressure", "status": "False"} for each in ("Memory", "Disk", "PID")
        ]
        return node

    async def _destroy(self, vm):
        """The Node stays: Cluster API deletes it."""
        name = _node_name(vm)
        if name and name not in self.destroyed:
            self.destroyed.append(name)
            await self.power_off(name)
        await loop.set_finalizer(self._management, VMS, vm, _FINALIZER, False)

    async def power_off(self, name):
        if node := await self._workload.find(NODES, name):
            await registration.set_power(self._workload, node, running=False)


def _node_name(vm):
    return vm.spec.get("providerID", "").removeprefix(_SCHEME)
