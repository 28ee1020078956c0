"""Asks the API server which groups, versions and resources it serves."""

from dataclasses import dataclass
from typing import TypeVar

from elbowroom.kube import errors
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.resource import Resource

T = TypeVar("T", bound=Object)


class GroupVersion(Struct):
    group_version: str = ""


class ApiGroup(Struct):
    name: str = ""
    # The preferred version is the first.
    versions: tuple[GroupVersion, ...] = ()


class ApiResource(Struct):
    name: str = ""
    kind: str = ""
    namespaced: bool = False


class _Discovery(Object):
    groups: tuple[ApiGroup, ...] = ()
    resources: tuple[ApiResource, ...] = ()


@dataclass(frozen=True)
class _RawPath(Resource[T]):
    location: str = ""

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        return self.location


async def groups(client: Client) -> tuple[ApiGroup, ...]:
    return (await read_path(client, "/apis", _Discovery)).groups


async def resources(client: Client, api_version: str) -> tuple[ApiResource, ...]:
    """Return the resources and subresources of a version, or none if it is not served."""
    path = Resource(api_version, "", "", Object).path()
    try:
        return (await read_path(client, path, _Discovery)).resources
    except errors.NotFound:
        return ()


async def read_path(client: Client, location: str, type: type[T]) -> T:
    """Read a path that is not an object's."""
    return await client.get(_RawPath("", "", "", type, location=location), "")
