"""Opens the operator's HTTP ports, each with its certificate and its client authorization."""

import contextlib
from collections.abc import AsyncIterator, Callable

import aiohttp

from elbowroom.kube import endpoints, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.operator import client_auth, server, tls
from elbowroom.operator.certificates import CertificateReconciler
from elbowroom.operator.scheduler_calls import ExtenderHandler
from elbowroom.operator.server import webhook_application
from elbowroom.operator.settings import OperatorSettings
from elbowroom.storage.part import StoragePart


@contextlib.asynccontextmanager
async def serving(
    client: Client,
    caches: Caches,
    storage: StoragePart | None,
    leader_url: Callable[[], str | None],
    settings: OperatorSettings,
) -> AsyncIterator[None]:
    config, name = settings.listeners, tls.server_name(settings.namespace)
    async with aiohttp.ClientSession() as session, contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if config.authority_secret and (listener := config.webhook or config.extender):
            certificates = CertificateReconciler(
                client,
                caches,
                namespace=settings.namespace,
                secret=config.authority_secret,
                folder=listener.certificates,
                webhook=config.webhook is not None,
            )
            await enter(tasks.background(certificates.run()))
        if storage and (listener := config.webhook):
            context = tls.ReloadingTlsContext(listener.certificates).listening()
            app = webhook_application(storage)
            await enter(endpoints.serving(app, listener.host, listener.port, context))
        if listener := config.extender:
            replicas = [listener.certificates / "ca.crt"]
            identity = tls.ReloadingTlsContext(listener.certificates, replicas, client=True)
            handler = ExtenderHandler(storage, leader_url, session, identity, name)
            trusted = replicas + ([config.client_ca] if config.client_ca else [])
            context = tls.ReloadingTlsContext(listener.certificates, trusted).listening()
            app = server.extender(handler, client_auth.require_certificate(config.clients, name))
            await enter(endpoints.serving(app, listener.host, listener.port, context))
        else:
            handler = ExtenderHandler(storage, leader_url, session, None, name)
        check = client_auth.allow_all if config.insecure_extender else client_auth.require_loopback
        app = server.application(caches, handler, check)
        await enter(endpoints.serving(app, settings.host, settings.port))
        yield
