from typing import TypeVar

from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Object

T = TypeVar("T", bound=Object)


async def set_finalizer(client: Client, cache: Cache[T], item: T, name: str, present: bool) -> None:
    """Add or remove a finalizer. A merge patch replaces the whole list, so a change conflicts."""
    current = item.metadata.finalizers
    if (name in current) != present:
        updated = [*current, name] if present else [each for each in current if each != name]
        patch = {"metadata": {"finalizers": updated}}
        cache.assume(await client.patch(cache.query.resource, item, patch, if_unchanged=True))
