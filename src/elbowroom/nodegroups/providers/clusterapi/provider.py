"""Reads Cluster API's objects for the planner, and carries out the planner's steps."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from elbowroom.api.nodegroup import ClusterApiSpec, NodeGroup
from elbowroom.kube import errors, tasks
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.kube.managers import managers_of
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.workloads import Scale
from elbowroom.kube.resource import Resource
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.model.state import InProgress
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.node_volumes import catch_up
from elbowroom.nodegroups.providers.base import GroupPlan, Progress, Step
from elbowroom.nodegroups.providers.clusterapi import (
    conflicts,
    new_node,
    nodes,
    planner,
    sizing,
    state,
)
from elbowroom.nodegroups.providers.clusterapi.management import ManagementClients, calling
from elbowroom.nodegroups.providers.clusterapi.objects import (
    DELETE_MACHINE,
    HELD,
    HOOK,
    OUR_MARK,
    InfrastructureTemplate,
    Machine,
    MachineDeployment,
)
from elbowroom.nodegroups.providers.clusterapi.plan_input import (
    AnnotateStep,
    PlanInput,
    ScaleStep,
    WelcomeStep,
)
from elbowroom.nodegroups.providers.clusterapi.state import DeploymentState

_SCALE_ATTEMPTS = 5


@dataclass(frozen=True)
class Observation:
    client: Client
    state: DeploymentState
    # By the names of their Machines.
    nodes: Mapping[str, Node]
    # None if it was not needed.
    template: InfrastructureTemplate | Failure | None = None


@dataclass
class ClusterApiProvider:
    management: ManagementClients
    cluster: CachedClusterState
    nodes: NodeSteps
    groups: Iterable[NodeGroup]
    # By API group and kind.
    _template_resources: dict[tuple[str, str], Resource[InfrastructureTemplate]] = field(
        default_factory=dict
    )

    async def observe(self, group: NodeGroup, progress: Progress) -> Observation:
        spec = _spec(group)
        client = await self.management.client_for(spec)
        async with calling(spec):
            found = await state.read(client, spec)
        if (deployment := found.deployment) is None:
            return Observation(client, found, nodes.match(self.cluster.nodes, found.machines))
        await self._read_owners(client, group, found, deployment)
        template = await self._read_template(client, group, deployment)
        return Observation(client, found, await self._match(deployment, found.machines), template)

    def plan(
        self, group: NodeGroup, observed: Observation, progress: Progress, now: datetime
    ) -> GroupPlan:
        if taken := conflicts.already_managed(group, self.groups):
            return GroupPlan([], problems=[taken], launch_blocked=taken, size_known=False)
        found, matched = observed.state, observed.nodes
        plan = planner.plan(PlanInput(group, found, matched, self.cluster, progress, now))
        new_node.describe(group, plan, found, matched, observed.template)
        return plan

    async def execute(self, group: NodeGroup, observed: Observation, step: Step) -> None:
        match step:
            case ScaleStep(replicas=replicas):
                async with calling(_spec(group)):
                    await _scale(observed.client, _spec(group), observed.state, replicas)
            case AnnotateStep(node=name, machine=machine, annotations=annotations):
                if HOOK in annotations and annotations[HOOK] is None:
                    await self._check_no_volumes(name)
                async with calling(_spec(group)):
                    await _annotate(observed.client, observed.state, machine, annotations)
            case WelcomeStep(member=member, labels=labels):
                await self.nodes.initialize(member, labels)
            case Step("cordon", name):
                await self.nodes.cordon(name)
            case Step("drain", name):
                await self.nodes.drain(group, name)
            case Step("uncordon", name):
                await self.nodes.uncordon(name)

    async def release(self, group: NodeGroup) -> None:
        """Remove the group's hooks and marks. It has written none unless it has a record."""
        if group.status.machine_deployment is None:
            return
        try:
            await self._remove_annotations(group)
        except state.NotInstalled:
            return
        except ConditionError as error:
            message = f"the deletion waits to remove the hooks from the Machines: {error}"
            raise ConditionError(message, error.reason) from None

    async def _remove_annotations(self, group: NodeGroup) -> None:
        spec = _spec(group)
        client = await self.management.client_for(spec)
        async with calling(spec):
            found = await state.read(client, spec)
        hooked = [x for x in found.machines if x.metadata.annotations.get(HOOK) == group.name]
        if heirs := conflicts.rivals(group, self.groups):
            # A held Machine would be deleted between our removal of its hook and their new one.
            if hooked:
                raise InProgress(f"NodeGroup {heirs[0].name} has yet to take them over", "Changing")
            return
        live = sum(not machine.terminating for machine in found.machines)
        # Once `replicas` has been lowered, another Machine would go in place of a marked one.
        lowered = found.deployment is not None and live > found.deployment.spec.replicas
        matched = nodes.match(self.cluster.nodes, found.machines)
        drained = {x.machine for x in group.status.members if x.phase == "Destroying"}

        async def clean(machine: Machine) -> None:
            present = machine.metadata.annotations
            keys = [key for key in (HOOK, HELD) if key in present]
            marked = present.get(DELETE_MACHINE) == OUR_MARK
            if not (machine.terminating or (marked and lowered and not found.rolling)):
                keys += [DELETE_MACHINE] * marked
                if machine.name in drained and (node := matched.get(machine.name)):
                    await self.nodes.uncordon(node.name)
            if keys:
                async with calling(spec):
                    await _annotate(client, found, machine, dict.fromkeys(keys))

        await tasks.for_each(found.machines, clean, at_once=8)

    async def _read_owners(
        self,
        client: Client,
        group: NodeGroup,
        found: DeploymentState,
        deployment: MachineDeployment,
    ) -> None:
        """Read the Cluster, and who has set `replicas`."""
        spec, resources, last = _spec(group), found.resources, group.status.machine_deployment
        try:
            async with calling(spec):
                name = deployment.spec.cluster_name
                found.cluster = await client.find(resources.clusters, name, spec.namespace)
                if cluster := found.cluster:
                    found.has_control_plane = await state.has_control_plane(
                        client, resources, cluster
                    )
        except ConditionError as error:
            found.cluster_error = error
        if last and last.generation != deployment.metadata.generation:
            async with calling(spec):
                found.replicas_managers = await managers_of(
                    client, resources.deployments, deployment, "spec", "replicas"
                )

    async def _read_template(
        self, client: Client, group: NodeGroup, deployment: MachineDeployment
    ) -> InfrastructureTemplate | Failure | None:
        machine, known = deployment.spec.template.spec, group.status.new_node
        if known and known.measured and known.revision == new_node.revision(machine):
            return None
        ref, resources = machine.infrastructure_ref, self._template_resources
        key = ref.group, ref.kind
        try:
            async with calling(_spec(group)):
                resources[key] = resources.get(key) or await state.template_resource(client, ref)
                return await client.get(resources[key], ref.name, deployment.metadata.namespace)
        except Failure as error:
            resources.pop(key, None)
            return error

    async def _match(
        self, deployment: MachineDeployment, machines: list[Machine]
    ) -> dict[str, Node]:
        cache = self.cluster.nodes
        matched = nodes.match(cache, machines)
        if nodes.other_cluster(cache, deployment, machines, matched):
            await catch_up(cache)
            matched = nodes.match(cache, machines)
            if error := nodes.other_cluster(cache, deployment, machines, matched):
                raise error
        return matched

    async def _check_no_volumes(self, node: str) -> None:
        """Look once more before a Machine is let go: the plan's caches may have been behind."""
        local = self.cluster.local
        await catch_up(local.persistent_volumes, local.claims, local.moves)
        if blocker := scale_down.deletion_blocker(self.cluster, node):
            raise blocker


