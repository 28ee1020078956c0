"""What a release leaves behind, and how to put it back as it was."""

import base64
import json
import ssl
from pathlib import Path

import aiohttp
import pytest

from elbowroom.api.crds import KINDS

RELEASES = Path(__file__).parent / "releases"
# Two VolumeMoves under way, in the form of a release's files. Never edit these either.
MOVES = Path(__file__).parent / "moves"

# By the name of its file: where the API lists it, and where etcd keeps it.
OURS = {
    kind.resource.plural: (
        f"/apis/{kind.resource.api_version}/{kind.resource.plural}",
        f"elbowroom.dev/{kind.resource.plural}",
    )
    for kind in KINDS
}
PLACES = OURS | {
    plural: (f"{prefix}/{plural}", "minions" if plural == "nodes" else plural)
    for prefix, plurals in {
        "/api/v1": "namespaces nodes persistentvolumes persistentvolumeclaims pods configmaps",
        "/apis/apps/v1": "deployments",
        "/apis/coordination.k8s.io/v1": "leases",
        "/apis/scheduling.k8s.io/v1": "priorityclasses",
        "/apis/storage.k8s.io/v1": "storageclasses csidrivers csinodes csistoragecapacities",
    }.items()
    for plural in plurals.split()
}
PLACES |= {
    plural: (f"/apis/snapshot.storage.k8s.io/v1/{plural}", f"snapshot.storage.k8s.io/{plural}")
    for plural in ("volumesnapshots", "volumesnapshotcontents")
}


def each_release(name):
    """Runs a test for each release that has this file. One that kept a format may leave it out."""
    folders = sorted(path.parent for path in RELEASES.glob(f"*/{name}.json"))
    assert folders, name
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)


def read(release, name):
    return json.loads((release / f"{name}.json").read_text())


async def objects(api):
    """By plural. Those that Kubernetes makes for itself are left out."""
    found = {}
    for plural, (path, _) in PLACES.items():
        _, listing = await api.call("GET", path)
        names = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        found[plural] = [names | x for x in listing["items"] if _matters(plural, x["metadata"])]
    return found


def _matters(plural, metadata):
    if plural == "namespaces":
        # Its UID is the cluster's identity.
        return metadata["name"] == "kube-system"
    if plural in ("configmaps", "leases", "priorityclasses"):
        return metadata["name"].startswith("elbowroom")
    return True


async def restore(plane, by_plural):
    """Straight into etcd, because the API would give each a new UID, age and generation."""
    flags = dict(word.partition("=")[::2] for word in plane.processes["etcd"].command)
    tls = ssl.create_default_context(cafile=flags["--trusted-ca-file"])
    tls.load_cert_chain(flags["--cert-file"], flags["--key-file"])
    async with aiohttp.ClientSession(flags["--listen-client-urls"], raise_for_status=True) as etcd:
        for plural, items in by_plural.items():
            for item in items:
                names = (item["metadata"].get(part) for part in ("namespace", "name"))
                key = "/".join(["/registry", PLACES[plural][1], *filter(None, names)])
                pair = {"key": _encoded(key), "value": _encoded(json.dumps(item))}
                (await etcd.post("/v3/kv/put", json=pair, ssl=tls)).release()


def _encoded(text):
    return base64.b64encode(text.encode()).decode()
