"""Reads CloudStack for the planner, and carries out the planner's steps."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cloudstack import vms
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.changes import apply_all
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.nodegroups.bootstrap import tokens
from elbowroom.nodegroups.bootstrap.userdata import kubelet_may_set
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import launch_backoff, new_node, template
from elbowroom.nodegroups.model.state import FreePodCidrs
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.providers.base import WHOLE_GROUP, GroupPlan, Progress, Step
from elbowroom.nodegroups.providers.cloudstack import (
    cloud_state,
    launch_template,
    planner,
    rollout,
)
from elbowroom.nodegroups.providers.cloudstack.launch_template import LaunchTemplate
from elbowroom.nodegroups.providers.cloudstack.plan_input import ChangeStep, MemberStep, PlanInput
from elbowroom.nodegroups.providers.traits import traits_of

# No vowels, so that no name spells a word.
_SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_LAUNCH_TEMPLATE_SECONDS = 60


@dataclass(frozen=True)
class CloudStackObservation:
    cloud: CloudStackClient
    state: cloud_state.CloudState
    launch: LaunchTemplate | None
    launch_error: Failure | None


@dataclass
class CloudStackProvider:
    # Returns the client for a credentials Secret.
    connect: Callable[[str], Awaitable[CloudStackClient]]
    cluster: CachedClusterState
    nodes: NodeSteps
    client: Client
    groups: Iterable[NodeGroup]
    free_pod_cidrs: FreePodCidrs
    # The value of the owner tag on the group's VMs and rules.
    owner: str
    _addresses: AddressCounter = field(default_factory=AddressCounter)
    _launch: LaunchTemplate | None = None
    _launch_generation: int = 0
    _launch_expiry: float = 0

    async def observe(self, group: NodeGroup, progress: Progress) -> CloudStackObservation:
        spec = group.spec.cloudstack
        assert spec
        where = await cloud_state.locate(await self.connect(spec.credentials_secret), spec)
        error = progress.error(WHOLE_GROUP, "pools")
        try:
            await self._refresh_launch_template(where, group)
        except Failure as failure:
            error = failure
        state = await cloud_state.read(where, group, self.owner, progress.busy())
        # After the VMs are listed, so that no member has an address that still counts as free.
        state.free_addresses = await self._addresses.free(where.cloud, where.network)
        if rollout.may_surge(group, state, self.cluster):
            state.free_pod_cidrs = await self.free_pod_cidrs(group)
        return CloudStackObservation(where.cloud, state, self._launch, error)

    def plan(
        self, group: NodeGroup, observed: CloudStackObservation, progress: Progress, now: datetime
    ) -> GroupPlan:
        launch, error = observed.launch, observed.launch_error
        blocked = launch_backoff.with_reason(error) if error else None
        missing = ", ".join(launch.missing_pools) if launch else ""
        # A VM's user data names its volume groups, so nothing is replaced until the pools exist.
        waiting = ConditionError(f"creating DiskPool {missing}", launch_backoff.CLUSTER_ERROR)
        blocked = blocked or (waiting if missing else None)
        state, reserved = observed.state, self._ports_of_other_groups(group)
        inputs = PlanInput(group, state, self.cluster, progress, now, _suffix, blocked, reserved)
        plan = planner.plan(inputs)
        if missing:
            plan.problems = [each for each in plan.problems if each is not waiting]
            plan.report(str(waiting), "Changing")
            if WHOLE_GROUP not in progress.busy():
                plan.steps.append(Step("pools", WHOLE_GROUP))
        current = (x.name for x in group.status.members if x.revision == inputs.revision)
        nodes = filter(None, map(self.cluster.nodes.get, current))
        estimate = launch.estimate if launch else None
        plan.new_node = new_node.describe(group.status.new_node, inputs.revision, nodes, estimate)
        return plan

    async def execute(self, group: NodeGroup, observed: CloudStackObservation, step: Step) -> None:
        cloud, launch = observed.cloud, observed.launch
        match step:
            case ChangeStep(changes=changes):
                await apply_all(cloud, changes)
            case Step("pools") if launch:
                await launch_template.create_pools(self.client, launch.missing_pools)
            case MemberStep("deploy", name, member):
                assert launch and member.created
                expires = member.created + traits_of(group).join_timeout
                token = await tokens.issue(self.client, name, expires)
                await vms.deploy(cloud, name, launch.for_node(name, token))
            case MemberStep("welcome", _, member):
                wanted = (
                    {} if any(template.spec_problems(group)) else group.spec.node_template.labels
                )
                labels = {key: value for key, value in wanted.items() if not kubelet_may_set(key)}
                # User data keeps a copy of the token, which any pod on the node could ask for.
                await tokens.revoke(self.client, member.name)
                await self.nodes.initialize(member, labels)
            case Step("drain", name):
                await tokens.revoke(self.client, name)
                await self.nodes.drain(group, name)
            case Step("uncordon", name):
                await self.nodes.uncordon(name)
            case MemberStep("destroy", _, member):
                await vms.destroy(cloud, member.vm_id)
            case Step("forget", name):
                await self.nodes.delete_node(name)

    async def release(self, group: NodeGroup) -> None:
        """Revoke the bootstrap tokens. The cloud is not called: it may be unreachable for good."""
        for member in group.status.members:
            if member.launching:
                await tokens.revoke(self.client, member.name)

    async def _refresh_launch_template(self, where: cloud_state.Location, group: NodeGroup) -> None:
        generation = group.metadata.generation
        if self._launch_generation != generation or (self._launch and self._launch.missing_pools):
            self._launch, self._launch_generation = None, generation
        if not (group.terminating or (self._launch and time.monotonic() < self._launch_expiry)):
            self._launch = await launch_template.resolve(self.client, where, group)
            self._launch_expiry = time.monotonic() + _LAUNCH_TEMPLATE_SECONDS

    def _ports_of_other_groups(self, group: NodeGroup) -> set[int]:
        others = (x for x in self.groups if x.name != group.name)
        sharing = (x.status for x in others if x.status.ssh == group.status.ssh)
        return {x.ssh_port for status in sharing for x in status.members if x.ssh_port}


def _suffix() -> str:
    return "".join(secrets.choice(_SUFFIX_ALPHABET) for _ in range(6))
