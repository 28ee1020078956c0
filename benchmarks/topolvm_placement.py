"""The bursts of disk_workload.py on the real TopoLVM, over the simulated LVM of our agents."""

from benchmarks import disk_workload, harness
from benchmarks.disk_workload import GIB
from elbowroom.kube import tasks
from elbowroom.kube.objects.storage import ALL_CLAIMS
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks.host import SimulatedHost
from elbowroom.sandbox.machines.registration import Machine, add_nodes
from tests.support import topolvm
from tests.support.foreign_kinds import LOGICAL_VOLUMES

_REFUSED = 'csi_sidecar_operations_seconds_count{.*grpc_status_code="ResourceExhausted"'
# Our agents have no pods here either.
_NO_PODS = {each: {"nodeSelector": {"example.test/none": "none"}} for each in ("node", "lvmd")}


class Theirs:
    class_name = "topolvm-provisioner"

    def __init__(self, peer):
        self._peer = peer
        self._groups = {}
        self._spare = 0
        self.attempts = disk_workload.start_scheduler(peer.plane, peer.extenders)

    async def add(self, machines):
        peer, hosts = self._peer, {}
        [device_class] = (await peer.lvmd_config())["device-classes"]
        group, self._spare = device_class["volume-group"], device_class["spare-gb"]
        for count, gib in machines:
            for node in await add_nodes(peer.client, count, Machine()):
                hosts[node.name] = SimulatedHost({group: gib * GIB})
        self._groups = {name: host.lvm.groups[group] for name, host in hosts.items()}
        await tasks.for_each(hosts, lambda name: peer.start_node(name, hosts[name].lvm), 4)
        if not peer.extenders:
            await peer.until_published(len(hosts))
        await disk_workload.until_untainted(peer.client)

    async def failed_creates(self):
        metrics = await disk_workload.scrape(f"{self._peer.provisioner_url}/metrics")
        return harness.total(metrics, _REFUSED)

    async def volumes(self):
        """The node of each claim that has a logical volume."""
        client = self._peer.client
        claims = {f"pvc-{x.uid}": x.name for x in (await client.list(ALL_CLAIMS)).items}
        records = (await client.list(Query(LOGICAL_VOLUMES))).items
        return {claims[x.name]: x.node for x in records if x.status.volume_id}

    async def has_room(self, waiting):
        """Whether TopoLVM could still run one of these pods. No volume is ever deleted."""
        for process in self._peer.plane.processes.values():
            process.check()
        made = await self.volumes()
        for claims in waiting:
            missing = [gib for name, gib in claims.items() if name not in made]
            if not missing:
                return True
            # The extender asks for the sum that the webhook wrote, and tracking for each claim.
            asked = sum(claims.values()) if self._peer.extenders else max(missing)
            needed = max(sum(missing), asked + self._spare) * GIB
            nodes = {made[name] for name in claims if name in made} or self._groups
            if any(self._groups[node].free >= needed for node in nodes):
                return True
        return False


async def measure(scenario, extender):
    topolvm.require()
    make, limit = disk_workload.SCENARIOS[scenario]
    machines, pods = make()
    async with disk_workload.empty_sandbox() as (sandbox, client):
        values = topolvm.with_extender(sandbox.plane) if extender else {}
        async with topolvm.installed(sandbox.plane, client, values | _NO_PODS) as peer:
            driver = Theirs(peer)
            await driver.add(machines)
            return await disk_workload.place(client, pods, limit, driver)
