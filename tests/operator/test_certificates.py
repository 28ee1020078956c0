import contextlib
import ssl
from datetime import timedelta
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from cryptography import x509

from elbowroom.cli.operator_tls import TlsFlags
from elbowroom.kube import meta, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.objects.storage import STORAGE_CLASSES
from elbowroom.operator import client_auth, tls
from elbowroom.operator.certificates import WEBHOOKS, CertificateReconciler
from elbowroom.sandbox import pki
from elbowroom.sandbox.processes import free_port
from tests.support import disks
from tests.support.ranges import manifest
from tests.support.waiting import eventually

NAMESPACE = "kube-system"
NAME = tls.server_name(NAMESPACE)


@pytest.fixture
async def secret(cluster):
    return await cluster.create(SECRETS, manifest(SECRETS, "authority", NAMESPACE))


def certificate_in(file):
    return x509.load_pem_x509_certificate(file.read_bytes())


async def until_in_use(cluster, *folders):
    """Return the stored CA, once every folder has it."""

    async def agreed():
        stored = (await cluster.client.get(SECRETS, "authority", NAMESPACE)).data.get("ca.crt")
        files = [folder / "ca.crt" for folder in folders]
        return all(file.exists() and file.read_bytes() == stored for file in files) and stored

    return await eventually(agreed)


async def test_replicas_agree_renew_and_keep_the_ca_bundle_current(cluster, secret, tmp_path):
    now, folders = [meta.utc_now()], [tmp_path / "a", tmp_path / "b"]

    async def travel(days):
        now[0] += timedelta(days=days)
        # In place of the hourly look.
        await cluster.client.patch(SECRETS, secret, {"metadata": {"labels": {"day": str(days)}}})
        for file in (folder / "tls.crt" for folder in folders):
            await eventually(lambda file=file: certificate_in(file).not_valid_after_utc > now[0])

    async def published():
        bundle = await until_in_use(cluster, *folders)
        await cluster.until(
            WEBHOOKS, "elbowroom", lambda it: it.webhooks[0].client_config.ca_bundle == bundle
        )
        return x509.load_pem_x509_certificate(bundle)

    async with contextlib.AsyncExitStack() as stack:
        for folder in folders:
            caches = Caches(cluster.client)
            options = {"namespace": NAMESPACE, "secret": "authority", "webhook": True}
            reconciler = CertificateReconciler(
                cluster.client, caches, folder=folder, clock=lambda: now[0], **options
            )
            await stack.enter_async_context(
                tasks.background(tasks.first(caches.run(), reconciler.run()))
            )
        hook = {
            "name": "pods.elbowroom.dev",
            "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        made = await cluster.create(WEBHOOKS, manifest(WEBHOOKS, "elbowroom", webhooks=[hook]))
        first = await published()
        await cluster.client.patch(WEBHOOKS, made, {"webhooks": [hook]})
        await travel(31)
        assert await published() == first

        await travel(6 * 365)
        assert (await published()).not_valid_after_utc > first.not_valid_after_utc
        for folder in folders:
            # So the scheduler's old copy still serves.
            certificate_in(folder / "tls.crt").verify_directly_issued_by(first)
            assert (folder / "tls.key").stat().st_mode & 0o077 == 0

        await cluster.client.patch(SECRETS, secret, {"data": None})
        assert (await published()).public_key() != first.public_key()


async def test_the_extender_serves_the_scheduler_and_a_standby_and_nobody_else(
    cluster, secret, tmp_path
):
    clients, strangers = pki.Authority(tmp_path, "clients"), pki.Authority(tmp_path, "strangers")

    def start(folder):
        port = free_port()
        return port, cluster.start_operator(
            "--parts=disks",
            f"--extender-listen=127.0.0.1:{port}",
            f"--extender-client-ca={clients.pair.certificate}",
            f"--cert-dir={tmp_path / folder}",
            "--authority-secret=authority",
        )

    async def call(port, pair):
        context = ssl.create_default_context(cadata=bundle.decode())
        if pair:
            context.load_cert_chain(pair.certificate, pair.key)
        url, body = f"https://127.0.0.1:{port}/scheduler/filter", {"Pod": pod, "NodeNames": ["n"]}
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, json=body, ssl=context, server_hostname=NAME) as reply,
        ):
            return await reply.json() if reply.ok else reply.status

    leader_port, leader = start("leader")
    await leader.until_leading()
    standby_port, standby = start("standby")
    await standby.until_ready()
    bundle = await until_in_use(cluster, tmp_path / "leader", tmp_path / "standby")
    await cluster.create(disks.DISK_POOLS, disks.pool("ssd", "ssd"))
    await cluster.create(STORAGE_CLASSES, disks.storage_class("ssd"))
    await cluster.create(disks.CLAIMS, disks.claim("data", "1Gi"))
    pod, scheduler = disks.pod("p", "data"), clients.issue("system:kube-scheduler")

    async def standby_forwards_the_leaders_answer():
        return (await call(standby_port, scheduler))["FailedAndUnresolvableNodes"]

    assert "no room" in (await eventually(standby_forwards_the_leaders_answer))["n"]
    assert await call(leader_port, clients.issue("system:node:n")) == 403
    for pair in (None, strangers.issue("system:kube-scheduler")):
        with pytest.raises(aiohttp.ClientError):
            await call(leader_port, pair)


async def test_a_damaged_authority_is_reported_and_left_as_it_is(cluster, secret, tmp_path):
    await cluster.client.patch(SECRETS, secret, {"data": {"ca.key": b"precious"}})
    operator = cluster.start_operator(
        "--parts=disks",
        f"--extender-listen=127.0.0.1:{free_port()}",
        f"--cert-dir={tmp_path / 'tls'}",
        "--authority-secret=authority",
    )
    await operator.until_leading()
    await eventually(lambda: "remove both" in operator.log.read_text())
    assert (await cluster.client.get(SECRETS, "authority", NAMESPACE)).text("ca.key") == "precious"
    assert "precious" not in operator.log.read_text()


@pytest.mark.parametrize(
    ("peer", "own", "allowed"),
    [
        ("127.0.0.1", "127.0.0.1", True),
        ("::1", "::1", True),
        ("192.0.2.1", "192.0.2.2", False),
        ("127.0.0.6", "192.0.2.2", False),
    ],
)
def test_without_a_certificate_only_loopback_may_call(peer, own, allowed):
    class Connection:
        get_extra_info = {"peername": (peer, 1), "sockname": (own, 2)}.get

    request = make_mocked_request("POST", "/scheduler/filter", transport=Connection())
    with contextlib.nullcontext() if allowed else pytest.raises(web.HTTPForbidden):
        client_auth.require_loopback(request)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (TlsFlags(extender_listen=":9252"), "needs --cert-dir"),
        (TlsFlags(webhook_listen="9253", cert_dir=Path()), "HOST:PORT"),
        (TlsFlags(authority_secret="a"), "need --webhook-listen or --extender-listen"),
        (TlsFlags(extender_client_ca=Path()), "needs --extender-listen"),
    ],
)
def test_flags_that_cannot_work_are_named(flags, cause):
    with pytest.raises(BadInput, match=cause):
        flags.listeners(disks=True)
