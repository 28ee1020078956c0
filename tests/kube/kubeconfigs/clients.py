"""Sends the same request with the real kubectl and with our client, from one kubeconfig."""

import json

import pytest

from elbowroom.kube import errors, yamltext
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.transport import ApiRequest, Transport
from tests.kube.kubeconfigs.certificates import encoded
from tests.kube.kubeconfigs.servers import REVIEW, REVIEWS
from tests.support import commands

SECRET = "s3cret"


def kubeconfig(cluster, user, name="it"):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


async def who_am_i(credentials):
    transport = Transport(credentials, "test")
    try:
        reply = await transport.call(ApiRequest("POST", REVIEWS, body=json.dumps(REVIEW).encode()))
    finally:
        await transport.close()
    return json.loads(reply)["status"]["userInfo"]


class Clients:
    def __init__(self, kubectl, server, folder):
        self.kubectl = kubectl
        self.server = server
        self.file = folder / "kubeconfig"

    def config(self, cluster=None, user=None):
        """Return a kubeconfig for the recording server. None removes a field of the cluster."""
        trusted = {"certificate-authority-data": encoded(self.server.authority.pem)}
        cluster = {"server": self.server.url} | trusted | (cluster or {})
        return kubeconfig(cluster, {"token": SECRET} if user is None else user)

    def write(self, cluster=None, user=None):
        self.file.write_text(yamltext.dump_all([self.config(cluster, user)]))
        return self.file

    async def run_kubectl(self):
        chosen = [f"--kubeconfig={self.file}"] if self.file else []
        return await commands.run(self.kubectl, *chosen, "auth", "whoami")

    async def agree(self):
        """Send with both clients, assert that the server saw the same, and return that."""
        self.server.seen.clear()
        result = await self.run_kubectl()
        assert result.code == 0, result.err
        await who_am_i(Credentials(self.file))
        theirs, ours = self.server.seen
        assert ours == theirs
        return ours

    async def both_refuse(self, cause):
        """Assert that neither client sends, and that our message names the cause and no secret."""
        self.server.seen.clear()
        assert (await self.run_kubectl()).code != 0
        with pytest.raises(errors.Failure, match=cause) as refusal:
            await who_am_i(Credentials(self.file))
        assert SECRET not in str(refusal.value)
        assert not self.server.seen
