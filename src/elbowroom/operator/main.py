"""Runs the operator: loads the caches, stands by, leads, and stops cleanly."""

import asyncio
import contextlib
import ctypes
import gc
import platform
import socket
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Sequence

import prometheus_client
import structlog

import elbowroom
from elbowroom.api import leadership
from elbowroom.api.common import GROUP
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client, connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.election import Election
from elbowroom.kube.events import Recorder
from elbowroom.kube.term import Handover, Term
from elbowroom.operator import ports
from elbowroom.operator.parts import Part, parts_of
from elbowroom.operator.settings import OperatorSettings
from elbowroom.storage.part import StoragePart

COMPONENT = "elbowroom"
# How long writes under way may take at a stop, before the next leader is told to fence.
_DRAIN_SECONDS = 1.5
# While a thread passes over all pods, the loop waits this long after each of its system calls.
_SWITCH_INTERVAL_SECONDS = 0.0005
# Nearly all garbage here has no cycle, and needs no collection (benchmark `start`).
_OBJECTS_PER_COLLECTION = 10_000
# From glibc's malloc.h.
_M_ARENA_MAX = -8

# Bounds the load on the API server if handlers fail again and again.
_PAUSE_AFTER_FAILURE_SECONDS = 1

_LEADER = prometheus_client.Gauge("elbowroom_leader", "1 while this operator leads.")

log = structlog.get_logger()


async def run(credentials: Credentials, settings: OperatorSettings) -> None:
    """Run the operator until SIGTERM or SIGINT."""
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    if platform.libc_ver()[0] == "glibc":
        # With one heap for all threads, a simulation reuses what a list has freed (`memory`).
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    with tasks.stop_signal() as stop:
        async with connect(credentials, leadership.FIELD_MANAGER) as client:
            caches = Caches(client, (settings.namespace, *settings.trusted_namespaces))
            parts = parts_of(caches, settings)
            operator = _Operator(client, caches, parts, _election(client, settings))
            async with _serving(client, caches, parts, operator.leader_url, settings):
                log.info("starting", version=elbowroom.__version__, parts=settings.parts)
                try:
                    await tasks.first(caches.run(), operator.run(), operator.drain_after(stop))
                finally:
                    await operator.release_lease()
    log.info("stopped")


@contextlib.asynccontextmanager
async def _serving(
    client: Client,
    caches: Caches,
    parts: Sequence[Part],
    leader_url: Callable[[], str | None],
    settings: OperatorSettings,
) -> AsyncIterator[None]:
    storage = next((part for part in parts if isinstance(part, StoragePart)), None)
    async with contextlib.AsyncExitStack() as stack:
        if listener := settings.autoscaler:
            # Imported here, so that an operator without the autoscaler never loads gRPC.
            from elbowroom.autoscaling.externalgrpc import server as autoscaler
            from elbowroom.autoscaling.externalgrpc.provider import CloudProviderService

            service = CloudProviderService(caches, client).service()
            grpc = autoscaler.serving(service, listener.host, listener.port, listener.certificates)
            await stack.enter_async_context(grpc)
        async with ports.serving(client, caches, storage, leader_url, settings):
            yield


def _election(client: Client, settings: OperatorSettings) -> Election | None:
    if not settings.leader_elect:
        return None
    return Election(
        client,
        namespace=settings.namespace,
        name=leadership.LEASE_NAME,
        identity=f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}",
        duration=settings.lease_seconds,
        annotations={
            leadership.PARTS: ",".join(settings.parts),
            leadership.URL: settings.url,
            leadership.SERVICE_CIDRS: ",".join(map(str, settings.service_ranges)),
        },
        clean_mark=f"{GROUP}/handover",
    )


class _Operator:
    def __init__(
        self, client: Client, caches: Caches, parts: Sequence[Part], election: Election | None
    ) -> None:
        self._client, self._caches, self._parts, self._election = client, caches, parts, election
        self._term: Term | None = None

    def leader_url(self) -> str | None:
        lease = self._election.other_holder if self._election else None
        return lease.metadata.annotations.get(leadership.URL) if lease else None

    async def run(self) -> None:
        await self._caches.until_loaded()
        log.info("caches loaded")
        # None of this is garbage, and a collection that looked at it all would stall the loop.
        gc.freeze()
        if self._election is None:
            term = Term(Handover.UNKNOWN)
            while True:
                await self._lead(term)
                term = Term(Handover.CLEAN if term.settled else Handover.UNCLEAN)
        # Losing the Lease, as in an outage of the API server, ends the term but not the process.
        while True:
            term = await self._election.acquire()
            await tasks.first(self._lead(term), self._election.keep_renewing(term))
            log.warning("no longer leading")

    async def drain_after(self, stop: asyncio.Event) -> None:
        await stop.wait()
        log.info("stopping")
        if self._term:
            await self._term.close(_DRAIN_SECONDS)

    async def release_lease(self) -> None:
        if self._election and self._term:
            await self._election.release(self._term)

    async def _lead(self, term: Term) -> None:
        """Run the parts. Return if an event handler fails, so the next term rebuilds all state."""
        self._term = term
        failed = asyncio.Event()

        def end_term() -> None:
            term.end()
            failed.set()

        self._caches.on_handler_failure = end_term
        log.info("leading", handover=term.handover.value)
        client = self._client.gated(term.gate)
        events = Recorder(client, COMPONENT)
        with _LEADER.track_inprogress():
            leading = (part.lead(client, events, term) for part in self._parts)
            await tasks.first(events.run(), failed.wait(), *leading)
        if failed.is_set():
            log.warning("ending the term, since a handler failed")
            await asyncio.sleep(_PAUSE_AFTER_FAILURE_SECONDS)
