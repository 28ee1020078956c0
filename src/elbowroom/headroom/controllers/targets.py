"""Finds the API resource of a ProportionalScaler's target, through API discovery."""

import contextlib

from elbowroom.api.scaler import Target
from elbowroom.kube import discovery, errors, tasks
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.workloads import Scale
from elbowroom.kube.resource import Resource

_BUILT_IN = ("apps/v1", "v1")


async def read_scale(
    client: Client, resource: Resource[Object], name: str, namespace: str
) -> Scale:
    return await discovery.read_path(client, resource.path(namespace, name, "scale"), Scale)


async def resolve(client: Client, target: Target) -> Resource[Object]:
    """Find the resource. Raise BadInput unless one API group has it, namespaced and scalable."""
    versions = [target.api_version] if target.api_version else _BUILT_IN
    found = [x for version in versions if (x := await _scalable(client, version, target.kind))]

    async def search(group: discovery.ApiGroup) -> None:
        # A broken aggregated API must not hide the others.
        with contextlib.suppress(errors.ServerError):
            for version in group.versions:
                if resource := await _scalable(client, version.group_version, target.kind):
                    found.append(resource)
                    return

    if not found and not target.api_version:
        await tasks.for_each(await discovery.groups(client), search, at_once=8)
    if not found:
        raise errors.BadInput(
            f"spec.target.kind: {target.api_version or 'the cluster'} has no namespaced kind"
            f" {target.kind} with a scale subresource"
        )
    if len(found) > 1:
        choices = ", ".join(sorted(each.api_version for each in found))
        raise errors.BadInput(f"spec.target.apiVersion: is needed to choose among {choices}")
    return found[0]


async def _scalable(client: Client, api_version: str, kind: str) -> Resource[Object] | None:
    served = await discovery.resources(client, api_version)
    names = {each.name for each in served}
    for each in served:
        if each.kind.lower() == kind.lower() and each.namespaced and f"{each.name}/scale" in names:
            return Resource(api_version, each.kind, each.name, Object, namespaced=True)
    return None
