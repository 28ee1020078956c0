"""Drives a `spec.cks` group pass by pass against the in-process simulator, with no API server."""

import asyncio
import functools
from datetime import UTC, datetime, timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.kube import meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.nodegroups.cluster_cache import CORDONED, CachedClusterState
from elbowroom.nodegroups.controllers import status_builder
from elbowroom.nodegroups.controllers.operation_runner import OperationRunner
from elbowroom.nodegroups.providers.cks import CksProvider
from tests.support.caches import put
from tests.support.cks import SERVER, CksBench
from tests.support.cloud import Killed


class CksFleet(CksBench):
    """It stands in for `NodeSteps` too. A node has pods unless it is in `drained`."""

    def __init__(self, kind="isolated", workers=1, external=0, **settings):
        super().__init__(kind, workers, external, **settings)
        cks = {"cluster": "prod", "credentialsSecret": "cloudstack", "managementCIDRs": [SERVER]}
        manifest = {"metadata": {"name": "prod"}, "spec": {"replicas": workers, "cks": cks}}
        self.group = meta.convert(manifest, NodeGroup)
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.cluster_state = CachedClusterState(Caches(None))
        self.joins = lambda name: True
        # The nodes whose pods a disruption budget keeps.
        self.guarded = set()
        self.drained = set()
        self.destroyed, self.destroyed_undrained = [], []
        self._served, self._cordoned_by_user = set(), set()
        self.simulator.observers.append(self._note_destroyed)
        self._register()
        self._start()

    def _start(self):
        self._provider = CksProvider(self._connect, self.cluster_state, self)
        self._runner = OperationRunner(lambda: None, lambda: self.now.timestamp())
        # By key, each step that is under way, and the future that its task waits for.
        self.running, self.plan = {}, None

    async def _connect(self, secret):
        return self.cloud

    async def restart(self):
        await self._runner.cancel()
        self._start()

    async def drain(self, group, name):
        self._set_cordon(name, True)
        if name in self.guarded and name not in self.drained:
            raise ConditionError(f"{name} waits to evict a pod", "DrainBlocked")
        self.drained.add(name)

    async def uncordon(self, name):
        if name not in self._cordoned_by_user:
            self._set_cordon(name, False)
            self.drained.discard(name)

    def cordon_as_user(self, name):
        if not self.cluster_state.node(name).cordoned:
            self._cordoned_by_user.add(name)
            self._put_node(name)

    @property
    def ready(self):
        return self.group.status.conditions[0]

    def set_replicas(self, replicas):
        self.group.spec.replicas = replicas
        self.group.metadata.generation += 1

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    async def reconcile(self, *, stored=True):
        """One pass. Returns its steps. If its status is not stored, none of them starts."""
        progress = self._runner.progress
        writes = self.simulator.writes.total()
        observed = await self._provider.observe(self.group, progress)
        assert self.simulator.writes.total() == writes
        self.plan = self._provider.plan(self.group, observed, progress, self.now)
        if stored:
            self.group.status = status_builder.status_of(
                self.group, self.plan, self.cluster_state, progress, self.now
            )
            assert not progress.running & {step.key for step in self.plan.steps}
            self._runner.dispatch(
                self.plan.steps, progress, functools.partial(self._hold, observed)
            )
            await asyncio.sleep(0)
        return [(step.action, step.node or set(step.targets)) for step in self.plan.steps]

    async def finish(self, which=lambda step: True):
        """Carries out these steps. The others stay under way."""
        for step, observed, result in list(self.running.values()):
            if which(step):
                del self.running[step.key]
                try:
                    result.set_result(await self._provider.execute(self.group, observed, step))
                except Failure as error:
                    result.set_exception(error)
                await asyncio.sleep(0)
        self.simulator.run_due_jobs()
        self._register()

    async def reconcile_once(self, which=lambda step: True, *, stored=True):
        try:
            try:
                await self.reconcile(stored=stored)
            except Failure as error:
                self.group.status = status_builder.status_after_error(self.group, error, self.now)
            await self.finish(which)
        except Killed:
            await self.restart()

    async def settle(self):
        for _ in range(50):
            await self.reconcile_once()
            if self.ready.status == "True":
                return
            self.wait(1000)
        raise AssertionError(f"no rest: {self.ready}")

    async def _hold(self, observed, step):
        result = asyncio.get_running_loop().create_future()
        self.running[step.key] = step, observed, result
        await result

    def _set_cordon(self, name, cordoned):
        if self.cluster_state.node(name):
            self._put_node(name, cordoned)

    def _put_node(self, name, cordoned=False):
        theirs = name in self._cordoned_by_user
        annotations = {CORDONED: "true"} if cordoned and not theirs else {}
        node = {
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"podCIDR": "10.64.0.0/24", "unschedulable": cordoned or theirs},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }
        put(self.cluster_state.nodes, node)

    def _register(self):
        joined = self.cluster["_nodes"].keys()
        for name in filter(self.joins, sorted(joined - self._served)):
            self._served.add(name)
            self._put_node(name)
        for name in {node.name for node in self.cluster_state.nodes} - joined:
            self.cluster_state.nodes._set(name, None)

    def _note_destroyed(self):
        """After every job that the cloud runs."""
        for name in sorted(self._served - self.vm_names()):
            self._served.remove(name)
            self.destroyed.append(name)
            if name not in self.drained:
                self.destroyed_undrained.append(name)
