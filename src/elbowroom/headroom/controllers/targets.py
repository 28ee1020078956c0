"""Finds the API resource of a ProportionalScaler's target, through API discovery."""

import contextlib
from dataclasses import dataclass
from typing import TypeVar

from elbowroom.api.scaler import Target
from elbowroom.kube import errors, tasks
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.workloads import Scale
from elbowroom.kube.resource import Resource

T = TypeVar("T", bound=Object)

_BUILT_IN = ("apps/v1", "v1")


class _ApiGroupVersion(Struct):
    group_version: str = ""


class _ApiGroup(Struct):
    versions: tuple[_ApiGroupVersion, ...] = ()


class _ApiResource(Struct):
    name: str = ""
    kind: str = ""
    namespaced: bool = False


class _Discovery(Object):
    groups: tuple[_ApiGroup, ...] = ()
    resources: tuple[_ApiResource, ...] = ()


@dataclass(frozen=True)
class _RawPath(Resource[T]):
    """Lets the client read a path that is not an object's."""

    location: str = ""

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        return self.location


async def read_scale(
    client: Client, resource: Resource[Object], name: str, namespace: str
) -> Scale:
    return await _read(client, resource.path(namespace, name, "scale"), Scale)


async def resolve(client: Client, target: Target) -> Resource[Object]:
    """Find the resource. Raise BadInput unless one API group has it, namespaced and scalable."""
    versions = [target.api_version] if target.api_version else _BUILT_IN
    found = [x for version in versions if (x := await _scalable(client, version, target.kind))]

    async def search(group: _ApiGroup) -> None:
        # A broken aggregated API must not hide the others.
        with contextlib.suppress(errors.ServerError):
            for version in group.versions:
                if resource := await _scalable(client, version.group_version, target.kind):
                    found.append(resource)
                    return

    if not found and not target.api_version:
        await tasks.for_each((await _read(client, "/apis", _Discovery)).groups, search, at_once=8)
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
    path = Resource(api_version, "", "", Object).path()
    try:
        served = (await _read(client, path, _Discovery)).resources
    except errors.NotFound:
        return None
    names = {each.name for each in served}
    for each in served:
        if each.kind.lower() == kind.lower() and each.namespaced and f"{each.name}/scale" in names:
            return Resource(api_version, each.kind, each.name, Object, namespaced=True)
    return None


async def _read(client: Client, location: str, type: type[T]) -> T:
    return await client.get(_RawPath("", "", "", type, location=location), "")
