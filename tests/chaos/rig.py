"""The cluster under test: a control plane, two operators, machines and a cloud, on loopback."""

import asyncio
import contextlib
import json
import secrets
from collections import defaultdict

import msgspec

from elbowroom.api.crds import all_crds
from elbowroom.kube import tasks, yamltext
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS, VOLUME_SNAPSHOTS
from elbowroom.sandbox import control_plane
from elbowroom.sandbox.cloud import launch, seed, server
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.network import add_firewall, store_forward
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.cluster import is_leading
from elbowroom.sandbox.processes import free_port
from tests.chaos.checker.api import Api
from tests.chaos.checker.world import DATABASE, World
from tests.chaos.machines import KubeletsOfMachines, Machine
from tests.support import foreign_kinds
from tests.support.operator import Operator
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

SNAPSHOT_CRDS = [foreign_kinds._crd(each) for each in (VOLUME_SNAPSHOTS, SNAPSHOT_CONTENTS)]
PUBLIC_ADDRESS = "203.0.113.7"
# Every VM registers with it, though no template has it.
LATE_LABEL = "example.test/spot"
LEASE_SECONDS = 6
PATIENCE = 300
_DESTROYED = ("Destroyed", "Destroy")
_CLOUD_TABLES = ("virtualmachine", "volume", "portforwardingrule", "firewallrule")


class _LabellingBooter(Booter):
    async def _join(self, vm, join):
        join.kubelet["node-labels"] = f"{join.kubelet.get('node-labels', '')},{LATE_LABEL}=true"
        await super()._join(vm, join)


class Rig:
    def __init__(self, binaries, folder):
        self.folder = folder
        self.plane = control_plane.ControlPlane(binaries, folder / "state", folder / "logs")
        # Each operator has a proxy of its own, and the agents share one.
        self.operators = {}
        self.machines = {}
        self.round_is_over = False
        self._keys = secrets.token_hex(16), secrets.token_hex(16)
        self.cloud = Simulator(*self._keys)
        self.cloud.state.settings.deploy_seconds = 1
        self.cloud.state.settings.job_seconds = 0.1
        _furnish(self.cloud.state)
        self._cloud_at_first = self._cloud_tables()

    @contextlib.asynccontextmanager
    async def running(self, extender=False):
        plane = self.plane
        async with contextlib.AsyncExitStack() as stack:
            enter, self._stack = stack.enter_async_context, stack
            stack.enter_context(contextlib.chdir(self.folder))
            stack.callback(plane.stop)
            stack.callback(self.kill_the_product)
            await plane.start_api_server()
            client = await enter(plane.connect())
            await plane.install(client, [*all_crds(), *SNAPSHOT_CRDS])
            plane.start_controller_manager()
            url = await enter(server.serving(self.cloud, free_port()))
            await launch.prepare(plane, client, url, *self._keys)
            for _ in range(2):
                proxy = await enter(self._proxy())
                flag = f"--lease-seconds={LEASE_SECONDS}"
                operator = Operator(proxy.kubeconfig, plane.logs, flag)
                self.operators[operator] = proxy
                operator.start()
            plane.start_scheduler([control_plane.extender(operator.url)] if extender else [])
            self.agents_proxy = await enter(self._proxy())
            await enter(tasks.background(self._simulate(client)))
            self.api = await enter(contextlib.aclosing(api_of(plane)))
            await plane.until_controllers_run(client)
            yield self

    def api_with(self, token):
        api = Api(self.plane.port, self.plane.authority.pair.certificate, token)
        self._stack.push_async_callback(api.aclose)
        return api

    async def leader(self):
        async def leading():
            for operator in self.operators:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        if operator.exit_code is None and await is_leading(operator.url):
                            return operator
            await asyncio.sleep(0.2)
            return None

        return await eventually(leading, "a leader", PATIENCE)

    async def look(self, storage, moves):
        api = await self.api.everything()
        cloud = self._cloud_tables()
        vms = {vm["name"] for vm in cloud["virtualmachine"].values()}
        # A VM's disks go with it.
        lvm = {
            name: {
                group_name: {"size": group.size, "volumes": msgspec.to_builtins(group.volumes)}
                for group_name, group in machine.host.lvm.groups.items()
            }
            for name, machine in self.machines.items()
            if name in vms or "-" not in name
        }
        refusals = [each for machine in self.machines.values() for each in machine.refusals]
        written = {claim: dict(wrote) for claim, wrote in storage.written.items()}
        for proxy in (self.agents_proxy, *self.operators.values()):
            proxy.requests.clear()
        return World(
            api,
            lvm,
            refusals,
            cloud,
            self._cloud_at_first,
            written,
            {*storage.claims, *storage.snapshots},
            {place for name in lvm for place in self.machines[name].published()},
            {*moves.apps.values(), DATABASE},
        )

    @property
    def product(self):
        return [*self.operators, *(machine.agent for machine in self.machines.values())]

    def kill_the_product(self):
        for process in self.product:
            process.kill()

    def crashes(self):
        """A traceback in the log of an operator or an agent."""
        for process in self.product:
            for line in process.log.read_text(errors="replace").splitlines():
                if "Traceback" in line:
                    yield f"{process.name}: {line[-300:]}"
                    break

    def _proxy(self):
        folder = self.folder / f"proxy-{len(self.operators)}"
        folder.mkdir()
        return FaultProxy(self.plane, folder)

    async def _simulate(self, client):
        caches = Caches(client)
        kubelets = KubeletsOfMachines(client, caches, self._new_machine)
        authority = self.plane.authority.pair.certificate
        booter = _LabellingBooter(self.cloud.state, client, self.plane.port, authority)
        await tasks.first(caches.run(), kubelets.run(), booter.run())

    def _new_machine(self, name, groups):
        self.machines[name] = Machine(name, groups, self.agents_proxy.kubeconfig, self.plane.logs)
        return self.machines[name]

    def _cloud_tables(self):
        tables = defaultdict(dict, self.cloud.state.tables)
        # CloudStack keeps a destroyed VM or volume until it expunges it, a day or two later.
        kept = {
            name: {id: x for id, x in tables[name].items() if x["state"] not in _DESTROYED}
            for name in _CLOUD_TABLES
        }
        return json.loads(json.dumps(kept))


def api_of(plane):
    [config] = yamltext.load_all(plane.kubeconfig.read_text())
    return Api(plane.port, plane.authority.pair.certificate, config["users"][0]["user"]["token"])


def _furnish(state):
    """With a VM and rules of the user's own, on a port among those that the groups use."""
    seed.zone(state)
    network = seed.add_network(state, "k8s", "172.29.0.0/22", PUBLIC_ADDRESS)
    seed.add_vm(state, "spare", network)
    vm = seed.add_vm(state, "mine", network)
    [address] = state.where("publicipaddress")
    store_forward(state, address, vm, range(2223, 2224), 22)
    add_firewall(state, address, range(2223, 2224), ["198.51.100.0/24"])
