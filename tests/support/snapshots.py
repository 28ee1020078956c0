"""Snapshots of manifests, read as `--from` reads them."""

import json
import tempfile
from pathlib import Path

from elbowroom.reports import sources
from tests.support.ranges import config_map


def snapshot_of(queries, *manifests, forbidden=(), live=None):
    """`forbidden` holds the plurals that may not be read. A live cluster may have no nodes."""
    manifests += ({"apiVersion": "v1", "kind": "NodeList", "items": []},) if live else ()
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": manifests}, file, default=str)
        file.flush()
        snapshot = sources.from_files([Path(file.name)], queries)
    snapshot.live = snapshot.live if live is None else live
    for query in queries:
        if query.resource.plural in forbidden:
            snapshot[query] = ()
            snapshot.unknown[query] = f"{query.resource.plural} is forbidden"
    return snapshot


def kubeadm(text):
    return config_map("kube-system", "kubeadm-config", {"ClusterConfiguration": text})


def cilium(**data):
    data = {key.replace("_", "-"): value for key, value in data.items()}
    return config_map("kube-system", "cilium-config", data)


def calico(ipam):
    """With the placeholder that makes the real one no valid JSON."""
    text = f'{{"plugins": [{{"type": "calico", "mtu": __CNI_MTU__, "ipam": {json.dumps(ipam)}}}]}}'
    return config_map("kube-system", "calico-config", {"cni_network_config": text})


def thing(api_version, kind, key, **fields):
    namespace, _, name = key.rpartition("/")
    names = {"name": name} | ({"namespace": namespace} if namespace else {})
    names |= fields.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": names, **fields}
