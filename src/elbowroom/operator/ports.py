"""Opens the operator's HTTP ports, each with its certificate and its guard."""

import contextlib
from collections.abc import AsyncIterator, Callable

import aiohttp

from elbowroom.kube import endpoints, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.operator import client_auth, server, tls, webhook
from elbowroom.operator.certificates import Certificates
from elbowroom.operator.scheduler_calls import SchedulerCalls
from elbowroom.operator.settings import OperatorSettings
from elbowroom.storage.part import StoragePart


@contextlib.asynccontextmanager
async def serving(
    client: Client,
    caches: Caches,
    disks: StoragePart | None,
    leader_url: Callable[[], str | None],
    settings: OperatorSettings,
) -> AsyncIterator[None]:
    doors, name = settings.doors, tls.server_name(settings.namespace)
    async with aiohttp.ClientSession() as session, contextlib.AsyncExitStack() as stack:
        if doors.authority_secret and (door := doors.webhook or doors.extender):
            certificates = Certificates(
                client,
                caches,
                namespace=settings.namespace,
                secret=doors.authority_secret,
                folder=door.certificates,
                webhook=doors.webhook is not None,
            )
            await stack.enter_async_context(tasks.background(certificates.run()))
        if disks and (door := doors.webhook):
            context = tls.ReloadingTlsContext(door.certificates).listening()
            await stack.enter_async_context(
                endpoints.serving(webhook.application(disks), door.host, door.port, context)
            )
        if door := doors.extender:
            replicas = [door.certificates / "ca.crt"]
            identity = tls.ReloadingTlsContext(door.certificates, replicas, client=True)
            calls = SchedulerCalls(disks, leader_url, session, identity, name)
            trusted = replicas + ([doors.client_ca] if doors.client_ca else [])
            context = tls.ReloadingTlsContext(door.certificates, trusted).listening()
            app = server.extender(calls, client_auth.certified(doors.clients, name))
            await stack.enter_async_context(endpoints.serving(app, door.host, door.port, context))
        else:
            calls = SchedulerCalls(disks, leader_url, session, None, name)
        guard = client_auth.anyone if doors.insecure_extender else client_auth.on_loopback
        app = server.application(caches, calls, guard)
        await stack.enter_async_context(endpoints.serving(app, settings.host, settings.port))
        yield
