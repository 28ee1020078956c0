"""Changes a snapshot as `kubectl apply` would change the cluster."""

from collections.abc import Iterable, Sequence
from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import PLANNED, naming_object
from elbowroom.kube.objects.storage import (
    ALL_CLAIMS,
    ClaimStatus,
    PersistentVolume,
    PersistentVolumeClaim,
)
from elbowroom.kube.objects.templates import QuotaStatus, ResourceQuota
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
                # Even if it was copied from a cluster, this version has not run yet.
                item.metadata.resource_version = ""
                found.setdefault(query, []).append(item)
    for query, items in found.items():
        store(snapshot, query, items)


def apply_claims(
    snapshot: Snapshot, manifests: Iterable[Manifest], namespace: str
) -> list[tuple[PersistentVolumeClaim, PersistentVolumeClaim | None]]:
    """Add the new PVCs. Return each with the one that exists, which stays as it is."""
    known, pairs = {each.key: each for each in snapshot[ALL_CLAIMS]}, []
    for manifest in manifests:
        claim = sources.decode(manifest, ALL_CLAIMS)
        claim.metadata.namespace, claim.status = manifest.namespace or namespace, ClaimStatus()
        claim.metadata.uid = f"{PLANNED}{claim.key}"
        with naming_object(claim):
            if claim.requested <= 0:
                raise BadInput("it needs spec.resources.requests.storage")
        pairs.append((claim, known.get(claim.key)))
    snapshot[ALL_CLAIMS] = [*known.values(), *(claim for claim, old in pairs if old is None)]
    return pairs


def store(snapshot: Snapshot, query: Query[Any], items: Sequence[Any]) -> None:
    """Add or replace objects. As in a cluster, each keeps its status, and a PV its binding."""
    known = {each.key: each for each in snapshot.unfiltered(query)}
    for item in items:
        old = known.get(item.key)
        if old and hasattr(old, "status"):
            item.status = old.status
        if isinstance(item, ResourceQuota) and not (old and old.scopes == item.scopes):
            item.status = QuotaStatus()
        if old and isinstance(item, PersistentVolume):
            item.spec.claim_ref = old.spec.claim_ref or item.spec.claim_ref
        known[item.key] = item
    snapshot[query] = filter(query.keeps, known.values())
