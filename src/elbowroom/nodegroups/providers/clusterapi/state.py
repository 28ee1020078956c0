"""Reads a MachineDeployment and all that belongs to it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from elbowroom.api.nodegroup import ClusterApiSpec
from elbowroom.kube import discovery, errors
from elbowroom.kube.client import Client
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Query, Resource
from elbowroom.nodegroups.providers.clusterapi.objects import (
    API_GROUP,
    CLUSTER_LABEL,
    CONTROL_PLANE_MACHINE_LABEL,
    DELETE_FOR_MOVE,
    DEPLOYMENT_LABEL,
    VERSIONS,
    Cluster,
    InfrastructureTemplate,
    Machine,
    MachineDeployment,
    MachineSet,
    Reference,
    Resources,
)

T = TypeVar("T", bound=Object)


class NotInstalled(ConditionError):
    reason = "ClusterAPINotInstalled"


@dataclass
class DeploymentState:
    resources: Resources
    # None if it does not exist. Its Machines can outlast it.
    deployment: MachineDeployment | None
    sets: list[MachineSet]
    # The oldest first.
    machines: list[Machine]
    cluster: Cluster | None = None
    # Why the Cluster could not be read. That stops the scaling, but not the hooks.
    cluster_error: ConditionError | None = None
    # Without one, Cluster API skips the drain, and the pre-drain hooks with it.
    has_control_plane: bool = True
    # The field managers of `spec.replicas`. Read only after a change to the spec.
    replicas_managers: list[str] = field(default_factory=list)

    @cached_property
    def current_set(self) -> MachineSet | None:
        return max(self.sets, key=lambda each: each.revision, default=None)

    def is_outdated(self, machine: Machine) -> bool:
        return self.current_set is not None and machine.machine_set != self.current_set.name

    @cached_property
    def rolling(self) -> bool:
        older = (each for each in self.sets if each is not self.current_set)
        return any(x.spec.replicas for x in older) or any(map(self.is_outdated, self.machines))

    @property
    def is_observed(self) -> bool:
        """Whether Cluster API has acted on the present spec, which may have begun a rollout."""
        found = self.deployment
        return found is not None and found.status.observed_generation >= found.metadata.generation

    @property
    def obstacle(self) -> str:
        """Why Cluster API could not act on the present spec, such as a missing template."""
        if not (found := self.deployment) or self.is_observed:
            return ""
        said = found.status.condition("ScalingUp")
        current = said and said.observed_generation >= found.metadata.generation
        return said.message if said and current else ""


async def read(client: Client, spec: ClusterApiSpec) -> DeploymentState:
    """Read the owners first, so that no Machine is older news than the `replicas` that it obeys."""
    name, namespace = spec.machine_deployment, spec.namespace
    for resources in map(Resources.of, VERSIONS):
        try:
            # Only a list tells a missing object from a version that is not served.
            found = await _listed(client, Query(resources.deployments, namespace, name))
        except errors.NotFound:
            continue
        selector = f"{DEPLOYMENT_LABEL}={name}"
        sets = await _listed(client, Query(resources.sets, namespace, labels=selector))
        machines = await _listed(client, Query(resources.machines, namespace, labels=selector))
        machines = [x for x in machines if not _has_moved(x)]
        machines.sort(key=lambda each: each.creation_order)
        return DeploymentState(resources, found[0] if found else None, sets, machines)
    if secret := spec.kubeconfig_secret:
        where, advice = f"the cluster of Secret {secret}", "is it the management cluster?"
    else:
        where, advice = "this cluster", "if another one manages it, set kubeconfigSecret"
    versions = " or ".join(VERSIONS)
    raise NotInstalled(f"{where} serves no MachineDeployments of {API_GROUP} {versions}: {advice}")


async def has_control_plane(client: Client, resources: Resources, cluster: Cluster) -> bool:
    """Whether the Cluster names a control plane, or else has control-plane Machines of its own."""
    if cluster.spec.control_plane_ref.name:
        return True
    selector = f"{CLUSTER_LABEL}={cluster.name},{CONTROL_PLANE_MACHINE_LABEL}"
    query = Query(resources.machines, cluster.metadata.namespace, labels=selector)
    return any(not each.terminating for each in (await client.list(query)).items)


async def template_resource(client: Client, ref: Reference) -> Resource[InfrastructureTemplate]:
    """Find the resource of an infrastructure template. v1beta2 names only its group and kind."""
    versions = [ref.api_version] if ref.api_version else []
    for group in await discovery.groups(client):
        versions += [each.group_version for each in group.versions if group.name == ref.group]
    for version in versions:
        for each in await discovery.resources(client, version):
            if each.kind == ref.kind and "/" not in each.name:
                return Resource(version, each.kind, each.name, InfrastructureTemplate, True)
    raise errors.BadInput(f"{ref.group} has no kind {ref.kind}")


def _has_moved(machine: Machine) -> bool:
    """Whether only the object is being deleted. Its VM stays, for another management cluster."""
    return machine.terminating and DELETE_FOR_MOVE in machine.metadata.annotations


async def _listed(client: Client, query: Query[T]) -> list[T]:
    listing = await client.list(query)
    for bad in listing.unreadable:
        # Without it the count would be wrong, and another Machine could go.
        message = f"cannot read {query.resource.kind} {bad.key}: {bad.problem}"
        raise ConditionError(message, "Unreadable")
    return listing.items
