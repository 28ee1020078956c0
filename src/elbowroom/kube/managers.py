"""Looks up in managedFields which field managers wrote a field."""

from typing import Any

import msgspec

from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object, ObjectMeta, Struct
from elbowroom.kube.resource import Resource


class _ManagedFieldsEntry(Struct):
    manager: str = ""
    fields_v1: Json = {}


class _ManagedMetadata(ObjectMeta):
    managed_fields: list[_ManagedFieldsEntry] = []


class _ManagedView(Object):
    metadata: _ManagedMetadata = msgspec.field(default_factory=_ManagedMetadata)


async def managers_of(
    client: Client, resource: Resource[Any], item: Object, *path: str
) -> list[str]:
    """Return the managers of the field at `path`. This is a GET: caches drop managedFields."""
    found = await client.find(resource.viewed_as(_ManagedView), item.name, item.metadata.namespace)
    entries = found.metadata.managed_fields if found else []
    return [entry.manager for entry in entries if _owns(entry.fields_v1, path)]


def _owns(fields: Json, path: tuple[str, ...]) -> bool:
    return not path or (f"f:{path[0]}" in fields and _owns(fields[f"f:{path[0]}"], path[1:]))
