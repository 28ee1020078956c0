"""A group whose VMs we deploy: reads the cloud, asks the planner, and carries out its steps."""

import dataclasses
import functools
import secrets
from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.cloudstack import vms
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.changes import apply_all
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.kube.client import Client
from elbowroom.kube.errors import Failure
from elbowroom.nodegroups.bootstrap import tokens
from elbowroom.nodegroups.bootstrap.userdata import kubelet_may_set
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.controllers import status_builder
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.state import FreePodCidrs, Progress, Step
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.providers.cloudstack import (
    cloud_state,
    launch_template,
    new_node,
    planner,
)
from elbowroom.nodegroups.providers.cloudstack.plan_input import GroupPlan, PlanInput

# No vowels, so that no name spells a word.
_SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_BLUEPRINT_SECONDS = 60


class CloudStackProvider:
    def __init__(
        self,
        client: Client,
        cluster: CachedClusterState,
        free_pod_cidrs: FreePodCidrs,
        owner: str,
        clock: Callable[[], datetime],
        monotonic: Callable[[], float],
    ) -> None:
        self._clock, self._monotonic = clock, monotonic
        self._free_pod_cidrs = free_pod_cidrs
        self._client = client
        self._cluster = cluster
        self._owner = owner
        self._nodes = NodeSteps(client, cluster, clock)
        self._addresses = AddressCounter()
        self._blueprint: launch_template.LaunchTemplate | None = None
        self._drawn = (0, 0.0)

    async def plan(
        self,
        cloud: CloudStackClient,
        group: NodeGroup,
        progress: Progress,
        reserved: Collection[int],
    ) -> GroupPlan:
        assert group.spec.cloudstack
        site = await cloud_state.locate(cloud, group.spec.cloudstack)
        cannot_deploy = None
        try:
            await self._draw(site, group)
        except Failure as error:
            cannot_deploy = status_builder.as_problem(error)
        seen = await cloud_state.take(site, group, self._owner, progress.busy())
        # After the survey, so that no member has an address that still counts as free.
        free = await self._addresses.free(site.cloud, site.network)
        drawn = self._blueprint if self._drawn[0] == group.metadata.generation else None
        revision = template.revision(group)
        alike = (
            self._cluster.nodes.get(x.name) for x in group.status.members if x.revision == revision
        )
        coming = new_node.describe(
            group.status.new_node, revision, filter(None, alike), drawn.estimate if drawn else None
        )
        it = PlanInput(
            group,
            seen,
            self._cluster,
            progress,
            self._clock(),
            _suffix,
            cannot_deploy,
            reserved,
            free,
        )
        plan = await plan_within_walls(it, self._free_pod_cidrs)
        plan.new_node, plan.free_addresses = coming, free
        act = functools.partial(self._act, site.cloud, drawn, group, plan.members)
        plan.steps = [dataclasses.replace(x, run=functools.partial(act, x)) for x in plan.steps]
        return plan

    async def _act(
        self,
        cloud: CloudStackClient,
        drawn: launch_template.LaunchTemplate | None,
        group: NodeGroup,
        members: list[Member],
        step: Step,
    ) -> None:
        if step.changes:
            return await apply_all(cloud, step.changes)
        member = next(each for each in members if each.name == step.node)
        match step.action:
            case "deploy":
                spec = group.spec.cloudstack
                assert drawn and spec and member.created
                expires = member.created + timedelta(seconds=spec.join_timeout_seconds)
                token = await tokens.issue(self._client, member.name, expires)
                await vms.deploy(cloud, member.name, drawn.for_node(member.name, token))
            case "welcome":
                wanted = {} if any(template.problems(group)) else group.spec.node_template.labels
                labels = {key: value for key, value in wanted.items() if not kubelet_may_set(key)}
                await self._nodes.welcome(member, labels)
            case "drain":
                await tokens.revoke(self._client, member.name)
                await self._nodes.drain(group, member.name)
            case "uncordon":
                await self._nodes.uncordon(member.name)
            case "destroy":
                await vms.destroy(cloud, member.vm_id)
            case "forget":
                await self._nodes.forget(member.name)
        return None

    async def _draw(self, site: cloud_state.Location, group: NodeGroup) -> None:
        generation, expires = self._drawn
        stale = generation != group.metadata.generation or self._monotonic() > expires
        if stale and not group.terminating:
            self._blueprint = await launch_template.draw(self._client, site, group)
            self._drawn = group.metadata.generation, self._monotonic() + _BLUEPRINT_SECONDS


class _BlocksUncounted(Exception):
    pass


async def plan_within_walls(it: PlanInput, count: FreePodCidrs) -> GroupPlan:
    """Counting free blocks is a pass over every node: it is done on demand, and in a thread."""

    def uncounted() -> int | None:
        raise _BlocksUncounted

    try:
        return planner.plan(dataclasses.replace(it, free_blocks=uncounted))
    except _BlocksUncounted:
        blocks = await count(it.group)
    return planner.plan(dataclasses.replace(it, free_blocks=lambda: blocks))


def _suffix() -> str:
    return "".join(secrets.choice(_SUFFIX_ALPHABET) for _ in range(6))
