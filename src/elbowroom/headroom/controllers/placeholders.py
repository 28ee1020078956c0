"""Keeps each Headroom's PriorityClass and Deployments as its spec says."""

import contextlib
from typing import TypeVar

from elbowroom.api.headroom import Headroom
from elbowroom.headroom.controllers import manifests, ownership
from elbowroom.kube import errors
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object, find_condition
from elbowroom.kube.objects.workloads import (
    DEPLOYMENTS,
    PRIORITY_CLASSES,
    Deployment,
    PriorityClass,
)

T = TypeVar("T", bound=Object)


class Placeholders:
    def __init__(
        self, client: Client, classes: Cache[PriorityClass], deployments: Cache[Deployment]
    ) -> None:
        self._client = client
        self._classes = classes
        self._deployments = deployments
        self._classes_of = classes.index(ownership.owners)
        self._deployments_of = deployments.index(ownership.owners)
        # By Headroom and Deployment: the spec that we sent, and what defaults and webhooks made of
        # it. Anything else is someone's edit.
        self._written: dict[str, dict[str, tuple[Json, Json]]] = {}

    async def keep(self, headroom: Headroom, wanted: dict[str, int]) -> None:
        await self._keep_class(manifests.priority_class(headroom))
        namespace = self._deployments.query.namespace
        written = self._written.setdefault(headroom.name, {})
        bodies = [manifests.deployment(headroom, namespace, *each) for each in wanted.items()]
        for body in bodies:
            await self._keep_deployment(body, written)
        names = {body["metadata"]["name"] for body in bodies}
        for each in self._deployments_of[headroom.name]:
            if each.name not in names:
                written.pop(each.name, None)
                await self._client.delete(DEPLOYMENTS, each)

    async def remove(self, name: str) -> None:
        """The garbage collector would, but it learns of a new CRD only after half a minute."""
        self._written.pop(name, None)
        for deployment in self._deployments_of[name]:
            await self._client.delete(DEPLOYMENTS, deployment)
        for priority_class in self._classes_of[name]:
            await self._client.delete(PRIORITY_CLASSES, priority_class)

    def refusal(self, name: str) -> str | None:
        """Why the API server refuses the pods, as under a quota."""
        for each in self._deployments_of[name]:
            failure = find_condition(each.status.conditions, "ReplicaFailure")
            if failure and failure.status == "True":
                return failure.message
        return None

    async def _keep_class(self, body: Json) -> None:
        live = self._classes.get(body["metadata"]["name"]) or await self._create(
            self._classes, body
        )
        missing = ownership.claim(PRIORITY_CLASSES.kind, live, body)
        if (live.value, live.preemption_policy) != (body["value"], body["preemptionPolicy"]):
            # Neither can be edited.
            await self._client.delete(PRIORITY_CLASSES, live)
            await self._create(self._classes, body)
        elif missing or live.global_default:
            patch = {"metadata": missing, "globalDefault": False}
            self._classes.assume(await self._client.patch(PRIORITY_CLASSES, live, patch))

    async def _keep_deployment(self, body: Json, written: dict[str, tuple[Json, Json]]) -> None:
        name, spec = body["metadata"]["name"], body["spec"]
        live = self._deployments.get(f"{body['metadata']['namespace']}/{name}")
        if live is None:
            live = await self._create(self._deployments, body)
            written[name] = spec, live.spec
        missing = ownership.claim(DEPLOYMENTS.kind, live, body)
        if missing or written.get(name) != (spec, live.spec):
            # Server-side apply would leave the fields that someone else has added.
            patch = {"metadata": missing, "spec": _replacing(live.spec, spec)}
            result = await self._client.patch(DEPLOYMENTS, live, patch)
            self._deployments.assume(result)
            # An edit that our cache had not yet seen may have survived this patch.
            unseen = result.metadata.generation > live.metadata.generation + (name in written)
            written[name] = spec, {} if unseen else result.spec

    async def _create(self, cache: Cache[T], body: Json) -> T:
        resource, names = cache.query.resource, body["metadata"]
        try:
            made = await self._client.create(resource, body)
        except errors.Conflict:
            with contextlib.suppress(errors.NotFound):
                cache.assume(
                    await self._client.get(resource, names["name"], names.get("namespace", ""))
                )
            raise
        cache.assume(made)
        return made


def _replacing(live: object, wanted: object) -> object:
    """The merge patch that turns `live` into exactly `wanted`."""
    if not (isinstance(live, dict) and isinstance(wanted, dict)):
        return wanted
    return dict.fromkeys(live) | {key: _replacing(live.get(key), x) for key, x in wanted.items()}
