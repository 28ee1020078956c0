"""Syncs each Headroom's PriorityClass and Deployments with its spec."""

import contextlib
from typing import TypeVar

from elbowroom.api.headroom import Headroom
from elbowroom.headroom.controllers import manifests, ownership
from elbowroom.kube import errors
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object, find_condition
from elbowroom.kube.objects import workloads

T = TypeVar("T", bound=Object)


class Placeholders:
    def __init__(
        self,
        client: Client,
        classes: Cache[workloads.PriorityClass],
        deployments: Cache[workloads.Deployment],
    ) -> None:
        self._client = client
        self._classes = classes
        self._deployments = deployments
        self._classes_of = classes.index(ownership.owners)
        self._deployments_of = deployments.index(ownership.owners)
        # By Headroom and Deployment: the spec that we sent, and what defaults and webhooks made of
        # it. Anything else is someone's edit.
        self._written: dict[str, dict[str, tuple[Json, Json]]] = {}

    async def sync(self, headroom: Headroom, counts: dict[str, int]) -> None:
        await self._sync_class(manifests.priority_class(headroom))
        namespace = self._deployments.query.namespace
        written = self._written.setdefault(headroom.name, {})
        bodies = [manifests.deployment(headroom, namespace, *each) for each in counts.items()]
        for body in bodies:
            await self._sync_deployment(body, written)
        names = {body["metadata"]["name"] for body in bodies}
        for each in self._deployments_of[headroom.name]:
            if each.name not in names:
                written.pop(each.name, None)
                await self._client.delete(workloads.DEPLOYMENTS, each)

    async def remove(self, name: str) -> None:
        """Delete a Headroom's objects: the garbage collector takes 30 s to learn of a new CRD."""
        self._written.pop(name, None)
        for deployment in self._deployments_of[name]:
            await self._client.delete(workloads.DEPLOYMENTS, deployment)
        for priority_class in self._classes_of[name]:
            await self._client.delete(workloads.PRIORITY_CLASSES, priority_class)

    def replica_failure(self, name: str) -> str | None:
        """Return why the API server refuses the placeholder pods, such as a ResourceQuota."""
        for each in self._deployments_of[name]:
            failure = find_condition(each.status.conditions, "ReplicaFailure")
            if failure and failure.status == "True":
                return failure.message
        return None

    async def _sync_class(self, body: Json) -> None:
        name = body["metadata"]["name"]
        live = self._classes.get(name) or await self._create(self._classes, body)
        missing = ownership.missing_metadata(workloads.PRIORITY_CLASSES.kind, live, body)
        if (live.value, live.preemption_policy) != (body["value"], body["preemptionPolicy"]):
            # Both fields are immutable.
            await self._client.delete(workloads.PRIORITY_CLASSES, live)
            await self._create(self._classes, body)
        elif missing or live.global_default:
            patch = {"metadata": missing, "globalDefault": False}
            self._classes.assume(await self._client.patch(workloads.PRIORITY_CLASSES, live, patch))

    async def _sync_deployment(self, body: Json, written: dict[str, tuple[Json, Json]]) -> None:
        name, spec = body["metadata"]["name"], body["spec"]
        live = self._deployments.get(f"{body['metadata']['namespace']}/{name}")
        if live is None:
            live = await self._create(self._deployments, body)
            written[name] = spec, live.spec
        missing = ownership.missing_metadata(workloads.DEPLOYMENTS.kind, live, body)
        if missing or written.get(name) != (spec, live.spec):
            # Server-side apply would leave the fields that someone else has added.
            patch = {"metadata": missing, "spec": _replacing(live.spec, spec)}
            result = await self._client.patch(workloads.DEPLOYMENTS, live, patch)
            self._deployments.assume(result)
            # An edit that our cache had not yet seen may have survived this patch.
            unseen = result.metadata.generation > live.metadata.generation + (name in written)
            written[name] = spec, {} if unseen else result.spec

    async def _create(self, cache: Cache[T], body: Json) -> T:
        resource, namespace = cache.query.resource, cache.query.namespace
        try:
            created = await self._client.create(resource, body)
        except errors.Conflict:
            with contextlib.suppress(errors.NotFound):
                cache.assume(await self._client.get(resource, body["metadata"]["name"], namespace))
            raise
        cache.assume(created)
        return created


def _replacing(live: object, desired: object) -> object:
    """Return the merge patch that turns `live` into exactly `desired`."""
    if not (isinstance(live, dict) and isinstance(desired, dict)):
        return desired
    return dict.fromkeys(live) | {key: _replacing(live.get(key), x) for key, x in desired.items()}
