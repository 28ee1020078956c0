"""Keeps the authority in its Secret, this replica's certificate in a folder, and the caBundle.

Every replica does this, leading or not: each write is guarded, and the first one wins.
"""

import contextlib
import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import msgspec
import structlog

from elbowroom.kube import meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.kube.objects.secret import SECRETS, Secret
from elbowroom.kube.resource import Query, Resource
from elbowroom.operator import authority, tls

WEBHOOK_CONFIGURATION = "elbowroom"
_RECHECK_SECONDS = 3600

log = structlog.get_logger()


class _ClientConfig(meta.Struct):
    ca_bundle: bytes = b""


class _Hook(meta.Struct):
    name: str
    client_config: _ClientConfig = msgspec.field(default_factory=_ClientConfig)


class WebhookConfiguration(meta.Object):
    webhooks: tuple[_Hook, ...] = ()


WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    WebhookConfiguration,
)


class Certificates:
    def __init__(
        self,
        client: Client,
        caches: Caches,
        *,
        namespace: str,
        secret: str,
        folder: Path,
        webhook: bool,
        clock: Callable[[], datetime] = meta.utc_now,
    ) -> None:
        self._client = client
        self._caches = caches
        self._key = f"{namespace}/{secret}"
        self._name = tls.server_name(namespace)
        self._folder = folder
        self._clock = clock
        self._secrets = caches.of(Query(SECRETS, namespace, secret))
        self._hooks = caches.of(Query(WEBHOOKS, name=WEBHOOK_CONFIGURATION)) if webhook else None
        self._controller = Controller("certificates", self._reconcile)
        # Lets the listeners start. It is stored only if the Secret holds no authority.
        self._authority = authority.authority(clock())
        try:
            self._own = self._issue(self._authority)
        except OSError as error:
            raise BadInput(f"cannot write certificates to {folder}: {error.strerror}") from None

    async def run(self) -> None:
        await self._caches.until_loaded()
        self._wake()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._secrets.subscribed(self._wake))
            if self._hooks is not None:
                stack.enter_context(self._hooks.subscribed(self._wake))
            await self._controller.run()

    def _wake(self, *_: object) -> None:
        self._controller.queue.add(self._key)

    async def _reconcile(self, _: str) -> float:
        secret = self._secrets.get(self._key)
        stored = await self._stored(secret) if secret else self._authority
        if stored.certificate != self._authority.certificate or self._own.is_due(self._clock()):
            self._own = self._issue(stored)
            self._authority = stored
        if secret is None:
            # The right to create a Secret cannot be narrowed to one name.
            raise Failure(f"there is no Secret {self._key} to keep the authority in: create it")
        await self._publish()
        return _RECHECK_SECONDS

    async def _stored(self, secret: Secret) -> authority.KeyPair:
        texts = [secret.data.get(key, b"") for key in ("ca.crt", "ca.key")]
        stored = authority.KeyPair.parse(*texts)
        if stored is None and any(texts):
            raise Failure(
                f"ca.crt and ca.key in Secret {self._key} are not a certificate and its ECDSA key:"
                " remove both to get new ones"
            )
        if stored and not stored.is_due(self._clock()):
            return stored
        fresh = authority.authority(self._clock(), stored)
        patch = {"data": {"ca.crt": fresh.certificate_text, "ca.key": fresh.key_text}}
        self._secrets.assume(await self._client.patch(SECRETS, secret, patch, if_unchanged=True))
        log.info("stored a certificate authority", renewal=stored is not None)
        return fresh

    def _issue(self, issuer: authority.KeyPair) -> authority.KeyPair:
        """Does not yield, so no handshake sees half of the files."""
        own = authority.server(issuer, self._name, self._clock())
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in (
            ("ca.crt", issuer.certificate_text),
            ("tls.key", own.key_text),
            ("tls.crt", own.certificate_text),
        ):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with os.fdopen(os.open(self._folder / name, flags, 0o600), "wb") as file:
                file.write(text)
        return own

    async def _publish(self) -> None:
        bundle = self._authority.certificate_text
        for found in list(self._hooks or ()):
            stale = [each for each in found.webhooks if each.client_config.ca_bundle != bundle]
            if stale:
                hooks = [{"name": x.name, "clientConfig": {"caBundle": bundle}} for x in stale]
                await self._client.patch(
                    WEBHOOKS, found, {"webhooks": hooks}, if_unchanged=True, strategic=True
                )
