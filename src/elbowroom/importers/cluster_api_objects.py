"""Finds Cluster API's objects, in files or in a management cluster, in either version."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from elbowroom.kube import documents, dumps
from elbowroom.kube.errors import BadInput, Forbidden, NotFound
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Query, Resource
from elbowroom.nodegroups.providers.clusterapi.objects import (
    API_GROUP,
    VERSIONS,
    Cluster,
    MachineDeployment,
    MachineSet,
    Resources,
)

if TYPE_CHECKING:
    from elbowroom.kube.client import Client


class MachinePool(MachineSet):
    """The fields that are read are those of a MachineSet."""


@dataclass
class ClusterApiObjects:
    # By kind and key. Of two objects with one name, the later wins.
    items: dict[tuple[str, str], Object] = field(default_factory=dict)
    # What was left out, and why.
    notes: list[str] = field(default_factory=list)

    def add(self, items: Iterable[Object]) -> None:
        self.items |= {(type(each).__name__, each.key): each for each in items}

    @property
    def scalable(self) -> list[MachineDeployment | MachineSet]:
        """All that cluster-autoscaler can scale. A MachineDeployment's MachineSets are not."""
        return [
            each
            for _, each in sorted(self.items.items())
            if isinstance(each, MachineDeployment | MachineSet)
            if not any(x.kind == "MachineDeployment" for x in each.metadata.owner_references)
        ]

    @property
    def clusters(self) -> dict[str, Cluster]:
        return {each.key: each for each in self.items.values() if isinstance(each, Cluster)}


def _resources(version: str) -> list[Resource[Object]]:
    known = Resources.of(version)
    pools = Resource(f"{API_GROUP}/{version}", "MachinePool", "machinepools", MachinePool, True)
    kinds = known.deployments, known.clusters, known.sets, pools
    return [each.viewed_as(each.type) for each in kinds]


def from_files(paths: Sequence[Path], namespace: str) -> ClusterApiObjects:
    """An object with no namespace gets `namespace`, as from `kubectl apply -n`."""
    found, kinds = ClusterApiObjects(), {each.kind: each for each in _resources(VERSIONS[0])}
    for path in paths:
        with documents.naming_file(path):
            for manifest in dumps.read(path, kinds.values()).manifests:
                if manifest.group == API_GROUP and manifest.kind in kinds:
                    item = manifest.decode(kinds[manifest.kind].type)
                    item.metadata.namespace = manifest.namespace or namespace
                    found.add([item])
    return found


async def from_cluster(client: "Client", namespace: str) -> ClusterApiObjects:
    found = ClusterApiObjects()

    async def read(resource: Resource[Object]) -> None:
        listing = await client.list(Query(resource, namespace))
        found.add(listing.items)
        found.notes += [
            f"left out {resource.kind} {each.key}: {each.problem}" for each in listing.unreadable
        ]

    for deployments, *others in map(_resources, VERSIONS):
        try:
            await read(deployments)
        except NotFound:
            continue
        except Forbidden:
            advice = "allow that" if namespace else "allow that, or give --namespace"
            raise BadInput(f"may not list {Query(deployments, namespace)}: {advice}") from None
        for resource in others:
            try:
                await read(resource)
            except NotFound:
                pass
            except Forbidden:
                found.notes.append(f"may not list {resource.plural}, so they were not checked")
        return found
    raise BadInput(
        f"this cluster serves no MachineDeployments in {' or '.join(VERSIONS)}: give the"
        " management cluster with --kubeconfig or --context"
    )