def _spec(group: NodeGroup) -> ClusterApiSpec:
    assert group.spec.cluster_api
    return group.spec.cluster_api


async def _annotate(
    client: Client, found: DeploymentState, machine: Machine, annotations: Mapping[str, str | None]
) -> None:
    with contextlib.suppress(errors.NotFound):
        patch = {"metadata": {"annotations": annotations}}
        await client.patch(found.resources.machines, machine, patch)


async def _scale(
    client: Client, spec: ClusterApiSpec, found: DeploymentState, replicas: int
) -> None:
    """Set `replicas`, unless the spec has changed since the plan: a rollout may have begun."""
    planned, resource = found.deployment, found.resources.deployments
    assert planned
    if replicas < planned.spec.replicas:
        machines = (await state.read(client, spec)).machines
        if not sizing.removes_only_marked(machines, replicas):
            return
    patch, scale = {"spec": {"replicas": replicas}}, resource.viewed_as(Scale)
    # Cluster API writes the status all the time, and that too changes the resourceVersion.
    for _ in range(_SCALE_ATTEMPTS):
        fresh = await client.get(resource, planned.name, planned.metadata.namespace)
        if (fresh.uid, fresh.metadata.generation) != (planned.uid, planned.metadata.generation):
            return
        try:
            await client.patch(scale, fresh, patch, if_unchanged=True, subresource="scale")
            return
        except errors.Conflict:
            continue
        except (errors.Forbidden, errors.Unauthorized):
            raise
        except errors.Refused as error:
            message = f"cannot scale MachineDeployment {planned.key}: {error}"
            raise ConditionError(message, "ScaleRefused") from None
