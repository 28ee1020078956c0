"""Runs a whole pass of a test's controller after each change."""

import asyncio
import contextlib

from elbowroom.kube import errors, meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.resource import Query

# For what no watch tells, such as a lifted fault or a pod that may now be evicted.
_IDLE_SECONDS = 0.5
_BATCH_SECONDS = 0.05


async def on_each_change(reconcile, *watched):
    """`watched` holds pairs of a client and kinds. A pass lists afresh, so no cache is behind."""
    changed = asyncio.Event()

    async def passes():
        while True:
            changed.clear()
            with contextlib.suppress(errors.NotFound, errors.Conflict):
                await reconcile()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await changed.wait()
            await asyncio.sleep(_BATCH_SECONDS)

    caches = [Caches(client).of(Query(x)) for client, kinds in watched for x in kinds]
    with contextlib.ExitStack() as stack:
        for cache in caches:
            stack.enter_context(cache.subscribed(lambda *_: changed.set()))
        await tasks.first(passes(), *(cache.run() for cache in caches))


async def listed(client, resource):
    return (await client.list(Query(resource))).complete()


async def set_status(client, resource, item, conditions=None, **fields):
    """Write what differs. `conditions` gives each type's truth, reason and message."""
    if conditions:
        before = {each["type"]: each for each in item.status.get("conditions", ())}
        fields["conditions"] = [
            _condition(item, before.get(type, {}), type, *state)
            for type, state in conditions.items()
        ]
    if any(item.status.get(key) != value for key, value in fields.items()):
        await client.patch(resource, item, {"status": fields}, subresource="status")


def _condition(item, before, type, holds, reason, message=""):
    status = "Unknown" if holds is None else str(bool(holds))
    same = before.get("status") == status
    return {
        "type": type,
        "status": status,
        "reason": reason,
        "message": message,
        "observedGeneration": item.metadata.generation,
        "lastTransitionTime": before["lastTransitionTime"]
        if same
        else meta.timestamp(meta.utc_now()),
    }


async def set_finalizer(client, resource, item, name, present):
    if (name in item.metadata.finalizers) != present:
        others = [each for each in item.metadata.finalizers if each != name]
        patch = {"metadata": {"finalizers": others + [name] * present}}
        await client.patch(resource, item, patch, if_unchanged=True)
