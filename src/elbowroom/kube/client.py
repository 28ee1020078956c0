"""The API's verbs, typed by resource."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TypeVar

import msgspec

from elbowroom.kube import errors, replies, tasks
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.meta import Json, Object, ObjectMeta
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.replies import Listing, WatchEvent
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.transport import ApiRequest, Transport, WriteGate

T = TypeVar("T", bound=Object)

PAGE_SIZE = 500
# Nothing else runs while a page is decoded.
_GENTLE_PAGE_SIZE = 125
# Enough rounds of the event loop for a request to go out.
_SEND_SECONDS = 0.001
_LIST_RESTARTS = 3
# Such a page may take longer to decode than the Lease lasts, so it is decoded in a thread.
_HUGE_PAGE_BYTES = 16 * 2**20
# How long past a watch's own timeout a silent server is given.
_WATCH_GRACE_SECONDS = 5
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class Client:
    def __init__(
        self, transport: Transport, manager: str, gate: WriteGate = contextlib.nullcontext
    ) -> None:
        self._transport = transport
        self._manager = manager
        self._gate = gate

    def gated(self, gate: WriteGate) -> "Client":
        """A client on the same connections whose every write must pass the gate."""
        return Client(self._transport, self._manager, gate)

    async def is_ready(self) -> bool:
        try:
            return await self._transport.call(ApiRequest("GET", "/readyz", accept="*/*")) == b"ok"
        except errors.OutcomeUnknown:
            return False

    async def get(self, resource: Resource[T], name: str, namespace: str = "") -> T:
        body = await self._transport.call(ApiRequest("GET", resource.path(namespace, name)))
        return replies.decode(body, resource.type)

    async def find(self, resource: Resource[T], name: str, namespace: str = "") -> T | None:
        try:
            return await self.get(resource, name, namespace)
        except errors.NotFound:
            return None

    async def list(self, query: Query[T]) -> Listing[T]:
        """A consistent list, read in pages."""
        whole = Listing[T]()
        async with contextlib.aclosing(self.pages(query)) as pages:
            async for page in pages:
                if page.first:
                    whole = Listing(page.version)
                async for item in tasks.paced(page.items):
                    item.compact()
                whole.items += page.items
                whole.unreadable += page.unreadable
        return whole

    async def pages(
        self, query: Query[T], *, gently: bool = False
    ) -> AsyncGenerator[Listing[T], None]:
        """If the list expires on the way, it starts again: a first page voids all before it.

        The server makes the next page while we decode this one, unless it is read `gently`.
        """
        token, restarts = "", 0
        size = min(PAGE_SIZE, _GENTLE_PAGE_SIZE) if gently else PAGE_SIZE
        ahead: asyncio.Task[bytes] | None = None
        try:
            while True:
                coming, ahead = ahead or self._page(query, size, token), None
                try:
                    body = await coming
                except errors.Expired:
                    if (restarts := restarts + 1) > _LIST_RESTARTS:
                        raise
                    token, size = "", PAGE_SIZE
                    continue
                if not gently and (early := replies.early_token(body)):
                    ahead = asyncio.create_task(self._page(query, size, early))
                    await asyncio.sleep(_SEND_SECONDS)
                if len(body) > _HUGE_PAGE_BYTES:
                    listing, following = await asyncio.to_thread(replies.listing, body, query)
                else:
                    listing, following = replies.listing(body, query)
                listing.first = not token
                yield listing
                if not (token := following):
                    return
        finally:
            await tasks.cancel([ahead] if ahead else [])

    async def latest_version(self, query: Query[T]) -> int:
        return replies.listing(await self._page(query, 1, ""), query)[0].version

    async def _page(self, query: Query[T], size: int, token: str) -> bytes:
        parameters = query.parameters | {"limit": str(size)}
        if token:
            parameters["continue"] = token
        request = ApiRequest("GET", query.resource.path(query.namespace), parameters, timeout=65)
        return await self._transport.call(request)

    async def watch(
        self, query: Query[T], version: int, seconds: int
    ) -> AsyncGenerator[WatchEvent[T], None]:
        """The changes after `version`, until the server ends the watch after `seconds`."""
        parameters = query.parameters | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(version),
            "timeoutSeconds": str(seconds),
        }
        path = query.resource.path(query.namespace)
        request = ApiRequest("GET", path, parameters, timeout=seconds + _WATCH_GRACE_SECONDS)
        async with contextlib.aclosing(self._transport.lines(request)) as lines:
            async for line in lines:
                yield replies.change(line, query)

    async def create(self, resource: Resource[T], body: Json) -> T:
        path = resource.path(body["metadata"].get("namespace", ""))
        return replies.decode(
            await self._write("POST", path, _typed(resource, body)), resource.type
        )

    async def apply(self, resource: Resource[T], body: Json, *, subresource: str = "") -> T:
        """Server-side apply: `body` is our whole intent, and the object is made if missing."""
        names = body["metadata"]
        path = resource.path(names.get("namespace", ""), names["name"], subresource)
        reply = await self._write(
            "PATCH", path, _typed(resource, body), "apply-patch+yaml", {"force": "true"}
        )
        return replies.decode(reply, resource.type)

    async def patch(
        self,
        resource: Resource[T],
        target: Object,
        patch: Json,
        *,
        if_unchanged: bool = False,
        subresource: str = "",
        strategic: bool = False,
    ) -> T:
        """A merge patch that reaches only the object with `target`'s UID.

        With `if_unchanged` it raises Conflict if the object has changed since it was read.
        """
        path = resource.path(target.metadata.namespace, target.name, subresource)
        kind = "strategic-merge-patch+json" if strategic else "merge-patch+json"
        reply = await self._write("PATCH", path, _guarded(patch, target, if_unchanged), kind)
        return replies.decode(reply, resource.type)

    async def patch_for_metadata(self, resource: Resource[T], target: T, patch: Json) -> ObjectMeta:
        """A strategic `patch` with `if_unchanged`. The server encodes only the new metadata."""
        path = resource.path(target.metadata.namespace, target.name)
        body, kind = _guarded(patch, target, if_unchanged=True), "strategic-merge-patch+json"
        reply = await self._write("PATCH", path, body, kind, accept=_METADATA_ONLY)
        return replies.decode(reply, Object).metadata

    async def delete(
        self, resource: Resource[T], target: Object, *, grace_seconds: int | None = None
    ) -> None:
        """Deletes the object with `target`'s UID. One that is gone already counts as done."""
        options: Json = {"preconditions": {"uid": target.uid}}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        path = resource.path(target.metadata.namespace, target.name)
        request = ApiRequest("DELETE", path, body=msgspec.json.encode(options))
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            await self._transport.call(request, self._gate)

    async def evict(self, pod: Object) -> None:
        """Raises Throttled at once if a disruption budget forbids it. Gone counts as done."""
        names = {"name": pod.name, "namespace": pod.metadata.namespace}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": names,
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path = PODS.path(pod.metadata.namespace, pod.name, "eviction")
        request = ApiRequest("POST", path, body=msgspec.json.encode(eviction), patient=False)
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            await self._transport.call(request, self._gate)

    async def _write(
        self,
        method: str,
        path: str,
        body: Json,
        content_type: str = "json",
        parameters: dict[str, str] | None = None,
        accept: str = "application/json",
    ) -> bytes:
        parameters = {"fieldManager": self._manager} | (parameters or {})
        encoded = msgspec.json.encode(body)
        request = ApiRequest(
            method, path, parameters, encoded, f"application/{content_type}", accept
        )
        return await self._transport.call(request, self._gate)


@contextlib.asynccontextmanager
async def connect(credentials: Credentials, manager: str) -> AsyncIterator[Client]:
    """`manager` names us in the server's audit log and in managedFields."""
    await credentials.current()
    transport = Transport(credentials, manager)
    try:
        yield Client(transport, manager)
    finally:
        await transport.close()


def _typed(resource: Resource[T], body: Json) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind} | body


def _guarded(patch: Json, target: Object, if_unchanged: bool) -> Json:
    guards = {"uid": target.uid}
    if if_unchanged:
        guards["resourceVersion"] = target.metadata.resource_version
    return patch | {"metadata": patch.get("metadata", {}) | guards}
