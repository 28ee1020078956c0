"""Changes a snapshot as `kubectl apply` would change the cluster."""

from collections.abc import Iterable, Sequence
from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.resource import Query
from elbowroom.reports import sources
from elbowroom.reports.plan import queries


def apply(snapshot: Snapshot, manifests: Iterable[Manifest], namespace: str) -> None:
    """Apply the manifests of the kinds that plans read. `namespace` is the default namespace."""
    found: dict[Query[Any], list[Any]] = {}
    for manifest in manifests:
        for query in queries.QUERIES:
            resource, where = query.resource, manifest.namespace or namespace
            same_kind = (resource.group, resource.kind) == (manifest.group, manifest.kind)
            if same_kind and query.covers(where, manifest.name):
                item = sources.decode(manifest, query)
                item.metadata.namespace = where if resource.namespaced else ""
                found.setdefault(query, []).append(item)
    for query, items in found.items():
        store(snapshot, query, items)


def store(snapshot: Snapshot, query: Query[Any], items: Sequence[Any]) -> None:
    """Add or replace objects. As in a cluster, each keeps its status, and a PVC stays as it is."""
    known = {each.key: each for each in snapshot[query]}
    for item in items:
        old = known.get(item.key)
        if old and query.resource.kind == CLAIMS.kind:
            continue
        if old and hasattr(old, "status"):
            item.status = old.status
        known[item.key] = item
    snapshot[query] = filter(query.keeps, known.values())
