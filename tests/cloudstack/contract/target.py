"""The cloud that the contract tests run against, and the things that they make in it."""

import contextlib
import secrets

import pytest

from elbowroom.cloudstack import catalog, errors, vms
from elbowroom.cloudstack.client import Accepted
from elbowroom.cloudstack.objects import DiskOffering, Network, PublicIp, ServiceOffering, Vm, Zone

# Each setting is the environment variable of its name in capitals, after this prefix.
PREFIX = "ELBOWROOM_CONTRACT_"
REQUIRED = ("zone", "network", "template", "service_offering")
SIMULATED = {
    "zone": "zone-1",
    "network": "k8s",
    "template": "ubuntu-k8s",
    "service_offering": "small",
    "tier": "tier-1",
    "new_network": "new",
    "small_network": "tiny",
    "no_conserve_network": "no-conserve",
    "too_large_offering": "too-large",
    "disk_offering": "local-ssd",
    "shared_template": "shared-k8s",
    "key_pair": "admin",
    "affinity_group": "spread",
    "kubernetes_version": "v1.34.1",
    "cks_network": "k8s",
    "cks_tier": "tier-1",
    "cks_template": "cks-ready",
    "cks_service_offering": "medium",
}


@contextlib.asynccontextmanager
async def opened(account, send, cloud, settings, bench=None):
    cloud = await catalog.in_project(cloud, settings.get("project", ""), f"{PREFIX}PROJECT")
    zone = await catalog.find(cloud, Zone, settings["zone"], f"{PREFIX}ZONE")
    async with contextlib.AsyncExitStack() as cleanup:
        yield Target(account, send, cloud, settings, zone, cleanup, bench)


class Target:
    def __init__(self, account, send, cloud, settings, zone, cleanup, bench):
        self.account, self.send, self.cloud, self.zone = account, send, cloud, zone
        self._settings = settings
        self._bench = bench
        # Takes an async function and its arguments. The last one given runs first.
        self.afterwards = cleanup.push_async_callback

    @property
    def is_real(self):
        return self._bench is None

    @property
    def patience_seconds(self):
        return 1800 if self.is_real else 60

    @property
    def poll_seconds(self):
        return 2 if self.is_real else 0.1

    def setting(self, name):
        """Skips the test if the user has not given it."""
        return self._settings.get(name) or pytest.skip(f"{PREFIX}{name.upper()} is not set")

    def simulator(self, why):
        """The simulator's `Bench`. On a real cloud it skips the test, and `why` is the reason."""
        return self._bench or pytest.skip(why)

    def new_name(self):
        return f"elbowroom-contract-{secrets.token_hex(4)}"

    async def find(self, kind, setting):
        field = PREFIX + setting.upper()
        return await catalog.find(
            self.cloud, kind, self.setting(setting), field, zoneid=self.zone.id
        )

    async def network(self, setting="network"):
        return await self.find(Network, setting)

    async def write(self, command, **parameters):
        """Sends one call and waits for its job. Returns the id of what it made, if anything."""

        async def never_repeat():
            return Accepted()

        return await self.cloud.write(command, parameters, never_repeat)

    async def refusal(self, command, **parameters):
        with pytest.raises(errors.CloudError) as caught:
            await self.write(command, **parameters)
        return caught.value

    async def deploy_parameters(self, network="network", template="template"):
        image = await catalog.template(
            self.cloud, self.zone.id, self.setting(template), PREFIX + template.upper()
        )
        return {
            "zoneid": self.zone.id,
            "networkids": (await self.network(network)).id,
            "serviceofferingid": (await self.find(ServiceOffering, "service_offering")).id,
            "templateid": image.id,
            "projectid": self.cloud.project_id,
        }

    async def disk(self, gib=1):
        """The parameters for one data disk."""
        offering = await self.find(DiskOffering, "disk_offering")
        return {"diskofferingid": offering.id, "size": gib if offering.iscustomized else None}

    def vm_name(self):
        """A new name. A VM that gets it is destroyed afterwards."""
        name = self.new_name()

        async def destroy():
            for vm in await vms.named(self.cloud, name):
                await vms.destroy(self.cloud, vm.id)

        self.afterwards(destroy)
        return name

    async def vm(self, network="network", template="template", **more):
        name = self.vm_name()
        await vms.deploy(self.cloud, name, await self.deploy_parameters(network, template) | more)
        [vm] = await self.cloud.all(Vm, name=name)
        return vm

    async def address(self, network):
        """A new public address of the network, or of its VPC. Releasing it deletes its rules."""
        where = {"vpcid": network.vpcid} if network.vpcid else {"networkid": network.id}
        id = await self.write("associateIpAddress", projectid=self.cloud.project_id, **where)
        self.afterwards(self.write, "disassociateIpAddress", id=id)
        return await self.cloud.by_id(PublicIp, id, listall=True)

    async def access_list(self, tier):
        """The id of a new access list in the tier's VPC. No tier uses it."""
        id = await self.write("createNetworkACLList", name=self.new_name(), vpcid=tier.vpcid)
        self.afterwards(self.write, "deleteNetworkACLList", id=id)
        return id
