import os
import socket

import pytest

from tests.kube.kubeconfigs.clients import Clients
from tests.kube.kubeconfigs.servers import NAME, RecordingServer


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """No proxy of whoever runs the tests, and no lookup of the name that only our proxies know."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host != NAME, "the client did not leave the name to its proxy"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
async def server(tmp_path):
    made = RecordingServer(tmp_path)
    await made.start()
    yield made
    await made.stop()


@pytest.fixture
def clients(kube_bin, server, tmp_path):
    return Clients(kube_bin / "kubectl", server, tmp_path)
