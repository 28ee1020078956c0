"""The first item of a snapshot file: its time, and which queries succeeded or were refused."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta

from elbowroom.api.common import our_resource
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.calico import kinds as calico
from elbowroom.ipam.model.cluster_network import OUR_LEASES
from elbowroom.ipam.model.contradictions import SYSTEM_PODS
from elbowroom.kube.meta import Object, ObjectMeta
from elbowroom.kube.resource import Query
from elbowroom.kube.unreadable import Unreadable
from elbowroom.reports.machines import MACHINES


class ClusterSnapshot(Object, kw_only=True):
    time: Annotated[datetime, Meta(tz=True)]
    # The queries whose results are complete.
    complete: list[str] = []
    # For each other query, why it is incomplete.
    unknown: dict[str, str] = {}
    # None in a snapshot of release 0.1.0.
    trusted_namespaces: list[str] | None = None
    unreadable: dict[str, list[Unreadable]] = {}
    # Whether it was made from other files. Then only `unknown` and `unreadable` tell anything.
    of_files: bool = False


HEADERS = Query(our_resource(ClusterSnapshot, "clustersnapshots"))
# Release 0.1.0 stored these views under other names.
_FORMERLY = {"storage.k8s.io/v1 csidrivers as CsiDriver": "storage.k8s.io/v1 csidrivers as Driver"}
# A snapshot without these counts as having none: its release had no VolumeMoves and no hooks on
# Machines, the pods only check the reading of the network, and Calico's pools are unknown without
# its blocks anyway.
_OPTIONAL = (ALL_VOLUME_MOVES, SYSTEM_PODS, calico.V3.pools, *MACHINES)


def header_of(snapshot: Snapshot, queries: Iterable[Query[Any]]) -> ClusterSnapshot:
    of_files = not (snapshot.live or snapshot.recorded)
    return ClusterSnapshot(
        ObjectMeta("snapshot"),
        time=snapshot.time,
        complete=sorted({_id(query) for query in queries if snapshot.is_complete(query)}),
        unknown=dict(sorted((_id(query), why) for query, why in snapshot.unknown.items())),
        trusted_namespaces=sorted(snapshot.trust.namespaces),
        unreadable={_id(query): items for query, items in snapshot.unreadable.items()},
        of_files=of_files,
    )


def restore(snapshot: Snapshot, header: ClusterSnapshot, queries: Iterable[Query[Any]]) -> None:
    listed = {*header.complete, *header.unknown}
    ids = {x: _id(x) if _id(x) in listed else _FORMERLY.get(_id(x), "") for x in queries}
    snapshot.unreadable = {x: header.unreadable[ids[x]] for x in ids if ids[x] in header.unreadable}
    complete = frozenset(query for query in ids if ids[query] in header.complete)
    if header.of_files:
        snapshot.answered |= complete
        snapshot.unknown |= {x: header.unknown[ids[x]] for x in ids if ids[x] in header.unknown}
        return
    snapshot.time, snapshot.recorded = header.time, complete
    snapshot.recorded |= {x for x in _OPTIONAL if ids.get(x) == ""}
    snapshot.recorded |= {
        x
        for x in ids
        if x.gate and not (ids[x] or x.gate.is_open(snapshot.unfiltered(x.gate.query)))
    }
    snapshot.trust = snapshot.trust.including(_trusted_namespaces(snapshot, header))
    for query in ids:
        if query not in snapshot.recorded:
            lacking = f"the snapshot does not hold {query}: take a new one with this release"
            snapshot.unknown[query] = header.unknown.get(ids[query], lacking)


def _trusted_namespaces(snapshot: Snapshot, header: ClusterSnapshot) -> list[str]:
    if header.trusted_namespaces is not None:
        return header.trusted_namespaces
    # Release 0.1.0 did not record the operator's namespace, which has the history and placeholders.
    # Trust a Lease only if it is the only one: beside a real operator's, a tenant's is a second.
    leases = snapshot.unfiltered(OUR_LEASES)
    return [leases[0].metadata.namespace] if len(leases) == 1 else []


def _id(query: Query[Any]) -> str:
    """Name the query in a snapshot. The name has the view, since views hold different fields."""
    resource = query.resource
    return f"{resource.api_version} {query} as {resource.view or resource.kind}"
