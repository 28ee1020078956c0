"""Drives the planner against the in-process simulator, with a plain table for the Nodes."""

import contextlib
import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cloudstack import vms
from elbowroom.cloudstack.changes import apply_all
from elbowroom.kube import meta
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.nodegroups.controllers import status_builder
from elbowroom.nodegroups.model.state import NodeState
from elbowroom.nodegroups.providers.base import Progress, StepResult
from elbowroom.nodegroups.providers.cloudstack import cloud_state, planner, rollout
from elbowroom.nodegroups.providers.cloudstack.plan_input import PlanInput
from elbowroom.sandbox.cloud import seed
from tests.support.cloud import ADDRESS, OFFICE, CloudBench, Killed

OWNER = "cluster/w"


def manifest(name="w", replicas=1, spec=None, **cloudstack):
    cloudstack = {
        "credentialsSecret": "cloudstack",
        "zone": "zone-1",
        "network": "k8s",
        "serviceOffering": "medium",
        "template": "ubuntu-k8s",
        "ssh": {"sourceCIDRs": [OFFICE]},
    } | cloudstack
    spec = {"replicas": replicas, "cloudstack": cloudstack} | (spec or {})
    return {"metadata": {"name": name}, "spec": spec}


class Fleet(CloudBench):
    def __init__(self, kind="isolated", replicas=1, **cloudstack):
        super().__init__()
        add = seed.add_tier if kind == "vpc" else seed.add_network
        self.network = add(self.state, "k8s", "10.1.0.0/22", "" if kind == "shared" else ADDRESS)
        self.group = meta.convert(manifest("w", replicas, **cloudstack), NodeGroup)
        if kind == "vpc":
            self.spec.ssh.public_ip = ADDRESS
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.nodes, self.volumes, self.unmovable, self.loads = {}, {}, {}, {}
        self.joins = lambda name: True
        self.new_node_state = NodeState(ready=True, has_pod_cidr=True)
        self.launch_blocked = self.free_addresses = None
        self.free_pod_cidrs = lambda: None
        # What the API server answers when a deploy asks it for a bootstrap token.
        self.token_error = None
        # The nodes whose pods a disruption budget keeps.
        self.guarded = set()
        self.destroyed_undrained = []
        self._booted = set()
        self._suffixes = map(str, itertools.count(1))
        self._location = None
        self.restart()

    def restart(self):
        self.running, self.results, self.plan = {}, {}, None

    def node(self, name):
        return self.nodes.get(name)

    def local_volumes(self, name):
        node = self.nodes.get(name)
        return [] if node and node.consent.covers_any else self.volumes.get(name, [])

    def why_unmovable(self, name):
        return self.unmovable.get(name)

    def load(self, name):
        return self.loads.get(name, 0)

    def failing_and_total(self):
        return sum(node.failing for node in self.nodes.values()), len(self.nodes)

    def alter(self, name, **changes):
        if name in self.nodes:
            self.nodes[name] = dataclasses.replace(self.nodes[name], **changes)

    def spare(self, name):
        return seed.add_vm(self.state, name, self.network)

    @property
    def spec(self):
        return self.group.spec.cloudstack

    @property
    def ready(self):
        return self.group.status.conditions[0]

    @property
    def ports(self):
        return {member.name: member.ssh_port for member in self.group.status.members}

    def set_replicas(self, replicas):
        """As the API server stores it: a new generation ends the wait after a failure."""
        self.group.metadata.generation += replicas != self.group.spec.replicas
        self.group.spec.replicas = replicas

    async def scale(self, replicas):
        self.group.spec.replicas = replicas
        await self.settle()

    async def settle(self):
        """Until a pass changes nothing."""
        for _ in range(200):
            before = self.group.status
            await self.reconcile_once()
            if self.group.status == before and self.plan and not self.plan.steps:
                return
        raise AssertionError(f"no rest: {self.plan}")

    async def reconcile_once(self, starts=lambda: True):
        """One pass. A step that does not start stays under way, with its aging plan."""
        try:
            with contextlib.suppress(Failure):
                await self._plan()
            for key, step in list(self.running.items()):
                if starts():
                    try:
                        await self._act(step)
                        self.results[key] = StepResult(step.action)
                    except Failure as error:
                        self.results[key] = StepResult(step.action, error)
                    del self.running[key]
        except Killed:
            self.restart()
        self.simulator.run_due_jobs()
        self._boot()

    async def _plan(self):
        self._location = self._location or await cloud_state.locate(self.cloud, self.spec)
        progress = Progress(frozenset(self.running), dict(self.results))
        seen = await cloud_state.read(self._location, self.group, OWNER, progress.busy())
        seen.free_addresses = self.free_addresses
        if rollout.may_surge(self.group, seen, self):
            seen.free_pod_cidrs = self.free_pod_cidrs()
        inputs = PlanInput(
            self.group,
            seen,
            self,
            progress,
            self.now,
            self._suffixes.__next__,
            self.launch_blocked,
        )
        self.plan = planner.plan(inputs)
        self.group.status = status_builder.status_of(
            self.group, self.plan, self, progress, self.now
        )
        self.results = {}
        for step in self.plan.steps:
            assert step.key not in self.running
            self.running[step.key] = step

    async def _act(self, step):
        match step.action:
            case "deploy" if self.token_error:
                raise self.token_error
            case "deploy":
                parameters = {
                    "zoneid": self._location.zone_id,
                    "networkids": self.network["id"],
                    "serviceofferingid": self.state.named("serviceoffering", "small")["id"],
                    "templateid": self.state.named("template", "ubuntu-k8s")["id"],
                    "diskofferingid": self.state.named("diskoffering", "fixed-100")["id"],
                }
                await vms.deploy(self.cloud, step.node, parameters)
            case "destroy":
                if (node := self.nodes.get(step.node)) and not node.cordoned_by_us:
                    self.destroyed_undrained.append(step.node)
                await vms.destroy(self.cloud, step.member.vm_id)
            case "welcome":
                self.alter(step.node, initialized=True)
            case "drain" | "uncordon":
                self.alter(step.node, cordoned_by_us=step.action == "drain")
                if step.action == "drain" and step.node in self.guarded:
                    raise ConditionError(f"{step.node} waits to evict a pod", "DrainBlocked")
            case "forget":
                self.nodes.pop(step.node, None)
            case _:
                await apply_all(self.cloud, step.changes)

    def _boot(self):
        running = {vm["name"] for vm in self.state.where("virtualmachine", state="Running")}
        for name in sorted(running - self._booted):
            self._booted.add(name)
            if name.startswith("w-") and self.joins(name):
                self.nodes[name] = self.new_node_state
        for name in self.nodes.keys() - running:
            self.alter(name, ready=False)

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
