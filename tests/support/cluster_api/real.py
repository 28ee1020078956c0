"""Cluster API's real core manager, with its own CRDs and its admission and conversion webhooks.

Its webhook listens on every interface, so it runs only in a network namespace of the test's.
"""

import asyncio
import contextlib

import pytest

from elbowroom.kube import yamltext
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Resource
from elbowroom.sandbox.processes import free_port
from tests.support import network, peers
from tests.support.cluster_api import conversion

PEER, SOURCE = "cluster-api", "cluster-api-source"
# Also on a test that would make CI too long: `make test-peers` runs it on both controllers.
ONLY_WITH_PEERS = pytest.mark.peer(PEER, SOURCE)


async def start(plane, client):
    assert network.is_private()
    config, port = peers.folder(SOURCE) / "config", free_port()
    crds = [crd for file in sorted(config.glob("crd/bases/*.yaml")) for crd in _documents(file)]
    await plane.install(client, [conversion.with_webhook(each, plane, port) for each in crds])
    for each in _documents(config / "webhook" / "manifests.yaml"):
        for webhook in each["webhooks"]:
            path = webhook["clientConfig"]["service"]["path"]
            webhook["clientConfig"] = conversion.client_config(plane, port, path)
        resource = Resource(each["apiVersion"], each["kind"], f"{each['kind'].lower()}s", Object)
        await client.create(resource, each)
    plane.run(
        PEER,
        peers.program(PEER),
        f"--kubeconfig={plane.kubeconfig}",
        f"--webhook-port={port}",
        f"--webhook-cert-dir={plane.serving.certificate.parent}",
        f"--webhook-cert-name={plane.serving.certificate.name}",
        f"--webhook-key-name={plane.serving.key.name}",
        "--health-addr=0",
        "--diagnostics-address=0",
        "--feature-gates=ClusterTopology=true",
    )

    async def listens():
        with contextlib.suppress(ConnectionError):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.close()
            return True
        return False

    await plane.until("Cluster API's webhook", listens)


def _documents(file):
    return [each for each in yamltext.load_all(file.read_text()) if each]
