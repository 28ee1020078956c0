"""The Kubernetes API client: get, list, watch, create, apply, patch, delete and evict."""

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
# Decoding a page blocks the event loop. Small pages shorten the stalls in a relist that the
# `start` and `extender` benchmarks measure.
_GENTLE_PAGE_SIZE = 125
# Enough rounds of the event loop for a request to go out.
_SEND_SECONDS = 0.001
_LIST_RESTARTS = 3
# A larger page may take longer to decode than the Lease lasts, so it is decoded in a thread.
_HUGE_PAGE_BYTES = 16 * 2**20
# How long past a watch's own timeout a silent server is given.
_WATCH_GRACE_SECONDS = 5
_APPLY = "apply-patch+yaml"
_STRATEGIC = "strategic-merge-patch+json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class Client:
    def __init__(
        self, transport: Transport, manager: str, gate: WriteGate = contextlib.nullcontext
    ) -> None:
        self._transport = transport
        self._manager = manager
        self._gate = gate

    def gated(self, gate: WriteGate) -> "Client":
        """Return a client that shares these connections, and passes every write through `gate`."""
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
        """Return a consistent list, read in pages."""
        result = Listing[T]()
        async with contextlib.aclosing(self.pages(query)) as pages:
            async for page in pages:
                if page.first:
                    result = Listing(page.version)
                async for item in tasks.paced(page.items):
                    item.compact()
                result.items += page.items
                result.unreadable += page.unreadable
        return result

    async def pages(
        self, query: Query[T], *, gently: bool = False
    ) -> AsyncGenerator[Listing[T], None]:
        """Yield the pages of a list. An expired list restarts: a `first` page voids earlier ones.

        Unless `gently` is set, the next page is fetched during decoding, for the `start` benchmark.
        """
        token, restarts = "", 0
        size = min(PAGE_SIZE, _GENTLE_PAGE_SIZE) if gently else PAGE_SIZE
        prefetch: asyncio.Task[bytes] | None = None
        try:
            while True:
                fetch, prefetch = prefetch or self._get_page(query, size, token), None
                try:
                    body = await fetch
                except errors.Expired:
                    if (restarts := restarts + 1) > _LIST_RESTARTS:
                        raise
                    token, size = "", PAGE_SIZE
                    continue
                if not gently and (peeked := replies.peek_token(body)):
                    prefetch = asyncio.create_task(self._get_page(query, size, peeked))
                    await asyncio.sleep(_SEND_SECONDS)
                if len(body) > _HUGE_PAGE_BYTES:
                    listing, next_token = await asyncio.to_thread(replies.listing, body, query)
                else:
                    listing, next_token = replies.listing(body, query)
                listing.first = not token
                yield listing
                if not (token := next_token):
                    return
        finally:
            await tasks.cancel([prefetch] if prefetch else [])

    async def latest_version(self, query: Query[T]) -> int:
        return replies.listing(await self._get_page(query, 1, ""), query)[0].version

    async def _get_page(self, query: Query[T], size: int, token: str) -> bytes:
        parameters = query.parameters | {"limit": str(size)}
        if token:
            parameters["continue"] = token
        request = ApiRequest("GET", query.resource.path(query.namespace), parameters, timeout=65)
        return await self._transport.call(request)

    async def watch(
        self, query: Query[T], version: int, seconds: int
    ) -> AsyncGenerator[WatchEvent[T], None]:
        """Yield the events after `version`, until the server ends the watch after `seconds`."""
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
                yield replies.watch_event(line, query)

    async def create(self, resource: Resource[T], body: Json) -> T:
        path = resource.path(body["metadata"].get("namespace", ""))
        reply = await self._write("POST", path, resource.type_meta | body)
        return replies.decode(reply, resource.type)

    async def apply(self, resource: Resource[T], body: Json, *, subresource: str = "") -> T:
        """Server-side apply `body`, which must hold all our fields. Create the object if needed."""
        metadata = body["metadata"]
        path = resource.path(metadata.get("namespace", ""), metadata["name"], subresource)
        reply = await self._write("PATCH", path, resource.type_meta | body, _APPLY)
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
        """Send a merge patch that reaches only the object with `target`'s UID.

        With `if_unchanged`, raise Conflict if the object has changed since it was read.
        """
        path = resource.path(target.metadata.namespace, target.name, subresource)
        kind = _STRATEGIC if strategic else "merge-patch+json"
        reply = await self._write("PATCH", path, _with_uid(patch, target, if_unchanged), kind)
        return replies.decode(reply, resource.type)

    async def patch_for_metadata(self, resource: Resource[T], target: T, patch: Json) -> ObjectMeta:
        """Send a strategic `patch` with `if_unchanged`. The reply holds only the metadata."""
        path = resource.path(target.metadata.namespace, target.name)
        body = msgspec.json.encode(_with_uid(patch, target, if_unchanged=True))
        # By default the server searches the whole object for unknown fields, only to warn of them.
        parameters = {"fieldManager": self._manager, "fieldValidation": "Ignore"}
        kind = f"application/{_STRATEGIC}"
        request = ApiRequest("PATCH", path, parameters, body, kind, _METADATA_ONLY)
        reply = await self._transport.call(request, self._gate)
        return replies.decode(reply, Object).metadata

    async def delete(
        self, resource: Resource[T], target: Object, *, grace_seconds: int | None = None
    ) -> None:
        """Delete the object with `target`'s UID. An object that is gone counts as deleted."""
        options: Json = {"preconditions": {"uid": target.uid}}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        path = resource.path(target.metadata.namespace, target.name)
        request = ApiRequest("DELETE", path, body=msgspec.json.encode(options))
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            await self._transport.call(request, self._gate)

    async def evict(self, pod: Object, *, dry_run: bool = False) -> None:
        """Evict the pod unless it is gone. Raise TooManyRequests at once if a PDB forbids that."""
        metadata = {"name": pod.name, "namespace": pod.metadata.namespace}
        eviction: Json = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        eviction["deleteOptions"] = {"preconditions": {"uid": pod.uid}}
        if dry_run:
            eviction["deleteOptions"]["dryRun"] = ["All"]
        path = PODS.path(pod.metadata.namespace, pod.name, "eviction")
        request = ApiRequest("POST", path, body=msgspec.json.encode(eviction), retry=False)
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            await self._transport.call(request, self._gate)

    async def _write(self, method: str, path: str, body: Json, kind: str = "json") -> bytes:
        parameters = {"fieldManager": self._manager} | ({"force": "true"} if kind == _APPLY else {})
        encoded = msgspec.json.encode(body)
        request = ApiRequest(method, path, parameters, encoded, f"application/{kind}")
        return await self._transport.call(request, self._gate)


@contextlib.asynccontextmanager
async def connect(credentials: Credentials, manager: str) -> AsyncIterator[Client]:
    """Open a client. `manager` is its User-Agent in audit logs, and its name in managedFields."""
    await credentials.current()
    transport = Transport(credentials, manager)
    try:
        yield Client(transport, manager)
    finally:
        await transport.close()


def _with_uid(patch: Json, target: Object, if_unchanged: bool) -> Json:
    preconditions = {"uid": target.uid}
    if if_unchanged:
        preconditions["resourceVersion"] = target.metadata.resource_version
    return patch | {"metadata": patch.get("metadata", {}) | preconditions}
