"""The cluster under test: a control plane, two operators, machines and a cloud, on loopback."""

import asyncio
import contextlib
import secrets

import msgspec

from elbowroom.kube import tasks, yamltext
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.snapshots import SNAPSHOT_CONTENTS, VOLUME_SNAPSHOTS
from elbowroom.sandbox import control_plane
from elbowroom.sandbox.cloud import launch, server
from elbowroom.sandbox.cloud.boot import Booter
from elbowroom.sandbox.cloud.simulator import Simulator
from elbowroom.sandbox.cluster import is_leading
from elbowroom.sandbox.processes import free_port
from tests.chaos import cloud, releases
from tests.chaos.checker.api import Api
from tests.chaos.checker.world import DATABASE, World
from tests.chaos.machines import KubeletsOfMachines, Machine
from tests.support import foreign_kinds
from tests.support.operator import Operator
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

SNAPSHOT_CRDS = [foreign_kinds._crd(each) for each in (VOLUME_SNAPSHOTS, SNAPSHOT_CONTENTS)]
# Every VM registers with it, though no template has it.
LATE_LABEL = "example.test/spot"
LEASE_SECONDS = 6
PATIENCE = 300


class _LabellingBooter(Booter):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._registered = {}

    async def _join(self, vm, join):
        join.kubelet["node-labels"] = f"{join.kubelet.get('node-labels', '')},{LATE_LABEL}=true"
        await super()._join(vm, join)

    async def _register(self, vm, *node):
        self._registered[vm["id"]] = vm, *node
        await super()._register(vm, *node)

    async def reboot_all_but(self, names):
        """A kubelet that starts registers its Node again, with the certificate that it has."""
        for id, (vm, name, *node) in list(self._registered.items()):
            if name not in names and self._nodes.get(id) == (name, True):
                await self._register(vm, name, *node)


class Rig:
    def __init__(self, binaries, folder, release=releases.CURRENT, cks=False, vpc=False):
        self.folder = folder
        self.release, self.has_cks, self.has_vpc = release, cks, vpc
        self.plane = control_plane.ControlPlane(binaries, folder / "state", folder / "logs")
        # Each operator has a proxy of its own, and the agents share one.
        self.operators = {}
        self.machines = {}
        self.round_is_over = False
        self._keys = secrets.token_hex(16), secrets.token_hex(16)
        self.cloud = Simulator(*self._keys)
        self.cloud.state.settings.deploy_seconds = 1
        self.cloud.state.settings.job_seconds = 0.1
        cloud.furnish(self.cloud.state)
        if vpc:
            cloud.add_tier(self.cloud.state)
        if cks:
            cloud.add_cks_cluster(self.cloud.state)
        self._cloud_at_first, _ = cloud.tables(self.cloud.state)

    @contextlib.asynccontextmanager
    async def running(self, extender=False, lease_seconds=LEASE_SECONDS):
        plane, self.lease_seconds = self.plane, lease_seconds
        async with contextlib.AsyncExitStack() as stack:
            enter, self._stack = stack.enter_async_context, stack
            stack.enter_context(contextlib.chdir(self.folder))
            stack.callback(plane.stop)
            stack.callback(self.kill_the_product)
            await plane.start_api_server()
            client = self.client = await enter(plane.connect())
            await plane.install(client, [*await self.release.crds(), *SNAPSHOT_CRDS])
            plane.start_controller_manager()
            url = await enter(server.serving(self.cloud, free_port()))
            await launch.prepare(plane, client, url, *self._keys)
            self.start_operators(self.release, [await enter(self._proxy(x)) for x in "ab"])
            [*_, last] = self.operators
            plane.start_scheduler([control_plane.extender(last.url)] if extender else [])
            self.agents_proxy = await enter(self._proxy("agents"))
            await enter(tasks.background(self._simulate(client)))
            self.api = await enter(contextlib.aclosing(api_of(plane)))
            if self.release is not releases.CURRENT:
                self.api.not_installed.add("moves")
            await plane.until_controllers_run(client)
            yield self

    def start_operators(self, release, proxies):
        """Any earlier ones have stopped, and leave their ports to these, for the extender."""
        flag, earlier = f"--lease-seconds={self.lease_seconds}", self.operators
        self.operators = {}
        for proxy in proxies:
            port = next((old.port for old in earlier if earlier[old] is proxy), None)
            options = {"environment": release.environment, "port": port}
            operator = Operator(proxy.kubeconfig, self.plane.logs, flag, **options)
            self.operators[operator] = proxy
            operator.start()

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
        tables, of_cks = cloud.tables(self.cloud.state)
        # A VM's disks go with it.
        lvm = {
            name: {
                group_name: {"size": group.size, "volumes": msgspec.to_builtins(group.volumes)}
                for group_name, group in machine.host.lvm.groups.items()
            }
            for name, machine in self.machines.items()
            if self.exists(name)
        }
        refusals = [each for machine in self.machines.values() for each in machine.refusals]
        written = {claim: dict(wrote) for claim, wrote in storage.written.items()}
        for proxy in (self.agents_proxy, *self.operators.values()):
            proxy.requests.clear()
        return World(
            api,
            lvm,
            refusals,
            tables,
            self._cloud_at_first,
            of_cks,
            written,
            {*storage.claims, *storage.snapshots},
            {place for name in lvm for place in self.machines[name].published()},
            {*moves.apps.values(), DATABASE},
        )

    def exists(self, name):
        """Whether the node's machine does. Only a VM has a dash in its name."""
        vms = self.cloud.state.where("virtualmachine", name=name)
        return "-" not in name or any(vm["state"] != "Destroyed" for vm in vms)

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

    def _proxy(self, name):
        folder = self.folder / f"proxy-{name}"
        folder.mkdir()
        return FaultProxy(self.plane, folder)

    async def _simulate(self, client):
        caches = Caches(client)
        kubelets = KubeletsOfMachines(client, caches, self._new_machine)
        authority = self.plane.authority.pair.certificate
        self.booter = _LabellingBooter(self.cloud.state, client, self.plane.port, authority)
        await tasks.first(caches.run(), kubelets.run(), self.booter.run())

    def _new_machine(self, name, groups):
        """A Node can come back with a restore of etcd: to its old disks, or to no machine."""
        if name not in self.machines:
            where = self.agents_proxy.kubeconfig, self.plane.logs
            self.machines[name] = Machine(name, groups, *where, self.release)
        return self.machines[name] if self.exists(name) else None


def api_of(plane):
    [config] = yamltext.load_all(plane.kubeconfig.read_text())
    return Api(plane.port, plane.authority.pair.certificate, config["users"][0]["user"]["token"])
