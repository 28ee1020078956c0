"""The Kubernetes API as plain JSON."""

import json
import ssl

import aiohttp

OURS = "/apis/elbowroom.dev/v1alpha1"
_SNAPSHOTS = "/apis/snapshot.storage.k8s.io/v1"
# The namespace of the hostile tenant.
TENANT = "hostile"
PATHS = {
    "nodes": "/api/v1/nodes",
    "pods": "/api/v1/namespaces/default/pods",
    "tenant's pods": f"/api/v1/namespaces/{TENANT}/pods",
    "deployments": "/apis/apps/v1/namespaces/default/deployments",
    "placeholders": "/apis/apps/v1/namespaces/kube-system/deployments",
    "secrets": "/api/v1/namespaces/kube-system/secrets",
    # Before the volumes, so that a claim that is seen bound has its volume in the same look.
    "claims": "/api/v1/namespaces/default/persistentvolumeclaims",
    "volumes": "/api/v1/persistentvolumes",
    "classes": "/apis/storage.k8s.io/v1/storageclasses",
    "snapshots": f"{_SNAPSHOTS}/namespaces/default/volumesnapshots",
    "contents": f"{_SNAPSHOTS}/volumesnapshotcontents",
    "ranges": f"{OURS}/podranges",
    "pools": f"{OURS}/diskpools",
    "records": f"{OURS}/diskvolumes",
    "storages": f"{OURS}/nodestorages",
    "moves": f"{OURS}/volumemoves",
    "headrooms": f"{OURS}/headrooms",
    "scalers": f"{OURS}/namespaces/default/proportionalscalers",
    "groups": f"{OURS}/nodegroups",
}


class Unavailable(Exception):
    """Worth another try."""


class Api:
    def __init__(self, port, authority, token):
        # The keys of PATHS that the release under test has no CRD for.
        self.not_installed = set()
        self._session = aiohttp.ClientSession(
            f"https://127.0.0.1:{port}",
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=authority)),
            headers={"Authorization": f"Bearer {token}"},
            timeout=aiohttp.ClientTimeout(total=20),
        )

    async def aclose(self):
        await self._session.close()

    async def call(self, method, path, body=None):
        """The status and the body. Text is sent as it is, and its reply is not decoded."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = body if body is None or isinstance(body, str) else json.dumps(body)
        try:
            async with self._session.request(
                method, path, data=data, headers={"Content-Type": kind}
            ) as reply:
                text = await reply.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(repr(error)) from None
        # A server that is starting has yet to learn of our kinds, and says so in plain text.
        if reply.status >= 500 or reply.status == 429 or not text.startswith("{"):
            raise Unavailable(f"{reply.status} {text}")
        return reply.status, {"message": text} if isinstance(body, str) else json.loads(text)

    async def objects(self, kind):
        """By name."""
        if kind in self.not_installed:
            return {}
        status, listing = await self.call("GET", PATHS[kind])
        if status != 200:
            raise Unavailable(f"{status} {listing}")
        return {item["metadata"]["name"]: item for item in listing["items"]}

    async def everything(self):
        return {kind: await self.objects(kind) for kind in PATHS}
