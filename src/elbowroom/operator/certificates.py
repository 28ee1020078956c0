"""Maintains the CA's Secret, this replica's certificate files and the webhook's caBundle.

Every replica does this, leading or not. Each write checks the resourceVersion, so the first wins.
"""

import contextlib
import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import msgspec
import structlog

from elbowroom.kube import authority, meta
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.kube.objects.secret import SECRETS, Secret
from elbowroom.kube.resource import Query, Resource
from elbowroom.operator import tls

WEBHOOK_CONFIGURATION = "elbowroom"
_RECHECK_SECONDS = 3600

log = structlog.get_logger()


class _ClientConfig(meta.Struct):
    ca_bundle: bytes = b""


class _Webhook(meta.Struct):
    name: str
    client_config: _ClientConfig = msgspec.field(default_factory=_ClientConfig)


class WebhookConfiguration(meta.Object):
    webhooks: tuple[_Webhook, ...] = ()


WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    WebhookConfiguration,
)


class CertificateReconciler:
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
        self._client, self._caches, self._folder, self._clock = client, caches, folder, clock
        self._key = f"{namespace}/{secret}"
        self._name = tls.server_name(namespace)
        self._secrets = caches.of(Query(SECRETS, namespace, secret))
        self._webhooks = caches.of(Query(WEBHOOKS, name=WEBHOOK_CONFIGURATION)) if webhook else None
        self._controller = Controller("certificates", self._reconcile)
        # A temporary CA lets the listeners start before the Secret has been read.
        self._authority = authority.new_authority(clock())
        try:
            self._leaf = self._issue(self._authority)
        except OSError as error:
            raise BadInput(f"cannot write certificates to {folder}: {error.strerror}") from None

    async def run(self) -> None:
        await self._caches.until_loaded()
        self._wake()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._secrets.subscribed(self._wake))
            if self._webhooks is not None:
                stack.enter_context(self._webhooks.subscribed(self._wake))
            await self._controller.run()

    def _wake(self, *_: object) -> None:
        self._controller.queue.add(self._key)

    async def _reconcile(self, _: str) -> float:
        secret = self._secrets.get(self._key)
        stored = await self._ensure_authority(secret) if secret else self._authority
        new_issuer = stored.certificate != self._authority.certificate
        if new_issuer or self._leaf.needs_renewal(self._clock()):
            self._leaf = self._issue(stored)
            self._authority = stored
        if secret is None:
            # The operator may not create it: RBAC cannot limit `create` to one name.
            raise Failure(f"there is no Secret {self._key} to keep the authority in: create it")
        await self._patch_ca_bundle()
        return _RECHECK_SECONDS

    async def _ensure_authority(self, secret: Secret) -> authority.KeyPair:
        texts = [secret.data.get(key, b"") for key in ("ca.crt", "ca.key")]
        stored = authority.KeyPair.parse(*texts)
        if stored is None and any(texts):
            raise Failure(
                f"ca.crt and ca.key in Secret {self._key} are not a certificate and its ECDSA key:"
                " remove both to get new ones"
            )
        if stored and not stored.needs_renewal(self._clock()):
            return stored
        fresh = authority.new_authority(self._clock(), stored)
        patch = {"data": {"ca.crt": fresh.certificate_pem, "ca.key": fresh.key_pem}}
        self._secrets.assume(await self._client.patch(SECRETS, secret, patch, if_unchanged=True))
        log.info("stored a certificate authority", renewal=stored is not None)
        return fresh

    def _issue(self, issuer: authority.KeyPair) -> authority.KeyPair:
        """Write this replica's files. It never awaits, so no handshake sees only some of them."""
        leaf = authority.issue(issuer, authority.subject_of("elbowroom"), self._name, self._clock())
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in (
            ("ca.crt", issuer.certificate_pem),
            ("tls.key", leaf.key_pem),
            ("tls.crt", leaf.certificate_pem),
        ):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with os.fdopen(os.open(self._folder / name, flags, 0o600), "wb") as file:
                file.write(text)
        return leaf

    async def _patch_ca_bundle(self) -> None:
        bundle = self._authority.certificate_pem
        for found in list(self._webhooks or ()):
            stale = [each for each in found.webhooks if each.client_config.ca_bundle != bundle]
            if stale:
                hooks = [{"name": x.name, "clientConfig": {"caBundle": bundle}} for x in stale]
                await self._client.patch(
                    WEBHOOKS, found, {"webhooks": hooks}, if_unchanged=True, strategic=True
                )
