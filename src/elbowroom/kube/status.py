"""Writes an object's status, and puts the result in the cache ahead of the watch."""

from typing import TypeVar

import msgspec

from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object, Struct

T = TypeVar("T", bound=Object)


async def patch_status(
    client: Client,
    cache: Cache[T],
    item: T,
    fields: Json | Struct,
    *,
    if_unchanged: bool = False,
    strategic: bool = False,
) -> T:
    """Merge the fields into the object's status, and return the stored object."""
    resource, patch = cache.query.resource, {"status": fields}
    stored = await client.patch(
        resource, item, patch, subresource="status", if_unchanged=if_unchanged, strategic=strategic
    )
    cache.assume(stored)
    return stored


def replacing(old: Struct, new: Struct) -> Json:
    """Return the merge patch that turns `old` into `new`, with null for each field that goes."""
    changes = _replacing(*msgspec.to_builtins([old, new]))
    return dict.fromkeys(new.__struct_encode_fields__) | changes


def _replacing(old: Json, new: Json) -> Json:
    nested = (key for key in new.keys() & old.keys() if isinstance(new[key], dict))
    return dict.fromkeys(old) | new | {key: _replacing(old[key], new[key]) for key in nested}
